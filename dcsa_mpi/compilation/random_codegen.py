"""The LLVM code generators that draw from a stream, with the bits of NumPy's SFC64 generator."""

import functools
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, register_jitable
from numba.np.random._constants import ki_double, wi_double

from .numba_types import WORD


def _define_sfc64(module: Any, result_type: Any) -> Any:
    """The next output of NumPy's SFC64, as a word or a double in [0, 1). Unlike NumPy's function, it can be inlined."""
    function_type = ir.FunctionType(result_type, [cgutils.voidptr_t])
    function = cgutils.get_or_insert_function(module, function_type, f"dcsa_sfc64_next_{result_type}")
    if function.is_declaration:
        function.linkage = "linkonce_odr"
        builder = ir.IRBuilder(function.append_basic_block())
        state = builder.bitcast(function.args[0], WORD.as_pointer())
        pointers = [builder.gep(state, [WORD(index)]) for index in range(4)]
        a, b, c, counter = map(builder.load, pointers)
        output = builder.add(builder.add(a, b), counter)
        successors = (
            builder.xor(b, builder.lshr(b, WORD(11))),
            builder.add(c, builder.shl(c, WORD(3))),
            builder.add(builder.or_(builder.shl(c, WORD(24)), builder.lshr(c, WORD(40))), output),
            builder.add(counter, WORD(1)),
        )
        for value, pointer in zip(successors, pointers, strict=True):
            builder.store(value, pointer)
        if result_type != WORD:
            output = builder.fmul(builder.sitofp(builder.lshr(output, WORD(11)), result_type), result_type(2.0**-53))
        builder.ret(output)
    return function


def _define_next_uint32(module: Any) -> Any:
    """Each output gives two halves, the lower one first. A flag and the upper half follow the four words of state."""
    half = cgutils.int32_t
    function = cgutils.get_or_insert_function(
        module, ir.FunctionType(half, [cgutils.voidptr_t]), "dcsa_sfc64_next_half"
    )
    if function.is_declaration:
        function.linkage = "linkonce_odr"
        builder = ir.IRBuilder(function.append_basic_block())
        flag, buffer = (builder.gep(builder.bitcast(function.args[0], half.as_pointer()), [WORD(i)]) for i in (8, 9))
        with builder.if_then(cgutils.is_not_null(builder, builder.load(flag))):
            builder.store(half(0), flag)
            builder.ret(builder.load(buffer))
        output = builder.call(_define_sfc64(module, WORD), function.args)
        builder.store(half(1), flag)
        builder.store(builder.trunc(builder.lshr(output, WORD(32)), half), buffer)
        builder.ret(builder.trunc(output, half))
    return function


@intrinsic
def draw_uint32(typing_context: Any, stream: Any) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        state = builder.inttoptr(values[0], cgutils.voidptr_t)
        return builder.zext(builder.call(_define_next_uint32(builder.module), [state]), WORD)

    return types.int64(stream), generate_code


@intrinsic
def get_generator(typing_context: Any, stream: Any) -> Any:
    bits_type = types.NumPyRandomBitGeneratorType("NumPyRandomBitGeneratorType")
    generator_type = types.NumPyRandomGeneratorType("NumPyRandomGeneratorType")

    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        bits = cgutils.create_struct_proxy(bits_type)(context, builder)
        bits.state = values[0]
        bits.fnptr_next_uint32 = builder.ptrtoint(_define_next_uint32(builder.module), WORD)
        bits.fnptr_next_uint64 = builder.ptrtoint(_define_sfc64(builder.module, WORD), WORD)
        bits.fnptr_next_double = builder.ptrtoint(_define_sfc64(builder.module, ir.DoubleType()), WORD)
        rng = cgutils.create_struct_proxy(generator_type)(context, builder)
        rng.bit_generator = bits._getvalue()
        return rng._getvalue()

    return generator_type(stream), generate_code


@intrinsic
def _peek_word(typing_context: Any, stream: Any) -> Any:
    """The stream's next output, without advancing it."""

    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        state = builder.inttoptr(values[0], WORD.as_pointer())
        return functools.reduce(builder.add, (builder.load(builder.gep(state, [WORD(index)])) for index in (0, 1, 3)))

    return types.int64(stream), generate_code


@intrinsic
def _mark_unlikely(typing_context: Any, condition: Any) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        function_type = ir.FunctionType(cgutils.bool_t, [cgutils.bool_t] * 2)
        expect = cgutils.get_or_insert_function(builder.module, function_type, "llvm.expect.i1")
        return builder.call(expect, [values[0], cgutils.false_bit])

    return types.boolean(types.boolean), generate_code


_SIGNED_WIDTHS, _ACCEPTANCE_BOUNDS = np.concatenate([wi_double, -wi_double]), ki_double.astype(np.int64)


@register_jitable(forceinline=False)
def _draw_rejected_normal(stream: int) -> float:
    """Not inlined, so that this rare path takes no registers from the caller's loop."""
    return get_generator(stream).standard_normal()


@register_jitable(forceinline=True)
def draw_normal(stream: int) -> float:
    """The ziggurat method accepts 99% of the draws at once. The others go to NumPy's algorithm, from the same state."""
    word = _peek_word(stream)
    magnitude = (word >> 9) & (2**52 - 1)
    if _mark_unlikely(magnitude >= _ACCEPTANCE_BOUNDS[word & 0xFF]):
        return _draw_rejected_normal(stream)
    get_generator(stream).random()
    return magnitude * _SIGNED_WIDTHS[word & 0x1FF]
