"""Reads each local agent's values and times from per-agent, long or wide tables."""

import functools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from ...config.options import format_flag
from ...console import format_count
from ...errors import InputError
from ...readers.labels import normalize_label
from ...readers.missing_codes import detect_missing_codes
from ...readers.tables import Columns, Table
from ...readers.time_order import find_gaps
from ...readers.times import find_day_orders, find_named_time_column, parse_times
from .options import HUBER, LOGISTIC, RegressionOptions
from .specification import Specification, TableOpener, find_time_columns

_MAX_MAGNITUDE = 1e100  # its square must be far from overflow
OUTLIER_QUANTILE = 0.98


class Records(NamedTuple):
    """Rows in file order."""

    source: str  # for error messages
    values: np.ndarray  # [rows, target and features], NaN where missing
    times: np.ndarray | None
    time_columns: list[str]
    unrecognized_time_column: str | None
    missing_codes: list[tuple[str, float]]  # the detected ones, with their columns

    def select_part(self, source: str, rows: np.ndarray | slice, columns: list[int] | slice) -> Records:
        """Return one agent's part of a long or wide table."""
        times = None if self.times is None else self.times[rows]
        return self._replace(source=source, values=self.values[rows][:, columns], times=times)


def read_records(opener: TableOpener, specification: Specification, agents: list[int]) -> Iterator[Records]:
    """Yield the records of each of `agents`. No other agent's file is opened, and no other agent's rows are kept."""
    options, labels = opener.options, [specification.labels[agent] for agent in agents]
    targets = [specification.target] if specification.target else labels
    if not options.agent_column and not options.agent_per_column:
        for agent in agents:
            yield _read_table(opener, specification, agent, targets)[0]
        return
    parts: dict[str, list[Records]] = {label: [] for label in labels}
    for table_index in range(len(options.data)):
        records, row_labels = _read_table(opener, specification, table_index, targets)
        rows_by_label = {} if row_labels is None else row_labels.groupby(row_labels).indices
        feature_indices = list(range(len(targets), records.values.shape[1]))
        for index, label in enumerate(labels):
            if options.agent_per_column:
                parts[label].append(records.select_part(f"column {label!r}", slice(None), [index, *feature_indices]))
            elif label in rows_by_label:
                parts[label].append(records.select_part(f"agent {label!r}", rows_by_label[label], slice(None)))
    for label in labels:
        yield _concatenate_records(parts.pop(label))


def _concatenate_records(parts: list[Records]) -> Records:
    times = [part.times for part in parts if part.times is not None]
    has_times = len(times) == len(parts) and len({part.dtype for part in times}) == 1
    return parts[0]._replace(
        values=np.concatenate([part.values for part in parts]),
        times=np.concatenate(times) if has_times else None,
        missing_codes=[code for part in parts for code in part.missing_codes],
    )


def _read_table(
    opener: TableOpener, specification: Specification, table_index: int, targets: list[str]
) -> tuple[Records, pd.Series | None]:
    options, table = opener.options, opener.open_table(table_index)
    empty_keys = set(map(normalize_label, specification.empty_columns))
    for index, name in enumerate(table.column_names):
        if normalize_label(name) in empty_keys and table.is_numeric(index):
            raise InputError(
                f"column {name!r} has numbers in {table.name}, but begins empty in the first table; select the "
                f"columns with {format_flag('features')}"
            )
    indices = [table.find_column(name) for name in (*targets, *specification.features)]
    label_index = table.find_column(options.agent_column) if options.agent_column else None
    time_indices = find_time_columns(table, options)
    columns = table.read_columns(indices, time_indices, label_index)
    missing_codes = _mask_missing_codes(table, columns, indices, options)
    _validate_values(table, columns, indices, len(targets) if options.loss == LOGISTIC else 0)
    has_values = ~np.isnan(columns.values).all(axis=1)
    labels = None if label_index is None else columns.cells[label_index]
    if label_index is not None and (is_unlabeled := (columns.cells[label_index] == "").to_numpy() & has_values).any():
        location = table.format_location(columns.cells.index[is_unlabeled][0], label_index)
        raise InputError(f"{location}: the cell is empty, so the row belongs to no agent")
    times = _read_times(table, columns.cells, time_indices, has_values, options) if time_indices else None
    time_names = [table.column_names[index] or "(unnamed)" for index in time_indices if times is not None]
    needs_times = options.lags and not time_indices and not options.time_column
    unrecognized = find_named_time_column(table) if needs_times else None
    return Records(table.name, columns.values, times, time_names, unrecognized, missing_codes), labels


