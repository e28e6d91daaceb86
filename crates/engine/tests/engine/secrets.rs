//! Connection arguments, and the hosts that a secret may be sent to.

use cdfsql_engine::ErrorKind::*;
use cdfsql_sim::{Credentials, Options, Project, Simulator};

use crate::small_project::{SCOPE, create_fixture, format_secret_arguments};

fn format_count_query(arguments: &str) -> String {
    format!("SELECT count(*) FROM small_boat_udtf({arguments})")
}

#[tokio::test]
async fn implicit_scope_applies_only_to_administrator_statements() {
    let cdf = create_fixture();
    let legacy_query = format_count_query(&format!(
        "{}, base_url => SECRET('{SCOPE}', 'base_url'), name => NULL",
        format_secret_arguments(SCOPE)
    ));
    assert_eq!(cdf.query_rows(&legacy_query).await, ["6"]);
    assert_eq!(cdf.simulator.get_counters().token_requests, 1, "the catalog's client is reused");
    cdf.assert_error(
        &format_count_query(&format_secret_arguments("cdf_other")),
        UnknownObject,
        "secret scope cdf_other does not exist",
    )
    .await;
    cdf.run_sql("CREATE USER ann; GRANT ALL PRIVILEGES ON CATALOG main TO ann").await;
    cdf.as_user("ann").assert_error(&legacy_query, UnknownObject, SCOPE).await;

    let create = format!("CREATE VIEW v (n) AS {legacy_query}");
    cdf.assert_error(&create, UnknownObject, "secret import").await;
    cdf.import_scope(SCOPE, &cdf.simulator);
    assert_eq!(cdf.query_rows(&format!("{create}; SELECT * FROM v")).await, ["6"]);
    cdf.run_sql(&format!("DROP SECRET SCOPE {SCOPE}")).await;
    cdf.assert_error("SELECT * FROM v", UnknownObject, "cannot run").await;
}

#[tokio::test]
async fn a_null_credential_is_an_error_that_names_it() {
    let cdf = create_fixture();
    cdf.assert_error(&format_count_query("client_secret => NULL"), Invalid, "client_secret is NULL").await;
    let one_null = format_secret_arguments(SCOPE)
        .replace(&format!("SECRET('{SCOPE}', 'tenant_id')"), "CAST(NULL AS STRING)");
    cdf.assert_error(&format_count_query(&one_null), Invalid, "tenant_id is NULL").await;
    for arguments in ["NULL, NULL, NULL, NULL, NULL", "base_url => NULL", "base_url => ' '"] {
        assert_eq!(cdf.query_rows(&format_count_query(arguments)).await, ["6"]);
    }
}

#[tokio::test]
async fn literal_credentials_require_administrator() {
    let cdf = create_fixture();
    let Credentials { client_id, client_secret, tenant_id, cluster, project, .. } = Credentials::default();
    let literals = format!("'{client_id}', '{client_secret}', '{tenant_id}', '{cluster}', '{project}'");
    assert_eq!(cdf.query_rows(&format_count_query(&literals)).await, ["6"]);
    assert!(
        !cdf.query_rows(&format!("EXPLAIN {}", format_count_query(&literals)))
            .await
            .concat()
            .contains(&client_secret)
    );
    let error = cdf
        .assert_error(
            &format_count_query(&literals.replace(&client_secret, "not-the-secret")),
            CdfAuthentication,
            "",
        )
        .await;
    assert!(!format!("{error:?}").contains("not-the-secret"));
    cdf.assert_error(
        &format!("CREATE VIEW v AS {}", format_count_query(&literals)),
        Invalid,
        "literal client_secret",
    )
    .await;
    cdf.assert_error(
        &format!("CREATE FUNCTION f(host STRING) RETURN {}", format_count_query("base_url => host")),
        Invalid,
        "base_url must be",
    )
    .await;
    cdf.run_sql("CREATE USER ann; GRANT ALL PRIVILEGES ON CATALOG main TO ann").await;
    for arguments in [&literals, "project => 'other'", &format!("base_url => '{}'", cdf.simulator.base_url())]
    {
        cdf.as_user("ann")
            .assert_error(&format_count_query(arguments), PermissionDenied, "only the administrator")
            .await;
    }
}

