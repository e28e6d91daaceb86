//! The range of `time_bucket_gapfill`, and the datapoints next to it.

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{DFSchema, Result, ScalarValue, plan_err};
use datafusion::functions_aggregate::expr_fn::{max, min};
use datafusion::functions_window::expr_fn::row_number;
use datafusion::logical_expr::utils::split_conjunction;
use datafusion::logical_expr::{
    Aggregate, BinaryExpr, Expr, ExprFunctionExt, ExprSchemable, LogicalPlan, Operator, lit,
};
use itertools::Itertools;

use super::Binder;
use super::correlation::collect_subquery_references;
use super::nodes::build_filter;
use crate::functions::gap_fill::{GAP_FILL_FUNCTION, get_bound_type};
use crate::values::{Kernel, TypedExpr, build_out_of_range_error};

const MICROS_PER_DAY: i64 = 86_400_000_000;

/// An end of a range. It indexes pairs of a start and a finish.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Side {
    Start,
    Finish,
}

/// The times to fill, from an inclusive start to an exclusive finish.
pub(super) struct FillRange {
    pub time: TypedExpr,
    pub bounds: [TypedExpr; 2],
    /// The bounds that WHERE sets, which the arguments may override.
    filter_bounds: [Option<TypedExpr>; 2],
    /// The other terms of WHERE.
    other_terms: Vec<Expr>,
}

