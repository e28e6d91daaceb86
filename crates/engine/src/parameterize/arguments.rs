//! Derives the names, types and order of a sample's parameters, and substitutes them into its query.

use arrow::datatypes::DataType;
use cdfsql_dialect::Dialect;
use datafusion::sql::sqlparser::ast::{BinaryOperator, Expr, LimitClause, Query};

use super::comparison::{Comparison, ComparisonKind, Literal, parse_literal, replace_comparisons};
use super::unparse::{build_verbatim_expr, format_sql};

/// Parameter name suffixes, in parameter order.
const SUFFIXES: [&str; 9] = ["", "_gt", "_gte", "_lt", "_lte", "_ne", "_like", "_not_like", "_contains"];
const FIRST_COLUMNS: [&str; 2] = ["space", "external_id"];
pub(super) const ROW_LIMIT: &str = "row_limit";

/// A literal, or a list of literals, that becomes a parameter.
pub(super) struct ExtractedParameter {
    pub name: String,
    pub data_type: DataType,
    pub sort_key: (usize, usize),
}

fn get_name_suffixes(kind: &ComparisonKind) -> &'static [&'static str] {
    match kind {
        ComparisonKind::Operator(BinaryOperator::Gt) => &["_gt"],
        ComparisonKind::Operator(BinaryOperator::GtEq) => &["_gte"],
        ComparisonKind::Operator(BinaryOperator::Lt) => &["_lt"],
        ComparisonKind::Operator(BinaryOperator::LtEq) => &["_lte"],
        ComparisonKind::Operator(BinaryOperator::NotEq) | ComparisonKind::In { negated: true } => &["_ne"],
        ComparisonKind::Operator(_) | ComparisonKind::In { negated: false } => &[""],
        ComparisonKind::Between { .. } => &["_gte", "_lte"],
        ComparisonKind::Like { negated: false } => &["_like"],
        ComparisonKind::Like { negated: true } => &["_not_like"],
        ComparisonKind::Contains => &["_contains"],
    }
}

/// Returns the query with each comparison as `column = $n`, so that planning infers each column's type.
pub(super) fn build_type_inference_query(mut query: Query, dialect: Dialect) -> (String, Vec<Comparison>) {
    let mut comparisons = Vec::new();
    replace_comparisons(&mut query, &mut |comparison, _, _| {
        let text = format!("({} = ${})", comparison.column, comparisons.len() + 1);
        comparisons.push(comparison);
        build_verbatim_expr(text)
    });
    (format_sql(query, dialect), comparisons)
}

/// Returns the parameters of `comparisons`, in the order that [`format_body`] substitutes them.
/// `columns`, those of the query's tables, determine the case and the order of parameter names.
pub(super) fn extract_parameters(
    comparisons: impl Iterator<Item = (Comparison, Option<DataType>)>,
    columns: &[String],
) -> Vec<ExtractedParameter> {
    let mut parameters = Vec::<ExtractedParameter>::new();
    for (comparison, column_type) in comparisons {
        let exact = columns.iter().position(|column| *column == comparison.name);
        let position =
            exact.or_else(|| columns.iter().position(|column| column.eq_ignore_ascii_case(&comparison.name)));
        let column = position.map_or(&comparison.name, |position| &columns[position]);
        for suffix in get_name_suffixes(&comparison.kind) {
            let column_order = FIRST_COLUMNS.iter().position(|first| first == column && suffix.is_empty());
            let column_order =
                column_order.unwrap_or(FIRST_COLUMNS.len() + position.unwrap_or(columns.len()));
            let sort_key =
                (SUFFIXES.iter().position(|candidate| candidate == suffix).unwrap_or_default(), column_order);
            let name = generate_unique_name(&format!("{column}{suffix}"), &parameters);
            parameters.push(ExtractedParameter {
                name,
                data_type: infer_argument_type(&comparison, column_type.as_ref()),
                sort_key,
            });
        }
    }
    parameters
}

pub(super) fn extract_limit_parameter(
    query: &mut Query,
    parameters: &[ExtractedParameter],
) -> Option<ExtractedParameter> {
    find_limit_literal(query).map(|_| ExtractedParameter {
        name: generate_unique_name(ROW_LIMIT, parameters),
        data_type: DataType::Int64,
        sort_key: (SUFFIXES.len(), 0),
    })
}

/// Finds the top-level `LIMIT`. One in a subquery is part of the query's semantics, and is kept.
fn find_limit_literal(query: &mut Query) -> Option<&mut Expr> {
    let limit = match query.limit_clause.as_mut()? {
        LimitClause::LimitOffset { limit, .. } => limit.as_mut()?,
        LimitClause::OffsetCommaLimit { limit, .. } => limit,
    };
    Some(limit).filter(|limit| parse_literal(limit).is_some())
}

