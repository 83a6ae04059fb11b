"""Options for identifying closely related languages: augmentation, silver labels and logit bias."""
