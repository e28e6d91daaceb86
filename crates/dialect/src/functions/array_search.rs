//! Functions that compare array elements, with each dialect's rules for NULL.
//!
//! `array_has`, `array_has_any` and `array_has_all` have DataFusion's names, which the planner matches on.
//! They differ only for arrays that contain NULL, which those of CDF never do.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, Int32Array, ListArray, make_comparator};
use arrow::buffer::OffsetBuffer;
use arrow::compute::{SortOptions, interleave};
use arrow::datatypes::{DataType, Field};
use arrow::row::{RowConverter, SortField};
use datafusion::common::float_semantics::normalize_floats;
use datafusion::common::{Result, ScalarValue, not_impl_err};
use datafusion::logical_expr::{ColumnarValue, Operator, ScalarFunctionArgs, col};
use itertools::Itertools;

use super::definition::{FunctionDefinition, define_common, define_databricks, define_postgres};
use super::library::find_scalar;
use crate::types::build_list_type;
use crate::values::{ExprBuilder, Kernel, TypedExpr, build_balanced_chain, convert_to_sort_keys};

pub(super) const FUNCTIONS: &[FunctionDefinition] = &[
    define_common(
        "array_contains array_has(array, value)",
        "Whether `array` contains `value`, or NULL if a NULL leaves that open.",
        |builder, args| builder.array_contains(&args[0], &args[1]),
    ),
    define_common(
        "arrays_overlap array_has_any(array, other)",
        "Whether the arrays have an element in common.",
        |builder, args| build_array_comparison(builder, "array_has_any", args),
    ),
    define_common(
        "array_contains_all array_has_all(array, other)",
        "Whether `array` contains every element of `other`.",
        |builder, args| build_array_comparison(builder, "array_has_all", args),
    ),
    define_common(
        "array_remove(array, value)",
        "`array` without the elements that equal `value`.",
        |builder, args| {
            let operands = coerce_list_and_elements(builder, args)?;
            let is_strict = builder.is_databricks();
            Ok(builder.create_kernel("array_remove", operands[0].data_type.clone()).map_arrays(
                &operands,
                move |arrays| {
                    let (lists, matches) = (arrays[0].as_list::<i32>(), match_elements(arrays)?);
                    let rows = matches.into_iter().enumerate().map(|(row, matches)| {
                        let start = lists.value_offsets()[row] as usize;
                        let retained = matches?
                            .into_iter()
                            .enumerate()
                            .filter(|(_, is_match)| !is_match)
                            .map(|(index, _)| (0, start + index));
                        (!is_strict || arrays[1].is_valid(row)).then(|| retained.collect())
                    });
                    gather_lists(&[lists.values()], rows.collect())
                },
            ))
        },
    ),
    define_common(
        "array_replace array_replace_all(array, search, replacement)",
        "Replaces every element that equals `search`.",
        |builder, args| {
            let operands = coerce_list_and_elements(builder, args)?;
            Ok(Kernel::new("array_replace", operands[0].data_type.clone()).map_arrays(&operands, |arrays| {
                let lists = arrays[0].as_list::<i32>();
                let rows = match_elements(arrays)?.into_iter().enumerate().map(|(row, matches)| {
                    let start = lists.value_offsets()[row] as usize;
                    Some(
                        matches?
                            .into_iter()
                            .enumerate()
                            .map(|(index, is_match)| if is_match { (1, row) } else { (0, start + index) })
                            .collect(),
                    )
                });
                gather_lists(&[lists.values(), &arrays[2]], rows.collect())
            }))
        },
    ),
    define_databricks(
        "array_position(array, value)",
        "The 1-based position of `value`, or 0.",
        |builder, args| {
            Ok(Kernel::new("array_position", DataType::Int64).map_arrays(
                &coerce_list_and_elements(builder, args)?,
                |arrays| {
                    let positions = match_elements(arrays)?.into_iter().enumerate().map(|(row, matches)| {
                        Some(
                            matches
                                .filter(|_| arrays[1].is_valid(row))?
                                .iter()
                                .position(|is_match| *is_match)
                                .map_or(0, |index| index as i64 + 1),
                        )
                    });
                    Ok(Arc::new(positions.collect::<arrow::array::Int64Array>()))
                },
            ))
        },
    ),
    define_postgres(
        "array_position(array, value, [start])",
        "The 1-based position of `value`, or NULL.",
        |builder, args| {
            let start = args
                .get(2)
                .map_or(Ok(TypedExpr::from_literal(1i64)), |start| builder.coerce_to_integer(start))?;
            let positions = builder.build_function("array_positions", &args[..2])?;
            Ok(Kernel::new("first_position", DataType::Int32).map_rows(&[positions, start], |row| {
                let positions = row.get_list(0);
                Ok(positions
                    .as_primitive::<arrow::datatypes::Int32Type>()
                    .iter()
                    .flatten()
                    .find(|position| i64::from(*position) >= row.get_integer(1)))
            }))
        },
    ),
    define_common(
        "array_positions(array, value)",
        "An array of the 1-based positions of `value`.",
        |builder, args| {
            let kernel = Kernel::new("array_positions", build_list_type(DataType::Int32));
            Ok(kernel.map_arrays(&coerce_list_and_elements(builder, args)?, |arrays| {
                let matches = match_elements(arrays)?;
                let longest = matches.iter().flatten().map(Vec::len).max().unwrap_or(0);
                let positions: ArrayRef = Arc::new(Int32Array::from_iter_values(1..=longest as i32));
                let rows = matches.into_iter().map(|matches| {
                    Some(
                        matches?
                            .into_iter()
                            .enumerate()
                            .filter_map(|(index, is_match)| is_match.then_some((0, index)))
                            .collect(),
                    )
                });
                gather_lists(&[&positions], rows.collect())
            }))
        },
    ),
];

