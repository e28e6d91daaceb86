//! The `cdf_models` schema: the time series tables, and the edges.

use std::sync::Arc;

use async_trait::async_trait;
use cdfsql_cdf::{InstanceKind, InstanceSource};
use cdfsql_common::equals_ignore_case;
use cdfsql_connectors::{AnalysisFunction, SeriesTable};
use cdfsql_store::DefinitionKind;

use super::source::{SchemaSource, SourceSchema, SourceTable, TableEntry};
use crate::Result;
use crate::names::{SERIES_SCHEMA, get_function_name};

const EDGES_TABLE: &str = "edges";

pub(super) struct SeriesSource;

#[async_trait]
impl SchemaSource for SeriesSource {
    fn list_schemas(&self) -> Vec<Arc<SourceSchema>> {
        vec![SourceSchema::new_builtin(SERIES_SCHEMA, "Time series and edges")]
    }

    async fn list_tables(
        &self,
        _: &str,
        kind: DefinitionKind,
        requested_name: Option<&str>,
    ) -> Result<Vec<TableEntry>> {
        let series = SeriesTable::ALL.map(|table| (table.get_name(), table.has_function()));
        let tables =
            series.into_iter().chain([(EDGES_TABLE, false)]).filter_map(|(table_name, has_function)| {
                match kind {
                    DefinitionKind::View => Some((table_name.to_owned(), table_name)),
                    DefinitionKind::Function => {
                        has_function.then(|| (get_function_name(table_name), table_name))
                    }
                }
            });
        // These functions have no table, so each is its own securable.
        let functions = (AnalysisFunction::ALL.into_iter().filter(|_| kind == DefinitionKind::Function))
            .map(|function| (function.get_name().to_owned(), function.get_name()));
        let to_entry = |(name, table_name): (String, &str)| {
            requested_name
                .is_none_or(|requested_name| equals_ignore_case(&name, requested_name))
                .then(|| TableEntry { name, table_name: table_name.to_owned(), is_suggestible: true })
        };
        Ok(tables.chain(functions).filter_map(to_entry).collect())
    }

    async fn load_tables(&self, names: &[(&str, &str)]) -> Result<Vec<Option<SourceTable>>> {
        Ok(names.iter().map(|(_, name)| find_table(name)).collect())
    }
}

fn find_table(name: &str) -> Option<SourceTable> {
    if name == EDGES_TABLE {
        let edges = InstanceSource { view: None, kind: InstanceKind::Edge };
        return Some(SourceTable::from_instances(
            edges,
            Some("Every edge, with or without a view".to_owned()),
        ));
    }
    if let Some(function) = AnalysisFunction::ALL.into_iter().find(|function| function.get_name() == name) {
        let description = Some(function.get_description().to_owned());
        return Some(SourceTable { table: Arc::new(function), description, instances: None });
    }
    let table = SeriesTable::ALL.into_iter().find(|table| table.get_name() == name)?;
    let description = Some(table.get_description().to_owned());
    Some(SourceTable { table: Arc::new(table), description, instances: None })
}
