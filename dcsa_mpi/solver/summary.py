"""Gathers the result of a run, writes its files, and summarizes it."""

import math
import shlex
import warnings

import numpy as np

from ..config.options import format_flag
from ..console import format_count, format_duration, format_errors
from ..engine.faults.solution import has_valid_solution
from ..engine.monitor_buffers import NEVER
from ..engine.problem import IterationState, Summary
from ..errors import EXIT_NOT_CONVERGED, EXIT_RESUMABLE, PACKAGE_PREFIX, ConvergenceWarning, DcsaError
from ..storage import run_directory, tables
from ..storage.log import RunLog
from ..storage.record import Record
from ..tuning import reduction
from ..tuning.verdict import Verdict
from .divergence import make_divergence_error
from .monitor import get_theta_star
from .recorder import Recorder
from .result import MAX_PRINTED_DIM, Result, format_vector
from .runner import Runner
from .step_selection import describe_step_size


def build_result(
    runner: Runner, recorder: Recorder, status: str, saves_figure: bool
) -> tuple[Result, DcsaError | None]:
    """Return the result, and the error to raise if the run diverged or stopped without a checkpoint. Collective."""
    verdict, diverged_at = _assess_run(runner, status)
    alive = diverged_at == NEVER
    if alive.any() and (alive != runner.divergence.alive).any():
        recorder.replace_last_row(runner, diverged_at)
    state = runner.get_iteration_state()._replace(alive=alive)
    summary = _summarize_problem(runner, state) if alive.any() else Summary()
    verdict = _combine_verdicts(verdict, summary, status, alive)

    error: DcsaError | None = None
    exit_status = EXIT_NOT_CONVERGED if runner.chose_length and verdict.converged is False else 0
    if not alive.any():
        status, error = "diverged", make_divergence_error(diverged_at, runner.step_size, runner.settings)
    elif status == "interrupted" and recorder.resume_obstacle:
        reason = f"stopped at iteration {state.iteration:,} and cannot be resumed, because {recorder.resume_obstacle}"
        status, error = "failed", DcsaError(reason)
    elif status == "interrupted":
        exit_status = EXIT_RESUMABLE
    if error:
        verdict, exit_status = Verdict(False, str(error)), error.exit_code

    result = _gather_result(runner, recorder, state, status, verdict, exit_status)
    with state.block.communicator.propagate_errors():
        if recorder.log:
            result.arrays |= _get_interval_arrays(verdict) | summary.arrays
            _describe_result(recorder.log, runner, result, verdict, summary, alive)
            _write_result(recorder.log, result, summary, saves_figure)
            recorder.console.close()
            if not error:
                lines = recorder.log.metadata.summary[: -1 if verdict.converged is False else None]  # a warning follows
                recorder.console.print_lines(*lines, *([f"results: {result.out}"] if result.out else []))
    if error:
        error.result, error.shared = result, True
    return result, error


def build_failure_result(runner: Runner, recorder: Recorder) -> Result:
    """Return the result up to the last iteration before an error in the user's code. Collective."""
    state = runner.state_before_failure or runner.get_iteration_state()
    verdict = Verdict(False, f"the run failed after iteration {state.iteration:,}")
    result = _gather_result(runner, recorder, state, "failed", verdict, DcsaError.exit_code)
    with state.block.communicator.propagate_errors():
        if recorder.log:
            _describe_outcome(recorder.log, runner, result, verdict)
            _write_result(recorder.log, result, Summary(), saves_figure=False)
    return result


def warn_if_unconverged(result: Result) -> None:
    if result.converged is False:
        message = f"not converged: {result.convergence_message}"
        warnings.warn(message, ConvergenceWarning, skip_file_prefixes=(PACKAGE_PREFIX,))


def _summarize_problem(runner: Runner, state: IterationState) -> Summary:
    """Return the problem's summary. It sees the others' mean in place of a Byzantine or departed agent's iterate."""
    if (is_counted := runner.state.get_counted()) is None:
        return runner.problem.build_summary(state)
    thetas = np.stack([state.theta, state.theta_averaged])
    thetas[:, ~is_counted] = reduction.compute_agent_mean(state.block, thetas.swapaxes(1, 2), is_counted)[:, None]
    summary = runner.problem.build_summary(state._replace(theta=thetas[0], theta_averaged=thetas[1]))
    if runner.problem.theta_star is not None and not has_valid_solution(runner.problem, runner.state.membership):
        summary.lines.append("these reference values are for all agents; the solution without some of them is unknown")
    count = f"{runner.state.counted_agent_count:,} of {state.block.agent_count:,}"
    summary.lines.append(f"means and errors count the {count} agents that are benign and present")
    return summary


