"""The dialog that shows a run's prediction for typed or pasted text."""

from typing import TYPE_CHECKING, Any, cast

from textual import events, work
from textual.app import ComposeResult
from textual.binding import Binding
from textual.content import Content
from textual.widgets import TextArea

from jobs.errors import UserError
from screens.widgets.dialogs import Dialog
from screens.widgets.marked import render_inline_spans
from screens.widgets.text import (
    MUTED,
    Prose,
    escape_line,
    escape_paragraph,
    get_max_width,
    truncate_middle,
)
from workbench.data.examples import Span
from workbench.display import format_bar, to_plain_text
from workbench.evaluation.detection import find_machine_label
from workbench.workspace.predicting.inference_client import InferenceRequest, WordAttributions
from workbench.workspace.predicting.records import get_top_label, select_top_phrases
from workbench.workspace.run import Run

if TYPE_CHECKING:
    from screens.app import WorkbenchApp

MAX_INPUT_CHARACTERS = 200_000
MAX_LABELS = 5
MAX_PHRASE_WIDTH = 40
TRIPLE_FORMAT = "{weight:+6.2f} {head} {relation} → {tail}"
DETECTION_CAUTION = (
    "A score is no proof of who wrote a text, least of all a short one or a new kind."
)


class PredictInput(TextArea):
    """A multi-line input that grows with its text."""

    DEFAULT_CSS = (
        "PredictInput { height: auto; min-height: 2; max-height: 22vh; margin-bottom: 1; }"
    )

    def __init__(self, placeholder: str) -> None:
        super().__init__(compact=True, placeholder=placeholder, highlight_cursor_line=False)
        self.cursor_blink = False

    def on_paste(self, event: events.Paste) -> None:
        """Replace control characters, which `TextArea` would send to the terminal."""
        lines = event.text.replace("\r\n", "\n").replace("\r", "\n")
        event.text = to_plain_text(lines, lines=True).plain


