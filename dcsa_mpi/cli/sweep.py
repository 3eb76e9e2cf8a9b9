"""`dcsa sweep`."""

from ..errors import EXIT_NOT_CONVERGED, EXIT_RESUMABLE, DcsaError, InputError
from ..parallel import signals
from .connection import connect_ranks
from .experiment_file import merge_experiment_file
from .flags import ExperimentParser
from .launch_flags import add_launch_flags, launch_command, pop_placement
from .main import START_TIME

_DESCRIPTION = """\
One run for every combination of the lists in the experiment file's [sweep]
table, on all cores or all ranks. Completed runs are skipped. It writes
sweep.csv, comparison.png and report.html into --out (default: runs/EXPERIMENT)."""


def main(arguments: list[str]) -> int:
    signals.install_early_handler()
    parser = ExperimentParser("sweep", _DESCRIPTION, is_file_required=True)
    parser.add_argument("--jobs", metavar="J", help="concurrent runs without a launcher (default: one per core)")
    add_launch_flags(parser)
    flags = parser.parse_values(arguments)
    experiment, jobs = flags["experiment"], flags.pop("jobs", None)
    values = merge_experiment_file(flags, allows_sweep=True)
    if placement := pop_placement(values):
        return launch_command(placement, "sweep", arguments)
    with connect_ranks() as communicator:
        from ..experiments.sweep import override_values, run_sweep
        from ..solver.request import Request

        request = Request(saves_figure=False, start_time=START_TIME)
        rows = run_sweep(communicator, override_values(values, flags), experiment, jobs, request)
    for status, error_type in (("failed", DcsaError), ("refused", InputError)):
        if failures := [row for row in rows if row["status"] == status]:
            first = failures[0]
            raise error_type(f"{len(failures)} of {len(rows)} runs {status}, first {first['folder']}: {first['error']}")
    if any(row["status"] in ("interrupted", "pending") for row in rows):
        return EXIT_RESUMABLE
    return EXIT_NOT_CONVERGED if any(row["exit_status"] == EXIT_NOT_CONVERGED for row in rows) else 0
