"""The built-in graphs. Arguments follow the name after colons, as in `small-world:6:0.2`."""

import dataclasses
import functools
import inspect
import math
import random
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.random import Generator

from ..config import limits
from ..config.options import make_integer_parser, parse_fraction, parse_positive
from ..errors import InputError, make_unknown_name_error
from ..random_streams import Purpose, make_generator
from .sparse_matrix import SparseMatrix
from .topology import Topology, build_adjacency, label_components, validate_graph_size

_MAX_ATTEMPTS = 20
_MIN_MATCHINGS = 32
_NETWORKX_BYTES_PER_EDGE = 700
_NETWORKX_MAX_REGULAR_SIZE = 100_000


def _generate_with_networkx(size: int, edge_count: float, generate: Callable[[Any], Any]) -> SparseMatrix:
    validate_graph_size(size, edge_count, _NETWORKX_BYTES_PER_EDGE)
    import networkx  # slow to import, and only some random graphs need it

    return build_adjacency(size, np.array(list(generate(networkx).edges), np.int64).reshape(-1, 2).T)


def _build_circulant(size: int, distances: list[int], directed: bool = False) -> SparseMatrix:
    validate_graph_size(size, size * len(distances))
    senders = np.tile(np.arange(size), len(distances))
    return build_adjacency(size, (senders, (senders + np.repeat(np.array(distances, int), size)) % size), directed)


def _list_powers_of_two(size: int) -> list[int]:
    return [2**power for power in range((size - 1).bit_length())]


def _build_complete(size: int, rng: Generator) -> SparseMatrix:
    validate_graph_size(size, size * (size - 1) / 2)
    return build_adjacency(size, np.triu_indices(size, 1))


def _build_lattice(periodic: bool, size: int, rng: Generator, rows: str | None = None) -> SparseMatrix:
    default_row_count = max(count for count in range(1, math.isqrt(size) + 1) if size % count == 0)
    row_count = make_integer_parser(1, size)(rows or default_row_count)
    if size % row_count:
        raise ValueError(f"a number of rows that divides the {size} agents")
    agents = np.arange(size).reshape(row_count, -1)
    senders = np.tile(agents.ravel(), 2)
    receivers = np.concatenate([np.roll(agents, -1, axis).ravel() for axis in (0, 1)])
    is_edge = (senders < receivers) | periodic
    return build_adjacency(size, (senders[is_edge], receivers[is_edge]))


def _build_hypercube(size: int, rng: Generator) -> SparseMatrix:
    if size & (size - 1):
        raise InputError(f"a hypercube needs a power of two agents, such as {1 << size.bit_length()}, not {size}")
    validate_graph_size(size, size * math.log2(size) / 2)
    senders = np.arange(size).repeat(size.bit_length() - 1)
    return build_adjacency(size, (senders, senders ^ np.tile(np.array(_list_powers_of_two(size), int), size)))


def _draw_seed(rng: Generator) -> int:
    return int(rng.integers(2**63))


def _sample_large_regular(size: int, degree: int, rng: Generator) -> SparseMatrix:
    """Pair the half-edges at random. Redraw self-loops and parallel edges together with as many random edges."""
    validate_graph_size(size, size * degree / 2)
    pairs = rng.permutation(np.arange(size).repeat(degree)).reshape(-1, 2)
    while True:
        keys = np.minimum(*pairs.T) * size + np.maximum(*pairs.T)
        sorted_keys = np.sort(keys)
        duplicate_keys = sorted_keys[1:][np.diff(sorted_keys) == 0]
        invalid = np.flatnonzero((pairs[:, 0] == pairs[:, 1]) | np.isin(keys, duplicate_keys))
        if not len(invalid):
            return build_adjacency(size, pairs.T)
        redrawn = np.union1d(invalid, rng.integers(len(pairs), size=4 * len(invalid)))
        pairs[redrawn] = rng.permutation(pairs[redrawn].ravel()).reshape(-1, 2)


