"""Runs the statements of Spark's, PostgreSQL's and SQLite's test suites, with their minimum pass rates."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

from conftest import ROOT, require_dependency

RUNNER = ROOT.parent / "shared" / "sql-suites" / "run.py"
RUN_TIMEOUT_SECONDS = 1800

# A case's id is `script:index`. An unoptimized build runs a sample of the slow suites, by the last digit of
# the index, and omits the joins of up to 64 tables in `select5`.
RUNS = [
    ["spark"],
    ["postgres"],
    ["nulls"],
    ["spark-cdf", "nulls-cdf", "--filter", "[27]$"],
    ["sqlite", "sqlite-cdf", "--filter", "^(?!select5).*3$"],
]


def run_suites(arguments):
    command = [sys.executable, RUNNER, *arguments]
    return subprocess.run(command, capture_output=True, text=True, timeout=RUN_TIMEOUT_SECONDS)


def test_public_suites_have_no_defect_and_reach_their_pass_rates():
    require_dependency(RUNNER.exists(), RUNNER)
    with ThreadPoolExecutor(max_workers=2) as pool:
        results = list(pool.map(run_suites, RUNS))
    failures = [result.stdout + result.stderr for result in results if result.returncode != 0]
    assert not failures, "\n".join(failures)
