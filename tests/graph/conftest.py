from importlib.resources import files

import pytest

TRIPLES = """\
Ada_Lovelace	birthPlace	London
Ada_Lovelace	deathPlace	London
Ada_Lovelace	birthDate	"1815-12-10"
Ada_Lovelace	spouse	William_King
London	country	England
England	capital	London
Tromsø	country	Norway
Tromsø	population	"77544"
Mercury_(planet)	orbits	Sun
Mercury_(element)	symbol	"Hg"
Narcissus	admires	Narcissus
"""


@pytest.fixture
def graph(workspace, working_directory):
    (working_directory / "g.tsv").write_text(TRIPLES)
    return workspace.import_graph("g.tsv", "g")


@pytest.fixture
def claims(workspace):
    """Import the starter claims and hold out a dev split, without training a run."""
    workspace.import_graph(files("assets") / "starter-graph.tsv", "nordic")
    workspace.import_data(files("assets") / "starter-claims.jsonl", "claims", graph="nordic")
    return workspace.hold_out("claims", {"dev": 0.2})
