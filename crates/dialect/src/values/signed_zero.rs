//! SQL treats -0.0 and 0.0 as equal. So do DataFusion's comparisons, joins, groupings and array set
//! operations, but not its sorts, window partitions, DISTINCT aggregates and array searches.

use std::slice::from_ref;

use datafusion::common::ScalarValue;
use datafusion::common::float_semantics::{has_float_leaf, normalize_floats};

use super::{Kernel, TypedExpr};

impl TypedExpr {
    /// Returns whether this may be or contain a floating-point zero.
    pub fn can_contain_float_zero(&self) -> bool {
        match self.as_literal() {
            Some(ScalarValue::Float64(number)) => *number == Some(0.0),
            _ => has_float_leaf(&self.data_type),
        }
    }

    pub fn normalize_signed_zero(self) -> TypedExpr {
        if !self.can_contain_float_zero() {
            return self;
        }
        let kernel = Kernel::new("positive_zero", self.data_type.clone());
        kernel.map_arrays(from_ref(&self), |arrays| Ok(normalize_floats(&arrays[0])))
    }
}
