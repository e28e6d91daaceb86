//! SQL predicates as CDF filters.
//!
//! SQL has three truth values, so NOT is propagated as the requested truth value: `a = 1` is false for
//! the rows whose `a` is present and not 1, which excludes those where it is NULL.

use cdfsql_cdf::{FieldComponent, Filter};
use cdfsql_planner::expressions::{
    as_comparison, as_function_call, as_in_list, as_literal, as_string, find_column_index, get_list_items,
};
use cdfsql_planner::preimage::compute_preimage;
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::execution::SessionState;
use datafusion::logical_expr::utils::split_binary;
use datafusion::logical_expr::{BinaryExpr, Expr, Like, Operator};
use itertools::{Itertools, iproduct};

use super::column_filter::{
    FilterColumn, FilterValueType, PushedFilter, build_in_filter, build_instance_value,
};
use super::columns::ViewTable;

/// IN lists on the space and the external id of a relation are sent as their product, up to this size.
const MAX_PAIRS: usize = 100_000;

pub(crate) struct FilterTranslator<'a> {
    pub(crate) table: &'a ViewTable,
    /// All of the table's columns, unqualified.
    pub(crate) schema: &'a DFSchema,
    pub(crate) state: &'a SessionState,
}

impl<'a> FilterTranslator<'a> {
    /// Translates conjuncts. Two that constrain the space and the external id of one relation are merged.
    pub(crate) fn translate_conjuncts(&self, mut conjuncts: Vec<&Expr>) -> Vec<(Expr, PushedFilter)> {
        let mut translated = Vec::new();
        while !conjuncts.is_empty() {
            let term = conjuncts.remove(0);
            match conjuncts
                .iter()
                .enumerate()
                .find_map(|(index, other)| Some((index, self.translate_relation_pair(term, other)?)))
            {
                Some((index, combined)) => {
                    translated.push((term.clone().and(conjuncts.remove(index).clone()), combined))
                }
                None => translated.push((term.clone(), self.translate_predicate(term, true))),
            }
        }
        translated
    }

    fn translate_relation_pair(&self, one: &Expr, other: &Expr) -> Option<PushedFilter> {
        let get_component = |term| {
            let (subject, values) = as_in_list(term)?;
            let target = self
                .find_filter_column(subject)
                .filter(|t| t.kind == FilterValueType::RelationComponent && !t.is_list)?;
            Some((target.column.read, values.into_iter().filter_map(as_string).unique().collect_vec()))
        };
        let (mut spaces, mut ids) = (get_component(one)?, get_component(other)?);
        if spaces.0.component != FieldComponent::Space {
            std::mem::swap(&mut spaces, &mut ids);
        }
        let fits = spaces.0.field == ids.0.field
            && spaces.0.component != ids.0.component
            && spaces.1.len() * ids.1.len() <= MAX_PAIRS;
        let pairs = || {
            iproduct!(&spaces.1, &ids.1).filter_map(|(space, id)| build_instance_value(space, id)).collect()
        };
        fits.then(|| PushedFilter::new_exact(build_in_filter(ids.0.field, pairs())))
    }

    /// The rows where `expr` has the value `truth`.
    fn translate_predicate(&self, expr: &Expr, truth: bool) -> PushedFilter {
        self.try_translate(expr, truth).unwrap_or_else(|| {
            PushedFilter::new_local(
                "CDF has no filter of this form; it compares a plain column with constant values",
            )
        })
    }

