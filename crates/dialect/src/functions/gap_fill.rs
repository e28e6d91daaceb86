//! `time_bucket_gapfill`, `locf` and `interpolate`.
//!
//! A call binds to a marker that holds its arguments. The binder's `gap_fill` replaces the markers with plan nodes,
//! which it builds from the expressions here.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Int64Builder, ListBuilder, UInt64Array};
use arrow::compute::kernels::zip::zip;
use arrow::compute::{is_not_null, take};
use arrow::datatypes::{
    DataType, Field, FieldRef, IntervalMonthDayNano, IntervalMonthDayNanoType, TimestampMicrosecondType,
};
use datafusion::common::{Result, ScalarValue, plan_datafusion_err, plan_err};
use datafusion::logical_expr::function::{PartitionEvaluatorArgs, WindowUDFFieldArgs};
use datafusion::logical_expr::{Expr, PartitionEvaluator, Signature, Volatility, WindowUDF, WindowUDFImpl};

use super::definition::{FunctionDefinition, define_common};
use crate::types::{INTERVAL, LOCAL_TIMESTAMP, build_list_type};
use crate::values::{
    ExprBuilder, Kernel, TimeZoneRules, TypedExpr, check_value_size, contains_node, get_day_time_nanos,
    parse_zone,
};

/// Its marker's arguments are the width, the time, the zone, the start and the finish.
pub(crate) const GAP_FILL_FUNCTION: &str = "time_bucket_gapfill";
/// Its marker's arguments are the value, `prev`, and whether NULL is missing.
pub(crate) const LOCF_FUNCTION: &str = "locf";
/// Its marker's arguments are the value, then the time and the value of `prev` and of `next`.
pub(crate) const INTERPOLATE_FUNCTION: &str = "interpolate";

const MAX_BUCKETS: i128 = 1_000_000;
const MIN_MONTH_MICROS: i128 = 28 * 86_400_000_000;

pub(super) const FUNCTIONS: &[FunctionDefinition] = &[
    define_common(
        "time_bucket_gapfill(bucket_width, ts, [start = NULL], [finish = NULL])",
        "Like `time_bucket`, as a key of GROUP BY, with a row for each empty bucket from `start` to `finish`. These default to the bounds of `ts` in WHERE.",
        build_gap_fill_marker,
    ),
    define_common(
        "time_bucket_gapfill(bucket_width, ts, timezone, [start = NULL], [finish = NULL])",
        "The same, with the buckets of `timezone`.",
        build_gap_fill_marker,
    ),
    define_common(
        "locf(value, [prev = NULL], [treat_null_as_missing = NULL])",
        "With `time_bucket_gapfill`: `value`, or in an empty bucket the last one before it. `prev` precedes the first bucket.",
        |builder, args| {
            let null = TypedExpr::new_null();
            let prev = args.get(1).unwrap_or(&null);
            let mut arguments = builder.cast_to_common_type(&[args[0].clone(), prev.clone()])?;
            arguments.push(builder.coerce_to_boolean(args.get(2).unwrap_or(&null))?);
            Ok(build_marker(LOCF_FUNCTION, arguments[0].data_type.clone(), &arguments))
        },
    ),
    define_common(
        "interpolate(value, [prev = NULL], [next = NULL])",
        "With `time_bucket_gapfill`: `value`, or where it is missing the line between its neighbours. `prev` and `next` are `(time, value)` outside the buckets.",
        |builder, args| {
            let mut arguments = vec![builder.coerce_to_float(&args[0])?];
            for (index, name) in [(1, "prev"), (2, "next")] {
                arguments.extend(split_point(builder, args.get(index), name)?);
            }
            Ok(build_marker(INTERPOLATE_FUNCTION, DataType::Float64, &arguments))
        },
    ),
];

/// Returns the arguments of `expr` if it is the marker of the function `name`.
pub(crate) fn as_marker<'a>(expr: &'a Expr, name: &str) -> Option<&'a [Expr]> {
    match expr {
        Expr::ScalarFunction(call) if call.name() == name => Some(&call.args),
        _ => None,
    }
}

/// Returns the error for a call of the function `name` in a position where no bucket is filled.
pub(crate) fn build_misplaced_call_error(name: &str) -> datafusion::common::DataFusionError {
    match name {
        GAP_FILL_FUNCTION => {
            plan_datafusion_err!("{name} must be an entire key of GROUP BY, and only one key")
        }
        _ => plan_datafusion_err!(
            "{name} belongs in the select list of a query that groups by {GAP_FILL_FUNCTION}, outside any aggregate"
        ),
    }
}

fn build_marker(name: &'static str, data_type: DataType, arguments: &[TypedExpr]) -> TypedExpr {
    Kernel::new(name, data_type).map_arrays(arguments, move |_| Err(build_misplaced_call_error(name)))
}

