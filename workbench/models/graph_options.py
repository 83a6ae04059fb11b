"""Options of the models that retrieve a claim's triples from a knowledge graph."""

from typing import Literal

import numpy as np
from pydantic import Field

from jobs.errors import UserError
from workbench.data.examples import Examples, Task
from workbench.graph.evidence import Evidence
from workbench.graph.retrieval import DEFAULT_BUDGET, RetrievalMethod, Retriever
from workbench.graph.store import Graph, open_graph
from workbench.models.contract import Config
from workbench.training.fitting import ProgressReporter, make_phase_callback, split_into_batches

RETRIEVAL_BATCH_SIZE = 2000


class RetrievalOptions(Config):
    """Options that control triple retrieval."""

    retrieval: RetrievalMethod = Field(
        "paths", description="The method that retrieves a claim's triples from the graph."
    )
    triples: int = Field(DEFAULT_BUDGET, ge=1, le=1000, description="Maximum triples per claim.")
    entities: Literal["given", "linked"] = Field(
        "given", description="Use a claim's given entities too, or only those linked from its text."
    )

    def build_retriever(self, source: Task | Graph) -> Retriever:
        """Build a retriever over a graph, or over a task's graph."""
        graph = open_graph(source.graph) if isinstance(source, Task) else source
        return Retriever(graph, self.retrieval, self.triples, self.entities == "given")

    def retrieve_evidence(
        self, task: Task, claims: Examples, reporter: ProgressReporter
    ) -> list[Evidence]:
        """Retrieve the subgraph of each claim, and report progress."""
        retriever = self.build_retriever(task)
        progress = make_phase_callback(reporter, "retrieving")
        evidence: list[Evidence] = []
        for rows in split_into_batches(np.arange(len(claims)), RETRIEVAL_BATCH_SIZE):
            progress(len(evidence) / len(claims))
            evidence += retriever.retrieve_examples(claims.take(rows))
        return evidence


class GraphOptions(RetrievalOptions):
    """Options of the models that require a graph."""

    def check_task(self, task: Task) -> None:
        super().check_task(task)
        if task.multi_label:
            raise UserError("A graph model predicts one label per claim; this task is multi-label.")
