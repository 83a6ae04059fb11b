"""The training baseline: `transformers.Trainer` with its defaults and dynamic padding."""

from pathlib import Path

import numpy as np
import transformers

from workbench.training.objectives.objective import Objective
from workbench.training.sequences import IGNORE_INDEX, Sequences
from workbench.training.settings import Settings


def make_features(sequences: Sequences, kind: str, has_token_types: bool) -> list[dict]:
    """Convert `sequences` to `Trainer` rows with the same tokens and targets."""
    rows = []
    for index in range(len(sequences)):
        sequence = sequences.take(np.array([index]))
        row = {"input_ids": sequence.ids.tolist(), "attention_mask": [1] * len(sequence.ids)}
        if has_token_types:
            row["token_type_ids"] = sequence.types.tolist()
        if kind == "classification":
            row["labels"] = int(sequence.targets[0])
        elif kind == "tagging":
            labels = np.full(len(sequence.ids), IGNORE_INDEX)
            labels[sequence.read_positions] = sequence.targets
            row["labels"] = labels.tolist()
        elif kind == "qa":
            row["start_positions"], row["end_positions"] = sequence.targets.argmax(axis=0).tolist()
        rows.append(row)
    return rows


def train_model(
    model: transformers.PreTrainedModel,
    objective: Objective,
    rows: list[dict],
    kind: str,
    settings: Settings,
    seed: int,
    output_directory: Path,
    group_by_length: bool,
) -> None:
    collators = {
        "tagging": transformers.DataCollatorForTokenClassification,
        "text": transformers.DataCollatorForLanguageModeling,
    }
    arguments = transformers.TrainingArguments(
        output_directory,
        max_steps=settings.max_steps,
        per_device_train_batch_size=settings.batch_size,
        learning_rate=settings.lr,
        warmup_steps=settings.warmup,
        weight_decay=settings.weight_decay,
        bf16=settings.precision == "bf16",
        use_cpu=model.device.type == "cpu",
        train_sampling_strategy="group_by_length" if group_by_length else "random",
        seed=seed,
        save_strategy="no",
        disable_tqdm=True,
        report_to=[],
    )
    collator = collators.get(kind, transformers.DataCollatorWithPadding)(
        objective.tokenizer.hf_tokenizer
    )
    trainer = transformers.Trainer(model, arguments, collator, rows)
    trainer.remove_callback(transformers.PrinterCallback)
    trainer.train()
    vars(model).pop("forward", None)  # remove the autocast wrapper that `Trainer` added
    model.eval()
