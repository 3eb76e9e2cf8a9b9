"""Tunes an operator that is known only through its values.

Three kinds of window alternate. In ESTIMATE the agents only mix, while the Jacobian is measured. In TRIAL they only
mix, while steps of several lengths are tried. In ITERATE they step, and the estimate is refined along the way; the
other two recur only when the Jacobian has changed or a window was rolled back.
"""

import dataclasses
from dataclasses import dataclass, field

import numpy as np

from .batch_means import BatchMeans
from .decay_rate import DecayRate
from .jacobian import JacobianEstimator, SlopeSums
from .preconditioner import (
    MAX_PRECISE_ERROR,
    Inverse,
    apply_matrix,
    compute_scalar_limits,
    invert_diagonal,
    invert_estimate,
)
from .probe_budget import ProbeBudget
from .probes import ProbePlan, ProbeValues
from .step_guard import LocalBehaviour, StepGuard
from .step_trial import STEP_GRID, evaluate_trial, make_trial_directions, summarize_trial_sample
from .window import TuningContext, Window, WindowEnd

START, ESTIMATE, TRIAL, ITERATE = range(4)  # integers, since checkpoints store the phase
_MAX_ESTIMATE_WINDOWS, _MAX_TRIAL_WINDOWS = 32, 8  # consecutive
_MAX_INDEFINITE_DIM = 20
_MAX_GAIN_GROWTH = 16.0  # from one estimate to the next
_MIN_NONLINEAR_RATE = 0.004  # nonlinearity alone never lowers the rate below this


