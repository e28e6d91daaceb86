"""Times three time series analyses in cdfsql and on cognite-sdk with pandas, and compares their results.

bench/run time_series [--latency-ms 50] [--rounds 3] [--points 2000000]

Where the SDK offers several ways to the same result, each is timed and the fastest counts.
"""

import argparse
import statistics
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from cdfsql_runner import BenchmarkRunner
from cognite.client import global_config
from cognite.client.data_classes import DatapointsQuery, LatestDatapointQuery
from cognite.client.data_classes.data_modeling import NodeId
from harness import Measurement, Simulator, measure_workload, start_simulator
from sdk_baseline import create_client
from workloads import DATAPOINT_READS, LONG_SERIES, START

START_MS = int(pd.Timestamp(START).timestamp()) * 1_000
MINUTE_MS, HOUR_MS = 60_000, 3_600_000
EVENT_COUNT = 1_000
SENSORS = [f"site_0:sensor-{number}" for number in range(100)]
# A sensor has one point for this many of a long series, about once a minute.
LONG_POINTS_PER_SENSOR_POINT = 50
GRID_MINUTES = 10
PRESSURE_SERIES, PRESSURE_LIMIT = "site_0:pressure", 300.0

Work = Callable[[], pd.DataFrame]


@dataclass
class Analysis:
    """Every result has the columns `series`, `time` (in milliseconds) and `value`, in any order of rows."""

    name: str
    sql: str
    sdk_variants: dict[str, Work]


def to_node_id(series: str) -> NodeId:
    return NodeId(*series.split(":"))


def to_milliseconds(times: Any) -> Any:
    return times.astype("datetime64[ms]").astype(np.int64)


def generate_events(point_count: int) -> pd.DataFrame:
    random = np.random.default_rng(0)
    times = START_MS + random.choice(point_count * 1_000, EVENT_COUNT, replace=False)
    return pd.DataFrame({"series": random.choice(LONG_SERIES, EVENT_COUNT), "time": times})


def define_as_of(points_api: Any, events: pd.DataFrame) -> Analysis:
    def look_up_points() -> pd.DataFrame:
        queries = [
            LatestDatapointQuery(instance_id=to_node_id(series), before=time + 1)
            for series, time in zip(events["series"].tolist(), events["time"].tolist(), strict=True)
        ]
        return events.assign(value=[point.value for point in points_api.retrieve_latest(instance_id=queries)])

    sql = """
        SELECT e.series, e.time, d.value
        FROM (SELECT *, timestamp_millis(time) AS started FROM events) e
        ASOF JOIN time_series_datapoints d ON d.instance_id = e.series AND e.started >= d.timestamp"""
    return Analysis(f"As-of values for {EVENT_COUNT:,} events", sql, {"latest": look_up_points})


