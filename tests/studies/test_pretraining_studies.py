import re
from dataclasses import replace

import pyarrow as pa
import pytest

from jobs.errors import UserError
from tests import factories
from tests.screens.driver import open_app
from workbench.studies.launch import launch_study, plan_study
from workbench.studies.plan import make_plan
from workbench.studies.recipe import read_recipe
from workbench.studies.recipe_source import find_recipe_source, load_builtin_recipes
from workbench.studies.steps.base import GENERATED_TEXTS_FILE, collect_steps
from workbench.training.pretrained import PretrainedLoader


def import_texts(workspace, name, texts, **columns):
    return workspace.import_data(pa.table({"text": texts, **columns}), name)


def make_tiny_recipe(name, tiny_base):
    text = re.sub(r'base = "\S+/\S+?"', f'base = "{tiny_base()}"', load_builtin_recipes()[name])
    text = re.sub(r'model = "\S+/\S+?"', f'model = "{tiny_base("llama", positions=1024)}"', text)
    return re.sub(
        r"max_length = \d+", "max_length = 64", re.sub(r"max_tokens = \d+", "max_tokens = 4", text)
    )


@pytest.fixture
def covid(workspace):
    labels = ["SUPPORT", "REFUTE", "NOTENOUGHINFO"] * 20
    texts = [f"the {'fine' if n % 3 else 'dull'} film {n}" for n in range(60)]
    import_texts(workspace, "check-covid", texts, label=labels, cord_id=[n // 6 for n in range(60)])
    import_texts(workspace, "litcovid", [f"we saw Ada {n} near Oslo" for n in range(300)])
    import_texts(workspace, "liar", ["a pear", "the Coronavirus plum"])
    import_texts(workspace, "vitaminc", ["a hammer", "covid-19 drill"])


def test_continued_pretraining_has_the_arms_of_table_1_and_shares_steps(
    workspace, covid, tiny_base
):
    (part,) = read_recipe(load_builtin_recipes()["continued-pretraining"]).parts
    large = [name for name in part.arms if name.startswith("large-")]
    assert (len(part.arms) - len(large), len(large)) == (19, 18)
    plan = make_plan(workspace, read_recipe(make_tiny_recipe("continued-pretraining", tiny_base)))
    (experiment,) = plan.experiments
    assert plan.skipped[0].startswith("Skipped reddit, reddit-shuffled, large-reddit")
    assert sum(len(scored.positions) for _, scored in experiment.rows) == 40

    def count_steps(kind, *arms):
        steps = collect_steps(step for arm in arms for step in experiment.fits[arm].values())
        return sum(step.kind == kind for step in steps.values())

    assert [count_steps("pretrain", arm) for arm in ("bert", "false-10k", "task")] == [0, 1, 5]
    assert count_steps("generate", *experiment.fits) == 4 and count_steps("train", "task") == 25
    off_topic = experiment.fits["other-task"][0, 0].dependencies["base"].rows.values()
    assert [rows.positions.tolist() for rows in off_topic] == [[0], [0]]

    tuned = make_plan(
        workspace, read_recipe(make_tiny_recipe("continued-pretraining", tiny_base), "tuned")
    )
    assert sum(step.kind == "tune" for step in tuned.steps.values()) == 20


def test_quick_continued_pretraining_runs_to_its_report(
    workspace, covid, working_directory, tiny_base
):
    (working_directory / "c.toml").write_text(make_tiny_recipe("continued-pretraining", tiny_base))
    study = workspace.run_study("c.toml", scale="quick").wait()
    assert set(study.states()) == {"done"}
    report = study.report()
    tests = {(c["a"], c["b"]): c["test"] for c in report.to_json()["comparisons"]}
    assert tests["paraphrased-200", "false-200"] == tests["bert", "false-200-shuffled"] == "mcnemar"
    for part in ("macro_precision", "Skipped reddit", "quick scale", "Generated text", "Carbon"):
        assert part in str(report)


async def test_quick_synthetic_pretraining_runs_to_its_report(
    workspace, working_directory, tiny_base
):
    texts = [f"We saw Ada and her Film {n}." for n in range(20)]
    import_texts(workspace, "cnn-dailymail", texts, highlights=[f"note {n}" for n in range(20)])
    reviews = [f"{['he', 'she', 'it'][n % 3]} is {['dull', 'fine'][n % 2]} {n}" for n in range(24)]
    import_texts(workspace, "reviews", reviews, label=["neg", "pos"] * 12)
    factories.import_tagging_dataset(workspace)
    text = make_tiny_recipe("synthetic-pretraining", tiny_base).replace('"article"', '"{summary}"')
    (working_directory / "s.toml").write_text(re.sub(r"epochs = \d+", "epochs = 1", text))
    with pytest.raises(UserError, match=r"as in \S+=reviews"):
        workspace.run_study("s.toml", scale="quick", datasets=["reviews"])
    source = find_recipe_source(
        workspace, "s.toml", scale="quick", datasets=["imdb=reviews", "wnut17=ner"]
    )
    recipe = read_recipe(source.text, source.scale, source.datasets)
    plan = make_plan(workspace, replace(recipe, parts=recipe.parts[:2]))
    assert sum(step.kind == "pretrain" for step in plan.steps.values()) == 2
    study = launch_study(workspace, source, plan).wait()
    assert set(study.states()) == {"done"}

    findings = {entry["name"]: entry["facts"] for entry in study.report().to_json()["findings"]}
    assert findings["corpora"]["human"]["words"] == 140 != findings["corpora"]["generated"]["words"]
    assert findings["pre-training"]["human"]["perplexity"] > 1
    assert [fit["arm"] for fit in findings["gender-bias"]["fits"]].count("generated") == 10
    assert all("t_p" in test for test in findings["gender-bias"]["comparisons"])
    stages = findings["carbon"]
    assert stages.pop("total")["kwh"] == pytest.approx(
        sum(entry["kwh"] for entry in stages.values())
    )
    assert "pre-training-loss.svg" in [path.name for path in study.report().write("out")]
    (generated,) = workspace.root.glob(f"steps/*/{GENERATED_TEXTS_FILE}")
    assert generated.with_name("replies.jsonl").exists()
    tokenizer = (
        PretrainedLoader(str(next(workspace.root.glob("steps/*/model"))))
        .load_tokenizer(0)
        .hf_tokenizer
    )
    assert tokenizer("The FILM").input_ids == tokenizer("the film").input_ids

    async with open_app() as user:
        await user.press("C")
        await user.wait_for_text("s-quick")
        await user.press("enter")
        await user.wait_for_text("reference")
        await user.press("8")
        await user.wait_for_text("Gender bias on reviews/train")


def test_token_budget_and_rate_do_not_change_the_step_keys(workspace, recipe):
    arm = "[arms.a]\ngenerate = {model = 'm', endpoint = 'http://127.0.0.1:1'%s}\n"
    other_steps = "pretrain.size = 'tiny'\ntrain.model = 'encoder'"
    keys = [
        set(
            plan_study(
                workspace, find_recipe_source(workspace, recipe(arm % extra_options + other_steps))
            ).steps
        )
        for extra_options in ("", ", token_budget = 9, rate = 1", ", temperature = 0")
    ]
    assert keys[0] == keys[1] != keys[2]
