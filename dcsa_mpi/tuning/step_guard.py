"""Keeps a tuned step within the range where F is linear, and recognizes the windows in which that failed."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from .preconditioner import apply_matrix

_BLOW_UP_FACTOR = 10.0
_OUTLIER_MEMORY = 8  # an outlier limits the step until the run is this many times as long as when it last occurred


class LocalBehaviour(NamedTuple):
    """The operator near the current iterates."""

    preconditioner: np.ndarray
    operator_values: np.ndarray  # [samples, d]
    linear_range: np.ndarray  # [d]
    theta_scale: np.ndarray  # [d]

    def compute_steps(self, unit: np.ndarray) -> np.ndarray:
        """Return G F for each sample, in multiples of `unit` [d]."""
        return apply_matrix(self.preconditioner, self.operator_values) / unit


@dataclass
class StepGuard:
    largest_operator: np.ndarray  # [d]: over all probes
    outlier: np.ndarray  # [d]: a value of F that caused a rollback, but that no probe showed
    outlier_iteration: int = 0
    max_displacement: float = np.inf  # in units of theta_scale; beyond it, the window is rolled back
    max_travel: np.ndarray | float = np.inf  # likewise, for each coordinate of the mean iterate
    min_range: np.ndarray | float = 0.0  # a floor for the linear range, which vanishes at an extremum of F
    previous_values: np.ndarray | None = None  # of F, in the previous window
    growth_count: int = 0  # consecutive windows in which F grew

    def _get_outlier_step(self, local: LocalBehaviour, unit: np.ndarray) -> float:
        return np.max(apply_matrix(np.abs(local.preconditioner), self.outlier) / unit)

    def limit_step(self, local: LocalBehaviour, min_step: float) -> float:
        """Return the largest step at which neither one sample nor the accumulated noise leaves the linear range.

        For a discontinuous F that range is underestimated, so only an outlier can push the step below `min_step`.
        """
        self.largest_operator = np.maximum(self.largest_operator, np.abs(local.operator_values).max(axis=0, initial=0))
        steps = local.compute_steps(local.linear_range)
        limit = min(0.25 / np.abs(steps).max(), 0.05 / steps.var(axis=0).max()) if len(steps) else np.inf
        return float(min(max(limit, min_step), 1 / self._get_outlier_step(local, local.linear_range)))

    def limit_step_sum(self, local: LocalBehaviour, gain: float, is_unstable: bool) -> float:
        """If the Newton step leaves the linear range, a window may cover only that range: a pole may lie beyond it."""
        local = local._replace(linear_range=np.maximum(local.linear_range, self.min_range))
        steps = local.compute_steps(local.linear_range)
        self.max_travel = np.inf
        if len(steps) < 4:
            return np.inf
        lengths, errors = np.abs(steps.mean(axis=0)), steps.std(axis=0) / np.sqrt(len(steps))
        if is_unstable and np.max(lengths - 3 * errors) * gain > 0.3:  # theta accelerates
            self.max_travel = 1.8 * local.linear_range
            is_nearly_constant = np.max(lengths - 3 * errors) > 4  # a fraction of the range would not cross an extremum
            return (1.2 if is_nearly_constant else 0.4) / float(np.max(lengths + errors))
        if not np.max(lengths - errors) * gain > 1.5:
            return np.inf
        self.max_travel = np.where(lengths == lengths.max(), 1.8 * local.linear_range, np.inf)
        return 1 / float(np.max(lengths + errors))

    def start_window(self, local: LocalBehaviour, step_sum: float) -> None:
        """Unless F grows, no agent moves farther than the sum of the steps times the present size of G F."""
        largest_step = np.abs(local.compute_steps(local.theta_scale)).max(initial=0.0)
        largest_step = max(largest_step, self._get_outlier_step(local, local.theta_scale))
        self.max_displacement = _BLOW_UP_FACTOR * step_sum * float(largest_step) or np.inf

    def finish_window(
        self, iteration: int, displacement: float, mean_shift: np.ndarray, max_operator: np.ndarray
    ) -> bool:
        """Return whether the window must be rolled back. `max_operator` [d] bounds the single values of F in it."""
        needs_rollback = not displacement <= self.max_displacement or displacement == np.inf
        needs_rollback |= bool(np.any(np.abs(mean_shift) > self.max_travel))
        self.min_range = 0.0 if needs_rollback else np.abs(mean_shift) / 4
        if needs_rollback:
            self.outlier = np.minimum(np.maximum(self.outlier, max_operator), self.largest_operator)
        if needs_rollback or np.all(max_operator >= self.outlier / 4):
            self.outlier_iteration = iteration
        elif iteration > _OUTLIER_MEMORY * self.outlier_iteration:
            self.outlier = np.zeros_like(self.outlier)
        return needs_rollback

    def detect_growth(self, local: LocalBehaviour, is_stable: bool) -> bool:
        """Return whether a stable F grew in two windows in a row, as it does when unequal agents mix too slowly."""
        has_grown = False
        if self.previous_values is not None and is_stable:
            old_size, new_size = (
                np.median(np.linalg.norm(each.compute_steps(local.theta_scale), axis=1))
                for each in (local._replace(operator_values=self.previous_values), local)
            )
            has_grown = bool(new_size > 1.5 * old_size > 0)
        self.previous_values, self.growth_count = local.operator_values, (self.growth_count + 1) * has_grown
        return self.growth_count >= 2
