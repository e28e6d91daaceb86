"""Checks the classic tables against Cognite's SDK and CDF's OpenAPI document."""

import datetime as dt

import pytest
from references import assert_requests_follow_document, to_epoch_milliseconds

LIST_METHODS = {
    "assets": "assets",
    "events": "events",
    "timeseries": "time_series",
    "files": "files",
    "sequences": "sequences",
    "relationships": "relationships",
    "labels": "labels",
    "datasets": "data_sets",
}
START, END = (dt.datetime(2025, 1, day, tzinfo=dt.UTC) for day in (1, 8))


def to_api_value(name, value):
    """Converts a value of the column `name` to the form that it has in a response."""
    if isinstance(value, dt.datetime):
        return to_epoch_milliseconds(value)
    if name == "metadata":
        return dict(value)
    if name == "labels":
        return [{"externalId": label} for label in value]
    if name == "columns":
        return [to_api_item(column) for column in value]
    return value


def to_api_item(row):
    return {name: to_api_value(name, value) for name, value in row.items() if value}


def remove_empty_values(item):
    if "columns" in item:
        item = {**item, "columns": [remove_empty_values(column) for column in item["columns"]]}
    return {name: value for name, value in item.items() if value}


@pytest.mark.parametrize("table", LIST_METHODS)
def test_the_sdk_lists_the_same_items(demo, sdk_client, table):
    options = {"partitions": 4} if table in ("assets", "events") else {}
    items = getattr(sdk_client, LIST_METHODS[table]).list(limit=None, **options).dump(camel_case=True)
    result = demo.sql(f"SELECT * FROM _cdf.{table}").to_arrow()
    key = "id" if "id" in result.column_names else "externalId"
    expected = {
        item[key]: remove_empty_values({name: item[name] for name in result.column_names if name in item})
        for item in items
    }
    assert len(expected) == result.num_rows > 1
    assert {row[key]: to_api_item(row) for row in result.to_pylist()} == expected


def test_the_sdk_reads_the_same_sequence_rows(demo, sdk_client):
    expected = sdk_client.sequences.data.retrieve(external_id="polar-3")
    rows = demo.sql("SELECT * FROM _cdf_sequences.`polar-3`").fetchall()
    assert len(rows) == 16
    assert [tuple(row) for row in rows] == [(row.row_number, *row.values) for row in expected.rows]


@pytest.mark.parametrize(
    ("table", "external_id"), [("datapoints", "P-100.flow"), ("stringdatapoints", "P-100.state")]
)
def test_the_sdk_reads_the_same_classic_datapoints(demo, sdk_client, table, external_id):
    expected = sdk_client.time_series.data.retrieve(external_id=external_id, start=START, end=END)
    rows = demo.sql(
        f"SELECT id, timestamp, value FROM _cdf.{table} "
        f"WHERE externalId = '{external_id}' AND timestamp >= '{START}' AND timestamp < '{END}'"
    ).fetchall()
    assert len(rows) > 20
    assert [(row[0], to_epoch_milliseconds(row[1]), row[2]) for row in rows] == [
        (expected.id, time, value) for time, value in zip(expected.timestamp, expected.value, strict=True)
    ]


RECENT = "createdTime > '2020-01-01' AND lastUpdatedTime < '2099-01-01'"
STATEMENTS = [
    *(f"SELECT * FROM _cdf.{table}" for table in LIST_METHODS),
    "SELECT * FROM _cdf.assets WHERE parentId IS NULL AND name = 'Boatyard' AND dataSetId = 1 AND rootId > 0",
    "SELECT * FROM _cdf.assets WHERE parentExternalId = 'dock-3' AND array_contains(labels, 'critical')",
    "SELECT * FROM _cdf.assets WHERE metadata['service'] IN ('fire', 'ballast') OR name LIKE 'Dry%'",
    f"SELECT * FROM _cdf.events WHERE endTime IS NULL AND metadata['shift'] = 'day' AND {RECENT}",
    "SELECT * FROM _cdf.events WHERE type = 'alarm' OR array_contains(assetIds, 9) ORDER BY endTime LIMIT 3",
    "SELECT * FROM _cdf.assets a JOIN _cdf.events e ON array_contains(e.assetIds, a.id)",
    f"SELECT * FROM _cdf.timeseries WHERE assetId = 1100 AND NOT isString AND unit = 'm3/h' AND {RECENT}",
    "SELECT * FROM _cdf.timeseries WHERE externalId = 'log-1' OR id = 1 ORDER BY createdTime LIMIT 1",
    "SELECT * FROM _cdf.files WHERE uploaded AND directory LIKE '/m%' AND uploadedTime > '2025-01-02'",
    "SELECT * FROM _cdf.sequences WHERE externalId LIKE 'polar%' AND name LIKE 'Polar%'",
    "SELECT * FROM _cdf.relationships WHERE confidence > 0.6 AND sourceType = 'asset'",
    f"SELECT * FROM _cdf.relationships WHERE targetExternalId = 'P-100' AND {RECENT}",
    "SELECT * FROM _cdf.relationships WHERE externalId = 'pipe-1'",
    "SELECT * FROM _cdf.labels WHERE name = 'Critical'",
    "SELECT * FROM _cdf.labels WHERE externalId = 'critical'",
    "SELECT * FROM _cdf.datasets WHERE writeProtected UNION ALL SELECT * FROM _cdf.datasets WHERE id = 2",
    "SELECT speed FROM _cdf_sequences.`polar-1` WHERE rowNumber BETWEEN 2 AND 5",
    "SELECT * FROM _cdf.datapoints WHERE externalId = 'log-1' AND aggregation = 'max' AND granularity = '7d'",
    "SELECT * FROM _cdf.time_series_latest_datapoints WHERE externalId = 'log-1'",
]


def test_classic_requests_follow_the_openapi_documents(con, simulator):
    for statement in STATEMENTS:
        assert con.sql(statement).fetchall(), statement
    requests = [request for request in simulator.get_requests() if request["method"] == "POST"]
    assert simulator.get_counters()["rejected"] == 0
    assert_requests_follow_document(
        [r for r in requests if r["kind"] == "classic"], "openapi-more-subset.json"
    )
    assert_requests_follow_document(
        [r for r in requests if r["kind"] in ("datapoints", "latest")], "openapi-read-subset.json"
    )
