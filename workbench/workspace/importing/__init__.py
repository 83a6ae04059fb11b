"""Importing rows into a dataset: staging, row ids, conflicts and held-out splits."""
