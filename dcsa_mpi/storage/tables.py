"""Output tables: CSV files and aligned text."""

import csv
import io
import math
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

COUNTS = ("iteration", "diverged_replicas", "messages", "bytes")  # the integer columns
_FORMULA_PREFIXES = ("=", "+", "-", "@")


def _is_formula(text: str) -> bool:
    return text.lstrip().startswith(_FORMULA_PREFIXES) or text.startswith(("\t", "\r"))


def _format_csv_cell(value: Any) -> Any:
    if isinstance(value, str):
        return "'" + value if _is_formula(value) else value  # a spreadsheet would evaluate it
    return "" if isinstance(value, float) and math.isnan(value) else value


def format_csv(rows: Iterable[Sequence[Any]]) -> str:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows([map(_format_csv_cell, row) for row in rows])
    return text.getvalue()


def format_numbers(columns: Sequence[str], rows: np.ndarray) -> str:
    """Return CSV lines that round-trip exactly. NaN becomes an empty cell."""
    template = ",".join("%d" if name in COUNTS else "%r" for name in columns) + "\n"
    return ((template * len(rows)) % tuple(rows.ravel().tolist())).replace("nan", "")


def split_columns(columns: Sequence[str], rows: np.ndarray) -> dict[str, np.ndarray]:
    return {name: rows[:, index].astype(np.int64 if name in COUNTS else float) for index, name in enumerate(columns)}


def read_numbers(path: Path) -> tuple[list[str], np.ndarray]:
    """Return the header and the complete lines of a file that may still be growing."""
    header, _, body = path.read_text(encoding="utf-8").partition("\n")
    columns = [
        name[1:] if name[:1] == "'" and _is_formula(name[1:]) else name for name in next(csv.reader([header]), [])
    ]
    lines = body.replace(",,", ",nan,").replace(",,", ",nan,").replace(",\n", ",nan\n").split("\n")[:-1]
    rows = np.loadtxt(lines, delimiter=",", comments=None) if lines else np.empty(0)
    return columns, rows.reshape(len(lines), len(columns))


def format_cell(value: Any) -> str:
    """Format a value for display."""
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return ""
    return f"{value:.4g}" if isinstance(value, float) else f"{value:,}" if type(value) is int else str(value)


def format_table(rows: Iterable[Sequence[Any]]) -> list[str]:
    """Return the rows as lines with left-aligned columns."""
    from tabulate import tabulate

    return tabulate([map(format_cell, row) for row in rows], tablefmt="plain", disable_numparse=True).splitlines()