class PredictDialog(Dialog[None]):
    """Predicts entered text with `run`, and shows the scores and word attributions."""

    DEFAULT_CSS = "PredictDialog Prose { height: 50vh; }"
    BINDINGS = [
        Binding("enter", "predict", "try", priority=True),
        Binding("ctrl+l", "clear", "clear", priority=True),
        Binding("pageup", "scroll_result(-8)", "page up", priority=True),
        Binding("pagedown", "scroll_result(8)", "page down", priority=True),
    ]

    def __init__(self, run: Run) -> None:
        super().__init__()
        run.check_has_model()
        self._run = run
        task = run.spec.task
        names = ["context", "question"] if task.kind == "qa" else ["text", "second text"]
        self._inputs = [
            PredictInput(f"Type or paste a {name}") for name in names[: 1 + task.paired]
        ]
        self._result_view = Prose()

    def compose(self) -> ComposeResult:
        keys = "enter try · "
        if len(self._inputs) > 1:
            keys += "tab other text · "
        with self.create_frame(
            f"Try {self._run.name}", f"{keys}ctrl+l clear · pgdn more · esc close"
        ):
            yield from self._inputs
            yield self._result_view

    def action_scroll_result(self, lines: int) -> None:
        self._result_view.scroll_lines(lines)

    def action_clear(self) -> None:
        self.workers.cancel_group(self, "try")
        for text_input in self._inputs:
            text_input.clear()
        self._inputs[0].focus()
        self._result_view.show([])

    def action_predict(self) -> None:
        # Keys that came just before this one are still in the editor's queue.
        (self.focused or self).call_later(self._predict)

    @work(exclusive=True, group="try")
    async def _predict(self) -> None:
        if empty_input := next(
            (text_input for text_input in self._inputs if not text_input.text.strip()), None
        ):
            empty_input.focus()
            self._result_view.show([escape_line("There is no text here yet.", MUTED)])
            return
        client = cast("WorkbenchApp", self.app).inference_client
        run = self._run
        text, *pair = (text_input.text for text_input in self._inputs)
        self._result_view.scroll_to_top()
        self._result_view.show([escape_line("Reading…", MUTED)])
        try:
            if len(text) + sum(map(len, pair)) > MAX_INPUT_CHARACTERS:
                raise UserError(
                    f"That is over {MAX_INPUT_CHARACTERS:,} characters. Use `workbench predict`."
                )
            record = await client.fetch_response(InferenceRequest("verdict", run, text, *pair))
            lines = [
                *self._format_prediction(text, record),
                *(escape_line(note, MUTED) for note in record["notes"]),
            ]
            if "scores" in record:
                self._result_view.show(
                    [*lines, Content(), escape_line("Weighing the words…", MUTED)]
                )
                attributions = await client.fetch_response(
                    InferenceRequest("words", run, text, *pair)
                )
                lines += _format_attributions(text, record, attributions)
            self._result_view.show(lines)
        except UserError as error:
            self._result_view.show([escape_paragraph(f"✗ {error}", "$text-error")])

    def _format_prediction(self, text: str, record: dict[str, Any]) -> list[Content]:
        if "perplexity" in record:
            return [
                escape_line("Perplexity {perplexity}, on {tokens} masked tokens".format_map(record))
            ]
        if "answer" in record:
            answer_spans = (Span(record["start"], record["end"]),) if record["answer"] else ()
            answer = (
                escape_line(record["answer"] or "No answer", "bold") + f"  {record['score']:.2f}"
            )
            return [
                answer,
                Content(),
                render_inline_spans(text, answer_spans, lines=True, skip=True),
            ]
        if "spans" in record:
            spans = tuple(
                Span(span["start"], span["end"], span["label"]) for span in record["spans"]
            )
            hint = [] if spans else [escape_line("No entities.", MUTED)]
            return [*hint, render_inline_spans(text, spans, lines=True)]
        scores = record["scores"]
        predicted = record["labels"]
        ranked = sorted(scores, key=lambda label: (label not in predicted, -scores[label]))
        ranked = ranked[: max(MAX_LABELS, len(predicted))]
        label_width = min(get_max_width(ranked), 24)
        lines = [
            Content.assemble(
                "● " if label in predicted else "○ ",
                truncate_middle(label, label_width, "bold" if label in predicted else ""),
                (f" {format_bar(scores[label], 20)} ", "$success" if label in predicted else MUTED),
                f"{scores[label]:.3f}",
            )
            for label in ranked
        ]
        triples = sorted(record.get("triples", ()), key=lambda triple: -abs(triple["weight"]))
        lines += [
            escape_line(TRIPLE_FORMAT.format_map(triple).replace("_", " "))
            for triple in triples[:MAX_LABELS]
        ]
        if "note" in record:
            lines.append(escape_line(record["note"], "$text-warning"))
        if find_machine_label(self._run.spec.task):
            lines.append(escape_line(DETECTION_CAUTION, MUTED))
        return lines


def _format_attributions(
    text: str, record: dict[str, Any], attributions: WordAttributions
) -> list[Content]:
    """List the phrases for and against the top label, and highlight them in `text`."""
    label = get_top_label(record)
    highlighted = escape_paragraph(text)
    lines = []
    top_phrases = select_top_phrases(
        text, [(start, end, by_label[label]) for start, end, by_label in attributions]
    )
    sides = ("For", 1, "underline $text-success"), ("Against", -1, "italic $text-warning")
    for title, sign, style in sides:
        side_phrases = [item for item in top_phrases if item["pull"] * sign > 0]
        phrases = []
        for item in side_phrases:
            highlighted = highlighted.stylize(style, item["start"], item["end"])
            phrase = escape_line(item["text"], style).truncate(MAX_PHRASE_WIDTH, ellipsis=True)
            phrases.append(phrase + escape_line(f" {item['pull']:+.2f}", MUTED))
        phrase_list = (
            Content(" · ").join(phrases)
            if phrases
            else escape_line("no single word or phrase", MUTED)
        )
        lines.append(escape_line(f"{title} {label}: ", "bold") + phrase_list)
    return [Content(), *lines, Content(), highlighted]
