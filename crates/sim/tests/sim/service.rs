//! Authentication, concurrency limits, latency, fault injection and the control endpoints.

use std::io::{Read, Write};
use std::time::{Duration, Instant};

use cdfsql_sim::{Behaviour, Fault, Options, RequestKind, ScriptedFault};
use flate2::Compression;
use serde_json::{Value as Json, json};
use url::{Url, form_urlencoded};

use crate::support::*;

async fn post_form(cdf: &TestServer, url: &str, pairs: &[(&str, &str)]) -> Json {
    let mut form = form_urlencoded::Serializer::new(String::new());
    form.append_pair("client_id", &cdf.simulator.get_credentials().client_id).extend_pairs(pairs);
    send_request(cdf.http.post(url).body(form.finish())).await.1
}

async fn request_token(cdf: &TestServer, pairs: &[(&str, &str)]) -> Json {
    post_form(cdf, &cdf.simulator.token_url(), pairs).await
}

async fn is_accepted(cdf: &TestServer, response: &Json) -> bool {
    let request = cdf.http.get(format!("{}/api/v1/token/inspect", cdf.simulator.base_url()));
    send_request(request.bearer_auth(response["access_token"].as_str().unwrap())).await.0 == 200
}

#[tokio::test]
async fn client_credentials_are_checked_and_tokens_expire() {
    let cdf = TestServer::start_simulator(build_plant_project(), "");
    let login = async |secret, scope| {
        request_token(
            &cdf,
            &[("grant_type", "client_credentials"), ("client_secret", secret), ("scope", scope)],
        )
        .await
    };
    let scope = "https://simulator.cognitedata.com/.default";
    assert_eq!(login("wrong", scope).await["error"], "invalid_client");
    assert_eq!(login("simulated-secret", "http://127.0.0.1/.default").await["error"], "invalid_scope");
    let response = login("simulated-secret", scope).await;
    assert!(is_accepted(&cdf, &response).await);
    cdf.simulator.expire_tokens();
    assert!(!is_accepted(&cdf, &response).await);
    cdf.apply_settings("token_lifetime_s=0");
    assert!(!is_accepted(&cdf, &login("simulated-secret", scope).await).await);
    assert!(!format!("{:?}", cdf.simulator.list_requests()).contains("simulated-secret"));
}

#[tokio::test]
async fn a_device_code_is_pending_and_then_gives_a_renewable_token() {
    let cdf = TestServer::start_simulator(build_plant_project(), "");
    let endpoints = send_request(cdf.http.get(cdf.simulator.discovery_url())).await.1;
    let url = endpoints["device_authorization_endpoint"].as_str().unwrap();
    let code = post_form(&cdf, url, &[("scope", "offline_access")]).await;
    let grant = ("grant_type", "urn:ietf:params:oauth:grant-type:device_code");
    let poll = [grant, ("device_code", code["device_code"].as_str().unwrap())];
    assert_eq!(request_token(&cdf, &poll).await["error"], "authorization_pending");
    let first = request_token(&cdf, &poll).await;
    assert_eq!(request_token(&cdf, &poll).await["error"], "invalid_grant");
    let renewal =
        [("grant_type", "refresh_token"), ("refresh_token", first["refresh_token"].as_str().unwrap())];
    assert!(is_accepted(&cdf, &request_token(&cdf, &renewal).await).await);
}

#[tokio::test]
async fn an_authorization_code_needs_its_verifier() {
    let cdf = TestServer::start_simulator(build_plant_project(), "");
    let redirect = ("redirect_uri", "http://localhost:53000/");
    // The challenge is the SHA-256 of "abc".
    let challenge = ("code_challenge", "ungWv48Bz-pBQUDeXa4iI7ADYaOWF3qctBD_YfIAFa0");
    let parameters = [redirect, challenge, ("code_challenge_method", "S256"), ("response_type", "code")];
    let url =
        format!("{}/oauth2/v2.0/authorize?client_id=simulated-client&state=7", cdf.simulator.authority_url());
    for (verifier, error) in [("abc", Json::Null), ("abd", "invalid_grant".into())] {
        let response = cdf.http.get(Url::parse_with_params(&url, parameters).unwrap()).send().await.unwrap();
        let back = Url::parse(response.headers()["location"].to_str().unwrap()).unwrap();
        let back: Json = back.query_pairs().into_owned().collect();
        assert_eq!(back["state"], "7");
        let code = ("code", back["code"].as_str().unwrap());
        let form = [("grant_type", "authorization_code"), code, ("code_verifier", verifier), redirect];
        assert_eq!(request_token(&cdf, &form).await["error"], error);
    }
}

