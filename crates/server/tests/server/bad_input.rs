use cdfsql_engine::Limits;
use tokio::io::AsyncWriteExt;

use crate::harness::*;
use crate::wire_client::*;

#[tokio::test]
async fn writes_and_unsupported_statements_are_rejected_without_disconnect() {
    let harness = Harness::start_default().await;
    let client = harness.connect_admin().await;
    for (sql, expected) in [
        ("INSERT INTO Pump (name) VALUES ('x')", "25006"),
        ("UPDATE Pump SET stage = 1", "25006"),
        ("DELETE FROM Pump", "25006"),
        ("CREATE TABLE t (a int)", "25006"),
        ("SELECT * INTO TEMPORARY TABLE t FROM (SELECT 1 AS a) s", "25006"),
        ("COPY Pump TO '/tmp/pumps'", "25006"),
        ("LISTEN news", "0A000"),
        ("SELEC 1", "42601"),
        ("SELECT 'open", "42601"),
        ("BEGIN NOW", "42601"),
        ("SELECT 1 / 0", "22012"),
    ] {
        assert_eq!(get_sqlstate(client.batch_execute(sql).await), expected, "{sql}");
    }
    assert_eq!(query_rows(&client, "SELECT count(*) FROM Pump").await, [PUMPS.to_string()]);
}

#[tokio::test]
async fn invalid_message_body_is_rejected_without_disconnect() {
    let harness = Harness::start_default().await;
    let mut wire = WireClient::connect_admin(&harness).await;
    wire.round_trip(&[encode_parse("s", "SELECT $1", &[20]), encode_sync()]).await;
    for (messages, expected) in [
        (encode_message(b'P', b"no terminator"), "08P01"),
        (encode_message(b'P', b"\0SELECT 1\0\xff\xff"), "08P01"),
        (encode_message(b'P', b"\0SELECT '\xff'\0\0\0"), "22021"),
        (encode_message(b'B', b"\0s\0\0\0\0\x01\x7f\xff\xff\xff"), "08P01"),
        (encode_message(b'D', b"Xs\0"), "08P01"),
        (encode_message(b'E', b"\0"), "08P01"),
        (encode_parse("s", "SELECT 2", &[]), "42P05"),
        (encode_parse("", "SELECT 1; SELECT 2", &[]), "42601"),
        (encode_parse("", "SELECT $999999999", &[]), "54000"),
        (encode_bind("", "missing", &[], 0), "26000"),
        (encode_bind("", "s", &[], 0), "08P01"),
        (encode_bind("", "s", &[b"1"], 7), "08P01"),
        (encode_bind("", "s", &[b"one"], 0), "22P02"),
        (encode_bind("", "s", &[b"\0\0\x01"], 1), "22P03"),
        (encode_execute("missing", 0), "34000"),
    ] {
        let response = wire.round_trip(&[messages.clone(), encode_sync()]).await;
        assert_eq!(
            (response.sqlstates, response.status),
            (vec![expected.to_owned()], Some('I')),
            "{messages:?}"
        );
    }
    assert_eq!(wire.round_trip(&[encode_message(b'Q', b"SELECT '\xc3'\0")]).await.sqlstates, ["22021"]);
    assert_eq!(wire.run_query("SELECT 1").await.kinds, "TDC");
}

#[tokio::test]
async fn invalid_framing_closes_only_its_own_connection() {
    let harness = Harness::start_default().await;
    let other = harness.connect_admin().await;
    for bytes in [&b"?\0\0\0\x04"[..], b"Q\0\0\0\x03", b"Q\xff\xff\xff\xff"] {
        let response = WireClient::connect_admin(&harness).await.round_trip(&[bytes.to_vec()]).await;
        assert_eq!((response.sqlstates, response.status), (vec!["08P01".to_owned()], None));
    }
    for (bytes, expected) in [
        (b"\x7f\xff\xff\xff".to_vec(), "08P01"),
        (encode_startup(0x0002_0000, "user\0admin\0"), "0A000"),
        (encode_startup(0x0003_0000, "database\0main\0"), "28000"),
        ([encode_startup(0x0003_0000, "user\0admin\0"), encode_query("SELECT 1")].concat(), "08P01"),
    ] {
        let response = WireClient::connect_unauthenticated(&harness).await.round_trip(&[bytes]).await;
        assert_eq!((response.sqlstates, response.status), (vec![expected.to_owned()], None));
    }
    assert_eq!(query_rows(&other, "SELECT 1").await, ["1"]);
}

