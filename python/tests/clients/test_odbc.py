"""psqlODBC, through pyodbc."""

from contextlib import closing
from datetime import datetime
from pathlib import Path

import pytest
from conftest import require_dependency

BOATS = 'fleet_fleet_1."SmallBoat"'


@pytest.fixture
def open_odbc(server):
    drivers = list(Path("/usr/lib").glob("*/odbc/psqlodbcw.so"))
    require_dependency(bool(drivers), "psqlODBC")
    import pyodbc

    address = f"Driver={drivers[0]};Server=127.0.0.1;Port={server.port};Database=cdf"
    return lambda options="": closing(
        pyodbc.connect(f"{address};Uid={server.user};Pwd={server.password};{options}")
    )


def test_a_parameter_is_pushed_down(open_odbc, simulator):
    with open_odbc() as connection, simulator.count_requests() as requests:
        row = connection.execute(
            f"SELECT count(*) FROM {BOATS} WHERE space = ? AND crew > ?", "a", 6
        ).fetchone()
    assert (tuple(row), requests) == ((4,), {"aggregate_requests": 1})


def test_escape_functions(open_odbc):
    sql = (
        f"SELECT {{fn timestampadd(SQL_TSI_DAY, 2, updated)}}, {{fn ucase(name)}} FROM {BOATS} WHERE crew = 4"
    )
    with open_odbc() as connection:
        assert tuple(connection.execute(sql).fetchone()) == (datetime(2025, 1, 3, 4), "N1")


def test_catalog_functions(open_odbc):
    with open_odbc() as connection:
        cursor = connection.cursor()
        assert {row.table_name for row in cursor.tables(schema="fleet")} == {"SmallBoat", "owner"}
        columns = cursor.columns("owner", schema="fleet")
        assert [row.column_name for row in columns] == ["space", "external_id", "name"]
        parameters = cursor.procedureColumns("time_series_datapoints_udtf", schema="cdf_models")
        assert ("instance_id", "text") in [(row.column_name, row.type_name) for row in parameters]


def test_declare_fetch_survives_a_rollback(open_odbc):
    with open_odbc("UseDeclareFetch=1;Fetch=3") as connection:
        cursor = connection.cursor()
        for _ in range(2):
            assert cursor.execute(f"SELECT crew FROM {BOATS} ORDER BY crew").fetchone().crew == 1
            connection.rollback()
        assert [row.crew for row in cursor.execute(f"SELECT crew FROM {BOATS} ORDER BY crew")] == [
            *range(1, 11)
        ]
