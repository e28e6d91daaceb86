//! Plans `time_bucket_gapfill`, `locf` and `interpolate` with relational operators, which also work in LATERAL.
//!
//! ```text
//!   Filter: groups, and the fillers of buckets that have no group
//!     Window by the other keys, in time order: the values of locf and interpolate
//!       Left join: the first row of each set of other keys gets a filler for every bucket
//!         Union: the groups, the datapoint before the range, the datapoint after it
//!         Times that cover the buckets
//! ```

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::common::{Column, DFSchema, JoinType, Result, ScalarValue, not_impl_err, plan_err};
use datafusion::functions_window::expr_fn::{lag, row_number};
use datafusion::logical_expr::expr::{Unnest, WindowFunction};
use datafusion::logical_expr::{
    Aggregate, Expr, ExprFunctionExt, ExprSchemable, LogicalPlan, LogicalPlanBuilder, Operator, Projection,
    Union, WindowFrame, binary_expr, lit, when,
};
use itertools::Itertools;

use super::Binder;
use super::bound_select::BoundSelect;
use super::gap_fill_range::{FillRange, Side, is_row_independent};
use super::nodes::{
    append_columns, build_filter, find_outermost_matches, has_descendant, is_aggregate, is_unnest, is_window,
    replace_nodes,
};
use crate::functions::gap_fill::{
    GAP_FILL_FUNCTION, INTERPOLATE_FUNCTION, LOCF_FUNCTION, NearestValue, as_marker,
    build_misplaced_call_error,
};
use crate::values::{Kernel, TypedExpr, contains_node};

/// The sections of a partition, in order. Only `INSIDE` reaches the result.
const BEFORE: i32 = 0;
const INSIDE: i32 = 1;
const AFTER: i32 = 2;
/// A row that makes the partition exist even if the input is empty.
const PLACEHOLDER: i32 = 3;

/// A bound call of `time_bucket_gapfill`.
pub(super) struct GapFill {
    width: TypedExpr,
    zone: TypedExpr,
    bucket: TypedExpr,
    range: FillRange,
}

/// The columns that describe a row once fillers are added.
struct RowColumns {
    other_keys: Vec<Expr>,
    bucket: TypedExpr,
    section: Expr,
    is_filler: Expr,
}

fn is_fill_call(expr: &Expr) -> bool {
    as_marker(expr, LOCF_FUNCTION).or(as_marker(expr, INTERPOLATE_FUNCTION)).is_some()
}

/// Fails if one of `exprs` contains a call of one of the functions `names`.
fn reject_calls<'a>(exprs: impl IntoIterator<Item = &'a Expr>, names: &[&str]) -> Result<()> {
    for (expr, name) in exprs.into_iter().cartesian_product(names) {
        if contains_node(expr, |node| as_marker(node, name).is_some()) {
            return Err(build_misplaced_call_error(name));
        }
    }
    Ok(())
}

fn to_typed_exprs(exprs: &[Expr], schema: &DFSchema) -> Result<Vec<TypedExpr>> {
    exprs.iter().map(|expr| Ok(TypedExpr::new(expr.clone(), expr.get_type(schema)?))).collect()
}

/// Projects `exprs` under the names of `schema`, followed by `extra`.
fn project_as(
    input: LogicalPlan,
    exprs: Vec<Expr>,
    schema: &DFSchema,
    extra: Vec<Expr>,
) -> Result<LogicalPlan> {
    let named = (exprs.into_iter().zip(schema.iter()))
        .map(|(expr, (qualifier, field))| expr.alias_qualified(qualifier.cloned(), field.name()));
    Projection::try_new(named.chain(extra).collect(), Arc::new(input)).map(LogicalPlan::Projection)
}

fn list_columns(schema: &DFSchema) -> Vec<Expr> {
    schema.columns().into_iter().map(Expr::Column).collect()
}

impl RowColumns {
    fn build_window(&self, function: Expr) -> Result<Expr> {
        let order =
            [&self.section, &self.bucket.expr, &self.is_filler].map(|key| key.clone().sort(true, false));
        let window = function.partition_by(self.other_keys.clone()).order_by(order.into());
        window.window_frame(WindowFrame::new(Some(true))).build()
    }

    fn is_inside(&self) -> Expr {
        self.section.clone().eq(lit(INSIDE))
    }

