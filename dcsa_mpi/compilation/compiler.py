"""Compiles functions with Numba. Only a process that misses the cache or runs a user's `numba.njit` imports this."""

import functools
import re
from typing import Any

import llvmlite.binding as llvm
import numba
from numba import types
from numba.core.registry import cpu_target
from numba.extending import overload

from ..errors import InputError
from . import codegen, random_codegen, vector_codegen
from .arguments import ArgumentType
from .codegen import encode_result, load_arguments
from .decorators import ROW_LENGTH_SYMBOL, DualFunction, Intrinsic, LazyFunction
from .numba_types import register_overload, to_numba_type

_CODE_GENERATORS = vars(codegen) | vars(random_codegen) | vars(vector_codegen)
_NO_WRAPPERS = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}
_dispatchers: list[Any] = []  # their Numba types hold only weak references


def create_function_type(function: LazyFunction) -> Any:
    if isinstance(function, Intrinsic):
        implementation = _CODE_GENERATORS[function.py_func.__name__]
    elif isinstance(function, DualFunction):
        register_overload(implementation := function.py_func, overload, implementation)
    else:
        options = {"_nrt": False, "forceinline": function.inline, "error_model": "numpy"}
        _dispatchers.append(implementation := numba.njit(**options, **_NO_WRAPPERS)(function.py_func))
    cpu_target.typing_context.refresh()
    return cpu_target.typing_context.resolve_value_type(implementation)


@functools.cache
def compile_entry(function: Any, bound_type: ArgumentType, call_type: ArgumentType, *, allocates: bool) -> Any:
    """The `numba.cfunc` that is the entry point of a closure."""
    bound_tuple, call_tuple = to_numba_type(bound_type), to_numba_type(call_type)

    def enter_function(bound: int, arguments: int) -> int:
        return encode_result(function(*(load_arguments(bound, bound_tuple) + load_arguments(arguments, call_tuple))))

    try:
        return numba.cfunc(types.int64(types.intp, types.intp), error_model="numpy", _nrt=allocates)(enter_function)
    except numba.NumbaError as error:
        if isinstance(function, LazyFunction):
            raise
        raise InputError(
            f"Numba cannot compile {function.__name__}; correct it, or remove numba.njit.\n{error}"
        ) from None


def export_module(entry: Any, symbol: str) -> str:
    """The LLVM IR of an entry point, which is renamed to `symbol` and is the only function that the module exports."""
    module = llvm.parse_assembly(entry.inspect_llvm())
    module.get_function(entry.native_name).name = symbol
    for value in (*module.functions, *module.global_variables):
        if not value.is_declaration and value.name not in (symbol, ROW_LENGTH_SYMBOL):
            value.linkage = "internal"
    # Numba forbids inlining into the entry point, and its optimizer forbids unrolling a loop for a second time.
    return re.sub(r"\bnoinline\b", "inlinehint", str(module)).replace(
        "llvm.loop.unroll.disable", "llvm.loop.unroll.runtime.disable"
    )
