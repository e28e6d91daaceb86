//! Maps and structs.

use datafusion::common::float_semantics::has_float_leaf;
use datafusion::common::{Result, plan_err};
use itertools::Itertools;

use super::definition::{FunctionDefinition, define_common, define_databricks, expose_library, expose_spark};
use crate::Dialect;
use crate::types::get_map_entry_types;
use crate::values::{ExprBuilder, TypedExpr};

pub(super) const FUNCTIONS: &[FunctionDefinition] = &[
    define_common("map([key], [value], ...)", "A map of the pairs.", |builder, args| {
        if args.len() % 2 == 1 {
            return plan_err!("expected pairs of keys and values");
        }
        let (keys, values): (Vec<TypedExpr>, Vec<TypedExpr>) = args.iter().cloned().tuples().unzip();
        builder.build_map(builder.build_array(&keys)?, builder.build_array(&values)?)
    }),
    define_common("map_contains_key(map, key)", "Whether `map` has `key`.", |builder, args| {
        builder.array_contains(&builder.call_builtin("map_keys", &args[..1])?, &args[1])
    }),
    expose_library("map_keys(map)", "An array of the keys."),
    expose_library("map_values(map)", "An array of the values."),
    expose_library("map_entries(map)", "An array of structs with the fields `key` and `value`."),
    define_databricks(
        "map_from_arrays(keys, values)",
        "A map from two arrays of equal length.",
        |builder, args| builder.build_map(args[0].clone(), args[1].clone()),
    ),
    define_databricks(
        "map_from_entries(array)",
        "A map from an array of structs with two fields.",
        |builder, args| {
            let map = builder.call_spark("map_from_entries", args)?;
            if !get_map_entry_types(&map.data_type).is_some_and(|(key_type, _)| has_float_leaf(key_type)) {
                return Ok(map);
            }
            let [keys, values] =
                ["map_keys", "map_values"].map(|name| builder.call_builtin(name, std::slice::from_ref(&map)));
            builder.build_map(keys?, values?)
        },
    ),
    expose_spark("str_to_map(string, [pair_delimiter], [key_delimiter])", "Parses `a:1,b:2` into a map."),
    expose_library("struct(value, ...)", "A struct of the values."),
    define_common("row(value, ...)", "A struct with the fields `f1`, `f2` and so on.", |builder, args| {
        let fields = args
            .iter()
            .zip(1..)
            .flat_map(|(value, number)| [TypedExpr::from_literal(format!("f{number}")), value.clone()]);
        builder.call_builtin("named_struct", &fields.collect_vec())
    }),
    define_common(
        "map_concat(map, ...)",
        "The entries of all the maps. A repeated key is an error.",
        |builder, args| {
            let maps = builder.cast_to_common_type(args)?;
            let concatenate = |name| {
                let lists = maps
                    .iter()
                    .map(|map| builder.call_builtin(name, std::slice::from_ref(map)))
                    .try_collect::<_, Vec<_>, _>()?;
                builder.with_dialect(Dialect::Databricks).build_concat(&lists)
            };
            builder.build_map(concatenate("map_keys")?, concatenate("map_values")?)
        },
    ),
    expose_library("named_struct(name, value, ...)", "A struct from pairs of field names and values."),
];

impl ExprBuilder {
    /// Builds a map from two arrays. As in Spark, the key -0.0 becomes 0.0.
    pub(super) fn build_map(&self, keys: TypedExpr, values: TypedExpr) -> Result<TypedExpr> {
        self.call_spark("map_from_arrays", &[keys.normalize_signed_zero(), values])
    }
}
