"""Observes a run: it fills the history, calls the callback, reports progress and saves checkpoints."""

import contextlib
import math
import time
import warnings
from pathlib import Path

import numpy as np

from ..config import limits
from ..config.options import format_flag
from ..console import Console
from ..engine.serialization import SerializationError
from ..engine.state import ChunkReport, State
from ..errors import InputError, wrap_error
from ..storage import checkpoint
from ..storage.log import RunLog
from ..storage.metadata import RunMetadata
from ..storage.status_events import publish_status
from .log_points import count_log_points, is_log_point
from .monitor import Measurements, Monitor
from .request import CallbackInfo, Request
from .runner import Runner
from .step_selection import describe_step_size

_CHECKPOINT_SECONDS = 30.0
_MAX_CHECKPOINT_FRACTION = 0.01  # of the run time, under the default interval


class Recorder:
    """The `Observer` of a `Runner`. Every rank holds one, and its methods are collective."""

    def __init__(
        self, runner: Runner, monitor: Monitor, request: Request, directory: Path | None, metadata: RunMetadata | None
    ) -> None:
        """`metadata` is None on all ranks but the root."""
        self._settings, self._block, self._callback = runner.settings, runner.plan.block, request.callback
        self._communicator, self._monitor = self._block.communicator, monitor
        self.directory, self._structure = directory, runner.problem.structure
        self.log = RunLog(metadata, monitor.columns, directory) if metadata else None
        self.console = Console(self._communicator.is_root, self._settings.quiet)
        self.resume_check = None
        if directory:
            from .resume_check import ResumeCheck

            self.resume_check = ResumeCheck(runner.problem, runner.state, self._settings)
        self.resume_obstacle = ""  # why a resume could not continue from the current iteration
        has_callback, has_user_code = self._communicator.broadcast(
            (bool(request.callback), bool(request.callback or request.metrics or runner.problem.theta_star_at))
        )
        self._is_from_python = self._communicator.broadcast(bool(metadata and metadata.from_python))
        self.max_log_points = 1 if has_callback else runner.state.snapshot_capacity
        self.has_callback = has_callback
        self._can_fail = has_user_code or bool(directory) or self._settings.record_theta
        self.calls_python = has_user_code or runner.state.calls_python
        self._trajectory: list[np.ndarray] = []
        self._logged_iteration = self._saved_iteration = -1
        self._checkpoint_deadline = 0.0

    def restore_checkpoint(self, runner: Runner, saved: checkpoint.Checkpoint) -> None:
        self._monitor.set_traffic(saved.message_count, saved.get_byte_count(runner.state.message_bytes))
        self._saved_iteration = saved.iteration
        self._schedule_checkpoint(0.0)
        with self._communicator.propagate_errors():
            if self.log and self.directory:
                self.log.load_rows()
                self._trajectory = list(checkpoint.read_trajectory(self.directory))

    def start_recording(self, runner: Runner) -> bool:
        """Prepare to continue from the current iteration, and return whether the callback ends the run at once."""
        iteration, interval = runner.state.iteration, self._settings.log_every
        del self._trajectory[count_log_points(iteration, interval) :]
        with self._communicator.propagate_errors():
            if self.log:
                # Keep the rows that an uninterrupted run would have by now.
                self.log.open(
                    lambda iterations: (iterations <= iteration) & is_log_point(iterations, interval), iteration
                )
                self.console.print_header(self.log.metadata.to_dict(), iteration)
        last_row = self.log.get_last_row() if self.log else {}
        self._logged_iteration = self._communicator.broadcast(int(last_row.get("iteration", -1)))
        return iteration == 0 and self.record_current_iteration(runner)

    def record_chunk(self, runner: Runner, report: ChunkReport, log_points: np.ndarray, seconds: np.ndarray) -> bool:
        buffers, count = runner.state.monitor_buffers, len(log_points)
        snapshots = (
            buffers.theta_snapshots[:count],
            buffers.metric_snapshots[:count],
            self._monitor.get_snapshot_traffic(count),
        )
        is_stopped = count > 0 and self._record_rows(runner, log_points, seconds, *snapshots)
        self._monitor.add_traffic(report)
        if self.log:
            self.console.report_progress(runner.state.iteration, self.log.get_last_row)
            if self.directory:
                publish_status(iteration=runner.state.iteration)
        return is_stopped

    def record_current_iteration(self, runner: Runner) -> bool:
        """Add a row for the current iteration if it has none, and return whether the callback ends the run."""
        state = runner.state
        if self._logged_iteration == state.iteration:
            return False
        iterations, seconds = np.array([state.iteration]), np.array([runner.loop_seconds])
        return self._record_rows(runner, iterations, seconds, *_take_snapshot(state))

    def replace_last_row(self, runner: Runner, diverged_at: np.ndarray) -> None:
        """Recompute the current iteration's row, without the replicas that `diverged_at` excludes."""
        iterations, measurements = (
            np.array([runner.state.iteration]),
            self._monitor.measure_snapshots(*_take_snapshot(runner.state)),
        )
        with self._communicator.propagate_errors(), runner.stop_condition.defer_stop():
            if self.log:
                self.log.retain_rows(lambda logged: logged < iterations[0])
                rows = self._monitor.build_rows(iterations, measurements, runner.get_residuals(iterations), diverged_at)
                self.log.append_rows(rows, np.array([runner.loop_seconds]))

    def get_trajectory(self) -> np.ndarray | None:
        """On the root: return [rows, N, d], or None without `record_theta`."""
        return np.stack(self._trajectory) if self._trajectory else None

    def is_checkpoint_due(self) -> bool:
        return bool(self.directory) and self._communicator.is_root and time.monotonic() >= self._checkpoint_deadline

    def save_checkpoint(self, runner: Runner) -> None:
        """Write a checkpoint, if the run has a directory and has advanced since the last one."""
        state, communicator, start_time = runner.state, self._communicator, time.monotonic()
        if not (self.directory and self.resume_check) or self._saved_iteration == state.iteration:
            return
        communicator.set_timeout(None)
        message_count, byte_count = self._monitor.get_traffic()
        saved = None
        with communicator.propagate_errors(), runner.stop_condition.defer_stop():
            check_arrays, hidden_state = self.resume_check.compute_arrays(not self._is_from_python)
            if self.log:
                self.log.sync_rows()
                saved = checkpoint.Checkpoint(
                    run_id=self.log.metadata.run_id,
                    iteration=state.iteration,
                    loop_seconds=runner.loop_seconds,
                    next_termination_check=runner.next_termination_check,
                    message_count=message_count,
                    byte_count=byte_count,
                    theta_star=runner.problem.theta_star,
                    divergence=runner.divergence.get_state(),
                    runner=runner.get_state(),
                    problem=runner.problem.get_checkpoint_arrays(),
                )
        try:
            checkpoint.save_checkpoint(self.directory, saved, state, check_arrays, self._trajectory)
            with communicator.propagate_errors():
                if hidden_state:
                    raise SerializationError(hidden_state)
        except SerializationError as error:
            self._report_obstacle(str(error))
        self._saved_iteration = state.iteration
        with communicator.propagate_errors():
            if self.log and self.log.is_open:
                step_size = describe_step_size(runner.step_size, self._settings)
                self.log.update_metadata(
                    iterations_done=state.iteration, loop_seconds=runner.loop_seconds, step_size=step_size
                )
        self._schedule_checkpoint(time.monotonic() - start_time)

    def _report_obstacle(self, reason: str) -> None:
        if not self.resume_obstacle and self._communicator.is_root:
            warnings.warn(f"this run cannot be resumed, because {reason}", stacklevel=1)
        self.resume_obstacle = reason

    def _schedule_checkpoint(self, cost_seconds: float) -> None:
        interval = self._settings.checkpoint_every or max(_CHECKPOINT_SECONDS, cost_seconds / _MAX_CHECKPOINT_FRACTION)
        self._checkpoint_deadline = time.monotonic() + interval

    def _record_rows(
        self,
        runner: Runner,
        iterations: np.ndarray,
        seconds: np.ndarray,
        thetas: np.ndarray,
        metric_values: np.ndarray,
        traffic: np.ndarray,
    ) -> bool:
        block, is_stopped = self._block, False
        if self._settings.record_theta:
            first_replica = thetas.reshape(len(thetas), len(block.agents), block.replicas, -1)[:, :, 0]
            self._trajectory += list(block.gather_by_agent(first_replica.swapaxes(0, 1)).swapaxes(0, 1))
        measurements = self._monitor.measure_snapshots(thetas, metric_values, traffic)
        self._logged_iteration = int(iterations[-1])
        errors = self._communicator.propagate_errors() if self._can_fail else contextlib.nullcontext()
        with errors, runner.stop_condition.defer_stop():
            if self.log:
                residuals, diverged_at = runner.get_residuals(iterations), runner.divergence.diverged_at
                self.log.append_rows(
                    self._monitor.build_rows(iterations, measurements, residuals, diverged_at), seconds
                )
                validate_trajectory_size(len(self._trajectory), block.agent_count, runner.problem.dim)
                is_stopped = self._call_callback(self.log, measurements, runner.divergence.alive)
        return self._communicator.broadcast(is_stopped) if self.has_callback else False

    def _call_callback(self, log: RunLog, measurements: Measurements, alive: np.ndarray) -> bool:
        if self._callback is None or not alive.any():
            return False
        theta_mean = measurements.theta_mean[-1, alive.argmax()]
        theta_mean = self._structure.unflatten(theta_mean) if self._structure else theta_mean
        info = CallbackInfo(self._logged_iteration, theta_mean, log.get_last_row())
        try:
            return_value = self._callback(info)
        except Exception as error:
            raise wrap_error(f"callback, iteration {info.iteration}", error) from error
        return _is_true(return_value)


def _is_true(value: object) -> bool:
    """Accept only booleans, also NumPy's, JAX's and PyTorch's, since a lambda may return the value of any call."""
    is_boolean_scalar = (
        str(getattr(value, "dtype", "")).endswith("bool") and math.prod(getattr(value, "shape", ())) == 1
    )
    return bool(value) if is_boolean_scalar else value is True


def _take_snapshot(state: State) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the arguments of `Monitor.measure_snapshots` for the current iteration."""
    return state.theta[None].copy(), state.monitor_buffers.metric_values[None], np.zeros((1, 2))


def validate_trajectory_size(row_count: int, agent_count: int, dim: int) -> None:
    if (byte_count := 8 * row_count * agent_count * dim) > limits.TRAJECTORY_BYTES:
        raise InputError(
            f"{format_flag('record_theta')} needs {byte_count / 1e9:,.2f} GB for {row_count:,} log points, and the "
            f"limit is {limits.TRAJECTORY_BYTES / 1e9:g} GB; set a larger {format_flag('log_every')}"
        )
