"""Finds the names that a user's function reads."""

import dis
import functools
import sys
import sysconfig
import types
from typing import Any, NamedTuple

from ..errors import PACKAGE_PREFIX

_WRITE_METHODS = ("append", "appendleft", "extend", "write")
_STORE_OPERATIONS = ("STORE_ATTR", "STORE_SUBSCR", "STORE_SLICE", "STORE_GLOBAL", "STORE_DEREF")
_LIBRARY_PREFIXES = (sysconfig.get_path("stdlib") + "/", PACKAGE_PREFIX, "<frozen")


class NameUsage(NamedTuple):
    variables: frozenset[str]  # the global and closure variables that are read
    members: frozenset[str]  # the attribute names and string keys that are read
    written_members: frozenset[str]


@functools.lru_cache(maxsize=1024)
def get_name_usage(code: types.CodeType) -> NameUsage:
    """Include nested code. `log.append(x)` and `count += 1` are writes, since they cannot affect a return value."""
    instructions = [item for item in dis.get_instructions(code) if item.positions and item.positions.lineno]
    targets = [
        _get_span(item)
        for item in instructions
        if item.opname in _STORE_OPERATIONS or (item.opname == "LOAD_ATTR" and item.argval in _WRITE_METHODS)
    ]
    variables, members, written_members = set[str](), set[str](), set[str]()
    for instruction in instructions:
        start, end = _get_span(instruction)
        is_target = any(start == target_start and end <= target_end for target_start, target_end in targets)
        if instruction.opname in ("LOAD_GLOBAL", "LOAD_DEREF", "LOAD_NAME") and not is_target:
            variables.add(instruction.argval)
        elif instruction.opname == "LOAD_ATTR":
            (written_members if is_target else members).add(instruction.argval)
        elif instruction.opname == "LOAD_CONST" and isinstance(instruction.argval, str):
            is_in_target = any(target_start <= start and end <= target_end for target_start, target_end in targets)
            (written_members if is_in_target else members).add(instruction.argval)
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            nested = get_name_usage(constant)
            variables |= nested.variables
            members |= nested.members
            written_members |= nested.written_members
    return NameUsage(frozenset(variables), frozenset(members), frozenset(written_members))


def is_user_defined(definition: Any) -> bool:
    """Return whether a function, class or module is outside the standard library and the installed packages."""
    file: str | None
    if isinstance(definition, types.FunctionType):
        file = definition.__code__.co_filename
    elif isinstance(definition, types.ModuleType):
        file = vars(definition).get("__file__")
    elif definition.__module__ == "__main__" or definition.__module__ not in sys.modules:
        return True
    else:
        return is_user_defined(sys.modules[definition.__module__])
    return file is not None and not (
        file.startswith(_LIBRARY_PREFIXES) or "/site-packages/" in file or "/dist-packages/" in file
    )


def _get_span(instruction: dis.Instruction) -> tuple[tuple[int, int], tuple[int, int]]:
    line, end_line, column, end_column = (value or 0 for value in instruction.positions or ())
    return (line, column), (end_line, end_column)
