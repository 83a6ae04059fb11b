from screens.navigation import NavigationState
from tests import factories
from tests.screens.driver import open_app
from workbench import Workspace
from workbench.workspace.formatting import format_current_labels
from workbench.workspace.run import Run


def read_annotation(name, position, split="dev"):
    dataset = Workspace.open().dataset(name)
    return format_current_labels(dataset.task, dataset.split(split).row(position))


async def test_entities_are_drawn_under_their_words_and_corrected_by_key(workspace):
    factories.create_tagging_run(workspace)
    NavigationState("annotate", "ner").save(workspace.root)
    async with open_app() as driver:
        await driver.open_split("ner/dev")
        await driver.wait_for_text(
            "Mispredictions", "1 of 2", "label  └PER┘", "model  └LOC┘", "LOC 0.95"
        )
        await driver.press("m")
        await driver.wait_for_text("−[Rome]PER +[Rome]LOC", "selected “New Yrok”")
        await driver.press("1", "home", "minus")
        await driver.wait_for_text("unsaved")
        assert read_annotation("ner", 1) == "[Bob]PER"
        await driver.press("u", "greater_than_sign", "2", "enter")
        await driver.wait_for_text("That was the last row")
        assert read_annotation("ner", 1) == "[Bob saw]PER [New Yrok]LOC"
        await driver.press("u")
        await driver.wait_for_text("undone", "2 of 2")
        await driver.press("k")
    assert [read_annotation("ner", n) for n in (1, 3)] == ["[Bob]PER", "[Rome]LOC"]


async def test_unsaved_entities_survive_a_fix_to_the_text(workspace, jsonl):
    workspace.import_data(jsonl([{"text": "[/b] Eve, sing\x1b"}]), "set", task="tagging")
    async with open_app() as driver:
        await driver.press("A")
        await driver.wait_for_text("Unlabelled rows", "no labels yet", "[/b] Eve, sing␛")
        await driver.press(*["right"] * 4)
        await driver.answer_dialog("/", "type to filter", "PER")
        await driver.press("y")
        await driver.wait_for_text("└PER┘")
        await driver.answer_dialog("E", "Fix the text", ["home", *"So "])
        await driver.wait_for_text("So [/b]", "unsaved")
        await driver.press("enter")
    assert read_annotation("set", 0, "train") == "[Eve]PER"


async def test_an_answer_is_found_selected_or_ruled_out_in_a_long_context(workspace):
    factories.create_qa_run(workspace)
    NavigationState("annotate", "qa").save(workspace.root)
    async with open_app() as driver:
        await driver.open_split("qa/dev")
        await driver.wait_for_text(
            "Who shut it?", "label  1932", "model  Ada King  0.80", "bridge opened"
        )
        await driver.press("tab")
        await driver.wait_for_text("It was shut by")
        assert "bridge opened" not in driver.text
        await driver.answer_dialog("/", "Find in the context", "by")
        await driver.wait_for_text("selected “by”")
        await driver.press("space", "right", "right", "enter")
        await driver.wait_for_text("Who built it?", "model  no answer")
        await driver.press("0")
        await driver.wait_for_text("1932 → no answer")
    assert [read_annotation("qa", n) for n in (1, 2)] == ["by Ada King", "no answer"]


async def test_data_shows_entities_in_place_and_lists_mispredictions(workspace):
    factories.create_tagging_run(workspace)
    NavigationState("data", "ner", "dev").save(workspace.root)
    async with open_app() as driver:
        await driver.wait_for_text("[Ada King]PER lives in", "encoder-1 [Ada King]PER 0.90")
        await driver.answer_dialog("f", "Filter", "mispr")
        await driver.wait_for_text("2 of 4 rows", "[New Yrok]LOC 0.70")


async def test_a_transformers_folds_are_fitted_only_on_request(workspace, monkeypatch):
    run = factories.create_tagging_run(workspace)
    requested_splits = []
    monkeypatch.setattr(
        Run, "request_predictions", lambda _, split: requested_splits.append(split.name)
    )
    async with open_app() as driver:
        await driver.wait_for_text("4 rows")
        await driver.answer_dialog("f", "Filter", "mispr")
        await driver.wait_for_text("five more times", "Press F")
        await driver.press("A")
        await driver.wait_for_text("[Annotate]", "Undecided rows", "1 of", "F fits five folds")
        assert not requested_splits and len(workspace.jobs()) == 1
        await driver.press("F")
        await driver.wait_until(lambda: requested_splits == ["train"])
    assert not run.is_costly(workspace.dataset("ner").split("dev"))


async def test_a_directory_is_opened_and_previewed(working_directory):
    for label in ("pos", "neg"):
        (working_directory / "films" / label).mkdir(parents=True)
        (working_directory / "films" / label / "1.txt").write_text(f"a {label} review")
    async with open_app(working_directory / "films") as driver:
        await driver.wait_for_text("films/train", "2 rows", "a neg review")
        await driver.press("i")
        await driver.wait_for_text("Import a file")
        await driver.press(*"films")
        await driver.wait_for_text("label: label", "pos/1.txt")
