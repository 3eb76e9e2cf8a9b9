"""Kernels that are written for one row, so that the engine can run them on any range of rows."""

from typing import Any, NamedTuple

import numpy as np

from ..compilation.decorators import jit_specialized
from ..compilation.intrinsics import get_row, get_row_length
from .sampler import Block, Kernel, Sampler


class RowKernel(NamedTuple):
    chains: Any
    replica_count: int
    dim: int
    is_sparse: bool


def create_row_kernel(chains: Any, block: Block, dim: int, is_sparse: bool = False) -> Kernel:
    """`chains` is a named tuple with the `jitable` method `sample_row(agent, row, theta, stream, direction)`.

    That does the work of a `Kernel` for one row; `agent` is an index in the block. Only if `is_sparse` does it find
    `direction` as it left it.
    """
    return Kernel(_sample_block, RowKernel(chains, block.replicas, dim, is_sparse))


def get_row_kernel(sampler: Sampler) -> RowKernel | None:
    """None unless the sampler consists of one row kernel."""
    return sampler.kernels[0].data if [kernel.function for kernel in sampler.kernels] == [_sample_block] else None


@jit_specialized(lambda kernel: kernel.dim)
def sample_rows(kernel: RowKernel, first_agent: int, theta: np.ndarray, streams: np.ndarray, out: np.ndarray) -> None:
    """The arrays, of any shape, start with the rows of `first_agent`. `streams` has an entry for each row to sample."""
    chains, replica_count, dim = kernel.chains, kernel.replica_count, get_row_length(kernel.dim)
    first_row, agent, next_agent_index = first_agent * replica_count, first_agent - 1, 0
    for index in range(len(streams)):
        if index == next_agent_index:
            agent, next_agent_index = agent + 1, index + replica_count
        if streams[index] != 0:
            point, direction = get_row(theta, index, dim), get_row(out, index, dim)
            chains.sample_row(agent, first_row + index, point, streams[index], direction)


@jit_specialized(lambda kernel: kernel.dim)
def _sample_block(kernel: RowKernel, theta: np.ndarray, streams: np.ndarray, direction: np.ndarray) -> None:
    sample_rows(kernel, 0, theta, streams, direction)
