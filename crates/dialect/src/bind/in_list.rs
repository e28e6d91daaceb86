//! The items of `IN (...)`.

use datafusion::common::{Result, ScalarValue};
use datafusion::sql::sqlparser::ast::{Expr as Sql, Value};

use super::Binder;
use super::scope::Scope;
use crate::values::TypedExpr;

impl Binder<'_> {
    /// Binds `items`. A parameter that is bound to an array expands to its elements, unless `value` is an array.
    pub(super) fn bind_in_list_items(
        &mut self,
        value: &TypedExpr,
        items: &[Sql],
        scope: Scope,
    ) -> Result<Vec<TypedExpr>> {
        let mut expanded = Vec::with_capacity(items.len());
        for item in items {
            let bound = self.bind_expr(item, scope)?;
            let is_parameter =
                matches!(item, Sql::Value(literal) if matches!(literal.value, Value::Placeholder(_)));
            if is_parameter
                && value.element_type().is_none()
                && bound.element_type().is_some()
                && let Some(ScalarValue::List(list)) = bound.evaluate_constant()?
            {
                let Some(elements) = list.iter().next().flatten() else {
                    expanded.push(TypedExpr::new_null());
                    continue;
                };
                for index in 0..elements.len() {
                    expanded.push(TypedExpr::from_literal(ScalarValue::try_from_array(&elements, index)?));
                }
            } else {
                expanded.push(bound);
            }
        }
        Ok(expanded)
    }
}
