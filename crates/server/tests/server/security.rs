use std::sync::Arc;
use std::time::{Duration, Instant};

use cdfsql_engine::Limits;
use cdfsql_server::{Error, ServerOptions, Tls, start_server};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use tokio::io::AsyncReadExt;
use tokio_postgres::NoTls;
use tokio_postgres::config::SslMode;

use crate::harness::*;
use crate::wire_client::*;

const TLS_REQUEST: [u8; 8] = [0, 0, 0, 8, 4, 0xd2, 0x16, 0x2f];

#[test]
fn default_options_use_loopback_and_no_temporary_login() {
    let options = ServerOptions::default();
    assert_eq!(
        (options.listen.as_str(), options.status_listen, options.temporary_login),
        ("127.0.0.1:5432", None, None)
    );
}

#[tokio::test]
async fn non_loopback_address_requires_tls() {
    let harness = Harness::start_default().await;
    for listen in ["0.0.0.0:0", "[::]:0"] {
        let result = start_server(
            harness.engine.clone(),
            ServerOptions { listen: listen.into(), ..default_options() },
        )
        .await;
        assert!(matches!(result, Err(Error::TlsRequired(_))), "{listen}");
    }
}

#[tokio::test]
async fn invalid_certificate_fails_startup() {
    let harness = Harness::start_default().await;
    let file = |name: &str, text: String| {
        let path = harness.home_directory.path().join(name);
        std::fs::write(&path, text).unwrap();
        path
    };
    let [own, other] = [(); 2].map(|()| rcgen::generate_simple_self_signed(["localhost".into()]).unwrap());
    let (cert, key) = (file("cert.pem", own.cert.pem()), file("key.pem", own.signing_key.serialize_pem()));
    let other_key = file("other.pem", other.signing_key.serialize_pem());
    let start_with = async |cert: &std::path::Path, key: &std::path::Path| {
        let tls = Some(Tls::Files { cert: cert.into(), key: key.into() });
        start_server(harness.engine.clone(), ServerOptions { tls, ..default_options() })
            .await
            .err()
            .map(|error| error.to_string())
    };
    assert_eq!(start_with(&cert, &key).await, None);
    assert!(start_with(&cert.with_extension("missing"), &key).await.unwrap().contains("cert.missing"));
    assert!(start_with(&key, &key).await.unwrap().contains("holds no unencrypted certificate"));
    assert!(start_with(&cert, &cert).await.unwrap().contains("holds no unencrypted key"));
    assert!(start_with(&cert, &other_key).await.unwrap().contains("not a usable pair"));
}

#[tokio::test]
async fn non_loopback_address_accepts_tls_1_2_and_rejects_plaintext() {
    let tls = Some(Tls::SelfSigned { hosts: vec!["localhost".into()] });
    let harness = Harness::start_with(
        ServerOptions { listen: "0.0.0.0:0".into(), tls, ..default_options() },
        Limits::default(),
    )
    .await;
    assert_eq!(get_sqlstate(connect_client(&harness.build_config()).await), "28000");

    let mut roots = rustls::RootCertStore::empty();
    roots
        .add(CertificateDer::from_pem_slice(harness.server.certificate_pem().unwrap().as_bytes()).unwrap())
        .unwrap();
    #[allow(deprecated)]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let config = rustls::ClientConfig::builder_with_provider(provider)
        .with_protocol_versions(&[&rustls::version::TLS12])
        .unwrap()
        .with_root_certificates(roots)
        .with_no_client_auth();
    let mut wire = WireClient::connect_unauthenticated(&harness).await;
    wire.send_messages(&[TLS_REQUEST.to_vec()]).await;
    assert_eq!(wire.0.read_u8().await.unwrap(), b'S');
    let connector = tokio_rustls::TlsConnector::from(Arc::new(config));
    let socket = connector.connect("localhost".try_into().unwrap(), wire.0).await.unwrap();
    let (client, connection) =
        harness.build_config().ssl_mode(SslMode::Disable).connect_raw(socket, NoTls).await.unwrap();
    tokio::spawn(connection);
    assert_eq!(query_rows(&client, "SELECT name FROM Pump").await.len(), PUMPS);
}

#[tokio::test]
async fn wrong_password_and_unknown_user_are_indistinguishable() {
    let harness = Harness::start_default().await;
    harness.connect_new_user("ada", &[]).await;
    for user in ["admin", "ada", "nobody"] {
        let error = connect_client(harness.build_config().user(user).password("a guess")).await.unwrap_err();
        let error = error.as_db_error().unwrap();
        let expected = format!("password authentication failed for user \"{user}\"");
        assert_eq!((error.code().code(), error.message(), error.hint()), ("28P01", expected.as_str(), None));
    }
    harness.wait_for_metric("cdfsql_failed_logins_total 3").await;
    assert_eq!(harness.simulator.list_requests().len(), 0, "logging in asks nothing of CDF");
}

