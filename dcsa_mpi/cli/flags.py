"""Derives flags and help text from the declared settings."""

import argparse
import dataclasses
import shutil
import textwrap
from collections.abc import Collection, Sequence
from typing import Any, NoReturn

from ..config.options import to_flag
from ..config.settings import GROUPS
from ..errors import InputError, make_unknown_name_error
from ..problems import catalog
from .main import COMMANDS

# `--help` lists these in this order, and `--help-all` lists every flag.
_COMMON_SETTINGS = (
    *("graph", "agents", "algorithm", "iterations", "ci_half_width", "step_size", "schedule"),
    *("seed", "replicas", "out", "time_limit", "quiet"),
)
_PROBLEMS = {**catalog.BUILT_IN, "FILE.py:NAME": catalog.USER_FILE}


class _HelpFormatter(argparse.RawDescriptionHelpFormatter):
    def _split_lines(self, text: str, width: int) -> list[str]:
        return textwrap.wrap(text, width, break_on_hyphens=False)  # names such as erdos-renyi stay intact


class CommandParser(argparse.ArgumentParser):
    """Raises `InputError` for a mistake, and omits the flags that were not given."""

    def __init__(self, command: str, description: str, usage: str = "[flags]", epilog: str | None = None) -> None:
        super().__init__(
            prog=f"dcsa {command}".strip(),
            usage=f"%(prog)s {usage}",
            description=description,
            epilog=epilog,
            formatter_class=_HelpFormatter,
            argument_default=argparse.SUPPRESS,
            allow_abbrev=False,
            add_help=False,
        )
        self._optionals.title = "flags"
        self._positionals.title = "arguments"
        self.add_argument("-h", "--help", action="help", help=argparse.SUPPRESS)

    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}; see `{self.prog} --help`")

    def parse_values(self, arguments: Sequence[str]) -> dict[str, Any]:
        flags = list(self._option_string_actions)
        for argument in arguments:
            if argument.startswith("--") and (flag := argument.partition("=")[0]) not in flags:
                raise make_unknown_name_error("flag", flag, flags, otherwise=f"see `{self.prog} --help`")
        namespace, extras = self.parse_known_args(arguments)
        if (command := getattr(namespace, "experiment", None)) in COMMANDS:
            raise InputError(f"the command must be the first argument, as in `dcsa {command} ...`")
        if extras:
            self.error(f"unrecognized arguments: {' '.join(extras)}")
        return vars(namespace)

    def add_settings(self, names: Collection[str]) -> None:
        fields = {field.name: field for group in GROUPS for field in dataclasses.fields(group)}
        for name in names:
            _add_flag(self, fields[name])


class ExperimentParser(CommandParser):
    """A parser for an experiment file and the flags of all settings and problems, with three levels of help."""

    def __init__(self, command: str, description: str, epilog: str = "", is_file_required: bool = False) -> None:
        usage = "EXPERIMENT.toml [flags]" if is_file_required else "[EXPERIMENT.toml] [flags]"
        super().__init__(command, description, usage)
        self._epilog = epilog
        self.add_argument("experiment", nargs=None if is_file_required else "?", help=argparse.SUPPRESS)
        self.add_argument("--help-all", action="help", help=argparse.SUPPRESS)
        self.add_argument("--problem", metavar="NAME", help=f"{', '.join(_PROBLEMS)} (default: sysid)")
        self.add_settings(_COMMON_SETTINGS)
        self._arguments: Sequence[str] = ()

    def parse_values(self, arguments: Sequence[str]) -> dict[str, Any]:
        self._arguments = arguments
        for group in GROUPS:
            section = self.add_argument_group(group.__doc__)
            for field in dataclasses.fields(group):
                if field.name not in _COMMON_SETTINGS:
                    _add_flag(section, field)
        fields = {field.name: field for entry in _PROBLEMS.values() for field in dataclasses.fields(entry.options)}
        for field in fields.values():
            _add_flag(self, field).help = argparse.SUPPRESS  # its meaning depends on the problem
        return super().parse_values(arguments)

    def format_help(self) -> str:
        width = shutil.get_terminal_size().columns - 2
        if "--help-all" in self._arguments:
            return "\n".join([super().format_help(), *map(_format_problem_help, _PROBLEMS), self._epilog])
        if problem := self._get_problem_name():
            return f"{_format_problem_help(problem)}\n`{self.prog} --help` lists the flags of every run.\n"
        self._action_groups = [self._optionals]
        pointers = (
            f"`{self.prog} --problem NAME --help` lists a problem's flags, and --help-all every flag: weights, "
            "compression, faults, hosts and restarts. EXPERIMENT.toml has the flags' names as keys; flags override it."
        )
        return f"{super().format_help()}\n{textwrap.fill(pointers, width, break_on_hyphens=False)}\n{self._epilog}"

    def _get_problem_name(self) -> str | None:
        parser = CommandParser("", "")
        parser.add_argument("--problem", nargs="?")
        arguments = [argument for argument in self._arguments if argument not in ("-h", "--help")]
        if not (value := vars(parser.parse_known_args(arguments)[0]).get("problem")):
            return None
        name = catalog.parse_problem_name(value)
        return name if name in _PROBLEMS else "FILE.py:NAME"


def _format_problem_help(name: str) -> str:
    parser = argparse.ArgumentParser(usage=argparse.SUPPRESS, add_help=False, formatter_class=_HelpFormatter)
    section = parser.add_argument_group(f"--problem {name}", _PROBLEMS[name].summary)
    for field in dataclasses.fields(_PROBLEMS[name].options):
        _add_flag(section, field)
    return parser.format_help()


def _add_flag(section: argparse._ActionsContainer, field: dataclasses.Field[Any]) -> argparse.Action:
    has_default = field.default not in (None, False, ()) or type(field.default) is int
    text = (field.metadata["help"] + (f" (default: {field.default})" if has_default else "")).replace("%", "%%")
    if field.default is False:
        return section.add_argument(to_flag(field.name), action="store_true", help=text)
    nargs = "+" if field.metadata["many"] else None
    return section.add_argument(to_flag(field.name), metavar=field.metadata["metavar"], nargs=nargs, help=text)
