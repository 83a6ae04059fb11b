"""Compare each screen's plain text with its snapshot in snapshots/.

The screens show no fitted or timed values. After an intended change, regenerate the snapshots and
review the diff:

    UPDATE_SNAPSHOTS=1 pytest tests/screens/test_snapshots.py
"""

import asyncio
import os
import time
from contextlib import suppress
from pathlib import Path

import pytest

from jobs.job import State
from screens.navigation import NavigationState
from tests import factories
from tests.screens.driver import open_app
from tests.screens.test_monitor import create_finished_job

SNAPSHOT_DIRECTORY = Path(__file__).with_name("snapshots")
SIZES = (80, 24), (200, 50)
REVIEWS = [
    ("A fine film, and a short one.", "good", "good"),
    (
        "これは退屈な映画でした。最後まで見られませんでした。もう一度見ることはないでしょう。",
        "悪い評価の映画",
        "good",
    ),
    ("هذا فيلم رائع، شاهدته 3 مرات", "good", "悪い評価の映画"),
    ("[CLS] Ærlig talt\tkjedelig.\nSe heller noe annet.", "悪い評価の映画", "悪い評価の映画"),
    ("It goes on and on. " * 12, "customer_support/billing/refund_late", "good"),
]


async def assert_matches_snapshot(driver, name):
    def get_screen_text():
        return "".join(line.rstrip() + "\n" for line in driver.text.splitlines())

    for width, height in SIZES:
        await driver.resize(width, height)
        path = SNAPSHOT_DIRECTORY / f"{name}-{width}x{height}.txt"
        if os.environ.get("UPDATE_SNAPSHOTS"):
            await asyncio.sleep(2)
            path.write_text(get_screen_text(), encoding="utf-8")
        expected = path.read_text(encoding="utf-8")
        with suppress(AssertionError):
            await driver.wait_until(lambda: get_screen_text() == expected, timeout=20)  # noqa: B023
        assert get_screen_text() == expected


@pytest.fixture
def reviews(workspace, jsonl):
    workspace.import_data(jsonl([row[:2] for row in REVIEWS]), "reviews")
    for name, predicted in [("first", ["good"] * 5), ("second", [row[2] for row in REVIEWS])]:
        workspace.import_run(jsonl([{"label": label} for label in predicted]), "reviews", name)
    return workspace


async def test_the_empty_data_screen(workspace):
    async with open_app() as driver:
        await assert_matches_snapshot(driver, "empty")


async def test_data(reviews):
    async with open_app() as driver:
        await driver.wait_for_text("second")
        await driver.press("down")
        await assert_matches_snapshot(driver, "data")


async def test_annotate_with_labels(reviews):
    NavigationState("annotate").save(reviews.root)
    async with open_app() as driver:
        await driver.wait_for_text("1 of 3")
        await driver.press("!")
        await assert_matches_snapshot(driver, "annotate-labels")


async def test_a_long_text_does_not_hide_its_pair(workspace, jsonl):
    premise = "The bridge opened in 1932, and nothing more happened. " * 40
    rows = [{"premise": premise, "hypothesis": f"It is {n} years old.", "label": n} for n in "89"]
    workspace.import_data(jsonl(rows), "pairs")
    async with open_app() as driver:
        await driver.open_all_rows()
        await driver.wait_for_text("It is 8 years old.", "The bridge opened", "○ 9")


async def test_annotate_with_spans(workspace):
    factories.create_tagging_run(workspace)
    NavigationState("annotate", "ner").save(workspace.root)
    async with open_app() as driver:
        await driver.open_split("ner/dev")
        await assert_matches_snapshot(driver, "annotate-spans")


@pytest.fixture
def utc(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "UTC")
        time.tzset()
        yield
    time.tzset()


async def test_jobs(workspace, utc):
    workspace.configure()
    create_finished_job(workspace.queue, "encoder-1", state=State.FAILED, error="Out of memory.")
    create_finished_job(
        workspace.queue, "a-run-with-a-very-long-name-fold-3", loss=2.0, log="Fitted."
    )
    async with open_app() as driver:
        await driver.press("J")
        await assert_matches_snapshot(driver, "jobs")


async def test_compare(reviews):
    async with open_app() as driver:
        await driver.press("C")
        await driver.wait_for_text("□ first")
        await driver.press("space", "enter")
        await driver.wait_for_text("verdict")
        await driver.press("6")
        await assert_matches_snapshot(driver, "compare")


async def test_graph(workspace, working_directory, jsonl):
    triples = [
        "Aarhus_Airport cityServed Aarhus",
        "Aarhus country Denmark",
        "Sweden capital Stockholm",
    ]
    (working_directory / "g.tsv").write_text(
        "".join("\t".join(triple.split()) + "\n" for triple in triples)
    )
    workspace.import_graph(working_directory / "g.tsv", "places")
    claims = [
        {"claim": f"Aarhus Airport serves a city in {country}.", "label": country == "Denmark"}
        for country in ("Denmark", "Sweden")
    ]
    workspace.import_data(jsonl(claims), "claims", graph="places")
    workspace.import_run(jsonl([{"label": True}] * 2), "claims", "theirs")
    NavigationState("graph").save(workspace.root)
    async with open_app() as driver:
        await assert_matches_snapshot(driver, "graph")
