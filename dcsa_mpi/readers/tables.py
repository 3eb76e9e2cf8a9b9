"""Reads named numeric columns from a table in any supported format."""

import itertools
import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from ..config.options import format_flag
from ..errors import InputError, make_unknown_name_error, wrap_error
from .cells import parse_number
from .labels import normalize_label
from .table_sources import open_source

_MISSING_TOKENS = {"", "na", "n/a", "n.a.", "#n/a", "<na>", "nan", "-nan", "nat", "null", "none", "nil", "missing"}
_MISSING_TOKENS |= {"-", "--", "---", "\N{EN DASH}", "\N{EM DASH}", "?", ".", "..", "\\n"}
_BOOLEANS = {"true": "1", "false": "0", "yes": "1", "no": "0"}
_DECIMAL_COMMA = re.compile(r"[-+\N{MINUS SIGN}]?\d*,\d+([eE][-+]?\d+)?")
_THOUSANDS = re.compile(r"[-+\N{MINUS SIGN}]?[1-9]\d{0,2},\d{3}")
_FORMATTED_NUMBER = re.compile(r"[-+(]?[$€£]?\s?(\d{1,3}([,.'\s]\d{3})+|\d+)([.,]\d+)?\s?[-)%$€£]?")
_AGGREGATE_LABELS = ("total", "totals", "grand total", "sum", "mean", "average")


class Columns(NamedTuple):
    """The result of `Table.read_columns`."""

    values: np.ndarray  # [rows, numeric columns], NaN where a cell is missing
    cells: pd.DataFrame  # the unconverted columns by column index; its index has the line numbers


