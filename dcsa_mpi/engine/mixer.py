"""Creates and owns the channels of one rank."""

from typing import TYPE_CHECKING, Any

import numpy as np

from ..compilation.closures import Closure, bind_function
from ..compilation.intrinsics import call_closure
from ..config.settings import Settings
from ..errors import DcsaError, InputError
from ..parallel.communicator import Message
from .aligned_arrays import create_aligned_zeros
from .channel import Channel, gather_values, mix_values, send_values, wait_for_delayed_messages
from .channel_pool import GATHER, SEND, ChannelPool, finish_exchange, gather_array, mix_array, start_exchange
from .compression import create_codec, decode_packets, get_encoder
from .exchange import build_messages
from .links import Links
from .mixing import bind_mixing
from .sampler import Block
from .status import EXCHANGE_MISMATCHED

if TYPE_CHECKING:
    from .faults.reception import Reception

_MAX_CHANNELS = 1000
_END_OF_CHUNK = -1
_VECTOR = np.empty(0)
_MIX_ARGUMENTS = (_VECTOR, 0.0, _VECTOR)
_GATHER_ARGUMENTS = (np.empty((0, 0)), _VECTOR, np.empty(0, np.int64))


class Mixer:
    """A rule gets a new channel whenever it starts an exchange and no idle channel has that width."""

    def __init__(
        self,
        block: Block,
        links: Links,
        status: Any,
        settings: Settings,
        is_user_rule: bool,
        reception: Reception | None,
    ) -> None:
        """The messages of a user's rule have headers, since its calls may differ between ranks."""
        self._block, self._links, self._status, self._settings = block, links, status, settings
        self._is_user_rule, self._reception = is_user_rule, reception
        self._closures: list[Closure] = []
        self._delay_closures: list[Closure] = []
        self.channels: list[Channel] = []
        self.table = np.zeros((_MAX_CHANNELS + 1, GATHER + 1), np.int64)
        topology = links.topology
        endpoints = sorted(
            set(zip(topology.message_peers.tolist(), topology.message_is_outgoing.tolist(), strict=True))
        )
        self._end_markers = np.zeros(len(endpoints) if is_user_rule else 0, np.int64)
        self._end_messages = [
            Message(*endpoint, np.array([self._end_markers[index:].ctypes.data]), np.array([8]))
            for index, endpoint in enumerate(endpoints[: len(self._end_markers)])
        ]

    def create_context_closures(self) -> list[Closure]:
        pool = ChannelPool(self.table, self._status, bind_function(self.add_channel, call_like=(0,)))
        closures = [
            bind_function(start_exchange, pool, call_like=(_VECTOR,)),
            bind_function(finish_exchange, pool, call_like=(0, _VECTOR, 0.0, _VECTOR)),
        ]
        if self._is_user_rule:
            closures.append(bind_function(mix_array, pool, call_like=(_VECTOR, _VECTOR)))
            closures.append(bind_function(gather_array, pool, call_like=(_VECTOR, *_GATHER_ARGUMENTS)))
        return closures

    def create_channel(self, size: int) -> Channel:
        """A channel for arrays with `size` local elements. Not collective."""
        block, topology, settings = self._block, self._links.topology, self._settings
        width = size // len(block.agents)
        sent = received = transmitted = create_aligned_zeros(
            settings.delay + 1, len(block.agents) + topology.halo_row_count, width
        )
        encode = decode = 0
        if settings.compress:
            codec = create_codec(settings.compress, sent.shape[1] * block.replicas, width // block.replicas)
            received, transmitted = codec.public.reshape(sent.shape), codec.numbers.reshape(*sent.shape[:2], -1)
            encode = bind_function(get_encoder(codec), codec, sent.reshape(codec.public.shape)[: block.rows])
            decode = bind_function(decode_packets, codec)
        headers = np.zeros(len(topology.message_peers) + 1 if self._is_user_rule else 0, np.int64)
        messages = [
            message
            for buffer in transmitted
            for message in build_messages(topology, buffer, headers if self._is_user_rule else None)
        ]
        requests = block.communicator.create_requests(messages)
        message_bytes = transmitted[0, 0].nbytes
        mix = bind_mixing(self._links, self._status, width)
        return Channel(self._links, self._status, requests, sent, received, encode, decode, message_bytes, headers, mix)

    def add_channel(self, size: int) -> None:
        """Create a channel, and add it to the pool that a rule's context uses."""
        if len(self.channels) == _MAX_CHANNELS:
            raise InputError(f"a step may mix arrays of at most {_MAX_CHANNELS} different row lengths")
        channel, settings = self.create_channel(size), self._settings
        mix, gather = bind_function(mix_values, channel, call_like=_MIX_ARGUMENTS), (gather_values, channel)
        if reception := self._reception:
            from .faults.reception import create_scratch, gather_corrupted, mix_corrupted, mix_robustly

            bound = (create_scratch(reception, channel.sent.shape[2], mix, settings), reception, channel)
            mix = bind_function(
                mix_robustly if reception.is_robust else mix_corrupted, *bound, call_like=_MIX_ARGUMENTS
            )
            gather = (gather_corrupted, *bound)  # type: ignore[assignment]
        closures = [
            bind_function(send_values, channel, call_like=(_VECTOR,)),
            mix,
        ]
        if self._is_user_rule:
            closures.append(bind_function(*gather, call_like=_GATHER_ARGUMENTS))
        if settings.delay:
            self._delay_closures.append(bind_function(wait_for_delayed_messages, channel))
        self.table[len(self.channels), : SEND + len(closures)] = (size, False, *closures)
        self.channels.append(channel)
        self._closures += closures

    def exchange_halo(self, iteration: int) -> None:
        """Fetch what the remote neighbours sent before `iteration`. Collective."""
        communicator, topology = self._block.communicator, self._links.topology
        for channel in self.channels:
            if channel.received is not channel.sent:
                communicator.exchange_messages(build_messages(topology, channel.received[0]))
            for age in range(1, len(channel.sent)):
                communicator.exchange_messages(
                    build_messages(topology, channel.sent[(iteration - age) % len(channel.sent)])
                )

    def finish_chunk(self) -> None:
        """Await delayed messages. For a user's rule, verify that no neighbouring rank expects or sends more."""
        for closure in self._delay_closures:
            call_closure(closure, ())
        if self._end_messages:
            self._end_markers[:] = _END_OF_CHUNK
            try:
                self._block.communicator.exchange_messages(self._end_messages)
            except DcsaError:
                raise
            except RuntimeError:  # MPI's error for a message that is longer than the marker
                self._status["error_code"] = EXCHANGE_MISMATCHED
