//! Helpers that match, rewrite and evaluate expressions.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use arrow::compute::filter_record_batch;
use arrow::datatypes::{DataType, Schema};
use chrono::DateTime;
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{Column, DFSchema, Result, ScalarValue};
use datafusion::execution::SessionState;
use datafusion::logical_expr::execution_props::ExecutionProps;
use datafusion::logical_expr::physical_planning_context::PhysicalPlanningContext;
use datafusion::logical_expr::simplify::SimplifyContext;
use datafusion::logical_expr::{BinaryExpr, Expr, ExprSchemable, Filter, LogicalPlan, Operator, Projection};
use datafusion::optimizer::simplify_expressions::ExprSimplifier;
use datafusion::physical_expr::{PhysicalExpr, create_physical_expr};

use crate::options::QueryProperties;
use crate::struct_fields::inline_struct_fields;

/// Returns an id that is unique among the plan nodes and helper columns of this process.
pub(crate) fn generate_unique_id() -> usize {
    static NEXT: AtomicUsize = AtomicUsize::new(1);
    NEXT.fetch_add(1, Ordering::Relaxed)
}

/// Returns a helper column name that cannot collide with a user's column.
pub fn generate_unique_name(purpose: &str) -> String {
    format!("${purpose}_{}", generate_unique_id())
}

/// The value of an expression, or `None` if it depends on a row.
/// An unbound parameter is NULL, so that a statement can be described before its values are known.
pub fn evaluate_constant(expr: &Expr, query_properties: &QueryProperties) -> Result<Option<ScalarValue>> {
    if let Expr::Literal(value, _) = expr {
        return Ok(Some(value.clone()));
    }
    let depends_on_row = |e: &Expr| {
        Ok(matches!(
            e,
            Expr::Column(_)
                | Expr::OuterReferenceColumn(..)
                | Expr::ScalarSubquery(_)
                | Expr::Exists(_)
                | Expr::InSubquery(_)
                | Expr::SetComparison(_)
        ))
    };
    if expr.exists(depends_on_row)? {
        return Ok(None);
    }
    if expr.exists(|e| Ok(matches!(e, Expr::Placeholder(_))))? {
        return Ok(Some(ScalarValue::Null));
    }
    let mut options = ConfigOptions::default();
    options.execution.time_zone = Some(query_properties.time_zone.parse()?);
    let options = Arc::new(options);
    let simplifier = ExprSimplifier::new(
        SimplifyContext::builder()
            .with_config_options(options.clone())
            .with_query_execution_start_time(DateTime::from_timestamp_millis(query_properties.now_ms))
            .build(),
    );
    let empty = DFSchema::empty();
    let folded = simplifier.simplify(simplifier.coerce(expr.clone(), &empty)?)?;
    let mut properties = ExecutionProps::new();
    properties.config_options = Some(options);
    let compiled = create_physical_expr(&folded, &empty, &properties, &PhysicalPlanningContext::default())?;
    let one_row = crate::batch::build_batch(Arc::new(Schema::empty()), Vec::new(), 1)?;
    ScalarValue::try_from_array(&evaluate_to_array(&compiled, &one_row)?, 0).map(Some)
}

/// Evaluates `expr` to an array with one value for each row of `batch`.
pub fn evaluate_to_array(expr: &Arc<dyn PhysicalExpr>, batch: &RecordBatch) -> Result<ArrayRef> {
    expr.evaluate(batch)?.into_array(batch.num_rows())
}

/// A conjunction of predicates over unqualified columns, ready to run.
pub struct RowFilter(Option<Arc<dyn PhysicalExpr>>);

impl RowFilter {
    /// Compiles `predicates` over the columns of `schema`.
    pub fn new(predicates: Vec<Expr>, schema: &Schema, state: &SessionState) -> Result<Self> {
        let Some(predicate) = predicates.into_iter().reduce(Expr::and) else { return Ok(Self(None)) };
        Ok(Self(Some(state.create_physical_expr(predicate, &DFSchema::try_from(schema.clone())?)?)))
    }

    /// For each row, whether it passes.
    pub fn evaluate_rows(&self, batch: &RecordBatch) -> Result<Vec<bool>> {
        let Some(predicate) = &self.0 else { return Ok(vec![true; batch.num_rows()]) };
        Ok(evaluate_mask(predicate, batch)?
            .as_boolean()
            .iter()
            .map(|is_match| is_match == Some(true))
            .collect())
    }

    /// Returns the rows of `batch` that satisfy every predicate.
    pub fn filter_batch(&self, batch: RecordBatch) -> Result<RecordBatch> {
        let Some(predicate) = &self.0 else { return Ok(batch) };
        Ok(filter_record_batch(&batch, evaluate_mask(predicate, &batch)?.as_boolean())?)
    }
}

