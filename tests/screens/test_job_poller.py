from types import SimpleNamespace
from unittest.mock import Mock

import pytest

from screens.job_poller import JobPoller
from tests.screens.driver import open_app
from workbench import UserError


def test_readers_share_one_listing_until_the_change_token_changes():
    get_change_token = Mock(return_value=1)
    list_jobs = Mock(return_value=[SimpleNamespace(id=7, active=False)])
    poller = JobPoller(get_change_token, list_jobs)
    assert poller.read_jobs() == poller.read_jobs()
    assert list_jobs.call_count == 1
    get_change_token.return_value = 2
    list_jobs.return_value = []
    assert poller.read_jobs() == (2, {})


async def test_waiting_for_a_deleted_job_raises():
    with pytest.raises(UserError, match="Job 7"):
        await JobPoller(lambda: 1, list).wait_until_ended(SimpleNamespace(id=7))


async def test_polling_is_idle_time_so_missing_text_fails_early(workspace, monkeypatch):
    monkeypatch.setattr("tests.screens.driver.IDLE_TIMEOUT_SECONDS", 0.2)
    async with open_app() as driver:
        with pytest.raises(AssertionError, match=r"(?s)absent text.*There is no data here yet"):
            await driver.wait_for_text("absent text")
