//! Matches the arguments of a `_udtf` call to its parameters.

use std::collections::BTreeMap;

use arrow::datatypes::DataType;
use cdfsql_cdf::{CONNECTION_PARAMETERS, Client};
use cdfsql_planner::QueryProperties;
use cdfsql_planner::expressions::{as_cast, as_literal};
use datafusion::common::{Result, plan_datafusion_err, plan_err};
use datafusion::logical_expr::{Expr, LogicalPlan};
use itertools::Itertools;

/// The name and type of a table function's parameter.
#[derive(Clone, Debug)]
pub struct ParameterInfo {
    pub name: String,
    pub data_type: DataType,
}

/// A parameter of a function. `P` is the connector's own description of it.
pub(crate) struct ParameterDefinition<P> {
    info: ParameterInfo,
    kind: ParameterKind<P>,
}

enum ParameterKind<P> {
    Connection(&'static str),
    Positional(P),
    /// Filters a property. CDF does not keep properties in a fixed order, so a value must be passed by name.
    Property(P),
}

impl<P> ParameterDefinition<P> {
    pub(crate) fn new(name: &str, data_type: DataType, parameter: P) -> Self {
        Self::from_kind(name, data_type, ParameterKind::Positional(parameter))
    }

    pub(crate) fn new_property(name: &str, data_type: DataType, parameter: P) -> Self {
        Self::from_kind(name, data_type, ParameterKind::Property(parameter))
    }

    fn from_kind(name: &str, data_type: DataType, kind: ParameterKind<P>) -> Self {
        Self { info: ParameterInfo { name: name.to_owned(), data_type }, kind }
    }
}

pub(crate) struct Argument<P> {
    pub(crate) name: String,
    pub(crate) parameter: P,
    pub(crate) value: Expr,
}

type CallPlanner = Box<dyn FnOnce(Client, &QueryProperties) -> Result<LogicalPlan> + Send>;

/// A table function call whose arguments are bound to parameters.
pub struct BoundTableFunction {
    connection: Vec<(&'static str, Expr)>,
    plan_call: CallPlanner,
}

impl BoundTableFunction {
    /// The credential and `base_url` arguments that were given.
    pub fn connection(&self) -> &[(&'static str, Expr)] {
        &self.connection
    }

    /// Plans the call as a read through `client`.
    pub fn build_plan(self, client: Client, query_properties: &QueryProperties) -> Result<LogicalPlan> {
        (self.plan_call)(client, query_properties)
    }
}

/// The parameters of a function, in positional order.
pub(crate) struct Signature<P>(Vec<ParameterDefinition<P>>);

impl<P: Copy + Send + 'static> Signature<P> {
    /// Uses the order that saved positional calls rely on: credentials, `leading`, `base_url`, then `trailing`.
    pub(crate) fn new(
        leading: impl IntoIterator<Item = ParameterDefinition<P>>,
        trailing: impl IntoIterator<Item = ParameterDefinition<P>>,
    ) -> Self {
        let [credentials @ .., base_url] = CONNECTION_PARAMETERS.map(|name| {
            ParameterDefinition::from_kind(name, DataType::Utf8, ParameterKind::Connection(name))
        });
        Self(credentials.into_iter().chain(leading).chain([base_url]).chain(trailing).collect())
    }

    /// Moves the connection parameters to the end, for a function that no saved positional call relies on.
    pub(crate) fn with_connection_last(mut self) -> Self {
        self.0.sort_by_key(|definition| matches!(definition.kind, ParameterKind::Connection(_)));
        self
    }

    pub(crate) fn into_parameters(self) -> Vec<ParameterInfo> {
        self.0.into_iter().map(|definition| definition.info).collect()
    }

