"""Records the expected values of the dialect cases from the real systems.

    python scripts/record_dialect_cases.py databricks
    python scripts/record_dialect_cases.py postgres 'host=127.0.0.1 user=postgres'

The first needs pyspark and Java, the second psycopg and a scratch server with the C collation.
To add a case, add its SQL to a file as a paragraph of its own and run this.
"""

from __future__ import annotations

import argparse
import json
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

CASES = Path(__file__).resolve().parent.parent / "crates/dialect/tests/cases"

Rows = Sequence[Sequence[str | None]]
StatementRunner = Callable[[str], Rows]


class StatementError(Exception):
    """The system rejected or failed the statement."""


def is_statement(sql: str) -> bool:
    return sql.startswith(("SET", "CREATE"))


def create_spark_runner() -> StatementRunner:
    from py4j.protocol import Py4JJavaError
    from pyspark.errors import PySparkException
    from pyspark.sql import SparkSession

    session = (
        SparkSession.builder.master("local[1]")
        .config("spark.driver.host", "127.0.0.1")
        .config("spark.ui.enabled", "false")
        .config("spark.sql.shuffle.partitions", "1")
        .config("spark.sql.codegen.wholeStage", "false")
        .getOrCreate()
    )
    session.sparkContext.setLogLevel("OFF")

    def run_statement(sql: str) -> Rows:
        try:
            frame = session.sql(sql.replace("CREATE TEMPORARY", "CREATE OR REPLACE TEMPORARY"))
            if is_statement(sql):
                return []
            names = [f"c{index}" for index in range(len(frame.columns))]
            return frame.toDF(*names).selectExpr(*(f"CAST({name} AS STRING)" for name in names)).collect()
        except (PySparkException, Py4JJavaError) as error:
            raise StatementError(str(error)) from error

    return run_statement


def create_postgres_runner(address: str) -> StatementRunner:
    import psycopg

    connection = psycopg.connect(address, autocommit=True)
    boolean = connection.adapters.types["bool"].oid

    def decode_value(value: bytes | None, type_id: int) -> str | None:
        if value is None:
            return None
        return str(value == b"t").lower() if type_id == boolean else value.decode()

    def run_statement(sql: str) -> Rows:
        try:
            result = connection.execute(
                sql.replace("CREATE TEMPORARY", "CREATE OR REPLACE TEMPORARY").encode()
            ).pgresult
        except psycopg.Error as error:
            raise StatementError(str(error)) from error
        assert result is not None
        columns = range(result.nfields)
        return [
            [decode_value(result.get_value(row, i), result.ftype(i)) for i in columns]
            for row in range(result.ntuples)
        ]

    return run_statement


def format_cell(value: str | None) -> str:
    """sqllogictest ignores white space, so a value in which it matters is quoted, with _ for a space."""
    if value is None:
        return "NULL"
    if value and value == " ".join(value.split()):
        return value
    return json.dumps(value, ensure_ascii=False).replace(" ", "_")


def record_paragraph(paragraph: str, run_statement: StatementRunner) -> str:
    if paragraph.startswith(("#", "include ")):
        for line in paragraph.splitlines():
            if line.startswith("include "):
                record_file(CASES / Path(line.removeprefix("include ")).name, run_statement)
        return paragraph
    sql = paragraph.split("\n----")[0]
    if sql.startswith(("query ", "statement ")):
        sql = sql.split("\n", 1)[1]
    try:
        rows = run_statement(sql)
    except StatementError as error:
        print(f"rejected: {sql}\n    {str(error).splitlines()[0][:150]}", file=sys.stderr)
        return f"query error\n{sql}"
    if is_statement(sql):
        return f"statement ok\n{sql}"
    return "\n".join(["query T", sql, "----", *(" | ".join(map(format_cell, row)) for row in rows)])


def record_file(path: Path, run_statement: StatementRunner) -> None:
    paragraphs = path.read_text(encoding="utf-8").strip().split("\n\n")
    path.write_text(
        "\n\n".join(record_paragraph(paragraph, run_statement) for paragraph in paragraphs) + "\n",
        encoding="utf-8",
    )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("dialect", choices=["databricks", "postgres"])
    parser.add_argument("address", nargs="?", default="", help="PostgreSQL's connection string")
    arguments = parser.parse_args()
    run_statement = (
        create_spark_runner()
        if arguments.dialect == "databricks"
        else create_postgres_runner(arguments.address)
    )
    for path in sorted((CASES / arguments.dialect).glob("*.slt")):
        run_statement("SET TIME ZONE 'UTC'")
        record_file(path, run_statement)


if __name__ == "__main__":
    main()
