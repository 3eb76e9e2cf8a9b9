"""Decorators for functions that are compiled on first use. Importing them does not import Numba."""

import functools
import hashlib
import types
from collections.abc import Callable, Iterator
from typing import Any, cast

import numpy as np

ROW_LENGTH_SYMBOL = "dcsa_row_length"  # the global constant behind `get_row_length`
_MAX_SPECIALIZED_LENGTH = 64  # in longer rows the loop overhead is negligible


class LazyFunction:
    """A function that compiled code can call, and that is compiled when its machine code is first needed."""

    def __init__(
        self, function: Callable[..., Any], *, inline: bool, get_length: Callable[[Any], int] | None = None
    ) -> None:
        functools.update_wrapper(self, function)
        self.py_func, self.inline, self._get_length = function, inline, get_length

    def get_specialized_length(self, bound: tuple[Any, ...]) -> int | None:
        """The row length to compile for, given the bound arguments: 0 if it is long, and None if there is none."""
        if self._get_length is None:
            return None
        length = self._get_length(bound[0])
        return length if length <= _MAX_SPECIALIZED_LENGTH else 0

    def __call__(self, *arguments: Any) -> Any:
        from .closures import call_function

        return call_function(self, arguments)

    def __reduce__(self) -> str:
        return self.py_func.__qualname__

    @functools.cached_property
    def _numba_type_(self) -> Any:
        """Numba reads this attribute when it finds the function among the globals of a caller."""
        from .compiler import create_function_type

        return create_function_type(self)

    @functools.cached_property
    def digest(self) -> str:
        """A hash of the function's code, and of all functions and constants that it references."""
        function = cast(types.FunctionType, self.py_func)
        parts = [self.inline, function.__defaults__, *_describe_code(function.__code__, function.__globals__)]
        parts += [_describe_global(cell.cell_contents) for cell in function.__closure__ or ()]
        return hashlib.sha256(repr(parts).encode()).hexdigest()


class DualFunction(LazyFunction):
    """A function or method that runs as Python when Python calls it."""

    def __call__(self, *arguments: Any) -> Any:
        return self.py_func(*arguments)

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else types.MethodType(self.py_func, instance)


class Intrinsic(DualFunction):
    """A function whose compiled implementation is the code generator of the same name."""


def _describe_code(code: types.CodeType, namespace: dict[str, Any]) -> Iterator[Any]:
    yield code.co_code, code.co_names, code.co_argcount
    for constant in code.co_consts:
        yield from _describe_code(constant, namespace) if isinstance(constant, types.CodeType) else [constant]
    for value in (namespace[name] for name in code.co_names if name in namespace):
        if isinstance(value, types.ModuleType) and value.__name__.startswith(__name__.partition(".")[0]):
            yield from (_describe_global(vars(value)[name]) for name in code.co_names if name in vars(value))
        else:
            yield _describe_global(value)


def _describe_global(value: Any) -> Any:
    if isinstance(value, LazyFunction):
        return value.digest
    if isinstance(value, np.ndarray):
        return value.tolist()
    return value if isinstance(value, int | float | str | tuple | np.generic) else getattr(value, "__name__", None)


def jit[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a function that allocates no arrays. Without reference counts, slices and calls are almost free.

    From Python it takes arrays, scalars, tuples and named tuples, and returns None, a bool or an int as an int.
    """
    return cast(Function, LazyFunction(function, inline=False))


def jit_specialized[Function: Callable[..., Any]](get_length: Callable[[Any], int]) -> Callable[[Function], Function]:
    """Like `jit`, with separate machine code for each short row length, in which `get_row_length` is a constant.

    `get_length` takes the function's first argument. A new length is compiled from cached LLVM IR, without Numba.
    The constant applies to all callees as well.
    """
    return cast(Callable[[Function], Function], functools.partial(LazyFunction, inline=False, get_length=get_length))


def jit_inline[Function: Callable[..., Any]](function: Function) -> Function:
    """Like `jit`, for a helper that is inlined into its callers."""
    return cast(Function, LazyFunction(function, inline=True))


def jitable[Function: Callable[..., Any]](function: Function) -> Function:
    """Make a function, or a method of a named tuple, callable from both Python and compiled code."""
    return cast(Function, DualFunction(function, inline=True))


def declare_intrinsic[Function: Callable[..., Any]](function: Function) -> Function:
    """Declare an intrinsic. The body of `function` is what a call from Python executes."""
    return cast(Function, Intrinsic(function, inline=True))


def is_numba_function(function: Any) -> bool:
    """Whether `function` is decorated with `numba.njit`."""
    return type(function).__module__.startswith("numba.") and hasattr(function, "py_func")


def is_compiled(function: Any) -> bool:
    return isinstance(function, LazyFunction) or is_numba_function(function)
