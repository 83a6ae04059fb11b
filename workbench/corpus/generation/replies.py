"""Replies of a generation back end: their statuses, on-disk cache and cost estimate."""

import json
import os
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Literal, Self

from workbench.corpus.generation.options import GenerationConfig, GenerationRequest
from workbench.display import format_count

CACHE_FILE = "replies.jsonl"
ReplyStatus = Literal["ok", "truncated", "empty", "refused", "failed"]
_REFUSAL = re.compile(
    r"(?:(?:I['’]m|I am) (?:so |really )?sorry|I apologi[sz]e|sorry|unfortunately"
    r"|as an AI[^,]{0,40})?[,.]? ?(?:but )?"
    r"I(?: can['’]?t| cannot| won['’]t| will not|(?:['’]m| am) (?:unable|not able) to)"
    r" (?:help|assist|comply|fulfil|provide|create|generate|write|rewrite|produce|do that)",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Reply:
    """A model's reply. If `status` is "failed", `text` is the cause, and it is not cached."""

    text: str
    status: ReplyStatus
    prompt_tokens: int = 0
    reply_tokens: int = 0

    @property
    def usable(self) -> bool:
        return self.status in ("ok", "truncated")


def classify_reply(
    request: GenerationRequest,
    text: str,
    token_counts: tuple[int, int],
    *,
    truncated: bool,
    refused: bool,
) -> Reply:
    """Build a `Reply` with its status. `token_counts` is (prompt tokens, reply tokens)."""
    text = text.encode(errors="replace").decode().strip()
    # If the source text contains a refusal, a faithful rewrite may contain one too.
    if refused or (_REFUSAL.match(text) and not _REFUSAL.search(request.user)):
        return Reply(text, "refused", *token_counts)
    if not text:
        return Reply(text, "empty", *token_counts)
    return Reply(text, "truncated" if truncated else "ok", *token_counts)


class ReplyCache:
    """The replies received so far, each appended to a file on arrival, and their token usage.

    The budget applies to all of `requests`, including those that an earlier job answered.
    """

    def __init__(
        self, directory: Path, config: GenerationConfig, requests: Sequence[GenerationRequest]
    ) -> None:
        self._path = directory / CACHE_FILE
        self._config = config
        self.requests = {request.key: request for request in requests}
        blank_reply = Reply("The row's own text is empty.", "failed")
        self.replies = {request.key: blank_reply for request in requests if request.blank}
        self.has_successful_reply = False
        self.prompt_tokens = 0
        self.reply_tokens = 0
        if self._path.exists():
            with self._path.open("rb") as lines:
                for line in lines:
                    with suppress(ValueError):  # A killed job can leave a partial line.
                        stored = json.loads(line)
                        self._register(stored.pop("key"), Reply(**stored))

    @property
    def pending(self) -> list[GenerationRequest]:
        """The requests that have no reply yet."""
        return [request for key, request in self.requests.items() if key not in self.replies]

    def is_within_budget(self, requests: Sequence[GenerationRequest]) -> bool:
        """Return whether `requests` stay within the budget at their maximum token counts."""
        prompt_tokens = self.prompt_tokens + sum(request.token_bounds[0] for request in requests)
        reply_tokens = self.reply_tokens + sum(request.token_bounds[1] for request in requests)
        budget = self._config.budget
        token_budget = self._config.token_budget
        within_budget = (
            not budget or self._config.compute_cost(prompt_tokens, reply_tokens) <= budget
        )
        return within_budget and (not token_budget or prompt_tokens + reply_tokens <= token_budget)

    def add(self, request: GenerationRequest, reply: Reply) -> None:
        """Record `reply`, and sync it to disk unless it failed."""
        if reply.status != "failed":
            with self._path.open("a", encoding="utf-8") as file:
                file.write("\n" + json.dumps({"key": request.key, **asdict(reply)}))
                file.flush()
                os.fsync(file.fileno())
        self._register(request.key, reply)

    def _register(self, key: str, reply: Reply) -> None:
        self.has_successful_reply |= reply.status != "failed"
        if key in self.requests:
            self.replies[key] = reply
            self.prompt_tokens += reply.prompt_tokens
            self.reply_tokens += reply.reply_tokens


@dataclass(frozen=True)
class Estimate:
    """The estimated usage for requests without a reply. Costs are None if no price is set."""

    rows: int
    to_do: int
    prompt_tokens: int
    reply_tokens: int
    cost: float | None
    most_cost: float | None

    @classmethod
    def from_requests(
        cls, config: GenerationConfig, requests: Sequence[GenerationRequest], directory: Path
    ) -> Self:
        """Estimate the usage for those of `requests` that are not cached in `directory`."""
        pending = ReplyCache(directory, config, requests).pending
        prompt_tokens = sum(request.estimated_tokens[0] for request in pending)
        reply_tokens = sum(request.estimated_tokens[1] for request in pending)
        max_reply_tokens = sum(request.max_tokens for request in pending)
        has_prices = config.input_price or config.output_price
        cost = config.compute_cost(prompt_tokens, reply_tokens) if has_prices else None
        max_cost = config.compute_cost(prompt_tokens, max_reply_tokens) if has_prices else None
        return cls(len(requests), len(pending), prompt_tokens, reply_tokens, cost, max_cost)

    def __str__(self) -> str:
        work = (
            f"{format_count(self.to_do, 'request')} for {format_count(self.rows, 'row')}: about "
            f"{self.prompt_tokens:,} tokens in and {self.reply_tokens:,} out"
        )
        if self.cost is None:
            return f"{work}."
        return (
            f"{work}, at a cost of about {self.cost:,.4f} ({self.most_cost:,.4f} if all run long)."
        )
