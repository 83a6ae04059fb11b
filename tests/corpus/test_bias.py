import pytest

from jobs.errors import UserError


def generate_reviews(is_biased):
    for index in range(120):
        label = ["neg", "pos"][index % 2]
        pronoun = ["she", "he"][index % 2 if is_biased else index // 2 % 2] if index < 80 else "it"
        yield (
            f"{pronoun} is {['dull', 'fine'][index % 2]} in take {index // 4}{'!' * (index % 4)}",
            label,
        )


def test_a_biased_run_is_distinguished_from_a_fair_one(workspace, jsonl):
    for name in ("fair", "biased"):
        workspace.import_data(jsonl(generate_reviews(name == "biased")), name)
        workspace.train(name, "svm", name=name).wait()
    report = workspace.bias("fair", "biased")
    fair, biased = report.facts["runs"]
    assert (report.facts["rows"], report.facts["gendered"]) == (120, 80)
    assert abs(fair["mean"]) < 0.02 < 0.03 < biased["mean"] == pytest.approx(biased["absolute"])

    worst = biased["most_affected"][0]
    male, female = workspace.run("biased").predict([worst["male"], worst["female"]])
    gap = male["scores"]["pos"] - female["scores"]["pos"]
    assert worst["difference"] == pytest.approx(gap, abs=1e-5)
    assert "biased's mean difference is higher than fair's" in str(report)
    assert "[he/she] is" in str(report)


def test_the_positive_label_is_required_if_the_label_names_are_ambiguous(workspace, jsonl):
    workspace.import_data(jsonl([("he is", "joy"), ("it is", "anger")]), "moods")
    workspace.train("moods", "nb").wait()
    with pytest.raises(UserError, match=r"anger, joy\? Name one with --positive"):
        workspace.bias("nb-1")
    assert workspace.bias("nb-1", positive="anger").facts["runs"][0]["mean"] < 0


def test_numeric_labels_have_no_polarity_unless_the_run_declares_it(workspace, jsonl):
    workspace.import_data(jsonl([("he is", "0"), ("it is", "1")]), "numbers")
    for name, positive in {"unclear": "", "zero": "0", "one": "1"}.items():
        workspace.train("numbers", "nb", {"positive": positive}, name=name).wait()
    with pytest.raises(UserError, match=r"0, 1\? Name one with --positive"):
        workspace.bias("unclear")
    assert workspace.bias("zero").facts["runs"][0]["positive"] == "0"
    with pytest.raises(UserError, match="differ in their positive label: 0, 1"):
        workspace.bias("zero", "one")
