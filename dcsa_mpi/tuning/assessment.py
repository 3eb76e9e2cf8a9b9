"""Compares the iterates with an estimate of the solution that does not depend on them.

Near the solution, theta + A^-1 F is the solution plus noise, whatever theta is. Its mean over the later batches gives
the solution, and its variation gives the sampling error. Unequal agents shift it by the network bias, which is
measured by evaluating F at a common point.
"""

import enum
from typing import NamedTuple

import numpy as np

from .batch_means import Batches
from .error_model import compute_standard_error, estimate_long_run_noise
from .evidence import RELATIVE_TOLERANCE, RunEvidence, shrink_values
from .preconditioner import apply_matrix

_MIN_BATCHES = 4
_MIN_ITERATIONS_FOR_CAUSE = 100


class Cause(enum.Enum):
    NONE = enum.auto()
    TOO_FEW_ITERATIONS = enum.auto()
    INITIAL_ERROR = enum.auto()
    STILL_MOVING = enum.auto()  # through a region where the Jacobian changes
    NETWORK_BIAS = enum.auto()
    SLOW_MIXING = enum.auto()
    TOO_NOISY = enum.auto()
    NONCONVEX = enum.auto()
    UNSTABLE = enum.auto()
    VANISHING = enum.auto()
    NO_SOLUTION = enum.auto()


class Assessment(NamedTuple):
    cause: Cause
    relative_bias: float = np.inf  # both relative to the norm of the solution
    relative_noise: float = 0.0


def _has_unexplained_residual(evidence: RunEvidence, batches: Batches) -> bool:
    """Whether the mean of F has a significant component that no change of theta would remove."""
    jacobian, operator = evidence.negative_jacobian, batches.operator
    if evidence.theta_star is not None:
        return False
    unexplained = operator - apply_matrix(jacobian, apply_matrix(evidence.inverse, operator))
    rounding = 1e-6 * (np.abs(operator).max(axis=0) + apply_matrix(np.abs(jacobian), np.abs(evidence.theta_mean)))
    rounding += 1e-9 * np.abs(operator).max()
    noise = evidence.threshold * compute_standard_error(unexplained)
    return bool(np.any(np.abs(unexplained.mean(axis=0)) > noise + rounding))


def _is_still_drifting(evidence: RunEvidence, batches: Batches) -> bool:
    """A diagonal misses slow modes. They show as a displacement that continues in the same direction."""
    quarter = len(batches.theta) // 4
    if evidence.is_jacobian_precise or evidence.theta_star is not None or quarter < 1:
        return False
    first, second, third, fourth = batches.theta[-4 * quarter :].reshape(4, quarter, -1).mean(axis=1)
    earlier, later = second - first, fourth - third
    alignment = earlier @ later / (np.linalg.norm(earlier) * np.linalg.norm(later) + 1e-300)
    is_aligned = alignment > max(0.3, 4 / np.sqrt(len(later) + 20))
    return bool(is_aligned and np.linalg.norm(later) > 1e-4 * np.linalg.norm(fourth))


