//! `read_files`: who may call it, and how it reads text. `python/tests/test_files.py` has Excel and Parquet.

use cdfsql_engine::ErrorKind::{self, Data, Invalid, InvalidArgument, Io, PermissionDenied, TooLarge};
use cdfsql_engine::{Dialect, Identity};

use crate::small_project::create_fixture;
use crate::support::Fixture;

const CLEAN_ROWS: [&str; 2] = ["007 1.5 2026-04-13 3 true", "Å 2 1234.25 2026-04-03 NULL false"];
const CLEAN_TYPES: &str = "tag string, flow double, day date, size bigint, open boolean";

fn create_file_fixture() -> Fixture {
    let cdf = create_fixture();
    cdf.session.enable_local_files();
    cdf
}

impl Fixture {
    /// Returns the path of the file `name`, as a string literal.
    fn quote_path(&self, name: &str) -> String {
        Dialect::Databricks.quote_string(self.home_directory.path().join(name).to_str().unwrap())
    }

    fn write_file(&self, name: &str, content: impl AsRef<[u8]>) -> String {
        std::fs::write(self.home_directory.path().join(name), content).unwrap();
        self.quote_path(name)
    }

    /// Returns the names and types of the columns of `source`, and its rows.
    async fn read_table(&self, source: &str) -> (String, Vec<String>) {
        let columns = self.query_rows(&format!("DESCRIBE SELECT * FROM {source}")).await;
        let columns: Vec<_> =
            columns.iter().map(|row| row.trim_end_matches(" NULL").to_lowercase()).collect();
        (columns.join(", "), self.query_rows(&format!("SELECT * FROM {source}")).await)
    }

    async fn assert_file_error(
        &self,
        name: &str,
        content: &[u8],
        options: &str,
        kind: ErrorKind,
        expected_text: &str,
    ) {
        let sql = format!("SELECT * FROM read_files({}{options})", self.write_file(name, content));
        self.assert_error(&sql, kind, expected_text).await;
    }
}

#[tokio::test]
async fn files_as_people_save_them_give_the_same_rows() {
    let cdf = create_file_fixture();
    let clean = "tag,flow,day,size,open\n007,1.5,2026-04-13,3,true\nÅ 2,1234.25,2026-04-03,,false\n";
    let semicolons = "tag;flow;day;size;open\n007;1,5;13.04.2026;3;TRUE\nÅ 2;1.234,25;03.04.2026;#N/A;FALSE";
    let utf16 =
        format!("\u{feff}{}", clean.replace(',', "\t")).encode_utf16().flat_map(u16::to_le_bytes).collect();
    let texts = [
        clean.to_owned(),
        semicolons.to_owned(),
        format!("\u{feff}{}", clean.replace('\n', "\r\n")),
        clean.replace('\n', "\r"),
        clean.replace('\n', ",\n\n  \n,,,,,\n"),
        clean.replace(',', ", "),
        clean.replace(',', "|"),
        clean.replace("1234.25", " \"1,234.25\" ").replace("007", "\"007\""),
        clean.replace("2026-04-13", "13/04/2026").replace("2026-04-03", "03/04/2026"),
        clean.replace("2026-04-13", "4/13/2026").replace("2026-04-03", "4/3/2026"),
        clean.replace("2026-04-13", "13 Apr 2026").replace("2026-04-03", "3-April-2026"),
        format!("Tags, north side\n\n{clean}"),
        format!("Tags;;;;\nExported;2026;;;\n;;;;\n{semicolons}"),
        format!("sep=;\r\n{semicolons}"),
    ];
    for content in texts.map(String::into_bytes).into_iter().chain([utf16]) {
        let (types, rows) = cdf.read_table(&cdf.write_file("tags.CSV", &content)).await;
        assert_eq!(
            (&*types, rows),
            (CLEAN_TYPES, CLEAN_ROWS.map(String::from).to_vec()),
            "{}",
            content.escape_ascii()
        );
    }
}

