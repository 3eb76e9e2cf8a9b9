"""What the loop records about each new iterate. None of it affects the update."""

from typing import Any, NamedTuple

import numpy as np

from ..compilation.decorators import jit, jit_inline
from ..compilation.intrinsics import copy_array, get_row, slice_vector
from .aligned_arrays import create_aligned_zeros

DECADES = 100  # growth by more decades than this, or to infinity or NaN, fills every entry of `crossing_iterations`
NEVER = np.iinfo(np.int64).max
_SNAPSHOT_BYTES = 2_000_000
_MAX_SNAPSHOTS, _MAX_BATCHES = 4096, 256


class MonitorBuffers(NamedTuple):
    total: np.ndarray  # [rows * d]: the sum of the iterates in the current averaging window
    earlier_total: np.ndarray  # [rows, d]: that of the previous window
    operator_total: np.ndarray  # [rows * d]: the sum of F since the last batch iteration
    batch_totals: np.ndarray  # [capacity, 2, agents, d]: `total` and `operator_total` of replica 0
    thresholds: np.ndarray  # [DECADES + 1]: 10, 100, ... times the problem's scale
    crossing_iterations: np.ndarray  # [replicas, DECADES]: when a coordinate first exceeded each threshold
    crossing_counts: np.ndarray  # [replicas]: the number of thresholds exceeded
    metric_values: np.ndarray
    # Snapshots at the iterations to be logged, so that a log row need not end the chunk.
    theta_snapshots: np.ndarray
    metric_snapshots: np.ndarray
    message_snapshots: np.ndarray
    byte_snapshots: np.ndarray


def create_monitor_buffers(
    shape: tuple[int, int, int], max_agent_count: int, scale: float, metric_values: np.ndarray | None
) -> MonitorBuffers:
    """`shape` is (local agents, replicas, d). The capacities follow from `max_agent_count`, so all ranks agree."""
    agent_count, replica_count, dim = shape
    row_count, batch_bytes = agent_count * replica_count, 8 * max_agent_count * dim
    snapshot_capacity = min(max(_SNAPSHOT_BYTES // (batch_bytes * replica_count), 1), _MAX_SNAPSHOTS)
    metric_values = np.zeros((row_count, 0)) if metric_values is None else metric_values
    with np.errstate(over="ignore"):
        thresholds = np.minimum(scale * 10.0 ** np.arange(1, DECADES + 2), np.finfo(float).max)
    return MonitorBuffers(
        total=create_aligned_zeros(row_count * dim),
        earlier_total=np.zeros((row_count, dim)),
        operator_total=create_aligned_zeros(row_count * dim),
        batch_totals=np.zeros((min(max(_SNAPSHOT_BYTES // batch_bytes, 1), _MAX_BATCHES), 2, agent_count, dim)),
        thresholds=thresholds,
        crossing_iterations=np.full((replica_count, DECADES), NEVER),
        crossing_counts=np.zeros(replica_count, np.int64),
        metric_values=metric_values,
        theta_snapshots=np.empty((snapshot_capacity, agent_count, replica_count * dim)),
        metric_snapshots=np.empty((snapshot_capacity, *metric_values.shape)),
        message_snapshots=np.zeros(snapshot_capacity, np.int64),
        byte_snapshots=np.zeros(snapshot_capacity, np.int64),
    )


@jit_inline
def update_threshold(buffers: MonitorBuffers, status: Any) -> None:
    min_count = DECADES
    for count in buffers.crossing_counts:
        min_count = min(min_count, count)
    status.threshold = buffers.thresholds[min_count]


@jit
def record_growth(buffers: MonitorBuffers, theta: np.ndarray, status: Any) -> None:
    """Record the thresholds that the new iterate exceeds. `theta` starts with its rows, in any shape."""
    counts, (row_count, dim) = buffers.crossing_counts, buffers.earlier_total.shape
    for row in range(row_count):
        replica = row % len(counts)
        for value in get_row(theta, row, dim):
            while counts[replica] < DECADES and not abs(value) <= buffers.thresholds[counts[replica]]:
                buffers.crossing_iterations[replica, counts[replica]] = status.iteration + 1
                counts[replica] += 1
    update_threshold(buffers, status)


@jit_inline
def get_assessed_spans(agent_count: int, width: int, dim: int) -> tuple[int, int]:
    """The number and length of the contiguous spans, `width` apart, that hold replica 0. Only that one is assessed."""
    return (1, agent_count * dim) if width == dim else (agent_count, dim)


@jit_inline
def record_batch(buffers: MonitorBuffers, index: int) -> None:
    _, _, agent_count, dim = buffers.batch_totals.shape
    width = len(buffers.total) // agent_count
    span_count, length = get_assessed_spans(agent_count, width, dim)
    for span in range(span_count):
        copy_array(buffers.batch_totals[index, 0, span], slice_vector(buffers.total, span * width, length))
        copy_array(buffers.batch_totals[index, 1, span], slice_vector(buffers.operator_total, span * width, length))
    buffers.operator_total[:] = 0.0


@jit_inline
def record_snapshot(buffers: MonitorBuffers, index: int, theta: np.ndarray, status: Any) -> None:
    copy_array(buffers.theta_snapshots[index], theta)
    copy_array(buffers.metric_snapshots[index], buffers.metric_values)
    buffers.message_snapshots[index], buffers.byte_snapshots[index] = status.message_count, status.byte_count