    /// Binds `arguments`. `plan_call` later receives the name `function` and the arguments other than credentials.
    pub(crate) fn bind_arguments(
        &self,
        function: &str,
        arguments: Vec<(Option<String>, Expr)>,
        plan_call: impl FnOnce(&str, Vec<Argument<P>>, Client, &QueryProperties) -> Result<LogicalPlan>
        + Send
        + 'static,
    ) -> Result<BoundTableFunction> {
        let (mut connection, mut own_arguments) = (Vec::new(), Vec::new());
        for (index, value) in self.match_arguments(function, arguments)? {
            match self.0[index].kind {
                ParameterKind::Connection(key) => connection.push((key, value)),
                ParameterKind::Positional(parameter) | ParameterKind::Property(parameter) => {
                    own_arguments.push(Argument { name: self.0[index].info.name.clone(), parameter, value });
                }
            }
        }
        let function = function.to_owned();
        let plan_call: CallPlanner = Box::new(move |client, query_properties| {
            plan_call(&function, own_arguments, client, query_properties)
        });
        Ok(BoundTableFunction { connection, plan_call })
    }

    /// Returns the values of `arguments` by parameter index.
    fn match_arguments(
        &self,
        function: &str,
        arguments: Vec<(Option<String>, Expr)>,
    ) -> Result<BTreeMap<usize, Expr>> {
        let definitions = &self.0;
        let mut values_by_index = BTreeMap::new();
        let mut has_named_argument = false;
        for (position, (name, value)) in arguments.into_iter().enumerate() {
            let index = match (&name, definitions.get(position).map(|definition| &definition.kind)) {
                (Some(name), _) => find_parameter_index(definitions, name, function)?,
                _ if has_named_argument => {
                    return plan_err!("{function}: a positional argument cannot follow a named one");
                }
                (_, None) => return plan_err!("{function} takes at most {} arguments", definitions.len()),
                // A positional NULL is a placeholder for any property, so it does not bind this one.
                (_, Some(ParameterKind::Property(_))) if is_null(&value) => continue,
                (_, Some(ParameterKind::Property(_))) => {
                    return plan_err!(
                        "{function}: argument {} filters a property, so it must be named (`property => value`): \
                         CDF does not keep properties in a fixed order",
                        position + 1
                    );
                }
                _ => position,
            };
            has_named_argument |= name.is_some();
            if values_by_index.insert(index, value).is_some() {
                return plan_err!("{function}: the argument {} is given twice", definitions[index].info.name);
            }
        }
        Ok(values_by_index)
    }
}

fn is_null(value: &Expr) -> bool {
    as_cast(value)
        .map_or_else(|| as_literal(value).is_some_and(|value| value.is_null()), |(inner, _)| is_null(inner))
}

fn find_parameter_index<P>(
    definitions: &[ParameterDefinition<P>],
    name: &str,
    function: &str,
) -> Result<usize> {
    let names = || definitions.iter().map(|parameter| parameter.info.name.as_str());
    // Saved queries write `type_` and `class_` for properties named like Python keywords.
    for variant in [Some(name), name.strip_suffix('_')].into_iter().flatten() {
        if let Some(exact) = names().position(|candidate| candidate == variant) {
            return Ok(exact);
        }
        match names().positions(|candidate| candidate.eq_ignore_ascii_case(variant)).collect_vec().as_slice()
        {
            [] => {}
            [index] => return Ok(*index),
            matches => {
                let candidates = matches.iter().map(|index| &definitions[*index].info.name).join(" or ");
                return plan_err!("{function}: the argument {name} could be {candidates}; spell it exactly");
            }
        }
    }
    Err(plan_datafusion_err!("{function} has no parameter {name}{}", format_suggestion(name, names())))
}

/// Returns `; did you mean x?`, or an empty string if none of `names` is close to `unknown_name`.
pub(crate) fn format_suggestion<'a>(unknown_name: &str, names: impl Iterator<Item = &'a str>) -> String {
    cdfsql_common::find_closest_name(unknown_name, names)
        .map(|name| format!("; did you mean {name}?"))
        .unwrap_or_default()
}
