"""Graph and weight files, as libraries, spreadsheets and people write them."""

import itertools
import json
from pathlib import Path

import networkx as nx
import numpy as np
import pytest
from hypothesis import given
from hypothesis import settings as hypothesis_settings
from hypothesis import strategies as st
from scipy import io, sparse

from agents import build_lazy_metropolis
from dcsa_mpi.config.options import parse_group
from dcsa_mpi.config.settings import Settings
from dcsa_mpi.errors import InputError
from dcsa_mpi.network.builder import build_network
from dcsa_mpi.readers import graphs
from support import run_command

PATH_OF_THREE = build_lazy_metropolis(nx.path_graph(3))


def load_network(**settings):
    return build_network(parse_group(Settings, settings), 50)


def write_file(text, name="graph.csv"):
    Path(name).write_bytes(text.replace(" / ", "\n").encode())
    return name


@pytest.mark.parametrize(
    ("text", "labels"),
    [
        ("0 1 / 1 2", [0, 1, 2]),
        ("source,target / 1,2 / 2,3", [1, 2, 3]),
        ("Source; Target / 1; 2 / 2; 3", [1, 2, 3]),
        ("\ufeffsource\ttarget\r\n1\t2\r\n2\t3\r\n", [1, 2, 3]),
        ("1,2 / 2,1 / 2,3 / 3,2", [1, 2, 3]),
        ("Links of my lab,, /  / ,, / from,to,cost / 1,2,0.5 / ,, / 2,3,7", [1, 2, 3]),
        ("My graph / 1 2 / 2 3", [1, 2, 3]),
        (",weight,target,source / 0,0.5,2,1 / 1,0.5,3,2", [1, 2, 3]),
        ("# comment / 1   2 # the first / 2\t3 0.5", [1, 2, 3]),
        ("1.000e+00 2.000e+00 / 2.000e+00 3.000e+00", [1, 2, 3]),
        ("sep=; / 1;2;0,5 / 2;3;0,25", [1, 2, 3]),
        ("u v / v w", ["u", "v", "w"]),
        ('"a, x",b / b,"c d"', ["a, x", "b", "c d"]),
        ("1,1,0 / 1,1,1 / 0,1,1", [0, 1, 2]),
        ("0 1 0 / 0 0 1 / 0 0 0", [0, 1, 2]),
        ("0 2.5 0 / 2.5 0 1 / 0 1 0", [0, 1, 2]),
        (",A,C,B / A,0,0,1 / B,1,1,0 / C,0,0,1", ["A", "B", "C"]),
        ("Adjacency / node;A;B;C / A;;1; / B;1;;1 / C;;1;", ["A", "B", "C"]),
        ("B,A,C / 0,1,1 / 1,0,0 / 1,0,0", ["A", "B", "C"]),
        (",0,1,2 / 0,0,1,0 / 1,1,0,1 / 2,0,1,0", [0, 1, 2]),
        ("0,1,2 / 0,1,0 / 1,0,1 / 0,1,0", [0, 1, 2]),
        ("0 -- 1 / 1 -- 2", [0, 1, 2]),
        ("a - b / b - c", ["a", "b", "c"]),
        ("(0, 1) / (1, 2)", [0, 1, 2]),
        ("source,target,weight / 0,1,1 / 0,2,0 / 1,2,1", [0, 1, 2]),
        ("id,node_from,node_to / 7,1,2 / 8,2,3", [1, 2, 3]),
        ('"","V1","V2" / "1",5,6 / "2",6,7', [5, 6, 7]),
        (",0,1 / 0,0,1 / 1,1,2 / 2,2,1", [0, 1, 2]),
        (",0,1 / 0,0,1 / 1,1,2", [0, 1, 2]),
        ('"V1","V2" / "ash","elm" / "elm","oak"', ["ash", "elm", "oak"]),
        ('"from" "to" / "1" 5 6 / "2" 6 7', [5, 6, 7]),
        ("site_a,site_b / Alta,Bergen / Bergen,Oslo", ["Alta", "Bergen", "Oslo"]),
        ("n1 n2 / n2 n3", ["n1", "n2", "n3"]),
        ("1,1,0.0 / 1,2,310.5 / 2,3,420.0", [1, 2, 3]),
        ("source,target / 1,2.0 / 2,3.0", [1, 2, 3]),
        ("source,target / 1,2 / source,target / 2,3", [1, 2, 3]),
        ("007,07 / 07,7", ["007", "07", "7"]),
        ("1.1 1.10 / 1.10 1.2 / 1.2 1.10", ["1.1", "1.10", "1.2"]),
        ("10e2,1e03 / 1e03,ff00", ["10e2", "1e03", "ff00"]),
        ("9007199254740992 9007199254740993 / 9007199254740993 9007199254740994", [2**53, 2**53 + 1, 2**53 + 2]),
        ("source,target / #1,b / b,c", ["#1", "b", "c"]),
        ("#ai #ml / #ml #rl", ["#ai", "#ml", "#rl"]),
        ("Pump # 1,Pump # 2 / Pump # 2,Pump # 3", ["Pump # 1", "Pump # 2", "Pump # 3"]),
        ("source,target / Pump # 2,Pump # 1 / Pump # 2,tank", ["Pump # 1", "Pump # 2", "tank"]),
        ("1,2 # first, short / #1,3 / 2,3", [1, 2, 3]),
        ("#source,target / a,b / #a,c / b,c", ["a", "b", "c"]),
        ('source,target,note / a,b,"first / x,y" / b,c,', ["a", "b", "c"]),
        ("a b # first, x / b c # second, y", ["a", "b", "c"]),
        ("0,1 / a,b / b,c", ["a", "b", "c"]),
        ("source,target,weight,loss / 0,1,1,0 / 1,0,1,0 / 1,2,1,0 / 2,1,1,0", [0, 1, 2]),
        ("NA,null / null,true", ["NA", "null", "true"]),
        ('*Vertices 3 / 1 "a x" 0.1 0.2 / 2 "b" / 3 "c" / *Arcs / *Edges / 1 2 1 / 2 3 1', ["a x", "b", "c"]),
        ("% comment / *vertices 3 / *edgeslist / 2 1 3", [1, 2, 3]),
        ('*Vertices 3 / 1 "a" / 2 "b" / 3 "a" / *Matrix / 0 1 0 / 1 0 1 / 0 1 0', [1, 2, 3]),
    ],
)
def test_text_forms_of_a_three_node_path(text, labels):
    network = load_network(graph=write_file(text))
    assert network.labels == labels
    np.testing.assert_allclose(network.matrices[0].toarray(), PATH_OF_THREE)


