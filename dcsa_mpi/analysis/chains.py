"""Ergodicity, stationary distribution and mixing time of a finite Markov chain."""

import functools
import math
from typing import Any

import numpy as np

from ..errors import InputError

_MAX_MIXING_TIME = 2**60
_MAX_DIRECT_STATES = 1000  # a dense solve is faster up to this number of states
_MAX_POWER_STEPS, _POWER_STEP_BUDGET = 4000, 10**9  # the budget is steps times non-zero entries


def _find_closed_classes(transition: Any) -> list[np.ndarray]:
    """Return the recurrent classes of a sparse transition matrix."""
    from scipy.sparse.csgraph import connected_components

    count, class_of = connected_components(transition, connection="strong")
    if count == 1:
        return [np.arange(len(class_of))]
    sources, targets = (class_of[states] for states in transition.nonzero())
    return [np.flatnonzero(class_of == index) for index in np.setdiff1d(np.arange(count), sources[sources != targets])]


def _to_sparse(transition: Any) -> Any:
    from scipy import sparse

    matrix = sparse.csr_array(transition, dtype=float, copy=True)
    matrix.eliminate_zeros()
    return matrix


def _run_power_iteration(transition: Any) -> np.ndarray | None:
    """Return the stationary distribution to rounding error, or None if the chain mixes too slowly.

    Two different starts must coincide: a small residual alone is not sufficient for a nearly reducible chain.
    """
    transposed = transition.T
    pair = np.random.default_rng(0).dirichlet(np.ones(transition.shape[0]), 2).T
    for _ in range(min(_MAX_POWER_STEPS, _POWER_STEP_BUDGET // transition.nnz)):
        pair = 0.9 * (transposed @ pair) + 0.1 * pair  # the lazy chain is aperiodic
        if (np.abs(pair[:, 0] - pair[:, 1]) <= 1e-13 * pair[:, 0]).all():
            return pair[:, 0]
    return None


def _solve_balance_equations(transition: Any) -> np.ndarray:
    """Solve mu P = mu for an irreducible chain, with one equation replaced by the sum of mu."""
    size = transition.shape[0]
    right_side = (np.arange(size) == size - 1).astype(float)
    if size > _MAX_DIRECT_STATES and transition.nnz < 20 * size:
        from scipy import sparse
        from scipy.sparse.linalg import splu

        # Factorize the transpose, in which the dense equation is a column and causes no fill-in.
        system = sparse.hstack([(transition - sparse.eye_array(size))[:, :-1], np.ones((size, 1))], format="csc")
        return splu(system).solve(right_side, trans="T")
    balance = transition.toarray().T
    balance[np.diag_indices(size)] -= 1.0
    balance[-1] = 1.0
    return np.linalg.solve(balance, right_side)


def compute_stationary_distribution(transition: Any) -> np.ndarray:
    """Solve mu P = mu.

    Args:
        transition: The row-stochastic matrix P, dense or sparse.

    Returns:
        The distribution mu, which is 0 on transient states.

    Raises:
        InputError: The chain has several recurrent classes.

    Example:
        >>> compute_stationary_distribution([[0.5, 0.5], [1.0, 0.0]]).round(4)
        array([0.6667, 0.3333])
    """
    matrix = _to_sparse(transition)
    states, *other_classes = _find_closed_classes(matrix)
    if other_classes:
        raise InputError(
            f"the chain has no unique stationary distribution: states {states[0]} and {other_classes[0][0]} never "
            "reach each other"
        )
    distribution = np.zeros(matrix.shape[0])
    matrix = matrix if len(states) == len(distribution) else matrix[states][:, states]
    solution = _run_power_iteration(matrix) if len(states) > _MAX_DIRECT_STATES else None
    distribution[states] = np.maximum(_solve_balance_equations(matrix) if solution is None else solution, 0.0)
    return distribution / distribution.sum()


def _compute_period(transition: Any) -> int:
    """Return the period of an irreducible chain, from the depths of a breadth-first search."""
    from scipy.sparse.csgraph import shortest_path

    depth = shortest_path(transition, unweighted=True, indices=0).astype(np.int64)
    sources, targets = transition.nonzero()
    return int(np.gcd.reduce(depth[sources] + 1 - depth[targets]))


class Chain:
    """A finite Markov chain with a dense transition matrix.

    Example:
        >>> Chain(np.array([[0.9, 0.1], [0.1, 0.9]])).compute_mixing_time(0.25)
        4
    """

    def __init__(self, transition: np.ndarray) -> None:
        self.transition = transition = np.asarray(transition, float)
        self.sparse_transition = matrix = _to_sparse(transition)
        states, *other_classes = _find_closed_classes(matrix)
        self.period = _compute_period(matrix[states][:, states])
        self.distribution = None if other_classes else compute_stationary_distribution(matrix)
        # Transient states do not affect the geometric mixing (3) that the theory uses.
        self.ergodic = self.distribution is not None and self.period == 1
        # P - 1 mu = U C, where C has its distinct rows and U repeats them. In a chain of transitions (s, s') there is
        # one for each s'. P^k - 1 mu = U (C U)^(k - 1) C then needs small matrices only, and has no cancellation.
        row_ids: dict[bytes, int] = {}
        self._row_ids = np.array([row_ids.setdefault(row.tobytes(), len(row_ids)) for row in transition])
        self._rows = transition[np.unique(self._row_ids, return_index=True)[1]]
        self._rows -= 0.0 if self.distribution is None else self.distribution
        self._powers = [np.array([np.bincount(self._row_ids, row) for row in self._rows])]  # (C U)^(2^j)
        self._distances: dict[int, float] = {}

    @property
    def fault(self) -> str | None:
        if self.distribution is None:
            return "reducible: its limit depends on its initial state"
        return None if self.period == 1 else f"periodic, with period {self.period}"

    @functools.cached_property
    def rho(self) -> float:
        """The rate in (3): the second-largest eigenvalue modulus."""
        return float(np.abs(np.linalg.eigvals(self._powers[0])).max()) if self.ergodic else 1.0

    @functools.cached_property
    def _fundamental_factors(self) -> Any:
        from scipy.linalg import lu_factor

        return lu_factor(np.eye(len(self._rows)) - self._powers[0])

    def sum_expectations(self, centred_values: np.ndarray) -> np.ndarray:
        """Return the sum over k >= 0 of P^k `centred_values`, whose stationary mean is 0."""
        from scipy.linalg import lu_solve

        return centred_values + lu_solve(self._fundamental_factors, self._rows @ centred_values)[self._row_ids]

    def compute_distance(self, steps: int) -> float:
        """Return the total variation distance from stationarity after `steps`, from the worst initial state."""
        assert self.distribution is not None
        if not steps:
            return 1.0 - float(self.distribution.min())
        if steps not in self._distances:
            while len(self._powers) < (steps - 1).bit_length():
                self._powers.append(self._powers[-1] @ self._powers[-1])
            factors = [power for bit, power in enumerate(self._powers) if steps - 1 >> bit & 1]
            difference = functools.reduce(np.matmul, [*factors, self._rows])
            self._distances[steps] = float(np.abs(difference).sum(axis=1).max() / 2)
        return self._distances[steps]

    def compute_mixing_time(self, eps: float) -> int | None:
        """Return tau(i, eps), the minimum number of steps for a distance of at most `eps`. None if not ergodic."""
        if not self.ergodic:
            return None
        low, high = -1, 1
        while self.compute_distance(high) > eps and high < _MAX_MIXING_TIME:
            low, high = high, 2 * high
        while high - low > 1:
            middle = (low + high) // 2
            low, high = (middle, high) if self.compute_distance(middle) > eps else (low, middle)
        return high

    @functools.cached_property
    def beta(self) -> float | None:
        """The constant of (4), for eps up to 1/4. No constant is valid as eps approaches 1."""
        if (tau := self.compute_mixing_time(0.25)) is None:
            return None
        distances = {k: self.compute_distance(k) for k in (tau, tau + 1, tau + 2, tau + 4, tau + 8, 2 * tau, 4 * tau)}
        ratios = [(k + 1) / -math.log(distance) for k, distance in distances.items() if distance > 1e-300]
        return max(tau / math.log(4), *ratios, -1 / math.log(self.rho) if self.rho > 0 else 0.0)
