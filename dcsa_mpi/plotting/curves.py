"""Columns of the history of one or several runs, as curves."""

import math
import textwrap
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.lines import Line2D

from ..config.options import format_flag, make_choice_parser
from ..errors import InputError, make_unknown_name_error
from ..storage.record import Record
from .style import COLOURS, GUIDE_COLOUR, LINE_STYLES, Figure, apply_style, escape_text, set_log_scale

type Columns = str | Sequence[str] | None

_X_LABELS = {"iterations": "iteration k", "seconds": "seconds", "bytes": "bytes sent"}
_TITLES = {"optimality_error": "optimality error R", "consensus_error": "consensus error S"}
_COUNTERS = ("iteration", "messages", "bytes", "diverged_replicas")
_MAX_POINT_COUNT = 2000
_STYLE_COUNT = len(COLOURS) * len(LINE_STYLES)
_MAX_VALUE = 1e150  # larger values overflow in Matplotlib's tick arithmetic
_OUTLIER_RATIO = 1e12
_PANEL_WIDTH, _PANEL_HEIGHT, _CAPTION_CHARACTERS_PER_PANEL = 4.4, 3.5, 62


def is_confidence_bound(column: str, columns: Any) -> bool:
    """Return whether `column` is an edge of another column's confidence band."""
    name, _, suffix = column.rpartition("_")
    return suffix in ("low", "high") and all(each in columns for each in (name, f"{name}_low", f"{name}_high"))


def _has_values(record: Record, column: str) -> bool:
    return column in record.history and bool(np.isfinite(record.history[column]).any())


def _select_columns(records: Sequence[Record], y: Columns) -> list[str]:
    available = list(dict.fromkeys(column for record in records for column in record.history))
    if y is not None and (columns := [y] if isinstance(y, str) else list(y)):
        for column in columns:
            if column not in available:
                raise make_unknown_name_error("history column", str(column), available)
        return columns
    columns = [
        column
        for column in available
        if column not in _COUNTERS
        and not is_confidence_bound(column, available)
        and any(_has_values(record, column) for record in records)
    ]
    if "residual" in columns:  # it substitutes for the optimality error where theta_star is unknown
        columns.remove("residual")
        if not all(_has_values(record, "optimality_error") for record in records):
            columns.insert(int("optimality_error" in columns), "residual")
    return columns or ["consensus_error"]


def _get_x(record: Record, against: str) -> np.ndarray:
    return record.seconds if against == "seconds" else record.history["bytes" if against == "bytes" else "iteration"]


def _subsample_rows(row_count: int) -> np.ndarray:
    """Return row indices that are evenly spaced on a logarithmic axis."""
    if row_count <= _MAX_POINT_COUNT:
        return np.arange(row_count)
    return np.unique(np.geomspace(1, row_count, _MAX_POINT_COUNT).round().astype(int)) - 1


def _find_off_scale(record: Record, column: str) -> np.ndarray:
    """Mark overflows, and the outliers of a window that tuning rolled back, which would flatten the curve."""
    magnitudes, limit = np.abs(record.history[column]), _MAX_VALUE
    regular = magnitudes[(magnitudes > 0) & (magnitudes < limit)]
    if len(regular) and record.description["status"] != "diverged":
        limit = min(limit, _OUTLIER_RATIO * max(regular[0], regular[-1]))
    is_nan_overflow = column in _TITLES and _has_values(record, column)  # elsewhere NaN is a missing value
    return (magnitudes >= limit) | (np.isnan(magnitudes) & is_nan_overflow)


def _needs_log_scale(column: str, values: np.ndarray) -> bool:
    if not (values > 0).any() or (values < 0).any():
        return False
    return column.endswith(("error", "residual")) or bool(values.max() > 1000 * values.min() > 0)


def _get_line_style(index: int) -> dict[str, Any]:
    cycle, colour = divmod(index, len(COLOURS))
    return {"color": COLOURS[colour], "linestyle": LINE_STYLES[cycle % len(LINE_STYLES)]}


