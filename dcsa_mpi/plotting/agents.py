"""The graph, with each agent coloured by its error."""

import numpy as np
from matplotlib.collections import LineCollection
from matplotlib.colors import LogNorm, Normalize
from scipy import sparse

from ..network.network import Network
from ..storage import run_directory
from ..storage.record import Record
from .style import COLOURS, Figure, apply_style, escape_text

_MAX_NODE_COUNT, _MAX_LABEL_COUNT, _MAX_EDGE_COUNT = 400, 60, 5000


def _compute_layout(adjacency: sparse.csr_array) -> np.ndarray:
    import networkx as nx

    graph = nx.from_scipy_sparse_array(sparse.csr_array((adjacency + adjacency.T) > 0).astype(float))
    is_path_or_cycle = max(degree for _, degree in graph.degree) <= 2  # labels would overlap on a straight line
    if is_path_or_cycle:
        start = min(graph, key=graph.degree)
        positions = nx.circular_layout(
            [*nx.dfs_preorder_nodes(graph, start), *(set(graph) - nx.node_connected_component(graph, start))]
        )
    else:
        positions = nx.kamada_kawai_layout(graph) if len(graph) <= 100 else nx.spring_layout(graph, seed=0)
    return np.array([positions[agent] for agent in range(len(graph))])


def plot_agent_errors(record: Record) -> Figure | None:
    """Return None for a run without a finite result."""
    arrays = record.arrays
    if record.path is None or "theta" not in arrays or record.description["status"] == "diverged":
        return None
    has_theta_star = "theta_star" in arrays
    errors = np.sum((arrays["theta"] - arrays["theta_star" if has_theta_star else "theta_mean"]) ** 2, axis=1)
    is_counted = arrays.get("is_counted", np.ones(len(errors), bool))
    errors = np.ma.masked_where(~is_counted, errors)
    quantity = "squared distance from " + ("theta_star" if has_theta_star else "theta_mean")
    with apply_style():
        figure = Figure(figsize=(7.5, 6))
        figure.subplots_adjust(0.12, 0.09, 0.94, 0.95)  # an automatic layout draws everything twice
        axes = figure.add_subplot()
        if len(errors) > _MAX_NODE_COUNT:
            axes.plot(errors, ".", color=COLOURS[0], markersize=2, rasterized=True)
            axes.set(xlabel="agent", ylabel=quantity)
            return figure
        figure.subplots_adjust(left=0.02)
        with open(record.path / run_directory.NETWORK, "rb") as file:
            network = Network.read_npz(file)
        adjacency = network.links.to_scipy()
        positions, edges = _compute_layout(adjacency), np.column_stack(sparse.triu(adjacency + adjacency.T).nonzero())
        axes.add_collection(
            LineCollection(list(positions[edges[:_MAX_EDGE_COUNT]]), colors="#bbbbbb", linewidths=0.8, zorder=1)
        )
        is_log_scale = errors.min() > 0 and errors.max() > 30 * errors.min()
        nodes = axes.scatter(
            positions[is_counted, 0],
            positions[is_counted, 1],
            s=min(250, 7000 / len(errors)),
            c=errors.compressed(),
            norm=LogNorm() if is_log_scale else Normalize(),
        )
        if not is_counted.all():
            axes.scatter(*positions[~is_counted].T, color="#555555", marker="x", label="Byzantine or departed")
            figure.legend(loc="lower center")
        figure.colorbar(nodes, label=quantity, shrink=0.8)
        for position, label in zip(positions, network.labels if len(errors) <= _MAX_LABEL_COUNT else (), strict=False):
            axes.annotate(escape_text(label), position, xytext=(0, 9), textcoords="offset points", ha="center", size=7)
        axes.set(aspect="equal")
        axes.margins(0.15)
        axes.set_axis_off()
    return figure
