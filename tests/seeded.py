"""Hypothesis settings and strategies for deterministic property tests."""

from hypothesis import HealthCheck, settings
from hypothesis import strategies as st

SPECIAL_CHARACTERS = "ab ø,;|\"'[](){}=-+@#%_\\\t\n\r\0\x85\ufeff1"
EDGE_CASE_TEXT = st.text(st.sampled_from(SPECIAL_CHARACTERS) | st.characters(codec="utf-8"))
WORDS = st.text(st.sampled_from("abÅø北#\"',;=-_1"), min_size=1, max_size=4)


def deterministic_settings(max_examples):
    """Return Hypothesis settings that generate the same `max_examples` cases on every run."""
    return settings(
        derandomize=True,
        database=None,
        deadline=None,
        max_examples=max_examples,
        suppress_health_check=[HealthCheck.too_slow],
    )
