"""Exceptions, warnings and exit statuses."""

import difflib
import os
import traceback
from collections.abc import Iterable
from typing import Any

EXIT_NOT_CONVERGED = 4
EXIT_RESUMABLE = 75  # EX_TEMPFAIL
PACKAGE_PREFIX = os.path.dirname(__file__) + os.sep  # of the files that tracebacks and warnings skip


class DcsaError(Exception):
    """An error whose message is complete without a traceback through this package."""

    exit_code = 1
    trace = ""  # the traceback through the user's code, as text, so that it can cross ranks
    shared = False  # every rank raises it, so none is left waiting
    is_reported_here: bool | None = None  # whether this rank prints a shared error; None selects the root
    result: Any = None  # the `Result` up to the failure, if the run had started


class InputError(DcsaError, ValueError):
    """A setting, file or function that cannot be used.

    Example:
        >>> import dcsa_mpi as dcsa
        >>> try:
        ...     dcsa.run(graph="rign")
        ... except dcsa.InputError as error:
        ...     print(error)
        unknown graph 'rign'; did you mean 'ring'?
    """

    exit_code = 2


class AgentError(DcsaError, RuntimeError):
    """The user's code raised an exception. If the run had started, `result` holds it up to then.

    Example:
        >>> import dcsa_mpi as dcsa
        >>> agent = lambda i: dcsa.Agent(lambda x, theta, params: 1 / x - theta, data=[2, 1, 0])
        >>> try:
        ...     dcsa.solve(agent, "ring", [0.0], agents=3, step_size=0.5)
        ... except dcsa.AgentError as error:
        ...     print(error, error.result.theta_mean, sep="\\n")
        agent 0, iteration 2: ZeroDivisionError: division by zero
        [0.625]
    """


class StorageError(DcsaError, OSError):
    """The run's directory could not be written."""


class StallError(DcsaError, TimeoutError):
    """Another rank or a call of the user's code exceeded `stall_timeout`."""


class StopRequestedError(DcsaError):
    """A signal or the time limit interrupted a call that blocked."""


class DivergedError(DcsaError, ArithmeticError):
    """The iterates diverged. `result` holds the run up to then.

    Example:
        >>> import dcsa_mpi as dcsa
        >>> try:
        ...     dcsa.run(agents=4, dim=3, step_size=dcsa.constant(100.0))
        ... except dcsa.DivergedError as error:
        ...     print(error.result.status, error.result.exit_status)
        diverged 3
    """

    exit_code = 3
    shared = True


class ConvergenceWarning(UserWarning):
    """A run ended with `converged` False. The message names the likely cause and its remedy.

    Example:
        >>> import warnings
        >>> import dcsa_mpi as dcsa
        >>> with warnings.catch_warnings(action="ignore", category=dcsa.ConvergenceWarning):
        ...     dcsa.run(agents=4, dim=3, iterations=10).converged
        False
    """


class Interrupted(SystemExit):
    """A signal stopped the run after a checkpoint. Uncaught, it ends the program with status 75.

    Example:
        >>> import signal
        >>> import dcsa_mpi as dcsa
        >>> def press_ctrl_c(info):
        ...     if info.iteration == 100:
        ...         signal.raise_signal(signal.SIGINT)
        >>> try:
        ...     dcsa.run(agents=4, dim=3, iterations=10**9, callback=press_ctrl_c, out="runs/stopped")
        ... except dcsa.Interrupted as interruption:
        ...     print(interruption.result.status, interruption.code)
        interrupted 75
    """

    exit_code = EXIT_RESUMABLE
    shared = True

    def __init__(self, result: Any) -> None:
        super().__init__(EXIT_RESUMABLE)
        self.result = result

    def __reduce__(self) -> tuple[type, tuple[Any]]:
        return Interrupted, (self.result,)


def wrap_error(location: str, error: BaseException) -> DcsaError:
    """Return a `DcsaError` for an exception from the user's code, with `location` as the message's prefix."""
    if isinstance(error, DcsaError):
        error_type = next(base for base in type(error).__mro__ if base.__module__ == __name__)
        wrapped: DcsaError = error_type(f"{location}: {error}")
        wrapped.trace = error.trace
        return wrapped
    wrapped = AgentError(f"{location}: {type(error).__name__}: {error}")
    summary = traceback.TracebackException.from_exception(error)
    user_frames = [frame for frame in summary.stack if not frame.filename.startswith((PACKAGE_PREFIX, "<frozen"))]
    summary.stack = traceback.StackSummary.from_list(user_frames or summary.stack)
    wrapped.trace = "".join(summary.format())
    wrapped.__cause__ = error
    return wrapped


def format_error(error: BaseException) -> str:
    """Return the text to print for an exception that ends the program."""
    if isinstance(error, DcsaError):
        return f"{error.trace}dcsa: error: {error}\n"
    return "".join(traceback.format_exception(error))


def make_unknown_name_error(kind: str, name: str, known: Iterable[str], otherwise: str = "") -> InputError:
    """Return the error for a name that is not in `known`, with a suggestion if it is close to one."""
    names, key = list(known), name.lower().lstrip("-")
    # A lower similarity suggests unrelated names, so abbreviations and transposed letters are matched separately.
    candidates = [
        other
        for other in names
        if (text := other.lower().lstrip("-")).startswith(key or "-")
        or sorted(text) == sorted(key)
        or difflib.SequenceMatcher(None, key, text).ratio() >= 0.75
    ]
    matches = difflib.get_close_matches(name.lower(), candidates, n=1, cutoff=0.0)
    hint = f"did you mean {matches[0]!r}?" if matches else otherwise or f"choose from {', '.join(names)}"
    return InputError(f"unknown {kind} {name!r}; {hint}")
