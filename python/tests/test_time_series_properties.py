"""Seeded random comparisons: ASOF JOIN with DuckDB's, and the time series functions with NumPy."""

import datetime as dt
import random
from itertools import groupby, pairwise, product
from zoneinfo import ZoneInfo

import duckdb
import numpy as np
import pyarrow as pa
import pytest

INEQUALITIES = [">=", ">", "<=", "<"]
MINUTE_MS, HOUR_MS = 60_000, 3_600_000
# The start of the demo's series, and the clock changes of Oslo and of Lord Howe Island (30 minutes).
ANCHORS = [
    ("UTC", "2025-01-01T00:00Z"),
    ("Europe/Oslo", "2025-03-30T01:00Z"),
    ("Europe/Oslo", "2025-10-26T01:00Z"),
    ("Australia/Lord_Howe", "2025-04-05T15:00Z"),
]
# Whether each series is a step series. The temperature has Bad points, and the counter is reset on 30 March.
SERIES = {
    "power:turbine-0.wind": False,
    "power:turbine-1.temperature": False,
    "power:turbine-3.energy": False,
    "power:turbine-2.state": True,
    "power:turbine-4.mode": True,
}
FIXED_GRANULARITIES = {"7m": 7 * MINUTE_MS, "1h": HOUR_MS, "150m": 150 * MINUTE_MS}


def parse_milliseconds(text):
    return round(dt.datetime.fromisoformat(text).timestamp() * 1_000)


def format_asof_joins(kind, inequality, left_time, right_time, equality):
    """Returns the join of `r` in DuckDB's syntax and in Spark's. `equality` may be empty."""
    condition = f"{left_time} {inequality} {right_time}"
    return [
        f"ASOF {kind} JOIN r ON {equality and f'{equality} AND '}{condition}",
        f"{kind} ASOF JOIN r MATCH_CONDITION ({condition}) {equality and f'ON {equality}'}",
    ]


def assert_asof_joins_match(con, reference, select, *operands):
    for kind, inequality in product(["", "LEFT"], INEQUALITIES):
        joins = format_asof_joins(kind, inequality, *operands)
        expected = reference.sql(f"{select} {joins[0]} ORDER BY 1").fetchall()
        assert expected
        for join in joins:
            assert con.sql(f"{select} {join} ORDER BY 1").fetchall() == expected, join


@pytest.mark.parametrize("seed", range(4))
def test_asof_join_of_local_tables_matches_duckdb(con, seed):
    generator = random.Random(seed)
    con.sql(f"SET dialect = '{['databricks', 'postgres'][seed % 2]}'")
    left = [(generator.choice([0, 1, 2, None]), generator.choice([*range(-12, 12), None])) for _ in range(60)]
    # The right times are distinct, because the choice among equal ones is unspecified.
    right = [(generator.choice([0, 1, 3, None]), t) for t in [*generator.sample(range(-10, 10), 14), None]]
    reference = duckdb.connect()
    for name, rows in [("l", left), ("r", right)]:
        table = pa.table({"id": range(len(rows)), "k": [k for k, _ in rows], "t": [t for _, t in rows]})
        con.register(name, table)
        reference.register(name, table)
    equality = "l.k = r.k" if seed < 2 else ""
    assert_asof_joins_match(con, reference, "SELECT l.id, r.id FROM l", "l.t", "r.t", equality)


@pytest.mark.filterwarnings("ignore:1 time series does not exist")
@pytest.mark.parametrize("seed", range(len(ANCHORS)))
def test_asof_join_of_datapoints_matches_duckdb(con, seed):
    generator, (zone, anchor) = random.Random(seed), ANCHORS[seed]
    con.sql(f"SET timezone = '{zone}'")
    center = parse_milliseconds(anchor)
    times = [
        center + generator.randint(-30, 30) * 10 * MINUTE_MS + generator.choice([-1, 0, 0, 1])
        for _ in range(40)
    ]
    ids = [generator.choice([*SERIES, "power:unknown", None]) for _ in times]
    events = pa.table({"id": range(len(times)), "k": ids, "t": pa.array(times, pa.timestamp("ms", "UTC"))})
    reference = duckdb.connect()
    con.register("l", events)
    reference.register("l", events)
    con.sql(
        "CREATE TEMPORARY VIEW r AS SELECT * FROM time_series_datapoints WHERE timestamp "
        f"BETWEEN timestamp_millis({center - 240 * HOUR_MS}) AND timestamp_millis({center + 240 * HOUR_MS})"
    )
    points = con.sql(f"SELECT * FROM r WHERE instance_id IN ({', '.join(map(repr, SERIES))})")
    reference.register("r", points.to_arrow())
    select = "SELECT l.id, r.value, r.string_value FROM l"
    assert_asof_joins_match(con, reference, select, "l.t", "r.timestamp", "l.k = r.instance_id")


