"""The pane that shows one claim, its verdict and its browsable subgraph."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

from textual.containers import Vertical
from textual.content import Content

from jobs.errors import UserError
from screens.graph.lists import TreeView
from screens.keys import KEY_STYLE
from screens.main_screen import MainScreen
from screens.widgets.dialogs import InputDialog, SelectDialog, TextDialog
from screens.widgets.text import MUTED, LineView, Prose, escape_line, escape_paragraph
from workbench.data.examples import Links
from workbench.display import format_count
from workbench.graph.evidence import Evidence
from workbench.graph.linking import MAX_CLAIM_LENGTH
from workbench.graph.retrieval import RETRIEVAL_METHODS, RetrievalMethod, Retriever
from workbench.graph.store import Triple
from workbench.graph.tree import LEGEND, EvidenceTree
from workbench.workspace.predicting.inference_client import InferenceRequest
from workbench.workspace.predicting.row_predictions import RowPredictions
from workbench.workspace.run import Run
from workbench.workspace.split import Split

RETRIEVING_ACTIVITY = "retrieving"
WEIGHTS_NOTE = (
    "A weight is how far the verdict's log-odds fall without the triple and any parallel one."
)


@dataclass(frozen=True)
class Claim:
    """A claim's text and row position. `row` is None for a typed claim."""

    text: str
    row: int | None = None


