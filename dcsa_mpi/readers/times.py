"""Finds a table's time columns, and converts them to numbers or `datetime64`."""

import calendar
import contextlib
import itertools
import re
import warnings
from collections.abc import Collection, Sequence

import numpy as np
import pandas as pd
import pyarrow
from pandas.tseries.api import guess_datetime_format

from ..errors import InputError
from .cells import parse_number
from .labels import normalize_label
from .tables import Table

TIMESTAMP_NAMES = ("timestamp", "datetime", "date", "time")
_TIME_NAME = re.compile(r"(unix|epoch|utc|local)?(timestamp|datetime|date|time|epoch|unix|ts)(utc|local|[mun]?s|sec)?")
_COUNTER_NAMES = ("t", "year", "month", "week", "day", "hour", "minute", "second", "step", "timestep", "period")
_COMPONENT_NAMES = {
    "year": ("year", "yr", "yy", "yyyy"),
    "quarter": ("quarter", "qtr"),
    "month": ("month", "mo", "mon", "mnth", "mm"),
    "day": ("day", "dy", "dd", "dayofmonth", "dayofyear", "doy"),
    "hour": ("hour", "hr", "hh", "hourofday", "hourending"),
    "minute": ("minute", "min", "mn"),
    "second": ("second", "sec", "ss"),
}
_SECONDS = {"day": 86400, "hour": 3600, "minute": 60, "second": 1}
_MONTHS = {name.lower(): str(number) for number, name in enumerate(calendar.month_abbr) if name}
_COMPACT_FORMATS = {6: "%Y%m", 8: "%Y%m%d", 10: "%Y%m%d%H", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}
_YEAR_LAST = r"^(\d{1,2})[-./] ?(\d{1,2})[-./] ?(\d{4}|\d\d)\b,?"
_CLOCK = r"(\d{1,2})(?::|\.(?=\d\d\.))(\d\d)(?:[:.](\d\d(?:\.\d+)?))? ?([AaPp][Mm])?"
_MONTH = rf"({'|'.join(_MONTHS)})[a-z]*"
_MONTH_YEAR = re.compile(rf"{_MONTH}-\d\d$", re.IGNORECASE)
_DATE = re.compile(
    rf"{_YEAR_LAST}|\d{{4}}([-/年]\d\d?(?!\d)|\.\d\d?\.\d|[- ]?[QMW]\d|\d{{4}}[T ]\d)|(\d\d?/|Q\d[- ])\d{{4}}$"
    rf"|(\w+,? )?(\d\d?[-./ ]*{_MONTH}[-.,/ ]*\d\d(?!:)|{_MONTH}.*\b\d{{4}}\b)",
    re.IGNORECASE,
)
_REWRITES = (
    (r" - .*$", ""),  # the end of an interval
    (r" (UTC|GMT|[A-Z]{2,3}T)$", ""),  # abbreviations of time zones are ambiguous, so this is read as local time
    (r"^(\d{4})M(\d+)$", r"\1-\2"),
    (r"^(\d{4})年(\d+)月(\d+)日", r"\1-\2-\3"),
    (r"^(Q\d)[- ](\d{4})$", r"\2\1"),
    (r"(-W\d\d)$", r"\1-1"),  # the Monday of a week
    (r" (\d\d?)\.(\d\d)\.(\d\d)$", r" \1:\2:\3"),
)
_FORMATS = ("ISO8601", "%Y-%m-%d %I:%M:%S %p", "%Y-%m-%d %I:%M %p", "%m/%Y", "%b-%y", "%d-%b-%y", "%G-W%V-%u")
_COMPACT_DATE = re.compile(r"(19|20)\d\d(0[1-9]|1[0-2])[0-3]\d([0-2]\d([0-5]\d){0,2})?$")
_DURATION = re.compile(r"\d+ days?,? \d+:\d\d|\d{3,}:\d\d:\d\d")
_CLOCK_ONLY = re.compile(_CLOCK + "$")
_COMPONENT_MAXIMA = {"year": 9999, "quarter": 4, "month": 12, "day": 366, "hour": 2400, "minute": 59, "second": 60}


