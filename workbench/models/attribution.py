"""Leave-one-out attribution of a prediction to words or to knowledge-graph triples."""

import copy
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from workbench.data.examples import Examples, Links
from workbench.data.predictions import Predictions
from workbench.graph.evidence import Evidence
from workbench.graph.retrieval import RetrievalMethod
from workbench.graph.store import Triple
from workbench.models.classifier import Classifier, Floats, compute_log_odds, probabilities
from workbench.models.contract import Config, Model
from workbench.models.graph_options import RetrievalOptions

# Each omission costs one more prediction of the text, and attribution must be interactive.
MAX_OMISSIONS = 200
MAX_CHARACTERS = 500_000
MAX_TRANSFORMER_CHARACTERS = 8000
EXTENDED_BUDGET_FACTOR = 3


@dataclass(frozen=True)
class WordAttribution:
    """The word `text[start:end]`, and its contribution to each label's log-odds."""

    start: int
    end: int
    attributions: tuple[float, ...]

    def to_json(self, labels: Sequence[str]) -> tuple[int, int, dict[str, float]]:
        return self.start, self.end, dict(zip(labels, self.attributions, strict=True))


def attribute_words(
    model: Model[Any],
    text: str,
    pair: str | None = None,
    *,
    extended_budget: bool = False,
    get_logits: Callable[[Examples], Floats] | None = None,
) -> list[WordAttribution]:
    """Attribute a prediction to the words of `text` by omitting each in turn.

    In a long text, adjacent words are omitted together and share their attribution equally.

    Args:
        model: Any fitted model that predicts labels.
        text: The text to explain.
        pair: The second text of a paired task, which is never altered.
        extended_budget: Whether to score `EXTENDED_BUDGET_FACTOR` times as many characters.
        get_logits: Replaces the model's logits, for a model that is combined with others.

    Returns:
        An attribution for every whitespace-separated word.
    """
    spans = [match.span() for match in re.finditer(r"\S+", text)]
    if not spans:
        return []
    character_budget = MAX_TRANSFORMER_CHARACTERS if model.config.uses_gpu else MAX_CHARACTERS
    if extended_budget:
        character_budget *= EXTENDED_BUDGET_FACTOR
    max_omissions = max(character_budget // (len(text) + len(pair or "")), 2)
    omission_count = min(len(spans), MAX_OMISSIONS, max_omissions)
    bounds = [len(spans) * index // omission_count for index in range(omission_count + 1)]
    chunks = [spans[first:last] for first, last in pairwise(bounds)]

    texts = [text, *(text[: chunk[0][0]] + text[chunk[-1][1] :] for chunk in chunks)]
    pairs = [pair or ""] * len(texts) if model.task.paired else None
    examples = Examples(texts, pairs)
    if get_logits:
        odds = compute_log_odds(model.task, get_logits(examples))
    else:
        odds = _predict_log_odds(model, examples)
    return [
        WordAttribution(start, end, tuple((attributions / len(chunk)).tolist()))
        for chunk, attributions in zip(chunks, odds[0] - odds[1:], strict=True)
        for start, end in chunk
    ]


def explain_scores(
    model: Model[Any],
    text: str,
    pair: str | None,
    get_logits: Callable[[Examples], Floats] | None = None,
) -> dict[str, Any]:
    """Return `attribute_words` as JSON, with the probabilities that it explains.

    Returns:
        `scores` has each label's probability, and `words` has `[start, end, {label: attribution}]`.
    """
    examples = Examples([text], None if pair is None else [pair])
    if get_logits:
        scores = probabilities(model.task, get_logits(examples))
    else:
        scores = cast(Predictions, model.predict(examples)).scores
    words = attribute_words(model, text, pair, get_logits=get_logits)
    return {
        "scores": dict(zip(model.task.labels, scores[0].tolist(), strict=True)),
        "words": [word.to_json(model.task.labels) for word in words],
    }


def _predict_log_odds(model: Model[Any], examples: Examples) -> NDArray[np.float64]:
    # Logits are preferred, as a confident model's probabilities round to exactly 0 and 1.
    if isinstance(model, Classifier):
        logits = model.compute_logits(examples)
    else:
        predicted = model.predict(examples)
        assert isinstance(predicted, Predictions), "word attribution requires a classification task"
        scores = predicted.scores.astype(np.float64)
        limits = np.finfo(np.float32)
        logits = np.log(np.maximum(scores, limits.smallest_subnormal))
        if model.task.multi_label:
            logits -= np.log(np.maximum(1 - scores, limits.epsneg))
    return compute_log_odds(model.task, logits)


def get_retrieval_options(config: Config) -> RetrievalOptions | None:
    """Return the retrieval options of a model or of its first member that retrieves triples."""
    if isinstance(config, RetrievalOptions):
        return config if config.retrieval != "none" else None
    members = (
        get_retrieval_options(member_config)
        for _, member_config in getattr(config, "build_member_configs", list)()
    )
    return next(filter(None, members), None)


def copy_with_retrieval(model: Model[Any], method: RetrievalMethod) -> Model[Any]:
    """Return a shallow copy of the fitted `model` that retrieves triples by `method`."""
    copied: Any = copy.copy(model)
    if isinstance(model.config, RetrievalOptions) and get_retrieval_options(model.config):
        copied.config = model.config.model_copy(update={"retrieval": method})
    if hasattr(model, "members"):
        copied.members = [copy_with_retrieval(member, method) for member in model.members]
    return copied  # type: ignore[no-any-return]


def attribute_triples(
    model: Model[Any], evidence: Evidence, links: Links, label: str
) -> dict[Triple, float]:
    """Return the drop in `label`'s log-odds when each triple is omitted.

    Parallel triples, which connect the same two entities, are omitted together.
    """
    assert isinstance(model, Classifier)
    triples_by_endpoints: dict[frozenset[int], list[Triple]] = {}
    for triple in evidence.triples:
        triples_by_endpoints.setdefault(frozenset(triple[::2]), []).append(triple)
    variants = [
        links._replace(left_out=tuple(triples)) for triples in ([], *triples_by_endpoints.values())
    ]
    logits = model.compute_logits(Examples([evidence.claim] * len(variants), links=variants))
    odds = compute_log_odds(model.task, logits)[:, model.task.labels.index(label)]
    drops = np.round(odds[0] - odds[1:], 4).tolist()
    return {
        triple: drop
        for triples, drop in zip(triples_by_endpoints.values(), drops, strict=True)
        for triple in triples
    }
