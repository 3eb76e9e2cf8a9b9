"""From tables to design matrices: time order, gaps, repeated times, missing-value codes and table layouts."""

import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import dcsa_mpi as dcsa
from dcsa_mpi.config.options import parse_group
from dcsa_mpi.errors import DcsaError
from dcsa_mpi.problems.regression.options import RegressionOptions
from dcsa_mpi.problems.regression.records import read_records
from dcsa_mpi.problems.regression.series import build_series
from dcsa_mpi.problems.regression.specification import TableOpener, build_specification

ROW_COUNT = 400
HOURS = pd.date_range("2023-12-25", periods=ROW_COUNT, freq="h")
DAYS = pd.date_range("2023-01-05", periods=ROW_COUNT)
MONTHS = pd.date_range("1985-01-01", periods=ROW_COUNT, freq="MS")
BUSINESS_DAYS = pd.bdate_range("2023-01-05", periods=ROW_COUNT)
JITTER = pd.to_timedelta(np.random.default_rng(0).uniform(-400, 400, ROW_COUNT).round(), "s")


def load_series(data, **settings):
    options = parse_group(RegressionOptions, {"data": data, "target": "y", "lags": 1, **settings})
    specification = build_specification(opener := TableOpener(options))
    records = read_records(opener, specification, list(range(len(specification.labels))))
    return specification, [build_series(agent_records, options, specification) for agent_records in records]


def load_pairs(data, **settings):
    """Return the first agent's (lag, target) pairs."""
    series = load_series(data, **settings)[1][0]
    return np.column_stack([series.x[:, 1], series.y]).tolist()


def write_csv(frame, path="data.csv", **options):
    frame.to_csv(path, index=False, **options)
    return path


def get_epoch_seconds(times):
    return (times - pd.Timestamp(0)) // pd.Timedelta("1s")


TIME_COLUMNS = {
    "ISO": {"time": HOURS},
    "unnamed": {"": HOURS},
    "UTC offsets": {"when": pd.date_range("2023-10-20", periods=ROW_COUNT, freq="h", tz="Europe/Oslo").astype(str)},
    "date and dotted time": {"Date": HOURS.strftime("%d/%m/%Y"), "Time": HOURS.strftime("%H.%M.%S")},
    "date and hour": {"dteday": HOURS.strftime("%Y-%m-%d"), "hr": HOURS.hour},
    "date and HHMM": {"Date": HOURS.strftime("%Y%m%d"), "Time": HOURS.strftime("%H%M")},
    "hour ending": {"Date": HOURS.strftime("%m/%d/%Y"), "Time": [f"{hour + 1:02}:00" for hour in HOURS.hour]},
    "12-hour clock": {"Datetime": HOURS.strftime("%-m/%-d/%y %-I:%M %p")},
    "German": {"Zeit": HOURS.strftime("%d.%m.%Y %H:%M")},
    "calendar parts": {"year": HOURS.year, "month": HOURS.month, "day": HOURS.day, "hour": HOURS.hour},
    "day of year": {"YEAR": DAYS.year, "DOY": DAYS.day_of_year},
    "month names": {"Year": MONTHS.year, "Month": MONTHS.strftime("%B")},
    "monthly": {"Month": MONTHS.strftime("%Y-%m")},
    "month ends": {"date": MONTHS + pd.offsets.MonthEnd()},
    "Jan-85": {"Month": MONTHS.strftime("%b-%y")},
    "YYYYMM": {"date": MONTHS.strftime("%Y%m")},
    "quarters": {"period": pd.period_range("1920Q1", periods=ROW_COUNT, freq="Q")},
    "ISO weeks": {"week": pd.date_range("2015-01-05", periods=ROW_COUNT, freq="7D").strftime("%G-W%V")},
    "written dates": {"Date": DAYS.strftime("%b %d, %Y")},
    "month abbreviations": {"Date": HOURS.strftime("%d-%b-%Y %H:%M")},
    "date and minimum": {"Date": DAYS, "min": [np.nan, -3.5] * 200},
    "compact hours": {"MESS_DATUM": HOURS.strftime("%Y%m%d%H")},
    "month and year": {"month": MONTHS.strftime("%m/%Y")},
    "intervals": {"MTU": HOURS.strftime("%d.%m.%Y %H:%M - ") + HOURS.shift().strftime("%d.%m.%Y %H:%M")},
    "durations": {"time": HOURS - HOURS[0]},
    "business days": {"Date": BUSINESS_DAYS},
    "epoch business days": {"timestamp": get_epoch_seconds(BUSINESS_DAYS)},
    "jittered": {"time": HOURS + JITTER},
    "epoch milliseconds": {"timestamp": 1000 * get_epoch_seconds(HOURS + JITTER)},
    "spreadsheet serials": {"Date": (45000 + np.arange(ROW_COUNT) / 24).round(5)},
    "seconds": {"Time (s)": np.arange(ROW_COUNT) / 10},
}


