import math
from contextlib import contextmanager
from threading import Event

import numpy as np
import pytest
import torch
import transformers

from jobs.context import Stopped
from jobs.errors import UserError
from tests import tiny
from tests.training.reference import flatten_weights
from workbench.training.fitting import DivergenceError, Fitting
from workbench.training.learner import Batch, Learner
from workbench.training.loop import EvalMetric, train
from workbench.training.runner import SequenceLearner
from workbench.training.settings import Schedule, Settings

pytestmark = pytest.mark.skipif(torch.cuda.is_available(), reason="results are exact only on a CPU")


class LinearRegression(Learner):
    """A linear regression, to show that the training loop accepts any torch model."""

    rows = 16

    def __init__(self):
        torch.manual_seed(0)
        self.module = torch.nn.Linear(3, 1)
        self.x = torch.randn(16, 3)

    def batches(self, rows, size, random):
        return [Batch({"rows": rows}, len(rows), len(rows))]

    def loss(self, inputs):
        return (self.module(self.x[inputs["rows"]]) - 5).square().sum()


@contextmanager
def stop_after_steps(steps):
    class DelayedEvent(Event):
        poll_count = 0

        def is_set(self):
            self.poll_count += 1
            return self.poll_count >= steps

    yield DelayedEvent()
    raise Stopped


def inject_loss_fault(monkeypatch, condition, fault):
    """Pass the loss through `fault` whenever `condition(call_number, inputs)` is true."""
    original_loss = SequenceLearner.loss
    calls = iter(range(1, 10_000))

    def loss(self, inputs):
        return (
            fault(original_loss(self, inputs))
            if condition(next(calls), inputs)
            else original_loss(self, inputs)
        )

    monkeypatch.setattr(SequenceLearner, "loss", loss)


def make_raising_fault(error):
    def fault(loss):
        raise error

    return fault


def test_steps_match_adamw_with_clipping_and_a_schedule(tmp_path):
    learner, reference = LinearRegression(), LinearRegression()
    settings = Settings(20, 16, 0.1, warmup=0, weight_decay=0.3, precision="fp32")
    train(learner, settings, Fitting(tiny.RecordingReporter(), tmp_path))

    weight, bias = reference.module.parameters()
    groups = [{"params": [weight], "weight_decay": 0.3}, {"params": [bias], "weight_decay": 0}]
    adamw = torch.optim.AdamW(groups, 0.1)
    schedule = transformers.get_linear_schedule_with_warmup(adamw, 0, 20)
    for _ in range(20):
        adamw.zero_grad()
        (reference.loss({"rows": slice(None)}) / 16).backward()
        torch.nn.utils.clip_grad_norm_([weight, bias], 1.0)
        adamw.step()
        schedule.step()
    torch.testing.assert_close(flatten_weights(learner.module), flatten_weights(reference.module))


@pytest.mark.parametrize("decay", ["linear", "cosine", "none"])
def test_the_learning_rate_rises_to_its_peak_and_is_never_zero(decay):
    schedule = Schedule(Settings(1, 1, 1.0, warmup=0.1, decay=decay), 100)
    rates = [schedule.get_learning_rate(step) for step in range(1, 101)]
    assert rates[:11] == sorted(rates[:11]) and rates[10] == 1
    assert rates[10:] == sorted(rates[10:], reverse=True)
    assert min(rates) > 0 and (rates[-1] < 0.02) == (decay != "none")


def test_every_step_reports_its_metrics(fit):
    reported = fit().reported
    for name in ("loss", "lr", "grad_norm", "tokens_per_second"):
        steps, values = zip(*reported.curves[name], strict=True)
        assert steps == tuple(range(1, 13)) and min(values) > 0
    assert reported.fractions[-1] == 1 and reported.phases[-1] == "epoch 2/2"


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
@pytest.mark.parametrize("kind", ["single", "tagging", "qa", "mlm"])
def test_a_stopped_fit_resumes_to_the_same_weights(fit, tmp_path, kind, precision):
    baseline = fit(kind, precision=precision)
    reporter = tiny.RecordingReporter()
    for steps in (4, 3):
        with pytest.raises(Stopped):
            fitting_options = {
                "catch_stop": lambda steps=steps: stop_after_steps(steps),
                "report": reporter,
            }
            fit(kind, directory=tmp_path, fitting_options=fitting_options, precision=precision)
    resumed = fit(
        kind, directory=tmp_path, fitting_options={"report": reporter}, precision=precision
    )
    assert "Resumed after step 7." in reporter.notes
    assert torch.equal(flatten_weights(resumed.model), flatten_weights(baseline.model))
    assert reporter.curves["loss"] == baseline.reported.curves["loss"]


