//! Restates aggregate calls over points as calls over summaries and over the oldest and newest points.

use std::collections::HashMap;

use arrow::datatypes::DataType;
use cdfsql_planner::expressions::{as_cast, generate_unique_name};
use cdfsql_planner::final_aggregate::{
    AggregateInput, FinalAggregate, as_aggregate_call, classify_aggregate,
};
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{Column, DFSchema};
use datafusion::logical_expr::expr::{AggregateFunction, NullTreatment};
use datafusion::logical_expr::{Case, Expr, ExprSchemable, cast, lit};

use super::buckets::Buckets;
use super::linear::LinearOperation;
use super::read_modes::DatapointPushdown;
use super::scan_lineage::{ExtraColumns, ScanLineage};
use super::tables::{ColumnKind, Partial, SeriesColumn};

const PARTIALS: [Partial; 6] =
    [Partial::Points, Partial::Count, Partial::Sum, Partial::Min, Partial::Max, Partial::Time];

/// Translates the calls of one aggregate, and accumulates the pushdown that they need.
pub(super) struct CallTranslator<'a> {
    lineage: &'a ScanLineage<'a>,
    /// The aggregate's input.
    schema: &'a DFSchema,
    /// The input's columns as expressions over the scan.
    traced_columns: HashMap<&'a Column, &'a Expr>,
    /// The columns that the scan must add if it has a summary.
    pub(super) extra_columns: ExtraColumns,
    pub(super) pushdown: DatapointPushdown,
}