    fn try_translate(&self, expr: &Expr, truth: bool) -> Option<PushedFilter> {
        if let Some((subject, op, value)) = as_comparison(expr) {
            return self.translate_comparison(subject, if truth { op } else { op.negate()? }, value);
        }
        Some(match expr {
            Expr::Alias(alias) => self.translate_predicate(&alias.expr, truth),
            Expr::Not(inner) => self.translate_predicate(inner, !truth),
            Expr::Literal(value, _) => {
                PushedFilter::new_exact(if *value == ScalarValue::Boolean(Some(truth)) {
                    Filter::All
                } else {
                    Filter::Nothing
                })
            }
            // DataFusion writes a search of an empty list as a CASE of false and NULL.
            Expr::Case(case) if case.expr.is_none() && !can_return(case, truth) => {
                PushedFilter::new_exact(Filter::Nothing)
            }
            Expr::Column(_) => {
                self.find_filter_column(expr)?.build_in_list(&[&ScalarValue::Boolean(Some(truth))])
            }
            Expr::BinaryExpr(BinaryExpr { op: op @ (Operator::And | Operator::Or), .. }) => {
                let terms = split_binary(expr, *op);
                match (op, truth) {
                    (Operator::And, true) => PushedFilter::from_conjuncts(
                        self.translate_conjuncts(terms).into_iter().map(|(_, pushed)| pushed),
                    ),
                    (Operator::Or, false) => PushedFilter::from_conjuncts(
                        terms.into_iter().map(|term| self.translate_predicate(term, false)),
                    ),
                    _ => PushedFilter::from_disjuncts(
                        terms.into_iter().map(|term| self.translate_predicate(term, truth)),
                    ),
                }
            }
            Expr::IsNull(inner) | Expr::IsUnknown(inner) => self.translate_null_test(inner, truth)?,
            Expr::IsNotNull(inner) | Expr::IsNotUnknown(inner) => self.translate_null_test(inner, !truth)?,
            Expr::IsTrue(inner) => self.translate_truth_test(inner, true, truth)?,
            Expr::IsFalse(inner) => self.translate_truth_test(inner, false, truth)?,
            Expr::IsNotTrue(inner) => self.translate_truth_test(inner, true, !truth)?,
            Expr::IsNotFalse(inner) => self.translate_truth_test(inner, false, !truth)?,
            Expr::InList(list) => {
                let values: Vec<_> = list.list.iter().map(as_literal).collect::<Option<_>>()?;
                match list.negated == truth {
                    false => self.translate_in_list(&list.expr, &values)?,
                    true if values.iter().any(|value| value.is_null()) => {
                        PushedFilter::new_exact(Filter::Nothing)
                    }
                    true => self
                        .find_only_column(&list.expr)?
                        .build_complement(self.translate_in_list(&list.expr, &values)?),
                }
            }
            Expr::Like(like) if like.negated != truth && !like.case_insensitive => {
                self.find_filter_column(&like.expr)?.build_prefix_match(&extract_literal_prefix(like)?)
            }
            Expr::Like(_) => PushedFilter::new_local(
                "CDF matches only the start of a text, with its case, and cannot negate that",
            ),
            _ => self.translate_function(expr, truth)?,
        })
    }

    fn translate_function(&self, expr: &Expr, truth: bool) -> Option<PushedFilter> {
        if let Some([text, prefix]) = as_function_call(expr, &["starts_with"]).filter(|_| truth) {
            return Some(self.find_filter_column(text)?.build_prefix_match(as_string(as_literal(prefix)?)?));
        }
        let list = |subject| {
            self.find_filter_column(subject).filter(|target| target.is_list && !target.column.ids_as_json)
        };
        let items = |value| {
            get_list_items(as_literal(value)?).filter(|items| !items.iter().any(ScalarValue::is_null))
        };
        let (target, matching) = if let Some([subject, item]) = as_function_call(expr, &["array_has"]) {
            let (target, item) = (list(subject)?, as_literal(item).filter(|item| !item.is_null())?);
            (target, target.build_has_any(&[item]))
        } else if let Some([one, other]) = as_function_call(expr, &["array_has_any"]) {
            let (target, items) = list(one).zip(items(other)).or_else(|| list(other).zip(items(one)))?;
            (target, target.build_has_any(&items.iter().collect_vec()))
        } else if let Some([subject, all]) = as_function_call(expr, &["array_has_all"]) {
            let (target, items) = (list(subject)?, items(all).filter(|items| !items.is_empty())?);
            (target, PushedFilter::from_conjuncts(items.iter().map(|item| target.build_has_any(&[item]))))
        } else {
            return None;
        };
        Some(if truth { matching } else { target.build_complement(matching) })
    }