#[tokio::test]
async fn the_header_of_a_narrow_or_sparse_table_is_found() {
    let cdf = create_file_fixture();
    for (content, expected_types, expected_row_count) in [
        ("Tag list,,\ntag,note,size\nA,,\nB,,\nC,,\n", "tag string, note string, size string", 3),
        ("Site,Oslo\nBy,Export\n\ntag,size\nA,1\nB,2\n", "tag string, size bigint", 2),
        ("Tag list\n\ntag\nA\nB\n", "tag string", 2),
        ("tag\n\nA\n\nB\n", "tag string", 2),
        ("tag,size\nA,1\n\nB,n/a\nC,3\n", "tag string, size bigint", 3),
        ("tag,\nA,\nB,spare\nC,\n", "tag string, _c1 string", 3),
        (",size\n0,1\n1,2\n", "_c0 bigint, size bigint", 2),
    ] {
        let (types, rows) = cdf.read_table(&cdf.write_file("a.csv", content)).await;
        assert_eq!((&*types, rows.len()), (expected_types, expected_row_count), "{content}");
    }
}

#[tokio::test]
async fn inference_loses_no_value() {
    let cdf = create_file_fixture();
    for values in [
        ["007", "12"],
        ["+4712345678", "1"],
        ["12E3", "4"],
        ["192.168.100.200", "10.100.100.100"],
        ["99999999999999999999", "1"],
        ["9007199254740993", "0.5"],
        ["NA", "Norway"],
        ["1.2.26", "1.3.26"],
        ["A;1", "B"],
        ["2026-02-30", "2026-02-01"],
    ] {
        let path = cdf.write_file("codes.csv", format!("code\n{}\n", values.join("\n")));
        assert_eq!(cdf.read_table(&path).await, ("code string".into(), values.map(String::from).to_vec()));
    }
    let path = cdf.write_file("late.csv", format!("n\n{}x\n", "1\n".repeat(9000)));
    assert_eq!(cdf.query_rows(&format!("SELECT max(late.n), count(*) FROM {path}")).await, ["x 9001"]);
    let path = cdf.write_file("quoted.csv", ",a,a\n0,\" x, \"\"y\"\"\nz\",5\" pipe\n");
    assert_eq!(
        cdf.read_table(&path).await,
        ("_c0 bigint, a string, a_1 string".into(), vec!["0  x, \"y\"\nz 5\" pipe".into()])
    );
}

#[tokio::test]
async fn an_ambiguous_value_names_the_option_that_settles_it() {
    let cdf = create_file_fixture();
    cdf.run_sql("SET TIME ZONE 'Europe/Oslo'").await;
    for (value, option, expected_row) in [
        ("03/04/2026", "date_order => 'dmy'", "a 2026-04-03"),
        ("03/04/2026 1:30 PM", "date_order => 'mdy'", "a 2026-03-04T13:30:00+01:00"),
        ("1.234", "decimal_separator => ','", "a 1234"),
        ("2026-10-25 02:30", "time_zone => '+01:00'", "a 2026-10-25T02:30:00+01:00"),
    ] {
        let path = cdf.write_file("a.csv", format!("tag;due\r\n\r\na;{value}\r\n"));
        let message = cdf.expect_error_message(&format!("SELECT * FROM {path}")).await;
        let option_name = option.split(' ').next().unwrap();
        assert!(
            message.contains(&format!("a.csv, line 3, column due: '{value}'"))
                && message.contains(option_name),
            "{message}"
        );
        assert_eq!(
            cdf.query_rows(&format!("SELECT * FROM read_files({path}, {option})")).await,
            [expected_row]
        );
    }
    let path = cdf.write_file("a.csv", "a;b\n1.234;0.5\n");
    assert_eq!(cdf.query_rows(&format!("SELECT * FROM {path}")).await, ["1.234 0.5"]);
    cdf.assert_file_error("a.csv", b"flow\n1,5\n2,5\n", "", Data, "skip_rows").await;
}

