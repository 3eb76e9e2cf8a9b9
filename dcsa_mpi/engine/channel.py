"""A channel exchanges arrays of one width with the neighbours, and mixes them."""

from typing import Any, NamedTuple

import numpy as np

from ..compilation.decorators import jit, jit_inline
from ..compilation.intrinsics import (
    call_closure,
    copy_array,
    slice_vector,
    view_flat,
)
from ..parallel.communicator import PersistentRequests
from .exchange import start_messages, wait_for_messages
from .links import Links
from .status import EXCHANGE_FAILED, EXCHANGE_MISMATCHED


class Channel(NamedTuple):
    """A row holds all replicas of one agent. The local agents' rows are followed by the halo rows."""

    links: Links
    status: Any
    requests: PersistentRequests
    sent: np.ndarray  # [delay + 1, rows, width]: iteration k uses slot k % (delay + 1)
    received: np.ndarray  # what the neighbours see: `sent` itself, or the public copies under compression
    encode: int  # closures that run before the messages start and after they arrive, or 0
    decode: int
    message_bytes: int  # for one link
    headers: np.ndarray  # for a user's rule: the identifier in each halo message, then the expected one; else empty
    mix_agents: int  # a closure from `bind_mixing`


@jit_inline
def _is_mixing(channel: Channel) -> bool:
    return channel.status.graph_index < len(channel.links.send_counts) - 1


@jit_inline
def _get_slot(channel: Channel, iteration: int) -> int:
    return iteration % len(channel.sent) if len(channel.sent) > 1 else 0


@jit
def send_values(channel: Channel, values: np.ndarray) -> None:
    """Start the exchange of the local rows, which `values` holds flattened."""
    copy_array(channel.sent[_get_slot(channel, channel.status.iteration)], values)
    start_round(channel)


@jit
def start_round(channel: Channel) -> None:
    """Start the exchange of the local rows that are in the current slot."""
    status, slot = channel.status, _get_slot(channel, channel.status.iteration)
    if not _is_mixing(channel):
        return
    if channel.encode:
        call_closure(channel.encode, ())
    channel.headers[:] = (status.iteration * 1_000_003 + status.exchange_count) * 1_000_003 + channel.sent.shape[2]
    if not start_messages(channel.requests, channel.links, status.graph_index, slot):
        status.error_code = EXCHANGE_FAILED
    send_count = channel.links.send_counts[status.graph_index]
    status.byte_count += send_count * channel.message_bytes
    status.message_count += 0 if status.is_round_open else send_count
    status.is_round_open = 1
    status.exchange_count += 1


@jit
def receive_values(channel: Channel) -> int:
    """Wait for the neighbours' values, and return their slot. Those sent before this chunk have already arrived."""
    status, headers = channel.status, channel.headers
    sent_at = status.iteration - (len(channel.sent) - 1)
    slot = _get_slot(channel, sent_at)
    status.is_round_open = 0
    if not _is_mixing(channel):
        return slot
    if sent_at >= status.first_iteration and not wait_for_messages(
        channel.requests, channel.links, status.graph_index, slot
    ):
        status.error_code = EXCHANGE_FAILED
    for header in headers:
        if header != headers[-1]:
            status.error_code = EXCHANGE_MISMATCHED
    if channel.decode:
        call_closure(channel.decode, ())
    return slot


@jit
def mix_values(channel: Channel, out: np.ndarray, scale: float, term: np.ndarray) -> None:
    """Wait for the neighbours, and mix all agents. `out` and `term` are flattened."""
    received = view_flat(channel.received[receive_values(channel)])
    local = view_flat(channel.sent[_get_slot(channel, channel.status.iteration)])
    agent_count = channel.links.topology.diagonal.shape[1]
    call_closure(channel.mix_agents, (0, agent_count, True, local, received, out, scale, term if scale else local))


@jit
def gather_values(channel: Channel, values: np.ndarray, weights: np.ndarray, starts: np.ndarray) -> None:
    """Fill the entries from starts[row] to starts[row + 1] with the row's own value, then its neighbours' values."""
    links, graph, received = channel.links, channel.status.graph_index, channel.received[receive_values(channel)]
    row_starts, width = links.topology.row_starts[graph], values.shape[1]
    replica_count, count = received.shape[1] // width, 0
    for row in range(len(starts) - 1):
        agent, offset = row // replica_count, row % replica_count * width
        starts[row], weights[count] = count, links.diagonal[graph, agent]
        copy_array(values[count], slice_vector(received[agent], offset, width))
        count += 1
        for entry in range(row_starts[agent], row_starts[agent + 1]):
            neighbour, weight = links.topology.columns[entry], links.weights[entry]
            if neighbour == agent:
                weights[starts[row]] += weight
            elif weight != 0.0:
                weights[count] = weight
                copy_array(values[count], slice_vector(received[neighbour], offset, width))
                count += 1
    starts[-1] = count


@jit
def wait_for_delayed_messages(channel: Channel) -> None:
    """Leave no message in flight at the end of a chunk."""
    status = channel.status
    stop = status.iteration + 1
    for iteration in range(max(status.first_iteration, stop - (len(channel.sent) - 1)), stop):
        if not wait_for_messages(channel.requests, channel.links, status.graph_index, _get_slot(channel, iteration)):
            status.error_code = EXCHANGE_FAILED
            return