impl ExprBuilder {
    pub fn array_contains(&self, list: &TypedExpr, value: &TypedExpr) -> Result<TypedExpr> {
        let list = self.coerce_to_list(list, &self.resolve_comparison_type([value])?)?;
        match self.get_literal_elements(&list)? {
            Some(elements) if elements.is_empty() && self.is_databricks() => {
                self.build_if(value.is_not_null(), TypedExpr::from_literal(false), &TypedExpr::new_null())
            }
            Some(elements) => self.build_in_list(value, &elements, false),
            None => {
                let (operands, is_postgres) =
                    (coerce_list_and_elements(self, &[list, value.clone()])?, !self.is_databricks());
                Ok(self.create_kernel("array_has", DataType::Boolean).map_arrays(&operands, move |arrays| {
                    let lists = arrays[0].as_list::<i32>();
                    let results =
                        match_elements(arrays)?.into_iter().enumerate().map(
                            |(row, matches)| match matches? {
                                matches if matches.is_empty() && is_postgres => Some(false),
                                _ if arrays[1].is_null(row) => None,
                                matches if matches.contains(&true) => Some(true),
                                _ => (!has_null_element(lists, row)).then_some(false),
                            },
                        );
                    Ok(Arc::new(results.collect::<BooleanArray>()))
                }))
            }
        }
    }

    /// `value op ANY (list)` and `value op ALL (list)`.
    pub fn compare_with_elements(
        &self,
        value: &TypedExpr,
        operator: Operator,
        list: &TypedExpr,
        all: bool,
    ) -> Result<TypedExpr> {
        let list = self.coerce_to_list(list, &value.data_type)?;
        if list.as_literal().is_some_and(ScalarValue::is_null) {
            return Ok(TypedExpr::from_literal(ScalarValue::Boolean(None)));
        }
        let Some(elements) = self.get_literal_elements(&list)? else {
            return not_impl_err!("only = ANY and <> ALL work on an array column: use unnest in a subquery");
        };
        let comparisons =
            elements.iter().map(|element| Ok(self.build_comparison(value, operator, element)?.expr));
        let connective = if all { Operator::And } else { Operator::Or };
        Ok(TypedExpr::new_boolean(build_balanced_chain(comparisons.collect::<Result<Vec<_>>>()?, connective)))
    }
}

/// Casts the list in `arguments[0]` and the values after it to one element type. Prefers a lossless cast
/// of a literal to a cast of the list.
fn coerce_list_and_elements(builder: &ExprBuilder, arguments: &[TypedExpr]) -> Result<Vec<TypedExpr>> {
    let list = builder.coerce_to_list(&arguments[0], &builder.resolve_comparison_type(&arguments[1..])?)?;
    let element = TypedExpr::new(col("element"), list.element_type().cloned().unwrap_or(DataType::Null));
    let common = builder.resolve_comparison_type([&element].into_iter().chain(&arguments[1..]))?;
    let values =
        arguments[1..].iter().map(|value| builder.build_cast(value, &common)).collect::<Result<Vec<_>>>()?;
    if let [value] = &values[..]
        && !element.data_type.is_null()
        && let Ok(narrow) = builder.build_cast(value, &element.data_type)
        && narrow.as_literal().is_some()
        && builder.build_cast(&narrow, &common)? == *value
    {
        return Ok(vec![list, narrow]);
    }
    Ok([vec![builder.build_cast(&list, &build_list_type(common))?], values].concat())
}

/// For each list in `arrays[0]`, returns whether each element is not distinct from the row's `arrays[1]`.
fn match_elements(arrays: &[ArrayRef]) -> Result<Vec<Option<Vec<bool>>>> {
    let lists = arrays[0].as_list::<i32>();
    let compare = make_comparator(
        &normalize_floats(&convert_to_sort_keys(lists.values())?),
        &normalize_floats(&convert_to_sort_keys(&arrays[1])?),
        SortOptions::default(),
    )?;
    let match_row = |(row, ends): (usize, &[i32])| {
        lists
            .is_valid(row)
            .then(|| (ends[0]..ends[1]).map(|element| compare(element as usize, row).is_eq()).collect())
    };
    Ok(lists.value_offsets().windows(2).enumerate().map(match_row).collect())
}

