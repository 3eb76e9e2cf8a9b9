"""The LLVM code generators for calls, entry points and views of arrays."""

from typing import Any

from llvmlite import ir
from numba import TypingError, types
from numba.core import cgutils
from numba.extending import intrinsic

from .decorators import ROW_LENGTH_SYMBOL
from .numba_types import WORD, create_array, load_value, read_words, to_words


def is_contiguous(*array_types: Any) -> bool:
    return all(isinstance(array_type, types.Array) and array_type.layout == "C" for array_type in array_types)


def get_arrays(context: Any, builder: Any, array_types: Any, values: Any) -> list[Any]:
    return [context.make_array(kind)(context, builder, value) for kind, value in zip(array_types, values, strict=True)]


@intrinsic
def get_row_length(typing_context: Any, length: Any) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        if (variable := builder.module.globals.get(ROW_LENGTH_SYMBOL)) is None:
            variable = ir.GlobalVariable(builder.module, WORD, ROW_LENGTH_SYMBOL)
            variable.linkage, variable.global_constant, variable.initializer = "weak", True, WORD(0)
        constant = builder.load(variable)
        return builder.select(cgutils.is_null(builder, constant), values[0], constant)

    return types.int64(types.int64), generate_code


@intrinsic
def load_arguments(typing_context: Any, address: Any, tuple_type: Any) -> Any:
    """The tuple whose words are at `address`."""

    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        words = read_words(builder, builder.inttoptr(values[0], WORD.as_pointer()))
        return load_value(context, builder, signature.return_type, words)

    return tuple_type.instance_type(address, tuple_type), generate_code


@intrinsic
def encode_result(typing_context: Any, result: Any) -> Any:
    """The return value of an entry point."""
    if result == types.none:
        return types.int64(result), lambda *_: WORD(1)
    if not isinstance(result, types.Integer | types.Boolean):
        raise TypingError(f"the function must return None, but returns {result}")
    return types.int64(result), lambda context, builder, _, values: to_words(context, builder, result, values[0])[0]


@intrinsic
def invoke_closure(typing_context: Any, closure: Any, arguments: Any) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        items = zip(arguments, cgutils.unpack_tuple(builder, values[1], len(arguments)), strict=True)
        words = [word for item in items for word in to_words(context, builder, *item)]
        buffer = cgutils.alloca_once(builder, ir.ArrayType(WORD, len(words)))
        builder.store(cgutils.pack_array(builder, words, WORD), buffer)
        address = builder.load(builder.inttoptr(values[0], WORD.as_pointer()))
        entry = builder.inttoptr(address, ir.FunctionType(WORD, [WORD, buffer.type]).as_pointer())
        return builder.call(entry, [builder.add(values[0], WORD(8)), buffer])

    is_supported = is_contiguous(*(item for item in arguments if isinstance(item, types.Array)))
    return (types.int64(types.int64, arguments), generate_code) if is_supported else None


@intrinsic
def call_address(typing_context: Any, address: Any, arguments: Any) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        words = cgutils.unpack_tuple(builder, values[1])
        function_type = ir.FunctionType(ir.IntType(32), [word.type for word in words])
        return builder.call(builder.inttoptr(values[0], function_type.as_pointer()), words)

    return types.int32(address, arguments), generate_code


@intrinsic
def view_flat(typing_context: Any, array: Any) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        (source,) = get_arrays(context, builder, signature.args, values)
        return create_array(
            context, builder, signature.return_type, builder.ptrtoint(source.data, WORD), [source.nitems]
        )

    return (array.copy(ndim=1)(array), generate_code) if is_contiguous(array) else None


@intrinsic
def copy_array(typing_context: Any, target: Any, source: Any) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        to_array, from_array = get_arrays(context, builder, signature.args, values)
        cgutils.raw_memmove(builder, to_array.data, from_array.data, from_array.nitems, from_array.itemsize)
        return context.get_dummy_value()

    is_supported = is_contiguous(target, source) and target.dtype == source.dtype
    return (types.none(target, source), generate_code) if is_supported else None


@intrinsic
def slice_vector(typing_context: Any, vector: Any, start: Any, length: Any) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        first = builder.gep(context.make_array(vector)(context, builder, values[0]).data, [values[1]])
        return create_array(context, builder, vector, builder.ptrtoint(first, WORD), [values[2]])

    return (vector(vector, types.int64, types.int64), generate_code) if is_contiguous(vector) else None


@intrinsic
def get_row(typing_context: Any, array: Any, index: Any, length: Any) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        first = builder.gep(context.make_array(array)(context, builder, values[0]).data, [builder.mul(*values[1:])])
        return create_array(context, builder, signature.return_type, builder.ptrtoint(first, WORD), [values[2]])

    return (array.copy(ndim=1)(array, types.int64, types.int64), generate_code) if is_contiguous(array) else None


@intrinsic
def slice_rows(typing_context: Any, array: Any, first: Any, count: Any, length: Any) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        data = context.make_array(array)(context, builder, values[0]).data
        address = builder.ptrtoint(builder.gep(data, [builder.mul(values[1], values[3])]), WORD)
        return create_array(context, builder, signature.return_type, address, list(values[2:]))

    return (array.copy(ndim=2)(array, *[types.int64] * 3), generate_code) if is_contiguous(array) else None


@intrinsic
def prefetch_element(typing_context: Any, array: Any, index: Any) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        element = builder.gep(context.make_array(array)(context, builder, values[0]).data, [values[1]])
        function_type = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, *[cgutils.int32_t] * 3])
        function = cgutils.get_or_insert_function(builder.module, function_type, "llvm.prefetch.p0")
        options = map(cgutils.int32_t, (0, 3, 1))  # for reading, into all cache levels, data
        builder.call(function, [builder.bitcast(element, cgutils.voidptr_t), *options])
        return context.get_dummy_value()

    return (types.none(array, types.int64), generate_code) if is_contiguous(array) else None
