"""The traces' two tables as a CDF data model, and views that give them the traces' names and types."""

from datetime import date, datetime, timedelta

PROPERTIES = {
    "SmallBoat": {
        "name": "text",
        "length": "float64",
        "crew": "int64",
        "n": "int32",
        "active": "boolean",
        "built": "date",
        "updated": "timestamp",
        "local_ts": "timestamp",
        "tags": "text[]",
        "meta": "json",
        "owner_id": "text",
    },
    "owner": {"name": "text"},
}
DESCRIPTIONS = {"fleet": "Boats and their owners", "SmallBoat": "A small boat", "length": "Length overall"}

VIEWS = """
CREATE SCHEMA fleet;
CREATE VIEW fleet."SmallBoat" AS
  SELECT space, external_id, name, length, crew, CAST(n AS integer) AS n, active, built, updated,
         local_ts AT TIME ZONE 'UTC' AS local_ts, tags, meta, owner_id
  FROM fleet_fleet_1."SmallBoat";
CREATE VIEW fleet.owner AS SELECT space, external_id, name FROM fleet_fleet_1.owner;
"""


def build_boat(i):
    time = f"{datetime(2025, 1, 1) + timedelta(hours=i):%Y-%m-%dT%H:%M:%S}.000+00:00"
    return {
        "space": "a",
        "externalId": f"b{i}",
        "name": f"n{i % 3}",
        "length": i * 1.5,
        "crew": i,
        "n": i,
        "active": i % 2 == 0,
        "built": str(date(2020, 1, 1) + timedelta(days=i)),
        "updated": time,
        "local_ts": time,
        "tags": ["x", "y"],
        "meta": {"k": 1},
        "owner_id": f"o{i % 2}",
    }


def add_description(name, **fields):
    return fields | ({"description": DESCRIPTIONS[name]} if name in DESCRIPTIONS else {})


def build_view(name):
    properties = {
        key: add_description(
            key,
            container={"type": "container", "space": "fleet", "externalId": name},
            containerPropertyIdentifier=key,
            type={"type": type_name.removesuffix("[]"), "list": type_name.endswith("[]")},
            nullable=True,
        )
        for key, type_name in PROPERTIES[name].items()
    }
    return add_description(
        name, space="fleet", externalId=name, version="1", usedFor="node", properties=properties
    )


def build_model():
    owners = [{"space": "a", "externalId": f"o{i}", "name": name} for i, name in enumerate("AB")]
    return add_description(
        "fleet",
        space="fleet",
        externalId="fleet",
        version="1",
        views=[build_view(name) for name in PROPERTIES],
        instances={"SmallBoat": [build_boat(i) for i in range(1, 11)], "owner": owners},
    )
