//! Functions that take a lambda.
//!
//! The body is evaluated outside the plan, on a separate batch. DataFusion's lambdas reference their
//! variables by column index, which becomes invalid when two projections are merged.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, Int32Array, ListArray, UInt32Array};
use arrow::buffer::OffsetBuffer;
use arrow::compute::{filter, interleave, take};
use arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{Result, not_impl_err};
use datafusion::logical_expr::Expr;

use super::definition::Implementation::HigherOrder;
use super::definition::{FunctionDefinition, define_function};
use super::subexpression::{build_input_column, create_body_kernel, evaluate_expr};
use crate::types::build_list_type;
use crate::values::{ExprBuilder, TypedExpr};

pub(super) const FUNCTIONS: &[FunctionDefinition] = &[
    define_function(
        "transform(array, lambda)",
        "The results of `x -> ...` or `(x, index) -> ...` for each element.",
        HigherOrder,
    )
    .for_databricks(),
    define_function("filter(array, lambda)", "The elements for which `lambda` is true.", HigherOrder)
        .for_databricks(),
    define_function("exists(array, lambda)", "Whether `lambda` is true for any element.", HigherOrder)
        .for_databricks(),
    define_function("forall(array, lambda)", "Whether `lambda` is true for every element.", HigherOrder)
        .for_databricks(),
    define_function(
        "aggregate reduce(array, start, lambda, [finish])",
        "Folds the elements with `(total, x) -> ...`.",
        HigherOrder,
    )
    .for_databricks(),
    define_function(
        "zip_with(array, other, lambda)",
        "The results of `(x, y) -> ...` for each position.",
        HigherOrder,
    )
    .for_databricks(),
    define_function(
        "transform_keys(map, lambda)",
        "`map` with each key replaced by `(key, value) -> ...`.",
        HigherOrder,
    )
    .for_databricks(),
    define_function(
        "transform_values(map, lambda)",
        "`map` with each value replaced by `(key, value) -> ...`.",
        HigherOrder,
    )
    .for_databricks(),
    define_function(
        "map_filter(map, lambda)",
        "The entries for which `(key, value) -> ...` is true.",
        HigherOrder,
    )
    .for_databricks(),
];

/// A lambda's body over numbered columns: first its parameters, then the values captured from the row.
struct LambdaBody {
    expr: Expr,
    captured: Vec<Expr>,
}

impl LambdaBody {
    fn new(parameters: &[FieldRef], body: Expr) -> Result<Self> {
        let position = |node: &Expr| match node {
            Expr::LambdaVariable(variable) => {
                parameters.iter().position(|field| *field.name() == variable.name)
            }
            _ => None,
        };
        let mut captured = Vec::new();
        let expr = body.transform_down(|node| {
            let index = match position(&node) {
                Some(index) => index,
                None if node.as_literal().is_some()
                    || node.is_volatile()
                    || node.exists(|inner| Ok(position(inner).is_some()))? =>
                {
                    if matches!(
                        node,
                        Expr::AggregateFunction(_)
                            | Expr::WindowFunction(_)
                            | Expr::Unnest(_)
                            | Expr::InSubquery(_)
                            | Expr::SetComparison(_)
                    ) {
                        return not_impl_err!(
                            "a lambda's parameter cannot be used in an aggregate, a window function, \
                             explode or a subquery"
                        );
                    }
                    return Ok(Transformed::no(node));
                }
                None => {
                    captured.push(node);
                    parameters.len() + captured.len() - 1
                }
            };
            let input = build_input_column(index);
            Ok(Transformed::new(input, true, TreeNodeRecursion::Jump))
        })?;
        Ok(Self { expr: expr.data, captured })
    }

