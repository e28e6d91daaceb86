//! Recognizes a concatenation of two columns that a table also has as one column.

use datafusion::common::DFSchema;
use datafusion::logical_expr::{BinaryExpr, Expr, Operator};

use crate::connector::RemoteTable;
use crate::expressions::{as_function_call, as_literal, as_string, find_column_index, unwrap_casts};

/// Returns the index in `table` of the column that equals `expr`. `to_table_index` maps an index of `schema`.
pub(crate) fn find_concatenated_column(
    expr: &Expr,
    table: &dyn RemoteTable,
    schema: &DFSchema,
    to_table_index: impl Fn(usize) -> usize,
) -> Option<usize> {
    let expr = unwrap_casts(expr, schema);
    // `concat_ws` skips a NULL, and is also PostgreSQL's `concat`.
    let (parts, skips_nulls) = match as_function_call(expr, &["concat_ws"]) {
        Some([separator, left, right]) => (vec![left, unwrap_size_check(separator), right], true),
        Some([separator, parts @ ..]) if as_string(as_literal(unwrap_size_check(separator))?)?.is_empty() => {
            (parts.iter().collect(), true)
        }
        _ => (list_concatenated_parts(expr, schema), false),
    };
    let [left, separator, right] = parts[..] else { return None };
    let find_column = |part| {
        let index = find_column_index(part, schema)?;
        (!skips_nulls || !schema.field(index).is_nullable()).then(|| to_table_index(index))
    };
    table.find_concatenated_column(
        find_column(left)?,
        as_string(as_literal(separator)?)?,
        find_column(right)?,
    )
}

fn list_concatenated_parts<'a>(expr: &'a Expr, schema: &DFSchema) -> Vec<&'a Expr> {
    let list_parts = |part| list_concatenated_parts(part, schema);
    match unwrap_casts(expr, schema) {
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::StringConcat, right }) => {
            [list_parts(left), list_parts(right)].concat()
        }
        Expr::ScalarFunction(call) if call.name() == "concat_strings" => {
            call.args.iter().flat_map(list_parts).collect()
        }
        other => vec![other],
    }
}

fn unwrap_size_check(separator: &Expr) -> &Expr {
    as_function_call(separator, &["within_join_limit"]).and_then(<[Expr]>::first).unwrap_or(separator)
}
