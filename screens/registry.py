"""Maps the stored name of each main screen to its class."""

from screens.main_screen import MainScreen


def get_screen_class(name: str) -> type[MainScreen]:
    """Return the class of the screen `name`. It is imported on first use, for a fast launch."""
    match name:
        case "data":
            from screens.data.screen import DataScreen

            return DataScreen
        case "annotate":
            from screens.annotate.screen import AnnotateScreen

            return AnnotateScreen
        case "jobs":
            from screens.jobs.screen import JobsScreen

            return JobsScreen
        case "compare":
            from screens.compare.screen import CompareScreen

            return CompareScreen
        case "graph":
            from screens.graph.screen import GraphScreen

            return GraphScreen
    raise ValueError(f"Unknown screen name {name!r}.")
