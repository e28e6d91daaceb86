"""Local Excel and Parquet files, as other programs write them."""

import datetime
import zipfile

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import cdfsql


def read_file(con, path, options=""):
    return con.execute(f"SELECT * FROM read_files(?{options})", [str(path)])


def write_workbook(path, sheets):
    workbook = openpyxl.Workbook()
    workbook.remove(workbook.active)
    for name, rows in sheets.items():
        sheet = workbook.create_sheet(name)
        for row in rows:
            sheet.append(row)
    workbook.save(path)
    return path


def test_a_sheet_has_typed_columns_below_its_title(con, tmp_path):
    day, time = datetime.date(2026, 4, 3), datetime.datetime(2026, 4, 3, 12, 30)
    rows = [
        ["Tag list"],
        [],
        [None, "tag", "flow", "size", "day", "time", "open"],
        [None, "007", 1.234, 3, day, time, True],
        [],
        [None, 1001, "2,5", "#N/A", day, time, False],
    ]
    path = write_workbook(tmp_path / "tags.XLSX", {"Empty": [], "Tags": rows, "Notes": [["note"], ["x"]]})
    with pytest.warns(cdfsql.Warning) as notices:
        result = read_file(con, path)
    instant = time.replace(tzinfo=datetime.UTC)
    assert result.columns == rows[2][1:]
    assert result.fetchall() == [
        ("007", 1.234, 3, day, instant, True),
        ("1001", 2.5, None, day, instant, False),
    ]
    assert "read the sheet Tags, and not Notes" in notices[0].message.message
    assert "row 3 is the header" in notices[1].message.message
    for sheet in ["'notes'", "3"]:
        assert read_file(con, path, f", sheet => {sheet}").fetchall() == [("x",)]
    with pytest.raises(cdfsql.DataError, match="its sheets are Empty, Tags, Notes"):
        read_file(con, path, ", sheet => 'Other'")


def test_a_distant_cell_allocates_no_grid(con, tmp_path):
    workbook = openpyxl.Workbook()
    workbook.active["A1"], workbook.active["XFD1048576"] = "tag", "x"
    workbook.save(tmp_path / "sparse.xlsx")
    with pytest.raises(cdfsql.OperationalError, match="2000 columns"):
        read_file(con, tmp_path / "sparse.xlsx")


def test_an_archive_that_expands_past_the_limit_is_rejected(con, tmp_path):
    path = write_workbook(tmp_path / "large.xlsx", {"Tags": [["tag"]]})
    with (
        zipfile.ZipFile(path, "a", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
        archive.open("xl/padding.xml", "w") as entry,
    ):
        for _ in range(513):
            entry.write(bytes(1 << 20))
    with pytest.raises(cdfsql.OperationalError, match="512 MiB"):
        read_file(con, path)


def test_parquet_files_are_matched_by_name(con, tmp_path):
    first = {"tag": pa.array(["a"]).dictionary_encode(), "size": pa.array([1], pa.uint8()), "list": [[1, 2]]}
    pq.write_table(pa.table(first), tmp_path / "1.parquet", compression="zstd")
    pq.write_table(pa.table({"SIZE": [2.5]}), tmp_path / "2.parquet")
    pattern = tmp_path / "*.parquet"
    with pytest.raises(cdfsql.DataError, match=r"2\.parquet, column SIZE"):
        read_file(con, pattern)
    assert read_file(con, tmp_path / "1.parquet").fetchall() == [("a", 1, [1, 2])]
    assert read_file(con, pattern, ", schema => 'size DOUBLE'").fetchall() == [
        ("a", 1, [1, 2]),
        (None, 2.5, None),
    ]


def test_local_files_can_be_disabled(demo, tmp_path):
    with (
        cdfsql.connect(demo.config.keys(), home=tmp_path, local_files=False) as con,
        pytest.raises(cdfsql.ProgrammingError, match="cannot read local files"),
    ):
        read_file(con, tmp_path / "tags.csv")
