"""Metrics, significance tests, inter-annotator agreement and the ordering of review queues."""
