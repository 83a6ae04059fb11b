"""A row of plots that show the training curves of one or more jobs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from textual.app import ComposeResult
from textual.containers import Horizontal

from screens.widgets.plot import Chart, Floats, Plot, Series

DEV_PREFIX = "dev_"
SMOOTHING_LEVELS = (0.01, 0.04, 0.0)
MAX_PLOTS = 3
PREFERRED_PLOT_WIDTH = 55
MIN_PLOT_WIDTH = 28


@dataclass(frozen=True, eq=False)
class HistorySnapshot:
    """An immutable snapshot of a job's history, safe from the thread that reads it."""

    curves: Mapping[str, tuple[Floats, Floats]] = field(default_factory=dict)
    notes: tuple[str, ...] = ()


@dataclass(frozen=True)
class CurveLayer:
    """One job's curves, with the style and marker that distinguish them from other jobs'."""

    history: HistorySnapshot
    style: str
    marker: str = ""


class Curves(Horizontal):
    """Up to `MAX_PLOTS` plots side by side, one for each metric."""

    DEFAULT_CSS = """
    Curves Plot {
        width: 1fr;
        height: 1fr;
        padding-right: 1;
    }
    """

    def __init__(self) -> None:
        super().__init__()
        self._layers: Sequence[CurveLayer] = ()
        self._log_scale = False
        self._smoothing_index = 0
        self._metric_offset = 0

    def compose(self) -> ComposeResult:
        for _ in range(MAX_PLOTS):
            yield Plot()

    def show(self, layers: Sequence[CurveLayer]) -> None:
        """Plot `layers`, unless they are already shown."""
        if layers != self._layers:
            self._layers = layers
            self._update_plots()

    def toggle_log_scale(self) -> None:
        self._log_scale = not self._log_scale
        self._update_plots()

    def cycle_smoothing(self) -> None:
        """Switch to the next of `SMOOTHING_LEVELS`."""
        self._smoothing_index = (self._smoothing_index + 1) % len(SMOOTHING_LEVELS)
        self._update_plots()

    def cycle_metric(self) -> None:
        """Rotate the metrics that are shown beside the loss."""
        self._metric_offset += 1
        self._update_plots()

    def on_resize(self) -> None:
        self._update_plots()

    def _update_plots(self) -> None:
        names = self._select_metrics()
        for index, plot in enumerate(self.query(Plot)):
            plot.display = index < len(names)
            if plot.display:
                plot.show(self._build_chart(names[index]))

    def _select_metrics(self) -> list[str]:
        """Return the loss, then as many other metrics as fit, the primary dev metric first."""
        reported = dict.fromkeys(name for layer in self._layers for name in layer.history.curves)
        names = sorted(reported, key=lambda name: (name != "loss", not name.startswith(DEV_PREFIX)))
        width = self.size.width
        plot_count = min(
            MAX_PLOTS, max(width // PREFERRED_PLOT_WIDTH, 1 + (width >= 2 * MIN_PLOT_WIDTH))
        )
        fixed = names[:1] if plot_count > 1 else []
        others = names[len(fixed) :]
        offset = self._metric_offset % max(1, len(others))
        return [*fixed, *others[offset:], *others[:offset]][:plot_count]

    def _build_chart(self, name: str) -> Chart:
        curves = [curve for layer in self._layers for curve in layer.history.curves.values()]
        # Dev scores have few points and lie in [0, 1], so they get no log scale or smoothing.
        is_score = name.startswith(DEV_PREFIX) and name != f"{DEV_PREFIX}loss"
        return Chart(
            title=name.replace("_", " "),
            series=[
                Series(*layer.history.curves[name], layer.style, layer.marker)
                for layer in self._layers
                if name in layer.history.curves
            ],
            last_step=max(steps[-1] for steps, _ in curves),
            log=self._log_scale and not is_score,
            smoothing=0
            if name.startswith(DEV_PREFIX) or name == "lr"
            else SMOOTHING_LEVELS[self._smoothing_index],
        )
