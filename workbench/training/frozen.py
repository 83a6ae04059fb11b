"""Embed sequences with a frozen transformer."""

import math

import torch
from torch import Tensor, nn
from transformers import PreTrainedModel, PreTrainedTokenizerBase

from workbench.training.learner import Inputs
from workbench.training.network import Network
from workbench.training.pretrained import PretrainedLoader


def load_lower_layers(pretrained: PretrainedLoader, layer_count: int | None) -> PreTrainedModel:
    """Load the backbone with only its lowest `layer_count` layers, by default half of them."""
    config = pretrained.config
    config.num_hidden_layers = min(
        layer_count or math.ceil(config.num_hidden_layers / 2), config.num_hidden_layers
    )
    if getattr(config, "layer_types", None):
        config.layer_types = config.layer_types[: config.num_hidden_layers]
    config.use_cache = False
    return pretrained.load_backbone()


class FrozenNetwork(Network):
    """A network that outputs the concatenated mean hidden states of evenly spaced layers."""

    def __init__(
        self,
        model: PreTrainedModel,
        tokenizer: PreTrainedTokenizerBase,
        pooled_layer_count: int = 8,
    ) -> None:
        tokenizer.padding_side = "right"  # Left padding would shift the token positions.
        super().__init__(model, tokenizer)
        self._pooled_layer_count = pooled_layer_count

    def compute_outputs(self, inputs: Inputs) -> Tensor:
        attention_mask = inputs["real"]
        _, *layers = self.call_model(
            inputs, attention_mask=attention_mask, output_hidden_states=True
        ).hidden_states
        token_weights = (attention_mask / attention_mask.sum(1, keepdim=True))[:, None]
        pooled_layers = layers[:: -math.ceil(len(layers) / self._pooled_layer_count)]
        # Without normalisation, a few tokens, such as a causal model's first, dominate the mean.
        means = [
            token_weights @ nn.functional.layer_norm(states, states.shape[-1:])
            for states in pooled_layers
        ]
        return torch.cat(means, 2)[:, 0]
