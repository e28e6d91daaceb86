import asyncio
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import asyncpg
import pytest


def fetch_rows(server, sql, *parameters):
    async def run_query():
        connection = await asyncpg.connect(server.url)
        try:
            return [tuple(row) for row in await connection.fetch(sql, *parameters)]
        finally:
            await connection.close()

    return asyncio.run(run_query())


@pytest.mark.parametrize(
    ("type_name", "value"),
    [
        ("bigint", 2**40),
        ("integer", 7),
        ("double precision", 1.5),
        ("numeric", Decimal("2.25")),
        ("boolean", True),
        ("text", "a,b"),
        ("date", date(2025, 1, 2)),
        ("timestamptz", datetime(2025, 1, 2, 3, tzinfo=UTC)),
        ("interval", timedelta(days=1, seconds=2)),
    ],
)
def test_array_parameter_round_trips(server, type_name, value):
    assert fetch_rows(server, f"SELECT $1::{type_name}[]", [value, None]) == [([value, None],)]


def test_a_list_of_numbers_is_a_filter_for_cdf(server, simulator):
    with simulator.count_requests() as requests:
        rows = fetch_rows(
            server, 'SELECT count(*) FROM fleet_fleet_1."SmallBoat" WHERE crew = ANY($1)', [2, 3, 99]
        )
    assert rows == [(2,)]
    assert requests == {"aggregate_requests": 1}
