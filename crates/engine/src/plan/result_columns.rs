//! The result columns of a planned query.

use std::sync::Arc;

use cdfsql_dialect::{PlannedQuery, format_type_name};
use datafusion::common::Column;
use datafusion::logical_expr::{Expr, LogicalPlan, Projection, cast};
use itertools::Itertools;

use super::types::{is_assignable, with_time_zone};
use crate::column_metadata::ResultColumns;
use crate::resolved_definition::{ResolvedColumn, ResolvedDefinition};
use crate::statement_context::StatementContext;
use crate::{Error, ErrorKind, Result};

pub(crate) fn get_result_columns(context: &StatementContext, query: &PlannedQuery) -> ResultColumns {
    ResultColumns {
        names: query.column_names.clone(),
        metadata: context.relation_columns.trace_metadata(&query.plan),
    }
}

/// Returns the result schema after type coercion.
pub(crate) fn get_result_schema(
    context: &StatementContext,
    query: PlannedQuery,
) -> Result<Arc<arrow::datatypes::Schema>> {
    let columns = get_result_columns(context, &query);
    let state = context.engine.get_session_state(&context.settings.time_zone);
    // `Analyzer::execute_and_check` rejects subqueries that only our planner can decorrelate.
    let mut rules = state.analyzer().rules.iter();
    let plan = rules.try_fold(query.plan, |plan, rule| rule.analyze(plan, state.config_options()))?;
    Ok(columns.build_schema(plan.schema().as_arrow()))
}

/// Projects the columns resolved at creation time, with timestamps converted to `time_zone`.
pub(crate) fn project_result_columns(
    query: PlannedQuery,
    resolved: &ResolvedDefinition,
    time_zone: &str,
) -> Result<LogicalPlan> {
    let is_unchanged = query.column_names.iter().eq(resolved.columns.iter().map(|column| &column.source));
    let column = |(position, column): (usize, &ResolvedColumn)| {
        let index_by_name =
            query.column_names.iter().positions(|name| *name == column.source).exactly_one().ok();
        let index = if is_unchanged { Some(position) } else { index_by_name }.ok_or_else(|| {
            Error::new(
                ErrorKind::UnknownColumn,
                format!("its query no longer has the column {}", column.source),
            )
            .with_hint("create it again")
        })?;
        let (qualifier, field) = query.plan.schema().qualified_field(index);
        let (mut value, mut data_type) =
            (Expr::Column(Column::from((qualifier, field))), field.data_type().clone());
        if resolved.casts_columns {
            let declared = resolved.parse_data_type(&column.sql_type, &resolved.time_zone)?;
            if !is_assignable(&data_type, &declared) {
                let actual_type = format_type_name(&data_type, resolved.dialect);
                let message = format!(
                    "the column {} is declared {}, but is {actual_type}",
                    column.name, column.sql_type
                );
                return Err(Error::new(ErrorKind::Invalid, message));
            }
            value = cdfsql_dialect::cast_expr(
                value,
                &data_type,
                &declared,
                resolved.dialect,
                &resolved.time_zone,
            )?;
            data_type = declared;
        }
        let result_type = with_time_zone(&data_type, time_zone);
        Ok(if result_type == data_type { value } else { cast(value, result_type) }.alias(&column.name))
    };
    let columns = resolved.columns.iter().enumerate().map(column).collect::<Result<_>>()?;
    Ok(LogicalPlan::Projection(Projection::try_new(columns, query.plan.into())?))
}
