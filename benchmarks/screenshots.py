"""Regenerate the README's screenshots from the app, running on the starter dataset.

python -m benchmarks.screenshots
"""

import asyncio
import os
import re
import tempfile
from pathlib import Path

from screens.app import WorkbenchApp
from workbench import Workspace
from workbench.workspace.quickstart import add_starter, add_starter_claims

IMAGE_DIRECTORY = Path(__file__).parent.parent / "docs" / "images"
SCREENSHOT_KEYS = {
    "annotate": ["A", "k", "s", "k"],
    "data": ["D", *["down"] * 5],
    "jobs": ["J", "down", "down", "down", "space", "up", "up"],
    "compare": ["C", "enter"],
    "graph": ["G", "d", *"dev", "enter", *["down"] * 7],
}
RECIPE = """
datasets = ["starter"]
protocol.seeds = [0, 1]
arms.ngram.train.model = "ngram"
arms.words.train = { model = "ngram", max_chars = 0 }
arms.fasttext.train.model = "fasttext"
"""


async def take_screenshots(workspace: Workspace) -> None:
    app = WorkbenchApp(workspace)
    async with app.run_test(size=(80, 24)) as pilot:
        for name, keys in SCREENSHOT_KEYS.items():
            if name == "graph":  # imported last, to keep its jobs out of the other screenshots
                claims = await asyncio.to_thread(add_starter_claims, workspace)
                await asyncio.to_thread(workspace.runs()[-1].evaluate, claims)
            for key in keys:
                await pilot.press(key)
                await pilot.pause(1.5)
            # Rich links to web fonts, and a screenshot must not load anything from the network.
            svg = re.sub(r"(?s)@font-face \{.*?\}", "", app.export_screenshot(simplify=True))
            (IMAGE_DIRECTORY / f"{name}.svg").write_text(svg, encoding="utf-8")


def main() -> None:
    IMAGE_DIRECTORY.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as directory:
        os.environ["XDG_CONFIG_HOME"] = directory  # the default theme and keys
        workspace = Workspace.open(directory)
        starter = add_starter(workspace)
        workspace.runs()[0].evaluate(starter.split())
        (workspace.root / "folds.toml").write_text(RECIPE)
        workspace.run_study(workspace.root / "folds.toml").wait()
        workspace.train(starter.name, "fasttext").evaluate(starter.split())
        workspace.train(starter.name, "ngram", {"epochs": 5}).evaluate(starter.split())
        asyncio.run(take_screenshots(workspace))


if __name__ == "__main__":
    main()
