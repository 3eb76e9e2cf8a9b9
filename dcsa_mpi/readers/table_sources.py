"""Locates the header of a text file, workbook, Parquet file or DataFrame, and yields its cells by column index."""

import functools
import io
import itertools
import os
import re
import warnings
from collections.abc import Collection, Iterator
from typing import Protocol

import pandas as pd

from ..config import limits
from ..errors import InputError, make_unknown_name_error, wrap_error
from .cells import detect_separator, parse_number, split_cells
from .frames import PARQUET_SUFFIXES, WORKBOOK_SUFFIXES, read_frames
from .labels import normalize_label
from .text import get_format_suffix, read_text, require_file

SAMPLE_ROW_COUNT = 2000
_CHUNK_CELL_COUNT = 4_000_000
_COMMENT_PREFIX = re.compile(r"^#+ +(?=[^,;|\t])")  # numpy.savetxt writes one before the header


class TableSource(Protocol):
    """Cells whose columns are numbered from 0, and whose index is the line or row number for error messages."""

    name: str
    row_term: str  # "line" or "row"
    separator: str | None
    column_names: list[str]

    def iterate_sample(self) -> Iterator[list[str]]:
        """Yield the non-blank rows among the first `SAMPLE_ROW_COUNT`, as text."""

    def read_chunks(
        self, number_indices: Collection[int], text_indices: Collection[int], decimal_mark: str
    ) -> Iterator[pd.DataFrame]:
        """Yield all non-blank rows. The arguments are hints on how to parse the columns."""


def open_source(data: str | pd.DataFrame, name: str, known_column: str | None) -> TableSource:
    """Open a path or a DataFrame. In a text file or workbook, the header is the row that contains `known_column`."""
    if isinstance(data, pd.DataFrame):
        return _FrameSource(data, name)
    require_file(data, limits.DATA_FILE_BYTES)
    limits.require_memory(4.0 * os.path.getsize(data), f"reading {name}")
    suffix = get_format_suffix(data)
    if suffix in (".xls", ".xlsb", ".ods", ".numbers"):
        raise InputError(f"{name}: {suffix} workbooks are not supported; save the sheet as .xlsx or .csv")
    if suffix in PARQUET_SUFFIXES:
        return _FrameSource(read_frames(data, limits.DATA_FILE_BYTES)[""], name)
    if suffix in WORKBOOK_SUFFIXES:
        return _select_sheet(read_frames(data, limits.DATA_FILE_BYTES), name, known_column)
    return _TextSource(read_text(data, limits.DATA_FILE_BYTES), name, known_column)


def _select_sheet(sheets: dict[str, pd.DataFrame], name: str, known_column: str | None) -> TableSource:
    """Return the only sheet that has `known_column`. As text, it gets the same header search as any other file."""
    sources, errors = {}, []
    for title, sheet in sheets.items():
        text = sheet.map(lambda cell: " ".join(str(cell).split())).to_csv(sep="\t", header=False, index=False)
        try:
            sources[title] = _TextSource(text, name, known_column, "\t")
        except InputError as error:
            errors.append(error)
    if len(sources) > 1:
        raise InputError(f"{name}: the sheets {', '.join(map(repr, sources))} all match; save one sheet per file")
    if not sources:
        raise errors[0]
    return next(iter(sources.values()))


class _FrameSource:
    row_term = "row"
    separator: str | None = None

    def __init__(self, frame: pd.DataFrame, name: str) -> None:
        has_time_index = isinstance(frame.index, pd.DatetimeIndex | pd.PeriodIndex)
        if has_time_index or any(level is not None and level not in frame.columns for level in frame.index.names):
            frame = frame.reset_index(allow_duplicates=True, names=[level or "" for level in frame.index.names])
        self.name, self.column_names = name, [str(column).strip() for column in frame.columns]
        self._frame = frame.set_axis(range(frame.shape[1]), axis=1).reset_index(drop=True)
        self._sample = self._frame.head(SAMPLE_ROW_COUNT).astype(str).fillna("").to_numpy().tolist()

    def iterate_sample(self) -> Iterator[list[str]]:
        return iter(self._sample)

    def read_chunks(
        self, number_indices: Collection[int], text_indices: Collection[int], decimal_mark: str
    ) -> Iterator[pd.DataFrame]:
        yield self._frame


