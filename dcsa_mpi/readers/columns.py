"""Splits the regular remainder of a long text file into columns, with no Python object for each cell."""

from typing import NamedTuple

import numpy as np

from .cells import COMMENT_MARKERS


class TextColumn(NamedTuple):
    """The cell in row r is `cells[codes[r]]`."""

    cells: list[str]
    codes: np.ndarray

    def append_rows(self, other: TextColumn) -> TextColumn:
        return TextColumn(self.cells + other.cells, np.concatenate([self.codes, other.codes + len(self.cells)]))


class ColumnReader:
    """Lines of equal cell count, without comments or padding.

    Raises:
        ValueError: From any method, if the text is irregular. `split_rows` handles or reports such text.

    Example:
        >>> ColumnReader("a,1\\nb,2\\na,3", ",", 2).get_text(0).cells
        ['a', 'b']
    """

    def __init__(self, text: str, separator: str, width: int) -> None:
        import pyarrow
        from pyarrow import csv

        if any(marker in text for marker in COMMENT_MARKERS):
            raise ValueError("the text may contain comments")
        names = list(map(str, range(width)))
        self._table = csv.read_csv(
            pyarrow.BufferReader(text.encode()),
            csv.ReadOptions(column_names=names, use_threads=False),
            csv.ParseOptions(delimiter=separator, newlines_in_values=True),
            csv.ConvertOptions(column_types=dict.fromkeys(names, pyarrow.large_string())),
        )
        self.width = width

    def get_text(self, index: int) -> TextColumn:
        encoded = self._table.column(index).combine_chunks().dictionary_encode()
        cells = encoded.dictionary.to_pylist()
        if not all(cell and " ".join(cell.split()) == cell and '"' not in cell for cell in cells):
            raise ValueError(f"column {index} has an empty or padded cell")
        return TextColumn(cells, np.from_dlpack(encoded.indices))

    def get_numbers(self, index: int) -> np.ndarray:
        numbers = np.from_dlpack(self._table.column(index).combine_chunks().cast("float64"))
        if not np.isfinite(numbers).all():
            raise ValueError(f"column {index} has a number that is not finite")
        return numbers