    /// A call of the function `name`, whose arrays are the `leading` arguments and then the captured values.
    fn into_call(
        self,
        name: &str,
        return_type: DataType,
        leading: &[&TypedExpr],
        evaluator: impl Fn(&Expr, &[ArrayRef]) -> Result<ArrayRef> + Send + Sync + 'static,
    ) -> TypedExpr {
        let Self { expr, captured } = self;
        let kernel = create_body_kernel(name, return_type, &expr);
        // `expr` is compiled for the types that the captured values have at run time.
        let captured = captured.into_iter().map(|value| TypedExpr::new(value, DataType::Null));
        let arguments: Vec<_> = leading.iter().copied().cloned().chain(captured).collect();
        kernel.map_arrays(&arguments, move |arrays| evaluator(&expr, arrays))
    }
}

/// Evaluates `body` once per entry of `parameters`. `rows` maps each entry to its row in `captured`.
fn evaluate_body(
    body: &Expr,
    mut parameters: Vec<ArrayRef>,
    captured: &[ArrayRef],
    rows: &UInt32Array,
) -> Result<ArrayRef> {
    for values in captured {
        parameters.push(take(values, rows, None)?);
    }
    evaluate_expr(body, parameters, rows.len())
}

fn get_list_length(lists: &ListArray, row: usize) -> usize {
    if lists.is_valid(row) { lists.value_length(row) as usize } else { 0 }
}

/// Returns the elements at the `(row, index)` `coordinates`, and the row of each.
fn take_elements(
    lists: &ListArray,
    coordinates: impl Iterator<Item = (usize, usize)>,
) -> Result<(ArrayRef, UInt32Array)> {
    let (positions, rows): (Vec<u32>, Vec<u32>) = coordinates
        .map(|(row, index)| (lists.value_offsets()[row] as u32 + index as u32, row as u32))
        .unzip();
    Ok((take(lists.values(), &UInt32Array::from(positions), None)?, rows.into()))
}

/// What the parameters of a lambda stand for.
#[derive(Clone, Copy)]
enum LambdaInputs {
    Element,
    ElementAndIndex,
    /// The fields of an element that is a struct.
    Fields,
}

#[derive(Clone, Copy)]
enum HigherOrderKind {
    Transform,
    Filter,
    /// Looks for an element whose condition has this value.
    Find(bool),
}

impl HigherOrderKind {
    fn evaluate_over_lists(self, body: &Expr, inputs: LambdaInputs, arrays: &[ArrayRef]) -> Result<ArrayRef> {
        let lists = arrays[0].as_list::<i32>();
        let lengths = || (0..lists.len()).map(|row| get_list_length(lists, row));
        let coordinates =
            || lengths().enumerate().flat_map(|(row, length)| (0..length).map(move |index| (row, index)));
        let (elements, rows) = take_elements(lists, coordinates())?;
        let parameters = match inputs {
            LambdaInputs::Element => vec![Arc::clone(&elements)],
            LambdaInputs::ElementAndIndex => {
                vec![
                    Arc::clone(&elements),
                    Arc::new(Int32Array::from_iter_values(coordinates().map(|(_, index)| index as i32))),
                ]
            }
            LambdaInputs::Fields => elements.as_struct().columns().to_vec(),
        };
        let results = evaluate_body(body, parameters, &arrays[1..], &rows)?;
        let offsets = OffsetBuffer::<i32>::from_lengths(lengths());
        let conditions = || {
            offsets
                .windows(2)
                .map(|ends| results.as_boolean().slice(ends[0] as usize, (ends[1] - ends[0]) as usize))
        };
        let (offsets, values) = match self {
            Self::Transform => (offsets.clone(), Arc::clone(&results)),
            Self::Filter => (
                OffsetBuffer::from_lengths(conditions().map(|conditions| conditions.true_count())),
                filter(&elements, results.as_boolean())?,
            ),
            Self::Find(target) => {
                let evaluate_row = |(row, conditions): (usize, BooleanArray)| match conditions
                    .iter()
                    .any(|condition| condition == Some(target))
                {
                    true => Some(target),
                    false => (lists.is_valid(row) && conditions.null_count() == 0).then_some(!target),
                };
                return Ok(Arc::new(conditions().enumerate().map(evaluate_row).collect::<BooleanArray>()));
            }
        };
        let item = Arc::new(Field::new_list_field(values.data_type().clone(), true));
        Ok(Arc::new(ListArray::try_new(item, offsets, values, lists.nulls().cloned())?))
    }
}

