import _thread
import datetime as dt
import decimal
import threading
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import Mock

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import cdfsql
from cdfsql import _display, _native

BOATS = "main.sailboat_sailboat_1.SmallBoat"
LONG_RUNNING_QUERY = "SELECT sum(a.id * b.id % 7) FROM range(1000000) a CROSS JOIN range(1000000) b"


def test_query_is_lazy(demo, simulator):
    result = demo.sql(f"SELECT name, space FROM {BOATS} WHERE name = 'XBOX'")
    assert result.columns == ["name", "space"]
    assert "XBOX" in result.explain()
    assert simulator.get_counters()["instance_requests"] == 0
    assert {name for name, _ in result} == {"XBOX"}
    assert simulator.get_counters()["instance_requests"] == 1


def test_all_result_formats_contain_same_rows(demo):
    result = demo.sql(f"SELECT * FROM {BOATS} ORDER BY space, external_id LIMIT 30")
    table = result.to_arrow()
    table.validate(full=True)
    assert table.num_rows == 30
    assert pa.table(result).equals(table)
    assert pa.Table.from_batches(result.batches()).equals(table)
    assert result.fetchall() == [tuple(row.values()) for row in table.to_pylist()]
    ids = table["external_id"].to_pylist()
    assert result.to_pandas()["external_id"].tolist() == ids
    assert result.to_polars()["external_id"].to_list() == ids
    assert pl.DataFrame(result)["external_id"].to_list() == ids


def test_an_empty_result_keeps_its_columns(demo):
    result = demo.sql(f"SELECT name FROM {BOATS} WHERE name = 'no such boat'")
    assert result.to_pandas().shape == result.to_polars().shape == (0, 1)


def test_pandas_keeps_large_integers_beside_nulls(demo):
    frame = demo.sql("SELECT * FROM VALUES (9007199254740993), (NULL) AS t(n)").to_pandas()
    assert frame["n"].tolist() == [9007199254740993, pd.NA]


def test_column_names_may_repeat(demo):
    result = demo.sql("SELECT 1 AS a, 2 AS a")
    assert (result.columns, result.fetchall()) == (["a", "a"], [(1, 2)])
    with pytest.raises(cdfsql.ProgrammingError, match="twice"):
        result.to_polars()


@pytest.mark.parametrize(
    "value",
    [
        None,
        True,
        -(2**63),
        0.1,
        "it's; -- \\ ? :x 水",
        b"\x00\xff",
        decimal.Decimal("12.345"),
        dt.date(2025, 1, 2),
        dt.datetime(2025, 1, 2, 3, 4, 5, 6, tzinfo=dt.timezone(dt.timedelta(hours=2))),
        ["a", None],
        np.int64(3),
    ],
)
def test_parameters_come_back_unchanged(demo, value):
    assert demo.sql("SELECT ?", [value]).fetchall() == [(value,)]
    assert demo.sql("SELECT :x", {"x": value}).fetchall() == [(value,)]


def test_buffer_uuid_and_pandas_parameters_are_converted(demo):
    identity = uuid.UUID(int=7)
    values = [bytearray(b"ab"), memoryview(b"ab"), identity, pd.NA, pd.Series([1, None], dtype="Int64")]
    expected = (b"ab", b"ab", str(identity), None, [1, None])
    assert demo.sql("SELECT ?, ?, ?, ?, ?", values).fetchall() == [expected]


def test_a_parameter_may_be_used_twice_or_by_an_earlier_statement(demo):
    assert demo.sql("SELECT $2, $1, $2 LIMIT $3", [1, 2, 3]).fetchall() == [(2, 1, 2)]
    assert demo.sql("SELECT ?; SELECT 2", [1]).fetchall() == [(2,)]


def test_polars_has_no_interval(demo):
    with pytest.raises(cdfsql.NotSupportedError, match="interval span"):
        demo.sql("SELECT INTERVAL 1 MONTH AS span").to_polars()


