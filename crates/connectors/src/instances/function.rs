//! Plans a view's `_udtf` function as the equivalent filters, limit and aggregate.

use std::sync::Arc;

use arrow::compute::CastOptions;
use arrow::datatypes::DataType;
use cdfsql_cdf::{CONNECTION_PARAMETERS, Client, FieldComponent, InstanceField, InstanceSource, parse_time};
use cdfsql_planner::QueryProperties;
use cdfsql_planner::connector::build_table_scan;
use cdfsql_planner::expressions::{
    add_filter, as_string, build_column, evaluate_constant, generate_unique_name, get_list_items, project_as,
};
use datafusion::common::{DFSchema, Result, ScalarValue, TableReference, plan_datafusion_err, plan_err};
use datafusion::functions_aggregate::expr_fn::{avg, count, max, min, sum};
use datafusion::functions_nested::expr_fn::{array_has, array_has_any, make_array};
use datafusion::logical_expr::{
    Expr, ExprSchemable, LogicalPlan, LogicalPlanBuilder, Operator, binary_expr, cast, lit,
};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value as Json;

use super::columns::{ViewTable, build_view_columns};
use super::relations::format_connection_hint;
use crate::arguments::{Argument, ParameterDefinition, Signature, format_suggestion};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum ViewParameter {
    /// Filters the column at this position.
    Property(usize),
    /// A connection property, which has nothing to filter.
    Connection,
    /// Filters a column that is not a property.
    Column(usize),
    Exists,
    NotExists,
    Bound(Operator),
    RowLimit,
    QueryMode,
    Aggregates,
    GroupBy,
}

const CONTROL_PARAMETERS: [(&str, ViewParameter); 12] = [
    ("instance_space", ViewParameter::Column(0)),
    ("external_id", ViewParameter::Column(1)),
    ("_exists", ViewParameter::Exists),
    ("_not_exists", ViewParameter::NotExists),
    ("_gt", ViewParameter::Bound(Operator::Gt)),
    ("_gte", ViewParameter::Bound(Operator::GtEq)),
    ("_lt", ViewParameter::Bound(Operator::Lt)),
    ("_lte", ViewParameter::Bound(Operator::LtEq)),
    ("_row_limit", ViewParameter::RowLimit),
    ("_query_mode", ViewParameter::QueryMode),
    ("_aggregates", ViewParameter::Aggregates),
    ("_group_by", ViewParameter::GroupBy),
];

pub(super) fn build_signature(source: &InstanceSource) -> Signature<ViewParameter> {
    let columns = build_view_columns(source, "UTC");
    let (properties, connections) =
        source.view.as_ref().map_or((0, &[][..]), |view| (view.properties.len(), &view.connections));
    let declare = |name: &str, data_type: &DataType, parameter| {
        let clashes = CONNECTION_PARAMETERS.contains(&name)
            || CONTROL_PARAMETERS.iter().any(|(control, _)| *control == name);
        let name = format!("{name}{}", if clashes { "_" } else { "" });
        match parameter {
            ViewParameter::Property(_) | ViewParameter::Connection => {
                ParameterDefinition::new_property(&name, data_type.clone(), parameter)
            }
            _ => ParameterDefinition::new(&name, data_type.clone(), parameter),
        }
    };
    let of_column = |index: usize, parameter| {
        declare(&columns[index].info.name, &columns[index].info.data_type, parameter)
    };
    let control = |(name, parameter)| {
        let data_type = if parameter == ViewParameter::RowLimit { DataType::Int64 } else { DataType::Utf8 };
        ParameterDefinition::new(name, data_type, parameter)
    };
    let own = (2..2 + properties)
        .map(|index| of_column(index, ViewParameter::Property(index)))
        .chain(
            connections
                .iter()
                .map(|connection| declare(&connection.name, &DataType::Utf8, ViewParameter::Connection)),
        )
        .chain(CONTROL_PARAMETERS.map(control));
    let instance_id_columns =
        (0..columns.len()).filter(|index| columns[*index].read.component == FieldComponent::InstanceId);
    Signature::new(own, instance_id_columns.map(|index| of_column(index, ViewParameter::Column(index))))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct MetricArgument {
    #[serde(rename = "fn")]
    function: String,
    property: String,
}

pub(crate) fn plan_call(
    function: &str,
    source: InstanceSource,
    arguments: Vec<Argument<ViewParameter>>,
    client: Client,
    query_properties: &QueryProperties,
) -> Result<LogicalPlan> {
    let table = Arc::new(ViewTable::new(source, client, query_properties));
    let scan = build_table_scan(TableReference::bare(function), table.clone())?;
    let call = ViewCall { table: &table, schema: scan.schema(), query_properties };
    let mut clauses = CallClauses::default();
    for argument in &arguments {
        call.apply_argument(argument, &mut clauses).map_err(|error| {
            plan_datafusion_err!("{function}: {}: {}", argument.name, get_error_message(&error))
        })?;
    }
    let rows = LogicalPlanBuilder::from(add_filter(scan.clone(), clauses.filters)?);
    match (clauses.aggregate_mode, clauses.metrics.is_empty()) {
        (true, true) => plan_err!(
            r#"{function}: aggregate mode needs _aggregates, such as '[{{"fn": "count", "property": "externalId"}}]'"#
        ),
        (true, false) => call
            .plan_aggregate(rows, &clauses.groups, &clauses.metrics)
            .map_err(|error| plan_datafusion_err!("{function}: {}", get_error_message(&error))),
        (false, true) if clauses.groups.is_empty() && clauses.limit.is_none() => rows.build(),
        (false, true) if clauses.groups.is_empty() => rows.limit(0, clauses.limit)?.build(),
        (false, _) => plan_err!("{function}: _aggregates and _group_by need _query_mode => 'aggregate'"),
    }
}

fn get_error_message(error: &datafusion::common::DataFusionError) -> String {
    error.message().into_owned()
}

#[derive(Default)]
struct CallClauses {
    filters: Vec<Expr>,
    limit: Option<usize>,
    aggregate_mode: bool,
    groups: Vec<usize>,
    metrics: Vec<(String, usize)>,
}

struct ViewCall<'a> {
    table: &'a ViewTable,
    schema: &'a DFSchema,
    query_properties: &'a QueryProperties,
}

