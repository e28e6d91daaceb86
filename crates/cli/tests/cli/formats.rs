use std::fs::File;
use std::io::Read;

use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::Int64Type;
use arrow::ipc::reader::{FileReader, StreamReader};
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use serde_json::json;

use crate::harness::Sandbox;
use crate::process::run_to_completion;

const EDGE_CASE_QUERY: &str = r#"SELECT CAST(NULL AS STRING) AS none, '' AS empty, 'a,"b"\nc' AS text, 0.1D AS x, 2 AS x,
    array('a', NULL) AS list, double('NaN') AS nan, TIMESTAMP '2025-01-02 03:04:05.678' AS time"#;

fn query_output(format: &str, sql: &str) -> String {
    let (sandbox, _simulator) = Sandbox::with_pumps(3);
    sandbox.run_cli(&["query", "--format", format, sql]).assert_success().to_owned()
}

#[test]
fn csv_is_exact() {
    assert_eq!(
        query_output("csv", EDGE_CASE_QUERY),
        "none,empty,text,x,x,list,nan,time\n\
         ,\"\",\"a,\"\"b\"\"\nc\",0.1,2,\"[\"\"a\"\",null]\",NaN,2025-01-02T03:04:05.678Z\n"
    );
}

#[test]
fn json_loses_no_column_and_no_value() {
    let row = json!({"none": null, "empty": "", "text": "a,\"b\"\nc", "x": 0.1, "x_1": 2, "list": ["a", null],
        "nan": "NaN", "time": "2025-01-02T03:04:05.678Z"});
    assert_eq!(query_output("jsonl", EDGE_CASE_QUERY), format!("{row}\n"));
    assert_eq!(query_output("json", EDGE_CASE_QUERY), format!("[\n{row}\n]\n"));
    assert_eq!(query_output("jsonl", "SELECT map(1, 'a') AS m"), "{\"m\":{\"1\":\"a\"}}\n");
}

#[test]
fn an_empty_result_is_well_formed() {
    let outputs =
        ["csv", "json", "jsonl", "table"].map(|f| query_output(f, "SELECT flow FROM Pump WHERE flow < 0"));
    assert_eq!(outputs, ["flow\n", "[]\n", "", "flow\n────\n"]);
}

#[test]
fn a_table_aligns_and_escapes() {
    let sql =
        "SELECT * FROM VALUES ('船', 5), (concat(char(27), '[2J\\n'), 120), (NULL, NULL) AS t(`a\u{7}`, n)";
    assert_eq!(
        query_output("table", sql).lines().collect::<Vec<_>>(),
        [
            "a\\u0007     │    n",
            "────────────┼─────",
            "船          │    5",
            "\\u001b[2J\\n │  120",
            "NULL        │ NULL"
        ]
    );
}

#[test]
fn every_format_contains_every_row() {
    const ROWS: usize = 12_000;
    let (sandbox, _simulator) = Sandbox::with_pumps(ROWS);
    let sql = "SELECT flow, flow FROM Pump";
    for name in ["out.CSV", "out.json", "out.jsonl", "out.txt", "out.parquet", "out.arrow"] {
        assert_eq!(sandbox.run_cli(&["query", "--output", name, sql]).assert_success(), "");
    }
    let lines = ["out.CSV", "out.jsonl", "out.txt"].map(|name| sandbox.read_file(name).lines().count());
    assert_eq!(lines, [ROWS + 1, ROWS, ROWS + 2]);
    assert_eq!(
        serde_json::from_str::<Vec<serde_json::Value>>(&sandbox.read_file("out.json")).unwrap().len(),
        ROWS
    );

    let open = |name| File::open(sandbox.get_path(name)).unwrap();
    let piped = run_to_completion(&mut sandbox.build_command(&["query", "--format", "arrow", sql])).stdout;
    let readers: [Box<dyn Iterator<Item = Result<RecordBatch, _>>>; 3] = [
        Box::new(ParquetRecordBatchReaderBuilder::try_new(open("out.parquet")).unwrap().build().unwrap()),
        Box::new(FileReader::try_new(open("out.arrow"), None).unwrap()),
        Box::new(StreamReader::try_new(&piped[..], None).unwrap()),
    ];
    for reader in readers {
        let values = |batch: RecordBatch| batch["flow_1"].as_primitive::<Int64Type>().values().to_vec();
        let mut flows: Vec<_> = reader.map(Result::unwrap).flat_map(values).collect();
        flows.sort();
        assert!(flows.into_iter().eq(0..ROWS as i64));
    }
}

