"""Builds a validated network from the `graph` and `weights` settings."""

import dataclasses
import os
import zipfile
from typing import Any

import numpy as np

from ..config import limits
from ..config.options import format_flag, make_choice_parser
from ..config.settings import Settings
from ..errors import InputError
from ..readers.labels import find_label_indices
from . import families, weights
from .compatibility import validate_combination
from .matching import describe_mismatch
from .network import Network
from .sparse_matrix import SparseMatrix
from .topology import (
    Topology,
    build_from_adjacency,
    build_from_matrix,
    build_from_networkx,
    concatenate_topologies,
    label_components,
    load_topology,
    to_sparse_matrix,
)


def build_network(settings: Settings, size: int) -> Network:
    """Build the network of a run.

    Args:
        settings: Provides `graph`, `weights`, `directed`, `agents`, `seed` and the variants.
        size: The number of agents, if the graph does not determine it.

    Raises:
        InputError: The graph is malformed or disconnected, or the weights violate Assumption 4.

    Example:
        >>> build_network(Settings(graph="line"), 2).weights[0].to_dense().tolist()
        [[0.5, 0.5], [0.5, 0.5]]
    """
    if isinstance(settings.graph, str) and _is_stored_network(settings.graph):
        with open(settings.graph, "rb") as file:
            network = Network.read_npz(file)
    else:
        is_rule = settings.weights is None or (isinstance(settings.weights, str) and not _is_file(settings.weights))
        topology, matrices = (_apply_weight_rule if is_rule else _apply_weight_matrix)(settings, size)
        network = Network(
            topology.labels,
            matrices,
            topology.directed,
            topology.shuffled,
            topology.name,
            topology.label_kind,
            topology.node_ids,
        )
    if settings.agents is not None:
        _validate_agent_count(network, settings.agents)
    validate_combination(settings, network)
    if settings.centralized or settings.no_communication:
        return dataclasses.replace(network, weights=[], push_sum=False, shuffled=False)
    return network


def _is_stored_network(path: str) -> bool:
    if not (path.endswith(".npz") and zipfile.is_zipfile(path)):
        return False
    with np.load(path) as stored:
        return "push_sum" in stored


def _is_file(text: str) -> bool:
    return os.path.isabs(text) or (os.path.isfile(text) and text not in (*families.NAMES, *weights.RULES))


def _build_topology(graph: Any, size: int, settings: Settings) -> Topology:
    if isinstance(graph, list | tuple) and graph:
        parts = [_build_topology(part, size, settings) for part in graph]
        return parts[0] if len(parts) == 1 else concatenate_topologies(parts)
    if hasattr(graph, "is_directed"):
        return build_from_networkx(graph)
    if isinstance(graph, np.ndarray) or hasattr(graph, "tocoo"):
        return build_from_adjacency(graph, None, settings.directed, "the adjacency matrix")
    if not isinstance(graph, str):
        raise InputError(
            "the graph must be a networkx graph, a NumPy or SciPy adjacency matrix, a name, a path or a list of these, "
            f"got {type(graph).__name__}; convert edges with networkx.from_edgelist or from_pandas_edgelist"
        )
    if _is_file(graph):
        return load_topology(graph, settings.directed)
    if graph.lower().startswith("gossip:"):
        return families.build_gossip(_build_topology(graph.partition(":")[2], size, settings), settings.seed)
    if settings.directed:
        raise InputError(
            f"{format_flag('directed')} applies to a file, but {graph!r} is a built-in graph; try directed-ring"
        )
    return families.build_named_graph(graph, size, settings.seed)


def _apply_weight_rule(settings: Settings, size: int) -> tuple[Topology, list[SparseMatrix]]:
    rule = make_choice_parser("weight rule", *weights.RULES)(settings.weights or "lazy-metropolis")
    topology = _build_topology("line" if settings.graph is None else settings.graph, size, settings)
    _validate_connectivity(topology)
    if topology.directed:
        if settings.weights is not None:
            raise InputError(f"{rule} weights need an undirected graph; omit {format_flag('weights')} to use push-sum")
        return topology, list(map(weights.build_push_sum_weights, topology.graphs))
    if rule == "best-constant" and len(topology.graphs) > 1:
        raise InputError("best-constant weights are defined for one connected graph, not for a changing one")
    return topology, [weights.build_weights(rule, graph) for graph in topology.graphs]


def _apply_weight_matrix(settings: Settings, size: int) -> tuple[Topology, list[SparseMatrix]]:
    source, values, labels = "the weight matrix", settings.weights, None
    if isinstance(values, str):
        from ..readers.matrices import read_weight_matrix

        source, (values, labels) = values, read_weight_matrix(values)
    matrix = to_sparse_matrix(values, source)
    if settings.graph is None:
        topology = build_from_matrix(matrix, labels, settings.directed, source)
    else:
        topology = _build_topology(settings.graph, settings.agents or matrix.size, settings)
    if len(topology.graphs) > 1:
        raise InputError("one weight matrix cannot apply to a changing graph; give a weight rule")
    if matrix.size != len(topology.labels):
        raise InputError(f"{source} is {matrix.size} x {matrix.size}, but the graph has {len(topology.labels)} agents")
    if labels:
        order = find_label_indices(labels, topology.labels) or find_label_indices(labels, topology.node_ids or [])
        if order is None:
            raise InputError(f"{source} does not match the graph; {describe_mismatch(topology.labels, labels, source)}")
        matrix = matrix.permute_agents(order)
    matrix = weights.validate_weights(matrix, topology, source)
    _validate_connectivity(topology)
    return topology, [matrix]


def _validate_connectivity(topology: Topology) -> None:
    size, graph_count = len(topology.labels), len(topology.graphs)
    if size * graph_count > limits.GRAPH_LIST_ROWS:
        raise InputError(
            f"{graph_count:,} graphs of {size:,} agents exceed the limit of {limits.GRAPH_LIST_ROWS:,} for the product"
        )
    components = label_components(SparseMatrix.from_sum(size, topology.graphs), topology.directed)
    if (is_separate := components != components[0]).any():
        first, other = topology.labels[0], topology.labels[int(np.argmax(is_separate))]
        description = "the union of the graphs" if graph_count > 1 else f"the graph ({topology.name})"
        defect = "not strongly connected" if topology.directed else "disconnected"
        hint = ", or if the file has a header, name its columns source and target" * os.path.isfile(topology.name)
        raise InputError(
            f"{description} is {defect}: it has {len(np.unique(components))} components, and agents {first!r} and "
            f"{other!r} are in different ones, so consensus is impossible; add edges{hint}"
        )


def _validate_agent_count(network: Network, expected: int) -> None:
    flag = format_flag("agents")
    counts = f"{flag} is {expected}, but the graph ({network.name}) has {network.size}"
    if expected < network.size:
        raise InputError(f"{counts}; omit {flag}")
    if expected > network.size:
        labels, indices = set(network.labels), set(range(expected))
        missing = min(indices - labels) if labels <= indices else network.size
        raise InputError(f"{counts}, so agent {missing} would have no neighbours; give it an edge, or omit {flag}")