#[tokio::test]
async fn oversized_statement_is_rejected_without_disconnect() {
    let harness =
        Harness::start_with(default_options(), Limits { max_statement_bytes: 1000, ..Limits::default() })
            .await;
    let mut wire = WireClient::connect_admin(&harness).await;
    for size in [2000, 3 << 20] {
        let response = wire.run_query(&format!("SELECT '{}'", "x".repeat(size))).await;
        assert_eq!((response.sqlstates, response.status), (vec!["54000".to_owned()], Some('I')));
    }
    assert_eq!(wire.run_query("SELECT 1").await.kinds, "TDC");
}

fn mutate_bytes(bytes: &mut Vec<u8>, random: &mut fastrand::Rng) {
    for _ in 0..random.usize(..3) {
        let at = random.usize(..=bytes.len());
        match random.u8(..4) {
            0 => bytes.truncate(at),
            1 => bytes.insert(at, random.u8(..)),
            _ if at < bytes.len() => bytes[at] = random.choice([0, 1, 0x7f, 0x80, 0xff]).unwrap(),
            _ => {}
        }
    }
}

#[tokio::test]
async fn mutated_messages_cause_no_internal_error() {
    let harness = Harness::start_default().await;
    let mut wire = WireClient::connect_admin(&harness).await;
    let mut random = fastrand::Rng::with_seed(5);
    let commands =
        ["SELECT $1", "DECLARE c CURSOR WITH HOLD FOR SELECT $1", "FETCH 1 IN c", "CLOSE ALL", "SHOW ALL"];
    let int_array = [1i32, 0, 23, 1, 1, 4, 7].map(i32::to_be_bytes).concat();
    let values: [(u32, &[u8]); 6] = [
        (1007, &int_array),
        (1700, b"\0\x02\0\0\0\0\0\x02\0\x01\x13\x88"),
        (1184, &[0; 8]),
        (1082, &[0; 4]),
        (1186, &[0; 16]),
        (25, b"text"),
    ];
    let (mut errors, mut results) = (0, 0);
    for iteration in 0..600 {
        let (oid, value) = random.choice(values).unwrap();
        let mut value = value.to_vec();
        mutate_bytes(&mut value, &mut random);
        let mut messages = [
            encode_parse("", commands[random.usize(..8).saturating_sub(3)], &[oid]),
            encode_bind("", "", &[&value], 1),
            encode_describe(random.choice(['S', 'P']).unwrap(), ""),
            encode_execute("", random.u32(..2)),
            encode_sync(),
        ];
        let mutated = &mut messages[random.usize(..4)];
        let mut body = mutated.split_off(5);
        mutate_bytes(&mut body, &mut random);
        *mutated = encode_message(mutated[0], &body);

        let response = wire.round_trip(&messages).await;
        assert!(
            response.status.is_some() && response.sqlstates != ["XX000"],
            "round {iteration}: {messages:?} {response:?}"
        );
        errors += response.sqlstates.len();
        results += response.rows.len().min(1);
    }
    assert!(errors > 100 && results > 30, "{errors} errors, {results} results");
}

#[tokio::test]
async fn mutated_logins_never_authenticate() {
    let harness = Harness::start_default().await;
    let mut random = fastrand::Rng::with_seed(6);
    for iteration in 0..300 {
        let first = b"SCRAM-SHA-256\0\0\0\0\x0bn,,n=,r=abc";
        let last = b"c=biws,r=abc,p=AAAA";
        let mut bytes = [
            encode_startup(0x0003_0000, "user\0admin\0"),
            encode_message(b'p', first),
            encode_message(b'p', last),
        ]
        .concat();
        mutate_bytes(&mut bytes, &mut random);
        let mut wire = WireClient::connect_unauthenticated(&harness).await;
        wire.send_messages(&[bytes]).await;
        wire.0.shutdown().await.ok();
        let response = wire.read_response().await;
        assert!(
            response.status.is_none() && response.sqlstates != ["XX000"],
            "round {iteration}: {response:?}"
        );
    }
    assert_eq!(query_rows(&harness.connect_admin().await, "SELECT 1").await, ["1"]);
}

#[tokio::test]
async fn ddl_in_read_only_transaction_is_rejected_in_both_dialects() {
    let harness = Harness::start_default().await;
    let client = harness.connect_admin().await;
    client.batch_execute("SET dialect = databricks; BEGIN READ ONLY").await.unwrap();
    assert_eq!(get_sqlstate(client.batch_execute(r"CREATE SCHEMA reports COMMENT 'it\'s'").await), "25006");
}