#[tokio::test]
async fn instance_concurrency_limit_does_not_throttle_aggregates() {
    let cdf = TestServer::start_simulator(build_four_pump_project(), "latency_ms=600000");
    let pending_requests: Vec<_> =
        (0..8).map(|_| tokio::spawn(send_request(cdf.build_request(LIST, &json!({}))))).collect();
    while cdf.simulator.get_counters().instance_requests < 8 {
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
    cdf.apply_settings("latency_ms=0");
    assert_eq!(cdf.fetch_status(LIST, json!({})).await, 429);
    assert_eq!(
        cdf.fetch_status(AGGREGATE, json!({"view": build_pump_reference(), "groupBy": ["space"]})).await,
        200
    );
    let counters = cdf.simulator.get_counters();
    assert_eq!((counters.throttled, counters.peak_instance_requests), (1, 8));

    // A client that disconnects releases its permit.
    pending_requests.iter().for_each(|request| request.abort());
    let freed = async { while cdf.fetch_status(LIST, json!({})).await == 429 {} };
    tokio::time::timeout(Duration::from_secs(60), freed).await.unwrap();
}

#[tokio::test]
async fn response_is_delayed_by_simulated_latency() {
    let cdf =
        TestServer::start_simulator(build_four_pump_project(), "latency_ms=20,row_us=10000,value_us=1000");
    let start = Instant::now();
    cdf.fetch_json(LIST, build_pump_list_body(&Json::Null)).await;
    assert!(start.elapsed() >= Duration::from_millis(20 + 4 * 10 + 4 * 12));
}

#[tokio::test]
async fn bodies_may_be_compressed_both_ways() {
    let cdf = TestServer::start_simulator(build_four_pump_project(), "gzip");
    let mut body = flate2::write::GzEncoder::new(Vec::new(), Compression::fast());
    body.write_all(br#"{"limit": 3}"#).unwrap();
    let request =
        cdf.build_request(LIST, &json!({})).header("content-encoding", "gzip").body(body.finish().unwrap());
    let response = request.header("accept-encoding", "gzip").send().await.unwrap();
    assert_eq!(response.headers()["x-request-id"].len(), 36);
    let mut text = String::new();
    flate2::read::GzDecoder::new(&response.bytes().await.unwrap()[..]).read_to_string(&mut text).unwrap();
    assert_eq!(get_external_ids(&serde_json::from_str::<Json>(&text).unwrap()["items"]).len(), 3);
    assert_eq!(cdf.simulator.list_requests()[0].body, json!({"limit": 3}));
}

/// Sends one list request and describes the response.
async fn describe_response(cdf: &TestServer) -> String {
    let Ok(response) = cdf.build_request(LIST, &json!({})).send().await else { return "no response".into() };
    let head = format!("{} {:?}", response.status().as_u16(), response.headers().get("retry-after"));
    let Ok(body) = response.bytes().await else { return "truncated response".into() };
    let response: Json = serde_json::from_slice(&body).unwrap_or_default();
    format!(
        "{head} {} {}",
        response["items"].as_array().map_or(0, Vec::len),
        response["nextCursor"].is_string()
    )
}

#[tokio::test]
async fn each_fault_can_be_scripted() {
    let cdf = TestServer::start_simulator(build_four_pump_project(), "stall_ms=20,retry_after_s=3");
    for (fault, expected) in [
        (Fault::Status(429), r#"429 Some("3") 0 false"#),
        (Fault::Status(408), "408 None 0 false"),
        (Fault::ExpiredToken, "401 None 0 false"),
        (Fault::ShortPage, "200 None 2 true"),
        (Fault::EmptyPage, "200 None 0 true"),
        (Fault::Drop, "no response"),
        (Fault::Cut, "truncated response"),
        (Fault::Stall, "truncated response"),
    ] {
        cdf.simulator.inject_fault(ScriptedFault::new(RequestKind::Instances, fault).after_requests(1));
        let actual =
            [describe_response(&cdf).await, describe_response(&cdf).await, describe_response(&cdf).await];
        assert_eq!(actual, ["200 None 4 false", expected, "200 None 4 false"], "{fault:?}");
    }
}

#[tokio::test]
async fn the_seed_decides_the_faults() {
    let cdf = TestServer::start_simulator(build_four_pump_project(), "faults=0.5,stall_ms=1");
    let mut runs = Vec::new();
    for seed in ["seed=1", "seed=1", "seed=2"] {
        cdf.apply_settings(seed);
        cdf.simulator.reset_history();
        let mut run = Vec::new();
        for _ in 0..40 {
            run.push(describe_response(&cdf).await);
        }
        assert!((10..30).contains(&cdf.simulator.get_counters().faults));
        runs.push(run);
    }
    assert_eq!(runs[0], runs[1]);
    assert_ne!(runs[0], runs[2]);
}

#[tokio::test]
async fn control_endpoints_configure_the_simulator() {
    let cdf = TestServer::start_simulator(build_plant_project(), "");
    let url = |path| format!("{}/_sim/{path}", cdf.simulator.base_url());
    let post = async |path, body: &'static str| send_request(cdf.http.post(url(path)).body(body)).await.0;
    assert_eq!(
        post("project", r#"{"instances": {"Pump": [{"externalId": "a"}, {"externalId": "b"}]}}"#).await,
        200
    );
    assert_eq!(post("options", "page_cap=1").await, 200);
    assert_eq!(post("options", "page_cap=few").await, 400);
    assert_eq!(post("fail", "kind=instances,fault=403").await, 200);
    assert_eq!(
        [describe_response(&cdf).await, describe_response(&cdf).await],
        ["403 None 0 false", "200 None 1 true"]
    );
    assert_eq!(send_request(cdf.http.get(url("counters"))).await.1["instance_requests"], 2);
    assert_eq!(send_request(cdf.http.get(url("requests"))).await.1[1]["path"], LIST);
    assert_eq!(post("reset", "").await, 200);
    assert_eq!(cdf.simulator.get_counters().count_data_requests(), 0);
}

#[test]
fn errors_name_the_invalid_setting() {
    for (text, expected) in [
        ("latency=5", "unknown setting 'latency': use one of port,"),
        ("faults=20", "faults must be a number from 0 to 1, not '20'"),
        ("latency_ms=-1", "latency_ms must be a number"),
        ("fault_kinds=429+slow", "not 'slow'"),
        ("enum_in_refused=maybe", "must be on or off"),
    ] {
        let message = text.parse::<Options>().unwrap_err().to_string();
        assert!(message.contains(expected), "{message}");
    }
}

#[test]
fn the_manual_lists_every_setting() {
    let page = include_str!("../../../../docs/simulator.md");
    for name in Options::KEYS.iter().chain(Behaviour::NAMES) {
        assert!(page.contains(&format!("`{name}`")), "{name} is not in the manual");
    }
}
