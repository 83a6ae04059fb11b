"""Importing workbench's other top-level packages, whose names a user's modules may shadow.

Python searches the script's directory, or with `python -m` the working directory, before the
installed packages.
"""

import sys
from importlib.machinery import PathFinder
from importlib.util import module_from_spec
from pathlib import Path

ROOT = Path(__file__).parents[1]
ASSETS = ROOT / "assets"


def import_sibling_package(name: str) -> None:
    """Import the package `name` from beside `workbench`, whatever `sys.path` holds.

    Raises:
        ImportError: A different module is already imported under that name.
    """
    spec = PathFinder.find_spec(name, [str(ROOT)])
    assert spec and spec.loader
    if name not in sys.modules:
        sys.modules[name] = module_from_spec(spec)
        spec.loader.exec_module(sys.modules[name])
        return
    imported_path = getattr(sys.modules[name], "__file__", None)
    if not (imported_path and Path(imported_path).samefile(str(spec.origin))):
        raise ImportError(
            f"workbench has a package named {name}, and one of yours is already imported under "
            f"that name ({imported_path}). Rename yours."
        )
