//! PostgreSQL's two names for each type: `int8` in the catalog, `bigint` in SQL.

use std::collections::HashMap;
use std::sync::LazyLock;

use pgwire::api::Type;

use crate::error::{SqlError, SqlResult, code};

/// All built-in types have an oid below this.
const MAX_BUILTIN_OID: u32 = 10_000;

const SQL_NAMES: [(&str, &str); 13] = [
    ("bool", "boolean"),
    ("bpchar", "character"),
    ("float4", "real"),
    ("float8", "double precision"),
    ("int2", "smallint"),
    ("int4", "integer"),
    ("int8", "bigint"),
    ("time", "time without time zone"),
    ("timestamp", "timestamp without time zone"),
    ("timestamptz", "timestamp with time zone"),
    ("timetz", "time with time zone"),
    ("varbit", "bit varying"),
    ("varchar", "character varying"),
];

pub(super) fn list_builtin_types() -> impl Iterator<Item = Type> {
    (0..MAX_BUILTIN_OID).filter_map(Type::from_oid)
}

pub(super) fn get_sql_name(kind: &Type) -> String {
    let (name, brackets) = kind.name().strip_prefix('_').map_or((kind.name(), ""), |item| (item, "[]"));
    let name = SQL_NAMES.iter().find(|(short, _)| *short == name).map_or(name, |(_, long)| long);
    format!("{name}{brackets}")
}

pub(super) fn get_type_name(oid: i32) -> Option<String> {
    Type::from_oid(oid.try_into().ok()?).map(|kind| get_sql_name(&kind))
}

/// Accepts the catalog name or the SQL name.
pub(super) fn get_type_oid(name: &str) -> Option<i32> {
    static OIDS: LazyLock<HashMap<String, i32>> = LazyLock::new(|| {
        let names =
            |kind: Type| [kind.name().to_owned(), get_sql_name(&kind)].map(|name| (name, kind.oid() as i32));
        // SQL's `char` is not the catalog's one-byte type of that name.
        let aliases = [
            ("char", Type::BPCHAR),
            ("int", Type::INT4),
            ("decimal", Type::NUMERIC),
            ("float", Type::FLOAT8),
        ];
        let aliases = aliases.map(|(name, kind)| (name.to_owned(), kind.oid() as i32));
        list_builtin_types().flat_map(names).chain(aliases).collect()
    });
    OIDS.get(name.to_lowercase().trim_start_matches("pg_catalog.")).copied()
}

/// Returns the oid of a type as it is written in SQL, with or without a length or a precision.
pub(crate) fn resolve_type_oid(declaration: &str) -> SqlResult<u32> {
    let name = match (declaration.split_once('('), declaration.split_once(')')) {
        (Some((before, _)), Some((_, after))) => format!("{before}{after}"),
        _ => declaration.to_owned(),
    };
    let oid = get_type_oid(&name).map(i32::unsigned_abs);
    oid.ok_or_else(|| SqlError::new(code::UNKNOWN_OBJECT, format!("type \"{name}\" does not exist")))
}
