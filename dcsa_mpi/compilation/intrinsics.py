"""Operations for compiled code that Numba cannot express in Python. The `*codegen` modules implement them."""

from typing import Any

import numpy as np

from .closures import invoke_closure
from .decorators import declare_intrinsic

type Terms = tuple[tuple[float | np.ndarray, ...], ...]

SORT_LANES = 16
call_closure = declare_intrinsic(invoke_closure)


@declare_intrinsic
def call_address(address: int, arguments: tuple[Any, ...]) -> int:
    """Call the C function `int f(...)` at `address` with a tuple of pointers and integers."""
    raise NotImplementedError("call_address is available in compiled code only")


@declare_intrinsic
def get_generator(stream: int) -> np.random.Generator:
    """The generator behind an entry of `Streams.addresses`."""
    raise NotImplementedError("get_generator is available in compiled code only")


@declare_intrinsic
def draw_uint32(stream: int) -> int:
    """The stream's next 32 bits, from which NumPy derives bounded integers."""
    raise NotImplementedError("draw_uint32 is available in compiled code only")


@declare_intrinsic
def view_flat(array: np.ndarray) -> np.ndarray:
    """A one-dimensional view of a C-contiguous array."""
    return array.reshape(-1)


@declare_intrinsic
def copy_array(target: np.ndarray, source: np.ndarray) -> None:
    """Copy all of `source` to the start of `target`. Both are C-contiguous and have the same dtype."""
    target.reshape(-1)[: source.size] = source.reshape(-1)


@declare_intrinsic
def dot(left: np.ndarray, right: np.ndarray) -> float:
    """The inner product of two contiguous float64 vectors, with the same bits on any CPU.

    It adds in eight fixed lanes. A plain loop waits for each addition, and `fastmath` lets the CPU determine the order.
    """
    raise NotImplementedError("dot is available in compiled code only")


@declare_intrinsic
def dot_each(lefts: tuple[np.ndarray, ...], right: np.ndarray) -> tuple[float, ...]:
    """`dot(left, right)` for each of `lefts`, in one pass."""
    raise NotImplementedError("dot_each is available in compiled code only")


@declare_intrinsic
def get_row_length(length: int) -> int:
    """`length`, as a compile-time constant in a `jit_specialized` function. It must equal the function's row length."""
    return length


@declare_intrinsic
def sum_products(out: np.ndarray, terms: Terms) -> None:
    """out = the elementwise sum, in order, of the product of each term's factors: floats or contiguous vectors.

    It proceeds from the last element to the first, so a factor may overlap `out` if it does not start after `out`.
    """
    raise NotImplementedError("sum_products is available in compiled code only")


@declare_intrinsic
def add_weighted_rows(
    out: np.ndarray, terms: Terms, weights: np.ndarray, indices: np.ndarray, matrix: np.ndarray, stride: int
) -> None:
    """Like `sum_products`, followed by the term `weights[j] * matrix[indices[j]]` for each j.

    The partial sums stay in vector registers. `matrix` is C-contiguous, in any shape; its rows start `stride` apart.
    """
    raise NotImplementedError("add_weighted_rows is available in compiled code only")


@declare_intrinsic
def order_pairs(low: np.ndarray, high: np.ndarray) -> None:
    """Swap the entries of two contiguous float64 vectors wherever that of `low` is the larger."""
    raise NotImplementedError("order_pairs is available in compiled code only")


@declare_intrinsic
def insert_sorted(values: np.ndarray, table: np.ndarray, count: int) -> None:
    """Each column of `table[:count]` is ascending. Insert its entry of `values`, and drop its smallest entry.

    `table` has SORT_LANES columns.
    """
    raise NotImplementedError("insert_sorted is available in compiled code only")


@declare_intrinsic
def slice_vector(vector: np.ndarray, start: int, length: int) -> np.ndarray:
    """A view of a contiguous vector, without the clamping of bounds that makes a slice slow in an inner loop."""
    return vector[start : start + length]


@declare_intrinsic
def get_row(array: np.ndarray, index: int, length: int) -> np.ndarray:
    """Row `index` of a C-contiguous array, as if it had shape [-1, length]. `index` must not be negative."""
    return array.reshape(-1, length)[index]


@declare_intrinsic
def slice_rows(array: np.ndarray, first: int, count: int, length: int) -> np.ndarray:
    """`count` consecutive results of `get_row`, as [count, length]."""
    return array.reshape(-1, length)[first : first + count]


@declare_intrinsic
def prefetch_element(array: np.ndarray, index: int) -> None:
    """Start loading the cache line of a C-contiguous array's flat `index`, which may be out of bounds."""


@declare_intrinsic
def accumulate_bounded(total: np.ndarray, values: np.ndarray, bound: float) -> bool:
    """Add `values` to `total`, and return whether all |values| <= bound, in one pass. Both are C-contiguous."""
    total += values.reshape(total.shape)
    return bool((np.abs(values) <= bound).all())


@declare_intrinsic
def draw_normal(stream: int) -> float:
    """The same draw as `get_generator(stream).standard_normal()`, without its mispredicted branch on the sign."""
    raise NotImplementedError("draw_normal is available in compiled code only")
