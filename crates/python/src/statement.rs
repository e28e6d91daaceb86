//! Parsed statements and their parameters.

use std::ops::ControlFlow;

use cdfsql_engine::databricks::is_statement_for_catalog;
use cdfsql_engine::sqlparser::ast::{Value, ValueWithSpan, Visit, Visitor};
use cdfsql_engine::{Parameters, ScalarValue};
use pyo3::prelude::*;

use crate::capsules::import_table;
use crate::error::{OrRaise, PendingException};
use crate::runtime::block_on;

#[pyclass(frozen, module = "cdfsql._native")]
pub(crate) struct Statement(pub cdfsql_engine::Statement);

#[pymethods]
impl Statement {
    #[getter]
    fn text(&self) -> &str {
        self.0.text()
    }

    #[getter]
    fn is_query(&self) -> bool {
        self.0.as_query().is_some()
    }

    #[getter]
    fn has_secret(&self) -> bool {
        self.0.to_redacted_sql() != self.0.text()
    }

    fn is_for_catalog(&self, py: Python<'_>, catalog: String) -> PyResult<bool> {
        let statement = self.0.clone();
        block_on(py, async move { Ok::<_, PendingException>(is_statement_for_catalog(&statement, &catalog)) })
    }

    #[getter]
    fn parameter_count(&self, py: Python<'_>) -> PyResult<usize> {
        let statement = self.0.clone();
        block_on(py, async move {
            let mut highest = HighestPosition(0);
            let _ = statement.get_parameterized_query().map(|query| query.visit(&mut highest));
            Ok::<_, PendingException>(highest.0)
        })
    }

    /// The same query with a LIMIT, unless it has one of its own.
    fn with_limit(&self, py: Python<'_>, row_count: usize) -> PyResult<Self> {
        let statement = self.0.clone();
        block_on(py, async move { Ok::<_, PendingException>(Self(statement.with_limit(row_count))) })
    }
}

/// The parser has given each `?` its number.
struct HighestPosition(usize);

impl Visitor for HighestPosition {
    type Break = ();

    fn pre_visit_value(&mut self, value: &ValueWithSpan) -> ControlFlow<()> {
        if let Value::Placeholder(placeholder) = &value.value
            && let Some(position) = placeholder.get(1..).and_then(|number| number.parse().ok())
        {
            self.0 = self.0.max(position);
        }
        ControlFlow::Continue(())
    }
}

/// A table of one row, and whether its columns bind by name.
pub(crate) type BoundValues<'py> = Option<(Bound<'py, PyAny>, bool)>;

pub(crate) fn to_parameters(values: BoundValues<'_>) -> PyResult<Parameters> {
    let Some((table, by_name)) = values else { return Ok(Parameters::new()) };
    let (schema, batches) = import_table(&table)?;
    let row = batches.iter().find(|batch| batch.num_rows() > 0);
    let values =
        row.iter().flat_map(|row| row.columns()).map(|column| ScalarValue::try_from_array(column, 0));
    let values: Vec<_> = values.collect::<Result<_, _>>().map_err(cdfsql_engine::Error::from).or_raise()?;
    Ok(if by_name {
        Parameters::from_named(schema.fields().iter().map(|field| field.name().clone()).zip(values))
    } else {
        Parameters::from_positional(values)
    })
}
