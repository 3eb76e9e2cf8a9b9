"""Connects tuning to a run: it observes each chunk of iterations, and acts at the ends of windows.

Every decision is made on the root, at iterations and from sums that do not depend on the ranks or on the chunks.
"""

from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np

from ..algorithms.catalog import get_prox
from ..config.settings import Settings
from ..engine.faults.solution import has_valid_solution
from ..engine.problem import Problem
from ..engine.state import ChunkReport, State, get_averaging_start
from ..prox import Prox
from ..schedules import PiecewiseConstant, StepSize
from .assessor import Assessor
from .batch_means import BatchGrid
from .consensus_gain import GainSchedule, get_next_gain_update, is_gain_tuned
from .fault_verdict import FaultVerdict
from .persistence import flatten_state, restore_state
from .planner import UNSCHEDULED, Planner
from .probe_tuner import ProbeTuner
from .probes import Prober
from .reduction import compute_agent_mean
from .verdict import Verdict
from .window import TuningContext, Window, WindowEnd

if TYPE_CHECKING:
    from ..network.network import Network

_MAX_REMEASURED_DIM = 50  # up to here, probes replace a linear model that includes excluded agents


class Controller:
    """Tunes and assesses one run. Every rank holds one, and its methods are collective unless noted.

    Args:
        step_size: A `PiecewiseConstant` to extend by tuning, or a given step size.
        network: The root's; None elsewhere.
    """

    def __init__(
        self,
        problem: Problem,
        state: State,
        settings: Settings,
        step_size: StepSize,
        network: Network | None,
    ) -> None:
        self._problem, self._state, self._settings = problem, state, settings
        self._communicator = communicator = state.block.communicator
        self._grid, self._prober = BatchGrid.for_size(state.block.agent_count, problem.dim), Prober(state, problem.dim)
        self._batch_stride = 1  # only the boundaries at its multiples are recorded
        self._is_tuned = isinstance(step_size, PiecewiseConstant)
        self.step_size = step_size
        preconditioner = settings.preconditioner
        if isinstance(preconditioner, str | None):
            is_auto = preconditioner == "auto" or (preconditioner is None and self._is_tuned)
            preconditioner = None if is_auto else np.ones(problem.dim)
        has_user_prox = not isinstance(get_prox(settings), Prox | None)
        if preconditioner is None and has_user_prox:  # it takes a scalar step
            preconditioner = np.ones(problem.dim)
        self._affects_run = self._is_tuned or preconditioner is None or settings.ci_half_width is not None
        self._tunes_gain = is_gain_tuned(settings)

        def prepare_root() -> tuple[bool, bool]:
            assert network is not None
            self._assessor = self._create_assessor(network, preconditioner)
            if self._tunes_gain:
                self._gain_schedule = GainSchedule(network, settings)
            has_solution = problem.theta_star is not None and has_valid_solution(problem, state.membership)
            return self._assessor.model is None, not has_solution

        self._is_probing, self._logs_residual = communicator.run_on_root(prepare_root)
        self._first_update = self._first_recorded = 0
        if not (self._affects_run or problem.has_fixed_solution):
            self._first_update = self._first_recorded = UNSCHEDULED
        self._residuals: dict[int, float] = {}
        self._batch_iterations = np.empty(0, np.int64)
        self._start_at(state.iteration)

    def _create_assessor(self, network: Network, preconditioner: np.ndarray | None) -> Assessor:
        """On the root."""
        from .network_stability import compute_stability_factor, compute_step_multiplier

        problem, state, settings, prox = self._problem, self._state, self._settings, get_prox(self._settings)
        is_valid = has_valid_solution(problem, state.membership)
        model = problem.get_linear_model() if is_valid or problem.dim > _MAX_REMEASURED_DIM else None
        context = TuningContext(
            settings,
            self._grid,
            state.block.agent_count,
            self._prober.probed_agent_count,
            preconditioner,
            has_prox=prox is not None,
            has_given_step=not self._is_tuned,
            stability_factor=compute_stability_factor(network, settings) if self._is_tuned else 1.0,
            step_multiplier=compute_step_multiplier(network, settings),
        )
        theta_star = problem.theta_star if is_valid and model is not None else None
        faults = FaultVerdict(settings, network, has_stale_model=not is_valid and model is not None)
        return Assessor(settings, state, context, model, theta_star, faults, prox)

    def _start_at(self, iteration: int) -> None:
        theta = self._compute_theta_mean()
        if self._communicator.is_root:
            first_update = max(iteration, self._first_update)
            self._planner = Planner.create_initial(
                self._assessor.context, self._assessor.model, theta, iteration, first_update
            )
            self._planner.next_check = self._assessor.faults.first_check
            if isinstance(self.step_size, PiecewiseConstant):
                self._planner.steps = self.step_size
        self._broadcast_plan()

    def _broadcast_plan(self) -> None:
        self._window, steps, self._next_check = self._communicator.run_on_root(
            lambda: (self._planner.window, self._planner.steps, self._planner.next_check)
        )
        if isinstance(self.step_size, PiecewiseConstant):
            self.step_size.starts, self.step_size.values = steps.starts, steps.values
        self._apply_window(self._window)

    def _apply_window(self, window: Window) -> None:
        matrix = window.preconditioner
        is_identity = matrix is None or (matrix.ndim == 1 and bool(np.all(matrix == 1)))
        self._state.set_preconditioner(None if is_identity else matrix)
        self._state.set_fallback(window.probes.center if self.can_roll_back and window.step else None)

    @property
    def can_roll_back(self) -> bool:
        """Whether unbounded growth is rolled back at the end of its window, instead of ending the run."""
        return self._is_tuned and self._is_probing

    def get_state(self) -> dict[str, np.ndarray]:
        """Return the root's arrays for a checkpoint. Not collective."""
        gain = {"consensus_gain": self._state.consensus_gain.copy()} if self._tunes_gain else {}
        return flatten_state(self._planner) | gain if self._communicator.is_root else {}

    def set_state(self, arrays: Mapping[str, np.ndarray]) -> None:
        """Continue from the root's `arrays`, after the engine's state was loaded. Format 1 stored none."""
        if not self._communicator.broadcast(bool(arrays)):
            return self._start_at(self._state.iteration)
        if self._tunes_gain:
            self._state.consensus_gain[:] = self._communicator.broadcast(arrays.get("consensus_gain"))
        if self._communicator.is_root:
            restore_state(self._planner, arrays)
            if self._planner.next_check == UNSCHEDULED:  # the criterion or the iteration may be new, so decide again
                self._planner.next_check = self._state.iteration
        self._broadcast_plan()

    def skip_unused_batches(self, stop: int) -> None:
        """Record no batches that a verdict at `stop` or later would ignore. Not collective."""
        if self._first_recorded != UNSCHEDULED and not (self._affects_run or self._is_probing or self._logs_residual):
            self._first_recorded, self._batch_stride = get_averaging_start(stop), self._grid.get_length(stop)

    def _get_recorded_boundaries(self, first: int, stop: int) -> np.ndarray:
        boundaries = self._grid.get_boundaries(max(first, self._first_recorded - 1), stop)
        return boundaries[boundaries % self._batch_stride == 0]

    def prepare_chunk(self, stop: int) -> int:
        """Start a new window if one is due. Return `stop`, lowered to where the controller must act again."""
        first = self._state.iteration
        if first in self._state.membership.departure_iterations:  # the solution moves
            self._start_at(first)
        self._update_window()
        if self._tunes_gain:
            stop = min(stop, self._update_gain())
        stop = min(stop, self._window.stop, self._next_check if self._next_check > first else UNSCHEDULED)
        probe_iterations = self._window.probes.get_iterations(first, stop)
        if len(probe_iterations) > self._prober.capacity:
            stop = probe_iterations[self._prober.capacity]
        boundaries = self._get_recorded_boundaries(first, stop)
        if len(boundaries) > self._state.batch_capacity:
            stop = int(boundaries[self._state.batch_capacity - 1])
        return stop

    def _update_gain(self) -> int:
        """Update the consensus gain if that is due, and return the iteration of the next update."""
        iteration = self._state.iteration
        if iteration and get_next_gain_update(iteration - 1) == iteration:
            theta = self._compute_theta_mean()
            gain = self._communicator.run_on_root(lambda: self._gain_schedule.compute_gain(iteration, theta))
            self._state.consensus_gain[0] = gain
        return get_next_gain_update(iteration)

    def advance(self, steps: np.ndarray, log_iterations: np.ndarray) -> ChunkReport:
        """Do `State.advance`, with the probes and batch records of this chunk."""
        state, plan = self._state, self._window.probes
        first, stop = state.iteration, state.iteration + len(steps)
        self._batch_iterations = self._get_recorded_boundaries(first, stop)
        probe_iterations = np.array(plan.get_iterations(first, stop), np.int64)
        return state.advance(
            steps, log_iterations, self._batch_iterations, probe_iterations, lambda: self._prober.evaluate(plan)
        )

    def record_chunk(self, log_iterations: np.ndarray) -> None:
        """Reduce what `advance` recorded."""
        block, boundaries = self._state.block, self._batch_iterations
        totals = self._state.batch_totals[: len(boundaries)]
        if len(boundaries):
            totals = compute_agent_mean(block, totals, self._state.get_counted())
        probe_values = self._prober.collect_values()
        has_left_domain = False
        if self.can_roll_back:
            has_left_domain = bool(self._communicator.reduce_sum(np.array([int(self._state.used_fallback)]))[0])
            self._state.used_fallback = False
        if not self._communicator.is_root:
            return
        residuals = np.full(len(log_iterations), np.nan)
        planner = self._planner
        planner.has_left_domain |= has_left_domain
        with np.errstate(all="ignore"):
            if isinstance(planner.tuner, ProbeTuner):
                planner.tuner.add_values(planner.window, probe_values)
            # Each log row reports the batches that were complete at its iteration.
            counts = np.searchsorted(boundaries, log_iterations, "right")
            for count in range(len(boundaries) + 1):
                if count:
                    boundary = int(boundaries[count - 1])
                    resets_total = get_averaging_start(16 * boundary) == boundary
                    planner.means.add_batch(boundary, totals[count - 1], resets_total, self._batch_stride)
                if self._logs_residual and count in counts:
                    residuals[counts == count] = planner.means.compute_residual()
        self._residuals = dict(zip(log_iterations.tolist(), residuals.tolist(), strict=True))

    def get_residuals(self, iterations: np.ndarray) -> np.ndarray:
        """On the root: return the residual at log points of the last chunk, or at the current iteration."""
        with np.errstate(all="ignore"):
            return np.array(
                [
                    self._residuals[k] if k in self._residuals else self._planner.means.compute_residual()
                    for k in iterations.tolist()
                ]
            )

    def is_diverging(self) -> bool:
        """Return whether the iterates are not finite, or are leaving an unstable zero. No rollback corrects that."""
        is_unstable = (
            self._communicator.is_root
            and isinstance(tuner := self._planner.tuner, ProbeTuner)
            and tuner.inverse.is_unstable
        )
        return bool(
            self._communicator.reduce_sum(np.array([int(is_unstable or not np.isfinite(self._state.theta).all())]))[0]
        )

    def _compute_theta_mean(self) -> np.ndarray:
        """Return the mean over the agents that count in the next iteration."""
        return compute_agent_mean(self._state.block, self._state.theta[:, 0], self._state.get_counted(1))

    def _observe_window_end(self) -> WindowEnd:
        theta, mean = self._state.theta[:, 0], self._compute_theta_mean()
        if (is_counted := self._state.get_counted(1)) is not None:
            theta = np.where(is_counted[:, None], theta, mean)
        with np.errstate(all="ignore"):
            spread = np.sqrt(compute_agent_mean(self._state.block, (theta - mean) ** 2, is_counted))
            distances = np.abs(theta - np.stack([mean, self._window.probes.center])[:, None]).max(axis=1)
        maxima = -self._communicator.reduce_min(-np.nan_to_num(distances, nan=np.inf, posinf=np.inf))
        return WindowEnd(self._state.iteration, mean, spread, *maxima)

    def _update_window(self) -> None:
        if self._state.iteration < self._window.stop:
            return
        end = self._observe_window_end() if self._is_probing else None

        def plan_window() -> Window:
            with np.errstate(all="ignore"):
                return self._planner.plan_window(self._assessor.context, self._assessor.model, end)

        self._window = window = self._communicator.run_on_root(plan_window)
        if self._is_tuned:
            assert isinstance(self.step_size, PiecewiseConstant)
            self.step_size.append(window.start, window.step)
        self._apply_window(window)
        if window.restarts:
            self._state.restart_iterates(window.probes.center)

    def should_stop(self) -> bool:
        """Return whether a run that chooses its own length ends at the current iteration."""
        if self._next_check > self._state.iteration:
            return self._next_check == UNSCHEDULED
        self._update_window()
        means = self._compute_agent_means()
        self._next_check = self._communicator.run_on_root(
            lambda: self._assessor.plan_next_check(self._planner, self.step_size, means)
        )
        return self._next_check == UNSCHEDULED

    def _compute_agent_means(self) -> np.ndarray:
        state = self._state
        return compute_agent_mean(
            state.block, np.stack([state.theta_averaged[:, 0], state.theta[:, 0]]), state.get_counted()
        )

    def build_verdict(self) -> Verdict:
        """Return the verdict on replica 0 at the current iteration. It changes nothing in the run."""
        means, verdict = self._compute_agent_means(), Verdict(None)
        with self._communicator.propagate_errors():
            if self._communicator.is_root:
                verdict = self._assessor.build_verdict(self._planner, self.step_size, means)
        converged, cause = self._communicator.broadcast((verdict.converged, verdict.cause))
        return verdict._replace(converged=converged, cause=cause)
