"""Newton's method for the zero of the agents' mean operator. Sampled agents use the same samples at every theta."""

import math
import time
from collections.abc import Iterable

import numpy as np

from ..errors import DcsaError
from .agent_models import AgentModel, Linearization

_MAX_NEWTON_STEPS, _MAX_LINE_SEARCH_STEPS = 30, 40


def average_linearizations(linearizations: list[Linearization]) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean operator and its negative Jacobian."""
    means, negative_jacobians, _, _ = zip(*linearizations, strict=True)
    return np.mean(means, axis=0), np.mean(negative_jacobians, axis=0)


def compute_mean_operator(models: Iterable[AgentModel], theta: np.ndarray) -> np.ndarray:
    """Return the mean of F over the agents, or NaN where an operator is undefined."""
    try:
        with np.errstate(all="ignore"):
            return np.mean([model.compute_mean(theta) for model in models], axis=0)
    except DcsaError:
        return np.full(len(theta), np.nan)


def _search_line(
    models: Iterable[AgentModel], theta: np.ndarray, direction: np.ndarray, residual: np.ndarray
) -> np.ndarray | None:
    """Return a point along `direction` at which the component `residual` of the mean operator has halved."""
    low, high, multiple = 0.0, math.inf, 1.0
    for _ in range(_MAX_LINE_SEARCH_STEPS):
        point = theta + multiple * direction
        ratio = compute_mean_operator(models, point) @ residual / (residual @ residual)
        if abs(ratio) <= 0.5:
            return point
        low, high = (multiple, high) if 0 < ratio < (math.inf if multiple > 1 else 1.001) else (low, multiple)
        multiple = 4 * low if high == math.inf else math.sqrt(low * high) or high / 16
    return None


def find_solution(
    models: Iterable[AgentModel], theta: np.ndarray, timeout: float = math.inf
) -> tuple[np.ndarray, list[Linearization], bool]:
    """Return the last iterate from `theta`, each agent's linearization there, and whether it is a solution.

    No further step starts after `timeout` seconds.
    """
    deadline = time.monotonic() + timeout
    for remaining_steps in reversed(range(_MAX_NEWTON_STEPS)):
        linearizations = [model.linearize_operator(theta) for model in models]
        value, negative_jacobian = average_linearizations(linearizations)
        direction = np.linalg.lstsq(negative_jacobian, value, rcond=1e-10)[0]
        residual, theta_scale = negative_jacobian @ direction, 1 + np.abs(theta).max()
        if np.abs(direction).max() <= 1e-9 * theta_scale:
            mean_magnitude = np.mean([np.abs(each.mean).max() for each in linearizations])
            if np.abs(value).max() <= 1e-6 * (mean_magnitude + np.abs(negative_jacobian).max() * theta_scale):
                return theta + direction, linearizations, True
            # F is flat here, as a clipped operator is far from its zero, so follow F itself.
            direction, residual = value * theta_scale / np.abs(value).max(), value
        is_last = not remaining_steps or time.monotonic() > deadline
        if is_last or (point := _search_line(models, theta, direction, residual)) is None:
            break
        theta = point
    return theta, linearizations, False
