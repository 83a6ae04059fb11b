"""The `mlm` model: masked language modelling, from a base model or from scratch."""

from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING, Literal

import numpy as np
from pydantic import Field

from jobs.errors import UserError
from workbench.data.examples import Examples
from workbench.data.predictions import Surprisals
from workbench.models.neural.options import TrainingOptions
from workbench.models.neural.torch_model import TransformerModel
from workbench.training import hub
from workbench.training.fitting import Fitting

if TYPE_CHECKING:
    from workbench.training.objectives.objective import Objective
    from workbench.training.tokens import TextTokenizer

PRETRAINED_LR = 5e-5
SCRATCH_LR = 5e-4


class MlmConfig(TrainingOptions):
    """Options of `mlm`."""

    lr: float = Field(
        0,
        ge=0,
        description="Peak learning rate; 0 for 5e-5, or 5e-4 from scratch.",
    )
    size: Literal["pretrained", "tiny", "mini", "small", "medium", "base"] = Field(
        "pretrained",
        description="A size trains from scratch, using only the base model's tokenizer.",
    )
    vocabulary: int = Field(
        32_000, ge=300, description="Maximum vocabulary size of a new tokenizer."
    )
    uncased: bool = Field(False, description="Make a new tokenizer lower-case its input.")
    packed: bool = Field(
        True,
        description="Pack texts into full-length sequences, instead of one each.",
    )
    mask_share: float = Field(0.15, gt=0, le=1, description="Share of tokens to predict.")


class Mlm(TransformerModel[MlmConfig]):
    """Masked language modelling on any dataset's texts. Its run can serve as a base model."""

    config_type = MlmConfig
    supervised = False

    @classmethod
    def resolve_config(
        cls, config: MlmConfig, texts: Sequence[str], runs: Collection[str]
    ) -> MlmConfig:
        is_pretrained = config.size == "pretrained"
        if config.uncased and (is_pretrained or config.base):
            raise UserError("uncased is for a new tokenizer, so it needs a size and no base.")
        lr = config.lr or (PRETRAINED_LR if is_pretrained else SCRATCH_LR)
        config = config.model_copy(update={"lr": lr})
        return (
            super().resolve_config(config, texts, runs) if is_pretrained or config.base else config
        )

    def build_objective(self, tokens: "TextTokenizer") -> "Objective":
        from workbench.training.objectives.masking import MaskedLMObjective

        return MaskedLMObjective(tokens, self.config.mask_share, self.config.packed)

    def predict(self, examples: Examples) -> Surprisals:
        if not len(examples):
            return Surprisals(np.empty(0, np.int32), np.empty(0, np.float32))
        surprisals: Surprisals = self.runner.predict(examples)
        return surprisals

    def start(self, train: Examples, fitting: Fitting) -> None:
        if self.config.size == "pretrained":
            super().start(train, fitting)
            return
        from workbench.training import scratch
        from workbench.training.pretrained import PretrainedLoader, move_to_default_device
        from workbench.training.runner import TransformerRunner

        source = hub.get_model_source(self.config.base, fitting.runs) if self.config.base else ""
        if not source:
            fitting.report.progress(0, "training a tokenizer")
            source = scratch.train_tokenizer(
                fitting.directory, train.texts, self.config.vocabulary, self.config.uncased
            )
        tokens = PretrainedLoader(source, self.config.trust_remote_code).load_tokenizer(
            self.config.max_length
        )
        model = move_to_default_device(scratch.create_model(self.config.size, tokens))
        self.runner = TransformerRunner(model, self.build_objective(tokens))
