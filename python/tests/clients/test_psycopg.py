from datetime import UTC, datetime
from decimal import Decimal

import psycopg
import pytest

BOATS = 'fleet_fleet_1."SmallBoat"'


def test_a_filtered_count_is_one_request(server, simulator):
    with server.open_connection() as connection, simulator.count_requests() as requests:
        count = connection.execute(
            f"SELECT count(*) FROM {BOATS} WHERE space = %s AND crew > %s", ["a", 6]
        ).fetchone()
    assert count == (4,)
    assert requests == {"aggregate_requests": 1}


def test_prepared_statement_returns_correct_rows(server):
    sql = f"SELECT crew FROM {BOATS} WHERE updated = %s AND name = ANY(%s)"
    with server.open_connection() as connection:
        for hour in range(1, 11):
            parameters = [datetime(2025, 1, 1, hour, tzinfo=UTC), ["n0", "n1", "n2"]]
            assert connection.execute(sql, parameters, binary=hour % 2 == 0).fetchall() == [(hour,)]


@pytest.mark.parametrize("placeholder", ["%t", "%b"])
def test_a_list_of_decimals_keeps_every_digit(server, placeholder):
    numbers = [Decimal("1.5"), None, Decimal("0.123456789012345")]
    with server.open_connection() as connection:
        assert connection.execute(f"SELECT {placeholder}", [numbers]).fetchone() == (numbers,)


def test_a_named_cursor_pages_through_the_result(server):
    with server.open_connection(autocommit=False) as connection, connection.cursor("boats") as cursor:
        cursor.itersize = 3
        cursor.execute(f"SELECT crew FROM {BOATS} WHERE crew > %s ORDER BY crew", [1])
        assert [column.name for column in cursor.description] == ["crew"]
        assert cursor.fetchone() == (2,)
        cursor.scroll(2)
        assert [crew for (crew,) in cursor] == [5, 6, 7, 8, 9, 10]


def test_an_error_in_a_nested_transaction_leaves_the_outer_one_usable(server):
    with server.open_connection(autocommit=False) as connection:
        connection.execute("SET TIME ZONE 'Europe/Oslo'")
        with pytest.raises(psycopg.errors.UndefinedTable), connection.transaction():
            connection.execute("SET TIME ZONE 'Asia/Tokyo'; SELECT * FROM fleet.no_such_table")
        assert connection.execute("SHOW timezone").fetchone() == ("Europe/Oslo",)
        assert connection.info.timezone.key == "Europe/Oslo"


def test_invalid_password_is_rejected(server):
    with pytest.raises(psycopg.OperationalError, match="password authentication failed"):
        server.open_connection(password="not-the-password")