def detect_time_columns(table: Table, excluded: Collection[int]) -> list[int]:
    """Return the indices of the columns that together give each row's time, or an empty list.

    Example:
        >>> frame = pd.DataFrame({"y": [1, 2], "Date": "10/03/2004", "Time": ["18.00.00", "19.00.00"]})
        >>> detect_time_columns(Table(frame), excluded=[0])
        [1, 2]
    """
    samples = {index: table.get_sample(index, 20) for index in range(len(table.column_names)) if index not in excluded}
    keys = {index: _get_key(table.column_names[index]) for index, sample in samples.items() if sample}
    named = [index for index, key in keys.items() if _TIME_NAME.fullmatch(key)]
    dates = [index for index, key in keys.items() if _are_dates(key, samples[index])]
    # In a column named time, 18.00.00 resembles a date but is a time of day.
    is_clock = {index: keys[index] == "time" and _match_majority(_CLOCK_ONLY, samples[index]) for index in dates}
    dates.sort(key=lambda index: (is_clock[index], index not in named, len(set(samples[index])) == 1))
    clocks = [
        index for index in (*named, *keys) if index not in dates[:1] and _match_majority(_CLOCK_ONLY, samples[index])
    ]
    parts = {name: index for name, index in _find_components(keys).items() if _is_component(name, samples[index])}
    numeric = [index for index in named if index not in (*dates[:1], *clocks) and table.is_numeric(index)]
    clock_parts = [parts[name] for name in itertools.takewhile(parts.__contains__, ("hour", "minute", "second"))]
    time_of_day = clocks[:1] or clock_parts or [index for index in numeric if keys[index] == "time"][:1]
    if dates:
        has_clock = any(re.search(r"\d:\d|\d{10}", cell) and "00:00:00" not in cell for cell in samples[dates[0]])
        cells = table.get_sample(dates[0], None) if time_of_day and not has_clock else []
        return [dates[0], *time_of_day] if len(set(cells)) < len(cells) else dates[:1]
    if "year" in parts and "day" in parts and ("month" in parts or keys[parts["day"]] != "dayofmonth"):
        has_month = "month" in parts and keys[parts["day"]] not in ("doy", "dayofyear")
        return [parts[name] for name in (("year", "month", "day") if has_month else ("year", "day"))] + time_of_day
    if "year" in parts and ("month" in parts or "quarter" in parts):
        return [parts["year"], parts["month" if "month" in parts else "quarter"]]
    counters = [i for i, key in keys.items() if key in _COUNTER_NAMES and _is_counter(table.get_sample(i, None))]
    elapsed = [index for index in named if index in clocks or _match_majority(_DURATION, samples[index])]
    return (numeric or counters or elapsed)[:1]


def find_named_time_column(table: Table) -> str | None:
    """Return a column whose name and digits suggest times, for a warning if `detect_time_columns` finds none."""
    for index, name in enumerate(table.column_names):
        if _TIME_NAME.fullmatch(_get_key(name)) and _match_majority(re.compile(r".*\d"), table.get_sample(index, 20)):
            return name
    return None


def is_index_column(table: Table, index: int) -> bool:
    """Return whether a column holds row numbers or parts of a date, rather than measurements."""
    key = _get_key(table.column_names[index])
    is_component = any(key == names[0] for names in _COMPONENT_NAMES.values())
    is_row_number = key in ("no", "id", "index", "row", "unnamed0") and _is_counter(table.get_sample(index))
    return is_component or is_row_number or bool(_TIME_NAME.fullmatch(key))


def _get_key(name: str) -> str:
    return name if name == "T" else re.sub(r"[\W_]", "", normalize_label(name))  # T is usually a temperature


def _match_majority(pattern: re.Pattern[str], cells: list[str]) -> bool:
    return 2 * sum(bool(pattern.match(cell.strip())) for cell in cells) > len(cells)


def _are_dates(key: str, cells: list[str]) -> bool:
    if re.search("dat|time|yyyymm", key) and _match_majority(_COMPACT_DATE, cells):
        return True
    if _match_majority(_MONTH_YEAR, cells):  # Jan-85, unless the number is the day of the month
        return 3 * len({cell[:3] for cell in cells}) > len(set(cells))
    return _match_majority(_DATE, cells)


def _is_component(name: str, cells: list[str]) -> bool:
    """Return whether the cells fit the component `name`, unlike a minimum temperature in a column `min`."""
    numbers = [parse_number(_MONTHS.get(cell[:3].lower(), cell.lstrip("Qq"))) for cell in cells]
    valid = [number for number in numbers if number is not None and number in range(_COMPONENT_MAXIMA[name] + 1)]
    return len(valid) >= max(1, len(cells) - 1)  # the first row may hold units


def _find_components(keys: dict[int, str]) -> dict[str, int]:
    components: dict[str, int] = {}
    for index, key in keys.items():
        for component, names in _COMPONENT_NAMES.items():
            if key in names:  # NOAA's headers have MM for the month, then mm for the minute
                components.setdefault("minute" if key == "mm" and "hour" in components else component, index)
    return components


def _is_counter(cells: list[str]) -> bool:
    """Return whether the cells are mostly distinct, monotonic integers, unlike the hour of the day."""
    if len(cells) < 3 or not all(cell.isdecimal() for cell in cells):
        return False
    differences = np.diff(np.array(cells, float))
    return bool(((differences >= 0).all() or (differences <= 0).all()) and np.mean(differences != 0) > 0.5)


