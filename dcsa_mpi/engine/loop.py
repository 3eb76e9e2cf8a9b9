"""Algorithm 1. This one loop serves every rule, and one agent on a rank, a block of them, or all without MPI."""

from typing import Any, NamedTuple

import numpy as np

from ..compilation.decorators import jit, jit_inline
from ..compilation.intrinsics import accumulate_bounded, call_closure, copy_array
from .links import Links, select_graph
from .monitor_buffers import MonitorBuffers, record_batch, record_growth, record_snapshot, update_threshold
from .status import EXCEPTION_RAISED, EXCHANGE_MISUSED, NO_ERROR


class Loop(NamedTuple):
    status: Any
    links: Links
    stages: np.ndarray  # closures without arguments: the fault models, the rule's step, the proximal step
    theta: np.ndarray  # [rows, d]
    is_tiled: bool  # then the step records each iterate itself, and leaves every second one in `swapped_theta`
    swapped_theta: np.ndarray
    buffers: MonitorBuffers
    probe: int  # a closure that observes the state before an iteration


@jit
def run_iterations(
    loop: Loop,
    step_sizes: np.ndarray,
    log_iterations: np.ndarray,
    batch_iterations: np.ndarray,
    probe_iterations: np.ndarray,
) -> None:
    """Do one iteration for each step size."""
    status, buffers, log_count, batch_count, probe_count = loop.status, loop.buffers, 0, 0, 0
    update_threshold(buffers, status)
    for index in range(len(step_sizes)):
        k = status.first_iteration + index
        status.iteration, status.step_size, status.exchange_count = k, step_sizes[index], 0
        status.graph_index = select_graph(loop.links, k)
        if probe_count < len(probe_iterations) and probe_iterations[probe_count] == k and status.failed_at < 0:
            probe_count += 1
            _restore_theta(loop)
            if call_closure(loop.probe, ()) == 0:
                status.error_code = EXCEPTION_RAISED
                break

        for stage in loop.stages:
            if call_closure(stage, ()) == 0 and status.error_code == NO_ERROR:
                status.error_code = EXCEPTION_RAISED
        if status.pending_count and status.error_code == NO_ERROR:
            status.error_code = EXCHANGE_MISUSED
        if status.error_code != NO_ERROR or (status.failed_at >= 0 and len(loop.links.is_message_active) == 0):
            break
        if status.failed_at >= 0:  # the neighbouring ranks still expect messages
            continue

        if not loop.is_tiled and not accumulate_bounded(buffers.total, loop.theta, status.threshold):
            record_growth(buffers, loop.theta, status)
        if batch_count < len(batch_iterations) and batch_iterations[batch_count] == k + 1:
            record_batch(buffers, batch_count)
            batch_count += 1
        if log_count < len(log_iterations) and log_iterations[log_count] == k + 1:
            _restore_theta(loop)
            record_snapshot(buffers, log_count, loop.theta, status)
            log_count += 1
    _restore_theta(loop)


@jit_inline
def _restore_theta(loop: Loop) -> None:
    if loop.status.is_swapped:
        copy_array(loop.theta, loop.swapped_theta)
        loop.status.is_swapped = 0
