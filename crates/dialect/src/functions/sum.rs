//! `sum` of integers. DataFusion's wraps around on overflow; this one adds in 128 bits and fails instead.
//! It keeps the name `sum`, which the planner matches on for aggregate pushdown.

use std::sync::{Arc, LazyLock};

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, Decimal128Array, Int64Array};
use arrow::datatypes::{DataType, Decimal128Type, Field, FieldRef, Int64Type};
use arrow::error::ArrowError;
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::utils::AggregateOrderSensitivity;
use datafusion::logical_expr::{
    Accumulator, AggregateUDF, AggregateUDFImpl, EmitTo, GroupsAccumulator, ReversedUDAF, Signature,
    Volatility,
};

const STATE_TYPE: DataType = DataType::Decimal128(38, 0);

pub(super) static INTEGER_SUM: LazyLock<Arc<AggregateUDF>> = LazyLock::new(|| {
    Arc::new(AggregateUDF::new_from_impl(IntegerSum(Signature::exact(
        vec![DataType::Int64],
        Volatility::Immutable,
    ))))
});

#[derive(Debug, PartialEq, Eq, Hash)]
struct IntegerSum(Signature);

impl AggregateUDFImpl for IntegerSum {
    fn name(&self) -> &str {
        "sum"
    }

    fn signature(&self) -> &Signature {
        &self.0
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(DataType::Int64)
    }

    fn state_fields(&self, arguments: StateFieldsArgs) -> Result<Vec<FieldRef>> {
        Ok(vec![Arc::new(Field::new(format!("{}[sum]", arguments.name), STATE_TYPE, true))])
    }

    fn accumulator(&self, _: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        Ok(Box::<SumAccumulator>::default())
    }

    fn groups_accumulator_supported(&self, _: AccumulatorArgs) -> bool {
        true
    }

    fn create_groups_accumulator(&self, _: AccumulatorArgs) -> Result<Box<dyn GroupsAccumulator>> {
        Ok(Box::<SumGroupsAccumulator>::default())
    }

    fn order_sensitivity(&self) -> AggregateOrderSensitivity {
        AggregateOrderSensitivity::Insensitive
    }

    fn reverse_expr(&self) -> ReversedUDAF {
        ReversedUDAF::Identical
    }
}

fn narrow_to_i64(sum: Option<i128>) -> Result<Option<i64>> {
    sum.map(i64::try_from).transpose().map_err(|_| {
        ArrowError::ArithmeticOverflow("a sum does not fit in bigint; cast to decimal(38, 0) first".into())
            .into()
    })
}

fn widen_to_i128(values: &ArrayRef) -> impl Iterator<Item = Option<i128>> {
    values.as_primitive::<Int64Type>().iter().map(|value| value.map(i128::from))
}

fn build_state_arrays(sums: impl IntoIterator<Item = Option<i128>>) -> Vec<ArrayRef> {
    vec![Arc::new(Decimal128Array::from_iter(sums).with_data_type(STATE_TYPE))]
}

#[derive(Debug, Default)]
struct SumAccumulator {
    sum: i128,
    term_count: usize,
}

impl SumAccumulator {
    fn get_sum(&self) -> Option<i128> {
        (self.term_count > 0).then_some(self.sum)
    }
}

impl Accumulator for SumAccumulator {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        self.sum += widen_to_i128(&values[0]).flatten().sum::<i128>();
        self.term_count += values[0].len() - values[0].null_count();
        Ok(())
    }

    fn retract_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        self.sum -= widen_to_i128(&values[0]).flatten().sum::<i128>();
        self.term_count -= values[0].len() - values[0].null_count();
        Ok(())
    }

    fn supports_retract_batch(&self) -> bool {
        true
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        self.sum += states[0].as_primitive::<Decimal128Type>().iter().flatten().sum::<i128>();
        self.term_count += states[0].len() - states[0].null_count();
        Ok(())
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        Ok(vec![ScalarValue::try_from_array(&build_state_arrays([self.get_sum()])[0], 0)?])
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        narrow_to_i64(self.get_sum()).map(ScalarValue::Int64)
    }

    fn size(&self) -> usize {
        size_of::<Self>()
    }
}

#[derive(Default)]
struct SumGroupsAccumulator(Vec<Option<i128>>);

impl SumGroupsAccumulator {
    fn add_terms(&mut self, terms: impl Iterator<Item = Option<i128>>, groups: &[usize], group_count: usize) {
        self.0.resize(group_count, None);
        for (term, &group) in terms.zip(groups) {
            if let Some(term) = term {
                *self.0[group].get_or_insert(0) += term;
            }
        }
    }
}

fn filter_terms(values: &ArrayRef, filter: Option<&BooleanArray>) -> impl Iterator<Item = Option<i128>> {
    let passes = move |row| filter.is_none_or(|filter| filter.is_valid(row) && filter.value(row));
    widen_to_i128(values).enumerate().map(move |(row, value)| value.filter(|_| passes(row)))
}

impl GroupsAccumulator for SumGroupsAccumulator {
    fn update_batch(
        &mut self,
        values: &[ArrayRef],
        groups: &[usize],
        filter: Option<&BooleanArray>,
        count: usize,
    ) -> Result<()> {
        self.add_terms(filter_terms(&values[0], filter), groups, count);
        Ok(())
    }

    fn merge_batch(&mut self, states: &[ArrayRef], groups: &[usize], count: usize) -> Result<()> {
        self.add_terms(states[0].as_primitive::<Decimal128Type>().iter(), groups, count);
        Ok(())
    }

    fn convert_to_state(&self, values: &[ArrayRef], filter: Option<&BooleanArray>) -> Result<Vec<ArrayRef>> {
        Ok(build_state_arrays(filter_terms(&values[0], filter)))
    }

    fn state(&mut self, emit: EmitTo) -> Result<Vec<ArrayRef>> {
        Ok(build_state_arrays(emit.take_needed(&mut self.0)))
    }

    fn evaluate(&mut self, emit: EmitTo) -> Result<ArrayRef> {
        Ok(Arc::new(
            emit.take_needed(&mut self.0).into_iter().map(narrow_to_i64).collect::<Result<Int64Array>>()?,
        ))
    }

    fn size(&self) -> usize {
        self.0.capacity() * size_of::<Option<i128>>()
    }
}
