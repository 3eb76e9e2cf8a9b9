"""The statistics of one agent's operator and chain: from a finite model, a Gaussian model, or samples."""

import dataclasses
import itertools
import math
from collections import Counter, deque
from collections.abc import Iterator
from typing import NamedTuple, Protocol

import numpy as np

from ..engine.agent_sampler import AgentSampler
from ..engine.models import FiniteModel, GaussianModel
from ..engine.problem import Problem
from ..engine.sampler import Block
from ..engine.serialization import SerializationError
from .chains import Chain
from .probe import Probe

_MAX_AUTOCOVARIANCE_VALUES = 4_000_000
_MAX_SAMPLE_VALUES = 2_000_000
_MAX_COUNTED_STATES, _MIN_COUNTED_STEPS, _COUNTED_STEP_BUDGET = 100, 500, 10_000
_MIN_STEPS, _MAX_STEPS = 50, 200_000
# Operator evaluations over all agents, for the noise and for each linearization.
_COMPILED_BUDGETS, _PYTHON_BUDGETS = (1_000_000, 500_000), (140_000, 16_000)
_COARSE_BUDGETS = (16_000, 2000)  # also for vectorized functions, whose call costs as much for one agent as for many


class Linearization(NamedTuple):
    mean: np.ndarray  # of F under the stationary distribution
    negative_jacobian: np.ndarray  # of that mean
    max_slope: float  # the largest norm of one sample's Jacobian
    max_norm: float  # the largest norm of one sample's F


class Noise(NamedTuple):
    """The statistics of xi, which is F minus its mean."""

    autocovariances: np.ndarray  # [m, d, d]: E[xi_k xi_{k+l}^T] for l < m
    long_run_covariance: np.ndarray  # their sum over all lags, including negative ones


class ChainSummary(NamedTuple):
    exact: bool
    chain: Chain | None = None
    correlation_time: int | None = None  # if there is no `chain`
    note: str = ""
    unbounded: bool = False
    deterministic: bool = False  # the samples vary, but do not depend on the seed
    states: np.ndarray | None = None  # as in `FiniteModel`


class AgentModel(Protocol):
    exact: bool
    affine: bool | None

    def compute_mean(self, theta: np.ndarray) -> np.ndarray:
        """Return the same mean as `linearize_operator`, at a lower cost."""

    def linearize_operator(self, theta: np.ndarray) -> Linearization: ...

    def compute_noise(self, theta: np.ndarray) -> tuple[np.ndarray, Noise]:
        """Return the most accurate mean of F, and the noise around it."""

    def summarize_chain(self, theta: np.ndarray) -> ChainSummary:
        """Call `compute_noise` first, which estimates the correlation time."""


def build_agent_models(problem: Problem, block: Block, *, is_coarse: bool = False) -> Iterator[AgentModel]:
    """Yield each agent's model. With `is_coarse`, Python functions are sampled less."""
    recent_chains: deque[Chain] = deque(maxlen=4)  # agents with equal matrices share the factorizations
    for agent in range(block.agent_count):
        if gaussian := problem.get_gaussian_model(agent):
            assert problem.theta_star is not None
            yield _GaussianAgent(gaussian, problem.theta_star)
        elif finite := problem.get_finite_model(agent):
            matrix = finite.transition
            matches = (c for c in recent_chains if c.transition is matrix or np.array_equal(c.transition, matrix))
            if (chain := next(matches, None)) is None:
                recent_chains.append(chain := Chain(matrix))
            yield _FiniteAgent(finite._replace(transition=chain.transition), chain)
        else:
            yield _SampledAgent(problem, block, agent, is_coarse)


def _perturb_coordinates(theta: np.ndarray, affine: bool | None) -> tuple[np.ndarray, float]:
    """Return theta followed by its d perturbed copies, and the size of the perturbation."""
    perturbation = 1.0 if affine else 1e-5 * (1 + float(np.abs(theta).max()))
    return theta + perturbation * np.eye(len(theta) + 1, len(theta), -1), perturbation


