"""Distinguishes divergence from convergence to a distant solution.

The loop records the iteration at which a replica's largest coordinate first passes each power of ten above the
problem's scale. Stable iterates can grow far when the scale is unknown, but in one jump or at a decreasing rate.
"""

import itertools

import numpy as np

from ..config.options import format_flag
from ..config.settings import Settings
from ..engine.monitor_buffers import DECADES, NEVER
from ..engine.problem import Problem
from ..engine.sampler import Block
from ..engine.state import State
from ..errors import DivergedError
from ..schedules import PiecewiseConstant, StepSize

_MAX_SLOWDOWN = 5.0  # of the iterations per decade, for growth to count as exponential
_MIN_ACCELERATION = 3.0  # of the speed from one decade to the next; exponential growth gives 10, a steady drift 1
_MIN_DISTANCE_RATIO = 100.0
_MIN_RESIDUAL_RATIO = 10.0
_STEP_SAMPLE_COUNT = 64


def compute_scale(problem: Problem, block: Block, theta0: np.ndarray) -> float:
    """Return the magnitude above which growth is counted. Collective."""
    magnitude = max(1.0, np.abs(theta0).max(), (problem.bound or 0.0) / 10)
    if block.communicator.is_root and problem.theta_star is not None:
        magnitude = max(magnitude, np.abs(problem.theta_star).max())
    return float(-block.communicator.reduce_min(np.array([-magnitude]))[0])


class DivergenceDetector:
    """Decides which replicas have diverged. Its public attributes are equal on all ranks."""

    def __init__(self, problem: Problem, state: State) -> None:
        """`state` must be at iteration 0. Collective."""
        self._problem, self._state = problem, state
        self._initial_mean = self._compute_means()[0]
        self._crossing_iterations = np.full((state.block.replicas, DECADES), NEVER)
        self._local_crossing_count = 0
        self.diverged_at = np.full(state.block.replicas, NEVER)

    @property
    def alive(self) -> np.ndarray:
        """[replicas]: False for those that have diverged."""
        return self.diverged_at == NEVER

    def has_local_growth(self) -> bool:
        """Return whether an iterate of this rank has passed a threshold since the last `update_crossings`."""
        return self._state.monitor_buffers.crossing_counts.sum() != self._local_crossing_count

    def update_crossings(self) -> None:
        """Detect exponential growth and values beyond the problem's bound. Collective."""
        self._set_crossing_iterations(
            self._state.block.communicator.reduce_min(self._state.monitor_buffers.crossing_iterations)
        )

    def get_state(self) -> dict[str, np.ndarray]:
        return {
            "crossed": self._crossing_iterations,
            "levels": self._state.monitor_buffers.thresholds,
            "start": self._initial_mean,
        }

    def set_state(self, arrays: dict[str, np.ndarray]) -> None:
        buffers = self._state.monitor_buffers
        buffers.thresholds[:], buffers.crossing_iterations[:] = arrays["levels"], arrays["crossed"]
        buffers.crossing_counts[:] = np.count_nonzero(buffers.crossing_iterations != NEVER, axis=1)
        # Format 1 has no initial iterate, but the thresholds bound its magnitude.
        self._initial_mean = arrays.get("start", np.full_like(self._initial_mean, buffers.thresholds[0] / 10))
        self._set_crossing_iterations(arrays["crossed"])

    def find_final_divergence(self, step_size: StepSize) -> np.ndarray:
        """Return `diverged_at`, with the replicas added that end far worse than they began. Collective.

        This finds polynomial growth, which a diminishing step makes of an unstable operator.
        """
        state, communicator, diverged_at = self._state, self._state.block.communicator, self.diverged_at.copy()
        means = self._compute_means()
        symptoms = communicator.run_on_root(
            lambda: {
                replica: (self._is_accelerating(replica, means[replica], step_size), self._is_farther(means[replica]))
                for replica in np.flatnonzero(self.alive).tolist()
            }
        )
        for replica, (is_accelerating, is_farther) in symptoms.items():
            # Each symptom alone also occurs in stable runs: with a moving solution, large noise or sparse samples.
            if (is_accelerating and is_farther) or (
                (is_accelerating or is_farther) and self._has_larger_residual(means[replica])
            ):
                diverged_at[replica] = state.iteration
        return diverged_at

    def _set_crossing_iterations(self, crossing_iterations: np.ndarray) -> None:
        self._crossing_iterations = crossing_iterations.copy()
        self._local_crossing_count = self._state.monitor_buffers.crossing_counts.sum()
        if self._problem.bound is not None:
            self.diverged_at = crossing_iterations[:, 0].copy()
        else:
            self.diverged_at = np.array([find_exponential_growth(row) for row in crossing_iterations])

    def _compute_means(self) -> np.ndarray:
        state = self._state
        with np.errstate(all="ignore"):
            total = state.block.communicator.reduce_sum(state.select_counted(state.theta).sum(axis=0))
        return total / state.counted_agent_count

    def _is_accelerating(self, replica: int, mean: np.ndarray, step_size: StepSize) -> bool:
        """Return whether the iterates are still large, and gained speed in the time sum_k eps_k as they grew."""
        crossings, thresholds = self._crossing_iterations[replica], self._state.monitor_buffers.thresholds
        if np.abs(mean).max() < thresholds[1]:
            return False
        iterations, counts = np.unique(crossings[crossings != NEVER], return_counts=True)
        durations = [_sum_step_sizes(step_size, *pair) for pair in itertools.pairwise([0, *iterations.tolist()])]
        with np.errstate(all="ignore"):
            speeds = thresholds[np.cumsum(counts) - 1] / durations
            is_faster = speeds[1:] >= _MIN_ACCELERATION * speeds[:-1]
        return int(is_faster.sum()) >= max(2, len(is_faster) - 1)

    def _is_farther(self, mean: np.ndarray) -> bool:
        """Return whether the distance to theta_star, if that is known, has grown far beyond the problem's scale."""
        if (theta_star := self._problem.theta_star) is None:
            return False
        scale = max(np.linalg.norm(self._initial_mean - theta_star), np.linalg.norm(theta_star))
        return bool(0 < _MIN_DISTANCE_RATIO * scale < np.linalg.norm(mean - theta_star))

    def _has_larger_residual(self, mean: np.ndarray) -> bool:
        """Return whether F is much larger at `mean` than at the start, on the same samples. Collective."""
        block = self._state.block
        points = np.repeat(np.stack([self._initial_mean, mean])[:, None], len(block.agents), axis=1)
        try:
            norms = np.linalg.norm(self._state.select_counted(self._state.evaluate(points), 1), axis=2).sum(axis=1)
        except NotImplementedError:  # a Sampler need not define evaluate
            norms = np.zeros(2)
        initial_norm, final_norm = block.communicator.reduce_sum(norms)
        return bool(np.isfinite(initial_norm) and not final_norm <= _MIN_RESIDUAL_RATIO * initial_norm)


