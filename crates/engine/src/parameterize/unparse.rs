//! Formats a rewritten query as SQL. The output is always parsed and planned again before use.

use std::ops::ControlFlow;

use cdfsql_common::equals_ignore_case;
use cdfsql_dialect::Dialect;
use datafusion::sql::sqlparser::ast::{
    Expr, Ident, ObjectName, Query, TableFactor, Value, ValueWithSpan, VisitMut, VisitorMut,
};

use crate::catalog::CatalogObject;
use crate::resolved_definition::Binding;

/// Returns an expression that formats as exactly `text`.
pub(crate) fn build_verbatim_expr(text: String) -> Expr {
    Expr::Identifier(Ident::new(text))
}

/// Quotes strings itself: sqlparser's `Display` is wrong for one that contains `''` or a backslash.
pub(crate) fn format_sql<T: VisitMut + ToString>(mut node: T, dialect: Dialect) -> String {
    struct StringQuoter(Dialect);

    impl VisitorMut for StringQuoter {
        type Break = ();

        fn pre_visit_value(&mut self, value: &mut ValueWithSpan) -> ControlFlow<()> {
            if let Value::SingleQuotedString(text) | Value::DoubleQuotedString(text) = &value.value {
                value.value = Value::Placeholder(self.0.quote_string(text));
            }
            ControlFlow::Continue(())
        }
    }

    let _ = node.visit(&mut StringQuoter(dialect));
    node.to_string()
}

/// Fully qualifies each table and function, so that the query is independent of the current schema.
pub(super) fn qualify_names(query: &mut Query, references: &[(Binding, CatalogObject)], dialect: Dialect) {
    let _ = query.visit(&mut NameQualifier { references, dialect, cte_names: Vec::new() });
}

struct NameQualifier<'a> {
    references: &'a [(Binding, CatalogObject)],
    dialect: Dialect,
    /// A table with one of these names is not qualified.
    cte_names: Vec<String>,
}

impl NameQualifier<'_> {
    fn qualify_name(&self, name: &mut ObjectName, is_function: bool) {
        let written: Vec<_> = name.0.iter().filter_map(|part| Some(part.as_ident()?.value.clone())).collect();
        if matches!(&written[..], [only] if self.cte_names.iter().any(|cte_name| equals_ignore_case(cte_name, only)))
        {
            return;
        }
        let mut matches = self
            .references
            .iter()
            .filter(|(binding, _)| binding.written == written && binding.is_function == is_function);
        if let Some((_, object)) = matches.next().filter(|(_, first)| {
            matches.all(|(_, other)| other.get_qualified_name() == first.get_qualified_name())
        }) {
            *name = object
                .get_qualified_name()
                .map(|part| Ident::new(self.dialect.quote_identifier(part)))
                .to_vec()
                .into();
        }
    }
}

impl VisitorMut for NameQualifier<'_> {
    type Break = ();

    fn pre_visit_query(&mut self, query: &mut Query) -> ControlFlow<()> {
        let tables = query.with.iter().flat_map(|with| &with.cte_tables);
        self.cte_names.extend(tables.map(|table| table.alias.name.value.clone()));
        ControlFlow::Continue(())
    }

    fn pre_visit_table_factor(&mut self, factor: &mut TableFactor) -> ControlFlow<()> {
        match factor {
            TableFactor::Table { name, args, .. } => self.qualify_name(name, args.is_some()),
            TableFactor::Function { name, .. } => self.qualify_name(name, true),
            TableFactor::TableFunction { expr: Expr::Function(function), .. } => {
                self.qualify_name(&mut function.name, true)
            }
            _ => {}
        }
        ControlFlow::Continue(())
    }
}
