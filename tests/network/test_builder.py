"""Named graphs, weight rules, sigma_2 and partitioning."""

import io
import math

import networkx as nx
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from agents import build_lazy_metropolis
from dcsa_mpi.config.settings import Settings
from dcsa_mpi.errors import InputError
from dcsa_mpi.network import families, weights
from dcsa_mpi.network.builder import build_network
from dcsa_mpi.network.network import Network
from dcsa_mpi.network.partition import partition_graph
from dcsa_mpi.network.spectrum import compute_mixing_rate
from dcsa_mpi.network.topology import build_adjacency, label_components
from dcsa_mpi.random_streams import Purpose, make_generator
from support import run_python


def build_test_network(graph, size=None, **settings):
    return build_network(Settings(graph=graph, **settings), size)


def to_networkx(network):
    return nx.from_scipy_sparse_array(network.links.to_scipy())


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("line", nx.path_graph(16)),
        ("ring", nx.cycle_graph(16)),
        ("star", nx.star_graph(15)),
        ("complete", nx.complete_graph(16)),
        ("grid", nx.grid_2d_graph(4, 4)),
        ("grid:2", nx.ladder_graph(8)),
        ("torus", nx.hypercube_graph(4)),
        ("hypercube", nx.hypercube_graph(4)),
        ("exponential", nx.circulant_graph(16, [1, 2, 4, 8])),
        ("gossip:ring", nx.cycle_graph(16)),
    ],
)
def test_named_graphs(name, expected):
    assert nx.is_isomorphic(to_networkx(build_test_network(name, 16)), expected)


@pytest.mark.parametrize("name", families.NAMES)
@pytest.mark.parametrize("size", [1, 2, 4, 32])
def test_every_graph_is_connected_and_seeded(name, size):
    first, second = build_test_network(name, size, seed=3), build_test_network(name, size, seed=3)
    assert nx.is_connected(to_networkx(first)) and compute_mixing_rate(first).sigma_2 < 1
    assert all((a != b).nnz == 0 for a, b in zip(first.matrices, second.matrices, strict=True))


@pytest.mark.parametrize("name", ["random-regular", "erdos-renyi", "geometric", "small-world", "gossip"])
def test_random_graphs_change_with_the_seed(name):
    assert (build_test_network(name, 31, seed=1).matrices[0] != build_test_network(name, 31, seed=2).matrices[0]).nnz


@given(rule=st.sampled_from(list(weights.RULES)), size=st.integers(2, 14), seed=st.integers(0, 999))
def test_every_rule_meets_assumption_4(rule, size, seed):
    graph = nx.compose(nx.random_labeled_tree(size, seed=seed), nx.gnp_random_graph(size, 0.2, seed=seed))
    network = build_test_network(graph, weights=rule)
    matrix = network.matrices[0].toarray()
    np.testing.assert_allclose([matrix.sum(axis=0), matrix.sum(axis=1)], 1)
    assert np.array_equal(matrix > 0, nx.to_numpy_array(graph, nodelist=range(size)) + np.eye(size) > 0)
    assert compute_mixing_rate(network).sigma_2 == pytest.approx(np.linalg.svd(matrix)[1][1], abs=1e-12)


def test_weight_rule_values():
    paw = nx.Graph([(0, 1), (1, 2), (2, 0), (2, 3)])
    np.testing.assert_allclose(build_test_network(paw).matrices[0].toarray(), build_lazy_metropolis(paw))
    assert build_test_network(paw, weights="metropolis").matrices[0][0, 1] == pytest.approx(1 / 3)
    assert build_test_network(paw, weights="max-degree").matrices[0][0, 1] == pytest.approx(1 / 4)
    assert build_test_network("ring", 6, weights="best-constant").matrices[0][0, 1] == pytest.approx(2 / (1 + 4))


@pytest.mark.parametrize(
    ("name", "size", "gap"),
    [
        ("line", 20_000, (1 - math.cos(math.pi / 20_000)) / 2),
        ("torus", 2500, (1 - math.cos(2 * math.pi / 50)) / 4),
        ("hypercube", 2048, 1 / 11),
        ("hypercube", 16_384, 1 / 14),
        ("star", 3000, 1 / (2 * 2999)),
    ],
)
def test_sigma_2_of_large_graphs(name, size, gap):
    assert compute_mixing_rate(build_test_network(name, size)).gap == pytest.approx(gap, rel=1e-4)


def test_sigma_2_of_a_sequence_is_that_of_its_product():
    assert compute_mixing_rate(build_test_network("one-peer-exponential", 8)).sigma_2 == pytest.approx(0, abs=1e-4)
    parts = [nx.Graph([(0, 1), (2, 3)]), nx.Graph({0: [], 1: [2], 3: []})]
    product = build_lazy_metropolis(parts[1]) @ build_lazy_metropolis(parts[0])
    assert compute_mixing_rate(build_test_network(parts))[:2] == (pytest.approx(np.linalg.svd(product)[1][1]), 2)


