//! SQL predicates as conditions on classic items.
//!
//! A condition holds for every row that its predicate keeps. CDF's meaning of `not` is undocumented, so no negation
//! is translated.

use arrow::datatypes::SchemaRef;
use cdfsql_cdf::{ClassicCondition, ClassicResource, ClassicType};
use cdfsql_planner::expressions::{
    as_comparison, as_function_call, as_in_list, as_literal, as_string, find_column_index, get_list_items,
    unwrap_casts,
};
use cdfsql_planner::preimage::{Interval, compute_preimage};
use datafusion::common::{DFSchema, Result, ScalarValue};
use datafusion::execution::SessionState;
use datafusion::logical_expr::utils::split_binary;
use datafusion::logical_expr::{BinaryExpr, Expr, Operator};
use itertools::Itertools;
use serde_json::{Value as Json, json};

use crate::instances::extract_literal_prefix;

/// The maximum number of values in an `IN` list that become one range each.
const MAX_RANGES: usize = 50;

/// Translates predicates over the unqualified columns of a resource's table.
pub(crate) struct ConditionTranslator<'a> {
    resource: ClassicResource,
    schema: DFSchema,
    state: &'a SessionState,
}

impl<'a> ConditionTranslator<'a> {
    /// `schema` has all columns of the table of `resource`.
    pub(crate) fn new(resource: ClassicResource, schema: SchemaRef, state: &'a SessionState) -> Result<Self> {
        Ok(Self { resource, schema: DFSchema::try_from(schema)?, state })
    }

    /// Returns `None` if no condition is narrower than the entire table.
    pub(crate) fn translate_predicate(&self, predicate: &Expr) -> Option<ClassicCondition> {
        if let Some(condition) =
            as_in_list(predicate).and_then(|(subject, values)| self.translate_in_list(subject, &values))
        {
            return Some(condition);
        }
        if let Some((subject, op, value)) = as_comparison(predicate) {
            return self.translate_comparison(subject, op, value);
        }
        let is_equal =
            |subject: &Expr, value: bool| self.translate_in_list(subject, &[&ScalarValue::from(value)]);
        match predicate {
            Expr::Alias(alias) => self.translate_predicate(&alias.expr),
            Expr::Column(_) => is_equal(predicate, true),
            Expr::IsTrue(inner) => self.translate_predicate(inner),
            Expr::Not(inner) | Expr::IsFalse(inner) => is_equal(inner, false),
            Expr::IsNull(inner) => Some(ClassicCondition::IsNull { field: self.find_field(inner)?.0 }),
            Expr::BinaryExpr(BinaryExpr { op: Operator::And, .. }) => {
                let terms = split_binary(predicate, Operator::And).into_iter();
                let terms = terms.filter_map(|term| self.translate_predicate(term)).collect_vec();
                (!terms.is_empty()).then_some(ClassicCondition::And(terms))
            }
            Expr::BinaryExpr(BinaryExpr { op: Operator::Or, .. }) => {
                let terms = split_binary(predicate, Operator::Or).into_iter();
                terms
                    .map(|term| self.translate_predicate(term))
                    .collect::<Option<_>>()
                    .map(ClassicCondition::Or)
            }
            Expr::Like(like) if !like.negated && !like.case_insensitive => Some(ClassicCondition::Prefix {
                field: self.find_field(&like.expr)?.0,
                prefix: extract_literal_prefix(like)?,
            }),
            _ => self.translate_function(predicate),
        }
    }

    fn translate_function(&self, call: &Expr) -> Option<ClassicCondition> {
        if let Some([text, prefix]) = as_function_call(call, &["starts_with"]) {
            let prefix = as_string(as_literal(prefix)?)?.to_owned();
            return Some(ClassicCondition::Prefix { field: self.find_field(text)?.0, prefix });
        }
        let get_items = |list| get_list_items(as_literal(list)?);
        let ((field, value_type), items) = if let Some([list, item]) = as_function_call(call, &["array_has"])
        {
            (self.find_field(list)?, vec![as_literal(item)?.clone()])
        } else if let Some([one, other]) = as_function_call(call, &["array_has_any"]) {
            self.find_field(one)
                .zip(get_items(other))
                .or_else(|| self.find_field(other).zip(get_items(one)))?
        } else if let Some([list, all]) = as_function_call(call, &["array_has_all"]) {
            (self.find_field(list)?, vec![get_items(all)?.into_iter().find(|item| !item.is_null())?])
        } else {
            return None;
        };
        build_in_condition(field, value_type, &items)
    }

