"""Predict the texts of a file or standard input, and serialize the records as JSON Lines."""

import sys
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import starmap
from pathlib import Path
from typing import Any, cast

import numpy as np
import orjson
import pyarrow as pa
import pyarrow.compute as pc

from jobs.errors import UserError
from jobs.outputs import check_outputs, check_parent_directory, is_stream
from workbench.data.arrays import make_large_string_array, to_arrow, to_numpy
from workbench.data.columns import ImportOptions
from workbench.data.examples import Examples, Task
from workbench.data.predictions import Predictions
from workbench.data.texts import LARGE_BATCH_SIZE, SMALL_BATCH_SIZE, read_texts
from workbench.training.fitting import retain_freed_memory
from workbench.workspace.predicting.records import (
    DECIMALS,
    EMPTY_TEXT_NOTE,
    find_empty_rows,
    get_alta_machine_label,
    iter_alta_answers,
)
from workbench.workspace.run import Run

SCORE_TEMPLATE = b"0." + b"0" * DECIMALS
OUTPUT_KIND = "predictions file"


def check_destination(
    output_path: Path, input_path: Path, overwrite: bool, root: Path | None = None
) -> None:
    """Refuse an output file before a model is loaded or a job is queued.

    Args:
        output_path: The file for the predictions.
        input_path: The input file.
        overwrite: Whether to replace a file that is not an unmodified export.
        root: The workspace.

    Raises:
        UserError: `output_path` is the input, is not JSON Lines, exists, or is inside a workspace.
    """
    if not is_stream(output_path):
        if output_path.resolve() == input_path.resolve():
            raise UserError("The predictions would replace the texts. Name another file.")
        if output_path.suffix.lower() not in (".jsonl", ".json", ".ndjson"):
            raise UserError("The predictions are JSON Lines. End the name with .jsonl.")
    check_outputs([output_path], root, OUTPUT_KIND, overwrite=overwrite)
    check_parent_directory(output_path)


def check_positive(run: Run, threshold: float | None, positive: str, *, alta: bool = False) -> None:
    """Raise `UserError` if a prediction needs a positive label and lacks one, or the reverse."""
    if threshold is not None or positive:
        run.get_positive_label(positive)
    if alta:
        get_alta_machine_label(run.spec.task, positive or run.declared_positive)
    elif positive and threshold is None:
        raise UserError("--positive has no effect without --threshold or --format alta.")


def iter_jsonl_blocks(
    run: Run,
    path: Path,
    options: ImportOptions,
    threshold: float | None,
    explain: bool,
    progress: Callable[[float], None],
    positive: str = "",
) -> Iterator[bytes]:
    """Predict the texts in `path`, and return one block of JSON Lines per batch.

    Args:
        run: The run whose model predicts.
        path: The input file, or `-` for standard input.
        options: How to read it. The format `alta` also selects ALTA's output.
        threshold: As for `Run.predict`.
        explain: As for `Run.predict`.
        progress: Called with the fraction of the input that has been read.
        positive: As for `Run.predict`.
    """
    retain_freed_memory()
    # A run that cannot predict fails before any input is awaited.
    model = run.model
    task = run.spec.task
    manifest = run.spec.dataset.layout
    is_alta = (options.format or "").lower() == "alta"
    check_positive(run, threshold, positive, alta=is_alta)
    is_labels_only = task.kind == "classification" and not (task.graph or explain or is_alta)
    is_interactive = str(path) == "-" and sys.stdin.isatty()
    is_pipelined = is_labels_only and not (model.config.uses_gpu or is_interactive)

    def predict_batch(examples: Examples, source: pa.Table | None) -> bytes:
        if is_labels_only:
            return serialize_classifications(
                task,
                examples,
                cast(Predictions, run.predict_examples(examples, threshold, positive)),
            )
        records = run.predict_records(examples, threshold, explain, positive)
        if source and is_alta:
            records = iter_alta_answers(task, source, records, positive or run.declared_positive)
        return b"".join(orjson.dumps(record) + b"\n" for record in records)

    options = replace(options, task=task.kind, graph=task.graph)
    columns = manifest.columns if task.paired else replace(manifest.columns, pair=None)
    batch_size = LARGE_BATCH_SIZE if is_pipelined else SMALL_BATCH_SIZE
    if is_interactive:
        batch_size = 1
    batches = read_texts(path, options, columns, manifest.headerless, batch_size, progress)
    return (
        _starmap_with_prefetch(predict_batch, batches)
        if is_pipelined
        else starmap(predict_batch, batches)
    )


def _starmap_with_prefetch(
    function: Callable[..., bytes], batches: Iterable[Iterable[Any]]
) -> Iterator[bytes]:
    """Like `starmap`, but read the next batch while a thread processes the current one."""
    # Otherwise each of NumPy's many short calls waits 5 ms to reacquire the GIL.
    sys.setswitchinterval(0.0002)
    with ThreadPoolExecutor(1) as executor:
        pending = []
        for batch in batches:
            pending.append(executor.submit(function, *batch))
            if len(pending) > 1:
                yield pending.pop(0).result()
        yield from (future.result() for future in pending)


def serialize_classifications(task: Task, examples: Examples, predicted: Predictions) -> bytes:
    """Serialize a batch with array operations. Row by row, that would cost more than `ngram`."""
    if not len(examples):
        return b""
    label_sets = pc.dictionary_encode(_view_rows_as_binary(np.packbits(predicted.chosen, axis=1)))
    _, first_rows = np.unique(to_numpy(label_sets.indices), return_index=True)
    prefixes = [
        b'{"labels":%b,"scores":{' % orjson.dumps(task.decode_label_set(row))
        for row in predicted.chosen[first_rows]
    ]
    suffixes = make_large_string_array([b"}}\n", b'},"note":%b}\n' % orjson.dumps(EMPTY_TEXT_NOTE)])
    lines = pc.binary_join_element_wise(
        make_large_string_array(prefixes).take(label_sets.indices),
        _view_rows_as_binary(_format_score_bytes(task, predicted)).cast(pa.large_string()),
        suffixes.take(to_arrow(find_empty_rows(examples).view(np.int8))),
        make_large_string_array([b""])[0],
    )
    return bytes(lines.buffers()[2][: pc.sum(pc.binary_length(lines)).as_py()])


def _format_score_bytes(task: Task, predicted: Predictions) -> np.ndarray:
    """Return a byte matrix of each row's `"label":score` pairs, by filling in a template."""
    cells = [orjson.dumps(label) + b":" + SCORE_TEMPLATE for label in task.labels]
    text = np.tile(np.frombuffer(b",".join(cells), np.uint8), (len(predicted.scores), 1))
    ends = np.cumsum([len(cell) + 1 for cell in cells]) - 1
    remainder = np.rint(predicted.scores.astype(float) * 10**DECIMALS).astype(np.uint32)
    for offset in [*range(1, DECIMALS + 1), len(SCORE_TEMPLATE)]:
        remainder, digits = np.divmod(remainder, 10)
        text[:, ends - offset] = digits + ord("0")
    return text


def _view_rows_as_binary(matrix: np.ndarray) -> pa.Array:
    return pa.Array.from_buffers(
        pa.binary(matrix.shape[1]), len(matrix), [None, pa.py_buffer(matrix)]
    )
