"""Six training workloads, read from public data or generated with similar text lengths."""

import json
import random
import re
from collections.abc import Callable
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path

import numpy as np

from workbench.data.examples import Examples, Span, Task
from workbench.training.objectives.answering import QuestionAnsweringObjective
from workbench.training.objectives.classification import ClassificationObjective
from workbench.training.objectives.masking import MaskedLMObjective
from workbench.training.objectives.objective import Objective
from workbench.training.objectives.tagging import TaggingObjective
from workbench.training.tokens import TextTokenizer

BERT = "google-bert/bert-base-uncased"
MINILM = "sentence-transformers/all-MiniLM-L6-v2"
MULTILINGUAL_MINILM = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
DEV_FRACTION = 0.15
TaskData = tuple[Task, Examples]


@dataclass(frozen=True)
class Workload:
    """A training task. `base` and `steps` are for a CPU; `median_words` is for synthetic texts."""

    kind: str
    read: Callable[[Path], TaskData]
    median_words: int
    base: str
    steps: int
    batch_size: int
    max_length: int
    lr: float

    def load_data(self, directory: Path | None) -> tuple[Task, Examples, Examples]:
        """Return the task, training rows and held-out rows; synthetic if `directory` is None."""
        task, rows = (
            self.read(directory) if directory else _generate_data(self.kind, self.median_words)
        )
        order = np.random.default_rng(0).permutation(len(rows))
        held_out_count = min(1000, int(len(rows) * DEV_FRACTION))
        return task, rows.take(order[held_out_count:]), rows.take(order[:held_out_count])

    def make_objective(self, tokens: TextTokenizer, task: Task) -> Objective:
        if self.kind == "classification":
            return ClassificationObjective(tokens, task)
        if self.kind == "tagging":
            return TaggingObjective(tokens, task, 128)
        return (
            QuestionAnsweringObjective(tokens, 128)
            if self.kind == "qa"
            else MaskedLMObjective(tokens, 0.15, packed=False)
        )


def _read_jsonl(path: Path) -> list[dict]:
    return [json.loads(line) for line in path.read_bytes().splitlines() if line.strip()]


def _make_classification_data(texts: list[str], labels: list[str]) -> TaskData:
    task = Task("classification", tuple(sorted(set(labels))))
    return task, Examples(texts, None, task.encode_label_sets([(label,) for label in labels]))


def _read_claims(directory: Path) -> TaskData:
    rows = _read_jsonl(directory / "check-covid/train/covidCheck_train_composed+extracted.json")
    return _make_classification_data([row["claim"] for row in rows], [row["label"] for row in rows])


def _read_scandinavian(directory: Path) -> TaskData:
    rows = _read_jsonl(directory / "scandinavian/train.jsonl")
    return _make_classification_data(
        [row["text"] for row in rows], [row["languages"][0] for row in rows]
    )


def _read_imdb(directory: Path) -> TaskData:
    paths = sorted(directory.glob("imdb/aclImdb/train/[pn]*/*.txt"))
    return _make_classification_data(
        [p.read_text(encoding="utf-8") for p in paths], [p.parent.name for p in paths]
    )


def _read_wnut(directory: Path) -> TaskData:
    texts = []
    entities = []
    content = (directory / "wnut17/wnut17train.conll").read_text(encoding="utf-8")
    for sentence in re.split(r"\n\s*\n", content.strip()):
        words, tags = zip(*(line.split("\t") for line in sentence.split("\n")), strict=True)
        spans: list[Span] = []
        for word, tag, end in zip(words, tags, accumulate(len(w) + 1 for w in words), strict=True):
            if tag != "O":
                start = spans.pop().start if tag[0] == "I" else end - 1 - len(word)
                spans.append(Span(start, end - 1, tag[2:]))
        texts.append(" ".join(words))
        entities.append(tuple(spans))
    labels = tuple(sorted({span.label for spans in entities for span in spans}))
    return Task("tagging", labels), Examples(texts, spans=entities)


def _read_xquad(directory: Path) -> TaskData:
    articles = json.loads((directory / "xquad/xquad.en.json").read_bytes())["data"]
    rows = [(p["context"], q) for a in articles for p in a["paragraphs"] for q in p["qas"]]
    answers = [
        tuple(Span(a["answer_start"], a["answer_start"] + len(a["text"])) for a in q["answers"])
        for _, q in rows
    ]
    contexts = [context for context, _ in rows]
    questions = [q["question"] for _, q in rows]
    return Task("qa", paired=True), Examples(contexts, questions, spans=answers)


def _read_abstracts(directory: Path) -> TaskData:
    papers = _read_jsonl(directory / "check-covid/corpus.json")
    return Task("text"), Examples([sentence for paper in papers for sentence in paper["abstract"]])


def _generate_data(kind: str, median_words: int, row_count: int = 3000) -> TaskData:
    generator = random.Random(0)
    lexicon = ["".join(generator.choices("aeioudklmnprst", k=6)) for _ in range(10_000)]
    sizes = [3 + int(median_words * generator.lognormvariate(0, 0.5)) for _ in range(row_count)]
    texts = [" ".join(generator.choices(lexicon, k=size)) for size in sizes]
    if kind == "classification":
        return _make_classification_data(texts, [str(text[0] in "aeiou") for text in texts])
    if kind == "tagging":
        return Task(kind, ("first",)), Examples(texts, spans=[(Span(0, 6, "first"),)] * row_count)
    if kind == "qa":
        questions = [text[-69:] for text in texts]
        return Task(kind, paired=True), Examples(
            texts, questions, spans=[(Span(7, 13),)] * row_count
        )
    return Task("text"), Examples(texts)


WORKLOADS = {
    "claims": Workload("classification", _read_claims, 16, BERT, 16, 32, 128, 3e-5),
    "scandinavian": Workload(
        "classification", _read_scandinavian, 15, MULTILINGUAL_MINILM, 40, 32, 128, 1e-4
    ),
    "imdb": Workload("classification", _read_imdb, 200, MINILM, 30, 16, 256, 1e-4),
    "wnut": Workload("tagging", _read_wnut, 20, MINILM, 90, 32, 128, 3e-4),
    "qa": Workload("qa", _read_xquad, 150, MINILM, 24, 16, 384, 2e-4),
    "mlm": Workload("text", _read_abstracts, 26, BERT, 24, 8, 128, 5e-5),
}
