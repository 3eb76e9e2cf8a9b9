"""Reads a graph file in any supported format, as an edge list or an adjacency matrix."""

import contextlib
import re

import numpy as np

from ..config.options import format_flag
from ..errors import InputError
from .arrays import ARRAY_SUFFIXES, read_array
from .cells import Row, are_numbers, detect_separator, parse_number, split_cells, split_rows
from .columns import ColumnReader
from .edge_lists import EdgeList, find_header, parse_edge_list
from .frames import read_delimited_text
from .graph_formats import NETWORKX_SUFFIXES, is_pajek, parse_pajek, parse_with_networkx
from .matrices import (
    Matrix,
    find_labelled_layout,
    find_layout,
    parse_large_matrix,
    parse_square_matrix,
)
from .text import get_format_suffix

_LEADING_LINE_COUNT = 1000
_MIN_LONG_LINE_COUNT = 20_000  # fewer lines are parsed in less time than importing PyArrow takes


def _join_grid_nodes(text: str) -> str:
    """networkx writes a grid node as `(0, 1)`, which must remain one label."""
    return re.sub(r"\((\d+(?:, \d+)+)\)", lambda node: node[1].replace(", ", "_"), text)


def _remove_python_syntax(text: str) -> str:
    if "{" in text:  # networkx's edge attributes
        text = re.sub(r"(?m)[ \t,;]\{(['\"].*)?\}[ \t]*$", "", text)
    if "(" in text:  # printed tuples
        text = _join_grid_nodes(re.sub(r"(?m)^[ \t]*\((\d+), ?(\d+)\),?[ \t]*$", r"\1,\2", text))
    return text


def _find_adjacency_matrix(path: str, rows: list[Row]) -> Matrix | None:
    """Return the matrix in `rows`, or None if they are an edge list."""
    labelled_layout = find_labelled_layout(rows)
    layout = labelled_layout or find_layout(rows)
    size = layout.width
    if not size or len(layout.body) != size:
        return None
    if size > 3:  # wider than an edge and its weight
        is_numeric = are_numbers(layout.body[-1].cells[layout.has_index :])
        # Names such as V1 and V2 can head the columns of either.
        is_ambiguous = not {"source", "from", "src"} & {*map(str.lower, layout.column_labels)}
        is_matrix = labelled_layout or (
            is_numeric and ((is_ambiguous and _has_zero(layout.body)) or not find_header(rows))
        )
        return parse_square_matrix(path, layout) if is_matrix else None
    is_sparse = size == 3 and _has_zero([Row(line, cells[1:]) for line, cells in layout.body])
    if layout.has_index and not is_sparse and find_header(rows):
        return None
    if labelled_layout:
        return parse_square_matrix(path, layout)
    if size < 3 and len(rows) - size > 2 * (size - 1):  # more than a title and a header: these rows are edges
        return None
    if any(len(row.cells) != size + layout.has_index or not are_numbers(row.cells) for row in layout.body):
        return None
    matrix = parse_square_matrix(path, layout)
    values = matrix.values
    if size == 3 and layout.column_labels and np.isin(values, (0, 1)).all():
        return matrix  # as edges, these rows would connect only two agents
    if find_header(rows):
        return None
    if layout.column_labels and are_numbers(layout.column_labels):  # the header could be the first edge
        return matrix if size == 3 and values.max() <= 1 else None
    if size == 2 and np.array_equal(values, np.eye(2)):  # as a matrix, it would have no edge
        return None
    if size == 1 or np.isin(values, (0, 1)).all() or (values[:, :2] % 1).any():
        return matrix
    if size == 2 or not np.array_equal(values, values.T):
        return None
    if (values[:, 0] == values[:, 1]).any():
        return matrix
    raise InputError(
        f"{path} could be a 3 x 3 adjacency matrix or three weighted edges. For edges, add the header "
        "`source,target,weight`; for a matrix, write 0 and 1, or label the rows and columns"
    )


def _has_zero(body: list[Row]) -> bool:
    """Return whether every row has a zero or an empty cell, as the diagonal of an adjacency matrix does."""
    return all(len(cells) < len(body) or any(parse_number(cell or "0") == 0 for cell in cells) for _, cells in body)


def _parse_long_edge_list(path: str, text: str) -> EdgeList | None:
    """Apply the layout of the first lines to the others, column by column. Return None if that does not succeed."""
    if text.count("\n") < _MIN_LONG_LINE_COUNT:
        return None
    *lines, remainder = text.split("\n", _LEADING_LINE_COUNT)
    if any(re.match(r"\s*[#%]\w", line) for line in lines):  # all rows decide whether that is a label or a comment
        return None
    with contextlib.suppress(ValueError):  # also an InputError, whose message should reflect all rows
        rows, separator = split_rows(path, "\n".join(lines)), detect_separator(lines[-50:])
        cells = rows[-1].cells
        if len(rows) > 2 * len(cells) + _LEADING_LINE_COUNT / 2 and split_cells(lines[-1], separator) == cells:
            return parse_edge_list(path, rows, ColumnReader(remainder.rstrip(), separator or " ", len(cells)))
    return None


def read_graph(path: str, directed: bool) -> EdgeList | Matrix:
    """Read a graph file, which may be compressed.

    Args:
        path: The file. Its suffix selects the format; any other file is Pajek, an edge list or a matrix.
        directed: Whether the edges are one-way, for files that do not specify it.

    Returns:
        An adjacency matrix, or an edge list whose `directed` is set.

    Raises:
        InputError: The file is malformed or ambiguous, or contradicts `directed`.
    """
    if (suffix := get_format_suffix(path)) in ARRAY_SUFFIXES:
        return Matrix(read_array(path, preferred_names=("a", "adj", "adjacency", "network")), None)
    text, flag = read_delimited_text(path), format_flag("directed")
    if suffix in NETWORKX_SUFFIXES:
        graph = parse_with_networkx(
            path, _join_grid_nodes(text) if suffix == ".adjlist" else text.strip(), suffix, directed
        )
    elif is_pajek(text):
        graph = parse_pajek(path, text)
    elif (values := parse_large_matrix(text)) is not None:
        return Matrix(values, None)
    else:
        text = _remove_python_syntax(text)
        if long_list := _parse_long_edge_list(path, text):
            graph = long_list
        elif matrix := _find_adjacency_matrix(path, rows := split_rows(path, text)):
            return matrix
        else:
            graph = parse_edge_list(path, rows)
        if graph.directed and not directed:
            raise InputError(f"{path} has arrows; set {flag}, or write each edge as two labels only")
    if directed and graph.directed is False:
        raise InputError(f"{path} specifies an undirected graph; change the file, or omit {flag}")
    return graph._replace(directed=directed or bool(graph.directed))