def test_timestamp_difference_is_a_duration(demo):
    result = demo.sql(
        "SELECT d, array(d) AS a, named_struct('d', d) AS s"
        " FROM (SELECT id, t - TIMESTAMP '2025-01-02' AS d FROM VALUES"
        " (1, TIMESTAMP '2025-01-03 01:00:00.5'), (2, NULL), (3, TIMESTAMP '2024-12-31 23:00:00') v(id, t))"
        " ORDER BY id"
    )
    expected = [dt.timedelta(days=1, seconds=3600.5), None, dt.timedelta(hours=-25)]
    expected_rows = [(value, [value], {"d": value}) for value in expected]
    assert result.fetchall() == result.to_polars().rows() == expected_rows
    assert result.to_polars()["d"].dtype == pl.Duration("us")
    assert result.to_pandas()["d"].tolist() == [expected[0], pd.NaT, expected[2]]
    assert demo.sql("SELECT INTERVAL 1 MONTH").fetchall() == [(pa.MonthDayNano([1, 0, 0]),)]


def test_notices_are_warnings_at_the_callers_line(demo):
    stream = Mock(spec=_native.ResultStream)
    stream.read_batch.side_effect = [pa.record_batch({"n": [1]}), None]
    stream.take_notices.side_effect = [[("first", "a hint")], [("last", None)]]
    with pytest.warns(cdfsql.Warning) as warnings:
        assert len(list(demo.sql("SELECT 1")._source.read_batches(stream))) == 1
    assert [str(warning.message) for warning in warnings] == ["first\nhint: a hint", "last"]
    assert {warning.filename for warning in warnings} == {__file__}


def test_parameters_are_pushed_down(demo, simulator):
    rows = demo.sql(f"SELECT name FROM {BOATS} WHERE array_contains(?, name)", [("XBOX", "none")]).fetchall()
    assert set(rows) == {("XBOX",)}
    assert simulator.get_counters()["rows"] == len(rows)


@pytest.mark.parametrize(
    ("text", "params", "error"),
    [
        ("", None, cdfsql.ProgrammingError),
        ("SELEC 1", None, cdfsql.ProgrammingError),
        ("SELECT " + "(" * 5000 + "1" + ")" * 5000, None, cdfsql.Error),
        ("SELECT ?", None, cdfsql.ProgrammingError),
        ("SELECT ?, ?", [1], cdfsql.ProgrammingError),
        ("SELECT 'a' IN (?)", ["b", "a"], cdfsql.ProgrammingError),
        ("SELECT DATE '9999-12-31' + INTERVAL 1 DAY", None, cdfsql.DataError),
        ("SELECT :a", {"b": 1}, cdfsql.ProgrammingError),
        ("SELECT ?", "a", cdfsql.ProgrammingError),
        ("SELECT ?", [object()], cdfsql.DataError),
        ("SELECT ?", [2**70], cdfsql.DataError),
        ("SELECT CAST('x' AS INT)", None, cdfsql.DataError),
        (f"DELETE FROM {BOATS}", None, cdfsql.NotSupportedError),
    ],
    ids=lambda value: str(value)[:30],
)
def test_invalid_statements_raise_matching_error_class(demo, text, params, error):
    with pytest.raises(error):
        demo.sql(text, params).fetchall()


def test_statements_run_in_order_and_follow_the_dialect(con):
    assert con.sql("SELECT 5 / 2").fetchall() == [(2.5,)]
    assert con.sql('SET dialect = postgres; SELECT 5 / 2 AS "n"').fetchall() == [(2,)]


def test_preview_sends_one_limited_request(demo, simulator):
    result = demo.sql(f"SELECT name, '<b>&' AS `<i>` FROM {BOATS}")
    page, text = result._repr_html_(), repr(result)
    assert page.count("<tr>") == 11
    assert "&lt;b&gt;&amp;" in page
    assert "<i>" not in page
    assert text.endswith("(first 10 rows)")
    counters = simulator.get_counters()
    assert (counters["instance_requests"], counters["rows"]) == (1, 11)


@pytest.mark.parametrize("table_type", [pd.DataFrame, pl.DataFrame, pa.table, dict])
def test_a_local_table_sends_its_keys_to_cdf(con, simulator, table_type):
    boats = con.sql(f"SELECT space, external_id, name FROM {BOATS} LIMIT 3").fetchall()
    con.register("lookup_keys", table_type({"space": [b[0] for b in boats], "id": [b[1] for b in boats]}))
    simulator.reset_state()
    joined = con.sql(
        f"SELECT b.space, b.external_id, b.name FROM {BOATS} b "
        "JOIN lookup_keys w ON b.space = w.space AND b.external_id = w.id"
    )
    assert sorted(joined) == sorted(boats)
    assert simulator.get_counters()["rows"] == 3
    con.unregister("lookup_keys")
    with pytest.raises(cdfsql.ProgrammingError):
        con.sql("SELECT * FROM lookup_keys")


