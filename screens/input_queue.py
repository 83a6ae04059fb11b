"""Type-ahead: each key is dispatched only after the previous one has had its effect."""

import asyncio
from collections import deque
from collections.abc import Callable

from textual import events
from textual.message_pump import MessagePump

from screens.themes import ThemedApp

# Bounds the wait for a widget whose handler is itself waiting for the app.
DRAIN_TIMEOUT_SECONDS = 1


class InputQueueApp(ThemedApp):
    """An app that dispatches keys and pastes one at a time.

    Textual routes a key when it arrives, but the focused widget handles it later. Keys behind a
    Tab or an Enter would therefore go to the previous field, or to the screen below a dialog.
    """

    def __init__(self) -> None:
        super().__init__()
        self._pending_input: deque[events.Key | events.Paste] = deque()
        self._input_in_flight = False
        self._cancel_pause: Callable[[], object] | None = None

    def pause_input(self, cancel: Callable[[], object]) -> None:
        """Buffer input for a dialog that is not open yet, until `resume_input` is called.

        Args:
            cancel: Called if Escape is pressed meanwhile, which also discards the buffer.
        """
        self._cancel_pause = cancel

    def resume_input(self, *, discard: bool = False) -> None:
        """Dispatch input again.

        Args:
            discard: Drop the buffered input, because its dialog did not open.
        """
        self._cancel_pause = None
        if discard:
            self._pending_input.clear()
        self.call_later(self._dispatch_input)

    async def on_event(self, event: events.Event) -> None:
        if not isinstance(event, events.Key | events.Paste) or event.is_forwarded:
            await super().on_event(event)
        elif self._cancel_pause and isinstance(event, events.Key) and event.key == "escape":
            self._cancel_pause()
            self.resume_input(discard=True)
        else:
            self._pending_input.append(event)
            await self._dispatch_input()

    async def _dispatch_input(self) -> None:
        if self._input_in_flight or self._cancel_pause or not self._pending_input:
            return
        focused = self.focused
        # A widget posts its own messages, such as Input.Submitted, to its own queue first.
        receivers = [focused, focused, *focused.ancestors[:-1]] if focused else []
        if not receivers and self.screen.is_modal:
            receivers = [self.screen]
        await super().on_event(self._pending_input.popleft())
        for receiver in receivers:
            await _drain_messages(receiver)
        if receivers or self._pending_input:
            # A key that bubbled up is now in the app's queue, and its binding must run first.
            self._input_in_flight = True
            self.call_later(self._finish_input)

    async def _finish_input(self) -> None:
        self._input_in_flight = False
        await self._dispatch_input()


async def _drain_messages(node: MessagePump) -> None:
    """Wait until `node` has handled the messages in its queue, or has been removed."""
    drained: asyncio.Future[None] = asyncio.get_running_loop().create_future()
    if node.is_running and node.call_later(drained.set_result, None):
        await asyncio.wait(
            [drained, node.task], timeout=DRAIN_TIMEOUT_SECONDS, return_when=asyncio.FIRST_COMPLETED
        )
