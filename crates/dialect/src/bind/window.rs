//! OVER: named windows, and frames.

use arrow::datatypes::DataType;
use datafusion::common::{Result, ScalarValue, plan_datafusion_err, plan_err};
use datafusion::logical_expr::{Operator, SortExpr, WindowFrame, WindowFrameBound};
use datafusion::sql::sqlparser::ast::{self, NamedWindowExpr, WindowFrameUnits, WindowType};

use super::Binder;
use super::frame_exclusion::FrameExclusion;
use super::resolve::filter_by_name;
use super::scope::Scope;
use crate::functions::WindowSpec;
use crate::syntax::FRAME_EXCLUSION_FUNCTION;
use crate::types::INTERVAL;
use crate::values::TypedExpr;

impl Binder<'_> {
    pub(super) fn bind_window_spec(
        &mut self,
        window: &WindowType,
        scope: Scope,
    ) -> Result<(WindowSpec, Option<FrameExclusion>)> {
        let mut spec = match window {
            WindowType::WindowSpec(spec) => merge_base_window(spec.clone(), scope.windows)?,
            WindowType::NamedWindow(name) => resolve_named_window(name, scope.windows)?,
        };
        let exclusion = take_frame_exclusion(&mut spec);
        let partition =
            self.bind_exprs(&spec.partition_by, scope)?.into_iter().map(|key| key.into_normalized_key().expr);
        let partition = partition.filter(|key| key.as_literal().is_none()).collect();
        let (mut order, keys): (Vec<SortExpr>, Vec<TypedExpr>) =
            self.bind_typed_sort_keys(&spec.order_by, scope)?.into_iter().unzip();
        let frame = match &spec.window_frame {
            Some(frame) => self.bind_window_frame(frame, &keys)?,
            None => WindowFrame::new((!order.is_empty()).then_some(false)),
        };
        frame.regularize_order_bys(&mut order)?;
        Ok((WindowSpec { partition, order, frame }, exclusion))
    }

    fn bind_window_frame(&mut self, frame: &ast::WindowFrame, keys: &[TypedExpr]) -> Result<WindowFrame> {
        use ast::WindowFrameBound::{CurrentRow, Following, Preceding};
        let (start, end) = (&frame.start_bound, frame.end_bound.as_ref().unwrap_or(&CurrentRow));
        if matches!(
            (start, end),
            (Following(None), _)
                | (_, Preceding(None))
                | (Following(_), CurrentRow)
                | (Following(_) | CurrentRow, Preceding(_))
        ) {
            return plan_err!("a window frame cannot run from {start} to {end}");
        }
        let mut offset = |offset: &Option<Box<ast::Expr>>| match offset {
            Some(offset) => self.bind_frame_offset(offset, frame.units, keys),
            None => Ok(ScalarValue::UInt64(None)),
        };
        let mut bound = |bound: &ast::WindowFrameBound| match bound {
            CurrentRow => Ok(WindowFrameBound::CurrentRow),
            Preceding(distance) => offset(distance).map(WindowFrameBound::Preceding),
            Following(distance) => offset(distance).map(WindowFrameBound::Following),
        };
        Ok(WindowFrame::new_bounds(frame.units.into(), bound(start)?, bound(end)?))
    }

    fn bind_frame_offset(
        &mut self,
        ast_offset: &ast::Expr,
        units: WindowFrameUnits,
        keys: &[TypedExpr],
    ) -> Result<ScalarValue> {
        let offset = self.bind_row_expr(ast_offset, Scope::new(&[], None), "a window frame")?;
        let semantics = &self.semantics;
        let offset = match (units, keys) {
            (WindowFrameUnits::Rows | WindowFrameUnits::Groups, _) => semantics.coerce_to_integer(&offset)?,
            (_, [key]) => match key.data_type {
                DataType::Date32 if offset.data_type.is_integer() => {
                    let day = semantics.build_cast(&TypedExpr::from_literal("1 day"), &INTERVAL)?;
                    semantics.build_arithmetic(&day, Operator::Multiply, &offset)?
                }
                DataType::Date32 | DataType::Timestamp(..) => semantics.coerce_to(&offset, &INTERVAL)?,
                _ if key.data_type.is_numeric() => semantics.coerce_to_number(&offset)?,
                _ => return plan_err!("RANGE with an offset needs a number, date or timestamp in ORDER BY"),
            },
            _ => return plan_err!("RANGE with an offset needs exactly one key in ORDER BY"),
        };
        let is_negative = semantics.build_comparison(
            &offset,
            Operator::Lt,
            &semantics.build_cast(&TypedExpr::from_literal("0"), &offset.data_type)?,
        )?;
        let (Some(value), Some(ScalarValue::Boolean(Some(false)))) =
            (offset.evaluate_constant()?, is_negative.evaluate_constant()?)
        else {
            return plan_err!("a window frame's offset must be a non-negative constant, got {ast_offset}");
        };
        match units {
            WindowFrameUnits::Range if offset.data_type == INTERVAL => Ok(value),
            // DataFusion parses the string as the key's type, and treats an overflowing number as unbounded.
            WindowFrameUnits::Range => value.cast_to(&DataType::Utf8),
            _ => value.cast_to(&DataType::UInt64),
        }
    }
}

/// Removes the marker that the tokenizer adds to PARTITION BY for an `EXCLUDE` clause.
fn take_frame_exclusion(spec: &mut ast::WindowSpec) -> Option<FrameExclusion> {
    let is_marker = |key: &mut ast::Expr| matches!(key, ast::Expr::Function(call) if call.name.to_string() == FRAME_EXCLUSION_FUNCTION);
    let ast::Expr::Function(marker) = spec.partition_by.extract_if(.., is_marker).last()? else {
        return None;
    };
    match marker.args.to_string().as_str() {
        "(exclude_current_row)" => Some(FrameExclusion::CurrentRow),
        "(exclude_group)" => Some(FrameExclusion::Group),
        "(exclude_ties)" => Some(FrameExclusion::Ties),
        _ => None,
    }
}

/// Resolves `name`. A window definition may reference only the definitions that precede it.
fn resolve_named_window(
    name: &ast::Ident,
    windows: &[ast::NamedWindowDefinition],
) -> Result<ast::WindowSpec> {
    let found = filter_by_name(&name.value, windows.iter(), |window| &window.0.value).pop();
    let found = found.ok_or_else(|| plan_datafusion_err!("WINDOW defines no window \"{}\"", name.value))?;
    let earlier = &windows[..windows.iter().position(|window| std::ptr::eq(window, found)).unwrap_or(0)];
    match &found.1 {
        NamedWindowExpr::NamedWindow(other) => resolve_named_window(other, earlier),
        NamedWindowExpr::WindowSpec(spec) => merge_base_window(spec.clone(), earlier),
    }
}

fn merge_base_window(
    spec: ast::WindowSpec,
    windows: &[ast::NamedWindowDefinition],
) -> Result<ast::WindowSpec> {
    let Some(name) = &spec.window_name else { return Ok(spec) };
    let base = resolve_named_window(name, windows)?;
    Ok(ast::WindowSpec {
        window_name: None,
        partition_by: [base.partition_by, spec.partition_by].concat(),
        order_by: [base.order_by, spec.order_by].concat(),
        window_frame: spec.window_frame.or(base.window_frame),
    })
}
