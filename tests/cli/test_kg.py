def test_a_graph_is_imported_searched_and_shown(run_cli, run_json, working_directory, jsonl):
    (working_directory / "g.tsv").write_text("Oslo\tcountry\tNorway\nBergen\tcountry\tNorway\n")
    assert run_json("kg import g.tsv")["triples"] == 2
    assert run_json("kg search g Bergn")[0] == {"entity": "Bergen", "edges": 1}
    claims = jsonl([{"claim": "Oslo and Bergen share a country.", "label": True}])
    run_json(f"data import {claims} --name c --graph g")

    status, output, _ = run_cli("kg show c 0 --export out.graphml")
    assert status == 0 and (working_directory / "out.graphml").exists()
    assert "◆ Oslo (1)\n└━ country → Norway (2)\n   └━ country ← ◆ Bergen (1)" in output
    assert "… 1 more" in run_cli("kg show g --entity norway --limit 1")[1]
    assert "nearest are: Norway" in run_cli("kg show g --entity Norwey")[2]

    run_json("label edit c 0 --entities Oslo;Norway")
    assert run_json("kg show c 0 --method direct")["text"] == "links: Oslo country Norway."
