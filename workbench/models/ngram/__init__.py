"""The `ngram` model: `terms` hashes the text, `features` weights it and `estimators` score it."""

from workbench.models.ngram.model import Ngram

__all__ = ["Ngram"]
