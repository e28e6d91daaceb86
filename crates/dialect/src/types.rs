//! Resolution and formatting of SQL type names.

use std::sync::Arc;

use arrow::datatypes::{DECIMAL128_MAX_PRECISION, DataType, Field, FieldRef, IntervalUnit, TimeUnit};
use datafusion::common::{Result, plan_err};
use datafusion::sql::sqlparser::ast::{self, ArrayElemTypeDef, ExactNumberInfo, TimezoneInfo};
use itertools::Itertools;

use crate::Dialect;
use crate::string_kind::StringKind;

pub(crate) const LOCAL_TIMESTAMP: DataType = DataType::Timestamp(TimeUnit::Microsecond, None);
pub(crate) const INTERVAL: DataType = DataType::Interval(IntervalUnit::MonthDayNano);
pub(crate) const TIME: DataType = DataType::Time64(TimeUnit::Microsecond);
/// Represents PostgreSQL's unconstrained `numeric`.
pub(crate) const NUMERIC: DataType = DataType::Decimal128(DECIMAL128_MAX_PRECISION, 10);

pub(crate) fn build_list_type(element: DataType) -> DataType {
    DataType::new_list(element, true)
}

pub(crate) fn build_map_type(key: DataType, value: DataType) -> DataType {
    let entry = vec![Field::new("key", key, false), Field::new("value", value, true)];
    DataType::Map(Arc::new(Field::new_struct("entries", entry, false)), false)
}

/// The key and value types of a map.
pub(crate) fn get_map_entry_types(data_type: &DataType) -> Option<(&DataType, &DataType)> {
    let DataType::Map(entries, _) = data_type else { return None };
    let DataType::Struct(fields) = entries.data_type() else { return None };
    fields.iter().map(|field| field.data_type()).collect_tuple()
}

/// Resolves the SQL type `sql` to an Arrow type. Timestamps with a time zone use `time_zone`.
pub fn resolve_data_type(sql: &ast::DataType, dialect: Dialect, time_zone: &str) -> Result<DataType> {
    use ast::DataType as Sql;
    let is_databricks = dialect == Dialect::Databricks;
    let inner = |sql: &Sql| resolve_data_type(sql, dialect, time_zone);
    let zoned = || DataType::Timestamp(TimeUnit::Microsecond, Some(time_zone.into()));
    Ok(match sql {
        Sql::Decimal(size) | Sql::Dec(size) | Sql::Numeric(size) => match *size {
            ExactNumberInfo::None if is_databricks => DataType::Decimal128(10, 0),
            ExactNumberInfo::None => NUMERIC,
            ExactNumberInfo::Precision(precision) => validate_decimal_type(precision, 0)?,
            ExactNumberInfo::PrecisionAndScale(precision, scale) => validate_decimal_type(precision, scale)?,
        },
        Sql::Timestamp(_, TimezoneInfo::Tz | TimezoneInfo::WithTimeZone) => zoned(),
        Sql::Timestamp(_, TimezoneInfo::None) if is_databricks => zoned(),
        Sql::Timestamp(..) | Sql::TimestampNtz(_) => LOCAL_TIMESTAMP,
        Sql::Time(_, TimezoneInfo::None | TimezoneInfo::WithoutTimeZone) => TIME,
        Sql::Interval { .. } => INTERVAL,
        Sql::Array(ArrayElemTypeDef::AngleBracket(element) | ArrayElemTypeDef::SquareBracket(element, _)) => {
            build_list_type(inner(element)?)
        }
        Sql::Map(key, value, _) => build_map_type(inner(key)?, inner(value)?),
        Sql::Struct(fields, _) => {
            let field = |field: &ast::StructField| match &field.field_name {
                Some(name) => Ok(Field::new(&name.value, inner(&field.field_type)?, true)),
                None => plan_err!("each field of {sql} needs a name"),
            };
            DataType::Struct(fields.iter().map(field).collect::<Result<_>>()?)
        }
        _ => {
            let sql_text = sql.to_string().to_lowercase().replace('"', "");
            let name = sql_text.split('(').next().unwrap_or_default();
            match name.strip_prefix("pg_catalog.").unwrap_or(name) {
                "bool" | "boolean" => DataType::Boolean,
                "tinyint" | "byte" => DataType::Int8,
                "smallint" | "short" | "int2" => DataType::Int16,
                "int" | "integer" | "int4" | "oid" => DataType::Int32,
                "bigint" | "long" | "int8" => DataType::Int64,
                "float" if is_databricks => DataType::Float32,
                "real" | "float4" => DataType::Float32,
                "float" | "float8" | "double" | "double precision" => DataType::Float64,
                "string" | "text" | "varchar" | "char" | "character" | "character varying" | "bpchar"
                | "name" | "json" | "jsonb" | "uuid" => DataType::Utf8,
                "binary" | "bytea" => DataType::Binary,
                "date" => DataType::Date32,
                "timestamp_ltz" | "timestamptz" => zoned(),
                "void" => DataType::Null,
                _ => return plan_err!("the type {sql} is not supported"),
            }
        }
    })
}

