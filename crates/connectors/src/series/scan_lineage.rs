//! Traces expressions down to a datapoint scan, to find which points they can distinguish.

use std::sync::Arc;

use cdfsql_planner::connector::{PlanningContext, ScanRequest, downcast_remote_table, to_table_source};
use cdfsql_planner::expressions::{
    find_column_index, find_helper_column, rewrite_for_input, substitute_columns, with_inputs,
};
use cdfsql_planner::{get_projection, is_security_barrier};
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchema, JoinType, Result, ScalarValue};
use datafusion::logical_expr::{Expr, Join, LogicalPlan, Projection, TableScan, TableScanBuilder, lit};

use super::buckets::{Buckets, match_buckets};
use super::join_bounds::{JoinBound, add_bound_equalities, split_join_condition};
use super::read_modes::DatapointPushdown;
use super::scan::DatapointScanExec;
use super::tables::{ColumnKind, SeriesColumn, SeriesSource};

/// The columns that a pushdown adds, and projects up to the start of its path.
#[derive(Default)]
pub(super) struct ExtraColumns {
    pub(super) scanned: Vec<SeriesColumn>,
    /// Named expressions over `scanned`. They are computed right above the scan, so that EXPLAIN shows no part of a
    /// stored view outside its security barrier.
    pub(super) computed: Vec<(String, Expr)>,
}

/// The path from a node to a raw datapoint scan, through nodes that process each row independently.
pub(super) struct ScanLineage<'a> {
    /// Which input is taken at each node.
    input_indexes: Vec<usize>,
    scan: &'a TableScan,
    source: Arc<SeriesSource>,
    /// All columns of the source.
    schema: DFSchema,
    /// The expressions that were asked about, and the conditions met on the way, over the scan's columns.
    /// Columns of other tables are replaced by a NULL of their type.
    pub(super) exprs: Vec<Expr>,
    conditions: Vec<Expr>,
    /// The join conditions on the timestamp, each with the length of the path from its join.
    bounds: Vec<(usize, JoinBound)>,
    /// Whether the keys of a join above the path reach the scan, and can bound its reads.
    accepts_bounds: bool,
}

impl<'a> ScanLineage<'a> {
    /// Traces `exprs`, which are over the columns of `plan`.
    pub(super) fn from_plan(
        plan: &'a LogicalPlan,
        exprs: Vec<Expr>,
        context: PlanningContext,
    ) -> Result<Option<Self>> {
        Self::trace_plan(plan, exprs, Vec::new(), context)
    }

    /// Traces the condition of the join `plan` into its right input.
    pub(super) fn from_right_input(plan: &'a LogicalPlan, context: PlanningContext) -> Result<Option<Self>> {
        let LogicalPlan::Join(join) = plan else { return Ok(None) };
        Self::trace_join(plan, join, 1, Vec::new(), Vec::new(), context)
    }

    fn trace_input(
        node: &'a LogicalPlan,
        input_index: usize,
        exprs: Vec<Expr>,
        conditions: Vec<Expr>,
        context: PlanningContext,
    ) -> Result<Option<Self>> {
        let inputs = node.inputs();
        let without_others = |exprs: Vec<Expr>| match inputs.get(1 - input_index) {
            Some(other) => {
                let null = |index| {
                    lit(ScalarValue::try_from(other.schema().field(index).data_type())
                        .unwrap_or(ScalarValue::Null))
                };
                exprs.iter().map(|expr| substitute_columns(expr, other.schema(), null)).collect()
            }
            None => Ok(exprs),
        };
        let lineage = Self::trace_plan(
            inputs[input_index],
            without_others(exprs)?,
            without_others(conditions)?,
            context,
        )?;
        Ok(lineage.map(|lineage| Self {
            input_indexes: [vec![input_index], lineage.input_indexes].concat(),
            ..lineage
        }))
    }

    fn trace_join(
        plan: &'a LogicalPlan,
        join: &Join,
        input_index: usize,
        mut exprs: Vec<Expr>,
        mut conditions: Vec<Expr>,
        context: PlanningContext,
    ) -> Result<Option<Self>> {
        let (bounds, other_conditions) = split_join_condition(plan, join, input_index);
        conditions.extend(other_conditions);
        let expr_count = exprs.len();
        exprs.extend(bounds.iter().map(|bound| bound.subject.clone()));
        let Some(mut lineage) = Self::trace_input(plan, input_index, exprs, conditions, context)? else {
            return Ok(None);
        };
        for (subject, bound) in lineage.exprs.split_off(expr_count).into_iter().zip(bounds) {
            if lineage.accepts_bounds && lineage.get_column_kind(&subject) == Some(ColumnKind::Timestamp) {
                lineage.bounds.push((lineage.input_indexes.len(), bound));
            } else {
                lineage.conditions.push(subject);
            }
        }
        lineage.accepts_bounds &= join.join_type == JoinType::Inner || input_index == 0;
        Ok(Some(lineage))
    }

