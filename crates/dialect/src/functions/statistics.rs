//! Statistical aggregates.

use arrow::array::AsArray;
use arrow::datatypes::{DataType, Float64Type, IntervalMonthDayNanoType};
use arrow::error::ArrowError;
use datafusion::common::{Result, ScalarValue, plan_err};
use datafusion::logical_expr::WindowFunctionDefinition;
use itertools::Itertools;

use super::aggregate_call::AggregateCall;
use super::definition::{FunctionDefinition, define_aggregate, expose_aggregate};
use super::ordered_set_aggregate::OrderedSetKind::{self, Continuous, Discrete, Mode};
use super::ordered_set_aggregate::create_ordered_set_aggregate;
use crate::Dialect;
use crate::types::INTERVAL;
use crate::values::{
    ExprBuilder, Kernel, TypedExpr, build_out_of_range_error, from_fields, get_day_time_nanos,
    scale_interval, to_seconds,
};

pub(super) const FUNCTIONS: &[FunctionDefinition] = &[
    define_aggregate("median approx_median(value)", "The interpolated middle value.", |builder, call| {
        if call.arguments[0].data_type == INTERVAL {
            return build_interval_percentile(builder, Continuous, &call, &call.arguments[0], 0.5, true);
        }
        let value = builder.coerce_to_float(&call.arguments[0])?;
        if call.has_moving_frame() {
            return build_ordered_set_aggregate(builder, Continuous, call, value, 0.5, true);
        }
        builder.build_builtin_aggregate("median", call.with_arguments([value]))
    }),
    define_aggregate(
        "mode([value], [deterministic])",
        "The most frequent value. Without `value`, it requires `WITHIN GROUP`.",
        |builder, mut call| {
            let (value, ascending) = match call.arguments.first().cloned() {
                Some(value) => (value, true),
                None => take_within_group(&mut call)?,
            };
            build_ordered_set_aggregate(builder, Mode, call, value.normalize_signed_zero(), 0.0, ascending)
        },
    ),
    define_aggregate(
        "percentile(value, fraction)",
        "The interpolated percentile, or an array for an array of fractions.",
        |builder, call| {
            build_percentile(builder, Continuous, &call, &call.arguments[0], &call.arguments[1], true)
        },
    ),
    define_aggregate(
        "percentile_approx approx_percentile(value, fraction, [accuracy])",
        "The exact first value at or above `fraction`.",
        |builder, call| {
            build_percentile(builder, Discrete, &call, &call.arguments[0], &call.arguments[1], true)
        },
    ),
    define_aggregate(
        "percentile_cont(fraction)",
        "The interpolated percentile of `WITHIN GROUP (ORDER BY value)`.",
        |builder, call| build_percentile_within_group(builder, Continuous, call),
    ),
    define_aggregate(
        "percentile_disc(fraction)",
        "The first value of `WITHIN GROUP (ORDER BY value)` at or above `fraction`.",
        |builder, call| build_percentile_within_group(builder, Discrete, call),
    ),
    expose_aggregate("var_samp variance var(number)", "The sample variance."),
    define_aggregate("var_pop(number)", "The population variance.", |builder, call| {
        build_population_spread(builder, "var_pop", call)
    }),
    expose_aggregate("stddev stddev_samp std(number)", "The sample standard deviation."),
    define_aggregate("stddev_pop(number)", "The population standard deviation.", |builder, call| {
        build_population_spread(builder, "stddev_pop", call)
    }),
    define_aggregate("skewness(number)", "The population skewness.", |builder, call| {
        build_standardized_moment(builder, call, 3, 0.0)
    }),
    define_aggregate("kurtosis(number)", "The population excess kurtosis.", |builder, call| {
        build_standardized_moment(builder, call, 4, 3.0)
    }),
    define_aggregate("corr(y, x)", "Pearson's correlation coefficient.", build_correlation),
    expose_aggregate("covar_samp(y, x)", "The sample covariance."),
    expose_aggregate("covar_pop(y, x)", "The population covariance."),
    expose_aggregate("regr_slope(y, x)", "The slope of the least-squares line."),
    expose_aggregate("regr_intercept(y, x)", "The intercept of the least-squares line."),
    expose_aggregate("regr_r2(y, x)", "The coefficient of determination."),
    expose_aggregate("regr_count(y, x)", "The number of pairs without a NULL."),
    expose_aggregate("regr_avgx(y, x)", "The mean of `x` over the pairs without a NULL."),
    expose_aggregate("regr_avgy(y, x)", "The mean of `y` over the pairs without a NULL."),
    expose_aggregate("regr_sxx(y, x)", "The sum of the squared deviations of `x`."),
    expose_aggregate("regr_syy(y, x)", "The sum of the squared deviations of `y`."),
    expose_aggregate("regr_sxy(y, x)", "The sum of the products of the deviations."),
];

