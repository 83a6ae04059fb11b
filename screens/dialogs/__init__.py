"""The dialogs that screens open. Each module is imported on first use, for a fast launch."""
