//! Resolves the data models, tables and functions that are registered in Spark or Unity Catalog.

use cdfsql_cdf::DataModelId;
use cdfsql_common::equals_ignore_case;
use itertools::Itertools;

use crate::create_statement::quote_path;
use crate::names::{CLASSIC_SCHEMA, SERIES_SCHEMA, get_function_name, get_schema_name};
use crate::{
    CatalogMetadata, Error, ErrorKind, FunctionMetadata, Result, ResultNames, Session, TableKind,
    TableMetadata,
};

/// A table to register, with its `_udtf` function.
#[derive(Debug)]
pub struct PublishedTable<'a> {
    pub schema: &'a str,
    pub table: &'a TableMetadata,
    pub function: Option<&'a FunctionMetadata>,
    /// The error message if another table has the same name in Unity Catalog, which ignores case.
    pub view_conflict: Option<String>,
    /// The error message if another table's function has the same name.
    pub function_conflict: Option<String>,
}

/// Returns the schema of `model`, or `None` if the catalog does not have that model.
pub fn find_model_schema<'a>(metadata: &'a CatalogMetadata, model: &DataModelId) -> Option<&'a str> {
    // The catalog uses the long form for models whose default names are equal.
    let long_name = format!("{}__{}__{}", model.space, model.external_id, model.version);
    [long_name, get_schema_name(model)]
        .iter()
        .find_map(|name| metadata.schemas.iter().find(|schema| schema.name == *name))
        .map(|schema| schema.name.as_str())
}

/// Returns the views of `model_schema`, then the time series tables.
pub fn list_published_tables<'a>(
    metadata: &'a CatalogMetadata,
    model_schema: &str,
) -> Vec<PublishedTable<'a>> {
    let tables = [model_schema, SERIES_SCHEMA]
        .into_iter()
        .filter_map(|name| metadata.schemas.iter().find(|schema| schema.name == name))
        .flat_map(|schema| schema.tables.iter().map(move |table| (schema, table)))
        .filter(|(_, table)| table.kind == TableKind::Cdf)
        .filter(|(schema, table)| schema.name == model_schema || table.name.starts_with("time_series"))
        .collect_vec();
    let view_counts = tables.iter().counts_by(|(_, table)| table.name.to_lowercase());
    let function_counts = tables.iter().counts_by(|(_, table)| get_function_name(&table.name));
    let describe_conflict = |name: &str, count: usize| {
        (count > 1).then(|| format!("{count} views would get the name {name}, so none is registered"))
    };
    let published = tables.into_iter().map(|(schema, table)| {
        let function_name = get_function_name(&table.name);
        PublishedTable {
            schema: &schema.name,
            table,
            function: schema.functions.iter().find(|function| function.table.as_ref() == Some(&table.name)),
            view_conflict: describe_conflict(&table.name, view_counts[&table.name.to_lowercase()]),
            function_conflict: describe_conflict(&function_name, function_counts[&function_name]),
        }
    });
    published.collect()
}

/// Resolves the table function with the name parts `name` in the current catalog. Returns it with its schema.
pub async fn resolve_function(session: &Session, name: &[String]) -> Result<(String, FunctionMetadata)> {
    let metadata = session.load_catalog_metadata().await?;
    let mut matches = (metadata.schemas.iter())
        // Its functions have the names of those in the series schema, which is the one on the search path.
        .filter(|schema| name.len() > 1 || schema.name != CLASSIC_SCHEMA)
        .flat_map(|schema| schema.functions.iter().map(move |function| (schema, function)))
        .filter(|(schema, function)| {
            let path = [&function.name, &schema.name, &metadata.catalog];
            (1..=path.len()).contains(&name.len())
                && name.iter().rev().zip(path).all(|(part, expected)| equals_ignore_case(part, expected))
        })
        .collect_vec();
    if matches.len() > 1 {
        // Several data models or versions define it. Planning a call applies the search path.
        let quoted = quote_path(name, session.dialect());
        let call = session.analyze_sample(&format!("SELECT * FROM {quoted}()"), ResultNames::Written).await?;
        matches
            .retain(|(schema, _)| call.references.iter().any(|reference| reference.name[1] == schema.name));
    }
    matches.first().map(|(schema, function)| (schema.name.clone(), (*function).clone())).ok_or_else(|| {
        Error::new(ErrorKind::UnknownFunction, format!("function {} does not exist", name.join(".")))
            .with_hint("SHOW FUNCTIONS lists them")
    })
}
