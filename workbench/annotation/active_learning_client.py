"""Run active learning and similar-row search in subprocesses, so that input never blocks."""

import asyncio
import base64
from dataclasses import asdict, dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from workbench.annotation.session import AnnotationSession, RowPrediction
from workbench.data.examples import Positions
from workbench.evaluation.queues import QueueKind
from workbench.workspace.base import BaseWorkspace
from workbench.workspace.predicting.row_predictions import LabelPredictions, RowPredictions
from workbench.workspace.predicting.rpc import RpcSubprocess, serve
from workbench.workspace.split import Split

if TYPE_CHECKING:
    from workbench.annotation.active_learning import ErrorRanker, UnlabelledRanker
    from workbench.annotation.similar_rows import SimilarRowSearch

LIVE_QUEUE_KINDS = (
    QueueKind.ERRORS,
    QueueKind.MISPREDICTED,
    QueueKind.UNCERTAIN,
    QueueKind.UNLABELLED,
)
# Updated predictions are sent for this many rows at the front of the queue.
MAX_PREDICTED_ROWS = 200
# At most this many positions are sent after each decision. The other rows keep their order.
MAX_ORDERED_ROWS = 100_000


def supports_live_updates(
    split: Split, kind: QueueKind | None, predictions: RowPredictions | None
) -> bool:
    """Return whether the queue is reordered after each decision. Only `ngram` is fast enough."""
    if kind not in LIVE_QUEUE_KINDS or split.manifest.task.has_spans:
        return False
    if not isinstance(predictions, LabelPredictions) or predictions.screening:
        return True
    spec = predictions.run.spec if predictions.run else None
    if spec is None or spec.model != "ngram":
        return False
    manifest = spec.dataset.layout
    has_same_rows = (
        manifest.name == split.manifest.name and manifest.splits == split.manifest.splits
    )
    return kind == QueueKind.UNLABELLED or has_same_rows


@dataclass(frozen=True)
class QueueUpdate:
    """The queue's new order, and updated predictions for its first rows."""

    rows: Positions
    predictions: dict[int, RowPrediction]


class ActiveLearningClient:
    """The app's client. Learning and search use separate processes, so neither blocks the other."""

    def __init__(self) -> None:
        self._learning_process = RpcSubprocess(__name__)
        self._search_process = RpcSubprocess(__name__)

    async def request_update(self, session: AnnotationSession) -> QueueUpdate | None:
        """Return the queue's order after the latest decisions, or None if there is no model yet."""
        upcoming_rows = session.rows[session.cursor :][:MAX_PREDICTED_ROWS].tolist()
        response = await self._learning_process.call(
            ["advice", *_identify_ranker(session), upcoming_rows]
        )
        if response is None:
            return None
        predictions = {
            row: RowPrediction(tuple(labels), scores) for row, labels, scores in response["said"]
        }
        rows = np.frombuffer(base64.b64decode(response["rows"]), np.intp)
        if len(rows) == MAX_ORDERED_ROWS:
            rows = await asyncio.to_thread(session.append_remaining_rows, rows)
        return QueueUpdate(rows, predictions)

    async def explain_row(self, session: AnnotationSession, position: int) -> dict[str, Any] | None:
        """Return the word attributions of the model behind the latest update, if it has one."""
        request = ["evidence", *_identify_ranker(session), position]
        explanation: dict[str, Any] | None = await self._learning_process.call(request)
        return explanation

    async def find_similar_rows(self, split: Split, position: int) -> list[dict[str, Any]]:
        """Return the decided rows that are most similar to the row at `position`."""
        return list(await self._search_process.call(["similar", *_identify_split(split), position]))

    async def count_word_labels(self, split: Split, position: int) -> dict[str, dict[str, int]]:
        """Return the label counts of each word in the row at `position`."""
        return dict(await self._search_process.call(["words", *_identify_split(split), position]))

    def close(self) -> None:
        self._learning_process.close()
        self._search_process.close()


