"""Sends the same bytes to cdfsql and to PostgreSQL, and compares the responses."""

import socket
import struct

import pytest

SYNC = b"S\0\0\0\4"


def encode_message(kind, body):
    return kind + struct.pack("!I", len(body) + 4) + body


def encode_query(*statements):
    return b"".join(encode_message(b"Q", sql.encode() + b"\0") for sql in statements)


def encode_parse(sql, name=""):
    return encode_message(b"P", f"{name}\0{sql}\0\0\0".encode())


def encode_execution(max_rows=0):
    return encode_message(b"B", bytes(8)) + encode_message(b"E", struct.pack("!xI", max_rows))


def encode_pipeline(*statements):
    return b"".join(encode_parse(sql) + encode_execution() for sql in statements) + SYNC


BOATS = 'SELECT name, length, crew, active, built, updated, tags FROM fleet."SmallBoat" ORDER BY crew'
TOKYO, SHOW = "timezone = 'Asia/Tokyo'", "SHOW timezone"
CONVERSATIONS = {
    "set local in a query string": encode_query(f"SET LOCAL {TOKYO}; {SHOW}", SHOW),
    "set local alone": encode_query(f"SET LOCAL {TOKYO}", SHOW),
    "set local in a pipeline": encode_pipeline(f"SET LOCAL {TOKYO}", SHOW) + encode_query(SHOW),
    "set after set local": encode_query(f"BEGIN; SET LOCAL {TOKYO}; SET timezone = 'Europe/Oslo'; END", SHOW),
    "error in a query string": encode_query(f"SET {TOKYO}; FETCH nothing", SHOW),
    "error in a pipeline": encode_pipeline(f"SET {TOKYO}", "CLOSE nothing", SHOW) + encode_query(SHOW),
    "syntax error": encode_query(f"SET {TOKYO}; COMMIT;\nSELEC 1", SHOW),
    "unknown table": encode_query("SELECT 'å' FROM nothing"),
    "begin after a statement": encode_query(f"SET {TOKYO}; BEGIN", "BEGIN", "ROLLBACK", SHOW),
    "commit in a query string": encode_query(f"SET {TOKYO}; COMMIT; SAVEPOINT s", SHOW),
    "failed transaction": encode_query("BEGIN", f"SET {TOKYO}", "CLOSE nothing", SHOW)
    + encode_pipeline(SHOW, "END"),
    "savepoint": encode_query(
        f"START TRANSACTION READ ONLY; SAVEPOINT s; SET {TOKYO}", "CLOSE nothing", "ROLLBACK TO s", SHOW
    ),
    "held cursor after rollback": encode_query(
        f"BEGIN; DECLARE c CURSOR WITH HOLD FOR {BOATS}; ABORT", "FETCH c"
    ),
    "cursor in a query string": encode_query(
        f"DECLARE c CURSOR FOR {BOATS}; MOVE 7 c; FETCH 2 IN c", "FETCH c"
    ),
    "named parse": encode_parse("SELECT 1") + encode_parse("SELECT 2", "s") + encode_execution() + SYNC,
    "query drops the unnamed statement": encode_parse("SELECT 1")
    + encode_query("")
    + encode_execution()
    + SYNC,
    "suspended portal": encode_parse(BOATS) + encode_execution(3) + SYNC,
    "stray copy messages": encode_message(b"d", b"x") + encode_message(b"c", b"") + encode_query("SELECT 1"),
    "prepare": encode_query(
        "PREPARE p (int8, text) AS SELECT $1 + 1 AS n, $2 AS t",
        "EXECUTE p(2, 'x')",
        "DEALLOCATE p",
        "EXECUTE p",
    ),
    "copy text": encode_query(
        f"COPY ({BOATS}) TO STDOUT", "COPY (SELECT E'\\t\\\\\\r', NULL) TO STDOUT (HEADER)"
    ),
    "copy csv": encode_query(f"COPY ({BOATS}) TO STDOUT CSV HEADER FORCE QUOTE name DELIMITER ';'"),
    "copy binary": encode_pipeline(
        f"COPY ({BOATS}) TO STDOUT BINARY", f"COPY ({BOATS} LIMIT 0) TO STDOUT BINARY"
    ),
}


def normalize_message(kind, body):
    """Keeps only the severity, SQLSTATE and position of an error, and the names of the columns."""
    if kind in b"EN":
        return kind, [field for field in body.split(b"\0") if field[:1] in (b"V", b"C", b"P")]
    return kind, body[: body.index(b"\0", 2)] if kind == b"T" else body


def run_conversation(database, request):
    with (
        database.open_connection() as connection,
        socket.socket(fileno=socket.dup(connection.fileno())) as client,
    ):
        client.settimeout(120)
        client.sendall(request + encode_message(b"X", b""))
        with client.makefile("rb") as response:
            messages = []
            while header := response.read(5):
                messages.append(normalize_message(header[:1], response.read(int.from_bytes(header[1:]) - 4)))
    return messages


@pytest.mark.parametrize("name", CONVERSATIONS)
def test_responses_match_postgresql(server, postgres, name):
    assert run_conversation(server, CONVERSATIONS[name]) == run_conversation(postgres, CONVERSATIONS[name])