def test_agents_are_numbered_by_label_not_by_appearance():
    assert load_network(graph=write_file("0 2 / 2 1")).links.to_scipy().sum(axis=1).argmax() == 2
    lines = [f"{i} {i + 1}" for i in np.random.default_rng(0).permutation(11)]
    np.testing.assert_allclose(
        load_network(graph=write_file("\n".join(lines))).matrices[0].toarray(), build_lazy_metropolis(nx.path_graph(12))
    )


@pytest.mark.parametrize("name", ["edges.txt", "g.adjlist"])
def test_grid_node_tuples_are_single_labels(name):
    grid = nx.grid_2d_graph(3, 3)
    WRITERS[name](grid, name)
    np.testing.assert_allclose(
        load_network(graph=name).matrices[0].toarray(), load_network(graph=grid).matrices[0].toarray()
    )


def test_arrows_are_one_way_links():
    network = load_network(graph=write_file("0 -> 1 / 1 -> 2 / 2 -> 0"), directed=True)
    np.testing.assert_allclose(network.matrices[0].toarray(), [[0.5, 0, 0.5], [0.5, 0.5, 0], [0, 0.5, 0.5]])


def test_a_hash_inside_a_label_is_no_comment():
    network = load_network(graph=write_file("a b / b s#1 / s#1 s#2"))
    assert network.labels == ["a", "b", "s#1", "s#2"] and network.links.to_scipy().nnz == 6


WRITERS = {
    "edges.txt": nx.write_edgelist,
    "weighted.txt": nx.write_weighted_edgelist,
    "g.adjlist": nx.write_adjlist,
    "g.graphml": nx.write_graphml,
    "g.gml": nx.write_gml,
    "g.json": lambda graph, name: Path(name).write_text(json.dumps(nx.node_link_data(graph, edges="edges"))),
    "old.JSON": lambda graph, name: Path(name).write_text(json.dumps(nx.node_link_data(graph, edges="links"))),
    "matrix.txt": lambda graph, name: np.savetxt(name, nx.to_numpy_array(graph, sorted(graph), weight=None)),
    "edges.txt.gz": nx.write_edgelist,
    "g.graphml.bz2": nx.write_graphml,
    "g.gexf": nx.write_gexf,
    "g.mat": lambda graph, name: io.savemat(name, {"A": nx.to_scipy_sparse_array(graph, sorted(graph)), "n": 1}),
    "g.npy": lambda graph, name: np.save(name, nx.to_numpy_array(graph, sorted(graph))),
    "g.npz": lambda graph, name: sparse.save_npz(name, nx.to_scipy_sparse_array(graph, sorted(graph))),
}