impl Binder<'_> {
    /// Finds the range of `time` in `input`, which has the WHERE clause on top. A NULL argument is taken from there.
    pub(super) fn find_fill_range(
        &self,
        input: &LogicalPlan,
        time: TypedExpr,
        arguments: [TypedExpr; 2],
    ) -> Result<FillRange> {
        let (mut candidates, mut other_terms) = ([Vec::new(), Vec::new()], Vec::new());
        if let LogicalPlan::Filter(filter) = input {
            for term in split_conjunction(&filter.predicate) {
                match self.match_time_bound(term, &time, input.schema())? {
                    Some((side, bound)) => candidates[side as usize].push(bound),
                    None => other_terms.push(term.clone()),
                }
            }
        }
        let select_narrowest = |side: Side, function: &str| match &candidates[side as usize][..] {
            [] => Ok(None),
            [bound] => Ok(Some(bound.clone())),
            bounds => self.semantics.build_function(function, bounds).map(Some),
        };
        let filter_bounds =
            [select_narrowest(Side::Start, "greatest")?, select_narrowest(Side::Finish, "least")?];
        let resolve_bound = |side: Side, name: &str, operator: &str| {
            let argument = &arguments[side as usize];
            match &filter_bounds[side as usize] {
                _ if !is_row_independent(&argument.expr, input.schema()) => {
                    plan_err!("{GAP_FILL_FUNCTION}: {name} must not depend on the rows that are grouped")
                }
                _ if !argument.as_literal().is_some_and(ScalarValue::is_null) => Ok(argument.clone()),
                Some(bound) => Ok(bound.clone()),
                None => plan_err!(
                    "{GAP_FILL_FUNCTION} needs a {name}: pass the argument {name}, or compare its time with \
                     {operator} in WHERE"
                ),
            }
        };
        let bounds =
            [resolve_bound(Side::Start, "start", ">=")?, resolve_bound(Side::Finish, "finish", "<")?];
        Ok(FillRange { time, bounds, filter_bounds, other_terms })
    }

    /// Matches a comparison of `time` with a value, and returns the inclusive start or exclusive finish that it sets.
    fn match_time_bound(
        &self,
        term: &Expr,
        time: &TypedExpr,
        input: &DFSchema,
    ) -> Result<Option<(Side, TypedExpr)>> {
        let Expr::BinaryExpr(BinaryExpr { left, op, right }) = term else { return Ok(None) };
        for (subject, operator, value) in [(left, Some(*op), right), (right, op.swap(), left)] {
            let (side, is_after_value) = match operator {
                Some(Operator::GtEq) => (Side::Start, false),
                Some(Operator::Gt) => (Side::Start, true),
                Some(Operator::Lt) => (Side::Finish, false),
                Some(Operator::LtEq) => (Side::Finish, true),
                _ => return Ok(None),
            };
            let value = TypedExpr::new((**value).clone(), value.get_type(input)?);
            let is_time = matches!(value.data_type, DataType::Date32 | DataType::Timestamp(..))
                && self.semantics.build_cast(time, &value.data_type)?.expr == **subject
                && (value.data_type != DataType::Date32 || time.data_type == DataType::Date32);
            if !is_time || !is_row_independent(&value.expr, input) {
                continue;
            }
            let bound = self.semantics.build_cast(&value, &get_bound_type(&time.data_type))?;
            if !is_after_value {
                return Ok(Some((side, bound)));
            }
            let step =
                TypedExpr::from_literal(if value.data_type == DataType::Date32 { MICROS_PER_DAY } else { 1 });
            let successor =
                Kernel::new("add_microseconds", bound.data_type.clone()).map_rows(&[bound, step], |row| {
                    row.get_micros(0)
                        .checked_add(row.get_integer(1))
                        .map(Some)
                        .ok_or_else(build_out_of_range_error)
                });
            return Ok(Some((side, successor)));
        }
        Ok(None)
    }

    /// Builds `aggregate` over each series' nearest datapoint beyond `side`, with that point's time in place of the
    /// key at `bucket_index`. Returns the plan, and its columns in the order of the aggregate's. Returns `None`
    /// unless the time is that of datapoints and WHERE excludes those beyond `side`.
    pub(super) fn build_edge_aggregate(
        &mut self,
        aggregate: &Aggregate,
        bucket_index: usize,
        range: &FillRange,
        side: Side,
    ) -> Result<Option<(LogicalPlan, Vec<Expr>)>> {
        let time = &range.time.expr;
        let (LogicalPlan::Filter(filter), Some(filter_bound), Some(series_columns)) = (
            &*aggregate.input,
            &range.filter_bounds[side as usize],
            self.relations.find_series_columns(&aggregate.input, time),
        ) else {
            return Ok(None);
        };
        aggregate.input.apply_with_subqueries(|node| {
            self.table_count += usize::from(node.inputs().is_empty());
            super::limits::check_table_count(self.table_count).map(|()| TreeNodeRecursion::Continue)
        })?;
        let is_outside = [filter_bound, &range.bounds[side as usize]].map(|bound| match side {
            Side::Start => time.clone().lt(bound.expr.clone()),
            Side::Finish => time.clone().gt_eq(bound.expr.clone()),
        });
        let predicate = range.other_terms.iter().cloned().chain(is_outside).unique().reduce(Expr::and);
        let points = build_filter(filter.input.as_ref().clone(), predicate)?;

        let mut keys = aggregate.group_expr.clone();
        keys.remove(bucket_index);
        let partition = keys.iter().map(|key| key.clone().unalias()).chain(series_columns).unique().collect();
        // A join can repeat a point. The other sort keys make the choice among its rows deterministic.
        let tie_breakers = (aggregate.aggr_expr.iter().flat_map(Expr::column_refs).sorted())
            .map(|column| Expr::Column(column.clone()))
            .filter(|column| column.get_type(points.schema()).is_ok_and(|data_type| !data_type.is_nested()));
        let order = [time.clone()].into_iter().chain(tie_breakers).unique();
        let order = order.map(|key| key.sort(side == Side::Finish, false)).collect();
        let mut is_nearest = row_number().partition_by(partition).order_by(order).build()?.eq(lit(1u64));
        let points = self.build_windows(points, vec![&mut is_nearest])?;
        let points = build_filter(points, Some(is_nearest))?;

        let edge_time = if side == Side::Start { max(time.clone()) } else { min(time.clone()) };
        let edge_time = edge_time.alias(self.generate_unique_name("edge_time"));
        let calls = aggregate.aggr_expr.iter().cloned().chain([edge_time]).collect();
        let plan = LogicalPlan::Aggregate(Aggregate::try_new(Arc::new(points), keys, calls)?);
        let mut columns = plan.schema().columns().into_iter().map(Expr::Column).collect_vec();
        let edge_time = TypedExpr::new(columns.pop().unwrap_or_default(), range.time.data_type.clone());
        let bucket_type = aggregate.schema.field(bucket_index).data_type();
        columns.insert(bucket_index, self.semantics.build_cast(&edge_time, bucket_type)?.expr);
        // Without keys, an aggregate has a row even if there is no point.
        Ok(Some((build_filter(plan, Some(edge_time.expr.is_not_null()))?, columns)))
    }
}

pub(super) fn is_row_independent(expr: &Expr, input: &DFSchema) -> bool {
    !expr.any_column_refs()
        && !collect_subquery_references(expr).iter().any(|column| input.has_column(column))
}
