use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, Field, FieldRef, Schema};
use datafusion::common::tree_node::TreeNode;
use datafusion::common::{DFSchema, DFSchemaRef, Result, ScalarValue, plan_err};
use datafusion::execution::context::ExecutionProps;
use datafusion::logical_expr::physical_planning_context::PhysicalPlanningContext;
use datafusion::logical_expr::simplify::SimplifyContext;
use datafusion::physical_expr::create_physical_expr;

use datafusion::logical_expr::Expr;
use datafusion::optimizer::simplify_expressions::ExprSimplifier;

/// An expression with its type, so that building on it needs no schema.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct TypedExpr {
    pub expr: Expr,
    pub data_type: DataType,
}

impl TypedExpr {
    pub fn new(expr: Expr, data_type: DataType) -> Self {
        Self { expr, data_type }
    }

    pub fn from_literal(value: impl Into<ScalarValue>) -> Self {
        let value = value.into();
        Self { data_type: value.data_type(), expr: Expr::Literal(value, None) }
    }

    pub fn new_null() -> Self {
        Self::from_literal(ScalarValue::Null)
    }

    pub fn new_boolean(expr: Expr) -> Self {
        Self::new(expr, DataType::Boolean)
    }

    pub fn is_null(&self) -> Self {
        Self::new_boolean(self.expr.clone().is_null())
    }

    pub fn is_not_null(&self) -> Self {
        Self::new_boolean(self.expr.clone().is_not_null())
    }

    pub fn to_field(&self) -> FieldRef {
        Arc::new(Field::new("argument", self.data_type.clone(), true))
    }

    pub fn as_literal(&self) -> Option<&ScalarValue> {
        self.expr.as_literal()
    }

    /// Evaluates a constant expression such as `7 * 86400`. Returns `None` if it is not constant.
    pub fn evaluate_constant(&self) -> Result<Option<ScalarValue>> {
        if self.expr.any_column_refs() {
            return Ok(None);
        }
        Ok(simplify_expr(self.expr.clone(), &Arc::new(DFSchema::empty()))?.as_literal().cloned())
    }

    /// Evaluates an expression of literals and kernels. Unlike constant folding, this returns its error.
    pub fn evaluate_kernels(&self) -> Result<ScalarValue> {
        let context = PhysicalPlanningContext::default();
        let compiled =
            create_physical_expr(&self.expr, &DFSchema::empty(), &ExecutionProps::new(), &context)?;
        let batch = RecordBatch::new_empty(Arc::new(Schema::empty()));
        ScalarValue::try_from_array(&compiled.evaluate(&batch)?.into_array(1)?, 0)
    }

    pub fn as_string(&self) -> Option<&str> {
        self.as_literal()?.try_as_str()?
    }

    pub fn as_integer(&self) -> Option<i64> {
        let literal = self.as_literal().filter(|_| self.data_type.is_integer())?;
        literal.cast_to(&DataType::Int64).ok()?.try_into().ok()
    }

    /// Returns the value of a string argument that must be known at planning time, such as a unit or a format.
    pub fn require_constant_string(&self, parameter_name: &str) -> Result<&str> {
        self.as_string().map_or_else(|| plan_err!("{parameter_name} must be a constant string"), Ok)
    }

    pub fn is_string(&self) -> bool {
        self.data_type == DataType::Utf8
    }

    /// The type of a list's elements.
    pub fn element_type(&self) -> Option<&DataType> {
        match &self.data_type {
            DataType::List(element) => Some(element.data_type()),
            _ => None,
        }
    }
}

pub(crate) fn contains_node(expr: &Expr, predicate: impl Fn(&Expr) -> bool) -> bool {
    expr.exists(|expr| Ok(predicate(expr))).unwrap_or(false)
}

/// Coerces and simplifies `expr` so that it can be evaluated outside a plan.
pub(crate) fn simplify_expr(expr: Expr, columns: &DFSchemaRef) -> Result<Expr> {
    let simplifier = ExprSimplifier::new(SimplifyContext::builder().with_schema(Arc::clone(columns)).build());
    simplifier.simplify(simplifier.coerce(expr, columns)?)
}
