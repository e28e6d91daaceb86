//! Regular expression functions.

use std::ops::Range;

use arrow::datatypes::DataType;
use datafusion::common::{Result, exec_datafusion_err, exec_err};
use datafusion::logical_expr::{Operator, binary_expr, lit};

use super::definition::{FunctionDefinition, define_common, define_databricks, define_postgres};
use super::pattern_cache::PatternCache;
use super::regex_matcher::{CompiledRegex, Groups};
use super::regex_syntax::{EndAnchor, translate_pattern, translate_similar_pattern};
use crate::types::build_list_type;
use crate::values::{ExprBuilder, Kernel, KernelOutput, Row, TypedExpr, check_value_size};

pub(super) const FUNCTIONS: &[FunctionDefinition] = &[
    define_common(
        "regexp_like rlike regexp(string, pattern)",
        "Whether `pattern` matches anywhere in `string`.",
        |builder, args| builder.build_regex_match(&args[0], &args[1], false),
    ),
    define_postgres(
        "regexp_like(string, pattern, flags)",
        "Whether `pattern` matches anywhere in `string`.",
        |builder, args| {
            RegexCall::new(builder, "regexp_like", args, "ssf")?
                .build_call(DataType::Boolean, |regex, row| regex.is_match(row.get_string(0)).map(Some))
        },
    ),
    define_databricks(
        "regexp_replace(string, pattern, replacement, [start])",
        "Replaces every match from the 1-based `start`.",
        |builder, args| {
            RegexCall::new(builder, "regexp_replace", args, "sssi")?.build_call(
                DataType::Utf8,
                |regex, row| {
                    // Spark matches against the rest of the string, so `^` matches at `start`.
                    let (prefix, text) = row
                        .get_string(0)
                        .split_at_checked(find_start(row, 3)?)
                        .unwrap_or((row.get_string(0), ""));
                    let limit = if text.is_empty() && !prefix.is_empty() { 0 } else { usize::MAX };
                    Ok(Some(
                        prefix.to_owned()
                            + &replace_matches(
                                text,
                                &regex.find_matches(text, 0, limit)?,
                                row.get_string(2),
                                true,
                            )?,
                    ))
                },
            )
        },
    ),
    define_postgres(
        "regexp_replace(string, pattern, replacement, [start], [occurrence], [flags])",
        "Replaces one match, or all for `occurrence` 0 or the flag `g`. `flags` may be the fourth argument.",
        build_postgres_replace,
    ),
    define_common(
        "regexp_count(string, pattern, [start], [flags])",
        "The number of matches.",
        |builder, args| {
            RegexCall::new(builder, "regexp_count", args, "ssif")?.build_call(
                DataType::Int32,
                |regex, row| {
                    Ok(Some(
                        regex.find_matches(row.get_string(0), find_start(row, 2)?, usize::MAX)?.len() as i64
                    ))
                },
            )
        },
    ),
    define_common(
        "regexp_extract(string, pattern, [group])",
        "A group of the first match, by default group 1.",
        |builder, args| {
            RegexCall::new(builder, "regexp_extract", args, "ssi")?
                .build_call(DataType::Utf8, |regex, row| {
                    Ok(Some(extract_groups(regex, row, 1)?.pop().flatten().unwrap_or_default()))
                })
        },
    ),
    define_common(
        "regexp_extract_all(string, pattern, [group])",
        "An array of a group of every match.",
        |builder, args| {
            RegexCall::new(builder, "regexp_extract_all", args, "ssi")?
                .build_call(build_list_type(DataType::Utf8), |regex, row| {
                    extract_groups(regex, row, usize::MAX).map(Some)
                })
        },
    ),
    define_databricks(
        "regexp_substr(string, pattern)",
        "The first match, or NULL if it is empty.",
        |builder, args| {
            RegexCall::new(builder, "regexp_substr", args, "ss")?.build_call(DataType::Utf8, |regex, row| {
                Ok(find_occurrence(regex, row, 6)?
                    .filter(|range| !range.is_empty())
                    .map(|range| row.get_string(0)[range].to_owned()))
            })
        },
    ),
    define_postgres(
        "regexp_substr(string, pattern, [start], [occurrence], [flags], [group])",
        "A match, or a group of it.",
        |builder, args| {
            RegexCall::new(builder, "regexp_substr", args, "ssiifi")?.build_call(
                DataType::Utf8,
                |regex, row| {
                    Ok(find_occurrence(regex, row, 5)?.map(|range| row.get_string(0)[range].to_owned()))
                },
            )
        },
    ),
    define_databricks(
        "regexp_instr(string, pattern)",
        "The 1-based position of the first match, or 0.",
        build_regexp_instr,
    ),
    define_postgres(
        "regexp_instr(string, pattern, [start], [occurrence], [after], [flags], [group])",
        "The 1-based position of a match, or of the character after it if `after` is 1, or 0.",
        build_regexp_instr,
    ),
    define_common(
        "regexp_match(string, pattern, [flags])",
        "An array of the groups of the first match.",
        |builder, args| {
            RegexCall::new(builder, "regexp_match", args, "ssf")?
                .build_call(build_list_type(DataType::Utf8), |regex, row| {
                    Ok(list_match_groups(regex, row.get_string(0), 1)?.pop())
                })
        },
    ),
    define_postgres(
        "regexp_split_to_array(string, pattern, [flags])",
        "An array of the parts between matches.",
        |builder, args| {
            RegexCall::new(builder, "regexp_split_to_array", args, "ssf")?
                .build_call(build_list_type(DataType::Utf8), |regex, row| {
                    split_string(regex, row.get_string(0), usize::MAX, false).map(Some)
                })
        },
    ),
    define_common(
        "split regexp_split_to_array(string, pattern, [limit])",
        "An array of at most `limit` parts between matches.",
        |builder, args| {
            RegexCall::new(builder, "split", args, "ssi")?.build_call(
                build_list_type(DataType::Utf8),
                |regex, row| {
                    let limit = row
                        .get_optional_integer(2)
                        .and_then(|limit| usize::try_from(limit).ok())
                        .filter(|limit| *limit > 0);
                    split_string(
                        regex,
                        row.get_string(0),
                        limit.unwrap_or(usize::MAX),
                        !row.get_string(1).is_empty(),
                    )
                    .map(Some)
                },
            )
        },
    ),
    define_postgres(
        "similar_to_escape similar_escape(pattern, [escape])",
        "The regular expression for a `SIMILAR TO` pattern.",
        |builder, args| {
            let escape = args.get(1).cloned().unwrap_or_else(|| TypedExpr::from_literal("\\"));
            let arguments = [builder.coerce_to_string(&args[0])?, builder.coerce_to_string(&escape)?];
            Ok(Kernel::new("similar_to_escape", DataType::Utf8).map_rows(&arguments, |row| {
                translate_similar_pattern(row.get_string(0), row.get_string(1)).map(Some)
            }))
        },
    ),
];

