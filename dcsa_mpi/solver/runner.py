"""Runs the compiled loop in chunks. Between chunks the ranks synchronize, and decide whether to continue."""

import contextlib
import dataclasses
import time
from typing import NamedTuple, Protocol

import numpy as np

from ..config.settings import Settings
from ..engine.agent_sampler import AgentSampler
from ..engine.monitor_buffers import NEVER
from ..engine.problem import IterationState, Problem
from ..engine.state import ChunkReport, State
from ..parallel.watchdog import monitor_call
from ..schedules import PiecewiseConstant, PowerLaw, StepSize, compute_step_sizes
from ..tuning.controller import Controller
from ..tuning.verdict import Verdict
from .divergence import DivergenceDetector
from .log_points import get_log_points
from .plan import Plan
from .stop_condition import StopCondition

_MIN_CHUNK_SECONDS, _MAX_CHUNK_SECONDS = 0.2, 1.0  # bound the latency of errors, signals and log rows
_SYNCHRONIZATION_FRACTION = 0.02  # within those bounds, chunks grow until synchronization costs no more than this
_MAX_CHUNK_LENGTH = 1 << 17
_MAX_PYTHON_CHUNK_LENGTH = 256  # Python code can slow down at any time, as when a replay buffer fills
_MAX_CHUNK_GROWTH = 8
_MAX_STEP_VALUES = 2_000_000


class ChunkTotals(NamedTuple):
    """The values that are summed over ranks after each chunk. They are integers, so all ranks get equal sums."""

    has_failed: int
    has_grown: int  # an iterate passed a new magnitude threshold
    has_signal: int
    is_past_time_limit: int
    is_checkpoint_due: int
    calls_python: int
    compute_nanoseconds: int
    synchronization_nanoseconds: int


class Observer(Protocol):
    """Receives a run's output. All methods but `is_checkpoint_due` are collective."""

    max_log_points: int  # per chunk
    has_callback: bool

    def record_chunk(self, runner: Runner, report: ChunkReport, log_points: np.ndarray, seconds: np.ndarray) -> bool:
        """Consume the snapshots of a chunk, and return whether the callback ends the run."""

    def is_checkpoint_due(self) -> bool: ...

    def save_checkpoint(self, runner: Runner) -> None: ...


