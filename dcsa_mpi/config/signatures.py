"""Checks the parameters of a user's function before a run calls it."""

import inspect
from typing import Any

from ..errors import InputError


def validate_signature(function: Any, description: str, *parameters: str) -> None:
    """Raise `InputError` unless `function` can be called with `parameters` as positional arguments.

    Only plain and `numba.njit` functions are inspected, by their code: `inspect.signature` is too slow for a million
    agents, and describes the wrapped function of a decorator that may pass it other arguments.
    """
    if not callable(function):
        raise InputError(f"{description} must be a function, not {type(function).__name__}")
    if not inspect.isfunction(function := getattr(function, "py_func", function)):
        return
    code, count = function.__code__, len(parameters)
    has_too_many = code.co_argcount - len(function.__defaults__ or ()) > count
    if has_too_many or (code.co_argcount < count and not code.co_flags & inspect.CO_VARARGS):
        raise InputError(
            f"{description} must take ({', '.join(parameters)}), but {function.__name__} takes "
            f"({', '.join(code.co_varnames[: code.co_argcount])})"
        )
