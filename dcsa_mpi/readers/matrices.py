"""Reads numeric matrices with optional titles and labels: weights, transition matrices, rewards and features."""

import contextlib
import re
from typing import Any, NamedTuple

import numpy as np

from ..errors import InputError
from .arrays import ARRAY_SUFFIXES, read_array
from .cells import MAX_TITLE_ROWS, Row, are_numbers, detect_separator, parse_number, parse_numbers, split_rows
from .frames import read_delimited_text
from .labels import Label, extract_numbers, find_label_indices, find_unmatched_labels, parse_labels, sort_labels
from .stochastic import to_real_array
from .text import get_format_suffix

_INDEX_NAMES = ("", "state", "states", "s", "from", "index", "id", "pair")
_INVALID_NUMBER = re.compile(r"(?i)nan?|-?inf|#N/A|#.*[!?]")
_LARGE_TEXT_LENGTH = 1_000_000


class Layout(NamedTuple):
    """The location of a matrix among the rows of a file."""

    body: list[Row]
    column_labels: list[str]  # empty without a header
    has_index: bool  # the first cell of each row is its label
    width: int  # without the index

    @property
    def row_labels(self) -> list[str]:
        return [row.cells[0] for row in self.body] if self.has_index else []


class Matrix(NamedTuple):
    values: Any  # dense or sparse, with rows and columns in the order of `labels`
    labels: list[Label] | None


class StateTable(NamedTuple):
    values: np.ndarray
    locations: list[str]  # of each row, for error messages


def is_consecutive(cells: list[str]) -> bool:
    """Return whether the cells are 0, 1, 2, ... or 1, 2, 3, ..."""
    numbers = list(map(parse_number, cells))
    return any(numbers == list(range(start, start + len(cells))) for start in (0, 1))


def find_labelled_layout(rows: list[Row]) -> Layout | None:
    """Find a header of labels above rows that start with the same labels, in any order."""
    for index, header in enumerate(rows[:MAX_TITLE_ROWS]):
        size = len(rows) - index - 1
        if size < 2 or len(header.cells) not in (size, size + 1):
            continue
        layout, has_corner = Layout(rows[index + 1 :], header.cells[-size:], True, size), len(header.cells) > size
        # A first row of data with an invalid first cell can resemble a header.
        is_data = _INVALID_NUMBER.fullmatch(header.cells[0]) or are_numbers(header.cells[:1])
        is_data = is_data or (header.cells[0] != "" and any(re.fullmatch(r"0?[.,]\d+", cell) for cell in header.cells))
        if (
            (not is_data if has_corner else len(layout.body[0].cells) > size)
            and all(len(row.cells) <= size + 1 for row in layout.body)
            and find_label_indices(layout.row_labels, layout.column_labels)
        ):
            return layout
    return None


def _is_data_row(cells: list[str], width: int) -> bool:
    if len(cells) > 1 and cells[0].lower() in _INDEX_NAMES and is_consecutive(cells[1:]):
        return False
    number_count = sum(parse_number(cell) is not None for cell in cells)
    return number_count == len(cells) or (len(cells) >= width and 2 * number_count >= len(cells))


def find_layout(rows: list[Row], row_count: int | None = None) -> Layout:
    """Find the body, header and index of a matrix that has `row_count` rows, or is square."""
    if row_count is None and (layout := find_labelled_layout(rows)):
        return layout
    start = next((index for index, row in enumerate(rows) if _is_data_row(row.cells, len(rows[-1].cells))), len(rows))
    if not (body := rows[start:]):
        return Layout([], [], False, 0)
    width = len(body[0].cells)
    if len(body) == (row_count or width) + 1 and is_consecutive(body[0].cells):  # a data frame's default header
        return Layout(body[1:], body[0].cells, False, width)
    # Rows lose their trailing empty cells, so a header can be wider.
    width = max([width, *(len(cells) for _, cells in rows[:start] if cells[0].lower() in ("", "state"))])
    headers = [row.cells for row in rows[:start] if len(row.cells) == width]
    header = next((cells for cells in headers if {*map(str.lower, cells)} & {*_INDEX_NAMES}), (headers or [[]])[-1])
    first_column = [row.cells[0] for row in body]
    has_index = width > 1 and (
        all(parse_number(cell) is None for cell in first_column)
        or (bool(header) and header[0].lower() in _INDEX_NAMES)
        or (not row_count and len(body) == width - 1 > 1 and start > 0 and is_consecutive(first_column))
    )
    if has_index and not header and start and len(rows[start - 1].cells) == width - 1:  # R omits the corner cell
        header = ["", *rows[start - 1].cells]
    return Layout(body, header[has_index:], has_index, width - has_index)


