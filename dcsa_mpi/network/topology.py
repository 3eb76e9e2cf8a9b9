"""Communication graphs without weights, and the numbering of their agents."""

import dataclasses
from collections.abc import Collection, Hashable, Sequence
from numbers import Integral
from typing import Any, Literal

import numpy as np

from ..config import limits
from ..config.options import format_flag
from ..errors import InputError
from ..readers.labels import Label, index_edges, sort_labels
from .sparse_matrix import SparseMatrix, sort_distinct

# "generated": a built-in graph. "index": a user's graph without labels, such as a plain matrix.
type LabelKind = Literal["generated", "index", "identifier"]


@dataclasses.dataclass(frozen=True, eq=False)
class Topology:
    labels: list[Label]
    graphs: list[SparseMatrix]  # 1 at [i, j] if agent i receives from agent j; used cyclically
    directed: bool = False
    shuffled: bool = False
    name: str = ""
    label_kind: LabelKind = "generated"
    node_ids: list[Label] | None = None


def build_adjacency(size: int, endpoints: Any, directed: bool = False) -> SparseMatrix:
    """Build the adjacency matrix of `endpoints`, (senders, receivers), without self-loops or parallel edges."""
    senders, receivers = (np.asarray(agents, np.int64) for agents in endpoints)
    keys = receivers * size + senders
    keys = keys if directed else np.concatenate([keys, senders * size + receivers])
    keys = sort_distinct(keys[keys % (size + 1) != 0])
    return SparseMatrix(size, keys // size, keys % size, np.ones(len(keys)))


def label_components(graph: SparseMatrix, directed: bool = False) -> np.ndarray:
    """Return a number for each agent that is equal within a connected component, strongly connected if `directed`."""
    if directed:
        from scipy.sparse.csgraph import connected_components

        return connected_components(graph.to_scipy(), connection="strong")[1]
    parents, u, v = np.arange(graph.size), graph.rows, graph.columns
    while (crossing := u > v).any():  # union-find, on all edges at once
        np.minimum.at(parents, u[crossing], v[crossing])
        while (parents != (grandparents := parents[parents])).any():
            parents = grandparents
        u, v = parents[u[crossing]], parents[v[crossing]]
        u, v = np.maximum(u, v), np.minimum(u, v)
    return parents


def validate_graph_size(agent_count: int, edge_count: float, bytes_per_edge: int = 300) -> None:
    if agent_count > limits.AGENTS or edge_count > limits.EDGES:
        raise InputError(
            f"the graph would have {agent_count:,} agents and about {edge_count:,.0f} edges; "
            f"the limits are {limits.AGENTS:,} and {limits.EDGES:,}"
        )
    limits.require_memory(bytes_per_edge * (edge_count + agent_count), f"a graph with {edge_count:,.0f} edges")


def to_sparse_matrix(values: Any, source: str) -> SparseMatrix:
    """Copy a user's dense or sparse square matrix of finite, non-negative numbers."""
    is_sparse = hasattr(values, "tocoo")
    try:
        if np.iscomplexobj(values):
            raise TypeError
        array: Any = values.tocoo() if is_sparse else np.asarray(values, np.float64)
    except ValueError, TypeError:
        raise InputError(f"{source} must be a square matrix of real numbers") from None
    if array.ndim != 2 or array.shape[0] != array.shape[1] or not array.shape[0]:
        raise InputError(f"{source} must be a square matrix, but has shape {array.shape}")
    rows, columns = array.coords if is_sparse else array.nonzero()
    validate_graph_size(array.shape[0], len(rows) / 2)
    matrix = SparseMatrix.from_entries(array.shape[0], rows, columns, array.data if is_sparse else array[rows, columns])
    if (invalid := np.flatnonzero(~(np.isfinite(matrix.values) & (matrix.values > 0)))).size:
        row, column, value = matrix.rows[invalid[0]], matrix.columns[invalid[0]], matrix.values[invalid[0]]
        raise InputError(f"{source}: row {row} has {value} in column {column}, counting from 0; entries must be >= 0")
    return matrix


def _to_stored_labels(nodes: Sequence[Any]) -> list[Label]:
    """Convert the nodes to all integers or all text."""
    if all(isinstance(node, Integral) and abs(int(node)) < 2**63 for node in nodes):
        return list(map(int, nodes))
    labels = list(map(str, nodes))
    return list(labels if len(set(labels)) == len(labels) else map(repr, nodes))  # 1 and "1" remain distinct


def build_from_edges(nodes: Collection[Hashable], edges: np.ndarray, directed: bool, name: str) -> Topology:
    """Number the nodes in sorted order. `edges` has the senders' and the receivers' indices into `nodes`."""
    if not (labels := sort_labels(nodes)):
        raise InputError(f"{name} has no agents")
    validate_graph_size(len(labels), edges.shape[1])
    agent_of = {label: agent for agent, label in enumerate(labels)}
    graph = build_adjacency(len(labels), np.fromiter(map(agent_of.__getitem__, nodes), np.int64)[edges], directed)
    return Topology(_to_stored_labels(labels), [graph], directed, name=name, label_kind="identifier")


def build_from_networkx(graph: Any) -> Topology:
    edges = index_edges(graph.nodes, graph.edges())
    topology = build_from_edges(graph.nodes, edges, graph.is_directed(), f"networkx {type(graph).__name__}")
    has_default_labels = topology.labels == list(range(len(graph)))
    return dataclasses.replace(topology, label_kind="index") if has_default_labels else topology


def build_from_matrix(matrix: SparseMatrix, labels: list[Label] | None, directed: bool, name: str) -> Topology:
    """A non-zero entry at [i, j] means that agent i receives from agent j."""
    graph = build_adjacency(matrix.size, (matrix.columns, matrix.rows), directed)
    label_kind: LabelKind = "identifier" if labels else "index"
    return Topology(labels or list(range(matrix.size)), [graph], directed, name=name, label_kind=label_kind)


def build_from_adjacency(values: Any, labels: list[Label] | None, directed: bool, name: str) -> Topology:
    """Read a user's adjacency matrix, in which a non-zero entry at [u, v] means that u sends to v."""
    sent = to_sparse_matrix(values, name).off_diagonal()
    received = sent.transpose()
    topology = build_from_matrix(received, labels, directed, name)
    is_triangular = (sent.rows < sent.columns).all() or (sent.rows > sent.columns).all()
    if not directed and not is_triangular and (entry := sent.find_extra_entry(received)):
        sender, receiver = (topology.labels[agent] for agent in entry)
        raise InputError(
            f"{name}: row {sender} has an edge to {receiver}, but row {receiver} has none to {sender}. Add it, or set "
            f"{format_flag('directed')} so that each row sends to its columns"
        )
    return topology


def load_topology(path: str, directed: bool) -> Topology:
    """Read a graph file. `directed` applies if the file does not specify it."""
    from ..readers.graphs import read_graph
    from ..readers.matrices import Matrix

    graph = read_graph(path, directed)
    if isinstance(graph, Matrix):
        return build_from_adjacency(graph.values, graph.labels, directed, path)
    topology = build_from_edges(graph.nodes, graph.edges, bool(graph.directed), path)
    node_ids = [graph.node_ids[label] for label in topology.labels] if graph.node_ids else None
    return dataclasses.replace(topology, node_ids=node_ids)


def concatenate_topologies(parts: Sequence[Topology]) -> Topology:
    """Return the sequence of all the parts' graphs, on the union of their agents, matched by label."""
    convert: Any = str if any(isinstance(part.labels[0], str) for part in parts) else int
    labels = sort_labels(convert(label) for part in parts for label in part.labels)
    agent_of = {label: agent for agent, label in enumerate(labels)}
    graphs = []
    for part in parts:
        agents = np.array([agent_of[convert(label)] for label in part.labels])
        graphs += [build_adjacency(len(labels), (agents[g.columns], agents[g.rows]), True) for g in part.graphs]
    kinds: list[LabelKind] = ["identifier", "index", "generated"]
    label_kind = min((part.label_kind for part in parts), key=kinds.index)
    directed = any(part.directed for part in parts)
    return Topology(labels, graphs, directed, name=f"{len(graphs)} graphs in turn", label_kind=label_kind)
