//! Recognises the expressions that put a timestamp in a bucket.

use arrow::array::timezone::Tz;
use arrow::datatypes::{DataType, TimeUnit};
use cdfsql_cdf::{Bucketing, DAY_MS, HOUR_MS, MIN_TIMESTAMP_MS, MINUTE_MS, SECOND_MS, is_utc};
use cdfsql_planner::expressions::{as_cast, as_function_call, as_literal, as_string, find_column_index};
use cdfsql_planner::time_shift::{MODERN_ZONES_MS, TimeShift, as_time_shift};
use chrono::{DateTime, Offset, TimeZone};
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::logical_expr::{BinaryExpr, Expr, ExprSchemable, Operator};

/// A grid on whose cells some expressions are constant for each series, from some time on.
#[derive(Clone, Debug)]
pub(crate) struct Buckets {
    pub(crate) grid: Bucketing,
    /// In a zone, this is 1980 or later: CDF cannot align to older offsets.
    pub(crate) valid_from: i64,
    /// The functions of the timestamp that the expressions depend on.
    pub(crate) keys: Vec<Expr>,
    /// Whether an expression tests `value` for NULL, which only Bad points can vary in.
    pub(crate) has_null_test: bool,
}

impl Buckets {
    pub(super) fn new_unbucketed() -> Self {
        Self::from_grid(Bucketing::SingleBucket, MIN_TIMESTAMP_MS)
    }

    fn from_grid(grid: Bucketing, valid_from: i64) -> Self {
        Self { grid, valid_from, keys: Vec::new(), has_null_test: false }
    }

    fn new_fixed(step_ms: i64, origin_ms: i64) -> Option<Self> {
        let whole_seconds = step_ms > 0 && step_ms % SECOND_MS == 0 && origin_ms % SECOND_MS == 0;
        whole_seconds.then(|| {
            Self::from_grid(
                Bucketing::Fixed { step_ms, origin_ms: origin_ms.rem_euclid(step_ms) },
                MIN_TIMESTAMP_MS,
            )
        })
    }

    /// Returns the buckets of a time, given `self`, the buckets of that time after `shifts`.
    fn undo_shifts(self, shifts: &[TimeShift]) -> Option<Self> {
        if shifts.is_empty() {
            return Some(self);
        }
        let (step_ms, origin_ms) = as_fixed(&self.grid)?;
        let zones: Vec<_> = shifts.iter().filter_map(|shift| shift.zone.as_deref()).collect();
        let grid = match (shifts, zones.as_slice()) {
            (_, []) => {
                Self::new_fixed(
                    step_ms,
                    origin_ms - shifts.iter().map(|shift| shift.duration_ms).sum::<i64>(),
                )?
                .grid
            }
            // An abbreviation or an offset can mean another zone to the dialect than to CDF.
            ([TimeShift { is_wall_clock: true, .. }], [zone])
                if zone.contains('/') && step_ms % DAY_MS == 0 && origin_ms % DAY_MS == 0 =>
            {
                zone.parse::<Tz>().ok()?;
                let is_monthly = matches!(self.grid, Bucketing::Months(_));
                if is_monthly {
                    Bucketing::Months((*zone).to_owned())
                } else {
                    Bucketing::Days((*zone).to_owned())
                }
            }
            _ => {
                let zone_steps: Vec<_> =
                    zones.iter().map(|zone| compute_hour_step(zone)).collect::<Option<_>>()?;
                let lengths =
                    shifts.iter().map(|shift| shift.duration_ms.abs()).chain(zone_steps).chain([origin_ms]);
                Self::new_fixed(lengths.fold(step_ms, compute_gcd), 0)?.grid
            }
        };
        let max_shift_ms = shifts.iter().map(|shift| shift.duration_ms.abs()).sum::<i64>();
        let is_always_valid = zones.is_empty() && self.valid_from == MIN_TIMESTAMP_MS;
        let valid_from = if is_always_valid { MIN_TIMESTAMP_MS } else { MODERN_ZONES_MS + max_shift_ms };
        Some(Self::from_grid(grid, valid_from))
    }

    /// A grid on which both expressions are constant.
    pub(super) fn intersect_with(self, other: Self) -> Option<Self> {
        let valid_from = self.valid_from.max(other.valid_from);
        let grid = match (self.grid, other.grid) {
            (Bucketing::SingleBucket, grid) | (grid, Bucketing::SingleBucket) => grid,
            (a, b) if a == b => a,
            (Bucketing::Days(a), Bucketing::Months(b)) | (Bucketing::Months(a), Bucketing::Days(b))
                if a == b =>
            {
                Bucketing::Days(a)
            }
            (a, b) => {
                let ((step_a, origin_a), (step_b, origin_b)) = (as_fixed(&a)?, as_fixed(&b)?);
                Self::new_fixed(
                    compute_gcd(compute_gcd(step_a, step_b), (origin_a - origin_b).abs()),
                    origin_a,
                )?
                .grid
            }
        };
        let has_null_test = self.has_null_test || other.has_null_test;
        Some(Self { grid, valid_from, keys: [self.keys, other.keys].concat(), has_null_test })
    }
}

