"""Voting and stacking ensembles of arbitrary classifiers.

The `members` option lists the models with their options, as in
`svm(terms=characters), encoder(epochs=1)`.
"""

import json
import re
import shutil
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import BeforeValidator, Field, model_validator

from jobs.errors import UserError
from jobs.files import atomic
from workbench.data.examples import Examples, Positions, Task
from workbench.data.splits import iter_folds
from workbench.models import registry
from workbench.models.classifier import Classifier, Floats, compute_log_odds, targets_of
from workbench.models.contract import Config
from workbench.models.decisions import LabelCounts
from workbench.models.holdout import assign_partitions, restrict_to_rows, select_held_out
from workbench.models.preprocessing import TermOptions
from workbench.models.regression import Regression
from workbench.models.threshold import ThresholdOptions
from workbench.training.fitting import CHECKPOINT_DIRECTORY, DivergenceError, Fitting, ProgressRange

_VALUE_PATTERN = r'"(?:[^"\\]|\\.)*"|[^\s,()"]*'
_OPTION_PATTERN = re.compile(rf"[\s,]*(\w+)\s*=\s*({_VALUE_PATTERN})")
_MEMBER_PATTERN = re.compile(
    rf"[\s,+]*([\w-]+)(?:\s*\((?P<options>(?>{_OPTION_PATTERN.pattern})*)[\s,]*\))?[\s,+]*"
)

# A comma-separated string, for which a recipe or a script may pass a list.
MemberList = Annotated[
    str, BeforeValidator(lambda value: ", ".join(map(str, value)) if type(value) is list else value)
]

# Log-odds are clipped, since those of a masked label would dominate the other members.
MAX_LOG_ODDS = 15
# A torch member's weight in the progress bar. Other members have a weight of 1.
TORCH_MEMBER_COST = 30

DEFAULT_FOLD_COUNT = 5
HELD_OUT_SHARE = 0.2


@dataclass(frozen=True)
class Member:
    """An ensemble member's model name and options. `str` gives its `members` syntax."""

    model: str
    options: dict[str, object]

    def __str__(self) -> str:
        options = " ".join(f"{key}={_format_value(value)}" for key, value in self.options.items())
        return f"{self.model}({options})" if options else self.model


def parse_members(text: str) -> list[Member]:
    """Parse the `members` option. Raise `UserError` if it is empty or malformed."""
    members: list[Member] = []
    position = 0
    while position < len(text) or not members:
        if not (match := _MEMBER_PATTERN.match(text, position)):
            raise UserError(
                f"members cannot be read from {text[position:][:30]!r} on. "
                "Write it as in: nb, svm(terms=characters c=0.5)."
            )
        options = _OPTION_PATTERN.findall(match["options"] or "")
        members.append(Member(match[1], {key: _unquote_value(value) for key, value in options}))
        position = match.end()
    return members


def _unquote_value(text: str) -> str:
    return re.sub(r"\\(.)", r"\1", text[1:-1]) if text.startswith('"') else text


def _format_value(value: object) -> str:
    text = json.dumps(value) if isinstance(value, bool) else str(value)
    return text if re.fullmatch(r'[^\s,()"]+', text) else json.dumps(text, ensure_ascii=False)


class EnsembleOptions(ThresholdOptions, TermOptions):
    """Options of all ensembles. Members that have `TermOptions` inherit the ensemble's values."""

    members: MemberList = Field(
        "nb, pa, svm", description="Member models, as in: svm(terms=characters), encoder(epochs=1)."
    )

    @model_validator(mode="after")
    def _validate_members(self) -> Self:
        self.build_member_configs()
        return self

    def build_member_configs(self) -> list[tuple[str, Config]]:
        """Return each member's model name and validated config."""
        member_configs = []
        shared_options = self.model_dump(include=set(TermOptions.model_fields))
        for member in parse_members(self.members):
            model_type = registry.get_model_class(member.model)
            if not issubclass(model_type, Classifier):
                raise UserError(f"{member.model} predicts no labels, so it cannot be a member.")
            has_term_options = issubclass(model_type.config_type, TermOptions)
            options = (shared_options if has_term_options else {}) | member.options
            member_configs.append(
                (member.model, registry.build_model_config(member.model, options))
            )
        return member_configs

    @property
    def uses_gpu(self) -> bool:
        return any(config.uses_gpu for _, config in self.build_member_configs())

    @property
    def is_slow(self) -> bool:
        return any(config.is_slow for _, config in self.build_member_configs())

    @property
    def base_models(self) -> list[str]:
        return [base for _, config in self.build_member_configs() for base in config.base_models]

    def check_task(self, task: Task) -> None:
        super().check_task(task)
        for _, config in self.build_member_configs():
            config.check_task(task)


