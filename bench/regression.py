"""Times every workload on this build and on another, alternately, and prints the ratios.

bench/run regression BASELINE_DIRECTORY [--latency-ms 50 0] [--rounds 3]

BASELINE_DIRECTORY holds the other build's Python package, as `pip install --target` leaves it.
"""

import argparse
import statistics
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from cdfsql_runner import BenchmarkRunner
from compare import run_in_subprocesses
from harness import Simulator, start_simulator
from workloads import WORKLOADS_BY_NAME, Checksum


@contextmanager
def prepend_import_path(directories: list[str]) -> Iterator[None]:
    """A spawned process inherits `sys.path`, so this selects the build that it imports."""
    original = sys.path
    sys.path = [*directories, *original]
    try:
        yield
    finally:
        sys.path = original


def time_workload(cdf: Simulator, name: str, expected: Checksum, import_path: list[str]) -> float:
    with prepend_import_path(import_path):
        result = run_in_subprocesses("cdfsql", cdf.config, {name: expected})[name]
    if not result.is_correct:
        sys.exit(f"{name}: wrong result from the build in {import_path or 'this checkout'}")
    return result.cost.seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", help="the cdfsql command, built for release")
    parser.add_argument("baseline_directory", type=Path)
    parser.add_argument("--latency-ms", type=float, nargs="+", default=[50])
    parser.add_argument("--rounds", type=int, default=3, help="how often each build runs each workload")
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS_BY_NAME, default=list(WORKLOADS_BY_NAME))
    arguments = parser.parse_args()
    if not (arguments.baseline_directory / "cdfsql").is_dir():
        parser.error(f"baseline_directory {arguments.baseline_directory} has no cdfsql package")
    import_paths = [[str(arguments.baseline_directory.resolve())], []]

    print("| Workload | Latency (ms) | Baseline (s) | This build (s) | Ratio |\n|---|--:|--:|--:|--:|")
    with start_simulator(arguments.binary) as cdf:
        for name in arguments.workloads:
            cdf.set_service_costs(0)
            expected = BenchmarkRunner(cdf).compute_expected_checksum(WORKLOADS_BY_NAME[name])
            for latency_ms in arguments.latency_ms:
                cdf.set_service_costs(latency_ms / 1_000)
                rounds = [
                    [time_workload(cdf, name, expected, path) for path in import_paths]
                    for _ in range(arguments.rounds)
                ]
                baseline, current = (statistics.median(times) for times in zip(*rounds, strict=True))
                ratio = current / baseline
                print(
                    f"| {name} | {latency_ms:g} | {baseline:.3f} | {current:.3f} | {ratio:.2f} |",
                    flush=True,
                )


if __name__ == "__main__":
    main()
