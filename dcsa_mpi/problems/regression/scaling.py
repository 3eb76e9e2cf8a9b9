"""Computes coordinates in which SGD needs no tuning, and the optimum that errors are measured against.

Only means and medians over an agent's rows go to the root, which sums them in agent order.
"""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from ...config import limits
from ...engine.sampler import Block
from .losses import Loss
from .options import HUBER, LOGISTIC, RegressionOptions
from .series import Series

_HUBER_FACTOR = 1.345 / 0.6745  # times the median |residual|: 95% efficiency on Gaussian noise
_COLLINEARITY_TOLERANCE = 1e-13
_MIN_RELATIVE_LOSS = 1e-10  # of the target's squared spread: the loss scale of an exact fit
_MAX_NEWTON_ITERATIONS = 100


class Scaling(NamedTuple):
    """The coordinates of theta.

    The prediction is (x - center) @ basis @ theta + offset, and the excess loss is loss_scale |theta - solution|^2 / 2.
    """

    loss: Loss
    center: np.ndarray
    offset: float
    basis: np.ndarray
    loss_scale: float
    penalty: np.ndarray  # the ridge penalty along each coordinate
    solution: np.ndarray | None  # None if the loss has no minimum
    min_loss: float
    redundant_count: int  # of columns that are constant or combinations of others

    def compute_coefficients(self, theta: np.ndarray) -> np.ndarray:
        """Convert theta, [..., d], to coefficients in the data's units."""
        coefficients = theta @ self.basis.T
        coefficients[..., 0] += self.offset - coefficients @ self.center
        return coefficients

    def transform_series(self, series: Series) -> tuple[np.ndarray, np.ndarray]:
        """Return the design matrix and the target in theta's coordinates."""
        return (series.x - self.center) @ self.basis, _center_target(series.y, self.offset, self.loss.logistic)

    def to_arrays(self) -> dict[str, np.ndarray]:
        """Return the fields as arrays for a checkpoint."""
        return {f"scaling_{name}": np.array(value) for name, value in self._asdict().items() if value is not None}

    @classmethod
    def from_arrays(cls, arrays: dict[str, np.ndarray]) -> Scaling:
        """Invert `to_arrays`."""
        stored = {name: arrays.get(f"scaling_{name}") for name in cls._fields}
        fields: dict[str, Any] = {n: v.item() if v is not None and not v.ndim else v for n, v in stored.items()}
        logistic, threshold = fields.pop("loss").tolist()
        return cls(Loss(bool(logistic), threshold), **fields)


def gather_agent_mean(block: Block, values: list[Any]) -> Any:
    """Return the mean over all agents of one value per local agent. Collective, and independent of the rank count."""
    collected = block.gather_by_agent(np.array(values, float))
    return block.communicator.run_on_root(lambda: collected.mean(axis=0))


def _center_target(y: np.ndarray, offset: float, logistic: bool) -> np.ndarray:
    return 1.0 * (y > 0) if logistic else y - offset


def _compute_whitener(matrix: np.ndarray, tolerance: float = _COLLINEARITY_TOLERANCE) -> np.ndarray:
    """Return T with T' matrix T = I, omitting the directions in which `matrix` is singular."""
    scales = np.sqrt(np.where(matrix.diagonal() > 0, matrix.diagonal(), np.inf))
    eigenvalues, eigenvectors = np.linalg.eigh(matrix / np.outer(scales, scales))
    is_regular = eigenvalues > tolerance * eigenvalues.max()
    return eigenvectors[:, is_regular] / np.sqrt(eigenvalues[is_regular]) / scales[:, None]


class Objective:
    """The mean over agents of each agent's mean loss, as in (19). Every method is collective."""

    def __init__(self, block: Block, rows: list[tuple[np.ndarray, np.ndarray]], ridge: np.ndarray, loss: Loss) -> None:
        self._block, self._rows, self.ridge, self.loss = block, rows, ridge, loss
        self._hessian_loss: Loss | None = None

    def compute_mean(self, theta: np.ndarray, statistic: Callable[[np.ndarray, np.ndarray, np.ndarray], Any]) -> Any:
        """Return the mean over agents of `statistic(x, prediction, y)`."""
        return gather_agent_mean(self._block, [statistic(x, x @ theta, y) for x, y in self._rows])

    def compute_value(self, theta: np.ndarray) -> float:
        mean_loss = self.compute_mean(theta, lambda _, p, y: self.loss.compute_value(p, y).mean())
        return self._block.communicator.broadcast(float(mean_loss + theta @ self.ridge @ theta / 2))

    def compute_hessian(self, theta: np.ndarray, tail_weight: float = 1.0) -> np.ndarray:
        if self._hessian_loss != self.loss or self.loss != Loss(logistic=False):  # the squared loss has a constant one
            self._hessian_loss = self.loss
            self._hessian = self.ridge + self.compute_mean(
                theta, lambda x, p, y: (x.T * self.loss.compute_curvature(p, y, tail_weight)) @ x / len(y)
            )
        return self._hessian

    def compute_newton_step(self, theta: np.ndarray, tail_weight: float = 1.0) -> tuple[np.ndarray, float]:
        """Return Newton's step and the squared Newton decrement."""
        gradient = self.compute_mean(theta, lambda x, p, y: self.loss.compute_slope(p, y) @ x / len(y))
        gradient, hessian = gradient + self.ridge @ theta, self.compute_hessian(theta, tail_weight)
        step = self._block.communicator.run_on_root(lambda: -np.linalg.lstsq(hessian, gradient, rcond=1e-15)[0])
        return step, self._block.communicator.broadcast(float(-step @ gradient))

    def compute_robust_value(self, theta: np.ndarray, min_value: float) -> float:
        """Return the loss, capped so that outliers cannot inflate it under Huber's loss."""
        return max(min_value, min(self.compute_value(theta), self.loss.threshold**2 / 2))


