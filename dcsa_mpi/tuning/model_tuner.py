"""Tunes a problem that provides its own linear model. It needs no extra evaluations of F."""

from dataclasses import dataclass

import numpy as np

from ..engine.models import LinearModel
from .batch_means import BatchMeans
from .decay_rate import DecayRate
from .preconditioner import compute_scalar_limits, invert_diagonal
from .probes import ProbePlan
from .window import TuningContext, Window

_MIN_REGULARIZATION = 1e-12  # relative to the largest curvature


def _invert_curvature(curvature: np.ndarray, regularization: float) -> np.ndarray:
    shift = regularization * np.abs(curvature).max()
    if curvature.ndim == 1:
        return 1 / (np.where(curvature > 0, curvature, curvature.max()) + shift)
    return np.linalg.inv(curvature + shift * np.eye(len(curvature)))


@dataclass
class ModelTuner:
    rate: DecayRate
    regularization: float = 1.0

    def plan_window(self, context: TuningContext, model: LinearModel, previous: Window, means: BatchMeans) -> Window:
        """Return the window that follows `previous`."""
        assert model.curvature is not None and model.get_max_step is not None
        iteration, theta_scale = previous.stop, np.ones(len(model.curvature))
        if iteration and not context.has_given_step:
            is_drifting = self.rate.detect_drift(means.get_batches(previous.start), previous.step, theta_scale)
            self.rate.update_rate(context, iteration, is_drifting)
        preconditioner = context.preconditioner
        if preconditioner is None and context.has_prox and model.curvature.ndim == 2:
            preconditioner = invert_diagonal(model.curvature)
        if preconditioner is None:
            preconditioner, decay_rate, max_step = self._select_preconditioner(context, model, iteration), 1.0, np.inf
        else:
            decay_rate, max_step = compute_scalar_limits(preconditioner, model.curvature)
        decay_rate *= context.step_multiplier
        max_step = context.stability_factor * min(max_step, model.get_max_step(preconditioner))
        step = min(self.rate.value / decay_rate, max_step)
        stop = self.rate.get_window_stop(context, iteration, step * decay_rate)
        return Window(iteration, stop, step, preconditioner, ProbePlan(np.empty(0), np.empty(0)))

    def _select_preconditioner(self, context: TuningContext, model: LinearModel, iteration: int) -> np.ndarray:
        """Return the least regularized inverse under which the asymptotic step is stable.

        A rarely visited state would otherwise limit the step of all others, and a barely observable coordinate would
        be filled with noise.
        """
        assert model.curvature is not None and model.get_max_step is not None
        required_step = self.rate.get_asymptotic_rate(iteration) / context.step_multiplier / context.stability_factor
        if context.has_given_step or context.settings.schedule == "constant":
            required_step = 0.0
        while self.regularization > _MIN_REGULARIZATION:
            inverse = _invert_curvature(model.curvature, self.regularization / 4)
            max_step, trace = model.get_max_step(inverse), inverse.sum() if inverse.ndim == 1 else inverse.trace()
            is_noisy = not context.has_given_step and min(max_step, self.rate.value) * trace > model.max_noise_gain
            if is_noisy or max_step < required_step:
                break
            self.regularization /= 4
        return _invert_curvature(model.curvature, self.regularization)