def test_a_crash_while_saving_keeps_the_previous_checkpoint(fit, tmp_path, monkeypatch):
    baseline = fit()
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("workbench.training.checkpoints.Checkpoints.due", True)
        inject_loss_fault(patch, lambda call, _: call == 6, make_raising_fault(KeyboardInterrupt()))
        fit(directory=tmp_path)
    (tmp_path / "checkpoints" / ".draft-0-checkpoint.safetensors").write_bytes(b"half")
    resumed = fit(directory=tmp_path)
    assert resumed.reported.notes == ["Resumed after step 5."]
    assert torch.equal(flatten_weights(resumed.model), flatten_weights(baseline.model))
    assert [p.name for p in (tmp_path / "checkpoints").iterdir()] == ["checkpoint.safetensors"]


@pytest.mark.parametrize("kind", ["single", "tagging", "mlm"])
def test_gradient_accumulation_and_out_of_memory_splits_give_the_same_steps(
    fit, tiny_base, monkeypatch, kind
):
    base = tiny_base(dropout=0.0)
    baseline = fit(kind, base=base)
    accumulated = fit(kind, base=base, batch_size=2, accumulation=4)
    inject_loss_fault(
        monkeypatch,
        lambda call, inputs: call > 2 and len(inputs["lengths"]) > 3,
        make_raising_fault(torch.OutOfMemoryError()),
    )
    memory_limited = fit(kind, base=base)
    assert memory_limited.reported.notes == [
        "Out of memory: each batch is split into micro-batches of 2."
    ]
    for other in (accumulated, memory_limited):
        for curve in ("loss", "grad_norm"):
            np.testing.assert_allclose(*(f.reported.curves[curve] for f in (other, baseline)), 1e-3)


def test_a_row_that_exceeds_memory_is_an_error(fit, monkeypatch):
    inject_loss_fault(
        monkeypatch, lambda *_: True, lambda loss: torch.empty(2**60, dtype=torch.uint8)
    )
    with pytest.raises(UserError, match="Lower max_length"):
        fit()


@pytest.mark.parametrize("saves_checkpoints", [False, True])
def test_a_nan_loss_is_reported_and_stops_the_fit(fit, monkeypatch, saves_checkpoints):
    monkeypatch.setattr("workbench.training.checkpoints.Checkpoints.due", saves_checkpoints)
    inject_loss_fault(monkeypatch, lambda call, _: call == 5, lambda loss: loss * math.nan)
    reporter = tiny.RecordingReporter()
    with pytest.raises(DivergenceError, match="loss became nan at step 5") as caught:
        fit(fitting_options={"report": reporter})
    assert caught.value.usable == saves_checkpoints == ("weights of step 4" in str(caught.value))
    assert reporter.curves["loss"][-1][0] == 5 and math.isnan(reporter.curves["loss"][-1][1])


@pytest.mark.parametrize("interrupted", [False, True])
def test_early_stopping_restores_the_best_weights(fit, tmp_path, interrupted):
    scores = iter([0.1, 0.5, 0.4, 0.5, 0.9])
    predictions = []

    def make_validators(fitted):
        def compute_score():
            predictions.append(fitted.predict(tiny.generate_examples("single")[1]))
            return next(scores)

        return (EvalMetric("dev_f1", compute_score),)

    options = {
        "directory": tmp_path,
        "make_validators": make_validators,
        "epochs": 9,
        "patience": 2,
    }
    if interrupted:
        with pytest.raises(Stopped):
            fit(
                **options,
                keep_best=True,
                fitting_options={"catch_stop": lambda: stop_after_steps(20)},
            )
    fitted = fit(**options, keep_best=True)
    assert len(predictions) == 4 and "Stopped early, after step 24." in fitted.reported.notes
    np.testing.assert_array_equal(
        fitted.predict(tiny.generate_examples("single")[1]), predictions[1]
    )


@pytest.mark.parametrize("architecture", ["bert", *tiny.STOCK_ARCHITECTURES])
@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_any_architecture_learns_in_either_precision(fit, tiny_base, architecture, precision):
    fitted = fit(base=tiny_base(architecture), precision=precision, epochs=3, row_count=400)
    _, dev = tiny.generate_examples("single", seed=1)
    assert (fitted.predict(dev).argmax(axis=1) == dev.targets.argmax(axis=1)).mean() > 0.9
    assert {parameter.dtype for parameter in fitted.model.parameters()} == {torch.float32}
