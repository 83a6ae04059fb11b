"""Compute the perplexity of texts under a causal or masked language model."""

from collections.abc import Sequence

from jobs.errors import UserError
from workbench.data.examples import Examples
from workbench.evaluation.metrics import compute_perplexity
from workbench.training.objectives.causal import CausalLMObjective
from workbench.training.objectives.masking import MaskedLMObjective
from workbench.training.pretrained import PretrainedLoader
from workbench.training.runner import TransformerRunner

MASK_PROBABILITY = 0.15


def compute_model_perplexity(source: str, texts: Sequence[str]) -> float:
    """Return the perplexity of `texts` under the model `source`, a hub id or a directory.

    Raises:
        UserError: If the model has no language-modelling head, or no token can be predicted.
    """

    def raise_missing_head(_: str) -> None:
        raise UserError(f"{source} has no language-modelling head, so it has no perplexity.")

    pretrained = PretrainedLoader(source)
    tokenizer = pretrained.load_tokenizer(0)
    objective = (
        MaskedLMObjective(tokenizer, MASK_PROBABILITY, packed=False)
        if pretrained.is_masked
        else CausalLMObjective(tokenizer)
    )
    surprisals = TransformerRunner(
        pretrained.load_model(objective, raise_missing_head), objective
    ).predict(Examples(texts))
    if not surprisals.tokens.any():
        raise UserError("The texts are too short to have a perplexity.")
    return compute_perplexity(float(surprisals.nats.sum(dtype=float) / surprisals.tokens.sum()))
