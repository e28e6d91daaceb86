//! Conditional and NULL-handling functions.

use arrow::datatypes::DataType;
use datafusion::common::{Result, exec_err};
use datafusion::logical_expr::{Case, Expr, Operator, Volatility, lit};

use datafusion::sql::sqlparser::ast::{DataType as SqlType, ExactNumberInfo};

use super::definition::{FunctionDefinition, define_common, define_databricks, define_postgres};
use crate::types::LOCAL_TIMESTAMP;
use crate::values::{ExprBuilder, Kernel, TypedExpr};

pub(super) const FUNCTIONS: &[FunctionDefinition] = &[
    define_common("coalesce(value, ...)", "The first value that is not NULL.", ExprBuilder::build_coalesce),
    define_common(
        "nvl ifnull(value, default)",
        "`value`, or `default` if it is NULL.",
        ExprBuilder::build_coalesce,
    ),
    define_common(
        "nvl2(value, if_not_null, if_null)",
        "One of two results, by whether `value` is NULL.",
        |builder, args| builder.build_if(args[0].is_not_null(), args[1].clone(), &args[2]),
    ),
    define_common(
        "if iff(condition, if_true, otherwise)",
        "One of two results, by `condition`.",
        |builder, args| builder.build_if(args[0].clone(), args[1].clone(), &args[2]),
    ),
    define_common("nullif(value, other)", "NULL if `value` equals `other`, otherwise `value`.", build_nullif),
    define_common("nullifzero(number)", "NULL if `number` is 0, otherwise `number`.", |builder, args| {
        builder.build_function("nullif", &[args[0].clone(), TypedExpr::from_literal(0i8)])
    }),
    define_common("zeroifnull(number)", "0 if `number` is NULL, otherwise `number`.", |builder, args| {
        builder.build_coalesce(&[args[0].clone(), TypedExpr::from_literal(0)])
    }),
    define_common("isnull(value)", "Whether `value` is NULL.", |_, args| Ok(args[0].is_null())),
    define_common("isnotnull(value)", "Whether `value` is not NULL.", |_, args| Ok(args[0].is_not_null())),
    define_common("isnan(number)", "Whether `number` is NaN.", |builder, args| {
        Ok(TypedExpr::new_boolean(
            builder.call_builtin("isnan", &[builder.coerce_to_float(&args[0])?])?.expr.is_true(),
        ))
    }),
    // A comparison, unlike datafusion-spark's function, leaves a column uncast for pushdown.
    define_common("equal_null(value, other)", "`value IS NOT DISTINCT FROM other`.", |builder, args| {
        builder.build_comparison(&args[0], Operator::IsNotDistinctFrom, &args[1])
    }),
    define_common("greatest(value, ...)", "The greatest value that is not NULL.", |builder, args| {
        build_extremum(builder, "greatest", args)
    }),
    define_common("least(value, ...)", "The least value that is not NULL.", |builder, args| {
        build_extremum(builder, "least", args)
    }),
    define_common("typeof pg_typeof(value)", "The name of the type.", |builder, args| {
        Ok(TypedExpr::from_literal(builder.format_type(&args[0].data_type)))
    }),
    define_databricks(
        "decode(value, search, result, ...)",
        "The `result` of the first `search` that equals `value`, or a final default.",
        build_decode,
    ),
    define_databricks("raise_error(message)", "Fails the statement.", |builder, args| {
        let kernel = Kernel::new("raise_error", DataType::Null).with_volatility(Volatility::Volatile);
        Ok(kernel.map_rows(&[builder.coerce_to_string(&args[0])?], |row| -> Result<Option<bool>> {
            exec_err!("{}", row.get_string(0))
        }))
    }),
    define_databricks("boolean(value)", "Casts to `boolean`.", |builder, args| {
        builder.build_cast(&args[0], &DataType::Boolean)
    }),
    define_databricks("tinyint(value)", "Casts to `tinyint`.", |builder, args| {
        builder.build_cast(&args[0], &DataType::Int8)
    }),
    define_databricks("smallint(value)", "Casts to `smallint`.", |builder, args| {
        builder.build_cast(&args[0], &DataType::Int16)
    }),
    define_databricks("int(value)", "Casts to `int`.", |builder, args| {
        builder.build_cast(&args[0], &DataType::Int32)
    }),
    define_databricks("bigint(value)", "Casts to `bigint`.", |builder, args| {
        builder.build_cast(&args[0], &DataType::Int64)
    }),
    define_databricks("float(value)", "Casts to `float`.", |builder, args| {
        builder.build_cast(&args[0], &DataType::Float32)
    }),
    define_databricks("double(value)", "Casts to `double`.", |builder, args| {
        builder.build_cast(&args[0], &DataType::Float64)
    }),
    define_databricks("string(value)", "Casts to `string`.", |builder, args| {
        builder.build_cast(&args[0], &DataType::Utf8)
    }),
    define_postgres("bool(value)", "Casts to `boolean`.", |builder, args| {
        builder.build_cast(&args[0], &DataType::Boolean)
    }),
    define_postgres("int2(value)", "Casts to `smallint`.", |builder, args| {
        builder.build_cast(&args[0], &DataType::Int16)
    }),
    define_postgres("int4(value)", "Casts to `integer`.", |builder, args| {
        builder.build_cast(&args[0], &DataType::Int32)
    }),
    define_postgres("int8(value)", "Casts to `bigint`.", |builder, args| {
        builder.build_cast(&args[0], &DataType::Int64)
    }),
    define_postgres("float4(value)", "Casts to `real`.", |builder, args| {
        builder.build_cast(&args[0], &DataType::Float32)
    }),
    define_postgres("float8(value)", "Casts to `double precision`.", |builder, args| {
        builder.build_cast(&args[0], &DataType::Float64)
    }),
    define_postgres("text varchar bpchar name(value)", "Casts to `text`.", |builder, args| {
        builder.build_cast(&args[0], &DataType::Utf8)
    }),
    define_postgres("numeric(value)", "Casts to `numeric`.", |builder, args| {
        builder.build_sql_cast(&args[0], &SqlType::Numeric(ExactNumberInfo::None), false)
    }),
    define_postgres("timestamp(value)", "Casts to `timestamp`.", |builder, args| {
        builder.build_cast(&args[0], &LOCAL_TIMESTAMP)
    }),
    define_postgres(
        "timestamptz(value, [time])",
        "Casts a value, or a date plus `time`, to `timestamptz`.",
        |builder, args| {
            let value = if args.len() == 2 {
                builder.build_function("make_timestamp_ntz", args)?
            } else {
                args[0].clone()
            };
            builder.build_cast(&value, &builder.get_timestamp_type())
        },
    ),
    define_databricks("binary(value)", "Casts to `binary`.", |builder, args| {
        builder.build_cast(&args[0], &DataType::Binary)
    }),
    define_databricks("decimal(value)", "Casts to `decimal(10, 0)`.", |builder, args| {
        builder.build_cast(&args[0], &DataType::Decimal128(10, 0))
    }),
    define_databricks(
        "assert_true(condition, [message])",
        "NULL if `condition` is true; otherwise fails the statement.",
        |builder, args| {
            let message = args
                .get(1)
                .cloned()
                .unwrap_or_else(|| TypedExpr::from_literal("assert_true: the condition is not true"));
            let arguments = [builder.coerce_to_boolean(&args[0])?, builder.coerce_to_string(&message)?];
            Ok(Kernel::new("assert_true", DataType::Boolean).with_fallibility(true).map_nullable_rows(
                &arguments,
                |row| {
                    if !row.is_null(0) && row.get_boolean(0) {
                        Ok(None::<bool>)
                    } else {
                        exec_err!("{}", row.get_optional_string(1).unwrap_or_default())
                    }
                },
            ))
        },
    ),
];

