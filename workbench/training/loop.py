"""The training loop: optimiser steps, metric logging, evaluation and checkpointing."""

import math
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from statistics import fmean
from typing import TYPE_CHECKING, NoReturn

import numpy as np
import torch

from jobs.errors import UserError
from workbench.data.examples import Positions
from workbench.training.checkpoints import Checkpoints, TrainerState
from workbench.training.cuda_graphs import CudaGraphCache
from workbench.training.device import is_out_of_memory, resolve_dtype, use_fast_fp32_matmul
from workbench.training.fitting import (
    CHECKPOINT_DIRECTORY,
    DivergenceError,
    Fitting,
    ProcessRank,
    ProgressReporter,
)
from workbench.training.learner import Batch, Inputs, Learner, move_to_device
from workbench.training.optimiser import Optimiser
from workbench.training.settings import Schedule, Settings

if TYPE_CHECKING:
    from workbench.training.distributed import DistributedContext

# The maximum number of points in a training curve.
MAX_CURVE_POINTS = 2000
# Metrics are copied from the device after this many seconds or steps.
FLUSH_INTERVAL_SECONDS = 0.2
MAX_BUFFERED_STEPS = 64
# Seed components that separate the random streams for shuffling and for steps.
SHUFFLE_STREAM = 0
STEP_STREAM = 1


class StepExecutor:
    """Run optimiser steps, each in as many micro-batches as memory requires.

    `micro_batch_size` starts at `settings.batch_size`, and is halved when memory runs out.
    """

    def __init__(self, learner: Learner, settings: Settings) -> None:
        self._learner = learner
        self.device = next(learner.module.parameters()).device
        self.dtype = resolve_dtype(settings.precision, self.device)
        self._use_autocast = self.dtype != torch.float32 and not learner.casts_weights
        compute_dtype = torch.float32 if self._use_autocast else self.dtype
        self.optimiser = Optimiser(learner.module, settings, compute_dtype)
        self.micro_batch_size = settings.batch_size
        use_cuda_graphs = settings.cuda_graphs and self.device.type == "cuda" and learner.replayable
        self._graph_cache = CudaGraphCache(self.device) if use_cuda_graphs else None
        self._distributed: DistributedContext | None = None

    def join_process_group(self, process_rank: ProcessRank) -> None:
        """Join the process group. Distributed training does not use CUDA graphs."""
        from workbench.training.distributed import DistributedContext

        self._distributed = DistributedContext(process_rank, self._learner, self.device)
        self._graph_cache = None

    def step(self, rows: Positions, lr: float, seed: tuple[int, ...]) -> int:
        """Run one optimiser step on `rows`, and return their token count.

        `seed` determines every random draw of the step.

        Raises:
            UserError: If the step does not fit in memory.
        """
        compute_gradient = (
            self._compute_distributed_gradient if self._distributed else self._compute_gradient
        )
        while (tokens := compute_gradient(rows, seed)) is None:
            if self._graph_cache:
                self._graph_cache.clear()
            if min(self.micro_batch_size, len(rows)) == 1:
                raise UserError("A single row does not fit in memory. Lower max_length.")
            self.micro_batch_size = (min(self.micro_batch_size, len(rows)) + 1) // 2
        self.optimiser.lr.fill_(lr)
        self._run(self._update, {})
        return tokens

    def autocast(self) -> torch.autocast:
        """Return the mixed-precision context for forward passes."""
        return torch.autocast(self.device.type, torch.bfloat16, enabled=self._use_autocast)

    def _make_batches(self, rows: Positions, seed: tuple[int, ...]) -> list[Batch]:
        rng = np.random.default_rng(seed)
        on_gpu = self.device.type == "cuda"
        reseed = torch.cuda.manual_seed if on_gpu else torch.default_generator.manual_seed
        reseed(int(rng.integers(2**63)))
        return self._learner.batches(rows, self.micro_batch_size, rng)

    def _compute_distributed_gradient(self, rows: Positions, seed: tuple[int, ...]) -> int:
        """Compute the gradient over all ranks, each with its shard of `rows`."""
        distributed = self._distributed
        assert distributed is not None
        shard = rows[distributed.rank :: distributed.world_size]
        # A rank without rows must still join the collective operations, with a loss weight of 0.
        loss_weight = 1 if len(shard) else 0
        batches = self._make_batches(shard if len(shard) else rows[:1], (*seed, distributed.rank))
        terms, tokens = distributed.all_reduce_sum(
            loss_weight * sum(batch.terms for batch in batches),
            loss_weight * sum(batch.tokens for batch in batches),
        )
        total_loss = torch.zeros((), device=self.device)
        try:
            for batch_number, batch in enumerate(batches, 1):
                with distributed.sync_gradients(last=batch_number == len(batches)):
                    with self.autocast():
                        loss = distributed.loss(move_to_device(batch.inputs, self.device))
                    # DistributedDataParallel takes the mean over the processes.
                    loss = loss * (loss_weight * distributed.world_size / max(1, terms))
                    loss.backward()
                total_loss += loss.detach()
        except (RuntimeError, MemoryError) as error:
            if is_out_of_memory(error):
                raise UserError(
                    "Out of memory. Lower batch_size, and raise accumulation."
                ) from None
            raise
        self.optimiser.collect_gradients(distributed.all_reduce_mean(total_loss))
        return tokens

    def _compute_gradient(self, rows: Positions, seed: tuple[int, ...]) -> int | None:
        """Compute the gradient and return the token count, or None if memory ran out."""
        batches = self._make_batches(rows, seed)
        terms = np.array(max(1, sum(batch.terms for batch in batches)), np.float32)
        try:
            for index, batch in enumerate(batches):
                self._run(self._backward, {**batch.inputs, "terms": terms, "first": index == 0})
        except (RuntimeError, MemoryError) as error:
            if not is_out_of_memory(error):
                raise
            return None
        return sum(batch.tokens for batch in batches)

    def _run(self, function: Callable[[Inputs], None], inputs: Inputs) -> None:
        if self._graph_cache:
            self._graph_cache.run(function, inputs)
        else:
            function(move_to_device(inputs, self.device))

    def _backward(self, inputs: Inputs) -> None:
        with self.autocast():
            loss = self._learner.loss(inputs) / inputs["terms"]
        self.optimiser.accumulate(loss, inputs["first"])

    def _update(self, _: Inputs) -> None:
        self.optimiser.update()


