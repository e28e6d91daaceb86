//! The arguments of `time_series_sql_udtf` that cover a query on datapoints.

use std::collections::BTreeSet;
use std::ops::ControlFlow;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Schema, TimeUnit};
use cdfsql_cdf::{END_TIMESTAMP_MS, MIN_TIMESTAMP_MS, parse_time};
use cdfsql_planner::expressions::as_comparison;
use cdfsql_planner::preimage::compute_preimage;
use chrono::{DateTime, Utc};
use datafusion::common::DFSchema;
use datafusion::sql::sqlparser::ast::{Expr, Select, Value, visit_expressions, visit_expressions_mut};

use super::plan_filters::{contains_expression, get_time_zone, plan_filters, split_condition};
use crate::parameterize::comparison::{get_column_name, parse_function_call};
use crate::parameterize::unparse::{build_verbatim_expr, format_sql};
use crate::{Engine, Identity, Result, Session};

const TABLE_NAME: &str = "datapoints";

/// The hint arguments of `time_series_sql_udtf`. The range is half-open.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct TimeSeriesHints {
    pub start: Option<String>,
    pub end: Option<String>,
    pub aggregate: Option<String>,
    pub granularity: Option<String>,
}

/// An instant in epoch milliseconds, and the hint that denotes it.
type TimeBound = (i64, String);

/// Returns the hints of `sql`. Its table need not exist: only the `timestamp` and `value` columns matter.
pub async fn extract_time_series_hints(engine: &Engine, sql: &str) -> Result<TimeSeriesHints> {
    let session = engine.create_session(Identity::Administrator)?;
    let statement = session.parse_statement(sql)?;
    let Some(select) = statement.as_query().and_then(|query| query.body.as_select()) else {
        return Ok(TimeSeriesHints::default());
    };
    let timestamp = DataType::Timestamp(TimeUnit::Microsecond, Some(get_time_zone(&session).into()));
    let schema = Arc::new(Schema::new(vec![Field::new("timestamp", timestamp, true)]));
    session.register_table(TABLE_NAME, schema.clone(), Vec::new())?;
    let schema = DFSchema::try_from(schema)?;
    let (mut starts, mut ends) = (Vec::new(), Vec::new());
    for conjunct in select.selection.iter().flat_map(split_condition) {
        for [start, end] in plan_time_ranges(&session, &schema, conjunct.clone()).await {
            starts.extend(start);
            ends.extend(end);
        }
    }
    Ok(TimeSeriesHints {
        start: starts.into_iter().max().map(|(_, hint)| hint),
        end: ends.into_iter().min().map(|(_, hint)| hint),
        aggregate: find_unique(select, extract_aggregate),
        granularity: find_unique(select, extract_granularity),
    })
}

/// Returns the ranges of `timestamp` that the planner derives from `conjunct`; none if it uses another column.
///
/// A bound that equals a literal keeps that literal's text. Any other is in epoch milliseconds, and is omitted
/// if it depends on the current time.
async fn plan_time_ranges(
    session: &Session,
    schema: &DFSchema,
    mut conjunct: Expr,
) -> Vec<[Option<TimeBound>; 2]> {
    let (time_zone, now_ms) = (get_time_zone(session), Utc::now().timestamp_millis());
    let mut literals = Vec::<TimeBound>::new();
    let mut is_relative = contains_expression(&conjunct, |expr| {
        matches!(expr, Expr::Function(_))
            && !contains_expression(expr, |node| get_column_name(node).is_some())
    });
    let _ = visit_expressions_mut(&mut conjunct, |expr| {
        if let Expr::CompoundIdentifier(parts) = expr
            && let Some(column) = parts.pop()
        {
            *expr = Expr::Identifier(column);
        } else if let Some(text) = as_string_literal(expr)
            && let Ok(time_ms) = parse_time(&text, now_ms, &time_zone)
        {
            if parse_time(&text, now_ms + 1, &time_zone).ok() != Some(time_ms)
                && let Some(time) = DateTime::from_timestamp_millis(time_ms)
            {
                is_relative = true;
                *expr = build_verbatim_expr(format!("TIMESTAMP '{}'", time.to_rfc3339()));
            }
            literals.push((time_ms, text));
        }
        ControlFlow::<()>::Continue(())
    });
    let to_bound = |time_ms: i128| {
        let time_ms =
            i64::try_from(time_ms).ok().filter(|time| (MIN_TIMESTAMP_MS..END_TIMESTAMP_MS).contains(time))?;
        let literal = literals.iter().find(|(literal_ms, _)| *literal_ms == time_ms).cloned();
        literal.or_else(|| (!is_relative).then(|| (time_ms, time_ms.to_string())))
    };
    let sql = format!("SELECT * FROM {TABLE_NAME} WHERE {}", format_sql(conjunct, session.dialect()));
    let filters = plan_filters(session, &sql).await.unwrap_or_default();
    let state = session.engine().get_session_state(&time_zone);
    let ranges = filters.iter().filter_map(|filter| {
        let (subject, operator, value) = as_comparison(filter)?;
        let (_, interval) = compute_preimage(subject, operator, value, schema, &state)?;
        Some([to_bound(interval.start), to_bound(interval.end)])
    });
    ranges.collect()
}

/// Returns the value that `extract` finds in `select`, or `None` if it finds several distinct values.
fn find_unique(select: &Select, extract: fn(&Expr) -> Option<String>) -> Option<String> {
    let mut values = BTreeSet::new();
    let _ = visit_expressions(select, |expr| {
        values.extend(extract(expr));
        ControlFlow::<()>::Continue(())
    });
    values.pop_first().filter(|_| values.is_empty())
}

/// This cannot come from the plan: for `avg`, `cognite-databricks` requests CDF's time-weighted `average`.
fn extract_aggregate(expr: &Expr) -> Option<String> {
    let (name, arguments) = parse_function_call(expr)?;
    match (name.as_str(), &arguments[..]) {
        ("avg", [value]) if is_column(value, "value") => Some("average".to_owned()),
        ("sum" | "min" | "max" | "count", [value]) if is_column(value, "value") => Some(name),
        _ => None,
    }
}

fn extract_granularity(expr: &Expr) -> Option<String> {
    let (name, arguments) = parse_function_call(expr)?;
    let ("date_trunc", [unit, time]) = (name.as_str(), &arguments[..]) else { return None };
    let unit = as_string_literal(unit).filter(|_| is_column(time, "timestamp"))?.to_lowercase();
    let granularities = [("second", "1s"), ("minute", "1m"), ("hour", "1h"), ("day", "1d"), ("month", "1mo")];
    granularities.into_iter().find(|(name, _)| *name == unit).map(|(_, granularity)| granularity.to_owned())
}

fn is_column(expr: &Expr, name: &str) -> bool {
    get_column_name(expr).is_some_and(|column| column.eq_ignore_ascii_case(name))
}

fn as_string_literal(expr: &Expr) -> Option<String> {
    let value: &Value = match expr {
        Expr::Value(value) => &value.value,
        Expr::TypedString(typed) => &typed.value.value,
        _ => return None,
    };
    value.clone().into_string()
}
