"""The `graph-gnn` model and its options. Unlike `network`, this module imports torch lazily."""

import sys
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Self

import numpy as np
from pydantic import Field

from jobs.errors import UserError
from workbench.data.examples import Examples, Task
from workbench.models.classifier import Classifier, Floats, targets_of
from workbench.models.contract import SMALL_MODEL_GB
from workbench.models.decisions import LabelCounts
from workbench.models.graph_options import GraphOptions
from workbench.models.neural.options import Epochs, LearningRate, PrecisionOption, TrainingOptions
from workbench.models.neural.watching import watched
from workbench.models.threshold import ThresholdOptions
from workbench.training import hub
from workbench.training.fitting import Fitting

WEIGHTS_FILE = "gnn.safetensors"
BASE_MODEL_DIRECTORY = "base"


class GraphGnnConfig(ThresholdOptions, GraphOptions, TrainingOptions):
    """Options of `graph-gnn`."""

    base: str = Field(
        "sentence-transformers/all-MiniLM-L6-v2",
        description="The frozen encoder of claims and names: a hub id, a directory or a run.",
    )
    epochs: Epochs = 8
    batch_size: int = Field(64, ge=1, description="Claims in a batch.")
    lr: LearningRate = 1e-3
    precision: PrecisionOption = "fp32"
    width: int = Field(
        256, ge=4, le=4096, multiple_of=4, description="Hidden size of the two GAT layers."
    )
    dropout: float = Field(
        0.2, ge=0, lt=1, description="Dropout on the embeddings and before the head."
    )

    @property
    def gpu_memory(self) -> float | None:
        return SMALL_MODEL_GB if self.width <= 512 else None


class GraphGnn(Classifier[GraphGnnConfig]):
    """A graph attention network over a claim's subgraph and its relations, after QA-GNN."""

    config_type = GraphGnnConfig
    needs_graph = True

    @classmethod
    def check_available(cls) -> None:
        if sys.version_info >= (3, 15):
            raise UserError("graph-gnn needs Python 3.14: torch-geometric fails on later ones.")

    @classmethod
    def resolve_config(
        cls, config: GraphGnnConfig, texts: Sequence[str], runs: Collection[str]
    ) -> GraphGnnConfig:
        cls.check_available()
        return config.model_copy(update={"base": hub.resolve_base_model(config.base, runs)})

    def fit(self, train: Examples, fitting: Fitting) -> None:
        import torch

        from workbench.models.graph_gnn.network import SubgraphLearner
        from workbench.training import loop

        self.label_counts = LabelCounts.of(targets_of(train))
        fitting.report.progress(0, "loading")
        torch.manual_seed(fitting.seed)
        self._build_network(hub.get_model_source(self.config.base, fitting.runs))
        train, eval_metrics = watched(self.task, self.config, train, fitting, self.predict)
        evidence = self.config.retrieve_evidence(self.task, train, fitting.report)
        fitting.report.progress(0, "embedding")
        learner = SubgraphLearner(self._network, evidence, self._embedder, targets_of(train))
        loop.train(learner, self.config.to_settings(), fitting, eval_metrics)
        fitting.report.progress(1)

    def raw_logits(self, examples: Examples) -> Floats:
        from workbench.models.graph_gnn.network import predict_logits

        if not len(examples):
            return np.empty((0, len(self.task.labels)), np.float32)
        return predict_logits(
            self._network,
            self.config.build_retriever(self.task).retrieve_examples(examples),
            self._embedder,
        )

    def save(self, folder: Path) -> None:
        from safetensors.torch import save_model

        super().save(folder)
        self._embedder.save(folder / BASE_MODEL_DIRECTORY)
        save_model(self._network, str(folder / WEIGHTS_FILE))

    @classmethod
    def load(cls, folder: Path, config: GraphGnnConfig, task: Task) -> Self:
        from safetensors.torch import load_model

        model = super().load(folder, config, task)
        model._build_network(str(folder / BASE_MODEL_DIRECTORY))
        load_model(model._network, folder / WEIGHTS_FILE)
        return model

    def _build_network(self, source: str) -> None:
        self.check_available()
        from workbench.models.graph_gnn.network import Gnn, TextEmbedder
        from workbench.training.device import get_default_device
        from workbench.training.pretrained import PretrainedLoader

        config = self.config
        self._embedder = TextEmbedder(
            PretrainedLoader(source, config.trust_remote_code), config.max_length
        )
        network = Gnn(
            self._embedder.embedding_size, config.width, len(self.task.labels), config.dropout
        )
        self._network = network.to(get_default_device()).eval()