def draw_curves(axes: Any, records: Sequence[Record], column: str, against: str = "iterations") -> None:
    """Draw one history column of each run, with its confidence band if the run has replicas.

    Values that the axis cannot represent are drawn as markers on its edges, and explained in a note.
    """
    runs = [(index, run, _find_off_scale(run, column)) for index, run in enumerate(records) if column in run.history]
    values = np.concatenate([record.history[column][~is_off_scale] for _, record, is_off_scale in runs])
    is_log_y = _needs_log_scale(column, values[~np.isnan(values)])
    is_log_x = any(np.count_nonzero(_get_x(record, against)) > 1 for _, record, _ in runs)
    edge_markers = []
    for index, record, is_off_scale in runs:
        x, y, style = _get_x(record, against), record.history[column], _get_line_style(index)
        rows = np.flatnonzero((is_off_scale | ~np.isnan(y)) & ((x > 0) | (not is_log_x)))
        rows = rows[_subsample_rows(len(rows))]
        x, is_zero, is_off_scale = x[rows], (y[rows] == 0) & is_log_y, is_off_scale[rows]
        y = np.where(is_zero | is_off_scale, np.nan, y[rows])
        is_drawn = np.pad(~np.isnan(y), 1)
        is_isolated = is_drawn[1:-1] & ~is_drawn[:-2] & ~is_drawn[2:]
        is_marked = is_isolated | (len(rows) < 8)
        axes.plot(x, y, marker="o" if is_marked.any() else "", markevery=is_marked, markersize=4, **style)
        if is_confidence_bound(f"{column}_low", record.history):
            low, high = (record.history[f"{column}_{edge}"][rows] for edge in ("low", "high"))
            low, is_finite = np.maximum(low, y / 10) if is_log_y else low, ~np.isnan(y) & (np.abs(high) < _MAX_VALUE)
            axes.fill_between(x, low, high, where=is_finite, color=style["color"], alpha=0.2, linewidth=0)
        edge_markers += [(x[is_zero], 0, style["color"]), (x[is_off_scale], 1, style["color"])]
    notes = _draw_edge_markers(axes, edge_markers)
    if is_log_x and any(len(line.get_xdata()) for line in axes.lines):
        set_log_scale(axes, "x")
    if is_log_y and any(np.isfinite(line.get_ydata()).any() for line in axes.lines[: len(runs)]):
        if is_log_x and column in _TITLES:
            _draw_reference_slope(axes, runs[0][1], 1 if column == "optimality_error" else 2, against)
        set_log_scale(axes, "y")
    elif not np.nan_to_num(values).any():
        notes.append("no values" if np.isnan(values).all() else "exactly 0 throughout")
    axes.set(xlabel=_X_LABELS[against], title=_TITLES.get(column, escape_text(column.replace("_", " "))))
    if notes:
        background = {"facecolor": "white", "alpha": 0.8, "linewidth": 0, "pad": 1}
        axes.text(0.02, 0.04, "\n".join(notes), transform=axes.transAxes, color=GUIDE_COLOUR, size=8, bbox=background)


def _draw_edge_markers(axes: Any, markers: list[tuple[np.ndarray, int, str]]) -> list[str]:
    """Each entry has x values, the edge (0 for bottom, 1 for top) and a colour. Return the notes that explain them."""
    notes = {}
    for x, edge, colour in markers:
        if len(x):
            marker, notes[edge] = ("^", "▲ off scale or not finite") if edge else ("v", "▼ exactly 0")
            transform = axes.get_xaxis_transform()
            axes.plot(x, np.full(len(x), edge), marker, color=colour, markersize=4, transform=transform, clip_on=False)
    return [notes[edge] for edge in sorted(notes, reverse=True)]


def _draw_reference_slope(axes: Any, record: Record, exponent: int, against: str) -> None:
    """Under step sizes proportional to 1/k^p, the theory predicts R ~ 1/k^p and S ~ 1/k^2p."""
    step_size, (x, y) = record.description["step_size"], axes.lines[0].get_data()
    power = exponent * (step_size.get("power") or 0)
    if not power or record.history["iteration"][-1] < 2 * step_size["offset"]:  # the step size is still nearly constant
        return
    if len(x) <= 20 or np.isnan(y[-1]) or record.description["status"] == "diverged":
        return
    endpoints = np.array([x[-1] / 8, x[-1]], float)
    axes.plot(endpoints, 3 * y[-1] * (endpoints / x[-1]) ** -power, color=GUIDE_COLOUR, linestyle="--", linewidth=1)
    names = {1: "1/k", 2: "1/k²"} if against == "iterations" else {}
    midpoint = (x[-1] / 2.5, 3 * y[-1] * 2.5**power)
    axes.annotate(
        names.get(power, f"slope -{power:g}"), midpoint, (4, 4), textcoords="offset points", color=GUIDE_COLOUR
    )


