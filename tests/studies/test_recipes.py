import re
from dataclasses import replace

import pytest

from jobs.errors import UserError
from workbench.models.graph_gnn.model import GraphGnn
from workbench.studies.launch import launch_study, plan_study
from workbench.studies.plan import make_plan
from workbench.studies.protocols import Protocol
from workbench.studies.recipe import get_scale_names, read_recipe
from workbench.studies.recipe_source import copy_recipe, find_recipe_source, load_builtin_recipes

ARM = '[arms.a]\ntrain.model = "ngram"\n'
INVALID_RECIPES = {
    "basline = 'a'\n" + ARM: r"No key 'basline'\. Choose from: baseline, title, datasets",
    "baseline = 'b'\n" + ARM: r"baseline named 'b'\. Choose from: a\.",
    "compare = [['a', 'z']]\n" + ARM: "compare named 'z'",
    "metric = 'bleu'\n" + ARM: "metric 'bleu'. Choose from: exact",
    "protocol.kind = 'cv'\n" + ARM: "protocol.kind cannot be 'cv'. Give one of: holdout, ",
    "protocol.folds = 1\n"
    + ARM: "protocol.folds cannot be 1. Give a whole number that is at least 2",
    "protocol.seeds = 3\n" + ARM: "protocol.seeds cannot be 3. Give a list",
    "protocol.repeats = 3\n" + ARM: "protocol.repeats is for kind = repeated-holdout",
    "protocol.group = 'film'\n" + ARM: "protocol: No column .* 'film'. Choose from: text",
    "": "arms is missing",
    "[arms.a": "not valid TOML.*end of document",
    f"x = {'[' * 2000}{']' * 2000}": "nested deeper than the limit",
    f"{'x.' * 40}x = 1": "nested deeper than the limit",
    ARM + "#" * 1_000_000 + "\ntrain.epochs = 1": "longer than a recipe's limit",
    "arms.a.model = 'ngram'": "Write train.model",
    "arms.a.fit.model = 'ngram'": "No step 'arms.a.fit'. Choose from: filter, generate",
    "arms.a.train.model = 'svn'": r"arms\.a\.train\.model named 'svn'\. Choose from: svm, ngram",
    "arms.a.filter.rows = 9": "must end in a step that predicts",
    ARM + "train.epoch = 2": r"arms\.a\.train: No ngram option 'epoch'\. Choose from",
    ARM + "grid.train.epochs = [1, 0]": "epochs cannot be 0",
    ARM + "grid.epochs = [1]": "as in grid.train.lr",
    "parts.x.protocol.folds = 1\n" + ARM: "parts.x: protocol.folds cannot be 1",
    "[arms.a]\nfilter.labels = ['bad']\ntrain.model = 'nb'": (
        "fold 1 fits has the label 'bad'. Training needs"
    ),
    ARM + "filter.rows = 9": "arms.a.filter comes after",
    "arms.a.filter.labels = ['god']\narms.a.train.model = 'ngram'": "filter: No label 'god'",
    "[arms.a]\ntune.space.lr = {low = 2, high = 1}\ntrain.model = 'ngram'": "low below high",
    "[arms.a]\ntune.space.rate = [1]\ntrain.model = 'ngram'": "tune.space: No ngram option 'rate'",
    "[arms.a]\npretrain.size = 'tiny'\ntrain.model = 'ngram'": "needs a model with a base",
}


@pytest.mark.parametrize(
    ("text", "message"), INVALID_RECIPES.items(), ids=range(len(INVALID_RECIPES))
)
def test_a_recipe_error_names_its_key_before_anything_runs(workspace, recipe, text, message):
    with pytest.raises(UserError, match=message) as caught:
        workspace.run_study(recipe(text))
    assert str(caught.value).startswith("s.toml: ")
    assert not workspace.jobs() and not workspace.studies()


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_a_recipe_saved_on_windows_is_decoded(workspace, films, working_directory, encoding):
    text = f'title = "Blåbær på lørdag"\ndatasets = ["films"]\n{ARM}'.replace("\n", "\r\n")
    (working_directory / "w.toml").write_bytes(text.encode(encoding))
    assert read_recipe(find_recipe_source(workspace, "w.toml").text).title == "Blåbær på lørdag"


@pytest.mark.parametrize(
    ("name", "datasets"),
    [
        ("scandinavian", ["mine", "more"]),
        ("continued-pretraining", ["mine", "liar=lies"]),
        ("synthetic-pretraining", ["imdb=films", "wnut17=tags"]),
    ],
)
def test_a_copied_recipe_takes_datasets_as_a_run_does(working_directory, name, datasets):
    copy_recipe(name, working_directory / "r.toml", datasets)
    copied = (working_directory / "r.toml").read_text()
    builtin = load_builtin_recipes()[name]
    for scale in get_scale_names(builtin):
        actual = read_recipe(copied, scale).parts
        expected = read_recipe(builtin, scale, datasets).parts
        assert [(p.datasets, p.arms) for p in actual] == [(p.datasets, p.arms) for p in expected]
    with pytest.raises(UserError, match="named 'imbd'"):
        copy_recipe(name, working_directory / "other.toml", ["imbd=films"])


def test_grids_expand_to_their_product_and_scales_override_only_their_keys():
    text = f"""datasets = ["d"]\nprotocol.folds = 9\n{ARM}train.lr = 0.1
grid.train = {{epochs = [1, 2], lowercase = [true, false]}}
[arms.b]\ntrain.model = "fasttext"
[scales.quick]\narms.b = false\narms.a.grid.train.epochs = [1]\nprotocol.kind = "holdout"
"""
    assert (
        len(read_recipe(text).parts[0].arms) == 5
        and read_recipe(text, "paper").parts[0].protocol.folds == 9
    )
    (quick,) = read_recipe(text, "quick").parts
    assert quick.pairs == [("a lowercase=True", "a lowercase=False")]
    options = {"model": "ngram", "lr": 0.1, "epochs": 1, "lowercase": False}
    assert quick.arms["a lowercase=False"] == {"train": options}


