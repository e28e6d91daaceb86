"""The best that we can write by hand on Cognite's Python SDK, knowing how the ids and keys are spread."""

import gc
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from typing import Any

from cognite.client import ClientConfig, CogniteClient, global_config
from cognite.client.credentials import OAuthClientCredentials
from cognite.client.data_classes import filters
from cognite.client.data_classes.aggregations import Count
from cognite.client.data_classes.data_modeling import InstanceSort, NodeId, ViewId
from cognite.client.data_classes.data_modeling.query import (
    NodeResultSetExpression,
    Query,
    Select,
    SourceSelector,
)
from harness import Simulator
from workloads import (
    DATAPOINT_READS,
    INSTANCE_READS,
    LONG_SERIES,
    START,
    Checksum,
    Workload,
    compute_checksum,
)

EQUIPMENT, SENSOR = ViewId("bench", "Equipment", "1"), ViewId("bench", "Sensor", "1")
EXTERNAL_ID = ["node", "externalId"]
# With the rest as the eighth, near-even splits of equipment-0 to equipment-199999, by their first digits.
SPLIT_PREFIXES = [
    ["10", "11"],
    ["12", "13"],
    ["14", "15"],
    ["16", "17"],
    ["18", "19"],
    ["2", "3"],
    ["4", "5", "6"],
]


def create_client(cdf: Simulator) -> CogniteClient:
    keys = cdf.keys
    global_config.disable_pypi_version_check = True
    scopes = [f"https://{keys['cdf_cluster']}.cognitedata.com/.default"]
    credentials = OAuthClientCredentials(keys["token_url"], keys["client_id"], keys["client_secret"], scopes)
    return CogniteClient(ClientConfig("benchmark", keys["project"], credentials, base_url=keys["base_url"]))


def build_equals_filter(view: ViewId, name: str, value: str) -> filters.Filter:
    return filters.Equals(view.as_property_ref(name), value)


class BenchmarkRunner:
    def __init__(self, cdf: Simulator) -> None:
        limits = global_config.concurrency_settings
        limits.data_modeling.read = limits.data_modeling.search = INSTANCE_READS
        limits.datapoints.read = DATAPOINT_READS
        self.client = create_client(cdf)
        self.pool = ThreadPoolExecutor(INSTANCE_READS)
        self.client.data_modeling.views.retrieve(EQUIPMENT)

    def prepare_workload(self, workload: Workload) -> Callable[[], Any] | None:
        gc.enable()
        gc.collect()
        gc.disable()
        work: Callable[[], Any] = getattr(self, f"run_{workload.name}")
        return work

    def compute_result_checksum(self, result: Any, workload: Workload) -> Checksum:
        if workload.checksum_column == "value":
            return sum(len(series.value) for series in result), float(
                sum(series.value.sum() for series in result)
            )
        return compute_checksum(row[workload.checksum_column] for row in result)

    def read_instances(
        self,
        view: ViewId,
        properties: list[str],
        *conditions: filters.Filter,
        sort: InstanceSort | None = None,
        limit: int = 10_000,
    ) -> list[dict[str, Any]]:
        condition = filters.And(filters.HasData(views=[view]), *conditions)
        nodes = NodeResultSetExpression(filter=condition, sort=[sort] if sort else [], limit=limit)
        query = Query({"rows": nodes}, {"rows": Select([SourceSelector(view, properties)])})
        rows: list[dict[str, Any]] = []
        while True:
            page = self.client.data_modeling.instances.query(query)
            rows.extend(
                {"external_id": node.external_id, **node.properties[view]} for node in page.get_nodes("rows")
            )
            if sort or len(page["rows"]) < limit or not page.cursors.get("rows"):
                return rows
            query.cursors = page.cursors

    def scan_view(self, properties: list[str]) -> list[dict[str, Any]]:
        partitions: list[filters.Filter] = [
            filters.Or(*(filters.Prefix(EXTERNAL_ID, f"equipment-{digits}") for digits in partition))
            for partition in SPLIT_PREFIXES
        ]
        partitions.append(filters.Not(filters.Or(*partitions)))
        return [
            row
            for rows in self.pool.map(
                lambda partition: self.read_instances(EQUIPMENT, properties, partition), partitions
            )
            for row in rows
        ]

    def count_groups(self, key: str, condition: filters.Filter | None = None) -> list[dict[str, Any]]:
        groups = self.client.data_modeling.instances.aggregate(
            EQUIPMENT, Count("externalId"), group_by=key, filter=condition, limit=1_000
        )
        return [{**group.group, "n": group.aggregates[0].dump()["value"]} for group in groups]

    def read_datapoints(self, ids: Sequence[NodeId]) -> Any:
        return self.client.time_series.data.retrieve_arrays(
            instance_id=ids, start=datetime.fromisoformat(START)
        )

    def run_whole(self) -> Any:
        return self.scan_view(["*"])

    def run_narrow(self) -> Any:
        return self.scan_view(["name", "serial", "pressure"])

    def run_filter(self) -> Any:
        return self.read_instances(EQUIPMENT, ["*"], build_equals_filter(EQUIPMENT, "site", "site-7"))

    def run_count(self) -> Any:
        condition = build_equals_filter(EQUIPMENT, "site", "site-7")
        return [
            {
                "n": self.client.data_modeling.instances.aggregate(
                    EQUIPMENT, Count("externalId"), filter=condition
                ).dump()["value"]
            }
        ]

    def run_group(self) -> Any:
        return self.count_groups("status")

    def run_top(self) -> Any:
        pressure = EQUIPMENT.as_property_ref("pressure")
        order = InstanceSort(pressure, "descending", nulls_first=True)
        return self.read_instances(
            EQUIPMENT, ["name", "serial", "pressure"], filters.Exists(pressure), sort=order, limit=10
        )

    def run_groups(self) -> Any:
        partitions = [filters.Prefix(EQUIPMENT.as_property_ref("batch"), f"batch-{digit}") for digit in "012"]
        return [
            group
            for groups in self.pool.map(lambda partition: self.count_groups("batch", partition), partitions)
            for group in groups
        ]

    def run_join(self) -> Any:
        sensors = self.read_instances(
            SENSOR, ["name", "equipment"], build_equals_filter(SENSOR, "role", "watched")
        )
        ids = filters.In(EXTERNAL_ID, list({sensor["equipment"]["externalId"] for sensor in sensors}))
        equipment_by_id = {
            row["external_id"]: row for row in self.read_instances(EQUIPMENT, ["serial", "pressure"], ids)
        }
        return [
            {**equipment_by_id[sensor["equipment"]["externalId"]], "name": sensor["name"]}
            for sensor in sensors
        ]

    def run_lateral(self) -> Any:
        sensors = self.read_instances(
            SENSOR, ["name", "series"], build_equals_filter(SENSOR, "role", "watched")
        )
        return self.read_datapoints([NodeId.load(sensor["series"]) for sensor in sensors])

    def run_long(self) -> Any:
        return self.read_datapoints([NodeId(*series.split(":")) for series in LONG_SERIES])
