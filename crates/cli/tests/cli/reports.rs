//! Parameters, workbooks with several sheets, and formulas in CSV files.

use std::fs::File;
use std::io::Read;

use crate::harness::Sandbox;

const FORMULA_QUERY: &str =
    "SELECT '=A1' AS `+name`, '-21-PA' AS a, '@x,y' AS b, '\\t=1' AS c, 'a=b' AS text, -1 AS n, -0.5D AS x";

#[test]
fn formulas_are_escaped_only_in_csv_files() {
    let (sandbox, _simulator) = Sandbox::with_pumps(1);
    let output = sandbox.run_cli(&["query", "-o", "out.csv", FORMULA_QUERY]);
    assert_eq!(
        sandbox.read_file("out.csv"),
        "'+name,a,b,c,text,n,x\n'=A1,'-21-PA,\"'@x,y\",'\t=1,a=b,-1,-0.5\n"
    );
    assert!(
        output.stderr.contains("5 strings") && output.stderr.contains("--no-escape-formulas"),
        "{output:?}"
    );

    let exact = "+name,a,b,c,text,n,x\n=A1,-21-PA,\"@x,y\",\t=1,a=b,-1,-0.5\n";
    assert_eq!(
        sandbox.run_cli(&["query", "-o", "out.csv", "--no-escape-formulas", FORMULA_QUERY]).stderr,
        ""
    );
    assert_eq!(sandbox.read_file("out.csv"), exact);
    assert_eq!(sandbox.run_cli(&["query", "--format", "csv", FORMULA_QUERY]).assert_success(), exact);
    assert_eq!(sandbox.run_cli(&["query", "-o", "out.csv", "SELECT -1 AS n"]).stderr, "");
}

#[test]
fn parameters_are_bound_in_every_statement() {
    let (sandbox, _simulator) = Sandbox::with_pumps(5);
    let sql = "CREATE TEMP TABLE t AS SELECT flow FROM Pump WHERE flow IN (:flow);
               SELECT flow, :text AS text FROM t WHERE flow > :minimum ORDER BY 1 LIMIT :row_count";
    for dialect in ["databricks", "postgres"] {
        let mut arguments = vec!["query", "--format", "csv", "--dialect", dialect, sql];
        for parameter in ["flow=0", "flow=3", "flow=4", "minimum=0", "row_count=1", "text=007'; --="] {
            arguments.extend(["--param", parameter]);
        }
        assert_eq!(sandbox.run_cli(&arguments).assert_success(), "flow,text\n3,007'; --=\n");
    }
    sandbox.run_cli(&["query", "SELECT :absent"]).assert_failure(1, ":absent has no value");
    sandbox.run_cli(&["query", "--param", "flow", "SELECT 1"]).assert_failure(2, "NAME=VALUE");
    sandbox.run_cli(&["query", "--param", "1=a", "SELECT 1"]).assert_failure(2, "digit");
}

#[test]
fn xlsx_has_a_sheet_for_each_result() {
    let (sandbox, _simulator) = Sandbox::with_pumps(1);
    sandbox
        .run_cli(&["query", "-o", "out.xlsx", "SELECT 'one'; SET cache = off; SELECT 'two'"])
        .assert_success();
    let mut workbook = zip::ZipArchive::new(File::open(sandbox.get_path("out.xlsx")).unwrap()).unwrap();
    for (number, expected_cell) in [(1, "<t>one</t>"), (2, "<t>two</t>")] {
        let mut sheet = String::new();
        workbook
            .by_name(&format!("xl/worksheets/sheet{number}.xml"))
            .unwrap()
            .read_to_string(&mut sheet)
            .unwrap();
        assert!(sheet.contains(expected_cell), "{sheet}");
    }
    assert!(workbook.by_name("xl/worksheets/sheet3.xml").is_err());
}

#[test]
fn a_local_file_needs_no_connection() {
    let sandbox = Sandbox::new();
    sandbox.write_file("tags.csv", "Tag list\n\ntag\n007\n008\n");
    let sql = "CREATE TEMP TABLE t AS SELECT * FROM read_files(:path); SELECT * FROM t";
    let output = sandbox.run_cli(&["query", "--format", "csv", "--param", "path=tags.csv", sql]);
    assert_eq!(output.assert_success(), "tag\n007\n008\n");
    assert!(output.stderr.contains("tags.csv, line 3 is the header"), "{output:?}");
}

#[test]
fn rows_of_units_and_totals_are_kept_with_a_notice() {
    let sandbox = Sandbox::new();
    sandbox.write_file("flows.csv", "tag,flow\n,m3/h\na,1\nb,2\nTotal,3\n");
    let output = sandbox.run_cli(&["query", "--format", "csv", "SELECT count(*) AS n FROM 'flows.csv'"]);
    assert_eq!(output.assert_success(), "n\n4\n");
    sandbox.write_file("keys.csv", "1001\n1002\n");
    assert!(sandbox.run_cli(&["query", "FROM 'keys.csv'"]).stderr.contains("header => false"));
    for expected_notice in ["line 2, column flow: 'm3/h' is not a number", "line 5 begins with 'Total'"] {
        assert!(output.stderr.contains(expected_notice), "{output:?}");
    }
}
