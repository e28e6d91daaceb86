//! Scalar UDFs defined by closures.

use std::any::Any;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::mem::discriminant;
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BinaryArray, BooleanArray, Float64Array, Int32Array, Int64Array,
    IntervalMonthDayNanoArray, ListBuilder, StringArray, StringBuilder,
};
use arrow::datatypes::{
    DataType, Date32Type, Float64Type, Int64Type, IntervalMonthDayNano, IntervalMonthDayNanoType,
    Time64MicrosecondType, TimestampMicrosecondType,
};
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::{
    ColumnarValue, Expr, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility,
};

use super::TypedExpr;
use crate::error::limit_err;
use crate::string_kind::relabel_array;

/// The size of the values that one call may build for one batch of rows.
const MAX_VALUE_BYTES: usize = 256 << 20;

/// Fails if a function is about to build `byte_count` bytes, which the memory pool does not account for.
pub(crate) fn check_value_size(byte_count: usize) -> Result<()> {
    if byte_count > MAX_VALUE_BYTES {
        return limit_err!(
            "a function would build more than {} MiB of values for one batch of rows",
            MAX_VALUE_BYTES >> 20
        );
    }
    Ok(())
}

/// A function's identity: the optimizer treats calls with equal identities and arguments as equal.
#[derive(Debug, PartialEq, Eq, Hash)]
struct KernelIdentity {
    name: String,
    return_type: DataType,
    settings: String,
    signature: Signature,
    can_fail: bool,
}

/// Builds a call of a scalar function from a closure.
pub(crate) struct Kernel {
    identity: KernelIdentity,
    state: Option<Arc<dyn Any + Send + Sync>>,
}

impl Kernel {
    pub fn new(name: &str, return_type: DataType) -> Self {
        let signature = Signature::variadic_any(Volatility::Immutable);
        let identity = KernelIdentity {
            name: name.to_owned(),
            return_type,
            settings: String::new(),
            signature,
            can_fail: false,
        };
        Self { identity, state: None }
    }

    /// Adds `setting`, a value that the closure captures, to the kernel's identity.
    pub fn with_captured_setting(mut self, setting: impl AsRef<str>) -> Self {
        self.identity.settings.push_str(setting.as_ref());
        self
    }

    /// Marks a function that fails on common inputs, so that it is not evaluated before a guarding condition.
    pub fn with_fallibility(mut self, can_fail: bool) -> Self {
        self.identity.can_fail = can_fail;
        self
    }

    pub fn with_volatility(mut self, volatility: Volatility) -> Self {
        self.identity.signature.volatility = volatility;
        self
    }

    /// Builds a call whose `body` receives one array per argument, all of equal length.
    pub fn map_arrays(
        self,
        arguments: &[TypedExpr],
        body: impl Fn(&[ArrayRef]) -> Result<ArrayRef> + Send + Sync + 'static,
    ) -> TypedExpr {
        self.map_calls(arguments, move |call| {
            if call.args.iter().all(|argument| matches!(argument, ColumnarValue::Scalar(_))) {
                let result = body(&ColumnarValue::values_to_arrays(&call.args)?)?;
                return ScalarValue::try_from_array(&result, 0).map(ColumnarValue::Scalar);
            }
            // A constant argument is copied for each row.
            for argument in &call.args {
                if let ColumnarValue::Scalar(value) = argument {
                    check_value_size(
                        (value.size() - size_of::<ScalarValue>()).saturating_mul(call.number_rows) / 4,
                    )?;
                }
            }
            body(&ColumnarValue::values_to_arrays(&call.args)?).map(ColumnarValue::Array)
        })
    }

    /// Builds a call whose `body` receives DataFusion's arguments, in which a constant is one value.
    pub fn map_calls(
        self,
        arguments: &[TypedExpr],
        body: impl Fn(ScalarFunctionArgs) -> Result<ColumnarValue> + Send + Sync + 'static,
    ) -> TypedExpr {
        let return_type = self.identity.return_type.clone();
        let (argument_types, exprs) =
            arguments.iter().map(|argument| (argument.data_type.clone(), argument.expr.clone())).unzip();
        let function = KernelFunction { kernel: self, argument_types, body: Box::new(body) };
        TypedExpr::new(ScalarUDF::new_from_impl(function).call(exprs), return_type)
    }

    /// Attaches `state`, which [`get_kernel_state`] returns for the call.
    pub fn with_state(mut self, state: Arc<dyn Any + Send + Sync>) -> Self {
        self.state = Some(state);
        self
    }

