"""The workspace directory: its datasets, corrections and runs."""
