"""An aggregator is a closure `aggregate(values, weights, out)`. It may overwrite `values` and `weights`.

`values` is [1 + neighbours, width], with the agent's own value first. `weights` is the matching row of W.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ...algorithms.catalog import get_fault_function
from ...compilation.closures import Closure, bind_function
from ...compilation.decorators import is_numba_function, jit_inline, jit_specialized
from ...compilation.intrinsics import copy_array, dot, get_row, get_row_length, order_pairs, sum_products
from ...config.fault_settings import split_method
from ...config.settings import Settings
from ...errors import InputError

_ARGUMENTS = (np.empty((0, 0)), np.empty(0), np.empty(0))
_MAX_PAIRWISE_COUNT = 6  # up to this number of values, comparing all pairs is fastest
_WRONG_SHAPE_MESSAGE = "aggregator must return an array with the shape of one row of its argument"


class _Trim(NamedTuple):
    length: int
    first: int  # the first row that may be trimmed
    trim_count: int  # at each end; -1 for as many as possible


class _Clip(NamedTuple):
    length: int
    radius: float  # 0 selects the distance that only `clip_count` neighbours exceed
    clip_count: int
    distances: np.ndarray  # scratch space


@jit_inline
def _sort_columns(values: np.ndarray, length: int) -> None:
    """Batcher's merge exchange (Knuth, Algorithm 5.2.2M), whose comparisons do not depend on the values."""
    count, top = len(values), 1
    while 2 * top < count:
        top *= 2
    bit = top
    while bit:
        distance, offset, limit = bit, 0, top
        while distance:
            for start in range(offset, count - distance, 2 * bit):
                for row in range(start, min(start + bit, count - distance)):
                    order_pairs(get_row(values, row, length), get_row(values, row + distance, length))
            distance, offset, limit = limit - bit, bit, limit // 2
        bit //= 2


@jit_specialized(lambda trim: trim.length)
def _average_trimmed(trim: _Trim, values: np.ndarray, weights: np.ndarray, out: np.ndarray) -> None:
    """The coordinate-wise trimmed mean and median: BRIDGE-T and -M of Fang, Yang and Bajwa, arXiv:1908.08098."""
    length, low, high = get_row_length(trim.length), trim.first, len(values) - 1
    trim_count = trim.trim_count if trim.trim_count >= 0 else high // 2
    if trim.trim_count < 0 and len(values) > _MAX_PAIRWISE_COUNT:
        _sort_columns(values, length)
        low, high = trim_count, high - trim_count
    while low < trim.first + trim_count:
        for row in range(low + 1, high + 1):
            order_pairs(get_row(values, low, length), get_row(values, row, length))
        for row in range(low + 1, high):
            order_pairs(get_row(values, row, length), get_row(values, high, length))
        low, high = low + 1, high - 1
    weight = 1.0 / (len(values) - 2 * trim_count)  # applied to each term, so that the sum cannot overflow
    total = get_row(out, 0, length)
    sum_products(total, ((weight, get_row(values, 0 if trim.first else low, length)),))
    for row in range(low + 1 - trim.first, high + 1):
        sum_products(total, ((total,), (weight, get_row(values, row, length))))


@jit_specialized(lambda clip: clip.length)
def _clip_differences(clip: _Clip, values: np.ndarray, weights: np.ndarray, out: np.ndarray) -> None:
    """ClippedGossip of He, Karimireddy and Jaggi, arXiv:2202.01545."""
    count, length, radius, distances = len(values), get_row_length(clip.length), clip.radius, clip.distances
    center, total = get_row(values, 0, length), get_row(out, 0, length)
    copy_array(total, center)
    for row in range(1, count):
        difference = get_row(values, row, length)
        sum_products(difference, ((difference,), (-1.0, center)))
        distances[row] = np.sqrt(dot(difference, difference))
    if radius == 0.0:
        radius, lower_bound = np.inf, -1.0
        for row in range(1, count):
            if count > _MAX_PAIRWISE_COUNT and not lower_bound < distances[row] < radius:
                continue  # as in a bisection, only about log(count) candidates remain
            farther_count = 0
            for other in range(1, count):
                farther_count += distances[other] > distances[row]
            is_admissible = farther_count <= min(clip.clip_count, count - 2)
            radius = min(radius, distances[row] if is_admissible else np.inf)
            lower_bound = lower_bound if is_admissible else distances[row]
    for row in range(1, count):
        if 0.0 < distances[row] < np.inf:
            weight = weights[row] * min(1.0, radius / distances[row])
            sum_products(total, ((total,), (weight, get_row(values, row, length))))


def _wrap_function(aggregator: Callable[..., Any]) -> Callable[..., None]:
    def store_result(values: np.ndarray, weights: np.ndarray, out: np.ndarray) -> None:
        result = np.asarray(aggregator(values.copy())).ravel()
        if len(result) != len(out):
            raise InputError(_WRONG_SHAPE_MESSAGE)
        out[:] = result

    return store_result


@functools.lru_cache(16)
def _compile_function(aggregator: Callable[..., Any]) -> Callable[..., None]:
    import numba

    return numba.njit(_wrap_function(aggregator))


def bind_aggregator(settings: Settings, values: np.ndarray, max_attacker_count: int) -> Closure:
    """`values` is the largest argument. No benign agent has more than `max_attacker_count` Byzantine neighbours."""
    if function := get_fault_function(settings, "aggregator"):
        wrap = _compile_function if is_numba_function(function) else _wrap_function
        return bind_function(wrap(function), call_like=_ARGUMENTS)
    name, parameter = split_method(settings.aggregator)
    max_value_count, length = values.shape
    if name == "clipped-gossip":
        clip = _Clip(length, parameter or 0.0, max(1, max_attacker_count), np.empty(max_value_count))
        return bind_function(_clip_differences, clip, call_like=_ARGUMENTS)
    trim = _Trim(length, 0, -1) if name == "median" else _Trim(length, 1, int(parameter or 0))
    return bind_function(_average_trimmed, trim, call_like=_ARGUMENTS)
