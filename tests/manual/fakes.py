"""Fake files, public datasets and hub models, under the names that the manual uses."""

import json
import re
from itertools import cycle, islice

import pyarrow as pa

from tests.manual.pages import PAGES, ROOT
from workbench import Workspace
from workbench.data.catalogue import CATALOGUE


def read_asset_lines(name):
    return (ROOT / "assets" / name).read_text(encoding="utf-8").splitlines()


def join_lines(rows):
    return "".join(f"{row if isinstance(row, str) else json.dumps(row)}\n" for row in rows)


def generate_labelled_rows(labels, count=60, start=0):
    """Return `count` rows, each with a word that determines its label."""
    label_words = islice(cycle(zip(labels, ["fine", "dull", "weird"], strict=False)), count)
    return [
        {"text": f"He saw a {word} film. It was take {number}.", "label": label}
        for number, (label, word) in enumerate(label_words, start)
    ]


def add_columns(rows, **columns):
    return [
        row | {name: get_value(n) for name, get_value in columns.items()}
        for n, row in enumerate(rows)
    ]


SENTENCES = list(map(json.loads, read_asset_lines("starter.jsonl")))
STARTER = [row for row in SENTENCES if len(row["text"]) < 40][:100]
CLAIMS = read_asset_lines("starter-claims.jsonl")
REVIEWS = generate_labelled_rows(["pos", "neg"])
NEWS = [
    {"text": f"We saw Ada near Oslo on day {n}.", "highlights": f"Ada, day {n}"} for n in range(16)
]
TAGGED = {
    "Ada saw New York": "B-person O B-location I-location",
    "Meet Grace Hopper today": "O B-person I-person O",
} | {f"Ole saw film {n}": "B-person O O O" for n in range(20)}
ENTITIES = [{"tokens": text.split(), "tags": tags.split()} for text, tags in TAGGED.items()]
QUESTIONS = [
    {
        "context": f"Bridge {n} opened in 1932.",
        "question": f"When did bridge {n} open?",
        "answers": {"text": ["1932"], "answer_start": [20]},
    }
    for n in range(10, 30)
]
CSV = join_lines(["text,label", *(f"{row['text']},{row['label']}" for row in REVIEWS)])

FILES = {
    "train.jsonl": join_lines(SENTENCES[:150]),
    "dev.jsonl": join_lines(SENTENCES[150:200]),
    "bert.jsonl": join_lines([{"predicted": ["nb"]}] * 20),
    "sentences.txt": join_lines(row["text"] for row in SENTENCES[:50]),
    "litcovid.txt": join_lines(row["text"] for row in REVIEWS),
    **dict.fromkeys(["train.csv", "reviews.csv", "essays.csv"], CSV),
    "liar.tsv": join_lines(
        f"{n}.json\t{row['label']}\t{row['text']}" for n, row in enumerate(REVIEWS)
    ),
    **{
        f"aclImdb/{split}/{row['label']}/{n}.txt": row["text"]
        for n, (split, row) in enumerate(zip(["train", "train", "test", "test"], REVIEWS))  # noqa: B905
    },
    "train.conll": join_lines(
        join_lines(map(" ".join, zip(row["tokens"], row["tags"], strict=True))) for row in ENTITIES
    ),
    "squad.json": join_lines(QUESTIONS),
    "news.jsonl": join_lines(NEWS),
    "texts.jsonl": join_lines(
        add_columns(generate_labelled_rows(["human", "machine"]), domain=lambda n: f"d{n // 20}")
    ),
    "training.json": join_lines(add_columns(generate_labelled_rows([0, 1]), id=int)),
    "validation_data.json": join_lines(
        add_columns(generate_labelled_rows([0, 1], 10, start=100), id=int)
    ),
    "graph.tsv": join_lines(read_asset_lines("starter-graph.tsv")),
    "claims-train.jsonl": join_lines(CLAIMS[:60]),
    "claims-dev.jsonl": join_lines(CLAIMS[60:80]),
}

PUBLIC_DATASETS = {
    "slide": {"train": STARTER[:60], "test": STARTER[60:]},
    "imdb": {"train": REVIEWS, "test": generate_labelled_rows(["pos", "neg"], 20, start=100)},
    "wnut17": {"train": ENTITIES},
    **{name: {"train": QUESTIONS} for name in ("squad", "xquad")},
    **{name: {"train": REVIEWS} for name in ("liar", "vitaminc")},
    **{name: {"train": NEWS} for name in ("cnn-dailymail", "news-human", "news-chatgpt")},
    "check-covid": {
        "train": add_columns(
            generate_labelled_rows(["SUPPORT", "REFUTE"]),
            cord_id=lambda n: n // 4,
            evidence_set=lambda _: [1],
        )
    },
    "check-covid-abstracts": {
        "train": [{"cord_id": n, "abstract": [f"Trial {n}.", "It was fine."]} for n in range(15)]
    },
}


def write_files(directory, page):
    """Write the entries of `FILES` that `page` mentions."""
    text = page.read_text(encoding="utf-8")
    for name, content in FILES.items():
        if name.split("/")[0] in text:
            (directory / name).parent.mkdir(parents=True, exist_ok=True)
            (directory / name).write_text(content, encoding="utf-8")


def fake_download(name):
    assert name in CATALOGUE
    splits = {split: pa.Table.from_pylist(rows) for split, rows in PUBLIC_DATASETS[name].items()}
    choices = CATALOGUE[name].options if "abstract" in PUBLIC_DATASETS[name]["train"][0] else {}
    Workspace.open().import_data(splits, name, **choices)


def fill_hub_cache(cache):
    """Link every model that the manual or a recipe names to a tiny encoder or causal model."""
    from tests import tiny

    encoder = tiny.write_base_model(cache / "encoder", "roberta", width=16, positions=258)
    generator = tiny.write_base_model(cache / "writer", "llama", width=16, positions=1024)
    texts = [path.read_text() for path in [*PAGES.values(), *ROOT.glob("assets/studies/*")]]
    owners = "FacebookAI|HuggingFaceTB|Qwen|distilbert|dmis-lab|google-bert|sentence-transformers"
    for name in set(re.findall(rf"(?:{owners}|openai-community)/[\w.-]*\w", " ".join(texts))):
        directory = cache / f"models--{name.replace('/', '--')}"
        for part in ("refs", "snapshots"):
            (directory / part).mkdir(parents=True)
        (directory / "refs/main").write_text(commit := "0" * 40)
        causal = re.search("SmolLM|gpt|Qwen", name)
        (directory / "snapshots" / commit).symlink_to(generator if causal else encoder)
