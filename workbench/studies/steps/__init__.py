"""One module per kind of step, registered in `kinds`, and their shared code."""
