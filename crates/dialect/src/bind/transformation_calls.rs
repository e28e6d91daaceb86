//! Calls of the functions of CDF Transformations that depend on more than the values of their arguments.
//!
//! A lookup is bound as a subquery over a table of `_cdf`, so that its grants and its pushdown apply.

use std::convert::Infallible;
use std::ops::ControlFlow;

use datafusion::common::{Result, plan_err};
use datafusion::sql::sqlparser::ast::{Expr as Sql, visit_expressions_mut};
use datafusion::sql::sqlparser::dialect::GenericDialect;
use datafusion::sql::sqlparser::parser::Parser;
use itertools::Itertools;

use super::Binder;
use super::column_names::derive_column_name;
use super::scope::Scope;
use crate::values::TypedExpr;

/// In these templates, the columns are renamed so that they capture no name in an argument.
const DATA_SET_LOOKUP: &str = "SELECT max(lookup__id) \
    FROM (SELECT id AS lookup__id, externalId AS lookup__key FROM _cdf.datasets) AS lookup__data_sets \
    WHERE lookup__key = argument__0";
const ASSET_LOOKUP: &str = "SELECT array_agg(named_struct('id', lookup__id, 'name', lookup__name)) \
    FROM (SELECT id AS lookup__id, name AS lookup__name, rootId AS lookup__root, dataSetId AS lookup__data_set \
    FROM _cdf.assets) AS lookup__assets WHERE ";
const ROOT_CONDITION: &str = "lookup__root IN (SELECT lookup__root_id \
    FROM (SELECT id AS lookup__root_id, name AS lookup__root_name FROM _cdf.assets) AS lookup__roots \
    WHERE lookup__root_name = argument__1)";
const ARGUMENT_PREFIX: &str = "argument__";

impl Binder<'_> {
    /// Returns `None` unless `name` is one of these functions and takes that many `arguments`.
    pub(super) fn bind_transformation_call(
        &mut self,
        name: &str,
        arguments: &[&Sql],
        scope: Scope,
    ) -> Result<Option<TypedExpr>> {
        let is_databricks = self.semantics.is_databricks();
        let list_names = |arguments: &[&Sql]| {
            arguments.iter().map(|argument| derive_column_name(argument, self.options.dialect)).collect_vec()
        };
        let value = match (name, arguments) {
            ("is_new", [_] | [_, _]) => TypedExpr::from_literal(true),
            ("node_reference" | "type_reference", [external_id]) => {
                let space = TypedExpr::from_literal(self.relations.get_instance_space()?);
                let external_id = self.bind_expr(external_id, scope)?;
                self.semantics.build_node_reference(&space, &external_id)?
            }
            ("node_reference" | "type_reference", [space, external_id]) => {
                let (space, external_id) =
                    (self.bind_expr(space, scope)?, self.bind_expr(external_id, scope)?);
                self.semantics.build_node_reference(&space, &external_id)?
            }
            ("dataset_id", [external_id]) => {
                let external_id = self.bind_expr(external_id, scope)?;
                let id = self.bind_lookup(DATA_SET_LOOKUP, arguments, scope)?;
                self.semantics.require_data_set_id(id, &external_id)?
            }
            ("asset_ids", _) if (1..=3).contains(&arguments.len()) => {
                self.bind_asset_ids(arguments, scope)?
            }
            ("get_names", [_, ..]) if is_databricks => {
                let names = list_names(arguments).into_iter().map(TypedExpr::from_literal).collect_vec();
                self.bind_exprs(arguments.iter().copied(), scope)?;
                self.semantics.build_array(&names)?
            }
            ("to_metadata", [_, ..]) if is_databricks => {
                let names = list_names(arguments);
                let values = self.bind_exprs(arguments.iter().copied(), scope)?;
                self.semantics.build_metadata(names, &values, &TypedExpr::new_null())?
            }
            ("to_metadata_except", [_, _, ..]) if is_databricks => {
                let names = list_names(&arguments[1..]);
                let values = self.bind_exprs(arguments.iter().copied(), scope)?;
                self.semantics.build_metadata(names, &values[1..], &values[0])?
            }
            ("try_get_unit", [_] | [_, _]) | ("convert_unit", [_, _, _] | [_, _, _, _]) => {
                let Some(units) = self.relations.get_unit_converter() else {
                    return plan_err!("{name} needs a connection to CDF, which has the unit catalog");
                };
                let values = self.bind_exprs(arguments.iter().copied(), scope)?;
                match name {
                    "try_get_unit" => self.semantics.build_unit_lookup(units, &values)?,
                    _ => self.semantics.build_unit_conversion(units, &values)?,
                }
            }
            _ => return Ok(None),
        };
        Ok(Some(value))
    }

    fn bind_asset_ids(&mut self, arguments: &[&Sql], scope: Scope) -> Result<TypedExpr> {
        let values = self.bind_exprs(arguments.iter().copied(), scope)?;
        let format_condition = |column: &str, index: usize| match values[index].element_type() {
            Some(_) => format!("{column} = ANY({ARGUMENT_PREFIX}{index})"),
            None => format!("{column} = {ARGUMENT_PREFIX}{index}"),
        };
        let mut conditions = vec![format_condition("lookup__name", 0)];
        // The root's name may be omitted before the data set ids, so the type tells them apart.
        for (index, value) in
            values.iter().enumerate().skip(1).filter(|(_, value)| !value.data_type.is_null())
        {
            conditions.push(match index == 1 && value.is_string() {
                true => ROOT_CONDITION.to_owned(),
                false => format_condition("lookup__data_set", index),
            });
        }
        let assets =
            self.bind_lookup(&format!("{ASSET_LOOKUP}{}", conditions.join(" AND ")), arguments, scope)?;
        self.semantics.require_asset_ids(assets, &values[0])
    }

    /// Binds the scalar subquery `template`, in which `argument__n` stands for `arguments[n]`.
    fn bind_lookup(&mut self, template: &str, arguments: &[&Sql], scope: Scope) -> Result<TypedExpr> {
        let mut query = Parser::new(&GenericDialect).try_with_sql(template)?.parse_query()?;
        let ControlFlow::Continue(()) = visit_expressions_mut(&mut query, |expr| {
            if let Sql::Identifier(name) = expr
                && let Some(Ok(index)) = name.value.strip_prefix(ARGUMENT_PREFIX).map(str::parse::<usize>)
            {
                *expr = arguments[index].clone();
            }
            ControlFlow::<Infallible>::Continue(())
        });
        self.bind_scalar_subquery(&query, scope)
    }
}
