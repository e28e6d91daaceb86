//! Set-returning functions. Their columns contain `Expr::Unnest`, which the binder turns into a plan node.

use std::slice::from_ref;

use arrow::datatypes::DataType;
use datafusion::common::{Result, ScalarValue, plan_err};
use datafusion::logical_expr::expr::Unnest;
use datafusion::logical_expr::{Expr, Operator};

use super::definition::GeneratorOutput::{self, Columns, Records};
use super::definition::{FunctionDefinition, define_generator};
use crate::Dialect;
use crate::values::{ExprBuilder, TypedExpr};

const MAX_STACK_ROWS: i32 = 100_000;

pub(super) const FUNCTIONS: &[FunctionDefinition] = &[
    define_generator(
        "explode explode_outer(collection)",
        "A row for each element of an array or entry of a map. `_outer` gives a NULL row for none.",
        |builder, args| Ok(Columns(build_explode_lists(builder, &args[0])?)),
    ),
    define_generator(
        "posexplode posexplode_outer(collection)",
        "Like `explode`, with the 0-based position first.",
        |builder, args| {
            let mut lists = build_explode_lists(builder, &args[0])?;
            let positions = build_positions(builder, &[lists[0].1.clone()], 0)?;
            let positions = builder.build_cast(&positions, &DataType::new_list(DataType::Int32, true))?;
            lists.insert(0, ("pos".to_owned(), positions));
            Ok(Columns(lists))
        },
    ),
    define_generator(
        "inline inline_outer(array)",
        "A row for each struct in `array`, with a column for each field.",
        |_, args| Ok(Records(args[0].clone())),
    ),
    define_generator(
        "stack(row_count, value, ...)",
        "The values arranged in `row_count` rows.",
        |builder, args| {
            let row_count = builder.build_cast(&builder.coerce_to_integer(&args[0])?, &DataType::Int32)?;
            let Some(row_count @ ScalarValue::Int32(Some(1..=MAX_STACK_ROWS))) =
                row_count.evaluate_constant()?
            else {
                return plan_err!("row_count must be a constant from 1 to {MAX_STACK_ROWS}");
            };
            Ok(Records(
                builder.call_spark("stack", &[&[TypedExpr::from_literal(row_count)], &args[1..]].concat())?,
            ))
        },
    ),
    define_generator(
        "unnest(array, ...)",
        "A row for each position, with a column for each array.",
        |_, args| Ok(Columns(args.iter().map(|list| ("unnest".to_owned(), list.clone())).collect())),
    ),
    define_generator(
        "generate_series(start, stop, [step])",
        "Numbers or times from `start` to `stop` inclusive.",
        |builder, args| Ok(build_column("generate_series", builder.build_sequence(args)?)),
    ),
    define_generator("range(end)", "Integers from 0 to `end` exclusive.", |builder, args| {
        build_range(builder, &[TypedExpr::from_literal(0i64), args[0].clone()])
    }),
    define_generator(
        "range(start, end, [step], [partition_count])",
        "Integers from `start` to `end` exclusive.",
        build_range,
    ),
    define_generator(
        "string_to_table(string, delimiter, [null_string])",
        "The parts of `string` between delimiters.",
        |builder, args| Ok(build_column("string_to_table", builder.build_function("string_to_array", args)?)),
    ),
    define_generator(
        "regexp_split_to_table(string, pattern, [flags])",
        "The parts of `string` between matches.",
        |builder, args| {
            Ok(build_column("regexp_split_to_table", builder.build_function("regexp_split_to_array", args)?))
        },
    ),
    define_generator(
        "json_tuple(json, key, ...)",
        "One row with the value of each `key` as a string.",
        |builder, args| {
            let member = |(index, key)| {
                Ok((
                    format!("c{index}"),
                    builder.build_array(&[builder.extract_json_member(
                        &args[0],
                        &builder.coerce_to_string(key)?,
                        true,
                        false,
                    )?])?,
                ))
            };
            args[1..].iter().enumerate().map(member).collect::<Result<_>>().map(Columns)
        },
    ),
    define_generator(
        "json_array_elements jsonb_array_elements(json)",
        "The elements of a JSON array.",
        |builder, args| Ok(build_column("value", builder.build_json_elements(&args[0], false)?)),
    ),
    define_generator(
        "json_array_elements_text jsonb_array_elements_text(json)",
        "The elements of a JSON array as strings.",
        |builder, args| Ok(build_column("value", builder.build_json_elements(&args[0], true)?)),
    ),
    define_generator(
        "json_each jsonb_each(json)",
        "The `key` and `value` of each member of a JSON object.",
        |builder, args| Ok(Columns(build_entry_lists(builder.build_json_members(&args[0], false)?))),
    ),
    define_generator(
        "json_each_text jsonb_each_text(json)",
        "Like `json_each`, with the values as strings.",
        |builder, args| Ok(Columns(build_entry_lists(builder.build_json_members(&args[0], true)?))),
    ),
    define_generator(
        "regexp_matches(string, pattern, [flags])",
        "An array of the groups of the first match, or of each with the flag `g`.",
        |builder, args| {
            Ok(build_column(
                "regexp_matches",
                builder.with_dialect(Dialect::Postgres).build_regex_matches(args)?,
            ))
        },
    ),
    define_generator(
        "jsonb_object_keys json_object_keys(json)",
        "The keys of a JSON object.",
        |builder, args| {
            let [keys, _] = builder.build_json_members(&args[0], true)?;
            Ok(build_column("json_object_keys", keys))
        },
    )
    .for_postgres(),
    define_generator(
        "generate_subscripts(array, dimension)",
        "The 1-based positions of `array`. `dimension` must be 1.",
        |builder, args| {
            if args[1].as_integer() != Some(1) {
                return plan_err!("dimension must be the constant 1");
            }
            let positions =
                build_positions(builder, &[builder.coerce_to_list(&args[0], &DataType::Utf8)?], 1)?;
            Ok(build_column(
                "generate_subscripts",
                builder.build_cast(&positions, &DataType::new_list(DataType::Int32, true))?,
            ))
        },
    )
    .for_postgres(),
];

