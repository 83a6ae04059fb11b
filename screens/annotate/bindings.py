"""The key bindings of the Annotate screen."""

from textual.binding import Binding

from screens.keys import make_label_bindings, with_priority
from screens.main_screen import MainScreen

ANNOTATE_BINDINGS = with_priority(
    [
        *make_label_bindings("toggle_label", "toggle a label; where a row has only one, choose it"),
        # These take precedence over later bindings of the same keys.
        Binding(
            "a",
            "mark_answer(False)",
            "answer",
            id="answer",
            tooltip="make the selection the answer",
        ),
        Binding(
            "plus",
            "mark_answer(True)",
            "add the selection as another answer",
            show=False,
            id="add-the-selection-as-another-answer",
        ),
        Binding(
            "greater_than_sign,shift+right",
            "extend_selection(1)",
            "extend the selection by a word",
            show=False,
            id="extend-the-selection-by-a-word",
        ),
        Binding(
            "less_than_sign,shift+left",
            "extend_selection(-1)",
            "shrink the selection by a word",
            show=False,
            id="shrink-the-selection-by-a-word",
        ),
        Binding(
            "space",
            "hold_selection",
            "anchor the selection's start while arrows move its end",
            show=False,
            id="hold-the-selection-s-start-while-arrows-move-its-end",
        ),
        Binding(
            "minus,backspace",
            "clear_spans",
            "clear the spans in the selection",
            show=False,
            id="clear-the-spans-in-the-selection",
        ),
        Binding(
            "tab",
            "select_span(1)",
            "select the next span, the row's or the model's",
            show=False,
            id="select-the-next-span-the-row-s-or-the-model-s",
        ),
        Binding(
            "shift+tab",
            "select_span(-1)",
            "select the previous span",
            show=False,
            id="select-the-previous-span",
        ),
        Binding(
            "j",
            "select_disagreement",
            "select the next disagreement",
            show=False,
            id="select-the-next-disagreement",
        ),
        Binding("right", "move_word(1)", "next word", show=False, id="next-word"),
        Binding("left", "move_word(-1)", "previous word", show=False, id="previous-word"),
        Binding("down", "move_line(1)", "next line", show=False, id="next-line"),
        Binding("up", "move_line(-1)", "previous line", show=False, id="previous-line"),
        Binding("home", "move_to_edge(0)", "first word", show=False, id="first-word"),
        Binding("end", "move_to_edge(1)", "last word", show=False, id="last-word"),
        Binding(
            "0",
            "save_no_answer",
            "no answer",
            id="no-answer",
            tooltip="save the question as unanswerable",
        ),
        Binding(
            "enter", "save_row", "save", id="save", tooltip="save the selected labels, or the spans"
        ),
        Binding(
            "m",
            "accept_prediction",
            "model right",
            id="model-right",
            tooltip="accept the model's labels",
        ),
        Binding("k", "keep_labels", "keep", id="keep", tooltip="keep the row's labels"),
        Binding("s,right", "move_row(1)", "skip", id="skip", tooltip="skip this row"),
        Binding(
            "u",
            "undo",
            "undo",
            id="undo",
            tooltip="undo your latest change; repeat to undo more",
        ),
        Binding(
            "t",
            "retrain",
            "retrain",
            id="retrain",
            tooltip="open the form that retrains on the corrected data",
        ),
        Binding(
            "slash",
            "pick_label",
            "type label",
            id="type-label",
            tooltip="pick a label by typing, or add one",
        ),
        Binding(
            "slash",
            "find_text",
            "find",
            id="find",
            tooltip="select words of the context by typing them",
        ),
        Binding("b,left", "move_row(-1)", "back", id="back", tooltip="go back a row"),
        Binding("o", "queue", "queue", id="queue", tooltip="open another queue"),
        Binding(
            "g",
            "show_guide",
            "guide",
            id="guide",
            tooltip="read what the labels mean, and the guidelines",
        ),
        Binding(
            "v",
            "show_evidence",
            "why",
            id="why",
            tooltip="view similar rows, and the labels that each word has had",
        ),
        Binding(
            "exclamation_mark",
            "toggle_flag",
            "flag",
            id="flag",
            tooltip="flag this row for later, or unflag it",
        ),
        Binding(
            "x",
            "toggle_excluded",
            "exclude",
            id="exclude",
            tooltip="exclude a junk row, or include it again",
        ),
        Binding("E", "edit_text", "edit", id="edit", tooltip="fix the text"),
        Binding("N", "edit_note", "note", id="note", tooltip="write a note on this row"),
        Binding("h", "show_history", "history", id="history", tooltip="see this row's history"),
        Binding(
            "equals_sign",
            "toggle_copies",
            "copies",
            id="copies",
            tooltip="toggle whether a decision applies to the row's duplicates",
        ),
        Binding(
            "l",
            "open_label_menu",
            "labels",
            id="labels",
            tooltip="add, describe, rename or merge labels; view silver labels",
        ),
        Binding(
            "p",
            "open_annotator_menu",
            "people",
            id="people",
            tooltip="see people's decisions and agreement; exchange logs",
        ),
        Binding(
            "r", "choose_run", "run", id="run", tooltip="choose the run whose predictions are shown"
        ),
        Binding(
            "d", "choose_dataset", "dataset", id="dataset", tooltip="choose a dataset and split"
        ),
        Binding(
            "down",
            "scroll_text(3)",
            "scroll down",
            show=False,
            id="scroll-down",
            tooltip="scroll a long text down",
        ),
        Binding(
            "up",
            "scroll_text(-3)",
            "scroll up",
            show=False,
            id="scroll-up",
            tooltip="scroll a long text up",
        ),
        *MainScreen.COMMON_BINDINGS,
    ]
)
