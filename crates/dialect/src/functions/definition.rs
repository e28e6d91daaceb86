//! Function definitions: a signature, a description and an implementation.

use std::fmt;
use std::ops::RangeInclusive;

use datafusion::common::Result;

use super::aggregate_call::AggregateCall;
use crate::Dialect;
use crate::values::{ExprBuilder, TypedExpr};

pub(super) type ScalarBuilder = fn(&ExprBuilder, &[TypedExpr]) -> Result<TypedExpr>;
pub(super) type AggregateBuilder = fn(&ExprBuilder, AggregateCall) -> Result<TypedExpr>;
pub(super) type GeneratorBuilder = fn(&ExprBuilder, &[TypedExpr]) -> Result<GeneratorOutput>;

/// The arrays that a generator unnests.
pub(super) enum GeneratorOutput {
    /// One array per named column. They are unnested in lockstep.
    Columns(Vec<(String, TypedExpr)>),
    /// An array of structs, whose fields are the columns.
    Records(TypedExpr),
}

#[derive(Clone, Copy)]
pub(super) enum Implementation {
    Scalar(ScalarBuilder),
    /// DataFusion's scalar function with the definition's first name.
    LibraryScalar,
    /// datafusion-spark's scalar function with the definition's first name.
    SparkScalar,
    /// The binder binds the call, because a lambda's parameter types depend on the other arguments.
    HigherOrder,
    /// The binder binds the call, because it needs the syntax of the arguments, a table or a setting.
    Bound,
    Aggregate(AggregateBuilder),
    /// DataFusion's aggregate with the definition's first name.
    LibraryAggregate,
    Window(AggregateBuilder),
    /// DataFusion's window function with the definition's first name.
    LibraryWindow,
    Generator(GeneratorBuilder),
}

/// Where a function may be called, and how many rows it consumes and returns.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FunctionKind {
    /// Returns one value per row.
    Scalar,
    /// Returns one value per group, or per row with `OVER`.
    Aggregate,
    /// Requires `OVER`.
    Window,
    /// Returns any number of rows per row.
    Generator,
}

impl fmt::Display for FunctionKind {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::Scalar => "scalar",
            Self::Aggregate => "aggregate",
            Self::Window => "window",
            Self::Generator => "generator",
        })
    }
}

/// One overload of a built-in function.
#[derive(Clone, Copy)]
pub struct FunctionDefinition {
    /// `name alias(required, [optional], [optional = default], ...)`, where `...` allows more arguments.
    signature: &'static str,
    description: &'static str,
    dialect: Option<Dialect>,
    pub(super) implementation: Implementation,
}

/// A parameter in a signature.
pub(super) struct ParameterDefinition {
    pub name: &'static str,
    pub is_optional: bool,
    /// The value of a parameter that named arguments skip: an integer or `NULL`.
    pub default: Option<&'static str>,
}

impl FunctionDefinition {
    /// Restricts the definition to the Databricks dialect.
    pub(super) const fn for_databricks(self) -> Self {
        Self { dialect: Some(Dialect::Databricks), ..self }
    }

    /// Restricts the definition to the PostgreSQL dialect.
    pub(super) const fn for_postgres(self) -> Self {
        Self { dialect: Some(Dialect::Postgres), ..self }
    }