def test_labels_are_in_natural_order():
    assert build_test_network(nx.path_graph([10, 9, 2])).labels == [2, 9, 10]
    assert build_test_network(nx.path_graph(["10", "9", "2"])).labels == ["2", "9", "10"]
    assert build_test_network(nx.path_graph(["n10", "n9", "m"])).labels == ["m", "n9", "n10"]


def test_loops_parallel_edges_and_edge_weights_do_not_change_w():
    multigraph = nx.MultiGraph([(0, 0), (0, 1), (1, 0), (1, 2, {"weight": 7})])
    np.testing.assert_allclose(
        build_test_network(multigraph).matrices[0].toarray(), build_lazy_metropolis(nx.path_graph(3))
    )


@pytest.mark.parametrize(
    ("graph", "ranks", "min_cut"), [(nx.cycle_graph(120), 6, 6), (nx.grid_2d_graph(20, 20), 4, 40)]
)
def test_partition_has_small_cut_for_shuffled_labels(graph, ranks, min_cut):
    shuffled = nx.relabel_nodes(graph, dict(zip(graph, np.random.default_rng(0).permutation(len(graph)), strict=True)))
    owners = partition_graph(build_test_network(shuffled), ranks)
    assert sum(owners[u] != owners[v] for u, v in shuffled.edges) <= 1.3 * min_cut
    assert owners[0] == 0 and np.bincount(owners).max() <= 1.05 * len(graph) / ranks


@given(size=st.integers(2, 40), fraction=st.floats(0, 1), name=st.sampled_from(["star", "geometric", "complete"]))
def test_every_rank_gets_an_agent(size, fraction, name):
    ranks = 1 + int(fraction * (size - 1))
    assert set(partition_graph(build_test_network(name, size), ranks)) == set(range(ranks))


@pytest.mark.parametrize(
    ("matrix", "message"),
    [
        ([[0.5, 0.5, 0], [0.5, 0.8, 0.5], [0, 0.5, 0.5]], "row 1.*sums to 1.8"),
        ([[0.5, 0.5, 0], [0.25, 0.5, 0.25], [0, 0.5, 0.5]], "column 0.*sums to 0.75"),
        ([[0.5, 0.5, 0], [0.5, 0, 0.5], [0, 0.5, 0.5]], "row 1.*own value"),
        (np.full((3, 3), 1 / 3), "row 0.*weight for agent 2, but no edge"),
        ([[0.5, 0.5, 0], [0.5, 0.5, 0], [0, 0, 1]], "row 1.*no weight for its edge to agent 2"),
        ([[1.5, -0.5, 0], [-0.5, 1, 0.5], [0, 0.5, 0.5]], "row 0 has -0.5"),
        (np.eye(2), "2 x 2"),
    ],
)
def test_weights_that_violate_assumption_4(matrix, message):
    with pytest.raises(ValueError, match=message):
        build_test_network(nx.path_graph(3), weights=matrix)


def test_rounded_weights_are_accepted_and_preserve_the_mean():
    assert build_test_network(nx.complete_graph(10), weights=np.full((10, 10), 0.1)).matrices[0][0, 1] == 0.1
    corrected = build_test_network(nx.complete_graph(3), weights=np.full((3, 3), 0.3333333)).matrices[0]
    np.testing.assert_allclose(corrected.sum(axis=0), 1, atol=1e-15)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("hypercube", "power of two"),
        ("erdos-renyi:0.01", "disconnected"),
        ("grid:4", "divides"),
        ("ring:3", "arguments"),
    ],
)
def test_impossible_graphs(name, message):
    with pytest.raises(ValueError, match=message):
        build_test_network(name, 30)


def test_rounded_asymmetric_weights_become_doubly_stochastic():
    rng = np.random.default_rng(0)
    exact = sum(weight * np.roll(np.eye(6), shift, 1) for shift, weight in enumerate(rng.dirichlet(np.ones(6))))
    exact = 0.5 * exact + 0.5 * exact[rng.permutation(6)]
    matrix = build_test_network("complete", 6, weights=exact.round(4)).weights[0].to_dense()
    np.testing.assert_allclose([matrix.sum(axis=0), matrix.sum(axis=1)], 1, atol=1e-13)
    np.testing.assert_allclose(matrix, exact, atol=2e-4)


@given(size=st.integers(1, 60), edge_count=st.integers(0, 70), seed=st.integers(0, 999))
def test_components_match_networkx(size, edge_count, seed):
    edges = np.random.default_rng(seed).integers(size, size=(edge_count, 2))
    graph = nx.empty_graph(size)
    graph.add_edges_from(edges.tolist())
    expected = [min(nx.node_connected_component(graph, node)) for node in range(size)]
    assert label_components(build_adjacency(size, edges.T)).tolist() == expected