fn validate_decimal_type(precision: u64, scale: i64) -> Result<DataType> {
    match (u8::try_from(precision), i8::try_from(scale)) {
        (Ok(precision @ 1..=DECIMAL128_MAX_PRECISION), Ok(scale @ 0..))
            if scale.unsigned_abs() <= precision =>
        {
            Ok(DataType::Decimal128(precision, scale))
        }
        _ => plan_err!(
            "decimal precision must be from 1 to 38 and scale from 0 to the precision, got ({precision}, {scale})"
        ),
    }
}

/// Returns the name of `data_type` in `dialect`, in lower case.
pub fn format_type_name(data_type: &DataType, dialect: Dialect) -> String {
    use DataType::*;
    let name = |data_type: &DataType| format_type_name(data_type, dialect);
    let (databricks, postgres) = match (data_type, dialect) {
        _ if let Some(kind) = StringKind::from_type(data_type) => return kind.get_type_name().to_owned(),
        (Dictionary(_, value), _) => return name(value),
        (Decimal128(precision, scale), Dialect::Databricks) => {
            return format!("decimal({precision},{scale})");
        }
        (Decimal128(precision, scale), Dialect::Postgres) => return format!("numeric({precision},{scale})"),
        (List(item) | LargeList(item) | FixedSizeList(item, _), _) => {
            return match dialect {
                Dialect::Databricks => format!("array<{}>", name(item.data_type())),
                Dialect::Postgres => format!("{}[]", name(item.data_type())),
            };
        }
        (Struct(fields), Dialect::Databricks) => {
            let mut fields =
                fields.iter().map(|field| format!("{}:{}", field.name(), name(field.data_type())));
            return format!("struct<{}>", fields.join(","));
        }
        (Struct(_), Dialect::Postgres) => ("", "record"),
        _ if let Some((key, value)) = get_map_entry_types(data_type) => {
            return format!("map<{},{}>", name(key), name(value));
        }
        (Null, _) => ("void", "unknown"),
        (Boolean, _) => ("boolean", "boolean"),
        (Int8, _) => ("tinyint", "smallint"),
        (Int16 | UInt8, _) => ("smallint", "smallint"),
        (Int32 | UInt16, _) => ("int", "integer"),
        (Int64 | UInt32 | UInt64, _) => ("bigint", "bigint"),
        (Float16 | Float32, _) => ("float", "real"),
        (Float64, _) => ("double", "double precision"),
        (Utf8 | LargeUtf8 | Utf8View, _) => ("string", "text"),
        (Binary | LargeBinary | BinaryView | FixedSizeBinary(_), _) => ("binary", "bytea"),
        (Date32 | Date64, _) => ("date", "date"),
        (Time32(_) | Time64(_), _) => ("time", "time without time zone"),
        (Timestamp(_, Some(_)), _) => ("timestamp", "timestamp with time zone"),
        (Timestamp(_, None), _) => ("timestamp_ntz", "timestamp without time zone"),
        (Interval(_) | Duration(_), _) => ("interval", "interval"),
        (other, _) => return other.to_string().to_lowercase(),
    };
    match dialect {
        Dialect::Databricks => databricks.to_owned(),
        Dialect::Postgres => postgres.to_owned(),
    }
}

/// Formats `data_type` for DDL: in upper case, with quoted field names.
pub fn format_declared_type(data_type: &DataType, dialect: Dialect) -> String {
    let declared = |field: &FieldRef| format_declared_type(field.data_type(), dialect);
    match (data_type, dialect) {
        (DataType::Struct(fields), Dialect::Databricks) => {
            let field =
                |field: &FieldRef| format!("{}:{}", dialect.quote_identifier(field.name()), declared(field));
            format!("STRUCT<{}>", fields.iter().map(field).join(","))
        }
        (
            DataType::List(item) | DataType::LargeList(item) | DataType::FixedSizeList(item, _),
            Dialect::Databricks,
        ) => {
            format!("ARRAY<{}>", declared(item))
        }
        _ if let Some((key, value)) = get_map_entry_types(data_type) => {
            format!("MAP<{},{}>", format_declared_type(key, dialect), format_declared_type(value, dialect))
        }
        _ => format_type_name(data_type, dialect).to_uppercase(),
    }
}