fn build_gap_fill_marker(builder: &ExprBuilder, args: &[TypedExpr]) -> Result<TypedExpr> {
    let is_zone = |zone: &TypedExpr| zone.as_string().is_some_and(|name| parse_zone(name).is_ok());
    let has_zone = args.len() == 5 || args.get(2).is_some_and(is_zone);
    let zone = if has_zone { args[2].clone() } else { TypedExpr::new_null() };
    if !zone.data_type.is_null() {
        parse_zone(zone.require_constant_string("timezone")?)?;
    }
    let time = match args[1].data_type {
        DataType::Date32 => args[1].clone(),
        _ => builder.coerce_to_timestamp(&args[1])?,
    };
    let mut arguments = vec![args[0].clone(), time, zone];
    let bucket = builder.build_function("time_bucket", &arguments)?;
    let bound_type = get_bound_type(&arguments[1].data_type);
    for index in [2, 3] {
        let bound = args.get(index + usize::from(has_zone));
        arguments.push(builder.coerce_to(bound.unwrap_or(&TypedExpr::new_null()), &bound_type)?);
    }
    Ok(build_marker(GAP_FILL_FUNCTION, bucket.data_type, &arguments))
}

/// Returns the timestamp type of the start and the finish, for times of `time_type`.
pub(crate) fn get_bound_type(time_type: &DataType) -> DataType {
    if *time_type == DataType::Date32 { LOCAL_TIMESTAMP } else { time_type.clone() }
}

/// Returns the time and the value of the argument `name` of `interpolate`.
fn split_point(builder: &ExprBuilder, point: Option<&TypedExpr>, name: &str) -> Result<[TypedExpr; 2]> {
    let [time, value] = match point.map(|point| (point, &point.data_type)) {
        None | Some((_, DataType::Null)) => [TypedExpr::new_null(), TypedExpr::new_null()],
        Some((point, DataType::Struct(fields))) if fields.len() == 2 => {
            [builder.access_field(point, fields[0].name())?, builder.access_field(point, fields[1].name())?]
        }
        Some((_, other)) => {
            return plan_err!("{name} must be (time, value), got {}", builder.format_type(other));
        }
    };
    Ok([builder.coerce_to_instant(&time)?, builder.coerce_to_float(&value)?])
}

/// Checks the bounds, and returns a distance that is no longer than any bucket without a clock change.
fn compute_stride_micros(
    width: Option<IntervalMonthDayNano>,
    start: Option<i64>,
    finish: Option<i64>,
) -> Result<i64> {
    let require = |bound: Option<i64>, name: &str| {
        bound.ok_or_else(|| plan_datafusion_err!("{GAP_FILL_FUNCTION}: {name} must not be NULL"))
    };
    let length = i128::from(require(finish, "finish")?) - i128::from(require(start, "start")?);
    let stride = width
        .map_or(0, |width| i128::from(width.months) * MIN_MONTH_MICROS + get_day_time_nanos(width) / 1_000);
    if stride <= 0 {
        return plan_err!("{GAP_FILL_FUNCTION}: bucket_width must be positive");
    }
    if length < 0 {
        return plan_err!("{GAP_FILL_FUNCTION}: finish must not be before start");
    }
    if length > MAX_BUCKETS * stride {
        return plan_err!(
            "{GAP_FILL_FUNCTION}: bucket_width gives {} buckets from start to finish, and the limit is {MAX_BUCKETS}",
            (length - 1) / stride + 1
        );
    }
    Ok(i64::try_from(stride).unwrap_or(i64::MAX))
}

/// Appends times from `start` until `finish` such that each bucket contains at least one.
fn append_sample_times(times: &mut Int64Builder, start: i64, finish: i64, stride: i64, rules: TimeZoneRules) {
    let mut time = start;
    while time < finish {
        times.append_value(time);
        let next = time.saturating_add(stride).min(finish - 1);
        // A bucket that a clock change shortens contains the last instant before it or the first after it.
        let (mut before, mut after, offset) = (time, next, rules.get_offset_seconds(time));
        if offset != rules.get_offset_seconds(next) {
            while after - before > 1 {
                let middle = before.midpoint(after);
                *if rules.get_offset_seconds(middle) == offset { &mut before } else { &mut after } = middle;
            }
            times.append_slice(&[before, after]);
        }
        time = next.max(time + 1);
    }
}

