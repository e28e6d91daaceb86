//! `COPY ... TO STDOUT`.

use crate::harness::*;
use crate::wire_client::*;

#[tokio::test]
async fn text_and_csv_escape_their_values() {
    let harness = Harness::start_default().await;
    let mut wire = WireClient::connect_admin(&harness).await;
    let query = r#"(SELECT 1 AS n, E'a\tb\\c\n' AS "x,y", 'say "hi"' AS q, '' AS e, NULL AS z)"#;
    for (options, expected) in [
        ("", "1\ta\\tb\\\\c\\n\tsay \"hi\"\t\t\\N\n"),
        ("(DELIMITER ' ', NULL '-')", "1 a\\tb\\\\c\\n say\\ \"hi\"  -\n"),
        ("WITH CSV HEADER", "n,\"x,y\",q,e,z\n1,\"a\tb\\c\n\",\"say \"\"hi\"\"\",\"\",\n"),
        (
            "(FORMAT csv, HEADER false, ESCAPE '\\', FORCE_QUOTE (n))",
            "\"1\",\"a\tb\\\\c\n\",\"say \\\"hi\\\"\",\"\",\n",
        ),
    ] {
        let response = wire.run_query(&format!("COPY {query} TO STDOUT {options}")).await;
        assert_eq!(String::from_utf8(response.copy_data.concat()).unwrap(), expected, "{options}");
        assert_eq!(response.tags, ["COPY 1"]);
    }
}

#[tokio::test]
async fn binary_has_one_message_for_each_row_and_the_header_in_the_first() {
    let harness = Harness::start_default().await;
    let mut wire = WireClient::connect_admin(&harness).await;
    let header = b"PGCOPY\n\xff\r\n\0\0\0\0\0\0\0\0\0".to_vec();
    let encode_row = |stage: i64| [&b"\0\x01\0\0\0\x08"[..], &stage.to_be_bytes()].concat();
    let copy = |bound| {
        format!("COPY (SELECT stage FROM Pump WHERE stage < {bound} ORDER BY 1) TO STDOUT (FORMAT binary)")
    };
    let response = wire.run_query(&copy(2)).await;
    assert_eq!(response.copy_data, [[header.clone(), encode_row(0)].concat(), encode_row(1), vec![0xff; 2]]);
    assert_eq!((response.kinds.as_str(), harness.simulator.get_counters().rows), ("HdddcC", 2));
    assert_eq!(wire.run_query(&copy(0)).await.copy_data, [[header, vec![0xff; 2]].concat()]);
}

#[tokio::test]
async fn a_table_is_copied_with_the_privileges_of_a_query() {
    let harness = Harness::start_default().await;
    let mut wire = WireClient::connect_admin(&harness).await;
    let response = wire.run_query("COPY plant_plant_1.Site (external_id, name) TO STDOUT").await;
    assert!(response.copy_data.contains(&b"s3\tsite 3\n".to_vec()));
    assert_eq!(response.tags, ["COPY 30"]);
    let client = harness.connect_new_user("ada", &["USAGE ON CATALOG main"]).await;
    for (sql, expected) in [
        ("COPY plant_plant_1.Site TO STDOUT", "42501"),
        ("COPY Site FROM STDIN", "25006"),
        ("COPY Site TO PROGRAM 'cat'", "25006"),
        ("COPY Site TO STDOUT (FORMAT parquet)", "22023"),
        ("COPY Site TO STDOUT (DELIMITER '||')", "22023"),
        ("COPY Site TO STDOUT (FORMAT binary, HEADER)", "22023"),
        ("COPY (SELECT 1 AS a) TO STDOUT (FORMAT csv, FORCE_QUOTE (b))", "42703"),
    ] {
        assert_eq!(get_sqlstate(client.batch_execute(sql).await), expected, "{sql}");
    }
}

#[tokio::test]
async fn copy_reads_only_as_fast_as_its_client() {
    let harness = Harness::start_default().await;
    let mut wire = WireClient::connect_admin(&harness).await;
    wire.send_messages(&[encode_query(&format!("COPY ({ALL_POINTS}) TO STDOUT (FORMAT binary)"))]).await;
    assert_eq!(wire.read_message().await.unwrap().0, b'H');
    assert!(harness.wait_for_stable_datapoint_count().await < POINTS as u64 / 4);
}
