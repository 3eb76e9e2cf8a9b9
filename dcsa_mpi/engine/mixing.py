"""The product with W, for a range of agents."""

from typing import Any

import numpy as np

from ..compilation.closures import Closure, bind_function
from ..compilation.decorators import jit_inline, jit_specialized
from ..compilation.intrinsics import add_weighted_rows, copy_array, get_row, get_row_length, slice_vector, sum_products
from ..network.local_topology import LocalTopology
from .aligned_arrays import create_aligned_zeros
from .links import Links

_VECTOR = np.empty(0)
_BLOCK_WIDTH = 16
_MIN_READS_PER_ROW, _L1_CACHE_BYTES = 32, 32_768


def uses_column_blocks(topology: LocalTopology, width: int) -> bool:
    """Whether rows are read often enough to repay copying them into aligned blocks of columns that stay in cache."""
    row_count = topology.diagonal.shape[1] + topology.halo_row_count
    is_dense = len(topology.columns) >= _MIN_READS_PER_ROW * row_count * max(1, len(topology.diagonal) - 1)
    is_large = width >= 2 * _BLOCK_WIDTH and 8 * row_count * width > _L1_CACHE_BYTES
    return is_dense and is_large and not topology.has_uniform_weights.any()


def bind_mixing(links: Links, status: Any, width: int) -> Closure:
    """The closure for `_mix_agents` on rows of length `width`. It takes the arguments from `first_agent` on."""
    call_like = (0, 0, True, _VECTOR, _VECTOR, _VECTOR, 0.0, _VECTOR)
    if uses_column_blocks(topology := links.topology, width):
        block = create_aligned_zeros(topology.diagonal.shape[1] + topology.halo_row_count, 2 * _BLOCK_WIDTH)
        return bind_function(_mix_column_blocks, width, block, links, status, call_like=call_like)
    return bind_function(_mix_agents, np.zeros(width), links, status, call_like=call_like)


@jit_specialized(len)
def _mix_agents(
    common_sum: np.ndarray,
    links: Links,
    status: Any,
    first_agent: int,
    agent_count: int,
    is_first_range: bool,
    local: np.ndarray,
    received: np.ndarray,
    out: np.ndarray,
    scale: float,
    term: np.ndarray,
) -> None:
    """out_i = W_ii local_i + scale * term_i + the sum of W_ij received_j over the neighbours.

    The arrays are flattened, and all but `received` start with the row of `first_agent`. Only the graph determines the
    order of the additions, so the bits do not depend on the rank count.
    """
    graph, width = np.uint64(status.graph_index), get_row_length(len(common_sum))
    if not links.topology.has_uniform_weights[graph]:
        agents = (first_agent, agent_count)
        _mix_columns(links, graph, agents, (local, out, term), scale, width, 0, width, received, width)
        return
    if is_first_range:  # all agents have the same sum over their neighbours
        first, stop = links.topology.row_starts[graph, 0], links.topology.row_starts[graph, 1]
        weights, columns = links.weights[first:stop], links.topology.columns[first:stop]
        add_weighted_rows(get_row(common_sum, 0, width), (), weights, columns, received, width)
    diagonal = slice_vector(links.diagonal[graph], first_agent, agent_count)
    for agent in range(agent_count):
        terms = ((diagonal[agent], get_row(local, agent, width)), (scale, get_row(term, agent, width)))
        sum_products(get_row(out, agent, width), (*terms, (common_sum,)))


@jit_specialized(int)
def _mix_column_blocks(
    row_length: int,
    block: np.ndarray,
    links: Links,
    status: Any,
    first_agent: int,
    agent_count: int,
    is_first_range: bool,
    local: np.ndarray,
    received: np.ndarray,
    out: np.ndarray,
    scale: float,
    term: np.ndarray,
) -> None:
    """`_mix_agents`, with the same bits. Each call copies all of `received`, so the range should be large."""
    graph, width = np.uint64(status.graph_index), get_row_length(row_length)
    agents, arrays = (first_agent, agent_count), (local, out, term)
    last_offset = (width // _BLOCK_WIDTH - 1) * _BLOCK_WIDTH  # the last block includes the remainder
    for offset in range(0, last_offset, _BLOCK_WIDTH):
        _copy_columns(block, _BLOCK_WIDTH, received, width, offset, _BLOCK_WIDTH)
        _mix_columns(links, graph, agents, arrays, scale, width, offset, _BLOCK_WIDTH, block, _BLOCK_WIDTH)
    length = width - last_offset
    stride = (length + 3) // 4 * 4  # keeps the rows aligned
    _copy_columns(block, stride, received, width, last_offset, length)
    _mix_columns(links, graph, agents, arrays, scale, width, last_offset, length, block, stride)


@jit_inline
def _copy_columns(block: np.ndarray, stride: int, received: np.ndarray, width: int, offset: int, length: int) -> None:
    for row in range(len(block)):
        copy_array(get_row(block, row, stride), slice_vector(received, row * width + offset, length))


@jit_inline
def _mix_columns(
    links: Links,
    graph: np.uint64,
    agents: tuple[int, int],
    arrays: tuple[np.ndarray, np.ndarray, np.ndarray],
    scale: float,
    width: int,
    offset: int,
    length: int,
    neighbours: np.ndarray,
    stride: int,
) -> None:
    """Mix `length` columns from `offset`. `neighbours` holds those columns of `received`, in rows `stride` apart."""
    (first_agent, agent_count), (local, out, term) = agents, arrays
    diagonal = slice_vector(links.diagonal[graph], first_agent, agent_count)
    starts = slice_vector(links.topology.row_starts[graph], first_agent, agent_count + 1)
    weights, columns = links.weights, links.topology.columns
    for agent in range(agent_count):
        first, count, index = starts[agent], starts[agent + 1] - starts[agent], agent * width + offset
        terms = ((diagonal[agent], slice_vector(local, index, length)), (scale, slice_vector(term, index, length)))
        row_weights, row_columns = slice_vector(weights, first, count), slice_vector(columns, first, count)
        add_weighted_rows(slice_vector(out, index, length), terms, row_weights, row_columns, neighbours, stride)
