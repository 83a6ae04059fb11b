import os
import subprocess
import sys
from pathlib import Path

import pytest

HEAVY_PACKAGES = {"torch", "transformers", "datasets", "sklearn", "pandas"}


def run_python(*arguments):
    """Run Python with `arguments`, and return the set of words that it prints."""
    environment = {**os.environ, "PYTHONPATH": str(Path(__file__).parents[1])}
    command = [sys.executable, *arguments]
    return set(subprocess.check_output(command, env=environment, text=True).split())


def test_the_app_imports_nothing_heavy_on_any_screen(working_directory):
    rows = [f"{('fine', 'dull')[n % 2]} film {n},{'ab'[n % 3 % 2]},{n % 4}\n" for n in range(80)]
    (working_directory / "a.csv").write_text("text,label,n\n" + "".join(rows))
    packages = run_python("-m", "tests.screens.tour")
    assert "textual" in packages and not packages & HEAVY_PACKAGES


def test_the_command_starts_without_arrow_or_the_app():
    packages = run_python("-c", "import sys, workbench.cli; print(*sys.modules)")
    assert not packages & {*HEAVY_PACKAGES, "pyarrow", "textual"}


@pytest.mark.parametrize(("module", "frozen"), [("other", "True"), ("triton", "False")])
def test_the_last_collection_is_skipped_unless_triton_would_report_leaks(module, frozen):
    code = (
        "import atexit, gc, sys; from jobs.garbage_collection import reduce_garbage_collection; "
        "before = gc.get_freeze_count(); "
        "atexit.register(lambda: print(gc.get_freeze_count() > before)); "
        f"reduce_garbage_collection(); sys.modules['{module}'] = sys"
    )
    assert run_python("-c", code) == {frozen}
