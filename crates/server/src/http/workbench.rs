//! Starts and stops the workbench's server.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::Arc;

use axum::Router;
use axum::extract::DefaultBodyLimit;
use axum::http::StatusCode;
use axum::middleware::{from_fn, from_fn_with_state};
use axum::routing::{delete, get, post};
use axum::serve::ListenerExt;
use cdfsql_engine::{Engine, Identity};

use super::error::MAX_REQUEST_BYTES;
use super::guard::{Tokens, check_origin, redeem_launch_code, require_token};
use super::page::Page;
use super::state::{WorkbenchState, apply_settings};
use super::{activity, editor, query, workspace};
use crate::error::{Error, Result, SqlError, SqlResult};
use crate::options::ServerOptions;
use crate::server::{bind_listener, resolve_address};
use crate::service::Service;

/// The configuration of a workbench.
pub struct WorkbenchOptions {
    /// `HOST:PORT` on a loopback interface. Port 0 takes a free one.
    pub listen: String,
    /// The user that every statement runs as.
    pub identity: Identity,
    /// The initial settings of the session.
    pub settings: BTreeMap<String, String>,
    /// The files of the page.
    pub page: Page,
    /// The text of the first tab, if no tab is saved.
    pub initial_sql: String,
}

/// A running workbench. Dropping it stops the server and cancels its statements.
pub struct Workbench {
    url: String,
    launch_url: String,
    service: Arc<Service>,
}

impl Workbench {
    /// The page's URL. The token is in the fragment, which browsers do not send.
    pub fn url(&self) -> &str {
        &self.url
    }

    /// A URL that redirects to [`Self::url`] once. Pass this one to a browser, since other users of the
    /// machine can read a command line.
    pub fn launch_url(&self) -> &str {
        &self.launch_url
    }
}

impl Drop for Workbench {
    fn drop(&mut self) {
        self.service.stopped.cancel();
    }
}

/// Listens, and serves on the current runtime until the result is dropped. Makes no request to CDF.
pub async fn start_workbench(engine: Engine, options: WorkbenchOptions) -> Result<Workbench> {
    let addresses = resolve_address(&options.listen).await?;
    if addresses.iter().any(|address| !address.ip().is_loopback()) {
        return Err(Error::LoopbackRequired(options.listen));
    }
    let to_setup_error = |error: SqlError| Error::Setup(error.message);
    let service = Arc::new(Service::new(engine, &ServerOptions::default())?);
    let state = create_state(service.clone(), &options).map_err(to_setup_error)?;
    let tokens = Arc::new(Tokens::generate().map_err(to_setup_error)?);
    let (listener, address) = bind_listener(&options.listen, &addresses).await?;
    let [url, launch_url] = tokens.format_paths().map(|path| format!("http://{address}{path}"));

    let routes = build_routes(Arc::new(state), tokens, options.page);
    // Nagle's algorithm would delay a small frame by up to 40 ms.
    let listener = listener.tap_io(|stream| drop(stream.set_nodelay(true)));
    let serve = axum::serve(listener, routes.into_make_service_with_connect_info::<SocketAddr>());
    tokio::spawn(serve.with_graceful_shutdown(service.stopped.clone().cancelled_owned()).into_future());
    Ok(Workbench { url, launch_url, service })
}

fn create_state(service: Arc<Service>, options: &WorkbenchOptions) -> SqlResult<WorkbenchState> {
    let session = service.engine.create_session(options.identity.clone())?;
    apply_settings(&session, &options.settings)?;
    Ok(WorkbenchState {
        login: service.authenticator.create_local_login(options.identity.clone())?,
        service,
        session,
        initial_sql: options.initial_sql.clone(),
        workspace_lock: Default::default(),
    })
}

fn build_routes(state: Arc<WorkbenchState>, tokens: Arc<Tokens>, page: Page) -> Router {
    let api = Router::new()
        .route("/query", post(query::run_query))
        .route("/session", get(editor::describe_session))
        .route("/complete", post(editor::complete_word))
        .route("/analyze", post(editor::analyze_script))
        .route("/workspace", get(workspace::load_workspace).patch(workspace::update_workspace))
        .route("/statements", get(activity::list_statements))
        .route("/statements/{id}", delete(activity::cancel_statement))
        .fallback(async || StatusCode::NOT_FOUND)
        .layer(DefaultBodyLimit::max(MAX_REQUEST_BYTES))
        .layer(from_fn_with_state(tokens.clone(), require_token))
        .with_state(state);
    page.build_routes()
        .route("/launch/{code}", get(redeem_launch_code).with_state(tokens))
        .nest("/api/v1", api)
        .layer(from_fn(check_origin))
}
