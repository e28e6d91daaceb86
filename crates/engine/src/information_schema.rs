//! The `information_schema` tables, with PostgreSQL's type names, built from a user's catalog metadata.

use std::sync::Arc;

use arrow::array::{
    ArrayRef, Int32Array, ListBuilder, RecordBatch, StringArray, StringBuilder, new_null_array,
};
use arrow::datatypes::DataType;
use cdfsql_connectors::ColumnInfo;
use cdfsql_dialect::{Dialect, format_type_name};

use crate::metadata::{CatalogMetadata, FunctionMetadata, SchemaMetadata, TableKind, TableMetadata};
use crate::{Error, ErrorKind, Result};

type BuildColumns = fn(&CatalogMetadata) -> Vec<(&'static str, ArrayRef)>;

const TABLES: [(&str, BuildColumns); 12] = [
    ("character_sets", build_character_sets),
    ("columns", build_columns),
    ("constraint_column_usage", |_| build_constraint_table(TABLE_COLUMNS, &["column_name"])),
    ("key_column_usage", |_| {
        build_constraint_table(
            TABLE_COLUMNS,
            &["column_name", "ordinal_position", "position_in_unique_constraint"],
        )
    }),
    ("parameters", build_parameters),
    ("referential_constraints", |_| {
        let unique = ["unique_constraint_catalog", "unique_constraint_schema", "unique_constraint_name"];
        build_constraint_table(unique, &["match_option", "update_rule", "delete_rule"])
    }),
    ("relations", build_relations),
    ("routines", build_routines),
    ("schemata", build_schemata),
    ("table_constraints", |_| {
        build_constraint_table(
            TABLE_COLUMNS,
            &["constraint_type", "is_deferrable", "initially_deferred", "enforced"],
        )
    }),
    ("tables", build_tables),
    ("views", build_views),
];

const CONSTRAINT_COLUMNS: [&str; 3] = ["constraint_catalog", "constraint_schema", "constraint_name"];
const TABLE_COLUMNS: [&str; 3] = ["table_catalog", "table_schema", "table_name"];

pub(crate) fn build_table(metadata: &CatalogMetadata, name: &str) -> Result<RecordBatch> {
    let Some((name, build)) = TABLES.iter().find(|(table_name, _)| table_name.eq_ignore_ascii_case(name))
    else {
        let name = format!("information_schema.{name}");
        return Err(Error::from_unknown_name(
            ErrorKind::UnknownTable,
            "table",
            &name,
            TABLES.map(|(table_name, _)| table_name),
        ));
    };
    let mut batches = metadata.batches.lock();
    if let Some(batch) = batches.get(*name) {
        return Ok(batch.clone());
    }
    let batch = RecordBatch::try_from_iter_with_nullable(
        build(metadata).into_iter().map(|(name, values)| (name, values, true)),
    )?;
    batches.insert((*name).to_owned(), batch.clone());
    Ok(batch)
}

/// Builds a table with one row for each `T`, column by column.
struct TableBuilder<T> {
    rows: Vec<T>,
    columns: Vec<(&'static str, ArrayRef)>,
}

impl<T: Copy> TableBuilder<T> {
    fn new(rows: impl IntoIterator<Item = T>) -> Self {
        Self { rows: rows.into_iter().collect(), columns: Vec::new() }
    }

    fn add_nullable_string<S: AsRef<str>>(
        mut self,
        name: &'static str,
        value: impl Fn(T) -> Option<S>,
    ) -> Self {
        self.columns.push((name, Arc::new(self.rows.iter().map(|row| value(*row)).collect::<StringArray>())));
        self
    }

    fn add_string<S: AsRef<str>>(self, name: &'static str, value: impl Fn(T) -> S) -> Self {
        self.add_nullable_string(name, |row| Some(value(row)))
    }

    fn add_constant(self, name: &'static str, value: &str) -> Self {
        self.add_string(name, |_| value)
    }

    fn add_integer(mut self, name: &'static str, value: impl Fn(T) -> Option<i32>) -> Self {
        self.columns.push((name, Arc::new(self.rows.iter().map(|row| value(*row)).collect::<Int32Array>())));
        self
    }

    fn add_string_list<'a>(
        mut self,
        name: &'static str,
        value: impl Fn(T) -> Option<&'a Vec<String>>,
    ) -> Self {
        let mut lists = ListBuilder::new(StringBuilder::new());
        lists.extend(self.rows.iter().map(|row| value(*row).map(|items| items.iter().map(Some))));
        self.columns.push((name, Arc::new(lists.finish())));
        self
    }

    fn add_nulls(mut self, data_type: DataType, names: &[&'static str]) -> Self {
        let nulls = new_null_array(&data_type, self.rows.len());
        self.columns.extend(names.iter().map(|name| (*name, nulls.clone())));
        self
    }

    fn add_type_columns<'a>(self, data_type: impl Fn(T) -> &'a DataType) -> Self {
        self.add_string("data_type", |row| get_standard_type_name(data_type(row)))
            .add_constant("udt_schema", "pg_catalog")
            .add_string("udt_name", |row| get_pg_type_name(data_type(row)))
    }
}

/// Builds an empty constraint table. With a declared key, Power BI would sort each preview by it,
/// which requires a full scan.
fn build_constraint_table(
    name_columns: [&'static str; 3],
    extra_columns: &[&'static str],
) -> Vec<(&'static str, ArrayRef)> {
    let column = |name: &&'static str| {
        (*name, new_null_array(if name.contains("position") { &DataType::Int32 } else { &DataType::Utf8 }, 0))
    };
    CONSTRAINT_COLUMNS.iter().chain(&name_columns).chain(extra_columns).map(column).collect()
}

fn build_character_sets(metadata: &CatalogMetadata) -> Vec<(&'static str, ArrayRef)> {
    TableBuilder::new([()])
        .add_nulls(DataType::Utf8, &["character_set_catalog", "character_set_schema"])
        .add_constant("character_set_name", "UTF8")
        .add_constant("character_repertoire", "UCS")
        .add_constant("form_of_use", "UTF8")
        .add_constant("default_collate_catalog", &metadata.catalog)
        .add_constant("default_collate_schema", "pg_catalog")
        .add_constant("default_collate_name", "C")
        .columns
}

fn build_schemata(metadata: &CatalogMetadata) -> Vec<(&'static str, ArrayRef)> {
    TableBuilder::new(&metadata.schemas)
        .add_constant("catalog_name", &metadata.catalog)
        .add_string("schema_name", |schema| &schema.name)
        .add_string("schema_owner", |schema| &schema.owner)
        .add_nullable_string("comment", |schema| schema.description.as_ref())
        .columns
}

fn list_tables(metadata: &CatalogMetadata) -> impl Iterator<Item = (&SchemaMetadata, &TableMetadata)> {
    metadata.schemas.iter().flat_map(|schema| schema.tables.iter().map(move |table| (schema, table)))
}

fn list_functions(metadata: &CatalogMetadata) -> impl Iterator<Item = (&SchemaMetadata, &FunctionMetadata)> {
    metadata.schemas.iter().flat_map(|schema| schema.functions.iter().map(move |function| (schema, function)))
}

fn start_table_rows<'a, T: Copy>(
    metadata: &CatalogMetadata,
    rows: impl IntoIterator<Item = ((&'a SchemaMetadata, &'a TableMetadata), T)>,
) -> TableBuilder<((&'a SchemaMetadata, &'a TableMetadata), T)> {
    TableBuilder::new(rows)
        .add_constant("table_catalog", &metadata.catalog)
        .add_string("table_schema", |((schema, _), _)| &schema.name)
        .add_string("table_name", |((_, table), _)| &table.name)
}

fn build_tables(metadata: &CatalogMetadata) -> Vec<(&'static str, ArrayRef)> {
    start_table_rows(metadata, list_tables(metadata).map(|entry| (entry, entry.1)))
        .add_string(
            "table_type",
            |(_, table)| if table.kind == TableKind::StoredView { "VIEW" } else { "BASE TABLE" },
        )
        .add_constant("is_insertable_into", "NO")
        .add_constant("is_typed", "NO")
        .add_string("table_owner", |(_, table)| &table.owner)
        .add_nullable_string("comment", |(_, table)| table.description.as_ref())
        .columns
}

/// `view_definition` is NULL: only `SHOW CREATE` checks who may see a body.
fn build_views(metadata: &CatalogMetadata) -> Vec<(&'static str, ArrayRef)> {
    start_table_rows(
        metadata,
        list_tables(metadata)
            .filter(|(_, table)| table.kind == TableKind::StoredView)
            .map(|entry| (entry, ())),
    )
    .add_nulls(DataType::Utf8, &["view_definition"])
    .add_constant("check_option", "NONE")
    .add_constant("is_updatable", "NO")
    .add_constant("is_insertable_into", "NO")
    .columns
}

fn build_columns(metadata: &CatalogMetadata) -> Vec<(&'static str, ArrayRef)> {
    let rows = list_tables(metadata)
        .flat_map(|entry| entry.1.columns.iter().zip(1..).map(move |column| (entry, column)));
    let get_precision = |column: &ColumnInfo| match column.data_type {
        DataType::Int8 | DataType::Int16 => Some((16, 2, Some(0))),
        DataType::Int32 => Some((32, 2, Some(0))),
        DataType::Int64 => Some((64, 2, Some(0))),
        DataType::Float32 => Some((24, 2, None)),
        DataType::Float64 => Some((53, 2, None)),
        DataType::Decimal128(precision, scale) => Some((precision.into(), 10, Some(scale.into()))),
        _ => None,
    };
    start_table_rows(metadata, rows)
        .add_string("column_name", |(_, (column, _))| &column.name)
        .add_integer("ordinal_position", |(_, (_, position))| Some(position))
        .add_nulls(DataType::Utf8, &["column_default"])
        .add_string("is_nullable", |(_, (column, _))| if column.nullable { "YES" } else { "NO" })
        .add_type_columns(|(_, (column, _))| &column.data_type)
        .add_nulls(DataType::Int32, &["character_maximum_length", "character_octet_length"])
        .add_integer("numeric_precision", |(_, (column, _))| Some(get_precision(column)?.0))
        .add_integer("numeric_precision_radix", |(_, (column, _))| Some(get_precision(column)?.1))
        .add_integer("numeric_scale", |(_, (column, _))| get_precision(column)?.2)
        .add_integer("datetime_precision", |(_, (column, _))| match column.data_type {
            DataType::Timestamp(..) => Some(6),
            DataType::Date32 => Some(0),
            _ => None,
        })
        .add_nulls(
            DataType::Utf8,
            &["interval_type", "character_set_name", "collation_name", "domain_schema", "domain_name"],
        )
        .add_constant("udt_catalog", &metadata.catalog)
        .add_constant("is_identity", "NO")
        .add_constant("is_generated", "NEVER")
        .add_nulls(DataType::Utf8, &["identity_generation", "generation_expression"])
        .add_constant("is_updatable", "NO")
        .add_nullable_string("comment", |(_, (column, _))| column.description.as_ref())
        .add_nullable_string("unit", |(_, (column, _))| column.unit.as_ref())
        .add_string_list("enum_values", |((_, table), (column, _))| table.enum_values.get(&column.name))
        .columns
}

fn build_relations(metadata: &CatalogMetadata) -> Vec<(&'static str, ArrayRef)> {
    let rows = list_tables(metadata)
        .flat_map(|entry| entry.1.relations.iter().map(move |relation| (entry, relation)));
    start_table_rows(metadata, rows)
        .add_string("relation_name", |(_, relation)| &relation.name)
        .add_string("relation_type", |(_, relation)| relation.kind)
        .add_string("is_list", |(_, relation)| if relation.is_list { "YES" } else { "NO" })
        .add_nullable_string("target_schema", |(_, relation)| Some(&relation.target.as_ref()?.schema))
        .add_nullable_string("target_table", |(_, relation)| Some(&relation.target.as_ref()?.table))
        .add_nullable_string("join_clause", |(_, relation)| Some(&relation.target.as_ref()?.join_clause))
        .add_nullable_string("comment", |(_, relation)| relation.description.as_ref())
        .columns
}

fn build_routines(metadata: &CatalogMetadata) -> Vec<(&'static str, ArrayRef)> {
    let mut builder = TableBuilder::new(list_functions(metadata));
    for [catalog, schema, name] in [
        ["specific_catalog", "specific_schema", "specific_name"],
        ["routine_catalog", "routine_schema", "routine_name"],
    ] {
        builder = (builder.add_constant(catalog, &metadata.catalog))
            .add_string(schema, |(schema, _)| &schema.name)
            .add_string(name, |(_, function)| &function.name);
    }
    builder
        .add_constant("routine_type", "FUNCTION")
        .add_constant("data_type", "record")
        .add_nulls(DataType::Utf8, &["routine_definition"])
        .add_string(
            "security_type",
            |(_, function)| if function.table.is_some() { "INVOKER" } else { "DEFINER" },
        )
        .add_nullable_string("comment", |(_, function)| function.description.as_ref())
        .columns
}

fn build_parameters(metadata: &CatalogMetadata) -> Vec<(&'static str, ArrayRef)> {
    let rows = list_functions(metadata).flat_map(|(schema, function)| {
        function
            .parameters
            .iter()
            .zip(1..)
            .map(move |(parameter, position)| (schema, function, parameter, position))
    });
    TableBuilder::new(rows)
        .add_constant("specific_catalog", &metadata.catalog)
        .add_string("specific_schema", |(schema, ..)| &schema.name)
        .add_string("specific_name", |(_, function, ..)| &function.name)
        .add_integer("ordinal_position", |(.., position)| Some(position))
        .add_constant("parameter_mode", "IN")
        .add_string("parameter_name", |(.., parameter, _)| &parameter.name)
        .add_type_columns(|(.., parameter, _)| &parameter.data_type)
        .columns
}

fn get_standard_type_name(data_type: &DataType) -> String {
    match data_type {
        DataType::List(_) | DataType::LargeList(_) => "ARRAY".to_owned(),
        DataType::Decimal128(..) => "numeric".to_owned(),
        other => format_type_name(other, Dialect::Postgres),
    }
}

/// Returns the type's name in `pg_type`.
fn get_pg_type_name(data_type: &DataType) -> String {
    match data_type {
        DataType::List(item) | DataType::LargeList(item) => {
            return format!("_{}", get_pg_type_name(item.data_type()));
        }
        DataType::Boolean => "bool",
        DataType::Int8 | DataType::Int16 => "int2",
        DataType::Int32 => "int4",
        DataType::Int64 => "int8",
        DataType::Float32 => "float4",
        DataType::Float64 => "float8",
        DataType::Timestamp(_, Some(_)) => "timestamptz",
        DataType::Timestamp(_, None) => "timestamp",
        other => return get_standard_type_name(other),
    }
    .to_owned()
}
