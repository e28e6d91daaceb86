//! Binds the arguments of a stored function. They are substituted as expressions, never as SQL text.

use arrow::compute::CastOptions;
use arrow::datatypes::DataType;
use cdfsql_common::equals_ignore_case;
use cdfsql_dialect::{PlanOptions, RelationProvider, TableFunctionArgument, format_type_name};
use cdfsql_planner::{QueryProperties, evaluate_constant};
use datafusion::common::tree_node::TreeNode;
use datafusion::common::{Column, DFSchema};
use datafusion::logical_expr::{
    Expr, ExprSchemable, LogicalPlan, LogicalPlanBuilder, Projection, cast, lit, out_ref_col,
};
use datafusion::scalar::ScalarValue;
use datafusion::sql::sqlparser::ast::{SelectItem, SetExpr};
use itertools::Itertools;

use super::types::{get_element_type, is_assignable, with_time_zone};
use crate::resolved_definition::{ResolvedDefinition, ResolvedParameter};
use crate::syntax::ParsedQuery;
use crate::{Error, ErrorKind, Result};

pub(super) struct ArgumentBinder<'a> {
    /// Resolves the functions in default values.
    pub provider: &'a dyn RelationProvider,
    /// Those of the calling query.
    pub query_properties: &'a QueryProperties,
}

impl ArgumentBinder<'_> {
    /// Returns a value for each parameter, coerced to its declared type.
    pub fn bind_arguments(
        &self,
        function: &str,
        resolved: &ResolvedDefinition,
        arguments: Vec<TableFunctionArgument>,
    ) -> Result<Vec<Expr>> {
        let declared = &resolved.parameters;
        let mut provided = vec![None; declared.len()];
        let mut has_named = false;
        for (position, TableFunctionArgument { name, value }) in arguments.into_iter().enumerate() {
            if cdfsql_dialect::as_secret(&value).is_some() {
                return Err(build_misplaced_secret_error(function));
            }
            has_named |= name.is_some();
            let index = match &name {
                Some(name) => declared
                    .iter()
                    .position(|parameter| equals_ignore_case(&parameter.name, name))
                    .ok_or_else(|| {
                        let parameter_names = declared.iter().map(|parameter| &parameter.name);
                        let closest = Error::from_unknown_name(
                            ErrorKind::InvalidArgument,
                            "parameter",
                            name,
                            parameter_names,
                        );
                        let hint = closest
                            .hint()
                            .map_or_else(|| format_signature(function, declared), str::to_owned);
                        build_argument_error(format!("{function} has no parameter {name}")).with_hint(hint)
                    })?,
                None if has_named => {
                    return Err(build_argument_error(format!(
                        "{function}: a positional argument cannot follow a named one"
                    )));
                }
                None if position < declared.len() => position,
                None => {
                    let message = format!("{function} takes at most {} arguments", declared.len());
                    return Err(build_argument_error(message).with_hint(format_signature(function, declared)));
                }
            };
            if provided[index].replace(value).is_some() {
                return Err(build_argument_error(format!(
                    "{function}: the argument {} is given twice",
                    declared[index].name
                )));
            }
        }
        let value = |(parameter, provided): (&ResolvedParameter, Option<Expr>)| {
            let value = match provided {
                Some(value) => self.coerce_argument(value, parameter, resolved),
                None if parameter.default.is_some() => self.plan_default_value(parameter, resolved),
                None => {
                    let message = format!("{function} needs the argument {}", parameter.name);
                    return Err(build_argument_error(message).with_hint(format_signature(function, declared)));
                }
            };
            value.map_err(|error| error.with_context(function))
        };
        declared.iter().zip(provided).map(value).collect()
    }

    pub fn plan_default_value(
        &self,
        parameter: &ResolvedParameter,
        resolved: &ResolvedDefinition,
    ) -> Result<Expr> {
        let text = format!("SELECT {}\n", parameter.default.as_deref().unwrap_or("NULL"));
        let body = ParsedQuery::parse(&text, resolved.dialect)?;
        let is_constant = cdfsql_dialect::collect_references(&body.query).is_empty();
        if let SetExpr::Select(select) = body.query.body.as_ref()
            && let [SelectItem::UnnamedExpr(default)] = &select.projection[..]
            && is_constant
        {
            let options = PlanOptions::new(resolved.dialect, &resolved.time_zone);
            return self.coerce_argument(
                cdfsql_dialect::plan_constant(default, &options, self.provider)?,
                parameter,
                resolved,
            );
        }
        Err(build_argument_error(format!("the default of {} must be a constant", parameter.name)))
    }

    fn coerce_argument(
        &self,
        value: Expr,
        parameter: &ResolvedParameter,
        resolved: &ResolvedDefinition,
    ) -> Result<Expr> {
        let body_type = resolved.parse_data_type(&parameter.sql_type, &resolved.time_zone)?;
        if let Expr::Placeholder(mut unbound) = value {
            unbound.field = Some(arrow::datatypes::Field::new("", body_type, true).into());
            return Ok(Expr::Placeholder(unbound));
        }
        let build_type_error = |actual_type: String| {
            build_argument_error(format!(
                "the argument {} takes {}, not {actual_type}",
                parameter.name, parameter.sql_type
            ))
        };
        let is_unbound = value.exists(|node| Ok(matches!(node, Expr::Placeholder(_))))?;
        let constant_value =
            if is_unbound { None } else { evaluate_constant(&value, self.query_properties)? };
        let actual_type = constant_value.as_ref().map_or_else(
            || value.get_type(&DFSchema::empty()),
            |constant_value| Ok(constant_value.data_type()),
        )?;
        if !is_assignable(&actual_type, &body_type) {
            return Err(build_type_error(format_type_name(&actual_type, resolved.dialect)));
        }
        // A timestamp without an offset is in the caller's time zone.
        let caller_type = with_time_zone(&body_type, &self.query_properties.time_zone);
        let Some(constant_value) = constant_value else {
            let typed = [caller_type, body_type]
                .into_iter()
                .dedup()
                .skip_while(|data_type| *data_type == actual_type);
            return Ok(typed.fold(value, cast));
        };
        let strict_options = CastOptions { safe: false, ..CastOptions::default() };
        let convert =
            |value: &ScalarValue, to: &DataType| value.cast_to_with_options(to, &strict_options).ok();
        let converted = convert(&constant_value, &caller_type).and_then(|value| convert(&value, &body_type));
        // Rounding 1.5 to an integer would silently change the query.
        let is_rounded = |value: &ScalarValue| {
            get_element_type(&body_type).is_integer()
                && get_element_type(&actual_type).is_numeric()
                && convert(value, &actual_type).as_ref() != Some(&constant_value)
        };
        converted
            .filter(|value| !is_rounded(value))
            .map(lit)
            .ok_or_else(|| build_type_error(format!("'{constant_value}'")))
    }
}

