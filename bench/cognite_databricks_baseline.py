"""cognite-databricks on local Spark: on its plain views, as Power BI uses it, and through its rewriter."""

import importlib
import os
import re
import sys
import tempfile
from collections.abc import Callable
from datetime import datetime, timedelta
from itertools import pairwise
from pathlib import Path
from typing import Any

from cdfsql_runner import compute_table_checksum
from harness import Simulator
from pyspark.sql import SparkSession
from sdk_baseline import EQUIPMENT, create_client
from workloads import LONG_SERIES, SCHEMA, START, Checksum, CostModel, Workload

ENTRA_ID = "https://login.microsoftonline.com"
POINTS_PER_CALL = 100_000


class BenchmarkRunner:
    def __init__(self, cdf: Simulator) -> None:
        self.tool: Any = importlib.import_module("cognite.databricks")
        os.environ.update(SPARK_LOCAL_IP="127.0.0.1", PYSPARK_PYTHON=sys.executable)
        settings: dict[str, Any] = {
            "spark.driver.host": "127.0.0.1",
            "spark.driver.memory": "4g",
            "spark.driver.maxResultSize": "0",
            "spark.sql.session.timeZone": "UTC",
            "spark.sql.shuffle.partitions": "2",
            "spark.ui.enabled": "false",
            "spark.ui.showConsoleProgress": "false",
        }
        self.spark = SparkSession.builder.master("local[2]").config(map=settings).getOrCreate()
        self.client = create_client(cdf)
        names = ["client_id", "client_secret", "tenant_id", "cdf_cluster", "project", "base_url"]
        self.keys = {name: cdf.keys[name] for name in names}
        self.connection_arguments = ", ".join(f"{name} => '{value}'" for name, value in self.keys.items())
        with tempfile.TemporaryDirectory() as directory:
            self.tool.generate_udtf_notebook(("bench", "Plant", "1"), self.client, output_dir=directory)
            for name in ["Equipment", "Sensor", "time_series_datapoints"]:
                source = next(
                    path for path in Path(directory).rglob(f"{name}_udtf.py") if "session" in str(path)
                )
                # The generated code has its token URL built in, and must connect only to localhost.
                code = source.read_text()
                if ENTRA_ID not in code:
                    sys.exit(f"cannot point {source.name} at the simulator")
                # Its aggregates leave `space` NULL, which only its Unity Catalog schema allows.
                code = code.replace("nullable=False", "nullable=True")
                source.write_text(code.replace(ENTRA_ID, cdf.keys["base_url"]))
                self.tool.register_udtf_from_file(source, f"{name.lower()}_udtf", self.spark)
        for view in ["Equipment", "Sensor"]:
            self.spark.sql(
                f"CREATE TEMP VIEW {view} AS SELECT * FROM {view}_udtf({self.connection_arguments})"
            )
        self.spark.sql(f"SELECT * FROM sensor_udtf({self.connection_arguments}, _row_limit => 10)").toArrow()

    def build_statement(self, workload: Workload) -> str | None:
        if workload.name == "lateral":
            # Spark would call for every sensor and filter afterwards, so the filter is moved by hand.
            sql = workload.sql.replace(
                "FROM Sensor s", "FROM (SELECT * FROM Sensor WHERE role = 'watched') s"
            )
            return sql.replace("_udtf(", f"_udtf({self.connection_arguments}, ")
        if workload.name != "long":
            return workload.sql
        # One call gives at most 100,000 points and drops the rest, so the range is paged by hand.
        boundaries = [
            datetime.fromisoformat(START) + timedelta(seconds=point)
            for point in range(0, CostModel.points + 1, POINTS_PER_CALL)
        ]
        pages = [
            f"('{series}', '{a:%FT%TZ}', '{b:%FT%TZ}')"
            for series in LONG_SERIES
            for a, b in pairwise(boundaries)
        ]
        return (
            f"SELECT p.id, d.timestamp, d.value FROM VALUES {', '.join(pages)} AS p(id, a, b), LATERAL"
            f" time_series_datapoints_udtf({self.connection_arguments},"
            " instance_id => p.id, start => p.a, end => p.b) d"
        )

    def prepare_workload(self, workload: Workload) -> Callable[[], Any] | None:
        sql = self.build_statement(workload)
        return None if sql is None else lambda: self.spark.sql(sql).toArrow()

    def compute_result_checksum(self, result: Any, workload: Workload) -> Checksum:
        if "count_externalId" in result.column_names:
            result = result.append_column("n", result["count_externalId"].cast("int64"))
        return compute_table_checksum(result, workload)


class RewriterRunner(BenchmarkRunner):
    def build_statement(self, workload: Workload) -> str | None:
        rewriter: Any = importlib.import_module("cognite.databricks.data_model_query_rewriter")
        view = rewriter.DataModelViewMetadata.from_view(
            self.client.data_modeling.views.retrieve(EQUIPMENT)[0]
        )
        sql = workload.sql.replace("FROM Equipment", f"FROM main.{SCHEMA}.Equipment")
        call = rewriter.DataModelQueryRewriter.rewrite_to_udtf_sql(
            sql, udtf_fqn="equipment_udtf", view_metadata=view
        )
        return call and re.sub(
            r"SECRET\('[^']*', *'([^']*)'\)", lambda secret: repr(self.keys[secret[1]]), str(call)
        )
