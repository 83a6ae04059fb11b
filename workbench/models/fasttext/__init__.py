"""The `fasttext` model and its input format."""