def _linearize_samples(values: np.ndarray, probabilities: np.ndarray, perturbation: float) -> Linearization:
    """`values` is F for each sample at the points of `_perturb_coordinates`, [samples, 1 + d, d]."""
    slopes = (values[:, :1] - values[:, 1:]).swapaxes(1, 2) / perturbation
    frobenius_norms, max_slope = np.sqrt(np.sum(slopes**2, axis=(1, 2))), 0.0
    for index in np.argsort(-frobenius_norms)[:200]:
        if frobenius_norms[index] > max_slope * (1 + 1e-9):  # it bounds the spectral norm
            max_slope = max(max_slope, float(np.linalg.norm(slopes[index], 2)))
    max_norm = float(np.linalg.norm(values[:, 0], axis=1).max())
    return Linearization(probabilities @ values[:, 0], np.tensordot(probabilities, slopes, 1), max_slope, max_norm)


class _GaussianAgent:
    exact = True
    affine: bool | None = True

    def __init__(self, model: GaussianModel, solution: np.ndarray) -> None:
        self._negative_jacobian, self._covariance, self._mixing_time, self._note = model
        self._solution = solution

    def compute_mean(self, theta: np.ndarray) -> np.ndarray:
        return self._negative_jacobian @ (self._solution - theta)

    def linearize_operator(self, theta: np.ndarray) -> Linearization:
        return Linearization(self.compute_mean(theta), self._negative_jacobian, math.inf, math.inf)

    def compute_noise(self, theta: np.ndarray) -> tuple[np.ndarray, Noise]:
        return self.compute_mean(theta), Noise(self._covariance[None], self._covariance)

    def summarize_chain(self, theta: np.ndarray) -> ChainSummary:
        return ChainSummary(True, correlation_time=self._mixing_time, note=self._note, unbounded=True)


