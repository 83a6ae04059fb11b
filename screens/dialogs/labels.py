"""Dialogs for a dataset's labels and guidelines, and for its annotators' logs."""

from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from textual.content import Content

from screens.dialogs.overwrite import write_output
from screens.main_screen import MainScreen
from screens.tasks import report_progress
from screens.widgets.dialogs import InputDialog, SelectDialog, TextDialog
from screens.widgets.line_input import PathSuggester
from screens.widgets.text import MUTED, escape_line, escape_paragraph
from workbench.annotation.guidelines import Guide, describe_label, set_guidelines
from workbench.display import align_columns, format_count
from workbench.workspace.formatting import format_labels

if TYPE_CHECKING:
    from workbench.models.languages.silver import SilverSource

MAX_LISTED_ROWS = 1000


async def open_label_menu(screen: MainScreen) -> None:
    """Ask for an action of `LABEL_MENU`, and run it."""
    await screen.show_dialog(SelectDialog("Labels", LABEL_MENU), lambda action: action(screen))


async def show_guide(screen: MainScreen) -> None:
    """Show the label descriptions and the guidelines."""
    manifest = screen.split.manifest
    guide = Guide.from_split(screen.split)
    lines = [
        escape_line(label, "bold") + "  " + escape_paragraph(guide.descriptions.get(label, ""))
        for label in manifest.task.labels
    ]
    hint = escape_line("Close this and press l to describe a label, or to write guidelines.", MUTED)
    lines += [Content(), escape_paragraph(guide.guidelines) or hint]
    await screen.show_dialog(TextDialog(f"Labels of {manifest.name}", lines))


def _make_save_callback(
    screen: MainScreen, change: Callable[[str], object]
) -> Callable[[str], None]:
    """Return a dialog callback that passes the answer to `change` in a thread."""
    return lambda answer: screen.run_write("saving", partial(change, answer))


async def _select_label(
    screen: MainScreen,
    title: str,
    callback: Callable[[str], object],
    candidates: Iterable[str] | None = None,
) -> None:
    """Ask for one of `candidates`, by default the dataset's labels."""
    labels = screen.split.manifest.task.labels if candidates is None else candidates
    await screen.show_dialog(SelectDialog(title, {label: label for label in labels}), callback)


async def add_label(screen: MainScreen) -> None:
    """Ask for a name, and add it as a label."""
    await screen.show_dialog(
        InputDialog("New label"), _make_save_callback(screen, screen.dataset.add_labels)
    )


async def edit_description(screen: MainScreen) -> None:
    """Ask for a label, and edit its description."""
    split = screen.split

    async def ask_description(label: str) -> None:
        dialog = InputDialog(
            f"What {label} means", Guide.from_split(split).descriptions.get(label, "")
        )
        await screen.show_dialog(
            dialog, _make_save_callback(screen, partial(describe_label, split, label))
        )

    await _select_label(screen, "Describe", ask_description)


async def edit_guidelines(screen: MainScreen) -> None:
    """Edit the dataset's annotation guidelines."""
    from screens.widgets.edit_text import EditText

    dialog = EditText(Guide.from_split(screen.split).guidelines, "Guidelines")
    await screen.show_dialog(
        dialog, _make_save_callback(screen, partial(set_guidelines, screen.split))
    )


async def rename_label(screen: MainScreen) -> None:
    """Ask for a label and its new name."""

    async def ask_new_name(label: str) -> None:
        change = partial(screen.dataset.rename_label, label)
        await screen.show_dialog(
            InputDialog(f"Rename {label}", label), _make_save_callback(screen, change)
        )

    await _select_label(screen, "Rename", ask_new_name)


async def merge_labels(screen: MainScreen) -> None:
    """Ask for two labels, and merge the first into the second."""
    dataset = screen.dataset

    async def ask_target(label: str) -> None:
        merge_into = _make_save_callback(
            screen, lambda other: dataset.merge_labels(label, into=other)
        )
        others = (other for other in dataset.task.labels if other != label)
        await _select_label(screen, f"Merge {label} into", merge_into, others)

    await _select_label(screen, "Merge", ask_target)


async def restore_label(screen: MainScreen) -> None:
    """Ask for a renamed or merged label, and restore it."""
    former_labels = (old for old, _ in screen.dataset.task.renamed)
    await _select_label(
        screen, "Restore", _make_save_callback(screen, screen.dataset.restore_label), former_labels
    )


