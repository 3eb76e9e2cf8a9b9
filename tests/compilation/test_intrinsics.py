"""The vector intrinsics against NumPy, bit for bit, at every length that has a different block structure."""

import numpy as np
import pytest

from dcsa_mpi.compilation.decorators import jit
from dcsa_mpi.compilation.intrinsics import (
    SORT_LANES,
    accumulate_bounded,
    add_weighted_rows,
    dot_each,
    get_row,
    insert_sorted,
    slice_vector,
    sum_products,
)
from dcsa_mpi.engine.streams import Streams
from dcsa_mpi.problems.rl.distributions import draw_entry, tabulate_rows
from dcsa_mpi.random_streams import Purpose


@jit
def apply_intrinsics(matrix, weights, indices, out, products):
    length = matrix.shape[1]
    a, b, c = get_row(matrix, 0, length), get_row(matrix, 1, length), get_row(matrix, 2, length)
    add_weighted_rows(out, ((0.3, a), (b, c)), weights, indices, matrix, length)
    products[0], products[1] = dot_each((a, b), c)
    sum_products(slice_vector(a, 1, length - 1), ((b, a), (0.5,)))


def compute_dot_in_lanes(left, right):
    products, count = left * right, len(left) // 8 * 8
    lanes = sum(products[:count].reshape(-1, 8), np.zeros(8))
    while len(lanes) > 1:
        lanes = lanes[: len(lanes) // 2] + lanes[len(lanes) // 2 :]
    return lanes[0] + sum(products[count:], np.float64(0))


def test_vector_operations_equal_numpy_at_every_length():
    rng = np.random.default_rng(0)
    for length in range(1, 100):
        matrix, weights, indices = rng.normal(size=(4, length)), rng.random(3), np.array([3, 0, 3], np.uint32)
        a, b, c, d = matrix.copy()
        out, products = np.empty(length), np.empty(2)
        apply_intrinsics(matrix, weights, indices, out, products)
        assert np.array_equal(out, 0.3 * a + b * c + weights[0] * d + weights[1] * a + weights[2] * d)
        assert products.tolist() == [compute_dot_in_lanes(a, c), compute_dot_in_lanes(b, c)]
        assert np.array_equal(matrix, [[a[0], *(b * a + 0.5)[:-1]], b, c, d])


def test_inner_product_of_negative_zeros_is_positive_zero():
    for length in (3, 8, 19):
        matrix, products = np.full((4, length), -0.0), np.empty(2)
        matrix[2] = 1.0
        apply_intrinsics(matrix, np.empty(0), np.empty(0, np.uint32), np.empty(length), products)
        assert not np.signbit(products).any()


@pytest.mark.parametrize("outlier", [-2.5, np.inf, np.nan])
def test_accumulation_finds_an_outlier_at_every_index(outlier):
    accumulate = jit(lambda total, values: accumulate_bounded(total, values, 2.0))
    for length in (*range(1, 10), 31, 32, 95):
        values, total = np.linspace(-2, 2, length), np.ones(length)
        assert accumulate(total, values) and np.array_equal(total, 1 + values)
        for index in range(length):
            assert not accumulate(total, np.where(np.arange(length) == index, outlier, values))


def test_insertion_keeps_the_largest_values_of_each_lane():
    values, table = np.random.default_rng(1).integers(1, 9, (12, SORT_LANES)).astype(float), np.zeros((6, SORT_LANES))
    insert_row = jit(lambda row, table: insert_sorted(row, table, 5))
    for row in values:
        insert_row(row, table)
    assert np.array_equal(table[:5], np.sort(values, axis=0)[-5:]) and not table[5].any()


@jit
def fill_with_entries(table, stream, out):
    for index in range(len(out)):
        out[index] = draw_entry(table, 1, stream)


@pytest.mark.parametrize("entry_count", [2, 5, 6, 7, 13, 100])
def test_drawn_entries_equal_inverse_transform_sampling(entry_count):
    table = tabulate_rows(np.random.default_rng(2).dirichlet(np.ones(entry_count), 3))
    compiled, python = (Streams(3, Purpose.CHAIN, np.arange(1), [0]) for _ in range(2))
    entries = np.empty(2000, np.int64)
    fill_with_entries(table, compiled.addresses[0], entries)
    cumulative = table.cumulative[entry_count : 2 * entry_count]
    assert np.array_equal(
        entries - entry_count, np.searchsorted(cumulative, python.generators[0].random(2000), "right")
    )