@pytest.mark.parametrize("name", WRITERS)
@hypothesis_settings(max_examples=12)
@given(size=st.integers(2, 13), seed=st.integers(0, 99), directed=st.booleans())
def test_files_that_libraries_write(name, size, seed, directed):
    order = np.random.default_rng(seed).permutation(size).tolist()
    graph = nx.cycle_graph(order, nx.DiGraph if directed else nx.Graph)
    graph.add_edges_from(nx.gnp_random_graph(size, 0.2, seed, directed).edges)
    nx.set_edge_attributes(graph, 0.5, "weight")
    WRITERS[name](graph, name)
    assert (load_network(graph=name, directed=directed).matrices[0] != load_network(graph=graph).matrices[0]).nnz == 0


@pytest.mark.parametrize(
    ("text", "settings", "message"),
    [
        ("0 1 / 1 2", {"agents": 4}, "agent 3 would have no neighbours"),
        ("0 1 / 1 3", {"agents": 4}, "agent 2 would have no neighbours"),
        ("0 1 / 2 3", {}, "disconnected"),
        ("0 1 / 1 / 1 2", {}, "line 2"),
        ("0 1 / 1 2 3 4", {}, "line 2"),
        ("a b / B c / c a", {}, "'B' and 'b'"),
        ("0 1 2 / 1 0 3 / 2 3 0", {}, "could be a 3 x 3 adjacency matrix or three weighted edges"),
        ("0 1 0 / 0 0 1 / 1 0 0", {}, "set directed"),
        ("0 1 0 / 1 0 1", {}, "square"),
        (",A,B / A,0,x / B,1,0", {}, "line 2, column 3"),
        ("", {}, "empty"),
        ("source,weight / a,1 / b,1", {}, "both a source and a target"),
        ('a,b / b,"c', {}, "graph.csv: line 2 opens a quote"),
        ("1 2 / 2.0 3 / 3 4", {}, "'2.0' and '2'"),
        ("a b / b c / 2", {}, "line 3"),
        ("a b / b c / c d / 0 1 / 1 0", {}, "disconnected"),
        ("a,b # main link / b,c", {}, "one label, or 'b' and a comment"),
        ("a,b / #x,b", {}, "line 2: '#x' could be a label or a comment"),
        ("*Vertices 2 / *Edges / 1 3", {}, "line 3.*vertex 3"),
        ("a\0b c", {}, "not text"),
        (",A,B / A,0,1 / B,1,0 / C,0,1", {}, "square"),
        (",0,1 / 0,0,1 / 1,1,0 / 2,0,1", {}, "line 1"),
        ("5 4 / 1 2 / 1 3 / 1 4 / 1 5", {}, "or the numbers of agents and edges"),
        ("a -> b / b -> c / c -> a", {}, "set directed"),
        ("a -> b / b -- c", {"directed": True}, "both arrows and two-way edges"),
        ("0,1,1 / ,2,1 / 2,3,1 / 3,4,1", {}, "line 2"),
        ("city,neighbour / Oslo,Bergen / Bergen,Bodo", {}, "if the file has a header"),
    ],
)
def test_bad_or_ambiguous_graph_files(text, settings, message):
    with pytest.raises(ValueError, match=message):
        load_network(graph=write_file(text), **settings)


@pytest.mark.parametrize(
    "name", ["g.graphml", "g.gml", "g.json", "g.npy", "g.npz", "g.mtx", "g.mat", "g.csv.gz", "g.zip", "g.xlsx"]
)
def test_error_names_corrupt_file(name):
    with pytest.raises(ValueError, match=name):
        load_network(graph=write_file("[nonsense", name))


