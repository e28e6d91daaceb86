"""Eager execution, previews, Parquet files, list parameters and statistics."""

import datetime

import pyarrow.parquet as pq
import pytest

import cdfsql

BOATS = "SELECT external_id FROM SmallBoat WHERE name IN (:names)"


def test_execute_reads_once(con):
    result = con.execute("SELECT random() AS x")
    assert result.fetchall() == result.fetchall()
    assert result.statistics.row_count == 1
    with pytest.raises(cdfsql.DataError):
        con.execute("SELECT 1 / id FROM range(2)")
    assert con.execute("CREATE TEMP TABLE t AS SELECT ? AS n; SELECT n FROM t", [7]).fetchall() == [(7,)]


def test_a_list_is_pushed_as_an_in_list(con):
    expected = con.sql(BOATS.replace(":names", "'XBOX', 'MyBoat'")).fetchall()
    result = con.sql(BOATS, {"names": ["XBOX", "MyBoat"]})
    assert expected
    assert sorted(result.fetchall()) == sorted(expected)
    assert (result.statistics.request_count, result.statistics.fetched_row_count) == (1, len(expected))
    assert con.sql(BOATS, {"names": []}).fetchall() == []
    assert con.sql("SELECT id FROM range(5) WHERE id IN (?)", [range(3, 9)]).fetchall() == [(3,), (4,)]


def test_statistics_describe_only_a_finished_execution(con):
    result = con.sql("SELECT id FROM range(20000)")
    next(result.batches())
    result.show()
    assert result.statistics is None
    result.to_arrow()
    assert (result.statistics.row_count, result.statistics.request_count) == (20000, 0)


def test_show_prints_the_first_rows(con, capsys):
    con.sql("SELECT id FROM range(5)").show(2)
    con.sql("SELECT id FROM range(2)").show(2)
    assert capsys.readouterr().out == "id\n--\n0\n1\n(first 2 rows)\nid\n--\n0\n1\n(2 rows)\n"


def test_to_parquet_replaces_the_file_only_on_success(con, tmp_path):
    path = tmp_path / "results" / "out.parquet"
    path.parent.mkdir()
    con.sql("SELECT id, id, INTERVAL 1 HOUR AS span FROM range(20000)").to_parquet(path)
    with pytest.raises(cdfsql.DataError, match="division by zero"):
        con.sql("SELECT 1 / (id - 15000) FROM range(20000)").to_parquet(path)
    table = pq.read_table(path)
    assert table.num_rows == 20000
    assert table.slice(1, 1).to_pylist() == [{"id": 1, "id_1": 1, "span": datetime.timedelta(hours=1)}]
    assert list(path.parent.iterdir()) == [path]
    con.sql("SELECT id FROM range(0)").to_parquet(path)
    assert pq.read_table(path).shape == (0, 1)
