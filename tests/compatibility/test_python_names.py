"""Every name in `python-names.txt` exists, with its parameters."""

import annotationlib
import inspect
import pkgutil
from annotationlib import Format
from operator import attrgetter
from pathlib import Path

import numpy as np
import pytest


def read_entries():
    """Return a list of (declaration, member declarations) from `python-names.txt`."""
    entries = []
    for line in Path(__file__).with_name("python-names.txt").read_text().splitlines():
        if line.startswith(" "):
            entries[-1][1].append(line.strip())
        elif line and not line.startswith("#"):
            entries.append((line, []))
    return entries


ENTRIES = read_entries()


def call_method(owner, name, *arguments, **keywords):
    return getattr(owner, name)(*arguments, **keywords)


@pytest.fixture(scope="module")
def objects(paused_workspace):
    """Instances of the classes that the manual shows without naming their modules."""
    workspace = paused_workspace
    dataset = call_method(workspace, "dataset", "films")
    split = call_method(dataset, "split", "dev")
    claims = call_method(call_method(workspace, "dataset", "claims"), "split", "train")
    run = call_method(workspace, "run", "ngram")
    study = call_method(workspace, "study", "finished")
    base = workspace.root.parent / "bases/gpt2"
    return {
        "workspace": workspace,
        "dataset": dataset,
        "split": split,
        "row": call_method(split, "row", 0),
        "evidence": call_method(claims, "evidence", 0),
        "run": run,
        "model": attrgetter("model")(run),
        "job": attrgetter("job")(run),
        "scores": call_method(run, "evaluate", split),
        "threshold": call_method(run, "threshold_for", split, 0.5),
        "generation": call_method(workspace, "generation", "films", model=str(base)),
        "study": study,
        "report": call_method(study, "report"),
    }


def get_annotations(owner):
    """Return the annotations of a class and its bases, which include attributes without values."""
    annotations = {}
    for base in reversed(getattr(owner, "__mro__", ())):
        annotations |= annotationlib.get_annotations(base, format=Format.FORWARDREF)
    return annotations


def resolve_name(name):
    """Resolve `module:attribute`. `module:Class.field` resolves to the field's type."""
    module_name, _, attribute = name.partition(":")
    class_name, _, field_name = attribute.partition(".")
    if field_name:
        return get_annotations(pkgutil.resolve_name(f"{module_name}:{class_name}"))[field_name]
    return pkgutil.resolve_name(name)


def check_parameters(function, declaration):
    positional_text, _, keyword_text = declaration.partition("(")[2].rstrip(")").partition("*")
    expected_positional = positional_text.replace(",", " ").split()
    expected_keywords = keyword_text.replace(",", " ").split()
    parameters = inspect.signature(function, annotation_format=Format.STRING).parameters
    positional = [
        name
        for name, parameter in parameters.items()
        if parameter.kind is parameter.POSITIONAL_OR_KEYWORD and name != "self"
    ]
    assert positional[: len(expected_positional)] == expected_positional, declaration
    assert set(expected_keywords) <= parameters.keys(), declaration


@pytest.mark.parametrize(
    ("declaration", "members"), ENTRIES, ids=[line.partition("(")[0] for line, _ in ENTRIES]
)
def test_documented_name_exists(declaration, members, request):
    if declaration.startswith("<"):
        owner = request.getfixturevalue("objects")[declaration.strip("<>")]
    else:
        owner = resolve_name(declaration.partition("(")[0])
    if "(" in declaration:
        check_parameters(owner, declaration)
    for member in members:
        if "(" in member:
            check_parameters(getattr(owner, member.partition("(")[0]), member)
        else:
            assert hasattr(owner, member) or member in get_annotations(owner), member


def test_analysis_has_facts(resumed_workspace):
    analysis = call_method(resumed_workspace, "profile", "films", grammar=False)
    assert attrgetter("facts")(analysis)


def test_hashed_representations_are_unchanged(paused_workspace):
    """Step keys hash these `repr`s, so other class or field names would refit stored studies."""
    entities = call_method(call_method(paused_workspace, "dataset", "entities"), "split", "train")
    claims = call_method(call_method(paused_workspace, "dataset", "claims"), "split", "train")
    first_row = np.arange(1)
    assert repr(entities.get_spans(first_row)[0][0]) == "Span(start=0, end=3, label='place')"
    links = claims.get_links(first_row)[0]
    assert type(links).__name__ == "Links"
    assert links._fields == ("entities", "relations", "complete", "left_out")
