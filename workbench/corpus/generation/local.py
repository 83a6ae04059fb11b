"""The generation back end for a local `transformers` model."""

from collections.abc import Callable, Sequence
from threading import Event
from typing import Any

import torch
from jinja2 import TemplateError

from jobs.errors import UserError
from workbench.corpus.generation.options import GenerationConfig, GenerationRequest
from workbench.corpus.generation.replies import Reply, ReplyCache, classify_reply
from workbench.training.device import (
    get_default_device,
    is_out_of_memory,
    resolve_dtype,
    use_fast_fp32_matmul,
)
from workbench.training.pretrained import PretrainedLoader
from workbench.training.tokens import replace_surrogates


def generate_replies(
    config: GenerationConfig, cache: ReplyCache, stop: Event, report_progress: Callable[[str], None]
) -> None:
    """Add a reply to `cache` for each pending request, within the budget or until `stop`.

    The batch size is halved when memory runs out.
    """
    generator = LocalGenerator(config, stop)
    batch_size = config.batch_size
    pending = cache.pending
    # Batch by length, except under a budget, where that would bias which rows get a reply.
    if not config.budget and not config.token_budget:
        pending.sort(key=lambda request: (-request.max_tokens, -len(request.user)))
    while pending and not stop.is_set():
        batch = pending[:batch_size]
        while batch and not cache.is_within_budget(batch):
            batch.pop()
        if not batch:
            return
        try:
            replies = generator.generate(batch)
        except (RuntimeError, MemoryError) as error:
            if len(batch) == 1 or not is_out_of_memory(error):
                raise
            batch_size = len(batch) // 2
            continue
        if stop.is_set():
            return
        for request, reply in zip(batch, replies, strict=True):
            cache.add(request, reply)
        del pending[: len(batch)]
        report_progress("generating")


class LocalGenerator:
    """A local model and its tokenizer, which generate replies in batches."""

    def __init__(self, config: GenerationConfig, stop: Event) -> None:
        pretrained = PretrainedLoader(
            config.model, dtype=resolve_dtype("auto", get_default_device())
        )
        self._config = config
        self._stop = stop
        self._tokenizer: Any = pretrained.load_tokenizer(0).hf_tokenizer
        self._model: Any = pretrained.load_generator()
        self._is_decoder_only = not self._model.config.is_encoder_decoder
        self._tokenizer.padding_side = "left" if self._is_decoder_only else "right"
        self._context_length = getattr(self._model.config, "max_position_embeddings", None) or 2**31
        eos_ids = self._model.generation_config.eos_token_id
        self._eos_ids = {
            *(eos_ids if isinstance(eos_ids, list) else [eos_ids]),
            self._tokenizer.eos_token_id,
        }

    def generate(self, requests: Sequence[GenerationRequest]) -> list[Reply]:
        """Generate a reply for each request. A prompt that exceeds the context length fails."""
        prompts = [self._encode_prompt(request) for request in requests]
        valid_rows = [row for row, ids in enumerate(prompts) if len(ids) < self._context_length]
        too_long = Reply(
            f"The prompt is over the model's {self._context_length:,} tokens.", "failed"
        )
        replies = [too_long] * len(requests)
        if not valid_rows:
            return replies
        limits = [
            min(requests[row].max_tokens, self._context_length - len(prompts[row]))
            for row in valid_rows
        ]
        # Split the batch if the longest prompt plus the longest reply would exceed the context.
        if (
            len(valid_rows) > 1
            and max(len(prompts[row]) for row in valid_rows) + max(limits) > self._context_length
        ):
            half = len(requests) // 2
            return self.generate(requests[:half]) + self.generate(requests[half:])
        torch.manual_seed(int(requests[0].key[:8], 16) + self._config.seed)
        generated = self._generate_ids([prompts[row] for row in valid_rows], limits)
        for row, limit, ids in zip(valid_rows, limits, generated, strict=True):
            end = next(
                (index for index, token_id in enumerate(ids[:limit]) if token_id in self._eos_ids),
                None,
            )
            text = self._tokenizer.decode(
                ids[: limit if end is None else end], skip_special_tokens=True
            )
            token_counts = len(prompts[row]), limit if end is None else end + 1
            replies[row] = classify_reply(
                requests[row], text, token_counts, truncated=end is None, refused=False
            )
        return replies

    def _encode_prompt(self, request: GenerationRequest) -> list[int]:
        tokenizer = self._tokenizer
        plain_prompt = replace_surrogates(
            "\n\n".join(message["content"] for message in request.messages)
        )
        if not tokenizer.chat_template:
            return list(
                tokenizer(f"{plain_prompt}\n\n" if self._is_decoder_only else plain_prompt)[
                    "input_ids"
                ]
            )
        try:
            text = tokenizer.apply_chat_template(
                request.messages, add_generation_prompt=True, tokenize=False, enable_thinking=False
            )
        except TemplateError as error:
            raise UserError(
                f"{self._config.model}: {error}. Write a template of your own."
            ) from None
        return list(tokenizer(replace_surrogates(text), add_special_tokens=False)["input_ids"])

    def _generate_ids(self, prompts: list[list[int]], limits: list[int]) -> list[list[int]]:
        """Return the generated token ids for each prompt, stopping each at its limit."""
        inputs = self._tokenizer.pad({"input_ids": prompts}, return_tensors="pt").to(
            self._model.device
        )
        start = inputs["input_ids"].shape[1] if self._is_decoder_only else 1
        max_lengths = torch.tensor(limits, device=self._model.device) + start
        temperature = self._config.temperature
        sampling: dict[str, Any] = {"do_sample": False}
        if temperature:
            sampling = {"do_sample": True, "temperature": temperature}
        with use_fast_fp32_matmul():
            ids = self._model.generate(
                **inputs,
                max_new_tokens=max(limits),
                stopping_criteria=[
                    lambda ids, *_, **__: (max_lengths <= ids.shape[1]) | self._stop.is_set()
                ],
                eos_token_id=[token_id for token_id in self._eos_ids if token_id is not None],
                pad_token_id=self._tokenizer.pad_token_id,
                **sampling,
            )
        return list(ids[:, start:].tolist())
