import csv
import io

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.seeded import deterministic_settings
from workbench.data.columns import ImportOptions
from workbench.data.formats import source
from workbench.graph.readers import read_triples

NAMES = (
    st.text("aÅ北 ,;'#_1", min_size=1, max_size=5).map(str.strip).filter(lambda n: n.strip(",;"))
)
TRIPLES = st.lists(
    st.tuples(NAMES, NAMES, NAMES | NAMES.map('"{}"'.format)), min_size=1, max_size=9
)
HEADER = ["Subject", "Predicate", "Object", "Remarks"]


def round_trip_triples(directory, name, content):
    (directory / name).write_bytes(content.encode())
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(source, "HEAD_SIZE", 50)
        patch.setattr(source, "BLOCK_SIZE", 20)
        batches = list(read_triples(source.SourceFile(directory / name, ImportOptions())))
    return [
        triple for batch in batches for triple in zip(*(c.to_pylist() for c in batch), strict=True)
    ]


@deterministic_settings(40)
@given(TRIPLES, st.sampled_from(["\n", "\r\n", "\n\n", "\t\n", "\n# a comment\n"]))
def test_tsv_triples_round_trip_with_their_literals(tmp_path_factory, triples, line_ending):
    content = line_ending.join(map("\t".join, triples))
    assert round_trip_triples(tmp_path_factory.mktemp("graph"), "g.tsv", content) == triples


@deterministic_settings(40)
@given(TRIPLES, st.permutations(range(4)), st.sampled_from(",;\t"))
def test_csv_triples_round_trip_in_any_column_order(tmp_path_factory, triples, order, separator):
    rows = [HEADER, *([*triple, ""] for triple in triples)]
    buffer = io.StringIO()
    csv.writer(buffer, delimiter=separator).writerows([row[n] for n in order] for row in rows)
    assert (
        round_trip_triples(tmp_path_factory.mktemp("graph"), "g.csv", buffer.getvalue()) == triples
    )
