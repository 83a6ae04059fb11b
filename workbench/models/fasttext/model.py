"""The `fasttext` model, trained batch by batch through a named pipe.

fastText has no callbacks, prints nothing until the end when single-threaded, and never shuffles.
However, it reads its input sequentially: once for the vocabulary and then, after reopening it,
until it has read `epoch` times as many tokens. The pipe's writer therefore controls the row order,
knows the progress, and can query the model while fastText waits for input.

The compiled module is used directly, since the Python wrapper exposes a model only once trained.
"""

import errno
import math
import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager, suppress
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Thread
from typing import Any, BinaryIO, Self

import numpy as np
from pydantic import Field

from workbench.data.examples import Examples, Mask, Task
from workbench.models.classifier import MASKED_LOGIT, Classifier, Floats, cross_entropy, targets_of
from workbench.models.decisions import LabelCounts
from workbench.models.fasttext.lines import (
    LABEL_PREFIX,
    add_labels,
    encode_lines,
    parse_label_column,
)
from workbench.models.monitor import Monitor, Schedule
from workbench.models.preprocessing import NgramOptions
from workbench.training.fitting import (
    DivergenceError,
    Fitting,
    make_phase_callback,
    split_into_batches,
)

# Larger than the pipe and the reader's buffer, so that once it is written, fastText has trained
# on all preceding lines. Spaces are not tokens.
FLUSH_PADDING = b" " * (1 << 17)
# Empty lines count as tokens but cause no update.
END_PADDING = b"\n" * (1 << 16)
POLL_SECONDS = 0.005

MODEL_FILE = "fasttext.bin"
# fastText updates once per row, so few rows or many labels need many more epochs.
AUTO_UPDATES = 50_000
AUTO_UPDATES_PER_LABEL = 500
AUTO_EPOCH_RANGE = (8, 100)
TARGET_STEP_COUNT = 200
LOSS_SAMPLE_SIZE = 128
ENCODING_BATCH_SIZE = 20_000


@contextmanager
def open_training_pipe(
    train: Callable[[Path], None], lines: Iterable[bytes]
) -> Iterator[Callable[[Iterable[bytes]], None]]:
    """Run fastText's training in a thread that reads from a named pipe.

    Args:
        train: Trains fastText on the file at the given path.
        lines: All labelled lines, from which fastText builds its vocabulary.

    Yields:
        A function that writes a batch of lines, and blocks until fastText has trained on them.
    """
    # Not in the run's directory, as network file systems may refuse named pipes.
    with TemporaryDirectory(prefix="fasttext-") as directory:
        path = Path(directory) / "rows"
        os.mkfifo(path)
        training = _start_daemon_thread(lambda: train(path))
        with _open_pipe(path, training) as pipe:
            # The second pass needs a new pipe, or the first pass might never reach EOF.
            path.unlink()
            os.mkfifo(path)
            pipe.writelines(lines)
        with _open_pipe(path, training) as pipe:
            try:
                yield lambda batch: pipe.writelines([*batch, FLUSH_PADDING])
            finally:
                _write_padding(pipe)
        training.result()


def _start_daemon_thread(target: Callable[[], None]) -> Future[None]:
    """Run `target` in a daemon thread, which unlike an executor's cannot delay process exit."""
    future: Future[None] = Future()

    def run() -> None:
        try:
            target()
            future.set_result(None)
        except Exception as error:
            future.set_exception(error)

    Thread(target=run, daemon=True).start()
    return future


@contextmanager
def _open_pipe(path: Path, training: Future[None]) -> Iterator[BinaryIO]:
    """Open the pipe for writing. It breaks when training ends; `training` holds any error."""
    pipe = _wait_for_reader(path, training)
    try:
        with suppress(BrokenPipeError):
            yield pipe
    finally:
        with suppress(BrokenPipeError):
            pipe.close()


def _wait_for_reader(path: Path, training: Future[None]) -> BinaryIO:
    """Poll until the reader opens the pipe. A blocking open would hang if training failed."""
    while True:
        try:
            descriptor = os.open(path, os.O_WRONLY | os.O_NONBLOCK)
        except OSError as error:
            if error.errno != errno.ENXIO:
                raise
            if wait([training], POLL_SECONDS).done:
                training.result()
                raise
        else:
            os.set_blocking(descriptor, True)
            return os.fdopen(descriptor, "wb")


def _write_padding(pipe: BinaryIO) -> None:
    """Write padding until fastText has its token count. On an early EOF it would loop forever."""
    with suppress(BrokenPipeError):
        while True:
            pipe.write(END_PADDING)


class FastTextConfig(NgramOptions):
    """Options of `fasttext`."""

    epochs: int = Field(
        0,
        ge=0,
        le=10_000,
        description="Passes over the training rows; 0 to choose by dataset size.",
    )
    lr: float = Field(1.0, gt=0, description="Learning rate, which decays linearly to 0.")
    dim: int = Field(32, ge=1, le=1000, description="Embedding dimension.")
    buckets: int = Field(
        200_000, ge=1, le=10_000_000, description="Number of hash buckets for n-grams."
    )
    min_count: int = Field(
        2, ge=1, le=1000, description="Minimum count for a word to get its own embedding."
    )

    @property
    def is_slow(self) -> bool:
        return True


