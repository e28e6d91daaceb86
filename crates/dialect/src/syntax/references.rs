//! The tables and table functions that a query names, so that they can be loaded before it is planned.

use std::convert::Infallible;
use std::ops::ControlFlow;

use cdfsql_common::equals_ignore_case;
use datafusion::sql::sqlparser::ast::{Expr, ObjectName, Query, Spanned, TableFactor, Visit, Visitor};
use datafusion::sql::sqlparser::tokenizer::{Location, Span};
use itertools::Itertools;

use crate::functions;

/// A table or table function that a query references.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct RelationReference {
    /// The name as it will be passed to [`crate::RelationProvider`].
    pub name: Vec<String>,
    pub is_function: bool,
}

/// Returns the distinct references of `query`, excluding CTEs and built-in table functions.
pub fn collect_references(query: &Query) -> Vec<RelationReference> {
    collect_located_references(query).into_iter().map(|(reference, _)| reference).unique().collect()
}

/// Returns where `query` first names `reference`.
pub fn find_reference_location(query: &Query, reference: &RelationReference) -> Option<Location> {
    collect_located_references(query)
        .into_iter()
        .find(|(other, _)| other == reference)
        .map(|(_, span)| span.start)
}

/// Returns each occurrence of a reference in `query`, with the span of its name.
pub fn collect_located_references(query: &Query) -> Vec<(RelationReference, Span)> {
    let mut collector = ReferenceCollector::default();
    let ControlFlow::Continue(()) = query.visit(&mut collector);
    collector.found
}

/// Returns the name of the table or table function in `factor`, and whether it is a function.
pub(crate) fn get_relation_name(factor: &TableFactor) -> Option<(&ObjectName, bool)> {
    match factor {
        TableFactor::Table { name, args, .. } => Some((name, args.is_some())),
        TableFactor::Function { name, .. } => Some((name, true)),
        TableFactor::TableFunction { expr: Expr::Function(call), .. } => Some((&call.name, true)),
        _ => None,
    }
}

pub(crate) fn get_name_parts(name: &ObjectName) -> Vec<String> {
    name.0
        .iter()
        .map(|part| part.as_ident().map_or_else(|| part.to_string(), |ident| ident.value.clone()))
        .collect()
}

/// The WITH list of a query that is being visited.
struct CteScope {
    names: Vec<String>,
    /// The list's queries are visited first and in order; each sees those before it.
    visited_count: usize,
    recursive: bool,
}

#[derive(Default)]
struct ReferenceCollector {
    enclosing: Vec<CteScope>,
    found: Vec<(RelationReference, Span)>,
}

impl ReferenceCollector {
    fn is_cte(&self, name: &str) -> bool {
        self.enclosing.iter().any(|list| {
            let visible = list.visited_count + usize::from(list.recursive);
            list.names.iter().take(visible).any(|cte_name| equals_ignore_case(cte_name, name))
        })
    }
}

impl Visitor for ReferenceCollector {
    type Break = Infallible;

    fn pre_visit_query(&mut self, query: &Query) -> ControlFlow<Infallible> {
        let tables = query.with.iter().flat_map(|with| &with.cte_tables);
        self.enclosing.push(CteScope {
            names: tables.map(|table| table.alias.name.value.clone()).collect(),
            visited_count: 0,
            recursive: query.with.as_ref().is_some_and(|with| with.recursive),
        });
        ControlFlow::Continue(())
    }

    fn post_visit_query(&mut self, _: &Query) -> ControlFlow<Infallible> {
        self.enclosing.pop();
        if let Some(parent) = self.enclosing.last_mut() {
            parent.visited_count += 1;
        }
        ControlFlow::Continue(())
    }

    /// These functions are bound as subqueries. The query does not spell out their tables, so those have no span.
    fn pre_visit_expr(&mut self, expr: &Expr) -> ControlFlow<Infallible> {
        if let Expr::Function(call) = expr
            && let Some(function) = call.name.0.last().and_then(|part| part.as_ident())
            && let Some((_, table)) = [("dataset_id", "datasets"), ("asset_ids", "assets")]
                .into_iter()
                .find(|(name, _)| function.value.eq_ignore_ascii_case(name))
        {
            let name = vec!["_cdf".to_owned(), table.to_owned()];
            self.found.push((RelationReference { name, is_function: false }, Span::empty()));
        }
        ControlFlow::Continue(())
    }

    fn pre_visit_table_factor(&mut self, factor: &TableFactor) -> ControlFlow<Infallible> {
        let Some((name, is_function)) = get_relation_name(factor) else { return ControlFlow::Continue(()) };
        let (name, span) = (get_name_parts(name), name.span());
        let is_resolved_by_binder = match is_function {
            true => {
                functions::resolve_generator_name(&name).is_some()
                    || name == [super::token_rewrites::SUMMARIZE_FUNCTION]
            }
            false => matches!(&name[..], [name] if self.is_cte(name)),
        };
        if !is_resolved_by_binder {
            self.found.push((RelationReference { name, is_function }, span));
        }
        ControlFlow::Continue(())
    }
}
