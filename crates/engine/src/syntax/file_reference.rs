//! Rewrites `FROM 'tags.csv'` to `FROM read_files('tags.csv') tags`.

use std::convert::Infallible;
use std::ops::ControlFlow;
use std::path::Path;

use cdfsql_common::equals_ignore_case;
use cdfsql_dialect::RelationReference;
use datafusion::sql::sqlparser::ast::{
    Expr, FunctionArg, FunctionArgExpr, Ident, ObjectName, Query, TableAlias, TableFactor, TableFunctionArgs,
    Value, VisitMut, VisitorMut,
};

const FUNCTION_NAME: &str = "read_files";

/// Returns whether `reference` is a call of `read_files`.
pub(crate) fn is_file_reference(reference: &RelationReference) -> bool {
    reference.is_function && matches!(&reference.name[..], [name] if equals_ignore_case(name, FUNCTION_NAME))
}

pub(super) fn rewrite_file_references(query: &mut Query) {
    let ControlFlow::Continue(()) = query.visit(&mut PathRewriter);
}

struct PathRewriter;

impl VisitorMut for PathRewriter {
    type Break = Infallible;

    fn pre_visit_table_factor(&mut self, factor: &mut TableFactor) -> ControlFlow<Infallible> {
        if let TableFactor::Table { name, alias, args: args @ None, .. } = factor
            && let [part] = &name.0[..]
            && let Some(Ident { value: path, quote_style: Some('\''), span }) = part.as_ident().cloned()
        {
            let stem = Path::new(&path).file_stem().map(|stem| stem.to_string_lossy().into_owned());
            let to_alias = |stem| TableAlias {
                explicit: true,
                name: Ident::with_quote('"', stem),
                columns: Vec::new(),
                at: None,
            };
            *alias = alias.take().or_else(|| stem.map(to_alias));
            *name = ObjectName::from(vec![Ident::with_span(span, FUNCTION_NAME)]);
            let argument =
                FunctionArg::Unnamed(FunctionArgExpr::Expr(Expr::value(Value::SingleQuotedString(path))));
            *args = Some(TableFunctionArgs { args: vec![argument], settings: None });
        }
        ControlFlow::Continue(())
    }
}
