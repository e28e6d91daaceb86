//! Lowering: one pass over the optimized plan that replaces remote scans and joins with our operators.

use std::cell::RefCell;
use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::datasource::cte_worktable::CteWorkTable;
use datafusion::datasource::source_as_provider;
use datafusion::logical_expr::{FetchType, LogicalPlan, RecursiveQuery, SkipType, TableScan};

use crate::connector::{LookupSupport, PlanningContext, Pushdown, RemoteScan, ScanRequest, get_remote_table};
use crate::cte_marker::{LoweredCte, get_cte_id};
use crate::dynamic_filter::{
    DynamicFilter, ScanDynamicFilter, collect_scans_with_filters, push_down_filters, resolve_scan_filters,
};
use crate::execution::{RuntimeInputId, build_operator_plan};
use crate::explain::annotate_plan;
use crate::join::{RowCountEstimates, lower_join};
use crate::pushdown::{apply_pushdown_rules, push_aggregate, push_top_k};
use crate::recursive::RecursiveCteExec;
use crate::remote_scan::build_scan_plan;
use crate::runtime_input::{OuterValues, RuntimeInputExec};
use crate::scan_filters::normalize_scan_filters;
use crate::security_barrier::{as_security_barrier, mask_plan};
use crate::table::downcast_source;
use crate::window::lower_window;

pub(crate) struct Lowering<'a> {
    pub(crate) context: PlanningContext<'a>,
    pub(crate) row_counts: RowCountEstimates,
    /// The reason for each full scan in the plan.
    pub(crate) full_scan_reasons: RefCell<Vec<String>>,
    pub(crate) lowered_ctes: RefCell<Vec<LoweredCte>>,
    /// The recursive queries being lowered, innermost last.
    recursive_ctes: RefCell<Vec<(String, RuntimeInputId)>>,
}

/// What the parent nodes require of a plan.
#[derive(Clone, Default)]
pub(crate) struct InputRequirements {
    /// Only rows that match these will be kept.
    pub(crate) keys: Vec<DynamicFilter>,
    /// Estimated row count that the parent consumes. Sets the page size; never truncates the result.
    pub(crate) limit_hint: Option<usize>,
    /// The rows determine which other rows are read, so an eventually consistent index must not be used.
    pub(crate) requires_consistent_read: bool,
}

impl<'a> Lowering<'a> {
    pub(crate) fn new(context: PlanningContext<'a>, row_counts: RowCountEstimates) -> Self {
        Self {
            context,
            row_counts,
            full_scan_reasons: RefCell::default(),
            lowered_ctes: RefCell::default(),
            recursive_ctes: RefCell::default(),
        }
    }

    /// Returns the connector's plan for `scan`, or `None` if its table is not remote.
    pub(crate) fn plan_remote_scan(
        &self,
        scan: &TableScan,
        dynamic_filters: &[ScanDynamicFilter],
        limit_hint: Option<usize>,
    ) -> Result<Option<Arc<dyn RemoteScan>>> {
        let request = ScanRequest { scan, dynamic_filters, limit_hint, context: self.context };
        get_remote_table(scan).map(|table| table.plan_scan(&request)).transpose()
    }

    pub(crate) fn lower_statement(&self, plan: &LogicalPlan) -> Result<LogicalPlan> {
        self.lower_with_rules(plan, &InputRequirements::default())
    }

    /// Applies the connectors' pushdown rules to `plan`, and lowers it.
    pub(crate) fn lower_with_rules(
        &self,
        plan: &LogicalPlan,
        requirements: &InputRequirements,
    ) -> Result<LogicalPlan> {
        self.lower_plan(&self.apply_rules(plan.clone())?, requirements)
    }

    /// Applies the connectors' pushdown rules to `plan`, unless pushdown is off.
    pub(crate) fn apply_rules(&self, plan: LogicalPlan) -> Result<LogicalPlan> {
        if !self.context.options.pushdown {
            return Ok(plan);
        }
        apply_pushdown_rules(normalize_scan_filters(plan, self.context.state)?, self.context)
    }

    pub(crate) fn lower_plan(
        &self,
        plan: &LogicalPlan,
        requirements: &InputRequirements,
    ) -> Result<LogicalPlan> {
        if let Some(barrier) = as_security_barrier(plan) {
            return Ok(mask_plan(self.lower_plan(&barrier.body, requirements)?, &barrier.name));
        }
        if get_cte_id(plan).is_some() {
            let copy = LoweredCte {
                marker: plan.clone(),
                has_limit_hint: requirements.limit_hint.is_some(),
                requires_consistent_read: requirements.requires_consistent_read,
                is_looked_up: self.is_looked_up(plan, requirements)?,
            };
            self.lowered_ctes.borrow_mut().push(copy);
        }
        match plan {
            LogicalPlan::TableScan(scan) => self.lower_scan(scan, requirements),
            LogicalPlan::Join(join) => lower_join(join, requirements, self),
            LogicalPlan::RecursiveQuery(query) => self.lower_recursion(query),
            LogicalPlan::Aggregate(aggregate)
                if self.context.options.pushdown && !self.is_looked_up(plan, requirements)? =>
            {
                let disabled_reason = match (
                    self.context.options.aggregate_pushdown,
                    requirements.requires_consistent_read,
                ) {
                    (false, _) => Some("aggregate_pushdown is off"),
                    (_, true) => Some(
                        "the result decides which rows are joined, and the aggregate index is only eventually consistent",
                    ),
                    _ => None,
                };
                self.use_pushdown_or_lower(
                    push_aggregate(aggregate, disabled_reason, self.context)?,
                    plan,
                    requirements,
                )
            }
            LogicalPlan::Sort(sort) if self.context.options.pushdown => {
                self.use_pushdown_or_lower(push_top_k(sort, self.context)?, plan, requirements)
            }
            _ => Ok(match self.lower_inputs(plan, requirements)? {
                LogicalPlan::Window(window) => lower_window(window, self.context.state)?,
                other => other,
            }),
        }
    }