def _build_random_regular(size: int, rng: Generator, argument: str | None = None) -> SparseMatrix:
    degree = make_integer_parser(1, max(1, size - 1))(argument) if argument else min(4, size - 1)
    if size * degree % 2:
        raise ValueError(f"even, since the number of agents, {size}, is odd")
    if size > _NETWORKX_MAX_REGULAR_SIZE:
        return _sample_large_regular(size, degree, rng)
    seed = _draw_seed(rng)
    if 2 * degree < size:
        return _generate_with_networkx(size, size * degree / 2, lambda nx: nx.random_regular_graph(degree, size, seed))
    # The generator is slow for dense graphs, whose complements are sparse.
    return _generate_with_networkx(
        size, size**2 / 2, lambda nx: nx.complement(nx.random_regular_graph(size - 1 - degree, size, seed))
    )


def _make_python_generator(rng: Generator) -> np.random.RandomState:
    """Return the uniform draws that networkx would make, so that a seed selects the same graph as it does there."""
    *key, position = random.Random(_draw_seed(rng)).getstate()[1]
    generator = np.random.RandomState()
    generator.set_state(("MT19937", np.array(key, np.uint32), position, 0, 0.0))
    return generator


def _build_erdos_renyi(size: int, rng: Generator, argument: str | None = None) -> SparseMatrix:
    """The gaps between the edges, among all pairs in order, are geometric (Batagelj and Brandes, 2005)."""
    probability = parse_fraction(argument) if argument else min(1.0, 2 * math.log(size + 1) / size)
    if probability == 1:
        return _build_complete(size, rng)
    pair_count, log_complement = size * (size - 1) // 2, math.log(1.0 - probability)
    validate_graph_size(size, probability * pair_count)
    generator, pairs = _make_python_generator(rng), np.array([-1.0])
    while log_complement and pairs[-1] < pair_count:
        gaps = np.log(1.0 - generator.random_sample(int(0.6 * probability * pair_count) + 10)) / log_complement
        pairs = np.append(pairs, pairs[-1] + np.cumsum(1 + np.floor(gaps)))
    pairs, row_starts = pairs[1:][pairs[1:] < pair_count], np.arange(size) * np.arange(-1, size - 1) // 2
    rows = np.searchsorted(row_starts, pairs, side="right") - 1
    return build_adjacency(size, (rows, pairs - row_starts[rows]))


def _build_geometric(size: int, rng: Generator, argument: str | None = None) -> SparseMatrix:
    from scipy.spatial import KDTree

    radius = parse_positive(argument) if argument else math.sqrt(2 * math.log(size + 4) / (math.pi * size))
    validate_graph_size(size, min(1.0, math.pi * radius**2) * size**2 / 2)
    points = _make_python_generator(rng).random_sample((size, 2))
    return build_adjacency(size, KDTree(points).query_pairs(radius, output_type="ndarray").T)


def _build_small_world(size: int, rng: Generator, argument: str | None = None, rewiring: str = "0.1") -> SparseMatrix:
    degree = make_integer_parser(2, max(2, size))(argument) if argument else min(4, size)
    probability = parse_fraction(rewiring)
    return _generate_with_networkx(
        size, size * degree / 2, lambda nx: nx.watts_strogatz_graph(size, degree, probability, _draw_seed(rng))
    )


_STATIC_BUILDERS: dict[str, Callable[..., SparseMatrix]] = {
    "line": lambda size, rng: build_adjacency(size, (np.arange(size - 1), np.arange(1, size))),
    "ring": lambda size, rng: _build_circulant(size, [1]),
    "star": lambda size, rng: build_adjacency(size, (np.zeros(size - 1), np.arange(1, size))),
    "complete": _build_complete,
    "grid": functools.partial(_build_lattice, False),
    "torus": functools.partial(_build_lattice, True),
    "hypercube": _build_hypercube,
    "exponential": lambda size, rng: _build_circulant(size, _list_powers_of_two(size)),
    "random-regular": _build_random_regular,
    "erdos-renyi": _build_erdos_renyi,
    "geometric": _build_geometric,
    "small-world": _build_small_world,
}
NAMES = (*_STATIC_BUILDERS, "directed-ring", "one-peer-exponential", "gossip")


