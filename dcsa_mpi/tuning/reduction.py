"""Sums over agents whose bits do not depend on the rank count."""

import functools
import math

import numpy as np

from ..compilation.decorators import jit_specialized
from ..compilation.intrinsics import get_row, get_row_length
from ..engine.sampler import Block

_MAX_EXPONENT = 0x7FF  # the exponent field of infinity and NaN


@jit_specialized(lambda bits: bits.shape[2])
def _find_negated_exponents(bits: np.ndarray, minima: np.ndarray) -> None:
    group_count, agent_count, dim = len(bits), bits.shape[1], get_row_length(bits.shape[2])
    for group in range(group_count):
        minimum = get_row(minima, group, dim)
        for agent in range(agent_count):
            row = get_row(bits, group * agent_count + agent, dim)
            for index in range(dim):
                minimum[index] = min(minimum[index], np.int32(-((row[index] >> 52) & _MAX_EXPONENT)))


@jit_specialized(lambda values: values.shape[2])
def _sum_fixed_point(values: np.ndarray, scales: np.ndarray, totals: np.ndarray) -> None:
    group_count, agent_count, dim = len(values), values.shape[1], get_row_length(values.shape[2])
    for group in range(group_count):
        total, scale = get_row(totals, group, dim), get_row(scales, group, dim)
        for agent in range(agent_count):
            row = get_row(values, group * agent_count + agent, dim)
            for index in range(dim):
                total[index] += np.int64(row[index] * scale[index])


@functools.cache
def _get_scales(agent_count: int) -> np.ndarray:
    """For each exponent field of the largest value, the power of two under which the sum fits in an int64."""
    exponents = np.arange(_MAX_EXPONENT) - 1022
    return np.append(np.ldexp(1.0, np.minimum(62 - agent_count.bit_length() - exponents, 1000)), np.nan)


def compute_agent_mean(block: Block, values: np.ndarray, is_counted: np.ndarray | None = None) -> np.ndarray:
    """Return the mean over all agents of `values` [..., local agents, d], as [..., d] on every rank. Collective.

    Values are rounded to a common fixed-point grid, on which addition is associative. An entry is NaN if any agent's
    value is not finite. `is_counted` [local agents] restricts the mean to some agents.
    """
    communicator, agent_count = block.communicator, block.agent_count
    if is_counted is not None:
        values, agent_count = values[..., is_counted, :], int(communicator.reduce_sum(np.array([is_counted.sum()]))[0])
    shape = (*values.shape[:-2], values.shape[-1])
    values = np.ascontiguousarray(values, np.float64).reshape(math.prod(shape[:-1]), *values.shape[-2:])
    minima, totals = np.zeros(math.prod(shape), np.int32), np.zeros(math.prod(shape), np.int64)
    _find_negated_exponents(values.view(np.int64), minima)
    scales = _get_scales(block.agent_count).take(-communicator.reduce_min(minima))
    _sum_fixed_point(values, scales, totals)
    means = communicator.reduce_sum(totals) / max(agent_count, 1)
    means /= scales
    return means.reshape(shape)
