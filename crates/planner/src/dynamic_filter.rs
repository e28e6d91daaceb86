//! Dynamic filters: a join's build-side keys, pushed down its probe side to the scans.
//!
//! A key only ever narrows a read to a superset of the rows that the join would keep; the join still
//! checks its whole condition.

use datafusion::common::{DFSchema, JoinType, Result, ScalarValue};
use datafusion::logical_expr::{Expr, LogicalPlan, TableScan};

use crate::concatenation::find_concatenated_column;
use crate::connector::get_remote_table;
use crate::execution::{ExecutionContext, RuntimeInputId};
use crate::expressions::{
    as_function_call, find_column_index, get_list_items, is_bound_by_schema, rewrite_for_input,
    substitute_columns, to_scalars, unwrap_casts,
};
use crate::security_barrier::as_security_barrier;
use crate::table::get_projection;

/// How a probe-side row must compare with one of the build side's values.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum KeyComparison {
    Equal,
    /// Equal, or both NULL.
    NullSafe,
    /// Equal, or the build-side value is NULL: an optional argument.
    UnlessNull,
    /// The build-side value is a list that contains the subject.
    InList,
    AtLeast,
    AtMost,
}

/// A join condition between `subject` and values that the build side supplies at run time.
#[derive(Clone, Debug)]
pub struct DynamicFilter<Subject = Expr> {
    /// The runtime input that holds the distinct build-side rows, and this filter's column in it.
    pub input_id: RuntimeInputId,
    pub column_index: usize,
    pub comparison: KeyComparison,
    pub subject: Subject,
    /// The subject is a list, of which one item must match.
    pub any_item: bool,
}

/// A dynamic filter whose subject is the index of a table column.
pub type ScanDynamicFilter = DynamicFilter<usize>;

impl<S> DynamicFilter<S> {
    fn with_subject<T>(&self, subject: T) -> DynamicFilter<T> {
        DynamicFilter {
            input_id: self.input_id,
            column_index: self.column_index,
            comparison: self.comparison,
            subject,
            any_item: self.any_item,
        }
    }

    /// Returns one value for each distinct build-side row, or `None` if the join chose a full scan.
    pub fn get_values(&self, context: &ExecutionContext) -> Result<Option<Vec<ScalarValue>>> {
        context
            .get_runtime_input(self.input_id)
            .map(|rows| to_scalars(rows.column(self.column_index)))
            .transpose()
    }

    /// Returns the non-null values that the build-side `value` allows the subject to equal.
    pub fn expand_value(&self, value: ScalarValue) -> Vec<ScalarValue> {
        let values = if self.comparison == KeyComparison::InList {
            get_list_items(&value).unwrap_or_default()
        } else {
            vec![value]
        };
        values.into_iter().filter(|value| !value.is_null()).collect()
    }

    /// Returns whether the comparison is an inequality.
    pub fn is_range(&self) -> bool {
        matches!(self.comparison, KeyComparison::AtLeast | KeyComparison::AtMost)
    }
}

/// The keys that are plain columns of the scan.
pub(crate) fn resolve_scan_filters(keys: &[DynamicFilter], scan: &TableScan) -> Vec<ScanDynamicFilter> {
    let output = get_projection(scan);
    let schema = &scan.projected_schema;
    let find_column =
        |key: &DynamicFilter| match find_column_index(unwrap_array_distinct(key, schema), schema) {
            Some(index) => Some(output[index]),
            None => {
                find_concatenated_column(&key.subject, get_remote_table(scan)?.as_ref(), schema, |index| {
                    output[index]
                })
            }
        };
    keys.iter().filter_map(|key| Some(key.with_subject(find_column(key)?))).collect()
}

/// Dropping a list's repeats does not change which items it has.
fn unwrap_array_distinct<'a>(key: &'a DynamicFilter, schema: &DFSchema) -> &'a Expr {
    match as_function_call(unwrap_casts(&key.subject, schema), &["array_distinct"]) {
        Some([list]) if key.any_item => list,
        _ => &key.subject,
    }
}

/// Returns the filters of `keys` that are valid for `input`, rewritten over its columns.
pub(crate) fn push_down_filters(
    keys: &[DynamicFilter],
    plan: &LogicalPlan,
    input: &LogicalPlan,
) -> Vec<DynamicFilter> {
    keys.iter().filter_map(|key| push_down_filter(key, plan, input)).collect()
}

