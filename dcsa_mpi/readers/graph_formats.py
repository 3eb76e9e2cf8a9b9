"""Parses the graph formats that declare their nodes: GraphML, GEXF, GML, node-link JSON, adjacency lists and Pajek."""

import io
import json
import re
from collections.abc import Iterable
from typing import Any
from xml.etree.ElementTree import ParseError

from ..config import limits
from ..errors import InputError
from .cells import parse_number, split_cells
from .edge_lists import EdgeList
from .labels import index_edges, parse_labels

NETWORKX_SUFFIXES = (".graphml", ".xml", ".gexf", ".gml", ".json", ".adjlist")
_PAJEK_SECTIONS = ("*network", "*vertices", "*edges", "*arcs", "*edgeslist", "*arcslist", "*matrix")


def _apply_labels(nodes: dict[Any, dict[str, Any]], edges: Iterable[Any], directed: bool) -> EdgeList:
    """Label the nodes by their `label` or `name` attribute if it is unique, and otherwise by their ids."""
    ids = parse_labels([str(node).strip() for node in nodes])
    if len(set(ids)) < len(nodes):
        raise ValueError("two node ids differ only in type or white space")
    labels = ids
    for key in ("name", "Label", "label"):
        names = [str(attributes.get(key, "")).strip() for attributes in nodes.values()]
        if all(names) and len(set(names)) == len(names) and parse_labels(names) != ids:
            labels = parse_labels(names)
    node_ids = None if labels is ids else dict(zip(labels, ids, strict=True))
    return EdgeList(labels, index_edges(nodes, edges), directed, node_ids)


def _parse_node_link(text: str, directed: bool) -> Any:
    import networkx as nx

    if not isinstance(data := json.loads(text), dict):
        raise ValueError("expected networkx's node-link format, an object with `nodes` and `edges`")
    graph = nx.node_link_graph(data, directed=directed, edges="links" if "links" in data else "edges")
    if len(graph) > len(data["nodes"]):
        raise ValueError(f"an edge refers to {list(graph)[len(data['nodes'])]!r}, which is not the id of a node")
    return graph


def parse_with_networkx(path: str, text: str, suffix: str, directed: bool) -> EdgeList:
    """Parse a format of `NETWORKX_SUFFIXES`. `directed` applies if the file does not specify it."""
    import networkx as nx

    try:
        if suffix == ".json":
            graph = _parse_node_link(text, directed)
        elif suffix == ".gml":  # parallel edges are rejected unless the file declares a multigraph
            graph = nx.parse_gml(re.sub(r"\bgraph\s*\[", r"\g<0> multigraph 1 ", text, count=1), label=None)
        elif suffix == ".adjlist":
            lines = re.sub(r"(?m)^#.*(\n|$)| # .*", "", text).split("\n")
            graph_type = nx.DiGraph if directed else nx.Graph
            graph = nx.parse_adjlist(filter(str.strip, lines), comments="\0", create_using=graph_type)
        elif suffix == ".gexf":
            graph = nx.read_gexf(io.StringIO(text))
        else:
            graph = nx.parse_graphml(text)
        return _apply_labels(dict(graph.nodes(data=True)), graph.edges(), graph.is_directed())
    except (nx.NetworkXError, ParseError, ValueError, LookupError, TypeError, AttributeError) as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else error
        raise InputError(f"{path} cannot be read as {suffix[1:].upper()}: {cause}") from None


def is_pajek(text: str) -> bool:
    return bool(re.search(r"(?im)^\s*\*vertices\s", text[:10_000]))


def parse_pajek(path: str, text: str) -> EdgeList:
    """Parse a Pajek file. networkx's parser merges vertices of equal name, and omits the list sections."""
    nodes: dict[int, dict[str, Any]] = {}
    edges, arcs, matrix_arcs = list[tuple[int, int]](), list[tuple[int, int]](), list[tuple[int, int]]()
    section, matrix_row = "", 0
    for line_number, line in enumerate(text.split("\n"), 1):
        if not (cells := split_cells(line, None)) or cells[0].startswith(("%", "#")):
            continue
        try:
            if cells[0].startswith("*"):
                if (section := cells[0].lower()) not in _PAJEK_SECTIONS:
                    break  # a project file continues with partitions and vectors
                if section == "*vertices":
                    if nodes or int(cells[1]) > limits.AGENTS:
                        raise ValueError(f"expected one network, of at most {limits.AGENTS:,} vertices")
                    nodes = {node: {} for node in range(1, int(cells[1]) + 1)}
                continue
            if section == "*vertices":
                referenced = [int(cells[0])]
                nodes.get(referenced[0], {})["label"] = "".join(cells[1:2])
            elif section == "*matrix":
                matrix_row += 1
                referenced = [matrix_row, *(column for column, cell in enumerate(cells, 1) if float(cell))]
                matrix_arcs += [(matrix_row, target) for target in referenced[1:]]
            elif section.startswith(("*edges", "*arcs")):
                referenced = list(map(int, cells if section.endswith("list") else (cells[0], cells[1])))
                if section.endswith("list") or parse_number("".join(cells[2:3])) != 0:
                    (arcs if "arcs" in section else edges).extend((referenced[0], node) for node in referenced[1:])
            else:
                continue
            if undeclared := [node for node in referenced if node not in nodes]:
                raise ValueError(f"vertex {undeclared[0]} is not in the range 1 to {len(nodes)}")
        except (ValueError, IndexError) as error:
            cause = "a vertex number is missing" if isinstance(error, IndexError) else error
            raise InputError(f"{path}, line {line_number} cannot be read as Pajek: {cause}") from None
    is_symmetric = set(matrix_arcs) == {(v, u) for u, v in matrix_arcs}
    return _apply_labels(nodes, arcs + matrix_arcs + edges + [(v, u) for u, v in edges], bool(arcs) or not is_symmetric)