    /// Returns the function's name, then its aliases, in lower case.
    pub fn list_names(&self) -> impl Iterator<Item = &'static str> + use<> {
        self.split_signature().0.split(' ')
    }

    /// Returns the first of [`Self::list_names`].
    pub fn get_name(&self) -> &'static str {
        self.list_names().next().unwrap_or_default()
    }

    /// Formats a call of `name` with the parameter names. Optional parameters are in brackets.
    pub fn format_signature(&self, name: &str) -> String {
        format!("{name}({})", self.split_signature().1)
    }

    /// What the function returns, in Markdown.
    pub fn description(&self) -> &'static str {
        self.description
    }

    /// The only dialect that has this overload, or `None` if both have it.
    pub fn dialect(&self) -> Option<Dialect> {
        self.dialect
    }

    /// Returns the function's kind.
    pub fn get_kind(&self) -> FunctionKind {
        use Implementation::*;
        match self.implementation {
            Scalar(_) | LibraryScalar | SparkScalar | HigherOrder | Bound => FunctionKind::Scalar,
            Aggregate(_) | LibraryAggregate => FunctionKind::Aggregate,
            Window(_) | LibraryWindow => FunctionKind::Window,
            Generator(_) => FunctionKind::Generator,
        }
    }

    pub(super) fn list_parameters(&self) -> impl Iterator<Item = ParameterDefinition> + use<> {
        self.split_signature().1.split(", ").filter(|text| !["", "..."].contains(text)).map(|text| {
            let mut parts = text.trim_matches(['[', ']']).split(" = ");
            let name = parts.next().unwrap_or_default();
            ParameterDefinition { name, is_optional: text.starts_with('['), default: parts.next() }
        })
    }

    /// Returns the argument counts that the signature allows.
    pub(super) fn get_arity(&self) -> RangeInclusive<usize> {
        let required_count = self.list_parameters().filter(|parameter| !parameter.is_optional).count();
        let is_variadic = self.signature.ends_with("...)");
        required_count..=if is_variadic { usize::MAX } else { self.list_parameters().count() }
    }

    fn split_signature(&self) -> (&'static str, &'static str) {
        self.signature.trim_end_matches(')').split_once('(').unwrap_or((self.signature, ""))
    }
}

/// Defines a function of both dialects.
pub(super) const fn define_function(
    signature: &'static str,
    description: &'static str,
    implementation: Implementation,
) -> FunctionDefinition {
    FunctionDefinition { signature, description, dialect: None, implementation }
}

/// Defines a scalar function of both dialects.
pub(super) const fn define_common(
    signature: &'static str,
    description: &'static str,
    build: ScalarBuilder,
) -> FunctionDefinition {
    define_function(signature, description, Implementation::Scalar(build))
}

/// Defines a scalar function of the Databricks dialect.
pub(super) const fn define_databricks(
    signature: &'static str,
    description: &'static str,
    build: ScalarBuilder,
) -> FunctionDefinition {
    define_common(signature, description, build).for_databricks()
}

/// Defines a scalar function of the PostgreSQL dialect.
pub(super) const fn define_postgres(
    signature: &'static str,
    description: &'static str,
    build: ScalarBuilder,
) -> FunctionDefinition {
    define_common(signature, description, build).for_postgres()
}

/// Exposes DataFusion's scalar function in both dialects.
pub(super) const fn expose_library(signature: &'static str, description: &'static str) -> FunctionDefinition {
    define_function(signature, description, Implementation::LibraryScalar)
}

/// Exposes datafusion-spark's scalar function in the Databricks dialect.
pub(super) const fn expose_spark(signature: &'static str, description: &'static str) -> FunctionDefinition {
    define_function(signature, description, Implementation::SparkScalar).for_databricks()
}

/// Defines an aggregate of both dialects.
pub(super) const fn define_aggregate(
    signature: &'static str,
    description: &'static str,
    build: AggregateBuilder,
) -> FunctionDefinition {
    define_function(signature, description, Implementation::Aggregate(build))
}

/// Exposes DataFusion's aggregate in both dialects.
pub(super) const fn expose_aggregate(
    signature: &'static str,
    description: &'static str,
) -> FunctionDefinition {
    define_function(signature, description, Implementation::LibraryAggregate)
}

/// Defines a generator of both dialects.
pub(super) const fn define_generator(
    signature: &'static str,
    description: &'static str,
    build: GeneratorBuilder,
) -> FunctionDefinition {
    define_function(signature, description, Implementation::Generator(build))
}
