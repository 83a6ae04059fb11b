"""Background loading of the queue order, word attributions, similar rows and duplicates."""

import asyncio
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

from textual.content import Content
from textual.message import Message

from jobs.errors import UserError
from screens.main_screen import MainScreen
from screens.widgets.text import MUTED, escape_line, get_max_width, truncate_middle
from workbench.annotation.active_learning_client import supports_live_updates
from workbench.annotation.session import AnnotationSession, RowPrediction
from workbench.annotation.statistics import NoiseEstimate
from workbench.evaluation.queues import QueueKind
from workbench.workspace.formatting import format_labels
from workbench.workspace.predicting.inference_client import InferenceRequest, WordAttributions
from workbench.workspace.rows import Row

MAX_SIMILAR_ROWS = 3
# Similar rows are searched only for a row that stays on screen this long.
SIMILAR_DELAY_SECONDS = 0.15
ATTRIBUTION_CACHE_SIZE = 256
# Probabilities are shown with two decimals.
SCORE_TOLERANCE = 0.01


class SuggestionsLoaded(Message, bubble=False):
    """The queue's order, or what is known about the current row, has changed."""


@dataclass
class NoiseEstimated(Message, bubble=False):
    """The label noise of an audit queue has been estimated. `noise` is None without a sample."""

    session: AnnotationSession
    noise: NoiseEstimate | None