@pytest.mark.parametrize("name", TIME_COLUMNS)
def test_rows_are_sorted_and_lags_skip_missing_times(name):
    frame = pd.DataFrame({**TIME_COLUMNS[name], "y": np.arange(ROW_COUNT)}).drop([7, 100, 101, 250])
    shuffled = pd.concat([frame, frame.iloc[::9]]).sample(frac=1, random_state=0)
    assert load_pairs(write_csv(shuffled)) == [[y - 1, y] for y in frame.y if y - 1 in frame.index]


@given(st.lists(st.booleans(), min_size=60, max_size=60).filter(lambda mask: sum(mask) >= 30))
def test_lags_match_a_reindexed_shift(is_present):
    target = pd.Series(np.arange(60.0), HOURS[:60], name="y")[is_present]
    complete = target.asfreq("h")
    expected = pd.concat([complete.shift(), complete], axis=1).dropna().to_numpy().tolist()
    assert load_pairs(target.iloc[::-1].to_frame()) == expected


@pytest.mark.parametrize(
    "time_column",
    [{"hour": np.arange(ROW_COUNT)}, {"Time": HOURS.strftime("%H:%M")}, {"date": DAYS.strftime("%y/%m/%d")}],
)
def test_counter_clock_or_short_date_orders_reversed_rows(time_column):
    frame = pd.DataFrame({**time_column, "y": np.arange(ROW_COUNT)}).drop(7)
    assert load_pairs(write_csv(frame[::-1])) == [[y - 1, y] for y in frame.y if y - 1 in frame.index]


@pytest.mark.parametrize("resolution", ["ms", "min"])
def test_irregular_times_are_sorted_and_have_no_gaps(resolution):
    offsets = pd.to_timedelta(np.cumsum(60 + np.random.default_rng(1).exponential(900, ROW_COUNT)), "s")
    frame = pd.DataFrame({"time": (HOURS[0] + offsets).floor(resolution), "y": np.arange(ROW_COUNT)})
    assert load_pairs(write_csv(frame[::-1])) == [[y - 1, y] for y in range(1, ROW_COUNT)]


@pytest.mark.parametrize(
    "column",
    [
        {"hour": HOURS.hour},
        {"time": ["Lunch", "Dinner"] * 200},
        {"T": range(400, 0, -1)},
        {"date": DAYS.strftime("%b-%d")},
        {"date": HOURS.strftime("%b %d %H:%M")},
    ],
)
def test_other_columns_leave_the_file_order(column):
    frame = pd.DataFrame({**column, "y": np.arange(ROW_COUNT)})
    assert load_pairs(write_csv(frame)) == [[y - 1, y] for y in range(1, ROW_COUNT)]


@pytest.mark.parametrize(("intervals", "pair_count"), [([1, 2, 3, 4, 5], 299), ([1, 2], 150)])
def test_rounded_irregular_times_differ_from_missing_times(intervals, pair_count):
    times = np.cumsum(np.random.default_rng(0).permutation(np.resize(intervals, 299)))
    assert len(load_pairs(pd.DataFrame({"time": [0, *times], "y": range(300)}))) == pair_count


def test_time_column_overrides_the_detection():
    frame = pd.DataFrame({"date": DAYS[:4], "order": [4, 3, 2, 1], "y": [0, 1, 2, 3]}).iloc[[1, 0, 2, 3]]
    assert load_pairs(frame) == [[0, 1], [1, 2], [2, 3]]
    assert load_pairs(frame, time_column="Order") == [[3, 2], [2, 1], [1, 0]]
    assert load_pairs(frame, time_column="none") == [[1, 0], [0, 2], [2, 3]]
    assert load_series(frame, time_column="order", lags=0)[0].features == []


def test_ambiguous_day_order_requires_date_order():
    path = write_csv(pd.DataFrame({"date": ["01/02/2024", "02/01/2024", "02/02/2024", "01/01/2024"], "y": range(4)}))
    with pytest.raises(ValueError, match=r"line 2, column 'date': '01/02/2024' can be read.*date.order"):
        load_pairs(path)
    assert load_pairs(path, date_order="day-first") == [[3, 1], [0, 2]]
    assert load_pairs(path, date_order="month-first") == [[3, 0], [1, 2]]


