//! The rows of `pg_type`, `pg_range` and `pg_proc` that describe PostgreSQL's built-in types.

use std::collections::BTreeMap;

use datafusion::arrow::array::RecordBatch;
use datafusion::common::Result;
use pgwire::api::Type;
use postgres_types::Kind;

use super::oids::{ADMINISTRATOR_OID, PG_CATALOG_OID};
use super::table_builder::TableBuilder;
use super::types::{get_type_oid, list_builtin_types};
use crate::postgres::values::get_type_length;

pub(super) const INTERNAL_LANGUAGE_OID: i32 = 12;
const FIRST_FUNCTION_OID: i32 = 5_000;

/// The `pg_type` columns that refer to an I/O function, with the suffix of that function's name.
const IO_FUNCTIONS: [(&str, &str); 4] =
    [("typinput", "in"), ("typoutput", "out"), ("typreceive", "recv"), ("typsend", "send")];

/// Types whose I/O functions have no underscore before the suffix, as in `boolin`. So do the `reg*` types.
const UNSEPARATED_TYPES: &str = "aclitem bool bpchar bytea char cid float4 float8 gtsvector int2 int2vector int4 \
    int8 name oid oidvector text tid tsquery tsvector unknown varchar xid xid8";

fn get_io_function_name(data_type: &Type, suffix: &str) -> String {
    let name = data_type.name();
    match data_type.kind() {
        _ if name.starts_with("reg") || UNSEPARATED_TYPES.split(' ').any(|other| other == name) => {
            format!("{name}{suffix}")
        }
        Kind::Array(_) => format!("array_{suffix}"),
        Kind::Range(_) => format!("range_{suffix}"),
        Kind::Multirange(_) => format!("multirange_{suffix}"),
        _ => format!("{name}_{suffix}"),
    }
}

/// Maps the name of each I/O function to an oid. Drivers recognise an array type by these names.
pub(super) fn assign_function_oids() -> BTreeMap<String, i32> {
    let names = list_builtin_types()
        .flat_map(|data_type| IO_FUNCTIONS.map(|(_, suffix)| get_io_function_name(&data_type, suffix)));
    names.zip(FIRST_FUNCTION_OID..).collect()
}

pub(super) fn build_pg_proc(function_oids: &BTreeMap<String, i32>) -> Result<TableBuilder<(&String, &i32)>> {
    TableBuilder::from_rows(function_oids)
        .with_int32("oid", |(_, oid)| **oid)
        .with_string("proname", |(name, _)| name)
        .with_int32("prorettype", |(name, _)| get_return_type_oid(name))
        .with_string("prosrc", |(name, _)| name)
        .with_constant("pronamespace", PG_CATALOG_OID)?
        .with_constant("proowner", ADMINISTRATOR_OID)?
        .with_constant("prolang", INTERNAL_LANGUAGE_OID)?
        .with_constant("prokind", "f")?
        .with_constant("provolatile", "i")?
        .with_constant("proparallel", "s")
}

fn get_return_type_oid(io_function: &str) -> i32 {
    let parsed_type = io_function.strip_suffix("in").or(io_function.strip_suffix("recv"));
    let oid = match parsed_type.map(|name| name.trim_end_matches('_')) {
        Some(name @ ("array" | "range" | "multirange")) => get_type_oid(&format!("any{name}")),
        Some(name) => get_type_oid(name),
        None => get_type_oid(if io_function.ends_with("send") { "bytea" } else { "cstring" }),
    };
    oid.unwrap_or(Type::INTERNAL.oid() as i32)
}

pub(super) fn build_pg_type(function_oids: &BTreeMap<String, i32>) -> Result<RecordBatch> {
    let array_oids: BTreeMap<_, _> = list_builtin_types()
        .filter(|array| array.name().starts_with('_'))
        .map(|array| (get_element_oid(&array), array.oid() as i32))
        .collect();
    let mut rows = TableBuilder::from_rows(list_builtin_types())
        .with_int32("oid", |data_type| data_type.oid() as i32)
        .with_string("typname", |data_type| data_type.name())
        .with_int16("typlen", get_type_length)
        .with_boolean("typbyval", |data_type| matches!(get_type_length(data_type), 1 | 2 | 4 | 8))
        .with_string("typtype", |data_type| match data_type.kind() {
            Kind::Pseudo => "p",
            Kind::Range(_) => "r",
            Kind::Multirange(_) => "m",
            _ => "b",
        })
        .with_string("typcategory", get_category)
        .with_string("typstorage", |data_type| if get_type_length(data_type) < 0 { "x" } else { "p" })
        .with_int32("typelem", get_element_oid)
        .with_int32("typarray", |data_type| array_oids.get(&(data_type.oid() as i32)).copied().unwrap_or(0))
        .with_constant("typnamespace", PG_CATALOG_OID)?
        .with_constant("typowner", ADMINISTRATOR_OID)?
        .with_constant("typisdefined", true)?
        .with_constant("typdelim", ",")?
        .with_constant("typalign", "i")?
        .with_constant("typtypmod", -1)?;
    for (column, suffix) in IO_FUNCTIONS {
        rows = rows.with_int32(column, |data_type| function_oids[&get_io_function_name(data_type, suffix)]);
    }
    rows.finish_as("pg_type")
}

pub(super) fn build_pg_range() -> Result<RecordBatch> {
    let ranges = list_builtin_types().filter_map(|range| match range.kind() {
        Kind::Range(subtype) => Some((range.oid() as i32, subtype.oid() as i32)),
        _ => None,
    });
    TableBuilder::from_rows(ranges)
        .with_int32("rngtypid", |(range, _)| *range)
        .with_int32("rngsubtype", |(_, subtype)| *subtype)
        .finish_as("pg_range")
}

fn get_element_oid(data_type: &Type) -> i32 {
    match data_type.kind() {
        Kind::Array(element) => element.oid() as i32,
        _ => 0,
    }
}

/// `pg_type.typcategory`.
fn get_category(data_type: &Type) -> &str {
    match (data_type.kind(), data_type.name()) {
        (Kind::Array(_), _) => "A",
        (Kind::Pseudo, _) => "P",
        (Kind::Range(_) | Kind::Multirange(_), _) => "R",
        (_, "bool") => "B",
        (_, "date" | "time" | "timetz" | "timestamp" | "timestamptz") => "D",
        (_, "point" | "lseg" | "path" | "box" | "polygon" | "line" | "circle") => "G",
        (_, "cidr" | "inet") => "I",
        (_, "int2" | "int4" | "int8" | "float4" | "float8" | "numeric" | "money" | "oid") => "N",
        (_, name) if name.starts_with("reg") => "N",
        (_, "name" | "text" | "bpchar" | "varchar") => "S",
        (_, "interval") => "T",
        (_, "bit" | "varbit") => "V",
        (_, "unknown") => "X",
        _ => "U",
    }
}