impl ViewCall<'_> {
    fn apply_argument(&self, argument: &Argument<ViewParameter>, clauses: &mut CallClauses) -> Result<()> {
        let value = match (evaluate_constant(&argument.value, self.query_properties)?, argument.parameter) {
            (Some(value), _) if value.is_null() => return Ok(()),
            (Some(value), _) => value,
            (None, ViewParameter::Property(column) | ViewParameter::Column(column)) => {
                clauses.filters.push(self.build_lateral_filter(column, &argument.value)?);
                return Ok(());
            }
            (None, _) => {
                return plan_err!(
                    "it must be the same for every row; write the condition in a WHERE clause instead"
                );
            }
        };
        match argument.parameter {
            ViewParameter::Property(column) | ViewParameter::Column(column) => {
                clauses.filters.push(self.build_constant_filter(column, value)?)
            }
            ViewParameter::Connection => {
                return plan_err!(
                    "{}",
                    format_connection_hint(&self.table.source, &argument.name)
                        .unwrap_or_else(|| "a connection holds no value".into())
                );
            }
            ViewParameter::Exists => clauses.filters.extend(
                self.parse_column_names(&value)?.into_iter().map(|c| self.build_column_expr(c).is_not_null()),
            ),
            ViewParameter::NotExists => clauses.filters.extend(
                self.parse_column_names(&value)?.into_iter().map(|c| self.build_column_expr(c).is_null()),
            ),
            ViewParameter::Bound(op) => {
                let bounds: serde_json::Map<String, Json> =
                    parse_json_argument(&value, r#"a JSON object such as '{"speed": 10}'"#)?;
                for (name, bound) in bounds {
                    let column = self.find_column(&name)?;
                    if !bound.is_null() {
                        clauses.filters.push(binary_expr(
                            self.build_column_expr(column),
                            op,
                            self.coerce_literal(json_to_scalar(bound), self.get_item_type(column))?,
                        ));
                    }
                }
            }
            ViewParameter::RowLimit => match cast_strictly(&value, &DataType::Int64)? {
                ScalarValue::Int64(rows) => clauses.limit = rows.and_then(|rows| usize::try_from(rows).ok()),
                _ => return plan_err!("expected a whole number"),
            },
            ViewParameter::QueryMode => {
                match as_string(&value).map(|mode| mode.trim().to_lowercase()).as_deref() {
                    Some("list") => {}
                    Some("aggregate") => clauses.aggregate_mode = true,
                    _ => return plan_err!("expected 'list' or 'aggregate', found '{value}'"),
                }
            }
            ViewParameter::Aggregates => {
                let metrics: Vec<MetricArgument> = parse_json_argument(
                    &value,
                    r#"a JSON array such as '[{"fn": "count", "property": "externalId"}]'"#,
                )?;
                for metric in metrics {
                    clauses
                        .metrics
                        .push((metric.function.to_lowercase(), self.find_column(&metric.property)?));
                }
            }
            ViewParameter::GroupBy => clauses.groups = self.parse_column_names(&value)?,
        }
        Ok(())
    }

    fn build_column_expr(&self, index: usize) -> Expr {
        build_column(self.schema, index)
    }

    fn get_item_type(&self, column: usize) -> &DataType {
        match self.schema.field(column).data_type() {
            DataType::List(item) => item.data_type(),
            other => other,
        }
    }

    /// A list of relations is filtered through its list of external ids, not its JSON text.
    fn resolve_filter_column(&self, column: usize) -> usize {
        let described = &self.table.columns[column];
        described
            .ids_as_json
            .then(|| self.table.find_column_index(described.read.field, FieldComponent::ExternalId))
            .flatten()
            .unwrap_or(column)
    }

    fn is_list(&self, column: usize) -> bool {
        matches!(self.schema.field(column).data_type(), DataType::List(_))
    }

    fn build_constant_filter(&self, column: usize, value: ScalarValue) -> Result<Expr> {
        let column = self.resolve_filter_column(column);
        let in_json = |text: &str| {
            serde_json::from_str::<Vec<Json>>(text)
                .ok()
                .map(|items| items.into_iter().map(json_to_scalar).collect())
        };
        let values =
            get_list_items(&value).or_else(|| in_json(as_string(&value)?)).unwrap_or_else(|| vec![value]);
        let values = values
            .into_iter()
            .filter(|value| !value.is_null())
            .map(|value| self.coerce_literal(value, self.get_item_type(column)));
        let values: Vec<_> = values.collect::<Result<_>>()?;
        Ok(match self.is_list(column) {
            _ if values.is_empty() => lit(false),
            true => array_has_any(self.build_column_expr(column), make_array(values)),
            false => self.build_column_expr(column).in_list(values, false),
        })
    }

    /// The filter for an argument that changes with the row on the left of a LATERAL.
    fn build_lateral_filter(&self, column: usize, value: &Expr) -> Result<Expr> {
        let column = self.resolve_filter_column(column);
        let is_list = |value: &Expr| value.get_type(self.schema).is_ok_and(|data_type| data_type.is_list());
        let value = match value {
            Expr::ScalarFunction(call)
                if call.name().contains("to_json") && call.args.iter().all(is_list) =>
            {
                call.args.first().unwrap_or(value)
            }
            _ => value,
        };
        Ok(match (self.is_list(column), is_list(value)) {
            (true, true) => array_has_any(self.build_column_expr(column), value.clone()),
            (true, false) => array_has(self.build_column_expr(column), value.clone()),
            (false, true) => array_has(value.clone(), self.build_column_expr(column)),
            (false, false) => self.build_column_expr(column).eq(value.clone()),
        })
    }

    /// Casts `value` to `data_type`, except that a fraction is not rounded: `crew => 1.5` matches nothing.
    fn coerce_literal(&self, value: ScalarValue, data_type: &DataType) -> Result<Expr> {
        let value = match (data_type, as_string(&value)) {
            (DataType::Timestamp(_, zone), Some(text)) => {
                match parse_time(text, self.query_properties.now_ms, &self.query_properties.time_zone) {
                    Ok(ms) => ScalarValue::TimestampMicrosecond(ms.checked_mul(1_000), zone.clone()),
                    Err(error) => return plan_err!("{error}"),
                }
            }
            (DataType::Timestamp(..) | DataType::Date32, None) if value.data_type().is_numeric() => {
                return plan_err!("expected a time such as '2025-01-01T00:00:00Z', found {value}");
            }
            (DataType::Int64, None) if value.data_type().is_numeric() => value,
            (DataType::Date32, None) => value,
            _ => cast_strictly(&value, data_type)?,
        };
        Ok(lit(value))
    }

    /// Resolves a `name` from a JSON argument, where CDF's property names take precedence.
    fn find_column(&self, name: &str) -> Result<usize> {
        let columns = &self.table.columns;
        let is_property = |index: &usize| {
            self.table.source.get_property(columns[*index].read.field).is_some_and(|p| p.name == name)
        };
        (0..columns.len())
            .find(is_property)
            .or_else(|| {
                (name == "externalId")
                    .then(|| self.table.find_column_index(InstanceField::ExternalId, FieldComponent::Value))?
            })
            .or_else(|| columns.iter().position(|column| column.info.name == name))
            .or_else(|| {
                itertools::Itertools::exactly_one(
                    (0..columns.len()).filter(|i| columns[*i].info.name.eq_ignore_ascii_case(name)),
                )
                .ok()
            })
            .ok_or_else(|| {
                let hint = format_suggestion(name, columns.iter().map(|column| column.info.name.as_str()));
                plan_datafusion_err!("{} has no property {name}{hint}", self.table.get_name())
            })
    }

    fn parse_column_names(&self, value: &ScalarValue) -> Result<Vec<usize>> {
        let names: Vec<String> = match (get_list_items(value), as_string(value).map(str::trim)) {
            (Some(items), _) => items.iter().map(ToString::to_string).collect(),
            (_, Some(name)) if !name.starts_with('[') => vec![name.to_owned()],
            _ => parse_json_argument(value, r#"a JSON array of property names such as '["name"]'"#)?,
        };
        names.iter().map(|name| self.find_column(name)).collect()
    }

    /// One row for each group, in the columns of the view, with NULL in those that hold no key or metric.
    fn plan_aggregate(
        &self,
        rows: LogicalPlanBuilder,
        groups: &[usize],
        metrics: &[(String, usize)],
    ) -> Result<LogicalPlan> {
        let mut calls = Vec::new();
        for (function, index) in metrics {
            let (column, field) = (self.build_column_expr(*index), self.schema.field(*index));
            let call = match function.as_str() {
                "count" => count(column),
                "min" | "max" | "sum" | "avg" if !field.data_type().is_numeric() => {
                    return plan_err!(
                        "_aggregates: {function} needs a numeric property, unlike {}; use SQL's {function}() instead",
                        field.name()
                    );
                }
                "min" => min(column),
                "max" => max(column),
                "sum" => sum(column),
                "avg" => avg(column),
                _ => {
                    return plan_err!(
                        "_aggregates: unknown fn '{function}'; use count, min, max, sum or avg"
                    );
                }
            };
            calls.push(call.alias(generate_unique_name("metric")));
        }
        let output_columns: Vec<_> =
            groups.iter().chain(metrics.iter().map(|(_, column)| column)).copied().collect();
        if let Some(duplicate) = itertools::Itertools::duplicates(output_columns.iter()).next() {
            return plan_err!(
                "two results would share the column {}; use SQL's aggregates and GROUP BY on the view instead",
                self.schema.field(*duplicate).name()
            );
        }
        let grouped =
            rows.aggregate(groups.iter().map(|index| self.build_column_expr(*index)), calls)?.build()?;
        let outputs = self.schema.fields().iter().enumerate().map(|(index, field)| {
            let Some(position) = output_columns.iter().position(|column| *column == index) else {
                return ScalarValue::try_from(field.data_type()).map(lit);
            };
            let result = build_column(grouped.schema(), position);
            let is_count =
                position.checked_sub(groups.len()).is_some_and(|metric| metrics[metric].0 == "count");
            let takes_count = field.data_type().is_string() || field.data_type().is_numeric();
            Ok(if is_count && takes_count { cast(result, field.data_type().clone()) } else { result })
        });
        let outputs = outputs.collect::<Result<_>>()?;
        project_as(grouped, outputs, self.schema)
    }
}

fn parse_json_argument<T: DeserializeOwned>(value: &ScalarValue, expected: &str) -> Result<T> {
    let text = as_string(value).ok_or_else(|| plan_datafusion_err!("expected {expected}"))?;
    serde_json::from_str(text).map_err(|error| plan_datafusion_err!("expected {expected} ({error})"))
}

fn json_to_scalar(value: Json) -> ScalarValue {
    match value {
        Json::Null => ScalarValue::Null,
        Json::Bool(truth) => truth.into(),
        Json::Number(number) => number.as_i64().map_or_else(|| number.as_f64().into(), ScalarValue::from),
        Json::String(text) => text.into(),
        nested => nested.to_string().into(),
    }
}

fn cast_strictly(value: &ScalarValue, data_type: &DataType) -> Result<ScalarValue> {
    value
        .cast_to_with_options(data_type, &CastOptions { safe: false, ..CastOptions::default() })
        .map_err(|_| plan_datafusion_err!("'{value}' is not a value of type {data_type}"))
}