/// Removes the elements of the array `list` whose sort key equals that of an earlier one.
pub(super) fn remove_equal_elements(list: TypedExpr) -> TypedExpr {
    let keys = list.clone().into_sort_key();
    Kernel::new("remove_equal_elements", list.data_type.clone()).map_arrays(&[list, keys], |arrays| {
        let [lists, keys] = [0, 1].map(|index| arrays[index].as_list::<i32>());
        let converter = RowConverter::new(vec![SortField::new(keys.value_type())])?;
        let key_rows = converter.convert_columns(std::slice::from_ref(keys.values()))?;
        let rows = (0..lists.len()).map(|row| {
            let [start, key_start] = [lists, keys].map(|array| array.value_offsets()[row] as usize);
            let offsets =
                (0..lists.value_length(row) as usize).unique_by(|offset| key_rows.row(key_start + offset));
            lists.is_valid(row).then(|| offsets.map(|offset| (0, start + offset)).collect())
        });
        gather_lists(&[lists.values()], rows.collect())
    })
}

fn has_null_element(lists: &ListArray, row: usize) -> bool {
    lists.values().logical_null_count() > 0 && lists.value(row).logical_null_count() > 0
}

/// Builds lists whose elements are the `(source, index)` pairs of `rows`.
pub(super) fn gather_lists(
    sources: &[&ArrayRef],
    rows: Vec<Option<Vec<(usize, usize)>>>,
) -> Result<ArrayRef> {
    let offsets = OffsetBuffer::from_lengths(rows.iter().map(|row| row.as_ref().map_or(0, Vec::len)));
    let validity = rows.iter().map(Option::is_some).collect();
    let sources: Vec<&dyn Array> = sources.iter().map(AsRef::as_ref).collect();
    let values = interleave(&sources, &rows.into_iter().flatten().flatten().collect::<Vec<_>>())?;
    let item = Arc::new(Field::new_list_field(values.data_type().clone(), true));
    Ok(Arc::new(ListArray::try_new(item, offsets, values, Some(validity))?))
}

/// Builds DataFusion's function `name`, in which NULL equals NULL, so that NULL matches nothing.
fn build_array_comparison(
    builder: &ExprBuilder,
    name: &'static str,
    lists: &[TypedExpr],
) -> Result<TypedExpr> {
    let arguments: Vec<_> =
        builder.cast_to_common_list_type(lists)?.into_iter().map(TypedExpr::into_sort_key).collect();
    let is_spark_overlap = name == "array_has_any" && builder.is_databricks();
    Ok(builder.create_kernel(name, DataType::Boolean).map_calls(&arguments, move |call| {
        // A constant stays one row, which DataFusion searches faster.
        let lists = call.args.iter().map(|list| {
            list.to_array(if let ColumnarValue::Scalar(_) = list { 1 } else { call.number_rows })
        });
        let lists = lists.collect::<Result<Vec<_>>>()?;
        let mut args = Vec::new();
        for (index, (list, original)) in lists.iter().zip(&call.args).enumerate() {
            let list =
                normalize_floats(&if index == 0 { remove_nulls(list.as_list())? } else { Arc::clone(list) });
            args.push(match original {
                ColumnarValue::Scalar(_) => ColumnarValue::Scalar(ScalarValue::try_from_array(&list, 0)?),
                ColumnarValue::Array(_) => ColumnarValue::Array(list),
            });
        }
        let row_count = call.number_rows;
        let result = find_scalar(name)?.invoke_with_args(ScalarFunctionArgs { args, ..call })?;
        if !is_spark_overlap
            || lists.iter().all(|list| list.as_list::<i32>().values().logical_null_count() == 0)
        {
            return Ok(result);
        }
        // Without a match, a NULL in either of two arrays that are not empty leaves the result unknown.
        let result = result.into_array(row_count)?;
        let results = result.as_boolean().iter().enumerate().map(|(row, result)| {
            let cells = || lists.iter().map(|list| (list.as_list::<i32>(), row.min(list.len() - 1)));
            let is_unknown = cells().all(|(list, row)| list.value_length(row) > 0)
                && cells().any(|(list, row)| has_null_element(list, row));
            result.filter(|is_match| *is_match || !is_unknown)
        });
        Ok(ColumnarValue::Array(Arc::new(results.collect::<BooleanArray>())))
    }))
}

fn remove_nulls(lists: &ListArray) -> Result<ArrayRef> {
    let Some(nulls) = lists.values().logical_nulls() else { return Ok(Arc::new(lists.clone())) };
    let rows = lists.value_offsets().windows(2).enumerate().map(|(row, ends)| {
        lists.is_valid(row).then(|| {
            (ends[0] as usize..ends[1] as usize)
                .filter(|index| nulls.is_valid(*index))
                .map(|index| (0, index))
                .collect()
        })
    });
    gather_lists(&[lists.values()], rows.collect())
}
