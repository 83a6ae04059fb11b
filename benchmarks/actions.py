"""Time every key of every screen on a small and a large workspace, and list the slowest first.

python -m benchmarks.actions [--sizes small large] [--only REGEX] [--folder DIR] [--seed N]

A key that opens a form is timed until the form is ready. `benchmarks.commands` times its action.
"""

import asyncio
import gc
import re
import sys
import tempfile
import time
from collections.abc import AsyncIterator
from dataclasses import dataclass
from pathlib import Path

from textual import events
from textual.pilot import Pilot

from benchmarks.commands import parse_arguments
from benchmarks.sizes import prepare_workspace
from screens.app import WorkbenchApp
from workbench import Workspace
from workbench.display import align_columns

POLL_SECONDS = 0.002
# A worker that starts another does so within this time, so a longer gap means that all are done.
IDLE_SECONDS = 0.1
# These actions leave the screen, or start work that would distort the timings of later keys.
SKIPPED_ACTIONS = re.compile(r"app\.|retrain|pairs|audit|profile")


@dataclass(frozen=True)
class Scenario:
    """A screen that `keys` open on `dataset`. Its `steps` are timed, then each key binding."""

    name: str
    dataset: str
    keys: str
    steps: tuple[str, ...] = ()


def make_prompt_keys(key: str, text: str) -> str:
    return " ".join([key, *text, "enter"])


QUEUES = ("errors", "uncertain", "audit", "overlap", "conflicts", "flagged", "mispredict")
SCENARIOS = (
    Scenario(
        "Data",
        "news",
        "D",
        (
            *(make_prompt_keys("/", "baba"), "/ tab enter", "/ tab enter", "/ tab enter", "escape"),
            *(make_prompt_keys("f", text) for text in ("mispredicted", "corrected", "law")),
            "escape",
            *(make_prompt_keys("o", order) for order in ("length", "error", "text")),
            *("escape", make_prompt_keys("r", "rival"), make_prompt_keys("r", "newest")),
        ),
    ),
    Scenario(
        "Annotate",
        "news",
        "A",
        (
            make_prompt_keys("o", "disagree"),
            "enter",
            *(make_prompt_keys("o", queue) for queue in QUEUES),
        ),
    ),
    Scenario("Data, spans", "tagged", "D"),
    Scenario("Annotate, spans", "tagged", "D enter"),
    Scenario("Jobs", "news", "J"),
    Scenario("Compare", "news", "C"),
    Scenario("Compare, two runs", "news", "C down space down space enter"),
    Scenario("Graph", "claims", "G"),
)


@dataclass(frozen=True)
class Timing:
    """The duration of an action. `stall` is the longest event-loop delay, in seconds."""

    seconds: float
    stall: float
    showed_progress: bool


async def time_keys(pilot: Pilot, keys: str) -> Timing:
    """Press `keys` in sequence, and time them until the workers that they start have finished."""
    app = pilot.app
    stalls = [0.0]
    progress_samples = [False]

    async def monitor_event_loop() -> None:
        while True:
            before = time.perf_counter()
            await asyncio.sleep(POLL_SECONDS)
            stalls.append(time.perf_counter() - before - POLL_SECONDS)
            progress_samples.append(
                bool(app.statuses)
                or any("…" in str(widget.border_title) for widget in app.screen.children)
            )

    monitor = asyncio.create_task(monitor_event_loop())
    start = time.perf_counter()
    for key in keys.split():
        name = {"/": "slash"}.get(key, key)
        app.post_message(events.Key(name, key if len(key) == 1 else None))
        await pilot.pause(0)
    end = time.perf_counter()
    while time.perf_counter() - end < IDLE_SECONDS:
        await asyncio.sleep(POLL_SECONDS)
        if any(not worker.is_finished for worker in app.workers):
            end = time.perf_counter()
    monitor.cancel()
    assert app.return_code is None, f"{keys} ended the app"
    return Timing(end - start, max(stalls), any(progress_samples))


async def run_scenario(directory: Path, scenario: Scenario) -> AsyncIterator[tuple[str, Timing]]:
    workspace = Workspace.open(directory / ".workbench")
    for path in workspace.root.glob("place-*"):
        path.unlink()
    app = WorkbenchApp(workspace)
    async with app.run_test() as pilot:
        await time_keys(pilot, "")
        gc.freeze()  # as `launch` does
        app.open_split(workspace.dataset(scenario.dataset).split())
        yield "opening", await time_keys(pilot, scenario.keys)
        for step in scenario.steps:
            yield step.replace(" ", ""), await time_keys(pilot, step)
        screen = app.screen
        keys = {}
        for key, active in screen.active_bindings.items():
            if active.binding.id and not SKIPPED_ACTIONS.search(active.binding.action):
                keys.setdefault(active.binding.id, key)
        for name, key in sorted(keys.items(), key=lambda item: item[1] in ("enter", "escape")):
            yield f"{key}: {name}", await time_keys(pilot, key)
            while len(app.screen_stack) > 1 or (
                app.screen is screen and screen.query("Input:focus")
            ):
                await time_keys(pilot, "escape")
            if app.screen is not screen:
                await time_keys(pilot, scenario.keys[0])


async def main() -> None:
    arguments = parse_arguments(__doc__)
    with tempfile.TemporaryDirectory() as temporary_directory:
        for size in arguments.sizes:
            directory = prepare_workspace(
                arguments.folder or Path(temporary_directory), size, arguments.seed
            )
            rows = []
            for scenario in (s for s in SCENARIOS if re.search(arguments.only, s.name)):
                async for action, timing in run_scenario(directory, scenario):
                    indicator = "yes" if timing.showed_progress else ""
                    cells = f"{timing.seconds:.2f}", f"{timing.stall * 1000:.0f}", indicator
                    rows.append((timing.seconds, scenario.name, action, *cells))
                    print(size, *rows[-1][1:], sep=" | ", file=sys.__stderr__, flush=True)
            header = size, "", "s", "longest stall, ms", "progress shown"
            print(*align_columns([header, *(row[1:] for row in sorted(rows)[::-1])]), "", sep="\n")


if __name__ == "__main__":
    asyncio.run(main())
