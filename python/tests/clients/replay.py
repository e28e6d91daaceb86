"""Reads the client traces and sends their statements the way each client does."""

import re
from dataclasses import dataclass

from psycopg import pq
from psycopg.adapt import Transformer

OWNER_OIDS = "SELECT relnamespace, oid FROM pg_class WHERE oid = 'fleet.owner'::regclass"


@dataclass
class TraceEntry:
    comment: str
    sql: str
    parameters: list


@dataclass
class StatementResult:
    columns: list
    types: list
    rows: list
    tag: str
    status: pq.TransactionStatus
    sqlstate: str | None = None

    def get_column(self, name):
        position = [column.lower() for column in self.columns].index(name.lower())
        return [row[position] for row in self.rows]


def read_trace(path):
    entries = []
    for block in re.split(r"\n\n(?=-- \[)", path.read_text().strip()):
        comment, sql = block.split("\n", 1)
        comment, _, parameters = comment.split("] ", 1)[1].partition(" params: ")
        values = [value.strip("'").encode() for value in parameters.split(", ") if value]
        entries.append(TraceEntry(comment, sql.removesuffix(";"), values))
    return entries


def read_tables(readme):
    return re.search(r"```sql\n(.*?)```", readme.read_text(), re.DOTALL)[1]


def decode_result(connection, result):
    status = pq.TransactionStatus(connection.pgconn.transaction_status)
    if result.status == pq.ExecStatus.FATAL_ERROR:
        sqlstate = result.error_field(pq.DiagnosticField.SQLSTATE).decode()
        return StatementResult([], [], [], result.error_message.decode(), status, sqlstate)
    transformer = Transformer(connection)
    transformer.set_pgresult(result)
    fields = range(result.nfields)
    return StatementResult(
        columns=[result.fname(field).decode() for field in fields],
        types=[result.ftype(field) for field in fields],
        rows=transformer.load_rows(0, result.ntuples, tuple),
        tag=result.command_status.decode(),
        status=status,
    )


def execute_simple(connection, sql):
    return decode_result(connection, connection.pgconn.exec_(sql.encode()))


def execute_extended(connection, sql, parameters=(), binary=False):
    result_format = pq.Format.BINARY if binary else pq.Format.TEXT
    return decode_result(
        connection, connection.pgconn.exec_params(sql.encode(), parameters, result_format=result_format)
    )


def execute_pipeline(connection, statements):
    pgconn = connection.pgconn
    pgconn.enter_pipeline_mode()
    for sql in statements:
        pgconn.send_query_params(sql.encode(), None)
    pgconn.pipeline_sync()
    results = []
    for _ in statements:
        results.append(pgconn.get_result())
        assert pgconn.get_result() is None
    assert pgconn.get_result().status == pq.ExecStatus.PIPELINE_SYNC
    pgconn.exit_pipeline_mode()
    return [decode_result(connection, result) for result in results]


def replay_trace(connection, client, entries):
    """Returns one result for each entry, all on one connection."""
    if client == "grafana":
        return [execute_simple(connection, entry.sql) for entry in entries]
    if client == "powerbi":
        results = execute_pipeline(connection, [entry.sql for entry in entries[:3]])
        for entry in entries[3:]:
            assert execute_simple(connection, "DISCARD ALL").tag == "DISCARD ALL"
            results.append(execute_extended(connection, entry.sql, binary=True))
        return results

    # The numbers in the traces stand for oids from earlier results.
    [(schema, table)] = execute_extended(connection, OWNER_OIDS).rows
    oids = {"2200": str(schema), "16386": str(table), "16393": str(table)}
    with_oids = re.compile(rf"\b({'|'.join(oids)})\b")
    return [
        execute_extended(connection, with_oids.sub(lambda match: oids[match[0]], entry.sql), entry.parameters)
        for entry in entries
    ]
