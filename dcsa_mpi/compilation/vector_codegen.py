"""The LLVM code generators for arithmetic on vectors."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, register_jitable

from .codegen import get_arrays, is_contiguous
from .intrinsics import SORT_LANES
from .numba_types import WORD

type _ForEachBlock = Callable[[Callable[[Any, int], None]], None]

_DOT_LANES = 8
_BLOCK_LANES = (32, 16, 8, 4, 2, 1)  # 32 doubles fill eight AVX2 registers


def _get_pointer(builder: Any, data: Any, index: Any, value_type: Any) -> Any:
    return builder.bitcast(builder.gep(data, [index]), value_type.as_pointer())


def _load_block(builder: Any, data: Any, index: Any, lanes: int) -> Any:
    return builder.load(_get_pointer(builder, data, index, ir.VectorType(ir.DoubleType(), lanes)), align=8)


def _store_block(builder: Any, block: Any, data: Any, index: Any) -> None:
    builder.store(block, _get_pointer(builder, data, index, block.type), align=8)


def _broadcast(builder: Any, value: Any, lanes: int) -> Any:
    first_lane = builder.insert_element(ir.VectorType(value.type, lanes)(None), value, cgutils.int32_t(0))
    return builder.shuffle_vector(first_lane, first_lane, ir.VectorType(cgutils.int32_t, lanes)(None))


def _reduce_lanes(builder: Any, combine: Callable[[Any, Any], Any], block: Any) -> Any:
    """Combine the two halves of `block` until one lane remains."""
    while half := block.type.count // 2:
        masks = (ir.VectorType(cgutils.int32_t, half)(list(range(start, start + half))) for start in (0, half))
        block = combine(*(builder.shuffle_vector(block, block, mask) for mask in masks))
    return builder.extract_element(block, cgutils.int32_t(0))


def _for_each_pass(builder: Any, length: Any, body: Callable[[_ForEachBlock], None]) -> None:
    """Cover `length` in descending order, with passes that fit in the vector registers.

    `body(for_each_block)` generates one pass, and `for_each_block(generate)` calls `generate(offset, lanes)`.
    """
    widest, *narrower = _BLOCK_LANES

    def for_each_remainder_block(generate: Callable[[Any, int], None]) -> None:
        for lanes in reversed(narrower):
            with builder.if_then(cgutils.is_not_null(builder, builder.and_(length, WORD(lanes)))):
                generate(builder.and_(length, WORD(-2 * lanes)), lanes)

    body(for_each_remainder_block)
    last_offset = builder.sub(builder.and_(length, WORD(-widest)), WORD(widest))
    with cgutils.for_range_slice(builder, last_offset, WORD(-1), WORD(-widest), inc=False) as (offset, _):
        body(lambda generate: generate(offset, widest))


def _disable_runtime_unrolling(last_block: Any) -> None:
    """For the few trips of a loop over neighbours, the remainder logic of an unrolled loop costs more than it saves."""
    module = last_block.module
    loop = ir.MDValue(module, [], name=str(len(module.metadata)))  # a loop's identifier refers to itself
    loop.operands = (loop, module.add_metadata(["llvm.loop.unroll.runtime.disable"]))
    last_block.terminator.set_metadata("llvm.loop", loop)


def _unpack_terms(context: Any, builder: Any, terms_type: Any, terms: Any) -> list[list[Any]]:
    """The factors of each term: a double for a scalar, and a pointer for a vector."""
    return [
        [
            context.make_array(kind)(context, builder, factor).data if isinstance(kind, types.Array) else factor
            for kind, factor in zip(term_type, cgutils.unpack_tuple(builder, term), strict=True)
        ]
        for term_type, term in zip(terms_type, cgutils.unpack_tuple(builder, terms, len(terms_type)), strict=True)
    ]


def _sum_terms(builder: Any, terms: list[list[Any]], offset: Any, lanes: int) -> Any:
    def load_factor(factor: Any) -> Any:
        is_scalar = factor.type == ir.DoubleType()
        return _broadcast(builder, factor, lanes) if is_scalar else _load_block(builder, factor, offset, lanes)

    products = [functools.reduce(builder.fmul, map(load_factor, factors)) for factors in terms]
    return functools.reduce(builder.fadd, products) if products else ir.VectorType(ir.DoubleType(), lanes)(None)


def _are_valid_terms(terms: Any) -> bool:
    factors = [factor for term in terms for factor in term]
    return all(
        factor == types.float64 or (is_contiguous(factor) and factor.dtype == types.float64) for factor in factors
    )


@intrinsic
def dot_each(typing_context: Any, lefts: Any, right: Any) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        *arrays, shared = get_arrays(
            context, builder, (*lefts, right), (*cgutils.unpack_tuple(builder, values[0]), values[1])
        )
        vector_count = builder.and_(shared.nitems, WORD(-_DOT_LANES))

        def add_products(start: Any, stop: Any, lanes: int) -> list[Any]:
            zeros = ir.VectorType(ir.DoubleType(), lanes)([0.0 if lanes == 1 else -0.0] * lanes)  # adding -0.0 is free
            totals = [cgutils.alloca_once_value(builder, zeros) for _ in arrays]
            with cgutils.for_range_slice(builder, start, stop, WORD(lanes)) as (index, _):
                for array, total in zip(arrays, totals, strict=True):
                    product = _sum_terms(builder, [[array.data, shared.data]], index, lanes)
                    builder.store(builder.fadd(builder.load(total), product), total)
            return [_reduce_lanes(builder, builder.fadd, builder.load(total)) for total in totals]

        heads, tails = add_products(WORD(0), vector_count, _DOT_LANES), add_products(vector_count, shared.nitems, 1)
        return cgutils.pack_array(builder, list(map(builder.fadd, heads, tails, strict=True)))

    is_supported = all(
        is_contiguous(kind) and (kind.dtype, kind.ndim) == (types.float64, 1) for kind in (*lefts, right)
    )
    return (types.UniTuple(types.float64, len(lefts))(lefts, right), generate_code) if is_supported else None


@register_jitable(forceinline=True)
def dot(left: np.ndarray, right: np.ndarray) -> float:
    return dot_each((left,), right)[0]


@intrinsic
def sum_products(typing_context: Any, out: Any, terms: Any) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        target = context.make_array(out)(context, builder, values[0])
        factors = _unpack_terms(context, builder, terms, values[1])

        def store_sum(offset: Any, lanes: int) -> None:
            _store_block(builder, _sum_terms(builder, factors, offset, lanes), target.data, offset)

        _for_each_pass(builder, target.nitems, lambda for_each_block: for_each_block(store_sum))
        return context.get_dummy_value()

    return (types.none(out, terms), generate_code) if is_contiguous(out) and _are_valid_terms(terms) else None


@intrinsic
def add_weighted_rows(
    typing_context: Any, out: Any, terms: Any, weights: Any, indices: Any, matrix: Any, stride: Any
) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        arrays = get_arrays(context, builder, (out, weights, indices, matrix), (values[0], *values[2:5]))
        target, weight_array, index_array, rows = arrays
        factors = _unpack_terms(context, builder, terms, values[1])

        def generate_pass(for_each_block: _ForEachBlock) -> None:
            sums = {n: cgutils.alloca_once(builder, ir.VectorType(ir.DoubleType(), n)) for n in _BLOCK_LANES}
            for_each_block(lambda offset, n: builder.store(_sum_terms(builder, factors, offset, n), sums[n]))
            with cgutils.for_range(builder, weight_array.nitems) as loop:
                weight, index = (builder.load(builder.gep(a.data, [loop.index])) for a in (weight_array, index_array))
                term = [weight, builder.gep(rows.data, [builder.mul(builder.zext(index, WORD), values[5])])]
                for_each_block(
                    lambda offset, n: builder.store(
                        builder.fadd(builder.load(sums[n]), _sum_terms(builder, [term], offset, n)), sums[n]
                    )
                )
                last_block = builder.block
            _disable_runtime_unrolling(last_block)
            for_each_block(lambda offset, n: _store_block(builder, builder.load(sums[n]), target.data, offset))

        _for_each_pass(builder, target.nitems, generate_pass)
        return context.get_dummy_value()

    is_supported = is_contiguous(out, weights, indices, matrix) and _are_valid_terms(terms)
    return (types.none(out, terms, weights, indices, matrix, types.int64), generate_code) if is_supported else None


@intrinsic
def order_pairs(typing_context: Any, low: Any, high: Any) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        arrays = get_arrays(context, builder, signature.args, values)

        def order_block(offset: Any, lanes: int) -> None:
            first, second = (_load_block(builder, array.data, offset, lanes) for array in arrays)
            for array, comparison in zip(arrays, "<>", strict=True):
                extreme = builder.select(builder.fcmp_ordered(comparison, first, second), first, second)
                # Adding zero prevents a masked store, which is slow on AMD processors.
                _store_block(builder, builder.fadd(extreme, extreme.type(None)), array.data, offset)

        _for_each_pass(builder, arrays[0].nitems, lambda for_each_block: for_each_block(order_block))
        return context.get_dummy_value()

    return (types.none(low, high), generate_code) if is_contiguous(low, high) else None


@intrinsic
def insert_sorted(typing_context: Any, values: Any, table: Any, count: Any) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        source, rows = get_arrays(context, builder, (values, table), arguments[:2])
        carried = cgutils.alloca_once_value(builder, _load_block(builder, source.data, WORD(0), SORT_LANES))
        last_offset = builder.mul(builder.sub(arguments[2], WORD(1)), WORD(SORT_LANES))
        with cgutils.for_range_slice(builder, last_offset, WORD(-1), WORD(-SORT_LANES), inc=False) as (offset, _):
            current, value = _load_block(builder, rows.data, offset, SORT_LANES), builder.load(carried)
            smaller = builder.select(builder.fcmp_ordered("<", value, current), value, current)
            # A second select would become a masked store, which is slow on AMD processors.
            patterns = (builder.bitcast(block, ir.VectorType(WORD, SORT_LANES)) for block in (current, value, smaller))
            _store_block(builder, functools.reduce(builder.xor, patterns), rows.data, offset)
            builder.store(smaller, carried)
        return context.get_dummy_value()

    return (types.none(values, table, types.int64), generate_code) if is_contiguous(values, table) else None


@intrinsic
def accumulate_bounded(typing_context: Any, total: Any, values: Any, bound: Any) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        target, source = get_arrays(context, builder, (total, values), arguments[:2])
        # Magnitudes are ordered like their bits, with NaN above all. A negative difference sets the sign bit.
        bound_bits = builder.bitcast(arguments[2], WORD)
        signs = {n: cgutils.alloca_once_value(builder, ir.VectorType(WORD, n)(None)) for n in (1, 2, 4)}

        def add_block(offset: Any, block_lanes: int) -> None:
            lanes = min(block_lanes, 4)
            mask_type = ir.VectorType(WORD, lanes)
            for index in (builder.add(offset, WORD(first)) for first in range(0, block_lanes, lanes)):
                value, previous = (_load_block(builder, array.data, index, lanes) for array in (source, target))
                _store_block(builder, builder.fadd(previous, value), target.data, index)
                magnitude = builder.and_(builder.bitcast(value, mask_type), mask_type([2**63 - 1] * lanes))
                difference = builder.sub(_broadcast(builder, bound_bits, lanes), magnitude)
                builder.store(builder.or_(builder.load(signs[lanes]), difference), signs[lanes])

        _for_each_pass(builder, target.nitems, lambda for_each_block: for_each_block(add_block))
        vectors = [builder.load(variable) for variable in signs.values()]
        masks = [builder.bitcast(builder.icmp_signed("<", v, v.type(None)), ir.IntType(v.type.count)) for v in vectors]
        return functools.reduce(builder.and_, (cgutils.is_null(builder, mask) for mask in masks))

    return (types.boolean(total, values, types.float64), generate_code) if is_contiguous(total, values) else None
