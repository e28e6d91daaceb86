//! Serves the page's files.

use axum::Router;
use axum::http::header::{CONTENT_SECURITY_POLICY, CONTENT_TYPE};
use axum::response::{Html, IntoResponse, Response};
use axum::routing::get;

use super::error::ApiResult;
use super::guard::generate_secret;

/// Replaced in [`Page::html`] by the nonce that allows the editor's generated stylesheet.
const NONCE_PLACEHOLDER: &str = "STYLE_NONCE";

/// The built files of `ui/`. They contain no data, and are served without a token.
#[derive(Clone, Copy)]
pub struct Page {
    /// Served at `/`.
    pub html: &'static str,
    /// Served at `/index.js`.
    pub script: &'static str,
    /// Served at `/index.css`.
    pub stylesheet: &'static str,
}

impl Page {
    pub(super) fn build_routes(self) -> Router {
        Router::new()
            .route("/", get(async move || self.render_html()))
            .route("/index.js", get(([(CONTENT_TYPE, "text/javascript; charset=utf-8")], self.script)))
            .route("/index.css", get(([(CONTENT_TYPE, "text/css; charset=utf-8")], self.stylesheet)))
    }

    fn render_html(self) -> ApiResult<Response> {
        let nonce = generate_secret()?;
        let policy = format!(
            "default-src 'none'; script-src 'self'; style-src 'self' 'nonce-{nonce}'; img-src data:; \
             connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
             require-trusted-types-for 'script'"
        );
        let html = Html(self.html.replace(NONCE_PLACEHOLDER, &nonce));
        Ok(([(CONTENT_SECURITY_POLICY, policy)], html).into_response())
    }
}
