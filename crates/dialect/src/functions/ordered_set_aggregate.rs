//! Ordered-set aggregates: percentiles and the mode.
//!
//! DataFusion's `percentile_cont` truncates its weights to six digits, so it returns 9.099999 for 9.1.

use std::collections::VecDeque;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, new_empty_array};
use arrow::compute::{concat, filter, is_not_null, partition, sort};
use arrow::datatypes::{DataType, Field, FieldRef, Float64Type};
use datafusion::common::utils::SingleRowListArrayBuilder;
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::utils::AggregateOrderSensitivity;
use datafusion::logical_expr::{Accumulator, AggregateUDF, AggregateUDFImpl, Signature, Volatility};

use super::running_percentile::{RunningPercentile, interpolate_linearly};
use crate::types::build_list_type;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum OrderedSetKind {
    /// Interpolates between doubles.
    Continuous,
    /// The first value at or past the fraction.
    Discrete,
    /// The most frequent value; the first in sort order if several are equally frequent.
    Mode,
}

/// The function's arguments are the value, the fraction, and whether the order is ascending.
/// `is_running` tells that it is evaluated for a different window frame in each row.
pub(super) fn create_ordered_set_aggregate(kind: OrderedSetKind, is_running: bool) -> Arc<AggregateUDF> {
    let signature = Signature::any(3, Volatility::Immutable);
    Arc::new(AggregateUDF::new_from_impl(OrderedSetAggregate { kind, is_running, signature }))
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct OrderedSetAggregate {
    kind: OrderedSetKind,
    is_running: bool,
    signature: Signature,
}

impl AggregateUDFImpl for OrderedSetAggregate {
    fn name(&self) -> &str {
        match self.kind {
            OrderedSetKind::Continuous => "percentile_cont",
            OrderedSetKind::Discrete => "percentile_disc",
            OrderedSetKind::Mode => "mode",
        }
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        Ok(types[0].clone())
    }

    fn state_fields(&self, arguments: StateFieldsArgs) -> Result<Vec<FieldRef>> {
        let values = build_list_type(arguments.return_field.data_type().clone());
        Ok(vec![Arc::new(Field::new(format!("{}[values]", arguments.name), values, true))])
    }

    fn order_sensitivity(&self) -> AggregateOrderSensitivity {
        AggregateOrderSensitivity::Insensitive
    }

    fn accumulator(&self, arguments: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        let constant = |index: usize| {
            let literal =
                arguments.exprs[index].downcast_ref::<datafusion::physical_expr::expressions::Literal>();
            literal.map_or(ScalarValue::Null, |literal| literal.value().clone())
        };
        let (fraction, descending) = (f64::try_from(constant(1))?, !bool::try_from(constant(2))?);
        if self.is_running && self.kind == OrderedSetKind::Continuous && !arguments.is_distinct {
            return Ok(Box::new(RunningPercentile::new(if descending { 1.0 - fraction } else { fraction })));
        }
        Ok(Box::new(OrderedSetAccumulator {
            kind: self.kind,
            fraction,
            descending,
            distinct: arguments.is_distinct,
            data_type: arguments.return_field.data_type().clone(),
            batches: VecDeque::new(),
            size_bytes: 0,
        }))
    }
}

#[derive(Debug)]
struct OrderedSetAccumulator {
    kind: OrderedSetKind,
    fraction: f64,
    descending: bool,
    distinct: bool,
    data_type: DataType,
    /// Oldest first, and without NULLs.
    batches: VecDeque<ArrayRef>,
    size_bytes: usize,
}

impl OrderedSetAccumulator {
    fn concat_batches(&mut self) -> Result<ArrayRef> {
        if self.batches.len() > 1 {
            self.batches = [concat(&self.batches.iter().map(AsRef::as_ref).collect::<Vec<_>>())?].into();
        }
        Ok(self.batches.front().map_or_else(|| new_empty_array(&self.data_type), Arc::clone))
    }
}

impl Accumulator for OrderedSetAccumulator {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        let non_null = filter(&values[0], &is_not_null(&values[0])?)?;
        self.size_bytes +=
            size_of::<arrow::array::ArrayData>() + non_null.to_data().get_slice_memory_size()?;
        self.batches.push_back(non_null);
        Ok(())
    }

    fn retract_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        let (all_values, retracted_count) =
            (self.concat_batches()?, values[0].len() - values[0].logical_null_count());
        self.batches = [all_values.slice(retracted_count, all_values.len() - retracted_count)].into();
        self.size_bytes = all_values.get_array_memory_size();
        Ok(())
    }

    fn supports_retract_batch(&self) -> bool {
        true
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        Ok(vec![SingleRowListArrayBuilder::new(self.concat_batches()?).build_list_scalar()])
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        states[0].as_list::<i32>().iter().flatten().try_for_each(|values| self.update_batch(&[values]))
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        let order = arrow::compute::SortOptions { descending: self.descending, nulls_first: false };
        let all_values = self.concat_batches()?;
        if all_values.is_empty() {
            return ScalarValue::try_from(&self.data_type);
        }
        let mut sorted = sort(&all_values, Some(order))?;
        let runs = |sorted: &ArrayRef| partition(std::slice::from_ref(sorted)).map(|runs| runs.ranges());
        if self.distinct {
            let run_starts = arrow::array::UInt64Array::from_iter_values(
                runs(&sorted)?.iter().map(|run| run.start as u64),
            );
            sorted = arrow::compute::take(&sorted, &run_starts, None)?;
        }
        let count = sorted.len() as f64;
        let index = match self.kind {
            OrderedSetKind::Mode => {
                runs(&sorted)?.iter().rev().max_by_key(|run| run.len()).map_or(0, |run| run.start)
            }
            OrderedSetKind::Discrete => ((count * self.fraction).ceil() as usize).saturating_sub(1),
            OrderedSetKind::Continuous => {
                let position = (count - 1.0) * self.fraction;
                let [low, high] = [position.floor(), position.ceil()]
                    .map(|index| sorted.as_primitive::<Float64Type>().value(index as usize));
                return Ok(ScalarValue::from(interpolate_linearly(low, high, position.fract())));
            }
        };
        ScalarValue::try_from_array(&sorted, index)
    }

    fn size(&self) -> usize {
        size_of::<Self>() + self.size_bytes
    }
}
