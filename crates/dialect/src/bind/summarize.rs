//! `SUMMARIZE query`: one row of statistics for each column, computed in one pass.

use arrow::datatypes::DataType;
use datafusion::common::{Result, plan_err};
use datafusion::sql::sqlparser::ast;
use itertools::Itertools;

use super::Binder;
use super::bound_select::BoundSelect;
use super::scope::{ProjectionItem, Relation};
use crate::functions::AggregateCall;
use crate::values::TypedExpr;

const COLUMN_NAMES: [&str; 12] = [
    "column_name",
    "column_type",
    "min",
    "max",
    "approx_unique",
    "avg",
    "std",
    "q25",
    "q50",
    "q75",
    "count",
    "null_percentage",
];

impl Binder<'_> {
    pub(super) fn bind_summarize(&mut self, query: &ast::Query) -> Result<Relation> {
        let input = self.bind_query(query, None)?;
        if input.columns.is_empty() {
            return plan_err!("SUMMARIZE requires a query with at least one column");
        }
        let rows: Vec<_> =
            input.to_projection_items().into_iter().map(|item| self.build_statistics(item)).try_collect()?;
        let build_list = |index: usize| {
            self.semantics.build_array(&rows.iter().map(|row| row[index].clone()).collect_vec())
        };
        let lists: Vec<_> = (0..COLUMN_NAMES.len()).map(build_list).try_collect()?;
        let elements = self.semantics.build_generator("unnest", &lists, false, false)?;
        let items = COLUMN_NAMES
            .iter()
            .zip(elements)
            .map(|(name, (_, value))| ProjectionItem { name: name.to_string(), value });
        self.build_select_plan(input.plan, BoundSelect::from_items(items.collect()))
    }

    /// Returns the values of `COLUMN_NAMES` for `column`. Those that do not apply to its type are NULL.
    fn build_statistics(&self, column: ProjectionItem) -> Result<[TypedExpr; 12]> {
        let semantics = &self.semantics;
        let value = semantics.canonicalize_type(column.value)?;
        let is_scalar = !value.data_type.is_nested() && !value.data_type.is_null();
        let number =
            if value.data_type.is_numeric() { Some(semantics.coerce_to_float(&value)?) } else { None };
        let aggregate = |name: &str, arguments: Vec<TypedExpr>| {
            let call = AggregateCall {
                arguments,
                distinct: false,
                filter: None,
                order: Vec::new(),
                ignore_nulls: false,
                over: None,
            };
            semantics.build_aggregate(name, call)
        };
        let aggregate_scalar = |name: &str, data_type: &DataType| {
            let result =
                if is_scalar { aggregate(name, vec![value.clone()])? } else { TypedExpr::new_null() };
            semantics.build_cast(&result, data_type)
        };
        let aggregate_number = |name: &str, fraction: Option<f64>| match &number {
            Some(number) => aggregate(
                name,
                [number.clone()].into_iter().chain(fraction.map(TypedExpr::from_literal)).collect(),
            ),
            None => semantics.build_cast(&TypedExpr::new_null(), &DataType::Float64),
        };
        let null_percent = semantics.build_if(
            value.is_null(),
            TypedExpr::from_literal(100.0),
            &TypedExpr::from_literal(0.0),
        )?;
        Ok([
            TypedExpr::from_literal(column.name),
            TypedExpr::from_literal(semantics.format_type(&value.data_type)),
            aggregate_scalar("min", &DataType::Utf8)?,
            aggregate_scalar("max", &DataType::Utf8)?,
            aggregate_scalar("approx_count_distinct", &DataType::Int64)?,
            aggregate_number("avg", None)?,
            aggregate_number("stddev", None)?,
            aggregate_number("percentile", Some(0.25))?,
            aggregate_number("percentile", Some(0.5))?,
            aggregate_number("percentile", Some(0.75))?,
            aggregate("count", vec![TypedExpr::from_literal(1i64)])?,
            aggregate("avg", vec![null_percent])?,
        ])
    }
}