class Table:
    """A delimited text file (also compressed), an .xlsx workbook, a Parquet file or a DataFrame.

    Args:
        data: A path or a DataFrame.
        known_column: A column name that identifies the header among title lines. Default: the first full row.
        na_values: Additional cell values that mean "missing".
        name: Identifies the table in error messages. Default: the path.

    Raises:
        InputError: If the file cannot be read, or lacks `known_column`.

    Example:
        >>> table = Table(pd.DataFrame({"Wind": ["1,5", "calm", "2,25"]}), na_values=["calm"])
        >>> table.read_columns([table.find_column("wind")]).values.ravel().tolist()
        [1.5, nan, 2.25]
    """

    def __init__(
        self, data: str | pd.DataFrame, known_column: str | None = None, na_values: Sequence[str] = (), name: str = ""
    ) -> None:
        self.name = name or (data if isinstance(data, str) else "the DataFrame")
        self._source = open_source(data, self.name, known_column)
        self.column_names = self._source.column_names
        self._missing_tokens = {*_MISSING_TOKENS, *(value.lower() for value in na_values)}
        self._missing_numbers = [number for number in map(parse_number, na_values) if number is not None]

    def find_column(self, name: str) -> int:
        """Return the index of the column `name`. Without an exact match, letter case and spacing are ignored."""
        indices = [index for index, candidate in enumerate(self.column_names) if candidate == name]
        if not indices:
            key = normalize_label(name)
            indices = [index for index, candidate in enumerate(self.column_names) if normalize_label(candidate) == key]
        if not indices:
            raise wrap_error(self.name, make_unknown_name_error("column", name, filter(None, self.column_names)))
        if len(indices) > 1:
            raise InputError(f"{self.name}: {len(indices)} columns are named {name!r}")
        return indices[0]

    def get_sample(self, index: int, max_count: int | None = 200) -> list[str]:
        """Return up to `max_count` non-missing cells from a column's first rows."""
        cells = (row[index] for row in self._source.iterate_sample() if index < len(row))
        return list(itertools.islice((cell for cell in cells if cell.lower() not in self._missing_tokens), max_count))

    def is_numeric(self, index: int) -> bool:
        """Return whether most sampled cells resemble numbers, so that a typo raises an error and hides no column."""
        cells = self.get_sample(index)
        return 2 * sum(map(_resembles_number, cells)) > len(cells)

    def format_location(self, line: int, index: int) -> str:
        """Return the file, line and column for an error message."""
        return f"{self.name}, {self._source.row_term} {line}, column {self.column_names[index]!r}"

    def read_columns(
        self, number_indices: Sequence[int], raw_indices: Sequence[int] = (), label_index: int | None = None
    ) -> Columns:
        """Read all data rows: not blank rows, a row of units, or closing aggregates such as Total.

        Args:
            number_indices: The columns to convert to floats.
            raw_indices: The columns to return with their inferred type.
            label_index: A column to return as text.

        Raises:
            InputError: If there are no rows, or a cell is neither missing nor a finite number.
        """
        decimal_mark = self._detect_decimal_mark([cell for i in number_indices for cell in self.get_sample(i)])
        text_indices = [] if label_index is None else [label_index]
        value_chunks, cell_chunks = list[np.ndarray](), []
        for chunk in self._source.read_chunks(number_indices, text_indices, decimal_mark or "."):
            if not value_chunks and len(chunk) > 1 and _starts_with_units(chunk, number_indices):
                chunk = chunk.iloc[1:]
            chunk = _drop_aggregate_rows(chunk)
            value_chunks.append(np.column_stack([self._parse_numbers(chunk[i], decimal_mark) for i in number_indices]))
            cell_chunks.append(chunk[list(dict.fromkeys([*raw_indices, *text_indices]))])
        if not sum(map(len, value_chunks)):
            raise InputError(f"{self.name} has a header and no rows")
        values = np.concatenate(value_chunks)
        for number in self._missing_numbers:
            # The tolerance matches a code such as -999.9 that was stored in single precision.
            values[np.abs(values - number) <= (1e-7 * abs(number) if number % 1 else 0)] = np.nan
        cells = pd.concat(cell_chunks)
        if label_index is not None:
            cells[label_index] = cells[label_index].astype(str).fillna("").str.strip()
        return Columns(values, cells)

    def _detect_decimal_mark(self, cells: list[str]) -> str | None:
        if "," not in (text := "".join(cells)):
            return "." if "." in text else None
        with_comma = [cell for cell in cells if "," in cell and _DECIMAL_COMMA.fullmatch(cell)]
        is_unambiguous = self._source.separator == ";" or not all(map(_THOUSANDS.fullmatch, with_comma))
        return "," if is_unambiguous and len(with_comma) > sum("." in cell for cell in cells) else "."

    def _parse_numbers(self, cells: pd.Series, decimal_mark: str | None) -> np.ndarray:
        if cells.dtype.kind in "biuf":
            values = cells.to_numpy(float, na_value=np.nan)
            is_invalid = np.isinf(values)
        else:
            codes, distinct = pd.factorize(cells.astype(str).fillna(""))
            text = pd.Series(distinct).str.strip().str.lower()
            decimal_mark = decimal_mark or self._detect_decimal_mark(text.tolist()) or "."
            is_missing, other_mark = text.isin(self._missing_tokens), "." if decimal_mark == "," else ","
            text = text.replace(_BOOLEANS).mask(is_missing | text.str.contains(other_mark, regex=False), "")
            text = text.str.replace(decimal_mark, ".").str.replace("\N{MINUS SIGN}", "-")
            values = pd.to_numeric(text, errors="coerce").to_numpy(float)[codes]
            is_invalid = ~np.isfinite(values) & ~is_missing.to_numpy()[codes]
        if is_invalid.any():
            cell = str(cells[is_invalid].iloc[0])[:40]
            remedy = f"if it marks a missing value, add it to {format_flag('na_values')}"
            if _resembles_number(cell):
                remedy = "use one decimal mark, and no thousands separator or unit"
            location = self.format_location(cells.index[is_invalid][0], cells.name)
            raise InputError(f"{location}: {cell!r} is not a finite number; {remedy}")
        return values


def _resembles_number(cell: str) -> bool:
    return parse_number(cell) is not None or bool(_FORMATTED_NUMBER.fullmatch(cell))


def _starts_with_units(chunk: pd.DataFrame, number_indices: Sequence[int]) -> bool:
    """Return whether the first row continues the header: no cell starts like a number, a date or a Boolean."""
    if isinstance(first := chunk.iat[0, number_indices[0]], np.number) and np.isfinite(first):
        return False
    row = chunk.iloc[0]
    cells = [str(cell).strip().lower() for cell in row.dropna()]
    has_data = any(re.match(r"\W?\.?\d(?!/[a-z])", cell) or cell in _BOOLEANS for cell in cells)
    return not has_data and any(str(cell).strip().lower() not in _MISSING_TOKENS for cell in row[list(number_indices)])


def _drop_aggregate_rows(chunk: pd.DataFrame) -> pd.DataFrame:
    """Drop a spreadsheet's closing rows, such as Total. A label that also occurs in earlier rows is data."""
    for _, column in chunk.items():
        if not all(map(pd.isna, labels := column.array[-5:].tolist())):
            break
    else:
        return chunk
    lines = [
        line
        for line, label in zip(chunk.index[-5:], labels, strict=True)
        if str(label).strip(" :").lower() in _AGGREGATE_LABELS and not (column.head(-5) == label).any()
    ]
    return chunk.drop(lines) if lines else chunk
