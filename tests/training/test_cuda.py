"""Training on a GPU. Nothing is downloaded; `make cuda` runs these tests and the benchmark."""

import math
from functools import partial

import numpy as np
import pytest
import torch

from jobs.context import Stopped
from tests import tiny
from tests.training.reference import compute_gradient, compute_reference_loss, flatten_weights
from tests.training.test_loop import stop_after_steps
from workbench.training.fitting import DivergenceError, Fitting
from workbench.training.loop import EvalMetric, StepExecutor
from workbench.training.runner import SequenceLearner
from workbench.training.settings import Settings

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


@pytest.fixture(params=[False, True], ids=["eager", "graphs"])
def fit(fit, request):
    return partial(fit, cuda_graphs=request.param)


def make_executor(transformer, sequences):
    learner = SequenceLearner(transformer.network, transformer.objective, sequences)
    learner.replayable = True
    transformer.model.train()
    return StepExecutor(learner, Settings(precision="bf16", clip=0, cuda_graphs=True))


def get_losses(fitted):
    return np.array(fitted.reported.curves["loss"])[:, 1]


@pytest.mark.parametrize("kind", tiny.OBJECTIVES)
@pytest.mark.parametrize("architecture", tiny.FAST_PATH_ARCHITECTURES)
def test_replayed_steps_have_the_reference_loss_and_gradients(tiny_base, architecture, kind):
    task, rows = tiny.generate_examples(kind, 96, max_filler_words=40)
    transformer, reference = (
        tiny.build_transformer(tiny_base(architecture, dropout=0.0), task) for _ in range(2)
    )
    sequences = transformer.objective.augment(
        transformer.objective.encode(rows), np.random.default_rng(0)
    )
    transformer.objective.augment = lambda batch, random: batch
    with transformer.network.activate():
        executor = make_executor(transformer, sequences)
        for step, indices in enumerate(np.arange(96).reshape(6, 16)):
            executor.micro_batch_size = 16 if step < 4 else 6
            executor.step(indices, 0.0, (step,))
            expected = compute_reference_loss(reference, sequences.take(indices), kind)
            actual_gradient = torch.cat(
                [w.grad.flatten() for w in executor.optimiser.weights.values()]
            )
            expected_gradient = compute_gradient(reference.model, expected)
            assert executor.optimiser.loss.item() == pytest.approx(expected.item(), rel=0.02)
            assert (
                actual_gradient - expected_gradient
            ).norm() < 0.02 * expected_gradient.norm() + 0.02
    assert len(executor._graph_cache._graphs) > 2


@pytest.mark.parametrize("kind", ["single", "tagging", "qa", "mlm"])
def test_a_step_never_synchronises_the_device_and_samples_new_dropout(tiny_base, kind):
    task, rows = tiny.generate_examples(kind)
    transformer = tiny.build_transformer(tiny_base(), task)
    losses = []
    sequences = transformer.objective.encode(rows)
    with transformer.network.activate(sequences.ids):
        executor = make_executor(transformer, sequences)
        torch.cuda.set_sync_debug_mode("error")
        try:
            for seed in (0, 0, 1, 0):
                executor.step(np.arange(24), 0.0, (seed,))
                losses.append(executor.optimiser.loss.clone())
        finally:
            torch.cuda.set_sync_debug_mode("default")
    assert losses[1].item() == pytest.approx(losses[3].item(), rel=1e-5)
    assert losses[1].item() != pytest.approx(losses[2].item(), rel=1e-5)


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
@pytest.mark.parametrize("architecture", ["bert", "distilbert", *tiny.STOCK_ARCHITECTURES])
def test_any_architecture_learns_with_validation_enabled(fit, tiny_base, architecture, precision):
    _, dev = tiny.generate_examples("single", seed=1)

    def compute_accuracy(fitted):
        return (fitted.predict(dev).argmax(axis=1) == dev.targets.argmax(axis=1)).mean()

    def make_validators(fitted):
        return (EvalMetric("dev_accuracy", lambda: compute_accuracy(fitted)),)

    fitted = fit(
        base=tiny_base(architecture),
        precision=precision,
        epochs=3,
        row_count=400,
        make_validators=make_validators,
    )
    assert min(compute_accuracy(fitted), fitted.reported.curves["dev_accuracy"][-1][1]) > 0.9


def test_predictions_match_the_cpu(fit):
    fitted = fit(precision="bf16")
    _, dev = tiny.generate_examples("single", 200, seed=1)
    on_gpu = fitted.predict(dev)
    fitted.model.cpu()
    np.testing.assert_allclose(on_gpu, fitted.predict(dev), atol=1e-4)


def test_a_stopped_fit_resumes_with_the_same_losses(fit, tmp_path):
    uninterrupted = fit(precision="bf16")
    with pytest.raises(Stopped):
        fit(
            directory=tmp_path,
            fitting_options={"catch_stop": lambda: stop_after_steps(5)},
            precision="bf16",
        )
    resumed = fit(directory=tmp_path, precision="bf16")
    np.testing.assert_allclose(get_losses(resumed), get_losses(uninterrupted)[5:], atol=0.02)


def test_a_diverging_fit_stops_with_finite_weights(tiny_base, tmp_path):
    task, rows = tiny.generate_examples("single")
    transformer = tiny.build_transformer(tiny_base(), task)
    reporter = tiny.RecordingReporter()
    with pytest.raises(DivergenceError):
        settings = Settings(50, 8, 1e30, weight_decay=0, cuda_graphs=True)
        transformer.fit(transformer.objective.encode(rows), settings, Fitting(reporter, tmp_path))
    assert not math.isfinite(reporter.curves["grad_norm"][-1][1])
    assert flatten_weights(transformer.model).isfinite().all()


@pytest.mark.parametrize("during_capture", [False, True])
def test_a_batch_that_exceeds_gpu_memory_is_split(tiny_base, tmp_path, during_capture):
    """With `during_capture`, memory runs out while a CUDA graph is being captured."""
    task, rows = tiny.generate_examples("single", 4096, max_filler_words=100)
    base = tiny_base(dropout=0.0, width=256)
    reporters = [tiny.RecordingReporter(), tiny.RecordingReporter()]
    total_memory = torch.cuda.get_device_properties(0).total_memory

    def limit_memory():
        torch.cuda.empty_cache()
        torch.cuda.set_per_process_memory_fraction(
            (torch.cuda.memory_reserved() + 4e8) / total_memory
        )
        return 0.0

    for reporter in reporters:
        transformer = tiny.build_transformer(base, task)
        is_limited = reporter is reporters[1]
        validators = (EvalMetric("limit", limit_memory),) if is_limited and during_capture else ()
        try:
            if is_limited and not during_capture:
                limit_memory()
            settings = Settings(batch_size=2048, lr=1e-4, eval_steps=1, cuda_graphs=True)
            transformer.fit(
                transformer.objective.encode(rows),
                settings,
                Fitting(reporter, tmp_path),
                validators,
            )
        finally:
            torch.cuda.set_per_process_memory_fraction(1.0)
    assert any("Out of memory" in note for note in reporters[1].notes)
    np.testing.assert_allclose(*(reporter.curves["loss"] for reporter in reporters), atol=0.02)