#[tokio::test]
async fn options_declare_names_and_types() {
    let cdf = create_file_fixture();
    let path = cdf.write_file("a.dat", "# note\n1001:007:1,50\n");
    let options =
        "skip_rows => 1, header => false, delimiter => ':', schema => 'tag STRING, n INT, x DECIMAL(4, 2)'";
    assert_eq!(
        cdf.read_table(&format!("read_files({path}, 'csv', {options})")).await,
        ("tag string, n int, x decimal(4,2)".into(), vec!["1001 7 1.50".into()])
    );
    for (options, kind, expected_text) in [
        (", schema => 'size INT'", Data, "line 3, column size: '2.5'"),
        (", schema => 'tag DATE'", Data, "line 2, column tag: 'a'"),
        (", schema => 'sise INT'", InvalidArgument, "did you mean size?"),
        (", sheet => 'one'", InvalidArgument, "sheet does not apply"),
        (", heder => true", InvalidArgument, "no parameter heder"),
        (", delimiter => ';;'", InvalidArgument, "one ASCII character"),
    ] {
        cdf.assert_file_error("a.csv", b"tag,size\na,1\nb,2.5\n", options, kind, expected_text).await;
    }
}

#[tokio::test]
async fn a_glob_matches_columns_by_name() {
    let cdf = create_file_fixture();
    cdf.write_file("part1.csv", "tag,flow\na,1\n");
    cdf.write_file("part2.CSV", "note;FLOW\nx;2,5\n");
    assert_eq!(
        cdf.read_table(&cdf.quote_path("part*.csv")).await,
        ("tag string, flow double, note string".into(), vec!["a 1.0 NULL".into(), "NULL 2.5 x".into()])
    );
    cdf.assert_error(&format!("SELECT * FROM {}", cdf.quote_path("none*.csv")), Io, "no file matches").await;
    cdf.assert_error(&format!("SELECT * FROM {}", cdf.quote_path("")), Io, "it is a directory").await;
}