class Curve:
    """The exported points of a series. NaN stands for NULL."""

    def __init__(self, con, series, center):
        start, end = center - 1_000 * HOUR_MS, center + 1_000 * HOUR_MS
        rows = con.sql(
            "SELECT unix_millis(timestamp), value, string_value FROM time_series_datapoints_udtf("
            f"instance_id => '{series}', start => {start}, end => {end}) ORDER BY 1"
        ).fetchall()
        times, numbers, self.texts = zip(*rows, strict=True)
        self.times, self.numbers = np.array(times), np.array(numbers, dtype=float)
        self.is_step = SERIES[series]

    def evaluate_numbers(self, times, is_step, numbers):
        if not is_step:
            return np.interp(times, self.times, numbers, left=np.nan, right=np.nan)
        indexes = np.searchsorted(self.times, times, side="right") - 1
        return np.where(indexes >= 0, numbers[indexes], np.nan)

    def resample_points(self, grid, method, max_gap):
        is_step = self.texts[0] is not None or (method == "step" if method else self.is_step)
        rows = []
        for time, number in zip(grid, self.evaluate_numbers(grid, is_step, self.numbers), strict=True):
            index = np.searchsorted(self.times, time, side="right") - 1
            gap_end = time if is_step or self.times[index] == time else self.times[index + 1]
            is_defined = index >= 0 and gap_end - self.times[index] <= max_gap
            rows.append((time, number, self.texts[index]) if is_defined else (time, np.nan, None))
        return rows

    def summarize_range(self, start, end):
        is_inside = (self.times >= start) & (self.times < end)
        inside = self.numbers[is_inside]
        extremes = (inside.min(), inside.max()) if len(inside) else (np.nan, np.nan)
        edges = self.evaluate_numbers([start, end], self.is_step, self.numbers)
        covered_start = min(max(start, self.times[0]), end)
        knots = np.unique([covered_start, *self.times[is_inside], end])
        values = self.evaluate_numbers(knots, self.is_step, self.numbers)
        area = np.sum(values[:-1] * np.diff(knots)) if self.is_step else np.trapezoid(values, knots)
        steps = np.diff(self.numbers)
        totals = np.cumsum([self.numbers[0], *np.where(steps < 0, self.numbers[1:], steps)])
        increase = np.diff(self.evaluate_numbers([covered_start, end], self.is_step, totals))[0]
        covered = end - covered_start
        integrals = (area / 1_000, area / covered, increase) if covered else (np.nan,) * 3
        return (start, end, len(inside), *extremes, *edges, *integrals, covered / (end - start))

    def list_states(self, start, end):
        bounds = np.clip([*self.times, end], start, end)
        values = (
            (None if np.isnan(n) else n, text) for n, text in zip(self.numbers, self.texts, strict=True)
        )
        spans = [
            (value, span) for value, span in zip(values, pairwise(bounds), strict=True) if span[0] < span[1]
        ]
        rows = []
        for (number, text), run in groupby(spans, key=lambda item: item[0]):
            times = [time for _, span in run for time in span]
            rows.append((times[0], times[-1], (times[-1] - times[0]) / 1_000, number, text))
        return rows


def build_grid(start, end, granularity, zone):
    if granularity in FIXED_GRANULARITIES:
        return list(range(start, end, FIXED_GRANULARITIES[granularity]))
    first = dt.datetime.fromtimestamp(start / 1_000, ZoneInfo(zone))
    later = (round((first + dt.timedelta(days=days)).timestamp() * 1_000) for days in range(1, 40))
    return [time for time in [start, *later] if time < end]


def assert_rows_match(con, call, expected):
    table = con.sql(f"SELECT * FROM time_series_{call} ORDER BY 1").to_arrow()
    assert table.num_rows == len(expected), call
    for name, expected_values in zip(table.column_names, zip(*expected, strict=True), strict=bool(expected)):
        column, message = table[name], f"{name} of {call}"
        if pa.types.is_timestamp(column.type):
            assert [time // 1_000 for time in column.cast(pa.int64()).to_pylist()] == list(expected_values), (
                message
            )
        elif name == "string_value":
            assert column.to_pylist() == list(expected_values), message
        else:
            actual, numbers = (np.array(one, dtype=float) for one in (column.to_pylist(), expected_values))
            np.testing.assert_allclose(actual, numbers, rtol=1e-9, atol=1e-8, err_msg=message)


@pytest.mark.parametrize(("zone", "anchor"), ANCHORS)
@pytest.mark.parametrize("series", SERIES)
def test_functions_match_numpy(con, series, zone, anchor):
    generator, center = random.Random(series + anchor), parse_milliseconds(anchor)
    con.sql(f"SET timezone = '{zone}'")
    curve = Curve(con, series, center)

    def generate_time(low_hours, high_hours):
        """Returns a time that is often at a point, or one millisecond from it."""
        time = center + generator.randint(low_hours * HOUR_MS, high_hours * HOUR_MS)
        nearest = int(curve.times[np.abs(curve.times - time).argmin()])
        return generator.choice([time, time - time % HOUR_MS, nearest + generator.choice([-1, 0, 0, 1])])

    for granularity in [*FIXED_GRANULARITIES, "1d"]:
        start, end = sorted([generate_time(-72, 0), generate_time(0, 72)])
        end = max(end, start + 1)
        arguments, grid = f"'{series}', {start}, {end}", build_grid(start, end, granularity, zone)
        method, max_gap_minutes = (
            generator.choice(["", "step", "linear"]),
            generator.choice([10, 60, 100_000]),
        )
        assert_rows_match(
            con,
            f"resample({arguments}, '{granularity}', '{method}', '{max_gap_minutes}m')",
            curve.resample_points(grid, method, max_gap_minutes * MINUTE_MS),
        )
        buckets = [curve.summarize_range(*bucket) for bucket in pairwise([*grid, end])]
        assert_rows_match(con, f"summary({arguments}, '{granularity}')", buckets)
        assert_rows_match(con, f"summary({arguments})", [curve.summarize_range(start, end)])
        assert_rows_match(con, f"states({arguments})", curve.list_states(start, end))
