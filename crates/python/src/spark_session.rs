//! What the server adds to each of Spark's JDBC sessions: published queries, and Spark's time zone.

use std::collections::HashMap;
use std::ops::ControlFlow;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use arrow::datatypes::{DataType, TimeUnit};
use async_trait::async_trait;
use cdfsql_engine::sqlparser::ast::{Expr, Query, Value, visit_expressions_mut};
use cdfsql_engine::{
    AdaptedQuery, Error, ErrorKind, Identity, LogicalPlan, Result, Session, SessionExtension, Statement,
    parse_parameter_value,
};
use datafusion::logical_expr::ScalarUDF;
use parking_lot::Mutex;
use pyo3::prelude::*;

/// The schema of published queries.
pub(crate) const SCHEMA: &str = "cdfsql_statements";

/// Queries that were planned in the driver, as tables named by their number. Spark never sees their text.
#[derive(Default)]
pub(crate) struct PlanRegistry {
    plans: Mutex<HashMap<String, LogicalPlan>>,
    next_number: AtomicU64,
}

impl PlanRegistry {
    /// Returns the name of the new table.
    pub fn insert_plan(&self, plan: LogicalPlan) -> String {
        let name = self.next_number.fetch_add(1, Ordering::Relaxed).to_string();
        self.plans.lock().insert(name.clone(), plan);
        name
    }

    pub fn remove_plan(&self, name: &str) {
        self.plans.lock().remove(name);
    }
}

#[async_trait]
impl SessionExtension for PlanRegistry {
    async fn resolve_table(&self, _: &Session, name: &[String]) -> Result<Option<LogicalPlan>> {
        let [.., schema, table] = name else { return Ok(None) };
        if schema != SCHEMA {
            return Ok(None);
        }
        self.plans.lock().get(table).cloned().map(Some).ok_or_else(|| {
            Error::new(ErrorKind::UnknownTable, format!("query {table} was freed with its last DataFrame"))
                .with_hint("keep a reference to the DataFrame for as long as its RDD is used")
        })
    }

    async fn resolve_scalar_function(&self, _: &Session, _: &str) -> Result<Option<Arc<ScalarUDF>>> {
        Ok(None)
    }
}

/// Spark expects pushed expressions such as `CAST(t AS DATE)` to use its session time zone. The JDBC driver
/// sends the JVM's zone instead, and Spark formats timestamp literals in that one.
pub(crate) struct SparkSession {
    pub registry: Arc<PlanRegistry>,
    /// Returns Spark's session time zone, and whether timestamp literals are in it.
    pub get_time_settings: Arc<Py<PyAny>>,
}

impl SparkSession {
    async fn fetch_time_settings(&self) -> Result<(String, bool)> {
        let callback = self.get_time_settings.clone();
        let call = move || {
            Python::try_attach(|py| {
                callback.call0(py).and_then(|value| value.extract(py)).map_err(|error| error.to_string())
            })
            .unwrap_or_else(|| Err("Python is shutting down".to_owned()))
        };
        let settings = tokio::task::spawn_blocking(call).await.unwrap_or_else(|error| Err(error.to_string()));
        settings
            .map_err(|reason| Error::new(ErrorKind::Io, format!("cannot read Spark's time zone: {reason}")))
    }
}

#[async_trait]
impl SessionExtension for SparkSession {
    async fn resolve_table(&self, session: &Session, name: &[String]) -> Result<Option<LogicalPlan>> {
        self.registry.resolve_table(session, name).await
    }

    async fn resolve_scalar_function(&self, _: &Session, _: &str) -> Result<Option<Arc<ScalarUDF>>> {
        Ok(None)
    }

    async fn adapt_query(&self, session: &Session, statement: &Statement) -> Result<Option<AdaptedQuery>> {
        let Some(mut query) = statement.as_query().cloned() else { return Ok(None) };
        let (time_zone, are_literals_in_session_zone) = self.fetch_time_settings().await?;
        // Without this extension, which would otherwise be called again.
        let probe_session = session.engine().create_session(Identity::Administrator)?;
        probe_session.add_extension(self.registry.clone());
        for name in ["dialect", "catalog"] {
            probe_session.set_setting(name, &session.get_setting(name).unwrap_or_default())?;
        }
        probe_session.set_setting("timezone", &time_zone)?;
        let [time_zone, jvm_time_zone] =
            [&probe_session, session].map(|session| session.get_setting("timezone").unwrap_or_default());
        if time_zone == jvm_time_zone {
            return Ok(None);
        }
        if !are_literals_in_session_zone {
            add_literal_offsets(&probe_session, statement, &mut query, &jvm_time_zone).await?;
        }
        Ok(Some(AdaptedQuery { statement: statement.with_query(query), time_zone: Some(time_zone) }))
    }
}

/// Rewrites each literal that is compared with a timestamp from `time_zone` to UTC. The literals are untyped
/// strings, so a plan with placeholders in their place tells them from string and `TIMESTAMP_NTZ` values.
async fn add_literal_offsets(
    probe_session: &Session,
    statement: &Statement,
    query: &mut Query,
    time_zone: &str,
) -> Result<()> {
    let (mut probe, mut literals) = (query.clone(), Vec::new());
    visit_timestamp_strings(&mut probe, |value| {
        literals.push(value.clone());
        *value = Value::Placeholder(format!("${}", literals.len()));
    });
    if literals.is_empty() {
        return Ok(());
    }
    let types = probe_session.describe_statement(&statement.with_query(probe), &[]).await?.parameters;
    let [local_type, utc_type] =
        [time_zone, "UTC"].map(|zone| DataType::Timestamp(TimeUnit::Microsecond, Some(zone.into())));
    for (literal, data_type) in literals.iter_mut().zip(types) {
        if let (Value::SingleQuotedString(text), DataType::Timestamp(_, Some(_))) = (literal, data_type) {
            let instant = parse_parameter_value(text, &local_type, time_zone)?;
            *text = instant.cast_to(&utc_type)?.cast_to(&DataType::Utf8)?.to_string();
        }
    }
    let mut literals = literals.into_iter();
    visit_timestamp_strings(query, |value| *value = literals.next().unwrap_or(Value::Null));
    Ok(())
}

/// Visits each string literal that starts as `java.sql.Timestamp` is formatted.
fn visit_timestamp_strings(query: &mut Query, mut visit: impl FnMut(&mut Value)) {
    const PATTERN: &[u8] = b"0000-00-00 00:00:00.0";
    let _ = visit_expressions_mut(query, |expr| {
        if let Expr::Value(literal) = expr
            && let Value::SingleQuotedString(text) = &literal.value
            && text
                .bytes()
                .map(|byte| if byte.is_ascii_digit() { b'0' } else { byte })
                .take(PATTERN.len())
                .eq(PATTERN.iter().copied())
        {
            visit(&mut literal.value);
        }
        ControlFlow::<()>::Continue(())
    });
}