impl<'a> CallTranslator<'a> {
    /// `lineage` has traced `columns`, which are those of `schema` that the aggregate uses.
    pub(super) fn new(
        lineage: &'a ScanLineage<'a>,
        schema: &'a DFSchema,
        columns: &[&'a Column],
    ) -> Option<Self> {
        let build_column = |partial| SeriesColumn {
            name: generate_unique_name(&format!("{partial:?}").to_lowercase()),
            kind: ColumnKind::Partial(partial),
        };
        Some(Self {
            lineage,
            schema,
            traced_columns: columns.iter().copied().zip(&lineage.exprs).collect(),
            extra_columns: ExtraColumns {
                scanned: PARTIALS.map(build_column).to_vec(),
                computed: Vec::new(),
            },
            pushdown: DatapointPushdown::from_limit(lineage.find_coarsest_buckets([])?, 0, true),
        })
    }

    fn trace_expr(&self, expr: &Expr) -> Option<Expr> {
        let traced = expr.clone().transform_up(|node| {
            Ok(match node.try_as_col().and_then(|column| self.traced_columns.get(column)) {
                Some(traced) => Transformed::yes((*traced).clone()),
                None => Transformed::no(node),
            })
        });
        traced.data().ok().filter(|traced| !traced.is_volatile())
    }

    fn is_timestamp(&self, expr: &Expr) -> bool {
        self.trace_expr(expr).and_then(|traced| self.lineage.get_column_kind(&traced))
            == Some(ColumnKind::Timestamp)
    }

    /// Refines the buckets until `expr` is constant within each. Returns `None` if no buckets are fine enough.
    pub(super) fn require_constant(&mut self, expr: &Expr) -> Option<()> {
        let buckets: Buckets = self.lineage.find_expr_buckets(&self.trace_expr(expr)?)?;
        self.pushdown.buckets = self.pushdown.buckets.clone().intersect_with(buckets)?;
        Some(())
    }

    /// Returns how `call` follows from a scan that has a summary. Without one, `call` needs no change.
    pub(super) fn translate_call(&mut self, call: &Expr) -> Option<FinalAggregate> {
        let mut function = as_aggregate_call(call)?.clone();
        let filter = function.params.filter.take().map(|filter| *filter);
        filter.iter().try_for_each(|filter| self.require_constant(filter))?;
        if self.require_endpoint(&function).is_some() {
            // A row that an outer join made up is no summary either.
            let is_point =
                self.get_column(Partial::Time).is_not_null().or(self.get_column(Partial::Points).is_null());
            function.params.filter = filter.into_iter().chain([is_point]).reduce(Expr::and).map(Box::new);
            return Some(FinalAggregate::Unchanged(Expr::AggregateFunction(function)));
        }
        let unfiltered = Expr::AggregateFunction(function);
        let input = classify_aggregate(&unfiltered)?;
        let ignores_repeats =
            matches!(input, AggregateInput::Min(_) | AggregateInput::Max(_) | AggregateInput::DistinctValues);
        if ignores_repeats && self.require_constant(&unfiltered).is_some() {
            return Some(FinalAggregate::Unchanged(call.clone()));
        }
        self.pushdown.has_summary = true;
        let mut build = |argument: &Expr, partial| {
            let partial = self.build_partial(argument, partial)?;
            Some(filter.iter().fold(partial, |partial, filter| build_conditional(filter.clone(), partial)))
        };
        Some(match input {
            AggregateInput::RowCount => FinalAggregate::Count(build(&lit(true), Partial::Count)?),
            AggregateInput::Count(argument) => FinalAggregate::Count(build(argument, Partial::Count)?),
            AggregateInput::Sum(argument) => FinalAggregate::Sum(build(argument, Partial::Sum)?),
            AggregateInput::Average(argument) => FinalAggregate::Average {
                sum: build(argument, Partial::Sum)?,
                count: build(argument, Partial::Count)?,
            },
            AggregateInput::Min(argument) => FinalAggregate::Min(build(argument, Partial::Min)?),
            AggregateInput::Max(argument) => FinalAggregate::Max(build(argument, Partial::Max)?),
            AggregateInput::DistinctValues => return None,
        })
    }

    /// Requests the oldest or the newest point, if `function` looks at no other: `max(t)`, `max_by(value, t)`.
    fn require_endpoint(&mut self, function: &AggregateFunction) -> Option<()> {
        let (name, params) = (function.func.name(), &function.params);
        let is_newest = match (name, params.args.as_slice()) {
            ("min" | "max", [argument]) if self.is_timestamp(argument) => name == "max",
            ("first_value" | "last_value", [argument]) => {
                let time = params.order_by.iter().position(|key| self.is_timestamp(&key.expr))?;
                params.order_by[..time].iter().try_for_each(|key| self.require_constant(&key.expr))?;
                if params.null_treatment == Some(NullTreatment::IgnoreNulls) {
                    self.require_constant(&argument.clone().is_not_null())?;
                }
                params.order_by[time].asc == (name == "last_value")
            }
            _ => return None,
        };
        if is_newest {
            self.pushdown.newest_count = 1
        } else {
            self.pushdown.oldest_count = 1
        }
        Some(())
    }

    fn get_column(&self, partial: Partial) -> Expr {
        Expr::Column(Column::new_unqualified(&self.extra_columns.scanned[partial as usize].name))
    }

    /// Returns the aggregate `partial` of `expr` over the points that one input row stands for.
    fn build_partial(&mut self, expr: &Expr, partial: Partial) -> Option<Expr> {
        if self.require_constant(expr).is_some() {
            return self.build_constant_partial(expr, partial);
        }
        match expr {
            Expr::Column(column) => {
                match self.build_scan_partial(self.traced_columns.get(column)?, partial)? {
                    scanned @ Expr::Column(_) => Some(scanned),
                    computed => {
                        let name = generate_unique_name("partial");
                        self.extra_columns.computed.push((name.clone(), computed));
                        Some(Expr::Column(Column::new_unqualified(name)))
                    }
                }
            }
            Expr::Case(case) => {
                let mut conditions = case.expr.iter().chain(case.when_then_expr.iter().map(|(when, _)| when));
                conditions.try_for_each(|condition| self.require_constant(condition))?;
                let mut case = case.clone();
                for branch in case.when_then_expr.iter_mut().map(|(_, then)| then).chain(&mut case.else_expr)
                {
                    **branch = self.build_partial(branch, partial)?;
                }
                Some(Expr::Case(case))
            }
            _ => build_linear_partial(expr, partial, |operand, partial| self.build_partial(operand, partial)),
        }
    }

    /// Like [`Self::build_partial`], for an expression over the scan.
    fn build_scan_partial(&self, expr: &Expr, partial: Partial) -> Option<Expr> {
        match (self.lineage.get_column_kind(expr), partial) {
            (Some(ColumnKind::Value), _) => Some(self.get_column(partial)),
            (Some(ColumnKind::Timestamp), Partial::Count) => Some(self.get_column(Partial::Points)),
            _ => build_linear_partial(expr, partial, |operand, partial| {
                self.build_scan_partial(operand, partial)
            }),
        }
    }

    fn build_constant_partial(&self, expr: &Expr, partial: Partial) -> Option<Expr> {
        let points = self.get_column(Partial::Points);
        // A row that an outer join made up has no points, and counts once.
        let branches = vec![(Box::new(points.clone().is_null()), Box::new(lit(1_i64)))];
        let row_count = Expr::Case(Case::new(None, branches, Some(Box::new(points))));
        match partial {
            Partial::Count if *expr == lit(true) => Some(row_count),
            Partial::Count => Some(build_conditional(expr.clone().is_not_null(), row_count)),
            Partial::Sum => {
                let narrow =
                    as_cast(expr).filter(|(_, to)| **to == DataType::Int64).map_or(expr, |(inner, _)| inner);
                let sum_type = match (expr.get_type(self.schema).ok()?, narrow.get_type(self.schema).ok()?) {
                    (DataType::Float64, _) => DataType::Float64,
                    // A wider integer could overflow in the product.
                    (_, DataType::Int8 | DataType::Int16 | DataType::Int32) => DataType::Int64,
                    _ => return None,
                };
                let product = cast(expr.clone(), sum_type.clone()) * cast(row_count.clone(), sum_type);
                Some(build_conditional(row_count.gt(lit(0_i64)), product))
            }
            _ => Some(expr.clone()),
        }
    }
}

fn build_conditional(condition: Expr, value: Expr) -> Expr {
    Expr::Case(Case::new(None, vec![(Box::new(condition), Box::new(value))], None))
}

/// Returns the aggregate `partial` of a linear `expr`, from the aggregates of its operand.
fn build_linear_partial(
    expr: &Expr,
    partial: Partial,
    mut build_operand: impl FnMut(&Expr, Partial) -> Option<Expr>,
) -> Option<Expr> {
    let operation = LinearOperation::from_expr(expr)?;
    let mut build = |partial| build_operand(operation.operand, partial);
    Some(match (partial, operation.is_decreasing()) {
        (Partial::Sum, _) => {
            operation.apply_to_sum(build(Partial::Sum)?, cast(build(Partial::Count)?, DataType::Float64))
        }
        (Partial::Min, false) | (Partial::Max, true) => operation.apply_to_value(build(Partial::Min)?),
        (Partial::Max, false) | (Partial::Min, true) => operation.apply_to_value(build(Partial::Max)?),
        _ => build(partial)?,
    })
}
