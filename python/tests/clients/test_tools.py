"""pgcli, Ibis and dbt."""

import json
import os
import subprocess

import ibis
from conftest import ROOT
from pgcli.pgexecute import PGExecute
from services import PROCESS_TIMEOUT_SECONDS

BOATS = 'fleet_fleet_1."SmallBoat"'


def test_pgcli_loads_its_completions(server):
    executor = PGExecute("cdf", server.user, server.password, "127.0.0.1", server.port)
    with executor.conn:
        assert "cdf_models" in executor.search_path()
        assert ("fleet", "owner") in list(executor.tables())
        assert ("fleet", "SmallBoat", "crew", "bigint", False, None) in list(executor.table_columns())
        functions = {function.func_name: function for function in executor.functions()}
        assert ("instance_id", "text") in [
            argument[:2] for argument in functions["time_series_datapoints_udtf"].args()
        ]
        assert (list(executor.foreignkeys()), list(executor.datatypes())) == ([], [])


def test_ibis_reads_tables_and_sql(server, simulator):
    backend = ibis.connect(server.url)
    try:
        boats = backend.table("SmallBoat", database="fleet_fleet_1")
        with simulator.count_requests() as requests:
            assert boats.filter(boats.space == "a", boats.crew > 6).count().execute() == 4
        assert requests == {"aggregate_requests": 1}
        query = backend.sql(f"SELECT crew, tags FROM {BOATS} WHERE crew = 4")
        assert query.to_pyarrow().to_pylist() == [{"crew": 4, "tags": ["x", "y"]}]
    finally:
        backend.disconnect()


def test_dbt_creates_and_replaces_views(server, find_program, tmp_path):
    dbt = find_program(os.environ.get("CDFSQL_DBT", ROOT / ".venv" / "dbt" / "bin" / "dbt"))
    output = {
        "type": "postgres",
        "host": "127.0.0.1",
        "port": server.port,
        "dbname": "cdf",
        "schema": "marts",
    }
    output |= {"user": server.user, "password": server.password, "threads": 2}
    # JSON is valid YAML.
    (tmp_path / "profiles.yml").write_text(
        json.dumps({"cdf": {"target": "test", "outputs": {"test": output}}})
    )
    (tmp_path / "dbt_project.yml").write_text(json.dumps({"name": "fleet", "profile": "cdf"}))
    models = tmp_path / "models"
    models.mkdir()
    (models / "boat_count.sql").write_text("select count(*) as n from {{ ref('big_boats') }}")
    (models / "owners.sql").write_text("select name from fleet_fleet_1.owner")
    environment = os.environ | {
        "DO_NOT_TRACK": "1",
        "DBT_SEND_ANONYMOUS_USAGE_STATS": "false",
        "PYTHONPATH": "",
    }

    for min_crew, expected_count in [(7, 4), (9, 2)]:
        (models / "big_boats.sql").write_text(f"select name, crew from {BOATS} where crew >= {min_crew}")
        completed = subprocess.run(
            [dbt, "run", "--no-version-check", "--profiles-dir", tmp_path],
            cwd=tmp_path,
            env=environment,
            capture_output=True,
            text=True,
            timeout=PROCESS_TIMEOUT_SECONDS,
        )
        assert completed.returncode == 0, completed.stdout
        with server.open_connection() as connection:
            assert connection.execute("SELECT n FROM marts.boat_count").fetchall() == [(expected_count,)]
            views = connection.execute("SELECT viewname FROM pg_views WHERE schemaname = 'marts' ORDER BY 1")
            assert views.fetchall() == [("big_boats",), ("boat_count",), ("owners",)]
    with server.open_connection() as connection:
        connection.execute("DROP SCHEMA marts CASCADE")
