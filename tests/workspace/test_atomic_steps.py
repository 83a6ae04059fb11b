"""A multi-entry step is atomic, at whichever byte its write is truncated."""

import json

import numpy as np
import pytest

from tests.workspace.log_helpers import get_row_changes
from workbench import UserError, Workspace
from workbench.upkeep.backup import restore_backup
from workbench.workspace.corrections import entries, log
from workbench.workspace.corrections.log import CorrectionLog

STEP = [(row, {"labels": ["a"]}, {}) for row in (1, 2, 3)]


@pytest.mark.parametrize("action", ["record", "undo"])
def test_a_step_truncated_at_any_byte_is_ignored_and_replaced(tmp_path, monkeypatch, action):
    monkeypatch.setattr(log, "MIN_ENTRIES_TO_CACHE", 1)
    monkeypatch.setattr("os.fsync", lambda _: None)
    directory = tmp_path / "log"
    cache = tmp_path / "index"
    writer = CorrectionLog(directory)
    writer.record([(row, {"note": "acknowledged"}, {}) for row in (7, 8, 9)])
    (path,) = directory.iterdir()
    committed_size = path.stat().st_size
    expected = get_row_changes(writer)
    reader = CorrectionLog(directory)
    if action == "record":
        writer.record(STEP)
    else:
        writer.undo()
    content = path.read_bytes()
    for size in range(committed_size, len(content)):
        path.write_bytes(content[:size])
        reader.refresh()
        cache.unlink(missing_ok=True)
        reopened = CorrectionLog(directory, cache=cache)
        assert get_row_changes(reader) == get_row_changes(reopened) == expected
        snapshot = reopened.count_entries_per_file()
        reopened.record([(4, {"flagged": True}, {})])
        assert get_row_changes(CorrectionLog(directory, cache=cache)) == expected | {
            4: {"flagged": True}
        }
        assert get_row_changes(CorrectionLog(directory, snapshot)) == expected
    path.write_bytes(content)
    reader.refresh()
    assert get_row_changes(reader) == get_row_changes(writer) != expected


def test_a_reader_does_not_splice_an_incomplete_step_with_its_replacement(tmp_path, monkeypatch):
    CorrectionLog(tmp_path).record([(row, {"note": "killed"}, {}) for row in range(5000)])
    (path,) = tmp_path.iterdir()
    path.write_bytes(path.read_bytes()[:-1])
    takewhile = entries.takewhile

    def replace_after_first_line(predicate, file):
        monkeypatch.undo()
        yield next(file)
        CorrectionLog(tmp_path).record([(row, {"note": "second"}, {}) for row in range(5000)])
        yield from takewhile(predicate, file)

    monkeypatch.setattr(entries, "takewhile", replace_after_first_line)
    assert {change["note"] for change in get_row_changes(CorrectionLog(tmp_path)).values()} == {
        "second"
    }


def test_an_incomplete_step_is_read_once_and_its_replacement_is_seen(tmp_path, monkeypatch):
    CorrectionLog(tmp_path).record([*STEP, STEP[0]])
    (path,) = tmp_path.iterdir()
    replacement = entries.serialize_entries(CorrectionLog(tmp_path / "other").record(STEP))
    path.write_bytes(path.read_bytes()[: len(replacement)])
    reader = CorrectionLog(tmp_path)
    with monkeypatch.context() as patch:
        patch.setattr(log, "read_committed_lines", lambda *_: pytest.fail("read again"))
        reader.refresh()
    path.write_bytes(replacement)
    reader.refresh()
    assert reader.version == 3


def test_a_log_without_continuations_is_read_whole(tmp_path):
    CorrectionLog(tmp_path).record(STEP)
    (path,) = tmp_path.iterdir()
    path.write_bytes(path.read_bytes().replace(b" \n", b"\n"))
    assert len(CorrectionLog(tmp_path).undo()) == 3


def test_a_step_whose_last_line_was_deleted_by_hand_is_not_destroyed(tmp_path):
    CorrectionLog(tmp_path).record(STEP)
    (path,) = tmp_path.iterdir()
    remainder = b"".join(path.read_bytes().splitlines(keepends=True)[:-1])
    path.write_bytes(remainder)
    CorrectionLog(tmp_path).record([(4, {"flagged": True}, {})])
    assert [saved.read_bytes() for saved in tmp_path.glob("incomplete-*")] == [remainder]


def test_no_export_merge_or_backup_takes_part_of_a_step(trained, working_directory):
    films = trained.dataset("films")
    films.correct(0, "odd")
    films.split().correct_all(np.arange(1, 6), {"flagged": True})
    trained.export_log("films", "whole.jsonl")
    (path,) = films.log.directory.glob("*.jsonl")
    for truncated in (path, working_directory / "whole.jsonl"):
        truncated.write_bytes(b"".join(truncated.read_bytes().splitlines(keepends=True)[:3]))

    workspace = Workspace.open()
    with pytest.raises(UserError, match="middle of a step"):
        workspace.merge_log("films", "whole.jsonl", "bo")
    workspace.export_log("films", "log.jsonl")
    assert json.loads((working_directory / "log.jsonl").read_text())["change"] == {
        "labels": ["odd"]
    }
    workspace.back_up("all.tar")
    restore_backup(working_directory / "all.tar", working_directory / "new")
    assert Workspace.open("new").dataset("films").version == 1