/// The converted arguments of a function whose first two are a string and a pattern.
struct RegexCall<'a> {
    builder: &'a ExprBuilder,
    name: &'static str,
    arguments: Vec<TypedExpr>,
    /// Without `g`.
    flags: String,
    is_global: bool,
}

impl<'a> RegexCall<'a> {
    /// `kinds` has a letter for each parameter: `s` for a string, `i` for an integer, `f` for constant
    /// flags, and `g` for flags that may include `g`.
    fn new(
        builder: &'a ExprBuilder,
        name: &'static str,
        arguments: &[TypedExpr],
        kinds: &str,
    ) -> Result<Self> {
        let mut call = Self { builder, name, arguments: Vec::new(), flags: String::new(), is_global: false };
        for (argument, kind) in arguments.iter().zip(kinds.chars()) {
            let value = if kind == 'i' {
                builder.coerce_to_integer(argument)?
            } else {
                builder.coerce_to_string(argument)?
            };
            if "fg".contains(kind) && !argument.data_type.is_null() {
                let flags = value.require_constant_string("the flags")?;
                call.is_global = kind == 'g' && flags.contains('g');
                call.flags = if call.is_global { flags.replace('g', "") } else { flags.to_owned() };
            }
            call.arguments.push(value);
        }
        Ok(call)
    }

    fn build_call<T: KernelOutput>(
        self,
        return_type: DataType,
        body: impl Fn(&CompiledRegex, Row) -> Result<Option<T>> + Send + Sync + 'static,
    ) -> Result<TypedExpr> {
        let kernel =
            self.builder.create_kernel(self.name, return_type.clone()).with_captured_setting(&self.flags);
        let (dialect, needs_extent) = (self.builder.dialect, return_type != DataType::Boolean);
        let cache = PatternCache::new(&self.arguments[1], move |pattern| {
            CompiledRegex::compile(pattern, &self.flags, dialect, needs_extent)
        })?;
        Ok(kernel.map_rows(&self.arguments, move |row| {
            let regex = cache.get_compiled(row.get_string(1))?;
            body(&regex, row)
        }))
    }
}