def build_named_graph(text: str, size: int, seed: int) -> Topology:
    """Build the graph that `text` names on `size` agents. A random graph is redrawn until it is connected."""
    name, *arguments = text.strip().lower().replace("_", "-").split(":")
    if name not in NAMES:
        raise make_unknown_name_error("graph", name, NAMES)
    labels: list[int | str] = list(range(size))
    build, rng = _STATIC_BUILDERS.get(name), make_generator(seed, Purpose.GRAPH)
    if len(arguments) > (len(inspect.signature(build).parameters) - 2 if build else 0):
        raise InputError(f"graph {text!r} has more arguments than {name} takes")
    if name == "gossip":
        matchings = [np.resize(rng.permutation(size), (size // 2, 2)) for _ in range(_MIN_MATCHINGS)]
        return Topology(labels, [build_adjacency(size, pairs.T) for pairs in matchings], shuffled=True, name=text)
    if build is None:
        distances = [1] if name == "directed-ring" else _list_powers_of_two(size) or [1]
        graphs = [_build_circulant(size, [distance], directed=True) for distance in distances]
        return Topology(labels, graphs, directed=True, name=text)
    for _ in range(_MAX_ATTEMPTS):
        try:
            graph = build(size, rng, *arguments)
        except InputError:
            raise
        except ValueError as error:
            raise InputError(f"the argument in graph {text!r} must be {error}") from None
        if not label_components(graph).any():
            return Topology(labels, [graph], name=text)
    raise InputError(f"graph {text!r} on {size} agents was disconnected in {_MAX_ATTEMPTS} draws; make it denser")


def _match_greedily(size: int, first: np.ndarray, second: np.ndarray, priorities: np.ndarray) -> np.ndarray:
    """Return the edges, `first[e]` to `second[e]`, that a pass in descending priority adds to a matching."""
    is_free, candidates, selected = np.ones(size, bool), np.arange(len(priorities)), [np.empty(0, np.int64)]
    while len(candidates):
        # On a dense graph, the edges of highest priority exclude most others. A sample gives their threshold.
        sample = priorities[:: 1 + len(candidates) // (8 * size)]
        batch = np.flatnonzero(priorities >= np.quantile(sample, max(0.0, 1 - 4 * size / len(candidates))))
        u, v, batch_priorities, max_priorities = first[batch], second[batch], priorities[batch], np.zeros(size)
        np.maximum.at(max_priorities, u, batch_priorities)
        np.maximum.at(max_priorities, v, batch_priorities)
        is_maximum = (max_priorities[u] == batch_priorities) & (max_priorities[v] == batch_priorities)
        selected.append(candidates[batch][is_maximum])
        is_free[u[is_maximum]] = is_free[v[is_maximum]] = False
        remaining = np.flatnonzero(is_free[first] & is_free[second])
        candidates, first, second, priorities = (array[remaining] for array in (candidates, first, second, priorities))
    return np.concatenate(selected)


def build_gossip(base: Topology, seed: int) -> Topology:
    """Draw random maximal matchings of the base graph until they cover every edge."""
    if base.directed or len(base.graphs) > 1:
        raise InputError("gossip needs one undirected graph, not a directed or changing one")
    graph, rng = base.graphs[0], make_generator(seed, Purpose.GRAPH, 1)
    size, edges = graph.size, np.compress(graph.rows < graph.columns, [graph.rows, graph.columns], axis=1)
    if size * graph.sum_rows().max() > limits.GRAPH_LIST_ROWS / 2:
        raise InputError(
            f"gossip on {base.name} needs more than {limits.GRAPH_LIST_ROWS // size:,} matchings, the limit"
        )
    is_unused, matchings = np.ones(edges.shape[1], bool), list[SparseMatrix]()
    while len(matchings) < _MIN_MATCHINGS or is_unused.any():
        selected = _match_greedily(size, edges[0], edges[1], rng.random(len(is_unused)) + is_unused)
        is_unused[selected] = False
        matchings.append(build_adjacency(size, edges[:, selected]))
    return dataclasses.replace(base, graphs=matchings, shuffled=True, name=f"gossip:{base.name}")
