"""Spectral properties of a network: its mixing rate and its effect on the largest stable step."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from .network import Network
from .sparse_matrix import SparseMatrix

_MAX_DENSE_SIZE = 400  # dense methods are faster up to this number of agents
_MAX_ARPACK_SIZE = 10_000
_MAX_LANCZOS_STEPS, _LANCZOS_CHECK_INTERVAL, _LANCZOS_TOLERANCE = 1000, 20, 1e-4
_MAX_WINDOW_OFFSETS = 32
_PUSH_SUM_ITERATIONS = 500

type _LinearMap = Callable[[np.ndarray], np.ndarray]


class MixingRate(NamedTuple):
    """Disagreement contracts by `sigma_2` every `window` exchanges. `sigma_2` is None if it did not converge."""

    sigma_2: float | None
    window: int
    meaning: str

    @property
    def gap(self) -> float | None:
        """1 - sigma_2, for one exchange."""
        return None if self.sigma_2 is None else 1.0 - self.sigma_2 ** (1 / self.window)


def _run_lanczos(apply: _LinearMap, start: np.ndarray) -> float | None:
    """Return the largest eigenvalue of a symmetric map. It stores no basis, whose cost dominates in ARPACK."""
    from scipy.linalg import eigvalsh_tridiagonal

    vector, previous = start / np.linalg.norm(start), np.zeros_like(start)
    diagonal, off_diagonal, estimate = [], [0.0], -math.inf
    for step in range(1, _MAX_LANCZOS_STEPS + 1):
        image = apply(vector)
        diagonal.append(float(image @ vector))
        image -= diagonal[-1] * vector + off_diagonal[-1] * previous
        norm = float(np.linalg.norm(image))
        if (is_invariant := norm < 1e-9 * abs(diagonal[0])) or step % _LANCZOS_CHECK_INTERVAL == 0:
            last_estimate, estimate = estimate, float(eigvalsh_tridiagonal(diagonal, off_diagonal[1:])[-1])
            # The error decays as 1/step^2 or faster, which bounds it by a multiple of the last change.
            error = (estimate - last_estimate) * step / (2 * _LANCZOS_CHECK_INTERVAL)
            if is_invariant or error < _LANCZOS_TOLERANCE * max(1.0, estimate) / 2:
                return estimate
        off_diagonal.append(norm)
        vector, previous = image / norm, vector
    return None


def _compute_spectral_radius(size: int, apply: _LinearMap, symmetric: bool = True) -> float | None:
    """Return the spectral radius of a map on the zero-sum vectors. A symmetric map must be positive semidefinite."""

    def apply_centred(vector: np.ndarray) -> np.ndarray:
        image = apply(vector - vector.mean(axis=0))
        return image - image.mean(axis=0)

    if size <= _MAX_DENSE_SIZE:
        dense = apply_centred(np.eye(size))
        return float(np.abs(np.linalg.eigvalsh(dense) if symmetric else np.linalg.eigvals(dense)).max())
    start = np.random.default_rng(0).standard_normal(size)
    if np.abs(apply_centred(start)).max() < 1e-13:
        return 0.0
    if symmetric and size > _MAX_ARPACK_SIZE:
        return _run_lanczos(apply_centred, start - start.mean())
    from scipy.sparse import linalg

    solve: Any = linalg.eigsh if symmetric else linalg.eigs
    operator = linalg.LinearOperator((size, size), apply_centred, dtype=float)
    tolerance, max_restarts = (1e-8, 300) if size <= _MAX_ARPACK_SIZE else (1e-4, 30)
    try:
        return float(abs(solve(operator, 1, v0=start, ncv=30, tol=tolerance, maxiter=max_restarts)[0][0]))
    except linalg.ArpackError:
        return None


def _has_small_bandwidth(matrix: Any) -> bool:
    """True for lines and planar lattices: Lanczos converges slowly on their small gaps, but they factorize cheaply."""
    from scipy.sparse.csgraph import reverse_cuthill_mckee

    position = np.argsort(reverse_cuthill_mckee(matrix, symmetric_mode=True))
    rows, columns = matrix.nonzero()
    bandwidth, size = int(np.abs(position[rows] - position[columns]).max()), matrix.shape[0]
    # Factorizing takes about bandwidth^3 operations, and Lanczos a multiple of size / bandwidth products with W.
    return bandwidth**2 <= 50 * size and bandwidth**4 <= 50 * size * len(rows)


def _find_nearest_eigenvalue(matrix: Any, target: int) -> float | None:
    """Return the eigenvalue of a symmetric W nearest to `target`, 1 or -1, excluding that of consensus."""
    size = matrix.shape[0]
    if size > _MAX_DENSE_SIZE and _has_small_bandwidth(matrix):
        from scipy import sparse
        from scipy.sparse.linalg import splu

        shift = 1e-13
        shifted = sparse.csc_array(sparse.eye_array(size) * (1 + shift) - target * matrix)
        factors = splu(shifted, "MMD_AT_PLUS_A", diag_pivot_thresh=0.0, options={"SymmetricMode": True})
        radius = _compute_spectral_radius(size, factors.solve)
        return None if radius is None else target * (1 + shift - 1 / radius)
    radius = _compute_spectral_radius(size, lambda vector: vector + target * (matrix @ vector))
    return None if radius is None else target * (radius - 1)


def compute_extreme_eigenvalues(matrix: SparseMatrix) -> tuple[float, float] | None:
    """Return the lowest and the second-highest eigenvalue of a symmetric W."""
    lowest, second = (_find_nearest_eigenvalue(matrix.to_scipy(), target) for target in (-1, 1))
    return None if lowest is None or second is None else (lowest, second)


def _apply_product(matrices: Sequence[Any], vector: np.ndarray) -> np.ndarray:
    return functools.reduce(lambda product, matrix: matrix @ product, matrices, vector)


def _is_circulant(matrix: SparseMatrix) -> bool:
    """Return whether each row is a rotation of the first, so that the eigenvalues are a Fourier transform."""
    first_row = np.bincount(matrix.columns, matrix.values * (matrix.rows == 0), matrix.size)
    has_full_diagonals = matrix.nnz == matrix.size * np.count_nonzero(first_row)
    return has_full_diagonals and np.array_equal(first_row[matrix.columns - matrix.rows], matrix.values)


def _compute_root(square: float | None) -> float | None:
    return None if square is None else math.sqrt(square)


def compute_mixing_rate(network: Network) -> MixingRate:
    """Compute sigma_2, or its equivalent for a directed, changing or random graph.

    Example:
        >>> from dcsa_mpi.config.settings import Settings
        >>> from dcsa_mpi.network.builder import build_network
        >>> round(compute_mixing_rate(build_network(Settings(graph="ring"), 4)).sigma_2, 9)
        0.5
    """
    size, period = network.size, len(network.weights)
    if size == 1 or not period:
        return MixingRate(0.0 if size == 1 else 1.0, 1, "no agent receives from another")
    is_small = period * size**2 <= _MAX_DENSE_SIZE**2
    matrices: list[Any] = [matrix.to_dense() for matrix in network.weights] if is_small else network.matrices
    if network.push_sum:
        apply = functools.partial(_apply_product, matrices)
        if all(map(_is_circulant, network.weights)):  # on a long directed ring, no iterative method converges
            radius: float | None = float(np.abs(np.fft.rfft(apply(np.eye(1, size)[0]))[1:]).max())
        else:
            radius = _compute_spectral_radius(size, apply, symmetric=False)
        return MixingRate(radius, period, "second-largest eigenvalue modulus of the push-sum weights over one period")
    if network.shuffled:
        radius = _compute_spectral_radius(size, lambda x: sum((w.T @ (w @ x) for w in matrices), 0 * x) / period)
        meaning = "square root of the second eigenvalue of the mean of W'W over the matchings"
        return MixingRate(_compute_root(radius), 1, meaning)
    if period == 1 and network.weights[0].is_symmetric():
        second = _find_nearest_eigenvalue(matrices[0], 1)
        if second is not None and 1 - 2 * matrices[0].diagonal().min() > second:  # Gershgorin's bound on the lowest
            lowest = _find_nearest_eigenvalue(matrices[0], -1)
            second = None if lowest is None else max(second, -lowest)
        return MixingRate(None if second is None else abs(second), 1, "second-largest singular value of W")
    windows = (matrices[start:] + matrices[:start] for start in range(period if period <= _MAX_WINDOW_OFFSETS else 1))
    squares = [
        _compute_spectral_radius(size, functools.partial(_apply_product, [*window, *(w.T for w in window[::-1])]))
        for window in windows
    ]
    worst = None if None in squares else max(square or 0.0 for square in squares)
    meaning = "largest second singular value of the product of the W_k over one period"
    return MixingRate(_compute_root(worst), period, meaning)


def compute_step_margin(network: Network) -> float:
    """Return the fraction, at most 1, of a single agent's largest stable step that is stable on this network.

    A step lowers the eigenvalues of W, which must stay above -1. Push-sum also divides the step by the agent's mass.
    """
    margin = 1.0
    for matrix in network.weights:
        if (gershgorin_margin := 2 * matrix.diagonal().min()) < 1 - 1e-9:
            lowest = _find_nearest_eigenvalue(matrix.to_scipy(), -1) if matrix.is_symmetric() else None
            margin = min(margin, gershgorin_margin if lowest is None else 1 + lowest)
    mass, min_mass = np.ones(network.size), 1.0
    for k in range(_PUSH_SUM_ITERATIONS if network.push_sum else 0):
        mass = network.matrices[k % len(network.weights)] @ mass
        min_mass = min(min_mass, mass.min())
    return float(margin * min_mass)