class SuggestionLoader:
    """Loads suggestions in the workers of `screen`, and reports them through `post_message`."""

    def __init__(self, screen: MainScreen, post_message: Callable[[Message], object]) -> None:
        self._main_screen = screen
        self._post_message = post_message
        self._session: AnnotationSession | None = None
        self._may_reorder = True
        self._has_new_decisions = False
        # The similar rows and the number of copies of the current row.
        self._similar: list[dict[str, Any]] = []
        self.copy_count = 1
        self._attribution_cache: dict[str, WordAttributions] = {}

    def set_session(self, session: AnnotationSession | None) -> None:
        """Load suggestions for `session`, and drop the pending results of the previous one."""
        self._session = session

    def set_reordering(self, *, enabled: bool) -> None:
        """Allow or prevent reordering. Prevent it while a thread writes to the session."""
        self._may_reorder = enabled

    def handle_change(self) -> None:
        """Re-rank the queue and re-estimate noise. Call it on opening, and after each change."""
        session = self._session
        if session and session.kind == QueueKind.AUDIT:
            self._main_screen.run_read(
                "estimating",
                lambda: NoiseEstimate.from_split(session.split),
                lambda noise: self._post_message(NoiseEstimated(session, noise)),
            )
        self._has_new_decisions = True
        if not self._main_screen.is_busy("ranking"):
            self._main_screen.run_exclusive("ranking", self._update_ranking)

    async def _update_ranking(self) -> None:
        """Update the model and reorder the queue. Decisions made meanwhile form the next batch."""
        while self._has_new_decisions and (session := self._session):
            self._has_new_decisions = False
            predictions = session.predictions
            if not supports_live_updates(session.split, session.kind, predictions):
                return
            with suppress(UserError):  # keep the current order
                update = (
                    await self._main_screen.workbench_app.active_learning_client.request_update(
                        session
                    )
                )
                is_current = session is self._session and predictions is session.predictions
                if update and is_current and self._may_reorder:
                    session.reorder(update.rows, update.predictions)
                    self._post_message(SuggestionsLoaded())

    def load_row(self, session: AnnotationSession, row: Row) -> None:
        """Start counting the copies of `row`, and searching for similar rows."""
        self._similar = []
        self.copy_count = 1
        split = session.split

        def set_copy_count(copy_count: int) -> None:
            if (
                copy_count > 1
                and self._session
                and (current_row := self._session.row)
                and current_row.id == row.id
            ):
                self.copy_count = copy_count
                self._post_message(SuggestionsLoaded())

        async def load_similar() -> None:
            await asyncio.sleep(SIMILAR_DELAY_SECONDS)
            if split.log.version and not (session.blind or split.manifest.task.has_spans):
                client = self._main_screen.workbench_app.active_learning_client
                with suppress(UserError):
                    self._similar = await client.find_similar_rows(split, row.position)
                    self._post_message(SuggestionsLoaded())

        self._main_screen.run_read(
            "finding copies", lambda: len(split.find_duplicates(row.position)), set_copy_count
        )
        self._main_screen.run_exclusive("similar", load_similar)

    def format_similar_rows(self) -> list[Content]:
        """Return the lines about similar rows that have been loaded so far."""
        lines = format_similar_rows(self._similar[:MAX_SIMILAR_ROWS])
        if not lines:
            return []
        return [Content(), escape_line("Similar rows, as they were decided:", MUTED), *lines]

    def get_attributions(self, session: AnnotationSession, row: Row) -> WordAttributions:
        """Return the cached attributions of `row`. Load them, or prefetch those of the next."""
        if session.split.manifest.task.has_spans:
            return []
        if session.get_prediction(row.position) is None:
            if session.is_outdated(row.position):
                self._main_screen.run_exclusive(
                    "evidence", partial(self._predict_again, session, row)
                )
            return []
        cached = self._attribution_cache.get(_get_cache_key(session, row))

        async def load() -> None:
            if cached is None and await self._load_attributions(session, row):
                self._post_message(SuggestionsLoaded())
            elif next_row := session.peek_row(1):
                await self._load_attributions(session, next_row)

        self._main_screen.run_exclusive("evidence", load)
        return cached or []

    async def _predict_again(self, session: AnnotationSession, row: Row) -> None:
        """Request a new prediction for a row whose text was edited."""
        predictions = session.predictions
        if predictions is None or predictions.run is None or predictions.run.spec.is_imported:
            return
        links = (
            session.split.get_claim(row.position)[1] if session.split.manifest.task.graph else ()
        )
        fold = predictions.get_fold(row.position)
        request = InferenceRequest(
            "verdict", predictions.run, row.text, row.pair, links=links, fold=fold
        )
        with suppress(UserError):
            record = await self._main_screen.workbench_app.inference_client.fetch_response(request)
            task = session.split.manifest.task
            scores = dict.fromkeys(predictions.task.labels, 0.0)
            for label, score in record["scores"].items():
                scores[task.resolve_label(label)] = min(
                    scores.get(task.resolve_label(label), 0) + score, 1
                )
            session.set_prediction(
                row, RowPrediction(task.resolve_label_set(sorted(record["labels"])), scores)
            )
            self._post_message(SuggestionsLoaded())

    async def _load_attributions(self, session: AnnotationSession, row: Row) -> WordAttributions:
        """Load and cache attributions. Discard them if their scores differ from those shown."""
        key = _get_cache_key(session, row)
        prediction = session.get_prediction(row.position)
        if key in self._attribution_cache or prediction is None:
            return []
        app = self._main_screen.workbench_app
        predictions = session.predictions
        explanation = None
        with suppress(UserError):
            if session.has_live_prediction(row.position):
                explanation = await app.active_learning_client.explain_row(session, row.position)
            elif predictions and predictions.run and not predictions.run.spec.is_imported:
                fold = predictions.get_fold(row.position)
                request = InferenceRequest(
                    "evidence", predictions.run, row.text, row.pair, fold=fold
                )
                explanation = await app.inference_client.fetch_response(request)
        words: WordAttributions = []
        if explanation and _have_same_scores(explanation["scores"], prediction.scores):
            words = explanation["words"]
        elif explanation and session.update_scores(row.position, explanation["scores"]):
            # The live model has learnt from further decisions since it scored this row.
            words = explanation["words"]
            key = _get_cache_key(session, row)
        if len(self._attribution_cache) >= ATTRIBUTION_CACHE_SIZE:
            del self._attribution_cache[next(iter(self._attribution_cache))]
        self._attribution_cache[key] = words
        return words


def _get_cache_key(session: AnnotationSession, row: Row) -> str:
    return repr((row.id, row.text, session.get_prediction(row.position)))


def _have_same_scores(explained: Mapping[str, float], shown: Mapping[str, float]) -> bool:
    labels = explained.keys() & shown.keys()
    return all(abs(explained[label] - shown[label]) <= SCORE_TOLERANCE for label in labels)


def format_similar_rows(similar: list[dict[str, Any]]) -> list[Content]:
    """Return a line for each similar row: its similarity, labels and text."""
    names = [format_labels(match["labels"]) for match in similar]
    label_width = min(get_max_width(names), 24)
    return [
        Content("  ").join(
            [
                escape_line(f"{match['similarity']:4.0%}", MUTED),
                truncate_middle(name, label_width, "$text-primary"),
                escape_line(match["text"][:200]),
            ]
        )
        for name, match in zip(names, similar, strict=True)
    ]
