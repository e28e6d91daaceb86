//! The HTTP server: authentication, throttling, latency, fault injection and the request log.

mod control;
mod faults;
mod http;
mod message;
mod oauth;
mod request_log;

use std::net::Ipv4Addr;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::thread::JoinHandle;

use axum::Router;
use axum::serve::ListenerExt;
use parking_lot::Mutex;
use serde_json::Value as Json;
use tokio::sync::oneshot;

pub use faults::ScriptedFault;
pub use request_log::{Counters, LoggedRequest, RequestKind};

use crate::api::Service;
use crate::{Credentials, Error, Options, Project, Result, Write};

/// A running simulator. It has its own threads, listens on the loopback interface only, and stops when dropped.
pub struct Simulator {
    state: Arc<State>,
    running: Option<(oneshot::Sender<()>, JoinHandle<()>)>,
}

struct State {
    base_url: String,
    service: Mutex<Arc<Service>>,
    request_log: Mutex<request_log::RequestLog>,
    faults: Mutex<faults::FaultInjector>,
    token_store: Mutex<oauth::TokenStore>,
    request_ids: AtomicU64,
}

impl State {
    fn get_service(&self) -> Arc<Service> {
        self.service.lock().clone()
    }

    /// Requests in flight finish on the service that they started with.
    fn update_service(&self, change: impl FnOnce(Project, &mut Options) -> Result<Project>) -> Result<()> {
        let mut service = self.service.lock();
        let mut options = service.options.clone();
        let mut project = service.project.clone();
        project.write_time_ms = Some(options.get_clock_ms());
        let mut project = change(project, &mut options)?.finish_building()?;
        if options.aggregate_lag > service.options.aggregate_lag {
            project.rewrite_newest_rows(options.aggregate_lag);
        }
        if options.seed != service.options.seed {
            self.faults.lock().set_seed(options.seed);
        }
        *service = Arc::new(Service::new(project, options));
        Ok(())
    }

    fn write_instances(&self, write: &Write) -> Result<()> {
        self.update_service(|project, options| Ok(project.apply_write(write, &options.behaviour)))
    }

    fn expire_sync_cursors(&self) {
        // Only a counter changes, so validation cannot fail.
        let _ = self.update_service(|mut project, _| {
            project.cursor_generation += 1;
            Ok(project)
        });
    }

    fn reset_history(&self) {
        let seed = self.get_service().options.seed;
        self.request_log.lock().clear_history();
        *self.faults.lock() = faults::FaultInjector::new(seed);
    }
}

impl Simulator {
    /// Starts a server for `project`. Fails if the project is invalid or `options.port` is in use.
    pub fn start(project: Project, options: Options) -> Result<Self> {
        let mut project = project.finish_building()?;
        if options.aggregate_lag > 0 {
            project.write_time_ms = Some(options.get_clock_ms());
            project.rewrite_newest_rows(options.aggregate_lag);
        }
        let port = options.port;
        Self::bind_and_serve(project, options).map_err(|cause| Error::Listen { port, cause })
    }

    fn bind_and_serve(project: Project, options: Options) -> std::io::Result<Self> {
        let listener = std::net::TcpListener::bind((Ipv4Addr::LOCALHOST, options.port))?;
        listener.set_nonblocking(true)?;
        let state = Arc::new(State {
            base_url: format!("http://{}", listener.local_addr()?),
            faults: Mutex::new(faults::FaultInjector::new(options.seed)),
            service: Mutex::new(Arc::new(Service::new(project, options))),
            request_log: Mutex::default(),
            token_store: Mutex::default(),
            request_ids: AtomicU64::new(0),
        });
        // One thread does the I/O; responses are computed on the blocking pool.
        let runtime =
            tokio::runtime::Builder::new_current_thread().enable_all().thread_name("simulator").build()?;
        let listener_state = state.clone();
        let listener = {
            let _context = runtime.enter();
            tokio::net::TcpListener::from_std(listener)?.tap_io(move |connection| {
                listener_state.request_log.lock().counters.connections += 1;
                // A failure to set TCP_NODELAY only adds latency.
                let _ = connection.set_nodelay(true);
            })
        };
        let router = Router::new().fallback(http::handle_request).with_state(state.clone());
        let (stop, stopped) = oneshot::channel();
        let thread = std::thread::Builder::new().name("simulator".into()).spawn(move || {
            runtime.spawn(axum::serve(listener, router).into_future());
            let _ = runtime.block_on(stopped);
            runtime.shutdown_background();
        })?;
        Ok(Self { state, running: Some((stop, thread)) })
    }

