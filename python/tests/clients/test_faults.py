"""With a fifth of CDF's responses failing, every interface gives the fault-free rows or an error.

CDFSQL_STATEMENTS sets how many statements each interface runs.
"""

import os
import random
import subprocess
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest
from services import PROCESS_TIMEOUT_SECONDS, start_server, start_simulator

import cdfsql

from .conftest import PASSWORD

STATEMENTS = int(os.environ.get("CDFSQL_STATEMENTS", "24"))
DAY = "timestamp >= '2025-02-{day:02} 03:17:00' AND timestamp < '2025-03-{day:02}'"
TEMPLATES = [
    "SELECT external_id, name, aph_tod FROM SmallBoat WHERE aph_tod > {n} + 620",
    "SELECT instance_id, length FROM Vessel",
    "SELECT count(*) FROM SmallBoat WHERE crew > {n} % 10",
    "SELECT name, count(*), max(length) FROM SmallBoat WHERE crew < {n} GROUP BY name",
    "SELECT aph_tod FROM SmallBoat ORDER BY aph_tod DESC LIMIT {n}",
    "SELECT v.external_id, o.name FROM Vessel v JOIN Owner o ON o.instance_id = v.owner_instance_id"
    " WHERE v.length < {n} + 14",
    "SELECT timestamp, value FROM time_series_datapoints"
    f" WHERE instance_id = 'sailboat:vessel-{{n}}.speed' AND {DAY}",
    "SELECT v.external_id, CAST(timestamp AS DATE), count(*), max(value) FROM Vessel v"
    " JOIN time_series_datapoints d ON d.instance_id = v.speed_ts_instance_id"
    f" WHERE v.length < {{n}} / 10 + 15 AND {DAY} GROUP BY 1, 2",
    "SELECT v.external_id, d.value FROM Vessel v, LATERAL time_series_latest_datapoints_udtf("
    "instance_ids => v.speed_ts_instance_id, before => '2025-06-{day:02}') d WHERE v.length < {n} + 14",
]


def generate_statement(seed):
    generator = random.Random(seed)
    return TEMPLATES[seed % len(TEMPLATES)].format(n=generator.randint(1, 60), day=generator.randint(1, 28))


@pytest.fixture(scope="module")
def faulty_simulator(cdfsql_bin, tmp_path_factory):
    """A simulator of its own, with small pages so that most reads take several."""
    settings = "page_cap=400,stall_ms=300,retry_after_s=0"
    with start_simulator([cdfsql_bin], tmp_path_factory.mktemp("faults"), "--set", settings) as simulator:
        yield simulator


@pytest.fixture(params=["command line", "server", "python"])
def run_statement(request, cdfsql_bin, faulty_simulator):
    """Runs a statement, and gives its sorted rows, or None if it fails."""
    directory, config = faulty_simulator.config.parent, faulty_simulator.config
    global_options = ["--config", config, "--home", directory / "home"]

    def run_on_command_line(sql):
        completed = subprocess.run(
            [cdfsql_bin, "query", *global_options, "--format", "csv", sql],
            capture_output=True,
            timeout=PROCESS_TIMEOUT_SECONDS,
        )
        assert completed.returncode in (0, 1), completed.stderr
        return sorted(completed.stdout.splitlines()) if completed.returncode == 0 else None

    def run_in_python(sql):
        try:
            with cdfsql.connect(config, home=directory / "home") as connection:
                connection.sql("SET cache = off")
                return sorted(map(repr, connection.sql(sql).fetchall()))
        except cdfsql.OperationalError:
            return None

    def run_on_server(sql):
        try:
            with psycopg.connect(f"postgresql://analyst:{PASSWORD}@127.0.0.1:{port}/main") as connection:
                return sorted(map(repr, connection.execute(sql).fetchall()))
        except psycopg.OperationalError:
            return None

    if request.param != "server":
        yield run_in_python if request.param == "python" else run_on_command_line
        return
    user = f"CREATE USER analyst PASSWORD '{PASSWORD}'; GRANT ALL PRIVILEGES ON CATALOG main TO analyst"
    subprocess.run([cdfsql_bin, "query", *global_options, user], check=True, timeout=PROCESS_TIMEOUT_SECONDS)
    with start_server(
        [cdfsql_bin, "serve", *global_options, "--max-cache-mb", "0", "--listen", "127.0.0.1:0"],
        directory / "audit",
    ) as (_, port):
        yield run_on_server


def test_rows_are_exact_or_an_error_and_nearly_all_succeed(run_statement, faulty_simulator):
    statements = [generate_statement(seed) for seed in range(STATEMENTS)]
    with ThreadPoolExecutor(6) as pool:
        faulty_simulator.send_request("options", "faults=0")
        expected = list(pool.map(run_statement, statements))
        faulty_simulator.reset_state()
        faulty_simulator.send_request("options", "faults=0.2")
        actual = list(pool.map(run_statement, statements))
    assert None not in expected
    assert faulty_simulator.get_counters()["faults"] > 0
    assert [sql for sql, a, b in zip(statements, expected, actual, strict=True) if b not in (a, None)] == []
    print(f"{actual.count(None)} of {STATEMENTS} statements failed; {faulty_simulator.get_counters()}")
    assert actual.count(None) <= max(1, STATEMENTS // 100)
