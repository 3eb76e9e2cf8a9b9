"""The Numba types for the C interface of `arguments`, and the code that reads and writes its words."""

import functools
import itertools
from collections.abc import Callable, Iterator
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.typing.templates import AttributeTemplate
from numba.extending import (
    infer_getattr,
    lower_getattr_generic,
    lower_setattr_generic,
    models,
    overload_attribute,
    overload_method,
    register_model,
)

from .arguments import WORD_BYTES, ArgumentType
from .cache_directory import compute_key, get_methods

WORD = ir.IntType(64)


class StructType(types.Type):
    """A named tuple that is passed by reference. Each use of a field loads it, so a large struct costs nothing."""

    def __init__(self, argument_type: ArgumentType) -> None:
        self.argument_type = argument_type
        # The key makes a user's function with cache=True recompile when the struct's methods change.
        super().__init__(f"{argument_type.dtype.__name__}_{compute_key(argument_type)[:12]}")

    def __reduce__(self) -> tuple[Any, ...]:
        return _restore_struct_type, (self.argument_type, self.name)

    def get_field(self, name: str) -> tuple[ArgumentType, int]:
        """The field's type and its offset in words."""
        index, items = self.argument_type.field_names.index(name), self.argument_type.items
        return items[index], sum(item.word_count for item in items[:index])


def _restore_struct_type(argument_type: ArgumentType, name: str) -> Any:
    struct_type = to_numba_type(argument_type)
    return struct_type if struct_type.name == name else types.Opaque(name)


@functools.cache
def _create_struct_class(python_class: type) -> type:
    struct_class = type(python_class.__name__, (StructType,), {})
    register_model(struct_class)(models.OpaqueModel)
    for name, member in get_methods(python_class).items():
        register = overload_attribute if isinstance(member, property) else overload_method
        register_overload(getattr(member, "fget", member).py_func, register, struct_class, name)
    return struct_class


def register_overload(function: Callable[..., Any], register: Callable[..., Any], *target: Any) -> None:
    """Make `function` the inlined implementation of `target`. It counts references if its caller does."""
    options = {"forceinline": True, "error_model": "numpy", "no_cfunc_wrapper": True}
    if function.__annotations__.get("return") is np.ndarray:  # Numba cannot return a view without its runtime
        options["_nrt"] = True
    register(*target, jit_options=options)(functools.wraps(function)(lambda *arguments, **keywords: function))


@functools.cache
def to_numba_type(argument_type: ArgumentType) -> Any:
    match argument_type.kind:
        case "none":
            return types.none
        case "scalar" | "record":
            return numba.from_dtype(argument_type.dtype)
        case "array" | "strided_array":
            layout = "C" if argument_type.kind == "array" else "A"
            return types.Array(numba.from_dtype(argument_type.dtype), argument_type.ndim, layout)
        case "tuple":
            return types.BaseTuple.from_types([to_numba_type(item) for item in argument_type.items])
    for item in argument_type.items:  # methods must be registered before a compilation starts
        to_numba_type(item)
    return _create_struct_class(argument_type.dtype)(argument_type)


@infer_getattr
class _FieldTemplate(AttributeTemplate):
    key = StructType

    def generic_resolve(self, struct_type: StructType, name: str) -> Any:
        has_field = name in struct_type.argument_type.field_names
        return to_numba_type(struct_type.get_field(name)[0]) if has_field else None


@lower_getattr_generic(StructType)
def _load_field(context: Any, builder: Any, struct_type: StructType, pointer: Any, name: str) -> Any:
    field_type, offset = struct_type.get_field(name)
    words = read_words(builder, pointer, offset)
    if field_type.row_shape:
        loaded = list(itertools.islice(words, field_type.word_count))
        loaded[2 : 1 + field_type.ndim] = map(WORD, field_type.row_shape)
        words = iter(loaded)
    return load_value(context, builder, to_numba_type(field_type), words)