#[test]
fn parquet_stores_intervals_as_durations_or_strings() {
    let (sandbox, _simulator) = Sandbox::with_pumps(1);
    let sql = "SELECT span, array(named_struct('a', map('b', span))) AS nested, INTERVAL 1 MONTH AS months, \
        TIMESTAMP '2025-01-01 00:00:00' - TIMESTAMP '2025-01-02 00:00:01' AS difference FROM (SELECT INTERVAL 3 DAYS AS span)";
    sandbox.run_cli(&["query", "-o", "out.parquet", sql]).assert_success();
    let file = File::open(sandbox.get_path("out.parquet")).unwrap();
    let mut reader = ParquetRecordBatchReaderBuilder::try_new(file).unwrap().build().unwrap();
    let batch = reader.next().unwrap().unwrap();
    let inner = batch["nested"].as_list::<i32>().values().as_struct()["a"].as_map().values();
    assert_eq!(inner.as_string::<i32>().value(0), "3 days");
    assert_eq!(batch["months"].as_string::<i32>().value(0), "1 mons");
    for (name, seconds) in [("span", 3 * 86_400), ("difference", -86_401)] {
        let durations = batch[name].as_primitive::<arrow::datatypes::DurationMicrosecondType>();
        assert_eq!(durations.value(0), seconds * 1_000_000);
    }
    let sql = "SELECT make_interval(0, CAST(id / 1500000 AS INT)) AS late FROM range(1500001)";
    sandbox
        .run_cli(&["query", "-o", "out.parquet", sql])
        .assert_failure(1, "column late was written as a duration");
}

#[test]
fn xlsx_has_typed_cells_and_no_formulas() {
    let (sandbox, _simulator) = Sandbox::with_pumps(1);
    let sql = "SELECT '=1+1', 2.5D, true, TIMESTAMP '2025-01-01 12:00:00', 9007199254740993, NULL, '007', \
        TIMESTAMP '2025-01-02 12:00:00' - TIMESTAMP '2025-01-01 00:00:00', INTERVAL 1 MONTH";
    sandbox.run_cli(&["query", "--timezone", "Europe/Oslo", "-o", "out.xlsx", sql]).assert_success();
    let mut workbook = zip::ZipArchive::new(File::open(sandbox.get_path("out.xlsx")).unwrap()).unwrap();
    let mut sheet = String::new();
    workbook.by_name("xl/worksheets/sheet1.xml").unwrap().read_to_string(&mut sheet).unwrap();
    for cell in [
        r#"<c r="A2" t="inlineStr"><is><t>=1+1</t>"#,
        r#"<c r="B2"><v>2.5</v>"#,
        r#"<c r="C2" t="b"><v>1</v>"#,
        r#"<c r="D2" s="2"><v>45658.5</v>"#,
        r#"<c r="E2" t="inlineStr"><is><t>9007199254740993</t>"#,
        r#"<c r="G2" t="inlineStr"><is><t>007</t>"#,
        r#"<c r="H2" s="3"><v>1.5</v>"#,
        r#"<c r="I2" t="inlineStr">"#,
    ] {
        assert!(sheet.contains(cell), "{cell} in {sheet}");
    }
    assert!(!sheet.contains("<f>") && !sheet.contains("F2"));
}

#[test]
fn casts_to_text_use_the_postgres_text_form() {
    let (sandbox, _simulator) = Sandbox::with_pumps(1);
    let sql = "SELECT 1e7::real::text AS a, (interval '-1 mon' + interval '2 days')::text AS b";
    let output = sandbox.run_cli(&["query", "--dialect", "postgres", "--format", "csv", sql]);
    assert_eq!(output.assert_success(), "a,b\n1e+07,-1 mons +2 days\n");
}

#[test]
fn xlsx_rejects_results_beyond_excel_limits() {
    let (sandbox, _simulator) = Sandbox::with_pumps(1);
    let write = |sql| sandbox.run_cli(&["query", "-o", "out.xlsx", sql]);
    write("SELECT repeat('x', 32768) AS long")
        .assert_failure(1, "row 1, column long: an Excel cell holds at most");
    write("SELECT CAST(NULL AS INT) FROM range(1024) a, range(1024) b")
        .assert_failure(1, "at most 1048575 rows");
    assert_eq!(sandbox.list_files(), ["config.toml"]);
}

#[test]
fn max_staleness_option_lets_a_new_process_read_a_cached_table_unchecked() {
    let (sandbox, simulator) = Sandbox::with_pumps(3);
    sandbox.run_cli(&["query", "CACHE TABLE Pump"]).assert_success();
    for (max_staleness, sync_requests) in [("1h", 0), ("0", 1)] {
        simulator.reset_history();
        let arguments =
            ["query", "--max-staleness", max_staleness, "--format", "csv", "SELECT sum(flow) AS n FROM Pump"];
        assert_eq!(sandbox.run_cli(&arguments).assert_success(), "n\n3\n");
        let counters = simulator.get_counters();
        assert_eq!((counters.sync_requests, counters.count_data_requests()), (sync_requests, 0));
    }
}

#[test]
fn stats_go_to_standard_error() {
    let (sandbox, simulator) = Sandbox::with_pumps(500);
    let output =
        sandbox.run_cli(&["query", "--stats", "--format", "csv", "SELECT flow FROM Pump WHERE flow = 7"]);
    assert_eq!(output.assert_success(), "flow\n7\n");
    assert!(
        output.stderr.starts_with("1 request, 1 row fetched, ") && output.stderr.ends_with(" s\n"),
        "{output:?}"
    );
    assert_eq!(simulator.get_counters().rows, 1);
    assert_eq!(sandbox.list_files(), ["config.toml"]);
}