class FastText(Classifier[FastTextConfig]):
    """fastText's classifier: averaged word and n-gram vectors under a linear layer."""

    config_type = FastTextConfig

    def fit(self, train: Examples, fitting: Fitting) -> None:
        targets = targets_of(train)
        texts, lines = self._encode_training_rows(
            train, make_phase_callback(fitting.report, "reading")
        )
        fitting.report.progress(0, "counting words")
        self.label_counts = LabelCounts.of(targets)
        self._model = _import_binding().fasttext()
        update_count = max(AUTO_UPDATES, AUTO_UPDATES_PER_LABEL * len(self.task.labels))
        epochs = self.config.epochs or int(np.clip(update_count // len(train), *AUTO_EPOCH_RANGE))
        schedule = Schedule(epochs, min(math.ceil(TARGET_STEP_COUNT / epochs), len(train)))
        monitor = Monitor(self, fitting, schedule)
        # A diverging fit overflows for a while before fastText notices.
        with np.errstate(over="ignore", invalid="ignore"):
            try:
                self._train(texts, lines, targets, schedule, monitor, fitting.seed)
            except RuntimeError as error:
                if "NaN" not in str(error):
                    raise
                raise self._make_divergence_error() from None
        if not np.isfinite(self._model.getOutputMatrix()).all():
            raise self._make_divergence_error()
        monitor.finish()

    def raw_logits(self, examples: Examples) -> Floats:
        return self._compute_line_logits(encode_lines(examples, lowercase=self.config.lowercase))

    def save(self, folder: Path) -> None:
        super().save(folder)
        self._model.saveModel(str(folder / MODEL_FILE))

    @classmethod
    def load(cls, folder: Path, config: FastTextConfig, task: Task) -> Self:
        model = super().load(folder, config, task)
        model._model = _import_binding().fasttext()
        model._model.loadModel(str(folder / MODEL_FILE))
        return model

    def _encode_training_rows(
        self, train: Examples, progress: Callable[[float], None]
    ) -> tuple[list[bytes], list[bytes]]:
        """Return the rows' unlabelled lines and their labelled lines."""
        texts: list[bytes] = []
        lines: list[bytes] = []
        for rows in map(train.take, split_into_batches(np.arange(len(train)), ENCODING_BATCH_SIZE)):
            progress(len(texts) / len(train))
            batch_texts = encode_lines(rows, lowercase=self.config.lowercase)
            texts += batch_texts
            lines += map(add_labels, batch_texts, targets_of(rows), strict=True)
        return texts, lines

    def _train(
        self,
        texts: list[bytes],
        lines: list[bytes],
        targets: Mask,
        schedule: Schedule,
        monitor: Monitor,
        seed: int,
    ) -> None:
        def run_training(path: Path) -> None:
            _import_binding().train(self._model, self._build_arguments(path, schedule.epochs, seed))

        rng = np.random.default_rng(seed)
        with open_training_pipe(run_training, lines) as train_on_batch:
            for _ in range(schedule.epochs):
                order = rng.permutation(len(lines))
                for batch in np.array_split(order, schedule.steps_per_epoch):
                    sample = batch[:LOSS_SAMPLE_SIZE]
                    logits = self._compute_line_logits([texts[row] for row in sample])
                    # Reported first, as fastText may close the pipe once it has the last batch.
                    monitor.step(cross_entropy(self.task, logits, targets[sample]))
                    train_on_batch(lines[row] for row in batch)

    def _build_arguments(self, path: Path, epochs: int, seed: int) -> Any:
        binding = _import_binding()
        config = self.config
        arguments = binding.args()
        arguments.input = str(path)
        arguments.model = binding.model_name.supervised
        arguments.loss = getattr(binding.loss_name, "ova" if self.task.multi_label else "softmax")
        arguments.label = LABEL_PREFIX
        arguments.epoch = epochs
        arguments.lr = config.lr
        arguments.dim = config.dim
        arguments.minn = config.min_chars
        arguments.maxn = config.max_chars
        arguments.wordNgrams = config.word_ngrams
        arguments.bucket = config.buckets
        arguments.minCount = config.min_count
        arguments.seed = seed % 2**31
        # Several threads would tear the pipe's lines apart, and make runs unrepeatable.
        arguments.thread = 1
        arguments.verbose = 0
        return arguments

    def _compute_line_logits(self, lines: list[bytes]) -> Floats:
        """Compute logits from the matrices, since fastText's `predict` rounds and clips."""
        vector = _import_binding().Vector(self.config.dim)
        view = np.asarray(vector)
        hidden = np.empty((len(lines), self.config.dim), np.float32)
        for row, line in enumerate(lines):
            self._model.getSentenceVector(vector, line)
            hidden[row] = view
        # An empty text has only the end-of-line token, which would give a confident prediction.
        hidden[[line.isspace() for line in lines]] = 0

        label_names, _ = self._model.getLabels("strict")
        output = np.asarray(self._model.getOutputMatrix())
        padded_logits = np.full((len(lines), len(self.task.labels) + 1), MASKED_LOGIT)
        padded_logits[:, [parse_label_column(name) for name in label_names]] = np.einsum(
            "rd,ld->rl", hidden, output
        )
        return padded_logits[:, :-1]

    def _make_divergence_error(self) -> DivergenceError:
        return DivergenceError(
            f"fastText diverged: its weights became NaN at lr={self.config.lr:g}. "
            f"Try a lower learning rate, such as lr={min(self.config.lr / 5, 0.5):g}.",
            usable=False,
        )


def _import_binding() -> Any:
    return import_module("fasttext_pybind")
