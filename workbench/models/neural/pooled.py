"""Classifiers that max-pool the token states of one or more backbones under a custom head."""

from abc import abstractmethod
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from pydantic import Field

from workbench.data.examples import Examples, Task
from workbench.models.classifier import Classifier, Floats, targets_of
from workbench.models.decisions import LabelCounts
from workbench.models.neural.options import SupervisedOptions
from workbench.models.neural.torch_model import TorchModel
from workbench.training import hub
from workbench.training.fitting import Fitting

if TYPE_CHECKING:
    from workbench.training.runner import SequenceNetwork
    from workbench.training.tokens import TextTokenizer


HEAD_FILE = "head.safetensors"

# A tokenizer, the network that computes token states, and its hidden size.
Backbone = tuple["TextTokenizer", "SequenceNetwork", int]


class PooledOptions(SupervisedOptions):
    """Options of the models with a pooling head."""

    dropout: float = Field(0.2, ge=0, lt=1, description="Dropout before and after the pooling.")


class PooledModel[OptionsT: PooledOptions](TorchModel[OptionsT], Classifier[OptionsT]):
    """Base class that trains, saves and loads the head. Subclasses provide the backbones."""

    @property
    def filter_count(self) -> int:
        """The number of filters in each convolution, or 0 for no convolutions."""
        return 0

    @abstractmethod
    def create_backbones(self, train: Examples, fitting: Fitting) -> list[Backbone]:
        """Create the backbones with their initial weights."""

    @abstractmethod
    def load_backbones(self, directory: Path) -> list[Backbone]:
        """Load the backbones that `save_backbones` wrote."""

    @abstractmethod
    def save_backbones(self, directory: Path) -> None:
        """Save the backbones and their tokenizers."""

    def start(self, train: Examples, fitting: Fitting) -> None:
        self.label_counts = LabelCounts.of(targets_of(train))
        self._build_runner(self.create_backbones(train, fitting))

    def raw_logits(self, examples: Examples) -> Floats:
        if not len(examples):
            return np.empty((0, len(self.task.labels)), np.float32)
        logits: Floats = self.runner.predict(examples)
        return logits

    def save(self, folder: Path) -> None:
        from safetensors.torch import save_model

        super().save(folder)
        self.save_backbones(folder)
        save_model(self._head, str(folder / HEAD_FILE))

    @classmethod
    def load(cls, folder: Path, config: OptionsT, task: Task) -> Self:
        from safetensors.torch import load_model

        model = super().load(folder, config, task)
        model._build_runner(model.load_backbones(folder))
        load_model(model._head, folder / HEAD_FILE)
        return model

    def _build_runner(self, backbones: list[Backbone]) -> None:
        from workbench.training.objectives.classification import ClassificationObjective
        from workbench.training.pooled import PooledNetwork, PoolingHead
        from workbench.training.runner import Runner

        config = self.config
        self.backbones = backbones
        (tokens, *extra_tokens), networks, hidden_sizes = zip(*backbones, strict=True)
        self._head = PoolingHead(
            hidden_sizes, self.filter_count, len(self.task.labels), config.dropout
        )
        objective = ClassificationObjective(
            tokens, self.task, config.windows, config.preprocess_texts, extra_tokens
        )
        self.runner = Runner(PooledNetwork(networks, self._head), objective)


class PooledEncoders[OptionsT: PooledOptions](PooledModel[OptionsT]):
    """Base class of the pooled models whose backbones are pre-trained encoders."""

    @classmethod
    def resolve_config(
        cls, config: OptionsT, texts: Sequence[str], runs: Collection[str]
    ) -> OptionsT:
        return config.resolve_base(texts, runs)

    def create_backbones(self, train: Examples, fitting: Fitting) -> list[Backbone]:
        return [
            self._load_backbone(hub.get_model_source(base, fitting.runs))
            for base in self.config.base_models
        ]

    def load_backbones(self, directory: Path) -> list[Backbone]:
        return [self._load_backbone(str(path)) for path in sorted(directory.glob("encoder-*"))]

    def save_backbones(self, directory: Path) -> None:
        for number, (tokens, network, _) in enumerate(self.backbones, 1):
            encoder: Any = network.model
            encoder.save_pretrained(directory / f"encoder-{number}")
            tokens.hf_tokenizer.save_pretrained(directory / f"encoder-{number}")

    def _load_backbone(self, source: str) -> Backbone:
        from workbench.training.pretrained import PretrainedLoader
        from workbench.training.ragged.network import create_network

        pretrained = PretrainedLoader(source, self.config.trust_remote_code)
        tokens = pretrained.load_tokenizer(self.config.max_length)
        encoder = pretrained.load_backbone()
        return tokens, create_network(encoder, tokens.hf_tokenizer), encoder.config.hidden_size


class CnnConfig(PooledOptions):
    """Options of `encoder-cnn`."""

    filters: int = Field(
        128, ge=1, le=4096, description="Filters in each of the three convolutions."
    )


class EncoderCnn(PooledEncoders[CnnConfig]):
    """A transformer followed by three convolutions and max pooling."""

    config_type = CnnConfig

    @property
    def filter_count(self) -> int:
        return self.config.filters


class ConcatConfig(PooledOptions):
    """Options of `encoder-concat`."""

    second_base: str = Field("", description="The other encoder. By default a cased BERT.")

    @property
    def base_models(self) -> list[str]:
        return [self.base, self.second_base]


class EncoderConcat(PooledEncoders[ConcatConfig]):
    """Two transformers, each with its own tokenizer, max-pooled and concatenated."""

    config_type = ConcatConfig

    @classmethod
    def resolve_config(
        cls, config: ConcatConfig, texts: Sequence[str], runs: Collection[str]
    ) -> ConcatConfig:
        second_base = hub.resolve_base_model(
            config.second_base or hub.SECOND_BASE_MODELS[hub.choose_default_base_model(texts)], runs
        )
        return super().resolve_config(
            config.model_copy(update={"second_base": second_base}), texts, runs
        )
