use std::time::{Duration, UNIX_EPOCH};

use tokio_postgres::types::Type;

use crate::harness::*;
use crate::wire_client::*;

#[tokio::test]
async fn a_simple_query_runs_its_statements_until_one_fails() {
    let harness = Harness::start_default().await;
    let mut wire = WireClient::connect_admin(&harness).await;
    let response = wire.run_query("SELECT 1; SET pushdown = off; SELECT nothing; SELECT 2").await;
    assert_eq!((response.kinds.as_str(), response.status), ("TDCCE", Some('I')));
    assert_eq!(response.tags, ["SELECT 1", "SET"]);
    assert_eq!(response.sqlstates, ["42703"]);
    for empty in ["", " ; ", "-- ping"] {
        assert_eq!(wire.run_query(empty).await.kinds, "I");
        assert_eq!(
            wire.round_trip(&[
                encode_parse("", empty, &[]),
                encode_bind("", "", &[], 0),
                encode_execute("", 0),
                encode_sync()
            ])
            .await
            .kinds,
            "12I"
        );
    }
}

#[tokio::test]
async fn after_an_error_messages_are_skipped_up_to_sync() {
    let harness = Harness::start_default().await;
    let mut wire = WireClient::connect_admin(&harness).await;
    let run = |sql| {
        [
            encode_parse("", sql, &[]),
            encode_bind("", "", &[], 0),
            encode_describe('P', ""),
            encode_execute("", 0),
        ]
        .concat()
    };
    let response = wire
        .round_trip(&[run("SELECT 1"), run("SELECT * FROM nothing"), run("SELECT 3"), encode_sync()])
        .await;
    assert_eq!((response.kinds.as_str(), &response.sqlstates[..]), ("12TDC12E", &["42P01".to_owned()][..]));
    assert_eq!(wire.round_trip(&[run("SET pushdown = on"), encode_sync()]).await.kinds, "12nC");
}

#[tokio::test]
async fn parameters_get_their_types_from_the_statement() {
    let harness = Harness::start_default().await;
    let client = harness.connect_admin().await;
    let sql = "SELECT external_id, flow, active, serviced, tags FROM Pump \
               WHERE stage = $1 AND name = $2 AND serviced >= $3 AND flow < $4 LIMIT $5";
    let statement = client.prepare(sql).await.unwrap();
    assert_eq!(statement.params(), [Type::INT8, Type::TEXT, Type::TIMESTAMPTZ, Type::FLOAT8, Type::INT8]);
    assert_eq!(harness.take_request_counts(), [0, 0, 0]);

    let serviced = UNIX_EPOCH + Duration::from_millis(NEW_YEAR_MS as u64 + 7 * 3_600_000);
    let row = client.query_one(&statement, &[&7i64, &"kind 1", &serviced, &4.0, &5i64]).await.unwrap();
    assert_eq!((row.get(0), row.get(1), row.get(2), row.get(3)), ("p7", 3.5, false, serviced));
    assert_eq!(row.get::<_, Vec<&str>>(4), ["x", "y z"]);
    assert_eq!(harness.simulator.get_counters().rows, 1, "the parameters reach CDF as a filter");

    let quoted = client.query(&statement, &[&7i64, &"x' OR 'a' = 'a", &serviced, &4.0, &5i64]).await.unwrap();
    assert!(quoted.is_empty());
}

#[tokio::test]
async fn a_portal_resumes_across_syncs_until_its_transaction_ends() {
    let harness = Harness::start_default().await;
    let mut wire = WireClient::connect_admin(&harness).await;
    assert_eq!(wire.run_query("BEGIN READ ONLY").await.status, Some('T'));
    let open = [
        encode_parse("s", "SELECT stage FROM Pump WHERE stage < 5 ORDER BY 1", &[]),
        encode_bind("p", "s", &[], 1),
    ]
    .concat();
    assert_eq!(wire.round_trip(&[open, encode_execute("p", 2), encode_sync()]).await.kinds, "12DDs");
    let response = wire.round_trip(&[encode_execute("p", 2), encode_execute("p", 2), encode_sync()]).await;
    assert_eq!(response.kinds, "DDsDC");
    assert_eq!(response.rows.concat(), [2i64, 3, 4].map(|stage| Some(stage.to_be_bytes().to_vec())));
    assert_eq!(wire.run_query("COMMIT").await.status, Some('I'));
    assert_eq!(wire.round_trip(&[encode_execute("p", 2), encode_sync()]).await.sqlstates, ["34000"]);
}

