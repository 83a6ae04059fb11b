"""The padding-free fast path for models of the BERT family."""
