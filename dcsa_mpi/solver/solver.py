"""One run: its set-up, its iterations and its result."""

import contextlib
import dataclasses
import signal
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from ..config.options import format_flag, get_option_values, is_plain_value
from ..config.settings import Settings
from ..console import print_log_messages
from ..engine.problem import Problem
from ..engine.state import State
from ..errors import EXIT_RESUMABLE, AgentError, DcsaError, InputError, Interrupted, StopRequestedError
from ..parallel import signals
from ..parallel.communicator import Communicator
from ..parallel.environment import limit_blas_threads
from ..parallel.watchdog import Watchdog
from ..storage import checkpoint, run_directory
from ..storage.metadata import RunMetadata
from ..storage.stored_run import StoredRun
from .divergence import DivergenceDetector, compute_scale
from .log_points import count_log_points
from .monitor import Monitor
from .plan import Plan, build_plan
from .recorder import Recorder, validate_trajectory_size
from .request import Request
from .result import Result
from .runner import Runner
from .step_selection import restore_step_size, select_step_size
from .stop_condition import StopCondition
from .summary import build_failure_result, build_result, warn_if_unconverged


class BaseSolver:
    """A run on parsed inputs. Every rank holds one, and its methods are collective."""

    def __init__(
        self,
        communicator: Communicator,
        build_problem: Callable[[], Problem],
        settings: Settings,
        request: Request,
        stored: StoredRun | None = None,
    ) -> None:
        """Set up a new run, or load `stored` without changing its directory.

        `build_problem` is collective. It is called here so that signals and timeouts apply to it.
        """
        self._communicator, self._settings = communicator, _broadcast_settings(communicator, settings)
        self._saves_figure = request.saves_figure
        self._has_directory = bool(stored or self._settings.out or request.needs_directory)
        self._stop_condition = StopCondition(request.start_time, self._settings.time_limit)
        self._status, self._is_recording, self._is_usable = "finished", False, True
        self._lock = stored.lock if stored else run_directory.DirectoryLock()
        try:
            with self._apply_run_limits(), print_log_messages(self._settings.quiet):
                self._runner = self._create_runner(build_problem, request, stored)
                self._recorder = self._create_recorder(request, stored)
                if stored:
                    self._load_checkpoint(stored)
                else:
                    self._recorder.save_checkpoint(self._runner)
                self._runner.state.exchange_halo()
        except BaseException as error:
            self._lock.release()
            if isinstance(error, StopRequestedError):
                error.args = (
                    f"{error} during set-up, before {'it could resume' if stored else 'the first checkpoint'}",
                )
                error.exit_code = EXIT_RESUMABLE if stored else error.exit_code
            raise

    def run(self) -> Result:
        """Iterate to the end of the run, and return its result."""
        with self._apply_run_limits():
            self._advance(self._settings.iterations)
            return self._build_result()

    def _advance_by(self, count: int) -> None:
        """Do `count` iterations. A signal that does not interrupt them is delivered afterwards."""
        with self._apply_run_limits(is_partial=True):
            self._advance(self._runner.state.iteration + count)
            if self._status == "diverged" or (self._runner.has_signal and self._has_directory):
                self._build_result()  # raises DivergedError or Interrupted
            self._runner.has_signal = False

    def _create_runner(
        self, build_problem: Callable[[], Problem], request: Request, stored: StoredRun | None
    ) -> Runner:
        communicator = self._communicator
        problem, settings = build_problem(), self._settings
        root_dim = communicator.broadcast(problem.dim)
        with communicator.propagate_errors():
            request.validate_functions()
            if root_dim != problem.dim:
                raise InputError(
                    f"theta has {root_dim} coordinates on rank 0, but {problem.dim} on rank {communicator.rank}"
                )
            if communicator.is_root and settings.out and not stored:
                run_directory.validate_unused(Path(settings.out), problem.output_files)
            if stored:
                problem.restore_checkpoint_arrays(stored.checkpoint.get_problem_arrays())
        plan = build_plan(communicator, problem, settings, stored.directory if stored else None)
        problem.set_up(plan.block)
        settings = self._settings = _resolve_iterations(problem, settings, stored)
        with communicator.propagate_errors():
            _validate_settings(problem, settings, plan.block.agent_count)
        if stored:
            step_size = restore_step_size(problem, plan, settings, stored.metadata.step_size)
        else:
            step_size = select_step_size(problem, plan, settings)
        state = _create_state(problem, plan, settings)
        return Runner(
            problem, plan, settings, state, step_size, DivergenceDetector(problem, state), self._stop_condition
        )

    def _create_recorder(self, request: Request, stored: StoredRun | None) -> Recorder:
        runner, communicator = self._runner, self._communicator
        directory, metadata = None, None
        with communicator.propagate_errors():
            monitor = Monitor(runner.problem, runner.state, request.get_metrics(runner.problem.structure))
            if communicator.is_root:
                directory, metadata = self._create_metadata(request, stored)
        return Recorder(runner, monitor, request, communicator.broadcast(directory), metadata)

    def _create_metadata(self, request: Request, stored: StoredRun | None) -> tuple[Path | None, RunMetadata]:
        """On the root. run.json is written last, so a killed job can always be either resumed or restarted."""
        from .metadata import create_metadata, update_metadata

        problem, out = self._runner.problem, self._settings.out
        if stored:
            return stored.directory, update_metadata(stored.metadata, self._settings, self._communicator)
        directory = None
        if self._has_directory:
            directory = Path(out) if out else run_directory.create_default_directory(problem.name)
            run_directory.make_directory(directory)
            self._lock.acquire(directory)
            run_directory.validate_unused(directory, problem.output_files)
        return directory, create_metadata(self._runner, request, directory)

    def _load_checkpoint(self, stored: StoredRun) -> None:
        runner, saved = self._runner, stored.checkpoint
        check = None if stored.allow_changes else self._recorder.resume_check
        runner.state.iteration = saved.iteration
        checkpoint.load_agents(
            stored.directory, runner.state, runner.plan.agent_ranks, check.verify_inputs if check else None
        )
        with self._communicator.propagate_errors():
            if check:
                check.verify_operators()
        runner.divergence.set_state(saved.divergence)
        runner.loop_seconds, runner.next_termination_check = saved.loop_seconds, saved.next_termination_check
        runner.set_state(saved.runner)
        self._recorder.restore_checkpoint(runner, saved)

    def _advance(self, stop: int | None) -> None:
        """Iterate up to iteration `stop`, or with None until the run's own rule ends it."""
        with self._record_failure():
            if self._start_recording():
                self._status = "finished"
                return
            problem = self._runner.problem
            self._recorder.console.set_total(
                stop if stop is not None or problem.has_data else problem.default_iterations
            )
            self._status = self._runner.advance(self._recorder, stop)

    def _start_recording(self) -> bool:
        """Mark the run as running, and return whether the callback ends it at iteration 0."""
        if self._is_recording:
            return False
        with self._communicator.propagate_errors():
            if (log := self._recorder.log) and log.directory and not self._lock.is_held:
                self._lock.acquire(log.directory)
                log.verify_unchanged()
        self._is_recording = True
        return self._recorder.start_recording(self._runner)

    def _build_result(self) -> Result:
        """Save the run, release its directory and return its result, or raise if it did not end normally."""
        runner, recorder = self._runner, self._recorder
        with self._record_failure():
            self._start_recording()
            recorder.record_current_iteration(runner)
            if self._status != "diverged":
                recorder.save_checkpoint(runner)
            self._communicator.set_timeout(None)
            result, error = build_result(runner, recorder, self._status, self._saves_figure)
        result.set_structure(runner.problem.structure)
        self._is_recording = False
        self._lock.release()
        if error:
            self._is_usable = False
            raise error
        warn_if_unconverged(result)
        if runner.has_signal:
            runner.has_signal = False
            raise Interrupted(result)
        return result

    @contextlib.contextmanager
    def _record_failure(self) -> Iterator[None]:
        """Record an exception in run.json, and attach the result so far to one from the user's code."""
        try:
            yield
        except BaseException as error:
            runner, recorder, self._is_usable = self._runner, self._recorder, False
            recorder.console.close()
            with contextlib.suppress(DcsaError):
                if recorder.log and recorder.log.is_open and self._is_recording:
                    status = "interrupted" if isinstance(error, KeyboardInterrupt | StopRequestedError) else "failed"
                    recorder.log.update_metadata(status=status, error=str(error))
                is_on_all_ranks = getattr(error, "shared", False) or self._communicator.size == 1
                if isinstance(error, AgentError | InputError) and is_on_all_ranks and self._is_recording:
                    error.result = build_failure_result(runner, recorder)
                    error.result.set_structure(runner.problem.structure)
            self._lock.release()
            raise

    @contextlib.contextmanager
    def _apply_run_limits(self, is_partial: bool = False) -> Iterator[None]:
        """Limit BLAS threads, and apply stop signals and timeouts.

        With `is_partial` the caller continues the run later, so Ctrl-C waits for the chunk's end to leave it usable.
        """
        is_launched = self._communicator.launched
        numbers = signals.get_stop_signals(is_launched) if self._has_directory else []
        if is_partial and not (is_launched or numbers):
            numbers = [signal.SIGINT]
        watchdog: contextlib.AbstractContextManager[object] = contextlib.nullcontext()
        if not is_partial or self._recorder.calls_python:
            watchdog = Watchdog(self._settings.stall_timeout, self._stop_condition.make_error)
        with limit_blas_threads(), signals.handle_stop_signals(numbers, redeliver=is_partial), watchdog:
            yield