    pub(crate) fn translate_comparison(
        &self,
        subject: &Expr,
        op: Operator,
        value: &ScalarValue,
    ) -> Option<PushedFilter> {
        Some(match (op, value.is_null()) {
            (Operator::IsNotDistinctFrom, true) => self.translate_null_test(subject, true)?,
            (Operator::IsDistinctFrom, true) => self.translate_null_test(subject, false)?,
            (_, true) => PushedFilter::new_exact(Filter::Nothing),
            (Operator::Eq | Operator::IsNotDistinctFrom, _) => self.translate_in_list(subject, &[value])?,
            (Operator::NotEq, _) => {
                self.find_only_column(subject)?.build_complement(self.translate_in_list(subject, &[value])?)
            }
            (Operator::IsDistinctFrom, _) => PushedFilter::from_disjuncts([
                self.translate_comparison(subject, Operator::NotEq, value)?,
                self.find_only_column(subject)?.build_is_null(),
            ]),
            _ => match compute_preimage(subject, op, value, self.schema, self.state) {
                Some((column, interval)) => FilterColumn::new(self.table, column).build_interval(interval),
                None => self.find_filter_column(subject)?.build_inequality(op, value),
            },
        })
    }

    fn translate_in_list(&self, subject: &Expr, values: &[&ScalarValue]) -> Option<PushedFilter> {
        if let Some(target) = self.find_filter_column(subject) {
            return Some(target.build_in_list(values));
        }
        let solved = values.iter().filter(|value| !value.is_null()).map(|value| {
            let (column, interval) = compute_preimage(subject, Operator::Eq, value, self.schema, self.state)?;
            Some(FilterColumn::new(self.table, column).build_interval(interval))
        });
        // More ranges than this would not fit one filter anyway, and each costs a search.
        (values.len() <= 100).then(|| solved.collect::<Option<Vec<_>>>().map(PushedFilter::from_disjuncts))?
    }

    fn translate_null_test(&self, subject: &Expr, is_null: bool) -> Option<PushedFilter> {
        let target = self.find_filter_column(subject)?;
        Some(if is_null { target.build_is_null() } else { target.build_is_not_null() })
    }

    /// Translates `inner IS value`, or if `is_positive` is false its negation, which includes NULL rows.
    fn translate_truth_test(&self, inner: &Expr, value: bool, is_positive: bool) -> Option<PushedFilter> {
        if is_positive {
            return Some(self.translate_predicate(inner, value));
        }
        let subject = match as_comparison(inner) {
            Some((_, Operator::IsDistinctFrom | Operator::IsNotDistinctFrom, _)) => {
                return Some(self.translate_predicate(inner, !value));
            }
            Some((subject, _, operand)) if !operand.is_null() => subject,
            _ => inner,
        };
        Some(PushedFilter::from_disjuncts([
            self.translate_predicate(inner, !value),
            self.find_filter_column(subject)?.build_is_null(),
        ]))
    }

    fn find_filter_column(&self, expr: &Expr) -> Option<FilterColumn<'a>> {
        Some(FilterColumn::new(self.table, find_column_index(expr, self.schema)?))
    }

    /// The only column of an expression that [`Self::in_list`] accepts; such an expression is NULL where it is.
    fn find_only_column(&self, expr: &Expr) -> Option<FilterColumn<'a>> {
        let column = expr.column_refs().into_iter().exactly_one().ok()?;
        Some(FilterColumn::new(self.table, self.schema.maybe_index_of_column(column)?))
    }
}

/// Whether some branch of `case` may have the value `truth`.
fn can_return(case: &datafusion::logical_expr::Case, truth: bool) -> bool {
    let mut results = case.when_then_expr.iter().map(|(_, result)| result).chain(&case.else_expr);
    results.any(|result| as_literal(result).is_none_or(|value| *value == ScalarValue::Boolean(Some(truth))))
}

/// The text that every match of the pattern starts with.
pub(crate) fn extract_literal_prefix(like: &Like) -> Option<String> {
    let escape = like.escape_char.unwrap_or('\\');
    let mut characters = as_string(as_literal(&like.pattern)?)?.chars();
    let mut prefix = String::new();
    while let Some(character) = characters.next() {
        match character {
            _ if character == escape => prefix.extend(characters.next()),
            '%' | '_' => break,
            _ => prefix.push(character),
        }
    }
    Some(prefix)
}