class MetricsBuffer:
    """Buffer per-step metrics on the device, so that not every step synchronises with it.

    It reports the loss, learning rate, gradient norm and throughput. `failure` describes the first
    step whose loss or gradient was not finite.
    """

    def __init__(
        self, reporter: ProgressReporter, schedule: Schedule, optimiser: Optimiser
    ) -> None:
        self._reporter = reporter
        self._schedule = schedule
        self._optimiser = optimiser
        self._steps_per_point = math.ceil(schedule.steps / MAX_CURVE_POINTS)
        self._buffered: list[tuple[int, int, torch.Tensor]] = []
        self._point_values: list[tuple[float, float]] = []
        self.failure: str | None = None
        self.reset_timer()

    def reset_timer(self) -> None:
        """Exclude the time since the last `flush` from the throughput."""
        self._start_time = time.perf_counter()

    def add(self, step: int, tokens: int) -> None:
        """Buffer the metrics of `step`, and flush if the buffer is full or old."""
        metrics = torch.stack([self._optimiser.loss, self._optimiser.grad_norm])
        self._buffered.append((step, tokens, metrics))
        if (
            len(self._buffered) >= MAX_BUFFERED_STEPS
            or time.perf_counter() - self._start_time > FLUSH_INTERVAL_SECONDS
        ):
            self.flush()

    def flush(self) -> None:
        """Copy the buffered metrics to the host, check them and report them."""
        if not self._buffered or self.failure:
            return
        steps, tokens, metrics = zip(*self._buffered, strict=True)
        values = torch.stack(metrics).tolist()
        tokens_per_second = sum(tokens) / (time.perf_counter() - self._start_time)
        self._buffered.clear()
        self.reset_timer()
        for step, (loss, norm) in zip(steps, values, strict=True):
            self._point_values.append((loss, norm))
            if not math.isfinite(loss + norm):
                cause = f"gradient became {norm}" if math.isfinite(loss) else f"loss became {loss}"
                self.failure = f"The {cause} at step {step:,}."
            if self.failure or step % self._steps_per_point == 0 or step == self._schedule.steps:
                losses, norms = zip(*self._point_values, strict=True)
                self._point_values.clear()
                self._reporter.metrics(
                    step,
                    loss=fmean(losses),
                    lr=self._schedule.get_learning_rate(step),
                    grad_norm=fmean(norms),
                    tokens_per_second=tokens_per_second,
                )
            if self.failure:
                return
        self._reporter.progress(
            steps[-1] / self._schedule.steps, self._schedule.format_phase(steps[-1])
        )


@dataclass(frozen=True)
class EvalMetric:
    """An evaluation metric, reported as the curve `name`."""

    name: str
    score: Callable[[], float]
    lower_is_better: bool = False


def train(
    learner: Learner,
    settings: Settings,
    fitting: Fitting,
    eval_metrics: tuple[EvalMetric, ...] = (),
) -> None:
    """Train `learner.module` in place, resuming from a checkpoint if there is one.

    Args:
        learner: The module, its training data and its loss.
        settings: The hyperparameters.
        fitting: The reporter, the seed and the directory for checkpoints.
        eval_metrics: The metrics to evaluate. With `settings.keep_best`, the first selects the
            best weights.

    Raises:
        DivergenceError: If the loss or the gradient is not finite.
        UserError: If a step does not fit in memory.
    """
    executor = StepExecutor(learner, settings)
    try:
        with use_fast_fp32_matmul(), torch.enable_grad():
            _run_loop(learner, executor, Schedule(settings, learner.rows), fitting, eval_metrics)
    finally:
        executor.optimiser.release()
        learner.module.eval()


