"""Garbage collector settings for processes that workbench owns."""

import atexit
import gc
import sys


def reduce_garbage_collection() -> None:
    """Raise the collection threshold, and skip the collection at exit.

    Imports create many objects and no garbage, and those objects are all still in use at exit.
    """
    gc.set_threshold(200_000)
    atexit.register(_skip_final_collection)


def _skip_final_collection() -> None:
    # Triton, which torch's CUDA build imports, would report the frozen objects as leaks.
    if "triton" not in sys.modules:
        gc.freeze()