def test_a_study_without_a_lexical_arm_gets_one(workspace, recipe):
    source = find_recipe_source(workspace, recipe("arms.f.train.model = 'fasttext'"))
    assert list(plan_study(workspace, source).experiments[0].arms) == ["f", "lexical"]


def test_pretraining_excludes_scored_rows_and_is_shared_where_possible(workspace, recipe, jsonl):
    workspace.import_data(jsonl([{"text": f"news {n}"} for n in range(9)]), "news")
    arms = {"task": "", "same": ", dataset = 'films'", "other": ", dataset = 'news'"}
    text = "protocol.seeds = [0, 1]\n" + "".join(
        f"[arms.{name}]\npretrain = {{size = 'tiny'{extra_options}}}\ntrain.model = 'encoder'\n"
        for name, extra_options in arms.items()
    )
    fits = plan_study(workspace, find_recipe_source(workspace, recipe(text))).experiments[0].fits
    for name, expected in zip(arms, (5, 5, 1), strict=True):
        assert len({step.dependencies["base"].key for step in fits[name].values()}) == expected
    for step in [*fits["task"].values(), *fits["same"].values()]:
        pretraining_positions = step.dependencies["base"].rows["fitted"].positions
        assert not set(pretraining_positions) & set(step.rows["scored"].positions)


def test_tuning_uses_no_scored_row_and_with_a_reserve_is_done_once(workspace, recipe):
    arm = "[arms.a]\ntune = {trials = 60, space.epochs = [1, 2]}\ntrain.model = 'ngram'"
    for reserve, search_count in [(0, 5), (0.3, 1)]:
        source = find_recipe_source(workspace, recipe(f"protocol.reserve = {reserve}\n{arm}"))
        plan = plan_study(workspace, source)
        assert sum(step.kind == "tune" for step in plan.steps.values()) == 60 * search_count
        for step in plan.experiments[0].fits["a"].values():
            for rows in step.dependencies["trial 9"].rows.values():
                assert not set(rows.positions) & set(step.rows["scored"].positions)


def test_parts_share_the_arms_and_an_optional_one_may_be_skipped(workspace, recipe):
    text = f"""parts.inside.protocol.folds = 2
parts.across.metric = "tpr_at_5_fpr:bad"
parts.across.protocol = {{kind = "leave-one-group-out", column = "source", most = 3}}
parts.never = {{optional = true, protocol.group = "author"}}
{ARM}[arms.b]\ntrain.model = "length"
"""
    report = workspace.run_study(recipe(text)).wait().report()
    tests = [(c["part"], c["metric"], c["test"]) for c in report.to_json()["comparisons"]]
    assert tests == [("inside", "accuracy", "mcnemar"), ("across", "tpr_at_5_fpr:bad", "paired-t")]
    assert "3 of 4 values of source left out" in str(report)
    assert "Skipped the part never: films has no column author." in str(report)
    assert len({path.name for path in report.write("out")}) == 8


def test_an_arm_with_an_unavailable_model_is_skipped_with_a_note(workspace, recipe, monkeypatch):
    def raise_unavailable():
        raise UserError("graph-gnn is unavailable.")

    monkeypatch.setattr(GraphGnn, "check_available", raise_unavailable)
    text = f"""compare = [["a", "gnn"], ["a", "b"]]
{ARM}[arms.gnn]\ntrain.model = "graph-gnn"\n[arms.b]\ntrain.model = "length"
"""
    plan = plan_study(workspace, find_recipe_source(workspace, recipe(text)))
    (experiment,) = plan.experiments
    assert list(experiment.fits) == ["a", "b"] and experiment.part.pairs == [("a", "b")]
    note = "Skipped gnn: graph-gnn is unavailable."
    assert plan.skipped == [note] and note in plan.format_lines()


def test_the_detection_recipe_has_the_papers_24_rows_under_both_protocols():
    in_domain, cross_domain = read_recipe(load_builtin_recipes()["detection"]).parts
    assert in_domain.arms == cross_domain.arms and list(in_domain.arms)[24:] == [
        "length",
        "curvature",
    ]
    assert (in_domain.protocol.repeats, in_domain.protocol.share) == (5, 0.2)


@pytest.mark.parametrize("name", ["scandinavian", "detection"])
def test_every_arm_of_a_builtin_recipe_trains_for_one_step(
    workspace, films, working_directory, tiny_base, name
):
    copy_recipe(name, working_directory / "copy.toml", ["films"])
    with pytest.raises(UserError, match="exists"):
        copy_recipe(name, working_directory / "copy.toml", [])
    source = find_recipe_source(workspace, "copy.toml")
    assert get_scale_names(source.text) == ["paper", "quick"]
    text = re.sub(r'base = ".*?"', f'base = "{tiny_base()}"', source.text)
    text = re.sub(r"epochs = \d+", "max_steps = 1", text)
    text = text.replace('"curvature" }', f'"curvature", base = "{tiny_base("gpt2")}" }}')
    make_plan(workspace, read_recipe(text, "quick"))
    paper = read_recipe(text, "paper")
    paper = replace(paper, parts=[replace(paper.parts[0], protocol=Protocol(kind="holdout"))])
    plan = make_plan(workspace, paper)
    assert launch_study(workspace, source, plan).wait().states() == {"done": len(plan.steps)}
