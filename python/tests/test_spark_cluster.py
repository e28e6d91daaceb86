"""One job on two executor processes, in a time zone that is not the session's."""

import json
import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pyspark
import pytest
from conftest import require_spark
from services import COMMAND, start_simulator

pytestmark = pytest.mark.cluster

ROWS = 200_000
JOB_TIMEOUT_SECONDS = 1800


def create_spark_home(directory):
    """Executors write their logs under Spark's home, which should not be the installed one."""
    home = directory / "spark"
    home.mkdir()
    for name in ("bin", "jars", "python"):
        (home / name).symlink_to(Path(pyspark.__file__).with_name(name))
    return home


@pytest.fixture(scope="module")
def cluster_job(tmp_path_factory):
    require_spark()
    directory = tmp_path_factory.mktemp("cluster")
    variables = {
        "SPARK_HOME": str(create_spark_home(directory)),
        "SPARK_SCALA_VERSION": "2.13",
        "TZ": "Asia/Tokyo",
    }
    with start_simulator(COMMAND, directory, "--benchmark", f"rows={ROWS}") as simulator:
        completed = subprocess.run(
            [sys.executable, Path(__file__).with_name("cluster_job.py"), directory],
            env=os.environ | variables,
            cwd=directory,
            capture_output=True,
            text=True,
            timeout=JOB_TIMEOUT_SECONDS,
        )
        assert completed.returncode == 0, completed.stderr[-8000:]
        counters = simulator.get_counters()
    logs = [*directory.glob("spark/work/*/*/std*"), *directory.glob("events/**/events*")]
    return SimpleNamespace(
        **json.loads((directory / "observations.json").read_text()),
        counters=counters,
        secret=simulator.keys["client_secret"],
        logs=[completed.stdout + completed.stderr, *(path.read_text(errors="replace") for path in logs)],
    )


def test_large_view_is_read_exactly_once(cluster_job):
    assert (cluster_job.view["count"], cluster_job.view["distinct"]) == (ROWS, ROWS)


def test_ten_million_datapoints_are_read_exactly_once(cluster_job):
    assert (cluster_job.points["count"], cluster_job.points["hash"]) == (
        10_000_000,
        cluster_job.written["hash"],
    )


def test_both_executors_read_and_a_killed_task_is_retried(cluster_job):
    for read in (cluster_job.view, cluster_job.points):
        assert (sorted(read["executors"]), read["attempt"]) == (["0", "1"], 1)


def test_executors_share_concurrency_limit(cluster_job):
    assert 1 < cluster_job.counters["peak_datapoint_requests"] <= 8
    assert 1 < cluster_job.counters["peak_instance_requests"] <= 8


def test_attach_explains_a_missing_jar_and_uses_tls(cluster_job):
    assert "ADD JAR" in cluster_job.without_jar
    assert cluster_job.jdbc["sslmode"] == "require"


def test_times_do_not_depend_on_the_machines_zone(cluster_job):
    assert cluster_job.seconds == [list(range(60, 120))] * 3


def test_no_secret_reaches_a_log_or_the_ui(cluster_job):
    assert any("physicalPlanDescription" in log for log in cluster_job.logs)
    assert sum("CoarseGrainedExecutorBackend" in log for log in cluster_job.logs) >= 2
    for secret in (cluster_job.secret, cluster_job.jdbc["password"]):
        assert not any(secret in log for log in cluster_job.logs)
