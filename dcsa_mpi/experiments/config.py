"""The description of a run, from flags, a TOML file or keywords."""

import glob
import os
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from ..config.options import format_flag, get_option_names, get_option_values, is_plain_value, parse_group
from ..config.references import is_reference, split_reference
from ..config.settings import Settings
from ..errors import InputError, make_unknown_name_error, wrap_error
from ..problems import catalog

if TYPE_CHECKING:
    from ..engine.problem import Problem
    from ..parallel.communicator import Communicator

_MAX_FILE_BYTES = 10_000_000
_STORED_OBJECTS = ("graph", "weights", "preconditioner")  # these are saved as files in the run's directory


@dataclass(frozen=True)
class Config:
    """Settings, with either a problem's name and options or the problem arguments of `solve`."""

    problem: str
    options: Any
    settings: Settings
    agent: Any = None
    theta0: Any = None
    theta_star: Any = None

    def build_problem(self, communicator: Communicator) -> Problem:
        """Collective."""
        from ..api import create_problem

        if self.agent is not None:
            return create_problem(communicator, self.agent, self.theta0, self.theta_star)
        return catalog.build_problem(self.problem, self.options, self.settings.seed, communicator)

    def get_problem_config(self) -> dict[str, Any]:
        """Return the problem's name and options; nothing if it is a Python object."""
        return {} if self.agent is not None else {"problem": self.problem, **get_option_values(self.options)}

    def get_functions(self) -> dict[str, Any]:
        """Return the keywords that a run cannot store, and that its resume therefore needs again."""
        values = get_option_values(self.settings) | (
            {"theta_star": self.theta_star} if callable(self.theta_star) else {}
        )
        return {
            name: value for name, value in values.items() if name not in _STORED_OBJECTS and not is_plain_value(value)
        }

    def get_input_paths(self) -> list[str]:
        """Return the files, directories and patterns that the run reads."""
        values = (self.get_problem_config() | get_option_values(self.settings)).values()
        parts = [part for value in values for part in (value if isinstance(value, list | tuple) else [value])]
        paths = (_get_path(part) for part in parts if isinstance(part, str))
        return [path for path in paths if os.path.isabs(path) and path != self.settings.out]


def get_known_keys() -> list[str]:
    groups = [Settings, *(entry.options for entry in (*catalog.BUILT_IN.values(), catalog.USER_FILE))]
    return list(dict.fromkeys(["problem", *(name for group in groups for name in get_option_names(group))]))


def parse_config(values: Mapping[str, Any]) -> Config:
    problem = catalog.parse_problem_name(values.get("problem") or "sysid")
    group, known_keys = catalog.get_entry(problem).options, get_known_keys()
    for key, value in values.items():
        if key not in known_keys:
            raise make_unknown_name_error("setting", key, known_keys)
        if value is not None and key not in ("problem", *get_option_names(Settings), *get_option_names(group)):
            problems = [name for name, entry in catalog.BUILT_IN.items() if key in get_option_names(entry.options)]
            raise InputError(
                f"{format_flag(key)} is for {format_flag('problem')} {' or '.join(problems)}, not for {problem}"
            )
    return Config(problem, parse_group(group, values), parse_group(Settings, values))


def read_experiment(path: str | os.PathLike[str]) -> dict[str, Any]:
    """Return the values in a TOML file under the settings' names, with a `[sweep]` table under "sweep"."""
    from ..readers.text import read_text

    if not isinstance(path, str | os.PathLike):
        raise InputError(
            f"experiment must be the path of a TOML file, got {type(path).__name__}; pass agents to dcsa.solve"
        )
    if (path := os.fspath(path)) in catalog.BUILT_IN and not os.path.isfile(path):
        raise InputError(f"{path}: no such file; for the built-in problem, set {format_flag('problem')} to {path}")
    try:
        table = tomllib.loads(read_text(path, _MAX_FILE_BYTES))
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{path} is not valid TOML: {error}") from None
    if not table:
        raise InputError(f'{path} is empty: it has no settings, such as problem = "sysid"')
    try:
        return _normalize_table(table, os.path.dirname(os.path.abspath(path)), extra_keys=("sweep", "ranks"))
    except InputError as error:
        raise wrap_error(path, error) from None


def _normalize_table(table: Mapping[str, Any], directory: str, extra_keys: tuple[str, ...] = ()) -> dict[str, Any]:
    values: dict[str, Any] = {}
    known_keys = [*get_known_keys(), *extra_keys]
    for raw_key, value in table.items():
        key = raw_key.strip().lower().lstrip("-").replace("-", "_")
        if key not in known_keys:
            raise make_unknown_name_error("key", raw_key, [name.replace("_", "-") for name in known_keys])
        if key in values:
            raise InputError(f"{raw_key!r} is set twice")
        if key != "sweep":
            values[key] = value if key == "out" else _resolve_paths(value, directory)
        elif isinstance(value, dict):
            values[key] = _normalize_table(value, directory)
        else:
            raise InputError("sweep must be a table: a line `[sweep]`, with lists of values below it")
    return values


def _resolve_paths(value: Any, directory: str) -> Any:
    """Make paths absolute if they exist relative to `directory`, which holds the experiment file."""
    if isinstance(value, list):
        return [_resolve_paths(part, directory) for part in value]
    if not isinstance(value, str) or not ("." in value or os.sep in value):
        return value
    return (
        os.path.join(directory, value) if glob.glob(os.path.join(glob.escape(directory), _get_path(value))) else value
    )


def _get_path(value: str) -> str:
    return split_reference(value)[0] if is_reference(value) else value
