import re
from types import SimpleNamespace

import numpy as np
import pytest

from jobs.errors import UserError
from tests.tiny import RecordingReporter
from workbench.data.examples import Examples, Links
from workbench.models import registry
from workbench.studies.recipe_source import load_builtin_recipes
from workbench.training.fitting import Fitting
from workbench.workspace.predicting.triple_attribution import get_retriever, predict_claim


def fit_verifier(claims, directory, name, **options):
    task = claims.task.resolve_graph_path(claims.root)
    split = claims.split("train")
    model = registry.get_model_class(name)(registry.build_model_config(name, options), task)
    model.fit(
        split.get_examples(np.arange(len(split)), task), Fitting(RecordingReporter(), directory)
    )
    return model


@pytest.mark.parametrize(("name", "min_accuracy"), [("graph-features", 0.9), ("graph-gnn", 0.7)])
def test_a_verifier_learns_reloads_and_accepts_any_claim(
    claims, working_directory, tiny_base, name, min_accuracy
):
    options = {"base": tiny_base(), "width": 32, "lr": 1e-2, "epochs": 15} if "gnn" in name else {}
    model = fit_verifier(claims, working_directory, name, **options)
    dev = claims.split("dev")
    rows = dev.get_examples(np.arange(len(dev)), model.task)
    predictions = model.predict(rows)
    assert (predictions.chosen == rows.targets).all(axis=1).mean() >= min_accuracy

    (working_directory / "model").mkdir()
    model.save(working_directory / "model")
    loaded = type(model).load(working_directory / "model", model.config, model.task)
    assert loaded.predict(rows.take(np.array([7]))).scores == pytest.approx(
        predictions.scores[7:8], abs=1e-4
    )
    edge_cases = Examples(["", "\ud800 🙂", "Oslo " * 5000, "1e999 on 31 February 2001"])
    assert np.isfinite(loaded.predict(edge_cases).scores).all()
    assert len(loaded.predict(Examples([])).scores) == 0


def test_a_prediction_is_attributed_to_its_triples(claims, working_directory):
    model = fit_verifier(claims, working_directory, "graph-features")
    prediction = predict_claim(model, "Odense lies in Denmark.", Links())
    strongest = max(prediction["triples"], key=lambda triple: triple["weight"])
    assert (prediction["labels"], strongest["head"], strongest["tail"]) == (
        ["true"],
        "Odense",
        "Denmark",
    )
    assert predict_claim(model, "Odense lies in Denmark.", Links(), "none").get("triples", []) == []
    assert predict_claim(model, "Atlantis sank.", Links())["no_evidence"]


def test_an_encoder_reads_the_triples_unless_retrieval_is_none(
    claims, working_directory, tiny_base
):
    claim = "Odense lies in Denmark."
    examples = Examples([claim] * 2, links=[Links(), Links(complete=True)])
    for retrieval, should_differ in ("paths", True), ("none", False):
        model = fit_verifier(
            claims, working_directory, "encoder", base=tiny_base(), max_steps=2, retrieval=retrieval
        )
        first, second = model.compute_logits(examples)
        assert np.allclose(first, second, atol=1e-7, rtol=0) != should_differ


def test_an_imported_run_is_shown_with_the_default_retrieval(workspace, claims, jsonl):
    dev = claims.split("dev")
    run = workspace.import_run(jsonl([{"predicted": "true"}] * len(dev)), "claims", "theirs", "dev")
    assert get_retriever(run, dev.graph).method == "paths"


def test_a_graph_model_is_rejected_without_a_graph(trained):
    with pytest.raises(UserError, match="graph"):
        trained.train("films", "graph-features")


def test_a_corrected_link_changes_the_evidence_and_is_exported(
    workspace, claims, working_directory
):
    split = claims.split("dev")
    split.correct(0, {"entities": ["oslo", "Norway"]})
    assert "Norway capital Oslo" in split.evidence(0).text
    for name in "csv", "jsonl":
        claims.export(working_directory / f"out.{name}", "dev")
        reimported = workspace.import_data(f"out.{name}", name, graph="nordic").split()
        assert [reimported.evidence(n).text for n in (0, 1)] == [
            split.evidence(n).text for n in (0, 1)
        ]
    claims.undo()
    assert "Tove Jansson" in split.evidence(0).text


def test_the_recipe_runs_and_reports_by_claim_type(workspace, claims, working_directory, tiny_base):
    recipe = load_builtin_recipes()["fact-verification"]
    text = re.sub(r"sentence-transformers/[\w-]+", str(tiny_base()), recipe)
    text = text.replace(
        "gnn.train.epochs = 4", f"gnn.train = {{base = '{tiny_base()}', epochs = 1}}"
    )
    (working_directory / "s.toml").write_text(re.sub(r"epochs ?= ?\d", "max_steps=1", text))
    study = workspace.run_study("s.toml", scale="quick").wait()
    assert study.states() == {"done": 14}
    findings = study.report().to_json()["findings"]
    rows = {finding["name"]: finding["facts"]["rows"] for finding in findings}
    assert [sum(counts.values()) for counts in rows.values()] == [len(claims.split("dev"))] * 3
    assert {"multi-hop", "with", "2"} <= {name for counts in rows.values() for name in counts}


def test_the_gnn_is_rejected_before_any_job_on_a_python_that_cannot_run_it(monkeypatch):
    fake_sys = SimpleNamespace(version_info=(3, 15, 0))
    monkeypatch.setattr("workbench.models.graph_gnn.model.sys", fake_sys)
    with pytest.raises(UserError, match=r"needs Python 3\.14"):
        registry.get_model_class("graph-gnn").resolve_config(
            registry.build_model_config("graph-gnn", {}), [], []
        )
