"""Splits a network into the local topology of each rank."""

from collections import defaultdict
from typing import Any

import numpy as np

from .local_topology import LocalTopology
from .network import Network
from .sparse_matrix import SparseMatrix, sort_distinct

_MIN_UNIFORM_SIZE = 6


def _group_indices(keys: np.ndarray, key_count: int) -> list[np.ndarray]:
    """For each key below `key_count`, the ascending indices at which it occurs."""
    order = np.argsort(keys, kind="stable")
    return np.split(order, np.searchsorted(keys[order], np.arange(1, key_count)))


class _Graph:
    """One W_k as a list of links, sorted by receiver and then sender, and grouped by the ranks at their ends."""

    def __init__(self, matrix: SparseMatrix, owners: np.ndarray, gain: float | None, is_synchronous: bool) -> None:
        self.diagonal, links, size = matrix.diagonal(), matrix.off_diagonal(), matrix.size
        is_complete = size >= _MIN_UNIFORM_SIZE and links.nnz == size * (size - 1)
        self.has_uniform_weights = is_synchronous and is_complete and np.ptp(links.values) == 0
        if self.has_uniform_weights:
            # With the agent itself among its neighbours, every row of a complete graph has the same sum.
            self.diagonal = self.diagonal - links.values[0]
            links = _add_self_links(links, links.values, np.full(size, links.values[0]))
        elif gain is not None:
            # Under compression an agent keeps its whole iterate, and adds gain * (W - I) times the public copies.
            links = _add_self_links(links, gain * links.values, gain * (self.diagonal - 1.0))
            self.diagonal = np.ones(size)
        self.receivers, self.senders, self.weights = links.rows, links.columns, links.values
        rank_count = int(owners.max()) + 1
        self.incoming = _group_indices(owners[self.receivers], rank_count)
        self.outgoing = _group_indices(owners[self.senders], rank_count)


def _add_self_links(links: SparseMatrix, weights: np.ndarray, self_weights: np.ndarray) -> SparseMatrix:
    agents = np.arange(links.size)
    rows, columns = np.concatenate([links.rows, agents]), np.concatenate([links.columns, agents])
    return SparseMatrix.from_entries(links.size, rows, columns, np.concatenate([weights, self_weights]))


class Splitter:
    """Computes one rank's local topology at a time, at a cost proportional to its size."""

    def __init__(self, network: Network, owners: np.ndarray, lossy: bool, delayed: bool, gain: float | None) -> None:
        """`owners` has each agent's rank. `gain` is the consensus gain of a run with compression."""
        self._owners, self._lossy = owners, lossy
        self.blocks = _group_indices(owners, int(owners.max()) + 1)
        self._rows = np.empty(network.size, np.int64)  # each agent's row on its own rank
        for block in self.blocks:
            self._rows[block] = np.arange(len(block))
        agents = np.arange(network.size)
        identity = SparseMatrix.from_entries(network.size, agents, agents, np.ones(network.size))
        is_synchronous = not (lossy or delayed) and gain is None  # every agent receives the current values
        self._graphs = [_Graph(matrix, owners, gain, is_synchronous) for matrix in (*network.weights, identity)]

    def get_local_topology(self, rank: int) -> LocalTopology:
        parts: dict[str, list[Any]] = defaultdict(list)
        halo_row_count = max([self._append_graph(parts, graph, rank) for graph in self._graphs])

        def concatenate_parts(name: str, dtype: type = np.int64) -> np.ndarray:
            return np.concatenate([np.empty(0, dtype), *parts[name]]).astype(dtype)

        def get_offsets(name: str) -> np.ndarray:
            return np.cumsum([0, *map(len, parts[name])], dtype=np.int64)

        return LocalTopology(
            halo_row_count=halo_row_count,
            diagonal=np.array(parts["diagonal"]),
            row_starts=(np.array(parts["row_starts"]) + get_offsets("weights")[:-1, None]).astype(np.uint32),
            columns=concatenate_parts("columns", np.uint32),
            weights=concatenate_parts("weights", np.float64),
            has_uniform_weights=np.array([graph.has_uniform_weights for graph in self._graphs]),
            send_counts=np.array(parts["send_counts"], np.int64),
            message_starts=get_offsets("message_peers"),
            message_peers=concatenate_parts("message_peers"),
            message_is_outgoing=concatenate_parts("message_is_outgoing", np.bool_),
            message_row_starts=get_offsets("message_rows"),
            message_rows=concatenate_parts("message_rows"),
            link_starts=get_offsets("link_ids"),
            link_ids=concatenate_parts("link_ids"),
            link_weights=concatenate_parts("link_weights", np.float64),
            link_entries=(concatenate_parts("link_entries") % (get_offsets("weights")[-1] + 1)).astype(np.uint32),
            link_senders=concatenate_parts("link_senders", np.uint32),
            link_messages=concatenate_parts("link_messages"),
        )

    def _append_graph(self, parts: dict[str, list[Any]], graph: _Graph, rank: int) -> int:
        """Append the graph's arrays to `parts`, and return the number of halo rows that it fills."""
        owners, rows, agents, size = self._owners, self._rows, self.blocks[rank], len(self._owners)
        incoming, outgoing = graph.incoming[rank], graph.outgoing[rank]
        first_entry, first_message = sum(map(len, parts["weights"])), sum(map(len, parts["message_peers"]))

        # Both ends sort a message's agents by (rank, agent), so it needs no index.
        senders, receiver_ranks = graph.senders[incoming], owners[graph.receivers[outgoing]]
        is_remote, keys = owners[senders] != rank, owners[senders] * size + senders
        received = sort_distinct(keys[is_remote])
        sent = sort_distinct((receiver_ranks * size + graph.senders[outgoing])[receiver_ranks != rank])
        sources, source_starts = np.unique(received // size, return_index=True)
        targets, target_starts = np.unique(sent // size, return_index=True)
        parts["message_peers"].append(np.concatenate([sources, targets]))
        parts["message_is_outgoing"].append(np.arange(len(sources) + len(targets)) >= len(sources))
        parts["message_rows"] += np.split(len(agents) + np.arange(len(received)), source_starts)[1:]
        parts["message_rows"] += np.split(rows[sent % size], target_starts)[1:]

        parts["diagonal"].append(graph.diagonal[agents])
        parts["row_starts"].append(np.searchsorted(rows[graph.receivers[incoming]], np.arange(len(agents) + 1)))
        parts["columns"].append(np.where(is_remote, len(agents) + np.searchsorted(received, keys), rows[senders]))
        parts["weights"].append(graph.weights[incoming])
        parts["send_counts"].append(np.count_nonzero(graph.senders[outgoing] != graph.receivers[outgoing]))

        links = sort_distinct(np.append(incoming, outgoing)) if self._lossy else incoming[:0]
        start, end = graph.senders[links], graph.receivers[links]
        sends, receives = owners[start] == rank, owners[end] == rank
        message = np.where(
            sends, len(sources) + np.searchsorted(targets, owners[end]), np.searchsorted(sources, owners[start])
        )
        parts["link_ids"].append(np.minimum(start, end) * size + np.maximum(start, end))
        parts["link_weights"].append(graph.weights[links])
        parts["link_entries"].append(np.where(receives, first_entry + np.searchsorted(incoming, links), -1))
        parts["link_senders"].append(np.where(sends, rows[start], len(agents)))
        parts["link_messages"].append(np.where(sends & receives, -1, first_message + message))
        return len(received)
