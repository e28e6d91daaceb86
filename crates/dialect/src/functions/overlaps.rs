//! The `OVERLAPS` predicate on two periods of time.

use std::cmp::Ordering;

use arrow::datatypes::DataType;
use datafusion::common::Result;
use datafusion::logical_expr::Operator;

use super::definition::{FunctionDefinition, define_common};
use crate::types::{INTERVAL, LOCAL_TIMESTAMP, TIME};
use crate::values::{ExprBuilder, Kernel, Row, TypedExpr};

pub(super) const FUNCTIONS: &[FunctionDefinition] = &[define_common(
    "overlaps(start, end, other_start, other_end)",
    "`(start, end) OVERLAPS (other_start, other_end)`: whether the periods share an instant. An end is excluded, \
     and may be an interval.",
    build_overlaps,
)];

fn build_overlaps(builder: &ExprBuilder, arguments: &[TypedExpr]) -> Result<TypedExpr> {
    let mut bounds = arguments.to_vec();
    for start in [0, 2] {
        if bounds[start + 1].data_type == INTERVAL {
            bounds[start + 1] =
                builder.build_arithmetic(&bounds[start], Operator::Plus, &bounds[start + 1])?;
        }
    }
    let common = match builder.resolve_common_type(&bounds)? {
        common @ (TIME | LOCAL_TIMESTAMP) => common,
        _ => builder.get_timestamp_type(),
    };
    let bounds = bounds.iter().map(|bound| builder.coerce_to(bound, &common)).collect::<Result<Vec<_>>>()?;
    Ok(Kernel::new("overlaps", DataType::Boolean).map_nullable_rows(&bounds, |row| Ok(test_overlap(row))))
}

/// Returns the ordered bounds of the period in the arguments from `index`. A single bound is the start.
fn read_period(row: Row, index: usize) -> Option<(i64, Option<i64>)> {
    match [index, index + 1].map(|index| (!row.is_null(index)).then(|| row.get_micros(index))) {
        [Some(a), Some(b)] => Some((a.min(b), Some(a.max(b)))),
        [a, b] => Some((a.or(b)?, None)),
    }
}

fn test_overlap(row: Row) -> Option<bool> {
    let (first, second) = (read_period(row, 0)?, read_period(row, 2)?);
    let ((_, earlier_end), (later_start, later_end)) = match first.0.cmp(&second.0) {
        Ordering::Equal => return first.1.and(second.1).map(|_| true),
        Ordering::Less => (first, second),
        Ordering::Greater => (second, first),
    };
    // The unknown bound of the later period may precede its known one.
    if later_start < earlier_end? { Some(true) } else { later_end.map(|_| false) }
}