async def remove_label(screen: MainScreen) -> None:
    """Ask for an unused label, and remove it."""
    await _select_label(screen, "Remove", _make_save_callback(screen, screen.dataset.remove_label))


async def show_silver_labels(screen: MainScreen) -> None:
    """Ask for a source of silver labels, and list the rows that it would add labels to."""
    from workbench.annotation.queue_selection import compute_silver_labels

    split = screen.split

    def format_rows(source: "SilverSource") -> list[str | Content]:
        silver_labels = compute_silver_labels(split, source, report_progress)
        rows = [
            (split.row(position), silver_labels[position])
            for position in list(silver_labels)[:MAX_LISTED_ROWS]
        ]
        cells = [
            (str(row.position), format_labels(row.labels), format_labels(labels), row.text[:200])
            for row, labels in rows
        ]
        heading = f"{format_count(len(silver_labels), 'row')} would get further labels."
        if len(silver_labels) > len(rows):
            heading += " `workbench label silver` lists them all."
        table = [("row", "labels", "silver", "text"), *cells] if cells else []
        return [heading, "", *align_columns(table)]

    sources: dict[str, SilverSource] = {"words": "words", "apertium": "apertium"}
    await screen.show_dialog(
        SelectDialog("Silver labels, found by", sources),
        lambda source: screen.show_dialog(
            TextDialog.from_loader(f"Silver labels of {split}", partial(format_rows, source))
        ),
    )


LABEL_MENU = {
    "add a label": add_label,
    "describe a label": edit_description,
    "write the guidelines": edit_guidelines,
    "rename a label": rename_label,
    "merge two labels": merge_labels,
    "restore a merged label": restore_label,
    "remove an unused label": remove_label,
    "list the silver labels": show_silver_labels,
}


async def open_annotator_menu(screen: MainScreen) -> None:
    """Ask for an action of `ANNOTATOR_MENU`, and run it."""
    await screen.show_dialog(SelectDialog("People", ANNOTATOR_MENU), lambda action: action(screen))


async def show_agreement(screen: MainScreen) -> None:
    """Show the inter-annotator agreement."""
    from workbench.annotation.agreement import Agreement

    dataset = screen.dataset
    await screen.show_dialog(
        TextDialog.from_loader("Agreement", lambda: Agreement.from_dataset(dataset).format_lines())
    )


async def show_statistics(screen: MainScreen) -> None:
    """Show the decision counts by split and annotator."""
    from workbench.annotation.statistics import AnnotationStats

    dataset = screen.dataset
    await screen.show_dialog(
        TextDialog.from_loader(
            f"Decisions on {dataset.name}",
            lambda: AnnotationStats.from_dataset(dataset).format_lines(),
        )
    )


async def export_log(screen: MainScreen) -> None:
    """Ask for a path, and write the correction log to it."""
    from workbench.annotation import log_exchange

    dataset = screen.dataset

    def write(path_text: str) -> None:
        write_output(
            screen,
            "writing the log",
            partial(log_exchange.export_log, dataset, Path(path_text).expanduser()),
            lambda entry_count: screen.workbench_app.show_message(
                f"Wrote {format_count(entry_count, 'correction')} to {path_text}."
            ),
        )

    name = f"{dataset.name}-{dataset.log.who}.log.jsonl"
    await screen.show_dialog(InputDialog("Write the log to", name, PathSuggester()), write)


async def merge_log(screen: MainScreen) -> None:
    """Ask for a log file and its annotator, and merge it into the dataset's log."""
    from workbench.annotation import log_exchange

    dataset = screen.dataset

    async def ask_annotator(path_text: str) -> None:
        def merge(annotator_name: str) -> None:
            path = Path(path_text).expanduser()
            name = annotator_name.strip() or None
            screen.run_write(
                "merging",
                lambda: log_exchange.merge_log(dataset, path, name),
                screen.workbench_app.show_message,
            )

        await screen.show_dialog(
            InputDialog("Annotator; leave empty to keep the names in the file"), merge
        )

    await screen.show_dialog(
        InputDialog("The log file to merge", "", PathSuggester()), ask_annotator
    )


ANNOTATOR_MENU = {
    "see people's agreement": show_agreement,
    "count the decisions, by split and person": show_statistics,
    "export the log of corrections": export_log,
    "merge a colleague's log": merge_log,
}