/// Removes the key of `WITHIN GROUP` from `call`, and returns it with whether it is ascending.
fn take_within_group(call: &mut AggregateCall) -> Result<(TypedExpr, bool)> {
    match &std::mem::take(&mut call.order)[..] {
        [(sort, value)] => Ok((value.clone(), sort.asc)),
        keys => plan_err!("expected WITHIN GROUP (ORDER BY value) with one key, got {}", keys.len()),
    }
}

fn build_percentile_within_group(
    builder: &ExprBuilder,
    kind: OrderedSetKind,
    mut call: AggregateCall,
) -> Result<TypedExpr> {
    let (value, ascending) = take_within_group(&mut call)?;
    let value = if builder.is_databricks() && value.data_type != INTERVAL {
        builder.coerce_to_float(&value)?
    } else {
        value
    };
    build_percentile(builder, kind, &call, &value, &call.arguments[0], ascending)
}

fn build_percentile(
    builder: &ExprBuilder,
    kind: OrderedSetKind,
    call: &AggregateCall,
    value: &TypedExpr,
    fraction: &TypedExpr,
    ascending: bool,
) -> Result<TypedExpr> {
    if fraction.element_type().is_some() {
        let Some(fractions) = builder.get_literal_elements(fraction)? else {
            return plan_err!("the percentile array must be an array literal");
        };
        let percentiles = fractions
            .iter()
            .map(|fraction| build_percentile(builder, kind, call, value, fraction, ascending));
        return builder.build_array(&percentiles.collect::<Result<Vec<_>>>()?);
    }
    let Some(ScalarValue::Float64(Some(fraction @ 0.0..=1.0))) =
        builder.coerce_to_float(fraction)?.evaluate_constant()?
    else {
        return plan_err!("a percentile must be a constant from 0 to 1");
    };
    if value.data_type == INTERVAL {
        return build_interval_percentile(builder, kind, call, value, fraction, ascending);
    }
    let value = if kind == Continuous { builder.coerce_to_float(value)? } else { value.clone() };
    build_ordered_set_aggregate(builder, kind, call.clone(), value, fraction, ascending)
}

fn build_ordered_set_aggregate(
    builder: &ExprBuilder,
    kind: OrderedSetKind,
    call: AggregateCall,
    value: TypedExpr,
    fraction: f64,
    ascending: bool,
) -> Result<TypedExpr> {
    let arguments = [
        builder.canonicalize_type(value)?,
        TypedExpr::from_literal(fraction),
        TypedExpr::from_literal(ascending),
    ];
    builder.build_aggregate_expr(
        WindowFunctionDefinition::AggregateUDF(create_ordered_set_aggregate(kind, call.has_moving_frame())),
        call.with_arguments(arguments),
    )
}

/// For a constant variable, PostgreSQL returns NULL and Spark divides by zero.
fn build_correlation(builder: &ExprBuilder, call: AggregateCall) -> Result<TypedExpr> {
    let correlation = builder.build_builtin_aggregate("corr", call.clone())?;
    if !builder.is_databricks() {
        return Ok(correlation);
    }
    let pair_count = builder.coerce_to_integer(&builder.build_builtin_aggregate("regr_count", call)?)?;
    Ok(Kernel::new("check_correlation", DataType::Float64).map_nullable_rows(
        &[correlation, pair_count],
        |row| match row.is_null(0) {
            true if row.get_optional_integer(1) > Some(1) => Err(ArrowError::DivideByZero.into()),
            is_null => Ok((!is_null).then(|| row.get_float(0))),
        },
    ))
}

