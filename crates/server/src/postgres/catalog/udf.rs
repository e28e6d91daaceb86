//! Turns a closure over one row's values into a function. Catalog queries are small.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use datafusion::arrow::array::new_empty_array;
use datafusion::arrow::datatypes::DataType;
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::{
    ColumnarValue, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, TypeSignature, Volatility,
};

/// One row's arguments. One that is missing reads as NULL.
pub(super) struct Arguments(pub Vec<ScalarValue>);

impl Arguments {
    pub fn get_string(&self, index: usize) -> Option<&str> {
        self.0.get(index)?.try_as_str()?
    }

    /// Also reads digits in quotes, which is how psql writes an oid.
    pub fn get_int32(&self, index: usize) -> Option<i32> {
        match self.0.get(index)? {
            ScalarValue::Int32(value) => *value,
            other => other.cast_to(&DataType::Int32).ok()?.try_into().ok(),
        }
    }
}

type FunctionBody = dyn Fn(&Arguments) -> Result<ScalarValue> + Send + Sync;

pub(super) struct FunctionDefinition {
    return_type: DataType,
    volatility: Volatility,
    body: Box<FunctionBody>,
}

impl FunctionDefinition {
    pub fn new(
        return_type: DataType,
        body: impl Fn(&Arguments) -> Result<ScalarValue> + Send + Sync + 'static,
    ) -> Self {
        Self { return_type, volatility: Volatility::Stable, body: Box::new(body) }
    }

    /// For a function with side effects, which must not be evaluated during planning.
    pub fn into_volatile(self) -> Self {
        Self { volatility: Volatility::Volatile, ..self }
    }

    pub fn from_constant(value: impl Into<ScalarValue>) -> Self {
        let value = value.into();
        Self::new(value.data_type(), move |_| Ok(value.clone()))
    }

    pub fn from_string_fn(body: impl Fn(&Arguments) -> Option<String> + Send + Sync + 'static) -> Self {
        Self::new(DataType::Utf8, move |arguments| Ok(ScalarValue::Utf8(body(arguments))))
    }

    pub fn from_boolean_fn(body: impl Fn(&Arguments) -> Option<bool> + Send + Sync + 'static) -> Self {
        Self::new(DataType::Boolean, move |arguments| Ok(body(arguments).into()))
    }

    pub fn from_string_list_fn(
        body: impl Fn(&Arguments) -> Option<Vec<String>> + Send + Sync + 'static,
    ) -> Self {
        Self::new(DataType::new_list(DataType::Utf8, true), move |arguments| {
            let Some(items) = body(arguments) else {
                return Ok(ScalarValue::new_null_list(DataType::Utf8, true, 1));
            };
            let items: Vec<_> = items.into_iter().map(ScalarValue::from).collect();
            Ok(ScalarValue::List(ScalarValue::new_list_nullable(&items, &DataType::Utf8)))
        })
    }

    pub fn into_udf(self, name: &str) -> Arc<ScalarUDF> {
        let any = vec![TypeSignature::Nullary, TypeSignature::VariadicAny];
        let signature = Signature::one_of(any, self.volatility);
        Arc::new(ScalarUDF::new_from_impl(CatalogFunction {
            name: name.to_owned(),
            signature,
            definition: self,
        }))
    }
}

struct CatalogFunction {
    name: String,
    signature: Signature,
    definition: FunctionDefinition,
}

impl ScalarUDFImpl for CatalogFunction {
    fn name(&self) -> &str {
        &self.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(self.definition.return_type.clone())
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let evaluate = |row| {
            let values = call.args.iter().map(|argument| match argument {
                ColumnarValue::Scalar(value) => Ok(value.clone()),
                ColumnarValue::Array(values) => ScalarValue::try_from_array(values, row),
            });
            (self.definition.body)(&Arguments(values.collect::<Result<_>>()?))
        };
        if call.args.iter().all(|argument| matches!(argument, ColumnarValue::Scalar(_))) {
            return evaluate(0).map(ColumnarValue::Scalar);
        }
        if call.number_rows == 0 {
            return Ok(ColumnarValue::Array(new_empty_array(&self.definition.return_type)));
        }
        let values = (0..call.number_rows).map(evaluate).collect::<Result<Vec<_>>>()?;
        ScalarValue::iter_to_array(values).map(ColumnarValue::Array)
    }
}

// Within one statement a name always means the same function.
impl PartialEq for CatalogFunction {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}

impl Eq for CatalogFunction {}

impl Hash for CatalogFunction {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.name.hash(state);
    }
}

impl fmt::Debug for CatalogFunction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)
    }
}