def _parse_values(path: str, layout: Layout, blank: str = "") -> np.ndarray:
    """Parse the body. If `blank` is given, it replaces empty and omitted cells."""
    if not layout.body:
        raise InputError(f"{path} contains no rows of numbers")
    comma_rows = (row for row in layout.body if "," in "".join(row.cells))
    comma_cells = [(line, cell) for line, cells in comma_rows for cell in cells[layout.has_index :] if "," in cell]
    if comma_cells and all(re.fullmatch(r"-?[1-9]\d{0,2},\d{3}", cell) for _, cell in comma_cells):
        line, cell = comma_cells[0]
        raise InputError(f"{path}, line {line}: the comma in {cell!r} could be a decimal mark or separate thousands")
    values = np.zeros((len(layout.body), layout.width))
    for numbers, row in zip(values, layout.body, strict=True):
        cells = row.cells[layout.has_index :]
        if len(cells) > layout.width or (len(cells) < layout.width and not blank):
            raise InputError(f"{path}, line {row.line}: expected {layout.width} numbers, got {len(cells)}")
        parsed = parse_numbers([cell or blank for cell in cells] if "" in cells else cells)
        if None in parsed:
            column = parsed.index(None)
            location = f"{path}, line {row.line}, column {column + layout.has_index + 1}"
            raise InputError(f"{location}: {cells[column]!r} is not a number")
        numbers[: len(parsed)] = parsed
    return values


def parse_large_matrix(text: str, row_count: int | None = None) -> np.ndarray | None:
    """Parse a large file of plain numbers in NumPy. Return None if it is small, or has another form or shape."""
    if len(text) > _LARGE_TEXT_LENGTH and (row_count or text.count("\n") ** 2 < len(text)):
        lines = text.strip().split("\n")
        with contextlib.suppress(ValueError):
            values = np.loadtxt(
                lines, delimiter=detect_separator([line[:1000] for line in lines[:5]]), comments=None, ndmin=2
            )
            if len(values) == len(lines) == (row_count or values.shape[1]) and np.isfinite(values).all():
                return values
    return None


def parse_square_matrix(path: str, layout: Layout) -> Matrix:
    """Parse a matrix with one row and one column for each agent, and sort both by label."""
    row_labels, column_labels = layout.row_labels, layout.column_labels
    values = _parse_values(path, layout, "0" if row_labels and column_labels else "")
    if len(values) != layout.width:
        raise InputError(f"{path}: expected a square matrix, got {len(values)} rows of {layout.width} numbers")
    if row_labels and column_labels:
        if column_order := find_label_indices(column_labels, row_labels):
            values = values[:, column_order]
        elif is_consecutive(row_labels):  # a data frame's default index
            row_labels = []
        elif not _are_default_names(column_labels):
            unmatched = [label for side in find_unmatched_labels(row_labels, column_labels) for label in side]
            raise InputError(f"{path}: {(unmatched or row_labels)[0]!r} must label exactly one row and one column")
    names = row_labels or column_labels
    if not names or len(set(names)) < len(names) or _are_default_names(names):
        return Matrix(values, None)
    indices = {label: index for index, label in enumerate(parse_labels(names))}
    labels = sort_labels(indices)
    order = [indices[label] for label in labels]
    return Matrix(values[np.ix_(order, order)], labels)


def _are_default_names(names: list[str]) -> bool:
    """Return whether these are the names that pandas (0, 1, ...) or R (V1, V2, ...) gives to unnamed columns."""
    is_from_r = all(re.fullmatch(r"[VX]\d+", name) for name in names)
    return extract_numbers(names) == list(range(is_from_r, len(names) + is_from_r)) and (
        is_from_r or are_numbers(names)
    )


def read_weight_matrix(path: str) -> Matrix:
    """Read a square matrix in agent order, with its labels if the file has any.

    Raises:
        InputError: The file contains no such matrix. The message names the line.
    """
    if get_format_suffix(path) in ARRAY_SUFFIXES:
        return Matrix(read_array(path, preferred_names=("w", "weights")), None)
    text = read_delimited_text(path)
    if (values := parse_large_matrix(text)) is not None:
        return Matrix(values, None)
    return parse_square_matrix(path, find_layout(split_rows(path, text)))


def read_state_table(path: str, row_count: int | None = None) -> StateTable:
    """Read a matrix with one row for each state, omitting titles and labels.

    Args:
        path: A text, Excel or array file, possibly compressed.
        row_count: The expected number of rows, which identifies a numeric header. None for a square matrix.

    Raises:
        InputError: A cell is not a number, or the labels contradict the order of the states.
    """
    if get_format_suffix(path) in ARRAY_SUFFIXES:
        array = to_real_array(read_array(path, row_count), path)
        if array.ndim > 2:
            raise InputError(f"{path} must contain a matrix, but its shape is {array.shape}")
        return StateTable(array.reshape(len(array), -1), [f"{path}, row {row}" for row in range(len(array))])
    text = read_delimited_text(path)
    if (values := parse_large_matrix(text, row_count)) is not None:
        return StateTable(values, [f"{path}, line {row + 1}" for row in range(len(values))])
    layout = find_layout(split_rows(path, text), row_count)
    labels, columns = layout.row_labels, layout.column_labels
    if "state" in map(str.lower, columns):
        raise InputError(f"{path}: the column of states must come first")
    # States are numbered by position, so labels that imply another order must not be discarded.
    if (are_numbers(labels) and not is_consecutive(labels)) or (labels != columns and {*labels} == {*columns}):
        raise InputError(f"{path}: the rows are labelled {', '.join(labels[:6]):.60}, but must be in the states' order")
    return StateTable(_parse_values(path, layout), [f"{path}, line {row.line}" for row in layout.body])
