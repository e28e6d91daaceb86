//! Comparisons. A literal is cast to the other operand's type, so a column needs no cast and can be pushed down.

use std::cmp::Ordering;
use std::slice::from_ref;
use std::sync::Arc;

use arrow::array::AsArray;
use arrow::datatypes::DataType;
use datafusion::common::{Result, ScalarValue, plan_err};
use datafusion::logical_expr::utils::split_binary;
use datafusion::logical_expr::{Expr, Like, Operator, binary_expr, lit};
use itertools::Itertools;

use super::{ExprBuilder, Kernel, TypedExpr, build_sort_key, interval};

/// 2^53: a double represents every integer up to this value.
const MAX_EXACT_DOUBLE_INTEGER: f64 = 9_007_199_254_740_992.0;

const MAX_NEGATED_TERMS: usize = 256;

/// The values of a narrower type that equal or enclose a literal.
enum LiteralBounds {
    Exact(ScalarValue),
    Between(ScalarValue, ScalarValue),
}

/// Joins `terms` with `operator` (AND or OR) into a tree of logarithmic height.
pub(crate) fn build_balanced_chain(terms: impl IntoIterator<Item = Expr>, operator: Operator) -> Expr {
    let chain = terms.into_iter().tree_reduce(|left, right| binary_expr(left, operator, right));
    chain.unwrap_or_else(|| lit(operator == Operator::And))
}

impl ExprBuilder {
    pub fn build_comparison(
        &self,
        left: &TypedExpr,
        operator: Operator,
        right: &TypedExpr,
    ) -> Result<TypedExpr> {
        if left.as_literal().is_some()
            && right.as_literal().is_none()
            && let Some(mirrored) = operator.swap()
        {
            return self.build_comparison(right, mirrored, left);
        }
        let common = self.resolve_comparison_type([left, right])?;
        let right = self.build_cast(right, &common)?;
        let compare_unwrapped = |operator, value| binary_expr(left.expr.clone(), operator, lit(value));
        Ok(TypedExpr::new_boolean(match (self.find_literal_bounds(&right, &left.data_type), operator) {
            (Some(LiteralBounds::Exact(value)), _) => compare_unwrapped(operator, value),
            (Some(LiteralBounds::Between(below, _)), Operator::Lt | Operator::LtEq) => {
                compare_unwrapped(Operator::LtEq, below)
            }
            (Some(LiteralBounds::Between(_, above)), Operator::Gt | Operator::GtEq) => {
                compare_unwrapped(Operator::GtEq, above)
            }
            _ => {
                binary_expr(build_sort_key(self.build_cast(left, &common)?), operator, build_sort_key(right))
            }
        }))
    }

    pub fn build_in_list(&self, value: &TypedExpr, list: &[TypedExpr], negated: bool) -> Result<TypedExpr> {
        let common = self.resolve_comparison_type(list.iter().chain([value]))?;
        let list: Vec<TypedExpr> = list.iter().map(|item| self.build_cast(item, &common)).try_collect()?;
        let narrowed = list.iter().map(|item| match self.find_literal_bounds(item, &value.data_type)? {
            LiteralBounds::Exact(narrow) => Some(lit(narrow)),
            LiteralBounds::Between(..) => None,
        });
        Ok(TypedExpr::new_boolean(match narrowed.collect::<Option<Vec<Expr>>>() {
            _ if list.is_empty() => lit(negated),
            Some(narrowed) => value.expr.clone().in_list(narrowed, negated),
            None => build_sort_key(self.build_cast(value, &common)?)
                .in_list(list.into_iter().map(build_sort_key).collect(), negated),
        }))
    }

