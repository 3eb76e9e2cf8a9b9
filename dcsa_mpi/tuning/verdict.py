"""The verdict on a run, with the likely cause and its remedy if it has not converged."""

from typing import Any, NamedTuple

import numpy as np

from ..config.algorithm_settings import get_algorithm_choice
from ..config.options import format_flag
from ..config.settings import Settings
from .assessment import Assessment, Cause
from .error_bars import ErrorBars
from .evidence import RELATIVE_TOLERANCE
from .stopping import MAX_ITERATIONS


class Verdict(NamedTuple):
    """`converged` and `cause` are on every rank; the other fields are on the root."""

    converged: bool | None  # None if no solution is defined
    cause: str = ""  # if not converged: the likely cause and its remedy
    standard_error: np.ndarray | None = None  # [d], of theta_averaged
    degrees_of_freedom: np.ndarray | None = None  # [d], of the standard errors
    bias: np.ndarray | None = None  # [d]: the absolute network bias, by which an interval is widened
    no_interval_reason: str = ""  # why standard_error is None

    def get_half_width(self) -> np.ndarray:
        """Return the half-width [d] of the 95% interval around theta_averaged. Requires standard_error."""
        return compute_half_width(self.standard_error, self.degrees_of_freedom, self.bias, 0.95)


def compute_half_width(standard_error: Any, degrees_of_freedom: Any, bias: Any, level: float) -> np.ndarray:
    from scipy.special import stdtrit

    return stdtrit(degrees_of_freedom, (1 + level) / 2) * standard_error + bias


def reject_convergence(cause: str) -> Verdict:
    return Verdict(False, cause, no_interval_reason="the run has not converged")


def _describe_cause(assessment: Assessment, settings: Settings, is_tuned: bool, has_stopped: bool, fault: str) -> str:
    iterations, step_size = format_flag("iterations"), format_flag("step_size")
    distance = f"theta_mean is roughly {assessment.relative_bias:.0%} from the solution"
    if assessment.relative_bias < RELATIVE_TOLERANCE:
        distance = f"a coordinate of theta_mean is not yet within {RELATIVE_TOLERANCE:.0%} of the solution"
    elif not assessment.relative_bias < 0.95:
        distance = "theta_mean is far from the solution"
    if fault:
        return f"{distance}, probably because {fault}"
    extend = f"raise {iterations}" + ", or omit it to run until convergence" * is_tuned
    if has_stopped:
        extend = f"set {iterations} above the default cap of {MAX_ITERATIONS:,}"
    match assessment.cause:
        case Cause.TOO_FEW_ITERATIONS:
            return f"the run is too short to show convergence; {extend}"
        case Cause.UNSTABLE | Cause.NONCONVEX:
            return (
                "F has unstable directions at theta, as a non-convex loss does, so no solution can be verified; if the "
                "loss is convex, check the operator's sign (descent needs F = -gradient)"
            )
        case Cause.NO_SOLUTION:
            return (
                "the mean of F is not zero, and does not respond to theta where the run ended; check that the summed "
                "operator has a zero, or start nearer to it"
            )
        case Cause.VANISHING:
            return (
                "F only decays as theta grows, until it rounds to zero, so there is no finite solution; add a penalty"
            )
        case Cause.STILL_MOVING:
            remedy = "check that the summed operator has a zero" if has_stopped else extend
            return (
                f"the mean of F is not zero, and theta is still moving through a region where F is nonlinear; {remedy}"
            )
        case Cause.SLOW_MIXING:
            return f"the samples stay correlated over too large a part of the run to locate the solution; {extend}"
        case Cause.TOO_NOISY:
            remedy = extend if is_tuned else f"lower {step_size}, or {extend}"
            return (
                f"the noise in theta exceeds the range in which F is linear, so the solution is not located; {remedy}"
            )
        case Cause.NETWORK_BIAS if settings.no_communication:
            return f"{distance}, because each agent approaches its own solution; omit {format_flag('no_communication')}"
        case Cause.NETWORK_BIAS:
            remedy = extend if is_tuned else f"lower {step_size}"
            reason = "the step size is too large for the agents' differences and F's nonlinearity"
            if is_tuned:
                reason = "the agents differ and mix slowly relative to the step size"
            excludes_tracking = settings.delay or settings.compress or settings.list_faults()
            can_track = get_algorithm_choice(settings) == "dcsa" and not excludes_tracking
            remedy = f" or {format_flag('tracking')}" * can_track + f", or {remedy}"
            return f"{distance}, because {reason} (network bias); use a better connected graph{remedy}"
    remedy = extend if is_tuned else f"{extend}, or let tuning choose the step: set {step_size} to auto"
    return f"{distance}, because the steps have not yet removed the initial error; {remedy}"


def build_verdict(
    assessment: Assessment,
    error_bars: ErrorBars | str | None,
    settings: Settings,
    is_tuned: bool,
    has_stopped: bool,
    fault: str,
) -> Verdict:
    """Return the verdict. `has_stopped` means that the stopping rule ended the run; `fault` is a cause, or ""."""
    if error_bars is None:
        return reject_convergence(_describe_cause(assessment, settings, is_tuned, has_stopped, fault))
    if isinstance(error_bars, str):
        verdict = Verdict(True, no_interval_reason=error_bars)
    else:
        verdict = Verdict(True, "", *error_bars)
    if not (target := settings.ci_half_width):
        return verdict
    flag = format_flag("ci_half_width")
    if verdict.standard_error is None:
        return verdict._replace(converged=False, cause=f"{flag} needs a confidence interval, but {error_bars}")
    if (width := verdict.get_half_width().max()) > target:
        remedy = f"raise that, or {format_flag('iterations')}"
        cause = f"the widest 95% half-width is {width:.3g}, above {flag} {target:g}; {remedy}"
        return verdict._replace(converged=False, cause=cause)
    return verdict
