"""Tests that every CLI command has an equivalent in the app."""

import grp
import json
import os
from inspect import signature

from textual.actions import parse as parse_action
from typer.main import get_command

from screens.app import WorkbenchApp
from screens.navigation import SCREEN_NAMES
from screens.palette import MENUS
from screens.registry import get_screen_class
from tests.annotation.test_queues import generate_sentences
from tests.screens.driver import open_app
from workbench import Workspace
from workbench.cli.root import app
from workbench.upkeep.backup import create_backup

# For each command, a screen and the id of a key there, or a menu and its function.
ACTION_BY_COMMAND = {
    "open": "data import",
    "keys": "data keys",
    "models": "data train",
    "train": "data train",
    "predict": "jobs predict",
    "eval": "jobs score-on",
    "compare": "compare compare",
    "bias": "data bias",
    "config": "Workspace configure_placement",
    "doctor": "Workspace show_diagnostics",
    "disk": "Workspace show_disk_usage",
    "clean": "Workspace clean_workspace",
    "backup": "Workspace back_up_workspace",
    "restore": "Workspace restore_backup",
    "share": "Workspace share_workspace",
    **{
        f"data {name}": f"data {name}"
        for name in [
            "import",
            "split",
            "export",
            "delete",
            "audit",
            "profile",
            "transform",
            "generate",
            "pairs",
        ]
    },
    "data get": "data download",
    "data starter": "data starter",
    "data list": "data dataset",
    "data show": "data view",
    "label set": "annotate save",
    "label apply": "data label-all",
    **{
        f"label {name}": f"annotate {name}"
        for name in ["edit", "queue", "undo", "history", "guide"]
    },
    **{f"label {name}": f"Labels {name}_label" for name in ["add", "rename", "restore", "remove"]},
    "label merge": "Labels merge_labels",
    "label describe": "Labels edit_description",
    "label silver": "Labels show_silver_labels",
    "label similar": "annotate why",
    "label stats": "People show_statistics",
    "label agreement": "People show_agreement",
    "label export-log": "People export_log",
    "label merge-log": "People merge_log",
    **{f"kg {name}": f"graph {name}" for name in ["import", "search", "delete"]},
    "kg list": "graph dataset",
    "kg show": "graph follow",
    **{f"runs {name}": f"jobs {name}" for name in ["again", "import", "export", "delete"]},
    "runs list": "compare go-to-compare",
    "runs show": "jobs scores",
    **{f"study {name}": f"compare {name}" for name in ["report", "cancel", "delete"]},
    "study list": "compare go-to-compare",
    "study new": "compare copy-recipe",
    "study run": "compare new-study",
    **{f"jobs {name}": f"jobs {name}" for name in ["cancel", "resume", "pause"]},
    "jobs list": "jobs go-to-jobs",
    "jobs watch": "jobs go-to-jobs",
    "jobs logs": "jobs log",
    "jobs retry": "jobs retry-all",
    "jobs run": "jobs command",
    "jobs priority": "jobs sooner",
    "jobs unpause": "jobs pause",
    "jobs curves": "jobs export-curves",
}


def list_commands(group):
    for name, command in group.commands.items():
        if hasattr(command, "commands"):
            yield from (f"{name} {subcommand}" for subcommand in list_commands(command))
        elif not command.hidden:
            yield name


def test_every_command_has_an_action_in_the_app():
    assert set(list_commands(get_command(app))) == set(ACTION_BY_COMMAND)
    actions = {
        f"{tab} {key.id}"
        for tab in SCREEN_NAMES
        for key in get_screen_class(tab).get_ordered_bindings()
    }
    actions |= {
        f"{name} {action.__name__}" for name, menu in MENUS.items() for action in menu.values()
    }
    assert set(ACTION_BY_COMMAND.values()) - actions == set()


def test_every_key_leads_to_an_action_method():
    for name in SCREEN_NAMES:
        screen_class = get_screen_class(name)
        for binding in screen_class.BINDINGS:
            namespace, action, parameters = parse_action(binding.action)
            owner = WorkbenchApp if namespace == "app" else screen_class
            signature(getattr(owner, f"action_{action}")).bind(owner, *parameters)
            assert binding.id and binding.priority


