"""Propagates the noise of the batches through the linearized update, to the last and to the averaged iterate."""

from typing import NamedTuple

import numpy as np

from .preconditioner import multiply_matrices

_MAX_BASIS_CONDITION = 1e6
_SEGMENT_COUNT = 8


class LongRunNoise(NamedTuple):
    """For each coordinate of a sequence of batch values."""

    inflation: np.ndarray  # the long-run variance over the variance of one batch
    degrees_of_freedom: np.ndarray
    is_reliable: np.ndarray  # False if the values are correlated over much of the sequence, or follow a trend


def estimate_long_run_noise(values: np.ndarray) -> LongRunNoise:
    """Sum the autocorrelations of `values` [batches, d] in pairs, while these decrease (Geyer's monotone sequence)."""
    count = len(values)
    centered = values - values.mean(axis=0)
    spectrum = np.fft.rfft(centered / np.maximum(np.abs(centered).max(axis=0), 1e-300), 2 * count, axis=0)
    covariances = np.fft.irfft(np.abs(spectrum) ** 2, axis=0)[: max(2, count // 4 * 2)]
    correlations = covariances / np.maximum(covariances[0], 1e-300)
    pairs = np.maximum(np.minimum.accumulate(correlations[::2] + correlations[1::2]), 0.0)
    pairs[1:] *= pairs[1:] > np.sqrt(2 / count)  # below its standard error, a pair would only widen the interval
    lag_count = np.maximum(4 * np.count_nonzero(pairs, axis=0) - 1, 1)
    # Subtracting the mean lowers every correlation; a negative sum is mostly noise.
    inflation = np.maximum((2 * pairs.sum(axis=0) - 1) / np.maximum(1 - lag_count / count, 0.25), 0.7)
    degrees_of_freedom = count / np.maximum(lag_count, 2 * inflation)
    is_reliable = correlations[1] < min(0.9, max(0.45, 1 - 12 / count))
    return LongRunNoise(inflation, np.maximum(degrees_of_freedom, 3.0), is_reliable)


class LinearDynamics:
    """The mean error e <- (I - eps_k G A) e + eps_k G A z in the eigenvectors of G A, where z is A^-1 times the noise.

    Every factor on a mode is an analytic function of its eigenvalue, so that nearly parallel eigenvectors cancel.
    """

    def __init__(self, preconditioner: np.ndarray, negative_jacobian: np.ndarray, theta_scale: np.ndarray) -> None:
        self._rates = product = multiply_matrices(preconditioner, negative_jacobian)
        self._basis: np.ndarray | None = None
        if product.ndim == 2:
            product = product * theta_scale / theta_scale[:, None]
            self._rates, basis = np.linalg.eig(product)
            if not np.linalg.cond(basis) < _MAX_BASIS_CONDITION:  # separate the repeated eigenvalues
                sizes = np.sqrt(np.abs(product).max(axis=1))
                noise = np.random.default_rng(0).standard_normal(product.shape) / np.sqrt(len(product))
                self._rates, basis = np.linalg.eig(product + 1e-4 * np.outer(sizes, sizes) * noise)
            self._basis, self._inverse_basis = theta_scale[:, None] * basis, np.linalg.pinv(basis) / theta_scale

    @property
    def max_rate(self) -> float:
        return float(np.abs(self._rates).max())

    @property
    def has_growing_mode(self) -> bool:
        return bool(np.any(self._rates.real < -0.01 * np.abs(self._rates) - 1e-9 * self.max_rate))

    def _to_modes(self, rows: np.ndarray) -> np.ndarray:
        return rows if self._basis is None else rows @ self._inverse_basis.T

    def _scale_modes(self, factors: np.ndarray, vector: np.ndarray) -> np.ndarray:
        scaled = factors * self._to_modes(vector)
        return (scaled if self._basis is None else self._basis @ scaled).real

    def _pair_modes(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return `values` [modes] for the rows and the columns of a covariance, or twice for its diagonal."""
        return (values, values) if self._basis is None else (values[:, None], values.conj())

    def _sum_products(self, rows: np.ndarray) -> np.ndarray:
        return np.sum(rows**2, axis=0) if self._basis is None else rows.T @ rows.conj()

    def _compute_variance(self, kernel: np.ndarray, noise: np.ndarray) -> np.ndarray:
        """Return the variance [d] of an error whose modes have `kernel` times the covariance of the batches `noise`."""
        covariance = kernel * self._sum_products(self._to_modes(noise - noise.mean(axis=0))) / (len(noise) - 1)
        if self._basis is None:
            return np.abs(covariance)
        return np.abs(np.sum(self._basis @ covariance * self._basis.conj(), axis=1).real)

    def _get_factors(self, steps: np.ndarray | float, length: int) -> np.ndarray:
        """Return the factors on the modes over `length` iterations. An unstable mode is held constant."""
        factors = (1 - np.multiply.outer(steps, self._rates)) ** length
        return np.where(np.abs(factors) <= 1, factors, 1.0)

    def decay_error(self, error: np.ndarray, step_sum: float) -> np.ndarray:
        """Return what remains of an initial `error` after steps that add up to `step_sum`."""
        return self._scale_modes(np.where(self._rates.real > 0, np.exp(-self._rates * step_sum), 1.0), error)

    def compute_last_variance(self, steps: np.ndarray, length: int, noise: np.ndarray, step_sum: float) -> np.ndarray:
        """Return the variance of the last iterate, from the batches' `steps` and the sum of the steps before them."""
        rows, columns = self._pair_modes(self._rates)
        is_stable = (rows + columns).real > 0
        stationary = length * rows * columns / np.where(is_stable, rows + columns, np.inf)  # for a unit step
        kernel = steps[0] * stationary * (1 - np.exp(-np.where(is_stable, rows + columns, 0.0) * step_sum))
        for segment in np.array_split(steps, min(_SEGMENT_COUNT, len(steps))):
            decay = np.multiply(*self._pair_modes(self._get_factors(segment.mean(), length * len(segment))))
            kernel = decay * kernel + (1 - decay) * segment.mean() * stationary
        return self._compute_variance(kernel, noise)

    def compute_average_error(
        self, steps: np.ndarray, length: int, noise: np.ndarray, first_error: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the variance of the mean iterate over these batches, and what remains in it of `first_error`."""
        exponents, factors = length * np.multiply.outer(steps, self._rates), self._get_factors(steps, length)
        is_moving = np.abs(exponents) > 1e-9
        batch_factors = np.where(is_moving, (1 - factors) / np.where(is_moving, exponents, 1.0), 1.0)
        weights, carried = np.empty_like(batch_factors), np.zeros_like(batch_factors[0])
        for index in reversed(range(len(steps))):
            weights[index] = 1 - batch_factors[index] + (1 - factors[index]) * carried
            carried = batch_factors[index] + factors[index] * carried
        variance = self._compute_variance(self._sum_products(weights / len(steps)), noise)
        return variance, self._scale_modes(carried / len(steps), first_error)


def compute_standard_error(values: np.ndarray) -> np.ndarray:
    """Return the standard error of the mean of `values` [batches, d], allowing for their autocorrelation."""
    return np.sqrt(values.var(axis=0, ddof=1) * estimate_long_run_noise(values).inflation / len(values))
