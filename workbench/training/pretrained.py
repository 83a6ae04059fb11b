"""Load `transformers` models and tokenizers, turning failures into `UserError`."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
import transformers
from safetensors import SafetensorError
from transformers import AutoConfig, AutoTokenizer, PreTrainedModel, PreTrainedTokenizerBase

from jobs.errors import UserError
from workbench.training.device import get_default_device
from workbench.training.objectives.objective import Objective
from workbench.training.tokens import TextTokenizer

DEFAULT_MAX_LENGTH = 512
# The architectures that each auto class supports.
_MODEL_MAPPINGS = {
    "AutoModelForCausalLM": transformers.MODEL_FOR_CAUSAL_LM_MAPPING,
    "AutoModelForMaskedLM": transformers.MODEL_FOR_MASKED_LM_MAPPING,
    "AutoModelForQuestionAnswering": transformers.MODEL_FOR_QUESTION_ANSWERING_MAPPING,
    "AutoModelForSeq2SeqLM": transformers.MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING,
    "AutoModelForSequenceClassification": transformers.MODEL_FOR_SEQUENCE_CLASSIFICATION_MAPPING,
    "AutoModelForTokenClassification": transformers.MODEL_FOR_TOKEN_CLASSIFICATION_MAPPING,
}

# By default, transformers asks the hub to convert any model that has no safetensors file.
os.environ.setdefault("DISABLE_SAFETENSORS_CONVERSION", "1")
transformers.logging.set_verbosity_error()
transformers.logging.disable_progress_bar()


@dataclass
class PretrainedLoader:
    """A pre-trained model's hub id or directory. The hub is contacted only on a cache miss."""

    source: str
    trust_remote_code: bool = False
    dtype: torch.dtype = torch.float32

    @cached_property
    def config(self) -> Any:
        return self._load(
            lambda load_options: AutoConfig.from_pretrained(self.source, **load_options)
        )

    @property
    def is_masked(self) -> bool:
        """Whether the architecture supports masked language modelling."""
        return type(self.config) in transformers.MODEL_FOR_MASKED_LM_MAPPING

    def load_tokenizer(self, max_length: int) -> TextTokenizer:
        """Load the tokenizer. A `max_length` of 0 means the model's limit, but at most 512.

        Raises:
            UserError: If `max_length` exceeds the model's limit.
        """
        model_limit = getattr(self.config, "max_position_embeddings", -1)
        if "roberta" in self.config.model_type or self.config.model_type in ("camembert", "mpnet"):
            model_limit -= self.config.pad_token_id + 1
        if 0 < model_limit < max_length:
            raise UserError(
                f"max_length is {max_length}, and {self.source} reads {model_limit} at most."
            )
        tokenizer = self._load(self._load_fast_tokenizer)
        if tokenizer.pad_token is None:
            tokenizer.pad_token = tokenizer.eos_token
        default_length = (
            min(model_limit, DEFAULT_MAX_LENGTH) if model_limit > 0 else DEFAULT_MAX_LENGTH
        )
        tokenizer.model_max_length = max_length or default_length
        tokenizer.truncation_side = "right"
        return TextTokenizer(tokenizer, max_length or default_length)

    def load_model(
        self, objective: Objective, note: Callable[[str], None] = print
    ) -> PreTrainedModel:
        """Load the model with the head of `objective`, on the default device.

        `note` is called with a message if a language-modelling head has no pre-trained weights.

        Raises:
            UserError: If the architecture does not support `objective`.
        """
        auto_class = getattr(transformers, objective.auto_class)
        has_remote_code = objective.auto_class in getattr(self.config, "auto_map", {})
        if type(self.config) not in _MODEL_MAPPINGS[objective.auto_class] and not has_remote_code:
            model_type = self.config.model_type
            raise UserError(
                f"{self.source} is a {model_type} model, which cannot do {objective.title}."
            )
        self.config.update(
            {
                **objective.get_config_overrides(),
                "pad_token_id": objective.tokenizer.hf_tokenizer.pad_token_id,
            }
        )
        model, new_weights = self._load_weights(auto_class)
        if new_weights and model.get_output_embeddings() is not None:
            note(f"{self.source} has no language-modelling head, so one is randomly initialised.")
        return move_to_default_device(model)

    def load_backbone(self) -> PreTrainedModel:
        """Load the encoder without a head. It outputs a hidden state for each token."""
        if self.config.is_encoder_decoder:
            raise UserError(f"{self.source} has a decoder too. Give an encoder, such as BERT.")
        model, _ = self._load_weights(transformers.AutoModel)
        if getattr(model, "pooler", None) is not None:
            model.pooler = None
        return move_to_default_device(model)

    def load_generator(self) -> PreTrainedModel:
        """Load a causal or encoder-decoder model for text generation."""
        auto_class: Any = transformers.AutoModelForCausalLM
        if self.config.is_encoder_decoder:
            auto_class = transformers.AutoModelForSeq2SeqLM
        if type(self.config) not in _MODEL_MAPPINGS[auto_class.__name__] or (
            self.is_masked and not self.config.is_encoder_decoder
        ):
            raise UserError(
                f"{self.source} is a {self.config.model_type} model, which cannot generate text."
            )
        return move_to_default_device(self._load_weights(auto_class)[0])

    def _load_weights(self, auto_class: Any) -> tuple[Any, list[str]]:
        """Return the model, and the names of the head's randomly initialised weights."""
        options = {"config": self.config, "dtype": self.dtype, "ignore_mismatched_sizes": True}
        model, loading_info = self._load(
            lambda load_options: auto_class.from_pretrained(
                self.source, output_loading_info=True, **options, **load_options
            )
        )
        new_weights = [
            *loading_info["missing_keys"],
            *(name for name, *_ in loading_info["mismatched_keys"]),
        ]
        backbone_prefix = "" if model.base_model is model else f"{model.base_model_prefix}."
        if missing := [
            name
            for name in new_weights
            if name.startswith(backbone_prefix) and "pooler" not in name
        ]:
            raise UserError(f"{self.source} lacks weights that its config names: {min(missing)}.")
        return model, new_weights

    def _load_fast_tokenizer(self, load_options: dict[str, Any]) -> PreTrainedTokenizerBase:
        tokenizer: PreTrainedTokenizerBase = AutoTokenizer.from_pretrained(
            self.source, **load_options
        )
        # A tokenizer whose files are missing still loads, but has only its special tokens.
        if not tokenizer.is_fast or len(tokenizer) <= len(tokenizer.all_special_ids) + 1:
            raise OSError("it has no tokenizer that the `tokenizers` library can run")
        return tokenizer

    def _load[T](self, load: Callable[[dict[str, Any]], T]) -> T:
        """Call `load` with `from_pretrained` options: first offline, then online."""
        load_options = {"trust_remote_code": self.trust_remote_code}
        try:
            try:
                return load(load_options | {"local_files_only": True})
            except OSError, ValueError:
                return load(load_options)
        except (OSError, ValueError, SafetensorError) as error:
            if "trust_remote_code" in str(error):
                raise UserError(
                    f"{self.source} needs code from its own repository. "
                    "If you trust that, add --set trust_remote_code=true."
                ) from None
            cause = " ".join(str(error).split())[:300]
            raise UserError(f"Cannot load {self.source}: {cause}") from None


def move_to_default_device(model: Any) -> PreTrainedModel:
    """Move `model` to the default device, in evaluation mode."""
    moved: PreTrainedModel = model.to(get_default_device()).eval()
    return moved