    /// Builds a call whose `body` receives one row at a time. The result is NULL if any argument is NULL.
    pub fn map_rows<T: KernelOutput>(
        self,
        arguments: &[TypedExpr],
        body: impl Fn(Row) -> Result<Option<T>> + Send + Sync + 'static,
    ) -> TypedExpr {
        self.map_nullable_rows(arguments, move |row| {
            if row.arrays.iter().any(|array| array.is_null(row.index)) { Ok(None) } else { body(row) }
        })
    }

    /// Like [`Self::map_rows`], but `body` also receives the rows that have a NULL.
    pub fn map_nullable_rows<T: KernelOutput>(
        self,
        arguments: &[TypedExpr],
        body: impl Fn(Row) -> Result<Option<T>> + Send + Sync + 'static,
    ) -> TypedExpr {
        let return_type = self.identity.return_type.clone();
        self.map_arrays(arguments, move |arrays| {
            let (mut values, mut byte_count) = (Vec::with_capacity(arrays[0].len()), 0);
            for index in 0..arrays[0].len() {
                let value = body(Row { arrays, index })?;
                byte_count += value.as_ref().map_or(0, T::get_heap_size);
                check_value_size(byte_count)?;
                values.push(value);
            }
            relabel_array(&T::build_array(values), &return_type)
        })
    }
}

/// Returns whether `expr` calls a function marked by [`Kernel::with_fallibility`].
pub(crate) fn can_fail(expr: &Expr) -> bool {
    let Expr::ScalarFunction(call) = expr else { return false };
    call.func
        .inner()
        .downcast_ref::<KernelFunction>()
        .is_some_and(|function| function.kernel.identity.can_fail)
}

/// Returns the state and the arguments of `expr`, if it calls a kernel with a state of type `T`.
pub(super) fn get_kernel_state<T: Any>(expr: &Expr) -> Option<(&T, &[Expr])> {
    let Expr::ScalarFunction(call) = expr else { return None };
    let state = call.func.inner().downcast_ref::<KernelFunction>()?.kernel.state.as_ref()?;
    Some((state.downcast_ref()?, &call.args))
}

/// The arguments of one row. The caller has cast each to the type that it reads.
#[derive(Clone, Copy)]
pub(crate) struct Row<'a> {
    arrays: &'a [ArrayRef],
    index: usize,
}

impl<'a> Row<'a> {
    pub fn len(self) -> usize {
        self.arrays.len()
    }

    /// Returns the array of the argument `index`, and this row's position in it.
    pub fn get_cell(self, index: usize) -> (&'a ArrayRef, usize) {
        (&self.arrays[index], self.index)
    }

    /// Returns whether the argument `index` is NULL or absent.
    pub fn is_null(self, index: usize) -> bool {
        self.arrays.get(index).is_none_or(|array| array.is_null(self.index) || array.data_type().is_null())
    }

    /// Reads a string of any `StringKind`.
    pub fn get_string(self, index: usize) -> &'a str {
        let array = &self.arrays[index];
        array.as_struct_opt().map_or(array, |tagged| tagged.column(0)).as_string::<i32>().value(self.index)
    }

    pub fn get_optional_string(self, index: usize) -> Option<&'a str> {
        (!self.is_null(index)).then(|| self.get_string(index))
    }

    pub fn get_optional_integer(self, index: usize) -> Option<i64> {
        (!self.is_null(index)).then(|| self.get_integer(index))
    }

    pub fn get_list(self, index: usize) -> ArrayRef {
        self.arrays[index].as_list::<i32>().value(self.index)
    }

    pub fn get_strings(self, index: usize) -> Vec<Option<String>> {
        self.get_list(index).as_string::<i32>().iter().map(|text| text.map(str::to_owned)).collect()
    }

    pub fn get_bytes(self, index: usize) -> &'a [u8] {
        self.arrays[index].as_binary::<i32>().value(self.index)
    }

    pub fn get_boolean(self, index: usize) -> bool {
        self.arrays[index].as_boolean().value(self.index)
    }

    pub fn get_integer(self, index: usize) -> i64 {
        self.arrays[index].as_primitive::<Int64Type>().value(self.index)
    }

    pub fn get_float(self, index: usize) -> f64 {
        self.arrays[index].as_primitive::<Float64Type>().value(self.index)
    }

    pub fn get_days(self, index: usize) -> i32 {
        self.arrays[index].as_primitive::<Date32Type>().value(self.index)
    }

    /// Reads a timestamp or a time of day.
    pub fn get_micros(self, index: usize) -> i64 {
        match self.arrays[index].as_primitive_opt::<TimestampMicrosecondType>() {
            Some(timestamps) => timestamps.value(self.index),
            None => self.arrays[index].as_primitive::<Time64MicrosecondType>().value(self.index),
        }
    }

    pub fn get_interval(self, index: usize) -> IntervalMonthDayNano {
        self.arrays[index].as_primitive::<IntervalMonthDayNanoType>().value(self.index)
    }
}

