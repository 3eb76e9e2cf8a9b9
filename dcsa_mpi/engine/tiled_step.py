"""Update (2) in one pass over memory: it samples, mixes and records a tile of agents while their rows are in cache.

It calls the same functions as the separate stages, so the bits are equal. The iterate alternates between two channels,
which saves the copy to the send buffer.
"""

from typing import NamedTuple

import numpy as np

from ..compilation.closures import Closure, bind_function
from ..compilation.decorators import jit
from ..compilation.intrinsics import (
    accumulate_bounded,
    call_closure,
    copy_array,
    get_row,
    slice_rows,
    slice_vector,
    sum_products,
    view_flat,
)
from ..config.algorithm_settings import get_algorithm_choice
from ..config.settings import Settings
from ..network.local_topology import LocalTopology
from .channel import Channel, receive_values, start_round
from .evaluator import Evaluator, is_operator_valid
from .mixing import uses_column_blocks
from .monitor_buffers import MonitorBuffers, get_assessed_spans, record_growth
from .row_kernel import RowKernel, sample_rows
from .sampler import Block
from .status import NO_ERROR

_TILE_SIZE = 4096  # values of one array, so that a tile's seven arrays fit in an L2 cache


class _TiledStep(NamedTuple):
    channels: tuple[Channel, Channel]  # the local rows of the first are theta
    buffers: MonitorBuffers
    tiles: np.ndarray  # [tiles, 2]: the first agent and the agent count. Those that need no halo are first.
    receive_index: int  # the first tile that needs it
    replica_count: int
    streams: np.ndarray
    kernel: int  # a closure for `sample_rows`
    is_sparse: bool  # otherwise all tiles use the first rows of `direction`
    direction: np.ndarray  # [rows, d]
    transforms: np.ndarray
    transformed: np.ndarray  # [rows, d]
    monitors_operator: bool
    report_non_finite: int
    theta_at_failure: np.ndarray


def can_tile(settings: Settings, uses_push_sum: bool) -> bool:
    """Whether the settings leave update (2) as it is, apart from the weights and the scaling of F."""
    options = (settings.delay, settings.compress, settings.momentum, settings.centralized, settings.prox is not None)
    return get_algorithm_choice(settings) == "dcsa" and not (uses_push_sum or any(options) or settings.list_faults())


def bind_tiled_step(
    channels: list[Channel], block: Block, kernel: RowKernel, evaluator: Evaluator, buffers: MonitorBuffers
) -> Closure:
    direction, _, transformed = evaluator.directions
    step = _TiledStep(
        (channels[0], channels[1]),
        buffers,
        *_plan_tiles(channels[0].links.topology, block.replicas * kernel.dim),
        block.replicas,
        block.streams.addresses,
        bind_function(sample_rows, kernel, call_like=(0, direction, block.streams.addresses, direction)),
        kernel.is_sparse,
        direction,
        evaluator.transforms,
        transformed,
        evaluator.monitors_operator,
        evaluator.report_non_finite,
        evaluator.theta_at_failure,
    )
    return bind_function(_run_tiled_step, step)


def _plan_tiles(topology: LocalTopology, width: int) -> tuple[np.ndarray, int]:
    """Return `tiles` and `receive_index`, so that the exchange overlaps with the work on the interior tiles."""
    agent_count = topology.diagonal.shape[1]
    firsts = np.arange(
        0, agent_count, agent_count if uses_column_blocks(topology, width) else max(1, _TILE_SIZE // width)
    )
    remote_counts = np.cumsum(np.append(False, topology.columns >= agent_count))[topology.row_starts]
    needs_halo = np.logical_or.reduceat(np.diff(remote_counts).any(axis=0), firsts)
    tiles = np.column_stack([firsts, np.diff(firsts, append=agent_count)])
    # A rank without a halo must still wait for its own messages. With uniform weights, every tile needs the halo.
    return tiles[np.argsort(needs_halo, kind="stable")], int(np.count_nonzero(~needs_halo)) if needs_halo.any() else 0


@jit
def _run_tiled_step(step: _TiledStep) -> None:
    status, buffers, dim = step.channels[0].status, step.buffers, step.direction.shape[1]
    source, target = (step.channels[1], step.channels[0]) if status.is_swapped else step.channels
    width, is_bounded = source.sent.shape[2], True
    start_round(source)
    if status.error_code != NO_ERROR:
        return
    for index in range(len(step.tiles)):
        first, count = get_row(step.tiles, index, 2)[0], get_row(step.tiles, index, 2)[1]
        first_row, row_count = first * step.replica_count, count * step.replica_count
        theta = slice_rows(source.sent, first_row, row_count, dim)
        direction = term = slice_rows(step.direction, first_row if step.is_sparse else 0, row_count, dim)
        call_closure(step.kernel, (first, theta, slice_vector(step.streams, first_row, row_count), direction))
        if step.monitors_operator:
            span_count, length = get_assessed_spans(count, width, dim)
            for span in range(span_count):
                total = slice_vector(buffers.operator_total, (first + span) * width, length)
                sum_products(total, ((total,), (slice_vector(view_flat(direction), span * width, length),)))
        for transform in step.transforms:
            if transform:
                transformed = slice_rows(step.transformed, 0, row_count, dim)
                call_closure(transform, (term, transformed, True))
                term = transformed
        if index == step.receive_index:
            receive_values(source)
        out = view_flat(slice_rows(target.sent, first, count, width))
        arrays = (view_flat(theta), view_flat(source.sent), out)
        call_closure(source.mix_agents, (first, count, index == 0, *arrays, status.step_size, view_flat(term)))
        if not accumulate_bounded(slice_rows(buffers.total, first, count, width), out, status.threshold):
            is_bounded = False
            _validate_tile(step, source, first_row, theta, direction)
    status.is_swapped ^= 1
    if not is_bounded and status.failed_at < 0:
        record_growth(buffers, target.sent, status)


@jit
def _validate_tile(step: _TiledStep, source: Channel, first_row: int, theta: np.ndarray, direction: np.ndarray) -> None:
    """Only a tile whose new iterate is unbounded can have an F that is not finite."""
    status = source.status
    if step.monitors_operator and status.failed_at < 0:
        status.is_sampling = 1
        if not is_operator_valid(step.buffers, status, first_row, theta, direction, step.report_non_finite):
            status.failed_at = status.iteration
            copy_array(step.theta_at_failure, get_row(source.sent, 0, step.theta_at_failure.size))
        status.is_sampling = 0