def define_resampling(points_api: Any, point_count: int) -> Analysis:
    start = START_MS + GRID_MINUTES * MINUTE_MS
    end = START_MS + (point_count // LONG_POINTS_PER_SENSOR_POINT - GRID_MINUTES) * MINUTE_MS
    grid = np.arange(start, end, GRID_MINUTES * MINUTE_MS)
    arguments = {"instance_id": [to_node_id(series) for series in SENSORS], "start": start, "end": end}

    def build_frame(values: list[Any]) -> pd.DataFrame:
        series = pd.Categorical.from_codes(np.repeat(np.arange(len(SENSORS)), len(grid)), SENSORS)
        times = np.tile(grid, len(SENSORS))
        return pd.DataFrame({"series": series, "time": times, "value": np.concatenate(values)})

    def interpolate_points() -> pd.DataFrame:
        arrays = points_api.retrieve_arrays(**arguments, include_outside_points=True)
        return build_frame([np.interp(grid, to_milliseconds(one.timestamp), one.value) for one in arrays])

    def read_interpolations() -> pd.DataFrame:
        """Gives the same result only because every bucket has a point."""
        arrays = points_api.retrieve_arrays(
            **arguments, aggregates="interpolation", granularity=f"{GRID_MINUTES}m"
        )
        return build_frame([one.interpolation for one in arrays])

    sql = f"""
        SELECT s.series, unix_millis(r.timestamp) AS time, r.value
        FROM sensors s, LATERAL time_series_resample(s.series, {start}, {end}, '{GRID_MINUTES}m') r"""
    variants: dict[str, Work] = {"raw points": interpolate_points, "aggregates": read_interpolations}
    return Analysis(f"{len(SENSORS)} sensors on one grid", sql, variants)


def define_excursion_search(points_api: Any, point_count: int) -> Analysis:
    node_id, end = to_node_id(PRESSURE_SERIES), START_MS + point_count * 1_000

    def read_excursions(ranges: list[tuple[int, int]]) -> pd.DataFrame:
        queries = [DatapointsQuery(instance_id=node_id, start=first, end=last) for first, last in ranges]
        arrays = points_api.retrieve_arrays(instance_id=queries)
        times = to_milliseconds(np.concatenate([one.timestamp for one in arrays]))
        values = np.concatenate([one.value for one in arrays])
        matches = values > PRESSURE_LIMIT
        return pd.DataFrame({"series": PRESSURE_SERIES, "time": times[matches], "value": values[matches]})

    def search_by_maximum() -> pd.DataFrame:
        hours = points_api.retrieve_arrays(
            instance_id=node_id, start=START_MS, end=end, aggregates="max", granularity="1h"
        )
        starts = to_milliseconds(hours.timestamp[hours.max > PRESSURE_LIMIT]).tolist()
        return read_excursions([(start, start + HOUR_MS) for start in starts])

    sql = f"""
        SELECT instance_id AS series, unix_millis(timestamp) AS time, value FROM time_series_datapoints
        WHERE instance_id = '{PRESSURE_SERIES}' AND value > {PRESSURE_LIMIT}
          AND timestamp >= timestamp_millis({START_MS}) AND timestamp < timestamp_millis({end})"""
    variants: dict[str, Work] = {
        "raw points": lambda: read_excursions([(START_MS, end)]),
        "hourly maxima first": search_by_maximum,
    }
    return Analysis("Excursion search", sql, variants)


def sort_result(result: pd.DataFrame) -> pd.DataFrame:
    return result.astype({"series": str}).sort_values(["series", "time"], ignore_index=True)


def measure_median(work: Work, cdf: Simulator, round_count: int) -> tuple[pd.DataFrame, Measurement]:
    """Returns the sorted result and the median round. An untimed round first opens the connections."""
    result = sort_result(work())
    rounds = [measure_workload(work, cdf)[1] for _ in range(round_count)]
    median_seconds = statistics.median_low(one.seconds for one in rounds)
    return result, next(one for one in rounds if one.seconds == median_seconds)


def report_analysis(analysis: Analysis, connection: Any, cdf: Simulator, round_count: int) -> list[str]:
    """Returns the cells of the analysis' row. Exits if a result differs."""
    result, cost = measure_median(lambda: connection.sql(analysis.sql).to_pandas(), cdf, round_count)
    if result.empty:
        sys.exit(f"{analysis.name}: cdfsql returned no rows")
    sdk_costs = {}
    for variant, work in analysis.sdk_variants.items():
        expected, sdk_costs[variant] = measure_median(work, cdf, round_count)
        pd.testing.assert_frame_equal(
            result, expected, check_dtype=False, rtol=0, atol=1e-6, obj=f"{analysis.name} ({variant})"
        )
    variant, sdk_cost = min(sdk_costs.items(), key=lambda item: item[1].seconds)
    return [
        f"{len(result):,}",
        f"{cost.seconds:.3f}",
        str(cost.requests),
        f"{sdk_cost.seconds:.3f} ({variant})",
        str(sdk_cost.requests),
        f"{sdk_cost.seconds / cost.seconds:.1f}",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", help="the cdfsql command, built for release")
    parser.add_argument("--latency-ms", type=float, nargs="+", default=[50])
    parser.add_argument("--rounds", type=int, default=3, help="how often each analysis is timed")
    parser.add_argument("--points", type=int, default=2_000_000, help="the points of a long series")
    arguments = parser.parse_args()
    if arguments.points < 10_000 or arguments.rounds < 1:
        parser.error("--points must be at least 10000, and --rounds at least 1")

    global_config.concurrency_settings.datapoints.read = DATAPOINT_READS
    print("| Analysis | Latency (ms) | Rows | cdfsql (s) | Requests | SDK (s) | Requests | Speedup |")
    print("|---" + "|--:" * 7 + "|")
    with start_simulator(arguments.binary, f"rows=1000,points={arguments.points}") as cdf:
        connection, events = BenchmarkRunner(cdf).open_connection(), generate_events(arguments.points)
        connection.register("events", events)
        connection.register("sensors", pd.DataFrame({"series": SENSORS}))
        points_api = create_client(cdf).time_series.data
        for analysis in [
            define_as_of(points_api, events),
            define_resampling(points_api, arguments.points),
            define_excursion_search(points_api, arguments.points),
        ]:
            for latency_ms in arguments.latency_ms:
                cdf.set_service_costs(latency_ms / 1_000)
                cells = report_analysis(analysis, connection, cdf, arguments.rounds)
                print(f"| {analysis.name} | {latency_ms:g} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
