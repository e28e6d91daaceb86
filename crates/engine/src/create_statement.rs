//! Formats `CREATE` statements.

use cdfsql_dialect::Dialect;
use cdfsql_store::DefinitionKind;
use itertools::Itertools;

use crate::resolved_definition::ResolvedDefinition;
use crate::settings::format_duration;

pub(crate) fn quote_path(path: &[impl AsRef<str>], dialect: Dialect) -> String {
    path.iter().map(|part| dialect.quote_identifier(part.as_ref())).join(".")
}

pub(crate) fn format_comment_clause(comment: Option<&str>, dialect: Dialect) -> String {
    comment.map(|comment| format!(" COMMENT {}", dialect.quote_string(comment))).unwrap_or_default()
}

/// Formats the `CREATE` statement of a view or function, in the dialect of its body.
pub(crate) fn format_create_statement(
    kind: DefinitionKind,
    path: &[impl AsRef<str>],
    resolved: &ResolvedDefinition,
    comment: Option<&str>,
    body: &str,
    or_replace: bool,
) -> String {
    let dialect = resolved.dialect;
    let is_function = kind == DefinitionKind::Function;
    let field = |name: &str, suffix: String, comment: &Option<String>| {
        format!(
            "{}{suffix}{}",
            dialect.quote_identifier(name),
            format_comment_clause(comment.as_deref(), dialect)
        )
    };
    let mut parameters = resolved.parameters.iter().map(|parameter| {
        let default =
            parameter.default.as_ref().map(|default| format!(" DEFAULT {default}")).unwrap_or_default();
        field(&parameter.name, format!(" {}{default}", parameter.sql_type), &parameter.comment)
    });
    let mut columns = resolved.columns.iter().map(|column| {
        field(
            &column.name,
            if is_function { format!(" {}", column.sql_type) } else { String::new() },
            &column.comment,
        )
    });
    let (name, parameters, columns) = (quote_path(path, dialect), parameters.join(", "), columns.join(", "));
    let create = if or_replace { "CREATE OR REPLACE" } else { "CREATE" };
    let scope = resolved
        .secret_scope
        .as_ref()
        .map(|scope| format!(" USING SECRET SCOPE {}", dialect.quote_identifier(scope)));
    let time_zone = (!resolved.time_zone.is_empty())
        .then(|| format!(" TIME ZONE {}", dialect.quote_string(&resolved.time_zone)));
    let max_staleness = resolved
        .max_staleness
        .map(|duration| format!(" SET max_staleness = {}", dialect.quote_string(&format_duration(duration))));
    let clauses = format_comment_clause(comment, dialect)
        + &[scope, time_zone, max_staleness].iter().flatten().join("");
    if is_function {
        format!(
            "{create} FUNCTION {name}({parameters})\nRETURNS TABLE ({columns})\nSQL SECURITY DEFINER{clauses}\nRETURN {body}"
        )
    } else {
        let declared =
            resolved.parameter_columns.iter().map(|name| dialect.quote_identifier(name)).join(", ");
        let declaration =
            if declared.is_empty() { declared } else { format!(" WITH PARAMETERS ({declared})") };
        format!("{create} VIEW {name} ({columns}){clauses}{declaration}\nAS {body}")
    }
}
