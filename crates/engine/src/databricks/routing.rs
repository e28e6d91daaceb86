//! Decides whether the engine or Spark runs a statement that is given to an attached Spark session.

use cdfsql_common::equals_ignore_case;
use cdfsql_connectors::AnalysisFunction;

use crate::{ErrorKind, RelationReference, Statement};

/// Returns whether `statement` references an object of `catalog`, and none that may be Spark's.
pub fn is_statement_for_catalog(statement: &Statement, catalog: &str) -> bool {
    let is_query = statement.as_query().is_some();
    // `None` for a function that both may have, such as `explode`.
    let is_in_catalog = |reference: &RelationReference| match &reference.name[..] {
        [function] if reference.is_function => {
            let name = function.to_lowercase();
            let is_analysis = AnalysisFunction::ALL.iter().any(|function| function.get_name() == name);
            (is_analysis || name.ends_with("_udtf")).then_some(true)
        }
        // An unqualified table may be one of Spark's temporary views.
        [_] if is_query => Some(false),
        parts => Some(parts.first().is_some_and(|first| equals_ignore_case(first, catalog))),
    };
    statement.collect_references().iter().filter_map(is_in_catalog).min() == Some(true)
}

/// Returns whether an error with `sqlstate` means that the query needs a function or syntax that the engine
/// lacks. Any other error is the user's, and Spark must not be given the query.
pub fn is_spark_only_error(sqlstate: &str) -> bool {
    [ErrorKind::Unsupported, ErrorKind::UnknownFunction, ErrorKind::Syntax]
        .iter()
        .any(|kind| kind.get_sqlstate() == sqlstate)
}