    fn trace_plan(
        plan: &'a LogicalPlan,
        exprs: Vec<Expr>,
        mut conditions: Vec<Expr>,
        context: PlanningContext,
    ) -> Result<Option<Self>> {
        match plan {
            LogicalPlan::TableScan(scan) => Self::trace_scan(scan, exprs, conditions, context),
            LogicalPlan::Projection(_) | LogicalPlan::SubqueryAlias(_) => {
                let below = |exprs: Vec<Expr>| {
                    exprs
                        .iter()
                        .map(|expr| rewrite_for_input(expr, plan, plan.inputs()[0]))
                        .collect::<Option<_>>()
                };
                let Some((exprs, conditions)) = below(exprs).zip(below(conditions)) else { return Ok(None) };
                Self::trace_input(plan, 0, exprs, conditions, context)
            }
            LogicalPlan::Filter(filter) => {
                conditions.push(filter.predicate.clone());
                Self::trace_input(plan, 0, exprs, conditions, context)
            }
            LogicalPlan::Join(join) => {
                let input_indexes: &[usize] = match join.join_type {
                    JoinType::Inner | JoinType::Left => &[1, 0],
                    JoinType::LeftSemi | JoinType::LeftAnti => &[0],
                    _ => &[],
                };
                let mut lineages = input_indexes.iter().map(|input_index| {
                    Self::trace_join(plan, join, *input_index, exprs.clone(), conditions.clone(), context)
                });
                lineages.find_map(Result::transpose).transpose()
            }
            _ if is_security_barrier(plan) => Self::trace_input(plan, 0, exprs, conditions, context),
            _ => Ok(None),
        }
    }

    fn trace_scan(
        scan: &'a TableScan,
        exprs: Vec<Expr>,
        conditions: Vec<Expr>,
        context: PlanningContext,
    ) -> Result<Option<Self>> {
        let Some(source) =
            downcast_remote_table::<SeriesSource>(scan).filter(|source| source.pushdown.is_none())
        else {
            return Ok(None);
        };
        let read = DatapointScanExec::new(source.clone(), &ScanRequest::new(scan, context))?;
        let mut lineage = Self {
            input_indexes: Vec::new(),
            scan,
            schema: DFSchema::try_from_qualified_schema(scan.table_name.clone(), &source.build_schema())?,
            source,
            exprs,
            bounds: Vec::new(),
            accepts_bounds: read.reads_only_raw_points(),
            conditions: read.per_point,
        };
        let is_reducible = lineage.find_coarsest_buckets([]).is_some();
        lineage.conditions.extend(conditions);
        let is_volatile = lineage.exprs.iter().chain(&lineage.conditions).any(Expr::is_volatile);
        Ok((is_reducible && !is_volatile).then_some(lineage))
    }

    pub(super) fn get_column_kind(&self, expr: &Expr) -> Option<ColumnKind> {
        Some(self.source.columns[find_column_index(expr, &self.schema)?].kind)
    }

