"""Time training against `transformers.Trainer`, with the same model, data, precision and steps.

python -m benchmarks.training --data DIRECTORY      on a CPU, in fp32, with pre-trained base models
python -m benchmarks.training --cuda [--data ...]   on a GPU, in bf16, with a random BERT-base
"""

import argparse
import tempfile
import time
from contextlib import nullcontext, redirect_stdout
from dataclasses import dataclass, replace
from io import StringIO
from pathlib import Path
from statistics import fmean, geometric_mean, stdev

import torch
from transformers import BertConfig, BertForMaskedLM, BertTokenizer, Trainer  # noqa: F401

from benchmarks import trainer
from benchmarks.isolation import run_in_subprocess
from benchmarks.workloads import WORKLOADS, Workload
from workbench.data.predictions import Predictions
from workbench.evaluation.metrics import get_primary_metric, score_rows
from workbench.training.device import get_default_device, use_fast_fp32_matmul
from workbench.training.fitting import Fitting, retain_freed_memory
from workbench.training.pretrained import PretrainedLoader
from workbench.training.runner import TransformerRunner
from workbench.training.settings import Settings

WORKBENCH = "workbench"
DEFAULT = "Trainer"
GROUPED = "grouped"
TUNED = "grouped+oneDNN"
CUDA_STEPS = 1000


@dataclass(frozen=True)
class TrainingResult:
    """One run's result. `flops` counts the encoder's forward and backward FLOPs without padding."""

    seconds: float
    score: float
    flops: float


class SilentReporter:
    def __getattr__(self, name: str) -> object:
        return lambda *arguments, **options: None


def read_clock() -> float:
    if get_default_device().type == "cuda":
        torch.cuda.synchronize()
    return time.perf_counter()


def time_training(
    implementation: str, workload: Workload, data: Path | None, precision: str, seed: int
) -> TrainingResult:
    """Train and score once. The time includes model loading and, for workbench, tokenising."""
    task, train, dev = workload.load_data(data)
    train = train.take(range(min(len(train), workload.steps * workload.batch_size)))
    settings = Settings(
        max_steps=workload.steps,
        batch_size=workload.batch_size,
        lr=workload.lr,
        precision=precision,
        cuda_graphs=True,
    )
    base = PretrainedLoader(workload.base)
    objective = workload.make_objective(base.load_tokenizer(workload.max_length), task)
    sequences = objective.encode(train)
    has_token_types = "token_type_ids" in objective.tokenizer.hf_tokenizer.model_input_names
    rows = (
        []
        if implementation == WORKBENCH
        else trainer.make_features(sequences, workload.kind, has_token_types)
    )
    torch.manual_seed(seed)
    if implementation in (WORKBENCH, TUNED):
        retain_freed_memory()

    with tempfile.TemporaryDirectory() as directory, redirect_stdout(StringIO()):
        start = read_clock()
        model = base.load_model(objective)
        if implementation == WORKBENCH:
            fitting = Fitting(SilentReporter(), Path(directory), seed=seed)
            TransformerRunner(model, objective).fit(objective.encode(train), settings, fitting)
        else:
            with use_fast_fp32_matmul() if implementation == TUNED else nullcontext():
                trainer.train_model(
                    model,
                    objective,
                    rows,
                    workload.kind,
                    settings,
                    seed,
                    Path(directory),
                    group_by_length=implementation != DEFAULT,
                )
        seconds = read_clock() - start

    predicted = TransformerRunner(model, objective).predict(dev)
    if workload.kind == "classification":
        predicted = Predictions(predicted, predicted == predicted.max(axis=1, keepdims=True))
    weight_count = sum(p.numel() for name, p in model.named_parameters() if ".layer." in name)
    token_count = sequences.lengths.mean() * workload.steps * workload.batch_size
    score = score_rows(task, dev, predicted).metrics[get_primary_metric(task)]
    return TrainingResult(seconds, score, 6 * weight_count * token_count)


def measure_matmul_rate(precision: str) -> float:
    """Return the peak FLOP/s of a large matrix multiplication."""
    size = 8192 if get_default_device().type == "cuda" else 2048
    dtype = torch.bfloat16 if precision == "bf16" else torch.float32
    matrix = torch.randn(size, size, dtype=dtype, device=get_default_device())
    times = []
    with use_fast_fp32_matmul():
        for _ in range(8):
            start = read_clock()
            matrix @ matrix
            times.append(read_clock() - start)
    return 2 * size**3 / min(times)


def write_random_bert(directory: Path, data: Path | None) -> None:
    texts = (
        [text] for workload in WORKLOADS.values() for text in workload.load_data(data)[1].texts
    )
    config = BertConfig()
    tokenizer = BertTokenizer().train_new_from_iterator(
        texts, config.vocab_size, show_progress=False
    )
    tokenizer.save_pretrained(directory)
    BertForMaskedLM(config).save_pretrained(directory)


def format_mean_and_stdev(values: list[float]) -> str:
    return f"{fmean(values):.3f}" + (f"±{stdev(values):.3f}" if len(values) > 1 else "")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="see docs/performance.md; by default synthetic")
    parser.add_argument("--cuda", action="store_true")
    parser.add_argument("--precision", choices=["fp32", "bf16"])
    parser.add_argument("--only", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument("--peers", nargs="*", choices=[DEFAULT, GROUPED, TUNED])
    parser.add_argument("--steps", type=int)
    parser.add_argument("--seeds", type=int, default=1)
    arguments = parser.parse_args()
    precision = arguments.precision or ("bf16" if arguments.cuda else "fp32")
    baselines = arguments.peers
    if baselines is None:
        baselines = [DEFAULT] if arguments.cuda else [DEFAULT, GROUPED]
    if arguments.cuda != (run_in_subprocess(get_default_device).type == "cuda"):
        parser.error("--cuda needs a GPU, and without it, set CUDA_VISIBLE_DEVICES= to hide any.")

    rate = run_in_subprocess(measure_matmul_rate, precision)
    print(f"{precision} matrix products: {rate / 1e9:,.0f} GFLOP/s")
    ratios: dict[str, list[float]] = {baseline: [] for baseline in baselines}
    with tempfile.TemporaryDirectory() as random_bert:
        if arguments.cuda:
            run_in_subprocess(write_random_bert, Path(random_bert), arguments.data)
        for name in arguments.only:
            workload = WORKLOADS[name]
            if arguments.cuda:
                workload = replace(workload, base=random_bert, steps=CUDA_STEPS, lr=Settings.lr)
            workload = replace(workload, steps=arguments.steps or workload.steps)
            for implementation in [WORKBENCH, *baselines]:
                results = [
                    run_in_subprocess(
                        time_training, implementation, workload, arguments.data, precision, seed
                    )
                    for seed in range(arguments.seeds)
                ]
                seconds = fmean(result.seconds for result in results)
                if implementation == WORKBENCH:
                    workbench_seconds = seconds
                    remark = f"{results[0].flops / seconds / rate:.0%} of that rate"
                else:
                    ratios[implementation].append(seconds / workbench_seconds)
                    remark = f"{seconds / workbench_seconds:.2f}×"
                scores = format_mean_and_stdev([result.score for result in results])
                print(
                    f"{name:13}{implementation:15}{seconds:7.2f} s  score {scores}  {remark}",
                    flush=True,
                )
    for baseline, speedups in ratios.items():
        print(f"Geometric mean over {baseline}: {geometric_mean(speedups):.2f}×")


if __name__ == "__main__":
    main()