def parse_times(columns: Sequence[pd.Series], names: Sequence[str], day_first: bool) -> np.ndarray:
    """Combine time columns into one array.

    Args:
        columns: A timestamp or a number; a date and a time of day; or a year, a month and so on.
        names: The columns' names.
        day_first: Whether 01/02/2024 is 1 February.

    Returns:
        `datetime64` values, in UTC where an offset is given, or floats. NaT or NaN where a cell cannot be parsed.

    Example:
        >>> parse_times([pd.Series(["01/02/2024"]), pd.Series(["6:30 PM"])], ["Date", "Time"], day_first=True)
        array(['2024-02-01T18:30:00.000000'], dtype='datetime64[us]')
    """
    components = _find_components(dict(enumerate(map(_get_key, names))))
    if len(columns) > 1 and "year" in components:
        times, used = _combine_calendar_parts({name: columns[index] for name, index in components.items()})
        remaining = [index for index in range(len(columns)) if index not in map(components.get, used)]
    else:
        times, remaining = _parse_timestamps(columns[0], day_first), list(range(1, len(columns)))
    if remaining and times.dtype.kind != "M":
        raise InputError(f"the time columns {', '.join(names)} must be a date and a time of day, or year, month, day")
    units = {index: _SECONDS.get(name, 3600) for name, index in components.items()}
    for index in remaining:
        times = times + (_parse_time_of_day(columns[index], units.get(index, 3600)) * 1e6).astype("timedelta64[us]")
    return times


def find_day_orders(cells: pd.Series) -> list[bool]:
    """Return the values of `day_first` that these dates allow. With dots, the day comes first by default."""
    sample = [str(cell).strip() for cell in itertools.islice(filter(pd.notna, cells.array), 50)]
    if not _match_majority(re.compile(_YEAR_LAST), sample):
        return [True]
    text, above_12 = cells.astype(str), r"(?:1[3-9]|[23]\d)[-./]"
    excluded = {False: rf"\s*{above_12}", True: rf"\s*\d\d?[-./] ?{above_12}"}
    orders = [day_first for day_first in (True, False) if not text.str.match(excluded[day_first]).any()]
    return orders[:1] if "." in sample[0][:5] else orders


def _to_floats(cells: pd.Series) -> np.ndarray:
    return pd.to_numeric(cells, errors="coerce").to_numpy(float, na_value=np.nan)


def _combine_calendar_parts(parts: dict[str, pd.Series]) -> tuple[np.ndarray, list[str]]:
    months = 12 * (_to_floats(parts["year"]) - 1970)
    if "month" in parts:
        month = parts["month"]
        months += _to_floats(
            month if month.dtype.kind in "iuf" else month.astype(str).str.lower().str[:3].replace(_MONTHS)
        )
        months -= 1
    elif "quarter" in parts:
        months += 3 * (_to_floats(parts["quarter"].astype(str).str.strip("Qq ")) - 1)
    times = months.astype("timedelta64[M]") + np.datetime64("1970-01")
    days = _to_floats(parts["day"]) - 1 if "day" in parts else np.zeros(len(times))
    return times.astype("datetime64[us]") + days.astype("timedelta64[D]"), ["year", "quarter", "month", "day"]