    /// The coarsest grid within whose cells neither `exprs` nor the conditions can tell two points of a series apart.
    pub(super) fn find_coarsest_buckets<'e>(
        &self,
        exprs: impl IntoIterator<Item = &'e Expr>,
    ) -> Option<Buckets> {
        let refine = |buckets: Buckets, expr: &Expr| buckets.intersect_with(self.find_expr_buckets(expr)?);
        let buckets = self.conditions.iter().try_fold(Buckets::new_unbucketed(), refine)?;
        exprs.into_iter().try_fold(buckets, refine)
    }

    /// The coarsest grid within whose cells `expr` cannot tell two points of a series apart.
    pub(super) fn find_expr_buckets(&self, expr: &Expr) -> Option<Buckets> {
        let timestamp_index =
            self.source.columns.iter().position(|column| column.kind == ColumnKind::Timestamp)?;
        let match_node = |node: &Expr| match node {
            Expr::IsNull(operand) | Expr::IsNotNull(operand) => match self.get_column_kind(operand)? {
                ColumnKind::Timestamp => Some(Buckets::new_unbucketed()),
                ColumnKind::Value => Some(Buckets { has_null_test: true, ..Buckets::new_unbucketed() }),
                _ => None,
            },
            _ => Some(Buckets {
                keys: vec![node.clone()],
                ..match_buckets(node, timestamp_index, &self.schema)?
            }),
        };
        let mut grid = Some(Buckets::new_unbucketed());
        let visit = |node: &Expr| {
            if let Some(buckets) = match_node(node) {
                grid = grid.take().and_then(|grid| grid.intersect_with(buckets));
                return Ok(TreeNodeRecursion::Jump);
            }
            if matches!(node, Expr::Column(_))
                && !self.get_column_kind(node).is_some_and(ColumnKind::is_per_read)
            {
                grid = None;
            }
            Ok(TreeNodeRecursion::Continue)
        };
        expr.apply(visit).ok()?;
        grid
    }

    /// Returns `plan`, the start of the path, with `pushdown` applied to the scan and the `extra` columns projected
    /// up to it. Returns `None` if the pushdown is disabled or would not pay.
    pub(super) fn apply_pushdown(
        &self,
        plan: &LogicalPlan,
        pushdown: DatapointPushdown,
        extra: &ExtraColumns,
        context: PlanningContext,
    ) -> Result<Option<LogicalPlan>> {
        let repeats_lookups = pushdown.has_bucket_endpoints() && !self.bounds.is_empty();
        if repeats_lookups
            || !pushdown.is_worthwhile()
            || (pushdown.uses_aggregates() && !context.options.aggregate_pushdown)
        {
            return Ok(None);
        }
        let mut source = SeriesSource { pushdown: Some(pushdown), ..self.source.as_ref().clone() };
        source.columns.extend_from_slice(&extra.scanned);
        source
            .columns
            .extend(self.bounds.iter().enumerate().map(|(index, (_, bound))| bound.build_column(index)));
        let projection = get_projection(self.scan)
            .into_iter()
            .chain(self.source.columns.len()..source.columns.len())
            .collect();
        let scan = TableScanBuilder::new(self.scan.table_name.clone(), to_table_source(Arc::new(source)))
            .with_projection(Some(projection))
            .with_filters(self.scan.filters.clone())
            .build()?;
        let mut input = LogicalPlan::TableScan(scan);
        if !extra.computed.is_empty() {
            let scanned = input.schema().columns().into_iter().map(Expr::Column);
            let computed = extra.computed.iter().map(|(name, expr)| expr.clone().alias(name));
            let exprs = scanned.chain(computed).collect();
            input = LogicalPlan::Projection(Projection::try_new(exprs, Arc::new(input))?);
        }
        self.replace_scan(plan, &self.input_indexes, input, extra).map(Some)
    }

    fn replace_scan(
        &self,
        node: &LogicalPlan,
        input_indexes: &[usize],
        scan: LogicalPlan,
        extra: &ExtraColumns,
    ) -> Result<LogicalPlan> {
        let Some((input_index, rest)) = input_indexes.split_first() else { return Ok(scan) };
        let mut inputs: Vec<_> = node.inputs().into_iter().cloned().collect();
        inputs[*input_index] = self.replace_scan(&inputs[*input_index], rest, scan, extra)?;
        let depth = input_indexes.len();
        let LogicalPlan::Projection(projection) = node else {
            let bounds =
                self.bounds.iter().filter(|(join_depth, _)| *join_depth == depth).map(|(_, bound)| bound);
            return add_bound_equalities(with_inputs(node.clone(), inputs)?, &bounds.collect::<Vec<_>>());
        };
        let input = inputs.remove(0);
        let bounds = self
            .bounds
            .iter()
            .filter(|(join_depth, _)| *join_depth > depth)
            .map(|(_, bound)| &bound.column_name);
        let carried = (extra.scanned.iter().map(|column| &column.name))
            .chain(extra.computed.iter().map(|(name, _)| name))
            .chain(bounds)
            .map(|name| find_helper_column(input.schema(), name));
        let exprs = projection.expr.iter().cloned().map(Ok).chain(carried).collect::<Result<_>>()?;
        Projection::try_new(exprs, Arc::new(input)).map(LogicalPlan::Projection)
    }
}

/// Returns `node` with `replacement` in place of the node that is `depth` first inputs below it.
pub(super) fn replace_first_descendant(
    node: &LogicalPlan,
    depth: usize,
    replacement: LogicalPlan,
) -> Result<LogicalPlan> {
    match depth {
        0 => Ok(replacement),
        _ => with_inputs(
            node.clone(),
            vec![replace_first_descendant(node.inputs()[0], depth - 1, replacement)?],
        ),
    }
}
