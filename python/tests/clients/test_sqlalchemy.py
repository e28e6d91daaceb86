import asyncio
from datetime import UTC, datetime

import pandas
import pytest
import sqlalchemy
from sqlalchemy.ext.asyncio import create_async_engine

SCHEMA = "fleet_fleet_1"
TYPES = {
    "active": "BOOLEAN",
    "built": "DATE",
    "crew": "BIGINT",
    "length": "DOUBLE PRECISION",
    "name": "TEXT",
    "tags": "TEXT[]",
    "updated": "TIMESTAMP WITH TIME ZONE",
}


def build_url(server, driver):
    return sqlalchemy.make_url(server.url).set(drivername=f"postgresql+{driver}")


@pytest.fixture
def engine(server):
    return sqlalchemy.create_engine(build_url(server, "psycopg"), poolclass=sqlalchemy.NullPool)


def check_reflection(connection):
    table = sqlalchemy.Table("SmallBoat", sqlalchemy.MetaData(), schema=SCHEMA, autoload_with=connection)
    assert {name: table.c[name].type.compile(connection.dialect) for name in TYPES} == TYPES
    assert (table.comment, table.c.length.comment) == ("A small boat", "Length overall")
    assert connection.scalars(sqlalchemy.select(table.c.crew).where(table.c.length > 14)).all() == [10]


def test_a_table_is_reflected_through_psycopg(engine):
    with engine.connect() as connection:
        check_reflection(connection)


def test_a_table_is_reflected_through_asyncpg(server):
    async def run_query():
        engine = create_async_engine(build_url(server, "asyncpg"), poolclass=sqlalchemy.NullPool)
        async with engine.connect() as connection:
            await connection.run_sync(check_reflection)

    asyncio.run(run_query())


@pytest.mark.parametrize("schema", [SCHEMA, "fleet", None])
def test_pandas_reads_a_table(engine, schema):
    boats = pandas.read_sql_table("SmallBoat", engine, schema=schema).set_index("external_id")
    assert len(boats) == 10
    expected = [3, ["x", "y"], datetime(2025, 1, 1, 3, tzinfo=UTC)]
    assert boats.loc["b3", ["crew", "tags", "updated"]].tolist() == expected