def _mask_missing_codes(
    table: Table, columns: Columns, indices: list[int], options: RegressionOptions
) -> list[tuple[str, float]]:
    """Replace certain codes by NaN in place, and return them. Raise an error for a value that may be a code."""
    if "none" in map(str.lower, options.na_values or ()):
        return []
    masked, flag = [], format_flag("na_values")
    for index, column in zip(indices, columns.values.T, strict=True):
        codes = detect_missing_codes(column)
        for code in codes.certain:
            column[column == code] = np.nan
            masked.append((table.column_names[index], code))
        for value in detect_missing_codes(column).suspected if codes.certain else codes.suspected:
            rows = np.flatnonzero(column == value)
            if options.loss == HUBER and len(rows) < (1 - OUTLIER_QUANTILE) * len(column):
                continue  # rare outliers are what the robust loss is for
            raise InputError(
                f"{table.format_location(columns.cells.index[rows[0]], index)}: {value:.10g} occurs "
                f"{format_count(len(rows), 'time')}, apart from the other values, like a missing-value code. If "
                f"it is one, set {flag} to {value:.10g}; if it is data, add 'none' to {flag}"
            )
    return masked


def _validate_values(table: Table, columns: Columns, indices: list[int], class_column_count: int) -> None:
    values = columns.values
    is_invalid = np.abs(values) > _MAX_MAGNITUDE
    reason = f"beyond {_MAX_MAGNITUDE:g}; if it marks a missing value, add it to {format_flag('na_values')}"
    if class_column_count and not is_invalid.any():
        classes = values[:, :class_column_count]
        negative_class = np.where((classes == 0).any(axis=0), 0, -1)
        is_invalid = ~np.isnan(classes) & (classes != 1) & (classes != negative_class)
        reason = "not a class; the logistic loss requires 0 and 1"
    if is_invalid.any():
        row, column = np.argwhere(is_invalid)[0]
        location = table.format_location(columns.cells.index[row], indices[column])
        raise InputError(f"{location}: {values[row, column]:g} is {reason}")


def _read_times(
    table: Table, cells: pd.DataFrame, indices: list[int], has_values: np.ndarray, options: RegressionOptions
) -> np.ndarray | None:
    """Return the rows' times. Only lags depend on them, so without lags unusable times give None and no error."""
    parse = functools.partial(parse_times, [cells[i] for i in indices], [table.column_names[i] for i in indices])
    day_orders = [options.date_order == "day-first"] if options.date_order else find_day_orders(cells[indices[0]])
    candidates = [parse(day_first) for day_first in day_orders]
    times = _select_day_order(candidates) if options.lags else next(iter(candidates), None)
    if times is None:
        row = np.argmax(candidates[0] != candidates[1]) if candidates else 0
        error_message = (
            f"{str(cells[indices[0]].iloc[row])!r} can be read day-first or month-first; set "
            f"{format_flag('date_order')} to day-first or month-first"
            if candidates
            else "the column has both day-first and month-first dates; write them in one format"
        )
    elif (is_invalid := np.isnan(times) & has_values).any():
        row = np.argmax(is_invalid)
        text = " ".join(cells[indices].iloc[row].dropna().astype(str))
        error_message = (
            f"{repr(text) if text else 'an empty cell'} is not a time; correct it, select another column with "
            f"{format_flag('time_column')}, or set that to 'none' to use the rows in file order"
        )
    else:
        return times
    if options.lags or options.time_column:
        raise InputError(f"{table.format_location(cells.index[row], indices[0])}: {error_message}")
    return None


def _select_day_order(candidates: list[np.ndarray]) -> np.ndarray | None:
    """Return the times if both readings give the same lags, or if only one gives a complete series; else None."""
    if len(candidates) < 2:
        return next(iter(candidates), None)
    distinct, ranks = zip(
        *(np.unique(times[~np.isnan(times)], return_inverse=True) for times in candidates), strict=True
    )
    gaps = [find_gaps(times) for times in distinct]
    if np.array_equal(ranks[0], ranks[1]) and np.array_equal(gaps[0], gaps[1]):
        return candidates[0]
    is_complete = [np.diff(times).max() < 1.5 * np.median(np.diff(times)) for times in distinct]
    return candidates[is_complete.index(True)] if sum(is_complete) == 1 else None
