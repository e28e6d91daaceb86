//! The `_cdf` schema: the classic resources and their datapoints, under the names of CDF Transformations.

use std::collections::HashMap;
use std::sync::Arc;

use async_trait::async_trait;
use cdfsql_cdf::ClassicResource;
use cdfsql_common::equals_ignore_case;
use cdfsql_connectors::{AnalysisFunction, ClassicAnalysisFunction, ClassicSeriesTable, ClassicTable, Table};
use cdfsql_store::DefinitionKind;

use super::source::{SchemaSource, SourceSchema, SourceTable, TableEntry};
use crate::Result;
use crate::names::CLASSIC_SCHEMA;

pub(super) struct ClassicSource;

#[async_trait]
impl SchemaSource for ClassicSource {
    fn list_schemas(&self) -> Vec<Arc<SourceSchema>> {
        vec![SourceSchema::new_builtin(CLASSIC_SCHEMA, "Classic assets, events, time series, files and more")]
    }

    async fn list_tables(
        &self,
        _: &str,
        kind: DefinitionKind,
        requested_name: Option<&str>,
    ) -> Result<Vec<TableEntry>> {
        let names = list_objects(kind).into_iter().map(|(name, _)| name).filter(|name| {
            requested_name.is_none_or(|requested_name| equals_ignore_case(name, requested_name))
        });
        Ok(names.map(TableEntry::from_table_name).collect())
    }

    async fn load_tables(&self, names: &[(&str, &str)]) -> Result<Vec<Option<SourceTable>>> {
        let objects: HashMap<_, _> =
            [DefinitionKind::View, DefinitionKind::Function].into_iter().flat_map(list_objects).collect();
        Ok(names.iter().map(|(_, name)| objects.get(*name).cloned()).collect())
    }
}

/// Lists the tables (`View`) or the table functions, with their names.
fn list_objects(kind: DefinitionKind) -> Vec<(&'static str, SourceTable)> {
    fn to_source_table(description: &str, table: impl Table + 'static) -> SourceTable {
        SourceTable { table: Arc::new(table), description: Some(description.to_owned()), instances: None }
    }
    if kind == DefinitionKind::Function {
        let to_object = |function: AnalysisFunction| {
            (
                function.get_name(),
                to_source_table(function.get_description(), ClassicAnalysisFunction(function)),
            )
        };
        return AnalysisFunction::ALL.map(to_object).into();
    }
    let resources = ClassicResource::ALL.into_iter().map(|resource| {
        let table = ClassicTable::new(resource);
        (resource.get_name(), to_source_table(table.get_description(), table))
    });
    let series = ClassicSeriesTable::ALL.into_iter();
    resources
        .chain(series.map(|table| (table.get_name(), to_source_table(table.get_description(), table))))
        .collect()
}