/// Folds all rows in lockstep: iteration `n` consumes element `n` of every list that has one.
fn fold_lists(body: &Expr, arrays: &[ArrayRef]) -> Result<ArrayRef> {
    let lists = arrays[0].as_list::<i32>();
    let mut active: Vec<usize> = (0..lists.len()).collect();
    // The accumulators after each iteration, and for each row the iteration and index of its latest one.
    let mut steps = vec![Arc::clone(&arrays[1])];
    let mut latest: Vec<(usize, usize)> = active.iter().map(|&row| (0, row)).collect();
    for index in 0.. {
        active.retain(|&row| index < get_list_length(lists, row));
        if active.is_empty() {
            break;
        }
        let positions = UInt32Array::from_iter_values(active.iter().map(|&row| latest[row].1 as u32));
        let (elements, rows) = take_elements(lists, active.iter().map(|&row| (row, index)))?;
        steps.push(evaluate_body(
            body,
            vec![take(&steps[index], &positions, None)?, elements],
            &arrays[2..],
            &rows,
        )?);
        active.iter().enumerate().for_each(|(position, &row)| latest[row] = (index + 1, position));
    }
    let accumulators = interleave(&steps.iter().map(AsRef::as_ref).collect::<Vec<_>>(), &latest)?;
    Ok(take(
        &accumulators,
        &(0..lists.len()).map(|row| lists.is_valid(row).then_some(row as u32)).collect::<UInt32Array>(),
        None,
    )?)
}

impl ExprBuilder {
    /// Builds the function `name` with a lambda. `collection` is a map, an array, or for `zip_with`
    /// the zipped arrays.
    pub fn build_higher_order_call(
        &self,
        name: &str,
        collection: &TypedExpr,
        parameters: &[FieldRef],
        body: TypedExpr,
    ) -> Result<TypedExpr> {
        let call_on_map = |name| self.call_builtin(name, std::slice::from_ref(collection));
        let is_map = matches!(collection.data_type, DataType::Map(..));
        let list = if is_map { call_on_map("map_entries")? } else { collection.clone() };
        let (kind, return_type, body) = match name {
            "filter" | "map_filter" => {
                (HigherOrderKind::Filter, list.data_type.clone(), self.coerce_to_boolean(&body)?)
            }
            "exists" | "forall" => {
                (HigherOrderKind::Find(name == "exists"), DataType::Boolean, self.coerce_to_boolean(&body)?)
            }
            _ => (HigherOrderKind::Transform, build_list_type(body.data_type.clone()), body),
        };
        let inputs = match parameters.len() {
            _ if is_map || name == "zip_with" => LambdaInputs::Fields,
            2 => LambdaInputs::ElementAndIndex,
            _ => LambdaInputs::Element,
        };
        let result = LambdaBody::new(parameters, body.expr)?.into_call(
            name,
            return_type,
            &[&list],
            move |body, arrays| kind.evaluate_over_lists(body, inputs, arrays),
        );
        match name {
            "transform_keys" => self.build_map(result, call_on_map("map_values")?),
            "transform_values" => self.build_map(call_on_map("map_keys")?, result),
            "map_filter" => self.call_spark("map_from_entries", &[result]),
            _ => Ok(result),
        }
    }

    /// `aggregate(list, start, (total, element) -> body)`
    pub fn build_fold(
        &self,
        list: &TypedExpr,
        start: &TypedExpr,
        parameters: &[FieldRef],
        body: &TypedExpr,
    ) -> Result<TypedExpr> {
        let body = LambdaBody::new(parameters, self.build_cast(body, &start.data_type)?.expr)?;
        Ok(body.into_call("aggregate", start.data_type.clone(), &[list, start], fold_lists))
    }
}
