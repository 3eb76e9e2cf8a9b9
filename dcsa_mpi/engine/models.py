"""The models that a problem can provide to analysis and tuning. Without a model, they use samples."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

MAX_DENSE_DIM = 400  # above this dimension, Jacobians and preconditioners are diagonal


class FiniteModel(NamedTuple):
    """An agent whose sample X takes S values. For TD, X is a transition (s, s') that can happen."""

    transition: np.ndarray  # [S, S], rows summing to 1; keep S below about 2,000
    operator: Callable[[np.ndarray], np.ndarray]  # theta [d] -> F(x, theta) for every x, [S, d]
    affine: bool | None = None  # whether F is affine in theta; None leaves it to be tested
    states: np.ndarray | None = None  # [S]: if X is a transition, the state that it leaves, which the report shows
    directions: np.ndarray | None = None  # [S, d]: if given, `operator` returns [S], and F is that times these rows


class GaussianModel(NamedTuple):
    """An agent with unbounded samples, whose operator is affine and has white noise at the solution."""

    negative_jacobian: np.ndarray  # [d, d]: the mean operator is -negative_jacobian @ (theta - theta*)
    noise: np.ndarray  # [d, d]: the covariance of F(X, theta*)
    mixing_time: int  # the chain is exactly stationary after this many steps
    description: str


class LinearModel(NamedTuple):
    """The mean operator linearized at the solution. With it, tuning and the verdict need no extra operator calls."""

    negative_jacobian: np.ndarray  # [d, d], or its diagonal [d]
    # Both None if the problem is not tuned. The preconditioner is the regularized inverse of `curvature`.
    curvature: np.ndarray | None = None  # [d, d] or [d]
    get_max_step: Callable[[np.ndarray], float] | None = None  # the largest stable step size under a preconditioner
    is_exact: bool = True  # False if `negative_jacobian` is the diagonal of a matrix that has other entries
    max_noise_gain: float = np.inf  # of eps times the trace of G; above it, noise nears the solution's known scale
