//! Join lowering: chooses the build side and derives dynamic filters for the probe side.

mod conditions;
mod execute;
mod input;
mod interval_index;
mod local_order;
mod lookup;
mod order;
mod range;

use std::sync::Arc;

use arrow::datatypes::{Field, Schema};
use datafusion::common::tree_node::TreeNode;
use datafusion::common::{DFSchema, JoinType, Result};
use datafusion::logical_expr::{Expr, ExprSchemable, Join, LogicalPlan, build_join_schema};
use itertools::Itertools;

pub(crate) use self::conditions::collect_join_conditions;
use self::conditions::{JoinSpec, derive_dynamic_filters, unnest_list_conditions};
use self::lookup::{AdaptiveJoinExec, DynamicFilterSource, LookupStrategy};
pub(crate) use self::order::RowCountEstimates;
use crate::connector::LookupSupport;
use crate::dynamic_filter::{DynamicFilter, collect_scans_with_filters, is_preserved_side};
use crate::execution::{RuntimeInputId, build_operator_plan};
use crate::expressions::{is_bound_by_schema, project_to_schema};
use crate::lower::{InputRequirements, Lowering};
use crate::runtime_input::OuterValues;
use crate::security_barrier::as_security_barrier;
use crate::table::downcast_source;

/// Lowers `join`, flattening directly nested inner joins. In the result the left input is the build side.
pub(crate) fn lower_join(
    join: &Join,
    requirements: &InputRequirements,
    lowering: &Lowering,
) -> Result<LogicalPlan> {
    let (mut relations, mut conditions) =
        (vec![join.left.as_ref().clone(), join.right.as_ref().clone()], collect_join_conditions(join));
    let mut join_type = join.join_type;
    if matches!(join_type, JoinType::Right | JoinType::RightSemi | JoinType::RightAnti) {
        relations.swap(0, 1);
        join_type = join_type.swap();
    }
    if join_type == JoinType::Inner {
        flatten_inner_joins(&mut relations, &mut conditions);
    }
    // Unnesting a list on a preserved side would duplicate its rows.
    let first_unnestable = match join_type {
        JoinType::Inner => 0,
        JoinType::Full => relations.len(),
        _ => 1,
    };
    for relation in &mut relations[first_unnestable..] {
        *relation = unnest_list_conditions(relation.clone(), &mut conditions)?;
    }
    let input_requirements: Vec<_> = (relations.iter().enumerate())
        .map(|(index, relation)| {
            let keys = requirements.keys.iter().filter(|key| {
                is_preserved_side(join_type, index == 0)
                    && is_bound_by_schema(&key.subject, relation.schema())
            });
            let decides_rows = !matches!(join_type, JoinType::Inner | JoinType::Left | JoinType::Full)
                || conditions
                    .iter()
                    .flat_map(Expr::column_refs)
                    .any(|column| relation.schema().has_column(column));
            InputRequirements {
                keys: keys.cloned().collect(),
                limit_hint: requirements.limit_hint,
                requires_consistent_read: requirements.requires_consistent_read || decides_rows,
            }
        })
        .collect();
    let order = match join_type {
        JoinType::Inner | JoinType::LeftSemi => {
            match local_order::choose_local_join_order(
                &relations,
                &conditions,
                &input_requirements,
                lowering,
            )? {
                Some(order) => order,
                None => order::choose_join_order(&relations, &conditions, &input_requirements, lowering)?,
            }
        }
        _ => vec![0, 1],
    };
    if order[0] != 0 {
        join_type = join_type.swap();
    }

    let has_sorted_input = relations
        .iter()
        .any(|relation| relation.exists(|node| Ok(matches!(node, LogicalPlan::Sort(_)))).unwrap_or(true));
    let mut first = input_requirements[order[0]].clone();
    first.limit_hint = first.limit_hint.filter(|_| is_preserved_side(join_type, true));
    let mut plan = lowering.lower_plan(&relations[order[0]], &first)?;
    for (position, next) in order.iter().enumerate().skip(1) {
        let is_available =
            |column: &&_| plan.schema().has_column(column) || relations[*next].schema().has_column(column);
        let is_last = position + 1 == order.len();
        let join_conditions = conditions
            .extract_if(.., |condition| is_last || condition.column_refs().iter().all(is_available))
            .collect();
        let spec = JoinSpec::new(
            plan.schema(),
            relations[*next].schema(),
            join_type,
            join_conditions,
            join.null_aware,
        )?;
        let spec = JoinSpec { has_sorted_input, ..spec };
        plan = plan_join(plan, &relations[*next], spec, input_requirements[*next].clone(), lowering)?;
    }
    project_to_schema(plan, &join.schema)
}

