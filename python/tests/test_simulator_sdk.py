"""Checks against independent references: Cognite's SDK and CDF's OpenAPI document."""

import datetime as dt
import json
import subprocess
import sys

import pytest
from cognite.client.data_classes import aggregations, filters
from cognite.client.data_classes.data_modeling import NodeId, ViewId
from references import assert_requests_follow_document, to_epoch_milliseconds
from services import PROCESS_TIMEOUT_SECONDS

BOAT = ViewId("sailboat", "SmallBoat", "1")
JANUARY = "start => '2025-01-01', end => '2025-02-01'"
START, END = (dt.datetime(2025, month, 1, tzinfo=dt.UTC) for month in (1, 2))


def test_the_sdk_reads_the_same_columns(demo, sdk_client):
    model = sdk_client.data_modeling.data_models.retrieve(("sailboat", "Sailboat", "1"), inline_views=True)[0]
    view = next(view for view in model.views if view.as_id() == BOAT)
    assert len(view.properties) > 10
    assert set(view.properties) < set(demo.sql("SELECT * FROM SmallBoat").columns)


def test_the_sdk_reads_the_same_instances(demo, sdk_client):
    length_filter = filters.Range(BOAT.as_property_ref("length"), gt=14)
    expected = {}
    for node in sdk_client.data_modeling.instances.list(sources=BOAT, filter=length_filter, limit=None):
        values = dict(node.properties[BOAT])
        values["owner"] = values["owner"]["externalId"]
        values["built"] = dt.date.fromisoformat(values["built"])
        values["lastSeen"] = dt.datetime.fromisoformat(values["lastSeen"])
        expected[node.space, node.external_id, node.created_time] = values

    names = {name for values in expected.values() for name in values}
    actual = {}
    for row in demo.sql("SELECT * FROM SmallBoat WHERE length > 14").to_arrow().to_pylist():
        values = {name: row[name] for name in names if row[name] is not None}
        values["certificate"] = json.loads(values["certificate"])
        actual[row["space"], row["external_id"], to_epoch_milliseconds(row["createdTime"])] = values
    assert len(actual) > 1000, "more than one of the SDK's pages"
    assert actual == expected


def test_the_sdk_reads_the_same_edges(demo, sdk_client):
    edges = sdk_client.data_modeling.instances.list(
        "edge", sources=ViewId("sailboat", "Voyage", "1"), limit=None
    )
    expected = [(edge.external_id, edge.start_node.external_id, edge.end_node.external_id) for edge in edges]
    actual = demo.sql(
        "SELECT external_id, start_node_external_id, end_node_external_id FROM Voyage"
    ).fetchall()
    assert expected
    assert sorted(actual) == sorted(expected)


def test_the_sdk_counts_the_same_groups(demo, sdk_client):
    groups = sdk_client.data_modeling.instances.aggregate(
        BOAT, aggregations.Count("externalId"), group_by="rig"
    )
    expected = {group.group["rig"]: group.aggregates[0].value for group in groups}
    assert len(expected) == 3
    assert dict(demo.sql("SELECT rig, count(*) FROM SmallBoat GROUP BY rig").fetchall()) == expected


@pytest.mark.parametrize(
    ("series", "aggregate"),
    [
        ("sailboat:my-speed-ts", None),
        ("power:turbine-3.temperature", None),
        ("power:turbine-3.wind", "average"),
    ],
)
def test_the_sdk_reads_the_same_datapoints(demo, sdk_client, series, aggregate):
    options = {"aggregates": aggregate, "granularity": "6h"} if aggregate else {}
    node = NodeId(*series.split(":"))
    points = sdk_client.time_series.data.retrieve(instance_id=node, start=START, end=END, **options)
    expected = list(zip(points.timestamp, getattr(points, aggregate or "value"), strict=True))
    arguments = "".join(f", {name} => '{value}'" for name, value in options.items())
    call = f"time_series_datapoints_udtf(instance_id => '{series}', {JANUARY}{arguments})"
    actual = demo.sql(f"SELECT timestamp, value FROM {call} ORDER BY timestamp")
    assert len(expected) > 100
    assert [(to_epoch_milliseconds(time), value) for time, value in actual] == expected


@pytest.mark.parametrize("first", [0, 1])
def test_the_sdks_protobuf_modules_may_be_loaded_before_or_after(demo, demo_config, first):
    imports = ["import cdfsql", "import cognite.client._proto.data_point_list_response_pb2"]
    call = f"time_series_datapoints_udtf(instance_id => 'sailboat:my-speed-ts', {JANUARY})"
    query = f"SELECT timestamp, value FROM {call} ORDER BY timestamp LIMIT 3"
    read = "print(cdfsql.connect(sys.argv[1]).sql(sys.argv[2]).fetchall())"
    script = "; ".join(["import sys", imports[first], imports[1 - first], read])
    output = subprocess.check_output(
        [sys.executable, "-c", script, demo_config, query], text=True, timeout=PROCESS_TIMEOUT_SECONDS
    )
    rows = demo.sql(query).fetchall()
    assert [value is not None for _, value in rows] == [True] * 3
    assert output.strip() == str(rows)


STATEMENTS = [
    "SELECT * FROM SmallBoat WHERE name IN ('XBOX', 'MyBoat') AND space = 'inst_sailboat_fleet_a'",
    "SELECT name FROM SmallBoat WHERE name LIKE 'Blue%' AND crew <> 3 AND description IS NULL AND active",
    "SELECT name FROM SmallBoat WHERE rig IN ('ketch', 'cutter') AND array_contains(tags, 'racing') LIMIT 5",
    "SELECT name FROM SmallBoat WHERE lastSeen BETWEEN '2025-02-01' AND '2025-02-03' AND draft < 2",
    "SELECT name FROM SmallBoat WHERE length > 17.9",
    "SELECT name FROM SmallBoat ORDER BY mmsi DESC LIMIT 3",
    "SELECT rig, count(*), avg(length), max(crew) FROM SmallBoat WHERE active GROUP BY rig",
    "SELECT * FROM Voyage WHERE start_node_instance_id = 'sailboat:vessel-1'",
    "SELECT o.name FROM Vessel v JOIN Owner o ON v.owner_instance_id = o.instance_id WHERE v.name = 'MyBoat'",
    "SELECT symbol FROM CogniteUnit",
    f"SELECT * FROM time_series_datapoints_detailed_udtf(instance_ids => 'sailboat:my-speed-ts', {JANUARY})",
    f"SELECT * FROM time_series_datapoints_udtf(instance_id => 'sailboat:my-speed-ts', {JANUARY},"
    " aggregates => 'max', granularity => '1d')",
    "SELECT * FROM time_series_latest_datapoints_udtf(instance_ids => 'sailboat:my-speed-ts')",
]


def test_our_requests_follow_the_openapi_document(con, simulator):
    for statement in STATEMENTS:
        assert con.sql(statement).fetchall(), statement

    posts = [
        request
        for request in simulator.get_requests()
        if request["method"] == "POST" and request["kind"] != "token"
    ]
    kinds = {post["kind"] for post in posts}
    assert kinds == {"schema", "instances", "aggregate", "datapoints", "latest", "sync"}
    assert simulator.get_counters()["rejected"] == 0
    assert_requests_follow_document(posts, "openapi-read-subset.json")
