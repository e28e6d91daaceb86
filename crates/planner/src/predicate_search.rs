//! Finds where a predicate on one column changes its value, by evaluating it.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Date32Array, Int64Array, TimestampMicrosecondArray};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::common::DFSchema;
use datafusion::execution::SessionState;
use datafusion::logical_expr::Expr;
use datafusion::logical_expr::expr_rewriter::unnormalize_col;
use datafusion::physical_expr::PhysicalExprRef;
use itertools::Itertools;

use crate::batch::build_batch;
use crate::expressions::evaluate_to_array;

/// A compiled predicate whose inputs are integers: days for a date, and microseconds for a timestamp.
pub(crate) struct PredicateSearch {
    predicate: PhysicalExprRef,
    schema: SchemaRef,
}

impl PredicateSearch {
    /// Returns `None` if `predicate` references another column than `field`.
    pub(crate) fn new(predicate: Expr, field: &Field, state: &SessionState) -> Option<Self> {
        let schema = Arc::new(Schema::new(vec![field.clone().with_nullable(true)]));
        let columns = DFSchema::try_from(schema.clone()).ok()?;
        Some(Self {
            predicate: state.create_physical_expr(unnormalize_col(predicate), &columns).ok()?,
            schema,
        })
    }

    /// Returns `None` if the predicate fails or is NULL for one of `inputs`.
    pub(crate) fn evaluate_at(&self, inputs: impl IntoIterator<Item = Option<i64>>) -> Option<Vec<bool>> {
        let inputs = inputs.into_iter();
        let column: ArrayRef = match self.schema.field(0).data_type() {
            DataType::Date32 => {
                Arc::new(Date32Array::from_iter(inputs.map(|days| i32::try_from(days?).ok())))
            }
            DataType::Timestamp(_, zone) => {
                Arc::new(TimestampMicrosecondArray::from_iter(inputs).with_timezone_opt(zone.clone()))
            }
            _ => Arc::new(Int64Array::from_iter(inputs)),
        };
        let row_count = column.len();
        let batch = build_batch(self.schema.clone(), vec![column], row_count).ok()?;
        evaluate_to_array(&self.predicate, &batch).ok()?.as_boolean_opt()?.iter().collect()
    }

    /// Returns each input at which the predicate differs from that of the input before. It must change at most
    /// once between two of the ascending `samples`.
    pub(crate) fn find_transitions(&self, samples: &[i64]) -> Option<Vec<i64>> {
        let values = self.evaluate_at(samples.iter().copied().map(Some))?;
        let mut brackets = (samples.iter().zip(values).tuple_windows())
            .filter(|((_, before), (_, after))| before != after)
            .map(|((low, _), (high, after))| (*low, *high, after))
            .collect_vec();
        while brackets.iter().any(|(low, high, _)| low + 1 < *high) {
            let values = self.evaluate_at(brackets.iter().map(|(low, high, _)| Some(low.midpoint(*high))))?;
            for ((low, high, after), value) in brackets.iter_mut().zip(values) {
                let middle = low.midpoint(*high);
                if value == *after { *high = middle } else { *low = middle }
            }
        }
        Some(brackets.into_iter().map(|(_, high, _)| high).collect())
    }
}
