import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from screens.widgets.plot import Chart, Series, bin_series, format_compact, render_chart


def make_series(values, **options):
    return Series(np.arange(1.0, len(values) + 1), np.array(values, float), **options)


def render_lines(*curves, size=(40, 12), **options):
    return [line.plain for line in render_chart(Chart("loss", curves, **options), *size)]


def find_dot_columns(line):
    return [column for column, cell in enumerate(line) if "⠁" <= cell <= "⣿"]


def test_a_falling_curve_runs_from_top_left_to_bottom_right():
    title, *body, _, steps = render_lines(make_series(np.linspace(1, 0, 100)))
    assert title.split() == ["loss", "0"]
    assert (body[0][:7], body[-1][:7]) == ("     1┤", "     0┤")
    assert (find_dot_columns(body[0])[0], find_dot_columns(body[-1])[-1]) == (7, 39)
    assert steps.split() == ["step", "0", "50", "100"]


def test_values_that_are_not_finite_are_marked_and_break_the_line():
    title, *body = render_lines(make_series([1] * 30 + [math.nan] * 39 + [math.inf] + [1] * 30))
    assert "× 40 NaN/inf" in title
    assert body[0][23] == "×"
    assert not any(23 in find_dot_columns(line) for line in body)


def test_one_nan_among_a_million_steps_is_not_averaged_away():
    values = np.ones(1_000_000)
    values[500_000] = math.nan
    assert "×" in render_lines(make_series(values))[1]


def test_a_log_scale_spaces_decades_evenly_and_reports_hidden_values():
    title, *body = render_lines(make_series([100, 10, 1, 0]), size=(60, 12), log=True)
    rows = {line[:6].strip(): row for row, line in enumerate(body)}
    assert rows["10"] - rows["100"] == rows["1"] - rows["10"]
    assert "≤ 0 hidden" in title


def test_smoothing_reduces_noise_and_is_causal():
    noise = np.random.default_rng(0).normal(size=200)
    chart = Chart(smoothing=0.04)
    smooth = bin_series(make_series(noise), chart, 200, 200).values
    assert smooth[20:].std() < noise.std() / 2
    earlier = bin_series(make_series(noise[:50]), chart, 200, 200).values
    assert earlier == pytest.approx(smooth[:50])


def test_overlaid_curves_carry_their_letters():
    body = render_lines(make_series([0] * 100), make_series([1] * 100, marker="a"))[1:-2]
    assert body[0].count("a") > 1
    assert "a" not in body[-1]


def test_numbers_are_short():
    assert [format_compact(n) for n in (0.25, 12_000, 3e-5, 1.5e6)] == [
        "0.25",
        "12k",
        "3e-5",
        "1.5M",
    ]


@settings(deadline=None, max_examples=150)
@given(
    st.lists(st.floats(), min_size=1, max_size=20),
    st.integers(0, 90),
    st.integers(0, 30),
    st.booleans(),
)
@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_any_numbers_fit_any_size(values, width, height, log):
    _, *body = render_lines(
        make_series(values, marker="a"), size=(width, height), log=log, smoothing=0.01
    )
    assert len(body) in (0, height - 1)
    assert all(len(line) <= width for line in body)