class _FiniteAgent:
    exact = True

    def __init__(self, model: FiniteModel, chain: Chain) -> None:
        self._model, self.affine = model, model.affine
        self._chain, size = chain, len(model.transition)
        self._distribution = np.full(size, 1 / size) if self._chain.distribution is None else self._chain.distribution

    def _evaluate_operator(self, theta: np.ndarray) -> np.ndarray:
        values, directions = self._model.operator(theta), self._model.directions
        return values if directions is None else values[:, None] * directions

    def compute_mean(self, theta: np.ndarray) -> np.ndarray:
        return self._distribution @ self._evaluate_operator(theta)

    def linearize_operator(self, theta: np.ndarray) -> Linearization:
        points, perturbation = _perturb_coordinates(theta, self.affine)
        values = np.stack([self._model.operator(point) for point in points], axis=1)
        if (directions := self._model.directions) is None:
            return _linearize_samples(values, self._distribution, perturbation)
        # Each sample's Jacobian has rank 1, so it need not be formed.
        slopes, norms = (values[:, :1] - values[:, 1:]) / perturbation, np.linalg.norm(directions, axis=1)
        weighted = self._distribution * directions.T
        max_slope, max_norm = (float(np.max(norms * np.linalg.norm(part, axis=1))) for part in (slopes, values[:, :1]))
        return Linearization(weighted @ values[:, 0], weighted @ slopes, max_slope, max_norm)

    def compute_noise(self, theta: np.ndarray) -> tuple[np.ndarray, Noise]:
        distribution, values = self._distribution, self._evaluate_operator(theta)
        centred = values - (mean := distribution @ values)
        weighted, propagated = (distribution[:, None] * centred).T, centred
        autocovariances, tolerance = [weighted @ centred], 1e-6 * np.abs(centred).max()
        while len(autocovariances) < min(100_000, _MAX_AUTOCOVARIANCE_VALUES // len(theta) ** 2):
            propagated = self._chain.sparse_transition @ propagated
            if np.abs(propagated).max() <= tolerance:
                break
            autocovariances.append(weighted @ propagated)
        one_sided = weighted @ self._chain.sum_expectations(centred)
        return mean, Noise(np.array(autocovariances), one_sided + one_sided.T - autocovariances[0])

    def summarize_chain(self, theta: np.ndarray) -> ChainSummary:
        return ChainSummary(True, self._chain, states=self._model.states)


class _SampledAgent:
    exact = False
    affine: bool | None = None

    def __init__(self, problem: Problem, block: Block, agent: int, is_coarse: bool) -> None:
        self._problem, self._block, self._agent = problem, block, agent
        sampler = self._create_probe(np.zeros((1, problem.dim))).sampler
        is_vectorized = isinstance(sampler, AgentSampler) and sampler.has_vectorized_agents
        python_budgets = _COARSE_BUDGETS if is_coarse or is_vectorized else _PYTHON_BUDGETS
        # The prediction averages over the agents, so they divide the budgets.
        noise_budget, linearization_budget = python_budgets if sampler.calls_python else _COMPILED_BUDGETS
        self._noise_steps = self._limit_steps(max(2000, noise_budget // block.agent_count), 1)
        point_count = problem.dim + 1
        self._mean_steps = self._limit_steps(linearization_budget // (block.agent_count * point_count), point_count)
        self._correlation_time: int | None = None

    def _limit_steps(self, steps: int, point_count: int) -> int:
        return max(_MIN_STEPS, min(steps, _MAX_STEPS, _MAX_SAMPLE_VALUES // (point_count * self._problem.dim)))

    def _create_probe(self, points: np.ndarray, seed_offset: int = 0) -> Probe:
        block = dataclasses.replace(self._block, seed=self._block.seed + seed_offset)
        return Probe(self._problem, block, self._agent, points)

    def _sample_operator(self, points: np.ndarray, steps: int) -> np.ndarray:
        """Return F as [steps, points, d], after a burn-in."""
        return self._create_probe(points).advance(steps + steps // 10)[steps // 10 :]

    def compute_mean(self, theta: np.ndarray) -> np.ndarray:
        return self._sample_operator(theta[None], self._mean_steps)[:, 0].mean(axis=0)

    def linearize_operator(self, theta: np.ndarray) -> Linearization:
        points, perturbation = _perturb_coordinates(theta, self.affine)
        values = self._sample_operator(points, self._mean_steps)
        return _linearize_samples(values, np.full(len(values), 1 / len(values)), perturbation)

    def compute_noise(self, theta: np.ndarray) -> tuple[np.ndarray, Noise]:
        values, count = self._sample_operator(theta[None], self._noise_steps)[:, 0], self._noise_steps
        mean = values.mean(axis=0)
        spectrum = np.fft.rfft(values - mean, 1 << (count + count // 10).bit_length(), axis=0)
        traces = np.fft.irfft(np.sum(np.abs(spectrum) ** 2, axis=1))[: count // 20 * 2]
        is_decorrelated = np.abs(traces) <= traces[0] / 4
        self._correlation_time = int(np.argmax(is_decorrelated)) if is_decorrelated.any() else None
        # Geyer's initial positive sequence: the sums of adjacent lags are positive until sampling error dominates.
        pair_count = int(np.argmax(np.append(traces[::2] + traces[1::2] <= 0, True)))
        window = max(1, min(2 * pair_count, _MAX_AUTOCOVARIANCE_VALUES // len(theta) ** 2))
        products = [np.fft.irfft(column.conj()[:, None] * spectrum, axis=0)[:window] for column in spectrum.T]
        autocovariances = np.stack(products, axis=1) / count
        one_sided = autocovariances.sum(axis=0)
        return mean, Noise(autocovariances, one_sided + one_sided.T - autocovariances[0])

    def _estimate_transition_matrix(self, theta: np.ndarray) -> np.ndarray | None:
        """Count the transitions of a chain that visits few distinct states. Return None for any other chain."""
        probe, rows = self._create_probe(theta[None]), np.zeros(1, np.int64)
        indices, path = dict[bytes, int](), []
        for _ in range(max(_MIN_COUNTED_STEPS, _COUNTED_STEP_BUDGET // self._block.agent_count)):
            try:
                key = b"".join(array.tobytes() for array in probe.sampler.save_state(rows).values())
            except SerializationError:
                return None
            path.append(indices.setdefault(key, len(indices)))
            if len(indices) > _MAX_COUNTED_STATES:
                return None
            probe.advance(1)
        if path[-1] not in path[:-1]:
            return None
        counts = np.zeros((len(indices), len(indices)))
        for transition, count in Counter(itertools.pairwise(path)).items():
            counts[transition] = count
        return counts / counts.sum(axis=1, keepdims=True)

    def summarize_chain(self, theta: np.ndarray) -> ChainSummary:
        first, second = (self._create_probe(theta[None], offset).advance(4 * _MIN_STEPS) for offset in (0, 1))
        deterministic = np.array_equal(first, second) and bool((first != first[0]).any())
        if (matrix := self._estimate_transition_matrix(theta)) is None:
            note = "not finite, or with too many states to count"
            return ChainSummary(False, None, self._correlation_time, note, deterministic=deterministic)
        return ChainSummary(False, Chain(matrix), note="states in order of first visit", deterministic=deterministic)
