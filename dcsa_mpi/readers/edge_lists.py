"""Parses an edge list from the rows of a text file."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..errors import InputError
from .cells import COMMENT_MARKERS, MAX_TITLE_ROWS, Row, are_numbers, parse_number
from .columns import ColumnReader, TextColumn
from .labels import Label, normalize_label, parse_labels, validate_distinct_labels

_ENDPOINT_NAMES = (
    ("source", "target"),
    ("from", "to"),
    ("src", "dst"),
    ("src", "dest"),
    ("source", "destination"),
    ("origin", "destination"),
    ("origin", "dest"),
    ("sender", "receiver"),
    ("start", "end"),
    ("u", "v"),
    ("i", "j"),
)
_ENDPOINT_SUFFIXES = (("1", "2"), ("a", "b"), ("0", "1"))  # as in V1,V2 and site_a,site_b
_IS_ARROW = {"->": True, "-->": True, "\N{RIGHTWARDS ARROW}": True} | dict.fromkeys(
    ("-", "--", "\N{EN DASH}", "<->"), False
)


class EdgeList(NamedTuple):
    nodes: Sequence[Label]  # may repeat
    edges: np.ndarray  # [2, edges]: indices into `nodes`
    directed: bool | None = None  # None if the file does not specify it
    node_ids: dict[Label, Label] | None = None  # by label, if the file has both


class _Header(NamedTuple):
    row_index: int
    source_column: int
    target_column: int
    weight_column: int | None


def _normalize_name(cell: str) -> str:
    return re.sub(r"[\W_]", "", cell.partition(" # ")[0].lower())


def _find_endpoint_columns(header: Row, last_row: Row) -> tuple[int, int] | None:
    names = list(map(_normalize_name, header.cells))
    pairs = list(_ENDPOINT_NAMES)
    pairs += [(name, name.replace(u, v)) for u, v in _ENDPOINT_NAMES[:3] for name in names if u in name]  # node_from
    if not any(parse_number(cell) is not None for cell in last_row.cells[:2]):
        pairs.append(("0", "1"))  # pandas' default header, above text labels
    # A stem that the labels have too, as in "n1 n2" above "n3 n4", marks an edge.
    label_stems = {_normalize_name(cell).rstrip("0123456789") for cell in last_row.cells}
    label_stems |= {_normalize_name(cell)[:-1] for cell in last_row.cells}
    pairs += [
        (name, name[:-1] + v)
        for u, v in _ENDPOINT_SUFFIXES
        for name in names
        if name.endswith(u) and name[:-1].isalpha() and name[:-1] not in label_stems
    ]
    return next(((names.index(u), names.index(v)) for u, v in pairs if u in names and v in names), None)


def _is_indexed_frame(rows: list[Row]) -> bool:
    """Return whether the rows are two columns of labels beside a numeric index, as pandas and R write them."""
    if len(rows[0].cells) != 3 or rows[0].cells[0] or not are_numbers(row.cells[0] for row in rows[1:]):
        return False
    return any(parse_number(cell) not in (0, 1) for row in rows[1:] for cell in row.cells[1:])


def find_header(rows: list[Row]) -> _Header | None:
    """Find a row that names the two endpoint columns."""
    for index, row in enumerate(rows[:MAX_TITLE_ROWS]):
        columns = _find_endpoint_columns(row, rows[-1]) or ((1, 2) if index == 0 and _is_indexed_frame(rows) else None)
        if columns is None:
            continue
        names, body = {row.cells[column] for column in columns}, rows[index + 1 :]
        if row.cells[0] and any(not names.isdisjoint(other.cells) and other.cells != row.cells for other in body):
            continue  # the names are labels of agents
        # R's write.table omits the name of the index column.
        offset = int(
            all(
                len(other.cells) == len(row.cells) + 1 and other.cells[0] == str(number)
                for number, other in enumerate(body, 1)
            )
        )
        weights = (column for column, cell in enumerate(row.cells, offset) if normalize_label(cell) == "weight")
        return _Header(index, columns[0] + offset, columns[1] + offset, next(weights, None))
    return None


def _remove_connectors(path: str, rows: list[Row]) -> tuple[list[Row], bool | None]:
    """Convert `a -- b` to `a b`. Also return whether the connectors are arrows, or None without any."""
    is_arrow = {row.line: _IS_ARROW[row.cells[1]] for row in rows if len(row.cells) > 2 and row.cells[1] in _IS_ARROW}
    if len(set(is_arrow.values())) > 1:
        raise InputError(f"{path} has both arrows and two-way edges; write a two-way edge as two arrows")
    rows = [Row(row.line, row.cells[:1] + row.cells[2:]) if row.line in is_arrow else row for row in rows]
    return rows, next(iter(is_arrow.values()), None)


def _remove_title(rows: list[Row]) -> list[Row]:
    """Remove leading rows that have no label in common with the rest, and are not edges or precede numeric ones."""
    for index, row in enumerate(rows[:MAX_TITLE_ROWS]):
        is_edge = len(row.cells) > 1 and are_numbers(row.cells[2:])
        if (
            row is rows[-1]
            or (is_edge and any(parse_number(cell) is not None for cell in row.cells[:2]))
            or (is_edge and not are_numbers(rows[-1].cells))
            or any(cell in other.cells[:2] for other in rows[index + 1 :] for cell in row.cells[:2])
        ):
            return rows[index:]
    return rows


def _validate_headerless_rows(path: str, rows: list[Row]) -> None:
    """Reject rows that could be an incomplete matrix, or labels that contain the separator."""
    width = len(rows[0].cells)
    max_width = width if width > 3 and len(rows) > 2 * width else 3
    targets = {cell for row in rows for cell in row.cells[1:2]}
    has_marked_targets = any(label.startswith(COMMENT_MARKERS) for label in targets)
    for line, cells in rows:
        # A node's distance to itself is 0. Any other zero could mean either an edge or none.
        has_zero = len(cells) == 3 and parse_number(cells[2]) == 0 and (cells[0] != cells[1] or len(targets) < 2)
        if len(cells) > max_width or has_zero or not are_numbers(cells[2:]):
            raise InputError(
                f"{path}, line {line}: {len(cells)} cells, {' '.join(cells)[:40]!r}. An edge is two labels and an "
                "optional non-zero weight, or any row under a `source,target` header; a matrix must be square"
            )
        if cells[0].startswith(COMMENT_MARKERS) and not has_marked_targets:
            raise InputError(
                f"{path}, line {line}: {cells[0]!r} could be a label or a comment. For a label, add the header "
                f"`source,target`; for a comment, put a space after {cells[0][0]!r}"
            )


def _validate_first_row(path: str, row: Row, sources: TextColumn, targets: TextColumn) -> None:
    """Reject a first row that could be the numbers of agents and edges."""
    edge_count = len(sources.codes) - 1
    has_edge_count = edge_count > 1 and row.cells[1:] == [str(edge_count)]
    if has_edge_count and row.cells[0] == str(len({*sources.cells[1:], *targets.cells[1:]})):
        raise InputError(
            f"{path}, line {row.line}: {' '.join(row.cells)!r} could be an edge, or the numbers of agents and edges. "
            "Delete the line, or put the header `source,target` above it"
        )


def _parse_endpoints(path: str, sources: list[str], targets: list[str]) -> tuple[list[Label], list[Label]]:
    # Each column has its own number format: pandas writes one as 1.0 if it ever had a missing value.
    columns = parse_labels(sources), parse_labels(targets)
    if all(isinstance(label, int) for column in columns for label in column[:1]):
        return columns
    labels = dict.fromkeys(sources + targets)
    validate_distinct_labels(labels, path)
    for label in labels.keys() - sources:
        prefix, marker, suffix = label.partition(" # ")
        if marker and prefix.strip() in labels and not suffix.isdecimal():
            raise InputError(
                f"{path}: {label!r} could be one label, or {prefix.strip()!r} and a comment; move the comment to a "
                "line of its own, or rename the agent"
            )
    return list(sources), list(targets)


def _read_remainder(
    remainder: ColumnReader, header: _Header, leading_cells: set[str]
) -> tuple[TextColumn, TextColumn, np.ndarray]:
    """Return the endpoints, and which rows are edges. Raise ValueError if a row could change how the first are read."""
    sources, targets = remainder.get_text(header.source_column), remainder.get_text(header.target_column)
    if not leading_cells.isdisjoint(sources.cells + targets.cells) or not _IS_ARROW.keys().isdisjoint(targets.cells):
        raise ValueError("a label is a connector, or occurs in the title or the header")
    if header.row_index < 0 and not all(remainder.get_numbers(index).all() for index in range(2, remainder.width)):
        raise ValueError("a weight without a header is 0")
    if header.weight_column is None or header.weight_column >= remainder.width:
        return sources, targets, np.ones(len(sources.codes), bool)
    return sources, targets, remainder.get_numbers(header.weight_column) != 0


def parse_edge_list(path: str, all_rows: list[Row], remainder: ColumnReader | None = None) -> EdgeList:
    """Parse rows of two labels, or of any columns under a header such as `source,target`.

    Raises:
        InputError: A row is not an edge, or is ambiguous. The message names `path` and the line.
        ValueError: `remainder`, the rows of a long file after `all_rows`, must be parsed as rows too.
    """
    rows, directed = _remove_connectors(path, all_rows)
    if header := find_header(rows):
        names = rows[header.row_index].cells  # repeated in concatenated files
        rows = [row for row in rows[header.row_index + 1 :] if row.cells != names]
    else:
        if {*map(_normalize_name, rows[0].cells)} in ({name, "weight"} for pair in _ENDPOINT_NAMES for name in pair):
            raise InputError(f"{path}, line {rows[0].line}: the header must name both a source and a target column")
        header, rows = _Header(-1, 0, 1, None), _remove_title(rows)
        _validate_headerless_rows(path, rows)
    _, source, target, weight = header
    for line, cells in rows:
        if len(cells) <= max(source, target) or not (cells[source] and cells[target]):
            raise InputError(f"{path}, line {line}: an edge needs two labels, got {' '.join(cells)[:40]!r}")
    sources, targets = (TextColumn([row.cells[i] for row in rows], np.arange(len(rows))) for i in (source, target))
    is_edge = np.array([weight is None or weight >= len(c) or parse_number(c[weight]) != 0 for _, c in rows], bool)
    if remainder:
        if directed is not None:
            raise ValueError("the rows have connectors")
        leading_cells = {cell for row in all_rows[: len(all_rows) - len(rows)] for cell in row.cells}
        other_sources, other_targets, is_other_edge = _read_remainder(remainder, header, leading_cells)
        sources, targets = sources.append_rows(other_sources), targets.append_rows(other_targets)
        is_edge = np.concatenate([is_edge, is_other_edge])
    if header.row_index < 0:
        _validate_first_row(path, rows[0], sources, targets)
    source_labels, target_labels = _parse_endpoints(path, sources.cells, targets.cells)
    edges = np.array([sources.codes[is_edge], targets.codes[is_edge] + len(source_labels)])
    return EdgeList(source_labels + target_labels, edges, directed)
