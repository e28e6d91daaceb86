//! HTTP requests as the handlers see them, and JSON responses.

use std::collections::HashMap;

use axum::http::StatusCode;
use axum::http::request::Parts;
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use serde_json::Value as Json;

use super::{LoggedRequest, RequestKind};
use crate::api::{ApiError, ApiResult};

pub struct HttpRequest {
    pub head: Parts,
    pub body: Bytes,
}

impl HttpRequest {
    pub fn method(&self) -> &str {
        self.head.method.as_str()
    }

    pub fn path(&self) -> &str {
        self.head.uri.path()
    }

    pub fn get_header(&self, name: &str) -> &str {
        self.head.headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default()
    }

    pub fn parse_query(&self) -> HashMap<String, String> {
        parse_form(self.head.uri.query().unwrap_or_default().as_bytes())
    }

    pub fn parse_json(&self) -> ApiResult<Json> {
        serde_json::from_slice(&self.body)
            .map_err(|error| ApiError::bad_request(format!("Invalid JSON: {error}")))
    }

    /// The project's name and the rest of the path.
    pub fn split_project_path(&self) -> Option<(&str, &str)> {
        let rest = self.path().strip_prefix("/api/v1/projects/")?;
        Some(rest.split_at(rest.find('/')?))
    }

    pub fn to_log_entry(&self, kind: RequestKind) -> (LoggedRequest, Bytes) {
        let names =
            self.head.headers.keys().map(|name| name.as_str()).filter(|name| *name != "authorization");
        let request = LoggedRequest {
            kind,
            method: self.method().into(),
            path: self.split_project_path().map_or(self.path(), |(_, path)| path).into(),
            query: self.head.uri.query().unwrap_or_default().into(),
            headers: names.map(|name| (name, self.get_header(name))).collect(),
            body: Json::Null,
        };
        if kind != RequestKind::Token {
            // Copy the body, because the original keeps the connection's whole buffer allocated.
            return (request, Bytes::copy_from_slice(&self.body));
        }
        let secrets = ["client_secret", "refresh_token", "code", "code_verifier", "device_code"];
        let public: Json = parse_form(&self.body)
            .into_iter()
            .filter(|(name, _)| !secrets.contains(&name.as_str()))
            .collect();
        (request, public.to_string().into())
    }
}

pub fn parse_form(text: &[u8]) -> HashMap<String, String> {
    url::form_urlencoded::parse(text).into_owned().collect()
}

pub fn build_json_response(status: u16, json: &Json) -> Response {
    (StatusCode::from_u16(status).unwrap_or(StatusCode::BAD_REQUEST), axum::Json(json)).into_response()
}

pub fn build_error_response(api_error: &ApiError) -> Response {
    build_json_response(api_error.status, &api_error.to_json())
}
