import gzip
import os
import pickle

import numpy as np
import pytest

from jobs.errors import UserError
from workbench.graph.search import resolve_entity

EXPECTED_TRIPLES = {
    ("Oslo", "country", "Norway"),
    ("Oslo", "motto", '"Unanimiter"'),
    ("Ås", "near", "Oslo"),
}
TSV = 'Oslo\tcountry\tNorway\nOslo\tmotto\t"Unanimiter"\nÅs\tnear\tOslo\n'
NT = """<http://e.org/r/Oslo> <http://e.org/o#country> <http://e.org/r/Norway> .
<http://e.org/r/Oslo> <http://e.org/o#motto> "Unanimiter"@la .
<http://e.org/r/%C3%85s> <http://e.org/o#near> <http://e.org/r/Oslo> .
"""
TURTLE = """@prefix : <http://e.org/> .
:Oslo :country :Norway ; :motto "Unanimiter" .
:Ås :near :Oslo .
"""
PICKLED = {
    "Oslo": {"country": ["Norway"], "motto": ['"Unanimiter"'], "~near": ["Ås"]},
    "Norway": {"~country": ["Oslo"]},
    "Ås": {"near": ["Oslo"]},
}
FILES = {
    "plain.tsv": TSV.encode(),
    "twice.tsv": (TSV * 2).encode(),
    "saved.tsv": f"Subject\tPredicate\tObject\n\n{TSV}\n".replace("\n", "\r\n").encode("utf-8-sig"),
    "sheet.tsv": "Source\tTarget\tRelation\nOslo\tNorway\tcountry\nÅs\tOslo\tnear\n"
    'Oslo\t"""Unanimiter"""\tmotto\n'.encode(),
    "quoted.tsv": '"Oslo"\t"country"\t"Norway"\n"Ås"\t"near"\t"Oslo"\n'
    '"Oslo"\t"motto"\t"""Unanimiter"""\n'.encode(),
    "titled.tsv": f"Places, 2024\t\t\n\nHead \tRelation\tTail\n{TSV}\t\t\n".encode(),
    "excel.csv": "Places\r\nHead;Relation;Tail;Source\r\nOslo;country;Norway;a, b\r\n;;;\r\n"
    'Oslo;motto;"""Unanimiter""";\r\nÅs;near;Oslo;\r\n'.encode("cp1252"),
    "bare.csv": 'Oslo,country,Norway\nOslo,motto,"""Unanimiter"""\nÅs,near,Oslo\n'.encode(),
    "unicode.txt": TSV.encode("utf-16"),
    "packed.tsv.gz": gzip.compress(TSV.encode()),
    "g.nt": NT.encode(),
    "g.ttl": TURTLE.encode(),
    "g.pickle": pickle.dumps(PICKLED),
}


@pytest.mark.parametrize("name", FILES)
def test_every_format_gives_the_same_graph(workspace, working_directory, name):
    (working_directory / name).write_bytes(FILES[name])
    graph = workspace.import_graph(name, "g")
    assert (
        set(map(graph.get_triple_names, graph.get_triples(np.arange(len(graph["edges"])))))
        == EXPECTED_TRIPLES
    )
    assert graph.metadata["triples"] == 3
    assert graph.get_degrees(graph.find_ids(["Oslo", "Norway"])).tolist() == [3, 1]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("g.tsv", "a\tb\tc\n\na\tb\n", "ine 3"),
        ("g.tsv", "a\tb\tc\na\t\tc\n", "ine 2"),
        ("g.nt", NT + "<http://e.org/a> oops .\n", "ine 4"),
        ("g.ttl", TURTLE + ":a foo:b :c .\n", "ine 4.*foo:"),
        ("g.tsv", "", "no triples|empty"),
        ("g.doc", "a,b,c\n", "graph format"),
        ("g.csv", 'a,b,c\n"d,e,f\ng",h,i\n', "ine 2.*quote"),
        ("g.tsv", "a\tb\tc\na\tb\tc\td\n", "ine 2.*three cells"),
        ("g.tsv", "a\tb\tc\n\tb\tc\n", "ine 2.*head is empty"),
    ],
)
def test_a_malformed_file_reports_its_line_and_creates_no_graph(
    workspace, working_directory, name, content, message
):
    (working_directory / name).write_text(content)
    with pytest.raises(UserError, match=message):
        workspace.import_graph(name, "g")
    assert workspace.graphs() == []


def test_a_pickle_cannot_execute_code(workspace, working_directory):
    class MkdirOnUnpickle:
        def __reduce__(self):
            return os.mkdir, (str(working_directory / "ran"),)

    (working_directory / "g.pickle").write_bytes(pickle.dumps({"a": MkdirOnUnpickle()}))
    with pytest.raises(UserError, match="mkdir"):
        workspace.import_graph("g.pickle", "g")
    assert not (working_directory / "ran").exists()


def test_an_unknown_entity_gets_the_nearest_names(graph):
    assert graph.name(resolve_entity(graph, "tromso")) == "Tromsø"
    with pytest.raises(UserError, match="nearest are: Ada_Lovelace"):
        resolve_entity(graph, "Ada Lovlace")


def test_a_graph_cannot_be_deleted_while_claims_use_it(workspace, claims):
    with pytest.raises(UserError, match="the dataset claims"):
        workspace.delete_graph("nordic")
    workspace.delete_dataset("claims")
    workspace.delete_graph("nordic")
    assert workspace.graphs() == []


def test_claims_are_imported_from_csv_and_from_factkg_pickles(workspace, graph, working_directory):
    (working_directory / "c.csv").write_text(
        "Claim,Label,Entities\nShe wed.,true,Ada_Lovelace; William_King\n"
    )
    record = {"Label": [True], "Entity_set": ["Ada_Lovelace", "William_King"], "types": ["num1"]}
    (working_directory / "c.pickle").write_bytes(pickle.dumps({"She wed.": record}))
    for name in "csv", "pickle":
        split = workspace.import_data(f"c.{name}", name, graph="g").split()
        assert split.row(0).labels == ("true",)
        assert split.evidence(0, "direct").text == "links: Ada Lovelace spouse William King."
    assert split.table["reasoning"].to_pylist() == ["one-hop"]


def test_a_column_of_relations_gives_fuzzy_retrieval_its_candidates(workspace, graph, jsonl):
    rows = [{"claim": "Ada Lovelace wed.", "label": True, "relations": "husband, spouse"}]
    split = workspace.import_data(jsonl(rows), "c", graph="g").split()
    assert split.evidence(0, "fuzzy").text.endswith("also: Ada Lovelace spouse William King.")
