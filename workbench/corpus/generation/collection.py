"""Collect the replies to a list of requests from the cache and the configured back end."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from jobs.errors import UserError
from jobs.worker import Context
from workbench.corpus.generation.options import GenerationConfig, GenerationRequest
from workbench.corpus.generation.replies import Reply, ReplyCache
from workbench.display import format_count


def collect_replies(
    config: GenerationConfig,
    requests: Sequence[GenerationRequest],
    directory: Path,
    context: Context,
) -> list[Reply | None]:
    """Return a reply for each request, or None where the budget ran out.

    Replies are cached in `directory`, and only the missing ones are generated.

    Raises:
        UserError: If the back end fails, or the budget allows no reply.
    """
    cache = ReplyCache(directory, config, requests)
    reporter = context.report

    def report_progress(phase: str) -> None:
        reporter.progress(len(cache.replies) / len(cache.requests), phase)

    if cache.pending:
        report_progress("starting")
        # Imported here because the local back end imports torch, and the other httpx.
        if config.endpoint:
            from workbench.corpus.generation.endpoint import generate_replies
        else:
            from workbench.corpus.generation.local import generate_replies
        try:
            with context.catch_stop() as stop:
                generate_replies(config, cache, stop, report_progress)
        except UserError as error:
            message = str(error)
            if count := len(cache.replies):
                message += f" Replies that are kept, and will not be asked for again: {count:,}."
            raise UserError(message) from None

    replies = [cache.replies.get(request.key) for request in requests]
    statuses = Counter(reply.status for reply in replies if reply)
    if not statuses:
        raise UserError("The budget is too small for the first row's longest reply. Raise it.")
    usage = f"{cache.prompt_tokens:,} tokens in and {cache.reply_tokens:,} out"
    if cost := config.compute_cost(cache.prompt_tokens, cache.reply_tokens):
        usage += f", at a cost of {cost:,.4f}"
    summary = ", ".join(f"{count:,} {status}" for status, count in statuses.most_common())
    reporter.note(f"Replies: {summary}; {usage}.")
    if failed := next((reply for reply in replies if reply and reply.status == "failed"), None):
        reporter.note(f"The first that failed: {failed.text}")
    if missing_count := replies.count(None):
        reporter.note(
            f"The budget left {format_count(missing_count, 'row')} undone. "
            "A higher one goes on from here."
        )
    return replies
