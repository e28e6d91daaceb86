//! The tools that describe the catalog.

use cdfsql_common::{equals_ignore_case, find_closest_name};
use cdfsql_engine::{
    ColumnInfo, Dialect, ObjectMetadata, RelationMetadata, SchemaMetadata, Session, format_identifier,
    format_type_name,
};
use serde_json::{Value, json};

use super::response::{BoundedList, ResponseLimits, omit_empty_values};
use crate::error::{SqlError, SqlResult, code};

/// A table, or a table function that is not another form of a table.
struct CatalogEntry<'a> {
    schema: &'a str,
    name: &'a str,
    kind: &'static str,
    description: Option<&'a str>,
    columns: &'a [ColumnInfo],
}

fn list_entries(schema: &SchemaMetadata) -> impl Iterator<Item = CatalogEntry<'_>> {
    let tables = schema.tables.iter().map(|table| ("table", &table.name, &table.description, &table.columns));
    let functions = (schema.functions.iter())
        .filter(|function| schema.tables.iter().all(|table| Some(&table.name) != function.table.as_ref()))
        .map(|function| ("function", &function.name, &function.description, &function.columns));
    tables.chain(functions).map(|(kind, name, description, columns)| CatalogEntry {
        schema: &schema.name,
        name,
        kind,
        description: description.as_deref(),
        columns,
    })
}

fn format_name(schema: &str, name: &str, dialect: Dialect) -> String {
    [schema, name].map(|part| format_identifier(part, dialect)).join(".")
}

pub(super) async fn list_tables(
    session: &Session,
    schema_name: Option<&str>,
    limits: ResponseLimits,
) -> SqlResult<String> {
    let metadata = session.load_catalog_metadata().await?;
    let is_selected = |schema: &&SchemaMetadata| {
        schema_name.is_none_or(|name| equals_ignore_case(name.trim_matches('`'), &schema.name))
    };
    let schemas: Vec<_> = metadata.schemas.iter().filter(is_selected).collect();
    if let (Some(name), true) = (schema_name, schemas.is_empty()) {
        let closest_name =
            find_closest_name(name, metadata.schemas.iter().map(|schema| schema.name.as_str()));
        let hint =
            closest_name.map_or("omit schema to list all".to_owned(), |name| format!("did you mean {name}?"));
        return Err(
            SqlError::new(code::UNKNOWN_OBJECT, format!("schema {name} does not exist")).with_hint(hint)
        );
    }
    let entries = schemas.iter().flat_map(|schema| list_entries(schema)).map(|entry| {
        let name = format_name(entry.schema, entry.name, session.dialect());
        omit_empty_values(json!({"name": name, "kind": entry.kind, "description": entry.description}))
    });
    let schema_names: Value = schemas.iter().map(|schema| schema.name.as_str()).collect();
    let list = BoundedList::from_values(entries, limits);
    Ok(list.into_response(json!({"schemas": schema_names}), "tables", "pass one schema, or call search")?.0)
}

pub(super) async fn search_catalog(
    session: &Session,
    query: &str,
    limits: ResponseLimits,
) -> SqlResult<String> {
    let words: Vec<_> = query.split_whitespace().map(str::to_lowercase).collect();
    if words.is_empty() {
        return Err(SqlError::new(code::INVALID_PARAMETER_VALUE, "query has no word to search for"));
    }
    let is_match = |name: &str, description: Option<&str>| {
        let text = format!("{name} {}", description.unwrap_or_default()).to_lowercase();
        words.iter().all(|word| text.contains(word))
    };
    let metadata = session.load_catalog_metadata().await?;
    let matches = metadata.schemas.iter().flat_map(list_entries).filter_map(|entry| {
        let columns = entry.columns.iter().filter(|column| is_match(&column.name, column.description.as_deref()));
        let column_names: Vec<_> = columns.map(|column| &column.name).collect();
        (is_match(entry.name, entry.description) || !column_names.is_empty()).then(|| {
            let name = format_name(entry.schema, entry.name, session.dialect());
            omit_empty_values(json!({"name": name, "kind": entry.kind, "description": entry.description, "columns": column_names}))
        })
    });
    Ok(BoundedList::from_values(matches, limits).into_response(json!({}), "tables", "add a word")?.0)
}

pub(super) async fn describe_table(
    session: &Session,
    name: &str,
    limits: ResponseLimits,
) -> SqlResult<String> {
    let dialect = session.dialect();
    let (fields, columns, enum_values) = match session
        .load_object_metadata(&parse_name(session, name)?)
        .await?
    {
        ObjectMetadata::Table(schema, table) => {
            let name = format_name(&schema, &table.name, dialect);
            let relations: Value =
                table.relations.iter().map(|relation| describe_relation(&name, relation, dialect)).collect();
            let fields = json!({"name": name, "kind": "table", "description": table.description, "relations": relations});
            (fields, table.columns, table.enum_values)
        }
        ObjectMetadata::Function(schema, function) => {
            let parameters: Value = (function.parameters.iter())
                .map(|parameter| json!({"name": parameter.name, "type": format_type_name(&parameter.data_type, dialect)}))
                .collect();
            let name = format_name(&schema, &function.name, dialect);
            let fields = json!({"name": name, "kind": "function", "description": function.description, "parameters": parameters});
            (fields, function.columns, Default::default())
        }
    };
    let columns = columns.iter().map(|column| {
        omit_empty_values(json!({
            "name": column.name,
            "type": format_type_name(&column.data_type, dialect),
            "description": column.description,
            "unit": column.unit,
            "enum_values": enum_values.get(&column.name),
        }))
    });
    let list = BoundedList::from_values(columns, limits);
    Ok(list.into_response(fields, "columns", "query information_schema.columns")?.0)
}

/// Parses `text` with the grammar of a table's name. The statement is never run.
fn parse_name(session: &Session, text: &str) -> SqlResult<Vec<String>> {
    let statement = session.parse_statement(&format!("SHOW CREATE TABLE {text}")).ok();
    statement.and_then(|statement| Some(statement.collect_references().pop()?.name)).ok_or_else(|| {
        SqlError::new(code::SYNTAX_ERROR, format!("table is not a valid name: {text}")).with_hint(
            "write it as list_tables does, with backticks around a part that has special characters",
        )
    })
}

fn describe_relation(table_name: &str, relation: &RelationMetadata, dialect: Dialect) -> Value {
    let target = relation.target.as_ref();
    omit_empty_values(json!({
        "name": relation.name,
        "kind": relation.kind,
        "is_list": relation.is_list,
        "description": relation.description,
        "target": target.map(|target| format_name(&target.schema, &target.table, dialect)),
        "join": target.map(|target| format!("FROM {table_name} a {}", target.join_clause)),
    }))
}
