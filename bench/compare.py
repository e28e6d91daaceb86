"""Runs each contender against one simulator, checks every result, and prints a table for each latency.

bench/run [--latency-ms 50 200 0] [--contenders cdfsql expert old rewritten] [--chart FILE]
"""

import argparse
import importlib
import math
import multiprocessing
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import cdfsql_runner
import report
from harness import Measurement, Simulator, measure_workload, start_simulator
from report import WorkloadResult
from workloads import WORKLOADS_BY_NAME, Checksum, CostModel

CONTENDERS = {
    "cdfsql": ("cdfsql_runner", "BenchmarkRunner"),
    "expert": ("sdk_baseline", "BenchmarkRunner"),
    "old": ("cognite_databricks_baseline", "BenchmarkRunner"),
    "rewritten": ("cognite_databricks_baseline", "RewriterRunner"),
}
# The median of this many runs is reported, unless one run is so long that noise does not matter.
RUNS, LONG_SECONDS = 5, 10.0


def run_workloads(name: str, config: Path, expected: dict[str, Checksum]) -> dict[str, WorkloadResult]:
    module, class_name = CONTENDERS[name]
    cdf = Simulator(config)
    runner = getattr(importlib.import_module(module), class_name)(cdf)
    outcomes: dict[str, WorkloadResult] = {}
    for workload, (rows, total) in ((WORKLOADS_BY_NAME[key], checksum) for key, checksum in expected.items()):
        costs: list[Measurement] = []
        is_correct = True
        while len(costs) < RUNS and not (costs and costs[0].seconds > LONG_SECONDS):
            work = runner.prepare_workload(workload)
            if work is None:
                break
            try:
                result, cost = measure_workload(work, cdf)
            except Exception as error:
                # One failure of another tool must not cost the whole run.
                if name == "cdfsql":
                    raise
                print(f"{name}, {workload.name}: failed: {str(error)[:2_000]}", file=sys.stderr)
                break
            actual_rows, actual_total = runner.compute_result_checksum(result, workload)
            is_correct &= actual_rows == rows and math.isclose(actual_total, total)
            costs.append(cost)
            del result
        if costs:
            print(f"{name}, {workload.name}: {costs[0].seconds:.2f} s", file=sys.stderr, flush=True)
            outcomes[workload.name] = WorkloadResult(
                sorted(costs, key=lambda cost: cost.seconds)[len(costs) // 2], is_correct
            )
    return outcomes


def run_in_subprocesses(name: str, config: Path, expected: dict[str, Checksum]) -> dict[str, WorkloadResult]:
    """Each workload gets a new process, so that its peak memory is its own; but one JVM serves them all."""
    uses_spark = CONTENDERS[name][0] == "cognite_databricks_baseline"
    groups = [expected] if uses_spark else [{key: checksum} for key, checksum in expected.items()]
    outcomes = {}
    for group in groups:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            outcomes.update(process.submit(run_workloads, name, config, group).result())
    return outcomes


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", help="the cdfsql command, built for release")
    parser.add_argument("--latency-ms", type=float, nargs="+", default=[50])
    parser.add_argument("--contenders", nargs="+", choices=CONTENDERS, default=list(CONTENDERS))
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS_BY_NAME, default=list(WORKLOADS_BY_NAME))
    parser.add_argument("--shape", default="", help="other data, as for `cdfsql sim --benchmark`")
    parser.add_argument("--set", default="", help="other behaviour, as for `cdfsql sim --set`")
    parser.add_argument("--chart", type=Path, help="draw the first latency's times here")
    arguments = parser.parse_args()
    shape = dict(setting.partition("=")[::2] for setting in arguments.shape.split(","))
    sizes = {key: int(shape[key]) for key in ("rows", "properties", "points") if key in shape}

    all_correct = True
    with start_simulator(arguments.binary, arguments.shape, arguments.set) as cdf:
        expected = {
            name: cdfsql_runner.BenchmarkRunner(cdf).compute_expected_checksum(WORKLOADS_BY_NAME[name])
            for name in arguments.workloads
        }
        for milliseconds in arguments.latency_ms:
            size = CostModel(milliseconds / 1_000, **sizes)
            cdf.set_service_costs(size.latency)
            results = {name: run_in_subprocesses(name, cdf.config, expected) for name in arguments.contenders}
            print(report.format_table(results, size), flush=True)
            if arguments.chart and milliseconds == arguments.latency_ms[0]:
                report.draw_chart(results, size, arguments.chart)
            all_correct &= all(outcome.is_correct for outcome in results.get("cdfsql", {}).values())
    return 0 if all_correct else 1


if __name__ == "__main__":
    sys.exit(main())
