"""Splits delimited text into cells, and parses numeric cells."""

import contextlib
import csv
import math
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from fractions import Fraction
from typing import NamedTuple

from ..errors import InputError

COMMENT_MARKERS = ("#", "%")
MAX_TITLE_ROWS = 10
_COMMENT_LINE = re.compile(r"\s*(%|sep=|#(?!N/A|[A-Z/0]+[!?]))")  # a spreadsheet's #DIV/0! is a cell
_UNQUOTED_HASH = re.compile(r'\s+#(?=[^"]*(?:"[^"]*"[^"]*)*$)')
_OPEN_QUOTE = re.compile(r'(^|[,;|\t])\s*"([^"]|"")*$')
_PROBABLE_COMMENT = re.compile(r" #(?! ?\w+\"?[,;|\t]\S).*")  # but not in "Pump # 1,tank"
_SAMPLE_LINE_COUNT = 200


class Row(NamedTuple):
    line: int  # counted from 1
    cells: list[str]


def parse_number(cell: str) -> float | None:
    """Return the finite value of a cell, or None.

    Example:
        >>> [parse_number(cell) for cell in ("0,25", "1/4", "2.5e-1", "NaN")]
        [0.25, 0.25, 0.25, None]
    """
    text = cell.replace(",", ".").replace("\N{MINUS SIGN}", "-")
    try:
        value = float(Fraction(text)) if "/" in text else float(text)
    except ValueError, ArithmeticError:
        return None
    return value if math.isfinite(value) and "_" not in text else None


def parse_numbers(cells: list[str]) -> Sequence[float | None]:
    """`parse_number` for each cell, several times faster if all are plain numbers."""
    with contextlib.suppress(ValueError):
        values = list(map(float, cells))
        if math.isfinite(sum(values)) and "_" not in "".join(cells):
            return values
    return list(map(parse_number, cells))


def are_numbers(cells: Iterable[str]) -> bool:
    return all(parse_number(cell) is not None for cell in cells)


def split_cells(line: str, separator: str | None) -> list[str]:
    """Split one line into stripped, unquoted cells. A `separator` of None means white space."""
    if '"' not in line:
        return list(map(str.strip, line.split(separator))) if line else []
    text = line if separator else " ".join(line.split())
    try:
        return [cell.strip() for cell in next(csv.reader([text], delimiter=separator or " ", skipinitialspace=True))]
    except csv.Error as error:
        raise InputError(f"the line that starts with {line[:40]!r} is not delimited text: {error}") from None


def detect_separator(lines: list[str]) -> str | None:
    """Return the separator that splits most of the first lines, or None for white space."""
    sample = [line for line in lines[:_SAMPLE_LINE_COUNT] if line.strip()]
    if not re.search("[;|,]", "".join(sample)) and not all("\t" in line for line in sample[(len(sample) - 1) // 2 :]):
        return None  # tabs mixed with spaces
    best_separator, best_fraction = None, 0.0
    for separator in "\t;|,":  # the comma is last because it can be a decimal mark
        fraction = sum(len(split_cells(line, separator)) > 1 for line in sample) / max(1, len(sample))
        if fraction >= 0.5 and fraction > best_fraction + 0.25:
            best_separator, best_fraction = separator, fraction
    return best_separator


def _split_row(line: str, separator: str | None) -> list[str]:
    """Split a line, without its trailing empty cells and inline comment. A `#` inside a text cell is kept."""
    for marker in _UNQUOTED_HASH.finditer(line) if "#" in line else ():
        cells = split_cells(line[: marker.start()], separator)
        follows_number = are_numbers(cells[-1:])
        if separator is None:
            is_comment = not line[marker.end() :][:1].strip() or (follows_number and len(cells) > 1)
        else:
            is_comment = follows_number and len(cells) > 1 and "#" not in cells[0] and separator not in marker[0]
        if is_comment:
            break
    else:
        cells = split_cells(line, separator)
    while cells and not cells[-1]:
        cells.pop()
    return cells


def _select_data_rows(marked_rows: list[Row], rows: list[Row]) -> list[Row]:
    """Return the rows whose leading `#` or `%` is part of a label, judging by the labels in the unmarked `rows`."""
    labels = {cell for row in rows for cell in row.cells}
    has_marked_labels = any(label.startswith(COMMENT_MARKERS) for label in labels)
    is_numeric = bool(rows) and all(are_numbers(row.cells[:2]) for row in rows[-2:])
    width = Counter(len(row.cells) for row in rows).most_common(1)[0][0] if rows else None

    def is_data(cells: list[str]) -> bool:
        if cells[0] in labels:
            return True
        if len(cells) < 2 or width not in (None, len(cells)) or not re.match(r".\w", cells[0]):
            return False
        if re.match(r"[#%]\w", cells[1]):
            return True
        is_disabled_row = not has_marked_labels and (is_numeric or cells[0][1:] in labels)
        return cells[1] in labels and not is_disabled_row

    return [row for row in marked_rows if is_data(row.cells)]


def _join_quoted_lines(path: str, lines: list[str]) -> Iterator[tuple[int, str]]:
    """Yield the non-blank lines and their numbers. A line break inside a quoted cell becomes a space."""
    numbered_lines = enumerate(lines, 1)
    for number, line in numbered_lines:
        if line.count('"') % 2 and _OPEN_QUOTE.search(line) and not line.startswith(COMMENT_MARKERS):
            for _, continuation in numbered_lines:
                line += f" {continuation}"
                if continuation.count('"') % 2:
                    break
            else:
                raise InputError(f"{path}: line {number} opens a quote that is not closed")
        if line.strip():
            yield number, line


def split_rows(path: str, text: str) -> list[Row]:
    """Split a file's text into rows, omitting blank lines, comments, a spreadsheet's `sep=` line and empty margins.

    Raises:
        InputError: There is no row, or a quote is not closed.

    Example:
        >>> split_rows("edges.csv", "# links\\nhub,Pump # 1\\n1,2 # comment")
        [Row(line=2, cells=['hub', 'Pump # 1']), Row(line=3, cells=['1', '2'])]
    """
    numbered_lines = list(_join_quoted_lines(path, text.split("\n")))
    marked_lines = {number: line for number, line in numbered_lines if _COMMENT_LINE.match(line)}
    unmarked_lines = [(number, line) for number, line in numbered_lines if number not in marked_lines]
    sample = [line for _, line in (unmarked_lines or numbered_lines)[:_SAMPLE_LINE_COUNT]]
    separator = detect_separator([_PROBABLE_COMMENT.sub("", line) for line in sample])

    def split_all(source: Iterable[tuple[int, str]]) -> list[Row]:
        return [Row(number, cells) for number, line in source if (cells := _split_row(line, separator))]

    rows = split_all(unmarked_lines)
    if marked_lines:
        rows = sorted(rows + _select_data_rows(split_all(marked_lines.items()), rows))
    if not rows:
        raise InputError(f"{path} is empty, or contains only comments")
    if not any(row.cells[0] for row in rows):
        margin = min(next(index for index, cell in enumerate(row.cells) if cell) for row in rows)
        return [Row(row.line, row.cells[margin:]) for row in rows]
    return rows
