//! The semantics of values, types and operators in each dialect.
//!
//! Every expression is built with its operands already cast, so DataFusion's type coercion changes
//! nothing. Strings are always `Utf8`, and times have microsecond precision.

mod arithmetic;
mod array_input;
mod cast;
mod coerce;
mod compare;
mod convert;
mod datetime;
mod datetime_input;
mod decimal;
mod display;
mod interval;
mod interval_input;
mod interval_length;
mod json;
mod json_value;
mod kernel;
mod signed_zero;
mod sort_key;
mod sql_cast;
mod temporal_arithmetic;
mod time_zone;
mod typed_expr;

use std::sync::Arc;

use arrow::array::timezone::Tz;
use arrow::datatypes::{DataType, TimeUnit};
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::Expr;

pub(crate) use array_input::{parse_escaped_bytes, parse_hex};
pub(crate) use compare::{build_balanced_chain, build_interval_seconds};
pub(crate) use datetime::{TimeZoneRules, build_out_of_range_error, check_year};
pub(crate) use datetime_input::JULIAN_DAY_OF_EPOCH;
pub(crate) use interval::{from_fields, get_day_time_nanos, scale_interval, to_seconds};
pub(crate) use interval_input::{IntervalUnit, is_interval_unit, split_while};
pub(crate) use interval_length::resolve_interval_units;
pub(crate) use json_value::{JsonValue, split_json_array, split_json_object, validate_json};
pub(crate) use kernel::{Kernel, KernelOutput, Row, can_fail, check_value_size};
pub(crate) use sort_key::{build_sort_key, convert_to_sort_keys};
pub(crate) use sql_cast::{infer_decimal_type, parse_qualifier};
pub use time_zone::normalize_time_zone;
pub(crate) use time_zone::{parse_dialect_zone, parse_zone, parse_zone_argument};
pub(crate) use typed_expr::{TypedExpr, contains_node, simplify_expr};

use crate::{Dialect, format_type_name};

/// Builds typed expressions for one dialect and session time zone.
#[derive(Clone, Debug)]
pub(crate) struct ExprBuilder {
    pub dialect: Dialect,
    pub zone: Arc<str>,
    tz: Tz,
}

impl ExprBuilder {
    pub fn new(dialect: Dialect, time_zone: &str) -> Result<Self> {
        Ok(Self { dialect, zone: normalize_time_zone(time_zone)?.into(), tz: parse_zone(time_zone)? })
    }

    pub fn with_dialect(&self, dialect: Dialect) -> Self {
        Self { dialect, ..self.clone() }
    }

    pub fn is_databricks(&self) -> bool {
        self.dialect == Dialect::Databricks
    }

    pub fn get_timestamp_type(&self) -> DataType {
        DataType::Timestamp(TimeUnit::Microsecond, Some(Arc::clone(&self.zone)))
    }

    pub fn format_type(&self, data_type: &DataType) -> String {
        format_type_name(data_type, self.dialect)
    }

    /// Creates a kernel whose result depends on the dialect or the time zone.
    pub fn create_kernel(&self, name: &str, return_type: DataType) -> Kernel {
        Kernel::new(name, return_type).with_captured_setting(format!("{} {}", self.dialect, self.zone))
    }
}

/// Builds `CAST(expr AS to)` with the semantics of `dialect`. A literal is converted immediately.
pub fn cast_expr(
    expr: Expr,
    from: &DataType,
    to: &DataType,
    dialect: Dialect,
    time_zone: &str,
) -> Result<Expr> {
    Ok(ExprBuilder::new(dialect, time_zone)?.build_cast(&TypedExpr::new(expr, from.clone()), to)?.expr)
}

/// Parses `text` as PostgreSQL parses a string literal of type `to`.
pub fn parse_literal(text: &str, to: &DataType, time_zone: &str) -> Result<ScalarValue> {
    ExprBuilder::new(Dialect::Postgres, time_zone)?.convert_value(&ScalarValue::from(text), to)
}