/// The step and origin of a fixed grid that has a line wherever this one has.
fn as_fixed(grid: &Bucketing) -> Option<(i64, i64)> {
    match grid {
        Bucketing::Fixed { step_ms, origin_ms } => Some((*step_ms, *origin_ms)),
        Bucketing::Days(zone) | Bucketing::Months(zone) => {
            Some((if is_utc(zone) { DAY_MS } else { compute_hour_step(zone)? }, 0))
        }
        Bucketing::SingleBucket => None,
    }
}

fn compute_gcd(a: i64, b: i64) -> i64 {
    if b == 0 { a } else { compute_gcd(b, a % b) }
}

/// The longest step, up to an hour, that every local hour in the zone starts on.
fn compute_hour_step(zone: &str) -> Option<i64> {
    let zone: Tz = zone.parse().ok()?;
    (0..240).try_fold(HOUR_MS, |step, quarter| {
        Some(compute_gcd(step, get_offset_ms(zone, MODERN_ZONES_MS + quarter * 91 * DAY_MS)?.abs()))
    })
}

fn get_offset_ms(zone: Tz, time_ms: i64) -> Option<i64> {
    let time = DateTime::from_timestamp_millis(time_ms)?.naive_utc();
    Some(i64::from(zone.offset_from_utc_datetime(&time).fix().local_minus_utc()) * SECOND_MS)
}

/// Returns the zone in which a function sees `argument`, and the shifts by which `argument` follows from the
/// column of `schema` at `timestamp_index`.
fn trace_time<'a>(
    argument: &'a Expr,
    timestamp_index: usize,
    schema: &DFSchema,
) -> Option<(String, Vec<TimeShift<'a>>)> {
    let DataType::Timestamp(_, zone) = argument.get_type(schema).ok()? else { return None };
    let (mut inner, mut shifts) = (argument, Vec::new());
    while find_column_index(inner, schema) != Some(timestamp_index) {
        inner = match as_cast(inner) {
            Some((from, DataType::Timestamp(TimeUnit::Nanosecond | TimeUnit::Microsecond, zone))) => {
                let from_zoneless = matches!(from.get_type(schema).ok()?, DataType::Timestamp(_, None));
                (!from_zoneless || zone.as_deref().is_none_or(is_utc)).then_some(from)?
            }
            _ => {
                shifts.push(as_time_shift(inner, schema)?);
                shifts.last()?.operand
            }
        };
    }
    Some((zone.as_deref().unwrap_or("UTC").to_owned(), shifts))
}

/// The buckets of `expr`, if it is one of the known ways to round down the column of `schema` at `timestamp_index`.
pub(super) fn match_buckets(expr: &Expr, timestamp_index: usize, schema: &DFSchema) -> Option<Buckets> {
    let trace = |time| trace_time(time, timestamp_index, schema);
    let match_calendar = |unit: &str, time| {
        let (zone, shifts) = trace(time)?;
        build_calendar_buckets(unit, &zone)?.undo_shifts(&shifts)
    };
    let unit_of = |unit: &Expr| Some(as_string(as_literal(unit)?)?.to_lowercase());
    if let Some((time, DataType::Date32)) = as_cast(expr) {
        return match_calendar("day", time);
    }
    if let Some([unit, time]) = as_function_call(expr, &["date_trunc"]) {
        return match_calendar(&unit_of(unit)?, time);
    }
    if let Some([part, time]) = as_function_call(expr, &["date_part"]) {
        return match unit_of(part)?.as_str() {
            "dow" | "isodow" | "doy" | "isoyear" => match_calendar("day", time),
            "second" => None,
            unit => match_calendar(unit, time),
        };
    }
    if let Some([stride, time, origin @ ..]) = as_function_call(expr, &["date_bin"]) {
        let origin_ms = origin.first().map_or(Some(0), |origin| to_milliseconds(as_literal(origin)?))?;
        return build_date_bin_buckets(as_literal(stride)?, origin_ms)?.undo_shifts(&trace(time)?.1);
    }
    // Spark's `time_bucket` is `date_bin` on the local clock.
    if let Some([stride, time, origin]) = as_function_call(expr, &["time_bucket"]) {
        let ((zone, mut shifts), origin_ms) = (trace(time)?, to_milliseconds(as_literal(origin)?)?);
        let local_origin_ms = origin_ms + get_offset_ms(zone.parse().ok()?, origin_ms)?;
        shifts.push(TimeShift { operand: time, duration_ms: 0, zone: Some(zone), is_wall_clock: true });
        return build_date_bin_buckets(as_literal(stride)?, local_origin_ms)?.undo_shifts(&shifts);
    }
    // `time_bucket` with a zone uses the time itself only to tell the two instances of a repeated hour apart.
    if let Some([local_start, time, Expr::Literal(..)]) = as_function_call(expr, &["resolve_bucket_start"]) {
        return match_buckets(local_start, timestamp_index, schema).filter(|_| trace(time).is_some());
    }
    let (seconds, divisor) = match as_function_call(expr, &["floor"]) {
        Some([quotient]) => as_integer_division(unwrap_float_casts(quotient)).unwrap_or((quotient, 1)),
        _ => as_integer_division(expr)
            .filter(|_| expr.get_type(schema).is_ok_and(|quotient| quotient.is_integer()))?,
    };
    let is_whole_seconds = as_function_call(expr, &["floor"]).is_none();
    let (_, shifts) = trace(as_epoch_argument(seconds, is_whole_seconds)?)?;
    // Whole seconds and integer division round towards zero, so before 1970 the cells are others.
    Buckets { valid_from: 0, ..Buckets::new_fixed(divisor.checked_mul(SECOND_MS)?, 0)? }.undo_shifts(&shifts)
}

