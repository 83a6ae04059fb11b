import html
import re

from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from tests.seeded import deterministic_settings
from workbench.comparison.report import RENDERERS
from workbench.comparison.tables import Section, TextTable

NAMES = st.text("a1.-+=:%_|&#$*`~^!<>[](){}\\ \n\r\t", min_size=1).filter(str.strip)


def render_section(output_format, name):
    section = Section(name, TextTable(["", name], [[name, "1"]]), [name], {})
    return "\n".join(RENDERERS[output_format][1](section))


@deterministic_settings(100)
@given(NAMES)
def test_any_name_stays_text_in_markdown(name):
    page = MarkdownIt().enable(["table", "strikethrough"]).render(render_section("markdown", name))
    cell_texts = [html.unescape(text) for text in re.findall("<(?:h2|th|td|li)>([^<]*)</", page)]
    name = " ".join(name.split())
    assert cell_texts == [name, "", name, name, "1", name]


@deterministic_settings(100)
@given(NAMES)
def test_any_name_stays_text_in_latex(name):
    comment, *lines = render_section("latex", name).splitlines()
    baseline_lines = render_section("latex", "a").splitlines()[1:]
    assert comment.startswith("%") and len(lines) == len(baseline_lines)
    for line, baseline_line in zip(lines, baseline_lines, strict=True):
        unescaped = re.sub(r"\\[%_&#${}]|\\text[a-z]+\{\}|\{[\[*-]\}", "a", line)
        assert re.findall(r"[%_|&#$*`~^<>\[{}\\]|--", unescaped) == re.findall(
            r"[&{}\\]", baseline_line
        )
