import json
import signal

import psycopg
import pytest

from .conftest import PASSWORD, Database


def test_sigterm_stops_the_server_cleanly_and_leaves_an_audit_trail(start_cdfsql_server, tmp_path):
    log = tmp_path / "log"
    with start_cdfsql_server(log) as (process, port), Database(port).open_connection() as connection:
        connection.execute("SELECT name FROM fleet.owner")
        process.send_signal(signal.SIGTERM)
        assert process.wait(timeout=120) == 0
        with pytest.raises(psycopg.OperationalError):
            connection.execute("SELECT 1")

    assert PASSWORD not in log.read_text()
    [line] = map(json.loads, log.read_text().splitlines())
    assert (line["user"], line["statement"]) == ("analyst", "SELECT name FROM fleet.owner")
    assert (line["rows"], line["cdf_requests"], line["sqlstate"]) == (2, 1, "00000")
