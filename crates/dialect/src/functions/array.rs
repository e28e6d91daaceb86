//! Functions that build and rearrange arrays.

use std::slice::from_ref;
use std::sync::Arc;

use arrow::array::{Array, AsArray, ListArray, StructArray, UInt32Array};
use arrow::buffer::OffsetBuffer;
use arrow::compute::take;
use arrow::datatypes::{DataType, Field, Fields, Int64Type};

use datafusion::common::{Result, ScalarValue, exec_err, plan_err};

use datafusion::logical_expr::{Expr, Operator};
use itertools::Itertools;

use super::array_search::gather_lists;
use super::definition::{
    FunctionDefinition, define_common, define_databricks, define_postgres, expose_library, expose_spark,
};

use crate::types::build_list_type;
use crate::values::{ExprBuilder, Kernel, TypedExpr, check_value_size};

pub(super) const FUNCTIONS: &[FunctionDefinition] = &[
    define_common("array make_array([value], ...)", "An array of the values.", ExprBuilder::build_array),
    define_common("array_union(array, other)", "The distinct elements of both arrays.", |builder, args| {
        builder.call_on_lists("array_union", args)
    }),
    define_common(
        "array_intersect(array, other)",
        "The distinct elements that are in both arrays.",
        |builder, args| builder.call_on_lists("array_intersect", args),
    ),
    define_common(
        "array_except(array, other)",
        "The distinct elements of `array` that are not in `other`.",
        |builder, args| builder.call_on_lists("array_except", args),
    ),
    define_common(
        "size cardinality array_size(collection)",
        "The number of elements of an array or entries of a map.",
        build_size,
    ),
    define_postgres(
        "array_length(array, dimension)",
        "The length of `dimension`, or NULL if it is empty.",
        |builder, args| {
            builder.build_function(
                "nullifzero",
                &[builder.build_cast(&builder.call_builtin("array_length", args)?, &DataType::Int32)?],
            )
        },
    ),
    define_databricks("array_append(array, value)", "`array` with `value` at the end.", |builder, args| {
        builder.build_concat(&[args[0].clone(), builder.build_array(&args[1..])?])
    }),
    define_databricks(
        "array_prepend(array, value)",
        "`array` with `value` at the start.",
        |builder, args| builder.build_concat(&[builder.build_array(&args[1..])?, args[0].clone()]),
    ),
    define_common(
        "array_join array_to_string(array, separator, [null_replacement])",
        "The elements joined by `separator`.",
        |builder, args| {
            builder.call_builtin(
                "array_to_string",
                &[
                    &[builder.build_cast(
                        &builder.coerce_to_list(&args[0], &DataType::Utf8)?,
                        &build_list_type(DataType::Utf8),
                    )?],
                    &args[1..],
                ]
                .concat(),
            )
        },
    ),
    define_common(
        "sort_array(array, [ascending])",
        "The sorted elements. NULL is the least value.",
        |builder, args| match args.get(1).map(TypedExpr::as_literal) {
            None | Some(Some(ScalarValue::Boolean(Some(true)))) => {
                build_array_sort(builder, &args[0], "ASC", "NULLS FIRST")
            }
            Some(Some(ScalarValue::Boolean(Some(false)))) => {
                build_array_sort(builder, &args[0], "DESC", "NULLS LAST")
            }
            _ => plan_err!("argument ascendingOrder must be the constant true or false"),
        },
    ),
    define_databricks("flatten(array)", "The concatenation of an array of arrays.", |builder, args| {
        builder.flatten_array(&args[0])
    }),
    define_common(
        "array_sort(array)",
        "The elements in ascending order, with NULLs last.",
        |builder, args| build_array_sort(builder, &args[0], "ASC", "NULLS LAST"),
    ),
    define_common(
        "sequence(start, stop)",
        "An array from `start` to `stop` inclusive, in steps of 1 or 1 day.",
        |builder, args| {
            let (ascending_step, descending_step) = match builder.resolve_common_type(args)? {
                integer_type if integer_type.is_integer() => {
                    (TypedExpr::from_literal(1i8), TypedExpr::from_literal(-1i8))
                }
                _ => (TypedExpr::from_literal("1 day"), TypedExpr::from_literal("-1 day")),
            };
            builder.build_sequence(&[
                args[0].clone(),
                args[1].clone(),
                builder.build_if(
                    builder.build_comparison(&args[0], Operator::LtEq, &args[1])?,
                    ascending_step,
                    &descending_step,
                )?,
            ])
        },
    ),
    define_common(
        "sequence(start, stop, step)",
        "An array from `start` to `stop` inclusive, in steps of `step`.",
        ExprBuilder::build_sequence,
    ),
    expose_library("array_append(array, value)", "`array` with `value` at the end.").for_postgres(),
    expose_library("array_prepend(value, array)", "`array` with `value` at the start.").for_postgres(),
    expose_library("array_concat array_cat(array, other, ...)", "The concatenation of the arrays."),
    expose_library("array_distinct(array)", "The distinct elements."),
    expose_library("array_compact(array)", "The elements that are not NULL."),
    expose_library("array_reverse(array)", "The elements in reverse order."),
    expose_library(
        "array_slice(array, first, last)",
        "The elements between two 1-based positions, inclusive.",
    ),
    expose_library("array_min(array)", "The least element."),
    expose_library("array_max(array)", "The greatest element."),
    expose_library("array_sum(array)", "The sum of the elements."),
    expose_library("array_avg(array)", "The mean of the elements."),
    expose_library("array_distance(array, other)", "The Euclidean distance."),
    expose_library("cosine_distance(array, other)", "1 minus the cosine similarity."),
    expose_library("inner_product(array, other)", "The dot product."),
    expose_library("array_ndims(array)", "The number of dimensions.").for_postgres(),
    expose_library(
        "string_to_array(string, delimiter, [null_string])",
        "An array of the parts between delimiters.",
    ),
    expose_spark(
        "array_insert(array, index, value)",
        "`array` with `value` inserted at the 1-based `index`.",
    ),
    define_databricks(
        "array_repeat(value, count)",
        "An array of `count` copies of `value`.",
        |builder, args| {
            let kernel = Kernel::new("array_repeat", build_list_type(args[0].data_type.clone()));
            Ok(kernel.map_arrays(&[args[0].clone(), builder.coerce_to_integer(&args[1])?], |arrays| {
                let counts = || {
                    arrays[1]
                        .as_primitive::<Int64Type>()
                        .iter()
                        .map(|count| count.map(|count| usize::try_from(count).unwrap_or(0)))
                };
                let value_bytes = arrays[0].to_data().get_slice_memory_size()? / arrays[0].len().max(1)
                    + size_of::<(usize, usize)>();
                check_value_size(
                    counts().flatten().fold(0, usize::saturating_add).saturating_mul(value_bytes),
                )?;
                gather_lists(
                    &[&arrays[0]],
                    counts().enumerate().map(|(row, count)| Some(vec![(0, row); count?])).collect(),
                )
            }))
        },
    ),
    expose_spark("slice(array, start, length)", "`length` elements from the 1-based `start`."),
    expose_spark("shuffle(array, [seed])", "The elements in random order."),
    define_common(
        "arrays_zip(array, ...)",
        "An array of structs of the elements at each position.",
        |builder, args| builder.zip_arrays(args),
    ),
    define_postgres(
        "trim_array(array, count)",
        "`array` without its last `count` elements.",
        |builder, args| {
            let list = builder.coerce_to_list(&args[0], &DataType::Utf8)?;
            Ok(Kernel::new("trim_array", list.data_type.clone()).map_arrays(
                &[list, builder.coerce_to_integer(&args[1])?],
                |arrays| {
                    let lists = arrays[0].as_list::<i32>();
                    let trim_row =
                        |(row, count): (usize, Option<i64>)| match count.filter(|_| lists.is_valid(row)) {
                            Some(count) if !(0..=lists.value_length(row).into()).contains(&count) => {
                                exec_err!("trim_array: count {count} is out of range")
                            }
                            count => Ok(count.map(|count| {
                                (lists.offsets()[row] as usize
                                    ..lists.offsets()[row + 1] as usize - count as usize)
                                    .map(|index| (0, index))
                                    .collect()
                            })),
                        };
                    gather_lists(
                        &[lists.values()],
                        arrays[1]
                            .as_primitive::<Int64Type>()
                            .iter()
                            .enumerate()
                            .map(trim_row)
                            .collect::<Result<_>>()?,
                    )
                },
            ))
        },
    ),
];

