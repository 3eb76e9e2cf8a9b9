"""Replaces a channel's mix and gather under attacks, link noise or an aggregator.

The true values are transmitted, and the receiver corrupts them with draws that are keyed by the message.
"""

from typing import Any, NamedTuple

import numpy as np

from ...compilation.decorators import jit, jit_inline, jit_specialized
from ...compilation.intrinsics import call_closure, copy_array, get_row, get_row_length, sum_products
from ...config.fault_settings import CORRUPTIONS, split_method
from ...config.settings import Settings
from ...random_streams import Purpose, make_seed_sequence
from ..channel import Channel, receive_values
from ..links import Links, hash_index
from ..sampler import Block
from ..status import EXCEPTION_RAISED
from .aggregators import bind_aggregator
from .attacks import bind_attack
from .noise import add_noise, get_normal_quantiles


class Reception(NamedTuple):
    """The fault state that all channels of a rank share."""

    key: np.uint64
    agents: np.ndarray
    replica_count: int
    max_value_count: int  # an agent and its neighbours
    is_attack: np.ndarray  # for each entry of W: from a Byzantine agent to a benign one
    is_target: np.ndarray  # for each local agent: it has such an entry
    deviation: float
    quantiles: np.ndarray
    attack: int  # a closure, or 0
    has_common_message: bool  # all attackers of an agent send it the same value
    is_robust: bool  # there is an aggregator
    max_attacker_count: int


class Scratch(NamedTuple):
    """The buffers and the aggregator of one channel."""

    values: np.ndarray  # [max_value_count, row length]
    benign: np.ndarray
    weights: np.ndarray
    entries: np.ndarray  # the entry of W for each row of `values`
    result: np.ndarray
    combine: int  # a closure: the aggregator, or else the channel's `mix_values`


def create_reception(block: Block, links: Links, settings: Settings, max_attacker_count: int) -> Reception | None:
    """Return None if the received values are mixed unchanged."""
    faults, topology = settings.list_faults(), links.topology
    if not set(CORRUPTIONS).intersection(faults):
        return None
    degrees: np.ndarray = np.diff(topology.row_starts.astype(np.int64))
    rows = np.repeat(np.tile(np.arange(len(block.agents)), len(degrees)), degrees.ravel())
    end_sums = np.zeros(len(links.weights), np.int64)
    end_sums[topology.link_entries] = np.add(*np.divmod(topology.link_ids, block.agent_count))
    receivers, byzantine = block.agents[rows], settings.byzantine or []
    is_attack = np.isin(end_sums[:-1] - receivers, byzantine) & ~np.isin(receivers, byzantine)
    max_value_count = int(degrees.max()) + 1
    return Reception(
        make_seed_sequence(block.seed, Purpose.MESSAGES).generate_state(1, np.uint64)[0],
        block.agents,
        block.replicas,
        max_value_count,
        is_attack,
        np.isin(np.arange(len(block.agents)), rows[is_attack]),
        settings.link_noise,
        get_normal_quantiles() if settings.link_noise else np.empty(0, np.float32),
        bind_attack(settings, block.agent_count) if byzantine else 0,
        isinstance(settings.attack, str) and split_method(settings.attack)[0] == "alie",
        "aggregator" in faults,
        max_attacker_count,
    )


def create_scratch(reception: Reception, width: int, mix: int, settings: Settings) -> Scratch:
    """`width` spans all replicas of one agent."""
    count, length = reception.max_value_count, width // reception.replica_count
    values, benign = np.zeros((2, count, length))
    combine = bind_aggregator(settings, values, reception.max_attacker_count) if reception.is_robust else mix
    return Scratch(values, benign, np.zeros(count), np.zeros(count, np.int64), np.zeros(length), combine)


def _get_length(scratch: Scratch) -> int:
    return len(scratch.result)


@jit_inline
def _get_exchange_key(reception: Reception, channel: Channel) -> np.uint64:
    status = channel.status
    status.reception_count += 1
    return hash_index(hash_index(reception.key, status.iteration), status.reception_count)


@jit_inline
def _get_row_key(reception: Reception, exchange_key: np.uint64, agent: int, replica: int) -> np.uint64:
    return hash_index(exchange_key, (replica << 32) + reception.agents[agent])


@jit_inline
def _collect_values(
    reception: Reception, channel: Channel, scratch: Scratch, agent: int, replica: int, key: np.uint64, pads: bool
) -> int:
    """Fill `scratch` with the agent's own value and the true or false values that arrive, and return their number.

    With `pads`, the own value replaces one that is absent or not finite, so that attackers do not gain a majority.
    """
    links, graph, received, values = channel.links, channel.status.graph_index, channel.received[0], scratch.values
    length, starts, count = get_row_length(values.shape[1]), links.topology.row_starts[graph], 1
    replica_count = reception.replica_count
    local_value = get_row(received, agent * replica_count + replica, length)
    copy_array(values, local_value)
    scratch.weights[0] = links.diagonal[graph, agent]
    for entry in range(starts[agent], starts[agent + 1]):
        weight = links.weights[entry]
        if weight != 0.0 or pads:
            sender: Any = np.int64(links.topology.columns[entry]) if weight != 0.0 else agent
            copy_array(get_row(values, count, length), get_row(received, sender * replica_count + replica, length))
            scratch.weights[count], scratch.entries[count] = weight, entry
            count += 1
    if reception.is_target[agent]:
        _apply_attacks(reception, channel, scratch, count, key, pads)
    return count