class Ensemble[OptionsT: EnsembleOptions](Classifier[OptionsT]):
    """Base class that fits, saves, loads and queries the members."""

    members: list[Classifier[Any]]

    @classmethod
    def resolve_config(
        cls, config: OptionsT, texts: Sequence[str], runs: Collection[str]
    ) -> OptionsT:
        members = []
        for member, (name, member_config) in zip(
            parse_members(config.members), config.build_member_configs(), strict=True
        ):
            resolved = registry.get_model_class(name).resolve_config(member_config, texts, runs)
            changes = {
                key: value for key, value in resolved if value != getattr(member_config, key)
            }
            members.append(str(Member(name, member.options | changes)))
        return config.model_copy(update={"members": ", ".join(members)})

    def fit_members(
        self, train: Examples, rows: Positions, fitting: Fitting, name: str
    ) -> list[Classifier[Any]]:
        """Fit every member.

        Args:
            train: All training rows.
            rows: The indices of the rows to fit on.
            fitting: The ensemble's fit context.
            name: The fold's name, for progress and checkpoints. Empty for the final fit.
        """
        member_configs = self.config.build_member_configs()
        costs = [TORCH_MEMBER_COST if config.uses_gpu else 1 for _, config in member_configs]
        bounds = (np.cumsum([0, *costs]) / sum(costs)).tolist()
        # Only one member can report training curves: the slowest of the final fit.
        plotted_index = None if name else np.argmax(costs)
        members = []
        for index, (model_name, config) in enumerate(member_configs):
            directory = fitting.directory / CHECKPOINT_DIRECTORY / f"{name} {index}".strip()
            directory.mkdir(parents=True, exist_ok=True)
            title = "" if index == plotted_index else f"{name} {model_name}".strip()
            member_fitting = replace(
                restrict_to_rows(fitting, rows),
                report=ProgressRange(fitting.report, bounds[index], bounds[index + 1], title),
                directory=directory,
                seed=(fitting.seed + index) % 2**31,
                parent_model=fitting.parent_model and fitting.parent_model / f"member-{index + 1}",
            )
            members.append(
                self._fit_or_load_member(model_name, config, train.take(rows), member_fitting)
            )
        return members

    def _fit_or_load_member(
        self, name: str, config: Config, rows: Examples, fitting: Fitting
    ) -> Any:
        """Fit a member. A torch member is saved, so that a resumed job does not refit it."""
        model_type = registry.get_configured_class(name, config)
        saved_directory = fitting.directory / "model"
        if saved_directory.exists():
            return model_type.load(saved_directory, config, self.task)
        model = model_type(config, self.task)
        try:
            model.fit(rows, fitting)
        except DivergenceError as error:
            raise DivergenceError(f"In the member {name}: {error}", usable=False) from None
        if config.uses_gpu:
            with atomic(saved_directory) as temporary_directory:
                temporary_directory.mkdir()
                model.save(temporary_directory)
            shutil.rmtree(fitting.directory / CHECKPOINT_DIRECTORY, ignore_errors=True)
        return model

    def compute_member_log_odds(
        self, members: Sequence[Classifier[Any]], examples: Examples
    ) -> Floats:
        """Return clipped log-odds of shape (row count, member count, label count)."""
        odds = [compute_log_odds(self.task, member.compute_logits(examples)) for member in members]
        return np.stack(odds, axis=1).clip(-MAX_LOG_ODDS, MAX_LOG_ODDS).astype(np.float32)

    def pop_warnings(self) -> list[str]:
        return list(
            dict.fromkeys(note for member in self.members for note in member.pop_warnings())
        )

    def save(self, folder: Path) -> None:
        super().save(folder)
        for number, member in enumerate(self.members, 1):
            (folder / f"member-{number}").mkdir()
            member.save(folder / f"member-{number}")

    @classmethod
    def load(cls, folder: Path, config: OptionsT, task: Task) -> Self:
        model = super().load(folder, config, task)
        members: list[Any] = [
            registry.get_configured_class(name, member_config).load(
                folder / f"member-{number}", member_config, task
            )
            for number, (name, member_config) in enumerate(config.build_member_configs(), 1)
        ]
        model.members = members
        return model


class StackingConfig(EnsembleOptions):
    """Options of `stacking`."""

    folds: int = Field(
        0,
        ge=0,
        le=20,
        description="Out-of-fold splits; 1 for a 20% holdout; 0 for 5, or 1 with torch members.",
    )


