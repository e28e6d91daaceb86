//! Reads a join's condition: what can be hashed, and what can be sent to the other side as keys.

use arrow::datatypes::DataType;
use datafusion::common::{Column, DFSchema, JoinType, NullEquality, NullHandling, Result, UnnestOptions};
use datafusion::functions_nested::expr_fn::array_distinct;
use datafusion::logical_expr::utils::{can_hash, split_binary, split_conjunction};
use datafusion::logical_expr::{
    BinaryExpr, Expr, ExprSchemable, Join, LogicalPlan, LogicalPlanBuilder, Operator, binary_expr,
};

use crate::dynamic_filter::{DynamicFilter, KeyComparison};
use crate::execution::RuntimeInputId;
use crate::expressions::{
    append_columns, as_cast, as_function_call, generate_unique_name, is_bound_by_schema,
};

/// The terms of the join's whole condition.
pub(crate) fn collect_join_conditions(join: &Join) -> Vec<Expr> {
    let equals = if join.null_equality == NullEquality::NullEqualsNull {
        Operator::IsNotDistinctFrom
    } else {
        Operator::Eq
    };
    let pairs = join.on.iter().map(|(left, right)| binary_expr(left.clone(), equals, right.clone()));
    let terms = join
        .filter
        .iter()
        .flat_map(split_conjunction)
        .map(|term| match_null_safe_equality(term).unwrap_or_else(|| term.clone()));
    pairs.chain(terms).collect()
}

/// Matches `a = b OR a IS NULL AND b IS NULL`, which BI tools generate for a null-safe equality.
fn match_null_safe_equality(term: &Expr) -> Option<Expr> {
    let branches = split_binary(term, Operator::Or);
    let [one, other] = branches[..] else { return None };
    [(one, other), (other, one)].into_iter().find_map(|(equality, nulls)| {
        let (left, Operator::Eq, right) = as_binary_operands(equality)? else { return None };
        let [Expr::IsNull(a), Expr::IsNull(b)] = split_conjunction(nulls)[..] else { return None };
        let tests = |tested: &Expr, operand: &Expr| {
            tested == operand || matches!(operand, Expr::Cast(cast) if *cast.expr == *tested)
        };
        let same = (tests(a, left) && tests(b, right)) || (tests(a, right) && tests(b, left));
        same.then(|| binary_expr(left.clone(), Operator::IsNotDistinctFrom, right.clone()))
    })
}

fn as_binary_operands(expr: &Expr) -> Option<(&Expr, Operator, &Expr)> {
    match expr {
        Expr::BinaryExpr(BinaryExpr { left, op, right }) => Some((left, *op, right)),
        _ => None,
    }
}

/// An interval of each input, as its start and its end. Rows can match only if their intervals overlap.
pub(super) struct RangeCondition {
    pub(super) left: [Expr; 2],
    pub(super) right: [Expr; 2],
}

impl RangeCondition {
    /// Finds two opposite inequalities between times or integers.
    fn from_conditions(conditions: &[Expr], left: &DFSchema, right: &DFSchema) -> Option<Self> {
        let find_inequality = |operators: [Operator; 2]| {
            let comparisons =
                conditions.iter().filter(|term| !term.is_volatile()).filter_map(as_binary_operands);
            let mut oriented = comparisons.flat_map(|(a, op, b)| [(a, Some(op), b), (b, op.swap(), a)]);
            oriented.find_map(|(l, op, r)| {
                (operators.contains(&op?) && is_bound_by_schema(l, left) && is_bound_by_schema(r, right))
                    .then_some(())?;
                let data_type = l.get_type(left).ok()?;
                let is_integer = data_type.is_signed_integer()
                    || matches!(data_type, DataType::Timestamp(..) | DataType::Date32);
                (is_integer && data_type == r.get_type(right).ok()?).then(|| (l.clone(), r.clone()))
            })
        };
        let (left_start, right_end) = find_inequality([Operator::Lt, Operator::LtEq])?;
        let (left_end, right_start) = find_inequality([Operator::Gt, Operator::GtEq])?;
        Some(Self { left: [left_start, left_end], right: [right_start, right_end] })
    }
}

pub(super) struct JoinSpec {
    pub(super) join_type: JoinType,
    pub(super) conditions: Vec<Expr>,
    /// The same condition, split for a hash join.
    pub(super) on: Vec<(Expr, Expr)>,
    pub(super) filter: Option<Expr>,
    pub(super) range: Option<RangeCondition>,
    pub(super) null_equality: NullEquality,
    /// `NOT IN`, where a NULL on the right rejects every row.
    pub(super) null_aware: bool,
    /// An input has an ORDER BY, which a parallel join would not keep.
    pub(super) has_sorted_input: bool,
}