#[tokio::test]
async fn json_is_inferred_from_all_records() {
    let cdf = create_file_fixture();
    let records = [r#"{"tag": "007", "n": 1}"#, r#"{"tag": 8, "n": 2.5, "list": [1], "at": "2026-01-02"}"#];
    for content in [records.join("\r\n\r\n"), format!("[\n{}\n]", records.join(",\n"))] {
        let source = format!("read_files({}, schema => 'at DATE')", cdf.write_file("a.jsonl", content));
        let (types, rows) = cdf.read_table(&source).await;
        assert_eq!(types, "tag string, n double, list array<bigint>, at date");
        assert_eq!(rows, ["007 1.0 NULL NULL", "8 2.5 [1] 2026-01-02"]);
    }
}

#[tokio::test]
async fn a_malformed_file_names_its_path_line_and_column() {
    let cdf = create_file_fixture();
    for (name, content, expected_text) in [
        ("a.csv", &b"a,b\n1,2\n3,4,5\n"[..], "a.csv, line 3, column 3"),
        ("a.csv", b"a,b\nx,y,z\n", "a.csv, line 2, column 3"),
        ("a.csv", b"a,b,c\n\"1\n1\",2,3\n4,5", "a.csv, line 4, column 3"),
        ("a.csv", b"a,b\n1,\"x\n2,y\n", "a.csv, line 2, column 2"),
        ("a.csv", b"a,b\n1,\"x\n2,\"y\"\n", "a.csv, line 2, column 2"),
        ("a.csv", b"a\n\xe5\n", "save the file as UTF-8"),
        ("a.csv", b"", "no header"),
        ("a.jsonl", b"{\"a\": 1}\n{\"a\": }\n", "a.jsonl: expected value at line 2 column 7"),
        ("a.jsonl", b"{\"a\": 1}\n 5\n", "a.jsonl, line 2, column 2"),
        ("a.jsonl", b"{\"a\": 1}\n{\"a\": {\"b\": 1}}\n", "a.jsonl, line 2, column 1"),
        ("a.xlsx", b"a,b\n", "a.xlsx: not a readable Excel workbook"),
        ("a.parquet", b"a,b\n", "a.parquet: "),
    ] {
        cdf.assert_file_error(name, content, "", Data, expected_text).await;
    }
}

#[tokio::test]
async fn a_file_past_a_limit_is_rejected() {
    let cdf = create_file_fixture();
    cdf.assert_file_error("wide.csv", "a,".repeat(2001).as_bytes(), "", TooLarge, "2000 columns").await;
    let keys: String = (0..2001).map(|index| format!("{{\"k{index}\": 1}}\n")).collect();
    cdf.assert_file_error("wide.jsonl", keys.as_bytes(), "", TooLarge, "2000 columns").await;
    std::fs::File::create(cdf.home_directory.path().join("long.csv")).unwrap().set_len(513 << 20).unwrap();
    cdf.assert_error(&format!("SELECT * FROM {}", cdf.quote_path("long.csv")), TooLarge, "512 MiB").await;
}

#[tokio::test]
async fn the_keys_of_a_file_are_pushed_to_cdf() {
    let cdf = create_file_fixture();
    let path = cdf.write_file("tags.csv", "tag\nb2\nb5\nabsent\n");
    let sql = format!("SELECT tag, crew FROM {path} JOIN SmallBoat b ON b.external_id = tags.tag");
    assert_eq!(cdf.query_with_request_counts(&sql).await, (vec!["b2 2".into(), "b5 5".into()], [1, 0]));
    let plan = cdf.query_rows(&format!("EXPLAIN ANALYZE {sql}")).await.join("\n");
    assert!(plan.contains("requests=1, rows=2,"), "{plan}");
    assert_eq!(cdf.query_rows(&format!("DESCRIBE {path}")).await, ["tag string NULL NULL NULL"]);
}

#[tokio::test]
async fn only_the_administrator_of_an_enabled_session_reads_files() {
    let cdf = create_file_fixture();
    let path = cdf.write_file("tags.csv", "tag\na\n");
    cdf.run_sql("CREATE USER reader; GRANT ALL PRIVILEGES ON CATALOG main TO reader").await;
    let reader = cdf.as_user("reader");
    reader.session.enable_local_files();
    let remote =
        Fixture { session: cdf.engine.create_session(Identity::Administrator).unwrap(), ..cdf.clone() };
    for source in [
        path.clone(),
        cdf.quote_path("absent.csv"),
        format!("READ_FILES({path})"),
        format!("TABLE(read_files({path}))"),
    ] {
        for prefix in ["", "EXPLAIN ", "DESCRIBE ", "CREATE TEMP VIEW v AS ", "CREATE TEMP TABLE t AS "] {
            let sql = format!("{prefix}SELECT * FROM {source}");
            reader.assert_error(&sql, PermissionDenied, "only the administrator").await;
            remote.assert_error(&sql, PermissionDenied, "cannot read local files").await;
        }
    }
    cdf.run_sql(&format!("CREATE TEMP VIEW tags AS SELECT * FROM {path}")).await;
    assert_eq!(cdf.query_rows("SELECT * FROM tags").await, ["a"]);
    for prefix in ["VIEW v AS", "FUNCTION f() RETURN"] {
        cdf.assert_error(
            &format!("CREATE {prefix} SELECT * FROM {path}"),
            Invalid,
            "cannot read local files",
        )
        .await;
    }
    cdf.expect_error(&format!("CREATE FUNCTION f FROM SAMPLE SELECT * FROM {path} WHERE tag = 'a'")).await;
}
