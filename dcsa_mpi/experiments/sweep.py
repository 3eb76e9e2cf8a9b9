"""`dcsa.sweep`: one run for every combination of some settings, and a table of the outcomes."""

import functools
import os
import warnings
from pathlib import Path
from typing import Any

from ..api import call_with_ranks
from ..config.options import make_integer_parser, parse_value
from ..console import Console, format_count
from ..errors import ConvergenceWarning, InputError
from ..parallel import signals
from ..parallel.communicator import Communicator
from ..parallel.connection import open_communicator
from ..solver.request import Request
from ..storage import run_directory, tables
from ..storage.record import Record
from .config import read_experiment
from .sweep_index import write_index
from .sweep_runs import RunStatus, SweepRun, build_runs, execute_run, get_final_status
from .workers import map_parallel

type Row = dict[str, Any]

_MAX_JOBS = 10_000
_PRINTED_COLUMNS = ("status", "converged", "optimality_error", "consensus_error")


def sweep(
    experiment: Any = None,
    graph: Any = None,
    theta0: Any = None,
    *,
    metrics: Any = None,
    callback: Any = None,
    jobs: int | None = None,
    ranks: int | None = None,
    comm: Any = None,
    **settings: Any,
) -> list[Row]:
    """Do what `dcsa sweep` does: one run for every combination of the lists in `sweep`.

    Args:
        experiment: A TOML file of settings; or an `agent(i)` function or a `Problem`, also accepted as `agent=`.
        graph: As in `solve`, like `theta0`, `metrics`, `callback`, `ranks` and `comm`.
        jobs: The number of concurrent runs without a launcher; by default one per core.
        **settings: `sweep`, a dict of lists; `out`; and the keywords of `run`, or with an agent function those of
            `solve`. They override the file, including its lists.

    Returns:
        The rows of sweep.csv, on every rank.

    Raises:
        InputError: If a combination is invalid, or `out` holds runs of another problem.

    Example:
        >>> import dcsa_mpi as dcsa
        >>> rows = dcsa.sweep(sweep={"graph": ["line", "ring"]}, agents=4, dim=3, out="graphs", jobs=1)
        >>> [(row["graph"], row["status"]) for row in rows]
        [('line', 'finished'), ('ring', 'finished')]
    """
    if ranks is not None:
        keywords = {"metrics": metrics, "callback": callback, "jobs": jobs, **settings}
        return call_with_ranks(functools.partial(sweep, experiment, graph, theta0, **keywords), ranks, comm)
    request = Request(saves_figure=False, metrics=metrics, callback=callback)
    path = experiment if isinstance(experiment, str | os.PathLike) else None
    arguments = {"agent": None if path else experiment, "graph": graph, "theta0": theta0}
    settings = {name: value for name, value in arguments.items() if value is not None} | settings
    with open_communicator(comm) as communicator:
        values = communicator.run_on_root(lambda: read_experiment(path) if path else {})
        values.pop("ranks", None)
        return run_sweep(communicator, {"quiet": True} | override_values(values, settings), path, jobs, request)


def override_values(values: dict[str, Any], overrides: dict[str, Any]) -> dict[str, Any]:
    """Return an experiment file's `values` with `overrides` applied, also to the lists of its sweep."""
    lists = {key: [overrides[key]] if key in overrides else items for key, items in values.get("sweep", {}).items()}
    return values | ({"sweep": lists} if lists else {}) | overrides


def run_sweep(
    communicator: Communicator, values: dict[str, Any], experiment: Any, jobs: Any, request: Request
) -> list[Row]:
    """Collective."""
    with communicator.propagate_errors():
        request.validate_functions()
        worker_count = None if jobs is None else parse_value("jobs", jobs, make_integer_parser(1, _MAX_JOBS))
        if not (values.get("out") or experiment):
            raise InputError("a sweep without an experiment file requires out=, the directory for its runs")
    directory = Path(values.get("out") or Path("runs", Path(experiment).stem)).expanduser().absolute()
    directory = communicator.broadcast(directory)
    with communicator.propagate_errors():
        runs = build_runs(values, directory)
    stored_statuses = communicator.run_on_root(lambda: list(map(get_final_status, runs)))
    communicator.run_on_root(lambda: write_index(directory, runs))
    pending_runs = [run for run, status in zip(runs, stored_statuses, strict=True) if status is None]
    console = Console(True, bool(values.get("quiet")))
    if communicator.is_root:
        console.print_lines(
            f"sweep: {format_count(len(runs), 'run')}, of which {len(runs) - len(pending_runs):,} had ended before"
        )

    def execute_and_report(index: int) -> RunStatus:
        status = execute_run(pending_runs[index], request)
        console.print_lines(f"{pending_runs[index].label}: {status.status}" + f" ({status.error})" * bool(status.error))
        return status

    with signals.handle_stop_signals(signals.get_stop_signals(communicator.launched)):
        new_statuses = iter(map_parallel(communicator, execute_and_report, range(len(pending_runs)), worker_count))
    rows = communicator.run_on_root(
        lambda: _write_summary(directory, runs, [status or next(new_statuses) for status in stored_statuses], console)
    )
    if count := sum(row["converged"] is False and row["status"] == "finished" for row in rows):
        message = (
            f"{count:,} of {len(rows):,} runs did not converge; {directory / run_directory.REPORT} gives the causes"
        )
        warnings.warn(message, ConvergenceWarning, stacklevel=3)
    return rows


def _write_summary(directory: Path, runs: list[SweepRun], statuses: list[RunStatus], console: Console) -> list[Row]:
    from ..plotting.output import save_figures
    from ..plotting.page import save_report

    rows, records = [], []
    for run, status in zip(runs, statuses, strict=True):
        row = {**run.choices, "status": status.status, "converged": None}
        if status.has_rows:
            records.append(Record.read_directory(run.directory, run.label))
            row |= records[-1].get_outcome() | run.choices
        rows.append(row | {"exit_status": status.exit_status, "folder": run.directory.name, "error": status.error})
    columns = list(dict.fromkeys(name for row in rows for name in row))
    columns.sort(key=lambda name: name in ("exit_status", "folder", "error"))
    rows = [{name: row.get(name) for name in columns} for row in rows]
    table = tables.format_csv([columns, *(list(row.values()) for row in rows)])
    run_directory.write_text(directory / run_directory.SWEEP_TABLE, table)
    if records:
        save_figures(records, directory, ["png"], stem="comparison")
        save_report(records, directory)
    printed = [name for name in (*runs[0].choices, *_PRINTED_COLUMNS) if name in columns]
    console.print_lines(
        *tables.format_table([printed, *([row[name] for name in printed] for row in rows)]), f"results: {directory}"
    )
    return rows
