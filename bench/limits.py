"""Measures scaling at ten times the data size, and the rejection of statements that exceed a limit.

bench/run limits

It needs GNU time, at /usr/bin/time, and util-linux's prlimit.
"""

import argparse
import sys
from collections.abc import Callable

from harness import run_query, start_simulator
from workloads import LONG_SERIES

# Address space, which the allocator and the threads' stacks reserve far more of than they use.
RESOURCE_LIMIT_COMMAND = ["prlimit", f"--as={8 << 30}", "timeout", "120"]
ROWS, POINTS, IDS = 200_000, 2_000_000, 5_000
ALL_POINTS = f"time_series_datapoints WHERE instance_id IN ({', '.join(map(repr, LONG_SERIES))})"


def format_id_list(count: int) -> str:
    return ", ".join(f"'equipment-{number}'" for number in range(count))


SCALING_QUERIES: dict[str, Callable[[int], str]] = {
    "An IN list of 5,000 ids": lambda times: (
        f"SELECT * FROM Equipment WHERE external_id IN ({format_id_list(IDS * times)})"
    ),
    "Sort 200,000 rows": lambda _: "SELECT * FROM Equipment ORDER BY pressure",
    "Group them by id": lambda _: "SELECT external_id, max(description) FROM Equipment GROUP BY 1",
    "Join them to themselves": lambda _: (
        "SELECT a.name, b.description FROM Equipment a JOIN Equipment b ON a.serial + 1 = b.serial + 0"
    ),
    "Sort 10 million points": lambda _: f"SELECT timestamp, value FROM {ALL_POINTS} ORDER BY value",
}
OVER_LIMIT_QUERIES = {
    "17 MiB of SQL": f"SELECT '{'x' * (17 << 20)}'",
    "100,000 nested brackets": f"SELECT {'(' * 100_000}1{')' * 100_000}",
    "10,000 nested subqueries": f"{'SELECT * FROM (' * 10_000}SELECT 1{')' * 10_000}",
    "A sum of 100,000 terms": f"SELECT {'serial + ' * 100_000}1 FROM Equipment",
    "An IN list of 600,000 ids": "SELECT name FROM Equipment"
    f" WHERE external_id IN ({format_id_list(600_000)})",
    "A recursion that doubles": "WITH RECURSIVE t(n) AS (SELECT 1 UNION ALL SELECT n FROM t, range(2))"
    " SELECT count(*) FROM t",
    "A window over 10 billion rows": "SELECT sum(id) OVER () FROM range(10000000000)",
    "A text of 2 billion characters": "SELECT repeat('x', 2000000000)",
}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", help="the cdfsql command, built for release")
    binary = parser.parse_args().binary
    memory = ["--max-memory-mb", "512"]
    all_passed = True

    print("| Statement | Seconds | Peak MB | At ten times: seconds | Peak MB |\n|---|--:|--:|--:|--:|")
    with (
        start_simulator(binary) as default_simulator,
        start_simulator(binary, f"rows={10 * ROWS},points={10 * POINTS}") as large_simulator,
    ):
        for title, sql in SCALING_QUERIES.items():
            # The first run of each has the simulator generate and index its data.
            runs = [
                [
                    run_query(binary, cdf, sql(times), *memory, wrapper_command=RESOURCE_LIMIT_COMMAND)
                    for _ in range(2)
                ][-1]
                for cdf, times in [(default_simulator, 1), (large_simulator, 10)]
            ]
            all_passed &= all(run.status == 0 for run in runs)
            cells = [run.message or f"{run.seconds:.2f} | {run.megabytes:.0f}" for run in runs]
            print(f"| {title} | {' | '.join(cells)} |", flush=True)

        print("\n| Statement | Seconds | Peak MB | Message |\n|---|--:|--:|---|")
        for title, text in OVER_LIMIT_QUERIES.items():
            run = run_query(binary, default_simulator, text, *memory, wrapper_command=RESOURCE_LIMIT_COMMAND)
            all_passed &= run.status == 1 and "internal" not in run.message
            print(f"| {title} | {run.seconds:.2f} | {run.megabytes:.0f} | {run.message} |", flush=True)
    return 0 if all_passed else 1


if __name__ == "__main__":
    sys.exit(main())