def test_mixed_type_local_table_is_rejected(con):
    with pytest.raises(cdfsql.DataError, match="mixed"):
        con.register("t", pd.DataFrame({"mixed": [1, "a"]}))


def test_cdf_error_is_raised_by_every_result_format(demo, simulator):
    result = demo.sql(f"SELECT name FROM {BOATS}")
    simulator.send_request("fail", "kind=instances,fault=403,times=always")
    for read in (result.to_arrow, result.to_pandas, result.to_polars, result.fetchall, result._repr_html_):
        with pytest.raises(cdfsql.OperationalError, match="403"):
            read()
    with pytest.raises(pa.ArrowException, match="403"):
        pa.table(result)


def test_splits_contain_each_row_once(demo):
    result = demo.sql(f"SELECT instance_id FROM {BOATS}")
    splits = result.slices(3)
    assert sorted(row for split in splits for row in result.slice(split)) == sorted(result)


def test_threads_share_a_connection(demo):
    with ThreadPoolExecutor(4) as pool:
        results = pool.map(lambda n: demo.sql("SELECT ? + 1", [n]).fetchall(), range(16))
        assert list(results) == [[(n + 1,)] for n in range(16)]


def test_a_long_query_shows_progress_releases_the_gil_and_stops_on_ctrl_c(con, capsys, monkeypatch):
    monkeypatch.setattr(_display, "_PROGRESS_DELAY_SECONDS", 0)
    con.progress = True
    result, stderr_chunks = con.sql(LONG_RUNNING_QUERY), []

    def interrupt_once_progress_shows():
        while sum("rows from CDF" in text for text in stderr_chunks) < 2:
            stderr_chunks.append(capsys.readouterr().err)
            time.sleep(0.05)
        _thread.interrupt_main()

    threading.Thread(target=interrupt_once_progress_shows, daemon=True).start()
    with pytest.raises(KeyboardInterrupt):
        result.to_arrow()
    assert con.sql("SELECT 1").fetchall() == [(1,)]


def test_a_cursor_streams(demo):
    with demo.cursor() as cursor:
        cursor.execute("SELECT id, CAST(id AS STRING) AS text FROM range(5) WHERE id >= ? ORDER BY id", [1])
        assert [column[0] for column in cursor.description] == ["id", "text"]
        assert [column[1] for column in cursor.description] == [cdfsql.NUMBER, cdfsql.STRING]
        assert cursor.description[0][1] != cdfsql.STRING
        assert cursor.fetchone() == (1, "1")
        assert cursor.fetchmany(2) == [(2, "2"), (3, "3")]
        assert cursor.rowcount == -1
        assert list(cursor) == [(4, "4")]
        assert (cursor.fetchall(), cursor.rowcount) == ([], 4)
    with pytest.raises(cdfsql.InterfaceError):
        cursor.fetchone()


def test_a_cursor_without_rows(con):
    cursor = con.cursor().execute("SET timezone = 'Europe/Oslo'")
    assert cursor.description is None
    with pytest.raises(cdfsql.ProgrammingError):
        cursor.fetchall()


def test_failed_cursor_raises_on_every_fetch(demo):
    late_failure = "SELECT CAST(CASE WHEN id < 500000 THEN '1' ELSE 'x' || id END AS INT) FROM range(500001)"
    cursor = demo.cursor().execute(late_failure)
    for _ in range(2):
        with pytest.raises(cdfsql.DataError):
            cursor.fetchall()


@pytest.mark.filterwarnings("ignore:pandas only supports SQLAlchemy")
def test_pandas_reads_through_the_db_api(demo):
    assert pd.read_sql("SELECT ? AS n", demo, params=[7]).to_dict("records") == [{"n": 7}]


def test_pandas_keeps_every_digit_of_an_array_that_holds_null(demo):
    assert list(demo.sql("SELECT array(9007199254740993, NULL) AS a").to_pandas()["a"][0]) == [
        2**53 + 1,
        None,
    ]
