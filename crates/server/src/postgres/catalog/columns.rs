//! The names and columns of the `pg_catalog` tables, parsed from `columns.txt`.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock};

use datafusion::arrow::datatypes::{DataType, Field, IntervalUnit, Schema, SchemaRef, TimeUnit};
use datafusion::common::{Result, internal_datafusion_err};

static SCHEMAS: LazyLock<HashMap<&str, SchemaRef>> = LazyLock::new(|| {
    let tables = include_str!("columns.txt").split("\n\n").filter(|block| !block.starts_with('#'));
    let parse_table = |block: &'static str| {
        let mut words = block.split_whitespace();
        Some((words.next()?, Arc::new(Schema::new(words.map(parse_column).collect::<Vec<_>>()))))
    };
    tables.filter_map(parse_table).collect()
});

pub(super) fn has_table(name: &str) -> bool {
    SCHEMAS.contains_key(name)
}

pub(super) fn get_table_schema(name: &str) -> Result<SchemaRef> {
    SCHEMAS.get(name).cloned().ok_or_else(|| internal_datafusion_err!("pg_catalog has no table {name}"))
}

fn parse_column(declaration: &str) -> Field {
    let name_and_type = declaration.trim_end_matches('?');
    let (name, type_name) = name_and_type.split_once(':').unwrap_or((name_and_type, "text"));
    Field::new(name, parse_type(type_name), declaration.ends_with('?'))
}

fn parse_type(name: &str) -> DataType {
    match name {
        "bool" => DataType::Boolean,
        "int2" => DataType::Int16,
        "int4" => DataType::Int32,
        "int8" => DataType::Int64,
        "float4" => DataType::Float32,
        "interval" => DataType::Interval(IntervalUnit::MonthDayNano),
        "timestamptz" => DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into())),
        _ => {
            name.strip_suffix("[]").map_or(DataType::Utf8, |item| DataType::new_list(parse_type(item), true))
        }
    }
}