/// Returns an identifier that needs no quotes, with a numeric suffix if `parameters` already has it.
fn generate_unique_name(base_name: &str, parameters: &[ExtractedParameter]) -> String {
    let mut sanitized = base_name.replace(|character: char| !character.is_ascii_alphanumeric(), "_");
    if sanitized.starts_with(|character: char| character.is_ascii_digit()) {
        sanitized.insert(0, '_');
    }
    let mut names =
        std::iter::once(sanitized.clone()).chain((2..).map(|number| format!("{sanitized}_{number}")));
    names
        .find(|name| !parameters.iter().any(|parameter| parameter.name.eq_ignore_ascii_case(name)))
        .unwrap_or_default()
}

fn infer_argument_type(comparison: &Comparison, column: Option<&DataType>) -> DataType {
    let get_literal_type = |value: &Expr| match parse_literal(value) {
        Some(Literal::Number(digits)) if digits.parse::<i64>().is_ok() => DataType::Int64,
        Some(Literal::Number(_)) => DataType::Float64,
        Some(Literal::Boolean) => DataType::Boolean,
        _ => DataType::Utf8,
    };
    let literals: Vec<_> = comparison.literals.iter().map(get_literal_type).collect();
    let literal_type = literals
        .iter()
        .find(|data_type| data_type.is_floating())
        .or(literals.first())
        .cloned()
        .unwrap_or(DataType::Utf8);
    let is_list = matches!(comparison.kind, ComparisonKind::In { .. });
    let column = match (column, &comparison.kind) {
        (_, ComparisonKind::Like { .. }) => None,
        (Some(DataType::List(item)), ComparisonKind::Contains) => Some(item.data_type()),
        (column, _) => column,
    };
    let item = match column {
        None | Some(DataType::Null) => literal_type,
        Some(column)
            if column.is_numeric() && literal_type.is_numeric() && (is_list || column.is_integer()) =>
        {
            literal_type
        }
        Some(column) if column.is_integer() => DataType::Int64,
        Some(column) if column.is_numeric() => DataType::Float64,
        Some(column) if column.is_string() => DataType::Utf8,
        Some(column) => column.clone(),
    };
    if is_list { DataType::new_list(item, true) } else { item }
}

/// Formats `query` with `references`, one for each parameter, substituted for its literals.
pub(super) fn format_body(
    mut query: Query,
    dialect: Dialect,
    mut references: impl Iterator<Item = String>,
) -> String {
    let mut next_reference = || references.next().unwrap_or_default();
    replace_comparisons(&mut query, &mut |Comparison { column, kind, .. }, original, is_conjunct| {
        let value = next_reference();
        let format_contains = |list: &dyn std::fmt::Display, item: &dyn std::fmt::Display| match dialect {
            Dialect::Databricks => format!("array_contains({list}, {item})"),
            Dialect::Postgres => format!("{item} = ANY({list})"),
        };
        let format_conjunct = |value: &str, kind: String| {
            if is_conjunct { format!("({value} IS NULL OR {kind})") } else { format!("({kind})") }
        };
        build_verbatim_expr(match kind {
            ComparisonKind::Operator(operator) => {
                format_conjunct(&value, format!("{column} {operator} {value}"))
            }
            ComparisonKind::In { negated: false } => {
                format_conjunct(&value, format_contains(&value, &column))
            }
            ComparisonKind::In { negated: true } => {
                format_conjunct(&value, format!("NOT ({})", format_contains(&value, &column)))
            }
            ComparisonKind::Contains => format_conjunct(&value, format_contains(&column, &value)),
            ComparisonKind::Between { negated: false } => {
                let high = next_reference();
                format!(
                    "({} AND {})",
                    format_conjunct(&value, format!("{column} >= {value}")),
                    format_conjunct(&high, format!("{column} <= {high}"))
                )
            }
            ComparisonKind::Between { negated: true } => {
                let high = next_reference();
                format_conjunct(
                    &format!("coalesce({value}, {high})"),
                    format!("{column} < {value} OR {column} > {high}"),
                )
            }
            ComparisonKind::Like { .. } => {
                let mut like = original.clone();
                if let Expr::Like { pattern, .. } | Expr::ILike { pattern, .. } = &mut like {
                    **pattern = build_verbatim_expr(value.clone());
                }
                format_conjunct(&value, format_sql(like, dialect))
            }
        })
    });
    if let Some(limit) = find_limit_literal(&mut query) {
        *limit = build_verbatim_expr(next_reference());
    }
    format_sql(query, dialect)
}
