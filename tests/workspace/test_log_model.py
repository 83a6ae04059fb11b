"""Model-based test of correction logs in two workspaces, against an in-memory list of steps."""

import shutil
import tempfile
from itertools import count
from pathlib import Path

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule

from tests.seeded import deterministic_settings
from tests.workspace.log_helpers import get_row_changes
from workbench import UserError
from workbench.workspace.corrections.entries import parse_entries, serialize_entries
from workbench.workspace.corrections.log import CorrectionLog

# Each writer works in one workspace.
WORKSPACE_BY_WRITER = {"ann": "local", "bo": "local", "cy": "remote"}
WRITERS = st.sampled_from(list(WORKSPACE_BY_WRITER))
CHANGES = st.sampled_from(
    [{"labels": ["a"]}, {"labels": []}, {"text": "på\nny"}, {"text": ""}, {"excluded": True}]
)


class LogStateMachine(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.root = Path(tempfile.mkdtemp())
        self.logs = {}
        self.clock = count()
        self.steps = {workspace_name: {} for workspace_name in WORKSPACE_BY_WRITER.values()}
        self.undone = {workspace_name: set() for workspace_name in WORKSPACE_BY_WRITER.values()}
        # Lower the caching threshold so that a reopened log loads its cached index.
        self.patch = pytest.MonkeyPatch()
        self.patch.setattr("workbench.workspace.corrections.log.MIN_ENTRIES_TO_CACHE", 3)
        for annotator in WORKSPACE_BY_WRITER:
            self.reopen(annotator)

    def teardown(self):
        self.patch.undo()
        shutil.rmtree(self.root)

    def get_active_steps(self, workspace_name):
        return sorted(
            item
            for item in self.steps[workspace_name].items()
            if item[0] not in self.undone[workspace_name]
        )

    @rule(annotator=WRITERS)
    def reopen(self, annotator):
        self.logs[annotator] = CorrectionLog(
            self.root / WORKSPACE_BY_WRITER[annotator],
            cache=self.root / f"{WORKSPACE_BY_WRITER[annotator]}.index",
        )
        self.logs[annotator].who = annotator

    @rule(annotator=WRITERS, rows=st.sets(st.integers(0, 2), min_size=1), change=CHANGES)
    def correct(self, annotator, rows, change):
        self.logs[annotator].record([(row, change, {}) for row in rows])
        self.steps[WORKSPACE_BY_WRITER[annotator]][next(self.clock)] = annotator, rows, change

    @rule(annotator=WRITERS)
    def undo(self, annotator):
        active_steps = [
            (step_id, rows)
            for step_id, (writer, rows, _) in self.get_active_steps(WORKSPACE_BY_WRITER[annotator])
            if writer == annotator
        ]
        if not active_steps:
            with pytest.raises(UserError, match="nothing"):
                self.logs[annotator].undo()
            return
        step_id, rows = active_steps[-1]
        assert {entry.row_id for entry in self.logs[annotator].undo()} == rows
        self.undone[WORKSPACE_BY_WRITER[annotator]].add(step_id)

    @rule(sender=WRITERS, receiver=WRITERS)
    def merge(self, sender, receiver):
        exported = serialize_entries(self.logs[sender].read_entries()).splitlines()
        self.logs[receiver].merge_entries(parse_entries(exported, Path("exported.jsonl")))
        self.steps[WORKSPACE_BY_WRITER[receiver]] |= self.steps[WORKSPACE_BY_WRITER[sender]]
        self.undone[WORKSPACE_BY_WRITER[receiver]] |= self.undone[WORKSPACE_BY_WRITER[sender]]

    @rule(annotator=WRITERS)
    def crash_while_writing(self, annotator):
        for path in (self.root / WORKSPACE_BY_WRITER[annotator]).glob(f"{annotator}@*"):
            with path.open("ab") as file:
                file.write(b'{"id":"12","ti')
        self.reopen(annotator)

    @invariant()
    def check_changes_match_active_steps(self):
        for annotator, log in self.logs.items():
            expected = {}
            for _, (_, rows, change) in self.get_active_steps(WORKSPACE_BY_WRITER[annotator]):
                for row in rows:
                    expected.setdefault(row, {}).update(change)
            log.refresh()
            assert get_row_changes(log) == expected


TestLogs = LogStateMachine.TestCase
TestLogs.settings = settings(deterministic_settings(20), stateful_step_count=20)