async def test_a_backup_is_written_and_restored_and_the_workspace_shared(
    trained, working_directory
):
    group = grp.getgrgid(os.getgid()).gr_name
    async with open_app() as driver:
        await driver.run_palette_command("Back up the workspace")
        await driver.answer_dialog("ctrl+u", "Back up to", "b.tar")
        await driver.wait_for_text("Wrote b.tar")
        await driver.press("J")
        await driver.answer_dialog("o", "Workspace", "rest")
        await driver.answer_dialog("end", "The backup to restore", "b.tar")
        await driver.answer_dialog("end", "new directory", "")
        await driver.wait_for_text("Restored b.tar")
        await driver.answer_dialog("o", "Workspace", "share")
        await driver.answer_dialog("end", "Unix group", group)
        await driver.wait_for_text("read and change")
        assert not trained.root.stat().st_mode & 0o070
        await driver.press("y")
        await driver.wait_for_text("Shared with")
    assert trained.root.stat().st_mode & 0o070
    assert Workspace.open(working_directory / "restored").runs()[0].name == "ngram-1"


async def test_a_backup_that_is_restored_where_there_is_no_workspace_opens(
    trained_once, working_directory
):
    create_backup(trained_once, working_directory / "b.tar")
    async with open_app() as driver:
        await driver.run_palette_command("Restore a backup")
        await driver.answer_dialog("end", "The backup to restore", "b.tar")
        await driver.answer_dialog("end", "new directory", "")
        await driver.wait_for_text("films/train", "90 rows")


async def test_a_run_is_scored_on_any_split_and_predicts_a_file(trained, working_directory, jsonl):
    jsonl([{"text": "a dull film"}], "new $x.jsonl")
    async with open_app() as driver:
        await driver.press("J")
        await driver.wait_for_text("ngram-1")
        await driver.press("V")
        await driver.submit_form("Score ngram-1", split="test")
        await driver.wait_for_text("ngram-1 on films/test, 15 rows")
        await driver.press("escape", "Y")
        await driver.submit_form("Predict a file", texts="new $x.jsonl", file="said $x.jsonl")
        await driver.wait_for_text("ngram-1 → said $x.jsonl", "command done")
    assert json.loads((working_directory / "said $x.jsonl").read_text())["labels"] == ["bad"]


async def test_predictions_are_imported_and_a_recipe_copied(trained, working_directory, jsonl):
    jsonl([{"label": "good"}] * 15, "theirs.jsonl")
    async with open_app() as driver:
        await driver.press("J", "i")
        await driver.submit_form("another tool's", file="theirs.jsonl")
        await driver.wait_for_text("theirs", "imported")
        await driver.press("C", "N")
        await driver.submit_form("Copy a built-in recipe", file="mine.toml", datasets="films")
        await driver.wait_for_text("Wrote mine.toml")
    assert 'datasets = ["films"]' in (working_directory / "mine.toml").read_text()


async def test_silver_labels_and_decisions_are_listed(workspace, jsonl):
    workspace.import_data(jsonl(list(generate_sentences(120))), "set").correct(0, ["nn"])
    async with open_app() as driver:
        await driver.open_all_rows()
        await driver.answer_dialog("l", "Labels", "silver")
        await driver.answer_dialog("end", "found by", "")
        await driver.wait_for_text("would get further labels")
        await driver.press("escape")
        await driver.answer_dialog("p", "People", "count")
        await driver.wait_for_text("Decisions on set", "train  120   120       1")


async def test_a_graph_is_deleted(workspace, working_directory):
    (working_directory / "g.tsv").write_text("a\tb\tc\n")
    workspace.import_graph(working_directory / "g.tsv", "small")
    async with open_app() as driver:
        await driver.press("G")
        await driver.answer_dialog("delete", "nothing uses", "")
        await driver.wait_for_text("Delete the graph small?")
        await driver.press("y")
        await driver.wait_for_text("no knowledge graph")