impl ExprBuilder {
    /// Builds an array. An array of literals is itself a literal, so that it can be pushed down.
    pub fn build_array(&self, elements: &[TypedExpr]) -> Result<TypedExpr> {
        let elements = self.cast_to_common_type(elements)?;
        let element_type = elements.first().map_or(DataType::Null, |first| first.data_type.clone());
        match elements.iter().map(|element| element.as_literal().cloned()).collect::<Option<Vec<_>>>() {
            Some(values) => Ok(TypedExpr::from_literal(ScalarValue::List(ScalarValue::new_list_nullable(
                &values,
                &element_type,
            )))),
            None => self.call_builtin("make_array", &elements),
        }
    }

    /// Returns the elements of an array literal or constructor, or `None` for any other expression.
    pub fn get_literal_elements(&self, list: &TypedExpr) -> Result<Option<Vec<TypedExpr>>> {
        Ok(match (&list.expr, list.element_type()) {
            (Expr::Literal(ScalarValue::List(lists), _), _) if lists.is_valid(0) => {
                let values = lists.value(0);
                Some(
                    (0..values.len())
                        .map(|index| ScalarValue::try_from_array(&values, index).map(TypedExpr::from_literal))
                        .try_collect()?,
                )
            }
            (Expr::ScalarFunction(call), Some(element_type)) if call.name() == "make_array" => Some(
                call.args
                    .iter()
                    .map(|element| TypedExpr::new(element.clone(), element_type.clone()))
                    .collect(),
            ),
            _ => None,
        })
    }