@pytest.mark.parametrize(
    "text",
    [
        "0.75,0.25,0 / 0.25,0.5,0.25 / 0,0.25,0.75",
        "My weights /  / 0,75;0,25;0 / 0,25;0,5;0,25 / 0;0,25;0,75",
        "0,1,2 / 0.75,0.25,0 / 0.25,0.5,0.25 / 0,0.25,0.75",
        "3/4 1/4 0 / 1/4 1/2 1/4 / 0 1/4 3/4",
        ",2,0,1 / 1,.25,.25,.5 / 0,0,.75,.25 / 2,.75,0,.25",
    ],
)
@pytest.mark.parametrize("graph", ["line", None])
def test_weight_files(text, graph):
    np.testing.assert_allclose(
        load_network(graph=graph, weights=write_file(text, "w.csv")).matrices[0].toarray(), PATH_OF_THREE
    )


def test_command_prints_label_to_agent_mapping():
    files = write_file("oslo rome", "a.txt") + "," + write_file("rome bern", "b.txt")
    assert "bern -> 0, oslo -> 1, rome -> 2" in run_command("--graph", files, "--iterations", 1).stdout


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "latin-1"])
def test_encodings(encoding):
    Path("g.csv").write_text("source,target\nBodø,Genève\n", encoding)
    assert load_network(graph="g.csv").labels == ["Bodø", "Genève"]


def test_gml_with_undeclared_parallel_edges():
    nodes = 'node [ id 0 label "Tromsø" ] node [ id 1 label "b" ] node [ id 2 label "c" ]'
    edges = "edge [ source 0 target 1 ] edge [ source 1 target 0 ] edge [ source 1 target 2 ]"
    network = load_network(graph=write_file(f"graph [ {nodes} {edges} ]", "g.gml"))
    assert network.labels == ["Tromsø", "b", "c"] and network.link_count == 4


@pytest.mark.parametrize("write", [nx.write_graphml, nx.write_gml, nx.write_pajek, nx.write_adjlist])
def test_labels_of_equal_numeric_value_remain_distinct(write):
    labels, name = ["01", "1", "10e2", "1e03", "s#1"], f"g.{write.__name__.split('_')[1]}"
    write(nx.path_graph(labels), name)
    assert load_network(graph=name).labels == labels


def test_mat_file_with_several_matrices():
    ring = nx.to_numpy_array(nx.cycle_graph(4))
    io.savemat("struct.mat", {"Problem": {"A": sparse.csc_array(ring), "name": "ring"}, "D": np.eye(4)})
    assert load_network(graph="struct.mat").link_count == 8
    io.savemat("two.mat", {"first": ring, "second": ring})
    with pytest.raises(ValueError, match=r"first \(4, 4\), second"):
        load_network(graph="two.mat")


@pytest.mark.parametrize(
    ("header", "template", "is_regular"),
    [
        ("", "{u} {v}", True),
        ("# nodes\n# from\tto", "{u}\t{v}", True),
        ("My graph", "{u} {v} 0.5", True),
        ("source,target,weight", '"node {u}","node {v}",{weight}', True),
        (";target;source", "{index};{v}.0;{u}", True),
        ("a b", "n{u} n{v}", True),
        ("", "{u}, {v}", False),
        ("", "{u} -- {v}", False),
        ("source,target", "#{u},#{v}", False),
    ],
)
@pytest.mark.parametrize("last_line", ["", "header", "# 7 8", "7", "7 8 0", "7,,1", "My graph", "a n0\nb n1", "7 - 8"])
def test_long_edge_list_is_read_as_a_short_one(header, template, is_regular, last_line, monkeypatch):
    edges = [(u, v) for u in range(60) for v in range(u + 1, u + 20)]
    lines = [template.format(u=u, v=v, index=index, weight=index % 7) for index, (u, v) in enumerate(edges)]
    text = "\n".join([header, *lines, header if last_line == "header" else last_line])
    path = write_file(text)

    def read_edges():
        try:
            graph = graphs.read_graph(path, False)
        except InputError as error:
            return str(error)
        return set(graph.nodes), [(graph.nodes[u], graph.nodes[v]) for u, v in graph.edges.T]

    expected = read_edges()
    monkeypatch.setattr(graphs, "_MIN_LONG_LINE_COUNT", 1100)
    assert read_edges() == expected
    assert last_line or (graphs._parse_long_edge_list(path, text) is not None) == is_regular


@pytest.mark.parametrize(
    "labels", [["998", "999", "1,000", "1,001"], ["999", "1.000", "1.001"], ["1", "1.250", "1.500", "2"]], ids=str
)
def test_consecutive_labels_with_thousands_separators_are_in_numeric_order(labels):
    text = "source;target / " + " / ".join(f"{u};{v}" for u, v in itertools.pairwise(labels))
    assert load_network(graph=write_file(text)).labels == labels
