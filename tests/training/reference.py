"""Reference loss and gradients from `transformers`, one unpadded sequence at a time."""

import numpy as np
import torch

from workbench.training.sequences import IGNORE_INDEX


def compute_reference_loss(transformer, sequences, kind):
    model = transformer.model
    total = 0
    has_token_types = (
        "token_type_ids" in transformer.objective.tokenizer.hf_tokenizer.model_input_names
    )
    for index in range(len(sequences)):
        sequence = sequences.take(np.array([index]))
        inputs = {"input_ids": sequence.ids} | (
            {"token_type_ids": sequence.types} if has_token_types else {}
        )
        if kind == "qa":
            inputs["start_positions"], inputs["end_positions"] = sequence.targets.argmax(axis=0)
        elif kind in ("tagging", "mlm"):
            inputs["labels"] = np.full(len(sequence.ids), IGNORE_INDEX)
            inputs["labels"][sequence.read_positions] = sequence.targets
        else:
            inputs["labels"] = sequence.targets[0]
        tensors = {k: torch.tensor(v, device=model.device)[None].long() for k, v in inputs.items()}
        if kind == "multi":
            tensors["labels"] = tensors["labels"].float()
        if term_count := transformer.objective.count_loss_terms(sequence):
            total += model(**tensors).loss * term_count
    return total / transformer.objective.count_loss_terms(sequences)


def compute_gradient(model, loss):
    gradients = torch.autograd.grad(loss, list(model.parameters()), materialize_grads=True)
    return torch.cat([gradient.flatten().float() for gradient in gradients])


def flatten_weights(model):
    return torch.cat([parameter.detach().flatten().cpu() for parameter in model.parameters()])