impl ExprBuilder {
    pub fn build_regex_match(
        &self,
        text: &TypedExpr,
        pattern: &TypedExpr,
        ignore_case: bool,
    ) -> Result<TypedExpr> {
        let mut call = RegexCall::new(self, "regexp_like", &[text.clone(), pattern.clone()], "ss")?;
        // DataFusion's operator is vectorized, and its optimizer turns a simple pattern into LIKE.
        if let Some(pattern) = call.arguments[1].as_string()
            && let translated = translate_pattern(pattern, "", self.dialect, EndAnchor::Consuming)?
            && regex::Regex::new(&translated).is_ok()
        {
            let operator = if ignore_case { Operator::RegexIMatch } else { Operator::RegexMatch };
            return Ok(TypedExpr::new_boolean(binary_expr(
                call.arguments[0].expr.clone(),
                operator,
                lit(translated),
            )));
        }
        call.flags = if ignore_case { "i" } else { "" }.to_owned();
        call.build_call(DataType::Boolean, |regex, row| regex.is_match(row.get_string(0)).map(Some))
    }

    /// `text SIMILAR TO pattern ESCAPE escape`, where `pattern_and_escape` has one or two values.
    pub fn build_similar_to(&self, text: &TypedExpr, pattern_and_escape: &[TypedExpr]) -> Result<TypedExpr> {
        let postgres = self.with_dialect(crate::Dialect::Postgres);
        postgres.build_regex_match(
            &self.coerce_to_string(text)?,
            &postgres.build_function("similar_to_escape", pattern_and_escape)?,
            false,
        )
    }

    /// PostgreSQL's `substring(text FROM pattern)`: the first group, or the match if there is no group.
    pub(super) fn build_regex_substring(&self, text: &TypedExpr, pattern: &TypedExpr) -> Result<TypedExpr> {
        RegexCall::new(self, "regexp_substring", &[text.clone(), pattern.clone()], "ss")?.build_call(
            DataType::Utf8,
            |regex, row| {
                Ok(list_match_groups(regex, row.get_string(0), 1)?
                    .pop()
                    .and_then(|mut groups| groups.swap_remove(0)))
            },
        )
    }

    /// Returns an array with the groups of each match, for `regexp_matches`.
    pub(super) fn build_regex_matches(&self, arguments: &[TypedExpr]) -> Result<TypedExpr> {
        let call = RegexCall::new(self, "regexp_matches", arguments, "ssg")?;
        let limit = if call.is_global { usize::MAX } else { 1 };
        call.build_call(build_list_type(build_list_type(DataType::Utf8)), move |regex, row| {
            list_match_groups(regex, row.get_string(0), limit).map(Some)
        })
    }
}

/// Returns the integer argument `index`, or `minimum` if it is absent.
fn get_count_argument(row: Row, index: usize, name: &str, minimum: i64) -> Result<usize> {
    match row.get_optional_integer(index).unwrap_or(minimum) {
        value if value < minimum => exec_err!("{name} must be at least {minimum}, got {value}"),
        value => Ok(usize::try_from(value).unwrap_or(usize::MAX)),
    }
}

/// Returns the byte offset of the 1-based position in the argument `index`. It may exceed the string.
fn find_start(row: Row, index: usize) -> Result<usize> {
    let text = row.get_string(0);
    let mut offsets = text.char_indices().map(|(offset, _)| offset).chain([text.len()]);
    Ok(offsets.nth(get_count_argument(row, index, "start", 1)? - 1).unwrap_or(text.len() + 1))
}

/// Returns the range of the match that the arguments 2 and 3 select, or of its group in `group_index`.
fn find_occurrence(regex: &CompiledRegex, row: Row, group_index: usize) -> Result<Option<Range<usize>>> {
    let (occurrence, group) =
        (get_count_argument(row, 3, "occurrence", 1)?, get_count_argument(row, group_index, "group", 0)?);
    let matches = regex.find_matches(row.get_string(0), find_start(row, 2)?, occurrence)?;
    let group = if regex.get_group_count() == 0 && group == 1 { 0 } else { group };
    Ok(matches.get(occurrence - 1).and_then(|groups| groups.get(group)?.clone()))
}

fn build_regexp_instr(builder: &ExprBuilder, arguments: &[TypedExpr]) -> Result<TypedExpr> {
    RegexCall::new(builder, "regexp_instr", arguments, "ssiiifi")?.build_call(
        DataType::Int32,
        |regex, row| {
            let after @ (0 | 1) = row.get_optional_integer(4).unwrap_or(0) else {
                return exec_err!("regexp_instr: after must be 0 or 1");
            };
            let offset =
                find_occurrence(regex, row, 6)?.map(|range| if after == 1 { range.end } else { range.start });
            Ok(Some(offset.map_or(0, |offset| row.get_string(0)[..offset].chars().count() as i64 + 1)))
        },
    )
}

