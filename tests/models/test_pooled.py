import numpy as np
import pytest
import torch

from tests import tiny
from workbench.data.examples import Examples
from workbench.training.pooled import PoolingHead

ARCHITECTURES = ["bert", "roberta", "distilbert", "deberta", "deberta-v2", "xlnet"]
TEXTS = ["", "Ada", "we saw Oslo near the " * 30, "the Grace Hopper of New York"]


def assert_independent_of_the_batch(model):
    unbatched = [model.compute_logits(Examples([text]))[0] for text in TEXTS]
    np.testing.assert_allclose(model.compute_logits(Examples(TEXTS)), unbatched, atol=1e-4)


@pytest.mark.parametrize("architecture", ARCHITECTURES)
@pytest.mark.parametrize("name", ["encoder-cnn", "encoder-concat"])
def test_every_architecture_trains_loads_and_is_batch_invariant(
    fit, tiny_base, tmp_path, name, architecture
):
    task, rows = tiny.generate_examples("single")
    options = {"base": tiny_base(architecture), "max_length": 32, "precision": "auto"}
    model = fit(name, task, rows, max_steps=3, **options)
    assert_independent_of_the_batch(model)
    model.save(tmp_path)
    loaded = type(model).load(tmp_path, model.config, task)
    np.testing.assert_allclose(loaded.compute_logits(rows), model.compute_logits(rows), atol=1e-6)


@pytest.mark.parametrize("bidirectional", [False, True])
@pytest.mark.parametrize("cnn", [False, True])
def test_each_lstm_learns_with_heavy_padding(fit, bidirectional, cnn):
    task, rows = tiny.generate_examples("single", 200, max_filler_words=40)
    model = fit("lstm", task, rows, bidirectional=bidirectional, cnn=cnn, max_steps=80)
    dev = tiny.generate_examples("single", 50, seed=1, max_filler_words=40)[1]
    assert (model.predict(dev).chosen == dev.targets).mean() > 0.9
    assert_independent_of_the_batch(model)


def test_an_lstm_can_use_a_base_models_tokenizer(fit, tiny_base, tmp_path):
    task, rows = tiny.generate_examples("single")
    model = fit("lstm", task, rows, base=tiny_base("roberta"), max_steps=2, precision="auto")
    model.save(tmp_path)
    loaded = type(model).load(tmp_path, model.config, task)
    np.testing.assert_allclose(loaded.compute_logits(rows), model.compute_logits(rows), atol=1e-6)


def test_the_head_is_three_convolutions_and_a_maximum_over_each_text():
    head = PoolingHead([6], 4, 2, 0.5).eval()
    texts = [torch.randn(size, 6) for size in (5, 1, 3)]
    text_indices = torch.tensor([0] * 5 + [1] + [2] * 3 + [3])
    batch_logits = head([(torch.cat([*texts, torch.full((1, 6), 99.0)]), text_indices)], 3)
    for logits, states in zip(batch_logits, texts, strict=True):
        for layer in head.stacks[0]:
            kernel = layer.weight.unflatten(1, (3, -1)).mT
            states = torch.conv1d(states.T, kernel, layer.bias, padding=1).relu().T
        torch.testing.assert_close(logits, head.dense(states.amax(0)))


def test_each_encoder_uses_its_own_tokenizer(fit):
    model = fit("encoder-concat", *tiny.generate_examples("single"), max_steps=1)
    runner = model.runner
    text = "we saw Grace Hopper in Tromsø"
    inputs = runner.network.collate(runner.objective.encode(Examples([text])))
    for index, (tokens, _, _) in enumerate(model.backbones):
        expected = tokens.hf_tokenizer(text)["input_ids"]
        assert inputs[f"{index}/ids"][0, : len(expected)].tolist() == expected


@pytest.mark.parametrize("name", ["encoder", "encoder-cnn", "lstm"])
def test_a_long_text_gets_the_mean_of_its_windows(fit, name):
    model = fit(
        name, *tiny.generate_examples("single"), max_length=8 if name == "lstm" else 10, max_steps=5
    )
    halves = ["the a some here with and of we", "saw near Ada the Oslo a some here"]
    full_text_logits = model.compute_logits(Examples([" ".join(halves)]))
    np.testing.assert_allclose(
        full_text_logits[0], model.compute_logits(Examples(halves)).mean(axis=0), atol=1e-5
    )


def test_preprocessing_applies_to_a_transformer(fit):
    model = fit(
        "encoder",
        *tiny.generate_examples("single"),
        lowercase=True,
        strip_punctuation=True,
        max_steps=1,
    )
    np.testing.assert_allclose(
        *model.compute_logits(Examples(["The, Film!", "the film"])), atol=1e-6
    )


@pytest.mark.parametrize("architecture", [*ARCHITECTURES, "modernbert", "gpt2", "llama"])
def test_a_probe_supports_any_architecture_and_keeps_its_lower_half(
    fit, tiny_base, tmp_path, architecture
):
    task, rows = tiny.generate_examples("single")
    model = fit("probe", task, rows, base=tiny_base(architecture), max_length=32)
    assert model.extract_features(rows).shape == (len(rows), 32)
    assert_independent_of_the_batch(model)
    model.save(tmp_path)
    loaded = type(model).load(tmp_path, model.config, task)
    np.testing.assert_allclose(loaded.compute_logits(rows), model.compute_logits(rows), atol=1e-6)
