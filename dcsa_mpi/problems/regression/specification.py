"""Resolves the options against the first table's header: the columns, the coefficients and the agents."""

import os
from collections import Counter
from typing import NamedTuple

import numpy as np

from ...config import limits
from ...config.options import format_flag
from ...errors import InputError
from ...parallel.watchdog import monitor_call
from ...readers.labels import normalize_label, sort_labels, validate_distinct_labels
from ...readers.tables import Table
from ...readers.times import TIMESTAMP_NAMES, detect_time_columns, is_index_column
from .options import RegressionOptions, get_table_stem


class Specification(NamedTuple):
    """The model's columns and names. The root builds it and broadcasts it."""

    target: str | None  # None for a wide table, whose targets are `labels`
    features: list[str]
    coefficient_names: list[str]
    labels: list[str]  # of the agents
    empty_columns: list[str]  # omitted from the default features, since their first rows are empty


class TableOpener:
    """Opens the tables of `options.data`. It keeps the first, which both the specification and the records need."""

    def __init__(self, options: RegressionOptions) -> None:
        self.options = options
        self._first_table: Table | None = None
        items = options.data.items() if isinstance(options.data, dict) else enumerate(options.data)
        self._named_tables = [(table if isinstance(table, str) else f"data[{key!r}]", table) for key, table in items]

    def open_table(self, index: int) -> Table:
        if index == 0 and self._first_table:
            return self._first_table
        (name, data), options = self._named_tables[index], self.options
        known_column = options.target or next(iter(options.features or ()), None)
        with monitor_call(f"reading {name}"):
            table = Table(data, known_column, options.na_values or (), name)
        self._first_table = self._first_table if index else table
        return table

    def release_tables(self) -> None:
        self._first_table = None


def find_time_columns(table: Table, options: RegressionOptions) -> list[int]:
    """Return the indices of the given or detected time columns."""
    if options.time_column is None:
        excluded = [table.find_column(name) for name in (options.target, options.agent_column) if name]
        return detect_time_columns(table, excluded)
    if options.time_column.lower() == "none":
        return []
    is_one_name = options.time_column in table.column_names
    return [
        table.find_column(name) for name in ([options.time_column] if is_one_name else options.time_column.split(","))
    ]


def build_specification(opener: TableOpener) -> Specification:
    """Read the first table's header and, for a long table, the agent labels."""
    options, table = opener.options, opener.open_table(0)
    names = table.column_names

    def resolve_name(name: str) -> str:
        return names[table.find_column(name)]

    target = resolve_name(options.target) if options.target else None
    features, empty_columns = list(map(resolve_name, options.features or ())), []
    selected = [resolve_name(name) for name in (options.target, options.agent_column) if name] + features
    if repeated := [name for name, count in Counter(selected).items() if count > 1]:
        flags = ", ".join(map(format_flag, ("target", "features", "agent_column")))
        raise InputError(f"column {repeated[0]!r} is given twice among {flags}")
    time_indices = find_time_columns(table, options) if options.time_column or not target else []
    others = [index for index, name in enumerate(names) if name and name not in selected and index not in time_indices]
    if target and options.features is None and not options.lags:
        candidates = [index for index in others if normalize_label(names[index]) not in TIMESTAMP_NAMES]
        features = [names[index] for index in candidates if table.is_numeric(index)]
        empty_columns = [names[index] for index in candidates if not table.get_sample(index)]
    lag_names = [f"{target or 'target'}_lag{lag}" for lag in range(1, options.lags + 1)]
    coefficient_names = ["intercept", *lag_names, *features]
    if len(coefficient_names) > limits.COEFFICIENTS:
        raise InputError(f"the model has {len(coefficient_names):,} coefficients; the limit is {limits.COEFFICIENTS:,}")
    labels = _get_labels(opener) if target else _get_wide_labels(table, others)
    return Specification(target, features, coefficient_names, labels, empty_columns)


def _get_labels(opener: TableOpener) -> list[str]:
    options = opener.options
    if options.agent_column and options.target:
        labels: set[str] = set()
        for index in range(len(options.data)):
            table = opener.open_table(index)
            label_index = table.find_column(options.agent_column)
            columns = table.read_columns([table.find_column(options.target)], label_index=label_index)
            labels.update(columns.cells[label_index].unique())
        sorted_labels = sort_labels(labels - {""})
        validate_distinct_labels(sorted_labels, f"column {options.agent_column!r}")
        if not sorted_labels:
            raise InputError(f"{opener.open_table(0).name}: column {options.agent_column!r} is empty")
        return sorted_labels
    if isinstance(options.data, dict):
        return list(options.data)
    if not all(isinstance(table, str) for table in options.data):
        return [str(index) for index in range(len(options.data))]
    stems = list(map(get_table_stem, options.data))
    if len(set(stems)) == len(stems):
        return stems
    return [os.path.relpath(path, os.path.commonpath(options.data)) for path in options.data]


def _get_wide_labels(table: Table, candidates: list[int]) -> list[str]:
    candidates = [index for index in candidates if not is_index_column(table, index)]
    indices = [index for index in candidates if table.is_numeric(index)]
    if initially_empty := [index for index in candidates if not table.get_sample(index)]:  # a sensor installed later
        has_values = ~np.isnan(table.read_columns(initially_empty).values).all(axis=0)
        indices = sorted(indices + np.array(initially_empty)[has_values].tolist())
    if not indices:
        raise InputError(f"{table.name} has no numeric column for {format_flag('agent_per_column')}")
    return [table.column_names[table.find_column(table.column_names[index])] for index in indices]
