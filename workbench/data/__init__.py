"""Dataset import, storage and export, the catalogue of public datasets, and splitting."""
