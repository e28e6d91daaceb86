//! The built-in functions.
//!
//! Each module lists its definitions in `FUNCTIONS`, and `registry` indexes them. Most definitions rewrite
//! a call to DataFusion functions that the planner can push down to CDF. A function of DataFusion or
//! datafusion-spark is callable only through a definition, because equal names can differ in meaning.

mod access;
mod aggregate;
mod aggregate_call;
mod array;
mod array_search;
mod binary;
mod bucket;
mod concat;
mod conditional;
mod datetime_format;
mod definition;
mod float_overflow;
mod formats;
mod from_json;
pub(crate) mod gap_fill;
mod generator;
mod json;
mod json_build;
mod jsonb;
mod lambda;
mod library;
mod map;
mod math;
mod number_format;
mod ordered_set_aggregate;
mod overlaps;
mod pattern_cache;
mod regex;
mod regex_matcher;
mod regex_syntax;
mod registry;
mod rounding;
mod running_percentile;
mod sequence;
mod sliding_window;
mod statistics;
mod string;
mod string_format;
mod string_library;
mod subexpression;
mod sum;
mod time;
mod time_constructor;
mod time_field;
mod time_series;
mod time_unit;
mod time_zone;
mod transformations;
mod window;
mod window_size_limit;

pub(crate) use self::aggregate_call::{AggregateCall, WindowSpec};
pub use self::definition::{FunctionDefinition, FunctionKind};
pub use self::registry::{find_functions, list_function_names, list_functions};
pub(crate) use self::registry::{is_aggregate, is_unknown_function_error, resolve_generator_name};
pub(crate) use self::time_unit::has_unit_argument;