fn evaluate_mask(predicate: &Arc<dyn PhysicalExpr>, batch: &RecordBatch) -> Result<ArrayRef> {
    Ok(arrow::compute::cast(&evaluate_to_array(predicate, batch)?, &DataType::Boolean)?)
}

/// Returns the value of `expr` if it is a literal.
pub fn as_literal(expr: &Expr) -> Option<&ScalarValue> {
    match expr {
        Expr::Literal(value, _) => Some(value),
        _ => None,
    }
}

/// Returns the text of a non-null string `value`.
pub fn as_string(value: &ScalarValue) -> Option<&str> {
    value.try_as_str().flatten()
}

/// The items of a list value.
pub fn get_list_items(value: &ScalarValue) -> Option<Vec<ScalarValue>> {
    let items = match value {
        ScalarValue::List(list) if list.is_valid(0) => list.value(0),
        ScalarValue::LargeList(list) if list.is_valid(0) => list.value(0),
        ScalarValue::FixedSizeList(list) if list.is_valid(0) => list.value(0),
        _ => return None,
    };
    to_scalars(&items).ok()
}

pub(crate) fn to_scalars(array: &dyn Array) -> Result<Vec<ScalarValue>> {
    (0..array.len()).map(|row| ScalarValue::try_from_array(array, row)).collect()
}

/// Matches `subject op literal` in either operand order.
pub fn as_comparison(expr: &Expr) -> Option<(&Expr, Operator, &ScalarValue)> {
    use Operator::{Eq, Gt, GtEq, IsDistinctFrom, IsNotDistinctFrom, Lt, LtEq, NotEq};
    let Expr::BinaryExpr(BinaryExpr { left, op, right }) = expr else { return None };
    if !matches!(op, Eq | NotEq | Lt | LtEq | Gt | GtEq | IsDistinctFrom | IsNotDistinctFrom) {
        return None;
    }
    match (as_literal(left), as_literal(right)) {
        (_, Some(value)) => Some((left, *op, value)),
        (Some(value), None) => Some((right, op.swap().unwrap_or(*op), value)),
        (None, None) => None,
    }
}

/// Matches a predicate that is true exactly when its subject equals one of a list of literals.
pub fn as_in_list(expr: &Expr) -> Option<(&Expr, Vec<&ScalarValue>)> {
    match expr {
        Expr::InList(list) if !list.negated => {
            Some((&list.expr, list.list.iter().map(as_literal).collect::<Option<_>>()?))
        }
        Expr::BinaryExpr(BinaryExpr { op: Operator::Or, .. }) => {
            let mut branches =
                datafusion::logical_expr::utils::split_binary(expr, Operator::Or).into_iter().map(as_in_list);
            let (subject, mut values) = branches.next()??;
            for branch in branches {
                values.extend(branch.filter(|(other, _)| *other == subject)?.1);
            }
            Some((subject, values))
        }
        _ => match as_comparison(expr)? {
            (subject, Operator::Eq, value) => Some((subject, vec![value])),
            _ => None,
        },
    }
}

/// The arguments of a call of the scalar function with one of these names.
pub fn as_function_call<'a>(expr: &'a Expr, names: &[&str]) -> Option<&'a [Expr]> {
    match expr {
        Expr::ScalarFunction(call) if names.contains(&call.name()) => Some(&call.args),
        _ => None,
    }
}

/// Matches a `CAST` or `TRY_CAST`, returning its operand and target type.
pub fn as_cast(expr: &Expr) -> Option<(&Expr, &DataType)> {
    match expr {
        Expr::Cast(cast) => Some((&cast.expr, cast.field.data_type())),
        Expr::TryCast(cast) => Some((&cast.expr, cast.field.data_type())),
        _ => None,
    }
}

/// Returns whether a cast changes only the representation: it cannot fail, and preserves order and
/// equality.
pub fn is_lossless_cast(from: &DataType, to: &DataType) -> bool {
    match (from, to) {
        (DataType::Timestamp(from_unit, Some(_)), DataType::Timestamp(to_unit, _)) => from_unit == to_unit,
        (DataType::List(from), DataType::List(to) | DataType::LargeList(to)) => {
            is_lossless_cast(from.data_type(), to.data_type())
        }
        _ => from == to || (from.is_string() && to.is_string()),
    }
}

/// Strips aliases and lossless casts from `expr`.
pub fn unwrap_casts<'a>(expr: &'a Expr, schema: &DFSchema) -> &'a Expr {
    match (expr, as_cast(expr)) {
        (Expr::Alias(alias), _) => unwrap_casts(&alias.expr, schema),
        (_, Some((inner, to))) if inner.get_type(schema).is_ok_and(|from| is_lossless_cast(&from, to)) => {
            unwrap_casts(inner, schema)
        }
        _ => expr,
    }
}

