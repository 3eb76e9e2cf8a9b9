"""The root's statistics of a run, and the quantities that the verdict and the error bars derive from it."""

import functools
from dataclasses import dataclass

import numpy as np

from ..schedules import StepSize, evaluate_step_sizes
from .batch_means import Batches, BatchMeans
from .error_model import LinearDynamics
from .preconditioner import MAX_PRECISE_ERROR, EquilibratedSvd, apply_matrix, multiply_matrices

RELATIVE_TOLERANCE = 0.02


@dataclass
class RunEvidence:
    """The root's statistics of replica 0."""

    iteration: int
    theta_mean: np.ndarray
    means: BatchMeans
    origin: np.ndarray  # the mean iterate at the start, or after the last rollback
    origin_iteration: int
    step_size: StepSize
    preconditioner: np.ndarray  # includes the step multiplier of the algorithm and the network
    negative_jacobian: np.ndarray
    jacobian_error: float  # 0 if exact; infinite if only its diagonal is known
    theta_star: np.ndarray | None = None  # a built-in problem's
    bias_samples: np.ndarray | None = None
    linear_range: np.ndarray | float = np.inf
    perturbation: np.ndarray | float = 0.0
    is_settled: bool = True  # the Jacobian did not change in the last window
    has_vanished: bool = False  # F and its slope decayed by many orders of magnitude
    radial_slope: float | None = None  # theta' A theta, from the unregularized estimate
    is_unstable: bool = False
    is_nonconvex: bool = False
    zero_tolerance: np.ndarray | float = 0.0  # for coordinates of the solution that are smaller than this
    has_common_units: bool = False  # a small coordinate may take its tolerance from the others

    @functools.cached_property
    def inverse(self) -> np.ndarray:
        jacobian = self.negative_jacobian
        if jacobian.ndim == 1:
            return np.divide(1.0, jacobian, out=np.zeros_like(jacobian), where=jacobian != 0)
        return self.svd.compute_inverse(null_gain=0.0)

    @functools.cached_property
    def svd(self) -> EquilibratedSvd:
        return EquilibratedSvd(self.negative_jacobian)

    @functools.cached_property
    def dynamics(self) -> LinearDynamics:
        last_step = evaluate_step_sizes(self.step_size, np.array([self.iteration - 1]))[0]
        scales = last_step / last_step.max() if last_step.any() else np.ones(1)  # of a step size for each coordinate
        preconditioner = multiply_matrices(np.atleast_1d(scales), self.preconditioner)
        theta_scale = self.svd.column_scale if self.negative_jacobian.ndim == 2 else np.ones(len(self.theta_mean))
        return LinearDynamics(preconditioner, self.negative_jacobian, theta_scale)

    @property
    def is_jacobian_precise(self) -> bool:
        return self.jacobian_error <= MAX_PRECISE_ERROR

    @property
    def threshold(self) -> float:
        """The number of standard deviations that noise exceeds in some coordinate with a probability below 0.1%."""
        return float(np.sqrt(2 * np.log(2000 * len(self.theta_mean))))

    def get_batches(self, first_iteration: int) -> Batches:
        return self.means.get_batches(first_iteration)

    def estimate_solutions(self, batches: Batches) -> np.ndarray:
        return batches.theta + apply_matrix(self.inverse, batches.operator)

    def _get_largest_steps(self, iterations: np.ndarray) -> np.ndarray:
        return evaluate_step_sizes(self.step_size, iterations).reshape(len(iterations), -1).max(axis=1)

    def get_batch_steps(self, batches: Batches) -> np.ndarray:
        midpoints = batches.first_iteration + batches.length // 2 + batches.length * np.arange(len(batches.theta))
        return self._get_largest_steps(midpoints)

    def compute_step_sum(self, stop: int) -> float:
        """Return about the sum of eps_k from the origin to `stop`."""
        if stop <= self.origin_iteration:
            return 0.0
        edges = np.geomspace(self.origin_iteration + 1, stop + 1, 100).round().astype(np.int64) - 1
        return float(self._get_largest_steps((edges[:-1] + edges[1:]) // 2) @ np.diff(edges))

    @functools.cached_property
    def measured_bias(self) -> tuple[np.ndarray, np.ndarray]:
        """The solution minus the point at which the mean iterate settles, and the standard error of that.

        Unequal agents cause it, and so does a large step if F is nonlinear or the samples are correlated.
        """
        samples = np.empty((0, 2, len(self.theta_mean))) if self.bias_samples is None else self.bias_samples
        differences, offsets = samples[np.isfinite(samples).all(axis=(1, 2))].swapaxes(0, 1)
        if len(offsets) < 2:
            return np.zeros(len(self.theta_mean)), np.zeros(len(self.theta_mean))
        biases = apply_matrix(self.inverse, differences + apply_matrix(self.negative_jacobian, offsets))
        return biases.mean(axis=0), biases.std(axis=0, ddof=1) / np.sqrt(len(biases))

    @functools.cached_property
    def network_bias(self) -> np.ndarray:
        """The measured bias, as far as it exceeds its own noise in one coordinate or in all together."""
        bias, error = self.measured_bias
        mean_score = np.mean(np.nan_to_num(bias / error) ** 2)
        is_significant = mean_score > 2 + 6 / np.sqrt(len(bias))
        return shrink_values(bias, (1.3 if is_significant else 0.6 * self.threshold) * error)

    def get_tolerance(self, solution: np.ndarray) -> np.ndarray:
        size = np.abs(solution)
        floor = 0.5 * np.sqrt(np.mean(size**2)) if self.has_common_units else 1e-6 * size.max()
        tolerance = np.minimum(RELATIVE_TOLERANCE * np.maximum(size, floor), 0.05 * self.linear_range)
        tolerance += np.where(size < self.zero_tolerance, self.zero_tolerance, 0.0)
        return tolerance + 1e-12 * np.abs(self.origin).max() + 1e-300


def shrink_values(values: np.ndarray, amount: np.ndarray) -> np.ndarray:
    """Move `values` towards zero by `amount`, so that only what exceeds the noise remains."""
    return np.sign(values) * np.maximum(np.abs(values) - amount, 0.0)
