//! The functions of DataFusion and datafusion-spark. Each index is built on first use.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock};

use arrow::datatypes::FieldRef;
use datafusion::common::{Result, internal_datafusion_err, plan_datafusion_err};
use datafusion::execution::SessionStateDefaults;
use datafusion::logical_expr::expr::ScalarFunction;
use datafusion::logical_expr::type_coercion::functions::{UDFCoercionExt, fields_with_udf};
use datafusion::logical_expr::{AggregateUDF, Expr, ReturnFieldArgs, ScalarUDF, WindowUDF};
use itertools::Itertools;

use crate::string_kind::StringKind;
use crate::values::{ExprBuilder, TypedExpr};

type FunctionIndex<F> = LazyLock<HashMap<String, Arc<F>>>;

/// Indexes functions by name and alias.
macro_rules! library {
    ($functions:expr) => {
        LazyLock::new(|| {
            let mut library = HashMap::new();
            for function in $functions {
                for name in function.aliases().iter().map(String::as_str).chain([function.name()]) {
                    library.insert(name.to_owned(), Arc::clone(&function));
                }
            }
            library
        })
    };
}

static SCALARS: FunctionIndex<ScalarUDF> = library!(SessionStateDefaults::default_scalar_functions());
static SPARK_SCALARS: FunctionIndex<ScalarUDF> = library!(datafusion_spark::all_default_scalar_functions());
static AGGREGATES: FunctionIndex<AggregateUDF> = library!(
    // datafusion-spark's `avg`, `collect_list` and `collect_set` are omitted,
    // because the planner pushes down DataFusion's.
    SessionStateDefaults::default_aggregate_functions()
        .into_iter()
        .chain([datafusion_spark::function::aggregate::try_sum()])
);
static WINDOWS: FunctionIndex<WindowUDF> = library!(SessionStateDefaults::default_window_functions());

pub(super) fn find_scalar(name: &str) -> Result<&'static Arc<ScalarUDF>> {
    SCALARS.get(name).ok_or_else(|| internal_datafusion_err!("DataFusion has no {name}"))
}

pub(super) fn find_aggregate(name: &str) -> Option<&'static Arc<AggregateUDF>> {
    AGGREGATES.get(name)
}

pub(super) fn find_window(name: &str) -> Option<&'static Arc<WindowUDF>> {
    WINDOWS.get(name)
}

impl ExprBuilder {
    /// Builds a call of DataFusion's function `name`.
    pub fn call_builtin(&self, name: &str, arguments: &[TypedExpr]) -> Result<TypedExpr> {
        self.call_udf(find_scalar(name)?, arguments)
    }

    /// Builds a call of datafusion-spark's function `name`.
    pub(super) fn call_spark(&self, name: &str, arguments: &[TypedExpr]) -> Result<TypedExpr> {
        self.call_udf(
            SPARK_SCALARS.get(name).ok_or_else(|| internal_datafusion_err!("Spark has no {name}"))?,
            arguments,
        )
    }

    pub fn call_udf(&self, function: &Arc<ScalarUDF>, arguments: &[TypedExpr]) -> Result<TypedExpr> {
        let arguments = self.coerce_arguments(function.as_ref(), arguments)?;
        let fields: Vec<FieldRef> = arguments.iter().map(TypedExpr::to_field).collect();
        let literals: Vec<_> = arguments.iter().map(TypedExpr::as_literal).collect();
        let return_field = function
            .return_field_from_args(ReturnFieldArgs { arg_fields: &fields, scalar_arguments: &literals })?;
        let call = ScalarFunction::new_udf(
            Arc::clone(function),
            arguments.into_iter().map(|argument| argument.expr).collect(),
        );
        self.canonicalize_type(TypedExpr::new(Expr::ScalarFunction(call), return_field.data_type().clone()))
    }

    /// Casts `arguments` to the types that the signature of `function` requires.
    pub(super) fn coerce_arguments(
        &self,
        function: &impl UDFCoercionExt,
        arguments: &[TypedExpr],
    ) -> Result<Vec<TypedExpr>> {
        let fields: Vec<FieldRef> = arguments.iter().map(TypedExpr::to_field).collect();
        let has_string_kind = |argument: &TypedExpr| StringKind::from_type(&argument.data_type).is_some();
        let expected_fields = fields_with_udf(&fields, function);
        if expected_fields.is_err() && arguments.iter().any(has_string_kind) {
            let to_string = |argument: &TypedExpr| {
                if has_string_kind(argument) { self.coerce_to_string(argument) } else { Ok(argument.clone()) }
            };
            return self
                .coerce_arguments(function, &arguments.iter().map(to_string).collect::<Result<Vec<_>>>()?);
        }
        let expected_fields = expected_fields.map_err(|_| {
            let types = arguments.iter().map(|argument| self.format_type(&argument.data_type)).join(", ");
            plan_datafusion_err!("{} cannot be called with ({types})", function.name())
        })?;
        arguments
            .iter()
            .zip(expected_fields)
            .map(|(argument, field)| self.build_cast(argument, field.data_type()))
            .collect()
    }
}
