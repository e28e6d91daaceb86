"""Replays what real clients send, against cdfsql and against PostgreSQL holding the same rows."""

import json
import re
from collections import Counter
from datetime import UTC, datetime
from decimal import Decimal

import pytest

from .expectations import DATA, EXPECTATIONS, check_rejected
from .replay import execute_extended, read_trace, replay_trace


def normalize_value(value):
    """Numbers compare by value: a sum of integers is bigint here and numeric in PostgreSQL."""
    if isinstance(value, Decimal | float):
        return round(float(value), 9)
    return tuple(map(normalize_value, value)) if isinstance(value, list | tuple) else value


def flatten_value(value):
    """What `flat_types` makes of PostgreSQL's value."""
    if isinstance(value, datetime) and value.tzinfo:
        return value.astimezone(UTC).replace(tzinfo=None)
    return json.dumps(value, separators=(",", ":")) if isinstance(value, list) else value


def check_data(entry, actual, reference_result, reference):
    assert actual.columns == reference_result.columns
    assert actual.tag == reference_result.tag
    actual_rows, expected = normalize_value(actual.rows), normalize_value(reference_result.rows)
    limit = re.search(r"LIMIT (\d+)$", entry.sql)
    if limit and int(limit[1]) == len(expected):
        # Which rows a limit keeps is open where there is no order, or a tie.
        candidates = normalize_value(execute_extended(reference, entry.sql[: limit.start()]).rows)
        assert not Counter(actual_rows) - Counter(candidates)
        assert "ORDER BY" not in entry.sql or actual_rows[0] == expected[0]
    elif re.search(r"order by[^)]*$", entry.sql, re.IGNORECASE):
        assert actual_rows == expected
    else:
        assert Counter(actual_rows) == Counter(expected)


@pytest.mark.parametrize("zone", ["UTC", "Europe/Oslo"])
@pytest.mark.parametrize("client", EXPECTATIONS)
def test_trace_results_meet_client_expectations(client, zone, trace_directory, server, postgres, subtests):
    entries = read_trace(trace_directory / f"{client}.sql")
    options = f"-c TimeZone={zone}"
    with (
        server.open_connection(options=options) as connection,
        postgres.open_connection(options=options) as reference,
    ):
        results = zip(
            replay_trace(connection, client, entries), replay_trace(reference, client, entries), strict=True
        )
        for entry, expectation, (actual, reference_result) in zip(
            entries, EXPECTATIONS[client], results, strict=True
        ):
            with subtests.test(entry.comment):
                assert reference_result.sqlstate is None, reference_result.tag
                assert actual.sqlstate is None or expectation is check_rejected, actual.tag
                if expectation is DATA:
                    check_data(entry, actual, reference_result, reference)
                else:
                    expectation(actual, reference_result)


def test_power_bi_gets_the_same_values_in_flat_types(trace_directory, server, postgres, subtests):
    entries = read_trace(trace_directory / "powerbi.sql")
    with (
        server.open_connection(application_name="Mashup Engine") as connection,
        postgres.open_connection() as reference,
    ):
        results = zip(
            replay_trace(connection, "powerbi", entries),
            replay_trace(reference, "powerbi", entries),
            strict=True,
        )
        for entry, expectation, (actual, reference_result) in zip(
            entries, EXPECTATIONS["powerbi"], results, strict=True
        ):
            with subtests.test(entry.comment):
                assert actual.sqlstate is None, actual.tag
                if expectation is DATA:
                    reference_result.rows = [tuple(map(flatten_value, row)) for row in reference_result.rows]
                    check_data(entry, actual, reference_result, reference)
                elif "data_type" in map(str.lower, actual.columns):
                    assert not {"ARRAY", "timestamp with time zone"} & set(actual.get_column("data_type"))


def test_every_trace_has_expectations(trace_directory):
    assert {path.stem for path in trace_directory.glob("*.sql")} == set(EXPECTATIONS)