def test_large_random_regular_graph_is_regular_and_nearly_ramanujan():
    network = build_test_network("random-regular:3", 100_002)
    assert set(np.bincount(network.links.rows)) == {3}
    assert compute_mixing_rate(network).sigma_2 == pytest.approx(0.5 + math.sqrt(2) / 3, abs=5e-4)


@pytest.mark.parametrize("name", ["star", "gossip", "one-peer-exponential"])
def test_stored_network_round_trip(name):
    network, file = build_test_network(name, 7), io.BytesIO()
    network.write_npz(file)
    loaded = Network.read_npz(io.BytesIO(file.getvalue()))
    np.testing.assert_array_equal([w.to_dense() for w in loaded.weights], [w.to_dense() for w in network.weights])
    assert (loaded.labels, loaded.push_sum, loaded.shuffled) == (network.labels, network.push_sum, network.shuffled)


@pytest.mark.parametrize("baseline", ["centralized", "no_communication"])
def test_baseline_on_directed_graph_has_no_push_sum(baseline):
    network = build_test_network("directed-ring", 4, **{baseline: True})
    assert not network.push_sum and network.link_count == 0


def test_built_in_graph_imports_neither_scipy_nor_networkx():
    script = """
import sys
from dcsa_mpi.config.settings import Settings
from dcsa_mpi.network import builder, partition, spectrum
for name in ("line", "torus", "complete"):
    network = builder.build_network(Settings(graph=name), 50)
    spectrum.compute_mixing_rate(network), spectrum.compute_step_margin(network), partition.partition_graph(network, 1)
print(sorted({"scipy", "networkx"} & set(sys.modules)))
"""
    assert run_python("-c", script).stdout == "[]\n"


@pytest.mark.parametrize("size", [2, 9, 60])
@pytest.mark.parametrize(
    ("name", "generate"),
    [
        ("erdos-renyi:0.6", lambda size, seed: nx.fast_gnp_random_graph(size, 0.6, seed)),
        ("geometric:0.7", lambda size, seed: nx.random_geometric_graph(size, 0.7, seed=seed)),
    ],
)
def test_a_seed_selects_the_graph_that_networkx_draws(name, generate, size):
    rng = make_generator(0, Purpose.GRAPH)
    while not nx.is_connected(expected := generate(size, int(rng.integers(2**63)))):
        pass
    assert nx.utils.edges_equal(to_networkx(build_test_network(name, size)).edges, expected.edges)


def test_edge_probability_below_rounding_error_gives_a_disconnected_graph():
    with pytest.raises(InputError, match="disconnected"):
        build_test_network("erdos-renyi:1e-30", 5)


@pytest.mark.parametrize("base", ["complete", "grid"])
def test_gossip_matches_greedily_by_priority(base):
    edges = np.array(sorted(map(sorted, to_networkx(build_test_network(base, 30)).edges)))
    priorities, expected = make_generator(0, Purpose.GRAPH, 1).random(len(edges)), nx.Graph()
    for u, v in edges[np.argsort(-priorities)].tolist():
        if u not in expected and v not in expected:
            expected.add_edge(u, v)
    first = build_test_network(f"gossip:{base}", 30).weights[0].off_diagonal()
    assert nx.utils.edges_equal(nx.from_scipy_sparse_array(first.to_scipy()).edges, expected.edges)


@pytest.mark.parametrize("convert", [nx.to_numpy_array, nx.to_scipy_sparse_array])
@pytest.mark.parametrize("graph", [nx.star_graph(4), nx.cycle_graph(4, nx.DiGraph)], ids=["star", "directed"])
def test_adjacency_matrix_gives_the_weights_of_its_graph(convert, graph):
    network = build_test_network(convert(graph), directed=graph.is_directed())
    np.testing.assert_array_equal(network.weights[0].to_dense(), build_test_network(graph).weights[0].to_dense())


def test_list_of_edges_is_rejected_with_its_conversion():
    with pytest.raises(InputError, match="from_edgelist"):
        build_test_network([(0, 1), (1, 2)])


def test_mixing_rate_of_a_long_directed_ring_matches_its_closed_form():
    gap = compute_mixing_rate(build_test_network("directed-ring", 5000)).gap
    assert gap == pytest.approx(1 - math.cos(math.pi / 5000), rel=1e-6)


def test_three_dimensional_lattice_is_not_factorized(monkeypatch):
    side, axes = 38, np.arange(38**3).reshape(38, 38, 38)
    edges = np.hstack([[axes.ravel(), np.roll(axes, 1, axis).ravel()] for axis in range(3)])
    network = build_test_network(build_adjacency(side**3, edges).to_scipy())
    monkeypatch.delattr("scipy.sparse.linalg.splu")
    assert compute_mixing_rate(network).gap == pytest.approx((1 - math.cos(2 * math.pi / side)) / 6, abs=1e-4)