def find_exponential_growth(crossing_iterations: np.ndarray) -> int:
    """Return the iteration by which one replica had grown exponentially for five decades, or NEVER."""
    if crossing_iterations[0] == NEVER:
        return NEVER
    iterations, counts = np.unique(crossing_iterations[crossing_iterations != NEVER], return_counts=True)
    decades = np.cumsum(counts)
    iterations_per_decade = np.diff(iterations) / counts[1:]
    for last, iteration in enumerate(iterations.tolist()):
        if decades[last] == DECADES:
            return iteration
        for first in range(last - 1):
            growth = decades[last] - decades[first]
            is_sustained = (last - first >= 4 and growth >= 5) or growth >= 16
            if is_sustained and iterations_per_decade[last - 1] <= _MAX_SLOWDOWN * max(iterations_per_decade[first], 1):
                return iteration
    return NEVER


def _sum_step_sizes(step_size: StepSize, first: int, stop: int) -> float:
    """Approximate the sum of eps_k for first <= k < stop."""
    edges = np.unique(np.geomspace(first + 1, stop + 1, _STEP_SAMPLE_COUNT).round().astype(int)) - 1
    return float(np.diff(edges) @ [np.max(step_size(k)) for k in edges[:-1].tolist()])


def make_divergence_error(diverged_at: np.ndarray, step_size: StepSize, settings: Settings) -> DivergedError:
    if settings.byzantine:
        return DivergedError(
            f"diverged by iteration {diverged_at.max():,}, under attack by {format_flag('byzantine')} agents. Use an "
            f"{format_flag('aggregator')} that tolerates them, or check that the run converges without them"
        )
    remedy = "with a tuned step size. Check"
    if not isinstance(step_size, PiecewiseConstant):
        remedy = (
            f"with a first step size of {np.max(step_size(0)):.3g}. Reduce {format_flag('step_size')} or set it to "
            f"auto, or reduce the early steps with {format_flag('step_offset')}. If small steps also diverge, check"
        )
    return DivergedError(
        f"diverged by iteration {diverged_at.max():,}, {remedy} the operator's sign: descent requires F = -gradient. "
        "If theta should grow this much, start closer to the solution or give theta_star"
    )