    fn translate_in_list(&self, subject: &Expr, values: &[&ScalarValue]) -> Option<ClassicCondition> {
        if let Some(key) = self.find_metadata_key(subject) {
            return Some(ClassicCondition::MetadataIn {
                key: key.to_owned(),
                values: to_literals(ClassicType::Text, values.iter().copied())?,
            });
        }
        match self.find_field(subject) {
            // A list that equals a literal contains the literal's first element.
            Some((field, value_type @ (ClassicType::IdList | ClassicType::Labels))) => {
                let first_items = values
                    .iter()
                    .map(|list| get_list_items(list)?.into_iter().next().filter(|item| !item.is_null()));
                build_in_condition(field, value_type, &first_items.collect::<Option<Vec<_>>>()?)
            }
            Some((field, value_type))
                if let Some(values) = to_literals(value_type, values.iter().copied()) =>
            {
                Some(ClassicCondition::In { field, values })
            }
            _ if let [value] = values => self.translate_range(subject, Operator::Eq, value),
            _ if values.len() > MAX_RANGES => None,
            _ => {
                let ranges = values.iter().map(|value| self.translate_range(subject, Operator::Eq, value));
                ranges.collect::<Option<_>>().map(ClassicCondition::Or)
            }
        }
    }

    fn translate_comparison(
        &self,
        subject: &Expr,
        op: Operator,
        value: &ScalarValue,
    ) -> Option<ClassicCondition> {
        match op {
            _ if value.is_null() => None,
            Operator::IsNotDistinctFrom => self.translate_in_list(subject, &[value]),
            _ => self.translate_range(subject, op, value),
        }
    }

    fn translate_range(&self, subject: &Expr, op: Operator, value: &ScalarValue) -> Option<ClassicCondition> {
        if let Some((field, ClassicType::Float)) = self.find_field(subject) {
            let ScalarValue::Float64(Some(bound)) = *value else { return None };
            let (min, max) = match op {
                _ if !bound.is_finite() => return None,
                Operator::Eq => (bound, bound),
                Operator::Gt | Operator::GtEq => (bound, f64::INFINITY),
                Operator::Lt | Operator::LtEq => (f64::NEG_INFINITY, bound),
                _ => return None,
            };
            return Some(ClassicCondition::Range { field, min, max });
        }
        let (field, interval) = compute_preimage(subject, op, value, &self.schema, self.state)?;
        Some(build_range_condition(field, interval))
    }

    fn find_field(&self, expr: &Expr) -> Option<(usize, ClassicType)> {
        let field = find_column_index(expr, &self.schema)?;
        Some((field, self.resource.get_fields()[field].value_type))
    }

    /// Matches `metadata['key']`, which is bound as an element of the list of that key's values.
    fn find_metadata_key<'e>(&self, expr: &'e Expr) -> Option<&'e str> {
        let [values, _] = as_function_call(unwrap_casts(expr, &self.schema), &["element_at"])? else {
            return None;
        };
        let [map, key] = as_function_call(unwrap_casts(values, &self.schema), &["map_extract"])? else {
            return None;
        };
        (self.find_field(map)?.1 == ClassicType::Metadata).then_some(as_string(as_literal(key)?)?)
    }
}

pub(super) fn build_in_condition(
    field: usize,
    value_type: ClassicType,
    values: &[ScalarValue],
) -> Option<ClassicCondition> {
    Some(ClassicCondition::In { field, values: to_literals(value_type, values)? })
}

pub(super) fn build_range_condition(field: usize, Interval { start, end }: Interval) -> ClassicCondition {
    ClassicCondition::Range { field, min: start as f64, max: end.saturating_sub(1) as f64 }
}

/// Converts the non-null `values`, or returns `None` if one is not a value or an element of `value_type`.
fn to_literals<'v>(
    value_type: ClassicType,
    values: impl IntoIterator<Item = &'v ScalarValue>,
) -> Option<Vec<Json>> {
    let to_literal = |value: &ScalarValue| match (value_type, value) {
        (ClassicType::Id | ClassicType::IdList, ScalarValue::Int64(id)) => Some(json!(id)),
        (ClassicType::Boolean, ScalarValue::Boolean(flag)) => Some(json!(flag)),
        (ClassicType::Text | ClassicType::ResourceType | ClassicType::Labels, _) => {
            as_string(value).map(Json::from)
        }
        _ => None,
    };
    values.into_iter().filter(|value| !value.is_null()).map(to_literal).collect()
}
