//! Limits the output of `array_agg` and `string_agg` over a window, which repeats its input for every row.

use std::hash::{Hash, Hasher};
use std::sync::{Arc, Mutex, PoisonError};

use arrow::array::{Array, ArrayRef};
use arrow::datatypes::{DataType, FieldRef};
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::function::AccumulatorArgs;
use datafusion::logical_expr::{Accumulator, AggregateUDF, AggregateUDFImpl, Signature, WindowFrame};

use crate::values::check_value_size;

/// A window whose frame ends before the partition does emits its results in batches of about this size.
const BATCH_ROW_COUNT: usize = 8192;

pub(super) fn limit_window_size(function: Arc<AggregateUDF>, frame: &WindowFrame) -> Arc<AggregateUDF> {
    let usage = Usage {
        is_streaming: !frame.end_bound.is_unbounded(),
        is_constant: frame.start_bound.is_unbounded() && frame.end_bound.is_unbounded(),
        row_and_byte_counts: Mutex::default(),
    };
    Arc::new(AggregateUDF::new_from_impl(SizeLimitedAggregate { function, usage: Arc::new(usage) }))
}

/// The results that all partitions of one window have produced and not yet emitted.
#[derive(Debug)]
struct Usage {
    is_streaming: bool,
    /// Whether DataFusion evaluates the aggregate once for a partition, and copies it to each row.
    is_constant: bool,
    row_and_byte_counts: Mutex<(usize, usize)>,
}

#[derive(Debug)]
struct SizeLimitedAggregate {
    function: Arc<AggregateUDF>,
    usage: Arc<Usage>,
}

impl PartialEq for SizeLimitedAggregate {
    fn eq(&self, other: &Self) -> bool {
        self.function == other.function
    }
}

impl Eq for SizeLimitedAggregate {}

impl Hash for SizeLimitedAggregate {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.function.hash(state);
    }
}

impl SizeLimitedAggregate {
    fn wrap_accumulator(&self, inner: Box<dyn Accumulator>) -> Box<dyn Accumulator> {
        Box::new(SizeLimitedAccumulator { inner, usage: Arc::clone(&self.usage), input_row_count: 0 })
    }
}

impl AggregateUDFImpl for SizeLimitedAggregate {
    fn name(&self) -> &str {
        self.function.name()
    }

    fn signature(&self) -> &Signature {
        self.function.signature()
    }

    fn coerce_types(&self, types: &[DataType]) -> Result<Vec<DataType>> {
        self.function.coerce_types(types)
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        self.function.return_type(types)
    }

    fn return_field(&self, fields: &[FieldRef]) -> Result<FieldRef> {
        self.function.return_field(fields)
    }

    fn accumulator(&self, arguments: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        Ok(self.wrap_accumulator(self.function.accumulator(arguments)?))
    }

    fn create_sliding_accumulator(&self, arguments: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        Ok(self.wrap_accumulator(self.function.create_sliding_accumulator(arguments)?))
    }
}

#[derive(Debug)]
struct SizeLimitedAccumulator {
    inner: Box<dyn Accumulator>,
    usage: Arc<Usage>,
    input_row_count: usize,
}

impl Accumulator for SizeLimitedAccumulator {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        self.input_row_count += values[0].len();
        self.inner.update_batch(values)
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        let value = self.inner.evaluate()?;
        let byte_count = match &value {
            ScalarValue::List(lists) => lists.value(0).to_data().get_slice_memory_size()?,
            other => other.try_as_str().flatten().map_or(0, str::len),
        };
        let mut counts = self.usage.row_and_byte_counts.lock().unwrap_or_else(PoisonError::into_inner);
        if self.usage.is_streaming && counts.0 >= BATCH_ROW_COUNT {
            *counts = (0, 0);
        }
        let copy_count = if self.usage.is_constant { self.input_row_count } else { 1 };
        *counts = (counts.0 + 1, counts.1.saturating_add(byte_count.saturating_mul(copy_count)));
        check_value_size(counts.1).map(|()| value)
    }

    fn retract_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        self.inner.retract_batch(values)
    }

    fn supports_retract_batch(&self) -> bool {
        self.inner.supports_retract_batch()
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        self.inner.state()
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        self.inner.merge_batch(states)
    }

    fn size(&self) -> usize {
        self.inner.size()
    }
}
