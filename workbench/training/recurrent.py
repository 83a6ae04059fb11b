"""An LSTM backbone for `PooledNetwork`, and its word-level tokenizer."""

from collections.abc import Iterable
from contextlib import AbstractContextManager, nullcontext
from typing import Any
from unicodedata import normalize

import numpy as np
import torch
from tokenizers import Tokenizer, models, pre_tokenizers, trainers
from torch import Tensor, nn
from transformers import PreTrainedTokenizerFast

from workbench.training.learner import Inputs
from workbench.training.sequences import Integers, Sequences
from workbench.training.tokens import replace_surrogates

PAD_TOKEN = "[PAD]"
UNKNOWN_TOKEN = "[UNK]"
# With torch's default of 1, a few epochs would not overcome the random initialisation.
EMBEDDING_STD = 0.1


def train_word_tokenizer(texts: Iterable[str], vocab_size: int) -> PreTrainedTokenizerFast:
    """Train a word-level tokenizer of at most `vocab_size` entries on `texts`.

    Words that occur once map to the unknown token, so that its embedding is trained too.
    """
    tokenizer = Tokenizer(models.WordLevel(unk_token=UNKNOWN_TOKEN))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    trainer = trainers.WordLevelTrainer(
        vocab_size=vocab_size,
        min_frequency=2,
        special_tokens=[PAD_TOKEN, UNKNOWN_TOKEN],
        show_progress=False,
    )
    tokenizer.train_from_iterator(
        (normalize("NFC", replace_surrogates(text)) for text in texts), trainer
    )
    return PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, pad_token=PAD_TOKEN, unk_token=UNKNOWN_TOKEN
    )


class LstmBackbone(nn.Module):
    """A unidirectional or bidirectional LSTM that outputs a state for each token.

    Padding follows the text in both directions, so it affects no state that is read. Packed
    sequences would give the same result, but are several times slower on a CPU.
    """

    casts_weights = False
    replayable = False

    def __init__(self, vectors: Tensor, hidden_size: int, directions: int) -> None:
        super().__init__()
        self.embedding = nn.Embedding.from_pretrained(vectors, freeze=False)
        lstms = (nn.LSTM(vectors.shape[1], hidden_size) for _ in range(directions))
        self.directions = nn.ModuleList(lstms)

    @property
    def model(self) -> nn.Module:
        return self

    def activate(self, trained_ids: Integers | None = None) -> AbstractContextManager[None]:
        return nullcontext()

    def collate(self, sequences: Sequences) -> dict[str, Any]:
        sequence_indices = sequences.sequence_indices
        forward_positions = sequences.token_positions
        positions = np.stack(
            [forward_positions, sequences.lengths[sequence_indices] - 1 - forward_positions]
        )
        ids = np.zeros((2, sequences.lengths.max(), len(sequences)), np.int64)
        ids[[[0], [1]], positions, sequence_indices] = sequences.ids
        return {"ids": ids, "places": positions, "owners": sequence_indices}

    def compute_outputs(self, inputs: Inputs) -> Tensor:
        states = [
            lstm(self.embedding(ids))[0][positions, inputs["owners"]]
            for lstm, ids, positions in zip(
                self.directions, inputs["ids"], inputs["places"], strict=False
            )
        ]
        return torch.cat(states, 1).float()
