//! Connection settings, and the demo's.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use cdfsql::DemoOptions;
use cdfsql_cdf::{ExposeSecret, SecretString};
use parking_lot::Mutex;
use pyo3::prelude::*;

use crate::error::{OrRaise, PendingException};

#[pyclass(frozen, module = "cdfsql._native")]
pub(crate) struct Config(pub cdfsql_cdf::Config);

fn expose_secrets(keys: BTreeMap<String, SecretString>) -> BTreeMap<String, String> {
    keys.into_iter().map(|(key, value)| (key, value.expose_secret().to_owned())).collect()
}

#[pymethods]
impl Config {
    #[staticmethod]
    #[pyo3(signature = (path = None))]
    fn discover(path: Option<PathBuf>) -> PyResult<Self> {
        let found = cdfsql_cdf::Config::discover_optional(path.as_deref()).or_raise()?;
        Ok(Self(found.ok_or_else(|| {
            PendingException::interface_error("no connection to CDF is configured").with_hint(
                "pass the path of a config.toml or .env, put one in the working directory, or set CDF_PROJECT and the \
                 Toolkit's other variables; cdfsql.demo() needs none",
            )
        })?))
    }

    #[staticmethod]
    fn from_keys(keys: BTreeMap<String, String>) -> PyResult<Self> {
        let keys = keys.into_iter().map(|(key, value)| (key, value.into())).collect();
        cdfsql_cdf::Config::from_keys(keys).map(Self).or_raise()
    }

    #[staticmethod]
    fn from_callback(base_url: &str, project: &str, token: Py<PyAny>) -> PyResult<Self> {
        let callback = move || {
            Python::try_attach(|py| {
                token.call0(py).and_then(|text| text.extract(py)).map_err(|e| e.to_string())
            })
            .unwrap_or_else(|| Err("Python is shutting down".to_owned()))
        };
        cdfsql_cdf::Config::from_callback(base_url, project, Arc::new(callback)).map(Self).or_raise()
    }

    #[staticmethod]
    fn read_keys_from_file(path: PathBuf) -> PyResult<BTreeMap<String, String>> {
        cdfsql_cdf::Config::read_keys_from_file(path).map(expose_secrets).or_raise()
    }

    fn keys(&self) -> BTreeMap<String, String> {
        expose_secrets(self.0.to_keys())
    }

    fn export_keys(&self) -> PyResult<BTreeMap<String, String>> {
        match self.0.login_flow() {
            flow @ ("interactive" | "device_code") => Err(PendingException::interface_error(format!(
                "login_flow {flow} is interactive, so other processes cannot use it"
            ))
            .with_hint("connect with client credentials, a token or a CogniteClient")
            .into()),
            _ => Ok(self.keys()),
        }
    }

    fn get_token_endpoint(&self) -> PyResult<(&str, Vec<String>)> {
        let (token_url, scopes) = self.0.get_token_endpoint().ok_or_else(|| {
            PendingException::interface_error(format!(
                "login_flow {} has no client secret",
                self.0.login_flow()
            ))
        })?;
        Ok((token_url, scopes.to_vec()))
    }

    fn with_max_concurrency(&self, request_count: usize) -> Self {
        Self(self.0.clone().with_max_concurrency(request_count))
    }

    fn with_project_key(&self, key: &str) -> Self {
        Self(self.0.clone().with_project_key(key))
    }

    #[getter]
    fn project(&self) -> &str {
        self.0.project()
    }

    #[getter]
    fn project_key(&self) -> String {
        self.0.project_key()
    }

    #[getter]
    fn base_url(&self) -> &str {
        self.0.base_url()
    }
}

#[pyclass(frozen, module = "cdfsql._native")]
pub(crate) struct Demo {
    demo_instance: Mutex<Option<cdfsql::Demo>>,
    #[pyo3(get)]
    config: Option<Py<Config>>,
    #[pyo3(get)]
    home: PathBuf,
    #[pyo3(get)]
    schema: Option<String>,
}

#[pymethods]
impl Demo {
    #[new]
    fn new(py: Python<'_>, scale: f64) -> PyResult<Self> {
        let demo = py
            .detach(|| cdfsql::Demo::start_simulator(DemoOptions { scale, home: None }))
            .map_err(PendingException::interface_error)?;
        let options = demo.build_engine_options();
        let config = options.connection.map(|config| Py::new(py, Config(config))).transpose()?;
        Ok(Self {
            demo_instance: Mutex::new(Some(demo)),
            config,
            home: options.home_directory,
            schema: options.schema,
        })
    }

    fn close(&self, py: Python<'_>) {
        py.detach(|| drop(self.demo_instance.lock().take()));
    }
}
