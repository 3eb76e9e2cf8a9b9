"""The root builds and partitions the network, and sends each rank its part."""

import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from ..config import limits
from ..config.options import format_flag
from ..config.settings import Settings
from ..engine.compression import get_consensus_gain
from ..engine.problem import Problem
from ..engine.sampler import Block
from ..engine.state import Layout, estimate_memory
from ..errors import InputError
from ..network.local_topology import LocalTopology
from ..parallel.communicator import Communicator
from ..storage.run_directory import NETWORK

if TYPE_CHECKING:
    from ..network.network import Network

_RESULT_BYTES_PER_VALUE = 24.0


@dataclass(frozen=True, eq=False)
class Plan:
    block: Block
    topology: LocalTopology
    layout: Layout
    network: Network | None  # on the root only
    agent_ranks: np.ndarray  # [N], on the root only


def build_plan(
    communicator: Communicator, problem: Problem, settings: Settings, stored_directory: Path | None = None
) -> Plan:
    """Collective. A resumed run reads its network from `stored_directory`, and not from the graph's file."""
    network: Any = None
    splitter: Any = None
    layout, agent_ranks = None, np.empty(0, np.int64)
    with communicator.propagate_errors():
        if communicator.is_root:
            from ..network.fault_analysis import count_max_attackers, find_disconnection
            from ..network.partition import partition_graph
            from ..network.splitter import Splitter

            network = (
                _load_network(stored_directory) if stored_directory else _build_network(communicator, problem, settings)
            )
            settings.validate_rank_count(communicator.size, network.size)
            agent_ranks = partition_graph(network, communicator.size)
            gain = get_consensus_gain(settings.compress, problem.get_dim(network.size)) if settings.compress else None
            _validate_exclusions(problem, settings)
            if disconnection := find_disconnection(settings, network, settings.iterations or limits.ITERATIONS):
                warnings.warn(disconnection, stacklevel=1)
            has_link_faults = bool(settings.link_loss or settings.list_faults())
            splitter = Splitter(network, agent_ranks, has_link_faults, settings.delay > 0, gain)
            layout = Layout(
                network.push_sum,
                network.shuffled,
                max(map(len, splitter.blocks)),
                count_max_attackers(settings, network),
            )
    agents, agent_count, topology, layout = communicator.scatter(
        lambda rank: (splitter.blocks[rank], network.size, splitter.get_local_topology(rank), layout)
    )
    with communicator.propagate_errors():
        _require_memory(communicator, len(agents), topology.halo_row_count, problem.get_dim(agent_count), settings)
    assert layout is not None
    block = Block(communicator, agents, agent_count, settings.replicas, settings.seed)
    return Plan(block, topology, layout, network, agent_ranks)


def _validate_exclusions(problem: Problem, settings: Settings) -> None:
    """Reject the faults under which a problem's own stopping rule could never be met."""
    if problem.default_iterations is not None:
        return
    unsupported = ["dropout", "byzantine", "aggregator"] if problem.has_solution else []
    for name in settings.list_faults():
        if name == "dropout" and not problem.has_solution and settings.iterations is None:
            raise InputError(
                f"under {format_flag(name)}, a departed agent never completes its episodes; "
                f"set {format_flag('iterations')}"
            )
        if name in unsupported:
            raise InputError(
                f"{format_flag(name)} cannot be used with this {problem.name} problem, whose stopping rule and report "
                "need the exact solution of all agents; write the problem as an Agent"
            )


def _require_memory(
    communicator: Communicator, local_count: int, halo_row_count: int, dim: int, settings: Settings
) -> None:
    byte_count = estimate_memory(local_count, halo_row_count, settings.replicas, dim, settings)
    description = f"{local_count:,} agents per rank with d = {dim:,}" + f" and {settings.replicas:,} replicas" * (
        settings.replicas > 1
    )
    result_bytes = 0.0
    if communicator.is_root and communicator.size > 1:  # it gathers the result
        result_bytes = _RESULT_BYTES_PER_VALUE * local_count * communicator.size * settings.replicas * dim
        limits.require_memory(byte_count + result_bytes, description)
    limits.require_memory(
        byte_count + result_bytes / communicator.ranks_on_host, description, communicator.ranks_on_host
    )


def _load_network(directory: Path) -> Network:
    from ..network.network import Network

    try:
        with open(directory / NETWORK, "rb") as file:
            return Network.read_npz(file)
    except Exception as error:
        raise InputError(f"{directory / NETWORK} is missing or damaged ({error}); restore a copy") from None


def _build_network(communicator: Communicator, problem: Problem, settings: Settings) -> Network:
    from ..network.builder import build_network
    from ..network.matching import match_labels

    data_count, flag = problem.agent_count, format_flag("agents")
    if data_count and settings.agents not in (None, data_count):
        raise InputError(f"{flag} is {settings.agents}, but the problem has data for {data_count}; omit {flag}")
    given_count = settings.agents or data_count
    size = given_count or (communicator.size if communicator.launched else problem.default_agent_count)
    # This rejects an oversized run before its graph is built.
    _require_memory(
        communicator, -(-size // communicator.size) if given_count else 1, 0, problem.get_dim(size), settings
    )
    network = build_network(settings, size)
    if data_count and network.size != data_count:
        raise InputError(
            f"the graph ({network.name}) has {network.size} agents, but the problem has data for {data_count}"
        )
    return match_labels(network, problem.labels) if problem.labels else network
