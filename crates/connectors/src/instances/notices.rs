//! Notices about predicates on a view that are valid SQL but can match no row.

use cdfsql_cdf::{FieldComponent, InstanceField};
use cdfsql_planner::Notice;
use cdfsql_planner::expressions::{
    as_comparison, as_function_call, as_literal, as_string, find_column_index,
};
use datafusion::common::DFSchema;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::{Expr, Operator};
use itertools::Itertools;

use super::column_filter::{FilterColumn, FilterValueType};
use super::columns::ViewTable;
use crate::notices::report_ids_without_space;

/// Reports the mistakes in `predicate`, which is over `schema`, the unqualified columns of `table`.
pub(super) fn report_predicate_mistakes(table: &ViewTable, schema: &DFSchema, predicate: &Expr) {
    // The closure cannot fail.
    let _ = predicate.apply(|term| {
        let find_column = |expr| find_column_index(expr, schema).map(|index| FilterColumn::new(table, index));
        if let Expr::IsNull(_) = term {
            return Ok(TreeNodeRecursion::Jump);
        }
        if find_column(term).is_some_and(|column| column.field == InstanceField::DeletedTime) {
            let notice = Notice::new("deletedTime is always NULL, because deleted instances are not read");
            table.notices.push(notice.with_hint("remove the condition on deletedTime"));
        }
        if let Some((subject, values)) = match_string_equality(term)
            && let Some(column) = find_column(subject)
        {
            report_impossible_values(table, column, &values);
        }
        Ok(TreeNodeRecursion::Continue)
    });
}

/// Matches `=`, `<>`, `IN` and `array_contains` with string literals.
fn match_string_equality(term: &Expr) -> Option<(&Expr, Vec<&str>)> {
    let (subject, values) = match (term, as_function_call(term, &["array_has"]), as_comparison(term)) {
        (Expr::InList(list), ..) => (list.expr.as_ref(), list.list.iter().filter_map(as_literal).collect()),
        (_, Some([list, item]), _) => (list, vec![as_literal(item)?]),
        (.., Some((subject, Operator::Eq | Operator::NotEq | Operator::IsNotDistinctFrom, value))) => {
            (subject, vec![value])
        }
        _ => return None,
    };
    Some((subject, values.into_iter().filter_map(as_string).collect()))
}

fn report_impossible_values(table: &ViewTable, column: FilterColumn, values: &[&str]) {
    let name = &column.column.info.name;
    match column.kind {
        _ if column.column.ids_as_json => {
            let id_column = table.find_column_index(column.field, FieldComponent::InstanceId);
            if let Some((value, index)) = values.iter().find(|value| !value.starts_with('[')).zip(id_column) {
                let notice =
                    Notice::new(format!("{name} is a list of relations, so it never equals '{value}'"));
                let id = if value.contains(':') { (*value).to_owned() } else { format!("space:{value}") };
                let id_column = &table.columns[index].info.name;
                table.notices.push(notice.with_hint(format!("write array_contains({id_column}, '{id}')")));
            }
        }
        FilterValueType::Instance => report_ids_without_space(name, values.iter().copied(), &table.notices),
        FilterValueType::Enum(enum_values) => {
            if let Some(value) = values.iter().find(|value| !enum_values.iter().any(|known| known == *value))
            {
                let notice = Notice::new(format!("'{value}' is not a value of the enum {name}"));
                let quoted_values = enum_values.iter().map(|known| format!("'{known}'")).join(", ");
                table.notices.push(notice.with_hint(format!("write one of {quoted_values}")));
            }
        }
        _ => {}
    }
}
