//! General aggregates. Spark's are rewritten to DataFusion's, which the planner can push down.

use arrow::datatypes::DataType;
use datafusion::common::{Result, ScalarValue, plan_err};
use datafusion::logical_expr::{Operator, SortExpr};

use super::aggregate_call::AggregateCall;
use super::binary::apply_to_bytes;
use super::definition::{FunctionDefinition, define_aggregate, expose_aggregate};
use crate::types::{INTERVAL, build_list_type};
use crate::values::{ExprBuilder, TypedExpr, build_sort_key};

pub(super) const FUNCTIONS: &[FunctionDefinition] = &[
    define_aggregate(
        "count(value, ...)",
        "The number of rows in which no `value` is NULL. `count(*)` counts all rows.",
        build_count,
    ),
    define_aggregate(
        "count_if(condition)",
        "The number of rows in which `condition` is true.",
        |builder, call| {
            let condition = builder.coerce_to_boolean(&call.arguments[0])?;
            build_count(builder, call.with_filter(condition).with_arguments([TypedExpr::from_literal(1i64)]))
        },
    ),
    define_aggregate(
        "approx_count_distinct approx_distinct(value, [relative_error])",
        "The exact number of distinct values.",
        |builder, mut call| {
            call.arguments.truncate(1);
            build_count(builder, AggregateCall { distinct: true, ..call })
        },
    ),
    define_aggregate(
        "sum(value)",
        "The sum of numbers or intervals. Overflow is an error.",
        |builder, call| build_sum(builder, call, false),
    ),
    define_aggregate("try_sum(value)", "Like `sum`, but NULL on overflow.", |builder, call| {
        build_sum(builder, call, true)
    }),
    define_aggregate("avg mean(value)", "The mean of numbers or intervals.", |builder, call| {
        build_average(builder, call, false)
    }),
    define_aggregate("try_avg(value)", "Like `avg`, but NULL on overflow.", |builder, call| {
        build_average(builder, call, true)
    }),
    define_aggregate("min(value)", "The least value.", |builder, call| build_extremum(builder, "min", call)),
    define_aggregate("max(value)", "The greatest value.", |builder, call| {
        build_extremum(builder, "max", call)
    }),
    define_aggregate(
        "min_by arg_min(value, key)",
        "`value` in the row with the least `key`.",
        |builder, call| build_extremum_by(builder, "min", call),
    ),
    define_aggregate(
        "max_by arg_max(value, key)",
        "`value` in the row with the greatest `key`.",
        |builder, call| build_extremum_by(builder, "max", call),
    ),
    define_aggregate(
        "first first_value any_value(value, [key])",
        "The first value, or the one with the least `key`. A constant `true` as `key` skips NULLs.",
        |builder, call| build_first_or_last(builder, "first_value", "min", call),
    ),
    define_aggregate(
        "last last_value(value, [key])",
        "The last value, or the one with the greatest `key`. A constant `true` as `key` skips NULLs.",
        |builder, call| build_first_or_last(builder, "last_value", "max", call),
    ),
    define_aggregate(
        "nth_value(value, position)",
        "The value at the 1-based `position` in the group or window frame.",
        |builder, call| match builder.coerce_to_integer(&call.arguments[1])?.evaluate_constant()? {
            Some(position @ ScalarValue::Int64(Some(1..))) => {
                let value = call.arguments[0].clone();
                builder.build_builtin_aggregate(
                    "nth_value",
                    call.with_arguments([value, TypedExpr::from_literal(position)]),
                )
            }
            _ => plan_err!("position must be a positive constant"),
        },
    ),
    define_aggregate("collect_list(value)", "An array of the values that are not NULL.", build_collect),
    define_aggregate(
        "collect_set(value)",
        "An array of the distinct values that are not NULL.",
        |builder, call| build_collect(builder, AggregateCall { distinct: true, ..call }),
    ),
    define_aggregate(
        "array_agg(value)",
        "An array of the values. Databricks omits NULLs.",
        |builder, call| match builder.is_databricks() {
            true => build_collect(builder, call),
            false => builder.build_builtin_aggregate("array_agg", call),
        },
    ),
    define_aggregate(
        "string_agg listagg(value, [separator])",
        "The values joined by `separator`.",
        build_string_agg,
    ),
    expose_aggregate("bool_and every(condition)", "Whether every value is true."),
    expose_aggregate("bool_or any some(condition)", "Whether any value is true."),
    expose_aggregate("bit_and(integer)", "The bitwise AND of the values."),
    expose_aggregate("bit_or(integer)", "The bitwise OR of the values."),
    expose_aggregate("bit_xor(integer)", "The bitwise XOR of the values."),
    expose_aggregate("grouping(key, ...)", "A bit mask of the keys that the row's grouping set omits."),
    define_aggregate("grouping_id(key, ...)", "`grouping` as a `bigint`.", |builder, call| {
        builder.coerce_to_integer(&builder.build_builtin_aggregate("grouping", call)?)
    }),
];

