"""The root's side of the verdict: it turns the planner's statistics into a verdict or a decision to stop."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..config.options import format_flag
from ..config.settings import Settings
from ..engine.models import LinearModel
from ..engine.state import State
from ..schedules import StepSize
from .assessment import Assessment, Cause, assess_convergence
from .error_bars import ErrorBars, estimate_error_bars
from .evidence import RunEvidence
from .fault_verdict import FaultVerdict
from .planner import UNSCHEDULED, Planner
from .proximal import linearize_prox
from .verdict import Verdict, build_verdict, reject_convergence
from .window import TuningContext


@dataclass
class Assessor:
    """Its methods take `means`, [2, d]: the agents' means of the averaged and of the current iterate."""

    settings: Settings
    state: State
    context: TuningContext
    model: LinearModel | None
    theta_star: np.ndarray | None  # only that of a problem with a model
    faults: FaultVerdict
    prox: Callable[..., Any] | None

    @np.errstate(all="ignore")
    def plan_next_check(self, planner: Planner, step_size: StepSize, means: np.ndarray) -> int:
        """Return the iteration of the stopping rule's next check, or UNSCHEDULED if the run ends now."""
        iteration, half_width, width_ratio = self.state.iteration, self.settings.ci_half_width, 0.0
        evidence = self._collect_evidence(planner, step_size, means[1])
        assessment = assess_convergence(evidence)
        if half_width and assessment.cause is Cause.NONE:
            verdict = self._build_verdict(planner, evidence, means[0])
            width_ratio = np.inf if verdict.standard_error is None else verdict.get_half_width().max() / half_width
        is_finished = self.faults.prevents_convergence(iteration, assessment, planner.stopping.history)
        is_finished = is_finished or planner.stopping.should_stop(iteration, assessment, width_ratio)
        planner.next_check = (
            UNSCHEDULED if is_finished else planner.stopping.get_next_check(iteration, planner.window.stop)
        )
        return planner.next_check

    @np.errstate(all="ignore")
    def build_verdict(self, planner: Planner, step_size: StepSize, means: np.ndarray) -> Verdict:
        return self._build_verdict(planner, self._collect_evidence(planner, step_size, means[1]), means[0])

    def _collect_evidence(self, planner: Planner, step_size: StepSize, theta_mean: np.ndarray) -> RunEvidence:
        evidence = planner.collect_evidence(self.context, self.model, step_size, self.state.iteration, theta_mean)
        evidence.theta_star = self.theta_star
        return evidence if self.prox is None else linearize_prox(evidence, self.prox, self.state.counted_agent_count)

    def _build_verdict(self, planner: Planner, evidence: RunEvidence, theta_averaged: np.ndarray) -> Verdict:
        if disconnection := self.faults.find_disconnection(evidence.iteration):
            return reject_convergence(disconnection)
        assessment = assess_convergence(evidence)
        error_bars: ErrorBars | str | None = None
        if assessment.cause is Cause.NONE and self.prox is not None:
            error_bars = "the error under a proximal operator is not normally distributed"
        elif assessment.cause is Cause.NONE:
            error_bars = self.faults.get_no_interval_reason() or estimate_error_bars(
                evidence, theta_averaged, self.state.averaging_start
            )
        is_tuned, has_stopped = not self.context.has_given_step, planner.next_check == UNSCHEDULED
        fault = self._describe_fault(assessment, evidence)
        return build_verdict(assessment, error_bars, self.settings, is_tuned, has_stopped, fault)

    def _describe_fault(self, assessment: Assessment, evidence: RunEvidence) -> str:
        is_given = not isinstance(self.settings.preconditioner, str | None)
        if is_given and assessment.cause is Cause.INITIAL_ERROR and evidence.dynamics.has_growing_mode:
            return f"{format_flag('preconditioner')} makes the update unstable; omit it, or make it positive definite"
        return self.faults.describe_cause(assessment.cause, evidence.iteration)