def test_day_order_that_gives_a_complete_series_is_selected():
    frame = pd.DataFrame({"date": MONTHS.strftime("%m/%d/%Y"), "y": np.arange(ROW_COUNT)})
    assert load_pairs(frame) == [[y - 1, y] for y in range(1, ROW_COUNT)]


def test_invalid_time_is_an_error_only_with_lags():
    path = write_csv(pd.DataFrame({"date": ["2024-01-01", "2024-01-02", "2024-01-O3", "2024-01-04"], "y": range(4)}))
    with pytest.raises(ValueError, match="line 4, column 'date': '2024-01-O3' is not a time"):
        load_pairs(path)
    assert len(load_series(path, lags=0)[1][0].y) == 4


def test_repeated_times_with_different_values_are_ambiguous():
    frame = pd.DataFrame({"time": HOURS[[0, 1, 2, 2, 3, 4]], "y": [0, 1, 2, 3, 4, 5]})
    with pytest.raises(ValueError, match=r"2023-12-25 02:00 .* repeated with different values.*repeated.times"):
        load_pairs(frame)
    assert load_pairs(frame, repeated_times="skip") == [[0, 1], [4, 5]]
    assert load_pairs(frame, repeated_times="mean") == [[0, 1], [1, 2.5], [2.5, 4], [4, 5]]
    assert load_series(frame, lags=0)[1][0].y.tolist() == [0, 1, 2, 3, 4, 5]


def test_equal_observations_of_one_day_are_retained_without_lags():
    frame = pd.DataFrame({"date": DAYS[:20].repeat(2), "y": [0] * 39 + [1]})
    assert len(load_series(frame, lags=0)[1][0].y) == 40


def test_repeated_rows_may_differ_in_unused_columns():
    frame = pd.DataFrame({"date_time": HOURS[[0, 1, 1, 2]], "weather": list("abcd"), "y": [5, 6, 6, 7]})
    assert load_pairs(frame) == [[5, 6], [6, 7]]


def test_repeated_hour_of_daylight_saving_time_is_skipped():
    local_times = pd.date_range("2014-11-01 23:00", periods=7, freq="h", tz="US/Eastern").tz_localize(None)
    assert load_pairs(pd.DataFrame({"Datetime": local_times, "y": range(7)})) == [[0, 1], [4, 5], [5, 6]]


def test_codes_in_a_european_export_are_missing():
    rng = np.random.default_rng(2)
    clean = pd.DataFrame({"y": rng.gamma(2, 1, ROW_COUNT).round(1), "x": rng.gamma(2, 100, ROW_COUNT).round()})
    clean = clean.mask(rng.random(clean.shape) < [0.2, 0.9])
    frame = pd.DataFrame(TIME_COLUMNS["date and dotted time"]).join(clean.fillna(-200)).assign(**{" ": "", "  ": ""})
    path = write_csv(frame, sep=";", decimal=",")
    Path(path).write_text(Path(path).read_text() + ";;;;;\n" * 5)
    (series,) = load_series(path, features="x")[1]
    expected = clean.assign(lag=clean.y.shift()).dropna()
    np.testing.assert_array_equal(series.x[:, 1:], expected[["lag", "x"]])
    assert series.report.missing_codes == [("y", -200), ("x", -200)]
    assert len(load_series(path, features="x", na_values="none")[1][0].y) == ROW_COUNT - 1


def test_suspected_code_names_the_value_and_the_remedy():
    frame = pd.DataFrame({"y": np.where(np.arange(100) % 10 == 3, -1, np.linspace(20, 30, 100))})
    with pytest.raises(ValueError, match=r"line 5, column 'y': -1 occurs 10 times.*na.values"):
        load_pairs(write_csv(frame))
    assert len(load_pairs(frame, na_values=-1)) == 79


def test_wide_and_long_tables_equal_one_table_per_agent():
    rng = np.random.default_rng(3)
    wide = pd.DataFrame(rng.normal(size=(ROW_COUNT, 3)), columns=["n9", "n10", "wind"]).assign(time=HOURS, note="ok")
    wide.loc[:50, "n10"] = np.nan
    frames = {name: wide[["time", "wind"]].assign(y=wide[name]) for name in ("n9", "n10")}
    long = pd.concat(frame.assign(site=name) for name, frame in frames.items()).sample(frac=1, random_state=0)
    expected = load_series(frames, features="wind")[1]
    for specification, actual in (
        load_series(
            write_csv(wide.assign(No=range(ROW_COUNT), empty=None)), target=None, agent_per_column=True, features="wind"
        ),
        load_series([long[:300], long[300:]], agent_column="site", features="wind"),
    ):
        assert specification.labels == ["n9", "n10"]
        for first, second in zip(actual, expected, strict=True):
            np.testing.assert_array_equal(first.x, second.x)
            np.testing.assert_array_equal(first.y, second.y)


