"""Line plots in Braille characters: the axes, the canvas and the widget."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray
from textual.content import Content

from screens.widgets.text import MUTED, RULE, LineView, escape_line

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]

ROUND_ENDS = (1, 1.2, 1.6, 2, 2.4, 3, 4, 5, 6, 8, 10)
ROUND_STEPS = (1, 2, 2.5, 5, 10)
ROWS_PER_TICK = 2.5
BRAILLE_BLANK = 0x2800
DOT_BITS = np.array([[0x01, 0x08], [0x02, 0x10], [0x04, 0x20], [0x40, 0x80]])
LABEL_WIDTH = 6
MARKER_SPACING = 12
# The axis arithmetic overflows outside this range.
MIN_MAGNITUDE = 1e-300
MAX_MAGNITUDE = 1e300


@dataclass(frozen=True)
class ValueAxis:
    """The range and ticks of a linear or logarithmic y axis."""

    low: float
    high: float
    ticks: list[float]
    log: bool = False

    def normalise(self, values: Floats) -> Floats:
        """Return each value's position on the axis, from 0 at the bottom to 1 at the top."""
        scale = np.log10 if self.log else np.asarray
        low, high = scale([self.low, self.high])
        return np.asarray((scale(values) - low) / (high - low))

    def format_labels(self) -> list[str]:
        """Format the ticks with the fewest digits that keep them distinct."""
        attempts = (
            [format_compact(tick, digits) for tick in self.ticks] for digits in range(4, 18)
        )
        return next(labels for labels in attempts if len(set(labels)) == len(labels))


def make_value_axis(low: float, high: float, rows: int, *, log: bool) -> ValueAxis:
    """Create an axis with round ticks that covers `low` to `high` in `rows` rows."""
    max_ticks = max(2, int(rows / ROWS_PER_TICK))
    if log:
        return _make_log_axis(low, high, max_ticks)
    if math.isclose(low, high, rel_tol=1e-6, abs_tol=1e-30):
        margin = abs(low) / 10 or 1.0
        low = low - margin if low else 0.0
        high = high + margin
    step = round_up((high - low) / max_ticks, ROUND_STEPS)
    ticks = [n * step for n in range(math.floor(low / step), math.ceil(high / step) + 1)]
    return ValueAxis(ticks[0], ticks[-1], ticks)


def _make_log_axis(low: float, high: float, max_ticks: int) -> ValueAxis:
    decades = range(math.floor(math.log10(low)) - 1, math.ceil(math.log10(high)) + 2)
    for multiples in ((1, 1.5, 2, 3, 5, 7), (1, 2, 5), (1, 3), (1,)):
        candidates = [multiple * 10.0**decade for decade in decades for multiple in multiples]
        bottom = max(tick for tick in candidates if tick <= low)
        top = min(tick for tick in candidates if tick >= high and tick > bottom)
        ticks = [tick for tick in candidates if bottom <= tick <= top]
        if len(ticks) <= max_ticks + 2:
            break
    return ValueAxis(bottom, top, ticks[:: math.ceil(len(ticks) / (max_ticks + 2))], log=True)


def round_up(value: float, multiples: tuple[float, ...] = ROUND_ENDS) -> float:
    """Return the smallest of `multiples` times a power of ten that is at least `value`."""
    power = 10.0 ** math.floor(math.log10(value))
    return next(multiple * power for multiple in multiples if multiple * power >= value * 0.999999)


def format_compact(value: float, digits: int = 4) -> str:
    """Format `value` compactly, as in 0.25, 12k or 3e-5."""
    for limit, suffix in ((1e6, "M"), (1e3, "k")):
        if limit <= abs(value) < limit * 1000:
            return f"{value / limit:.{digits}g}{suffix}"
    if 0 < abs(value) < 1e-3:
        mantissa, exponent = f"{value:.{digits - 2}e}".split("e")
        return f"{float(mantissa):g}e{int(exponent)}"
    return f"{value:.{digits}g}"


