//! The PostgreSQL server that Spark's JDBC catalog reads from.

use std::net::Ipv6Addr;
use std::sync::Arc;

use cdfsql_server::{ServerOptions, Tls};
use datafusion::common::Column;
use datafusion::logical_expr::{Expr, LogicalPlanBuilder};
use parking_lot::Mutex;
use pyo3::prelude::*;

use crate::error::PendingException;
use crate::runtime::block_on;
use crate::session::Session;
use crate::spark_session::{PlanRegistry, SCHEMA, SparkSession};
use crate::statement::{BoundValues, Statement, to_parameters};

/// Spark has one connection for each running scan task.
const MAX_CONNECTIONS: usize = 1_000;

#[pyclass(frozen, module = "cdfsql._native")]
pub(crate) struct Server {
    running: Mutex<Option<cdfsql_server::Server>>,
    registry: Arc<PlanRegistry>,
    #[pyo3(get)]
    port: u16,
    #[pyo3(get)]
    certificate: Option<String>,
}

#[pymethods]
impl Server {
    #[new]
    fn new(
        py: Python<'_>,
        session: &Session,
        host: &str,
        certified_host: Option<String>,
        user: String,
        password: String,
        get_time_settings: Py<PyAny>,
    ) -> PyResult<Self> {
        let registry = Arc::new(PlanRegistry::default());
        let options = ServerOptions {
            listen: if host.parse::<Ipv6Addr>().is_ok() {
                format!("[{host}]:0")
            } else {
                format!("{host}:0")
            },
            tls: certified_host.map(|host| Tls::SelfSigned { hosts: vec![host] }),
            max_connections: MAX_CONNECTIONS,
            temporary_login: Some((user, password)),
            extension: Some(Arc::new(SparkSession {
                registry: registry.clone(),
                get_time_settings: Arc::new(get_time_settings),
            })),
            ..ServerOptions::default()
        };
        let engine = session.get_engine()?;
        let server = block_on(py, async {
            cdfsql_server::start_server(engine, options).await.map_err(PendingException::operational_error)
        })?;
        let (port, certificate) = (server.address().port(), server.certificate_pem().map(str::to_owned));
        Ok(Self { running: Mutex::new(Some(server)), registry, port, certificate })
    }

    /// The table's columns are numbered too, since a query's own names may repeat.
    fn publish_query(
        &self,
        py: Python<'_>,
        session: &Session,
        query: &Statement,
        parameters: BoundValues<'_>,
    ) -> PyResult<(&'static str, String)> {
        let (session, query, parameters) =
            (session.get_session()?, query.0.clone(), to_parameters(parameters)?);
        let plan = block_on(py, async move {
            let (plan, _) = session.plan_query(&query, parameters).await?;
            let numbered = |(index, column): (usize, Column)| Expr::Column(column).alias(format!("c{index}"));
            let columns: Vec<_> = plan.schema().columns().into_iter().enumerate().map(numbered).collect();
            Ok::<_, cdfsql_engine::Error>(LogicalPlanBuilder::from(plan).project(columns)?.build()?)
        })?;
        Ok((SCHEMA, self.registry.insert_plan(plan)))
    }

    fn unpublish_query(&self, name: &str) {
        self.registry.remove_plan(name);
    }

    fn close(&self, py: Python<'_>) -> PyResult<()> {
        let Some(server) = self.running.lock().take() else { return Ok(()) };
        block_on(py, async {
            server.shutdown().await;
            Ok::<_, PendingException>(())
        })
    }
}