/// A result type of [`Kernel::map_rows`]. Dates and timestamps are returned as their integer representation.
pub(crate) trait KernelOutput: Sized {
    fn build_array(values: Vec<Option<Self>>) -> ArrayRef;

    fn get_heap_size(&self) -> usize {
        0
    }
}

macro_rules! output {
    ($($value:ty => $array:ty),*) => {
        $(impl KernelOutput for $value {
            fn build_array(values: Vec<Option<Self>>) -> ArrayRef {
                Arc::new(<$array>::from(values))
            }
        })*
    };
}

output!(bool => BooleanArray, i32 => Int32Array, i64 => Int64Array,
    IntervalMonthDayNano => IntervalMonthDayNanoArray);

impl KernelOutput for String {
    fn build_array(values: Vec<Option<Self>>) -> ArrayRef {
        Arc::new(StringArray::from(values))
    }

    fn get_heap_size(&self) -> usize {
        self.len()
    }
}

impl KernelOutput for Vec<u8> {
    fn build_array(values: Vec<Option<Self>>) -> ArrayRef {
        Arc::new(BinaryArray::from_iter(values))
    }

    fn get_heap_size(&self) -> usize {
        self.len()
    }
}

impl KernelOutput for Vec<Vec<Option<String>>> {
    fn build_array(values: Vec<Option<Self>>) -> ArrayRef {
        let mut lists = ListBuilder::new(ListBuilder::new(StringBuilder::new()));
        lists.extend(values.into_iter().map(|lists| lists.map(|lists| lists.into_iter().map(Some))));
        Arc::new(lists.finish())
    }

    fn get_heap_size(&self) -> usize {
        self.iter().map(KernelOutput::get_heap_size).sum()
    }
}

/// Arrow orders a NaN by its sign, which the processor picks. SQL has one NaN, above every number.
impl KernelOutput for f64 {
    fn build_array(values: Vec<Option<Self>>) -> ArrayRef {
        let unsigned = |number: f64| if number.is_nan() { f64::NAN } else { number };
        Arc::new(values.into_iter().map(|number| number.map(unsigned)).collect::<Float64Array>())
    }
}

impl KernelOutput for Vec<Option<String>> {
    fn build_array(values: Vec<Option<Self>>) -> ArrayRef {
        let mut lists = ListBuilder::new(StringBuilder::new());
        lists.extend(values);
        Arc::new(lists.finish())
    }

    fn get_heap_size(&self) -> usize {
        self.iter().flatten().map(String::len).sum()
    }
}

type KernelBody = dyn Fn(ScalarFunctionArgs) -> Result<ColumnarValue> + Send + Sync;

struct KernelFunction {
    kernel: Kernel,
    /// The types that `body` expects. `Null` stands for any type.
    argument_types: Vec<DataType>,
    body: Box<KernelBody>,
}

impl fmt::Debug for KernelFunction {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.kernel.identity.fmt(formatter)
    }
}

impl PartialEq for KernelFunction {
    fn eq(&self, other: &Self) -> bool {
        self.kernel.identity == other.kernel.identity
    }
}

impl Eq for KernelFunction {}

impl Hash for KernelFunction {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.kernel.identity.hash(state);
    }
}

impl ScalarUDFImpl for KernelFunction {
    fn name(&self) -> &str {
        &self.kernel.identity.name
    }

    fn signature(&self) -> &Signature {
        &self.kernel.identity.signature
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(self.kernel.identity.return_type.clone())
    }

    fn invoke_with_args(&self, mut call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        // To test whether a predicate rejects NULL, DataFusion evaluates it on columns of type `Null`.
        for (argument, expected) in call.args.iter_mut().zip(&self.argument_types) {
            if !expected.is_null() && discriminant(&argument.data_type()) != discriminant(expected) {
                *argument = argument.cast_to(expected, None)?;
            }
        }
        (self.body)(call)
    }
}
