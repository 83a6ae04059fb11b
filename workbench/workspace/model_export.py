"""Export a run's model, with a model card, to a directory that is usable on its own."""

import json
import os
import re
import shutil
from pathlib import Path
from typing import TYPE_CHECKING

from jobs.outputs import write_directory
from workbench.models.decisions import LabelCounts
from workbench.workspace.run import Run
from workbench.workspace.score_reports import qualify_scores

if TYPE_CHECKING:
    from workbench.workspace.base import BaseWorkspace

# For each task: its pipeline tag, its `transformers` class, and how to interpret its outputs.
HUB_TASKS = {
    "classification": (
        "text-classification",
        "AutoModelForSequenceClassification",
        "A softmax of the logits gives the probabilities of `config.id2label`.",
    ),
    "tagging": (
        "token-classification",
        "AutoModelForTokenClassification",
        "Each word's BIO tag is on its first token. A punctuation mark counts as a word.",
    ),
    "qa": (
        "question-answering",
        "AutoModelForQuestionAnswering",
        "The answer is up to 30 tokens of context whose start and end logits sum highest.",
    ),
    "text": ("fill-mask", "AutoModelForMaskedLM", "The logits rank the tokens for each position."),
}


def export_run(
    workspace: "BaseWorkspace", run: Run, output_directory: Path, *, overwrite: bool = False
) -> None:
    """Copy the run's model to `output_directory`, and add its model card as `README.md`."""
    run.check_has_model()
    with write_directory(
        output_directory, workspace.root, "model", overwrite=overwrite
    ) as temporary_path:
        source = run.directory.path / "model"
        shutil.copytree(source, temporary_path, copy_function=shutil.copyfile, dirs_exist_ok=True)
        (temporary_path / "README.md").write_text(
            build_model_card(workspace, run), encoding="utf-8"
        )


def build_model_card(workspace: "BaseWorkspace", run: Run) -> str:
    """Return the run's model card, in Markdown."""
    spec = run.spec
    manifest = spec.dataset.layout
    options = dict(spec.config)
    is_transformer = spec.can_be_base
    header = {"library_name": "transformers", "pipeline_tag": HUB_TASKS[spec.task.kind][0]}
    for path in filter(os.path.isabs, [*spec.base_models, options.get("base", "")]):
        # A model card may be published, so it must not reveal local paths.
        for key in options.keys() & {"base", "second_base", "members"}:
            options[key] = options[key].replace(path, Path(path).name)
    if "/" in options.get("base", "") and options.get("size", "pretrained") == "pretrained":
        header["base_model"] = options["base"]
    front_matter = [f"{key}: {json.dumps(value)}" for key, value in header.items()]
    lines = ["---", *front_matter, "---", ""] if is_transformer else []
    lines += [
        f"# {_format_code_span(run.name)}",
        "",
        f"{_format_code_span(spec.model)}, fitted with workbench on "
        f"{_format_code_span('+'.join(spec.train))} of "
        f"{_format_code_span(manifest.name)} (from {_format_code_span(manifest.origin)}), "
        f"with {spec.dataset.version:,} "
        f"entries of its correction log and seed {spec.seed}.",
        "The licences of the data and of any base model apply to it.",
    ]
    if spec.task.labels:
        lines += ["", "Labels: " + ", ".join(map(_format_code_span, spec.task.labels)) + "."]
    if is_transformer:
        lines += ["", "## Use", "", *_build_usage_section(run)]
    if scores := _build_scores_section(workspace, run):
        lines += ["", "## Scores", "", *scores]
    libraries = (run.job.result or {}).get("libraries", {})
    training_json = json.dumps(
        {"options": options, "libraries": libraries}, indent=2, ensure_ascii=False
    )
    return "\n".join([*lines, "", "## Training", "", "```json", training_json, "```", ""])


def _build_usage_section(run: Run) -> list[str]:
    task = run.spec.task
    _, auto_class, output_notes = HUB_TASKS[task.kind]
    texts = '"A text", "Its pair"' if task.paired else '"A text"'
    if task.kind == "qa":
        texts = '"A question?", "Its context"'
    if task.multi_label:
        exclusive_labels = LabelCounts.load(run.directory.path / "model").find_exclusive_labels()
        names = ", ".join(map(_format_code_span, task.decode_label_set(exclusive_labels))) or "none"
        output_notes = (
            "A sigmoid of the logits gives the probabilities of `config.id2label`. workbench takes "
            f"the likeliest label and any above 0.5. Labels that never go with others: {names}."
        )
    if getattr(run.spec.options, "has_preprocessing", False):
        output_notes += " It was trained on prepared text: see the options below."
    if run.spec.config.get("fpr"):
        output_notes += (
            " `threshold.json` has the probability above which the positive label is chosen."
        )
    return [
        "```python",
        f"from transformers import {auto_class}, AutoTokenizer",
        "",
        'tokenizer = AutoTokenizer.from_pretrained(".")',
        f'model = {auto_class}.from_pretrained(".")',
        f'outputs = model(**tokenizer({texts}, truncation=True, return_tensors="pt"))',
        "```",
        "",
        f"{output_notes} Give it text in Unicode's NFC form.",
    ]


def _build_scores_section(workspace: "BaseWorkspace", run: Run) -> list[str]:
    name = run.spec.dataset.layout.name
    splits = workspace.dataset(name).splits.values() if workspace.find_manifest(name) else ()
    lines = []
    for split in splits:
        if not run.needs_folds(split) and (scores := run.score_stored_predictions(split)):
            metrics = ", ".join(f"`{name}` {value:.4f}" for name, value in scores.metrics.items())
            lines.append(f"- {_format_code_span(split.name)}, {scores.rows:,} rows: {metrics}")
            lines += [f"  - {line}" for line in qualify_scores(run, scores)]
    return lines


def _format_code_span(text: str) -> str:
    """Quote user text as a Markdown code span, so that none of it is interpreted as markup."""
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    padding = " " if len(fence) > 1 else ""
    return f"{fence}{padding}{' '.join(text.split())}{padding}{fence}"
