//! Queries that become functions, calls of a view's function, or time series hints.

use std::collections::HashMap;

use cdfsql_engine::{ResultNames, SampleField, databricks};
use pyo3::prelude::*;

use crate::error::OrRaise;
use crate::metadata::Column;
use crate::runtime::block_on;
use crate::session::Session;

#[pyclass(frozen, module = "cdfsql._native")]
pub(crate) struct ParameterizedQuery(cdfsql_engine::ParameterizedQuery);

fn to_columns(fields: &[SampleField]) -> Vec<Column> {
    fields.iter().map(|field| Column::new(&field.name, &field.data_type, None)).collect()
}

#[pymethods]
impl ParameterizedQuery {
    #[new]
    fn new(py: Python<'_>, session: &Session, sql: String, keep_select_list: bool) -> PyResult<Self> {
        let session = session.get_session()?;
        let names = if keep_select_list { ResultNames::Written } else { ResultNames::Compatible };
        block_on(py, async move { session.analyze_sample(&sql, names).await }).map(Self)
    }

    #[getter]
    fn arguments(&self) -> Vec<Column> {
        to_columns(&self.0.arguments)
    }

    #[getter]
    fn columns(&self) -> Vec<Column> {
        to_columns(&self.0.columns)
    }

    #[getter]
    fn full_scan_reasons(&self) -> Vec<String> {
        self.0.full_scan_reasons.clone()
    }

    #[getter]
    fn stored_objects(&self) -> Vec<String> {
        let stored = self.0.references.iter().filter(|reference| reference.is_stored);
        stored.map(|reference| reference.name.join(".")).collect()
    }

    fn format_body(&self, references: HashMap<String, String>) -> String {
        self.0.format_body_with(|name| references.get(name).cloned().unwrap_or_else(|| "NULL".to_owned()))
    }

    fn format_create_statement(
        &self,
        name: Vec<String>,
        scope: &str,
        max_staleness: Option<&str>,
    ) -> PyResult<String> {
        self.0.format_create_statement(&name, Some(scope), max_staleness).or_raise()
    }
}

#[pyfunction]
pub(crate) fn rewrite_query(
    py: Python<'_>,
    session: &Session,
    sql: String,
    scope: String,
    scope_keys: Vec<String>,
) -> PyResult<Option<String>> {
    let session = session.get_session()?;
    block_on(py, async move { databricks::rewrite_query(&session, &sql, Some(&scope), &scope_keys).await })
}

#[pyfunction]
pub(crate) fn extract_time_series_hints(
    py: Python<'_>,
    session: &Session,
    sql: String,
) -> PyResult<[Option<String>; 4]> {
    let engine = session.get_engine()?;
    let hints = block_on(py, async move { databricks::extract_time_series_hints(&engine, &sql).await })?;
    Ok([hints.start, hints.end, hints.aggregate, hints.granularity])
}
