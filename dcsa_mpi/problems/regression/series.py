"""Builds an agent's design matrix in time order: an intercept, the target's lags, then the features."""

import math
from collections import Counter
from typing import NamedTuple

import numpy as np

from ...config import limits
from ...config.options import format_flag
from ...console import format_count
from ...errors import InputError
from ...readers.time_order import find_gaps, is_daylight_saving_repeat, merge_rows
from .options import HUBER, RegressionOptions
from .records import OUTLIER_QUANTILE, Records
from .specification import Specification

OUTLIER_FACTOR = 30


class SeriesReport(NamedTuple):
    """What was read and omitted for one agent. The root receives it for the summary."""

    counts: Counter[str]  # by their keys in `findings`
    outlier_columns: list[str]
    time_columns: list[str]
    unrecognized_time_column: str | None
    missing_codes: list[tuple[str, float]]


class Series(NamedTuple):
    """One agent's complete rows."""

    x: np.ndarray
    y: np.ndarray
    times: np.ndarray | None  # as floats
    report: SeriesReport


def build_series(records: Records, options: RegressionOptions, specification: Specification) -> Series:
    """Skip each row that has a missing cell, or whose lags include a missing target or a missing time."""
    values, times, counts = _sort_by_time(records, options)
    lags, names = options.lags, [specification.target or "target", *specification.features]
    row_count = max(0, len(values) - lags)
    limits.require_memory(40.0 * row_count * (lags + values.shape[1]), f"the rows of {records.source}")
    lagged = [values[lags - lag : lags - lag + row_count, 0] for lag in range(1, lags + 1)]
    columns = np.array([values[lags:, 0], *lagged, *values[lags:, 1:].T])  # the target, then the inputs
    is_complete = ~np.isnan(columns).any(axis=0)
    if times is not None and lags:
        gaps = find_gaps(times)
        segments = np.searchsorted(gaps, np.arange(len(values)), side="right")
        is_complete &= segments[lags:] == segments[:row_count]
        counts["time_gaps"] = len(gaps)
    if not is_complete.any():
        raise _make_empty_series_error(records, names, lags)
    rows = np.flatnonzero(is_complete)
    is_outlier = np.array([_find_outliers(column[is_complete]) for column in columns])
    outlier_columns = np.array([names[0], *specification.coefficient_names[1:]])[is_outlier.any(axis=1)].tolist()
    counts["skipped_rows"] = len(values) - len(rows)
    if options.loss == HUBER:  # it bounds the influence of an outlying target, but not of an outlying input
        counts["wild_rows"] = int(is_outlier[1:].any(axis=0).sum())
        rows = rows[~is_outlier[1:].any(axis=0)]
    counts["rows"] = len(rows)
    report = SeriesReport(
        counts, outlier_columns, records.time_columns, records.unrecognized_time_column, records.missing_codes
    )
    x = np.ascontiguousarray(columns.T[rows])
    y, x[:, 0] = x[:, 0].copy(), 1.0
    return Series(x, y, None if times is None else times[lags:][rows].astype(float), report)


def _sort_by_time(records: Records, options: RegressionOptions) -> tuple[np.ndarray, np.ndarray | None, Counter[str]]:
    if records.times is None:
        return records.values, None, Counter()
    has_time = ~np.isnan(records.times)
    times, values = records.times[has_time], records.values[has_time]
    merged = merge_rows(times, values)
    has_conflict = merged.has_conflict
    counts = Counter(duplicate_rows=int((merged.row_counts[~has_conflict] - 1).sum()))
    if has_conflict.any() and not options.lags and not options.repeated_times:
        # Without lags, one time may have several observations. If that is the norm, equal rows are observations too.
        rows = np.arange(len(times))
        if 2 * has_conflict.sum() < np.sum(merged.row_counts > 1) < len(merged.times) / 2:
            rows = np.sort(np.unique(np.column_stack([times.astype(float), values]), axis=0, return_index=True)[1])
        rows = rows[np.argsort(times[rows], kind="stable")]
        return values[rows], times[rows], Counter(duplicate_rows=len(times) - len(rows))
    if has_conflict.any() and not options.repeated_times:
        is_ambiguous = has_conflict & ~is_daylight_saving_repeat(merged)
        if is_ambiguous.any():
            raise _make_conflict_error(records, merged.times[is_ambiguous], options)
    if options.repeated_times != "mean":
        merged.values[has_conflict] = np.nan
    counts["conflicting_times"] = int(has_conflict.sum())
    return merged.values, merged.times, counts


def _make_empty_series_error(records: Records, names: list[str], lags: int) -> InputError:
    message = f"{records.source}: none of its {len(records.values):,} rows has all its cells"
    message += f" and {format_count(lags, 'lag')}" if lags else ""
    if (missing_counts := np.isnan(records.values).sum(axis=0)).any():
        message += f"; column {names[missing_counts.argmax()]!r} has the most missing cells"
    for column, code in records.missing_codes[:1]:
        message += f"; {code:.10g} in {column!r} was read as missing (see {format_flag('na_values')})"
    return InputError(message)


def _make_conflict_error(records: Records, times: np.ndarray, options: RegressionOptions) -> InputError:
    first = np.datetime_as_string(times[0], "auto").replace("T", " ") if times.dtype.kind == "M" else f"{times[0]:.15g}"
    return InputError(
        f"{records.source}: the time {first} (column {', '.join(map(repr, records.time_columns))}) is repeated with "
        f"different values{f', as are {len(times) - 1:,} other times' if len(times) > 1 else ''}, so the lags are "
        f"ambiguous. Set {format_flag('repeated_times')} to skip or mean, or {format_flag('time_column')} to another "
        "column or 'none'"
        + ("" if options.agent_column else f"; for several series in one table, set {format_flag('agent_column')}")
    )


def _find_outliers(column: np.ndarray) -> np.ndarray:
    """Return which values lie far beyond the tail of the others. Most values may be equal, as with rainfall."""
    # Sorting is vectorized, and faster than np.median and np.quantile.
    ordered = np.sort(column)
    distances = np.abs(column - (ordered[(len(column) - 1) // 2] + ordered[len(column) // 2]) / 2)
    if np.count_nonzero(OUTLIER_FACTOR * distances > distances.max()) > len(column) / 2:
        return np.zeros(len(column), bool)
    nonzero = np.sort(distances[distances > 0])
    quantile = nonzero[math.ceil(OUTLIER_QUANTILE * (len(nonzero) - 1))] if len(nonzero) else 0
    return distances > OUTLIER_FACTOR * quantile