/// Returns those of `predicates`, which are over `plan`, that can also filter `input`, rewritten over its columns.
pub(crate) fn push_down_predicates(
    predicates: &[Expr],
    plan: &LogicalPlan,
    input: &LogicalPlan,
) -> Vec<Expr> {
    // A predicate `p` is the filter `p >= true`.
    let to_filter = |predicate: &Expr| DynamicFilter {
        input_id: RuntimeInputId::new(),
        column_index: 0,
        comparison: KeyComparison::AtLeast,
        subject: predicate.clone(),
        any_item: false,
    };
    predicates
        .iter()
        .filter_map(|predicate| Some(push_down_filter(&to_filter(predicate), plan, input)?.subject))
        .collect()
}

fn push_down_filter(key: &DynamicFilter, plan: &LogicalPlan, input: &LogicalPlan) -> Option<DynamicFilter> {
    let unchanged = || is_bound_by_schema(&key.subject, input.schema()).then(|| key.clone());
    match plan {
        LogicalPlan::Projection(_) | LogicalPlan::SubqueryAlias(_) | LogicalPlan::Union(_) => {
            Some(key.with_subject(rewrite_for_input(&key.subject, plan, input)?))
        }
        LogicalPlan::Filter(_) => unchanged(),
        LogicalPlan::Sort(sort) if sort.fetch.is_none() => unchanged(),
        LogicalPlan::Extension(_) if as_security_barrier(plan).is_some() => unchanged(),
        // A filter on grouping or partition keys removes entire groups, so other results are unchanged.
        LogicalPlan::Aggregate(aggregate) => {
            let groups = &aggregate.group_expr;
            let plain = !groups.iter().any(|group| matches!(group, Expr::GroupingSet(_)));
            let is_group =
                |column: &&_| plan.schema().maybe_index_of_column(column).is_some_and(|i| i < groups.len());
            (plain && key.subject.column_refs().iter().all(is_group)).then_some(())?;
            Some(
                key.with_subject(
                    substitute_columns(&key.subject, plan.schema(), |index| groups[index].clone().unalias())
                        .ok()?,
                ),
            )
        }
        LogicalPlan::Window(window) => {
            let subject = unwrap_casts(&key.subject, plan.schema());
            let partitions_by_it = |expr: &Expr| match unwrap_casts(expr, input.schema()) {
                Expr::WindowFunction(function) => function.params.partition_by.contains(subject),
                _ => false,
            };
            window.window_expr.iter().all(partitions_by_it).then(unchanged)?
        }
        LogicalPlan::Unnest(unnest) => {
            let source = unnest.dependency_indices[find_column_index(&key.subject, plan.schema())?];
            let input_filter = key.with_subject(crate::expressions::build_column(input.schema(), source));
            match unnest.list_type_columns.as_slice() {
                _ if unnest.struct_type_columns.contains(&source) => None,
                lists if lists.iter().all(|(list, _)| *list != source) => Some(input_filter),
                [(_, list)]
                    if list.depth == 1
                        && !key.any_item
                        && matches!(key.comparison, KeyComparison::Equal | KeyComparison::InList) =>
                {
                    Some(DynamicFilter { any_item: true, ..input_filter })
                }
                _ => None,
            }
        }
        LogicalPlan::Join(join) => {
            let is_left = std::ptr::eq(input, join.left.as_ref());
            is_preserved_side(join.join_type, is_left).then(unchanged)?
        }
        _ => None,
    }
}

/// Whether dropping a row from that side only drops the output rows made from it.
pub(crate) fn is_preserved_side(join_type: JoinType, left: bool) -> bool {
    match join_type {
        JoinType::Inner => true,
        JoinType::Left | JoinType::LeftSemi | JoinType::LeftAnti | JoinType::LeftMark => left,
        JoinType::Right | JoinType::RightSemi | JoinType::RightAnti | JoinType::RightMark => !left,
        JoinType::Full => false,
    }
}

/// Returns every scan in `plan`, each with the filters of `keys` that can be pushed down to it.
pub(crate) fn collect_scans_with_filters<'a>(
    plan: &'a LogicalPlan,
    keys: &[DynamicFilter],
) -> Vec<(&'a TableScan, Vec<ScanDynamicFilter>)> {
    match plan {
        LogicalPlan::TableScan(scan) => vec![(scan, resolve_scan_filters(keys, scan))],
        _ => plan
            .inputs()
            .into_iter()
            .flat_map(|input| collect_scans_with_filters(input, &push_down_filters(keys, plan, input)))
            .collect(),
    }
}