def _assess_run(runner: Runner, status: str) -> tuple[Verdict, np.ndarray]:
    """Return the general verdict, and the iteration at which each replica diverged."""
    has_solution, divergence = runner.problem.has_fixed_solution, runner.divergence
    if status != "finished":
        cause = f"the run was interrupted at iteration {runner.state.iteration:,}; resume it"
        return Verdict(False, cause) if has_solution else Verdict(None), divergence.diverged_at
    verdict = runner.build_verdict() if has_solution else Verdict(None)
    if verdict.converged and len(divergence.alive) == 1:
        return verdict, divergence.diverged_at
    return verdict, divergence.find_final_divergence(runner.step_size)


def _combine_verdicts(verdict: Verdict, summary: Summary, status: str, alive: np.ndarray) -> Verdict:
    if not alive.all():
        cause = f"{np.sum(~alive)} of {len(alive)} replicas diverged, and the means exclude them; reduce "
        return Verdict(False, cause + format_flag("step_size"))
    if summary.converged is not None and status == "finished":
        return Verdict(summary.converged, "" if summary.converged else summary.warning)
    return verdict


def _gather_result(
    runner: Runner, recorder: Recorder, state: IterationState, status: str, verdict: Verdict, exit_status: int
) -> Result:
    communicator, arrays = state.block.communicator, dict[str, np.ndarray]()
    theta, theta_averaged = state.block.gather_by_agent(state.theta), state.block.gather_by_agent(state.theta_averaged)

    def build_arrays() -> tuple[np.ndarray, str]:
        membership = runner.state.membership
        is_counted = membership.get_mask(np.arange(len(theta)), state.iteration)
        arrays.update(_build_theta_arrays(theta, theta_averaged, state.alive, is_counted))
        has_solution = has_valid_solution(runner.problem, membership)
        optional = {
            "theta_star": get_theta_star(runner.problem, state.iteration) if has_solution else None,
            "is_counted": is_counted if membership.excludes_agents else None,
            "trajectory": recorder.get_trajectory(),
        }
        arrays.update({name: array for name, array in optional.items() if array is not None})
        return arrays["theta_mean"], verdict.cause

    theta_mean, cause = communicator.run_on_root(build_arrays)
    return Result(
        is_root=communicator.is_root,
        status=status,
        iterations=state.iteration,
        theta_mean=theta_mean,
        step_size=runner.step_size,
        out=recorder.directory,
        converged=None if verdict.converged is None else bool(verdict.converged),
        convergence_message=cause,
        exit_status=exit_status,
        arrays=arrays,
    )


def compute_replica_mean(values: np.ndarray, replica: int, is_counted: np.ndarray | slice = slice(None)) -> np.ndarray:
    """Return one replica's mean of [N, replicas, d]. The copy makes its bits independent of the replica count."""
    with np.errstate(all="ignore"):
        return values[is_counted, replica].copy().mean(axis=0)


def _build_theta_arrays(
    theta: np.ndarray, theta_averaged: np.ndarray, alive: np.ndarray, is_counted: np.ndarray
) -> dict[str, np.ndarray]:
    """The inputs are [N, replicas, d]. Names without a prefix hold the first replica that did not diverge."""
    replica = int(np.argmax(alive))
    means, averages = (
        np.array([compute_replica_mean(values, index, is_counted) for index in range(len(alive))])
        for values in (theta, theta_averaged)
    )
    arrays = {
        "theta": np.ascontiguousarray(theta[:, replica]),
        "theta_mean": means[replica],
        "theta_averaged": averages[replica],
    }
    if len(alive) > 1:
        arrays |= {"replica_theta": theta.swapaxes(0, 1), "replica_theta_mean": means}
        arrays |= {"replica_theta_averaged": averages, "replica_diverged": ~alive}
    return arrays


