"""`dcsa.run`: a built-in problem, or one from a file, described by its settings."""

import dataclasses
import functools
import os
from typing import Any

from ..api import call_with_ranks
from ..errors import InputError
from ..parallel.communicator import Communicator
from ..parallel.connection import open_communicator
from ..solver.request import Request
from ..solver.result import Result
from ..solver.solver import BaseSolver
from .config import Config, parse_config, read_experiment


def run_config(communicator: Communicator, config: Config, request: Request) -> Result:
    """Start the run that `config` describes. Collective."""
    request = dataclasses.replace(request, problem_config=config.get_problem_config())
    return BaseSolver(communicator, lambda: config.build_problem(communicator), config.settings, request).run()


def run(
    experiment: str | os.PathLike[str] | None = None,
    *,
    metrics: Any = None,
    callback: Any = None,
    ranks: int | None = None,
    comm: Any = None,
    **settings: Any,
) -> Result:
    """Do what `dcsa run` does. Without `out`, nothing is written.

    Args:
        experiment: A TOML file of settings.
        metrics: As in `solve`, like `callback`, `ranks` and `comm`.
        **settings: The flags as keywords. They override the file.

    Returns:
        The `Result`.

    Raises:
        InputError: For invalid input.
        AgentError: If one of the user's functions raises.
        DivergedError: If the iterates diverge.

    Example:
        >>> import dcsa_mpi as dcsa
        >>> dcsa.run(problem="sysid", agents=4, dim=3, graph="ring").iterations
        20000
    """
    if ranks is not None:
        return call_with_ranks(
            functools.partial(run, experiment, metrics=metrics, callback=callback, **settings), ranks, comm
        )
    request = Request(metrics=metrics, callback=callback)
    with open_communicator(comm) as communicator:
        values = communicator.run_on_root(lambda: read_experiment(experiment) if experiment else {})
        with communicator.propagate_errors():
            if "sweep" in values:
                raise InputError(f"{experiment} has a [sweep] table; run it with dcsa.sweep")
            values.pop("ranks", None)
            config = parse_config({"quiet": True, **values, **settings})
        return run_config(communicator, config, request)
