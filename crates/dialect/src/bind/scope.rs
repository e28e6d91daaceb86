//! The columns of a plan as SQL names them, and which of them an expression can see.

use std::cell::RefCell;
use std::collections::HashMap;
use std::sync::Arc;

use arrow::datatypes::{DataType, FieldRef};
use datafusion::common::{Column, Result};
use datafusion::logical_expr::{Expr, LogicalPlan, Projection};
use datafusion::sql::sqlparser::ast::{NamedWindowDefinition, Query};

use super::column_names::make_unique_name;
use crate::values::TypedExpr;

#[derive(Clone, Debug)]
pub(super) struct ScopeColumn {
    /// The alias or name of its table, as written in FROM.
    pub table: Arc<[String]>,
    pub name: String,
    /// The column's name in the plan.
    pub column: Column,
    pub data_type: DataType,
    /// Set on each join input's copy of a USING column.
    pub needs_qualifier: bool,
    /// A column that is NULL exactly where an outer join found no row of this column's table.
    pub row_marker: Option<Column>,
}

impl ScopeColumn {
    pub fn to_typed_expr(&self) -> TypedExpr {
        TypedExpr::new(Expr::Column(self.column.clone()), self.data_type.clone())
    }
}

/// One entry of a select list.
#[derive(Clone, Debug)]
pub(super) struct ProjectionItem {
    pub name: String,
    pub value: TypedExpr,
}

#[derive(Clone, Debug)]
pub(super) struct Relation {
    pub plan: LogicalPlan,
    pub columns: Vec<ScopeColumn>,
}

impl Relation {
    /// Assigns `names` to the leading columns of `plan`.
    pub fn new(plan: LogicalPlan, names: impl IntoIterator<Item = String>) -> Self {
        let table: Arc<[String]> = Arc::new([]);
        let named = |((qualifier, field), name): ((_, &FieldRef), String)| ScopeColumn {
            table: Arc::clone(&table),
            name,
            column: Column::from((qualifier, field)),
            data_type: field.data_type().clone(),
            needs_qualifier: false,
            row_marker: None,
        };
        let columns = plan.schema().iter().zip(names).map(named).collect();
        Self { plan, columns }
    }

    /// Uses the field names of the schema of `plan`.
    pub fn from_plan(plan: LogicalPlan) -> Self {
        let names: Vec<String> = plan.schema().fields().iter().map(|field| field.name().clone()).collect();
        Self::new(plan, names)
    }

    pub fn build_projection(input: LogicalPlan, items: Vec<ProjectionItem>) -> Result<Self> {
        let mut used_names = HashMap::new();
        let (names, exprs): (Vec<_>, Vec<_>) = items
            .into_iter()
            .map(|ProjectionItem { name, value }| {
                let unique = make_unique_name(&name, &mut used_names);
                let is_named = matches!(&value.expr, Expr::Column(column) if column.name == unique);
                (name, if is_named { value.expr } else { value.expr.alias(unique) })
            })
            .unzip();
        Ok(Self::new(LogicalPlan::Projection(Projection::try_new(exprs, Arc::new(input))?), names))
    }

    pub fn get_column_names(&self) -> Vec<String> {
        self.columns.iter().map(|column| column.name.clone()).collect()
    }

    pub fn to_projection_items(&self) -> Vec<ProjectionItem> {
        self.columns
            .iter()
            .map(|column| ProjectionItem { name: column.name.clone(), value: column.to_typed_expr() })
            .collect()
    }
}

/// Bound subqueries, each with its table count.
pub(super) type SubqueryCache = RefCell<Vec<(Query, Relation, usize)>>;

#[derive(Clone, Copy)]
pub(super) struct Scope<'a> {
    pub columns: &'a [ScopeColumn],
    /// The select list, where a clause may use its names.
    pub aliases: &'a [ProjectionItem],
    pub aliases_first: bool,
    /// What Databricks calls `window` after `GROUP BY window(t, width)`.
    pub time_window: Option<&'a ProjectionItem>,
    pub lambda_parameters: &'a [FieldRef],
    pub windows: &'a [NamedWindowDefinition],
    /// Set where expressions are matched against each other, as with GROUP BY. Binding a subquery twice
    /// would give its tables different aliases.
    pub subquery_cache: Option<&'a SubqueryCache>,
    /// The enclosing query of a subquery, or the tables that precede a lateral one.
    pub outer: Option<&'a Scope<'a>>,
}

impl<'a> Scope<'a> {
    pub fn new(columns: &'a [ScopeColumn], outer: Option<&'a Scope<'a>>) -> Self {
        Self {
            columns,
            aliases: &[],
            aliases_first: false,
            time_window: None,
            lambda_parameters: &[],
            windows: &[],
            subquery_cache: None,
            outer,
        }
    }

    pub fn has_column(&self, column: &Column) -> bool {
        self.columns.iter().any(|own| own.column == *column || own.row_marker.as_ref() == Some(column))
    }

    /// Iterates over this scope and its enclosing scopes, innermost first.
    pub fn iter_levels(&self) -> impl Iterator<Item = &Scope<'a>> {
        std::iter::successors(Some(self), |scope| scope.outer)
    }
}