def _compute_residual_scale(_: np.ndarray, prediction: np.ndarray, y: np.ndarray) -> float:
    """Return the median |residual|, or a higher quantile if so many targets are equal that it could be zero."""
    tie_fraction = np.mean(y == np.median(y))
    return float(np.quantile(np.abs(prediction - y), (1 + tie_fraction) / 2 if tie_fraction > 0.4 else 0.5))


def _fit_huber_threshold(objective: Objective, theta: np.ndarray, min_threshold: float) -> np.ndarray:
    """Alternate between fitting and setting the threshold, since outliers distort the least-squares residuals."""
    for _ in range(_MAX_NEWTON_ITERATIONS):
        previous = objective.loss.threshold
        threshold = max(_HUBER_FACTOR * float(objective.compute_mean(theta, _compute_residual_scale)), min_threshold)
        objective.loss = Loss(False, threshold)
        if abs(threshold - previous) < 1e-3 * threshold:
            break
        theta = theta + objective.compute_newton_step(theta)[0]
    return theta


def _minimize_objective(objective: Objective, theta: np.ndarray, min_value: float) -> np.ndarray | None:
    """Apply Newton's method with backtracking. Return None if the loss has no minimum."""
    for _ in range(_MAX_NEWTON_ITERATIONS):
        step, decrement = objective.compute_newton_step(theta, tail_weight=1e-3)
        if decrement <= 1e-12 * objective.compute_robust_value(theta, min_value):
            break
        value, fraction = objective.compute_value(theta), 1.0
        if objective.loss.logistic and value < 1e-8:
            return None
        while (
            fraction > 1e-9 and objective.compute_value(theta + fraction * step) > value - 1e-4 * fraction * decrement
        ):
            fraction /= 2
        if fraction <= 1e-9:  # rounding error dominates
            break
        theta = theta + fraction * step
    # If the classes are separable, the decrement vanishes while the steps keep their length.
    return None if objective.loss.logistic and np.abs(step).max() > 1e-3 * (1 + np.abs(theta).max()) else theta


def compute_scaling(block: Block, local_series: list[Series], options: RegressionOptions) -> Scaling:
    """Whiten the loss at its minimum. Collective.

    The basis is unique only up to a rotation that rounding errors determine, so it can differ between CPU types.
    """
    communicator, dim, logistic = block.communicator, local_series[0].x.shape[1], options.loss == LOGISTIC
    with communicator.propagate_errors():
        limits.require_memory(16.0 * block.agent_count * dim**2, f"{block.agent_count:,} agents' second moments")
    means = gather_agent_mean(block, [[*series.x.mean(axis=0), np.median(series.y)] for series in local_series])
    center, offset = np.concatenate([[0.0], means[1:-1]]), 0.0 if logistic else float(means[-1])
    targets = [_center_target(series.y, offset, logistic) for series in local_series]

    def center_inputs() -> Iterator[np.ndarray]:  # one agent at a time, which saves a copy of all rows
        return (series.x - center for series in local_series)

    moments = gather_agent_mean(block, [x.T @ x / len(x) for x in center_inputs()])
    squared_spread = float(gather_agent_mean(block, [np.median(y**2) or np.mean(y**2) for y in targets]))
    min_value = _MIN_RELATIVE_LOSS * (squared_spread or 1.0)
    varies = moments.diagonal() > (1e-12 * center) ** 2  # otherwise only the mean's rounding error remains
    whitener = communicator.run_on_root(lambda: _compute_whitener(moments * np.outer(varies, varies)))
    ridge = communicator.run_on_root(lambda: options.ridge * (whitener[1:].T * moments.diagonal()[1:]) @ whitener[1:])
    rows = [(x @ whitener, y) for x, y in zip(center_inputs(), targets, strict=True)]
    objective = Objective(block, rows, ridge, Loss(logistic))

    start = np.zeros(whitener.shape[1])
    if options.loss == HUBER:
        start = _fit_huber_threshold(objective, objective.compute_newton_step(start)[0], min_value**0.5)
        objective.loss = Loss(False, options.huber_threshold or objective.loss.threshold)
    minimizer = _minimize_objective(objective, start, min_value)
    point = 0 * start if minimizer is None else minimizer
    hessian, min_loss = objective.compute_hessian(point, tail_weight=0.05), objective.compute_value(point)
    loss_scale = 2 * objective.compute_robust_value(point, min_value)

    def build_scaling() -> Scaling:
        inverse_root = _compute_whitener(hessian, 0.0)
        penalty, rotation = np.linalg.eigh(inverse_root.T @ ridge @ inverse_root)
        basis, padding = inverse_root @ rotation * loss_scale**0.5, (0, dim - inverse_root.shape[1])
        solution = None if minimizer is None else np.pad(basis.T @ hessian @ minimizer / loss_scale, padding)
        basis, penalty = np.pad(whitener @ basis, ((0, 0), padding)), np.pad(penalty, padding)
        return Scaling(objective.loss, center, offset, basis, loss_scale, penalty, solution, min_loss, padding[1])

    return communicator.run_on_root(build_scaling)
