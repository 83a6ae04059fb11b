"""Transformer and LSTM models, which are fitted by the shared training loop."""
