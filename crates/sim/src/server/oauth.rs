//! An identity provider with the paths and flows of Entra ID. Its only user signs in without a prompt.

use std::collections::{HashMap, HashSet};
use std::time::Instant;

use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use ring::digest::{SHA256, digest};
use serde_json::{Value as Json, json};
use url::Url;

use super::State;
use super::message::{HttpRequest, build_json_response, parse_form};
use crate::{Credentials, Options};

const DEVICE_GRANT: &str = "urn:ietf:params:oauth:grant-type:device_code";

#[derive(Default)]
pub struct TokenStore {
    /// With the time at which each expires.
    access_tokens: HashMap<String, Instant>,
    refresh_tokens: HashSet<String>,
    /// With the form of the request that started the sign-in.
    codes: HashMap<String, Form>,
    /// With the scope, and the polls so far.
    device_codes: HashMap<String, (String, usize)>,
}

struct Form(HashMap<String, String>);

/// An OAuth error code and its description.
struct OAuthError(&'static str, String);

impl Form {
    fn get_field(&self, name: &str) -> &str {
        self.0.get(name).map_or("", String::as_str)
    }

    /// The scope names the public cluster, wherever the API is reached.
    fn check_client(&self, options: &Options) -> Result<(), OAuthError> {
        if ![options.credentials.client_id.as_str(), Credentials::RESTRICTED_CLIENT_ID]
            .contains(&self.get_field("client_id"))
        {
            return Err(OAuthError("unauthorized_client", "No application has this client id.".into()));
        }
        let resource = format!("https://{}.cognitedata.com/", options.credentials.cluster);
        match self
            .get_field("scope")
            .split(' ')
            .find(|scope| scope.contains("://") && !scope.starts_with(&resource))
        {
            Some(scope) => Err(OAuthError(
                "invalid_scope",
                format!("The scope {scope} is unknown: use {resource}.default"),
            )),
            None => Ok(()),
        }
    }
}

fn generate_token(kind: &str) -> String {
    format!("simulated-{kind}-{:032x}", fastrand::u128(..))
}

fn build_access_denied_error() -> OAuthError {
    OAuthError("access_denied", "The user declined to sign in.".into())
}

fn build_invalid_grant_error(grant_name: &str) -> OAuthError {
    OAuthError("invalid_grant", format!("The {grant_name} is invalid, expired or already redeemed."))
}

pub fn handle_request(state: &State, options: &Options, request: &HttpRequest) -> Response {
    let (tenant, path) = request.path().trim_start_matches('/').split_once('/').unwrap_or_default();
    let authority = format!("{}/{tenant}", state.base_url);
    let posted = Form(parse_form(&request.body));
    let mut token_store = state.token_store.lock();
    let result = match (request.method(), path) {
        (_, "v2.0/.well-known/openid-configuration" | ".well-known/openid-configuration") => {
            Ok(build_discovery_document(&authority))
        }
        ("GET", "device") => return "The simulator signs its user in without a prompt.\n".into_response(),
        (_, _) if !path.starts_with("oauth2/v2.0/") => return StatusCode::NOT_FOUND.into_response(),
        _ if tenant != options.credentials.tenant_id => {
            Err(OAuthError("invalid_request", "No tenant has this id.".into()))
        }
        ("POST", "oauth2/v2.0/token") => token_store.issue_token(&posted, options),
        ("POST", "oauth2/v2.0/devicecode") => token_store.issue_device_code(&posted, options, &authority),
        ("GET", "oauth2/v2.0/authorize") => {
            match token_store.authorize_request(Form(request.parse_query()), options) {
                Ok(url) => return (StatusCode::FOUND, [(header::LOCATION, url.as_str())]).into_response(),
                Err(error) => Err(error),
            }
        }
        _ => return StatusCode::NOT_FOUND.into_response(),
    };
    match result {
        Ok(json) => build_json_response(200, &json),
        Err(OAuthError(code, description)) => {
            let status = if code == "invalid_client" { 401 } else { 400 };
            build_json_response(status, &json!({"error": code, "error_description": description}))
        }
    }
}

fn build_discovery_document(authority: &str) -> Json {
    json!({
        "issuer": format!("{authority}/v2.0"),
        "token_endpoint": format!("{authority}/oauth2/v2.0/token"),
        "authorization_endpoint": format!("{authority}/oauth2/v2.0/authorize"),
        "device_authorization_endpoint": format!("{authority}/oauth2/v2.0/devicecode"),
        "response_types_supported": ["code"],
        "code_challenge_methods_supported": ["S256"],
    })
}

impl TokenStore {
    pub fn is_valid_token(&self, token: &str) -> bool {
        self.access_tokens.get(token).is_some_and(|expiry| Instant::now() < *expiry)
    }

    pub fn expire_token(&mut self, token: &str) {
        self.access_tokens.remove(token);
    }

    pub fn expire_all(&mut self) {
        self.access_tokens.clear();
    }

    fn issue_token(&mut self, form: &Form, options: &Options) -> Result<Json, OAuthError> {
        form.check_client(options)?;
        let is_offline = |scope: &str| scope.split(' ').any(|scope| scope == "offline_access");
        let renewable = match form.get_field("grant_type") {
            "client_credentials" if form.get_field("client_secret") == options.credentials.client_secret => {
                false
            }
            "client_credentials" => {
                return Err(OAuthError("invalid_client", "The client secret is wrong.".into()));
            }
            "refresh_token" if self.refresh_tokens.contains(form.get_field("refresh_token")) => true,
            "refresh_token" => return Err(build_invalid_grant_error("refresh token")),
            "authorization_code" => is_offline(self.redeem_code(form)?.get_field("scope")),
            DEVICE_GRANT => is_offline(&self.poll_device(form.get_field("device_code"), options)?),
            other => {
                return Err(OAuthError(
                    "unsupported_grant_type",
                    format!("The grant type '{other}' is unknown."),
                ));
            }
        };
        let is_restricted = form.get_field("client_id") == Credentials::RESTRICTED_CLIENT_ID;
        let (token, now) =
            (generate_token(if is_restricted { "restricted-access" } else { "access" }), Instant::now());
        self.access_tokens.retain(|_, expiry| now < *expiry);
        self.access_tokens.insert(token.clone(), now + options.token_lifetime);
        let mut response = json!({"token_type": "Bearer", "expires_in": options.token_lifetime.as_secs(), "access_token": token});
        if renewable {
            let token = generate_token("refresh");
            response["refresh_token"] = token.as_str().into();
            self.refresh_tokens.insert(token);
        }
        Ok(response)
    }

    /// Returns the URL to which the browser is redirected.
    fn authorize_request(&mut self, form: Form, options: &Options) -> Result<Url, OAuthError> {
        form.check_client(options)?;
        let is_local =
            |url: &Url| url.scheme() == "http" && matches!(url.host_str(), Some("localhost" | "127.0.0.1"));
        let url = Url::parse(form.get_field("redirect_uri")).ok().filter(is_local);
        let mut url = url.ok_or_else(|| {
            OAuthError("invalid_request", "redirect_uri must be an http URL on localhost.".into())
        })?;
        let has_challenge =
            form.get_field("code_challenge_method") == "S256" && !form.get_field("code_challenge").is_empty();
        if form.get_field("response_type") != "code" || !has_challenge {
            return Err(OAuthError(
                "invalid_request",
                "Ask for response_type=code, with an S256 code challenge.".into(),
            ));
        }
        url.query_pairs_mut().extend_pairs(form.0.get_key_value("state"));
        if options.decline_sign_in {
            let OAuthError(code, description) = build_access_denied_error();
            url.query_pairs_mut().append_pair("error", code).append_pair("error_description", &description);
        } else {
            let code = generate_token("code");
            url.query_pairs_mut().append_pair("code", &code);
            self.codes.insert(code, form);
        }
        Ok(url)
    }

    fn redeem_code(&mut self, form: &Form) -> Result<Form, OAuthError> {
        let authorization_request =
            self.codes.remove(form.get_field("code")).ok_or_else(|| build_invalid_grant_error("code"))?;
        let challenge = URL_SAFE_NO_PAD.encode(digest(&SHA256, form.get_field("code_verifier").as_bytes()));
        if challenge != authorization_request.get_field("code_challenge")
            || form.get_field("redirect_uri") != authorization_request.get_field("redirect_uri")
        {
            return Err(build_invalid_grant_error("code verifier or redirect_uri"));
        }
        Ok(authorization_request)
    }

    fn issue_device_code(
        &mut self,
        form: &Form,
        options: &Options,
        authority: &str,
    ) -> Result<Json, OAuthError> {
        form.check_client(options)?;
        let (code, user_code) = (generate_token("device"), format!("{:08X}", fastrand::u32(..)));
        self.device_codes.insert(code.clone(), (form.get_field("scope").into(), 0));
        Ok(json!({
            "device_code": code, "user_code": user_code, "verification_uri": format!("{authority}/device"),
            "expires_in": 900, "interval": 1,
            "message": format!("Open {authority}/device and enter the code {user_code}."),
        }))
    }

    /// Returns the requested scope once the user has signed in.
    fn poll_device(&mut self, code: &str, options: &Options) -> Result<String, OAuthError> {
        let (scope, polls) =
            self.device_codes.remove(code).ok_or_else(|| build_invalid_grant_error("device code"))?;
        if polls < options.pending_polls {
            self.device_codes.insert(code.into(), (scope, polls + 1));
            return Err(OAuthError("authorization_pending", "The user has not signed in yet.".into()));
        }
        if options.decline_sign_in { Err(build_access_denied_error()) } else { Ok(scope) }
    }
}
