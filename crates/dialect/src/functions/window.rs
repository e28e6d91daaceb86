//! Functions that require an `OVER` clause.

use datafusion::common::Result;

use super::aggregate_call::AggregateCall;
use super::definition::Implementation::{LibraryWindow, Window};
use super::definition::{FunctionDefinition, define_function};
use crate::values::{ExprBuilder, TypedExpr};

pub(super) const FUNCTIONS: &[FunctionDefinition] = &[
    define_function("row_number()", "The 1-based position in the partition.", LibraryWindow),
    define_function("rank()", "The rank, with gaps after ties.", LibraryWindow),
    define_function("dense_rank()", "The rank, without gaps.", LibraryWindow),
    define_function("percent_rank()", "`(rank - 1) / (rows - 1)`.", LibraryWindow),
    define_function("cume_dist()", "The fraction of rows that sort before or with this one.", LibraryWindow),
    define_function(
        "ntile(count)",
        "The 1-based number of the row's group, of `count` equal groups.",
        LibraryWindow,
    ),
    define_function(
        "lag(value, [offset], [default])",
        "`value` in the row `offset` rows earlier, or else `default`.",
        Window(|builder, call| build_shift(builder, "lag", call)),
    ),
    define_function(
        "lead(value, [offset], [default])",
        "`value` in the row `offset` rows later, or else `default`.",
        Window(|builder, call| build_shift(builder, "lead", call)),
    ),
    define_function(
        "rank(key, ...)",
        "Like `rank()`. The window's ORDER BY gives the keys.",
        Window(|builder, call| builder.build_builtin_aggregate("rank", call.with_arguments([]))),
    )
    .for_databricks(),
    define_function(
        "dense_rank(key, ...)",
        "Like `dense_rank()`.",
        Window(|builder, call| builder.build_builtin_aggregate("dense_rank", call.with_arguments([]))),
    )
    .for_databricks(),
    define_function(
        "percent_rank(key, ...)",
        "Like `percent_rank()`.",
        Window(|builder, call| builder.build_builtin_aggregate("percent_rank", call.with_arguments([]))),
    )
    .for_databricks(),
];

fn build_shift(builder: &ExprBuilder, name: &str, call: AggregateCall) -> Result<TypedExpr> {
    let [value, offset, default] = &call.arguments[..] else {
        return builder.build_builtin_aggregate(name, call);
    };
    let pair = builder.cast_to_common_type(&[value.clone(), default.clone()])?;
    let (value, offset, default) = (pair[0].clone(), builder.coerce_to_integer(offset)?, pair[1].clone());
    if default.as_literal().is_some() {
        return builder.build_builtin_aggregate(name, call.with_arguments([value, offset, default]));
    }
    // DataFusion requires a literal default. Shifting a non-NULL value tests whether the row exists.
    let probe = if call.ignore_nulls { value.clone() } else { value.is_null() };
    let exists =
        builder.build_builtin_aggregate(name, call.clone().with_arguments([probe, offset.clone()]))?;
    let shifted = builder.build_builtin_aggregate(name, call.with_arguments([value, offset]))?;
    builder.build_if(exists.is_not_null(), shifted, &default)
}