@lower_setattr_generic(StructType)
def _assign_field(context: Any, builder: Any, signature: Any, values: Any, name: str) -> Any:
    """`struct.name = array` copies into the field's array, as its memory is shared with Python."""

    def assign_array(target: Any, source: Any) -> None:
        target[:] = source

    struct_type, source_type = signature.args
    target = _load_field(context, builder, struct_type, values[0], name)
    target_type = to_numba_type(struct_type.get_field(name)[0])
    return context.compile_internal(builder, assign_array, types.none(target_type, source_type), (target, values[1]))


def read_words(builder: Any, pointer: Any, offset: int = 0) -> Iterator[Any]:
    """Load consecutive words. They are marked invariant, so that loops over arrays in structs are vectorized."""
    words = builder.bitcast(pointer, WORD.as_pointer())
    while True:
        word = builder.load(builder.gep(words, [WORD(offset)]))
        word.set_metadata("invariant.load", builder.module.add_metadata([]))
        yield word
        offset += 1


def load_value(context: Any, builder: Any, value_type: Any, words: Iterator[Any]) -> Any:
    """The counterpart of `pack_arguments`."""
    if isinstance(value_type, types.BaseTuple):
        return context.make_tuple(
            builder, value_type, [load_value(context, builder, item, words) for item in value_type]
        )
    word, llvm_type = next(words), context.get_value_type(value_type)
    if isinstance(value_type, types.Array):
        shape = [next(words) for _ in range(value_type.ndim)]
        for length in shape:  # indices derived from a non-negative length need no wraparound
            if isinstance(length, ir.LoadInstr):
                length.set_metadata("range", builder.module.add_metadata([WORD(0), WORD(2**62)]))
        strides = [next(words) for _ in shape] if value_type.layout == "A" else None
        return create_array(context, builder, value_type, word, shape, strides)
    if isinstance(value_type, types.Float):
        return builder.bitcast(word, llvm_type)
    if isinstance(value_type, types.Integer | types.Boolean):
        return builder.trunc(word, llvm_type)
    if isinstance(value_type, StructType):  # loads of its fields may then move out of conditional code in a loop
        pointer = builder.load(builder.bitcast(word.operands[0], llvm_type.as_pointer()))
        size = WORD_BYTES * sum(item.word_count for item in value_type.argument_type.items)
        for name, operands in (("invariant.load", []), ("dereferenceable", [WORD(size)]), ("align", [WORD(8)])):
            pointer.set_metadata(name, builder.module.add_metadata(operands))
        return pointer
    return builder.inttoptr(word, llvm_type)


def to_words(context: Any, builder: Any, value_type: Any, value: Any) -> list[Any]:
    """The words of a scalar, or of a C-contiguous array."""
    if isinstance(value_type, types.Array):
        array = context.make_array(value_type)(context, builder, value)
        return [builder.ptrtoint(array.data, WORD), *cgutils.unpack_tuple(builder, array.shape)]
    if isinstance(value_type, types.Float):
        return [builder.bitcast(context.cast(builder, value, value_type, types.float64), WORD)]
    return [context.cast(builder, value, value_type, types.int64)]


def create_array(
    context: Any, builder: Any, array_type: Any, address: Any, shape: list[Any], strides: Any = None
) -> Any:
    """An array that does not own its memory; C-contiguous unless `strides` is given."""
    array = context.make_array(array_type)(context, builder)
    array.data = builder.inttoptr(address, array.data.type)
    array.itemsize = WORD(context.get_abi_sizeof(context.get_data_type(array_type.dtype)))
    array.nitems = functools.reduce(builder.mul, shape, WORD(1))
    strides = strides or [
        functools.reduce(builder.mul, shape[axis + 1 :], array.itemsize) for axis in range(len(shape))
    ]
    array.shape, array.strides = cgutils.pack_array(builder, shape, WORD), cgutils.pack_array(builder, strides, WORD)
    return array._getvalue()