#[tokio::test]
async fn cursors_move_forward_and_can_be_held() {
    let harness = Harness::start_default().await;
    let client = harness.connect_admin().await;
    let query = "CURSOR WITH HOLD FOR\n  SELECT stage, 'å' FROM Pump WHERE stage < 6 ORDER BY 1";
    client
        .batch_execute(&format!("BEGIN; DECLARE \"Ø\" {query}; DECLARE brief CURSOR FOR SELECT 1"))
        .await
        .unwrap();
    assert_eq!(query_rows(&client, "FETCH 2 FROM \"Ø\"; MOVE 2 IN \"Ø\"; COMMIT").await, ["0|å", "1|å"]);
    assert_eq!(client.query_one("FETCH NEXT FROM \"Ø\"", &[]).await.unwrap().get::<_, i64>(0), 4);
    assert_eq!(query_rows(&client, "FETCH ALL \"Ø\"; FETCH ALL \"Ø\"").await, ["5|å"]);
    for (sql, expected) in [
        ("FETCH brief", "34000"),
        ("FETCH BACKWARD 1 FROM \"Ø\"", "0A000"),
        ("DECLARE c CURSOR FOR SELECT 1", "25P01"),
        ("DECLARE \"Ø\" CURSOR WITH HOLD FOR SELECT 1", "42P03"),
        ("DECLARE c CURSOR WITH HOLD FOR DROP USER admin", "42601"),
        ("CLOSE \"Ø\"; FETCH \"Ø\"", "34000"),
    ] {
        assert_eq!(get_sqlstate(client.batch_execute(sql).await), expected, "{sql}");
    }
}

#[tokio::test]
async fn failed_transaction_accepts_only_commit_or_rollback() {
    let harness = Harness::start_default().await;
    let mut wire = WireClient::connect_admin(&harness).await;
    let response = wire.run_query("BEGIN READ ONLY; CREATE SCHEMA reports").await;
    assert_eq!((&response.sqlstates[..], response.status), (&["25006".to_owned()][..], Some('E')));
    assert_eq!(wire.run_query("SELECT 1").await.sqlstates, ["25P02"]);
    let response = wire.run_query("COMMIT").await;
    assert_eq!((&response.tags[..], response.status), (&["ROLLBACK".to_owned()][..], Some('I')));
    assert_eq!(wire.run_query("CREATE SCHEMA reports").await.tags, ["CREATE SCHEMA"]);
    assert_eq!(
        wire.run_query("BEGIN ISOLATION LEVEL REPEATABLE READ").await.kinds,
        "NC",
        "a warning: no snapshots"
    );
}

#[tokio::test]
async fn settings_follow_their_transaction() {
    let harness = Harness::start_default().await;
    let client = harness.connect_admin().await;
    let show = "SHOW timezone; SHOW flat_types";
    let change = "BEGIN; SET TIME ZONE 'Europe/Oslo'; SET LOCAL flat_types = on";
    assert_eq!(query_rows(&client, &format!("{change}; {show}")).await, ["Europe/Oslo", "on"]);
    assert_eq!(query_rows(&client, &format!("ROLLBACK; {show}")).await, ["UTC", "off"]);
    assert_eq!(query_rows(&client, &format!("{change}; COMMIT; {show}")).await, ["Europe/Oslo", "off"]);
}

#[tokio::test]
async fn set_config_takes_effect_only_on_execution() {
    let harness = Harness::start_default().await;
    let client = harness.connect_admin().await;
    let statement = client.prepare("SELECT set_config('TimeZone', $1, false)").await.unwrap();
    client.prepare("SELECT set_config('TimeZone', 'Asia/Tokyo', false)").await.unwrap();
    assert_eq!(query_rows(&client, "SELECT 1; SHOW timezone").await, ["1", "UTC"]);
    assert_eq!(get_sqlstate(client.query(&statement, &[&"Mars/Olympus"]).await), "22023");
    client.query(&statement, &[&"Europe/Oslo"]).await.unwrap();
    let local = "BEGIN; SELECT set_config('timezone', 'UTC', true); SHOW timezone; COMMIT; SHOW timezone";
    assert_eq!(query_rows(&client, local).await, ["UTC", "UTC", "Europe/Oslo"]);
}