def _has_radial_growth(evidence: RunEvidence, batches: Batches) -> bool:
    """Whether F keeps enlarging theta, as it does on separable data. The radial mode is then too weak to invert."""
    theta = evidence.theta_mean
    radial = batches.operator @ theta
    if evidence.radial_slope is None or np.mean(radial >= 0) < 0.95 or not radial[len(radial) // 2 :].any():
        return False
    last_quarter = slice(-max(2, len(radial) // 4), None)
    growth = (theta - batches.theta[last_quarter][0]) @ theta / (theta @ theta)
    return bool(growth > 0.005 or radial[last_quarter].mean() > RELATIVE_TOLERANCE * evidence.radial_slope)


def _find_model_failure(evidence: RunEvidence, batches: Batches) -> Cause:
    """Return why the linearization cannot locate the solution, or NONE if it can."""
    operator = batches.operator
    if evidence.is_nonconvex and (evidence.is_unstable or not evidence.is_jacobian_precise):
        return Cause.NONCONVEX
    if evidence.is_unstable:
        return Cause.UNSTABLE
    if evidence.has_vanished and not np.any((operator > 0).any(axis=0) & (operator < 0).any(axis=0)):
        return Cause.STILL_MOVING if operator[-_MIN_BATCHES:].any() else Cause.VANISHING
    if _has_unexplained_residual(evidence, batches):
        return Cause.NO_SOLUTION
    last = operator[-max(_MIN_BATCHES, len(operator) // 4) :]
    inflation = estimate_long_run_noise(evidence.estimate_solutions(batches)).inflation.clip(max=4.0)
    scatter = np.diff(last, axis=0).std(axis=0) * np.sqrt(inflation / (2 * len(last)))
    has_residual = bool(np.any(np.abs(last.mean(axis=0)) > evidence.threshold * scatter))
    # F responded on one side only, to a perturbation that is not small.
    small = RELATIVE_TOLERANCE * np.abs(evidence.theta_mean)
    if np.any(evidence.perturbation > np.maximum(1.6 * evidence.linear_range, small)):
        return Cause.STILL_MOVING if has_residual else Cause.TOO_NOISY
    return Cause.STILL_MOVING if has_residual and not evidence.is_settled else Cause.NONE


def _has_stationary_scatter(estimates: np.ndarray) -> np.ndarray:
    early, late = (part.std(axis=0) for part in np.array_split(estimates, 2))
    return np.maximum(early, late) <= max(2.5, 1 + 60 / len(estimates)) * np.minimum(early, late)


def _compare_with_solution(evidence: RunEvidence, batches: Batches) -> Assessment:
    theta, theta_star, threshold = evidence.theta_mean, evidence.theta_star, evidence.threshold
    estimates, bias = evidence.estimate_solutions(batches), evidence.network_bias
    noise, standard_error = estimate_long_run_noise(estimates), compute_standard_error(estimates)
    steps, step_sum = evidence.get_batch_steps(batches), evidence.compute_step_sum(batches.first_iteration)
    variance = evidence.dynamics.compute_last_variance(steps, batches.length, estimates, step_sum)
    deviation = np.sqrt(noise.inflation * variance)  # of the last iterate
    solution = estimates.mean(axis=0) + bias if theta_star is None else theta_star
    uncertainty = standard_error * (theta_star is None)  # of `solution`
    error, tolerance = np.abs(theta - solution), evidence.get_tolerance(np.minimum(np.abs(solution), 2 * np.abs(theta)))
    size = max(float(np.linalg.norm(solution)), 1e-100)
    relative_bias, relative_noise = float(np.linalg.norm(error)) / size, float(np.linalg.norm(deviation)) / size
    if not np.isfinite([size, relative_bias, relative_noise]).all():
        return Assessment(Cause.NO_SOLUTION if theta_star is None else Cause.INITIAL_ERROR, relative_bias)

    # Small against the solution. The last batches suffice, since a nonlinear transient distorts the earlier ones.
    last = estimates[-max(_MIN_BATCHES, len(estimates) // 4) :]
    last_error = np.abs(theta - last.mean(axis=0) - bias) + 2 * compute_standard_error(last)
    is_close = (error if theta_star is not None else np.minimum(error + 2 * uncertainty, last_error)) <= tolerance

    # Small against the sampling error. Each excess is relative to what is allowed, in the other coordinates.
    sampling_error = np.maximum(deviation, uncertainty)
    initial_error = evidence.dynamics.decay_error(evidence.origin - solution, step_sum + batches.length * steps.sum())
    initial_excess = np.sqrt(np.mean((initial_error / np.maximum(tolerance / 2, sampling_error) * ~is_close) ** 2))
    if theta_star is not None:
        bias = shrink_values(theta_star - estimates.mean(axis=0), threshold * standard_error)
    allowed_error = np.maximum(tolerance, threshold * np.hypot(deviation, uncertainty))
    allowed_bias = np.maximum(tolerance / 2, standard_error * noise.is_reliable)
    bias_excess = np.max(np.abs(bias) / (allowed_bias if evidence.is_jacobian_precise else allowed_error) * ~is_close)
    excess = np.max([initial_excess, bias_excess, np.max(error / allowed_error * ~is_close)])

    if is_close.all():
        cause = Cause.NONE
    elif not excess <= 1:
        is_mostly_bias = np.linalg.norm(bias / tolerance) > 0.5 * np.linalg.norm(
            np.maximum(error - 2 * deviation, 0) / tolerance
        )
        cause = Cause.NETWORK_BIAS if bias_excess > max(1, initial_excess) and is_mostly_bias else Cause.INITIAL_ERROR
    elif not np.all(is_close | (sampling_error <= evidence.linear_range / 2)):
        cause = Cause.TOO_NOISY
    elif np.all(is_close | noise.is_reliable) and np.mean(is_close | _has_stationary_scatter(estimates)) > 0.7:
        cause = Cause.NONE
    else:
        cause = Cause.SLOW_MIXING
    return Assessment(cause, relative_bias, relative_noise)


def assess_convergence(evidence: RunEvidence) -> Assessment:
    """Return whether the bias of the last mean iterate is small against the solution or the sampling error."""
    theta, theta_star = evidence.theta_mean, evidence.theta_star
    batches = evidence.get_batches(evidence.iteration // 2)
    if len(batches.theta) < _MIN_BATCHES:
        is_close = theta_star is not None and np.all(np.abs(theta - theta_star) <= evidence.get_tolerance(theta_star))
        return Assessment(Cause.NONE if is_close else Cause.TOO_FEW_ITERATIONS)
    if (cause := _find_model_failure(evidence, batches)) is not Cause.NONE:
        assessment = Assessment(cause)
    elif (assessment := _compare_with_solution(evidence, batches)).cause is Cause.NONE:
        if _is_still_drifting(evidence, batches):
            assessment = assessment._replace(cause=Cause.INITIAL_ERROR)
        elif _has_radial_growth(evidence, batches):
            assessment = Assessment(Cause.STILL_MOVING)
    is_specific = assessment.cause not in (Cause.NONE, Cause.INITIAL_ERROR)
    return (
        Assessment(Cause.TOO_FEW_ITERATIONS)
        if is_specific and evidence.iteration < _MIN_ITERATIONS_FOR_CAUSE
        else assessment
    )
