"""Time fp32 prediction, end to end, against `transformers.pipeline` at its best batch size.

python -m benchmarks.predicting --data DIRECTORY
"""

import argparse
from pathlib import Path
from statistics import geometric_mean

from transformers import pipeline

from benchmarks.isolation import run_in_subprocess
from benchmarks.training import read_clock
from benchmarks.workloads import WORKLOADS
from workbench.training.fitting import retain_freed_memory
from workbench.training.pretrained import PretrainedLoader
from workbench.training.runner import TransformerRunner

# `transformers` 5 has no pipeline for extractive question answering.
ROW_COUNTS = {"claims": 256, "scandinavian": 1000, "imdb": 200, "wnut": 1000}
BATCH_SIZES = (1, 4, 16, 64)


def time_prediction(name: str, data: Path | None, batch_size: int | None) -> float:
    """Time `pipeline`, or workbench if `batch_size` is None, after a warm-up on other rows."""
    workload = WORKLOADS[name]
    task, rows, warmup_rows = workload.load_data(data)
    base = PretrainedLoader(workload.base)
    objective = workload.make_objective(base.load_tokenizer(workload.max_length), task)
    if workload.kind != "tagging":
        objective.windows = "never"  # `pipeline` truncates long texts
    model = base.load_model(objective)
    if batch_size is None:
        retain_freed_memory()
        predict = TransformerRunner(model, objective).predict
    else:
        is_tagging = workload.kind == "tagging"
        options = (
            {"aggregation_strategy": "first"} if is_tagging else {"top_k": None, "truncation": True}
        )
        pipeline_task = "token-classification" if is_tagging else "text-classification"
        baseline = pipeline(
            pipeline_task, model, tokenizer=objective.tokenizer.hf_tokenizer, device=model.device
        )

        def predict(examples: object) -> object:
            return baseline(examples.texts, batch_size=batch_size, **options)

    predict(warmup_rows.take(range(16)))
    timed_rows = rows.take(range(ROW_COUNTS[name]))
    start = read_clock()
    predict(timed_rows)
    return read_clock() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="see docs/performance.md; by default synthetic")
    data = parser.parse_args().data
    ratios = []
    for name, row_count in ROW_COUNTS.items():
        seconds = run_in_subprocess(time_prediction, name, data, None)
        baseline_seconds, size = min(
            (run_in_subprocess(time_prediction, name, data, size), size) for size in BATCH_SIZES
        )
        ratios.append(baseline_seconds / seconds)
        print(
            f"{name:13} workbench {row_count / seconds:,.0f} rows/s; "
            f"pipeline {row_count / baseline_seconds:,.0f} rows/s "
            f"at batch size {size}; {baseline_seconds / seconds:.2f}×",
            flush=True,
        )
    print(f"Geometric mean: {geometric_mean(ratios):.2f}×")


if __name__ == "__main__":
    main()