def _parse_time_of_day(cells: pd.Series, unit_seconds: int) -> np.ndarray:
    """Return seconds since midnight. 24:00 is the end of the day."""
    codes, distinct = pd.factorize(cells, use_na_sentinel=False)
    numbers = _to_floats(pd.Series(distinct))
    if np.isfinite(numbers).sum() > len(numbers) / 2:
        if unit_seconds == 3600 and 100 <= np.nanmax(numbers) <= 2400:  # HHMM
            return (numbers // 100 * 3600 + numbers % 100 * 60)[codes]
        return numbers[codes] * unit_seconds
    parts = pd.Series(distinct).astype(str).str.extract(_CLOCK)
    hours, is_pm = _to_floats(parts[0]), (parts[3].str.lower() == "pm").to_numpy(bool)
    hours = np.where(parts[3].notna(), hours % 12 + 12 * is_pm, hours)
    return (3600 * hours + 60 * _to_floats(parts[1]) + np.nan_to_num(_to_floats(parts[2])))[codes]


def _parse_timestamps(cells: pd.Series, day_first: bool) -> np.ndarray:
    if isinstance(cells.dtype, pd.PeriodDtype):
        cells = cells.dt.to_timestamp()
    if cells.dtype.kind == "M":
        return _to_datetime64(cells)
    if cells.dtype.kind == "m":
        return cells.dt.total_seconds().to_numpy(float)
    if isinstance(cells.dtype, pd.StringDtype):
        with contextlib.suppress(pyarrow.ArrowInvalid):  # plain ISO 8601 throughout, ten times faster than pandas
            return np.array(pyarrow.array(cells.array).cast("timestamp[us]"))
    sample = cells.dropna().head(50)
    if 2 * np.isfinite(_to_floats(sample)).sum() > len(sample):
        return _parse_numeric_times(_to_floats(cells))
    if any(_DURATION.match(cell) for cell in sample.astype(str).tolist() + cells.tail().dropna().astype(str).tolist()):
        return pd.to_timedelta(cells, errors="coerce").dt.total_seconds().to_numpy(float)
    is_date = _match_majority(re.compile(r"\d\d\.\d\d\.\d\d$"), sample.astype(str).tolist())
    if not is_date and _match_majority(_CLOCK_ONLY, sample.astype(str).tolist()):
        seconds = _parse_time_of_day(cells, 3600)
        is_valid = ~np.isnan(seconds)  # without a date, midnight is where the clock wraps around
        seconds[is_valid] = np.unwrap(seconds[is_valid], period=_SECONDS["day"])
        return seconds
    codes, distinct = pd.factorize(cells.astype(str).fillna(""))
    return _parse_date_strings(pd.Series(distinct).str.strip(), day_first)[codes]


def _parse_numeric_times(numbers: np.ndarray) -> np.ndarray:
    """Recognize dates such as 20240301, and epoch times, whose weekdays matter for business-day data."""
    finite = numbers[np.isfinite(numbers)]
    digit_count = len(str(int(finite.max())))
    if digit_count in _COMPACT_FORMATS and (finite % 1 == 0).all() and 1700 <= int(str(int(finite.min()))[:4]) < 2200:
        text = pd.Series(numbers).astype("Int64").astype(str)
        times = _to_datetime64(text, _COMPACT_FORMATS[digit_count])
        if (np.isnat(times) == np.isnan(numbers)).all():
            return times
    for microseconds in (1e6, 1e3, 1.0):
        if finite.min() * microseconds > 1e14 and finite.max() * microseconds < 5e15:
            return np.round(numbers * microseconds).astype("timedelta64[us]") + np.datetime64("1970-01-01")
    return numbers


def _parse_date_strings(text: pd.Series, day_first: bool) -> np.ndarray:
    """Parse distinct strings. Numeric dates are first rewritten as ISO 8601, which has a fast parser."""
    if not _match_majority(re.compile(_YEAR_LAST), text.head(50).tolist()):
        return _parse_formats(text)

    def parse_as(template: str) -> np.ndarray:
        dates = text.str.replace(_YEAR_LAST, template, regex=True).str.replace(r"^([0-6]\d-)", r"20\1", regex=True)
        return _parse_formats(dates.str.replace(r"^(\d\d-)", r"19\1", regex=True))

    times = parse_as(r"\3-\2-\1" if day_first else r"\3-\1-\2")
    if not _is_monotonic(times) and _match_majority(re.compile(r"\d\d\D\d\d\D\d\d\b"), text.head(50).tolist()):
        year_first = _to_datetime64("20" + text.str.replace(_YEAR_LAST, r"\1-\2-\3", regex=True), "ISO8601")
        if np.isnat(year_first).sum() <= np.isnat(times).sum() and _is_monotonic(year_first):
            return year_first
    return times


def _is_monotonic(times: np.ndarray) -> bool:
    """Return whether the times ascend or descend throughout."""
    differences = np.diff(times[~np.isnat(times)].astype(np.int64))
    return bool((differences >= 0).all() or (differences <= 0).all())


def _parse_formats(text: pd.Series) -> np.ndarray:
    times = _to_datetime64(text, "ISO8601")
    if not np.isnat(times).any():
        return times
    for pattern, replacement in _REWRITES:
        text = text.str.replace(pattern, replacement, regex=True)
    extra_days = text.str.contains(r"[ T]24:00").to_numpy(int).astype("timedelta64[D]")
    text = text.str.replace(r"[ T]24:00", " 00:00", regex=True)
    is_date = text.str.contains(r"\d{4}|[A-Za-z][-./ ]?\d\d\b").to_numpy(bool)
    for date_format in (*_FORMATS, None, "mixed"):
        pending = np.flatnonzero(np.isnat(times) & is_date)
        if not len(pending):
            break
        with warnings.catch_warnings(action="ignore"):
            date_format = date_format or guess_datetime_format(text.iloc[pending[0]]) or "mixed"
        if date_format == "mixed" or not np.isnat(_to_datetime64(text.iloc[pending[:20]], date_format)).all():
            times[pending] = _to_datetime64(text.iloc[pending], date_format) + extra_days[pending]
    return times


def _to_datetime64(cells: pd.Series, date_format: str | None = None) -> np.ndarray:
    with warnings.catch_warnings(action="ignore"):
        times = pd.to_datetime(cells, format=date_format, errors="coerce", utc=True)
    return times.dt.tz_localize(None).to_numpy("datetime64[us]", copy=True)
