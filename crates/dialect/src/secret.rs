//! `SECRET(scope, key)`: a reference that the engine resolves. No plan ever contains the value.

use arrow::datatypes::DataType;
use datafusion::common::{Result, plan_err};
use datafusion::logical_expr::{Expr, Volatility};

use crate::values::{Kernel, TypedExpr};

pub(crate) const FUNCTION_NAME: &str = "secret";
pub(crate) const INVALID_USE_MESSAGE: &str =
    "SECRET() can only be a whole credential argument of a table function";

pub(crate) fn build_secret_call(arguments: &[TypedExpr]) -> Result<Expr> {
    if arguments.len() != 2 || arguments.iter().any(|argument| argument.as_string().is_none()) {
        return plan_err!("SECRET() takes two constant strings: a scope and a key");
    }
    // Volatile, so that constant folding does not evaluate the call.
    let kernel = Kernel::new(FUNCTION_NAME, DataType::Utf8).with_volatility(Volatility::Volatile);
    Ok(kernel.map_arrays(arguments, |_| plan_err!("{INVALID_USE_MESSAGE}")).expr)
}

/// The scope and key, if `expr` is a call of `SECRET`.
pub fn as_secret(expr: &Expr) -> Option<(String, String)> {
    let Expr::ScalarFunction(call) = expr else { return None };
    let text = |index: usize| Some(call.args.get(index)?.as_literal()?.try_as_str()??.to_owned());
    if call.name() == FUNCTION_NAME { text(0).zip(text(1)) } else { None }
}