fn build_count(builder: &ExprBuilder, call: AggregateCall) -> Result<TypedExpr> {
    let call = match &call.arguments.clone()[..] {
        [value] if value.as_integer().is_some() && !call.distinct => {
            call.with_arguments([TypedExpr::from_literal(1i64)])
        }
        [value] if call.distinct => call.with_arguments([value.clone().into_sort_key()]),
        [_] => call,
        values => {
            let fields: Vec<_> = values.iter().cloned().map(TypedExpr::into_normalized_key).collect();
            let call = values.iter().fold(call, |call, value| call.with_filter(value.is_not_null()));
            call.with_arguments([builder.call_builtin("struct", &fields)?])
        }
    };
    builder.build_builtin_aggregate("count", call)
}

/// Returns the argument of `sum` or `avg` as an interval or a number. Spark reads a timestamp as seconds.
fn coerce_summand(builder: &ExprBuilder, value: &TypedExpr) -> Result<TypedExpr> {
    match value.data_type {
        INTERVAL => Ok(value.clone()),
        DataType::Timestamp(_, Some(_)) if builder.is_databricks() => {
            builder.build_cast(value, &DataType::Float64)
        }
        _ => builder.coerce_to_number(value),
    }
}

fn build_sum(builder: &ExprBuilder, call: AggregateCall, is_try: bool) -> Result<TypedExpr> {
    let value = coerce_summand(builder, &call.arguments[0])?;
    let sum_as = |wide_type: DataType, result_type: DataType| {
        let terms = builder.build_cast(&value, &wide_type)?;
        let sum = builder.build_builtin_aggregate("sum", call.clone().with_arguments([terms]))?;
        if is_try {
            builder.build_try_cast(&sum, &result_type)
        } else {
            builder.build_cast(&sum, &result_type)
        }
    };
    match value.data_type {
        INTERVAL if call.distinct => plan_err!("DISTINCT is not supported for intervals"),
        INTERVAL => {
            let sum_field = |field| build_sum(builder, call.clone().with_arguments([field]), is_try);
            let sums =
                builder.split_interval(&value).map(sum_field).into_iter().collect::<Result<Vec<_>>>()?;
            let combine = |sums: &[TypedExpr]| Ok(builder.build_interval_from_fields(sums));
            if is_try { builder.build_try_call("try_sum", &sums, combine) } else { combine(&sums) }
        }
        // DataFusion's sum of distinct integers would wrap around.
        _ if value.data_type.is_integer() && call.distinct => {
            sum_as(DataType::Decimal128(38, 0), DataType::Int64)
        }
        _ if value.data_type.is_integer() && is_try => builder
            .build_builtin_aggregate("try_sum", call.with_arguments([builder.coerce_to_integer(&value)?])),
        // Its decimal sum can also wrap around, unless the precision is at most 28.
        DataType::Decimal128(29.., scale) => {
            sum_as(DataType::Decimal256(66, scale), DataType::Decimal128(38, scale))
        }
        _ => builder.build_builtin_aggregate("sum", call.with_arguments([value])),
    }
}

