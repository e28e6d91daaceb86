//! The registry of all built-in functions, and the lookup of a call's overload.

use std::collections::HashMap;
use std::ops::RangeInclusive;
use std::sync::LazyLock;

use datafusion::common::{DataFusionError, Result, plan_err};
use itertools::Itertools;

use super::aggregate_call::AggregateCall;
use super::definition::{FunctionDefinition, FunctionKind, Implementation};
use super::{
    access, aggregate, array, array_search, binary, bucket, concat, conditional, datetime_format, gap_fill,
    generator, json, json_build, jsonb, lambda, map, math, number_format, overlaps, regex, rounding,
    statistics, string, string_format, string_library, time, time_constructor, time_field, time_series,
    time_zone, transformations, window,
};
use crate::error::format_suggestion;
use crate::values::{ExprBuilder, TypedExpr};
use crate::{Dialect, NameError};

/// The definitions by category. Of several overloads that accept a call, the first wins.
const CATEGORIES: &[(&str, &[&[FunctionDefinition]])] = &[
    ("Conditions and casts", &[conditional::FUNCTIONS]),
    ("Numbers", &[math::FUNCTIONS, rounding::FUNCTIONS, number_format::FUNCTIONS]),
    (
        "Strings and binary values",
        &[
            concat::FUNCTIONS,
            string::FUNCTIONS,
            string_format::FUNCTIONS,
            binary::FUNCTIONS,
            string_library::FUNCTIONS,
        ],
    ),
    ("Regular expressions", &[regex::FUNCTIONS]),
    (
        "Dates and times",
        &[
            bucket::FUNCTIONS,
            datetime_format::FUNCTIONS,
            time::FUNCTIONS,
            time_field::FUNCTIONS,
            time_constructor::FUNCTIONS,
            time_zone::FUNCTIONS,
            overlaps::FUNCTIONS,
        ],
    ),
    ("Arrays", &[array::FUNCTIONS, array_search::FUNCTIONS, access::FUNCTIONS, lambda::FUNCTIONS]),
    ("Maps and structs", &[map::FUNCTIONS]),
    ("JSON", &[json::FUNCTIONS, json_build::FUNCTIONS, jsonb::FUNCTIONS]),
    ("Aggregates", &[aggregate::FUNCTIONS, statistics::FUNCTIONS]),
    ("Window functions", &[window::FUNCTIONS]),
    ("Time series", &[time_series::FUNCTIONS, gap_fill::FUNCTIONS]),
    ("CDF Transformations", &[transformations::FUNCTIONS]),
    ("Generators", &[generator::FUNCTIONS]),
];

struct Overload {
    definition: &'static FunctionDefinition,
    arity: RangeInclusive<usize>,
}

static OVERLOADS_BY_NAME: LazyLock<HashMap<&str, Vec<Overload>>> = LazyLock::new(|| {
    let overloads = list_functions().flat_map(|(_, definition)| {
        definition
            .list_names()
            .map(move |name| (name, Overload { definition, arity: definition.get_arity() }))
    });
    overloads.into_group_map()
});

/// Returns every overload of every built-in function, with the title of its category.
pub fn list_functions() -> impl Iterator<Item = (&'static str, &'static FunctionDefinition)> {
    CATEGORIES.iter().flat_map(|(category, modules)| {
        modules.iter().copied().flatten().map(move |definition| (*category, definition))
    })
}

/// Returns the names of the built-in functions of `dialect`, sorted and without duplicates.
pub fn list_function_names(dialect: Dialect) -> impl Iterator<Item = &'static str> {
    OVERLOADS_BY_NAME
        .keys()
        .copied()
        .filter(move |name| list_overloads(name, dialect).next().is_some())
        .sorted()
}

/// Returns the overloads that `dialect` has for the function `name`, in any case.
pub fn find_functions(name: &str, dialect: Dialect) -> Vec<&'static FunctionDefinition> {
    list_overloads(&name.to_lowercase(), dialect).map(|overload| overload.definition).collect()
}

fn list_overloads(name: &str, dialect: Dialect) -> impl Iterator<Item = &'static Overload> + use<> {
    let overloads = OVERLOADS_BY_NAME.get(name).into_iter().flatten();
    overloads.filter(move |overload| overload.definition.dialect().is_none_or(|required| required == dialect))
}

/// Returns the registered spelling of `name` if it is a function of `kind` in every dialect that has it.
fn find_name_of_kind(name: &str, kind: FunctionKind) -> Option<&'static str> {
    let (name, overloads) = OVERLOADS_BY_NAME.get_key_value(name)?;
    overloads.iter().all(|overload| overload.definition.get_kind() == kind).then_some(name)
}

pub(crate) fn is_aggregate(name: &str) -> bool {
    find_name_of_kind(name, FunctionKind::Aggregate).is_some()
}

/// Returns the lower-case name of the generator that the possibly qualified `name` refers to.
pub(crate) fn resolve_generator_name(name: &[String]) -> Option<&'static str> {
    let name = match name {
        [name] => name,
        [schema, name] if schema.eq_ignore_ascii_case("pg_catalog") => name,
        _ => return None,
    };
    find_name_of_kind(&name.to_lowercase(), FunctionKind::Generator)
}

pub(crate) fn is_unknown_function_error(error: &DataFusionError) -> bool {
    matches!(error, DataFusionError::External(cause) if cause.is::<NameError>())
}

/// Prefixes the message of a planning error with the function `name`, unless it mentions it.
fn add_function_name(error: DataFusionError, name: &str) -> DataFusionError {
    match error {
        DataFusionError::Plan(message) if !message.contains(name) => {
            DataFusionError::Plan(format!("{name}: {message}"))
        }
        other => other,
    }
}

