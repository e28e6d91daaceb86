//! From a syntax tree to a plan: resolves names, and builds each clause from typed expressions.
//!
//! A column's SQL name is separate from its name in the plan (see [`scope::ScopeColumn`]), so SQL names
//! may repeat and differ in case while DataFusion's stay unique.

mod aggregate;
mod asof_join;
mod bound_select;
mod call;
mod column_names;
mod correlation;
mod expr;
mod frame_exclusion;
mod from;
mod gap_fill;
mod gap_fill_range;
mod grouping;
mod in_list;
mod join;
mod limits;
mod literal;
mod nodes;
mod operator;
mod ordering;
mod outer_aggregate;
mod pivot;
mod query;
mod resolve;
mod scope;
mod select;
mod select_plan;
mod set_operations;
mod short_circuit;
mod subquery;
mod summarize;
mod transformation_calls;
mod wildcard;
mod window;

use std::collections::{HashMap, HashSet};

use arrow::datatypes::DataType;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, Result};
use datafusion::logical_expr::{Expr, LogicalPlan};
use datafusion::sql::sqlparser::ast;

use self::scope::{ProjectionItem, Relation, Scope};
use crate::values::{ExprBuilder, resolve_interval_units};
use crate::{Parameter, PlanOptions, RelationProvider};

/// Binding recurses as deep as the syntax tree, with large frames in an unoptimised build.
const BINDER_STACK_BYTES: usize = 16 << 20;

/// The result of [`plan_query`].
#[derive(Clone, Debug)]
pub struct PlannedQuery {
    pub plan: LogicalPlan,
    /// As the dialect shows them. Unlike the names in the plan's schema, they may repeat.
    pub column_names: Vec<String>,
    /// The unbound placeholders (`$1`, `:name`), each with its declared or inferred type.
    pub parameters: Vec<(String, Option<DataType>)>,
}

/// Plans a query returned by [`crate::parse_query`].
pub fn plan_query(
    query: &ast::Query,
    options: &PlanOptions,
    relations: &dyn RelationProvider,
) -> Result<PlannedQuery> {
    stacker::maybe_grow(BINDER_STACK_BYTES / 2, BINDER_STACK_BYTES, || {
        let mut binder = Binder::new(options, relations)?;
        if !binder.semantics.is_databricks() {
            binder.row_names = wildcard::collect_row_names(query);
        }
        let mut result = binder.bind_query(query, None)?;
        limits::check_plan_depth(&result.plan)?;
        binder.check_outer_aggregates(&result.plan)?;
        if result
            .columns
            .iter()
            .any(|column| binder.semantics.get_result_type(&column.data_type) != column.data_type)
        {
            let canonicalize = |item: ProjectionItem| {
                Ok(ProjectionItem { value: binder.semantics.convert_to_result(item.value)?, ..item })
            };
            let items = result.to_projection_items().into_iter().map(canonicalize).collect::<Result<_>>()?;
            result = Relation::build_projection(result.plan, items)?;
        }
        resolve_interval_units(&result.plan)?;
        Ok(PlannedQuery {
            parameters: binder.infer_placeholder_types(&result.plan)?,
            column_names: result.columns.into_iter().map(|column| column.name).collect(),
            plan: short_circuit::apply_short_circuit_rewrites(result.plan)?,
        })
    })
}

/// Plans an expression that reads no table, such as a parameter's default.
pub fn plan_constant(
    expr: &ast::Expr,
    options: &PlanOptions,
    relations: &dyn RelationProvider,
) -> Result<Expr> {
    stacker::maybe_grow(BINDER_STACK_BYTES / 2, BINDER_STACK_BYTES, || {
        let mut binder = Binder::new(options, relations)?;
        let value = binder.bind_row_expr(expr, Scope::new(&[], None), "a constant")?;
        Ok(binder.semantics.convert_to_result(value)?.expr)
    })
}

struct Binder<'a> {
    semantics: ExprBuilder,
    options: &'a PlanOptions,
    relations: &'a dyn RelationProvider,
    /// The CTEs in scope, innermost last.
    ctes: Vec<query::BoundCte>,
    /// The names returned by [`Self::generate_unique_name`], each with the last numeric suffix tried.
    generated_names: HashMap<String, usize>,
    unbound_placeholders: Vec<(String, Option<DataType>)>,
    /// Number of tables in the plan. A CTE's tables are counted at each reference.
    table_count: usize,
    /// The aggregates that subqueries have passed to an enclosing query, by the column that stands for each.
    outer_aggregates: HashMap<Column, Expr>,
    /// The lower-case names that may be whole-row references.
    row_names: HashSet<String>,
}

impl<'a> Binder<'a> {
    fn new(options: &'a PlanOptions, relations: &'a dyn RelationProvider) -> Result<Self> {
        // A stored function's arguments may reference the caller's columns, which must not be shadowed.
        let mut names = HashMap::new();
        for (_, parameter) in &options.parameters.named {
            let Parameter::Bound(value) = parameter else { continue };
            value.apply(|expr| {
                if let Expr::OuterReferenceColumn(_, column) = expr {
                    let name = column.relation.as_ref().map_or(column.name(), |table| table.table());
                    names.insert(name.to_owned(), 1);
                }
                Ok(TreeNodeRecursion::Continue)
            })?;
        }
        let semantics = ExprBuilder::new(options.dialect, &options.time_zone)?;
        Ok(Self {
            semantics,
            options,
            relations,
            ctes: Vec::new(),
            generated_names: names,
            unbound_placeholders: Vec::new(),
            table_count: 0,
            outer_aggregates: HashMap::new(),
            row_names: HashSet::new(),
        })
    }

    /// Returns a table alias or internal column name that is unique within the statement.
    fn generate_unique_name(&mut self, base_name: &str) -> String {
        column_names::make_unique_name(base_name, &mut self.generated_names)
    }

    fn infer_placeholder_types(&mut self, plan: &LogicalPlan) -> Result<Vec<(String, Option<DataType>)>> {
        if !self.unbound_placeholders.is_empty() {
            plan.apply_with_subqueries(|node| {
                node.apply_expressions(|expr| {
                    expr.apply(|expr| {
                        if let Expr::Placeholder(placeholder) = expr
                            && let Some((_, inferred_type @ None)) =
                                self.unbound_placeholders.iter_mut().find(|(id, _)| *id == placeholder.id)
                        {
                            *inferred_type =
                                placeholder.field.as_ref().map(|field| field.data_type().clone());
                        }
                        Ok(TreeNodeRecursion::Continue)
                    })
                })
            })?;
        }
        Ok(std::mem::take(&mut self.unbound_placeholders))
    }
}
