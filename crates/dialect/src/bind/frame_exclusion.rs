//! `EXCLUDE` in a window frame, which DataFusion lacks. The aggregate is recomputed for each row.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::compute::filter;
use arrow::datatypes::{DataType, FieldRef, Schema, UInt64Type};
use datafusion::common::{Result, ScalarValue, internal_err, not_impl_err};
use datafusion::functions_aggregate::first_last::{first_value_udaf, last_value_udaf};
use datafusion::functions_aggregate::nth_value::nth_value_udaf;
use datafusion::functions_window::rank::rank_udwf;
use datafusion::logical_expr::expr::{NullTreatment, WindowFunction, WindowFunctionParams};
use datafusion::logical_expr::function::{PartitionEvaluatorArgs, WindowUDFFieldArgs};
use datafusion::logical_expr::{
    AggregateUDF, Expr, PartitionEvaluator, Signature, Volatility, WindowFunctionDefinition, WindowUDF,
    WindowUDFImpl, cast, lit,
};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::aggregate::{AggregateExprBuilder, AggregateFunctionExpr};
use datafusion::physical_expr::expressions::{Column, Literal};

use super::nodes::replace_nodes;

/// The rows that are removed from each frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum FrameExclusion {
    CurrentRow,
    /// The current row and its peers.
    Group,
    /// The peers of the current row.
    Ties,
}

/// Applies `exclusion` to the outermost window functions in `expr`.
pub(super) fn apply_frame_exclusion(expr: &mut Expr, exclusion: FrameExclusion) -> Result<()> {
    replace_nodes(&mut [expr], |node| {
        let Expr::WindowFunction(call) = node else { return Ok(None) };
        let function = match (&call.fun, call.fun.name()) {
            (WindowFunctionDefinition::AggregateUDF(function), _) => Arc::clone(function),
            (_, "first_value") => first_value_udaf(),
            (_, "last_value") => last_value_udaf(),
            (_, "nth_value") => nth_value_udaf(),
            // The other window functions ignore the frame.
            _ => return Ok(Some(node.clone())),
        };
        let mut params = call.params.clone();
        if let ("nth_value", [_, position]) = (function.name(), &mut params.args[..]) {
            *position = cast(std::mem::take(position), DataType::Int64);
        }
        if params.distinct || params.null_treatment == Some(NullTreatment::IgnoreNulls) {
            return not_impl_err!("EXCLUDE in a window frame is not supported with DISTINCT or IGNORE NULLS");
        }
        let rank_params = WindowFunctionParams { args: Vec::new(), filter: None, ..params.clone() };
        let rank =
            WindowFunction { fun: WindowFunctionDefinition::WindowUDF(rank_udwf()), params: rank_params };
        let predicate = params.filter.take().map_or(lit(true), |predicate| *predicate);
        params.args.extend([Expr::from(rank), predicate]);
        let signature = Signature::variadic_any(Volatility::Immutable);
        let function = WindowUDF::new_from_impl(ExcludingAggregate { function, exclusion, signature });
        Ok(Some(Expr::from(WindowFunction {
            fun: WindowFunctionDefinition::WindowUDF(Arc::new(function)),
            params,
        })))
    })
}

/// Its arguments are those of `function`, then the row's rank, then the FILTER predicate.
#[derive(Debug, PartialEq, Eq, Hash)]
struct ExcludingAggregate {
    function: Arc<AggregateUDF>,
    exclusion: FrameExclusion,
    signature: Signature,
}

const EXTRA_ARGUMENT_COUNT: usize = 2;

fn get_aggregate_fields(fields: &[FieldRef]) -> &[FieldRef] {
    &fields[..fields.len().saturating_sub(EXTRA_ARGUMENT_COUNT)]
}

impl WindowUDFImpl for ExcludingAggregate {
    fn name(&self) -> &str {
        "excluding_aggregate"
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn field(&self, arguments: WindowUDFFieldArgs) -> Result<FieldRef> {
        let field = self.function.return_field(get_aggregate_fields(arguments.input_fields()))?;
        Ok(Arc::new(field.as_ref().clone().with_name(arguments.name()).with_nullable(true)))
    }

    fn partition_evaluator(&self, arguments: PartitionEvaluatorArgs) -> Result<Box<dyn PartitionEvaluator>> {
        let fields = get_aggregate_fields(arguments.input_fields());
        let inputs = fields.iter().zip(arguments.input_exprs()).enumerate().map(|(index, (field, expr))| {
            match expr.downcast_ref::<Literal>() {
                Some(_) => Arc::clone(expr),
                None => Arc::new(Column::new(field.name(), index)) as Arc<dyn PhysicalExpr>,
            }
        });
        let aggregate = AggregateExprBuilder::new(Arc::clone(&self.function), inputs.collect())
            .schema(Arc::new(Schema::new(fields.to_vec())))
            .alias(self.function.name())
            .build()?;
        Ok(Box::new(ExcludingEvaluator {
            aggregate,
            exclusion: self.exclusion,
            argument_count: fields.len(),
            row: 0,
        }))
    }
}

#[derive(Debug)]
struct ExcludingEvaluator {
    aggregate: AggregateFunctionExpr,
    exclusion: FrameExclusion,
    argument_count: usize,
    /// DataFusion calls `evaluate` once for each row of the partition, in order.
    row: usize,
}

impl PartitionEvaluator for ExcludingEvaluator {
    fn uses_window_frame(&self) -> bool {
        true
    }

    fn evaluate(&mut self, values: &[ArrayRef], frame: &Range<usize>) -> Result<ScalarValue> {
        let (arguments, [ranks, predicate, ..]) = values.split_at(self.argument_count) else {
            return internal_err!("excluding_aggregate lacks its rank and predicate arguments");
        };
        let (row, ranks) = (self.row, ranks.as_primitive::<UInt64Type>().values());
        self.row += 1;
        let peers = ranks.partition_point(|&rank| rank < ranks[row])
            ..ranks.partition_point(|&rank| rank <= ranks[row]);
        let included = match self.exclusion {
            FrameExclusion::CurrentRow => [0..row, 0..0, row + 1..frame.end],
            FrameExclusion::Group => [0..peers.start, 0..0, peers.end..frame.end],
            FrameExclusion::Ties => [0..peers.start, row..row + 1, peers.end..frame.end],
        };
        let mut accumulator = self.aggregate.create_accumulator()?;
        for range in included {
            let range = range.start.max(frame.start)..range.end.min(frame.end);
            if !range.is_empty() {
                let predicate = predicate.slice(range.start, range.len());
                let select = |argument: &ArrayRef| {
                    filter(&argument.slice(range.start, range.len()), predicate.as_boolean())
                };
                accumulator.update_batch(&arguments.iter().map(select).collect::<Result<Vec<_>, _>>()?)?;
            }
        }
        accumulator.evaluate()
    }
}
