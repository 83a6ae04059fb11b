"""The training loop for torch models, and fast training and inference for transformers."""