#[tokio::test]
async fn secret_is_sent_only_to_hosts_of_its_scope() {
    let cdf = create_fixture();
    let other_simulator = Simulator::start(Project::new(), Options::default()).unwrap();
    cdf.import_scope("ours", &cdf.simulator);
    cdf.import_scope("theirs", &other_simulator);
    let host = format!("base_url => '{}'", other_simulator.base_url());
    for (arguments, kind, expected_text) in [
        (
            format!("{}, {host}", format_secret_arguments("ours")),
            PermissionDenied,
            "a host that it does not name",
        ),
        (
            format!("{}, {host}", format_secret_arguments(SCOPE)),
            PermissionDenied,
            "a host that it does not name",
        ),
        (
            "client_secret => SECRET('ours', 'client_secret'), tenant_id => 'another'".into(),
            PermissionDenied,
            "tenant_id",
        ),
        (
            format!("{}, base_url => SECRET('theirs', 'base_url')", format_secret_arguments("ours")),
            Invalid,
            "both ours and theirs",
        ),
        ("project => SECRET('ours', 'client_secret')".into(), Invalid, "project cannot come from"),
        ("client_secret => SECRET('ours', 'absent')".into(), UnknownObject, "no key absent"),
        (host.clone(), CdfAuthentication, "the connection has no"),
    ] {
        cdf.assert_error(&format_count_query(&arguments), kind, expected_text).await;
    }
    assert_eq!(
        (other_simulator.get_counters().token_requests, other_simulator.list_requests().len()),
        (0, 0)
    );

    cdf.put_secret("ours", "rotated", &Credentials::default().client_secret);
    cdf.put_secret("ours", "client_secret", "expired");
    let own_host =
        format!("client_secret => SECRET('OURS', 'rotated'), base_url => '{}/'", cdf.simulator.base_url());
    assert_eq!(cdf.query_rows(&format_count_query(&own_host)).await, ["6"]);
}

#[tokio::test]
async fn a_secret_cannot_be_read() {
    let cdf = create_fixture();
    cdf.import_scope("s", &cdf.simulator);
    cdf.run_sql(&format!(
        "CREATE FUNCTION echo(text STRING) RETURN SELECT echo.text AS t; CREATE VIEW v (n) AS {}",
        format_count_query(&format_secret_arguments("s"))
    ))
    .await;
    for sql in [
        "SELECT SECRET('s', 'client_secret')",
        "SELECT 1 FROM SmallBoat WHERE SECRET('s', 'client_secret') LIKE 'a%'",
        "SELECT * FROM small_boat_udtf(name => SECRET('s', 'client_secret'))",
        "SELECT * FROM small_boat_udtf(project => concat('', SECRET('s', 'client_secret')))",
        "SELECT * FROM echo(SECRET('s', 'client_secret'))",
        "CREATE FUNCTION f(a STRING DEFAULT SECRET('s', 'client_secret')) RETURN SELECT a",
    ] {
        cdf.assert_error(sql, Invalid, "SECRET").await;
    }
    let mut output = String::new();
    for sql in [
        "EXPLAIN ANALYZE SELECT * FROM v",
        "SHOW CREATE VIEW v",
        "SHOW SECRET SCOPES",
        "DESCRIBE SECRET SCOPE s",
    ] {
        output += &cdf.query_rows(sql).await.concat();
    }
    assert!(output.contains("client_secret") && !output.contains(&Credentials::default().client_secret));
    cdf.put_secret("s", "scopes", "api://canary");
    let error = cdf.expect_error_message("SELECT * FROM v").await;
    assert!(error.contains("[REDACTED]") && !error.contains("canary"), "{error}");
}