def _run_loop(
    learner: Learner,
    executor: StepExecutor,
    schedule: Schedule,
    fitting: Fitting,
    eval_metrics: tuple[EvalMetric, ...],
) -> None:
    settings = schedule.settings
    reporter = fitting.report
    checkpoints = Checkpoints(
        fitting.directory / CHECKPOINT_DIRECTORY, learner.module, executor.optimiser
    )
    state = checkpoints.load() or TrainerState(executor.micro_batch_size)
    executor.micro_batch_size = state.batch_size
    if fitting.process_rank:
        executor.join_process_group(fitting.process_rank)
    if fitting.process_rank and fitting.process_rank.rank:
        _run_worker_rank(learner, executor, schedule, fitting.seed, state.step)
    reporter.rewind(state.step)
    if state.step:
        reporter.note(f"Resumed after step {state.step:,}.")
    print(f"{schedule.steps:,} steps on {executor.device.type} in {executor.dtype}")
    metrics_buffer = MetricsBuffer(reporter, schedule, executor.optimiser)
    learner.module.train()

    with fitting.catch_stop() as stop:
        for step, rows in _iter_steps(schedule, fitting.seed, state.step):
            if 0 < settings.patience <= state.evaluations_since_best:
                reporter.note(f"Stopped early, after step {state.step:,}.")
                break
            tokens = executor.step(
                rows, schedule.get_learning_rate(step), (fitting.seed, STEP_STREAM, step)
            )
            metrics_buffer.add(step, tokens)
            state.step = step
            if executor.micro_batch_size < state.batch_size:
                state.batch_size = executor.micro_batch_size
                reporter.note(
                    "Out of memory: each batch is split into micro-batches "
                    f"of {executor.micro_batch_size}."
                )

            should_evaluate = schedule.is_evaluation_step(step)
            should_stop = stop.is_set()
            should_save = should_stop or checkpoints.due
            if should_evaluate or should_save:
                metrics_buffer.flush()
            if metrics_buffer.failure:
                raise _recover_from_divergence(metrics_buffer.failure, checkpoints, settings)
            if should_evaluate and eval_metrics:
                score = _evaluate(learner, executor, eval_metrics, reporter, step)
                if settings.keep_best:
                    _update_best_checkpoint(score, state, checkpoints)
            if should_save:
                # Otherwise a kill could lose metrics of steps that the checkpoint covers.
                reporter.flush()
                checkpoints.save(state)
            if should_evaluate or should_save:
                metrics_buffer.reset_timer()
            if should_stop:
                break

    if checkpoints.best_weights:
        checkpoints.restore_best_weights()
        reporter.note(
            f"Kept the weights of step {state.best_step:,}, best in {eval_metrics[0].name}."
        )


def _run_worker_rank(
    learner: Learner, executor: StepExecutor, schedule: Schedule, seed: int, completed_steps: int
) -> NoReturn:
    """Run the steps on a rank other than 0, which does not evaluate, save or report."""
    learner.module.train()
    for step, rows in _iter_steps(schedule, seed, completed_steps):
        executor.step(rows, schedule.get_learning_rate(step), (seed, STEP_STREAM, step))
    raise SystemExit


def _iter_steps(
    schedule: Schedule, seed: int, completed_steps: int
) -> Iterator[tuple[int, Positions]]:
    """Yield each step after `completed_steps` with its rows. Every epoch is reshuffled."""
    size = schedule.rows_per_step
    for step in range(completed_steps, schedule.steps):
        epoch, epoch_step = divmod(step, schedule.steps_per_epoch)
        if epoch_step == 0 or step == completed_steps:
            order = np.random.default_rng((seed, SHUFFLE_STREAM, epoch)).permutation(schedule.rows)
        yield step + 1, order[epoch_step * size : (epoch_step + 1) * size]


def _evaluate(
    learner: Learner,
    executor: StepExecutor,
    eval_metrics: tuple[EvalMetric, ...],
    reporter: ProgressReporter,
    step: int,
) -> float:
    """Report every metric, and return the first one's value, signed so that higher is better."""
    learner.module.eval()
    with executor.autocast():
        scores = {metric.name: metric.score() for metric in eval_metrics}
    learner.module.train()
    reporter.metrics(step, **scores)
    return scores[eval_metrics[0].name] * (-1 if eval_metrics[0].lower_is_better else 1)


def _update_best_checkpoint(score: float, state: TrainerState, checkpoints: Checkpoints) -> None:
    state.evaluations_since_best += 1
    if state.best_score is None or score > state.best_score:
        state.best_score = score
        state.best_step = state.step
        state.evaluations_since_best = 0
        checkpoints.store_best_weights()


def _recover_from_divergence(
    failure: str, checkpoints: Checkpoints, settings: Settings
) -> DivergenceError:
    """Restore the last checkpoint, if any, and return the error that describes `failure`."""
    advice = f"Train again with a lower learning rate, such as lr={min(settings.lr / 5, 1e-4):g}."
    state = checkpoints.load()
    if state is None:
        return DivergenceError(f"{failure} There was no checkpoint yet. {advice}", usable=False)
    checkpoints.restore_best_weights()
    outcome = f"The run keeps the weights of step {state.best_step or state.step:,}."
    return DivergenceError(f"{failure} {outcome} {advice}", usable=True)