impl JoinSpec {
    pub(super) fn new(
        left: &DFSchema,
        right: &DFSchema,
        join_type: JoinType,
        conditions: Vec<Expr>,
        null_aware: bool,
    ) -> Result<Self> {
        let (mut on, mut strict, mut rest) = (Vec::new(), Vec::new(), Vec::new());
        for condition in &conditions {
            let sides = as_binary_operands(condition).filter(|(_, op, _)| {
                matches!(op, Operator::Eq | Operator::IsNotDistinctFrom) && !condition.is_volatile()
            });
            let pair = sides.and_then(|(a, op, b)| {
                [(a, op, b), (b, op, a)]
                    .into_iter()
                    .find(|(l, _, r)| is_bound_by_schema(l, left) && is_bound_by_schema(r, right))
            });
            match pair {
                Some((l, op, r))
                    if can_hash(&l.get_type(left)?) && l.get_type(left)? == r.get_type(right)? =>
                {
                    strict.extend((op == Operator::Eq).then(|| l.clone().is_not_null()));
                    on.push((l.clone(), r.clone()));
                }
                _ => rest.push(condition.clone()),
            }
        }
        // A hash join treats NULLs alike in all its keys, so among null-safe keys the others are checked for them.
        let null_safe = strict.len() < on.len();
        rest.extend(strict.into_iter().filter(|_| null_safe));
        let null_equality =
            if null_safe { NullEquality::NullEqualsNull } else { NullEquality::NullEqualsNothing };
        Ok(Self {
            join_type,
            range: RangeCondition::from_conditions(&conditions, left, right),
            conditions,
            on,
            filter: rest.into_iter().reduce(Expr::and),
            null_equality,
            null_aware,
            has_sorted_input: false,
        })
    }
}

/// Returns the dynamic filters that `conditions` imply for `probe`, each with its build-side expression.
pub(super) fn derive_dynamic_filters(
    conditions: &[Expr],
    is_build_column: impl Fn(&Column) -> bool,
    probe: &DFSchema,
    input_id: RuntimeInputId,
) -> Vec<(Expr, DynamicFilter)> {
    let is_build_expr = |expr: &Expr| {
        !expr.is_volatile()
            && !expr.column_refs().is_empty()
            && expr.column_refs().into_iter().all(&is_build_column)
    };
    let comparisons = conditions.iter().filter_map(|condition| {
        list_key_comparisons(condition)
            .into_iter()
            .find(|(subject, _, _, value)| is_bound_by_schema(subject, probe) && is_build_expr(value))
    });
    let key = |(position, (subject, comparison, any_item, value)): (usize, (&Expr, _, _, &Expr))| {
        (
            value.clone(),
            DynamicFilter {
                input_id,
                column_index: position,
                comparison,
                subject: subject.clone(),
                any_item,
            },
        )
    };
    comparisons.enumerate().map(key).collect()
}

/// The ways to read a condition as `subject matches value`, with whether the subject is a list of candidates.
fn list_key_comparisons(condition: &Expr) -> Vec<(&Expr, KeyComparison, bool, &Expr)> {
    if let Some([list, item]) = as_function_call(condition, &["array_has"]) {
        return vec![(list, KeyComparison::Equal, true, item), (item, KeyComparison::InList, false, list)];
    }
    if let Some([a, b]) = as_function_call(condition, &["array_has_any"]) {
        return vec![(a, KeyComparison::InList, true, b), (b, KeyComparison::InList, true, a)];
    }
    let Some((a, op, b)) = as_binary_operands(condition) else { return Vec::new() };
    let (forward, backward) = match op {
        Operator::Eq => (KeyComparison::Equal, KeyComparison::Equal),
        Operator::IsNotDistinctFrom => (KeyComparison::NullSafe, KeyComparison::NullSafe),
        Operator::Gt | Operator::GtEq => (KeyComparison::AtLeast, KeyComparison::AtMost),
        Operator::Lt | Operator::LtEq => (KeyComparison::AtMost, KeyComparison::AtLeast),
        Operator::Or => {
            return [(a, b), (b, a)]
                .into_iter()
                .filter_map(|(null_test, test)| match_optional_equality(null_test, test))
                .collect();
        }
        _ => return Vec::new(),
    };
    vec![(a, forward, false, b), (b, backward, false, a)]
}

/// `value IS NULL OR subject = value`.
fn match_optional_equality<'a>(
    null_test: &'a Expr,
    test: &'a Expr,
) -> Option<(&'a Expr, KeyComparison, bool, &'a Expr)> {
    let Expr::IsNull(tested) = null_test else { return None };
    let is_tested = |value: &Expr| {
        value == tested.as_ref() || as_cast(value).is_some_and(|(inner, _)| inner == tested.as_ref())
    };
    let (subject, _, any_item, value) = list_key_comparisons(test)
        .into_iter()
        .find(|(_, comparison, _, value)| *comparison == KeyComparison::Equal && is_tested(value))?;
    Some((subject, KeyComparison::UnlessNull, any_item, value))
}

/// Makes `array_contains(list, x)` an equality that can be hashed, by giving the relation with the list one row
/// for each distinct item. A pair of rows still matches at most once.
pub(super) fn unnest_list_conditions(
    mut relation: LogicalPlan,
    conditions: &mut [Expr],
) -> Result<LogicalPlan> {
    for condition in conditions {
        let Some([list, item]) = as_function_call(condition, &["array_has"]) else { continue };
        let schema = relation.schema();
        let from_elsewhere = !item.column_refs().is_empty()
            && item.column_refs().iter().all(|column| !schema.has_column(column));
        if from_elsewhere
            && is_bound_by_schema(list, schema)
            && matches!(list.get_type(schema)?, DataType::List(_))
        {
            let column = Column::new_unqualified(generate_unique_name("item"));
            let listed = append_columns(relation, [array_distinct(list.clone()).alias(&column.name)])?;
            let options = UnnestOptions { null_handling: NullHandling::Drop, recursions: Vec::new() };
            relation = LogicalPlanBuilder::from(listed)
                .unnest_column_with_options(column.clone(), options)?
                .build()?;
            *condition = Expr::Column(column).eq(item.clone());
        }
    }
    Ok(relation)
}
