//! The part of `pg_catalog` that is the same for every user.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use cdfsql_engine::list_keywords;
use datafusion::arrow::array::RecordBatch;
use datafusion::common::Result;

use super::builtin_operators::{build_pg_cast, build_pg_operator};
use super::builtin_types::{
    INTERNAL_LANGUAGE_OID, assign_function_oids, build_pg_proc, build_pg_range, build_pg_type,
};
use super::columns::{get_table_schema, has_table};
use super::oids::{ADMINISTRATOR_OID, DEFAULT_TABLESPACE_OID, SQL_LANGUAGE_OID};
use super::table_builder::TableBuilder;

/// The tables for which [`get_table`] returns rows.
const STATIC_TABLES: [&str; 9] = [
    "pg_am",
    "pg_cast",
    "pg_get_keywords",
    "pg_language",
    "pg_operator",
    "pg_proc",
    "pg_range",
    "pg_tablespace",
    "pg_type",
];

/// The tables whose rows depend on the project, the user, the connection or the time.
const DYNAMIC_TABLES: [&str; 13] = [
    "pg_attribute",
    "pg_class",
    "pg_database",
    "pg_description",
    "pg_namespace",
    "pg_proc",
    "pg_roles",
    "pg_settings",
    "pg_stat_activity",
    "pg_tables",
    "pg_timezone_names",
    "pg_user",
    "pg_views",
];

static FUNCTION_OIDS: LazyLock<BTreeMap<String, i32>> = LazyLock::new(assign_function_oids);

pub(super) fn is_table(name: &str) -> bool {
    has_table(name) || DYNAMIC_TABLES.contains(&name)
}

/// Whether the table exists and never has a row.
pub(super) fn is_empty(name: &str) -> bool {
    is_table(name) && !STATIC_TABLES.contains(&name) && !DYNAMIC_TABLES.contains(&name)
}

/// The table's columns, and its rows if it is one of [`STATIC_TABLES`].
pub(super) fn get_table(name: &str) -> Result<RecordBatch> {
    let build_named_objects = |name_column, objects: &[(i32, &'static str)]| {
        TableBuilder::from_rows(objects.to_vec())
            .with_int32("oid", |(oid, _)| *oid)
            .with_string(name_column, |(_, name)| name)
    };
    match name {
        "pg_am" => build_named_objects("amname", &[(2, "heap"), (403, "btree")])
            .with_string("amtype", |(_, name)| if *name == "heap" { "t" } else { "i" })
            .finish_as(name),
        "pg_get_keywords" => TableBuilder::from_rows(list_keywords())
            .with_string("word", |(word, _)| word)
            .with_string("catcode", |(_, category)| category)
            .finish_as(name),
        "pg_language" => {
            build_named_objects("lanname", &[(INTERNAL_LANGUAGE_OID, "internal"), (SQL_LANGUAGE_OID, "sql")])
                .with_constant("lanowner", ADMINISTRATOR_OID)?
                .finish_as(name)
        }
        "pg_cast" => build_pg_cast(),
        "pg_operator" => build_pg_operator(),
        "pg_proc" => build_pg_proc(&FUNCTION_OIDS)?.finish_as(name),
        "pg_range" => build_pg_range(),
        "pg_tablespace" => build_named_objects("spcname", &[(DEFAULT_TABLESPACE_OID, "pg_default")])
            .with_constant("spcowner", ADMINISTRATOR_OID)?
            .finish_as(name),
        "pg_type" => build_pg_type(&FUNCTION_OIDS),
        _ => get_table_schema(name).map(RecordBatch::new_empty),
    }
}

pub(super) fn get_function_oid(name: &str) -> Option<i32> {
    FUNCTION_OIDS.get(name).copied()
}

pub(super) fn get_function_name(oid: i32) -> Option<String> {
    FUNCTION_OIDS.iter().find(|(_, candidate)| **candidate == oid).map(|(name, _)| name.clone())
}
