"""The Annotate screen."""