fn build_column(name: &str, list: TypedExpr) -> GeneratorOutput {
    Columns(vec![(name.to_owned(), list)])
}

fn build_entry_lists([keys, values]: [TypedExpr; 2]) -> Vec<(String, TypedExpr)> {
    vec![("key".to_owned(), keys), ("value".to_owned(), values)]
}

fn build_explode_lists(builder: &ExprBuilder, collection: &TypedExpr) -> Result<Vec<(String, TypedExpr)>> {
    let call = |name| builder.call_builtin(name, from_ref(collection));
    Ok(match collection.data_type {
        DataType::Map(..) => build_entry_lists([call("map_keys")?, call("map_values")?]),
        _ => vec![("col".to_owned(), collection.clone())],
    })
}

fn build_range(builder: &ExprBuilder, arguments: &[TypedExpr]) -> Result<GeneratorOutput> {
    let step = builder.coerce_to_integer(arguments.get(2).unwrap_or(&TypedExpr::from_literal(1i64)))?;
    let direction = builder.coerce_to_integer(&builder.build_function("sign", from_ref(&step))?)?;
    let last =
        builder.build_arithmetic(&builder.coerce_to_integer(&arguments[1])?, Operator::Minus, &direction)?;
    Ok(build_column("id", builder.build_sequence(&[builder.coerce_to_integer(&arguments[0])?, last, step])?))
}

/// Returns an array of consecutive integers from `first`, as long as the longest of `lists`.
fn build_positions(builder: &ExprBuilder, lists: &[TypedExpr], first: i64) -> Result<TypedExpr> {
    let lengths = lists.iter().map(|list| builder.call_builtin("array_length", from_ref(list)));
    let length = builder.build_function("greatest", &lengths.collect::<Result<Vec<_>>>()?)?;
    let end = builder.build_arithmetic(&length, Operator::Plus, &TypedExpr::from_literal(first))?;
    builder.call_builtin("range", &[TypedExpr::from_literal(first), end])
}

/// Returns the columns of `output`. If `outer`, an empty array gives a row of NULLs.
pub(super) fn unnest_output(
    builder: &ExprBuilder,
    output: GeneratorOutput,
    outer: bool,
    with_ordinality: bool,
) -> Result<Vec<(String, TypedExpr)>> {
    let unnest = |list: &TypedExpr| -> Result<TypedExpr> {
        let list = builder.coerce_to_list(list, &DataType::Utf8)?;
        let data_type = list.element_type().cloned().unwrap_or(DataType::Null);
        Ok(TypedExpr::new(Expr::Unnest(Unnest { expr: Box::new(list.expr), outer }), data_type))
    };
    let (mut columns, lists): (Vec<_>, Vec<_>) = match output {
        Columns(lists) => (
            lists.iter().map(|(name, list)| Ok((name.clone(), unnest(list)?))).collect::<Result<_>>()?,
            lists.into_iter().map(|(_, list)| list).collect(),
        ),
        Records(list) => {
            let record = unnest(&list)?;
            let DataType::Struct(fields) = &record.data_type else {
                return plan_err!(
                    "expected an array of structs but got {}",
                    builder.format_type(&list.data_type)
                );
            };
            let columns = fields
                .iter()
                .map(|field| Ok((field.name().clone(), builder.access_field(&record, field.name())?)));
            (columns.collect::<Result<_>>()?, vec![list])
        }
    };
    if with_ordinality {
        columns.push(("ordinality".to_owned(), unnest(&build_positions(builder, &lists, 1)?)?));
    }
    Ok(columns)
}
