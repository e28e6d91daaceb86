//! Queries, and `EXPLAIN`.

use std::sync::atomic::Ordering;

use arrow::datatypes::DataType;
use cdfsql_cache::StatementCache;
use cdfsql_connectors::ConnectorState;
use cdfsql_dialect::{Dialect, Parameter, PlannedQuery};
use cdfsql_planner::explain::ExplainedPlan;
use cdfsql_planner::{PlannerOptions, PreparedPlan, Split};

use crate::column_metadata::ResultColumns;
use crate::plan::{get_result_columns, get_result_schema, plan_query};
use crate::privilege_check::{AccessMonitor, run_until_revoked};
use crate::statement_context::StatementContext;
use crate::syntax::ParsedQuery;
use crate::{Error, ErrorKind, Parameters, QuerySplit, Result, ResultStream, StatementDescription};

/// PostgreSQL's protocol counts parameters in 16 bits.
const MAX_PARAMETER_COUNT: usize = u16::MAX as usize;

pub(crate) async fn execute_query(
    context: &StatementContext,
    body: &ParsedQuery,
    parameters: &Parameters,
    split: Option<Split>,
) -> Result<ResultStream> {
    let state = create_connector_state(context, split.as_ref());
    let ConnectorState { metrics, cache } = state.clone();
    let (prepared, columns) = prepare_query(context, body, parameters, split, state).await?;
    // The check of a copy also shows whether its view has changed, in time to plan with the new columns.
    if let Some(cache) = cache
        && cache.find_outdated_view().await
        && context.guard.used_cached_models.load(Ordering::Relaxed)
        && !context.requires_model_reload
    {
        return Err(Error::new(ErrorKind::UnknownColumn, "a view has changed since it was loaded"));
    }
    Ok(ResultStream::from_execution(context, prepared.execute_stream(), columns, metrics))
}

pub(crate) async fn plan_splits(
    context: &StatementContext,
    body: &ParsedQuery,
    parameters: &Parameters,
    split_count: usize,
) -> Result<Vec<QuerySplit>> {
    let (prepared, _) =
        prepare_query(context, body, parameters, None, create_connector_state(context, None)).await?;
    Ok(prepared
        .plan_splits(split_count)
        .await?
        .into_iter()
        .map(|split| QuerySplit { now_ms: context.now_ms, part: split })
        .collect())
}

pub(super) async fn explain_query(
    context: &StatementContext,
    body: &ParsedQuery,
    parameters: &Parameters,
    analyze: bool,
) -> Result<ResultStream> {
    let state = create_connector_state(context, None);
    let metrics = state.metrics.clone();
    let (prepared, _) = prepare_query(context, body, parameters, None, state).await?;
    let plan = match analyze {
        true => {
            run_until_revoked(AccessMonitor::from_context(context), async {
                Ok(prepared.analyze_plan().await?)
            })
            .await?
        }
        false => prepared.explain_plan(),
    };
    Ok(build_plan_result(context, plan)?.with_metrics(metrics).with_notices(context.notices.clone()))
}

pub(super) fn build_plan_result(context: &StatementContext, plan: ExplainedPlan) -> Result<ResultStream> {
    let name = match context.settings.dialect {
        Dialect::Databricks => "plan",
        Dialect::Postgres => "QUERY PLAN",
    };
    let rows = ResultStream::from_string_rows([name], plan.format_lines().map(|line| [Some(line)]))?;
    Ok(rows.with_plan(plan))
}

/// Plans a query, and fails if a parameter has no value.
pub(crate) async fn plan_bound_query(
    context: &StatementContext,
    body: &ParsedQuery,
    parameters: &Parameters,
) -> Result<PlannedQuery> {
    let query = plan_query(context, body, parameters.to_bound_parameters()).await?.query;
    match query.parameters.first() {
        Some((name, _)) => Err(Error::new(ErrorKind::Invalid, format!("the parameter {name} has no value"))),
        None => Ok(query),
    }
}

fn create_connector_state(context: &StatementContext, split: Option<&Split>) -> ConnectorState {
    let can_use_cache = match split {
        None => true,
        // A worker of a distributed query has little memory, so it retains rows only where that saves requests.
        Some(Split::Whole) => !context.settings.max_staleness.is_zero(),
        Some(Split::Partial(_)) => false,
    };
    let create_cache = || StatementCache::new(context.engine.view_cache().clone());
    ConnectorState {
        metrics: context.create_read_metrics(),
        cache: (context.settings.cache && can_use_cache).then(create_cache),
    }
}

async fn prepare_query(
    context: &StatementContext,
    body: &ParsedQuery,
    parameters: &Parameters,
    split: Option<Split>,
    connector_state: ConnectorState,
) -> Result<(PreparedPlan, ResultColumns)> {
    let query = plan_bound_query(context, body, parameters).await?;
    let columns = get_result_columns(context, &query);
    let settings = &context.settings;
    let options = PlannerOptions {
        pushdown: settings.pushdown,
        aggregate_pushdown: settings.aggregate_pushdown,
        notices: context.notices.clone(),
        split,
    };
    cdfsql_connectors::report_mismatched_id_joins(&query.plan)?;
    let state = context.engine.create_statement_state(&settings.time_zone);
    Ok((
        cdfsql_planner::prepare_plan(
            query.plan,
            &state,
            &context.get_query_properties(),
            &options,
            connector_state,
        )
        .await?,
        columns,
    ))
}

pub(super) async fn describe_query(
    context: &StatementContext,
    body: &ParsedQuery,
    types: &[Option<DataType>],
) -> Result<StatementDescription> {
    let unbound = |types: &[Option<DataType>]| cdfsql_dialect::Parameters {
        positional: types.iter().cloned().map(Parameter::Unbound).collect(),
        ..Default::default()
    };
    let mut query = plan_query(context, body, unbound(types)).await?.query;
    let mut parameters = types.to_vec();
    for (name, inferred) in &query.parameters {
        let Some(number @ 1..=MAX_PARAMETER_COUNT) =
            name.strip_prefix('$').and_then(|number| number.parse().ok())
        else {
            continue;
        };
        parameters.resize(parameters.len().max(number), None);
        let data_type =
            parameters[number - 1].take().or_else(|| inferred.clone().filter(|inferred| !inferred.is_null()));
        parameters[number - 1] = Some(data_type.unwrap_or(DataType::Utf8));
    }
    if query.parameters.iter().any(|(_, inferred)| inferred.as_ref().is_none_or(DataType::is_null)) {
        query = plan_query(context, body, unbound(&parameters)).await?.query;
    }
    Ok(StatementDescription {
        parameters: parameters.into_iter().map(|data_type| data_type.unwrap_or(DataType::Utf8)).collect(),
        columns: Some(get_result_schema(context, query)?),
    })
}