/// Returns the index in `schema` of the column that `expr` is after [`unwrap_casts`].
pub fn find_column_index(expr: &Expr, schema: &DFSchema) -> Option<usize> {
    schema.maybe_index_of_column(unwrap_casts(expr, schema).try_as_col()?)
}

/// Returns a reference to the column of `schema` at `index`.
pub fn build_column(schema: &DFSchema, index: usize) -> Expr {
    Expr::Column(Column::from(schema.qualified_field(index)))
}

/// Returns the helper column `name` with its current qualifier in `schema`.
pub fn find_helper_column(schema: &DFSchema, name: &str) -> Result<Expr> {
    Ok(Expr::Column(Column::from(schema.qualified_field_with_unqualified_name(name)?)))
}

pub(crate) fn build_all_columns(schema: &DFSchema) -> Vec<Expr> {
    schema.columns().into_iter().map(Expr::Column).collect()
}

/// Whether the expression has columns, all of them from this schema.
pub fn is_bound_by_schema(expr: &Expr, schema: &DFSchema) -> bool {
    let columns = expr.column_refs();
    !columns.is_empty() && columns.iter().all(|column| schema.has_column(column))
}

/// Replaces each column that is in `schema` with what `replacement` gives for its position.
pub fn substitute_columns(
    expr: &Expr,
    schema: &DFSchema,
    replacement: impl Fn(usize) -> Expr,
) -> Result<Expr> {
    expr.clone()
        .transform_up(|node| {
            Ok(match node.try_as_col().and_then(|column| schema.maybe_index_of_column(column)) {
                Some(index) => Transformed::yes(replacement(index)),
                None => Transformed::no(node),
            })
        })
        .data()
}

/// Restates an expression over `plan` in terms of its input, for nodes that only compute or rename columns.
/// `None` if that would repeat a volatile call, which is also how the binder marks what is too large to copy.
pub fn rewrite_for_input(expr: &Expr, plan: &LogicalPlan, input: &LogicalPlan) -> Option<Expr> {
    let rewritten = substitute_columns(expr, plan.schema(), |index| match plan {
        LogicalPlan::Projection(projection) => projection.expr[index].clone().unalias_nested().data,
        _ => build_column(input.schema(), index),
    });
    rewritten.ok().filter(|expr| !expr.is_volatile()).map(inline_struct_fields)
}

/// Projects `exprs` under the names of `schema`, so that the result can replace a node with that schema.
pub fn project_as(input: LogicalPlan, exprs: Vec<Expr>, schema: &DFSchema) -> Result<LogicalPlan> {
    let named = exprs.into_iter().zip(schema.iter()).map(|(expr, (qualifier, field))| {
        let column = Expr::Column(Column::new(qualifier.cloned(), field.name()));
        if expr == column { expr } else { expr.alias_qualified(qualifier.cloned(), field.name()) }
    });
    Ok(LogicalPlan::Projection(Projection::try_new(named.collect(), Arc::new(input))?))
}

/// Keeps the columns of `schema`, in its order.
pub(crate) fn project_to_schema(plan: LogicalPlan, schema: &DFSchema) -> Result<LogicalPlan> {
    if plan.schema().columns() == schema.columns() {
        return Ok(plan);
    }
    project_as(plan, build_all_columns(schema), schema)
}

/// Adds computed columns after the plan's own.
pub(crate) fn append_columns(
    plan: LogicalPlan,
    extra: impl IntoIterator<Item = Expr>,
) -> Result<LogicalPlan> {
    let exprs = build_all_columns(plan.schema()).into_iter().chain(extra).collect();
    Ok(LogicalPlan::Projection(Projection::try_new(exprs, Arc::new(plan))?))
}

/// Replaces the inputs of `plan` and recomputes its schema.
pub fn with_inputs(plan: LogicalPlan, inputs: Vec<LogicalPlan>) -> Result<LogicalPlan> {
    let mut inputs = inputs.into_iter();
    plan.map_children(|old| Ok(Transformed::yes(inputs.next().unwrap_or(old)))).data()?.recompute_schema()
}

/// Returns `plan` filtered by the conjunction of `terms`, or unchanged if there are none.
pub fn add_filter(plan: LogicalPlan, terms: Vec<Expr>) -> Result<LogicalPlan> {
    match terms.into_iter().reduce(Expr::and) {
        Some(predicate) => Filter::try_new(predicate, Arc::new(plan)).map(LogicalPlan::Filter),
        None => Ok(plan),
    }
}
