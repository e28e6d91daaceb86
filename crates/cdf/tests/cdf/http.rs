use std::io::Write;
use std::sync::Arc;
use std::time::{Duration, Instant};

use cdfsql_cdf::{Client, Config, Error, ErrorKind, InstanceRead, ReadMetrics, ReadMetricsSnapshot};
use futures::TryStreamExt;
use serde_json::{Value as Json, json};

use crate::mock_server::{MockResponse, MockServer, build_ok_response, build_response};
use crate::support::{build_read, build_source, load_sample, to_json_rows};

const TOKEN: &str = "token = 'the-bearer-token'";

fn build_page(ids: &[&str], cursor: Option<&str>) -> Json {
    let rows: Json = ids.iter().map(|id| json!({"space": "a", "externalId": id})).collect();
    json!({"items": {"rows": rows}, "nextCursor": {"rows": cursor}})
}

async fn read_ids(client: &Client) -> (Result<Vec<Json>, Error>, ReadMetricsSnapshot) {
    let metrics = ReadMetrics::default();
    let read = InstanceRead {
        limit_hint: Some(1000),
        ..build_read(&build_source(&[("flow", "float64")]), &["@id"])
    };
    let batches: Result<Vec<_>, _> =
        client.create_reader(metrics.create_child()).read_instances(read).try_collect().await;
    (batches.map(|batches| batches.iter().flat_map(to_json_rows).collect()), metrics.take_snapshot())
}

fn compress_gzip(body: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(body).unwrap();
    encoder.finish().unwrap()
}

#[tokio::test]
async fn transient_errors_are_retried() {
    let body = build_page(&["x"], None).to_string();
    let faults: Vec<MockResponse> = vec![
        build_response(429, &[], "{}"),
        build_response(500, &[], "{}"),
        build_response(502, &[], "<html>"),
        build_response(409, &["cdf-is-auto-retryable: true"], ""),
        Some(Vec::new()),
        build_response(200, &[], &body).map(|whole| whole[..whole.len() - 5].to_vec()),
        build_response(200, &[], &body[..body.len() - 1]),
        build_response(200, &["content-encoding: gzip"], &compress_gzip(body.as_bytes())[..30]),
    ];
    for fault in faults {
        let good = build_response(200, &["content-encoding: gzip"], compress_gzip(body.as_bytes()));
        let server = MockServer::start(
            move |_, request_index| if request_index < 2 { fault.clone() } else { good.clone() },
        )
        .await;
        let (actual, snapshot) = read_ids(&server.create_client(TOKEN)).await;
        assert_eq!(actual.unwrap(), [json!(["x"])]);
        assert_eq!((snapshot.requests, snapshot.retries, snapshot.rows), (1, 2, 1));
    }
}

#[tokio::test]
async fn read_timeout_is_retried() {
    let server = MockServer::start(|_, request_index| {
        build_ok_response(build_page(&["x"], None)).filter(|_| request_index > 0)
    })
    .await;
    assert_eq!(
        read_ids(&server.create_client(&format!("{TOKEN}\ntimeout = 1"))).await.0.unwrap(),
        [json!(["x"])]
    );
}

#[tokio::test]
async fn retry_after_is_obeyed() {
    let server = MockServer::start(|_, request_index| {
        if request_index == 0 {
            build_response(429, &["retry-after: 1"], "")
        } else {
            build_ok_response(build_page(&[], None))
        }
    })
    .await;
    let start = Instant::now();
    let (actual, snapshot) = read_ids(&server.create_client(TOKEN)).await;
    assert!(actual.is_ok() && start.elapsed() >= Duration::from_secs(1));
    assert_eq!(snapshot.throttled, Duration::from_secs(1));
}

#[tokio::test]
async fn client_errors_fail_immediately_with_message_and_request_id() {
    let cases = [
        (400, ErrorKind::Rejected, "data model has changed"),
        (401, ErrorKind::Authentication, "check project and cdf_cluster"),
        (403, ErrorKind::Forbidden, "dataModelInstancesAcl:READ"),
        (404, ErrorKind::Config, "base_url"),
    ];
    for (status, kind, hint) in cases {
        let body =
            json!({"error": {"code": status, "message": "No\u{1b}[2J to the-bearer-token"}}).to_string();
        let server =
            MockServer::start(move |_, _| build_response(status, &["x-request-id: 7f3a"], &body)).await;
        let error = read_ids(&server.create_client(TOKEN)).await.0.unwrap_err();
        assert_eq!(
            error.to_string(),
            format!(
                "cannot read view plant:Pump/v1: No [2J to [REDACTED] (status {status}, request id 7f3a)"
            )
        );
        assert!(error.kind() == kind && error.hint().unwrap().contains(hint), "{error:?}");
        assert_eq!(server.get_requests("").len(), 1);
    }
}

#[tokio::test]
async fn persistent_outage_is_an_error() {
    for (fault, expected_message) in [
        (build_response(503, &[], "upstream is down"), "upstream is down (status 503)"),
        (None, "did not answer in time"),
    ] {
        let server = MockServer::start(move |_, _| fault.clone()).await;
        let timeout = if expected_message.contains("in time") { 0.2 } else { 30.0 };
        let error =
            read_ids(&server.create_client(&format!("{TOKEN}\nretry_time = 0.01\ntimeout = {timeout}")))
                .await
                .0
                .unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Unavailable);
        assert!(
            error.to_string().contains("after 3 attempts") && error.to_string().contains(expected_message),
            "{error}"
        );
    }
}

