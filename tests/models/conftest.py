import random

import pytest

from tests.tiny import RecordingReporter
from workbench.data.examples import Examples, Task
from workbench.models import registry
from workbench.training.fitting import Fitting

TOPICS = {
    "fruit": ["apple", "pear", "plum", "blåbær", "cherry", "melon"],
    "tools": ["hammer", "saw", "drill", "wrench", "chisel", "pliers"],
    "other": ["zzyx", "qwop", "vrkk", "xuxu", "jjig", "kwyj"],
}
FILLER = ["the", "a", "some", "here", "with", "and"]


@pytest.fixture(scope="session")
def topics():
    """Return a factory of (task, rows) for `kind` 'single', 'multi' or 'paired'.

    In 'paired' rows, only the second text determines the label.
    """

    def make_rows(kind, rows=240, seed=0):
        generator = random.Random(seed)

        def make_sentence(labels):
            words = [word for label in labels for word in generator.sample(TOPICS[label], 2)]
            words += generator.sample(FILLER, 2)
            generator.shuffle(words)
            return " ".join(words)

        choices = [(label,) for label in TOPICS]
        if kind == "multi":
            choices.append(("fruit", "tools"))
        label_sets = [choices[row * len(choices) // rows] for row in range(rows)]
        task = Task("classification", (*TOPICS, "unused"), kind == "multi", kind == "paired")
        texts = [make_sentence(labels) for labels in label_sets]
        if kind == "paired":
            distractors = [make_sentence(generator.choice(choices)) for _ in label_sets]
            return task, Examples(distractors, texts, task.encode_label_sets(label_sets))
        return task, Examples(texts, None, task.encode_label_sets(label_sets))

    return make_rows


@pytest.fixture(scope="session")
def fit(tmp_path_factory, tiny_base):
    """Return a function that fits a model by name and stores its reporter in `model.reported`."""

    def fit_model(name, task, train, *, dev=None, seed=0, report=None, group_ids=None, **options):
        fast_options = {"lr": 3e-3, "batch_size": 16, "max_steps": 150, "precision": "fp32"}
        if name.startswith("encoder"):
            second_options = (
                {"second_base": tiny_base("roberta")} if name == "encoder-concat" else {}
            )
            options = {"base": tiny_base(), **second_options, **fast_options, **options}
        elif name == "lstm":
            options = {**fast_options, "lr": 1e-2, "hidden": 16, "embedding": 16, **options}
        elif name in ("curvature", "probe"):
            options = {
                "base": tiny_base("gpt2" if name == "curvature" else "bert", width=64),
                **options,
            }
        config = registry.build_model_config(name, options)
        model = registry.get_configured_class(name, config)(config, task)
        model.reported = report or RecordingReporter()
        directory = tmp_path_factory.mktemp("run")
        model.fit(train, Fitting(model.reported, directory, dev, seed, group_ids=group_ids))
        return model

    return fit_model
