"""Turns an estimated negative Jacobian A into a preconditioner G with G A close to the identity."""

from dataclasses import dataclass

import numpy as np

from .jacobian import JacobianEstimator

_RANK_TOLERANCE = 1e-11  # finite differences do not resolve singular values below this fraction of the largest
MAX_PRECISE_ERROR = 0.7  # the relative error up to which an estimate of the Jacobian locates the solution
_MAX_RELATIVE_ERROR = 0.5


@dataclass
class Inverse:
    matrix: np.ndarray  # G: [d, d], or its diagonal [d]
    theta_scale: np.ndarray  # [d]: units in which the coordinates of theta are comparable
    relative_error: float  # of A, measured by G before any regularization
    negative_jacobian: np.ndarray  # the estimate of A that was inverted, before any reflection
    is_unstable: bool = False  # A has an eigenvalue with a negative real part


def apply_matrix(matrix: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Multiply each row of `rows` [..., d] by `matrix` [d, d], or by a diagonal [d]."""
    return rows * matrix if matrix.ndim == 1 else rows @ matrix.T


def multiply_matrices(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Multiply two matrices, either of which may be a diagonal [d]."""
    if right.ndim == 1:
        return left * right
    return left[:, None] * right if left.ndim == 1 else left @ right


def _fill_missing(scales: np.ndarray, is_known: np.ndarray) -> np.ndarray:
    return np.where(is_known, scales, np.min(scales[is_known]) if is_known.any() else 1.0)


class EquilibratedSvd:
    """The singular value decomposition of a matrix whose rows and columns are scaled to equal sizes."""

    def __init__(self, matrix: np.ndarray) -> None:
        rows, columns = np.ones(len(matrix)), np.ones(len(matrix))
        for _ in range(12):
            magnitudes = np.abs(matrix) * rows[:, None] * columns
            row_maxima, column_maxima = magnitudes.max(axis=1), magnitudes.max(axis=0)
            rows /= np.sqrt(np.where(row_maxima > 0, row_maxima, 1.0))
            columns /= np.sqrt(np.where(column_maxima > 0, column_maxima, 1.0))
        self.row_scale = _fill_missing(rows, row_maxima > 0)
        self.column_scale = _fill_missing(columns, column_maxima > 0)
        self._left, self.values, self._right = np.linalg.svd(matrix * self.row_scale[:, None] * self.column_scale)
        self.is_resolved = self.values > _RANK_TOLERANCE * self.values[0]

    def compute_inverse(self, regularization: float = 0.0, null_gain: float = 1.0) -> np.ndarray:
        """Return the inverse with `regularization` added to the singular values.

        On the null space it applies `null_gain` times the smallest gain, since F may have a component there that no
        sample showed.
        """
        right, left, is_resolved = self._right.T, self._left.T, self.is_resolved
        inverse = right[:, is_resolved] / (self.values[is_resolved] + regularization) @ left[is_resolved]
        inverse += null_gain * left[~is_resolved].T @ left[~is_resolved] / (self.values[0] or 1.0)
        return self.column_scale[:, None] * inverse * self.row_scale


def _measure_error(inverse: np.ndarray, error: np.ndarray) -> float:
    return float(np.abs(np.linalg.eigvals(inverse @ error)).max()) if error.any() else 0.0


def invert_estimate(estimator: JacobianEstimator) -> Inverse:
    """Return the preconditioner, regularized so that the error of the estimate cannot destabilize it."""
    sums = estimator.pooled
    if not sums.mean.any():  # F ignores theta, so a step is as long as a perturbation
        scale = np.where(estimator.operator_scale > 0, estimator.operator_scale, 1.0)
        gains = estimator.perturbation / scale
        return Inverse(
            np.diag(gains) if estimator.is_dense else gains,
            estimator.perturbation,
            0.0,
            sums.mean if estimator.is_dense else sums.mean[0],
        )
    if not estimator.is_dense:
        errors = np.sqrt(sums.variance[0] / sums.count)
        bounds = np.abs(sums.mean[0]) + 2 * errors
        gains = 1 / np.where(bounds > 0, bounds, bounds.max())
        return Inverse(gains, np.sqrt(gains), float(np.sqrt(np.mean((2 * errors * gains) ** 2))), bounds)

    jacobian, error = sums.mean, sums.error
    svd = EquilibratedSvd(jacobian)
    relative_error = _measure_error(svd.compute_inverse(), error)
    if relative_error > _MAX_RELATIVE_ERROR:  # shrink the off-diagonal entries by the fraction of noise in them
        weights = (svd.row_scale[:, None] * svd.column_scale) ** 2 * (1 - np.eye(len(jacobian)))
        noise_fraction = np.sum(weights * sums.variance) / sums.count / (np.sum(weights * jacobian**2) or np.inf)
        factors = np.where(weights > 0, max(0.0, 1 - noise_fraction), 1.0)
        jacobian, error = factors * jacobian, factors * error
    estimate = jacobian
    eigenvalues, vectors = np.linalg.eig(jacobian)
    # Newton's method is attracted by unstable zeros too. With their modes reflected, theta moves the way F points.
    left_vectors = np.linalg.pinv(vectors)
    variances = np.sum(np.abs(left_vectors) ** 2 @ sums.variance * np.abs(vectors.T) ** 2, axis=1) / sums.count
    # The entries' variances ignore their correlation, so for a weak mode the observed error can be far smaller.
    observed_errors = np.abs(np.sum(left_vectors @ error * vectors.T, axis=1))
    margins = np.minimum(
        (1 + np.sqrt(len(jacobian))) * np.sqrt(variances),
        len(jacobian) ** 2 / 2 * observed_errors if len(jacobian) > 1 else np.inf,
    )
    margins += _RANK_TOLERANCE * np.abs(eigenvalues).max()
    is_reflected = eigenvalues.real < -np.maximum(0.5 * np.abs(eigenvalues), margins)
    if is_reflected.any():
        jacobian = (vectors * np.where(is_reflected, -1.0, 1.0) @ left_vectors).real @ jacobian
    remaining_error = relative_error
    if relative_error > _MAX_RELATIVE_ERROR or is_reflected.any():
        svd = EquilibratedSvd(jacobian)
        remaining_error = _measure_error(svd.compute_inverse(), error)
    inverse = svd.compute_inverse()
    regularization = max(svd.values[svd.is_resolved][-1], 1e-6 * svd.values[0])
    while remaining_error > _MAX_RELATIVE_ERROR and regularization < 4 * svd.values[0]:
        inverse = svd.compute_inverse(regularization)
        remaining_error, regularization = _measure_error(inverse, error), 4 * regularization
    return Inverse(inverse, svd.column_scale, relative_error, estimate, bool(is_reflected.any()))


def invert_diagonal(matrix: np.ndarray) -> np.ndarray:
    """Return a positive diagonal preconditioner for `matrix`, which may itself be a diagonal [d]."""
    diagonal = np.abs(matrix if matrix.ndim == 1 else matrix.diagonal())
    return 1 / np.where(diagonal > 0, diagonal, diagonal.max() or 1.0)


def compute_scalar_limits(preconditioner: np.ndarray, negative_jacobian: np.ndarray) -> tuple[float, float]:
    """For a fixed G, return the slowest decay rate of G A, and the largest step that the mean dynamics allow."""
    product = multiply_matrices(preconditioner, negative_jacobian)
    eigenvalues = product if product.ndim == 1 else np.linalg.eigvals(product)
    magnitudes = np.abs(eigenvalues)
    decaying = eigenvalues[eigenvalues.real > _RANK_TOLERANCE * magnitudes.max()]
    if not len(decaying):
        return float(magnitudes.max()) or 1.0, np.inf
    return float(decaying.real.min()), float(0.5 * np.min(decaying.real / np.abs(decaying) ** 2))
