//! The names of data models and of the objects that are registered for them.

use cdfsql_engine::DataModelId;
use cdfsql_engine::databricks::{self, PublishedTable, SchemaReference};
use pyo3::prelude::*;

use crate::metadata::{Function, Table};
use crate::runtime::block_on;
use crate::session::Session;

#[pyfunction]
pub(crate) fn get_function_name(view_external_id: &str) -> String {
    cdfsql_engine::get_function_name(view_external_id)
}

#[pyfunction]
pub(crate) fn get_schema_name(space: String, external_id: String, version: String) -> String {
    cdfsql_engine::get_schema_name(&DataModelId { space, external_id, version })
}

#[pyfunction]
pub(crate) fn get_scope_name(space: String, external_id: String, version: String) -> String {
    cdfsql_engine::get_scope_name(&DataModelId { space, external_id, version })
}

#[pyfunction]
pub(crate) fn find_model_schema(
    py: Python<'_>,
    session: &Session,
    space: String,
    external_id: String,
    version: String,
) -> PyResult<Option<String>> {
    let (metadata, model) = (session.load_metadata(py)?, DataModelId { space, external_id, version });
    Ok(databricks::find_model_schema(&metadata, &model).map(str::to_owned))
}

type PublishedTableFields = (String, Table, Option<Function>, Option<String>, Option<String>);

#[pyfunction]
pub(crate) fn list_published_tables(
    py: Python<'_>,
    session: &Session,
    model_schema: &str,
) -> PyResult<Vec<PublishedTableFields>> {
    let metadata = session.load_metadata(py)?;
    let tables = databricks::list_published_tables(&metadata, model_schema).into_iter();
    Ok(tables
        .map(|PublishedTable { schema, table, function, view_conflict, function_conflict }| {
            (
                schema.to_owned(),
                Table::new(table),
                function.map(Function::new),
                view_conflict,
                function_conflict,
            )
        })
        .collect())
}

#[pyfunction]
pub(crate) fn map_schemas(
    py: Python<'_>,
    session: &Session,
    sql: String,
    schema_mappings: Vec<(SchemaReference, SchemaReference)>,
) -> PyResult<String> {
    let session = session.get_session()?;
    block_on(py, async move { databricks::map_schemas(&session, &sql, schema_mappings) })
}