/// Replaces inputs that are inner joins themselves by their own inputs, unless that would make names clash.
fn flatten_inner_joins(relations: &mut Vec<LogicalPlan>, conditions: &mut Vec<Expr>) {
    fn as_inner_join(plan: &LogicalPlan) -> Option<&Join> {
        match plan {
            LogicalPlan::Join(join) if join.join_type == JoinType::Inner => Some(join),
            LogicalPlan::Projection(projection)
                if projection.expr.iter().all(|expr| matches!(expr, Expr::Column(_))) =>
            {
                as_inner_join(&projection.input)
            }
            _ => None,
        }
    }
    let mut index = 0;
    while index < relations.len() {
        let others = || relations.iter().enumerate().filter(|(other, _)| *other != index);
        match as_inner_join(&relations[index])
            .filter(|join| others().all(|(_, other)| join.schema.join(other.schema()).is_ok()))
            .cloned()
        {
            Some(join) => {
                conditions.extend(collect_join_conditions(&join));
                relations.splice(index..=index, [join.left, join.right].map(Arc::unwrap_or_clone));
            }
            None => index += 1,
        }
    }
}

/// Returns whether `plan` is a lateral body that refers to a column of `outer`, and so must be read after it.
pub fn is_lateral_input(plan: &LogicalPlan, outer: &DFSchema) -> bool {
    find_outer_values(plan, |_| true)
        .iter()
        .flat_map(|table| &table.columns)
        .any(|column| outer.has_column(column))
}

/// Returns the `OuterValues` tables in `plan` all of whose columns satisfy `is_available`.
fn find_outer_values(
    plan: &LogicalPlan,
    is_available: impl Fn(&datafusion::common::Column) -> bool,
) -> Vec<Arc<OuterValues>> {
    let tables = collect_scans_with_filters(plan, &[])
        .into_iter()
        .filter_map(|(scan, _)| downcast_source::<OuterValues>(scan));
    tables.filter(|table| table.columns.iter().all(&is_available)).collect()
}

/// Joins the lowered `build_side` to `probe`, which is lowered with the dynamic filters that apply to it.
fn plan_join(
    build_side: LogicalPlan,
    probe: &LogicalPlan,
    spec: JoinSpec,
    mut requirements: InputRequirements,
    lowering: &Lowering,
) -> Result<LogicalPlan> {
    let input_id = RuntimeInputId::new();
    let can_filter_probe = spec.join_type != JoinType::Full && !spec.null_aware;
    let (values, keys): (Vec<Expr>, Vec<DynamicFilter>) = match can_filter_probe {
        true => derive_dynamic_filters(
            &spec.conditions,
            |column| build_side.schema().has_column(column),
            probe.schema(),
            input_id,
        )
        .into_iter()
        .unzip(),
        false => Default::default(),
    };
    let mut lookup = LookupStrategy {
        limit_hint: requirements.limit_hint,
        is_batched: is_preserved_side(spec.join_type, true),
        ..LookupStrategy::default()
    };
    let (mut notes, mut has_dynamic_filters) = (Vec::new(), false);
    for (scan, scan_keys) in collect_scans_with_filters(probe, &keys) {
        let Some(scan) = lowering.plan_remote_scan(scan, &scan_keys, None)? else { continue };
        let support = scan.get_lookup_support();
        has_dynamic_filters |= support != LookupSupport::Unsupported;
        lookup.required |= support == LookupSupport::Required;
        lookup.is_batched &= support.is_selective();
        lookup.is_indivisible |= support == LookupSupport::Indivisible;
        notes.extend(scan.get_lookup_hint());
        if matches!(
            support,
            LookupSupport::Unselective | LookupSupport::Optional | LookupSupport::Indivisible
        ) {
            lookup.probe_scan.get_or_insert(scan);
        }
    }
    if has_dynamic_filters {
        lookup.sources.push(build_filter_source(input_id, values, build_side.schema())?);
        requirements.keys.extend(keys);
    }
    for table in find_outer_values(probe, |column| build_side.schema().has_column(column))
        .iter()
        .unique_by(|table| table.input_id)
    {
        lookup.sources.push(build_filter_source(
            table.input_id,
            table.columns.iter().cloned().map(Expr::Column).collect(),
            build_side.schema(),
        )?);
        lookup.required = true;
        lookup.is_batched = is_preserved_side(spec.join_type, true);
    }
    lookup.is_indivisible &= !lookup.required;
    if probe.exists(|node| Ok(as_security_barrier(node).is_some()))? {
        notes.clear();
    }
    let lookup = (!lookup.sources.is_empty()).then_some(lookup);
    requirements.limit_hint = requirements.limit_hint.filter(|_| {
        lookup.is_some() && matches!(spec.join_type, JoinType::Inner | JoinType::Left | JoinType::RightSemi)
    });
    let probe = lowering.lower_plan(probe, &requirements)?;
    let schema = Arc::new(build_join_schema(build_side.schema(), probe.schema(), &spec.join_type)?);
    Ok(build_operator_plan(schema, AdaptiveJoinExec { build_side, probe_side: probe, spec, lookup, notes }))
}

fn build_filter_source(
    input_id: RuntimeInputId,
    values: Vec<Expr>,
    schema: &DFSchema,
) -> Result<DynamicFilterSource> {
    let field =
        |(index, value): (usize, &Expr)| Ok(Field::new(index.to_string(), value.get_type(schema)?, true));
    let fields: Vec<_> = values.iter().enumerate().map(field).collect::<Result<_>>()?;
    Ok(DynamicFilterSource { input_id, values, schema: Arc::new(Schema::new(fields)) })
}
