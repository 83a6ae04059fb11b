"""Rewriting a dataset row by row with a language model."""
