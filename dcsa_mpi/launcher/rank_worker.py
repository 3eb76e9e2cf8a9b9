"""The program that `call_on_ranks` starts on each rank."""

import io
import os
import pickle
import sys
import traceback
import warnings
from pathlib import Path
from typing import Any, NamedTuple

import cloudpickle

from ..errors import DcsaError, wrap_error
from ..parallel import startup
from ..parallel.environment import detect_launch
from .status_channel import connect_to_supervisor

FUNCTION_FILE, OUTCOME_SUFFIX = "function.pickle", ".outcome"


class RankOutcome(NamedTuple):
    value: Any  # None except on rank 0
    error: BaseException | None
    warnings: list[tuple[str, type[Warning]]]


def _make_picklable(error: BaseException, rank: int) -> BaseException:
    """Return the error with its traceback as a note, or an `AgentError` if it does not survive pickling."""
    if trace := error.trace if isinstance(error, DcsaError) else "".join(traceback.format_tb(error.__traceback__)):
        error.add_note(f"Traceback in the MPI job:\n{trace}")
    try:
        return pickle.loads(cloudpickle.dumps(error))
    except Exception:
        return wrap_error(f"rank {rank}", error)


def main(job_id: str, directory: str) -> None:
    launch = detect_launch()
    rank = launch.rank if launch else 0
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(line_buffering=True)
    connect_to_supervisor(job_id)

    def write_outcome(value: Any, error: BaseException | None) -> None:
        issued = [(str(record.message), record.category) for record in records]
        path = Path(directory, str(rank))
        path.write_bytes(cloudpickle.dumps((value, error and _make_picklable(error, rank), issued)))
        os.replace(path, path.with_suffix(OUTCOME_SUFFIX))

    with warnings.catch_warnings(record=True, action="default") as records:
        startup.abort_reporters.append(lambda error: write_outcome(None, error))
        try:
            value = pickle.loads(Path(directory, FUNCTION_FILE).read_bytes())()
            write_outcome(None if rank else value, None)
        except BaseException as error:
            if not getattr(error, "shared", False):
                startup.abort(error)
            if startup.is_reporting_rank(error):
                write_outcome(None, error)


if __name__ == "__main__":
    main(*sys.argv[1:])
