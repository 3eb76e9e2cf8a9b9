"""Calls a Python function on ranks that this process starts."""

import pickle
import signal
import tempfile
import warnings
from collections.abc import Callable
from pathlib import Path

import cloudpickle

from ..config.options import format_flag
from ..errors import PACKAGE_PREFIX, DcsaError, InputError
from . import rank_worker
from .command import Placement, is_in_allocation, parse_rank_count
from .library import get_python_path
from .rank_worker import RankOutcome
from .supervisor import Job, Supervisor


def call_on_ranks[Value](function: Callable[[], Value], rank_count: int) -> Value:
    """Call `function()` on every rank of a new MPI job.

    The ranks' output goes to `sys.stdout` and `sys.stderr`, and their warnings are issued here once the job has ended.
    Ctrl-C stops the job, after a checkpoint if a run with a directory is in progress.

    Args:
        function: Any callable that cloudpickle can serialize, such as a closure or a notebook's function.
        rank_count: The number of ranks to start.

    Returns:
        The return value on rank 0.

    Raises:
        InputError: If `function` cannot be serialized, or this process already runs under a launcher.
        DcsaError: If a rank crashes. An exception from `function` is raised as it is.
    """
    placement, job = Placement(parse_rank_count(rank_count)), Job()
    # An allocation's other hosts share the working directory, but not /tmp.
    with tempfile.TemporaryDirectory(prefix=".dcsa-", dir=Path.cwd() if is_in_allocation() else None) as directory:
        _write_function(function, Path(directory, rank_worker.FUNCTION_FILE))
        with Supervisor(is_single_run=True, redirect_stdout=True) as supervisor:
            arguments = ["-P", "-m", rank_worker.__name__, job.id, directory]
            supervisor.run_job(job, placement, arguments, variables=get_python_path())
        paths = sorted(Path(directory).glob(f"*{rank_worker.OUTCOME_SUFFIX}"), key=lambda path: int(path.stem))
        outcomes = [RankOutcome(*pickle.loads(path.read_bytes())) for path in paths]

    for message, category in dict.fromkeys(warning for outcome in outcomes for warning in outcome.warnings):
        warnings.warn(message, category, skip_file_prefixes=(PACKAGE_PREFIX,))
    for outcome in outcomes:
        if outcome.error is not None:
            raise outcome.error
    for number in supervisor.stop_signals[:1]:
        signal.raise_signal(number)
    if len(outcomes) < placement.rank_count:
        raise DcsaError(job.describe_failure())
    return outcomes[0].value


def _write_function(function: Callable[[], object], path: Path) -> None:
    try:
        payload = cloudpickle.dumps(function)
    except Exception as error:
        raise InputError(
            f"{format_flag('ranks')} sends the arguments to other processes, but they cannot be pickled ({error}); "
            "create generators, open files and similar objects inside agent(i)"
        ) from None
    path.write_bytes(payload)