impl ExprBuilder {
    /// Builds a list of a NULL, then of microseconds that cover every bucket from `start` to `finish`.
    pub fn build_sample_times(
        &self,
        width: &TypedExpr,
        zone: &TypedExpr,
        [start, finish]: &[TypedExpr; 2],
    ) -> Result<TypedExpr> {
        let arguments = [self.build_cast(width, &INTERVAL)?, start.clone(), finish.clone()];
        check_constant_bounds(&arguments)?;
        let zone_name = zone.as_string().unwrap_or(&self.zone);
        let rules = TimeZoneRules::new(Some(parse_zone(zone_name)?));
        // It is volatile so that the optimizer does not copy the list into the plan.
        let kernel = Kernel::new("list_bucket_times", build_list_type(DataType::Int64))
            .with_captured_setting(zone_name)
            .with_volatility(Volatility::Volatile);
        Ok(kernel.map_arrays(&arguments, move |arrays| {
            let [starts, finishes] =
                [1, 2].map(|index| arrays[index].as_primitive::<TimestampMicrosecondType>());
            let widths = arrays[0].as_primitive::<IntervalMonthDayNanoType>();
            let mut lists = ListBuilder::new(Int64Builder::new());
            for (width, start, finish) in itertools::izip!(widths, starts, finishes) {
                let stride = compute_stride_micros(width, start, finish)?;
                lists.values().append_null();
                append_sample_times(lists.values(), start.unwrap_or(0), finish.unwrap_or(0), stride, rules);
                check_value_size(size_of_val(lists.values().values_slice()))?;
                lists.append(true);
            }
            Ok(Arc::new(lists.finish()))
        }))
    }

    /// Builds the value at `time` on the line between two points, each a time and a value. It is not extrapolated.
    pub fn build_interpolation(&self, time: TypedExpr, points: [TypedExpr; 4]) -> TypedExpr {
        let arguments = [&[time][..], &points].concat();
        Kernel::new("interpolate_linearly", DataType::Float64).map_rows(&arguments, |row| {
            let (time, start, end) = (row.get_micros(0), row.get_micros(1), row.get_micros(3));
            let (first, last) = (row.get_float(2), row.get_float(4));
            Ok(Some(match () {
                () if time <= start => first,
                () if time >= end => last,
                () => first + (last - first) * (time.abs_diff(start) as f64 / end.abs_diff(start) as f64),
            }))
        })
    }
}

/// Rejects a constant width, start and finish before any row is read.
fn check_constant_bounds(arguments: &[TypedExpr; 3]) -> Result<()> {
    let depends_on_statement = |node: &Expr| {
        matches!(node, Expr::ScalarFunction(call) if call.func.signature().volatility != Volatility::Immutable)
            || matches!(node, Expr::Placeholder(_) | Expr::OuterReferenceColumn(..) | Expr::ScalarSubquery(_))
    };
    if arguments.iter().any(|argument| contains_node(&argument.expr, depends_on_statement)) {
        return Ok(());
    }
    match arguments.each_ref().map(|argument| argument.evaluate_constant().ok().flatten()) {
        [
            Some(ScalarValue::IntervalMonthDayNano(width)),
            Some(ScalarValue::TimestampMicrosecond(start @ Some(_), _)),
            Some(ScalarValue::TimestampMicrosecond(finish @ Some(_), _)),
        ] => compute_stride_micros(width, start, finish).map(drop),
        _ => Ok(()),
    }
}

/// A window function of `(value, is_source, default)`: `value` in the nearest row where `is_source` is true,
/// starting with the current row, or else `default`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct NearestValue {
    searches_forward: bool,
    signature: Signature,
}

impl NearestValue {
    pub fn create_function(searches_forward: bool) -> Arc<WindowUDF> {
        let signature = Signature::any(3, Volatility::Immutable);
        Arc::new(WindowUDF::new_from_impl(Self { searches_forward, signature }))
    }
}

impl WindowUDFImpl for NearestValue {
    fn name(&self) -> &str {
        if self.searches_forward { "next_value" } else { "previous_value" }
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn partition_evaluator(&self, _: PartitionEvaluatorArgs) -> Result<Box<dyn PartitionEvaluator>> {
        Ok(Box::new(self.clone()))
    }

    fn field(&self, arguments: WindowUDFFieldArgs) -> Result<FieldRef> {
        let data_type =
            arguments.get_input_field(0).map_or(DataType::Null, |value| value.data_type().clone());
        Ok(Arc::new(Field::new(arguments.name(), data_type, true)))
    }
}

impl PartitionEvaluator for NearestValue {
    fn evaluate_all(&mut self, arguments: &[ArrayRef], row_count: usize) -> Result<ArrayRef> {
        let is_source = arguments[1].as_boolean();
        let (mut source_indexes, mut nearest) = (vec![None; row_count], None);
        for position in 0..row_count {
            let index = if self.searches_forward { row_count - 1 - position } else { position };
            if is_source.is_valid(index) && is_source.value(index) {
                nearest = Some(index as u64);
            }
            source_indexes[index] = nearest;
        }
        let source_indexes = UInt64Array::from(source_indexes);
        Ok(zip(&is_not_null(&source_indexes)?, &take(&arguments[0], &source_indexes, None)?, &arguments[2])?)
    }
}
