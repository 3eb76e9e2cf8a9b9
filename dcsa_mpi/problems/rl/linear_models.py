"""Linearizations of TD and Q-learning at their solutions, from which tuning derives its preconditioner."""

from typing import TYPE_CHECKING

import numpy as np

from ...engine.models import MAX_DENSE_DIM, LinearModel
from .features import Features

if TYPE_CHECKING:
    from scipy import sparse

_MAX_TABULAR_STEP = 0.9  # a step of 1 overwrites a tabular value


def build_td_model(
    negative_jacobian: np.ndarray,
    features: np.ndarray,
    stationary_distributions: np.ndarray,
    gamma: float,
    trace_decay: float,
) -> LinearModel:
    """Return the model of TD(lambda) with `features` [S, d] on chains with these distributions [chains, S]."""
    distribution = stationary_distributions.mean(axis=0)
    visited = features[distribution > 0]
    trace_sum = 1 / (1 - gamma * trace_decay)

    def get_max_step(preconditioner: np.ndarray) -> float:
        transformed = visited * preconditioner if preconditioner.ndim == 1 else visited @ preconditioner
        leverage = np.abs(np.einsum("sd,sd->s", transformed, visited)).max()
        return 0.5 / float((1 + gamma) * trace_sum * leverage)

    if features.shape[1] <= MAX_DENSE_DIM:
        return LinearModel(negative_jacobian, negative_jacobian, get_max_step)
    # Relative to the features' second moments, the slowest mode decays at the rate (1 - gamma) * trace_sum.
    curvature = (1 - gamma) * trace_sum * np.einsum("s,sd,sd->d", distribution, features, features)
    return LinearModel(negative_jacobian.diagonal().copy(), curvature, get_max_step, is_exact=False)


def build_q_model(
    negative_jacobian: sparse.csr_array, second_moment: sparse.csr_array, features: Features, gamma: float
) -> LinearModel:
    """Return the model of Q-learning under a fixed behaviour.

    The curvature ignores the greedy policy: the inverse Jacobian of one policy can be unstable under another.
    """
    from scipy.sparse.linalg import spsolve

    from .q_solution import solve_iteratively

    is_dense = second_moment.shape[0] <= MAX_DENSE_DIM
    visit_rates = second_moment.diagonal()
    visited = np.flatnonzero(visit_rates)
    decay_rate = 1 - gamma
    if features.is_tabular:  # for an M-matrix, this bounds the slowest rate from below
        system = negative_jacobian.tocsr()[visited][:, visited], visit_rates[visited]
        decay_times = solve_iteratively(*system)
        decay_rate = 1 / float(np.max(spsolve(*system) if decay_times is None else decay_times))
    curvature = second_moment.toarray() if is_dense and not features.is_tabular else visit_rates
    task_count = (len(visit_rates) - features.shared_dim) // features.per_task_dim if features.per_task_dim else 1
    max_step = _MAX_TABULAR_STEP if features.is_tabular else 0.5 / (1 + gamma)

    def get_max_step(preconditioner: np.ndarray) -> float:
        leverage = 0.0
        for columns in map(features.get_columns, range(task_count)):
            weights = features.weights * (visit_rates[columns] > 0)
            if preconditioner.ndim == 1:
                leverages = np.sum(weights**2 * preconditioner[columns], axis=1)
            else:
                rows = np.zeros((len(columns), len(preconditioner)))
                np.add.at(rows, (np.arange(len(columns))[:, None], columns), weights)
                leverages = np.einsum("pd,pd->p", rows @ preconditioner, rows)
            leverage = max(leverage, float(leverages.max()))
        return max_step / leverage

    jacobian = negative_jacobian.toarray() if is_dense else negative_jacobian.diagonal()
    return LinearModel(jacobian, decay_rate * curvature, get_max_step, is_exact=is_dense)
