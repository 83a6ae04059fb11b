"""Add the retrieved triples, and their attributions, to the prediction records of claims."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from workbench.data.examples import Examples, Links
from workbench.graph.evidence import Evidence
from workbench.graph.retrieval import RetrievalMethod, Retriever
from workbench.graph.store import Graph, Triple
from workbench.models.attribution import (
    attribute_triples,
    copy_with_retrieval,
    get_retrieval_options,
)
from workbench.models.contract import Model
from workbench.workspace.predicting.records import PredictionRecord, get_top_label, iter_records

if TYPE_CHECKING:
    from workbench.workspace.run import Run

TRIPLE_KEYS = ("head", "relation", "tail")
GRAPH_UNUSED_NOTE = "This model reads the claim alone, and none of these triples."


def get_retriever(
    run: "Run | None", graph: Graph, method: RetrievalMethod | None = None
) -> Retriever:
    """Return the retriever of the run's model, or else the default. `method` overrides its own."""
    options = get_retrieval_options(run.spec.options) if run and not run.spec.is_imported else None
    retriever = options.build_retriever(graph) if options else Retriever(graph)
    return replace(retriever, method=method or retriever.method)


def predict_claim(
    model: Model[Any], claim: str, links: Links, method: RetrievalMethod | None = None
) -> PredictionRecord:
    """Predict one claim, with triple weights. The model is not retrained for another `method`."""
    model = copy_with_retrieval(model, method) if method else model
    examples = Examples([claim], links=[links])
    records = iter_records(model.task, [claim], model.predict(examples))
    return next(add_triples(model, examples, records, with_weights=True))


def add_triples(
    model: Model[Any],
    examples: Examples,
    records: Iterable[PredictionRecord],
    *,
    with_weights: bool,
) -> Iterator[PredictionRecord]:
    """Yield `records` with their retrieved triples, or unchanged if the model uses no graph."""
    if (options := get_retrieval_options(model.config)) is None:
        yield from records
        return
    retrieved = options.build_retriever(model.task).retrieve_examples(examples)
    links = examples.links or [Links()] * len(examples)
    for record, evidence, claim_links in zip(records, retrieved, links, strict=True):
        weights = (
            attribute_triples(model, evidence, claim_links, get_top_label(record))
            if with_weights
            else {}
        )
        yield record | serialize_evidence(evidence, weights)


def serialize_evidence(evidence: Evidence, weights: Mapping[Triple, float]) -> dict[str, Any]:
    """Return the record fields for `evidence`, with the weight of each triple in `weights`."""
    triples = []
    for index, triple in enumerate(evidence.triples):
        names = dict(zip(TRIPLE_KEYS, evidence.graph.get_triple_names(triple), strict=True))
        weight = {"weight": weights[triple]} if triple in weights else {}
        triples.append({**names, "connecting": index < evidence.connecting_count, **weight})
    note = {"note": " ".join(remarks)} if (remarks := evidence.get_warnings()) else {}
    entities = list(map(evidence.graph.name, evidence.entities))
    return {
        "entities": entities,
        "triples": triples,
        "no_evidence": not evidence.relevant_triples,
        **note,
    }


def get_triple_weights(record: PredictionRecord, evidence: Evidence) -> dict[Triple, float]:
    """Return the weights that `record` gives to the triples of `evidence`."""
    weights = {
        tuple(map(item.get, TRIPLE_KEYS)): item["weight"] for item in record.get("triples", ())
    }
    return {
        triple: weights[key]
        for triple in evidence.triples
        if (key := evidence.graph.get_triple_names(triple)) in weights
    }


def summarize_record(name: str, record: PredictionRecord) -> str:
    """Describe the top label of the run `name` and its probability in one line."""
    label = get_top_label(record)
    return f"{name} says {label} ({record['scores'][label]:.2f})"
