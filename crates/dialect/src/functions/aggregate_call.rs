//! Calls of aggregate and window functions, and their translation to DataFusion expressions.

use std::sync::Arc;

use arrow::datatypes::{DataType, FieldRef};
use datafusion::common::{Result, internal_err, not_impl_err};
use datafusion::logical_expr::expr::{
    AggregateFunction, NullTreatment, WindowFunction, WindowFunctionParams,
};
use datafusion::logical_expr::function::WindowUDFFieldArgs;
use datafusion::logical_expr::{Expr, SortExpr, WindowFrame, WindowFunctionDefinition};

use super::array_search::remove_equal_elements;
use super::float_overflow::add_overflow_check;
use super::library;
use super::sliding_window::create_sliding_aggregate;
use super::sum::INTEGER_SUM;
use super::window_size_limit::limit_window_size;
use crate::values::{ExprBuilder, TypedExpr};

/// Aggregates whose result stays exact when DataFusion retracts rows from a window frame.
const EXACT_RETRACT_AGGREGATES: [&str; 4] = ["array_agg", "count", "max", "min"];

#[derive(Clone)]
pub(crate) struct WindowSpec {
    pub partition: Vec<Expr>,
    pub order: Vec<SortExpr>,
    pub frame: WindowFrame,
}

#[derive(Clone)]
pub(crate) struct AggregateCall {
    pub arguments: Vec<TypedExpr>,
    pub distinct: bool,
    pub filter: Option<Expr>,
    /// From `ORDER BY` in the argument list or `WITHIN GROUP`: each sort expression with its typed key.
    pub order: Vec<(SortExpr, TypedExpr)>,
    pub ignore_nulls: bool,
    pub over: Option<WindowSpec>,
}

impl AggregateCall {
    pub(super) fn with_arguments(self, arguments: impl Into<Vec<TypedExpr>>) -> Self {
        Self { arguments: arguments.into(), ..self }
    }

    /// Returns whether the call is over a window whose frame is not the whole partition.
    pub(super) fn has_moving_frame(&self) -> bool {
        self.over.as_ref().is_some_and(|over| {
            !(over.frame.start_bound.is_unbounded() && over.frame.end_bound.is_unbounded())
        })
    }

    pub(super) fn with_filter(self, condition: TypedExpr) -> Self {
        Self { filter: self.filter.into_iter().chain([condition.expr]).reduce(Expr::and), ..self }
    }
}

impl ExprBuilder {
    /// Builds an aggregate with `ORDER BY`. Over an unordered window, that becomes the window's ordering.
    pub(super) fn build_ordered_aggregate(&self, name: &str, mut call: AggregateCall) -> Result<TypedExpr> {
        if let Some(over) = call.over.as_mut().filter(|over| over.order.is_empty()) {
            over.order = call.order.drain(..).map(|(sort, _)| sort).collect();
            if let Some(predicate) = call.filter.take() {
                over.order.insert(0, SortExpr::new(predicate.clone().is_true(), false, false));
                call.arguments[0] = self.build_if(
                    TypedExpr::new_boolean(predicate),
                    call.arguments[0].clone(),
                    &TypedExpr::new_null(),
                )?;
            }
        }
        self.build_builtin_aggregate(name, call)
    }

    /// Builds a call of DataFusion's aggregate or window function `name`.
    pub(super) fn build_builtin_aggregate(&self, name: &str, call: AggregateCall) -> Result<TypedExpr> {
        let is_sliding = call.over.as_ref().is_some_and(|over| !over.frame.start_bound.is_unbounded());
        let is_integer_sum = name == "sum" && call.arguments.iter().all(|term| term.data_type.is_integer());
        if let Some(function) = library::find_window(name).filter(|_| call.over.is_some()) {
            return self
                .build_aggregate_expr(WindowFunctionDefinition::WindowUDF(Arc::clone(function)), call);
        }
        let Some(mut function) = library::find_aggregate(name).cloned() else {
            return internal_err!("DataFusion has no {name}");
        };
        let has_floats = call.arguments.iter().any(|argument| argument.data_type.is_floating());
        if has_floats && !self.is_databricks() && !(call.distinct && is_sliding) {
            function = add_overflow_check(function);
        }
        if is_integer_sum && !call.distinct {
            function = Arc::clone(&INTEGER_SUM);
        } else if is_sliding && !call.distinct && !EXACT_RETRACT_AGGREGATES.contains(&function.name()) {
            function = create_sliding_aggregate(&function);
        }
        if let ("array_agg" | "string_agg", Some(over)) = (name, &call.over) {
            function = limit_window_size(function, &over.frame);
        }
        let needs_deduplication = name == "array_agg" && call.distinct && call.arguments[0].has_sort_key();
        let result = self.build_aggregate_expr(WindowFunctionDefinition::AggregateUDF(function), call)?;
        Ok(if needs_deduplication { remove_equal_elements(result) } else { result })
    }

    pub(super) fn build_aggregate_expr(
        &self,
        definition: WindowFunctionDefinition,
        call: AggregateCall,
    ) -> Result<TypedExpr> {
        let AggregateCall { arguments, distinct, filter, order, ignore_nulls, over } = call;
        let arguments = if distinct {
            arguments.into_iter().map(TypedExpr::normalize_signed_zero).collect()
        } else {
            arguments
        };
        let (filter, null_treatment) =
            (filter.map(Box::new), ignore_nulls.then_some(NullTreatment::IgnoreNulls));
        let split = |arguments: Vec<TypedExpr>| -> (Vec<FieldRef>, Vec<Expr>) {
            arguments.into_iter().map(|argument| (argument.to_field(), argument.expr)).unzip()
        };
        let (args, return_field) = match &definition {
            WindowFunctionDefinition::WindowUDF(function) => {
                let (fields, args) = split(self.coerce_arguments(function.as_ref(), &arguments)?);
                (args, function.field(WindowUDFFieldArgs::new(&fields, function.name()))?)
            }
            WindowFunctionDefinition::AggregateUDF(function) => {
                let (fields, args) = split(self.coerce_arguments(function.as_ref(), &arguments)?);
                (args, function.return_field(&fields)?)
            }
        };
        let expr = match (definition, over) {
            (WindowFunctionDefinition::AggregateUDF(function), None) => {
                let order = order.into_iter().map(|(sort, _)| sort).collect();
                Expr::AggregateFunction(AggregateFunction::new_udf(
                    function,
                    args,
                    distinct,
                    filter,
                    order,
                    null_treatment,
                ))
            }
            (fun, Some(WindowSpec { partition: partition_by, order: order_by, frame: window_frame }))
                if order.is_empty() =>
            {
                let params = WindowFunctionParams {
                    args,
                    partition_by,
                    order_by,
                    window_frame,
                    filter,
                    null_treatment,
                    distinct,
                };
                Expr::from(WindowFunction { fun, params })
            }
            _ => {
                return not_impl_err!(
                    "an aggregate with ORDER BY or WITHIN GROUP is not supported over an ordered window"
                );
            }
        };
        let is_rank =
            matches!(expr, Expr::WindowFunction(_)) && *return_field.data_type() == DataType::UInt64;
        let result = TypedExpr::new(expr, return_field.data_type().clone());
        if is_rank { Ok(result) } else { self.canonicalize_type(result) }
    }
}
