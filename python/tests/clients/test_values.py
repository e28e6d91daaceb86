"""Values cross the wire, in both formats and both directions, as PostgreSQL's do."""

from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal

import pytest

EXPRESSIONS = [
    "true",
    "NULL::text",
    "(-32768)::smallint",
    "2147483647::integer",
    "(-9223372036854775807)::bigint",
    *[
        f"'{number}'::float8"
        for number in ["0", "-0", "3", "0.1", "0.0001", "0.00001234", "123456789012345", "1e15", "-1.5e300"]
    ],
    *[f"'{number}'::float8" for number in ["NaN", "Infinity", "-Infinity"]],
    *[f"'{number}'::real" for number in ["0.1", "123456", "1234567", "1e-10"]],
    *[f"'{number}'::numeric(12, 5)" for number in ["0", "1.5", "-0.00001", "10000", "1234567.00089"]],
    "'100000000000000000000'::numeric",
    "'12345678901234567890123456789012345678'::numeric(38, 0)",
    "'Ørland \"1\" \\'::text",
    "date '2024-02-29'",
    "date '0033-04-03'",
    "time '07:08:09.25'",
    "timestamp '1969-12-31 23:59:59.000001'",
    "timestamptz '2025-01-01 00:00:00+00'",
    "timestamptz '2025-10-26 00:30:00.12+00'",
    "timestamptz '2025-10-26 01:30:00+00'",
    *[
        f"interval '{interval}'"
        for interval in ["0 seconds", "1 day", "14 months 3 days 100 hours", "-1 day", "1.5 seconds"]
    ],
    "ARRAY['a', '', 'null', 'b c', 'd,e', '{f}', 'g\"h', 'i\\j', NULL]",
    "ARRAY[1::bigint, NULL, -3]",
    "ARRAY[0.5::float8]",
    "ARRAY[true, false]",
    "ARRAY[timestamptz '2025-06-01 12:00:00+00']",
    "'{}'::text[]",
]

PARAMETERS = [
    True,
    -7,
    2**40,
    0.1,
    "it's",
    b"\x00\xff",
    Decimal("-12345.678900001"),
    Decimal("0.00005"),
    date(1999, 12, 31),
    time(1, 2, 3, 4),
    datetime(2025, 3, 30, 2, 30),
    datetime(2025, 3, 30, 0, 30, 0, 5, tzinfo=UTC),
    timedelta(days=2, seconds=3),
    [1, None, 3],
    [date(2020, 1, 1)],
]


def fetch_encoded_value(connection, sql, binary):
    result = connection.pgconn.exec_params(sql.encode(), None, result_format=int(binary))
    return result.error_message or (result.ftype(0), result.get_value(0, 0))


@pytest.mark.parametrize("binary", [False, True])
@pytest.mark.parametrize("zone", ["UTC", "Europe/Oslo", "America/St_Johns"])
def test_results_are_byte_for_byte_those_of_postgresql(server, postgres, zone, binary):
    options = f"-c TimeZone={zone}"
    with (
        server.open_connection(options=options) as connection_under_test,
        postgres.open_connection(options=options) as reference_connection,
    ):
        actual, expected = (
            {sql: fetch_encoded_value(connection, f"SELECT {sql}", binary) for sql in EXPRESSIONS}
            for connection in (connection_under_test, reference_connection)
        )
    assert actual == expected


@pytest.mark.parametrize("placeholder", ["%t", "%b"])
def test_parameters_come_back_unchanged(server, placeholder):
    with server.open_connection(options="-c TimeZone=Europe/Oslo") as connection:
        actual = [connection.execute(f"SELECT {placeholder}", [value]).fetchone()[0] for value in PARAMETERS]
    assert actual == PARAMETERS