impl ExprBuilder {
    pub fn build_coalesce(&self, values: &[TypedExpr]) -> Result<TypedExpr> {
        let values = self.cast_to_common_type(values)?;
        if values.len() == 1 || values[0].data_type.is_null() {
            Ok(values[0].clone())
        } else {
            let flattened = values.into_iter().flat_map(|value| match value.expr {
                Expr::ScalarFunction(inner) if inner.name() == "coalesce" => {
                    inner.args.into_iter().map(|expr| TypedExpr::new(expr, value.data_type.clone())).collect()
                }
                _ => vec![value],
            });
            self.call_builtin("coalesce", &flattened.collect::<Vec<_>>())
        }
    }
}

fn build_nullif(builder: &ExprBuilder, arguments: &[TypedExpr]) -> Result<TypedExpr> {
    let (value, common) = (&arguments[0], builder.resolve_comparison_type(arguments)?);
    // DataFusion's `nullif` references `value` once; `CASE` duplicates it at each level of nesting.
    if common == value.data_type && (common.is_string() || common.is_integer()) {
        return builder.call_builtin("nullif", &[value.clone(), builder.build_cast(&arguments[1], &common)?]);
    }
    builder.build_if(
        builder.build_comparison(value, Operator::Eq, &arguments[1])?,
        TypedExpr::new_null(),
        value,
    )
}

fn build_extremum(builder: &ExprBuilder, name: &str, values: &[TypedExpr]) -> Result<TypedExpr> {
    match &builder.cast_to_common_type(values)?[..] {
        [single_value] => Ok(single_value.clone()),
        values if values[0].has_sort_key() => {
            let keyed = |value: &TypedExpr| {
                builder.build_if(
                    value.is_not_null(),
                    builder.call_builtin("struct", &[value.clone().into_sort_key(), value.clone()])?,
                    &TypedExpr::new_null(),
                )
            };
            builder.access_field(
                &builder.call_builtin(name, &values.iter().map(keyed).collect::<Result<Vec<_>>>()?)?,
                "c1",
            )
        }
        values => builder.call_builtin(name, values),
    }
}

/// `decode(value, search, result, ..., default)`, where NULL matches NULL.
fn build_decode(builder: &ExprBuilder, arguments: &[TypedExpr]) -> Result<TypedExpr> {
    let (pairs, default) = arguments[1..].as_chunks::<2>();
    // `value` is compared in a separate call, which can evaluate it once and leaves the results lazy.
    let operands: Vec<_> =
        [&arguments[0]].into_iter().chain(pairs.iter().map(|[search, _]| search)).cloned().collect();
    let index = builder.build_without_duplication("decode", &operands, |builder, operands| {
        let branch = |(search, index): (_, i64)| {
            let is_match = builder.build_comparison(&operands[0], Operator::IsNotDistinctFrom, search)?;
            Ok((is_match, TypedExpr::from_literal(index)))
        };
        let branches = operands[1..].iter().zip(0..).map(branch).collect::<Result<Vec<_>>>()?;
        builder.build_case(&branches, &TypedExpr::new_null())
    })?;
    let results: Vec<_> = pairs.iter().map(|[_, result]| result).chain(default).cloned().collect();
    let results = builder.cast_to_common_type(&results)?;
    let box_result = |result: &TypedExpr| Box::new(result.expr.clone());
    let branches = results
        .iter()
        .zip(0..pairs.len() as i64)
        .map(|(result, index)| (Box::new(lit(index)), box_result(result)));
    let case =
        Case::new(Some(Box::new(index.expr)), branches.collect(), results.get(pairs.len()).map(box_result));
    Ok(TypedExpr::new(Expr::Case(case), results[0].data_type.clone()))
}