@dataclass
class ProbeTuner:
    rate: DecayRate
    budget: ProbeBudget
    estimator: JacobianEstimator
    inverse: Inverse
    guard: StepGuard
    fixed_preconditioner: np.ndarray | None = None  # used in place of the inverse: the user's, or a diagonal
    phase: int = START
    repetition_count: int = 0  # of the current phase
    gain: float = 1.0  # the step that corresponds to a decay rate of 1
    max_step: float = np.inf
    trial_sums: np.ndarray = field(default_factory=lambda: np.zeros((4, len(STEP_GRID))))
    is_nonconvex: bool = False  # the Jacobian of a large problem has shown unstable modes
    initial_scale: float = 0.0  # of theta
    pending_bias_samples: np.ndarray | None = None
    bias_samples: np.ndarray | None = None  # of the last complete window

    @classmethod
    def create_initial(cls, theta: np.ndarray, rate: DecayRate, preconditioner: np.ndarray | None) -> ProbeTuner:
        inverse = Inverse(np.zeros(len(theta)), np.ones(len(theta)), np.inf, np.zeros(len(theta)))
        guard = StepGuard(np.zeros(len(theta)), np.zeros(len(theta)))
        return cls(
            rate, ProbeBudget(len(theta)), JacobianEstimator.create_initial(theta), inverse, guard, preconditioner
        )

    def add_values(self, window: Window, probe_values: ProbeValues) -> None:
        plan = window.probes
        for iteration, values in probe_values.by_iteration:
            if self.phase != TRIAL:
                self.estimator.add_sample(iteration, values)
                continue
            assert plan.trial_directions is not None
            directions = plan.trial_directions[iteration - window.start]
            summary = summarize_trial_sample(values, directions, self._matrix, self.inverse.theta_scale)
            self.trial_sums += summary / len(plan.trial_iterations)
        earlier = [] if self.pending_bias_samples is None else [self.pending_bias_samples]
        self.pending_bias_samples = np.concatenate([*earlier, probe_values.bias_samples])

    def plan_window(self, context: TuningContext, previous: Window, end: WindowEnd, means: BatchMeans) -> Window:
        """Return the window that follows `previous`."""
        window = Window(
            end.iteration, end.iteration, 0.0, previous.preconditioner, ProbePlan(end.theta_mean, np.empty(0))
        )
        if self.phase == START:
            self.estimator = JacobianEstimator.create_initial(end.theta_mean)
            if context.has_given_step and context.preconditioner is not None:
                self.estimator.perturbation = np.maximum(self.estimator.perturbation, end.spread)
                self._plan_iteration(context, window)
            else:
                self._plan_estimation(context, window, 2)
        elif self.phase == ESTIMATE:
            self._finish_estimation(context, previous, end, window)
        elif self.phase == TRIAL:
            self._finish_trial(context, previous, window)
        else:
            self._finish_iteration(context, previous, end, means, window)
        if self.phase == ITERATE and not window.restarts:  # mixing can move an agent by `max_deviation`
            self.guard.max_displacement += 2 * float(np.max(end.max_deviation / self.inverse.theta_scale))
        window.probes.perturbation = self.estimator.perturbation.copy()
        return window

    def _enter_phase(self, phase: int) -> None:
        self.repetition_count = self.repetition_count + 1 if phase == self.phase else 0
        self.phase = phase

    def _plan_estimation(self, context: TuningContext, window: Window, sample_count: int) -> None:
        sample_count = max(sample_count, 2 * -(-4 // context.probed_agent_count))
        if not (sample_count := self.budget.plan_estimation(window.probes, window.start, sample_count)):
            return self._plan_iteration(context, window)
        self._enter_phase(ESTIMATE)
        window.stop += sample_count
        if context.has_given_step:
            window.preconditioner = np.zeros(self.budget.dim)

    def _finish_estimation(self, context: TuningContext, previous: Window, end: WindowEnd, window: Window) -> None:
        is_suitable, _ = self.estimator.finish_window(end.theta_mean, np.zeros(self.budget.dim))
        if previous.start == 0:  # X^0 may lie exactly on a jump of F, and would then dominate every later estimate
            self.estimator.pooled = SlopeSums.create_initial(self.budget.dim)
        sample_count = previous.stop - previous.start
        can_repeat = self.repetition_count < _MAX_ESTIMATE_WINDOWS
        # The first samples of a chain are often degenerate, and a diagonal's perturbations need rounds to balance.
        if can_repeat and (not is_suitable or end.iteration < 8):
            return self._plan_estimation(context, window, 2)
        inverse = invert_estimate(self.estimator)
        is_transient = self.rate.drift_scores is not None and self.budget.dim <= 20
        max_samples = 8 if is_transient else 32  # the Jacobian will soon change, and the budget is small
        is_precise = inverse.relative_error <= MAX_PRECISE_ERROR or self.is_nonconvex or inverse.is_unstable
        is_within_budget = sample_count < self.budget.count_samples_in_budget(0.06, self.budget.calls_per_sample) / 1.5
        if can_repeat and not is_precise and is_within_budget and sample_count < max_samples:
            return self._plan_estimation(context, window, 2 * sample_count)
        self.estimator.reset_bracket()
        scale = np.abs(end.theta_mean).max() + 100 * self.estimator.perturbation.max()
        self.initial_scale = self.initial_scale or float(scale)
        self._plan_trial(context, window, self._adopt_inverse(context, inverse))

    def _adopt_inverse(self, context: TuningContext, inverse: Inverse) -> float:
        """Switch to `inverse`. Return the longest step to try, which limits the growth of the gain."""
        values, old_matrix = self.estimator.operator_values, self._matrix * self.gain
        values = values / np.abs(values).max() if values.any() else np.ones((1, self.budget.dim))
        self.is_nonconvex |= inverse.is_unstable and self.budget.dim > _MAX_INDEFINITE_DIM
        if self.is_nonconvex:  # as for a neural network, whose Jacobian holds for too short a distance to be inverted
            matrix = np.full(self.budget.dim, 1 / (np.linalg.norm(inverse.negative_jacobian, 2) or 1.0))
            inverse = dataclasses.replace(inverse, matrix=matrix, theta_scale=np.ones(self.budget.dim))
            self.rate.max_gain = np.inf
        self.inverse = inverse
        if context.preconditioner is None and context.has_prox and self.estimator.is_dense:
            self.fixed_preconditioner = invert_diagonal(self.inverse.negative_jacobian)
        if self.fixed_preconditioner is not None:
            min_rate, max_step = self._get_scalar_limits(self.fixed_preconditioner)
            return min(max_step * 2, 1 / min_rate) if self.is_nonconvex else 1 / min_rate
        old_length, new_length = (
            np.abs(apply_matrix(matrix, values) / inverse.theta_scale).max() for matrix in (old_matrix, inverse.matrix)
        )
        return float(min(1.0, _MAX_GAIN_GROWTH * old_length / new_length)) if old_length and new_length else 1.0

    @property
    def _matrix(self) -> np.ndarray:
        return self.inverse.matrix if self.fixed_preconditioner is None else self.fixed_preconditioner

    def has_vanished(self, theta: np.ndarray) -> bool:
        """Return whether F and its slope decayed gradually to almost nothing, as they do towards a zero at infinity."""
        slope = apply_matrix(np.abs(self.inverse.negative_jacobian), np.abs(theta)).max()
        largest = np.max(self.guard.largest_operator)
        size = self.estimator.last_nonzero_size  # at a multiple zero it would vanish sooner than the slope
        is_unbounded = np.abs(theta).max() > 1e6 * self.initial_scale
        return bool(
            slope < 1e-8 * largest and (size < 0.1 * largest if is_unbounded else 0.005 * slope < size < 1e-3 * largest)
        )

    def _get_scalar_limits(self, preconditioner: np.ndarray) -> tuple[float, float]:
        if self.estimator.is_dense and self.estimator.pooled.mean.any():
            return compute_scalar_limits(preconditioner, self.inverse.negative_jacobian)
        matrix = self.inverse.matrix
        return compute_scalar_limits(preconditioner, 1 / (matrix if matrix.ndim == 1 else matrix.diagonal()))

    def _plan_trial(self, context: TuningContext, window: Window, longest_step: float) -> None:
        values = self.estimator.operator_values
        is_routine = self.gain == 1 and self.max_step == 0.5  # the previous trial limited nothing
        is_skipped = context.has_given_step or not len(values)
        if is_skipped or not (sample_count := self.budget.plan_trial(window.probes, window.start, context, is_routine)):
            return self._plan_iteration(context, window)
        if self.phase != TRIAL:
            self.gain = longest_step
        self._enter_phase(TRIAL)
        self.trial_sums[:] = 0.0
        window.stop += sample_count
        window.probes.trial_directions = make_trial_directions(self._matrix, values, sample_count)
        window.probes.trial_steps = longest_step * STEP_GRID

    def _finish_trial(self, context: TuningContext, previous: Window, window: Window) -> None:
        steps = previous.probes.trial_steps
        assert steps is not None
        result = evaluate_trial(self.trial_sums, steps)
        if result.trust < steps[0] and self.fixed_preconditioner is None:
            self.gain = result.trust
        self.max_step = min(result.max_step, result.trust / 2)
        if not result.is_complete and self.repetition_count < _MAX_TRIAL_WINDOWS:
            return self._plan_trial(context, window, steps[-2])
        self._plan_iteration(context, window)

    def _plan_iteration(self, context: TuningContext, window: Window) -> None:
        self._enter_phase(ITERATE)
        self.pending_bias_samples, self.estimator.retains_values = None, False
        start, window.preconditioner = window.start, self._matrix
        if context.has_given_step:
            window.stop = context.grid.round_up(start + max(8, 2 ** start.bit_length() // 4))
        else:
            self._plan_step(context, window)
        target_error = 0.15 if context.has_given_step else 0.04
        required = self.estimator.pooled.count * (min(self.inverse.relative_error, 10.0) / target_error) ** 2
        required = max(required - self.estimator.pooled.count, 16 if context.has_given_step else 800 / self.budget.dim)
        if not (self.estimator.is_settled or context.has_given_step):  # these samples would soon be outdated
            required = min(required, 32 * self.budget.dim)
        required *= not self.is_nonconvex
        self.budget.plan_monitoring(
            window.probes, context, start, window.stop, required, self.inverse.relative_error > 0.5
        )

    def _get_local_behaviour(self) -> LocalBehaviour:
        linear_range = self.estimator.compute_linear_range()
        return LocalBehaviour(self._matrix, self.estimator.operator_values, linear_range, self.inverse.theta_scale)

    def _plan_step(self, context: TuningContext, window: Window) -> None:
        """Choose the step size and the length of `window`."""
        local, start, multiplier = self._get_local_behaviour(), window.start, context.step_multiplier
        min_step = self.gain * min(_MIN_NONLINEAR_RATE, self.rate.get_asymptotic_rate(start))
        max_step = min(self.max_step, self.guard.limit_step(local, min_step))
        if self.fixed_preconditioner is not None:
            max_step = min(max_step, self._get_scalar_limits(self.fixed_preconditioner)[1])
        step = min(self.rate.value * self.gain / multiplier, context.stability_factor * max_step)
        window.stop = self.rate.get_window_stop(
            context, start, step * multiplier / self.gain, self.estimator.is_settled
        )
        length = multiplier * (window.stop - start)
        if not (context.has_prox or self.is_nonconvex):
            step = min(step, self.guard.limit_step_sum(local, self.gain, self.inverse.is_unstable) / length)
        window.step = step
        self.guard.start_window(local, window.step * length)

    def _finish_iteration(
        self, context: TuningContext, previous: Window, end: WindowEnd, means: BatchMeans, window: Window
    ) -> None:
        theta_scale = self.inverse.theta_scale
        batches = means.get_batches(previous.start)
        is_drifting = False
        if not context.has_given_step:
            jumps = np.abs(np.diff(batches.operator, axis=0)).max(axis=0, initial=0.0)
            exempt = (1.0 if context.has_prox else 1e-9) * np.abs(previous.probes.center)  # a prox may set it to zero
            displacement = np.max((end.max_displacement - exempt) / theta_scale)
            mean_shift, max_operator = (
                end.theta_mean - previous.probes.center,
                jumps * batches.length * context.agent_count,
            )
            if self.guard.finish_window(end.iteration, displacement, mean_shift, max_operator):
                return self._roll_back(context, previous, window)
            is_drifting = self.rate.detect_drift(batches, previous.step / self.gain, theta_scale)
            self.rate.update_rate(context, end.iteration, is_drifting)
        elif len(batches.theta):  # without the noise of the last iterate
            window.probes.center = batches.theta[len(batches.theta) // 2 :].mean(axis=0)
        spread = end.spread
        if len(batches.theta) > 2 and not is_drifting:
            spread = np.maximum(spread, batches.theta[len(batches.theta) // 2 :].std(axis=0))
        if self.pending_bias_samples is not None and len(self.pending_bias_samples) > 1:
            self.bias_samples = self.pending_bias_samples
        has_samples = self.estimator.value_count > 0
        is_suitable, has_changed = self.estimator.finish_window(end.theta_mean, spread)
        if not context.has_given_step and has_changed and (is_drifting or not is_suitable):
            self.estimator.retains_values = False
            return self._plan_estimation(context, window, 2)
        if not has_samples:
            return self._plan_iteration(context, window)
        is_stable = self.estimator.is_settled and not self.inverse.is_unstable
        if not context.has_given_step and self.guard.detect_growth(self._get_local_behaviour(), is_stable):
            self._reduce_rate(context, previous)
        longest_step = self._adopt_inverse(context, invert_estimate(self.estimator))
        was_limited = (
            self.gain < longest_step / 2 or context.stability_factor * self.max_step < self.rate.value * self.gain
        )
        if has_changed or was_limited:
            return self._plan_trial(context, window, longest_step)
        self.gain = longest_step
        self._plan_iteration(context, window)

    def _reduce_rate(self, context: TuningContext, previous: Window) -> None:
        """Set the decay rate to a quarter of that in `previous`."""
        self.rate.value = previous.step * context.step_multiplier / self.gain / 4

    def _roll_back(self, context: TuningContext, previous: Window, window: Window) -> None:
        self._reduce_rate(context, previous)
        self.rate.drift_scores, self.bias_samples = None, None
        self.estimator.retains_values = False
        self.estimator.discard_window()
        window.restarts, window.probes.center = True, previous.probes.center
        self._plan_estimation(context, window, 8)
