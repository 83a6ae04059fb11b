"""Process isolation for measurements, so that one does not affect the next."""

import multiprocessing
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from typing import Any


def run_in_subprocess(function: Callable[..., Any], *arguments: Any) -> Any:
    """Return `function(*arguments)`, run in a fork. Call this before any thread is started."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        return pool.submit(function, *arguments).result()
