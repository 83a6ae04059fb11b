import random

import pyarrow as pa
import pytest

WORDS = {"good": ["fine", "apple", "pear"], "bad": ["dull", "hammer", "drill"]}


@pytest.fixture
def films(workspace):
    """Import rows in groups of three from four sources: 1/3 labelled `bad`, with 10% noise."""

    def make_table(row_count, seed):
        generator = random.Random(seed)
        labels = ["bad" if row % 3 == 0 else "good" for row in range(row_count)]
        text_labels = [
            generator.choice(list(WORDS)) if generator.random() < 0.2 else label for label in labels
        ]
        return pa.table(
            {
                "text": [
                    f"the {generator.choice(WORDS[label])} film {seed}{n}"
                    for n, label in enumerate(text_labels)
                ],
                "label": labels,
                "group": [f"{seed}-{row // 3}" for row in range(row_count)],
                "source": [f"s{row // 3 % 4}" for row in range(row_count)],
            }
        )

    return workspace.import_data({"train": make_table(120, 1), "dev": make_table(45, 2)}, "films")


@pytest.fixture
def recipe(working_directory, films):
    """Return a function that writes the recipe `s.toml` for `films` and returns its file name."""

    def write_recipe(text):
        (working_directory / "s.toml").write_text(f'datasets = ["films"]\n{text}')
        return "s.toml"

    return write_recipe
