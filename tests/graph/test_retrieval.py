import networkx
import pytest

from workbench.data.disk_cache import MIN_STORED_BATCH_SIZE
from workbench.data.examples import Examples, Links
from workbench.graph import store
from workbench.graph.evidence import NO_EVIDENCE_MESSAGE, Evidence
from workbench.graph.export import write_subgraph
from workbench.graph.retrieval import RETRIEVAL_METHODS, Retriever
from workbench.graph.tree import PAGE_SIZE, EvidenceTree


def retrieve_evidence(graph, claim, method="paths", **links):
    return Retriever(graph, method).retrieve_claim(claim, Links(**links))


def get_relations(evidence):
    return {evidence.graph.relations[relation] for _, relation, _ in evidence.triples}


@pytest.mark.parametrize(
    ("claim", "names"),
    [
        ("Ada Lovelace was born on December 10th, 1815.", ["Ada_Lovelace", '"1815-12-10"']),
        ("Tromso has 77,544 people.", ["Tromsø", '"77544"']),
        ("Mercury goes round the Sun.", ["Mercury_(planet)", "Sun"]),
        ("In London lived Ada Lovelase.", ["London", "Ada_Lovelace"]),
        ("", []),
    ],
)
def test_entities_are_linked_from_the_words(graph, claim, names):
    assert list(map(graph.name, retrieve_evidence(graph, claim).entities)) == names


def test_given_entities_are_parsed_leniently(graph):
    evidence = retrieve_evidence(
        graph, "She was born there.", entities=("ada lovelace, London", "Nowhere")
    )
    assert list(map(graph.name, evidence.entities)) == ["Ada_Lovelace", "London"]
    assert evidence.get_warnings() == ["Not in the graph: Nowhere."]


def test_each_method_retrieves_the_expected_triples(graph):
    claim = "Ada Lovelace of London had a spouse."
    direct = {"birthPlace", "deathPlace"}
    assert get_relations(retrieve_evidence(graph, claim, "none")) == set()
    assert get_relations(retrieve_evidence(graph, claim, "direct")) == direct
    assert get_relations(retrieve_evidence(graph, claim, "direct-or-step")) == direct
    assert get_relations(retrieve_evidence(graph, claim, "contextual")) == direct | {"spouse"}
    assert get_relations(retrieve_evidence(graph, claim, "single-step")) >= {
        "birthDate",
        "country",
        "capital",
    }
    assert get_relations(
        retrieve_evidence(graph, claim, "fuzzy", relations=("birth date",))
    ) == direct | {"birthDate"}


def test_a_path_of_three_hops_is_rendered_as_a_tree(graph):
    evidence = retrieve_evidence(graph, "William King knew England.")
    lines = list(map(str, EvidenceTree(evidence).render_lines()))
    assert lines[:2] == ["◆ William King (1)", "└━ spouse ← Ada Lovelace (4)"]
    assert any("◆ England" in line for line in lines[3:])
    assert sum("━" in line for line in lines) == evidence.connecting_count == len(evidence.triples)


def test_missing_evidence_is_reported(graph):
    assert retrieve_evidence(graph, "We know that Xyzzy likes Norway.").get_warnings() == [
        "Not in the graph: Xyzzy.",
        NO_EVIDENCE_MESSAGE,
    ]
    assert retrieve_evidence(graph, "Tromsø is in Norway.").get_warnings() == []
    assert EvidenceTree(retrieve_evidence(graph, "nothing")).render_lines() == []


def test_a_self_loop_and_parallel_edges_are_each_one_line(graph):
    tree = EvidenceTree(Evidence.from_entity(graph, int(graph.find_ids(["Narcissus"])[0])))
    tree.expand(tree.roots[0])
    assert [line.relation for line in tree.render_lines()] == ["", "admires → "]
    subgraph = retrieve_evidence(graph, "Ada Lovelace saw London.", "direct").to_networkx()
    assert subgraph.number_of_edges("Ada_Lovelace", "London") == 2


def test_a_hub_respects_the_budget_and_is_paginated(workspace, working_directory):
    hub_edges = [f"Town_{n}\tcountry\tBigland\n" for n in range(100_000)]
    for name, lines in ("g", hub_edges), ("reversed", hub_edges[::-1]):
        (working_directory / "hub.tsv").write_text("".join(lines))
        workspace.import_graph("hub.tsv", name)
    graph = workspace.graph("g")
    claim = "Town 99999 is in Bigland, like Town 5."
    for method in RETRIEVAL_METHODS:
        evidence = retrieve_evidence(graph, claim, method)
        assert len(evidence.triples) <= 24
        assert evidence.text == retrieve_evidence(workspace.graph("reversed"), claim, method).text
    assert "Town 99999 country Bigland" in retrieve_evidence(graph, claim).text
    tree = EvidenceTree(Evidence.from_entity(graph, int(graph.find_ids(["Bigland"])[0])))
    tree.expand(tree.roots[0])
    tree.expand(tree.roots[0])
    assert len(tree.render_lines()) == 2 * PAGE_SIZE + 2
    assert "99,900 more" in str(tree.render_lines()[-1])


def test_subgraphs_are_computed_once(graph, monkeypatch):
    claims = Examples([f"Tromsø is in Norway, take {n}." for n in range(MIN_STORED_BATCH_SIZE)])
    first = Retriever(graph).retrieve_examples(claims)
    store.get_graph_cache.cache_clear()
    monkeypatch.delattr(Retriever, "retrieve")
    assert Retriever(graph).retrieve_examples(claims) == first


def test_exports_escape_names(graph, working_directory):
    evidence = retrieve_evidence(graph, 'Ada Lovelace was born on "10 December 1815" \\ <b>\x1b')
    subgraph = evidence.to_networkx({evidence.triples[0]: 1.5})
    for name in "g.graphml", "g.dot":
        write_subgraph(subgraph, working_directory / name)
    loaded = networkx.read_graphml(working_directory / "g.graphml")
    assert loaded.edges["Ada_Lovelace", '"1815-12-10"']["weight"] == 1.5
    dot = (working_directory / "g.dot").read_text()
    assert r'"Ada_Lovelace" -> "\"1815-12-10\"" [label="birthDate +1.50", style=bold]' in dot
    assert r"\\ <b>␛" in dot
