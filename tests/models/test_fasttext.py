import threading

import fasttext
import numpy as np
import pytest

from jobs.errors import UserError
from workbench.models.fasttext.lines import parse_label_column
from workbench.models.fasttext.model import open_training_pipe


def test_the_saved_file_gives_the_same_scores_in_the_fasttext_library(fit, topics, tmp_path):
    task, train = topics("single")
    model = fit("fasttext", task, train, epochs=3)
    model.save(tmp_path)
    labels, scores = fasttext.load_model(str(tmp_path / "fasttext.bin")).predict(train.texts[0], -1)
    model_scores = model.predict(train).scores[0]
    np.testing.assert_allclose(
        model_scores[[parse_label_column(label) for label in labels]], scores, atol=1e-4
    )


@pytest.mark.parametrize("kind", ["single", "multi"])
def test_divergence_names_the_learning_rate(fit, topics, kind):
    with pytest.raises(UserError, match=r"NaN at lr=1e\+20.*such as lr="):
        fit("fasttext", *topics(kind), lr=1e20)


def test_an_interrupted_fit_stops_fasttext(fit, topics):
    class InterruptingReporter:
        def progress(self, fraction, phase=""):
            pass

        def metrics(self, step, **values):
            raise KeyboardInterrupt

    initial_threads = set(threading.enumerate())
    with pytest.raises(KeyboardInterrupt):
        fit("fasttext", *topics("single"), report=InterruptingReporter())
    for thread in set(threading.enumerate()) - initial_threads:
        thread.join(10)
        assert not thread.is_alive()


def test_a_failure_before_reading_is_raised_without_blocking():
    def train(path):
        raise MemoryError

    with pytest.raises(MemoryError), open_training_pipe(train, [b"row\n"]):
        pass
