//! PostgreSQL's rule for aggregates of doubles: a result that is not finite, from inputs that are, is an error.
//!
//! A partial state is checked like a result, and then counts as an input. So the states need no extra field.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray};
use arrow::datatypes::{DataType, FieldRef, Float64Type};
use arrow::error::ArrowError;
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::utils::AggregateOrderSensitivity;
use datafusion::logical_expr::{
    Accumulator, AggregateUDF, AggregateUDFImpl, EmitTo, GroupsAccumulator, Signature,
};

/// The name prefixes of the aggregates that add up their inputs.
const SUMMING_AGGREGATES: [&str; 6] = ["sum", "avg", "var", "stddev", "covar", "regr_s"];

/// Returns `function`, under the same name, with the check if it can overflow.
pub(super) fn add_overflow_check(function: Arc<AggregateUDF>) -> Arc<AggregateUDF> {
    match SUMMING_AGGREGATES.iter().any(|prefix| function.name().starts_with(prefix)) {
        true => Arc::new(AggregateUDF::new_from_impl(CheckedAggregate(function))),
        false => function,
    }
}

/// Returns the rows of `arrays` that contain infinity or NaN. A row may occur several times.
fn find_non_finite_rows(arrays: &[ArrayRef]) -> Vec<usize> {
    let mut rows = Vec::new();
    for array in arrays {
        if let Some(lists) = array.as_list_opt::<i32>() {
            rows.extend(
                (0..lists.len()).filter(|row| !find_non_finite_rows(&[lists.value(*row)]).is_empty()),
            );
        } else if let Some(floats) = array.as_primitive_opt::<Float64Type>()
            // Without an early exit, this loop is vectorized.
            && floats.values().iter().fold(false, |found, value| found | !value.is_finite())
        {
            rows.extend(
                (0..floats.len()).filter(|row| floats.is_valid(*row) && !floats.value(*row).is_finite()),
            );
        }
    }
    rows
}

fn check_overflow(has_overflowed: bool) -> Result<()> {
    match has_overflowed {
        true => {
            Err(ArrowError::ArithmeticOverflow("an aggregate is out of range for double precision".into())
                .into())
        }
        false => Ok(()),
    }
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct CheckedAggregate(Arc<AggregateUDF>);

impl AggregateUDFImpl for CheckedAggregate {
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

    fn state_fields(&self, arguments: StateFieldsArgs) -> Result<Vec<FieldRef>> {
        self.0.state_fields(arguments)
    }

    fn order_sensitivity(&self) -> AggregateOrderSensitivity {
        self.0.order_sensitivity()
    }

    fn accumulator(&self, arguments: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        Ok(Box::new(CheckedAccumulator {
            inner: self.0.accumulator(arguments)?,
            has_non_finite_input: false,
        }))
    }

    fn groups_accumulator_supported(&self, arguments: AccumulatorArgs) -> bool {
        self.0.groups_accumulator_supported(arguments)
    }

    fn create_groups_accumulator(&self, arguments: AccumulatorArgs) -> Result<Box<dyn GroupsAccumulator>> {
        let inner = self.0.create_groups_accumulator(arguments)?;
        Ok(Box::new(CheckedGroupsAccumulator { inner, has_non_finite_input: Vec::new() }))
    }
}

#[derive(Debug)]
struct CheckedAccumulator {
    inner: Box<dyn Accumulator>,
    has_non_finite_input: bool,
}

impl CheckedAccumulator {
    fn check_output(&self, value: &ScalarValue) -> Result<()> {
        let is_non_finite = matches!(value, ScalarValue::Float64(Some(number)) if !number.is_finite());
        check_overflow(is_non_finite && !self.has_non_finite_input)
    }
}

impl Accumulator for CheckedAccumulator {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        self.has_non_finite_input |= !find_non_finite_rows(values).is_empty();
        self.inner.update_batch(values)
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        self.has_non_finite_input |= !find_non_finite_rows(states).is_empty();
        self.inner.merge_batch(states)
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        let state = self.inner.state()?;
        state.iter().try_for_each(|value| self.check_output(value)).map(|()| state)
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        let result = self.inner.evaluate()?;
        self.check_output(&result).map(|()| result)
    }

    fn size(&self) -> usize {
        size_of::<Self>() + self.inner.size()
    }
}

struct CheckedGroupsAccumulator {
    inner: Box<dyn GroupsAccumulator>,
    /// By group index.
    has_non_finite_input: Vec<bool>,
}

impl CheckedGroupsAccumulator {
    fn record_inputs(
        &mut self,
        inputs: &[ArrayRef],
        groups: &[usize],
        filter: Option<&BooleanArray>,
        count: usize,
    ) {
        self.has_non_finite_input.resize(count, false);
        for row in find_non_finite_rows(inputs) {
            self.has_non_finite_input[groups[row]] |=
                filter.is_none_or(|filter| filter.is_valid(row) && filter.value(row));
        }
    }

    fn check_outputs(&mut self, outputs: &[ArrayRef], emit: EmitTo) -> Result<()> {
        let has_non_finite_input = emit.take_needed(&mut self.has_non_finite_input);
        check_overflow(find_non_finite_rows(outputs).into_iter().any(|group| !has_non_finite_input[group]))
    }
}

impl GroupsAccumulator for CheckedGroupsAccumulator {
    fn update_batch(
        &mut self,
        values: &[ArrayRef],
        groups: &[usize],
        filter: Option<&BooleanArray>,
        count: usize,
    ) -> Result<()> {
        self.record_inputs(values, groups, filter, count);
        self.inner.update_batch(values, groups, filter, count)
    }

    fn merge_batch(&mut self, states: &[ArrayRef], groups: &[usize], count: usize) -> Result<()> {
        self.record_inputs(states, groups, None, count);
        self.inner.merge_batch(states, groups, count)
    }

    fn convert_to_state(&self, values: &[ArrayRef], filter: Option<&BooleanArray>) -> Result<Vec<ArrayRef>> {
        self.inner.convert_to_state(values, filter)
    }

    fn state(&mut self, emit: EmitTo) -> Result<Vec<ArrayRef>> {
        let states = self.inner.state(emit)?;
        self.check_outputs(&states, emit).map(|()| states)
    }

    fn evaluate(&mut self, emit: EmitTo) -> Result<ArrayRef> {
        let results = self.inner.evaluate(emit)?;
        self.check_outputs(std::slice::from_ref(&results), emit).map(|()| results)
    }

    fn size(&self) -> usize {
        self.inner.size() + self.has_non_finite_input.capacity()
    }
}