#[tokio::test]
async fn the_recorded_timeout_shrinks_the_page_to_one_row() {
    let Some(recorded) = load_sample("recorded/error-408.json") else { return };
    let body = serde_json::from_slice::<Json>(&recorded).unwrap()[0]["response"].to_string();
    let server = MockServer::start(move |_, _| build_response(408, &[], &body)).await;
    let error = read_ids(&server.create_client(TOKEN)).await.0.unwrap_err();
    assert!(error.kind() == ErrorKind::TimedOut && error.to_string().contains("timed out"), "{error}");
    let limits: Json = server
        .get_requests("query")
        .iter()
        .map(|request| request.parse_json()["with"]["rows"]["limit"].take())
        .collect();
    assert_eq!(limits.as_array().unwrap()[..5], [1000, 500, 125, 15, 1]);
}

#[tokio::test]
async fn oversized_response_is_rejected() {
    let megabyte = compress_gzip(&vec![b' '; 1 << 20]);
    let inflating = build_response(200, &["content-encoding: gzip"], megabyte.repeat(257));
    let announced = Some(b"HTTP/1.1 200 OK\r\ncontent-length: 300000000\r\n\r\n".to_vec());
    for large in [inflating, announced] {
        let server = MockServer::start(move |_, _| large.clone()).await;
        let error = server.create_client(TOKEN).inspect_token().await.unwrap_err();
        assert!(
            error.kind() == ErrorKind::Decode && error.to_string().contains("larger than 256 MB"),
            "{error}"
        );
    }
}

#[tokio::test]
async fn paging_that_never_advances_is_an_error() {
    for rows in [&["x"][..], &[]] {
        let server = MockServer::start(move |_, _| build_ok_response(build_page(rows, Some("same")))).await;
        assert!(
            read_ids(&server.create_client(TOKEN)).await.0.unwrap_err().to_string().contains("the same page")
        );
    }
}

#[tokio::test]
async fn credentials_never_follow_a_redirect() {
    let redirect_target = MockServer::start(|_, _| build_ok_response(json!({}))).await;
    let location = format!("location: {}/", redirect_target.url);
    let server = MockServer::start(move |_, _| build_response(307, &[&location], "")).await;
    for settings in [TOKEN, "client_id = 'c'\nclient_secret = 'secret'\ntoken_url = '{url}/token'"] {
        assert!(
            server
                .create_client(settings)
                .inspect_token()
                .await
                .unwrap_err()
                .hint()
                .unwrap()
                .contains("redirect")
        );
    }
    assert_eq!((server.get_requests("").len(), redirect_target.get_requests("").len()), (2, 0));
}

/// Checks the connection in `CHILD_CONFIG`. Proxies and certificates are set for a whole process, so the tests
/// below run this in one of its own.
#[tokio::test]
#[ignore = "run by other tests"]
async fn child() {
    let Ok(toml) = std::env::var("CHILD_CONFIG") else { return };
    println!("outcome: {:?}", Client::new(Config::from_toml(&toml).unwrap()).unwrap().inspect_token().await);
}

async fn check_in_child(base_url: &str, variable: &str, value: &str) -> String {
    let output = tokio::process::Command::new(std::env::current_exe().unwrap())
        .args(["--exact", "http::child", "--ignored", "--nocapture"])
        .env_clear()
        .env("CHILD_CONFIG", format!("[cognite]\nproject = 'plant'\nbase_url = '{base_url}'\n{TOKEN}"))
        .env(variable, value)
        .kill_on_drop(true)
        .output();
    let output = tokio::time::timeout(std::time::Duration::from_secs(300), output).await.unwrap();
    String::from_utf8(output.unwrap().stdout).unwrap()
}

fn build_inspect_response() -> MockResponse {
    build_ok_response(json!({"subject": "me", "projects": [{"projectUrlName": "plant"}], "capabilities": []}))
}

#[tokio::test]
async fn a_proxy_is_used_except_for_loopback() {
    let proxy = MockServer::start(|_, _| build_response(403, &[], "")).await;
    assert!(
        check_in_child("https://cdf.invalid", "ALL_PROXY", &proxy.url)
            .await
            .contains("no connection to https://cdf.invalid")
    );
    let tunnels = proxy.get_requests("");
    assert!(!tunnels.is_empty() && tunnels.iter().all(|request| request.target == "cdf.invalid:443"));

    let server = MockServer::start(|_, _| build_inspect_response()).await;
    assert!(check_in_child(&server.url, "ALL_PROXY", &proxy.url).await.contains("outcome: Ok"));
    assert_eq!(proxy.get_requests("").len(), tunnels.len());
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn only_certificates_that_the_system_trusts_are_accepted() {
    let certify = || rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    let (own, other) = (certify(), certify());
    #[allow(deprecated, reason = "the provider that the client uses")]
    let tls = rustls::ServerConfig::builder_with_provider(Arc::new(rustls::crypto::ring::default_provider()))
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth()
        .with_single_cert(vec![own.cert.der().clone()], own.signing_key.serialize_der().try_into().unwrap())
        .unwrap();
    let server =
        MockServer::start_with_tls(Some(Arc::new(tls).into()), |_, _| build_inspect_response()).await;
    for (trusted, expected) in [(other, "invalid peer certificate"), (own, "outcome: Ok")] {
        let store = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&store, trusted.cert.pem()).unwrap();
        let output = check_in_child(&server.url, "SSL_CERT_FILE", store.path().to_str().unwrap()).await;
        assert!(output.contains(expected), "{output}");
    }
}