def _broadcast_settings(communicator: Communicator, settings: Settings) -> Settings:
    """Use the root's plain values, since a script may give each rank its own temporary directory or seed."""
    if communicator.size == 1:
        return settings
    values: dict[str, Any] = {
        name: value for name, value in get_option_values(settings).items() if is_plain_value(value)
    }
    return dataclasses.replace(settings, **communicator.broadcast(values))


def _resolve_iterations(problem: Problem, settings: Settings, stored: StoredRun | None) -> Settings:
    """Fix the length of a run that cannot stop on convergence: one with a moving solution, or from format 1."""
    has_fixed_length = problem.theta_star_at is not None or (stored is not None and stored.metadata.initial_format == 1)
    if has_fixed_length and not problem.has_data and settings.iterations is None and settings.ci_half_width is None:
        return dataclasses.replace(settings, iterations=problem.default_iterations)
    return settings


def _validate_settings(problem: Problem, settings: Settings, agent_count: int) -> None:
    preconditioner, dim = settings.preconditioner, problem.dim
    if isinstance(preconditioner, np.ndarray) and len(preconditioner) != dim:
        raise InputError(
            f"{format_flag('preconditioner')} must have shape ({dim},) or ({dim}, {dim}), got {preconditioner.shape}"
        )
    has_interval = problem.has_fixed_solution and problem.default_iterations is not None
    if settings.ci_half_width and not has_interval:
        raise InputError(
            f"{format_flag('ci_half_width')} does not apply to this {problem.name} problem, because more iterations "
            "do not narrow a confidence interval for its solution"
        )
    if settings.record_theta:
        iterations = problem.default_iterations if settings.iterations is None else settings.iterations
        validate_trajectory_size(count_log_points(iterations or 0, settings.log_every) + 1, agent_count, dim)


def _create_state(problem: Problem, plan: Plan, settings: Settings) -> State:
    block = plan.block
    with block.communicator.propagate_errors():
        theta0 = problem.get_initial_theta(block)
        if settings.centralized:
            theta0 = np.broadcast_to(theta0.mean(axis=0), theta0.shape)
    scale = compute_scale(problem, block, theta0)
    return block.communicator.run_root_first(
        lambda: State(block, problem.create_sampler(block), plan.topology, plan.layout, settings, theta0, scale)
    )
