"""Every network implementation matches the loss and gradients of the `transformers` model."""

import numpy as np
import pytest
import torch

from tests import tiny
from tests.training.reference import compute_gradient, compute_reference_loss, flatten_weights
from workbench.training.device import use_fast_fp32_matmul
from workbench.training.learner import move_to_device
from workbench.training.ragged.layers import apply_bit_dropout
from workbench.training.ragged.network import RaggedNetwork


@pytest.mark.parametrize("kind", tiny.OBJECTIVES)
@pytest.mark.parametrize("architecture", tiny.FAST_PATH_ARCHITECTURES + tiny.STOCK_ARCHITECTURES)
def test_loss_and_gradients_match_the_reference(tiny_base, architecture, kind):
    if (architecture, kind) == ("xlnet", "mlm"):
        pytest.skip("XLNet is not a masked language model")
    task, rows = tiny.generate_examples(kind)
    # Longer than an attention block, and with RoBERTa's padding token, which shifts position ids.
    rows.texts[0] += " <pad> " + "the " * 100
    transformer = tiny.build_transformer(tiny_base(architecture, dropout=0.0), task)
    assert isinstance(transformer.network, RaggedNetwork) == (
        architecture in tiny.FAST_PATH_ARCHITECTURES
    )
    sequences = transformer.objective.augment(
        transformer.objective.encode(rows), np.random.default_rng(0)
    )
    transformer.model.train()

    with transformer.network.activate():
        inputs = move_to_device(transformer.network.collate(sequences), transformer.model.device)
        summed = transformer.objective.compute_loss(
            transformer.network.compute_outputs(inputs), inputs
        )
        loss = summed / transformer.objective.count_loss_terms(sequences)
    expected = compute_reference_loss(transformer, sequences, kind)

    torch.testing.assert_close(loss, expected)
    actual_gradient = compute_gradient(transformer.model, loss)
    expected_gradient = compute_gradient(transformer.model, expected)
    assert (actual_gradient - expected_gradient).norm() < 1e-4 * expected_gradient.norm()


@pytest.mark.parametrize("kind", ["single", "mlm"])
def test_a_ragged_fit_matches_a_padded_fit(fit, tiny_base, monkeypatch, kind):
    base = tiny_base("roberta", dropout=0.0)
    fast = fit(kind, base=base, weight_decay=0.5)
    monkeypatch.setattr("workbench.training.ragged.network.AFTER_ATTENTION", {})
    padded = fit(kind, base=base, weight_decay=0.5)
    assert type(fast.network) is not type(padded.network)
    np.testing.assert_allclose(*(f.reported.curves["loss"] for f in (fast, padded)), atol=1e-4)
    torch.testing.assert_close(
        flatten_weights(fast.model), flatten_weights(padded.model), atol=1e-3, rtol=0
    )


@pytest.mark.parametrize("kind", tiny.OBJECTIVES)
def test_batches_for_flash_attention_are_correct_and_have_few_shapes(tiny_base, monkeypatch, kind):
    """Replace the kernel with standard attention, and check its signature on meta tensors."""
    kernel = torch.ops.aten._flash_attention_forward

    def fake_kernel(*arguments, scale):
        query, key, value, bounds, _, max_length = arguments[:6]
        meta_tensors = [tensor.to("meta") for tensor in arguments[:5]]
        assert kernel(*meta_tensors, *arguments[5:], scale=scale)[0].shape == query.shape
        assert bounds.dtype == torch.int32 and bounds[-1] == len(query)
        assert bounds.diff().min() >= 0 and bounds.diff().max() <= max_length
        sequence_indices = torch.repeat_interleave(bounds.diff().long())
        by_head = (tensor.transpose(0, 1) for tensor in (query, key, value))
        attend = torch.nn.functional.scaled_dot_product_attention
        return [
            attend(*by_head, sequence_indices[:, None] == sequence_indices, scale=scale).transpose(
                0, 1
            )
        ]

    monkeypatch.setattr(torch.ops.aten, "_flash_attention_forward", fake_kernel)
    monkeypatch.setattr(RaggedNetwork, "_uses_flash_attention", True)
    task, rows = tiny.generate_examples(kind, 320, max_filler_words=40)
    transformer = tiny.build_transformer(tiny_base("roberta"), task)
    shapes = set()
    sequences = transformer.objective.augment(
        transformer.objective.encode(rows), np.random.default_rng(0)
    )
    for index, batch in enumerate(map(sequences.take, np.arange(320).reshape(20, 16))):
        inputs = move_to_device(transformer.network.collate(batch), transformer.model.device)
        shapes.add(tuple(getattr(value, "shape", value) for value in inputs.values()))
        if index % 5 == 0:
            with transformer.network.activate():
                summed = transformer.objective.compute_loss(
                    transformer.network.compute_outputs(inputs), inputs
                )
            mean = summed / transformer.objective.count_loss_terms(batch)
            torch.testing.assert_close(mean, compute_reference_loss(transformer, batch, kind))
    assert len(shapes) <= 7


def test_a_fit_restores_the_original_modules(fit, tiny_base):
    fitted = fit()
    untrained = tiny.build_transformer(tiny_base(), tiny.generate_examples("single")[0])
    assert repr(fitted.model) == repr(untrained.model)
    assert fitted.model.config._attn_implementation == untrained.model.config._attn_implementation


def test_dropout_has_the_given_rate_preserves_the_mean_and_is_seeded():
    torch.manual_seed(1)
    first, second = (apply_bit_dropout(torch.ones(999, 1001), 0.1) for _ in range(2))
    assert (first == 0).float().mean() == pytest.approx(0.1, abs=2e-3)
    assert first.mean() == pytest.approx(1, abs=2e-3)
    assert not torch.equal(first, second)
    torch.manual_seed(1)
    assert torch.equal(apply_bit_dropout(torch.ones(999, 1001), 0.1), first)


def test_fast_matmul_keeps_full_precision():
    matrix = torch.randn(700, 768)
    with use_fast_fp32_matmul():
        product = matrix @ matrix.T
    assert (product - matrix.double() @ matrix.double().T).abs().max() < 2e-3
