import json
import os
import shutil
import signal
import time

import pytest

from jobs.errors import UserError
from workbench.studies.launch import plan_study
from workbench.studies.recipe_source import find_recipe_source
from workbench.workspace import run_files

ENCODER_ARM = """
[arms.encoder]
train.model = "encoder"
train.base = "{base}"
"""
TWO_ARMS = """
[arms.full]
train.model = "ngram"
[arms.blind]
train.model = "length"
"""


def get_completion_times(study):
    return {
        step_files.key: (step_files.path / "done.json").stat().st_mtime_ns
        for step_files in study.step_directories
    }


def test_a_rerun_executes_only_missing_or_changed_steps(workspace, films, recipe):
    study = workspace.run_study(recipe(f"protocol.folds = 3\n{TWO_ARMS}")).wait()
    first = get_completion_times(study)
    assert len(first) == 6 and not list(workspace.root.glob("steps/*/model"))
    assert len({job.pid for job in workspace.jobs()}) < 6
    assert get_completion_times(workspace.run_study("s").wait()) == first

    changed = get_completion_times(
        workspace.run_study(
            recipe(f"protocol.folds = 3\n{TWO_ARMS}".replace("length", "nb"))
        ).wait()
    )
    assert len(changed.items() & first.items()) == 3

    # The row is a training row in two of the three folds.
    films.split().correct(0, {"excluded": True})
    assert len(get_completion_times(workspace.run_study("s").wait()).items() - changed.items()) == 4


def test_a_study_that_was_killed_and_cancelled_resumes_without_repeating_steps(workspace, recipe):
    study = workspace.run_study(
        recipe(
            f"protocol.seeds = [0, 1, 2]\n{TWO_ARMS}".replace(
                '"ngram"', '"ngram"\ntrain.epochs = 30'
            )
        )
    )
    while not (
        study.states()["done"] > 2
        and (pids := [job.pid for job in workspace.jobs() if job.state == "running"])
    ):
        time.sleep(0.01)
    os.kill(pids[0], signal.SIGKILL)
    assert study.cancel()
    done = {
        step_files.key: (step_files.path / "done.json").stat().st_mtime_ns
        for step_files in study.wait().step_directories
        if step_files.is_done
    }
    assert "cancelled" in str(study.report()) and "remaining fits" in str(study.report())
    ids = [job.id for job in workspace.jobs()]
    assert done.items() < get_completion_times(workspace.run_study("s").wait()).items()
    assert [job.id for job in workspace.jobs()] == ids


@pytest.mark.parametrize(
    ("protocol", "test"),
    [
        ("protocol.seeds = [0, 1]", "mcnemar"),
        ("metric = 'macro_f1'", "bootstrap"),
        ("protocol.kind = '5x2cv'", "5x2cv-f"),
        ("protocol = {kind = 'repeated-holdout', share = 0.4}", "corrected-t"),
        ("protocol = {kind = 'leave-one-group-out', column = 'source'}", "paired-t"),
    ],
)
def test_the_significance_test_matches_the_protocol_and_a_blind_arm_is_flagged(
    workspace, recipe, protocol, test
):
    report = workspace.run_study(recipe(f"{protocol}\n{TWO_ARMS}")).wait().report()
    (comparison,) = report.to_json()["comparisons"]
    assert (comparison["a"], comparison["b"], comparison["test"]) == ("full", "blind", test)
    assert comparison["interval"][0] < comparison["difference"] < comparison["interval"][1] < 0
    text = str(report)
    assert "blind is worse than full" in text and "majority" in text
    assert "blind did not learn" in text and "blind predicts one class" in text
    assert "full did not" not in text


def test_a_failed_fold_stops_neither_the_others_nor_the_report(workspace, recipe):
    arm = "[arms.wild]\ntrain = {model = 'fasttext', lr = 1e9}"
    study = workspace.run_study(recipe(f"protocol.folds = 2\n{TWO_ARMS}{arm}")).wait()
    assert study.states() == {"done": 4, "failed": 2}
    text = str(study.report())
    assert "0/2 ✗2" in text and "wild, fold 1, seed 0, failed: fastText diverged" in text
    assert "blind is worse" in text