#[tokio::test]
async fn settings_are_per_connection_and_reset_to_startup_values() {
    let harness = Harness::start_default().await;
    let options = "-c TimeZone=GMT-01:00 --search-path=plant_plant_1";
    let first = connect_client(harness.build_config().application_name("Mashup Engine").options(options))
        .await
        .unwrap();
    let second = harness.connect_admin().await;
    let show = "SHOW timezone; SHOW flat_types; SHOW search_path; SHOW dialect";
    let at_start = ["+01:00", "on", "plant_plant_1, cdf_models", "postgres"];
    assert_eq!(query_rows(&first, show).await, at_start);
    for reset in ["DISCARD ALL", "RESET ALL"] {
        let change =
            "SET timezone = 'Asia/Tokyo'; SET flat_types TO off; SET search_path = public; SET my.own = 1";
        first.batch_execute(change).await.unwrap();
        assert_eq!(query_rows(&first, "SELECT current_setting('my.own')").await, ["1"]);
        assert_eq!(query_rows(&second, show).await, ["UTC", "off", "cdf_models", "postgres"]);
        let after = query_rows(
            &first,
            &format!("SET dialect = databricks; {reset}; SELECT \"a\" FROM (SELECT 7 a) t"),
        )
        .await;
        assert_eq!(after, ["7"]);
        assert_eq!(query_rows(&first, show).await, at_start);
    }
}

#[tokio::test]
async fn a_changed_time_zone_is_reported_and_used_both_ways() {
    let harness = Harness::start_default().await;
    let mut wire = WireClient::connect_admin(&harness).await;
    let response = wire.run_query("SET TIME ZONE 'Europe/Oslo'").await;
    assert_eq!(response.settings, [("TimeZone".to_owned(), "Europe/Oslo".to_owned())]);
    let statement = encode_parse("", "SELECT stage, serviced FROM Pump WHERE serviced = $1", &[]);
    let response = wire
        .round_trip(&[
            statement,
            encode_bind("", "", &[b"2025-01-01 03:00:00.0"], 0),
            encode_execute("", 0),
            encode_sync(),
        ])
        .await;
    assert_eq!(response.rows, [[Some(b"2".to_vec()), Some(b"2025-01-01 03:00:00+01".to_vec())]]);
}

#[tokio::test]
async fn unsupported_settings_are_rejected() {
    let harness = Harness::start_default().await;
    let client = harness.connect_admin().await;
    for (sql, expected) in [
        ("SET client_encoding = 'LATIN1'", "22023"),
        ("SET DateStyle = 'German'", "22023"),
        ("SET TIME ZONE 'Mars/Olympus'", "22023"),
        ("SET server_version = '9'", "55P02"),
        ("SET no_such_setting = 1", "42704"),
        ("SHOW no_such_setting", "42704"),
        ("SET ROLE admin", "0A000"),
    ] {
        assert_eq!(get_sqlstate(client.batch_execute(sql).await), expected, "{sql}");
    }
}

#[tokio::test]
async fn prepared_statement_rejects_changed_result_types() {
    let harness = Harness::start_default().await;
    let client = harness.connect_admin().await;
    let statement = client.prepare("SELECT tags FROM Pump LIMIT 1").await.unwrap();
    client.batch_execute("SET flat_types = on").await.unwrap();
    assert_eq!(get_sqlstate(client.query(&statement, &[]).await), "0A000");
}

#[tokio::test]
async fn a_catalog_is_a_database() {
    let harness = Harness::start_default().await;
    assert_eq!(get_sqlstate(connect_client(harness.build_config().dbname("elsewhere")).await), "3D000");
    let named_for_user = connect_client(harness.build_config().dbname("admin")).await.unwrap();
    assert_eq!(query_rows(&named_for_user, "SELECT current_database()").await, ["main"]);
}

#[tokio::test]
async fn a_newer_protocol_is_negotiated_down() {
    let harness = Harness::start_default().await;
    let mut wire = WireClient::connect_unauthenticated(&harness).await;
    wire.send_messages(&[encode_startup(0x0003_0002, "user\0admin\0_pq_.new\0on\0")]).await;
    assert_eq!(wire.read_message().await.unwrap(), (b'v', b"\0\x03\0\0\0\0\0\x01_pq_.new\0".to_vec()));
    assert_eq!(wire.read_message().await.unwrap(), (b'R', b"\0\0\0\x0aSCRAM-SHA-256\0\0".to_vec()));
}
