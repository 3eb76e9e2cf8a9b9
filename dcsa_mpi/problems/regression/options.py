"""The settings of `--problem regression`."""

import glob
import os
import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from ...config import limits
from ...config.options import (
    declare_option,
    declare_switch,
    format_flag,
    make_choice_parser,
    make_integer_parser,
    parse_nonnegative,
    parse_path,
    parse_positive,
)
from ...errors import InputError

SQUARED, HUBER, LOGISTIC = "squared", "huber", "logistic"
_COMPRESSION_SUFFIX = r"(\.(gz|bz2|xz|zst|zip))?$"
# A directory with CSV files may also hold a workbook of notes, so only the first format present is used.
_TABLE_PATTERNS = [rf"\.{suffix}{_COMPRESSION_SUFFIX}" for suffix in ("csv", "tsv", "(parquet|pq)", "xls[xm]", "txt")]


def is_data_frame(value: Any) -> bool:
    """Return whether `value` is a DataFrame, without importing pandas."""
    return hasattr(value, "iloc") and hasattr(value, "columns")


def get_table_stem(path: str) -> str:
    """Return the file name without its format and compression suffixes."""
    return os.path.splitext(re.sub(_COMPRESSION_SUFFIX, "", os.path.basename(path), flags=re.IGNORECASE))[0]


def _expand_path(path: str) -> list[str]:
    """Expand a directory or a glob pattern, since an experiment file has no shell."""
    if not os.path.isdir(path):
        return [path] if os.path.isfile(path) else sorted(glob.glob(path)) or [path]
    paths = sorted(glob.glob(os.path.join(glob.escape(path), "[!~]*")))  # Excel's lock files start with ~
    for pattern in _TABLE_PATTERNS:
        if matches := [candidate for candidate in paths if re.search(pattern, candidate, re.IGNORECASE)]:
            return matches
    raise InputError(f"the directory {path} has no .csv, .tsv, .txt, .xlsx or .parquet file")


def _parse_table(value: Any) -> Any:
    if not is_data_frame(value) and not isinstance(value, str | os.PathLike):
        raise InputError(f"{format_flag('data')} takes paths or pandas DataFrames, got {type(value).__name__}")
    return value if is_data_frame(value) else parse_path(value)


def _parse_data(value: Any) -> list[Any] | dict[str, Any]:
    if isinstance(value, Mapping):
        tables = {str(label): _parse_table(table) for label, table in value.items()}
        if len(tables) < len(value):
            raise InputError(f"{format_flag('data')} has two keys with the same text")
        return tables
    parsed = map(_parse_table, value if isinstance(value, list | tuple) else [value])
    expanded = [table for item in parsed for table in (_expand_path(item) if isinstance(item, str) else [item])]
    for path, count in Counter(table for table in expanded if isinstance(table, str)).items():
        if count > 1:
            raise InputError(f"{format_flag('data')} has {path} twice")
    return expanded


def _parse_column(value: Any) -> str:
    if not (name := str(value).strip()):
        raise ValueError("a column name")
    return name


def _split_list(value: Any) -> list[Any]:
    return value.split(",") if isinstance(value, str) else list(value) if hasattr(value, "__iter__") else [value]


def _parse_columns(value: Any) -> list[str]:
    return [_parse_column(name) for name in _split_list(value)]


def _parse_time_column(value: Any) -> str:
    return ",".join(_parse_columns(value))


def _parse_na_values(value: Any) -> list[str]:
    return [str(item).strip() for item in _split_list(value)]


@dataclass(frozen=True)
class RegressionOptions:
    """Regression on recorded time series."""

    data: Any = declare_option(
        None, _parse_data, "FILE", "one CSV, Excel or Parquet table per agent, or a directory of them", many=True
    )
    target: str | None = declare_option(None, _parse_column, "COL", "the column to predict")
    features: list[str] | None = declare_option(
        None, _parse_columns, "COL,...", "default: none with --lags, else all other numeric columns"
    )
    lags: int = declare_option(
        0, make_integer_parser(0, limits.COEFFICIENTS), "P", "also use the target's P previous values"
    )
    agent_column: str | None = declare_option(None, _parse_column, "COL", "long table: the column of agent labels")
    agent_per_column: bool = declare_switch("wide table: each numeric column is one agent's target")
    time_column: str | None = declare_option(
        None, _parse_time_column, "COL|none", "sort by this column, or by DATE,TIME; default: detected"
    )
    date_order: str | None = declare_option(
        None,
        make_choice_parser("date order", "day-first", "month-first"),
        "day-first|month-first",
        "how to read 01/02/2024; default: detected",
    )
    repeated_times: str | None = declare_option(
        None,
        make_choice_parser("treatment of repeated times", "skip", "mean"),
        "skip|mean",
        "for rows with one time and different values; default: an error",
    )
    na_values: list[str] | None = declare_option(
        None, _parse_na_values, "V,...", "additional missing-value codes; 'none' turns off the detection of codes"
    )
    loss: str = declare_option(
        SQUARED, make_choice_parser("loss", SQUARED, HUBER, LOGISTIC), "squared|huber|logistic", "the loss function"
    )
    huber_threshold: float | None = declare_option(
        None, parse_positive, "DELTA", "default: 1.345 robust standard deviations"
    )
    ridge: float = declare_option(
        0.0, parse_nonnegative, "LAMBDA", "adds LAMBDA/2 times the squared standardized slopes"
    )
    tolerance: float = declare_option(1e-6, parse_positive, "FRACTION", "stop at this relative excess loss")
    iid: bool = declare_switch("baseline: sample rows independently instead of in time order")

    def __post_init__(self) -> None:
        wide_flag = format_flag("agent_per_column")
        if not self.data or not (self.target or self.agent_per_column):
            raise InputError(f"regression requires {format_flag('data')}, and {format_flag('target')} or {wide_flag}")
        for name in ("target", "agent_column"):
            if self.agent_per_column and getattr(self, name):
                raise InputError(f"with {wide_flag}, each column is an agent's target; omit {format_flag(name)}")
        if self.huber_threshold and self.loss != HUBER:
            raise InputError(f"{format_flag('huber_threshold')} requires the huber loss, but the loss is {self.loss}")
