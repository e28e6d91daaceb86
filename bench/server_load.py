"""Runs dashboards and two full scans against one `cdfsql serve`, on the simulator, and prints the figures.

    python bench/server_load.py target/release/cdfsql

It uses only loopback, and exits with 1 if a result is wrong, a statement
fails, memory grows, or small queries take more than three times as long as on the idle server.
"""

import argparse
import random
import secrets
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from statistics import median, quantiles

import psutil
import psycopg
from harness import start_server, start_simulator

Rows = list[tuple[object, ...]]

LATENCY_SECONDS = 0.05
SITES = 5
MAX_SLOWDOWN = 3
MAX_MEMORY_GROWTH = 1.25
SCAN = "SELECT serial, * FROM Equipment"
DASHBOARD = {
    "card": "SELECT count(*) FROM Equipment WHERE site = 'site-{n}'",
    "chart": "SELECT status, max(flow) FROM Equipment WHERE site = 'site-{n}' GROUP BY 1 ORDER BY 1",
    "table": "SELECT external_id, name, flow FROM Equipment WHERE batch = 'batch-000{n}' ORDER BY 1",
    "top 10": "SELECT name, pressure FROM Equipment WHERE site = 'site-{n}' ORDER BY pressure DESC LIMIT 10",
    "trend": """SELECT floor(extract(epoch FROM timestamp) / 300) * 300, avg(value)
        FROM time_series_datapoints
        WHERE instance_id = 'site_0:long-{n}' AND timestamp >= '2025-01-02' AND timestamp < '2025-01-03'
        GROUP BY 1 ORDER BY 1""",
}
QUERIES = [(name, sql.format(n=n)) for name, sql in DASHBOARD.items() for n in range(SITES)]


def time_query(connection: psycopg.Connection, sql: str) -> tuple[float, Rows]:
    started = time.perf_counter()
    rows = connection.execute(sql.encode(), prepare=False).fetchall()
    return (time.perf_counter() - started) * 1000, rows


def run_dashboard(
    url: str, expected_rows: dict[str, Rows], pause: float, deadline: float, seed: int
) -> list[tuple[str, float]]:
    generator = random.Random(seed)
    latencies: list[tuple[str, float]] = []
    with psycopg.connect(url, autocommit=True) as connection:
        while True:
            time.sleep(generator.uniform(0, 2 * pause))
            if time.monotonic() > deadline:
                return latencies
            name, sql = generator.choice(QUERIES)
            milliseconds, rows = time_query(connection, sql)
            if rows != expected_rows[sql]:
                raise ValueError(f"wrong result to {sql}")
            latencies.append((name, milliseconds))


def scan_repeatedly(url: str, rows: int, deadline: float) -> int:
    """Scans the view until `deadline`, and returns the scan count. Serial numbers start at 0."""
    scans = 0
    with psycopg.connect(url, autocommit=True) as connection:
        while time.monotonic() < deadline:
            serials: list[int] = []
            with connection.transaction():
                connection.execute(f"DECLARE scan CURSOR FOR {SCAN}")
                # Decoding every value in Python would take the processor from the server.
                while (
                    page := connection.execute("FETCH 10000 IN scan", prepare=False).pgresult
                ) and page.ntuples:
                    serials.extend(int(page.get_value(row, 0) or b"") for row in range(page.ntuples))
            if sorted(serials) != list(range(rows)):
                raise ValueError("a scan lost or repeated rows")
            scans += 1
    return scans


def measure_load(url: str, server: int, options: argparse.Namespace) -> bool:
    with psycopg.connect(url, autocommit=True) as connection:
        expected_rows = {sql: time_query(connection, sql)[1] for _, sql in QUERIES}
        if not all(expected_rows.values()):
            sys.exit("a dashboard query has no rows, so it checks nothing")
        idle = [(name, time_query(connection, sql)[0]) for name, sql in QUERIES * 2]

    deadline, memory = time.monotonic() + options.seconds, []
    with ThreadPoolExecutor(options.connections + 2) as pool:
        scans = [pool.submit(scan_repeatedly, url, options.rows, deadline) for _ in range(2)]
        viewers = [
            pool.submit(run_dashboard, url, expected_rows, options.pause, deadline, n)
            for n in range(options.connections)
        ]
        while time.monotonic() < deadline:
            memory.append(psutil.Process(server).memory_info().rss / 2**20)
            time.sleep(0.25)
    loaded = [latency for viewer in viewers for latency in viewer.result()]

    passes = sum(scan.result() for scan in scans)
    print(f"{len(loaded)} queries and {passes} full scans, with no error or wrong result\n")
    print(
        "| Query | Idle median, ms | Loaded median, ms | Loaded 95%, ms | Slowdown |\n|---|---|---|---|---|"
    )
    slowdowns = []
    for name in DASHBOARD:
        before, during = (
            [ms for query_name, ms in latencies if query_name == name] for latencies in (idle, loaded)
        )
        slowdowns.append(median(during) / median(before))
        slowest = quantiles(during, n=20, method="inclusive")[-1]
        print(
            f"| {name} | {median(before):.0f} | {median(during):.0f} | {slowest:.0f} | {slowdowns[-1]:.1f} |"
        )
    quarter = len(memory) // 4
    peaks = [max(memory[part * quarter : (part + 1) * quarter]) for part in range(4)]
    print(
        "\nThe server's peak memory in each quarter of the run, MB:",
        ", ".join(f"{peak:.0f}" for peak in peaks),
    )
    return max(slowdowns) <= MAX_SLOWDOWN and peaks[3] <= MAX_MEMORY_GROWTH * max(peaks[:2])


@contextmanager
def serve_simulated_project(
    binary: str, row_count: int, users: Sequence[str], setup_sql: str = "", serve_options: Sequence[str] = ()
) -> Iterator[tuple[int, dict[str, str]]]:
    """Starts a simulator and a server without a cache. Yields the server's process id and each user's URL."""
    with (
        start_simulator(binary, f"rows={row_count}", "instance_concurrency=8") as service,
        tempfile.TemporaryDirectory() as home_directory,
    ):
        service.set_service_costs(LATENCY_SECONDS)
        global_options = ["--config", str(service.config), "--home", home_directory]
        password = secrets.token_hex()
        script = "".join(
            f"CREATE USER {user} PASSWORD '{password}'; GRANT USAGE, SELECT ON CATALOG main TO {user};"
            for user in users
        )
        subprocess.run(
            [binary, "query", *global_options],
            input=(script + setup_sql).encode(),
            check=True,
            capture_output=True,
        )
        with start_server(
            binary, "serve", *global_options, *serve_options, "--max-cache-mb", "0", "--listen", "127.0.0.1:0"
        ) as (process_id, port):
            yield (
                process_id,
                {user: f"postgresql://{user}:{password}@127.0.0.1:{port}/main" for user in users},
            )


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("binary")
    parser.add_argument("--seconds", type=float, default=60)
    parser.add_argument("--connections", type=int, default=50)
    parser.add_argument(
        "--pause", type=float, default=1, help="mean seconds between one connection's queries"
    )
    parser.add_argument("--rows", type=int, default=200_000)
    options = parser.parse_args()

    with serve_simulated_project(options.binary, options.rows, ["viewer"]) as (process_id, urls):
        return 0 if measure_load(urls["viewer"], process_id, options) else 1


if __name__ == "__main__":
    sys.exit(main())
