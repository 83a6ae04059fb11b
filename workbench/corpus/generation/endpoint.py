"""The generation back end for an OpenAI-compatible server."""

import asyncio
import os
import random
import time
from collections.abc import Callable
from contextlib import suppress
from email.utils import parsedate_to_datetime
from threading import Event
from typing import Any
from urllib.parse import urlsplit

import httpx

from jobs.errors import UserError
from workbench.corpus.generation.options import GenerationConfig, GenerationRequest
from workbench.corpus.generation.replies import Reply, ReplyCache, classify_reply
from workbench.display import format_duration

DEFAULT_KEY_VARIABLE = "WORKBENCH_API_KEY"
OPENAI_KEY_VARIABLE = "OPENAI_API_KEY"
OPENAI_HOST = "api.openai.com"
MAX_ATTEMPTS = 7
INITIAL_BACKOFF_SECONDS = 0.5
MAX_BACKOFF_SECONDS = 3600
TIMEOUT = httpx.Timeout(600, connect=10)
POLL_SECONDS = 0.2
RETRYABLE_STATUS_CODES = {408, 409, 429, 500, 502, 503, 504, 529}
# Status codes that one row can cause, for example with a prompt that is too long.
ROW_ERROR_STATUS_CODES = {400, 413, 422}


def generate_replies(
    config: GenerationConfig, cache: ReplyCache, stop: Event, report_progress: Callable[[str], None]
) -> None:
    """Add a reply to `cache` for each pending request, within the budget or until `stop`."""
    asyncio.run(EndpointClient(config, cache, stop, report_progress).generate_replies())


