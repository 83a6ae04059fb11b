"""The entry point for `python -m workbench`."""

from workbench.cli import main
from workbench.sibling_packages import import_sibling_package

import_sibling_package("screens")
main()