class _TextSource:
    row_term = "line"

    def __init__(self, text: str, name: str, known_column: str | None, separator: str | None = None) -> None:
        # The C parser of pandas reads bytes several times faster than text.
        self.name, self._content = name, text.rstrip().encode()
        lines = [line.decode().rstrip("\n") for line in itertools.islice(io.BytesIO(self._content), SAMPLE_ROW_COUNT)]
        if not self._content:
            raise InputError(f"{name} is empty")
        body = [line for line in lines if line.strip() and not line.startswith(("#", "sep="))]
        self.separator = separator or detect_separator(body[-60:])
        key = normalize_label(known_column or "")
        if key and key in (normalize_label(line.strip('" ')) for line in body[:50]):
            rows = (split_cells(line, self.separator) for line in body[:50])
            has_column = any(key in map(normalize_label, row) for row in rows if len(row) > 1)
            # A single column's name may contain a space, and its numbers a comma.
            self.separator = self.separator if has_column else ";"
        self._lines, final_separator = lines, self.separator
        self._get_row = functools.cache(
            lambda index: split_cells(_COMMENT_PREFIX.sub("", lines[index]), final_separator)
        )
        header_index = self._find_header(known_column)
        self.column_names, self._header_line = self._get_row(header_index), header_index + 1
        self._first_rows = list(itertools.islice(self.iterate_sample(), 200))
        self._align_header(lines[header_index].startswith("# "))

    def iterate_sample(self) -> Iterator[list[str]]:
        return filter(any, map(self._get_row, range(self._header_line, len(self._lines))))

    def _find_header(self, known_column: str | None) -> int:
        lines = self._lines

        def count_cells(index: int) -> int:
            return sum(map(bool, self._get_row(index)))

        leading = range(min(len(lines), 200))
        if known_column is None:
            return self._find_first_full_row([count_cells(index) for index in leading])
        key, matches = normalize_label(known_column), list[int]()
        first_word = re.split(r"\W", key)[0]  # avoids splitting most lines
        for index in range(len(lines)):
            if matches and index > matches[-1] + 50:
                break
            if first_word in normalize_label(lines[index]) and key in map(normalize_label, self._get_row(index)):
                matches.append(index)
        if not matches:
            header = self._get_row(max(leading[:20], key=count_cells))
            raise wrap_error(self.name, make_unknown_name_error("column", known_column, filter(None, header)))
        matches = [index for index in matches if not _COMMENT_PREFIX.match(lines[index])] or matches[-1:]
        return max(matches[:2], key=count_cells)  # a title may equal the column's name

    def _find_first_full_row(self, cell_counts: list[int]) -> int:
        """Return the header's index when no column name is known. Names may be integers, such as sensor numbers."""
        uncommented = [count for count, line in zip(cell_counts, self._lines, strict=False) if line[:1] != "#"]
        width = max(uncommented, default=0) or max(cell_counts)
        full = [i for i, count in enumerate(cell_counts) if count and count + (not self._get_row(i)[0]) >= width]
        index = next((index for index in full if not self._lines[index].startswith("#")), full[0])
        if all(parse_number(cell) is not None for cell in self._get_row(index)[1:] or self._get_row(index)):
            is_commented = index - 1 in full
            lacks_index_name = index > 0 and cell_counts[index - 1] == width - 1 > 0 and self._get_row(index)[0]
            if is_commented or lacks_index_name:
                return index - 1
            if any(re.match(r"-?\d+[-.,/]\d", cell) for cell in self._get_row(index)):
                raise InputError(f"{self.name}, line {index + 1}: expected a header of column names, found data")
        return index

    def _align_header(self, is_commented: bool) -> None:
        """Add the name that R and numpy.savetxt omit above a column of row names."""
        name_count, widths = len(self.column_names), {len(row) for row in self._first_rows}
        if widths == {name_count + 1} and any(row[-1] for row in self._first_rows):
            row_names = [row[0] for row in self._first_rows]
            numbers = [int(cell) for cell in row_names if cell.isdecimal()]
            # Unquoted decimal commas also add a cell, but the integer parts do not increase throughout.
            is_index = len(set(row_names)) == len(row_names) > 2 and numbers == sorted(numbers)
            if is_index or (is_commented and self.separator is None):
                self.column_names = ["", *self.column_names]
        elif self.separator is None and 0 < max(widths, default=0) < name_count:
            raise InputError(
                f"{self.name}, line {self._header_line}: {name_count} names over rows of {max(widths)} cells; quote "
                "a name that contains a space, and write NA for a missing cell"
            )

    def read_chunks(
        self, number_indices: Collection[int], text_indices: Collection[int], decimal_mark: str
    ) -> Iterator[pd.DataFrame]:
        width = len(self.column_names)
        # The parser recognizes NA fast, but only another column then distinguishes a row of NA from a blank row.
        has_other_column = any(
            index not in number_indices and all(row[index : index + 1] > [""] for row in self._first_rows)
            for index in range(width)
        )
        missing_tokens = {index: [""] for index in range(width + 1)}
        missing_tokens |= {index: ["", "NA", "NaN"] for index in number_indices if has_other_column}
        stream = io.BytesIO(self._content)
        for _ in range(self._header_line):
            stream.readline()
        try:
            with warnings.catch_warnings(action="error", category=pd.errors.ParserWarning):
                for chunk in pd.read_csv(
                    stream,
                    sep=self.separator or r"\s+",
                    decimal=decimal_mark,
                    header=None,
                    names=range(width + 1),  # the extra column receives surplus cells
                    index_col=False,
                    dtype=dict.fromkeys(text_indices, str),
                    skipinitialspace=True,
                    skip_blank_lines=False,
                    keep_default_na=False,
                    na_values=missing_tokens,
                    chunksize=max(1000, _CHUNK_CELL_COUNT // width),
                    low_memory=False,
                ):
                    chunk.index += self._header_line + 1
                    yield self._drop_blank_rows(chunk)
        except (pd.errors.ParserError, pd.errors.ParserWarning) as error:
            match = re.search(r"(line|row) (\d+)", str(error))
            offset = int(match[2]) + (match[1] == "row") if match else 1
            raise self._make_row_length_error(self._header_line + offset) from None

    def _drop_blank_rows(self, chunk: pd.DataFrame) -> pd.DataFrame:
        if (line := chunk.pop(len(self.column_names)).first_valid_index()) is not None:
            raise self._make_row_length_error(line)
        if not chunk[0].hasnans:
            return chunk
        is_blank = chunk.isna().all(axis=1)
        if len(self.column_names) == 1 and (is_interior := is_blank & (~is_blank).cummax()).any():
            raise InputError(
                f"{self.name}, line {is_interior.idxmax()}: with only one column, a blank line could be spacing or a "
                "missing value; delete it, or write NA"
            )
        return chunk[~is_blank] if is_blank.any() else chunk

    def _make_row_length_error(self, line: int) -> InputError:
        return InputError(
            f"{self.name}, line {line}: more cells than the header's {len(self.column_names)}, or an unclosed quote; "
            "quote a cell that contains the separator"
        )
