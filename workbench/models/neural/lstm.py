"""The `lstm` model, trained from scratch or from a base model's embeddings."""

from collections.abc import Collection, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic import Field

from workbench.data.examples import Examples
from workbench.models.contract import SMALL_MODEL_GB
from workbench.models.neural.options import Epochs, LearningRate, PrecisionOption
from workbench.models.neural.pooled import Backbone, PooledModel, PooledOptions
from workbench.training import hub
from workbench.training.fitting import Fitting

if TYPE_CHECKING:
    from torch import Tensor

WEIGHTS_FILE = "lstm.safetensors"
DEFAULT_MAX_LENGTH = 256


class LstmConfig(PooledOptions):
    """Options of `lstm`."""

    base: str = Field(
        "", description="Base model for the tokenizer and embeddings; by default whole words."
    )
    epochs: Epochs = 5
    lr: LearningRate = 2e-3
    max_length: int = Field(
        0, ge=0, description=f"Tokens in a sequence; 0 for {DEFAULT_MAX_LENGTH}."
    )
    precision: PrecisionOption = "fp32"
    bidirectional: bool = Field(True, description="Use a bidirectional LSTM.")
    cnn: bool = Field(False, description="Add three convolutions after the LSTM.")
    embedding: int = Field(
        128, ge=1, le=4096, description="Embedding dimension, without a base model."
    )
    hidden: int = Field(
        128, ge=1, le=4096, description="Hidden size per direction, and filters per convolution."
    )
    vocabulary: int = Field(
        30_000, ge=3, description="Maximum vocabulary size, without a base model."
    )

    @property
    def gpu_memory(self) -> float | None:
        return SMALL_MODEL_GB if not self.base and self.hidden <= 512 else None


class Lstm(PooledModel[LstmConfig]):
    """A unidirectional or bidirectional LSTM, optionally followed by convolutions."""

    config_type = LstmConfig

    @classmethod
    def resolve_config(
        cls, config: LstmConfig, texts: Sequence[str], runs: Collection[str]
    ) -> LstmConfig:
        return config.model_copy(
            update={"base": config.base and hub.resolve_base_model(config.base, runs)}
        )

    @property
    def filter_count(self) -> int:
        return self.config.hidden if self.config.cnn else 0

    def create_backbones(self, train: Examples, fitting: Fitting) -> list[Backbone]:
        import torch

        from workbench.training.pretrained import PretrainedLoader
        from workbench.training.recurrent import EMBEDDING_STD, train_word_tokenizer

        config = self.config
        if config.base:
            base = PretrainedLoader(
                hub.get_model_source(config.base, fitting.runs), config.trust_remote_code
            )
            embedding: Any = base.load_backbone().get_input_embeddings()
            return [
                self._build_backbone(base.load_tokenizer(0).hf_tokenizer, embedding.weight.detach())
            ]
        texts = config.preprocess_texts([*train.texts, *(train.pairs or ())])
        tokenizer = train_word_tokenizer(texts, config.vocabulary)
        vectors = torch.randn(len(tokenizer), config.embedding) * EMBEDDING_STD
        return [self._build_backbone(tokenizer, vectors)]

    def load_backbones(self, directory: Path) -> list[Backbone]:
        from safetensors.torch import load_file
        from transformers import PreTrainedTokenizerFast

        weights = load_file(directory / WEIGHTS_FILE)
        tokenizer = PreTrainedTokenizerFast.from_pretrained(directory)
        backbone = self._build_backbone(tokenizer, weights["embedding.weight"])
        backbone[1].model.load_state_dict(weights)
        return [backbone]

    def save_backbones(self, directory: Path) -> None:
        from safetensors.torch import save_file

        ((tokens, network, _),) = self.backbones
        tokens.hf_tokenizer.save_pretrained(directory)
        # On a GPU, cuDNN keeps an LSTM's weights in one block, which safetensors refuses.
        weights = network.model.state_dict()
        save_file(
            {name: tensor.to("cpu", copy=True) for name, tensor in weights.items()},
            directory / WEIGHTS_FILE,
        )

    def _build_backbone(self, tokenizer: Any, vectors: "Tensor") -> Backbone:
        from workbench.training.device import get_default_device
        from workbench.training.recurrent import LstmBackbone
        from workbench.training.tokens import TextTokenizer

        config = self.config
        directions = 2 if config.bidirectional else 1
        network = LstmBackbone(vectors, config.hidden, directions).to(get_default_device())
        tokens = TextTokenizer(tokenizer, config.max_length or DEFAULT_MAX_LENGTH)
        return tokens, network, config.hidden * directions
