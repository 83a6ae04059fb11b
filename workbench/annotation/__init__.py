"""Annotation: review queues, active learning, sessions and inter-annotator agreement."""
