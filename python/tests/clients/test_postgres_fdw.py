"""PostgreSQL's postgres_fdw, which sends the expressions that it pushes down in its own normalized form."""

import pytest

CONDITIONS = [
    "position('1' in name) > 0",
    "substring(external_id from 2 for 1) = '1'",
    "substring(external_id from 3) = '0'",
    "substring(external_id from '[0-9]+') = '10'",
    "overlay(name placing 'x' from 1 for 1) = 'x1'",
    "trim(leading 'n' from name) = '1' AND trim(name) = name",
    "left(external_id, 2) = 'b1' AND right(name, 1) <> '2'",
    "length(external_id) = 3 AND upper(name) = 'N1'",
    "name LIKE 'n_' AND name NOT ILIKE 'N0%'",
    "name LIKE 'n#1' ESCAPE '#'",
    "name SIMILAR TO 'n(1|2)'",
    "name ~ '^n[01]$' AND name || 'x' <> 'n0x'",
    "name IN ('n0', 'n2') AND crew BETWEEN 3 AND 8",
    "extract(day from built) = 5",
    "extract(hour from updated AT TIME ZONE 'Asia/Tokyo') = 13",
    "date_trunc('hour', local_ts) >= timestamp '2025-01-01 07:00'",
    "built + 2 < date '2020-01-07' AND local_ts + interval '90 minutes' > '2025-01-01 03:00'",
    "crew::numeric / 4 > 1.5 AND length::int < 14",
    "mod(crew, 3) = 1 AND abs(length - 6) < power(2, 2)",
    "'x' = ANY (tags) AND active IS DISTINCT FROM true",
    "CASE WHEN active THEN crew ELSE -crew END > 4",
]


@pytest.fixture(scope="module")
def connection(postgres, server):
    """A connection to PostgreSQL, where `remote` mirrors cdfsql's copy of the local schema `fleet`."""
    with postgres.open_connection(autocommit=False) as connection:
        connection.execute(f"""
            CREATE EXTENSION postgres_fdw;
            CREATE SERVER cdfsql FOREIGN DATA WRAPPER postgres_fdw
              OPTIONS (host '127.0.0.1', port '{server.port}', dbname 'cdf');
            CREATE USER MAPPING FOR CURRENT_USER SERVER cdfsql
              OPTIONS (user '{server.user}', password '{server.password}');
            CREATE SCHEMA remote;
            IMPORT FOREIGN SCHEMA fleet FROM SERVER cdfsql INTO remote;
        """)
        yield connection
        connection.rollback()


def assert_same_rows(connection, template):
    with connection.transaction():
        actual = connection.execute(template.format("remote")).fetchall()
    assert actual == connection.execute(template.format("fleet")).fetchall()
    return actual


@pytest.mark.parametrize("condition", CONDITIONS)
def test_a_shipped_condition_selects_the_same_rows(connection, condition):
    rows = assert_same_rows(connection, f'SELECT crew FROM {{}}."SmallBoat" WHERE {condition} ORDER BY 1')
    assert 0 < len(rows) < 10


def test_a_count_is_one_cdf_request(connection, simulator):
    with simulator.count_requests() as requests:
        assert_same_rows(connection, """SELECT count(*) FROM {}."SmallBoat" WHERE space = 'a' AND crew > 6""")
    assert requests == {"aggregate_requests": 1}


def test_remote_estimates(connection):
    connection.execute("ALTER SERVER cdfsql OPTIONS (ADD use_remote_estimate 'true')")
    join = 'SELECT o.name, count(*) FROM {0}."SmallBoat" b JOIN {0}.owner o ON o.external_id = b.owner_id'
    assert assert_same_rows(connection, f"{join} GROUP BY 1 ORDER BY 1") == [("A", 5), ("B", 5)]
