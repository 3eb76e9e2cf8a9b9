"""Closures: compiled or Python functions with bound arguments, which compiled code calls through one pointer.

A closure points to an array of words: the address of `int64 entry(int64 *bound, int64 *arguments)`, followed by the
bound arguments. The entry returns 0 after an exception, 1 for None, and otherwise the function's integer result.
"""

import array
import contextvars
import ctypes
import functools
import struct
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from .arguments import WORD_BYTES, ArgumentType, get_argument_type, pack_arguments, unpack_arguments
from .decorators import LazyFunction, is_numba_function

_CALLBACK = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_ssize_t, ctypes.c_ssize_t)
_ENTRY = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_ssize_t, ctypes.c_char_p)
_NO_ARGUMENTS = get_argument_type(())
_error_handler = contextvars.ContextVar[Callable[[BaseException], None]]("error_handler")


class Closure(int):
    """The address of a closure's words. The object keeps alive all memory that they point to."""

    references: tuple[Any, ...]


def create_closure(entry_address: int, bound: tuple[Any, ...], owner: Any = None) -> Closure:
    buffers: list[np.ndarray] = []
    words = np.array([entry_address, *pack_arguments(bound, buffers)], np.int64)
    closure = Closure(words.ctypes.data)
    closure.references = (words, buffers, bound, owner)
    return closure


def _load_function(function: LazyFunction, bound: tuple[Any, ...], call_type: ArgumentType) -> int:
    from .object_cache import load_entry

    return load_entry(function, get_argument_type(bound), call_type, function.get_specialized_length(bound))


def bind_function(function: Callable[..., Any], *bound: Any, call_like: tuple[Any, ...] = ()) -> Closure:
    """The closure for `function(*bound, *arguments)`, where the arguments have the types of those in `call_like`.

    `function` is decorated with `jit` or `numba.njit`, or is plain Python.
    """
    call_type = get_argument_type(call_like)
    if isinstance(function, LazyFunction):
        return create_closure(_load_function(function, bound, call_type), bound)
    if is_numba_function(function):
        from .compiler import compile_entry

        entry = compile_entry(function, get_argument_type(bound, fix_row_shapes=True), call_type, allocates=True)
        return create_closure(entry.address, bound, entry)

    view_bytes = (ctypes.c_char * (WORD_BYTES * call_type.word_count)).from_address
    unpack = functools.lru_cache(64)(lambda data: (*bound, *unpack_arguments(call_type.items, data)))

    def enter_function(_: int, address: int) -> int:
        try:
            result = function(*unpack(view_bytes(address).raw))
        except BaseException as error:
            _error_handler.get()(error)
            return 0
        return 1 if result is None else result

    callback = _CALLBACK(enter_function)
    return create_closure(ctypes.cast(callback, ctypes.c_void_p).value or 0, (), callback)


@functools.lru_cache(256)
def _get_entry(address: int) -> Callable[[int, bytes], int]:
    return _ENTRY(address)


def invoke_closure(closure: int, arguments: tuple[Any, ...]) -> int:
    """Call a closure from Python, with arrays and scalars."""
    return prepare_call(int(closure), arguments)()


def prepare_call(closure: int, arguments: tuple[Any, ...]) -> Callable[[], int]:
    """A call of `closure` whose arrays and scalars are packed once. The caller keeps the arrays alive."""
    words = pack_arguments(arguments, [])
    entry = _get_entry(ctypes.c_int64.from_address(closure).value)
    return functools.partial(entry, closure + WORD_BYTES, struct.pack(f"{len(words)}q", *words))


def call_function(function: LazyFunction, arguments: tuple[Any, ...]) -> int:
    """Call a `jit` function from Python. Exceptions go to the active `ErrorHandler`, or else they are raised."""
    buffers: list[np.ndarray] = []
    errors: list[BaseException] = []
    entry, words = _get_entry(_load_function(function, arguments, _NO_ARGUMENTS)), pack_arguments(arguments, buffers)
    bound = array.array("q", words)
    with ErrorHandler(_error_handler.get(errors.append)):
        result = entry(bound.buffer_info()[0], b"")
    if errors:
        raise errors[0]
    return result


class ErrorHandler:
    """The context in which closures run. Their exceptions cannot propagate through C, so `on_error` receives them."""

    def __init__(self, on_error: Callable[[BaseException], None]) -> None:
        self._on_error = on_error

    def __enter__(self) -> None:
        self._token = _error_handler.set(self._on_error)
        self._previous_hook, sys.unraisablehook = sys.unraisablehook, self._handle_unraisable

    def __exit__(self, *_: object) -> None:
        sys.unraisablehook = self._previous_hook
        _error_handler.reset(self._token)

    def _handle_unraisable(self, event: Any) -> None:
        is_from_numba = isinstance(event.object, str) and "numba" in event.object
        if is_from_numba or isinstance(event.exc_value, KeyboardInterrupt):
            _error_handler.get(self._on_error)(event.exc_value)
        else:
            self._previous_hook(event)
