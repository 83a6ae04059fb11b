import numpy as np
import pytest

from workbench.data.examples import Task
from workbench.models.decisions import LabelCounts, choose

TASK = Task("classification", ("a", "b", "solo"), multi_label=True)
LABEL_SETS = [("a",), ("b",), ("a", "b"), ("solo",)] * 100


def choose_label_set(scores, label_sets=LABEL_SETS, task=TASK):
    counts = LabelCounts.of(task.encode_label_sets(label_sets))
    return task.decode_label_set(choose(task, np.array([scores], np.float32), counts)[0])


@pytest.mark.parametrize(
    ("scores", "labels"),
    [
        ([0.9, 0.6, 0.1], ("a", "b")),
        ([0.2, 0.3, 0.1], ("b",)),
        ([0.7, 0.6, 0.9], ("solo",)),
        ([0.9, 0.6, 0.8], ("a", "b")),
    ],
)
def test_chooses_a_set_like_those_in_training(scores, labels):
    assert choose_label_set(scores) == labels


def test_a_single_label_task_takes_the_argmax():
    assert choose_label_set([0.4, 0.4, 0.2], task=Task("classification", TASK.labels)) == ("a",)


def test_chooses_the_empty_set_only_if_training_had_empty_sets():
    assert choose_label_set([0.2, 0.3, 0.1], [*LABEL_SETS, ()]) == ()


def test_one_mislabelled_row_does_not_make_a_label_non_exclusive():
    assert choose_label_set([0.7, 0.1, 0.9], [*LABEL_SETS, ("a", "solo")]) == ("solo",)


def test_a_rare_label_is_not_assumed_to_be_exclusive():
    assert choose_label_set([0.7, 0.1, 0.9], LABEL_SETS[:8]) == ("a", "solo")