class EvidencePane(Vertical):
    """Shows a claim and its evidence. It calls `focus_tree` to move the cursor there."""

    def __init__(self, screen: MainScreen, focus_tree: Callable[[], None]) -> None:
        self._claim_view = Prose(id="claim")
        self.tree_view = TreeView()
        self._heading = LineView(id="heading")
        self._message = LineView(id="message")
        super().__init__(self._claim_view, self._heading, self.tree_view, self._message)
        self._main_screen = screen
        self._focus_tree = focus_tree
        self.split: Split | None = None
        # The verifier's retriever, and the user's override of its method.
        self.retriever: Retriever | None = None
        self.method: RetrievalMethod | None = None
        self.verifier: Run | None = None
        self.predictions: RowPredictions | None = None
        self.claim: Claim | None = None
        self.evidence: Evidence | None = None
        # The tree and cursor to return to, for each entity that was followed.
        self.history: list[tuple[EvidenceTree | None, int]] = []
        self._verdict = Content()
        self._links = Links()
        self._weights: dict[Triple, float] = {}

    def show_claim(
        self,
        claim: Claim | None,
        previous: Evidence | None = None,
        callback: Callable[[Evidence], None] | None = None,
    ) -> None:
        """Retrieve the evidence for `claim`, show it, and request the verifier's verdict.

        Args:
            claim: The claim, or None to clear the pane.
            previous: Earlier evidence. Triples that it lacks are marked as new.
            callback: Receives the retrieved evidence.
        """
        self.claim = claim
        self.evidence = None
        self.history = []
        self._weights = {}
        self._verdict = Content()
        screen = self._main_screen
        split = self.split
        screen.workers.cancel_group(screen, "verdict")
        screen.workers.cancel_group(screen, RETRIEVING_ACTIVITY)

        def retrieve(claim: Claim, retriever: Retriever) -> tuple[Links, Evidence]:
            links = Links() if claim.row is None or split is None else split.get_claim(claim.row)[1]
            return links, retriever.retrieve_claim(claim.text, links)

        def show_evidence(result: tuple[Links, Evidence]) -> None:
            self._links, evidence = result
            self.evidence = evidence
            self.tree_view.show(
                EvidenceTree(evidence),
                set(evidence.triples) - set(previous.triples) if previous else (),
            )
            if self.verifier and not self.verifier.spec.is_imported:
                self._verdict = escape_line(f"asking {self.verifier.name}…", MUTED)
                screen.run_exclusive("verdict", self._load_verdict)
            self.draw()
            self.refresh_bindings()
            if callback:
                callback(evidence)

        if claim and self.retriever:
            retriever = replace(self.retriever, method=self.method or self.retriever.method)
            screen.run_with_deadline(
                RETRIEVING_ACTIVITY, partial(retrieve, claim, retriever), show_evidence
            )
        if self.evidence is None:
            self.tree_view.show(None)
            self.draw()

    def _format_labels(self) -> Content:
        """Return the claim's labels with their keys, or a note that it was typed."""
        split = self.split
        claim = self.claim
        if split is None or claim is None or claim.row is None:
            return escape_line("typed" if self.verifier else "typed; no verifier is open", MUTED)
        row_labels = split.row(claim.row).labels or ()
        keys = self._main_screen.label_keys
        labels = [
            escape_line(f"{key} ", KEY_STYLE)
            + (escape_line(f"● {label}", "bold") if label in row_labels else escape_line(label))
            for key, label in zip(keys, split.manifest.task.labels, strict=False)
        ]
        if self._get_fold():
            labels.append(escape_line("(out-of-fold)", MUTED))
        return Content("  ").join(labels)

    def _get_fold(self) -> int:
        """Return the fold whose model gave the listed verdict; 0 is the final model."""
        row = self.claim.row if self.claim else None
        if row is None or self.predictions is None or self.predictions.run != self.verifier:
            return 0
        return self.predictions.get_fold(row)

    async def _load_verdict(self) -> None:
        claim = self.claim
        run = self.verifier
        evidence = self.evidence
        assert claim and run and evidence
        from workbench.workspace.predicting import triple_attribution

        request = InferenceRequest(
            "verdict", run, claim.text, links=self._links, method=self.method, fold=self._get_fold()
        )
        try:
            verdict = await self._main_screen.workbench_app.inference_client.fetch_response(request)
            self._verdict = escape_line(
                triple_attribution.summarize_record(run.name, verdict), "bold"
            )
            if "triples" not in verdict:
                self._verdict += escape_line(", from the claim alone", MUTED)
            self._weights = triple_attribution.get_triple_weights(verdict, evidence)
        except UserError as error:
            self._verdict = escape_line(f"✗ {error}", "$text-error")
        if not self.history:
            self.tree_view.set_weights(self._weights)
        self.draw()

    def draw(self) -> None:
        """Redraw the claim, its verdict and the tree's heading."""
        evidence = self.evidence
        lines = []
        title = ""
        if evidence and self.retriever:
            text = escape_paragraph(evidence.claim[:MAX_CLAIM_LENGTH].replace("\n", " "))
            for start, end, entities, _ in evidence.mentions:
                text = text.stylize("underline" if entities else "italic $text-warning", start, end)
            remarks = [escape_line(remark, "$text-warning") for remark in evidence.get_warnings()]
            lines = [
                text,
                Content(" · ").join(filter(None, [self._format_labels(), self._verdict])),
            ]
            if remarks:
                lines.append(Content(" ").join(remarks))
            method = self.method or self.retriever.method
            title = f"{method}: {format_count(len(evidence.triples), 'triple')}"
        self._claim_view.show(lines)
        hint = LEGEND if title else ""
        if self.history:
            title = "entity"
            hint = "esc goes back · → more edges"
        self._heading.show_lines(
            [escape_line(title, "bold $text-primary") + escape_line(f"  {hint}", MUTED)]
        )

    def show_message(self, message: str) -> None:
        """Show `message` below the tree."""
        self._message.show_lines([escape_line(message, MUTED)])

    def follow_entity(self, entity: int) -> None:
        """Show the neighbourhood of `entity`. `go_back` returns to the current tree."""
        assert self.retriever
        self.history.append((self.tree_view.subgraph, self.tree_view.cursor))
        tree = EvidenceTree(Evidence.from_entity(self.retriever.graph, entity))
        tree.expand(tree.roots[0])
        self.tree_view.show(tree)
        self._focus_tree()
        self.draw()

    def go_back(self) -> None:
        """Return to the tree from which the current entity was followed."""
        tree, cursor = self.history.pop()
        self.tree_view.show(tree, cursor=cursor)
        self.tree_view.set_weights({} if self.history else self._weights)
        self.draw()

    async def search_entity(self) -> None:
        """Ask for an entity by name, and follow it."""
        from screens.dialogs.graphs import EntityDialog

        assert self.retriever
        await self._main_screen.show_dialog(
            EntityDialog("Find an entity", self.retriever.graph), self.follow_entity
        )

    async def type_claim(self) -> None:
        """Ask for a claim, and show its evidence."""

        def show_typed(text: str) -> None:
            if text.strip():
                self.show_claim(Claim(text.strip()))
                self._focus_tree()

        await self._main_screen.show_dialog(InputDialog("A claim to verify"), show_typed)

    async def switch_method(self) -> None:
        """Ask for a retrieval method, and report how the evidence changes."""
        previous = self.evidence

        def report_difference(evidence: Evidence) -> None:
            if previous:
                old = set(previous.triples)
                new = set(evidence.triples)
                self.show_message(f"{self.method}: {len(new - old)} new, {len(old - new)} gone")

        def apply_method(method: RetrievalMethod) -> None:
            self.method = method
            self.show_claim(self.claim, previous, report_difference)

        hints = {str(name): hint for name, hint in RETRIEVAL_METHODS.items()}
        await self._main_screen.show_dialog(
            SelectDialog("Retrieval", {str(name): name for name in RETRIEVAL_METHODS}, hints),
            apply_method,
        )

    async def show_encoder_input(self) -> None:
        """Show the texts that an encoder receives for this claim."""
        assert self.evidence
        is_claim_only = self.retriever and (self.method or self.retriever.method) == "none"
        texts = (
            [self.evidence.claim] if is_claim_only else [self.evidence.claim, self.evidence.text]
        )
        lines = [line for text in texts for line in (escape_paragraph(text), Content())]
        notes = (
            "The encoder gets these as its first and second text, up to max_length.",
            WEIGHTS_NOTE,
        )
        await self._main_screen.show_dialog(
            TextDialog(
                "What an encoder reads", [*lines, *(escape_line(note, MUTED) for note in notes)]
            )
        )

    async def export_subgraph(self) -> None:
        """Open the form that exports the visible subgraph."""
        from screens.dialogs.graphs import SubgraphForm

        assert self.tree_view.subgraph
        await self._main_screen.show_dialog(
            SubgraphForm(self.tree_view.subgraph.get_visible_evidence(), self.tree_view.weights),
            self._main_screen.workbench_app.show_message,
        )