    /// Spark's `arrays_zip`: a field is named after its column, or else by its position.
    pub fn zip_arrays(&self, lists: &[TypedExpr]) -> Result<TypedExpr> {
        let lists = lists
            .iter()
            .map(|list| self.coerce_to_list(list, &DataType::Utf8))
            .collect::<Result<Vec<_>>>()?;
        let build_field = |(index, list): (usize, &TypedExpr)| {
            let name = list.expr.try_as_col().map_or_else(|| index.to_string(), |column| column.name.clone());
            Field::new(name, list.element_type().cloned().unwrap_or(DataType::Null), true)
        };
        let fields: Fields = lists.iter().enumerate().map(build_field).collect();
        Ok(Kernel::new("arrays_zip", build_list_type(DataType::Struct(fields.clone()))).map_arrays(
            &lists,
            move |arrays| {
                let lists = arrays.iter().map(AsArray::as_list::<i32>).collect_vec();
                let is_valid = |row: usize| lists.iter().all(|list| list.is_valid(row));
                let get_length = |row: usize| {
                    lists
                        .iter()
                        .map(|list| list.value_length(row))
                        .max()
                        .filter(|_| is_valid(row))
                        .unwrap_or(0)
                };
                let rows = 0..arrays[0].len();
                let take_column = |list: &&ListArray| {
                    let get_position = |row: usize, index: i32| {
                        (index < list.value_length(row)).then(|| (list.offsets()[row] + index) as u32)
                    };
                    let positions = rows
                        .clone()
                        .flat_map(|row| (0..get_length(row)).map(move |index| get_position(row, index)));
                    take(list.values(), &positions.collect::<UInt32Array>(), None)
                };
                let records =
                    StructArray::try_new(fields.clone(), lists.iter().map(take_column).try_collect()?, None)?;
                let item = Arc::new(Field::new_list_field(records.data_type().clone(), true));
                let offsets = OffsetBuffer::from_lengths(rows.clone().map(|row| get_length(row) as usize));
                Ok(Arc::new(ListArray::try_new(
                    item,
                    offsets,
                    Arc::new(records),
                    Some(rows.clone().map(is_valid).collect()),
                )?))
            },
        ))
    }

    /// Spark's `flatten`: the result is NULL if any inner array is NULL.
    pub(super) fn flatten_array(&self, lists: &TypedExpr) -> Result<TypedExpr> {
        let Some(inner @ DataType::List(_)) = lists.element_type() else {
            return plan_err!("expected an array of arrays but got {}", self.format_type(&lists.data_type));
        };
        Ok(Kernel::new("flatten", inner.clone()).map_arrays(from_ref(lists), |arrays| {
            let outer = arrays[0].as_list::<i32>();
            let (item, offsets, values, _) = outer.values().as_list::<i32>().clone().into_parts();
            let offsets =
                OffsetBuffer::new(outer.offsets().iter().map(|&end| offsets[end as usize]).collect());
            let validity = outer.iter().map(|lists| lists.is_some_and(|lists| lists.null_count() == 0));
            Ok(Arc::new(ListArray::try_new(item, offsets, values, Some(validity.collect()))?))
        }))
    }

    /// Calls DataFusion's function `name` on `lists`, cast to their common type.
    fn call_on_lists(&self, name: &str, lists: &[TypedExpr]) -> Result<TypedExpr> {
        self.call_builtin(name, &self.cast_to_common_list_type(lists)?)
    }

    pub(super) fn cast_to_common_list_type(&self, lists: &[TypedExpr]) -> Result<Vec<TypedExpr>> {
        let element = lists.iter().find_map(TypedExpr::element_type).unwrap_or(&DataType::Utf8);
        self.cast_to_common_type(
            &lists.iter().map(|list| self.coerce_to_list(list, element)).collect::<Result<Vec<_>>>()?,
        )
    }
}

fn build_size(builder: &ExprBuilder, arguments: &[TypedExpr]) -> Result<TypedExpr> {
    let list = match arguments[0].data_type {
        DataType::Map(..) => builder.call_builtin("map_keys", arguments)?,
        _ => builder.coerce_to_list(&arguments[0], &DataType::Utf8)?,
    };
    Ok(Kernel::new("size", DataType::Int32)
        .map_arrays(&[list], |arrays| Ok(arrow::compute::kernels::length::length(&arrays[0])?)))
}

fn build_array_sort(
    builder: &ExprBuilder,
    list: &TypedExpr,
    direction: &str,
    nulls: &str,
) -> Result<TypedExpr> {
    builder.call_builtin(
        "array_sort",
        &[list.clone(), TypedExpr::from_literal(direction), TypedExpr::from_literal(nulls)],
    )
}
