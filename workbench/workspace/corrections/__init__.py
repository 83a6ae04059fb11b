"""Corrections: their entries, their append-only log, and their application to imported rows."""
