"""Direction transforms that scale F: the preconditioner G, and a step size for each coordinate."""

from typing import Any

import numpy as np

from ..compilation.decorators import jit_specialized, jitable
from ..compilation.intrinsics import add_weighted_rows, get_row, get_row_length, slice_vector, sum_products

_MIN_SPARSE_DIM = 33  # for a smaller d, finding the zeros of F costs more than multiplying by them


@jitable
def get_current_row(table: np.ndarray, status: Any) -> np.ndarray:
    """`table` has one row for each iteration of the chunk, or a single row for all."""
    return table[min(status.iteration - status.first_iteration, len(table) - 1)]


@jit_specialized(lambda table: table.shape[1])
def scale_coordinates(table: np.ndarray, status: Any, direction: np.ndarray, out: np.ndarray, advance: bool) -> None:
    scales, dim = get_current_row(table, status), get_row_length(table.shape[1])
    for row in range(len(out)):
        sum_products(get_row(out, row, dim), ((scales, get_row(direction, row, dim)),))


@jit_specialized(len)
def multiply_dense(
    columns: np.ndarray, values: np.ndarray, indices: np.ndarray, direction: np.ndarray, out: np.ndarray, advance: bool
) -> None:
    """out = G F for each row, where `columns` is G transposed. `values` and `indices` are scratch space, [d].

    It adds the columns of G in order, so the bits do not depend on the CPU. It skips zeros, so a sparse F costs O(d).
    """
    dim = get_row_length(len(columns))
    for column in range(dim):
        indices[column] = column
    for row in range(len(out)):
        weights = get_row(direction, row, dim)
        if dim >= _MIN_SPARSE_DIM:
            count = 0
            for column in range(dim):
                values[count], indices[count] = weights[column], column
                count += weights[column] != 0.0
            weights = slice_vector(values, 0, count)
        add_weighted_rows(get_row(out, row, dim), (), weights, indices, columns, dim)