    pub fn resolve_comparison_type<'a>(
        &self,
        values: impl IntoIterator<Item = &'a TypedExpr>,
    ) -> Result<DataType> {
        self.resolve_common_type(values).map(|common| if common.is_null() { DataType::Utf8 } else { common })
    }

    /// Locates `literal` among the values of `narrow`, or returns `None` if comparing in that type is inexact.
    fn find_literal_bounds(&self, literal: &TypedExpr, narrow: &DataType) -> Option<LiteralBounds> {
        let (value, wide) = (literal.as_literal()?, &literal.data_type);
        let is_discrete = narrow.is_integer() || *narrow == DataType::Date32;
        let is_inexact =
            matches!(value, ScalarValue::Float64(Some(number)) if number.abs() >= MAX_EXACT_DOUBLE_INTEGER);
        if narrow == wide || is_inexact || !(is_discrete || matches!(narrow, DataType::Timestamp(..))) {
            return None;
        }
        let nearest = self.convert_value(value, narrow).ok()?;
        let step = |by: i64| match &nearest {
            ScalarValue::Date32(Some(days)) => Some(ScalarValue::Date32(Some(days.checked_add(by as i32)?))),
            _ => ScalarValue::from(TypedExpr::from_literal(nearest.clone()).as_integer()?.checked_add(by)?)
                .cast_to(narrow)
                .ok(),
        };
        match self.convert_value(&nearest, wide).ok()?.partial_cmp(value)? {
            Ordering::Equal => Some(LiteralBounds::Exact(nearest)),
            Ordering::Less => step(1).map(|above| LiteralBounds::Between(nearest.clone(), above)),
            Ordering::Greater => step(-1).map(|below| LiteralBounds::Between(below, nearest.clone())),
        }
    }

    /// Rewrites `pattern` to use a backslash, the only escape character that DataFusion supports.
    pub fn build_like_pattern(&self, pattern: &TypedExpr, escape: Option<&str>) -> Result<TypedExpr> {
        let pattern = self.coerce_to_string(pattern)?;
        let Some(escape) = escape.filter(|escape| *escape != "\\") else { return Ok(pattern) };
        let Ok(escape) = escape.chars().at_most_one() else {
            return plan_err!("ESCAPE takes a single character, not '{escape}'");
        };
        let kernel = Kernel::new("like_pattern", DataType::Utf8).with_captured_setting(format!("{escape:?}"));
        Ok(kernel.map_rows(&[pattern], move |row| {
            Ok(Some(convert_to_backslash_escapes(row.get_string(0), escape)))
        }))
    }

    pub fn build_like(
        &self,
        text: &TypedExpr,
        pattern: &TypedExpr,
        escape: Option<&str>,
        ignore_case: bool,
    ) -> Result<TypedExpr> {
        let pattern = self.build_like_pattern(pattern, escape)?;
        // Trailing spaces of `char(n)` are significant here.
        let text = self.coerce_to_string(&self.convert_to_result(text.clone())?)?;
        let like = Like::new(false, Box::new(text.expr), Box::new(pattern.expr), None, ignore_case);
        Ok(TypedExpr::new_boolean(Expr::Like(like)))
    }
}

impl TypedExpr {
    pub fn negate_if(self, negated: bool) -> Self {
        if !negated {
            return self;
        }
        // DataFusion would make a conjunction of a negated OR, and needs quadratic time for a long one.
        if split_binary(&self.expr, Operator::Or).len() > MAX_NEGATED_TERMS {
            return Kernel::new("not", DataType::Boolean)
                .map_arrays(&[self], |arrays| Ok(Arc::new(arrow::compute::not(arrays[0].as_boolean())?)));
        }
        Self::new_boolean(!self.expr)
    }
}

pub(crate) fn build_interval_seconds(duration: &TypedExpr) -> TypedExpr {
    let kernel = Kernel::new("interval_seconds", DataType::Float64);
    kernel.map_rows(from_ref(duration), |row| Ok(Some(interval::to_seconds(row.get_interval(0)))))
}

fn convert_to_backslash_escapes(pattern: &str, escape: Option<char>) -> String {
    let (mut result, mut characters) = (String::new(), pattern.chars());
    while let Some(character) = characters.next() {
        let escaped = if Some(character) == escape { characters.next() } else { None };
        if matches!((escaped, character), (Some('%' | '_' | '\\'), _) | (None, '\\')) {
            result.push('\\');
        }
        result.push(escaped.unwrap_or(character));
    }
    result
}
