"""The entry point, which selects the command and converts its exceptions to one message and an exit status."""

import atexit
import gc
import importlib
import io
import os
import sys
import time
from collections.abc import Sequence

from .. import __version__
from ..config.options import use_flag_names
from ..errors import DcsaError, Interrupted
from ..parallel.environment import is_root_rank, set_default_thread_count
from ..parallel.startup import report_shared_error
from .warning_output import print_warnings

COMMANDS = {
    "run": "one run (the default command)",
    "resume": "continue or extend a run, on any number of ranks",
    "sweep": "every combination of the lists in a [sweep] table",
    "plot": "figures and a report from stored runs",
    "analyze": "theoretical constants and predictions, without a run",
    "reproduce": "the paper's figures, and a test of its claims",
    "doctor": "check the MPI library, the launcher and the links",
    "examples": "write the manual's examples and job scripts",
}
START_TIME = time.monotonic()


def main(arguments: Sequence[str] | None = None) -> int:
    """Run `dcsa ARGUMENTS`, and return its exit status."""
    argv = list(sys.argv[1:] if arguments is None else arguments)
    if argv[:1] == ["help"]:
        argv = [*argv[1:], "--help"]
    command = argv.pop(0) if argv and argv[0] in COMMANDS else "run"
    set_default_thread_count()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # for labels in a batch job's ASCII locale
    gc.set_threshold(100_000)  # imports create many objects and little garbage
    atexit.register(gc.freeze)  # the final collection then skips them
    if not is_root_rank() and not {"--version", "--help", "--help-all", "-h"}.isdisjoint(argv):
        return 0
    if "--version" in argv:
        print(f"dcsa-mpi {__version__}")
        return 0
    try:
        with use_flag_names(), print_warnings():
            return importlib.import_module(f".{command}", __package__).main(argv)
    except Interrupted:
        return Interrupted.exit_code
    except KeyboardInterrupt:
        print("dcsa: stopped; `dcsa resume` continues from the last checkpoint, if there is one", file=sys.stderr)
        return 130
    except BrokenPipeError:  # as in `dcsa --help | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except DcsaError as error:
        report_shared_error(error)
        return error.exit_code
