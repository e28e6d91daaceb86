"""What is measured: the statements, how a result is checked, and the least time that the service allows."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from math import ceil

SCHEMA = "bench_plant_1"
START = "2025-01-01T00:00:00Z"
LONG_SERIES = [f"site_0:long-{number}" for number in range(5)]

# Our assumptions about the service, in seconds and in requests at once.
ROW, VALUE, DATAPOINT = 20e-6, 2e-6, 0.5e-6
INSTANCE_READS, DATAPOINT_READS = 8, 10

# The number of rows, and the sum of the workload's checked column.
Checksum = tuple[int, float]


def compute_checksum(values: Iterable[float]) -> Checksum:
    numbers = list(values)
    return len(numbers), float(sum(numbers))


@dataclass(frozen=True)
class CostModel:
    """The parts of the simulator's `--benchmark` shape that decide the floor."""

    latency: float
    rows: int = 200_000
    properties: int = 17
    points: int = 2_000_000

    def estimate_instance_read(self, rows: int, properties: int) -> float:
        """All allowed reads busy, on pages of 10,000 rows."""
        waiting = max(1, ceil(rows / 10_000) / INSTANCE_READS) * self.latency
        return waiting + rows * (ROW + properties * VALUE) / INSTANCE_READS

    def estimate_datapoint_read(self, points: int) -> float:
        waiting = max(1, ceil(points / 100_000) / DATAPOINT_READS) * self.latency
        return waiting + points * DATAPOINT / DATAPOINT_READS


@dataclass(frozen=True)
class Workload:
    name: str
    title: str
    sql: str
    checksum_column: str
    floor: Callable[[CostModel], float]


WORKLOADS = [
    Workload(
        "whole",
        "Whole view",
        "SELECT * FROM Equipment",
        "serial",
        lambda s: s.estimate_instance_read(s.rows, s.properties),
    ),
    Workload(
        "narrow",
        "Three columns of it",
        "SELECT name, serial, pressure FROM Equipment",
        "serial",
        lambda s: s.estimate_instance_read(s.rows, 3),
    ),
    Workload(
        "filter",
        "Filter keeping 1%",
        "SELECT * FROM Equipment WHERE site = 'site-7'",
        "serial",
        lambda s: s.estimate_instance_read(s.rows // 100, s.properties),
    ),
    Workload(
        "count",
        "Filtered count",
        "SELECT count(*) AS n FROM Equipment WHERE site = 'site-7'",
        "n",
        lambda s: s.latency,
    ),
    Workload(
        "group",
        "Group by",
        "SELECT status, count(*) AS n FROM Equipment GROUP BY status",
        "n",
        lambda s: s.latency,
    ),
    Workload(
        "top",
        "Top 10",
        "SELECT name, serial, pressure FROM Equipment ORDER BY pressure DESC LIMIT 10",
        "pressure",
        lambda s: s.estimate_instance_read(10, 3),
    ),
    Workload(
        "groups",
        "2,500 groups",
        "SELECT batch, count(*) AS n FROM Equipment GROUP BY batch",
        "n",
        lambda s: s.estimate_instance_read(2_500, 0),
    ),
    Workload(
        "join",
        "1,000 rows joined to the view",
        "SELECT s.name, e.serial, e.pressure FROM Equipment e JOIN Sensor s"
        " ON e.external_id = s.equipment WHERE s.role = 'watched'",
        "serial",
        lambda s: 2 * s.estimate_instance_read(1_000, 2),
    ),
    Workload(
        "lateral",
        "1,000 rows, lateral to 500,000 points",
        "SELECT s.name, d.timestamp, d.value FROM Sensor s CROSS JOIN LATERAL (SELECT * FROM"
        f" time_series_datapoints_udtf(instance_id => concat('site_0:', s.series), start => '{START}')) d"
        " WHERE s.role = 'watched'",
        "value",
        lambda s: s.estimate_instance_read(1_000, 2) + s.estimate_datapoint_read(500_000),
    ),
    Workload(
        "long",
        "10 million points of 5 series",
        "SELECT external_id, timestamp, value FROM time_series_datapoints"
        f" WHERE instance_id IN ({', '.join(map(repr, LONG_SERIES))})",
        "value",
        lambda s: s.estimate_datapoint_read(len(LONG_SERIES) * s.points),
    ),
]
WORKLOADS_BY_NAME = {workload.name: workload for workload in WORKLOADS}
