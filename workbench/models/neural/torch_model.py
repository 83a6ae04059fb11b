"""Base classes of the models that the training loop fits."""

from abc import abstractmethod
from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Self

from workbench.data.examples import Examples, Task
from workbench.models.contract import Model
from workbench.models.neural.options import TrainingOptions
from workbench.models.neural.watching import watched
from workbench.training import hub
from workbench.training.fitting import Fitting, make_phase_callback

if TYPE_CHECKING:
    from workbench.training.objectives.objective import Objective
    from workbench.training.runner import Runner, TransformerRunner
    from workbench.training.tokens import TextTokenizer


class TorchModel[OptionsT: TrainingOptions](Model[OptionsT]):
    """A model that is fitted by the training loop, with checkpoints and early stopping.

    Subclasses implement `start`, `predict`, `save` and `load`.

    Attributes:
        runner: The network and its objective.
    """

    runner: "Runner"
    supports_distributed = True

    @abstractmethod
    def start(self, train: Examples, fitting: Fitting) -> None:
        """Set `runner`, with the initial weights.

        Args:
            train: The training rows.
            fitting: The fit context. torch is already seeded from it.
        """

    def fit(self, train: Examples, fitting: Fitting) -> None:
        import torch

        fitting.report.progress(0, "loading")
        torch.manual_seed(fitting.seed)
        self.start(train, fitting)
        train, eval_metrics = watched(self.task, self.config, train, fitting, self.predict)
        with self.runner.objective.tokenizer.report_progress(
            make_phase_callback(fitting.report, "tokenising")
        ):
            sequences = self.runner.objective.encode(train)
        for note in self.pop_warnings():
            fitting.report.note(note, warning=True)
        self.runner.fit(sequences, self.config.to_settings(), fitting, eval_metrics)
        self.pop_warnings()
        fitting.report.progress(1)

    def pop_warnings(self) -> list[str]:
        return self.runner.objective.pop_warnings()


class TransformerModel[OptionsT: TrainingOptions](TorchModel[OptionsT]):
    """A single `transformers` model with a task head, saved in the `transformers` format."""

    runner: "TransformerRunner"

    @abstractmethod
    def build_objective(self, tokens: "TextTokenizer") -> "Objective":
        """Return the training objective, which also selects the task head."""

    @classmethod
    def resolve_config(
        cls, config: OptionsT, texts: Sequence[str], runs: Collection[str]
    ) -> OptionsT:
        return config.resolve_base(texts, runs)

    def start(self, train: Examples, fitting: Fitting) -> None:
        self._load_pretrained(
            hub.get_model_source(self.config.base, fitting.runs), fitting.report.note
        )

    def save(self, folder: Path) -> None:
        self.runner.model.save_pretrained(folder)
        self.runner.objective.tokenizer.hf_tokenizer.save_pretrained(folder)

    @classmethod
    def load(cls, folder: Path, config: OptionsT, task: Task) -> Self:
        model = cls(config, task)
        model._load_pretrained(str(folder))
        return model

    def _load_pretrained(self, source: str, note: Callable[[str], None] = print) -> None:
        from workbench.training.pretrained import PretrainedLoader
        from workbench.training.runner import TransformerRunner

        pretrained = PretrainedLoader(source, self.config.trust_remote_code)
        objective = self.build_objective(pretrained.load_tokenizer(self.config.max_length))
        self.runner = TransformerRunner(pretrained.load_model(objective, note), objective)