def test_wide_table_includes_a_sensor_that_starts_late():
    frame = pd.DataFrame({"a": np.arange(2100.0), "b": np.arange(2100.0)}).assign(b=lambda f: f.b.where(f.b >= 2050))
    specification, series = load_series(write_csv(frame), target=None, agent_per_column=True)
    assert specification.labels == ["a", "b"] and len(series[1].y) == 49


def test_wide_table_header_may_be_numbers_but_not_data():
    rows = "".join(f"{time},{index}.5,{index % 3}.5\n" for index, time in enumerate(HOURS[:9]))
    for title, header in (("Speeds, mph\n\n", ",7738,7675\n"), ("", "time,7738,7675\n"), ("", "7738,7675\n")):
        Path("data.csv").write_text(title + header + rows)
        assert load_series("data.csv", target=None, agent_per_column=True)[0].labels == ["7738", "7675"]
    Path("data.csv").write_text(rows)
    with pytest.raises(ValueError, match="expected a header"):
        load_series("data.csv", target=None, agent_per_column=True)


def test_directory_of_compressed_files_gives_plain_labels():
    Path("sites").mkdir()
    for name in ("a", "b"):
        write_csv(pd.DataFrame({"y": range(5)}), f"sites/{name}.csv.gz")
    assert load_series("sites")[0].labels == ["a", "b"]


@pytest.mark.parametrize("spelling", ["CAFÉ", "Cafe\N{COMBINING ACUTE ACCENT}", "Café."])
def test_similar_labels_are_refused(spelling):
    with pytest.raises(ValueError, match="may be one agent"):
        load_series(pd.DataFrame({"site": ["Café", spelling], "y": [1, 2]}), agent_column="site")


@pytest.mark.parametrize("cell", ["1,010.5", "(0.5)", "0.5-", "12%", "$3.50", "1e300"])
def test_invalid_default_feature_is_an_error(cell):
    with pytest.raises(ValueError, match="line 2, column 'x'"):
        load_series(write_csv(pd.DataFrame({"y": [1, 2], "x": cell})), lags=0)


@pytest.mark.parametrize("date", ["2024-01-05", "05.01.2024", "5/1/24", "45296"])
def test_date_is_no_default_feature(date):
    frame = pd.DataFrame({"Date": date, "y": [1, 3], "x": [2, 4]})
    assert load_series(write_csv(frame), lags=0)[0].features == ["x"]


def test_column_that_only_the_first_agent_lacks_is_named():
    frames = [pd.DataFrame({"y": [1, 2], "a": value}) for value in (np.nan, 1.0)]
    with pytest.raises(ValueError, match=r"column 'a' has numbers in data\[1\]"):
        load_series(frames, lags=0)
    with pytest.raises(ValueError, match=r"none of its 2 rows.*column 'a' has the most"):
        load_series(frames, features="a")


@pytest.mark.parametrize("kinds", [["day"], ["Total", "Male", "Female"]])
def test_closing_aggregates_are_no_samples(kinds):
    frame = pd.DataFrame({"kind": [*np.resize(kinds, 12), "Grand total:", "Average"], "y": range(14)})
    assert load_series(write_csv(frame), lags=0)[1][0].y.tolist() == list(range(12))


@pytest.mark.parametrize("delimiter", [" ", ","])
def test_header_of_savetxt(delimiter):
    values = np.arange(12.0).reshape(4, 3)
    np.savetxt("data.csv", values, delimiter=delimiter, header="y at a site\n" + delimiter.join("yab"))
    np.testing.assert_array_equal(load_series("data.csv", lags=0)[1][0].x[:, 1:], values[:, 1:])
    assert load_series("data.csv", target=None, agent_per_column=True)[0].labels == ["y", "a", "b"]


def test_file_that_blocks_while_it_is_read_stalls(monkeypatch):
    Path("site.csv").write_text("y\n1\n2\n")
    monkeypatch.setattr("dcsa_mpi.readers.text.read_bytes", lambda *_: time.sleep(30))
    with pytest.raises(DcsaError, match=r"stalled: reading .*site.csv"):
        dcsa.run(problem="regression", data="site.csv", target="y", stall_timeout=0.3)