def _get_interval_arrays(verdict: Verdict) -> dict[str, np.ndarray]:
    if verdict.standard_error is None:
        return {}
    arrays = {
        "standard_error": verdict.standard_error,
        "degrees_of_freedom": verdict.degrees_of_freedom,
        "bias": verdict.bias,
    }
    return {name: np.asarray(array) for name, array in arrays.items() if array is not None}


def _describe_outcome(log: RunLog, runner: Runner, result: Result, verdict: Verdict) -> None:
    metadata = log.metadata
    metadata.status, metadata.exit_status = result.status, result.exit_status
    metadata.iterations_done, metadata.loop_seconds = result.iterations, runner.loop_seconds
    metadata.step_size = describe_step_size(runner.step_size, runner.settings)
    metadata.converged, metadata.convergence_message = result.converged, verdict.cause
    metadata.no_interval_reason = "" if result.standard_error is not None else verdict.no_interval_reason
    metadata.findings, metadata.summary, metadata.averaged_error = {}, [verdict.cause], None


def _describe_result(
    log: RunLog, runner: Runner, result: Result, verdict: Verdict, summary: Summary, alive: np.ndarray
) -> None:
    _describe_outcome(log, runner, result, verdict)
    metadata, iteration_count, seconds = log.metadata, result.iterations, runner.loop_seconds
    if result.status in ("diverged", "failed"):
        metadata.error = verdict.cause if result.status == "failed" else None
        return
    rate = f" ({seconds / iteration_count * 1e6:,.2f} us each)" if iteration_count else ""
    lines = [f"{result.status}: {format_count(iteration_count, 'iteration')} in {format_duration(seconds)}{rate}"]
    lines.append(format_errors(log.get_last_row()) + (f" (means of {alive.sum():,} replicas)" * (len(alive) > 1)))
    if result.theta_star is not None:
        averages = result.arrays.get("replica_theta_averaged", result.arrays["theta_averaged"][None])[alive]
        error = float(np.mean(np.sum((averages - result.theta_star) ** 2, axis=1)))
        metadata.averaged_error = error if math.isfinite(error) else None
        initial_error = log.get_history()["optimality_error"][0]
        lines.append(f"optimality error at the start {initial_error:.3g}, of theta_averaged {error:.3g}")
    else:
        lines.append("theta_mean " + format_vector(result.theta_mean))
    lines += _format_interval(result, verdict) + summary.lines
    if result.status == "interrupted" and result.out:
        lines.append(f"continue with: dcsa resume {shlex.quote(str(result.out))}")
    if verdict.converged is False:
        lines.append(f"not converged: {verdict.cause}")
    elif verdict.converged and summary.converged is None:
        lines.append("converged")
    metadata.findings, metadata.summary = summary.findings, lines


def _format_interval(result: Result, verdict: Verdict) -> list[str]:
    if verdict.standard_error is None:
        return [f"no standard errors: {verdict.no_interval_reason}"] if verdict.no_interval_reason else []
    if len(verdict.standard_error) > MAX_PRINTED_DIM:
        smallest, largest = verdict.standard_error.min(), verdict.standard_error.max()
        return [f"standard errors of theta_averaged: {smallest:.2g} to {largest:.2g}"]
    columns = (result.arrays["theta_averaged"], verdict.standard_error, *result.confidence_interval())
    rows = [
        [index, f"{estimate:.6g}", f"{standard_error:.2g}", f"{low:.6g} to {high:.6g}"]
        for index, (estimate, standard_error, low, high) in enumerate(zip(*columns, strict=True))
    ]
    return tables.format_table([["index", "theta_averaged", "standard error", "95% interval"], *rows])


def _write_result(log: RunLog, result: Result, summary: Summary, saves_figure: bool) -> None:
    result.record = Record(log.metadata.to_dict(), log.get_history(), log.get_seconds(), result.out)
    result.record.arrays = result.arrays
    if result.out:
        with run_directory.write_atomically(result.out / run_directory.RESULT) as file:
            np.savez(file, allow_pickle=False, **result.arrays)
        for name, rows in summary.tables.items():
            run_directory.write_text(result.out / name, tables.format_csv(rows))
        if saves_figure:
            from ..plotting.worker import save_default_figures

            save_default_figures(result.record, result.out)
    log.update_metadata()  # last, so that the status "finished" implies that every file exists
