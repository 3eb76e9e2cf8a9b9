"""A square sparse matrix on NumPy alone. Importing SciPy takes longer than a small run."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

import numpy as np

if TYPE_CHECKING:
    from scipy import sparse


def sort_distinct(keys: np.ndarray) -> np.ndarray:
    """`np.unique` for non-negative integers. On many distinct ones, its hash table is ten times slower than sorting."""
    keys = np.sort(keys, axis=None)
    return keys[np.diff(keys, prepend=-1) != 0]


@dataclass(frozen=True, eq=False)
class SparseMatrix:
    """The non-zero entries, sorted by row and then by column.

    Example:
        >>> SparseMatrix.from_entries(2, [1, 0, 1], [0, 0, 0], [1.0, 2.0, 3.0]).to_dense().tolist()
        [[2.0, 0.0], [4.0, 0.0]]
    """

    size: int
    rows: np.ndarray
    columns: np.ndarray
    values: np.ndarray

    @classmethod
    def from_entries(cls, size: int, rows: Any, columns: Any, values: Any) -> Self:
        """Sort the entries, sum duplicates and remove zeros."""
        keys = np.asarray(rows, np.int64) * size + np.asarray(columns, np.int64)
        order = np.argsort(keys, kind="stable")
        keys, values = keys[order], np.broadcast_to(np.asarray(values, np.float64), keys.shape)[order]
        starts = np.flatnonzero(np.diff(keys, prepend=-1))
        sums = np.add.reduceat(values, starts)
        keys = keys[starts[sums != 0]]
        return cls(size, keys // size, keys % size, sums[sums != 0])

    @classmethod
    def from_sum(cls, size: int, matrices: list[Self]) -> Self:
        if len(matrices) < 2:
            return matrices[0] if matrices else cls.from_entries(size, [], [], [])
        return cls.from_entries(
            size, *map(np.concatenate, zip(*((m.rows, m.columns, m.values) for m in matrices), strict=True))
        )

    @property
    def nnz(self) -> int:
        return len(self.values)

    def diagonal(self) -> np.ndarray:
        return np.bincount(self.rows, self.values * (self.rows == self.columns), self.size).astype(np.float64)

    def off_diagonal(self) -> SparseMatrix:
        mask = self.rows != self.columns
        return SparseMatrix(self.size, self.rows[mask], self.columns[mask], self.values[mask])

    def transpose(self) -> SparseMatrix:
        return SparseMatrix.from_entries(self.size, self.columns, self.rows, self.values)

    def permute_agents(self, order: Any) -> SparseMatrix:
        """Return the matrix whose row and column i are this one's row and column `order[i]`."""
        inverse = np.argsort(order)
        return SparseMatrix.from_entries(self.size, inverse[self.rows], inverse[self.columns], self.values)

    def sum_rows(self) -> np.ndarray:
        return np.bincount(self.rows, self.values, self.size)

    def sum_columns(self) -> np.ndarray:
        return np.bincount(self.columns, self.values, self.size)

    def find_extra_entry(self, other: SparseMatrix) -> tuple[int, int] | None:
        """Return the first (row, column) that is non-zero here and zero in `other`, or None."""
        keys, other_keys = (matrix.rows * self.size + matrix.columns for matrix in (self, other))
        extra = keys[~np.isin(keys, other_keys, assume_unique=True)]
        return divmod(int(extra[0]), self.size) if len(extra) else None

    def is_symmetric(self) -> bool:
        order = np.argsort(self.columns * self.size + self.rows)
        has_symmetric_pattern = np.array_equal([self.rows, self.columns], [self.columns[order], self.rows[order]])
        return has_symmetric_pattern and bool(np.abs(self.values - self.values[order]).max(initial=0) < 1e-12)

    def to_dense(self) -> np.ndarray:
        dense = np.zeros((self.size, self.size))
        dense[self.rows, self.columns] = self.values
        return dense

    def to_scipy(self) -> sparse.csr_array:
        from scipy import sparse

        starts = np.searchsorted(self.rows, np.arange(self.size + 1)).astype(np.int32)
        return sparse.csr_array((self.values, self.columns.astype(np.int32), starts), shape=(self.size, self.size))