@dataclasses.dataclass(eq=False)
class Runner:
    """Advances a `State`. Every rank holds one, and the methods are collective unless they only get or set state."""

    problem: Problem
    plan: Plan
    settings: Settings
    state: State
    step_size: StepSize
    divergence: DivergenceDetector
    stop_condition: StopCondition

    chose_length: bool = False  # the last `advance` ended by the runner's or the problem's own rule
    has_signal: bool = False  # a signal interrupted the last `advance`
    loop_seconds: float = 0.0
    next_termination_check: int = 0
    state_before_failure: IterationState | None = None  # set when an agent's function fails
    _chunk_length: int = 1
    _synchronization_seconds: float = 0.0

    def __post_init__(self) -> None:
        settings, default_iterations = self.settings, self.problem.default_iterations
        is_tuned = isinstance(self.step_size, PiecewiseConstant)
        self._runs_until_converged = settings.ci_half_width is not None or (
            is_tuned and settings.schedule != "constant" and not settings.no_communication
        )
        self._runs_until_converged &= not self.problem.has_data or settings.ci_half_width is not None
        self._runs_until_converged &= default_iterations is not None
        self._controller = Controller(self.problem, self.state, settings, self.step_size, self.plan.network)

    def advance(self, observer: Observer, stop: int | None) -> str:
        """Iterate up to iteration `stop` or, if it is None, until the run's own rule ends it.

        Returns:
            The status: "finished", "interrupted" or "diverged".
        """
        self.chose_length = self.has_signal = False
        if stop is None and not self._runs_until_converged:
            stop = NEVER if self.problem.has_data else self.problem.default_iterations
        if stop is not None and stop != NEVER and not observer.has_callback:  # a callback can end the run earlier
            self._controller.skip_unused_batches(stop)
        while self.state.iteration < (chunk_stop := self._check_termination(stop)):
            if not self._prefetch_samples(1):
                return "finished"
            totals, is_stopped_by_callback = self._run_chunk(observer, chunk_stop)
            if not self.divergence.alive.any():
                return "diverged"
            if is_stopped_by_callback:
                return "finished"
            if (totals.has_signal or totals.is_past_time_limit) and self.state.iteration != stop:
                self.has_signal = bool(totals.has_signal)
                return "interrupted"
            if totals.is_checkpoint_due:
                observer.save_checkpoint(self)
        self.chose_length = stop is None
        return "finished"

    def build_verdict(self) -> Verdict:
        """Return the verdict on the current iterates. It must not change what a later `advance` does."""
        verdict = self._controller.build_verdict()
        if self._controller.can_roll_back and self._controller.is_diverging():
            self.divergence.update_crossings()
        return verdict

    def get_residuals(self, log_points: np.ndarray) -> np.ndarray:
        """On the root: the `residual` column for the chunk that just ran, or for the current iteration."""
        return self._controller.get_residuals(log_points)

    def get_state(self) -> dict[str, np.ndarray]:
        """On the root: the arrays that a checkpoint stores for the runner."""
        return self._controller.get_state()

    def set_state(self, arrays: dict[str, np.ndarray]) -> None:
        """On every rank of a resumed run, after `state` is loaded. `arrays` is empty for a format 1 checkpoint."""
        self._controller.set_state(arrays)
        self.step_size = self._controller.step_size

    def get_iteration_state(self) -> IterationState:
        state = self.state
        return IterationState(
            state.iteration,
            state.block,
            state.sampler,
            state.theta,
            state.theta_averaged,
            self.divergence.alive,
            self.step_size,
            self.settings,
        )

    def _check_termination(self, stop: int | None) -> int:
        """Return an iteration that the next chunk must not pass, which is the current one to finish."""
        if self._runs_until_converged and (stop is None or self.settings.ci_half_width):
            start_time = time.perf_counter()
            is_finished = self._controller.should_stop()
            self.loop_seconds += time.perf_counter() - start_time
            return self.state.iteration if is_finished else NEVER if stop is None else stop
        if stop is not None:
            return stop
        if self.state.iteration >= self.next_termination_check:
            start_time = time.perf_counter()
            remaining = self.problem.check_termination(self.get_iteration_state())
            self.next_termination_check = self.state.iteration + remaining
            self.loop_seconds += time.perf_counter() - start_time
        return self.next_termination_check

    def _run_chunk(self, observer: Observer, max_stop: int) -> tuple[ChunkTotals, bool]:
        """Run one chunk, which ends at or before `max_stop`. Also return whether the callback ends the run."""
        state, communicator, start_time = self.state, self.plan.block.communicator, time.perf_counter()
        first = state.iteration
        max_length = self._chunk_length
        is_user_schedule = not isinstance(self.step_size, PowerLaw | PiecewiseConstant)
        if is_user_schedule:  # it may have a step size for each coordinate
            max_length = min(max_length, max(1, _MAX_STEP_VALUES // self.problem.dim))
        with self.stop_condition.defer_stop():
            stop = self._controller.prepare_chunk(min(first + max_length, state.window_end, max_stop))
        log_points = get_log_points(first, stop, self.settings.log_every, observer.max_log_points)
        if len(log_points) == observer.max_log_points:
            stop = int(log_points[-1])
        if self.problem.has_data:
            stop = first + self._prefetch_samples(stop - first)
            log_points = log_points[log_points <= stop]
        with communicator.propagate_errors() if is_user_schedule else contextlib.nullcontext():
            steps = compute_step_sizes(self.step_size, first, stop)

        # Ranks run to the end of the chunk after another one fails, so only its start is valid on all of them.
        chunk_start = None
        if communicator.size > 1:
            chunk_start = self.get_iteration_state()._replace(theta=state.theta.copy())
        report = self._advance_state(steps, log_points)
        compute_seconds = time.perf_counter() - start_time
        totals = self._reduce_chunk(observer, report, compute_seconds)
        self._adapt_chunk_length(totals, stop - first)

        if totals.has_grown and not self._controller.can_roll_back:
            self.divergence.update_crossings()
        if totals.has_failed:
            self._handle_failure(report, chunk_start)
            log_points = log_points[log_points <= state.iteration]
        else:
            self._controller.record_chunk(log_points)
        seconds = self.loop_seconds + compute_seconds * (log_points - first) / (stop - first)
        is_stopped_by_callback = observer.record_chunk(self, report, log_points, seconds)
        self._synchronization_seconds = time.perf_counter() - start_time - compute_seconds
        self.loop_seconds += compute_seconds + self._synchronization_seconds
        return totals, is_stopped_by_callback

    def _prefetch_samples(self, iteration_count: int) -> int:
        """Return for how many of the next `iteration_count` iterations every agent has its samples."""
        sampler, communicator = self.state.sampler, self.plan.block.communicator
        if not (self.problem.has_data and isinstance(sampler, AgentSampler)):
            return iteration_count
        with communicator.propagate_errors(), self.stop_condition.defer_stop(), monitor_call("an agent's data"):
            count = sampler.data.prefetch_samples(self.state.iteration, iteration_count)
        return int(communicator.reduce_min(np.array([count]))[0])

    def _advance_state(self, steps: np.ndarray, log_points: np.ndarray) -> ChunkReport:
        communicator = self.plan.block.communicator
        communicator.set_timeout(self.settings.stall_timeout)
        if communicator.size > 1:  # the neighbours' timeout detects a blocked operator
            return self._controller.advance(steps, log_points)
        with self.stop_condition.defer_stop(), monitor_call("the operator or transition"):
            return self._controller.advance(steps, log_points)

    def _reduce_chunk(self, observer: Observer, report: ChunkReport, compute_seconds: float) -> ChunkTotals:
        local = ChunkTotals(
            has_failed=report.failure is not None,
            has_grown=self.divergence.has_local_growth(),
            has_signal=self.stop_condition.has_signal(),
            is_past_time_limit=self.stop_condition.is_past_time_limit(),
            is_checkpoint_due=observer.is_checkpoint_due(),
            calls_python=self.state.calls_python,
            compute_nanoseconds=int(compute_seconds * 1e9) + 1,
            synchronization_nanoseconds=int(self._synchronization_seconds * 1e9),
        )
        return ChunkTotals(*self.plan.block.communicator.reduce_sum(np.array(local, np.int64)).tolist())

    def _adapt_chunk_length(self, totals: ChunkTotals, iteration_count: int) -> None:
        scale = 1e9 * self.plan.block.communicator.size
        target_seconds = totals.synchronization_nanoseconds / scale / _SYNCHRONIZATION_FRACTION
        target_seconds = min(max(target_seconds, _MIN_CHUNK_SECONDS), _MAX_CHUNK_SECONDS)
        target_length = int(iteration_count * target_seconds * scale / totals.compute_nanoseconds)
        max_length = _MAX_PYTHON_CHUNK_LENGTH if totals.calls_python else _MAX_CHUNK_LENGTH
        self._chunk_length = max(1, min(_MAX_CHUNK_GROWTH * self._chunk_length, max_length, target_length))

    def _handle_failure(self, report: ChunkReport, chunk_start: IterationState | None) -> None:
        """Raise the earliest failure, unless all replicas had diverged by then and so caused it."""
        communicator = self.plan.block.communicator
        self.state.iteration = int(
            communicator.reduce_min(np.array([report.failed_at if report.failure else NEVER]))[0]
        )
        if self.divergence.diverged_at.max() > self.state.iteration:
            self.state_before_failure = chunk_start or self.get_iteration_state()
            communicator.raise_collectively(report.failure, report.failed_at)
        communicator.cancel_abort()