    /// Builds `value` of the nearest row toward `side` that has a value of its own, or else `default`.
    fn build_nearest_value(
        &self,
        value: &TypedExpr,
        has_value: Expr,
        default: &TypedExpr,
        side: Side,
    ) -> Result<TypedExpr> {
        // An explicit `prev` or `next` replaces the datapoint outside the range.
        let is_in_section = match default.as_literal().is_some_and(ScalarValue::is_null) {
            true => self.section.clone().not_eq(lit(PLACEHOLDER)),
            false => self.is_inside(),
        };
        let is_source = has_value.and(is_in_section).and(!self.is_filler.clone());
        let arguments = vec![value.expr.clone(), is_source, default.expr.clone()];
        let function = WindowFunction::new(NearestValue::create_function(side == Side::Finish), arguments);
        Ok(TypedExpr::new(self.build_window(function.into())?, value.data_type.clone()))
    }
}

impl Binder<'_> {
    /// Replaces the call of `time_bucket_gapfill` among the grouping keys, if there is one, with its bucket.
    pub(super) fn extract_gap_fill(
        &mut self,
        input: &LogicalPlan,
        bound_select: &mut BoundSelect,
    ) -> Result<Option<GapFill>> {
        const FILL_FUNCTIONS: [&str; 2] = [LOCF_FUNCTION, INTERPOLATE_FUNCTION];
        let mut keys = std::mem::take(&mut bound_select.grouping.keys);
        reject_calls(keys.iter().chain(&bound_select.having), &FILL_FUNCTIONS)?;
        let set_count = bound_select.grouping.sets.len();
        let call =
            keys.iter().find_map(|key| Some((key.clone(), as_marker(key, GAP_FILL_FUNCTION)?.to_vec())));
        let mut exprs = bound_select.collect_exprs_mut();
        exprs.extend(&mut keys);
        let gap_fill = match call {
            Some(_) if set_count > 1 => {
                return not_impl_err!(
                    "{GAP_FILL_FUNCTION} is not supported with ROLLUP, CUBE or GROUPING SETS"
                );
            }
            Some((marker, arguments)) => {
                let arguments = to_typed_exprs(&arguments, input.schema())?;
                let [width, time, zone, start, finish] =
                    std::array::from_fn(|index| arguments[index].clone());
                if !is_row_independent(&width.expr, input.schema()) {
                    return plan_err!(
                        "{GAP_FILL_FUNCTION}: bucket_width must not depend on the rows that are grouped"
                    );
                }
                let bucket = self.semantics.build_function("time_bucket", &arguments[..3])?;
                replace_nodes(&mut exprs, |node| Ok((*node == marker).then(|| bucket.expr.clone())))?;
                reject_calls(&find_outermost_matches(&exprs, is_aggregate)?, &FILL_FUNCTIONS)?;
                Some(GapFill {
                    width,
                    zone,
                    bucket,
                    range: self.find_fill_range(input, time, [start, finish])?,
                })
            }
            None => None,
        };
        reject_calls(exprs.iter().map(|expr| &**expr), &[GAP_FILL_FUNCTION])?;
        if gap_fill.is_none() {
            reject_calls(exprs.iter().map(|expr| &**expr), &FILL_FUNCTIONS)?;
        }
        bound_select.grouping.keys = keys;
        Ok(gap_fill)
    }

    /// Applies HAVING to `grouped`, adds a row for each missing bucket, and computes `locf` and `interpolate`.
    pub(super) fn build_gap_fill(
        &mut self,
        grouped: LogicalPlan,
        gap_fill: &GapFill,
        bound_select: &mut BoundSelect,
    ) -> Result<LogicalPlan> {
        let is_bucket = |key: &Expr| key.clone().unalias() == gap_fill.bucket.expr;
        let (aggregate, bucket_index) = match &grouped {
            LogicalPlan::Aggregate(aggregate)
                if let Some(index) = aggregate.group_expr.iter().position(is_bucket) =>
            {
                (aggregate, index)
            }
            _ => {
                return not_impl_err!(
                    "{GAP_FILL_FUNCTION} is not supported with grouping() or with a generator"
                );
            }
        };
        let having = bound_select.having.take();
        let mut exprs = bound_select.collect_exprs_mut();
        let calls = find_outermost_matches(&exprs, is_fill_call)?;
        if calls
            .iter()
            .any(|call| has_descendant(call, |node| is_fill_call(node) || is_window(node) || is_unnest(node)))
        {
            return plan_err!("locf and interpolate cannot contain each other, a window function or explode");
        }
        let has_interpolation = calls.iter().any(|call| as_marker(call, INTERPOLATE_FUNCTION).is_some());
        let mut sections = vec![(INSIDE, build_filter(grouped.clone(), having.clone())?)];
        for (section, side, is_used) in
            [(BEFORE, Side::Start, !calls.is_empty()), (AFTER, Side::Finish, has_interpolation)]
        {
            if is_used
                && let Some((edge, columns)) =
                    self.build_edge_aggregate(aggregate, bucket_index, &gap_fill.range, side)?
            {
                let edge = project_as(edge, columns, &aggregate.schema, Vec::new())?;
                sections.push((section, build_filter(edge, having.clone())?));
            }
        }
        let (mut plan, row) = self.add_fillers(sections, aggregate, bucket_index, gap_fill)?;

        let mut values = Vec::new();
        for call in &calls {
            let value;
            (plan, value) = self.build_fill_value(plan, call, &row)?;
            values.push(value);
        }
        // A filler follows the group of its bucket, or an earlier filler of it.
        let inside_bucket = when(row.is_inside(), row.bucket.expr.clone()).end()?;
        let previous_bucket = row.build_window(lag(inside_bucket, Some(1), None))?;
        let is_first_of_bucket =
            binary_expr(previous_bucket, Operator::IsDistinctFrom, row.bucket.expr.clone());
        let mut is_result = row.is_inside().and((!row.is_filler.clone()).or(is_first_of_bucket));
        let plan = self.build_windows(plan, values.iter_mut().chain([&mut is_result]).collect())?;
        replace_nodes(&mut exprs, |node| {
            Ok(is_fill_call(node)
                .then(|| calls.iter().position(|call| call == node))
                .flatten()
                .map(|index| values[index].clone()))
        })?;
        build_filter(plan, Some(is_result))
    }

    /// Combines `sections`, which have the columns of `aggregate`, and adds fillers, whose aggregates are NULL.
    fn add_fillers(
        &mut self,
        mut sections: Vec<(i32, LogicalPlan)>,
        aggregate: &Aggregate,
        bucket_index: usize,
        gap_fill: &GapFill,
    ) -> Result<(LogicalPlan, RowColumns)> {
        let (schema, key_count) = (&*aggregate.schema, aggregate.group_expr.len());
        if key_count == 1 {
            let nulls = schema.fields().iter().map(|field| ScalarValue::try_from(field.data_type()).map(lit));
            let one_row = LogicalPlanBuilder::empty(true).build()?;
            sections.push((PLACEHOLDER, project_as(one_row, nulls.try_collect()?, schema, Vec::new())?));
        }
        let mut generate_column = |name: &str| Column::new_unqualified(self.generate_unique_name(name));
        let columns = schema.fields().iter().map(|_| generate_column("group_value")).collect_vec();
        let [section, is_filler, filler_key, filler_bucket] =
            ["section", "is_filler", "filler_key", "filler_bucket"].map(generate_column);
        let rename = |(number, plan): (i32, LogicalPlan)| {
            let values = list_columns(plan.schema()).into_iter().chain([lit(number)]);
            let named = values
                .zip(columns.iter().chain([&section]))
                .map(|(value, column)| value.alias(column.name()));
            Projection::try_new(named.collect(), Arc::new(plan)).map(LogicalPlan::Projection).map(Arc::new)
        };
        let mut inputs: Vec<_> = sections.into_iter().map(rename).try_collect()?;
        let rows = match inputs.len() {
            1 => Arc::unwrap_or_clone(inputs.remove(0)),
            _ => LogicalPlan::Union(Union::try_new_with_loose_types(inputs)?),
        };
        let select_other_keys =
            |columns: &[Expr]| [&columns[..bucket_index], &columns[bucket_index + 1..key_count]].concat();
        let columns = columns.into_iter().map(Expr::Column).collect_vec();
        let mut row_number = row_number().partition_by(select_other_keys(&columns)).build()?;
        let rows = self.build_windows(rows, vec![&mut row_number])?;

        // The first row also matches a NULL bucket, which keeps the row itself.
        let (buckets, bucket) = self.build_bucket_rows(gap_fill)?;
        let buckets = LogicalPlanBuilder::from(buckets)
            .project([lit(1u64).alias(filler_key.name()), bucket.alias(filler_bucket.name())])?;
        let joined = LogicalPlanBuilder::from(rows)
            .join_on(buckets.build()?, JoinType::Left, [row_number.eq(Expr::Column(filler_key))])?
            .build()?;
        let filler_bucket = Expr::Column(filler_bucket);
        let has_filler = filler_bucket.clone().is_not_null();
        let values = columns.into_iter().enumerate().map(|(index, column)| match index {
            _ if index == bucket_index => when(has_filler.clone(), filler_bucket.clone()).otherwise(column),
            _ if index < key_count => Ok(column),
            _ => when(filler_bucket.clone().is_null(), column).end(),
        });
        let row_section = when(has_filler.clone(), lit(INSIDE)).otherwise(Expr::Column(section))?;
        let section = Column::new_unqualified(self.generate_unique_name("section"));
        let extra = vec![row_section.alias(section.name()), has_filler.clone().alias(is_filler.name())];
        let plan = project_as(joined, values.try_collect()?, schema, extra)?;
        let columns = list_columns(schema);
        let row = RowColumns {
            other_keys: select_other_keys(&columns),
            bucket: TypedExpr::new(columns[bucket_index].clone(), gap_fill.bucket.data_type.clone()),
            section: Expr::Column(section),
            is_filler: Expr::Column(is_filler),
        };
        Ok((plan, row))
    }

    /// Returns a plan and an expression whose values are one NULL, and every bucket of the range at least once.
    fn build_bucket_rows(
        &mut self,
        GapFill { width, zone, range, .. }: &GapFill,
    ) -> Result<(LogicalPlan, Expr)> {
        let times = self.semantics.build_sample_times(width, zone, &range.bounds)?;
        let mut micros = Expr::Unnest(Unnest { expr: Box::new(times.expr), outer: false });
        let plan = self.build_unnest(LogicalPlanBuilder::empty(true).build()?, vec![&mut micros])?;
        let time = Kernel::new("timestamp_from_micros", range.bounds[0].data_type.clone())
            .map_rows(&[TypedExpr::new(micros, DataType::Int64)], |row| Ok(Some(row.get_integer(0))));
        let time = self.semantics.build_cast(&time, &range.time.data_type)?;
        Ok((plan, self.semantics.build_function("time_bucket", &[width.clone(), time, zone.clone()])?.expr))
    }

    /// Returns `plan` with the arguments of `call` as columns, and the call's value in terms of window functions.
    fn build_fill_value(
        &mut self,
        plan: LogicalPlan,
        call: &Expr,
        row: &RowColumns,
    ) -> Result<(LogicalPlan, Expr)> {
        let locf_arguments = as_marker(call, LOCF_FUNCTION);
        let arguments = locf_arguments.or(as_marker(call, INTERPOLATE_FUNCTION)).unwrap_or_default();
        let (mut arguments, mut computed) = (to_typed_exprs(arguments, plan.schema())?, Vec::new());
        for argument in arguments.iter_mut().filter(|argument| argument.as_literal().is_none()) {
            let column = Column::new_unqualified(self.generate_unique_name("fill_argument"));
            computed
                .push(std::mem::replace(&mut argument.expr, Expr::Column(column.clone())).alias(column.name));
        }
        let (plan, value) = (append_columns(plan, computed)?, &arguments[0]);
        if locf_arguments.is_some() {
            let has_value = value.is_not_null().expr.or(arguments[2].expr.clone().is_not_true());
            return Ok((plan, row.build_nearest_value(value, has_value, &arguments[1], Side::Start)?.expr));
        }
        let time = self.semantics.coerce_to_instant(&row.bucket)?;
        let find_nearest = |value_or_time: &TypedExpr, default_index: usize, side: Side| {
            let has_value = value.is_not_null().expr.and(time.is_not_null().expr);
            row.build_nearest_value(value_or_time, has_value, &arguments[default_index], side)
        };
        let points = [
            find_nearest(&time, 1, Side::Start)?,
            find_nearest(value, 2, Side::Start)?,
            find_nearest(&time, 3, Side::Finish)?,
            find_nearest(value, 4, Side::Finish)?,
        ];
        Ok((plan, self.semantics.build_interpolation(time, points).expr))
    }
}
