//! Translates SQL to a DataFusion plan with Databricks or PostgreSQL semantics.
//!
//! `syntax` parses, `bind` resolves names and builds the plan, `values` implements the type and operator
//! rules, and `functions` the function libraries. Every dialect difference is resolved in the plan itself,
//! so a view written in one dialect can be inlined into a query written in the other.

mod bind;
mod dialect;
mod error;
mod flat_types;
mod functions;
mod identifier;
mod options;
mod secret;
mod string_kind;
mod syntax;
mod types;
mod values;

pub use bind::{PlannedQuery, plan_constant, plan_query};
pub use dialect::Dialect;
pub use error::{LimitError, NameError, get_error_location};
pub use flat_types::{flatten_types, to_flat_type};
pub use functions::{FunctionDefinition, FunctionKind, find_functions, list_function_names, list_functions};
pub use identifier::{list_keywords, quote_identifier};
pub use options::{
    Parameter, Parameters, PlanOptions, RelationProvider, TableFunctionArgument, UnitConverter,
    build_session_config,
};
pub use secret::as_secret;
pub use syntax::{
    RelationReference, collect_located_references, collect_references, find_reference_location, parse_query,
};
pub use types::{format_declared_type, format_type_name, resolve_data_type};
pub use values::{cast_expr, normalize_time_zone, parse_literal};