class Stacking(Ensemble[StackingConfig]):
    """Stacking: a logistic regression on the out-of-fold predictions of any models."""

    config_type = StackingConfig

    def fit(self, train: Examples, fitting: Fitting) -> None:
        targets = targets_of(train)
        self.label_counts = LabelCounts.of(targets)
        fold_count = self.config.folds or (1 if self.config.uses_gpu else DEFAULT_FOLD_COUNT)
        if fold_count == 1:
            is_held_out = select_held_out(train, HELD_OUT_SHARE, fitting)
            member_fitting = replace(fitting, report=ProgressRange(fitting.report, 0, 0.9))
            self.members = self.fit_members(train, np.flatnonzero(~is_held_out), member_fitting, "")
            fitting.report.progress(0.9, "fitting the meta-model")
            member_odds = self.compute_member_log_odds(
                self.members, train.take(np.flatnonzero(is_held_out))
            )
            targets = targets[is_held_out]
        else:
            member_odds = self._predict_out_of_fold(train, fitting, fold_count)
            final_fitting = replace(
                fitting, report=ProgressRange(fitting.report, fold_count / (fold_count + 1), 1)
            )
            self.members = self.fit_members(train, np.arange(len(train)), final_fitting, "")
        self._regression = Regression.fit(self.task, _flatten_features(member_odds), targets)
        self.pop_warnings()
        fitting.report.progress(1)

    def _predict_out_of_fold(self, train: Examples, fitting: Fitting, fold_count: int) -> Floats:
        fold_ids = assign_partitions(train, [1] * fold_count, fitting)
        if len(np.unique(fold_ids)) < 2:
            raise UserError("The training rows are all one group, so none can be held out.")
        shape = len(train), len(self.config.build_member_configs()), len(self.task.labels)
        member_odds = np.empty(shape, np.float32)
        for fold, train_rows, held_out_rows in iter_folds(fold_ids):
            stage = ProgressRange(
                fitting.report, fold / (fold_count + 1), (fold + 1) / (fold_count + 1)
            )
            members = self.fit_members(
                train, train_rows, replace(fitting, report=stage), f"fold {fold + 1}"
            )
            member_odds[held_out_rows] = self.compute_member_log_odds(
                members, train.take(held_out_rows)
            )
        return member_odds

    def raw_logits(self, examples: Examples) -> Floats:
        return self._regression.compute_logits(
            _flatten_features(self.compute_member_log_odds(self.members, examples))
        )

    def save(self, folder: Path) -> None:
        super().save(folder)
        self._regression.save(folder)

    @classmethod
    def load(cls, folder: Path, config: StackingConfig, task: Task) -> Self:
        model = super().load(folder, config, task)
        model._regression = Regression.load(folder)
        return model


def _flatten_features(member_odds: Floats) -> Floats:
    return member_odds.reshape(len(member_odds), member_odds.shape[1] * member_odds.shape[2])


class VotingConfig(EnsembleOptions):
    """Options of `voting`."""

    rule: Literal["soft", "majority"] = Field(
        "soft", description="Average the members' log-odds, or count their votes."
    )
    weights: MemberList = Field("", description="Each member's weight, as in: 2, 1, 1.")

    @model_validator(mode="after")
    def _validate_weights(self) -> Self:
        with suppress(ValueError):
            if (
                len(self.normalised_weights) == len(self.build_member_configs())
                and (self.normalised_weights > 0).all()
            ):
                return self
        raise ValueError(f"weights cannot be {self.weights!r}. Give each member a weight above 0.")

    @property
    def normalised_weights(self) -> np.ndarray:
        """The members' weights, normalised to sum to 1."""
        parsed = np.array(self.weights.replace(",", " ").split(), float)
        weights = parsed if len(parsed) else np.ones(len(parse_members(self.members)))
        return np.asarray(weights / (abs(weights).sum() or 1))


class Voting(Ensemble[VotingConfig]):
    """A weighted vote of any models; by default nb, pa and svm."""

    config_type = VotingConfig

    def fit(self, train: Examples, fitting: Fitting) -> None:
        self.label_counts = LabelCounts.of(targets_of(train))
        self.members = self.fit_members(train, np.arange(len(train)), fitting, "")

    def raw_logits(self, examples: Examples) -> Floats:
        if self.config.rule == "soft":
            odds = np.einsum(
                "rml,m->rl",
                self.compute_member_log_odds(self.members, examples),
                self.config.normalised_weights,
            )
            # A softmax over one-vs-rest log-odds would double a binary margin.
            return np.asarray(
                odds if self.task.multi_label else -np.logaddexp(0, -odds), np.float32
            )
        member_predictions = [member.predict(examples) for member in self.members]
        # The small terms break ties, and keep the vote shares strictly between 0 and 1.
        votes = [
            0.998 * predictions.chosen + 0.001 * predictions.scores + 0.0005
            for predictions in member_predictions
        ]
        shares = np.einsum("mrl,m->rl", np.array(votes, float), self.config.normalised_weights)
        if self.task.multi_label:
            shares = shares / (1 - shares)
        return np.asarray(np.log(shares), np.float32)