def _identify_ranker(session: AnnotationSession) -> list[Any]:
    predictions = session.predictions
    run = predictions.run if predictions else None
    job_id = predictions.screening if isinstance(predictions, LabelPredictions) else None
    return [
        *_identify_split(session.split),
        session.kind,
        run and run.name,
        run and run.job_id,
        job_id,
    ]


def _identify_split(split: Split) -> list[str]:
    return [str(split.root), split.manifest.name, split.name]


def create_ranker(
    workspace: BaseWorkspace,
    split: Split,
    kind: QueueKind,
    run: str | None,
    label_error_job_id: int | None,
) -> "UnlabelledRanker | ErrorRanker":
    """Create the ranker of a queue, from the run named `run` or else from a label-error job."""
    from workbench.annotation.active_learning import ErrorRanker, UnlabelledRanker
    from workbench.annotation.label_errors import LabelErrorJob
    from workbench.models.ngram import Ngram
    from workbench.workspace.dataset import Dataset

    source_run = workspace.run(run) if run else None
    if kind == QueueKind.UNLABELLED:
        options = {**source_run.spec.config, "silver": "none"} if source_run else {}
        return UnlabelledRanker(workspace.dataset(split.manifest.name), split.name, options)
    if source_run:
        stored = RowPredictions.load(source_run, split).remove_threshold()
        snapshot = source_run.spec.dataset
        model = source_run.model
    else:
        label_error_job = LabelErrorJob(workspace, workspace.queue.get(label_error_job_id or 0))
        stored = label_error_job.load_predictions(split)
        snapshot = label_error_job.snapshot
        model = None
    assert isinstance(stored, LabelPredictions) and isinstance(model, Ngram | None)
    manifest = replace(split.manifest, task=stored.task)
    return ErrorRanker(
        split,
        kind,
        stored,
        Dataset.from_snapshot(split.root, replace(snapshot, layout=manifest)),
        model,
    )


@lru_cache(maxsize=1)
def _open_workspace(root: str) -> BaseWorkspace:
    return BaseWorkspace(Path(root))


# A dataset whose rows or labels have changed gives a new `Split`, and so a new ranker.
@lru_cache(maxsize=1)
def _get_ranker(
    split: Split, kind: str, run: str | None, run_job_id: int | None, label_error_job_id: int | None
) -> "UnlabelledRanker | ErrorRanker":
    """Return the cached ranker. `run_job_id` is in the cache key since run names can be reused."""
    return create_ranker(
        _open_workspace(str(split.root)), split, QueueKind(kind), run, label_error_job_id
    )


@lru_cache(maxsize=1)
def _get_similar_row_search(split: Split) -> "SimilarRowSearch":
    from workbench.annotation.similar_rows import SimilarRowSearch

    return SimilarRowSearch(_open_workspace(str(split.root)).dataset(split.manifest.name), split)


def _handle_request(
    method: str, root: str, dataset: str, split_name: str, *arguments: Any
) -> object:
    split = _open_workspace(root).dataset(dataset).split(split_name)
    if method == "similar":
        return list(map(asdict, _get_similar_row_search(split).find_similar_rows(*arguments)))
    if method == "words":
        return _get_similar_row_search(split).count_word_labels(*arguments)
    if method == "evidence":
        return _get_ranker(split, *arguments[:-1]).explain_row(arguments[-1])
    *ranker_key, upcoming_rows = arguments
    ranking = _get_ranker(split, *ranker_key).compute_ranking()
    if ranking is None:
        return None
    # The annotator may have advanced in the previous order, so also cover the rows at the cursor.
    front_rows = np.union1d(ranking.rows[:MAX_PREDICTED_ROWS], np.array(upcoming_rows, np.intp))
    predictions = ranking.predictions
    predicted_rows = front_rows[ranking.scored[front_rows]].tolist()
    return {
        "rows": base64.b64encode(
            ranking.rows[:MAX_ORDERED_ROWS].astype(np.intp).tobytes()
        ).decode(),
        "said": [
            (row, predictions.get_labels(row), predictions.get_scores(row))
            for row in predicted_rows
        ],
    }


if __name__ == "__main__":
    serve(_handle_request)