#[tokio::test]
async fn concurrent_failed_logins_are_throttled() {
    let harness = Harness::start_default().await;
    let guess = async || get_sqlstate(connect_client(harness.build_config().password("a guess")).await);
    for _ in 0..3 {
        assert_eq!(guess().await, "28P01");
    }
    let started = Instant::now();
    futures::future::join_all([guess(), guess(), guess()]).await;
    // A lower bound holds however loaded the machine is.
    assert!(started.elapsed() >= Duration::from_millis(750));
    assert_eq!(query_rows(&harness.connect_admin().await, "SELECT 1").await, ["1"]);
}

#[tokio::test]
async fn login_without_users_returns_setup_hint() {
    let harness =
        Harness::start_with(ServerOptions { temporary_login: None, ..default_options() }, Limits::default())
            .await;
    let hint = harness.server.get_setup_hint().unwrap();
    let error = connect_client(&harness.build_config()).await.unwrap_err();
    assert_eq!(error.as_db_error().unwrap().hint(), Some(hint));

    let session = harness.engine.create_session(cdfsql_engine::Identity::Administrator).unwrap();
    let sql = hint.split('"').nth(1).unwrap().replace("...", "a good password");
    for statement in session.parse_statements(&sql).unwrap() {
        session.execute_statement(&statement, cdfsql_engine::Parameters::new()).await.unwrap();
    }
    let client =
        connect_client(harness.build_config().user("analyst").password("a good password")).await.unwrap();
    assert_eq!(query_rows(&client, "SELECT count(*) FROM Site").await, ["30"]);
    assert_eq!(harness.server.get_setup_hint(), None);
}

#[tokio::test]
async fn a_user_has_only_their_grants() {
    let harness = Harness::start_default().await;
    let grants =
        ["USAGE ON CATALOG main", "USAGE ON SCHEMA plant_plant_1", "SELECT ON TABLE plant_plant_1.Site"];
    let client = harness.connect_new_user("ada", &grants).await;
    assert_eq!(query_rows(&client, "SELECT count(*) FROM plant_plant_1.Site").await, ["30"]);
    for sql in ["SELECT * FROM plant_plant_1.Pump", "CREATE USER eve PASSWORD 'a good password'"] {
        assert_eq!(get_sqlstate(client.batch_execute(sql).await), "42501", "{sql}");
    }
}

#[tokio::test]
async fn connection_above_limit_is_rejected() {
    let harness =
        Harness::start_with(ServerOptions { max_connections: 1, ..default_options() }, Limits::default())
            .await;
    let _not_logged_in = WireClient::connect_unauthenticated(&harness).await;
    let first = harness.connect_admin().await;
    assert_eq!(get_sqlstate(connect_client(&harness.build_config()).await), "53300");
    drop(first);
    wait_until("a connection permit is free", async || connect_client(&harness.build_config()).await.is_ok())
        .await;
}

#[tokio::test]
async fn statement_above_memory_limit_fails() {
    let harness =
        Harness::start_with(default_options(), Limits { max_memory_bytes: 1 << 20, ..Limits::default() })
            .await;
    let client = harness.connect_admin().await;
    let sql = "SELECT count(DISTINCT n), string_agg(n::text, ',') FROM generate_series(1, 500000) n";
    assert_eq!(get_sqlstate(client.batch_execute(sql).await), "53200");
    assert_eq!(query_rows(&client, "SELECT 1").await, ["1"]);
}

#[tokio::test]
async fn client_cannot_raise_statement_timeout() {
    let limits = Limits { statement_timeout: Some(Duration::from_millis(200)), ..Limits::default() };
    let harness = Harness::start_with(default_options(), limits).await;
    harness.simulator.update_options(|options| options.costs.request = Duration::from_secs(30));
    let client = harness.connect_admin().await;
    assert_eq!(
        get_sqlstate(client.batch_execute("SET statement_timeout = 0; SELECT * FROM Pump").await),
        "57014"
    );
}

#[tokio::test]
async fn credential_change_closes_connection() {
    let harness = Harness::start_default().await;
    let admin = harness.connect_admin().await;
    for (name, change) in [
        ("a", "ALTER USER a PASSWORD 'another password'"),
        ("b", "DROP USER b; CREATE USER b PASSWORD 'a good password'"),
    ] {
        let user = harness.connect_new_user(name, &[]).await;
        user.batch_execute("SELECT 1").await.unwrap();
        admin.batch_execute(change).await.unwrap();
        assert_eq!(get_sqlstate(user.batch_execute("SELECT 1").await), "28000", "{change}");
    }
}
