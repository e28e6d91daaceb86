"""Clients that read results through COPY, each on its default settings."""

import os
from datetime import UTC, date, datetime
from importlib.resources import files

import adbc_driver_postgresql.dbapi
import connectorx
import duckdb
import polars
import pyarrow
import pytest

BOATS = 'fleet_fleet_1."SmallBoat"'
COLUMNS = "name, length, crew, active, built, updated, tags"
QUERY = f"SELECT {COLUMNS} FROM {BOATS} WHERE crew = 4"
EXPECTED_ROW = ("n1", 6.0, 4, True, date(2020, 1, 5), datetime(2025, 1, 1, 4, tzinfo=UTC), ["x", "y"])


@pytest.fixture
def assert_pushed_down(simulator):
    """Fails the test unless CDF returned exactly one row during it."""
    row_count = simulator.count_instance_rows()
    yield
    assert simulator.count_instance_rows() - row_count == 1


def to_tuples(table):
    return [tuple(row.values()) for row in table.to_pylist()]


@pytest.mark.parametrize("use_copy", [True, False])
def test_adbc_returns_typed_values(server, assert_pushed_down, use_copy):
    with adbc_driver_postgresql.dbapi.connect(server.url) as connection, connection.cursor() as cursor:
        cursor.adbc_statement.set_options(**{"adbc.postgresql.use_copy": str(use_copy).lower()})
        cursor.execute(QUERY)
        table = cursor.fetch_arrow_table()
    assert to_tuples(table) == [EXPECTED_ROW]
    assert table.schema.field("updated").type == pyarrow.timestamp("us", "UTC")


def test_adbc_returns_the_schema_of_an_empty_result(server):
    with adbc_driver_postgresql.dbapi.connect(server.url) as connection, connection.cursor() as cursor:
        cursor.execute(f"SELECT crew FROM {BOATS} WHERE crew < 0")
        assert cursor.fetch_arrow_table() == pyarrow.table({"crew": pyarrow.array([], pyarrow.int64())})


@pytest.mark.parametrize("protocol", ["binary", "csv"])
def test_connectorx_returns_typed_values(server, assert_pushed_down, protocol):
    table = connectorx.read_sql(server.url, QUERY, return_type="arrow", protocol=protocol)
    assert to_tuples(table) == [EXPECTED_ROW]


@pytest.mark.parametrize("engine", ["connectorx", "adbc"])
def test_polars_reads_a_database_uri(server, assert_pushed_down, engine):
    assert polars.read_database_uri(QUERY, server.url, engine=engine).rows() == [EXPECTED_ROW]


def test_psycopg_copies_binary_rows(server, assert_pushed_down):
    with (
        server.open_connection() as connection,
        connection.cursor() as cursor,
        cursor.copy(f"COPY ({QUERY}) TO STDOUT (FORMAT binary)") as copy,
    ):
        copy.set_types(["text", "float8", "int8", "bool", "date", "timestamptz", "text[]"])
        assert list(copy.rows()) == [EXPECTED_ROW]


def test_duckdb_attaches_the_database(server, assert_pushed_down, tmp_path):
    # DuckDB does not publish extensions on PyPI. It verifies its own signature on this copy when it loads it.
    package = files("duckdb_extension_postgres_scanner")
    extension = package / "extensions" / f"v{duckdb.__version__}" / "postgres_scanner.duckdb_extension"
    # DuckDB would otherwise download the extensions that it lacks.
    config = {"autoinstall_known_extensions": False, "extension_directory": os.fspath(tmp_path)}
    with duckdb.connect(config=config) as connection:
        connection.execute(f"LOAD '{extension}'; ATTACH '{server.url}' AS cdf (TYPE postgres, READ_ONLY)")
        table = connection.sql(f"SELECT {COLUMNS} FROM cdf.{BOATS} WHERE crew = 4").to_arrow_table()
    assert to_tuples(table) == [EXPECTED_ROW]