/// Moves computed arguments into a one-row relation that the body is joined to laterally. Inside the
/// body, an argument crafted to fail would fail only if a hidden row reached it, and so reveal that row.
pub(super) fn extract_computed_arguments(
    values: &mut [Expr],
    call_number: usize,
) -> Result<Option<LogicalPlan>> {
    let mut computed = Vec::new();
    for value in values {
        if !matches!(value, Expr::Literal(..) | Expr::OuterReferenceColumn(..) | Expr::Placeholder(_)) {
            let name = format!("argument {} of call {call_number}", computed.len() + 1);
            let reference = out_ref_col(value.get_type(&DFSchema::empty())?, Column::new_unqualified(&name));
            computed.push(std::mem::replace(value, reference).alias(name));
        }
    }
    if computed.is_empty() {
        return Ok(None);
    }
    let one_row = LogicalPlanBuilder::empty(true).build()?;
    Ok(Some(LogicalPlan::Projection(Projection::try_new(computed, one_row.into())?)))
}

fn format_signature(function: &str, parameters: &[ResolvedParameter]) -> String {
    let mut parameters =
        parameters.iter().map(|parameter| format!("{} {}", parameter.name, parameter.sql_type));
    format!("it is {function}({})", parameters.join(", "))
}

fn build_argument_error(message: String) -> Error {
    Error::new(ErrorKind::InvalidArgument, message)
}

pub(super) fn build_misplaced_secret_error(function: &str) -> Error {
    Error::new(ErrorKind::Invalid, format!("{function}: SECRET() is valid only as a connection argument"))
        .with_hint("those are client_id, client_secret, tenant_id, cdf_cluster, project and base_url of a _udtf function")
}
