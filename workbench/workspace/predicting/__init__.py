"""A run's predictions: inference, prediction jobs, storage, output formats and imports."""
