"""Allocates the arrays of the inner loops on cache-line boundaries, so that no vector load spans two lines."""

import math

import numpy as np

_CACHE_LINE_BYTES = 64


def create_aligned_zeros(*shape: int) -> np.ndarray:
    """At least one readable element precedes the array, for loads that are shifted by one."""
    size = math.prod(shape)
    buffer = np.zeros(size + _CACHE_LINE_BYTES // 8)
    offset = (_CACHE_LINE_BYTES - buffer.ctypes.data % _CACHE_LINE_BYTES) // 8
    return buffer[offset : offset + size].reshape(shape)
