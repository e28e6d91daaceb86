//! Expressions over numbered input columns, evaluated by a kernel on a separate batch.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, RecordBatch, RecordBatchOptions, new_null_array};
use arrow::compute::concat;
use arrow::datatypes::{DataType, Field, Schema};
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, DFSchema, DataFusionError, Result};
use datafusion::execution::context::ExecutionProps;
use datafusion::logical_expr::physical_planning_context::PhysicalPlanningContext;
use datafusion::logical_expr::{Expr, Volatility};
use datafusion::physical_expr::{PhysicalExpr, create_physical_expr};

use crate::error::is_limit_error;
use crate::values::{ExprBuilder, Kernel, TypedExpr, simplify_expr};

/// An argument of up to this many nodes may be repeated, so that the planner can inspect the rewrite.
const MAX_REPEATED_NODES: usize = 32;

pub(super) fn build_input_column(index: usize) -> Expr {
    Expr::Column(Column::new_unqualified(format_input_name(index)))
}

fn format_input_name(index: usize) -> String {
    format!("input_{index}")
}

/// Creates the kernel of a function `name` that evaluates `body`.
pub(super) fn create_body_kernel(name: &str, return_type: DataType, body: &Expr) -> Kernel {
    let mut hasher = DefaultHasher::new();
    body.hash(&mut hasher);
    let kernel = Kernel::new(name, return_type)
        .with_captured_setting(hasher.finish().to_string())
        .with_fallibility(true);
    if body.is_volatile() { kernel.with_volatility(Volatility::Volatile) } else { kernel }
}

/// Evaluates `body` on the `row_count` rows of `inputs`.
pub(super) fn evaluate_expr(body: &Expr, inputs: Vec<ArrayRef>, row_count: usize) -> Result<ArrayRef> {
    let batch = build_batch(inputs, row_count)?;
    compile_expr(body, &batch)?.evaluate(&batch)?.into_array(row_count)
}

fn build_batch(inputs: Vec<ArrayRef>, row_count: usize) -> Result<RecordBatch> {
    let field = |(index, values): (usize, &ArrayRef)| {
        Field::new(format_input_name(index), values.data_type().clone(), true)
    };
    let schema = Arc::new(Schema::new(inputs.iter().enumerate().map(field).collect::<Vec<_>>()));
    let options = RecordBatchOptions::new().with_row_count(Some(row_count));
    Ok(RecordBatch::try_new_with_options(schema, inputs, &options)?)
}

fn compile_expr(body: &Expr, batch: &RecordBatch) -> Result<Arc<dyn PhysicalExpr>> {
    let columns = Arc::new(DFSchema::try_from(batch.schema())?);
    let body = simplify_expr(body.clone(), &columns)?;
    create_physical_expr(&body, &columns, &ExecutionProps::new(), &PhysicalPlanningContext::default())
}

/// Evaluates `body` on `batch`. The result is NULL in each row for which it fails.
fn evaluate_or_null(body: &dyn PhysicalExpr, batch: &RecordBatch, data_type: &DataType) -> Result<ArrayRef> {
    let row_count = batch.num_rows();
    match body.evaluate(batch).and_then(|values| values.into_array(row_count)) {
        Err(error @ (DataFusionError::Internal(_) | DataFusionError::ResourcesExhausted(_))) => Err(error),
        Err(error) if is_limit_error(&error) => Err(error),
        Err(_) if row_count <= 1 => Ok(new_null_array(data_type, row_count)),
        Err(_) => {
            let middle = row_count / 2;
            let first = evaluate_or_null(body, &batch.slice(0, middle), data_type)?;
            let second = evaluate_or_null(body, &batch.slice(middle, row_count - middle), data_type)?;
            Ok(concat(&[&first, &second])?)
        }
        values => values,
    }
}

/// Counts the nodes of `expr` that satisfy `predicate`, and stops counting at `limit`.
fn count_nodes(expr: &Expr, limit: usize, predicate: impl Fn(&Expr) -> bool) -> Result<usize> {
    let mut count = 0;
    expr.apply(|node| {
        count += usize::from(predicate(node));
        Ok(if count < limit { TreeNodeRecursion::Continue } else { TreeNodeRecursion::Stop })
    })?;
    Ok(count)
}

/// Replaces each of `arguments` by an input column, except literals.
fn replace_with_inputs(arguments: &[TypedExpr]) -> Vec<TypedExpr> {
    let replace = |(index, argument): (usize, &TypedExpr)| match argument.as_literal() {
        Some(_) => argument.clone(),
        None => TypedExpr::new(build_input_column(index), argument.data_type.clone()),
    };
    arguments.iter().enumerate().map(replace).collect()
}

impl ExprBuilder {
    /// Builds `build(arguments)`. If that repeats a large or volatile argument, the result is one call
    /// that evaluates each argument once. Otherwise nested calls would grow exponentially.
    pub fn build_without_duplication(
        &self,
        name: &str,
        arguments: &[TypedExpr],
        build: impl Fn(&Self, &[TypedExpr]) -> Result<TypedExpr>,
    ) -> Result<TypedExpr> {
        let mut unrepeatable_inputs = Vec::new();
        for (index, argument) in arguments.iter().enumerate() {
            if count_nodes(&argument.expr, MAX_REPEATED_NODES, |_| true)? == MAX_REPEATED_NODES
                || argument.expr.is_volatile()
            {
                unrepeatable_inputs.push(build_input_column(index));
            }
        }
        if !unrepeatable_inputs.is_empty()
            && let Ok(body) = build(self, &replace_with_inputs(arguments))
        {
            for input in &unrepeatable_inputs {
                if count_nodes(&body.expr, 2, |node| node == input)? > 1 {
                    let kernel = create_body_kernel(&format!("evaluate_{name}"), body.data_type, &body.expr);
                    return Ok(kernel.map_arrays(arguments, move |arrays| {
                        evaluate_expr(&body.expr, arrays.to_vec(), arrays[0].len())
                    }));
                }
            }
        }
        build(self, arguments)
    }

    /// Builds a call of the function `name` whose run-time errors become NULL.
    pub fn build_try_function(&self, name: &str, arguments: &[TypedExpr]) -> Result<TypedExpr> {
        self.build_try_call(&format!("try_{name}"), arguments, |arguments| {
            self.build_function(name, arguments)
        })
    }

    /// Builds `build(arguments)` so that its run-time errors become NULL. Errors in `arguments` remain.
    pub fn build_try_call(
        &self,
        name: &str,
        arguments: &[TypedExpr],
        build: impl Fn(&[TypedExpr]) -> Result<TypedExpr>,
    ) -> Result<TypedExpr> {
        let body = match build(&replace_with_inputs(arguments)) {
            // A literal that does not convert fails while the call is built.
            Err(DataFusionError::Execution(_)) => return Ok(TypedExpr::new_null()),
            body => body?,
        };
        let kernel = create_body_kernel(name, body.data_type.clone(), &body.expr).with_fallibility(false);
        Ok(kernel.map_arrays(arguments, move |arrays| {
            let batch = build_batch(arrays.to_vec(), arrays[0].len())?;
            match compile_expr(&body.expr, &batch) {
                Ok(compiled) => evaluate_or_null(compiled.as_ref(), &batch, &body.data_type),
                // Constant folding found the error.
                Err(_) => Ok(new_null_array(&body.data_type, batch.num_rows())),
            }
        }))
    }
}
