"""Create a randomly initialised RoBERTa model, and train a tokenizer for it."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from tokenizers import normalizers
from transformers import (
    PreTrainedTokenizerFast,
    RobertaConfig,
    RobertaForMaskedLM,
    RobertaTokenizer,
)

from jobs.files import atomic
from workbench.training.tokens import TextTokenizer

# The layer count and hidden size of each model size. "base" is RoBERTa-base.
MODEL_SIZES = {
    "tiny": (2, 128),
    "mini": (4, 256),
    "small": (4, 512),
    "medium": (8, 512),
    "base": (12, 768),
}
SPECIAL_TOKENS = ("<s>", "<pad>", "</s>", "<unk>", "<mask>")
HEAD_SIZE = 64
MIN_POSITION_COUNT = 512


def train_tokenizer(directory: Path, texts: Iterable[str], vocab_size: int, lowercase: bool) -> str:
    """Train a byte-level BPE tokenizer under `directory`, and return its path.

    It has no unknown tokens. An existing tokenizer is reused, so that a resumed run keeps its own.
    """
    path = directory / "tokenizer"
    if not path.exists():
        untrained = RobertaTokenizer(
            {token: token_id for token_id, token in enumerate(SPECIAL_TOKENS)}, []
        )
        tokenizer: Any = untrained.train_new_from_iterator(
            ([text.lower() if lowercase else text] for text in texts),
            vocab_size,
            min_frequency=2,
            show_progress=False,
        )
        if lowercase:
            # RoBERTa's own class would drop the normaliser when it is loaded.
            backend = tokenizer.backend_tokenizer
            special_tokens = tokenizer.special_tokens_map
            backend.normalizer = normalizers.Lowercase()
            tokenizer = PreTrainedTokenizerFast(tokenizer_object=backend, **special_tokens)
        with atomic(path) as temporary_path:
            tokenizer.save_pretrained(temporary_path)
            RobertaConfig(max_position_embeddings=MIN_POSITION_COUNT + 2).save_pretrained(
                temporary_path
            )
    return str(path)


def create_model(size: str, text_tokenizer: TextTokenizer) -> RobertaForMaskedLM:
    """Create a randomly initialised masked language model. `size` is a key of `MODEL_SIZES`."""
    layer_count, hidden_size = MODEL_SIZES[size]
    tokenizer = text_tokenizer.hf_tokenizer
    config = RobertaConfig(
        vocab_size=len(tokenizer),
        hidden_size=hidden_size,
        num_hidden_layers=layer_count,
        num_attention_heads=hidden_size // HEAD_SIZE,
        intermediate_size=4 * hidden_size,
        max_position_embeddings=max(MIN_POSITION_COUNT, text_tokenizer.max_length)
        + tokenizer.pad_token_id
        + 1,
        type_vocab_size=2 if "token_type_ids" in tokenizer.model_input_names else 1,
        layer_norm_eps=1e-5,
        pad_token_id=tokenizer.pad_token_id,
    )
    return RobertaForMaskedLM(config)