class EndpointClient:
    """A chat completions client with concurrency, rate limiting and retries."""

    def __init__(
        self,
        config: GenerationConfig,
        cache: ReplyCache,
        stop: Event,
        report_progress: Callable[[str], None],
    ) -> None:
        self._config = config
        self._cache = cache
        self._stop = stop
        self._report_progress = report_progress
        self._url = (
            config.endpoint.rstrip("/").removesuffix("/chat/completions") + "/chat/completions"
        )
        self._is_openai = urlsplit(self._url).hostname == OPENAI_HOST
        # OpenAI's key is sent to another host only if `key_env` names it.
        default_variable = (
            OPENAI_KEY_VARIABLE
            if self._is_openai and OPENAI_KEY_VARIABLE in os.environ
            else DEFAULT_KEY_VARIABLE
        )
        self._key_variable = config.key_env or default_variable
        self._key = os.environ.get(self._key_variable, "").strip()
        if (config.key_env and not self._key) or not (
            self._key.isascii() and self._key.isprintable()
        ):
            raise UserError(
                f"The variable {self._key_variable} holds no key. Export it, and try again."
            )
        self._next_start = 0.0
        self._has_answered = False
        self._failure: UserError | None = None

    async def generate_replies(self) -> None:
        """Send the pending requests, one at a time until the first has been answered.

        After a failure, requests in flight are awaited before the error is raised.
        """
        headers = {"Authorization": f"Bearer {self._key}"} if self._key else {}
        limits = httpx.Limits(max_connections=self._config.concurrency)
        running: dict[asyncio.Task[None], GenerationRequest] = {}

        async def wait_for_any() -> None:
            done, _ = await asyncio.wait(running, return_when=asyncio.FIRST_COMPLETED)
            for task in done:
                del running[task]
                task.result()
            self._report_progress("generating")

        async with httpx.AsyncClient(headers=headers, timeout=TIMEOUT, limits=limits) as client:
            for request in self._cache.pending:
                while running and not self._can_run_together([*running.values(), request]):
                    await wait_for_any()
                if self._should_stop or not self._cache.is_within_budget([request]):
                    break
                running[asyncio.create_task(self._process_request(client, request))] = request
            while running:
                await wait_for_any()
        if self._failure:
            raise self._failure

    @property
    def _should_stop(self) -> bool:
        return self._stop.is_set() or self._failure is not None

    def _can_run_together(self, requests: list[GenerationRequest]) -> bool:
        within_concurrency = self._has_answered and len(requests) <= self._config.concurrency
        return within_concurrency and self._cache.is_within_budget(requests)

    async def _process_request(self, client: httpx.AsyncClient, request: GenerationRequest) -> None:
        try:
            if reply := await self._send_with_retries(client, request):
                self._cache.add(request, reply)
                self._has_answered = True
        except UserError as error:
            self._failure = self._failure or error

    async def _send_with_retries(
        self, client: httpx.AsyncClient, request: GenerationRequest
    ) -> Reply | None:
        """Send `request`, retrying with exponential backoff. Return None if stopped."""
        config = self._config
        body = {
            "model": config.model,
            "messages": request.messages,
            "temperature": config.temperature,
        }
        body["max_completion_tokens" if self._is_openai else "max_tokens"] = request.max_tokens
        for attempt in range(MAX_ATTEMPTS):
            if not await self._wait_for_rate_limit():
                return None
            delay = INITIAL_BACKOFF_SECONDS * 2**attempt * random.uniform(1, 1.5)
            try:
                response = await client.post(self._url, json=body)
            except (httpx.HTTPError, httpx.InvalidURL) as error:
                detail = self._format_excerpt(error) or type(error).__name__
                cause = f"Cannot reach {config.endpoint}: {detail}."
                if not self._has_answered and not isinstance(
                    error, httpx.ReadError | httpx.RemoteProtocolError
                ):
                    break
            else:
                if (
                    response.status_code not in RETRYABLE_STATUS_CODES
                    or "insufficient_quota" in response.text
                ):
                    return self._parse_response(request, response)
                cause = self._describe_http_error(response)
                delay = _parse_retry_after(response, delay)
            if delay > MAX_BACKOFF_SECONDS:
                raise UserError(f"{cause} It asks for a pause of {delay / 3600:.1f} hours.")
            print(f"{cause} Trying again in {format_duration(delay)}.")
            self._report_progress(f"waiting {format_duration(delay)} for the server")
            # Delay all requests, because the server's rate limit applies to all of them.
            self._next_start = max(self._next_start, time.monotonic() + delay)
        raise UserError(cause)

    async def _wait_for_rate_limit(self) -> bool:
        """Wait for the rate limit and any backoff. Return False if stopped."""
        while (remaining := self._next_start - time.monotonic()) > 0 and not self._should_stop:
            await asyncio.sleep(min(remaining, POLL_SECONDS))
        if self._config.rate:
            self._next_start = time.monotonic() + 60 / self._config.rate
        return not self._should_stop

    def _parse_response(self, request: GenerationRequest, response: httpx.Response) -> Reply:
        if response.status_code in ROW_ERROR_STATUS_CODES:
            if "content_filter" in response.text or "content_policy" in response.text:
                return Reply("", "refused")
            if self._cache.has_successful_reply:
                return Reply(self._describe_http_error(response), "failed")
        if not response.is_success:
            raise UserError(self._describe_http_error(response))
        try:
            completion: Any = response.json()
            choice = completion["choices"][0]
            usage = completion.get("usage") or {}
            message = choice["message"]
            finish_reason = choice.get("finish_reason")
            text = self._redact_key(message.get("content") or message.get("refusal") or "")
            token_counts = (
                int(usage.get("prompt_tokens") or request.estimated_tokens[0]),
                int(usage.get("completion_tokens") or len(text.encode(errors="replace")) // 3),
            )
        except ValueError, LookupError, TypeError, AttributeError:
            detail = self._format_excerpt(response.text)
            raise UserError(f"{self._url} gave no chat completion, but: {detail}") from None
        refused = bool(message.get("refusal")) or finish_reason == "content_filter"
        return classify_reply(
            request, text, token_counts, truncated=finish_reason == "length", refused=refused
        )

    def _describe_http_error(self, response: httpx.Response) -> str:
        detail = response.text
        with suppress(ValueError, LookupError, TypeError):
            detail = response.json()["error"]["message"]
        excerpt = self._format_excerpt(detail).rstrip(".")
        cause = f"{self._url} answered HTTP {response.status_code}: {excerpt}."
        if response.status_code not in (401, 403):
            return cause
        if self._key:
            return f"The key in {self._key_variable} was refused. {cause}"
        return f"A key is needed: set {self._key_variable}, or name another with --key-env. {cause}"

    def _format_excerpt(self, value: object) -> str:
        """Return `value` as one short line without the API key."""
        return " ".join(self._redact_key(str(value)).split())[:200]

    def _redact_key(self, text: str) -> str:
        """Remove the API key, which servers echo when they reject it.

        A short placeholder such as "none" is not a secret, and is left as it is.
        """
        return text.replace(self._key, "[key]") if len(self._key) >= 8 else text


def _parse_retry_after(response: httpx.Response, default: float) -> float:
    """Return the Retry-After header, given in seconds or as a date, or else `default`."""
    value = response.headers.get("Retry-After", "")
    with suppress(ValueError):
        return max(0.0, float(value))
    with suppress(ValueError):
        return max(0.0, parsedate_to_datetime(value).timestamp() - time.time())
    return default
