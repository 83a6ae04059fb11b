"""The navigation state, and the requests that screens pass to each other."""

import json
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from urllib.parse import quote

from workbench.data.examples import Positions
from workbench.evaluation.queues import QueueKind
from workbench.workspace.corrections.entries import get_annotator
from workbench.workspace.predicting.row_predictions import RowPredictions

# These names are stored in place-USER.json and keys.toml.
SCREEN_NAMES = ("data", "annotate", "jobs", "compare", "graph")


@dataclass(frozen=True)
class AnnotateRows:
    """Asks Annotate to open `rows` at `cursor`, under `title`, with any predictions of them."""

    rows: Positions
    cursor: int
    title: str
    predictions: RowPredictions | None = None


@dataclass(frozen=True)
class ReopenQueue:
    """Asks Annotate to replace its open queue."""


@dataclass(frozen=True)
class ShowJob:
    """Asks Jobs to select a job."""

    job_id: int


@dataclass(frozen=True)
class OpenFile:
    """Asks Data to import a file."""

    path: Path


type ScreenRequest = AnnotateRows | ReopenQueue | ShowJob | OpenFile


@dataclass(frozen=True)
class NavigationState:
    """The user's position in the app. It is saved on each change, to survive a hangup.

    `run`, `queue` and `against` (the second run of a disagreement queue) are None unless the user
    chose them.
    """

    screen: str = "data"
    dataset: str | None = None
    split: str | None = None
    run: str | None = None
    queue: QueueKind | None = None
    study: str | None = None
    against: str | None = None

    @classmethod
    def load(cls, root: Path) -> NavigationState:
        """Return the current user's saved state, or the default if it is missing or invalid."""
        try:
            stored = json.loads(_get_state_path(root).read_bytes())
            return cls(**{**stored, "queue": stored["queue"] and QueueKind(stored["queue"])})
        except OSError, ValueError:
            return cls()

    def save(self, root: Path) -> None:
        """Save the state for the current user in the workspace directory `root`."""
        with suppress(OSError):  # the workspace may be read-only
            _get_state_path(root).write_text(json.dumps(asdict(self)))


def _get_state_path(root: Path) -> Path:
    return root / f"place-{quote(get_annotator(), safe='')}.json"
