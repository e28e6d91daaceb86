use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use cdfsql_cdf::{Client, Config, ErrorKind};
use serde_json::json;

use crate::mock_server::{MockResponse, MockServer, Request, build_ok_response, build_response};

const CREDENTIALS: &str = "client_id = 'app'\nclient_secret = 'a&b=c secret'\ntoken_url = '{url}/token'\n";

/// Issues `token-0`, `token-1` and so on, and accepts any of them.
fn respond_as_provider(request: &Request, request_index: usize) -> MockResponse {
    if request.target == "/token" {
        return build_ok_response(
            json!({"access_token": format!("token-{request_index}"), "expires_in": "3599"}),
        );
    }
    let capability = |name: &str, project: &str| json!({name: {"actions": ["READ"]}, "projectScope": {"projects": [project]}});
    let capabilities = [capability("dataModelsAcl", "plant"), capability("timeSeriesAcl", "other")];
    build_ok_response(
        json!({"subject": "me", "projects": [{"projectUrlName": "plant"}], "capabilities": capabilities}),
    )
}

fn get_authorization_headers(server: &MockServer) -> Vec<String> {
    server.get_requests("inspect").iter().map(|request| request.headers["authorization"].clone()).collect()
}

#[tokio::test]
async fn each_provider_gets_its_scopes_and_audience() {
    let public = Some("https://westeurope-1.cognitedata.com/.default");
    let cases = [
        ("cdf_cluster = 'westeurope-1'", public, None),
        ("cdf_cluster = 'https://p001.plink.westeurope-1.cognitedata.com'", public, None),
        ("provider = 'CDF'\nscopes = 'ignored'", None, None),
        (
            "provider = 'auth0'",
            Some("IDENTITY user_impersonation"),
            Some("https://plant.fusion.cognite.com/plant"),
        ),
        ("provider = 'other'\nscopes = 'a, b'\naudience = 'c'", Some("a b"), Some("c")),
    ];
    for (settings, scope, audience) in cases {
        let server = MockServer::start(respond_as_provider).await;
        server.create_client(&format!("{CREDENTIALS}{settings}")).inspect_token().await.unwrap();
        let form = server.get_requests("/token")[0].parse_form();
        let sent = ["grant_type", "client_secret", "scope", "audience"]
            .map(|name| form.get(name).map(String::as_str));
        assert_eq!(sent, [Some("client_credentials"), Some("a&b=c secret"), scope, audience]);
    }
}

#[tokio::test]
async fn concurrent_requests_share_one_login() {
    let server = MockServer::start(respond_as_provider).await;
    let client = server.create_client(CREDENTIALS);
    let access = futures::future::try_join_all((0..5).map(|_| client.inspect_token())).await.unwrap();
    assert_eq!(get_authorization_headers(&server), ["Bearer token-0"; 5]);
    assert_eq!(access[0].missing_capabilities, ["dataModelInstancesAcl:READ", "timeSeriesAcl:READ"]);
}

#[tokio::test]
async fn rejected_token_is_replaced_once() {
    let rejecting = |request: &Request, request_index| {
        if request.target == "/token" {
            respond_as_provider(request, request_index)
        } else {
            build_response(401, &[], "")
        }
    };
    let server = MockServer::start(rejecting).await;
    assert_eq!(
        server.create_client(CREDENTIALS).inspect_token().await.unwrap_err().kind(),
        ErrorKind::Authentication
    );
    assert_eq!(get_authorization_headers(&server), ["Bearer token-0", "Bearer token-1"]);
}

#[tokio::test]
async fn a_wrong_secret_fails_at_once_and_is_not_shown() {
    let error_body =
        json!({"error": "invalid_client", "error_description": "a&b=c secret is wrong"}).to_string();
    let server = MockServer::start(move |_, _| build_response(401, &[], &error_body)).await;
    let error = server.create_client(CREDENTIALS).list_data_models().await.unwrap_err();
    assert!(
        error.to_string().ends_with("the login was refused: invalid_client: [REDACTED] is wrong"),
        "{error}"
    );
    assert_eq!((error.kind(), server.get_requests("").len()), (ErrorKind::Authentication, 1));
}

#[tokio::test]
async fn callback_is_called_again_after_401() {
    let server = MockServer::start(|request, request_index| {
        if request_index == 0 {
            build_response(401, &[], "")
        } else {
            respond_as_provider(request, request_index)
        }
    })
    .await;
    let calls = AtomicUsize::new(0);
    let callback = Arc::new(move || Ok(format!("Bearer mine-{}", calls.fetch_add(1, Ordering::Relaxed))));
    Client::new(Config::from_callback(&server.url, "plant", callback).unwrap())
        .unwrap()
        .inspect_token()
        .await
        .unwrap();
    assert_eq!(get_authorization_headers(&server), ["Bearer mine-0", "Bearer mine-1"]);
}

#[tokio::test]
async fn error_names_the_inaccessible_project() {
    let server = MockServer::start(|_, _| {
        build_ok_response(json!({"subject": "me", "projects": [{"projectUrlName": "plant-dev"}]}))
    })
    .await;
    let error = server.create_client("token = 'ready'").inspect_token().await.unwrap_err();
    assert!(error.to_string().contains("'plant'") && error.hint().unwrap().ends_with("plant-dev"));
}
