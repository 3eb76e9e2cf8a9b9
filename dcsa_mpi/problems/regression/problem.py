"""`--problem regression`: agents fit one linear model to their own recorded time series."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ...config.options import format_flag
from ...console import format_count
from ...engine.fingerprint import Fingerprints
from ...engine.models import LinearModel
from ...engine.problem import Curvature, IterationState, Problem, Summary
from ...engine.row_kernel import create_row_kernel
from ...engine.sampler import Block, Sampler
from ...errors import InputError
from ...parallel.communicator import Communicator
from ...schedules import PowerLaw, diminishing
from .frames import save_frames
from .kernel import Rows
from .options import SQUARED, RegressionOptions
from .records import read_records
from .scaling import Scaling, compute_scaling, gather_agent_mean
from .series import Series, build_series
from .specification import Specification, TableOpener, build_specification
from .standard_errors import compute_standard_errors
from .summary import COEFFICIENTS_FILE, add_coefficients, add_data_report, explain_excess_loss

_GAIN = 2.0  # of the step size gain / (k + offset); the loss has curvature 1 in theta's coordinates
_MIN_SAMPLES, _MAX_SAMPLES, _MAX_PASSES = 2_000_000, 400_000_000, 1000
_SLOW_MIXING_TIME = 10  # in iterations


class _Estimates(NamedTuple):
    thetas: np.ndarray  # [replicas that have not diverged, d]: the mean over agents of theta_averaged
    mean_losses: np.ndarray
    excess_loss: float  # the largest, relative to the minimum


def build_problem(options: RegressionOptions, seed: int, communicator: Communicator) -> Problem:
    """Create the problem. Collective."""
    opener = TableOpener(options)
    return Regression(opener, communicator.run_on_root(lambda: build_specification(opener)))


class Regression(Problem):
    """Markov SGD in coordinates in which the optimality error is the excess loss relative to the minimum."""

    name = "regression"
    default_iterations = None
    output_files = (COEFFICIENTS_FILE,)

    def __init__(self, opener: TableOpener, specification: Specification) -> None:
        self._opener, self._options, self._specification = opener, opener.options, specification
        self.dim, self.labels = len(specification.coefficient_names), specification.labels
        self.agent_count = len(specification.labels)
        self._checkpoint_arrays: dict[str, np.ndarray] | None = None

    def save_inputs(self, directory: Path | None) -> dict[str, Any]:
        return {"data": save_frames(self._options.data, directory)}

    def get_checkpoint_arrays(self) -> dict[str, np.ndarray]:
        return self._scaling.to_arrays() | {"data_fingerprints": self._all_fingerprints}

    def restore_checkpoint_arrays(self, arrays: dict[str, np.ndarray]) -> None:
        self._checkpoint_arrays = arrays

    def set_up(self, block: Block) -> None:
        agents, options, specification = block.agents.tolist(), self._options, self._specification
        with block.communicator.propagate_errors():
            records = read_records(self._opener, specification, agents)
            local_series = [build_series(agent_records, options, specification) for agent_records in records]
        self._opener.release_tables()
        fingerprints = [Fingerprints().compute_fingerprint(series.x, series.y) for series in local_series]
        self._fingerprints = dict(zip(agents, fingerprints, strict=True))
        self._all_fingerprints = block.gather_by_agent(np.array(fingerprints))
        self._scaling = scaling = self._select_scaling(block, local_series)
        self.theta_star, loss = scaling.solution, scaling.loss
        self._rows = dict(zip(agents, map(scaling.transform_series, local_series), strict=True))
        self._times = [series.times for series in local_series]
        maxima = np.zeros(3)
        for x, y in self._rows.values():
            fit = np.zeros(len(y)) if scaling.solution is None else x @ scaling.solution
            norms = np.linalg.norm(x, axis=1)
            curvatures = loss.compute_curvature(fit, y) * norms**2 / scaling.loss_scale
            maxima = np.maximum(maxima, [curvatures.max(), (np.abs(loss.compute_slope(fit, y)) * norms).max(), len(y)])
        self._max_curvature, self._max_gradient, self._max_row_count = -block.communicator.reduce_min(-maxima)
        self._reports = block.gather_by_agent(np.fromiter((series.report for series in local_series), object)).tolist()

    def _select_scaling(self, block: Block, local_series: list[Series]) -> Scaling:
        """A resumed run keeps its stored coordinates, since another CPU type can compute a rotated basis."""
        stored = self._checkpoint_arrays
        if stored is None:
            return compute_scaling(block, local_series, self._options)
        if "data_fingerprints" in stored:
            if block.communicator.broadcast(np.array_equal(stored["data_fingerprints"], self._all_fingerprints)):
                return Scaling.from_arrays(stored)
            return compute_scaling(block, local_series, self._options)  # loading refuses this without allow_changes
        scaling = compute_scaling(block, local_series, self._options)
        block.communicator.run_on_root(lambda: _validate_format_1_basis(scaling.solution, stored.get("theta_star")))
        return scaling

    def get_curvature(self) -> Curvature:
        return Curvature(1.0, 1 / (float(self._max_curvature) + float(self._scaling.penalty.max())))

    def get_default_step(self) -> PowerLaw:
        return diminishing(_GAIN, _GAIN / self.get_curvature().safe_step)

    def get_linear_model(self) -> LinearModel:
        return LinearModel(negative_jacobian=np.ones(self.dim))

    def create_sampler(self, block: Block) -> Sampler:
        scaling, local_rows = self._scaling, [self._rows[agent] for agent in block.agents.tolist()]
        x, y = (np.concatenate(parts) for parts in zip(*local_rows, strict=True))
        row_counts, offset = np.array([len(target) for _, target in local_rows]), self.get_default_step().offset
        if scaling.loss.logistic:  # a misclassified outlier must not cause a large step
            limits, early_limit = 2 * self._max_gradient / np.linalg.norm(x, axis=1), 0.0
        else:
            assert scaling.solution is not None
            limits = np.full(len(y), scaling.loss.threshold)
            early_limit = 4 * float(np.linalg.norm(scaling.solution)) * scaling.loss_scale**0.5 * offset
        position = np.zeros(block.rows, np.int64)
        for row in range(block.rows if block.replicas > 1 and not block.same_samples else 0):
            if row % block.replicas:  # otherwise all replicas would be identical
                position[row] = block.streams.generators[row].integers(row_counts[row // block.replicas])
        state = {"position": position, "clock": np.full(block.rows, offset)}
        rows = Rows(
            starts=np.concatenate([[0], np.cumsum(row_counts)]),
            x=x,
            y=y,
            limits=limits,
            early_limit=early_limit,
            logistic=scaling.loss.logistic,
            inverse_loss_scale=1 / scaling.loss_scale,
            penalty=scaling.penalty,
            independent=self._options.iid,
            position=position,
            clock=state["clock"],
        )
        fingerprints = np.array([self._fingerprints[agent] for agent in block.agents.tolist()])
        reason = "its theta is in whitened coordinates; write the loss as an Agent to constrain the coefficients"
        return Sampler([create_row_kernel(rows, block, self.dim)], fingerprints, state, prox_unsupported_reason=reason)

    def _compute_estimates(self, state: IterationState) -> _Estimates:
        """Collective."""
        block, scaling, averages = state.block, self._scaling, state.block.gather_by_agent(state.theta_averaged)
        thetas = block.communicator.run_on_root(
            lambda: np.array([averages[:, replica].copy().mean(axis=0) for replica in np.flatnonzero(state.alive)])
        )
        losses = [[scaling.loss.compute_value(x @ theta, y).mean() for theta in thetas] for x, y in self._rows.values()]
        mean_losses = gather_agent_mean(block, losses)
        if scaling.solution is None:
            return _Estimates(thetas, mean_losses, np.inf)
        # The distance is accurate when the loss is large; the loss is accurate far from the solution.
        measured = 2 * (mean_losses - scaling.min_loss) / scaling.loss_scale + thetas**2 @ scaling.penalty
        excess_loss = max(measured.max(), np.sum((thetas - scaling.solution) ** 2, axis=1).max())
        return _Estimates(thetas, mean_losses, block.communicator.broadcast(float(excess_loss)))

    def check_termination(self, iteration_state: IterationState) -> int:
        iteration, agent_count = iteration_state.iteration, iteration_state.block.agent_count
        if iteration == 0:
            return max(int(self._max_row_count), _MIN_SAMPLES // agent_count)
        max_iterations = max(_MAX_SAMPLES // agent_count, _MAX_PASSES * int(self._max_row_count))
        if self._scaling.solution is None or iteration >= max_iterations:
            return 0
        if self._compute_estimates(iteration_state).excess_loss <= self._options.tolerance:
            return 0
        return max(1, min(iteration // 4, max_iterations - iteration))

    def build_summary(self, iteration_state: IterationState) -> Summary:
        block, scaling, options = iteration_state.block, self._scaling, self._options
        thetas, mean_losses, excess_loss = self._compute_estimates(iteration_state)
        summary, errors = Summary(converged=excess_loss <= options.tolerance), None
        if summary.converged:
            errors = compute_standard_errors(block, scaling, list(self._rows.values()), self._times)
        else:
            summary.warning = self._explain_failure(iteration_state, thetas[0], excess_loss)
        if not block.communicator.is_root:
            return summary
        add_data_report(summary, self._reports, self._specification, options)
        loss_name = "mean squared error" if options.loss == SQUARED else f"mean {options.loss} loss"
        loss_value = float(mean_losses[0]) * (2 if options.loss == SQUARED else 1)
        summary.findings |= {"converged": summary.converged, loss_name.replace(" ", "_"): loss_value}
        summary.lines.append(f"{loss_name} {loss_value:.7g}")
        if np.isfinite(scaling.loss.threshold):
            summary.findings["huber_threshold"] = scaling.loss.threshold
            summary.lines[-1] += f", with the threshold {scaling.loss.threshold:.5g}"
        if summary.converged:
            summary.lines[-1] += f"; relative excess over the minimum {excess_loss:.1e}"
        if scaling.redundant_count:
            summary.lines.append(
                f"{format_count(scaling.redundant_count, 'column')} constant or collinear; of all minimizers, this has "
                "the smallest standardized coefficients"
            )
        coefficients, total_errors = scaling.compute_coefficients(thetas), None
        if block.replicas > 1:
            summary.arrays["replica_coefficients"] = coefficients
        if errors is None or scaling.solution is None:
            summary.lines.append("no standard errors, since the run has not converged")
        elif summary.findings["rows"] <= 2 * self.dim:
            summary.lines.append("no standard errors, since there are too few rows per coefficient")
        else:
            total_errors = np.hypot(errors.values, coefficients[0] - scaling.compute_coefficients(scaling.solution))
            total_errors[~scaling.basis.any(axis=1)] = np.nan  # a constant column's coefficient is not estimated
            summary.findings |= {"hac_lags": errors.lag_count, "agent_correlation_factor": errors.correlation_factor}
            summary.lines.append(f"standard errors: Newey-West with {format_count(errors.lag_count, 'lag')}")
            if errors.correlation_factor > 1:
                summary.lines[-1] += f", times up to {errors.correlation_factor:.2g} for correlation between agents"
        add_coefficients(summary, self._specification.coefficient_names, coefficients[0], total_errors)
        return summary

    def _explain_failure(self, state: IterationState, theta_mean: np.ndarray, excess_loss: float) -> str:
        """Collective."""
        scaling, replica = self._scaling, np.argmax(state.alive)
        if scaling.solution is None:
            return f"the classes are linearly separable, so the loss has no minimum; set {format_flag('ridge')}"
        statistics = []
        for theta, (x, y) in zip(state.theta_averaged[:, replica], self._rows.values(), strict=True):
            at_mean, at_local = (
                scaling.loss.compute_slope(x @ point, y) @ x / (len(y) * scaling.loss_scale)
                for point in (theta_mean, theta)
            )
            statistics.append([np.sum((theta - theta_mean) ** 2), at_mean @ at_mean, *(at_local - at_mean)])
        # Disagreement shifts the mean gradient by `bias`. It is about (mixing time) * (step size) * (local gradient).
        disagreement, squared_gradient, *bias = gather_agent_mean(state.block, statistics)
        step_size = (state.step_size or self.get_default_step())(state.iteration)
        mixes_slowly = disagreement > (_SLOW_MIXING_TIME * step_size) ** 2 * squared_gradient
        is_network_limited = mixes_slowly and np.dot(bias, bias) > excess_loss / 10
        return (
            f"the relative excess loss is {excess_loss:.2g}, above the tolerance {self._options.tolerance:g}: "
            + explain_excess_loss(state, self.get_default_step(), is_network_limited)
        )


def _validate_format_1_basis(solution: np.ndarray | None, stored_solution: np.ndarray | None) -> None:
    """Format 1 stores no basis, but a rotated basis gives the solution other coordinates."""
    if solution is None or stored_solution is None:
        cause = "its loss has no minimum by which to verify it"
    elif solution.shape != stored_solution.shape or (
        np.linalg.norm(solution - stored_solution) > 1e-7 * max(1.0, float(np.linalg.norm(solution)))
    ):
        cause = "it now differs, because of another CPU type or BLAS, changed data, or newly detected missing values"
    else:
        return
    raise InputError(
        f"this regression was saved without the basis of theta's coordinates, and {cause}. Resume it on the original "
        "machine and data, or start it again from its repeat.toml"
    )
