"""Check that the pages, headings, commands, options and methods named in the manual exist."""

import inspect
import json
import re
from itertools import pairwise

import pytest
import typer
from typer.testing import CliRunner

from tests.manual.pages import PAGES, ROOT, get_inline_tokens, parse_page
from workbench import Workspace
from workbench.cli.root import app
from workbench.comparison.report import Report
from workbench.models import registry
from workbench.studies.study import Study
from workbench.workspace.dataset import Dataset
from workbench.workspace.run import Run

parametrize_pages = pytest.mark.parametrize("page", PAGES.values(), ids=PAGES)
OPTION_PATTERN = re.compile(r"(?<![\w-])--[a-z][\w-]*")


def walk_commands(command, names=()):
    yield names, command
    for name, subcommand in getattr(command, "commands", {}).items():
        yield from walk_commands(subcommand, (*names, name))


COMMANDS = dict(walk_commands(typer.main.get_command(app)))
MODEL_OPTION_KEYS = {
    option.key for model in registry.list_model_names() for option in registry.list_options(model)
}


def get_option_names(*commands):
    return {"--help"} | {n for c in commands for p in c.params for n in p.opts + p.secondary_opts}


def get_anchors(page):
    titles = [
        text.content for tag, text in pairwise(parse_page(page)) if tag.type == "heading_open"
    ]
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


def get_links(page):
    targets = [
        link.attrs.get("href") or link.attrs["src"]
        for link in get_inline_tokens(page, "link_open", "image")
    ]
    return [target.partition("#")[::2] for target in targets if "://" not in target]


def get_code_spans(page):
    return [code.content for code in get_inline_tokens(page, "code_inline")]


def find_unknown_names(span):
    """Return the commands, options and model options in a code span that the CLI lacks."""
    words = re.sub(r"^workbench (?:(?:-w|--as) \S+ ?)*", "", f"{span} ").split()
    names = next((n for n in (tuple(words[:2]), tuple(words[:1])) if n in COMMANDS), ())
    rest = words[len(names) :]
    is_group = hasattr(COMMANDS[names], "commands") and (names or span.startswith("workbench "))
    if is_group and rest and re.fullmatch(r"[a-z][a-z-]*", rest[0]):
        return [rest[0]]
    if names and rest:
        known = get_option_names(COMMANDS[names])
    elif span.startswith(("--", "workbench ")) or any(words[:1] == [*n[1:]] for n in COMMANDS):
        known = get_option_names(*COMMANDS.values())
    else:
        return []
    return [
        *(option for option in OPTION_PATTERN.findall(span) if option not in known),
        *(key for key in re.findall(r"--set ([a-z_]+)=", span) if key not in MODEL_OPTION_KEYS),
    ]


@parametrize_pages
def test_links_lead_to_files_and_headings(page):
    for file, anchor in get_links(page):
        target = page.parent / file if file else page
        assert target.is_file()
        assert not anchor or anchor in get_anchors(target)


def test_the_readme_lists_every_page():
    listed = {ROOT / file for file, _ in get_links(PAGES["README.md"])}
    assert set(ROOT.glob("docs/*.md")) <= listed


@parametrize_pages
def test_commands_and_options_exist(page):
    """An option without a command may also be one of pytest's or a benchmark's."""
    tool_paths = [ROOT / "tests/conftest.py", *ROOT.glob("benchmarks/*.py")]
    tool_options = set(OPTION_PATTERN.findall(" ".join(path.read_text() for path in tool_paths)))
    tool_options = tool_options if page.name in ("architecture.md", "performance.md") else set()
    assert not [
        (span, name)
        for span in get_code_spans(page)
        for name in find_unknown_names(span)
        if name not in tool_options
    ]


@pytest.mark.parametrize(
    ("span", "unknown_name"),
    [
        ("data improt FILE", "improt"),
        ("workbench -w DIR frobnicate", "frobnicate"),
        ("label set NAME ROW [--limit N]", "--limit"),
        ("--quickly", "--quickly"),
        ("train … --set epoch=1", "epoch"),
    ],
)
def test_a_mistake_in_the_text_is_found(span, unknown_name):
    assert find_unknown_names(span) == [unknown_name]


def test_every_command_is_in_the_table_of_commands():
    """A row names a group once, as in "`kg import`, `list`"."""
    rows = [line for line in PAGES["commands.md"].read_text().splitlines() if line[:3] == "| `"]
    cells = [set(re.findall(r"[a-z-]+", row.split(" | ")[0])) for row in rows]
    commands = [names for names, command in COMMANDS.items() if not hasattr(command, "commands")]
    assert not [names for names in commands if not any(set(names) <= cell for cell in cells)]


@parametrize_pages
def test_files_of_the_repository_exist(page):
    path_pattern = r"(workbench|jobs|screens|assets|tests|benchmarks|\.ci)/[\w./-]+"
    assert not [
        s for s in get_code_spans(page) if re.fullmatch(path_pattern, s) and not (ROOT / s).exists()
    ]


@pytest.mark.parametrize("api_class", [Workspace, Dataset, Run, Study, Report])
def test_the_methods_in_the_python_tables_exist_with_those_arguments(api_class):
    tables = PAGES["python.md"].read_text().split("\n\n")
    table = next(
        t for t in tables if f"`{api_class.__name__}`" in t.partition("\n")[0] and t[0] == "|"
    )
    prefix = {Study: r"study\.", Report: r"report\."}.get(api_class, "")
    cells = " ".join(row.split(" | ")[0] for row in table.splitlines())
    calls = re.findall(rf"`{prefix}(\w+)\(([^`()]*)\)`", cells)
    assert calls
    for name, arguments in calls:
        parameters = inspect.signature(getattr(api_class, name)).parameters
        if not any(p.kind is p.VAR_KEYWORD for p in parameters.values()):
            assert set(re.findall(r"(\w+)=", arguments)) <= set(parameters), name


@pytest.mark.parametrize(("name", "screen"), [("graphs.md", "graph"), ("jobs.md", "jobs")])
def test_the_letters_in_a_screens_table_are_bound_there(name, screen):
    actions = json.loads(CliRunner().invoke(app, ["keys", "--json"]).stdout)[screen]
    bound = {key for keys in actions.values() for key in keys}
    table = PAGES[name].read_text().partition("| Key | Action |")[2].partition("\n\n")[0]
    cells = " ".join(row.split(" | ")[0] for row in table.splitlines())
    listed = set(re.findall(r"`(\w)`", cells))
    assert listed and listed <= bound
