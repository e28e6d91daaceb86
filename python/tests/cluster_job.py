"""Runs on a Spark cluster of two executors, and writes its observations as JSON.

It is a program of its own because a process can have only one Spark context.
"""

import json
import os
import signal
import sys
from pathlib import Path

import pyarrow as pa
from conftest import JDBC_JAR, create_spark_builder, get_jdbc_password
from pyspark import TaskContext

import cdfsql
import cdfsql.spark

FIRST_SECOND = 1_735_689_600
POINTS = """
    SELECT external_id, timestamp, value FROM time_series_datapoints
    WHERE space = 'site_0' AND external_id IN ('long-0', 'long-1', 'long-2', 'long-3', 'long-4')"""
WRITTEN_POINTS = f"""
    SELECT concat('long-', id DIV 2000000) AS external_id,
           timestamp_seconds({FIRST_SECOND} + id % 2000000) AS timestamp, id % 1000 / 4 AS value
    FROM range(10000000)"""
FINGERPRINT = ["count(*) AS count", "bit_xor(xxhash64(external_id, timestamp, value)) AS hash"]
READERS = ["collect_set(executor) AS executors", "max(attempt) AS attempt"]


def add_task_columns(frame):
    """Adds each row's executor and attempt, and kills one task's first attempt after its first batch."""

    def annotate_batches(batches):
        task = TaskContext.get()
        # An executor's working directory is named by its id.
        executor, attempt = Path.cwd().name, task.attemptNumber()
        for batch in batches:
            batch = batch.append_column("executor", pa.repeat(executor, len(batch)))
            yield batch.append_column("attempt", pa.repeat(attempt, len(batch)))
            if (task.partitionId(), attempt) == (1, 0):
                os.kill(os.getpid(), signal.SIGKILL)

    return frame.mapInArrow(annotate_batches, f"{frame.schema.toDDL()}, executor STRING, attempt BIGINT")


def summarize_frame(frame, *expressions):
    return frame.selectExpr(*expressions).first().asDict()


def read_on_executors(spark, con):
    view = add_task_columns(cdfsql.spark.read(spark, con, "SELECT serial FROM Equipment", partitions=4))
    points = add_task_columns(cdfsql.spark.read(spark, con, POINTS, partitions=4))
    return {
        "view": summarize_frame(view, "count(*) AS count", "count(DISTINCT serial) AS distinct", *READERS),
        "points": summarize_frame(points, *FINGERPRINT, *READERS),
        "written": summarize_frame(spark.sql(WRITTEN_POINTS), *FINGERPRINT),
    }


def read_on_driver(spark, con):
    observations = {}
    try:
        cdfsql.spark.attach(spark, con)
    except cdfsql.InterfaceError as error:
        observations["without_jar"] = str(error)
    spark.sql(f"ADD JAR '{JDBC_JAR}'")
    attached = cdfsql.spark.attach(spark, con)
    observations["jdbc"] = {
        "sslmode": spark.conf.get("spark.sql.catalog.main.sslmode"),
        "password": get_jdbc_password(spark),
    }

    minute = "timestamp >= TIMESTAMP '2025-01-01 00:01:00' AND timestamp < TIMESTAMP '2025-01-01 00:02:00'"
    table = "SELECT timestamp FROM main.cdf_models.time_series_datapoints WHERE instance_id = 'site_0:long-0'"
    cdfsql.spark.register_udtf(spark, con, "time_series_datapoints_udtf")
    call = """SELECT timestamp FROM time_series_datapoints_udtf(instance_id => 'site_0:long-0',
        start => TIMESTAMP '2025-01-01 00:01:00', end => TIMESTAMP '2025-01-01 00:02:00')"""
    frames = [spark.sql(table).where(minute), attached.sql(table).where(minute), spark.sql(call)]
    seconds = (frame.toArrow()["timestamp"].to_pylist() for frame in frames)
    observations["seconds"] = [sorted(time.timestamp() - FIRST_SECOND for time in times) for times in seconds]
    return observations


def main(directory):
    (directory / "events").mkdir()
    settings = {
        "spark.jars": "",
        "spark.executor.memory": "768m",
        "spark.executor.extraJavaOptions": "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC",
        "spark.scheduler.minRegisteredResourcesRatio": "1",
        "spark.scheduler.maxRegisteredResourcesWaitingTime": "300s",
        "spark.cores.max": "2",
        # It holds everything that the UI would show.
        "spark.eventLog.enabled": "true",
        "spark.eventLog.compress": "false",
        "spark.eventLog.dir": str(directory / "events"),
    }
    spark = create_spark_builder("local-cluster[2,1,1024]", directory).config(map=settings).getOrCreate()
    try:
        con = cdfsql.connect(directory / "config.toml")
        observations = read_on_executors(spark, con) | read_on_driver(spark, con)
    finally:
        spark.stop()
    (directory / "observations.json").write_text(json.dumps(observations))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
