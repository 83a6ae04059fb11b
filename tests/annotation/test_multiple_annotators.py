import random
import subprocess
import sys

import numpy as np
import pytest

from workbench import UserError, Workspace
from workbench.annotation.queues import build_queue
from workbench.annotation.session import AnnotationSession
from workbench.evaluation import agreement
from workbench.evaluation.queues import QueueKind

ANNOTATOR_SCRIPT = """
from workbench import Workspace
from workbench.annotation.queues import build_queue
from workbench.annotation.session import AnnotationSession
split = Workspace.open().dataset("set").split()
session = AnnotationSession(split, build_queue(split, "unlabelled"))
while True:
    print(session.row.position, flush=True)
    session.decide([input()])
"""


def start_session(dataset, kind):
    return AnnotationSession(dataset.split(), build_queue(dataset.split(), QueueKind(kind)))


def test_two_processes_are_never_assigned_the_same_row(workspace, jsonl):
    dataset = workspace.import_data(jsonl([{"text": f"text {index}"} for index in range(6)]), "set")
    dataset.add_labels("a")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", ANNOTATOR_SCRIPT], **pipes) as process:
        assert process.stdout.readline() == "0\n"
        session = start_session(dataset, "unlabelled")
        assert session.row.position == 1
        print("a", file=process.stdin, flush=True)
        assert process.stdout.readline() == "2\n"
        print("a", file=process.stdin, flush=True)
        assert process.stdout.readline() == "3\n"
        session.decide(["a"])
        assert session.row.position == 4
        process.kill()
    session.close()
    assert start_session(dataset, "unlabelled").row.position == 3


def test_overlap_leads_to_a_conflict_and_its_resolution(trained, open_as_annotator):
    ann = open_as_annotator("ann")
    for row, label in [(0, "good"), (1, "bad"), (2, "odd")]:
        ann.correct(row, label)
    assert not len(start_session(ann, "overlap").rows)
    session = start_session(open_as_annotator("bo"), "overlap")
    while row := session.row:
        assert row.labels is None
        session.decide([["good", "bad", "bad"][row.position]])
    (conflict,) = trained.label_queue("films", kind="conflicts")
    assert (conflict["row"], conflict["others"]) == (2, {"ann": ("odd",), "bo": ("bad",)})
    before = trained.agreement("films")
    assert (before.rows, before.conflicts, before.kappa) == (3, 1, pytest.approx(0.5))

    session = start_session(open_as_annotator("ann"), "conflicts")
    session.decide(["bad"])
    after = Workspace.open().agreement("films")
    assert (after.conflicts, after.kappa) == (0, before.kappa)
    session.undo()
    assert Workspace.open().agreement("films").conflicts == 1


def test_kappa_and_alpha_equal_those_of_other_libraries():
    import krippendorff
    from sklearn.metrics import cohen_kappa_score

    generator = random.Random(0)
    table = np.array(
        [
            [generator.choice([index % 3, index % 3, 3, np.nan]) for index in range(80)]
            for _ in range(3)
        ]
    )
    rows = [[frozenset([cell]) for cell in row if cell == cell] for row in table.T]
    expected = krippendorff.alpha(table, level_of_measurement="nominal")
    assert (
        agreement.compute_krippendorff_alpha(rows)
        == agreement.compute_krippendorff_alpha(rows, agreement.compute_masi_similarity)
        == pytest.approx(expected)
    )
    first, second = np.nan_to_num(table[:2]).tolist()
    assert agreement.compute_cohen_kappa(first, second) == pytest.approx(
        cohen_kappa_score(first, second)
    )
    assert (
        agreement.compute_cohen_kappa("aa", "aa")
        is agreement.compute_krippendorff_alpha([[frozenset("a")] * 2])
        is None
    )


def test_alpha_gives_partial_credit_to_overlapping_sets():
    rows = [
        [frozenset(a), frozenset(b)] for a, b in [("a", "ab"), ("b", "b"), ("", ""), ("ac", "ab")]
    ]
    annotations = [label_set for row in rows for label_set in row]
    within = np.mean([1 - agreement.compute_masi_similarity(*row) for row in rows])
    between = sum(
        1 - agreement.compute_masi_similarity(a, b) for a in annotations for b in annotations
    ) / (8 * 7)
    assert agreement.compute_masi_similarity(*rows[0]) == pytest.approx(1 / 3)
    assert agreement.compute_krippendorff_alpha(
        rows, agreement.compute_masi_similarity
    ) == pytest.approx(1 - within / between)


@pytest.fixture
def colleague_log(trained, open_as_annotator, working_directory):
    """The path of a log exported from a second workspace with the same rows in reverse order."""
    table = trained.dataset("films").to_arrow()
    other_workspace = Workspace.open(working_directory / "theirs")
    other_workspace.import_data(table.take(list(range(89, -1, -1))), "their-name")
    dataset = open_as_annotator("bo", "their-name", other_workspace.root)
    dataset.add_labels("great")
    for row, label in [(89, "great"), (88, "odd"), (87, "good")]:
        dataset.correct(row, label)
    dataset.undo()
    other_workspace.export_log("their-name", "bo.jsonl")
    open_as_annotator("ann").correct(1, "bad")
    return working_directory / "bo.jsonl"


def test_a_colleagues_log_is_merged_once(colleague_log):
    workspace = Workspace.open()
    merged = workspace.merge_log("films", colleague_log)
    assert (merged.added, merged.new_labels, merged.conflicts) == (4, ["great"], 1)
    assert workspace.merge_log("films", colleague_log).added == 0
    split = Workspace.open().dataset("films").split()
    assert [split.row(index).labels for index in range(3)] == [("great",), ("bad",), ("odd",)]


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ('["odd"]', '["odd","bad"]', "set of labels"),
        ('["odd"]', "7", "not a correction"),
        ('"who":"bo"', '"who":"ann"', "--who"),
        ('"row":"', '"row":"z', "not a correction"),
    ],
)
def test_an_invalid_log_changes_nothing(colleague_log, old, new, cause):
    colleague_log.write_text(colleague_log.read_text().replace(old, new))
    with pytest.raises(UserError, match=cause):
        Workspace.open().merge_log("films", colleague_log)
    assert Workspace.open().dataset("films").version == 1


def test_a_bulk_correction_is_excluded_from_the_audit_and_the_overlap_queue(
    trained, open_as_annotator
):
    open_as_annotator("ann").split().correct_all(np.arange(90), {"labels": ["odd"]})
    assert Workspace.open().noise("films") is None
    assert not len(start_session(open_as_annotator("bo"), "overlap").rows)


def test_a_log_has_the_imported_names_and_replaces_only_a_log(trained, working_directory):
    films = trained.dataset("films")
    films.rename_label("good", "great")
    films.correct(0, "great")
    assert [trained.export_log("films", "log") for _ in range(2)] == [1, 1]
    assert '"change":{"labels":["good"]}' in (working_directory / "log").read_text()
    films.export("rows.jsonl")
    with pytest.raises(UserError, match="not a log"):
        trained.export_log("films", "rows.jsonl")