impl ExprBuilder {
    /// Builds a call of the dialect's scalar function `name`, which must be in lower case.
    pub fn build_function(&self, name: &str, arguments: &[TypedExpr]) -> Result<TypedExpr> {
        let definition = self.resolve_overload(name, arguments.len())?;
        let arguments = &*json::coerce_document(self, name, definition, arguments)?;
        let result = match definition.implementation {
            Implementation::Scalar(build) => self.build_without_duplication(name, arguments, build),
            Implementation::LibraryScalar => self.call_builtin(definition.get_name(), arguments),
            Implementation::SparkScalar => self.call_spark(definition.get_name(), arguments),
            Implementation::HigherOrder | Implementation::Bound => {
                plan_err!("expected {}", definition.format_signature(name))
            }
            Implementation::Window(_) | Implementation::LibraryWindow => {
                plan_err!("{name} needs an OVER clause")
            }
            // The binder does not know a generator whose name is a scalar function in the other dialect.
            Implementation::Generator(_) => {
                Ok(self.build_generator(name, arguments, false, false)?.swap_remove(0).1)
            }
            _ => plan_err!("{name} is not a scalar function"),
        };
        result.map_err(|error| add_function_name(error, name))
    }

    /// Builds a call of the aggregate or window function `name`, which must be in lower case.
    pub fn build_aggregate(&self, name: &str, call: AggregateCall) -> Result<TypedExpr> {
        let definition = self.resolve_overload(name, call.arguments.len())?;
        let result = match definition.implementation {
            Implementation::Aggregate(build) | Implementation::Window(build) => build(self, call),
            Implementation::LibraryAggregate | Implementation::LibraryWindow => {
                self.build_builtin_aggregate(definition.get_name(), call)
            }
            _ => plan_err!("{name} is not an aggregate or a window function, so it takes no OVER clause"),
        };
        result.map_err(|error| add_function_name(error, name))
    }

    /// Returns the output columns of the generator `name`, with their default names.
    pub fn build_generator(
        &self,
        name: &str,
        arguments: &[TypedExpr],
        keep_empty: bool,
        with_ordinality: bool,
    ) -> Result<Vec<(String, TypedExpr)>> {
        let definition = self.resolve_overload(name, arguments.len())?;
        let arguments = &*json::coerce_document(self, name, definition, arguments)?;
        let Implementation::Generator(build) = definition.implementation else {
            return plan_err!("{name} is not a generator");
        };
        let output = build(self, arguments).map_err(|error| add_function_name(error, name))?;
        generator::unnest_output(self, output, keep_empty || name.ends_with("_outer"), with_ordinality)
    }

    /// Returns `arguments`, some of which are named, in the order of the parameters of function `name`.
    pub fn order_arguments(
        &self,
        name: &str,
        arguments: Vec<(Option<String>, TypedExpr)>,
    ) -> Result<Vec<TypedExpr>> {
        if arguments.iter().all(|(parameter_name, _)| parameter_name.is_none()) {
            return Ok(arguments.into_iter().map(|(_, value)| value).collect());
        }
        let ordered = list_overloads(name, self.dialect)
            .find_map(|overload| match_parameters(overload.definition, &arguments));
        ordered.ok_or_else(|| {
            let names = arguments.iter().filter_map(|(parameter_name, _)| parameter_name.as_ref()).join(", ");
            self.build_call_error(name, &format!("the named arguments {names}"))
        })
    }

    fn resolve_overload(&self, name: &str, argument_count: usize) -> Result<&'static FunctionDefinition> {
        list_overloads(name, self.dialect)
            .find(|overload| overload.arity.contains(&argument_count))
            .map(|overload| overload.definition)
            .ok_or_else(|| self.build_call_error(name, &format!("{argument_count} arguments")))
    }

    /// Returns the error for a call of `name` with `arguments` that no overload accepts.
    fn build_call_error(&self, name: &str, arguments: &str) -> DataFusionError {
        let signatures = list_overloads(name, self.dialect)
            .map(|overload| overload.definition.format_signature(name))
            .unique()
            .join(" or ");
        if signatures.is_empty() {
            let suggestion = format_suggestion(name, list_function_names(self.dialect));
            return NameError::UnknownFunction(format!("function {name} does not exist{suggestion}")).into();
        }
        DataFusionError::Plan(format!("{name} cannot be called with {arguments}: expected {signatures}"))
    }
}

/// Returns `arguments` in parameter order, or `None` if one is unknown, repeated or missing.
fn match_parameters(
    definition: &FunctionDefinition,
    arguments: &[(Option<String>, TypedExpr)],
) -> Option<Vec<TypedExpr>> {
    let parameters = definition.list_parameters().collect_vec();
    let mut values = vec![None; parameters.len()];
    for (position, (name, value)) in arguments.iter().enumerate() {
        let index = match name {
            Some(name) => {
                parameters.iter().position(|parameter| parameter.name.eq_ignore_ascii_case(name))?
            }
            None => position,
        };
        if values.get_mut(index)?.replace(value.clone()).is_some() {
            return None;
        }
    }
    let count = values.iter().rposition(Option::is_some)? + 1;
    let parse_default =
        |text: &str| text.parse::<i32>().map_or_else(|_| TypedExpr::new_null(), TypedExpr::from_literal);
    let values = values.into_iter().zip(parameters).take(count.max(*definition.get_arity().start()));
    values.map(|(value, parameter)| value.or_else(|| parameter.default.map(parse_default))).collect()
}