    /// Returns whether a join's keys restrict a scan in `plan`.
    fn is_looked_up(&self, plan: &LogicalPlan, requirements: &InputRequirements) -> Result<bool> {
        for (scan, keys) in collect_scans_with_filters(plan, &requirements.keys) {
            if !keys.is_empty()
                && let Some(scan) = self.plan_remote_scan(scan, &keys, None)?
                && scan.get_lookup_support() != LookupSupport::Unsupported
            {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn use_pushdown_or_lower(
        &self,
        pushed: Pushdown<LogicalPlan>,
        plan: &LogicalPlan,
        requirements: &InputRequirements,
    ) -> Result<LogicalPlan> {
        match pushed {
            Pushdown::Pushed(pushed) => Ok(pushed),
            Pushdown::Rejected(reason) => {
                Ok(annotate_plan(self.lower_inputs(plan, requirements)?, format!("local, because {reason}")))
            }
            Pushdown::Unsupported => self.lower_inputs(plan, requirements),
        }
    }

    fn lower_inputs(&self, plan: &LogicalPlan, requirements: &InputRequirements) -> Result<LogicalPlan> {
        let limit_hint = match plan {
            LogicalPlan::Limit(limit) => match (limit.get_skip_type()?, limit.get_fetch_type()?) {
                (SkipType::Literal(skip), FetchType::Literal(rows)) => {
                    rows.or(requirements.limit_hint).map(|rows| rows.saturating_add(skip))
                }
                _ => None,
            },
            LogicalPlan::Projection(_)
            | LogicalPlan::SubqueryAlias(_)
            | LogicalPlan::Filter(_)
            | LogicalPlan::Union(_)
            | LogicalPlan::Unnest(_) => requirements.limit_hint,
            _ => None,
        };
        let limit_hint = limit_hint.filter(|_| self.context.options.pushdown);
        let in_expression =
            InputRequirements { requires_consistent_read: true, ..InputRequirements::default() };
        let lowered = plan
            .clone()
            .map_subqueries(|subquery| self.lower_plan(&subquery, &in_expression).map(Transformed::yes))
            .data()?;
        let lower_input = |input: LogicalPlan| {
            let requirements = InputRequirements {
                keys: push_down_filters(&requirements.keys, plan, &input),
                limit_hint,
                requires_consistent_read: requirements.requires_consistent_read,
            };
            self.lower_plan(&input, &requirements).map(Transformed::yes)
        };
        lowered.map_children(lower_input).data()
    }

    fn lower_scan(&self, scan: &TableScan, requirements: &InputRequirements) -> Result<LogicalPlan> {
        let keys = resolve_scan_filters(&requirements.keys, scan);
        if let Some(remote_scan) = self.plan_remote_scan(scan, &keys, requirements.limit_hint)? {
            remote_scan.validate_scan()?;
            self.full_scan_reasons.borrow_mut().extend(remote_scan.get_full_scan_reason());
            return Ok(build_scan_plan(scan.projected_schema.clone(), remote_scan));
        }
        if let Some(values) = downcast_source::<OuterValues>(scan) {
            let columns = crate::explain::format_list(&values.columns);
            return Ok(RuntimeInputExec::lower_scan(
                scan,
                values.input_id,
                format!("OuterValues: distinct {columns}"),
            ));
        }
        let provider = source_as_provider(&scan.source).ok();
        let work_table = provider.as_ref().and_then(|provider| provider.downcast_ref::<CteWorkTable>());
        let recursive_ctes = self.recursive_ctes.borrow();
        Ok(match work_table.and_then(|table| recursive_ctes.iter().rfind(|(name, _)| name == table.name())) {
            Some((name, input_id)) => {
                RuntimeInputExec::lower_scan(scan, *input_id, format!("WorkTable: {name}"))
            }
            None => LogicalPlan::TableScan(scan.clone()),
        })
    }

    fn lower_recursion(&self, query: &RecursiveQuery) -> Result<LogicalPlan> {
        let (input_id, requirements) = (
            RuntimeInputId::new(),
            InputRequirements { requires_consistent_read: true, ..InputRequirements::default() },
        );
        let first = self.lower_plan(&query.static_term, &requirements)?;
        self.recursive_ctes.borrow_mut().push((query.name.clone(), input_id));
        let next = self.lower_plan(&query.recursive_term, &requirements);
        self.recursive_ctes.borrow_mut().pop();
        let operator = RecursiveCteExec {
            name: query.name.clone(),
            static_term: first,
            recursive_term: next?,
            input_id,
            distinct: query.is_distinct,
            schema: query.schema.clone(),
        };
        Ok(build_operator_plan(query.schema.clone(), operator))
    }
}