def _format_legend_label(record: Record, label: str, against: str) -> str:
    label += " (diverged)" if record.description["status"] == "diverged" else ""
    return escape_text(label + (" (no bytes sent)" if against == "bytes" and not _get_x(record, against).any() else ""))


def _format_caption(records: Sequence[Record]) -> str:
    replica_count = max(record.description["config"]["replicas"] for record in records)
    if len(records) > 1:
        return "means over replicas, with 95% confidence bands" if replica_count > 1 else ""
    metadata = records[0].description
    problem, graph = (
        str(text).rpartition("/")[2] for text in (metadata["config"]["problem"], metadata["network"]["name"])
    )
    parts = [problem, f"N = {len(metadata['agents']):,}", graph, f"step {metadata['step_size']['formula']}"]
    if replica_count > 1:
        parts.append(f"{replica_count} replicas, 95% bands")
    if metadata["status"] != "finished":
        parts.append(metadata["status"])
    elif metadata.get("converged") is not None:
        parts.append("converged" if metadata["converged"] else "NOT converged")
    return ", ".join(parts)


def plot_error_curves(
    records: Sequence[Record], against: str = "iterations", *, y: Columns = None, labels: Sequence[str] | None = None
) -> Figure:
    """Draw a panel for each history column, with a curve for each run.

    Args:
        records: The runs.
        against: The x axis: "iterations", "seconds" or "bytes".
        y: One or several columns. By default, the errors, the problem's columns and the user's metrics.
        labels: A legend entry for each run. By default, the records' labels.

    Raises:
        InputError: `against` or a column is unknown, or `labels` has the wrong length.
    """
    against, columns = make_choice_parser("axis", *_X_LABELS)(against), _select_columns(records, y)
    if labels is None:
        labels = [record.label or f"run {index}" for index, record in enumerate(records, 1)] * (len(records) > 1)
    elif len(labels := [labels] if isinstance(labels, str) else labels) != len(records):
        raise InputError(f"{format_flag('labels')} has {len(labels)} entries for {len(records)} runs")
    legend = [_format_legend_label(record, str(label), against) for record, label in zip(records, labels, strict=False)]
    if len(legend) > _STYLE_COUNT:  # the styles repeat from there on
        legend[_STYLE_COUNT - 1 :] = [f"{legend[_STYLE_COUNT - 1]}, and {len(legend) - _STYLE_COUNT:,} more runs"]
    column_count = min(len(columns), 2 if len(columns) == 4 else 3)
    row_count = math.ceil(len(columns) / column_count)
    legend_column_count = max(1, min(len(legend), 60 * column_count // (max(map(len, legend), default=0) + 12)))
    caption = textwrap.wrap(_format_caption(records), _CAPTION_CHARACTERS_PER_PANEL * column_count)
    # The margins are computed in inches, because an automatic layout draws everything twice.
    top, bottom = 0.45 + 0.17 * len(caption), 0.55 + 0.24 * math.ceil(len(legend) / legend_column_count)
    width, height = _PANEL_WIDTH * column_count, _PANEL_HEIGHT * row_count - 0.9 + top + bottom
    with apply_style():
        figure = Figure(figsize=(width, height))
        figure.subplots_adjust(0.75 / width, bottom / height, 1 - 0.2 / width, 1 - top / height, 0.22, 0.42)
        for position, column in enumerate(columns, 1):
            draw_curves(figure.add_subplot(row_count, column_count, position), records, column, against)
        if legend:
            handles = [Line2D([], [], **_get_line_style(index)) for index in range(len(legend))]
            figure.legend(handles, legend, loc="lower center", ncols=legend_column_count)
        figure.suptitle(escape_text("\n".join(caption)), y=1 - 0.08 / height, fontsize=9, color="#444444")
    return figure