def test_corrections_rescore_and_the_original_score_is_kept(workspace, films, recipe):
    study = workspace.run_study(recipe(f"protocol.kind = 'holdout'\n{TWO_ARMS}")).wait()
    before = study.report().to_json()["arms"][1]
    films.correct(0, "good", "dev")
    films.add_labels("odd")
    after = study.report().to_json()["arms"][1]
    assert before["original"] is None and after["original"] == before["mean"]
    assert after["mean"] == pytest.approx(before["mean"] + 1 / 45)
    workspace.delete_dataset("films")
    assert study.report().to_json()["arms"][1] == after
    study.delete()
    assert not workspace.jobs() and not [
        *workspace.root.glob("steps/*"),
        *workspace.root.glob("datasets/*"),
    ]
    with pytest.raises(UserError, match="No study"):
        workspace.study("s")


def test_the_best_trial_gives_the_options(workspace, recipe):
    text = """protocol.kind = "holdout"
[arms.tuned]
tune = {trials = 6, space = {lr = {low = 0.01, high = 1, log = true}, epochs = {low = 1, high = 4}}}
train.model = "ngram"
"""
    study = workspace.run_study(recipe(text)).wait()
    outcomes = [step_files.outcome for step_files in study.step_directories]
    trials = [outcome for outcome in outcomes if "gain" in outcome]
    assert len({json.dumps(trial["options"]) for trial in trials}) == 6
    assert outcomes[6]["tuned"] == max(trials, key=lambda trial: trial["gain"])["options"]
    assert (
        study.report().to_json()["arms"][0]["options"]["lr"] == f"{outcomes[6]['tuned']['lr']:.3g}"
    )


def test_a_chain_filters_pretrains_and_fine_tunes_a_tagger(
    workspace, jsonl, working_directory, tiny_base
):
    from tests import tiny

    rows = tiny.generate_examples("tagging", 200)[1]
    spans = [[span._asdict() for span in row_spans] for row_spans in rows.spans]
    workspace.import_data(
        jsonl([{"text": t, "spans": s} for t, s in zip(rows.texts, spans, strict=True)]), "names"
    )
    workspace.import_data(
        jsonl([{"text": t} for t in tiny.generate_examples("mlm", seed=3)[1].texts]), "corpus"
    )
    (working_directory / "chain.toml").write_text(f"""datasets = ["names"]
keep_weights = true
protocol = {{kind = "holdout", share = 0.2}}
[arms.adapted]
filter = {{dataset = "corpus", min_words = 4}}
pretrain = {{base = "{tiny_base()}", epochs = 1}}
train = {{model = "encoder", lr = 3e-3, batch_size = 8, epochs = 5}}
""")
    study = workspace.run_study("chain.toml").wait()
    adapted, majority = study.report().to_json()["arms"]
    assert adapted["mean"] > 0.8 > majority["mean"] == 0
    assert all(step_files.run_files.has_model() for step_files in study.step_directories)


def test_another_file_of_the_same_name_does_not_overwrite_a_study(
    workspace, recipe, working_directory
):
    workspace.run_study(recipe(f"protocol.kind = 'holdout'\n{TWO_ARMS}"))
    (working_directory / "other").mkdir()
    (working_directory / "other/s.toml").write_text((working_directory / "s.toml").read_text())
    with pytest.raises(UserError, match="Give this one a --name"):
        workspace.run_study("other/s.toml")
    assert workspace.run_study("other/s.toml", name="t").wait().states() == {"done": 2}


def test_step_keys_follow_the_base_models_files_and_the_library_versions(
    workspace, recipe, tiny_base, working_directory, monkeypatch
):
    base = shutil.copytree(tiny_base(), working_directory / "base")
    source = find_recipe_source(workspace, recipe(ENCODER_ARM.format(base=base)))

    def get_step_keys():
        steps = plan_study(workspace, source).steps
        return {key for key, step in steps.items() if step.gpu}

    keys = get_step_keys()
    (base / "README.md").write_text("Documentation does not affect a result.")
    assert get_step_keys() == keys
    weights = bytearray((base / "model.safetensors").read_bytes())
    weights[-1] ^= 1
    (base / "model.safetensors").write_bytes(weights)
    assert (new_keys := get_step_keys()).isdisjoint(keys)
    monkeypatch.setattr(run_files, "get_version", lambda module: "99.0")
    assert get_step_keys().isdisjoint(new_keys)


def test_a_report_excludes_rows_that_were_edited_after_the_fits(workspace, films, recipe):
    study = workspace.run_study(recipe(f"protocol.folds = 2\n{TWO_ARMS}")).wait()
    films.split().correct(0, {"text": "another text"})
    comparison = study.build_comparison()
    assert (
        sum(len(comparison.scored[fit].rows) for fit in comparison.get_scored_fits("full")) == 119
    )
    assert "no prediction of the current text: 1 row" in str(study.report())
