"""Means of theta and F over the agents and over consecutive batches of iterations."""

import functools
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

_MAX_BATCHES_PER_DOUBLING, _MIN_BATCHES_PER_DOUBLING = 64, 8
_VALUES_PER_DOUBLING = 32_768
_LARGE_STATE_SIZE = 65_536  # above this N d, reducing a batch over the agents costs as much as an iteration


class BatchGrid(NamedTuple):
    """Batch boundaries. The batch length doubles at each power of two, whatever the length of the run."""

    batches_per_doubling: int

    @classmethod
    def for_size(cls, agent_count: int, dim: int) -> BatchGrid:
        count = 1 << max(1, _VALUES_PER_DOUBLING // dim).bit_length() - 1
        max_count = _MAX_BATCHES_PER_DOUBLING // (2 if agent_count * dim > _LARGE_STATE_SIZE else 1)
        return cls(min(max(count, _MIN_BATCHES_PER_DOUBLING), max_count))

    def get_length(self, iteration: int) -> int:
        """Return the length of the batch that starts at or contains `iteration`."""
        return 1 << max(1, iteration // self.batches_per_doubling).bit_length() - 1

    def round_up(self, iteration: int) -> int:
        return iteration + -iteration % self.get_length(iteration)

    def get_boundaries(self, after: int, until: int) -> np.ndarray:
        """Return the boundaries in (after, until]."""
        parts = [np.empty(0, np.int64)]
        while (first := self.round_up(after + 1)) <= until:
            length = self.get_length(first)
            after = min(until, 2 * self.batches_per_doubling * length)
            parts.append(np.arange(first, after + 1, length))
        return np.concatenate(parts)


class Batches(NamedTuple):
    """Consecutive batches of equal length."""

    first_iteration: int
    length: int
    theta: np.ndarray  # [batches, d]
    operator: np.ndarray  # [batches, d]: F, before the preconditioner


@dataclass
class BatchMeans:
    """The root's batches since iteration 0. Those that were not recorded are NaN."""

    sums: np.ndarray  # [2 * batches_per_doubling, 2, d]: of theta and of F
    last_total: np.ndarray  # the engine's running total of theta at `last_boundary`
    last_boundary: int = 0

    @classmethod
    def create_initial(cls, grid: BatchGrid, dim: int) -> BatchMeans:
        return cls(np.full((2 * grid.batches_per_doubling, 2, dim), np.nan), np.zeros(dim))

    @functools.cached_property
    def grid(self) -> BatchGrid:
        return BatchGrid(len(self.sums) // 2)

    def add_batch(self, boundary: int, totals: np.ndarray, resets_total: bool, stride: int = 1) -> None:
        """Add the batch that ends at `boundary`. If `resets_total`, the engine's total of theta restarts there.

        Up to `stride` iterations may be recorded at once. Their batches get equal parts, which later merging adds up.
        """
        length = self.grid.get_length(self.last_boundary)
        first, stop = self.last_boundary // length, boundary // length
        if 0 < boundary - self.last_boundary <= max(length, stride) and stop <= len(self.sums):
            np.subtract(totals[0], self.last_total, out=self.sums[first, 0])
            self.sums[first, 1] = totals[1]
            if stop > first + 1:
                self.sums[first:stop] = self.sums[first] / (stop - first)
        if boundary >= len(self.sums) * length:
            self._merge_pairs(length, self.grid.get_length(boundary))
        self.last_boundary, self.last_total = boundary, np.zeros_like(totals[0]) if resets_total else totals[0]

    def _merge_pairs(self, length: int, new_length: int) -> None:
        half = len(self.sums) // 2
        for _ in range(new_length.bit_length() - length.bit_length()):
            for index in range(half):  # one operation on overlapping slices would allocate a temporary
                np.add(self.sums[2 * index], self.sums[2 * index + 1], out=self.sums[index])
            self.sums[half:] = np.nan

    def discard_batches(self) -> None:
        self.sums[:] = np.nan
        self.last_total = np.full_like(self.last_total, np.nan)

    def get_batches(self, first_iteration: int) -> Batches:
        """Return the uninterrupted sequence of recorded batches that starts at `first_iteration` or later."""
        length = self.grid.get_length(self.last_boundary)
        first, stop = -(-first_iteration // length), self.last_boundary // length
        missing = np.flatnonzero(~np.isfinite(self.sums[first:stop]).all(axis=(1, 2)))
        first += int(missing[-1]) + 1 if len(missing) else 0
        return Batches(first * length, length, *(self.sums[first:stop] / length).swapaxes(0, 1))

    def compute_residual(self) -> float:
        """Return the squared norm of the mean of F over the later half of the iterations."""
        operator = self.get_batches(self.last_boundary // 2).operator
        return float(np.sum(operator.mean(axis=0) ** 2)) if len(operator) else np.nan
