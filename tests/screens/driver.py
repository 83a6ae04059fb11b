"""A driver for the app that uses only the keyboard and the text of an 80×24 screen."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from textual.events import Key

from screens.app import WorkbenchApp
from workbench import Workspace

POLL_SECONDS = 0.02
IDLE_TIMEOUT_SECONDS = 4


class AppDriver:
    """Sends keys to the app, and waits for text on its rendered screen."""

    def __init__(self, pilot):
        self.app = pilot.app
        self.press = pilot.press
        self.resize = pilot.resize_terminal

    @property
    def text(self):
        return "\n".join(strip.text for strip in self.app.screen._compositor.render_strips())

    @property
    def is_busy(self):
        """Whether a job or a worker may still change the screen."""
        has_active_job = any(job.active for job in self.app.jobs.values())
        return has_active_job or any(not worker.is_finished for worker in self.app.workers)

    async def wait_until(self, condition, timeout=60, description="the condition"):
        """Return the first true value of `condition`, or fail and print the screen.

        It fails after `timeout`, or as soon as the app has been idle for `IDLE_TIMEOUT_SECONDS`.
        """
        deadline = time.monotonic() + timeout
        idle_seconds = 0
        while not (value := condition()):
            timed_out = time.monotonic() > deadline or idle_seconds > IDLE_TIMEOUT_SECONDS
            if timed_out or not self.app.is_running:
                raise AssertionError(f"Timed out waiting for {description}. Screen:\n{self.text}")
            await asyncio.sleep(POLL_SECONDS)
            # Polls are counted, not wall time, so a loaded machine extends the timeout.
            idle_seconds = 0 if self.is_busy else idle_seconds + POLL_SECONDS
        return value

    async def wait_for_text(self, *expected):
        await self.wait_until(
            lambda: all(text in self.text for text in expected), description=repr(expected)
        )

    async def answer_dialog(self, key, title, typed):
        """Press `key`, wait for the dialog `title`, type `typed` and press enter."""
        await self.press(key)
        await self.wait_for_text(title)
        await self.press(*typed, "enter")

    async def run_palette_command(self, title):
        """Run the action `title` from the command palette."""
        await self.press(":")
        await self.wait_until(lambda: self.app.screen.query("CommandInput"))
        self.app.screen.query_one("CommandInput").value = title
        await self.wait_until(lambda: self.text.count(title) > 1)
        await self.press("enter")

    async def submit_form(self, title, **values):
        """Wait for the form `title`, set its fields to `values` and submit it."""
        await self.wait_for_text(title)
        for field in self.app.screen.query("Field"):
            field.control.value = values.get(field.key, field.control.value)
        await self.press("enter")

    async def open_split(self, name):
        await self.answer_dialog("d", "Dataset", name)
        await self.wait_until(
            lambda: str(self.app.split) == name and self.app.screen is self.app.main_screen
        )

    def send_burst(self, *keys):
        """Queue all keys before the app handles the first, as a slow connection does."""
        for key in keys:
            self.app.post_message(Key(key, key if len(key) == 1 else None))

    async def open_all_rows(self):
        await self.wait_for_text("rows ·")
        await self.press("enter")
        await self.wait_for_text("all rows", "1 of")


@asynccontextmanager
async def open_app(file=None) -> AsyncIterator[AppDriver]:
    """Run the app on the current workspace, optionally with a `file` to import."""
    async with WorkbenchApp(Workspace.open(), file).run_test(notifications=True) as pilot:
        yield AppDriver(pilot)
