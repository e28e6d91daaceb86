//! The logical rules that run before lowering.

use std::sync::Arc;

use chrono::{DateTime, Utc};
use datafusion::common::Result;
use datafusion::common::alias::AliasGenerator;
use datafusion::common::config::ConfigOptions;
use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion::execution::{FunctionRegistry, SessionState, SessionStateBuilder};
use datafusion::functions_aggregate::first_last::first_value_udaf;
use datafusion::logical_expr::LogicalPlan;
use datafusion::optimizer::decorrelate_predicate_subquery::DecorrelatePredicateSubquery;
use datafusion::optimizer::eliminate_duplicated_expr::EliminateDuplicatedExpr;
use datafusion::optimizer::eliminate_filter::EliminateFilter;
use datafusion::optimizer::eliminate_group_by_constant::EliminateGroupByConstant;
use datafusion::optimizer::eliminate_limit::EliminateLimit;
use datafusion::optimizer::eliminate_outer_join::EliminateOuterJoin;
use datafusion::optimizer::optimize_projections::OptimizeProjections;
use datafusion::optimizer::optimize_unions::OptimizeUnions;
use datafusion::optimizer::propagate_empty_relation::PropagateEmptyRelation;
use datafusion::optimizer::push_down_limit::PushDownLimit;
use datafusion::optimizer::replace_distinct_aggregate::ReplaceDistinctWithAggregate;
use datafusion::optimizer::simplify_expressions::SimplifyExpressions;
use datafusion::optimizer::{OptimizerConfig, OptimizerRule};
use datafusion::physical_optimizer::optimizer::PhysicalOptimizer;
use datafusion::prelude::SessionConfig;

use crate::barrier_ranges::add_time_ranges;
use crate::cancellation::CheckCancellation;
use crate::constant_row::InlineConstantRow;
use crate::decorrelate::{ExtractJoinKeys, decorrelate_subqueries};
use crate::options::QueryProperties;
use crate::parameter_columns::uncast_parameter_equalities;
use crate::predicate_defaults::resolve_defaults;
use crate::security_barrier::PushDownSafeFilters;

/// A state for planning and running. It holds next to no functions, since plans carry their own.
pub fn create_session_state(mut config: SessionConfig, runtime: Arc<RuntimeEnv>) -> SessionState {
    let options = config.options_mut();
    // Operators choose their partition count at run time; see `execution::parallel`.
    options.execution.target_partitions = 1;
    // A count rebuilt from partial counts is typed as nullable, although it never is NULL.
    options.execution.skip_physical_aggregate_schema_check = true;
    // No source of ours takes a physical filter, and moving one copies a computed column to each of its uses.
    let mut physical_rules = PhysicalOptimizer::new().rules;
    physical_rules.retain(|rule| !rule.name().starts_with("FilterPushdown"));
    SessionStateBuilder::new()
        .with_physical_optimizer_rules(physical_rules)
        .with_config(config)
        .with_runtime_env(runtime)
        .with_optimizer_rules(
            build_logical_rules().into_iter().flat_map(|rule| [rule, Arc::new(CheckCancellation)]).collect(),
        )
        .with_aggregate_functions(vec![first_value_udaf()])
        .build()
}

/// DataFusion's rules, less those whose job is ours (join order, scalar and lateral subqueries) and those
/// that save CPU by splitting a node, which would hide the shapes that lowering offers to connectors.
fn build_logical_rules() -> Vec<Arc<dyn OptimizerRule + Send + Sync>> {
    vec![
        Arc::new(OptimizeUnions::new()),
        // Its filter can set a parameter, so the rules that move it into a scan must follow in the same pass.
        Arc::new(InlineConstantRow),
        Arc::new(SimplifyExpressions::new()),
        Arc::new(ReplaceDistinctWithAggregate::new()),
        Arc::new(DecorrelatePredicateSubquery::new()),
        Arc::new(ExtractJoinKeys),
        Arc::new(EliminateDuplicatedExpr::new()),
        Arc::new(EliminateFilter::new()),
        Arc::new(EliminateLimit::new()),
        Arc::new(PropagateEmptyRelation::new()),
        Arc::new(EliminateOuterJoin::new()),
        Arc::new(PushDownLimit::new()),
        Arc::new(PushDownSafeFilters),
        Arc::new(EliminateGroupByConstant::new()),
        Arc::new(OptimizeProjections::new()),
    ]
}

/// Decorrelates `plan` and applies the logical rules, which move filters and projections into its scans.
pub fn optimize_plan(
    plan: LogicalPlan,
    state: &SessionState,
    query_properties: &QueryProperties,
) -> Result<LogicalPlan> {
    let statement = StatementOptimizerConfig {
        state,
        now_ms: query_properties.now_ms,
        aliases: Arc::new(AliasGenerator::new()),
    };
    let plan = uncast_parameter_equalities(resolve_defaults(plan, &[])?)?;
    let plan = decorrelate_subqueries(plan, &statement)?;
    let plan = state.analyzer().execute_and_check(plan, state.config_options(), |_, _| {})?;
    let apply_rules = |plan| state.optimizer().optimize(plan, &statement, |_, _| {});
    let plan = add_time_ranges(apply_rules(plan)?, state)?;
    if plan.transformed { apply_rules(plan.data) } else { Ok(plan.data) }
}

/// The shared state with one statement's "now".
struct StatementOptimizerConfig<'a> {
    state: &'a SessionState,
    now_ms: i64,
    aliases: Arc<AliasGenerator>,
}

impl OptimizerConfig for StatementOptimizerConfig<'_> {
    fn query_execution_start_time(&self) -> Option<DateTime<Utc>> {
        DateTime::from_timestamp_millis(self.now_ms)
    }

    fn alias_generator(&self) -> &Arc<AliasGenerator> {
        &self.aliases
    }

    fn options(&self) -> Arc<ConfigOptions> {
        self.state.config_options().clone()
    }

    fn function_registry(&self) -> Option<&dyn FunctionRegistry> {
        Some(self.state)
    }
}
