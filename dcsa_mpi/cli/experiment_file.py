"""The experiment file that `run`, `sweep` and `analyze` take as their one positional argument."""

import os
import re
from typing import Any

from ..config.references import is_reference
from ..errors import InputError, make_unknown_name_error
from ..experiments.config import read_experiment
from ..parallel.environment import detect_launch
from .connection import connect_ranks
from .main import COMMANDS

_FILE_NAME = re.compile(r"/|\.[A-Za-z]")


def merge_experiment_file(flags: dict[str, Any], allows_sweep: bool = False) -> dict[str, Any]:
    """Return the experiment file's values, overridden by `flags`. Under a launcher only the root reads the file."""
    if (path := flags.pop("experiment", None)) is None:
        return flags
    if detect_launch() is None:
        values = _read_argument(path)
    else:
        with connect_ranks() as communicator:
            values = communicator.run_on_root(lambda: _read_argument(path))
        values.pop("ranks", None)
    if "sweep" in values and not allows_sweep:
        raise InputError("the experiment file has a [sweep] table; run it with `dcsa sweep`")
    return values | flags


def _read_argument(path: str) -> dict[str, Any]:
    """Every stray argument arrives here, so the error names what it probably is."""
    if path.endswith(".py") or is_reference(path):
        raise InputError(f"{path} is not a TOML experiment file; for an agent function, use --problem FILE.py:NAME")
    if not (os.path.exists(path) or _FILE_NAME.search(path)):
        hint = "it is no command and no experiment file. A switch takes no value, and a list is written as A,B"
        raise make_unknown_name_error("argument", path, COMMANDS, otherwise=hint)
    if os.path.isdir(path):
        raise InputError(
            f"{path} is a directory; give an experiment file such as DIR/repeat.toml, or use `dcsa resume`"
        )
    return read_experiment(path)
