"""Import data, train and compare NLP models, and correct labels. Start with `Workspace.open()`."""

from typing import TYPE_CHECKING

from workbench.sibling_packages import import_sibling_package

import_sibling_package("jobs")

from jobs.errors import UserError  # noqa: E402

if TYPE_CHECKING:
    from workbench.api import Workspace

__all__ = ["UserError", "Workspace"]


def __getattr__(name: str) -> object:
    # Imported on first use, so that `workbench --help` does not wait for Arrow.
    if name == "Workspace":
        from workbench.api import Workspace

        return Workspace
    raise AttributeError(f"module 'workbench' has no attribute {name!r}")