fn build_average(builder: &ExprBuilder, call: AggregateCall, is_try: bool) -> Result<TypedExpr> {
    let value = coerce_summand(builder, &call.arguments[0])?;
    let call = call.with_arguments([value.clone()]);
    if !matches!(value.data_type, DataType::Decimal128(..) | INTERVAL) {
        return builder.build_builtin_aggregate("avg", call);
    }
    // DataFusion's decimal average truncates instead of rounding.
    let operands =
        [build_sum(builder, call.clone(), is_try)?, builder.build_builtin_aggregate("count", call)?];
    let divide = |operands: &[TypedExpr]| {
        let average = builder.build_arithmetic(&operands[0], Operator::Divide, &operands[1])?;
        match value.data_type {
            DataType::Decimal128(precision, scale) if builder.is_databricks() => builder
                .build_cast(&average, &DataType::Decimal128((precision + 4).min(38), (scale + 4).min(38))),
            _ => Ok(average),
        }
    };
    if is_try { builder.build_try_call("try_avg", &operands, divide) } else { divide(&operands) }
}

/// Builds the aggregate `name`, which is `min` or `max`.
fn build_extremum(builder: &ExprBuilder, name: &str, call: AggregateCall) -> Result<TypedExpr> {
    let value = builder.canonicalize_type(call.arguments[0].clone())?;
    if value.has_sort_key() {
        return build_extremum_by(builder, name, call.with_arguments([value.clone(), value]));
    }
    builder.build_builtin_aggregate(name, call.with_arguments([value]))
}

/// Returns the first argument in the row where the second has its extremum `name`: `min` or `max`.
fn build_extremum_by(builder: &ExprBuilder, name: &str, mut call: AggregateCall) -> Result<TypedExpr> {
    let (value, key) = (call.arguments[0].clone(), call.arguments[1].clone());
    let has_key = key.is_not_null();
    // The window has its own `ORDER BY`, so the key is compared as the first field of a struct.
    if call.over.as_ref().is_some_and(|over| !over.order.is_empty()) {
        let pair = builder.call_builtin("struct", &[key.into_sort_key(), value])?;
        let extremum =
            builder.build_builtin_aggregate(name, call.with_filter(has_key).with_arguments([pair]))?;
        return builder.access_field(&extremum, "c1");
    }
    call.order = vec![(SortExpr::new(build_sort_key(key.clone()), name == "min", false), key)];
    builder.build_ordered_aggregate("first_value", call.with_filter(has_key).with_arguments([value]))
}

/// Builds Spark's `first(value, ignoreNulls)` or TimescaleDB's `first(value, time)`, and likewise `last`.
fn build_first_or_last(
    builder: &ExprBuilder,
    name: &str,
    extremum_name: &str,
    mut call: AggregateCall,
) -> Result<TypedExpr> {
    match call.arguments.get(1) {
        Some(flag) if flag.data_type == DataType::Boolean => match flag.evaluate_constant()? {
            Some(ScalarValue::Boolean(Some(ignore_nulls))) => call.ignore_nulls |= ignore_nulls,
            _ => return plan_err!("a boolean second argument must be the constant true or false"),
        },
        Some(_) => return build_extremum_by(builder, extremum_name, call),
        None => {}
    }
    call.arguments.truncate(1);
    builder.build_builtin_aggregate(name, call)
}

/// Spark collects no NULLs, and an empty array from no rows.
fn build_collect(builder: &ExprBuilder, call: AggregateCall) -> Result<TypedExpr> {
    let value = call.arguments[0].clone();
    let list = builder.build_builtin_aggregate("array_agg", call.with_filter(value.is_not_null()))?;
    let empty = builder.build_cast(&builder.build_array(&[])?, &build_list_type(value.data_type))?;
    builder.build_coalesce(&[list, empty])
}

fn build_string_agg(builder: &ExprBuilder, call: AggregateCall) -> Result<TypedExpr> {
    let arguments =
        [call.arguments[0].clone(), call.arguments.get(1).cloned().unwrap_or_else(TypedExpr::new_null)];
    let build = |arguments: &[TypedExpr]| {
        let arguments = [builder.coerce_to_string(&arguments[0])?, builder.coerce_to_string(&arguments[1])?];
        let call = call.with_arguments(arguments);
        if call.order.is_empty() {
            builder.build_builtin_aggregate("string_agg", call)
        } else {
            builder.build_ordered_aggregate("string_agg", call)
        }
    };
    if arguments[0].data_type == DataType::Binary {
        apply_to_bytes(builder, &arguments, &[0, 1], build)
    } else {
        build(&arguments)
    }
}