class Canvas:
    """A grid of styled cells, each of 2 by 4 Braille dots."""

    def __init__(self, columns: int, rows: int) -> None:
        self.columns = columns
        self.rows = rows
        self._cells = [[(" ", "")] * columns for _ in range(rows)]

    def draw_path(self, xs: Ints, ys: Ints, joined: NDArray[np.bool_], style: str) -> None:
        """Draw dots, counted from the top left, connecting each to the previous where `joined`."""
        lengths = np.maximum(np.abs(np.diff(xs)), np.abs(np.diff(ys))) * joined[1:]
        # The path is parameterised by point index. Fractional indices interpolate the segments.
        interpolated = [
            np.linspace(i, i + 1, n + 1) for i, n in enumerate(lengths.tolist()) if n > 1
        ]
        points = np.arange(len(xs))
        path = np.concatenate([points, *interpolated]).astype(float)
        x, y = (np.interp(path, points, dots).round().astype(int) for dots in (xs, ys))
        bits = np.zeros((self.rows, self.columns), int)
        np.bitwise_or.at(bits, (y // 4, x // 2), DOT_BITS[y % 4, x % 2])
        for row, column in np.argwhere(bits).tolist():
            self.set_cell(column, row, chr(BRAILLE_BLANK + bits[row, column]), style)

    def set_cell(self, column: int, row: int, character: str, style: str) -> None:
        self._cells[row][column] = (character, style)

    def render_row(self, row: int, style: str) -> Content:
        """Render one row. Blanks keep the preceding style, as a change costs about 40 bytes."""
        runs = [("", style)]
        for character, cell_style in self._cells[row]:
            text, current = runs[-1]
            if cell_style in ("", current):
                runs[-1] = (text + character, current)
            else:
                runs.append((character, cell_style))
        return Content.assemble(*runs)


@dataclass(frozen=True, eq=False)
class Series:
    """One curve: its values at each step, and its style."""

    steps: Floats
    values: Floats
    style: str = "$text-primary"
    marker: str = ""
    """A letter drawn along the curve, which identifies it without colour."""


@dataclass(frozen=True)
class Chart:
    """The data and display options of one plot."""

    title: str = ""
    series: Sequence[Series] = field(default_factory=list)
    """The first is drawn on top."""
    last_step: float = 0
    log: bool = False
    smoothing: float = 0
    """The decay length of the moving average, as a fraction of the plot's width."""


@dataclass(frozen=True)
class BinnedSeries:
    """A series with at most one value for each column of dots."""

    xs: Ints
    values: Floats
    joined: NDArray[np.bool_]
    non_finite: Ints


class Plot(LineView):
    """A widget that draws a `Chart` at its current size."""

    chart = Chart()

    def show(self, chart: Chart) -> None:
        self.chart = chart
        self.show_lines(render_chart(chart, *self.size))

    def on_resize(self) -> None:
        self.show(self.chart)


def render_chart(chart: Chart, width: int, height: int, gutter: int = LABEL_WIDTH) -> list[Content]:
    """Render `chart` as a title, the curves beside the value axis, and the step axis."""
    columns = width - gutter - 1
    rows = height - 3
    if columns < 8 or rows < 2 or not chart.series:
        return [_render_title(chart)]
    end = round_up(max(2, chart.last_step, *(series.steps[-1] for series in chart.series)))
    binned = [bin_series(series, chart, end, columns * 2) for series in chart.series]
    values = np.concatenate([bins.values for bins in binned])
    low, high = (values.min(), values.max()) if len(values) else (1.0, 1.0)
    axis = make_value_axis(low, high, rows, log=chart.log)
    if (label_width := max(map(len, axis.format_labels()))) > gutter:
        return render_chart(chart, width, height, label_width)

    canvas = Canvas(columns, rows)
    layers = list(zip(chart.series, binned, strict=True))[::-1]
    for series, bins in layers:
        if len(bins.xs):
            canvas.draw_path(
                bins.xs, _to_dot_rows(axis, bins.values, rows), bins.joined, series.style
            )
    for layer, (series, bins) in enumerate(layers):
        if series.marker and len(bins.xs):
            _draw_markers(
                canvas, series, bins.xs, _to_dot_rows(axis, bins.values, rows), offset=3 * layer
            )
        for x in bins.non_finite:
            canvas.set_cell(x // 2, 0, "×", "bold $text-error")

    tick_rows = _to_dot_rows(axis, np.array(axis.ticks), rows) // 4
    labels = dict(zip(tick_rows.tolist(), axis.format_labels(), strict=True))
    body = [
        Content.assemble(
            (labels.get(row, "").rjust(gutter), MUTED if row in labels else RULE),
            ("┤" if row in labels else "│", RULE),
            canvas.render_row(row, RULE),
        )
        for row in range(rows)
    ]
    return [_render_title(chart), *body, *_render_step_axis(end, columns, gutter)]


def bin_series(series: Series, chart: Chart, end: float, width: int) -> BinnedSeries:
    """Average and smooth `series` into `width` dot columns that span steps 0 to `end`."""
    xs = np.clip(series.steps / end * (width - 1), 0, width - 1).round().astype(np.int64)
    finite = np.abs(series.values) < MAX_MAGNITUDE
    visible = finite & (series.values > MIN_MAGNITUDE) if chart.log else finite
    counts = np.bincount(xs[visible], minlength=width)
    sums = np.bincount(xs[visible], series.values[visible], minlength=width)
    filled = np.flatnonzero(counts)
    values = sums[filled] / counts[filled]
    if chart.smoothing:
        # The average is causal, so existing points do not move as the curve grows.
        distance = filled[:, None] - filled[None, :]
        weights = np.tril(np.exp(-np.abs(distance) / (chart.smoothing * width)))
        values = weights @ values / weights.sum(axis=1)
    gaps = np.cumsum((np.bincount(xs, minlength=width) > 0) & (counts == 0))[filled]
    return BinnedSeries(filled, values, np.diff(gaps, prepend=0) == 0, np.unique(xs[~finite]))


def _to_dot_rows(axis: ValueAxis, values: Floats, rows: int) -> Ints:
    """Convert `values` to dot rows, counted from the top."""
    depths: Floats = 1 - axis.normalise(values).clip(0, 1)
    return (depths * (rows * 4 - 1)).round().astype(np.int64)


def _draw_markers(canvas: Canvas, series: Series, xs: Ints, ys: Ints, offset: int) -> None:
    spaced = np.arange(offset % MARKER_SPACING + 2, canvas.columns, MARKER_SPACING) * 2
    for x in [*spaced[(spaced > xs[0]) & (spaced < xs[-1] - 6)], xs[-1]]:
        canvas.set_cell(
            x // 2, round(np.interp(x, xs, ys)) // 4, series.marker, f"bold {series.style}"
        )


def _render_title(chart: Chart) -> Content:
    parts = [escape_line(chart.title, "bold")]
    for series in chart.series:
        parts.append(
            Content.styled(
                f"{series.marker} {format_compact(series.values[-1])}".strip(), series.style
            )
        )
    if non_finite_count := sum(
        np.count_nonzero(~np.isfinite(series.values)) for series in chart.series
    ):
        parts.append(Content.styled(f"× {non_finite_count:,} NaN/inf", "$text-error"))
    hidden = chart.log and any((series.values <= 0).any() for series in chart.series)
    modes = {
        "log": chart.log,
        "≤ 0 hidden": hidden,
        f"smooth {chart.smoothing:.0%}": chart.smoothing,
    }
    parts.append(
        Content.styled(" · ".join(name for name, enabled in modes.items() if enabled), MUTED)
    )
    return Content("  ").join(parts)


def _render_step_axis(end: float, columns: int, gutter: int) -> list[Content]:
    interval_count = next(
        count for count in (4, 2, 1) if count == 1 or (columns >= 12 * count and end % count == 0)
    )
    rule = ["┬", *"─" * (columns - 1)]
    labels = "step 0".rjust(gutter + 2)
    for tick in range(1, interval_count + 1):
        column = round(tick / interval_count * (columns - 1))
        label = format_compact(end * tick / interval_count)
        rule[column] = "┬"
        start = min(column - len(label) // 2, columns - len(label))
        labels = labels.ljust(gutter + 1 + start) + label
    return [Content.styled(" " * gutter + "└" + "".join(rule), RULE), Content.styled(labels, MUTED)]