/// DataFusion returns 0 for a single value, even if it is NaN or infinite.
fn build_population_spread(builder: &ExprBuilder, name: &str, call: AggregateCall) -> Result<TypedExpr> {
    let value = builder.coerce_to_float(&call.arguments[0])?;
    let spread = builder.build_builtin_aggregate(name, call.clone().with_arguments([value.clone()]))?;
    if !call.arguments[0].data_type.is_floating() {
        return Ok(spread);
    }
    let maximum = builder.build_builtin_aggregate("max", call.with_arguments([value]))?;
    Ok(Kernel::new("nan_unless_finite", DataType::Float64).map_rows(&[spread, maximum], |row| {
        Ok(Some(if row.get_float(0) == 0.0 && !row.get_float(1).is_finite() {
            f64::NAN
        } else {
            row.get_float(0)
        }))
    }))
}

/// Builds the central moment of `order`, divided by the standard deviation to that power, less `excess`.
fn build_standardized_moment(
    builder: &ExprBuilder,
    call: AggregateCall,
    order: i32,
    excess: f64,
) -> Result<TypedExpr> {
    let value = builder.coerce_to_float(&call.arguments[0])?;
    let values = builder.build_builtin_aggregate("array_agg", call.with_arguments([value]))?;
    Ok(Kernel::new(&format!("standardized_moment_{order}"), DataType::Float64).map_rows(
        &[values],
        move |row| {
            let values = row.get_list(0).as_primitive::<Float64Type>().iter().flatten().collect_vec();
            let mean = values.iter().sum::<f64>() / values.len() as f64;
            let compute_moment = |order| {
                values.iter().map(|value| (value - mean).powi(order)).sum::<f64>() / values.len() as f64
            };
            let is_defined = values.iter().any(|value| *value != values[0]);
            Ok(is_defined.then(|| compute_moment(order) / compute_moment(2).sqrt().powi(order) - excess))
        },
    ))
}

/// Intervals are collected and sorted by their length, because Arrow sorts them field by field.
fn build_interval_percentile(
    builder: &ExprBuilder,
    kind: OrderedSetKind,
    call: &AggregateCall,
    value: &TypedExpr,
    fraction: f64,
    ascending: bool,
) -> Result<TypedExpr> {
    let (values, dialect) = (
        builder.build_builtin_aggregate("array_agg", call.clone().with_arguments([value.clone()]))?,
        builder.dialect,
    );
    let kernel = builder
        .create_kernel("interval_percentile", INTERVAL)
        .with_captured_setting(format!("{kind:?} {fraction} {ascending}"));
    Ok(kernel.map_rows(&[values], move |row| {
        let mut sorted =
            row.get_list(0).as_primitive::<IntervalMonthDayNanoType>().iter().flatten().collect_vec();
        sorted.sort_by(|a, b| {
            if ascending {
                to_seconds(*a).total_cmp(&to_seconds(*b))
            } else {
                to_seconds(*b).total_cmp(&to_seconds(*a))
            }
        });
        let count = sorted.len() as f64;
        if sorted.is_empty() || kind == Discrete {
            return Ok(sorted.get(((count * fraction).ceil() as usize).saturating_sub(1)).copied());
        }
        let position = (count - 1.0) * fraction;
        let (low, high) = (sorted[position.floor() as usize], sorted[position.ceil() as usize]);
        let interpolate = || {
            // Spark interpolates doubles and truncates the result.
            if dialect == Dialect::Databricks {
                let blend =
                    |low: i128, high: i128| (low as f64 + (high - low) as f64 * position.fract()) as i128;
                let micros = blend(get_day_time_nanos(low) / 1000, get_day_time_nanos(high) / 1000);
                return from_fields(
                    blend(low.months.into(), high.months.into()) as i64,
                    0,
                    micros * 1000,
                    dialect,
                );
            }
            low.checked_add(scale_interval(high.checked_sub(low)?, position.fract(), 1.0, dialect)?)
        };
        interpolate().map(Some).ok_or_else(build_out_of_range_error)
    }))
}
