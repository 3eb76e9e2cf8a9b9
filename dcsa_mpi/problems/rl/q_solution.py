"""The solution of multi-task Q-learning under fixed behaviour policies, by policy iteration."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse import linalg

from .features import Features
from .mdp import Mdp

_MAX_POLICY_ITERATIONS = 1000
_MAX_DENSE_DIM = 2000


class Solution(NamedTuple):
    theta: np.ndarray
    negative_jacobian: sparse.csr_array  # of the mean operator, at the greedy policy of `theta`
    second_moment: sparse.csr_array  # E[phi phi']


def solve_iteratively(matrix: sparse.sparray, right_side: np.ndarray) -> np.ndarray | None:
    """Solve a large tabular system, whose factors would fill in. Return None if factorizing is the better method.

    That is so if transitions are deterministic, with one off-diagonal entry in each row, or if GMRES does not converge.
    """
    if len(right_side) <= _MAX_DENSE_DIM or matrix.nnz <= 2 * len(right_side):
        return None
    scales = 1 / matrix.diagonal()
    scaled = sparse.csr_array(sparse.diags_array(scales) @ matrix)
    solution, exit_code = linalg.gmres(scaled, scales * right_side, rtol=1e-11, restart=40, maxiter=10)
    return None if exit_code else solution


def compute_solution(
    tasks: Iterable[tuple[Mdp, np.ndarray]], features: Features, gamma: float, theta0: np.ndarray
) -> Solution | None:
    """Solve for the zero of the mean operator. `tasks` has each agent's MDP and state distribution.

    The solution equals `theta0` outside the span of the visited features, since no update has a component there.
    Return None if no stable solution is found, which is possible only with features that are not tabular.
    """
    dim, action_count = len(theta0), features.action_count
    if dim > _MAX_DENSE_DIM and not features.is_tabular:
        return None
    pair_count, row_length = features.columns.shape
    row_starts = np.arange(pair_count + 1) * row_length
    feature_matrices, pair_distributions, mean_rewards, successor_matrices = [], [], [], []
    for task, (mdp, state_distribution) in enumerate(tasks):
        pair, probability, successor_state, reward, terminated = mdp.transitions
        entries = (features.weights.ravel(), features.get_columns(task).ravel(), row_starts)
        feature_matrices.append(sparse.csr_array(entries, (pair_count, dim)))
        pair_distributions.append((state_distribution[:, None] * mdp.behaviour).ravel())
        mean_rewards.append(np.bincount(pair, probability * reward))
        successor_matrices.append(
            sparse.csr_array((probability * ~terminated, (pair, successor_state)), (pair_count, mdp.state_count))
        )
    phi = sparse.vstack(feature_matrices, format="csr")
    weighted_phi = phi.T @ sparse.diags_array(np.concatenate(pair_distributions) / len(pair_distributions))
    second_moment, offset = sparse.csr_array(weighted_phi @ phi), weighted_phi @ np.concatenate(mean_rewards)
    weighted_successors = weighted_phi @ sparse.block_diag(successor_matrices, format="csr")
    basis, theta = _compute_range_basis(second_moment, features.is_tabular), theta0

    for _ in range(_MAX_POLICY_ITERATIONS):
        q = (phi @ theta).reshape(-1, action_count)
        greedy_phi = phi[np.arange(len(q)) * action_count + q.argmax(axis=1)]
        negative_jacobian = sparse.csr_array(second_moment - gamma * (weighted_successors @ greedy_phi))
        projected = sparse.csc_array(basis.T @ negative_jacobian @ basis)
        right_side = basis.T @ (offset - negative_jacobian @ theta)
        try:
            solution = solve_iteratively(projected, right_side)
            increment = basis @ (linalg.splu(projected).solve(right_side) if solution is None else solution)
        except RuntimeError:  # singular
            return None
        theta = theta + increment
        if np.abs(increment).max() <= 1e-10 * (1 + np.abs(theta).max()):
            # With tabular features the negative Jacobian is an M-matrix, so the solution is always stable.
            is_stable = features.is_tabular or np.linalg.eigvals(projected.toarray()).real.min() > 0
            return Solution(theta, negative_jacobian, second_moment) if is_stable else None
    return None


def _compute_range_basis(second_moment: sparse.csr_array, is_diagonal: bool) -> sparse.csc_array | np.ndarray:
    if is_diagonal:
        return sparse.eye_array(second_moment.shape[0], format="csc")[:, np.flatnonzero(second_moment.diagonal())]
    eigenvalues, eigenvectors = np.linalg.eigh(second_moment.toarray())
    return eigenvectors[:, eigenvalues > 1e-12 * eigenvalues.max()]
