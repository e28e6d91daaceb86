//! Arrays of evenly spaced numbers, dates and times.

use std::sync::Arc;

use arrow::array::{Array, AsArray, Int64Builder, ListArray, ListBuilder};
use arrow::compute::cast;
use arrow::datatypes::{
    DataType, Decimal128Type, Field, Int64Type, IntervalMonthDayNano, IntervalMonthDayNanoType,
};
use datafusion::common::{Result, exec_err, plan_err};

use crate::error::limit_err;
use crate::types::{INTERVAL, LOCAL_TIMESTAMP, build_list_type};
use crate::values::{ExprBuilder, Kernel, TypedExpr};

/// A sequence is materialized in memory as one array.
const MAX_SEQUENCE_LENGTH: usize = 10_000_000;

const TYPE_MESSAGE: &str = "start, stop and step must be of an integer, date, timestamp or interval type";

impl ExprBuilder {
    /// Builds a sequence of decimals from that of their unscaled integers.
    fn build_decimal_sequence(&self, bounds: [&TypedExpr; 3], scale: i8) -> Result<TypedExpr> {
        let decimal_type = DataType::Decimal128(18, scale.min(18));
        let unscale = |bound: &TypedExpr| {
            Ok(Kernel::new("unscaled_value", DataType::Int64).map_arrays(
                &[self.build_cast(bound, &decimal_type)?],
                |arrays| {
                    Ok(Arc::new(
                        arrays[0]
                            .as_primitive::<Decimal128Type>()
                            .unary::<_, Int64Type>(|value| value as i64),
                    ))
                },
            ))
        };
        let integers = self.build_sequence(&bounds.into_iter().map(unscale).collect::<Result<Vec<_>>>()?)?;
        Ok(Kernel::new("scaled_values", build_list_type(decimal_type.clone())).map_arrays(
            &[integers],
            move |arrays| {
                let (_, offsets, values, nulls) = arrays[0].as_list::<i32>().clone().into_parts();
                let values = values
                    .as_primitive::<Int64Type>()
                    .unary::<_, Decimal128Type>(i128::from)
                    .with_data_type(decimal_type.clone());
                let item = Arc::new(Field::new_list_field(decimal_type.clone(), true));
                Ok(Arc::new(ListArray::try_new(item, offsets, Arc::new(values), nulls)?))
            },
        ))
    }

    /// Builds the array from `arguments[0]` to `arguments[1]` inclusive, in steps of `arguments[2]` or 1.
    pub(super) fn build_sequence(&self, arguments: &[TypedExpr]) -> Result<TypedExpr> {
        let step = arguments.get(2).cloned().unwrap_or_else(|| TypedExpr::from_literal(1));
        let common = self.resolve_common_type(&arguments[..2])?;
        if let DataType::Decimal128(_, scale) = self.resolve_common_type(arguments).unwrap_or(DataType::Null)
            && !self.is_databricks()
        {
            return self.build_decimal_sequence([&arguments[0], &arguments[1], &step], scale);
        }
        let (working_type, element_type, step) = match common {
            _ if step.data_type.is_numeric() && !step.data_type.is_integer() => {
                return plan_err!("{TYPE_MESSAGE}");
            }
            _ if common.is_integer() || common.is_null() => (
                DataType::Int64,
                self.find_common_type(&common, &DataType::Int32).unwrap_or(common),
                self.coerce_to_integer(&step)?,
            ),
            _ if common.is_numeric() => {
                return plan_err!("{TYPE_MESSAGE}");
            }
            DataType::Date32 if self.is_databricks() => {
                (LOCAL_TIMESTAMP, common, self.build_cast(&step, &INTERVAL)?)
            }
            LOCAL_TIMESTAMP => (LOCAL_TIMESTAMP, common, self.build_cast(&step, &INTERVAL)?),
            _ => (self.get_timestamp_type(), self.get_timestamp_type(), self.build_cast(&step, &INTERVAL)?),
        };
        let bounds = [
            self.build_cast(&arguments[0], &working_type)?,
            self.build_cast(&arguments[1], &working_type)?,
            step,
        ];
        let is_cumulative = !self.is_databricks();
        let (zone_rules, list_type) = (self.get_zone_rules(&working_type), build_list_type(working_type));
        let sequence = self.create_kernel("series", list_type.clone()).map_arrays(&bounds, move |arrays| {
            let (starts, ends) = (cast(&arrays[0], &DataType::Int64)?, cast(&arrays[1], &DataType::Int64)?);
            let mut lists = ListBuilder::new(Int64Builder::new());
            for (row, bounds) in
                starts.as_primitive::<Int64Type>().iter().zip(ends.as_primitive::<Int64Type>()).enumerate()
            {
                let (Some(start), Some(end), true) = (bounds.0, bounds.1, arrays[2].is_valid(row)) else {
                    lists.append_null();
                    continue;
                };
                // Spark computes each value from `start`, so month ends do not drift.
                let nth = |n: i32| match arrays[2].as_primitive_opt::<IntervalMonthDayNanoType>() {
                    Some(steps) => zone_rules.add_interval(
                        start,
                        steps.value(row).checked_mul(IntervalMonthDayNano::new(n, n, n.into()))?,
                    ),
                    None => start
                        .checked_add(arrays[2].as_primitive::<Int64Type>().value(row).checked_mul(n.into())?),
                };
                let direction = nth(1).map_or(end.cmp(&start), |second| second.cmp(&start));
                if nth(1) == Some(start) {
                    return exec_err!("the step of a series cannot be zero");
                }
                let is_in_range = |value: &i64| *value == end || end.cmp(value) == direction;
                let remaining_capacity =
                    MAX_SEQUENCE_LENGTH.saturating_sub(lists.values_ref().values_slice().len());
                if nth(remaining_capacity as i32).is_some_and(|value| is_in_range(&value)) {
                    return limit_err!("a series cannot have more than {MAX_SEQUENCE_LENGTH} values");
                }
                match arrays[2].as_primitive_opt::<IntervalMonthDayNanoType>() {
                    // PostgreSQL adds the step to the previous value, so the 31st becomes the 29th after February.
                    Some(steps) if is_cumulative => {
                        let values = std::iter::successors(Some(start), |value| {
                            zone_rules.add_interval(*value, steps.value(row))
                        });
                        lists.append_value(
                            values.take(remaining_capacity + 1).take_while(is_in_range).map(Some),
                        );
                    }
                    _ => lists.append_value(
                        (0..=remaining_capacity as i32).map_while(nth).take_while(is_in_range).map(Some),
                    ),
                }
            }
            Ok(cast(&(Arc::new(lists.finish()) as Arc<dyn Array>), &list_type)?)
        });
        self.build_cast(&sequence, &build_list_type(element_type))
    }
}
