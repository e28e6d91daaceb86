//! Aggregates over a sliding window frame.
//!
//! DataFusion subtracts retracted rows, so one huge value or NaN corrupts every later sum, and it rejects
//! aggregates without an inverse. Here a frame is two stacks of partial states, which are only merged.

use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::datatypes::{DataType, FieldRef, Schema};
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::function::AccumulatorArgs;
use datafusion::logical_expr::{Accumulator, AggregateUDF, AggregateUDFImpl, Signature};

pub(super) fn create_sliding_aggregate(function: &Arc<AggregateUDF>) -> Arc<AggregateUDF> {
    Arc::new(AggregateUDF::new_from_impl(SlidingAggregate(Arc::clone(function))))
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct SlidingAggregate(Arc<AggregateUDF>);

impl AggregateUDFImpl for SlidingAggregate {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn signature(&self) -> &Signature {
        self.0.signature()
    }

    fn coerce_types(&self, types: &[DataType]) -> Result<Vec<DataType>> {
        self.0.coerce_types(types)
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        self.0.return_type(types)
    }

    fn accumulator(&self, arguments: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        Ok(Box::new(TwoStackAccumulator {
            function: Arc::clone(&self.0),
            schema: arguments.schema.clone(),
            return_field: arguments.return_field,
            exprs: arguments.exprs.to_vec(),
            fields: arguments.expr_fields.to_vec(),
            front_states: Vec::new(),
            back_batches: Vec::new(),
            back_state: None,
        }))
    }
}

type State = Vec<ScalarValue>;

#[derive(Debug)]
struct TwoStackAccumulator {
    function: Arc<AggregateUDF>,
    schema: Schema,
    return_field: FieldRef,
    exprs: Vec<Arc<dyn datafusion::physical_expr::PhysicalExpr>>,
    fields: Vec<FieldRef>,
    /// For each front row, the state of that row and all later front rows. The oldest row is last.
    front_states: Vec<State>,
    /// The rows after the front rows, in their input batches.
    back_batches: Vec<Vec<ArrayRef>>,
    back_state: Option<State>,
}

impl TwoStackAccumulator {
    /// Returns an accumulator of the state `before`, then `rows`, then the state `after`.
    fn merge_states(
        &self,
        before: Option<&State>,
        rows: Option<&[ArrayRef]>,
        after: Option<&State>,
    ) -> Result<Box<dyn Accumulator>> {
        let mut accumulator = self.function.accumulator(AccumulatorArgs {
            return_field: Arc::clone(&self.return_field),
            schema: &self.schema,
            ignore_nulls: false,
            order_bys: &[],
            is_reversed: false,
            name: self.function.name(),
            is_distinct: false,
            exprs: &self.exprs,
            expr_fields: &self.fields,
        })?;
        let arrays = |state: &State| state.iter().map(ScalarValue::to_array).collect::<Result<Vec<_>>>();
        before.map(|state| accumulator.merge_batch(&arrays(state)?)).transpose()?;
        rows.map(|rows| accumulator.update_batch(rows)).transpose()?;
        after.map(|state| accumulator.merge_batch(&arrays(state)?)).transpose()?;
        Ok(accumulator)
    }

    fn merge_stacks(&self) -> Result<Box<dyn Accumulator>> {
        self.merge_states(self.front_states.last(), None, self.back_state.as_ref())
    }

    fn move_back_to_front(&mut self) -> Result<()> {
        self.back_state = None;
        while let Some(batch) = self.back_batches.pop() {
            for index in (0..batch[0].len()).rev() {
                let row: Vec<ArrayRef> = batch.iter().map(|values| values.slice(index, 1)).collect();
                self.front_states
                    .push(self.merge_states(None, Some(&row), self.front_states.last())?.state()?);
            }
        }
        Ok(())
    }
}

impl Accumulator for TwoStackAccumulator {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        self.back_state = Some(self.merge_states(self.back_state.as_ref(), Some(values), None)?.state()?);
        self.back_batches.push(values.to_vec());
        Ok(())
    }

    fn retract_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        for _ in 0..values[0].len() {
            if self.front_states.is_empty() {
                self.move_back_to_front()?;
            }
            self.front_states.pop();
        }
        Ok(())
    }

    fn supports_retract_batch(&self) -> bool {
        true
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        self.merge_stacks()?.evaluate()
    }

    fn state(&mut self) -> Result<State> {
        self.merge_stacks()?.state()
    }

    fn merge_batch(&mut self, _: &[ArrayRef]) -> Result<()> {
        datafusion::common::internal_err!("a window frame is never merged with another")
    }

    fn size(&self) -> usize {
        size_of::<Self>()
            + self.front_states.len() * self.front_states.last().map_or(0, ScalarValue::size_of_vec)
    }
}