fn build_calendar_buckets(unit: &str, zone: &str) -> Option<Buckets> {
    let valid_from = if is_utc(zone) { MIN_TIMESTAMP_MS } else { MODERN_ZONES_MS };
    let grid = match unit {
        "second" => Buckets::new_fixed(SECOND_MS, 0)?.grid,
        "minute" => Buckets::new_fixed(MINUTE_MS, 0)?.grid,
        "hour" => Buckets::new_fixed(compute_hour_step(zone)?, 0)?.grid,
        "day" | "week" => Bucketing::Days(zone.to_owned()),
        "month" | "quarter" | "year" => Bucketing::Months(zone.to_owned()),
        _ => return None,
    };
    Some(Buckets::from_grid(grid, valid_from))
}

/// `date_bin` counts from its origin in UTC, whatever the zone.
fn build_date_bin_buckets(stride: &ScalarValue, origin_ms: i64) -> Option<Buckets> {
    let ScalarValue::IntervalMonthDayNano(Some(stride)) =
        stride.cast_to(&DataType::Interval(arrow::datatypes::IntervalUnit::MonthDayNano)).ok()?
    else {
        return None;
    };
    match stride.months {
        0 if stride.nanoseconds % 1_000_000 == 0 => {
            Buckets::new_fixed(i64::from(stride.days) * DAY_MS + stride.nanoseconds / 1_000_000, origin_ms)
        }
        0 => None,
        _ => Buckets::new_fixed(DAY_MS, origin_ms),
    }
}

fn to_milliseconds(time: &ScalarValue) -> Option<i64> {
    match time {
        ScalarValue::TimestampMicrosecond(Some(micros), _) if micros % 1_000 == 0 => Some(micros / 1_000),
        ScalarValue::TimestampNanosecond(Some(nanos), _) if nanos % 1_000_000 == 0 => Some(nanos / 1_000_000),
        _ => None,
    }
}

/// `x / n` for a whole number `n`.
fn as_integer_division(expr: &Expr) -> Option<(&Expr, i64)> {
    let Expr::BinaryExpr(BinaryExpr { left, op: Operator::Divide, right }) = expr else { return None };
    let ScalarValue::Float64(Some(divisor)) = as_literal(right)?.cast_to(&DataType::Float64).ok()? else {
        return None;
    };
    (divisor.fract() == 0.0 && divisor.abs() < 1e12).then_some((left, divisor as i64))
}

/// The timestamp whose seconds since 1970 the expression is. Only `floor` is trusted to drop the fraction,
/// since a cast to an integer may round to the nearest.
fn as_epoch_argument(expr: &Expr, must_be_whole: bool) -> Option<&Expr> {
    let floored = |expr| as_function_call(expr, &["floor"]).and_then(<[Expr]>::first);
    let mut expr = unwrap_float_casts(expr);
    if let Some((inner, DataType::Int64)) = as_cast(expr) {
        expr = floored(inner).map_or(expr, |_| inner);
    }
    match (as_function_call(expr, &["date_part"]), as_function_call(expr, &["to_unixtime"]), floored(expr)) {
        (Some([part, time]), ..)
            if !must_be_whole && as_string(as_literal(part)?)?.eq_ignore_ascii_case("epoch") =>
        {
            Some(time)
        }
        (_, Some([time]), _) => Some(time),
        (.., Some(inner)) => as_epoch_argument(inner, false),
        _ => None,
    }
}

fn unwrap_float_casts(expr: &Expr) -> &Expr {
    match as_cast(expr) {
        Some((inner, DataType::Float64)) => unwrap_float_casts(inner),
        _ => expr,
    }
}

pub(super) fn format_bucketing(grid: &Bucketing) -> String {
    match grid {
        Bucketing::SingleBucket => "over the whole range".to_owned(),
        Bucketing::Fixed { step_ms, .. } => format!("by {} seconds", step_ms / SECOND_MS),
        Bucketing::Days(zone) => format!("by day in {zone}"),
        Bucketing::Months(zone) => format!("by month in {zone}"),
    }
}
