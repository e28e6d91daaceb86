"""Sends heavy statements to `cdfsql serve`, one at a time, while dashboards use it, and prints the figures.

    python bench/server_isolation.py target/release/cdfsql

It uses only loopback. It exits with 1 if the server stops or exceeds its memory cap, a statement outlasts its
timeout by over a second, or the dashboards' median latency exceeds three times that on the idle server.
"""

import argparse
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from functools import reduce
from statistics import median

import psutil
import psycopg
from server_load import (
    MAX_SLOWDOWN,
    QUERIES,
    Rows,
    run_dashboard,
    serve_simulated_project,
    time_query,
)

MEMORY_LIMIT_MB = 256
# The server is killed above this resident size, so that a failure cannot exhaust the machine.
MEMORY_CAP_MB = 1500
ALLOWED_SQLSTATES = {"00000", "53200", "54000", "57014"}


def nest_expression(template: str, depth: int, innermost: str) -> str:
    return reduce(lambda inner, _: template.format(inner), range(depth), innermost)


POINTS = "time_series_datapoints WHERE instance_id = 'site_0:long-0'"
SELF_JOIN = f"(SELECT value FROM {POINTS}) a JOIN (SELECT value FROM {POINTS}) b ON a.value < b.value"
PIVOT_VALUES = ", ".join(map(str, range(1500)))
HEAVY_STATEMENTS = {
    "array_agg window": f"SELECT array_agg(value) OVER (PARTITION BY instance_id) FROM {POINTS} LIMIT 5",
    "string_agg window": "SELECT string_agg(value::text, ',') OVER (PARTITION BY"
    f" instance_id) FROM {POINTS} LIMIT 5",
    "doubled string": "WITH RECURSIVE t (s, n) AS (SELECT 'x', 0 UNION ALL SELECT"
    " s || s, n + 1 FROM t WHERE n < 40)"
    " SELECT max(length(s)) FROM t",
    "inequality self-join": f"SELECT count(*) FROM {SELF_JOIN}",
    "running mode": f"SELECT max(m) FROM (SELECT mode(value) OVER (ORDER BY timestamp) m FROM {POINTS}) t",
    "PIVOT of 1,500 values": "SET LOCAL dialect = databricks;"
    f" SELECT * FROM (SELECT serial, flow FROM Equipment) PIVOT (sum(flow) FOR serial IN ({PIVOT_VALUES}))",
    "3,000 OR terms": "SELECT count(*) FROM Equipment WHERE "
    + " OR ".join(f"(serial = {n} AND flow > {n})" for n in range(3000)),
    "nested pmod": f"SELECT max({nest_expression('pmod({}, 7)', 8, 'serial')}) FROM Equipment",
    "nested BETWEEN": f"SELECT max({nest_expression('({} BETWEEN 0 AND 1)::int', 8, 'serial')})"
    " FROM Equipment",
    "ORDER BY with a large LIMIT": f"SELECT max(value) FROM (SELECT * FROM {POINTS} ORDER BY"
    " value LIMIT 1000001) t",
    "28 cursors": "".join(f"DECLARE c{n} CURSOR FOR SELECT * FROM {POINTS}; FETCH c{n};" for n in range(28)),
}


def run_heavy_statement(url: str, sql: str) -> tuple[str, float]:
    """Returns the SQLSTATE and the duration in seconds."""
    with psycopg.connect(url, autocommit=True) as connection:
        started = time.monotonic()
        try:
            connection.execute(sql.encode())
        except psycopg.Error as error:
            return error.sqlstate or "disconnected", time.monotonic() - started
        return "00000", time.monotonic() - started


def measure_isolation(urls: dict[str, str], server: psutil.Process, options: argparse.Namespace) -> bool:
    with psycopg.connect(urls["viewer"], autocommit=True) as connection:
        expected_rows: dict[str, Rows] = {sql: time_query(connection, sql)[1] for _, sql in QUERIES}
        idle_median = median(time_query(connection, sql)[0] for _, sql in QUERIES)

    print(
        "| Statement | SQLSTATE | Seconds | Peak memory, MB | Dashboards' slowdown |\n|---|---|---|---|---|"
    )
    is_isolated = True
    for name, sql in HEAVY_STATEMENTS.items():
        deadline, peak_mb = time.monotonic() + options.timeout, 0.0
        with ThreadPoolExecutor(options.connections + 1) as pool:
            viewers = [
                pool.submit(run_dashboard, urls["viewer"], expected_rows, 1, deadline, seed)
                for seed in range(options.connections)
            ]
            heavy = pool.submit(run_heavy_statement, urls["analyst"], sql)
            while not heavy.done() or time.monotonic() < deadline:
                peak_mb = max(peak_mb, server.memory_info().rss / 2**20)
                if peak_mb > MEMORY_CAP_MB:
                    server.kill()
                    sys.exit(f"{name}: the server exceeded {MEMORY_CAP_MB} MB")
                time.sleep(0.02)
        sqlstate, seconds = heavy.result()
        slowdown = median(ms for viewer in viewers for _, ms in viewer.result()) / idle_median
        print(f"| {name} | {sqlstate} | {seconds:.1f} | {peak_mb:.0f} | {slowdown:.1f} |", flush=True)
        is_isolated &= (
            sqlstate in ALLOWED_SQLSTATES and seconds <= options.timeout + 1 and slowdown <= MAX_SLOWDOWN
        )
    return is_isolated


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("binary")
    parser.add_argument("--connections", type=int, default=50)
    parser.add_argument(
        "--timeout", type=int, default=5, help="the heavy user's statement_timeout in seconds"
    )
    parser.add_argument("--rows", type=int, default=200_000)
    options = parser.parse_args()

    with serve_simulated_project(
        options.binary,
        options.rows,
        ["viewer", "analyst"],
        setup_sql=f"ALTER USER analyst SET statement_timeout = '{options.timeout}s'",
        serve_options=["--max-memory-mb", str(MEMORY_LIMIT_MB)],
    ) as (process_id, urls):
        return 0 if measure_isolation(urls, psutil.Process(process_id), options) else 1


if __name__ == "__main__":
    sys.exit(main())
