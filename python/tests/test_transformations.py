"""The functions of CDF Transformations that read the demo's classic resources."""

import subprocess

import pytest
from services import COMMAND, PROCESS_TIMEOUT_SECONDS

import cdfsql

DOCKS = "_cdf.assets WHERE id BETWEEN 1001 AND 1002"


@pytest.mark.parametrize(
    ("sql", "expected"),
    [
        ("SELECT dataset_id('maintenance'), dataset_id(NULL)", [(2, None)]),
        (
            "SELECT dataset_id(externalId) FROM VALUES ('register'), ('maintenance') t(externalId)",
            [(1,), (2,)],
        ),
        ("SELECT count(*) FROM _cdf.assets WHERE dataSetId = dataset_id('register')", [(45,)]),
        (f"SELECT rootId, count(*), dataset_id('register') FROM {DOCKS} GROUP BY rootId", [(1000, 2, 1)]),
        (f"SELECT CASE WHEN id < 0 THEN dataset_id(name) ELSE 0 END FROM {DOCKS}", [(0,), (0,)]),
        ("SELECT asset_ids('Pump 101'), asset_ids(array('Pump 101', 'Boatyard'))", [([1101], [1000, 1101])]),
        ("SELECT asset_ids('Pump 101', 'Boatyard', dataset_id('register'))", [([1101],)]),
        ("SELECT asset_ids('Pump 101', array(1, 2))", [([1101],)]),
        (f"SELECT asset_ids(array(name)) FROM {DOCKS}", [([1001],), ([1002],)]),
        ("SELECT count(*) FROM cdf_assetSubtree('dock-1')", [(11,)]),
        (
            "SELECT id FROM cdf_assetSubtree(array(1001, 1002)) WHERE id < 1102",
            [(1001,), (1002,), (1100,), (1101,)],
        ),
    ],
)
def test_lookups(demo, sql, expected):
    assert sorted(demo.sql(sql).fetchall()) == expected


@pytest.mark.parametrize(
    ("sql", "message"),
    [
        ("SELECT dataset_id('absent')", "no data set has the external id 'absent'"),
        ("SELECT asset_ids(array('Pump 101', 'Valve'))", "the name 'Valve'"),
        ("SELECT asset_ids('Pump 101', 'Dry dock 2')", "the name 'Pump 101'"),
        ("SELECT asset_ids('Pump 101', 2)", "the name 'Pump 101'"),
        ("SELECT * FROM cdf_assetSubtree(1.5)", "expected cdf_assetSubtree"),
    ],
)
def test_failed_lookups_name_the_value(demo, sql, message):
    with pytest.raises(cdfsql.Error, match=message):
        demo.sql(sql).fetchall()


def test_lookups_need_the_grants_of_their_tables(con, demo_config, tmp_path):
    con.sql(
        "CREATE USER reader; CREATE SCHEMA s; CREATE VIEW s.v AS SELECT dataset_id('register') AS id; "
        "GRANT USAGE ON CATALOG main TO reader; GRANT USAGE, SELECT ON SCHEMA s TO reader"
    )
    options = [
        "query",
        "--config",
        demo_config,
        "--home",
        tmp_path / "home",
        "--as",
        "reader",
        "--format",
        "csv",
    ]

    def run_as_reader(sql):
        return subprocess.run(
            [*COMMAND, *options, sql], capture_output=True, text=True, timeout=PROCESS_TIMEOUT_SECONDS
        )

    assert run_as_reader("SELECT * FROM s.v").stdout.split() == ["id", "1"]
    for call in ("dataset_id('register')", "asset_ids('Boatyard')", "* FROM cdf_assetSubtree(1000)"):
        assert "permission denied" in run_as_reader(f"SELECT {call}").stderr