    /// `http://127.0.0.1:PORT`
    pub fn base_url(&self) -> String {
        self.state.base_url.clone()
    }

    /// The URL of `/api/v1/projects/{project}`.
    pub fn project_url(&self) -> String {
        format!("{}/api/v1/projects/{}", self.state.base_url, self.get_credentials().project)
    }

    /// The identity provider, under which `/oauth2/v2.0/` has `token`, `authorize` and `devicecode`.
    pub fn authority_url(&self) -> String {
        format!("{}/{}", self.state.base_url, self.get_credentials().tenant_id)
    }

    /// The URL of the OAuth token endpoint.
    pub fn token_url(&self) -> String {
        format!("{}/oauth2/v2.0/token", self.authority_url())
    }

    /// The URL of the OpenID configuration.
    pub fn discovery_url(&self) -> String {
        format!("{}/v2.0/.well-known/openid-configuration", self.authority_url())
    }

    /// Returns the credentials that the simulator accepts.
    pub fn get_credentials(&self) -> Credentials {
        self.state.get_service().options.credentials.clone()
    }

    /// A `config.toml` that connects to this simulator.
    pub fn format_config_toml(&self) -> String {
        let Credentials { project, cluster, tenant_id, client_id, client_secret, .. } =
            self.get_credentials();
        let keys = [
            ("project", project),
            ("cdf_cluster", cluster),
            ("tenant_id", tenant_id),
            ("client_id", client_id),
            ("client_secret", client_secret),
            ("base_url", self.base_url()),
            ("token_url", self.token_url()),
        ];
        // A JSON string is a TOML string too.
        format!("[cognite]\n{}", keys.map(|(key, value)| format!("{key} = {}\n", Json::from(value))).concat())
    }

    /// Returns the counters since the last reset.
    pub fn get_counters(&self) -> Counters {
        self.state.request_log.lock().counters.clone()
    }

    /// Returns the requests since the last reset, oldest first. The log keeps the newest 32 MiB.
    pub fn list_requests(&self) -> Vec<LoggedRequest> {
        self.state.request_log.lock().list_requests()
    }

    /// Clears the counters, the log and the scripted faults, and reseeds the random faults.
    pub fn reset_history(&self) {
        self.state.reset_history();
    }

    /// Schedules a fault for later requests.
    pub fn inject_fault(&self, scripted_fault: ScriptedFault) {
        self.state.faults.lock().add_scripted_fault(scripted_fault);
    }

    /// Makes every access token issued so far invalid.
    pub fn expire_tokens(&self) {
        self.state.token_store.lock().expire_all();
    }

    /// Changes the project while it is served: adds instances or series, or replaces a data model.
    pub fn update_project(&self, change: impl FnOnce(Project) -> Project) -> Result<()> {
        self.state.update_service(|project, _| Ok(change(project)))
    }

    /// Applies `write` atomically. Requests that arrive after it returns see it.
    pub fn write_instances(&self, write: Write) -> Result<()> {
        self.state.write_instances(&write)
    }

    /// Makes every `/sync` cursor issued so far expire.
    pub fn expire_sync_cursors(&self) {
        self.state.expire_sync_cursors();
    }

    /// Changes any option but the port.
    pub fn update_options(&self, change: impl FnOnce(&mut Options)) {
        // The project is unchanged, so validation cannot fail.
        let _ = self.state.update_service(|project, options| {
            change(options);
            Ok(project)
        });
    }
}

impl Drop for Simulator {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.running.take() {
            drop(stop);
            let _ = thread.join();
        }
    }
}
