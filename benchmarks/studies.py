"""Time an encoder study against a `Trainer` loop, scheduling overhead, and opening Compare.

python -m benchmarks.studies CLAIMS.jsonl [encoder] [scheduling] [opening]
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import fmean

from benchmarks.app import WORKBENCH
from benchmarks.terminal import Terminal
from workbench import Workspace

BASE_MODEL = "sentence-transformers/all-MiniLM-L6-v2"
ENCODER_RECIPE = f"""
protocol.seeds = [0, 1]
[arms.encoder.train]
model = "encoder"
base = "{BASE_MODEL}"
epochs = 1
lr = 1e-4
precision = "fp32"
"""
NGRAM_RECIPE = (
    f"protocol = {{folds = 10, seeds = {list(range(20))}}}\narms.ngram.train.model = 'ngram'"
)
BASELINE_SCRIPT = f"""
import json, sys, tempfile
import transformers as tr
from sklearn.model_selection import StratifiedKFold

rows = [json.loads(line) for line in open(sys.argv[1])]
names = sorted({{row["label"] for row in rows}})
labels = [names.index(row["label"]) for row in rows]
tokenizer = tr.AutoTokenizer.from_pretrained("{BASE_MODEL}")
data = [{{**tokenizer(r["claim"], truncation=True), "labels": n}} for r, n in zip(rows, labels)]
scores = []
for fitted, scored in StratifiedKFold(5, shuffle=True, random_state=0).split(labels, labels):
    for seed in (0, 1):
        tr.set_seed(seed)
        model_class = tr.AutoModelForSequenceClassification
        model = model_class.from_pretrained("{BASE_MODEL}", num_labels=len(names))
        arguments = tr.TrainingArguments(
            tempfile.gettempdir(), num_train_epochs=1, learning_rate=1e-4, warmup_steps=0.06,
            per_device_train_batch_size=32, per_device_eval_batch_size=32, seed=seed,
            save_strategy="no", disable_tqdm=True, report_to=[],
        )
        collator = tr.DataCollatorWithPadding(tokenizer)
        trainer = tr.Trainer(model, arguments, collator, [data[n] for n in fitted])
        trainer.train()
        output = trainer.predict([data[n] for n in scored])
        scores.append(float((output.predictions.argmax(1) == output.label_ids).mean()))
print(json.dumps(scores))
"""


def time_study(workspace: Workspace, name: str, text: str) -> tuple[float, dict]:
    recipe = workspace.root / f"{name}.toml"
    recipe.write_text(f"datasets = ['claims']\n{text}")
    start = time.perf_counter()
    command = [WORKBENCH, "-w", workspace.root, "study", "run", recipe, "--json"]
    report = json.loads(subprocess.run(command, check=True, capture_output=True).stdout)
    return time.perf_counter() - start, report


def benchmark_encoder(workspace: Workspace, claims: Path) -> None:
    seconds, report = time_study(workspace, "encoder", ENCODER_RECIPE)
    start = time.perf_counter()
    script = subprocess.run(
        [sys.executable, "-c", BASELINE_SCRIPT, claims], check=True, capture_output=True
    )
    baseline_seconds = time.perf_counter() - start
    scores = json.loads(script.stdout.splitlines()[-1])
    print(
        f"5 folds × 2 seeds: workbench {seconds:.0f} s, accuracy {report['arms'][0]['mean']:.3f}; "
        f"Trainer {baseline_seconds:.0f} s, accuracy {fmean(scores):.3f}; "
        f"{baseline_seconds / seconds:.2f}×"
    )


def benchmark_scheduling(workspace: Workspace, claims: Path) -> None:
    """Measure overhead as all slot time outside fits: planning, queueing and reporting."""
    wall_seconds, report = time_study(workspace, "ngrams", NGRAM_RECIPE)
    jobs = [job for job in workspace.jobs() if job.payload.get("study") == "ngrams"]
    slots = max(sum(j.started <= job.started < j.ended for j in jobs) for job in jobs)
    fit_seconds = report["datasets"][0]["seconds"]
    print(
        f"{len(jobs)} ngram fits, {slots} at a time: {wall_seconds:.1f} s in all, "
        f"{fit_seconds:.1f} s fitting; "
        f"{(wall_seconds * slots - fit_seconds) / len(jobs) * 1000:.0f} ms overhead per fit"
    )


def benchmark_opening(workspace: Workspace, claims: Path, run_count: int = 500) -> None:
    for number in range(run_count):
        workspace.import_run(claims, "claims", f"run-{number}")
    with Terminal([WORKBENCH, "-w", workspace.root]) as terminal:
        terminal.wait_for("claims/train")
        terminal.read_for(2)
        start = time.perf_counter()
        terminal.send("C")
        print(
            f"Compare lists {run_count} runs in {terminal.wait_for_output('run-499') - start:.2f} s"
        )


def main() -> None:
    parts = {
        "encoder": benchmark_encoder,
        "scheduling": benchmark_scheduling,
        "opening": benchmark_opening,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("claims", type=Path, help="JSON Lines with a claim and a label")
    parser.add_argument("parts", nargs="*", help=f"by default all of: {', '.join(parts)}")
    arguments = parser.parse_args()
    for name in arguments.parts or parts:
        with tempfile.TemporaryDirectory() as directory:
            workspace = Workspace.open(directory)
            workspace.import_data(arguments.claims, "claims")
            parts[name](workspace, arguments.claims)


if __name__ == "__main__":
    main()
