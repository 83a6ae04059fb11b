"""Options of the models that the training loop fits."""

from collections.abc import Collection, Sequence
from dataclasses import fields
from typing import Annotated, Literal, Self

from pydantic import Field

from workbench.models.contract import Config
from workbench.models.preprocessing import PreprocessingOptions
from workbench.models.threshold import ThresholdOptions
from workbench.training.hub import choose_default_base_model, resolve_base_model
from workbench.training.settings import Precision, Settings

Epochs = Annotated[int, Field(ge=1, description="Passes over the training rows.")]
LearningRate = Annotated[float, Field(gt=0, description="AdamW's peak learning rate.")]
PrecisionOption = Annotated[
    Precision, Field(description="auto is bf16 if the hardware supports it.")
]
WindowLength = Annotated[
    int, Field(ge=0, description="Tokens in a window; 0 for the base model's limit, up to 512.")
]
WindowMode = Annotated[
    Literal["scoring", "always", "never"],
    Field(description="When to split a text over max_length into windows, not truncate it."),
]
TrustRemoteCode = Annotated[bool, Field(description="Run code from the base model's repository.")]


class BaseModelOptions(Config):
    """Options of a torch model that can start from a base model."""

    base: str = ""

    @property
    def uses_gpu(self) -> bool:
        return True

    @property
    def base_models(self) -> list[str]:
        return [self.base] if self.base else []

    def resolve_base(self, texts: Sequence[str], runs: Collection[str]) -> Self:
        """Return a copy with `base` resolved. If unset, it becomes the default for `texts`."""
        base = resolve_base_model(self.base or choose_default_base_model(texts), runs)
        return self.model_copy(update={"base": base})


class TrainingOptions(BaseModelOptions):
    """Hyperparameters of the training loop. Derive a torch model's config from this class."""

    base: str = Field(
        "", description="Base model: a hub id, a directory or a run. By default chosen by the text."
    )
    epochs: Epochs = Settings.epochs
    batch_size: int = Field(Settings.batch_size, ge=1, description="Sequences in a batch.")
    lr: LearningRate = Settings.lr
    max_length: int = Field(
        0, ge=0, description="Tokens in a sequence; 0 for the base model's limit, up to 512."
    )
    max_steps: int = Field(0, ge=0, description="Steps to take instead of whole epochs; 0 for off.")
    warmup: float = Field(
        Settings.warmup,
        ge=0,
        le=1,
        description="Share of the steps used for learning-rate warm-up.",
    )
    decay: Literal["linear", "cosine", "none"] = Field(
        Settings.decay, description="Learning-rate schedule after the warm-up."
    )
    weight_decay: float = Field(
        Settings.weight_decay,
        ge=0,
        description="Weight decay on all matrices except the embeddings.",
    )
    clip: float = Field(Settings.clip, ge=0, description="Maximum gradient norm; 0 for no limit.")
    accumulation: int = Field(
        Settings.accumulation, ge=1, description="Gradient accumulation: batches per step."
    )
    precision: PrecisionOption = Settings.precision
    cuda_graphs: bool = Field(
        Settings.cuda_graphs, description="Replay steps as CUDA graphs. Run `make cuda` first."
    )
    eval_steps: int = Field(
        0,
        ge=0,
        description="Steps between evaluations; 0 for 10% of all, or an epoch if keeping the best.",
    )
    best_on: Literal["none", "holdout", "dev"] = Field(
        "none", description="Keep the weights that score best on held-out training rows, or on dev."
    )
    patience: int = Field(
        0, ge=0, description="Stop after this many evaluations without improvement; 0 for never."
    )
    holdout: float = Field(
        0.1, gt=0, le=0.5, description="Share of training rows held out for validation."
    )
    trust_remote_code: TrustRemoteCode = False

    @property
    def validation_source(self) -> str | None:
        """The rows that select the best weights, if any. Early stopping defaults to a holdout."""
        if self.best_on != "none":
            return self.best_on
        return "holdout" if self.patience else None

    def to_settings(self) -> Settings:
        """Return the subset of the options that the training loop uses."""
        shared = self.model_dump(include={field.name for field in fields(Settings)})
        return Settings(**shared, keep_best=self.validation_source is not None)


class SupervisedOptions(ThresholdOptions, PreprocessingOptions, TrainingOptions):
    """Options of the supervised torch models that read text."""

    windows: WindowMode = "scoring"