@jit
def _apply_attacks(
    reception: Reception, channel: Channel, scratch: Scratch, count: int, key: np.uint64, pads: bool
) -> None:
    values, local_value = scratch.values, scratch.values[0]
    copy_array(scratch.benign[0], local_value)
    benign_count = 1
    for row in range(1, count):
        if scratch.weights[row] != 0.0 and not reception.is_attack[scratch.entries[row]]:
            copy_array(scratch.benign[benign_count], values[row])
            benign_count += 1
    attacked_row = 0
    for row in range(1, count):
        if scratch.weights[row] != 0.0 and reception.is_attack[scratch.entries[row]]:
            if attacked_row and reception.has_common_message:
                copy_array(values[row], values[attacked_row])
                continue
            attacked_row = row
            arguments = (values[row], scratch.benign[:benign_count], hash_index(key, 2 * row), channel.status.iteration)
            if channel.status.error_code == 0 and call_closure(reception.attack, arguments) == 0:
                channel.status.error_code = EXCEPTION_RAISED
            for column in range(len(local_value) if pads else 0):
                if not abs(values[row, column]) < np.inf:
                    values[row, column] = local_value[column]


@jit_inline
def _add_link_noise(reception: Reception, scratch: Scratch, count: int, key: np.uint64) -> None:
    for row in range(1, count if reception.deviation else 0):
        if scratch.weights[row] != 0.0:
            values = get_row(scratch.values, row, get_row_length(len(scratch.result)))
            add_noise(values, reception.deviation, hash_index(key, 2 * row + 1), reception.quantiles)


@jit_specialized(_get_length)
def mix_corrupted(
    scratch: Scratch, reception: Reception, channel: Channel, out: np.ndarray, scale: float, term: np.ndarray
) -> None:
    """Mix the true values, then add each attack's difference and one draw for the weighted sum of the links' noise."""
    call_closure(scratch.combine, (out, scale, term))
    links, exchange_key, length = (
        channel.links,
        _get_exchange_key(reception, channel),
        get_row_length(len(scratch.result)),
    )
    starts, weights = links.topology.row_starts[channel.status.graph_index], links.weights
    replica_count, deviation, quantiles = reception.replica_count, reception.deviation, reception.quantiles
    for agent in range(len(starts) - 1):
        if not (deviation or reception.is_target[agent]):
            continue
        squares = 0.0
        for entry in range(starts[agent], starts[agent + 1]):
            squares += weights[entry] ** 2
        for replica in range(replica_count if squares else 0):
            key = _get_row_key(reception, exchange_key, agent, replica)
            out_row = get_row(out, agent * replica_count + replica, length)
            if deviation:
                add_noise(out_row, deviation * np.sqrt(squares), hash_index(key, 1), quantiles)
            if not reception.is_target[agent]:
                continue
            for row in range(1, _collect_values(reception, channel, scratch, agent, replica, key, False)):
                if reception.is_attack[scratch.entries[row]]:
                    sender: Any = np.int64(links.topology.columns[scratch.entries[row]])
                    true_value = get_row(channel.received, sender * replica_count + replica, length)
                    for column in range(length):
                        out_row[column] += scratch.weights[row] * (scratch.values[row, column] - true_value[column])


@jit_specialized(_get_length)
def mix_robustly(
    scratch: Scratch, reception: Reception, channel: Channel, out: np.ndarray, scale: float, term: np.ndarray
) -> None:
    """out = own + gain * (the aggregate - own) + scale * term."""
    receive_values(channel)
    exchange_key, result, status = _get_exchange_key(reception, channel), scratch.result, channel.status
    gain, length = channel.links.gain[0], get_row_length(len(result))
    inverse_gain = 1.0 / gain  # the links' weights include the gain
    for agent in range(len(reception.agents)):
        for replica in range(reception.replica_count):
            key = _get_row_key(reception, exchange_key, agent, replica)
            count = _collect_values(reception, channel, scratch, agent, replica, key, True)
            _add_link_noise(reception, scratch, count, key)
            index, total_weight = agent * reception.replica_count + replica, 0.0
            local_value = get_row(channel.received, index, length)
            for row in range(1, count):
                total_weight += scratch.weights[row]
                scratch.weights[row] *= inverse_gain
            if total_weight == 0.0 or status.error_code:
                copy_array(result, local_value)
            elif call_closure(scratch.combine, (scratch.values[:count], scratch.weights[:count], result)) == 0:
                status.error_code = EXCEPTION_RAISED
            term_row = get_row(term, index, length) if scale != 0.0 else local_value
            sum_products(get_row(out, index, length), ((gain, result), (1.0 - gain, local_value), (scale, term_row)))


@jit
def gather_corrupted(
    scratch: Scratch,
    reception: Reception,
    channel: Channel,
    values: np.ndarray,
    weights: np.ndarray,
    starts: np.ndarray,
) -> None:
    """Like `gather_values`, with the attacks and the noise."""
    receive_values(channel)
    exchange_key, starts[0] = _get_exchange_key(reception, channel), 0
    for row in range(len(starts) - 1):
        agent, replica = row // reception.replica_count, row % reception.replica_count
        key = _get_row_key(reception, exchange_key, agent, replica)
        count = _collect_values(reception, channel, scratch, agent, replica, key, False)
        _add_link_noise(reception, scratch, count, key)
        copy_array(values[starts[row] :], scratch.values[:count])
        copy_array(weights[starts[row] :], scratch.weights[:count])
        starts[row + 1] = starts[row] + count
