"""Computes the rows of the history: the optimality error R^k, the consensus error S^k and the other metrics."""

import math
from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from ..engine.agent_problem import to_vector
from ..engine.faults.solution import has_valid_solution
from ..engine.problem import Problem
from ..engine.state import ChunkReport, State
from ..errors import InputError, wrap_error
from ..parallel.watchdog import monitor_call

_RESERVED_COLUMNS = (
    "residual",
    "diverged_replicas",
    "seconds",
    "status",
    "converged",
    "exit_status",
    "folder",
    "error",
)


class Measurements(NamedTuple):
    """Statistics of m snapshots over the benign and present agents."""

    theta_mean: np.ndarray  # [m, replicas, d]
    consensus_error: np.ndarray  # [m, replicas]
    metric_values: np.ndarray  # [m, replicas, the sampler's metrics]
    traffic: np.ndarray  # [m, 2]: messages and bytes


class Monitor:
    """The root receives sums over the ranks, never the agents' iterates, so its memory does not grow with N."""

    def __init__(self, problem: Problem, state: State, metrics: Mapping[str, Callable[[np.ndarray], float]]) -> None:
        self._problem, self._state, self._metrics = problem, state, metrics
        self._local_traffic = np.zeros(2, np.int64)  # messages and bytes
        self._replica_columns = ["optimality_error", "consensus_error", *problem.columns, *metrics]
        self._band_columns = [f"{name}_{edge}" for edge in ("low", "high") for name in self._replica_columns]
        self._theta_star = problem.theta_star if has_valid_solution(problem, state.membership) else None
        has_solution = self._theta_star is not None or problem.theta_star_at is not None
        self.columns = [
            "iteration",
            *self._replica_columns,
            *([*self._band_columns, "diverged_replicas"] if state.block.replicas > 1 else []),
            *(["residual"] if problem.has_solution and not has_solution else []),
            "messages",
            "bytes",
        ]
        for name in metrics:
            if name in _RESERVED_COLUMNS or self.columns.count(name) > 1:
                raise InputError(f"metrics: {name!r} is the name of a built-in column; choose another name")

    def get_traffic(self) -> list[int]:
        """Return the numbers of messages and bytes that all agents have sent. Collective."""
        return self._state.block.communicator.reduce_sum(self._local_traffic).tolist()

    def set_traffic(self, message_count: int, byte_count: int) -> None:
        if self._state.block.communicator.is_root:
            self._local_traffic[:] = message_count, byte_count

    def get_snapshot_traffic(self, count: int) -> np.ndarray:
        """Return this rank's messages and bytes, [count, 2], from the start of the last chunk to each snapshot."""
        buffers = self._state.monitor_buffers
        return np.column_stack([buffers.message_snapshots[:count], buffers.byte_snapshots[:count]])

    def add_traffic(self, report: ChunkReport) -> None:
        self._local_traffic += (report.message_count, report.byte_count)

    def measure_snapshots(self, thetas: np.ndarray, metric_values: np.ndarray, traffic: np.ndarray) -> Measurements:
        """Reduce m snapshots over the agents. Overwrites `thetas`. Collective."""
        state, block = self._state, self._state.block
        shape = (len(thetas), len(block.agents), block.replicas)
        thetas, agent_count = state.select_counted(thetas.reshape(*shape, -1), 1), state.counted_agent_count
        with np.errstate(all="ignore"):
            means = block.communicator.reduce_sum(np.einsum("mard->mrd", thetas)) / agent_count
            thetas -= means[:, None]  # computing S from squared norms would cause cancellation
            sums = np.empty((len(thetas), block.replicas, 3 + metric_values.shape[-1]))
            sums[..., 0] = np.einsum("mard,mard->mr", thetas, thetas)
            sums[..., 1:3] = (self._local_traffic + traffic)[:, None]
            sums[..., 3:] = state.select_counted(metric_values.reshape(*shape, metric_values.shape[-1]), 1).sum(axis=1)
            sums = block.communicator.reduce_sum(sums)
        return Measurements(means, sums[..., 0], sums[..., 3:] / agent_count, sums[:, 0, 1:3])

    def build_rows(
        self, iterations: np.ndarray, measurements: Measurements, residuals: np.ndarray, diverged_at: np.ndarray
    ) -> np.ndarray:
        """On the root: return [m, columns]. Replicas give the mean of those alive, with a 95% confidence band."""
        means, alive = measurements.theta_mean, iterations[:, None] < diverged_at
        values = np.full((*means.shape[:2], len(self._replica_columns)), np.nan)
        first_metric = 2 + len(self._problem.columns)
        with np.errstate(all="ignore"):
            if (theta_star := self._get_solutions(iterations)) is not None:
                errors = means - theta_star
                values[..., 0] = np.einsum("mrd,mrd->mr", errors, errors)
            values[..., 1] = measurements.consensus_error
            values[..., 2:first_metric] = self._problem.compute_metrics(means, measurements.metric_values)
        for row, replica in np.argwhere(alive).tolist() if self._metrics else ():
            values[row, replica, first_metric:] = self._evaluate_metrics(iterations[row], means[row, replica])
        statistics = [values[:, 0]] if len(diverged_at) == 1 else _summarize_replicas(values, alive)
        residual_column = [residuals] if "residual" in self.columns else []
        return np.column_stack([iterations, *statistics, *residual_column, measurements.traffic])

    def _get_solutions(self, iterations: np.ndarray) -> np.ndarray | None:
        if self._problem.theta_star_at is None:
            return self._theta_star
        return np.array([[get_theta_star(self._problem, iteration)] for iteration in iterations.tolist()])

    def _evaluate_metrics(self, iteration: int, theta_mean: np.ndarray) -> list[float]:
        values = []
        for name, function in self._metrics.items():
            try:
                with monitor_call(f"metric {name!r}"):
                    value = function(theta_mean.copy())
                if math.prod(shape := getattr(value, "shape", ())) != 1:
                    raise InputError(f"it must return one number, but returned shape {tuple(shape)}")
                values.append(float(value))
            except Exception as error:
                raise wrap_error(f"metric {name!r}, iteration {iteration}", error) from error
        return values


def get_theta_star(problem: Problem, iteration: int) -> np.ndarray | None:
    """Return the solution at `iteration`, or None if it is unknown."""
    if problem.theta_star_at is None:
        return problem.theta_star
    try:
        value = problem.theta_star_at(iteration)
    except Exception as error:
        raise wrap_error(f"theta_star({iteration})", error) from error
    theta_star = to_vector(value, f"theta_star({iteration})")
    if len(theta_star) != problem.dim:
        raise InputError(f"theta_star({iteration}) has shape {theta_star.shape}, but theta has shape {(problem.dim,)}")
    return theta_star


def _summarize_replicas(values: np.ndarray, alive: np.ndarray) -> list[np.ndarray]:
    """Return the means, the lower and upper edges of their bands, and the number of diverged replicas."""
    from scipy.special import stdtrit

    mask = alive[..., None]
    count = mask.sum(axis=1)
    with np.errstate(all="ignore"):
        mean = np.sum(values, axis=1, where=mask) / count
        variance = np.sum((values - mean[:, None]) ** 2, axis=1, where=mask) / (count - 1)
        half_width = stdtrit(count - 1, 0.975) * np.sqrt(variance / count)
        return [mean, mean - half_width, mean + half_width, alive.shape[1] - count]
