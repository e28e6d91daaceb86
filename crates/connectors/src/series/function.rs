//! The time series functions, as scans of their tables.
//!
//! A constant argument is fixed in the scan. One that changes with the row on the left of a LATERAL becomes a
//! parameter column and an equality on it, which then turns into a join like any other.

use std::sync::Arc;

use arrow::datatypes::DataType;
use cdfsql_cdf::Client;
use cdfsql_planner::QueryProperties;
use cdfsql_planner::connector::{RemoteTable, build_table_scan};
use cdfsql_planner::expressions::{
    add_filter, as_string, build_column, evaluate_constant, generate_unique_name,
};
use datafusion::common::{DFSchema, Result, TableReference, plan_err};
use datafusion::functions::core::expr_fn::coalesce;
use datafusion::functions_nested::expr_fn::array_to_string;
use datafusion::logical_expr::{
    Expr, ExprSchemable, LogicalPlan, LogicalPlanBuilder, Operator, binary_expr, cast, lit,
};

use super::read_options::ID_SEPARATOR;
use super::tables::{Arguments, ColumnKind, Parameter, SeriesColumn, SeriesSource, SeriesTable};
use crate::arguments::{Argument, ParameterDefinition, Signature};

pub(super) fn build_signature(table: SeriesTable) -> Signature<Parameter> {
    build_signature_from(table.list_leading_parameters())
}

/// Builds the signature that has `leading_parameters`, the connection's and the options.
pub(super) fn build_signature_from(leading_parameters: &[(&str, Parameter)]) -> Signature<Parameter> {
    let declare = |(name, parameter): &(&str, Parameter)| {
        let data_type = if parameter.is_flag() { DataType::Boolean } else { DataType::Utf8 };
        ParameterDefinition::new(name, data_type, *parameter)
    };
    Signature::new(leading_parameters.iter().map(declare), SeriesTable::OPTIONS.iter().map(declare))
}

/// `to_table` converts the source that has the arguments into the table to scan.
pub(crate) fn plan_call(
    function: &str,
    table: SeriesTable,
    arguments: Vec<Argument<Parameter>>,
    client: Client,
    query_properties: &QueryProperties,
    to_table: impl FnOnce(SeriesSource) -> Result<Arc<dyn RemoteTable>>,
) -> Result<LogicalPlan> {
    let names_series = |parameter| Parameter::SERIES.contains(&parameter);
    if !arguments.iter().any(|argument| names_series(argument.parameter)) {
        return plan_err!("{function} needs {} => 'space:external_id'", table.list_leading_parameters()[0].0);
    }
    let has_default_range = !matches!(table, SeriesTable::Analysis(_));
    let start = (has_default_range && table != SeriesTable::Latest).then_some((Parameter::Start, "2w-ago"));
    let fixed: Arguments = start
        .into_iter()
        .chain(has_default_range.then_some((Parameter::End, "now")))
        .map(|(key, text)| (key, text.to_owned()))
        .collect();
    let mut source = SeriesSource {
        columns: table.list_result_columns(),
        fixed,
        is_call: true,
        ..SeriesSource::from_table(table, client, query_properties)
    };
    let results = source.columns.len();
    let mut per_row = Vec::new();
    let mut omitted_bounds = vec![Parameter::Start, Parameter::End];
    for Argument { parameter, value, .. } in arguments {
        let text = cast_to_string(value)?;
        match evaluate_constant(&text, query_properties)? {
            Some(value) => {
                // NULL names no series. Left unset, it would name them all, even in a function meant to show one.
                let no_series = names_series(parameter).then_some(ID_SEPARATOR);
                let given =
                    as_string(&value).filter(|text| names_series(parameter) || !text.trim().is_empty());
                let given = given.or(no_series);
                omitted_bounds.retain(|bound| *bound != parameter || given.is_none());
                source.fixed.extend(given.map(|text| (parameter, text.to_owned())));
            }
            None => {
                omitted_bounds.retain(|bound| *bound != parameter);
                let name = generate_unique_name(source.get_parameter_name(parameter));
                source.columns.push(SeriesColumn { name, kind: ColumnKind::Parameter(parameter) });
                per_row.push(match parameter {
                    _ if names_series(parameter) => text,
                    _ if parameter.is_flag() => coalesce(vec![cast(text, DataType::Boolean), lit(false)]),
                    _ => coalesce(vec![text, lit("")]),
                });
            }
        }
    }
    if start.is_some() && omitted_bounds.contains(&Parameter::Start) {
        source.pending_defaults.range_parameters = omitted_bounds;
    }
    source.parse_read_options(&Arguments::new())?;
    source.parse_series_ids(&Arguments::new())?;

    let scan = build_table_scan(TableReference::bare(function), to_table(source)?)?;
    let equalities = per_row
        .into_iter()
        .enumerate()
        .map(|(index, value)| build_column(scan.schema(), results + index).eq(value));
    let equalities = equalities.collect();
    LogicalPlanBuilder::from(add_filter(scan, equalities)?).select(0..results)?.build()
}

/// Times, dates, numbers and flags all have a text form that the scan reads back without loss.
fn cast_to_string(value: Expr) -> Result<Expr> {
    Ok(match value.get_type(&DFSchema::empty())? {
        list if list.is_list() => {
            binary_expr(lit(ID_SEPARATOR), Operator::StringConcat, array_to_string(value, lit(ID_SEPARATOR)))
        }
        DataType::Utf8 => value,
        _ => cast(value, DataType::Utf8),
    })
}
