//! Matches the expressions that move a timestamp by a duration or by a zone's offset.

use arrow::datatypes::DataType;
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::logical_expr::{Expr, ExprSchemable};

use crate::expressions::{as_literal, as_string};

/// 1980. Since then, every zone's offset has been a multiple of 15 minutes and has changed on a whole minute.
pub const MODERN_ZONES_MS: i64 = 315_532_800_000;
pub(crate) const MINUTE_MS: i64 = 60_000;
pub(crate) const HOUR_MS: i64 = 60 * MINUTE_MS;
pub(crate) const DAY_MS: i64 = 24 * HOUR_MS;

/// `operand` plus `duration_ms`, plus or minus offsets of `zone`.
pub struct TimeShift<'a> {
    /// The timestamp that is moved.
    pub operand: &'a Expr,
    /// A whole number of minutes.
    pub duration_ms: i64,
    /// The zone as the statement spells it, or `None` if the shift is constant.
    pub zone: Option<String>,
    /// Whether the result is the local time of `operand` in `zone`.
    pub is_wall_clock: bool,
}

/// Matches a constant interval without months that is added to a timestamp, or a conversion between zones.
pub fn as_time_shift<'a>(expr: &'a Expr, schema: &DFSchema) -> Option<TimeShift<'a>> {
    let Expr::ScalarFunction(call) = expr else { return None };
    let (operand, settings) = call.args.split_first()?;
    let get_zone = |time: &Expr| match time.get_type(schema).ok()? {
        DataType::Timestamp(_, zone) => Some(zone.map(|zone| zone.to_string())),
        _ => None,
    };
    let (duration_ms, zone, is_wall_clock) = match (call.name(), settings) {
        ("add_interval", [interval]) => {
            let ScalarValue::IntervalMonthDayNano(Some(interval)) = as_literal(interval)? else {
                return None;
            };
            (interval.months == 0 && interval.nanoseconds % (MINUTE_MS * 1_000_000) == 0).then_some(())?;
            let duration_ms = i64::from(interval.days) * DAY_MS + interval.nanoseconds / 1_000_000;
            // Days are added in local time.
            (duration_ms, get_zone(operand)?.filter(|_| interval.days != 0), false)
        }
        (name @ ("to_wall_clock" | "from_wall_clock"), [zone]) => {
            (0, Some(as_string(as_literal(zone)?)?.to_owned()), name == "to_wall_clock")
        }
        (name, []) if name.starts_with("cast_as_") => match (get_zone(operand)?, get_zone(expr)?) {
            (Some(zone), None) => (0, Some(zone), true),
            (None, Some(zone)) => (0, Some(zone), false),
            _ => return None,
        },
        _ => return None,
    };
    Some(TimeShift { operand, duration_ms, zone: zone.filter(|zone| zone != "UTC"), is_wall_clock })
}
