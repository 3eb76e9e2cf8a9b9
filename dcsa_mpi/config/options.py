"""Declares a setting once; its flag, TOML key, keyword and validation follow from the declaration."""

import contextlib
import dataclasses
import math
import os
from collections.abc import Callable, Iterator, Mapping
from numbers import Integral
from typing import Any

from ..errors import InputError, make_unknown_name_error

Parser = Callable[[Any], Any]  # takes a flag's text or a Python value; its ValueError describes the expected values
_flag_names_enabled = False


def declare_option(
    default: Any, parse: Parser, metavar: str, help: str, *, many: bool = False, parses_none: bool = False
) -> Any:
    """Return a field for a dataclass of settings.

    With `many`, the flag takes several values and `parse` receives the list. With `parses_none`, an explicit None is
    passed to `parse` and does not select the default.
    """
    metadata = {"parse": parse, "metavar": metavar, "help": help, "many": many, "parses_none": parses_none}
    return dataclasses.field(default=default, metadata=metadata)


def declare_switch(help: str) -> Any:
    """Return a field for a boolean setting that defaults to False."""
    return declare_option(False, parse_boolean, "", help)


def to_flag(name: str) -> str:
    """Return the command-line flag of the setting `name`."""
    return "--" + name.replace("_", "-")


def format_flag(name: str) -> str:
    """Return how a message names the setting `name`: the keyword in Python, the flag on the command line."""
    return to_flag(name) if _flag_names_enabled else name


@contextlib.contextmanager
def use_flag_names() -> Iterator[None]:
    """Make `format_flag` return flags, in all threads and forked processes, until the context exits."""
    global _flag_names_enabled
    previous, _flag_names_enabled = _flag_names_enabled, True
    try:
        yield
    finally:
        _flag_names_enabled = previous


def get_option_names(group: Any) -> list[str]:
    return [field.name for field in dataclasses.fields(group)]


def get_option_values(options: Any) -> dict[str, Any]:
    """Return the fields of a dataclass of settings by name, without copying them."""
    return {name: getattr(options, name) for name in get_option_names(options)}


def is_plain_value(value: Any) -> bool:
    """Return whether JSON and TOML can represent `value`."""
    if isinstance(value, dict):
        return all(isinstance(key, str | int) and is_plain_value(item) for key, item in value.items())
    if isinstance(value, list | tuple):
        return all(map(is_plain_value, value))
    return value is None or isinstance(value, str | int | float)


def parse_group[Group](group: type[Group], values: Mapping[str, Any]) -> Group:
    """Parse the settings of `group` in `values`. None, like a missing key, selects the default."""
    parsed = {}
    for field in dataclasses.fields(group):  # type: ignore[arg-type]
        value = values.get(field.name)
        if value is not None or (field.name in values and field.metadata["parses_none"]):
            parsed[field.name] = parse_value(field.name, value, field.metadata["parse"])
    return group(**parsed)


def parse_value(name: str, value: Any, parse: Parser) -> Any:
    """Return `parse(value)`, or raise an `InputError` that names the setting."""
    try:
        return parse(value)
    except InputError:
        raise
    except (ValueError, TypeError) as error:
        raise InputError(f"{format_flag(name)} must be {error}, got {value!r:.200}") from None


def validate_option_names(values: Mapping[str, Any], *groups: Any) -> None:
    known = [name for group in groups for name in get_option_names(group)]
    for name in values:
        if name not in known:
            raise make_unknown_name_error("setting", name, known)


def parse_boolean(value: Any) -> bool:
    if value not in (True, False):
        raise ValueError("true or false")
    return bool(value)


def _to_float(value: Any) -> float:
    try:
        return math.nan if isinstance(value, bool) else float(value)
    except ValueError, TypeError, OverflowError:
        return math.nan


def make_integer_parser(minimum: int, maximum: int) -> Parser:
    """Return a parser of integers, which also accepts the form 1e6."""

    def parse_integer(value: Any) -> int:
        if isinstance(value, str) and "," in value:  # 10,100 could be one number or a list
            raise ValueError("one integer without separators, such as 10000 or 1e4")
        is_exact = (isinstance(value, Integral) and not isinstance(value, bool)) or str(value).isdecimal()
        number = int(value) if is_exact else _to_float(value)
        if not minimum <= number <= maximum or number != int(number):
            raise ValueError(f"an integer from {minimum:,} to {maximum:,}")
        return int(number)

    return parse_integer


def make_number_parser(expected: str, is_valid: Callable[[float], bool]) -> Parser:
    def parse_number(value: Any) -> float:
        number = _to_float(value)
        if not (math.isfinite(number) and is_valid(number)):
            raise ValueError(expected)
        return number

    return parse_number


parse_positive = make_number_parser("a number above 0", lambda number: number > 0)
parse_nonnegative = make_number_parser("a number that is 0 or more", lambda number: number >= 0)
parse_fraction = make_number_parser("a number from 0 to 1", lambda number: 0 <= number <= 1)
parse_below_one = make_number_parser("a number from 0 to below 1", lambda number: 0 <= number < 1)


def make_choice_parser(kind: str, *choices: str) -> Parser:
    def parse_choice(value: Any) -> str:
        if (name := str(value).strip().lower().replace("_", "-")) not in choices:
            raise make_unknown_name_error(kind, str(value), choices)
        return name

    return parse_choice


def parse_path(value: Any) -> str:
    """Return an absolute path, so that stored settings work from any directory."""
    if not isinstance(value, str | os.PathLike) or not os.fspath(value):
        raise ValueError("a path")
    return os.path.abspath(os.path.expanduser(value))


def parse_name_or_path(value: Any) -> Any:
    """Parse a built-in name, a path or a Python object. A string is a path if it has a separator or a suffix."""
    if isinstance(value, os.PathLike):
        return parse_path(value)
    if isinstance(value, str) and (os.sep in value or ("." in value and ":" not in value)):
        return parse_path(value)
    return value