/// Returns the group in argument 2 of up to `limit` matches. A group that did not match is empty.
fn extract_groups(regex: &CompiledRegex, row: Row, limit: usize) -> Result<Vec<Option<String>>> {
    let (text, index) = (row.get_string(0), row.get_optional_integer(2).unwrap_or(1));
    let extract = |groups: Groups| {
        let group = usize::try_from(index).ok().and_then(|index| groups.get(index).cloned());
        let group = group.ok_or_else(|| {
            exec_datafusion_err!("the pattern has no group {index}: pass 0 for the whole match")
        })?;
        Ok(Some(text[group.unwrap_or_default()].to_owned()))
    };
    regex.find_matches(text, 0, limit)?.into_iter().map(extract).collect()
}

/// Returns the groups of up to `limit` matches, or each match itself if the pattern has no group.
fn list_match_groups(regex: &CompiledRegex, text: &str, limit: usize) -> Result<Vec<Vec<Option<String>>>> {
    let skipped_count = regex.get_group_count().min(1);
    let to_strings = |groups: Groups| {
        groups.into_iter().skip(skipped_count).map(|range| Some(text[range?].to_owned())).collect()
    };
    Ok(regex.find_matches(text, 0, limit)?.into_iter().map(to_strings).collect())
}

/// An empty match at the start separates nothing. Unless `is_java`, neither does one at the end or
/// directly after another match.
fn split_string(
    regex: &CompiledRegex,
    text: &str,
    limit: usize,
    is_java: bool,
) -> Result<Vec<Option<String>>> {
    let (mut parts, mut start) = (Vec::new(), 0);
    for separator in
        regex.find_matches(text, 0, usize::MAX)?.into_iter().filter_map(|mut groups| groups.swap_remove(0))
    {
        let is_ignored =
            separator.end == 0 || (!is_java && (separator.end == start || separator.start == text.len()));
        if !is_ignored && parts.len() + 1 < limit {
            parts.push(Some(text[start..separator.start].to_owned()));
            start = separator.end;
        }
    }
    parts.push(Some(text[start..].to_owned()));
    Ok(parts)
}

fn build_postgres_replace(builder: &ExprBuilder, arguments: &[TypedExpr]) -> Result<TypedExpr> {
    let has_start =
        arguments.len() > 4 || arguments.get(3).is_some_and(|argument| argument.data_type.is_numeric());
    let call =
        RegexCall::new(builder, "regexp_replace", arguments, if has_start { "sssiig" } else { "sssg" })?;
    let default_occurrence = usize::from(!call.is_global);
    call.build_call(DataType::Utf8, move |regex, row| {
        let start = if has_start { find_start(row, 3)? } else { 0 };
        let occurrence =
            if row.is_null(4) { default_occurrence } else { get_count_argument(row, 4, "occurrence", 0)? };
        let matches = regex.find_matches(
            row.get_string(0),
            start,
            if occurrence == 0 { usize::MAX } else { occurrence },
        )?;
        replace_matches(
            row.get_string(0),
            matches.get(occurrence.saturating_sub(1)..).unwrap_or_default(),
            row.get_string(2),
            false,
        )
        .map(Some)
    })
}

/// Replaces `matches` in `text`. A group in `replacement` is Java's `$1`, or PostgreSQL's `\1` or `\&`.
fn replace_matches(text: &str, matches: &[Groups], replacement: &str, is_java: bool) -> Result<String> {
    let (mut output, mut end) = (String::new(), 0);
    for groups in matches {
        let extent = groups[0].clone().unwrap_or_default();
        output += &text[end..extent.start];
        end = extent.end;
        let mut characters = replacement.chars().peekable();
        while let Some(character) = characters.next() {
            let to_index = |digit: char| digit as usize - '0' as usize;
            let group = match character {
                '$' if is_java => {
                    let mut index = characters
                        .next_if(char::is_ascii_digit)
                        .map(to_index)
                        .filter(|index| *index < groups.len());
                    while let Some(prefix) = index
                        && let Some(digit) = characters.next_if(|digit| {
                            digit.is_ascii_digit() && prefix * 10 + to_index(*digit) < groups.len()
                        })
                    {
                        index = Some(prefix * 10 + to_index(digit));
                    }
                    index.ok_or_else(|| {
                        exec_datafusion_err!(
                            "a $ in the replacement {replacement} must precede the number of a group"
                        )
                    })?
                }
                '\\' if !is_java
                    && let Some(digit) = characters.next_if(|digit| ('1'..='9').contains(digit)) =>
                {
                    to_index(digit)
                }
                '\\' if !is_java && characters.next_if_eq(&'&').is_some() => 0,
                _ => {
                    output.push(
                        characters
                            .next_if(|next| character == '\\' && (is_java || *next == '\\'))
                            .unwrap_or(character),
                    );
                    continue;
                }
            };
            output += &text[groups.get(group).cloned().flatten().unwrap_or_default()];
            check_value_size(output.len())?;
        }
        check_value_size(output.len())?;
    }
    Ok(output + &text[end..])
}
