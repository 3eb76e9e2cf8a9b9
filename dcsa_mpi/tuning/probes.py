"""Extra evaluations of F on the run's own current samples. They advance no chain and draw no random number."""

import bisect
import functools
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from ..engine.models import MAX_DENSE_DIM
from ..engine.state import State
from .reduction import compute_agent_mean

_MAX_PROBED_AGENTS = 256
_MAX_VALUES = 4_000_000  # in one array
_MAX_SIGN_DIRECTIONS = 8


def _make_empty_iterations() -> np.ndarray:
    return np.empty(0, np.int64)


def count_directions(dim: int) -> int:
    """Return the number of finite differences on one sample."""
    return dim if dim <= MAX_DENSE_DIM else max(1, min(_MAX_SIGN_DIRECTIONS, _MAX_VALUES // (4 * dim)))


def get_directions(dim: int, iteration: int) -> np.ndarray:
    """Return the unit vectors, or above MAX_DENSE_DIM random signs, which estimate the Jacobian's diagonal."""
    if dim <= MAX_DENSE_DIM:
        return np.eye(dim)
    return 2.0 * np.random.default_rng(iteration).integers(2, size=(count_directions(dim), dim)) - 1


@dataclass
class ProbePlan:
    """Where F is evaluated during one window. Equal on all ranks."""

    center: np.ndarray  # [d]: the agents' mean at the start of the window
    perturbation: np.ndarray  # [d]: of the central differences
    jacobian_iterations: np.ndarray = field(default_factory=_make_empty_iterations)
    bias_iterations: np.ndarray = field(default_factory=_make_empty_iterations)  # F at `center` against F at theta_i
    trial_iterations: np.ndarray = field(default_factory=_make_empty_iterations)
    trial_directions: np.ndarray | None = None  # [trial iterations, m, d]
    trial_steps: np.ndarray | None = None  # each direction is tried with each of these

    @functools.cached_property
    def _iterations(self) -> list[int]:
        kinds = (self.jacobian_iterations, self.bias_iterations, self.trial_iterations)
        return sorted({iteration for kind in kinds for iteration in kind.tolist()})

    def get_iterations(self, first: int, stop: int) -> list[int]:
        return self._iterations[
            bisect.bisect_left(self._iterations, first) : bisect.bisect_left(self._iterations, stop)
        ]

    def get_offsets(self, iteration: int) -> np.ndarray | None:
        """Return the displacements [points, d] from each agent's iterate. The first is zero."""
        zero = np.zeros((1, len(self.center)))
        if iteration in self.jacobian_iterations.tolist():
            offsets = get_directions(len(self.center), iteration) * self.perturbation
            return np.concatenate([zero, offsets, -offsets])
        if iteration in self.trial_iterations.tolist():
            assert self.trial_directions is not None and self.trial_steps is not None
            directions = self.trial_directions[iteration - self.trial_iterations[0]]
            return np.concatenate([zero, *(self.trial_steps[:, None] * direction for direction in directions)])
        return None


class ProbeValues(NamedTuple):
    """What the root receives, in the order of the iterations."""

    by_iteration: list[tuple[int, np.ndarray]]  # F as [points, probed agents, d]
    bias_samples: np.ndarray  # [samples, 2, d]: the means of F(center) - F(theta_i) and of center - theta_i


class Prober:
    """Evaluates one rank's agents, and holds the values until the ranks synchronize."""

    def __init__(self, state: State, dim: int) -> None:
        self._state, self._dim = state, dim
        values_per_agent = (2 * count_directions(dim) + 1) * dim
        agent_count = state.block.agent_count
        self._stride = -(-agent_count // min(_MAX_PROBED_AGENTS, max(1, _MAX_VALUES // values_per_agent)))
        self.probed_agent_count = agent_count // self._stride
        # The number of probed iterations that one chunk may contain.
        self.capacity = max(1, _MAX_VALUES // max(values_per_agent * self.probed_agent_count, 2 * agent_count * dim))
        self._values: list[tuple[int, np.ndarray, np.ndarray]] = []
        self._bias_samples: list[np.ndarray] = []

    def evaluate(self, plan: ProbePlan) -> None:
        """Evaluate what `plan` asks for at the current iteration."""
        state = self._state
        theta = state.theta[:, 0]
        if state.iteration in plan.bias_iterations.tolist():
            points = np.empty((2, *theta.shape))
            points[0], points[1] = plan.center, theta
            at_center, at_theta = state.evaluate(points)
            points[0], points[1] = at_center - at_theta, plan.center - theta
            self._bias_samples.append(points)
        if (offsets := plan.get_offsets(state.iteration)) is not None:
            is_probed = (state.block.agents + state.iteration) % self._stride == 0
            is_probed &= state.membership.get_mask(state.block.agents, state.iteration + 1)
            count = max(1, _MAX_VALUES // theta.size)
            values = [
                state.evaluate(theta + offsets[first : first + count, None]).compress(is_probed, axis=1)
                for first in range(0, len(offsets), count)
            ]
            self._values.append((state.iteration, state.block.agents[is_probed], np.concatenate(values, axis=0)))

    def collect_values(self) -> ProbeValues:
        """Send the values to the root. Collective if any iteration was probed."""
        block, by_iteration, bias_samples = self._state.block, [], np.empty((0, 2, self._dim))
        if self._values:
            for parts in zip(*block.communicator.gather(self._values), strict=True):
                iterations, agents, values = zip(*parts, strict=True)
                order = np.argsort(np.concatenate(agents))
                ordered = values[0] if len(parts) == 1 else np.concatenate(values, axis=1).take(order, axis=1)
                by_iteration.append((iterations[0], ordered))
        if self._bias_samples:
            bias_samples = compute_agent_mean(block, np.array(self._bias_samples), self._state.get_counted())
        self._values, self._bias_samples = [], []
        return ProbeValues(by_iteration, bias_samples)
