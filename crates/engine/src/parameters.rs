//! Values for a statement's `$1`, `?` and `:name` placeholders.

use arrow::datatypes::DataType;
use cdfsql_dialect::Parameter;
use datafusion::logical_expr::lit;
use datafusion::scalar::ScalarValue;

use crate::Result;

/// The values of a statement's placeholders.
#[derive(Clone, Debug, Default)]
pub struct Parameters {
    positional: Vec<ScalarValue>,
    named: Vec<(String, ScalarValue)>,
}

impl Parameters {
    /// Creates an empty set of values.
    pub fn new() -> Self {
        Self::default()
    }

    /// Binds `values` to `$1`, `$2`, ... or to each `?` in order.
    pub fn from_positional(values: Vec<ScalarValue>) -> Self {
        Self { positional: values, named: Vec::new() }
    }

    /// Binds `values` to `:name` placeholders. The names exclude the colon.
    pub fn from_named(values: impl IntoIterator<Item = (String, ScalarValue)>) -> Self {
        Self { positional: Vec::new(), named: values.into_iter().collect() }
    }

    pub(crate) fn to_bound_parameters(&self) -> cdfsql_dialect::Parameters {
        let bind = |value: &ScalarValue| Parameter::Bound(lit(value.clone()));
        cdfsql_dialect::Parameters {
            positional: self.positional.iter().map(bind).collect(),
            named: self.named.iter().map(|(name, value)| (name.clone(), bind(value))).collect(),
            function: None,
        }
    }
}

/// Parses `text` as a value of `data_type`. A timestamp without an offset is in `time_zone`.
pub fn parse_parameter_value(text: &str, data_type: &DataType, time_zone: &str) -> Result<ScalarValue> {
    Ok(cdfsql_dialect::parse_literal(text, data_type, time_zone)?)
}
