"""Checks RAW, search and units against Cognite's SDK and CDF's OpenAPI documents."""

import json
from urllib.parse import parse_qsl

import jsonschema
import pytest
from cognite.client.data_classes.data_modeling import ViewId
from references import assert_requests_follow_document, load_openapi_document, to_epoch_milliseconds

RAW_PATHS = [
    "/raw/dbs",
    "/raw/dbs/{dbName}/tables",
    "/raw/dbs/{dbName}/tables/{tableName}/rows",
    "/raw/dbs/{dbName}/tables/{tableName}/cursors",
    "/raw/dbs/{dbName}/tables/{tableName}/rows/{rowKey}",
]


@pytest.mark.parametrize("table", ["turbines", "work_orders"])
@pytest.mark.parametrize("partitions", [None, 3])
def test_the_sdk_reads_the_same_rows(demo, sdk_client, table, partitions):
    sdk_rows = sdk_client.raw.rows.list("maintenance", table, limit=None, partitions=partitions)
    expected = {row.key: (row.last_updated_time, row.columns) for row in sdk_rows}
    actual = {}
    for row in demo.sql(f"SELECT * FROM maintenance.{table}").to_arrow().to_pylist():
        key, time = row.pop("key"), to_epoch_milliseconds(row.pop("lastUpdatedTime"))
        actual[key] = (time, {name: value for name, value in row.items() if value is not None})
    assert len(expected) > 20
    assert actual == expected


def test_the_sdk_finds_the_same_matches_and_units(demo, sdk_client):
    view = ViewId("cdf_cdm", "CogniteAsset", "v1")
    matches = sdk_client.data_modeling.instances.search(view, "turbine 12", limit=5, operator="OR")
    rows = demo.sql("SELECT external_id FROM search('CogniteAsset', 'turbine 12', 5)").fetchall()
    assert [external_id for (external_id,) in rows] == [node.external_id for node in matches] != []
    foot = next(unit for unit in sdk_client.units.list() if unit.symbol == "ft")
    rows = demo.sql("SELECT try_get_unit('ft'), convert_unit(1, 'ft', 'm')").fetchall()
    assert rows == [(foot.external_id, foot.conversion.multiplier)]


def test_the_demo_audit_finds_three_differences(demo):
    rows = demo.sql(
        "SELECT coalesce(key, external_id) FROM maintenance.turbines FULL JOIN Turbine ON external_id = key "
        "WHERE capacity_kw IS DISTINCT FROM capacity ORDER BY 1"
    ).fetchall()
    assert rows == [("turbine-11",), ("turbine-24",), ("turbine-7",)]


def find_raw_path(path):
    """Returns the template among `RAW_PATHS` that `path` matches."""
    segments = path.split("/")
    for template in RAW_PATHS:
        pairs = list(zip(template.split("/"), segments, strict=False))
        if template.count("/") == path.count("/") and all(a == b or a.startswith("{") for a, b in pairs):
            return template
    raise AssertionError(f"{path} is not a RAW endpoint")


def test_requests_follow_the_openapi_documents(con, simulator):
    # A short page makes the read switch to parallel cursors.
    con.sql("SELECT * FROM maintenance.work_orders WHERE key = 'WO-1000'").fetchall()
    simulator.send_request("fail", "kind=raw,fault=short,times=2")
    con.sql("SELECT key FROM maintenance.work_orders WHERE lastUpdatedTime < now()").fetchall()
    con.sql(
        "SELECT task FROM maintenance.work_orders WHERE lastUpdatedTime > '2000-01-01' LIMIT 1"
    ).fetchall()
    con.sql("SELECT * FROM search('CogniteAsset', 'farm', properties => 'name')").fetchall()
    requests = simulator.get_requests()
    searches = [request for request in requests if request["path"].endswith("/search")]
    assert_requests_follow_document(searches, "openapi-read-subset.json")

    document, used_paths = load_openapi_document("openapi-more-subset.json"), set()
    for request in (request for request in requests if request["path"].startswith("/raw")):
        path = find_raw_path(request["path"])
        used_paths.add(path)
        shared = document["components"]["parameters"]
        parameters = [
            shared[parameter["$ref"].rpartition("/")[2]] if "$ref" in parameter else parameter
            for parameter in document["paths"][path]["get"]["parameters"]
        ]
        schemas = {parameter["name"]: parameter["schema"] for parameter in parameters}
        for name, text in parse_qsl(request["query"]):
            value = text if schemas[name].get("type") == "string" else json.loads(text)
            jsonschema.validate(value, {**schemas[name], "components": document["components"]})
    assert used_paths == set(RAW_PATHS)
