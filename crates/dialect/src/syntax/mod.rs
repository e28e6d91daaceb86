//! Parsing, and analyses that need only the syntax tree.

mod backtrack_limit;
mod databricks;
mod parse;
mod postgres;
mod references;
mod token_rewrites;
mod tokens;
mod trim;

pub use parse::parse_query;
pub(crate) use parse::{collect_chain_operands, collect_union_operands};
pub use references::{
    RelationReference, collect_located_references, collect_references, find_reference_location,
};
pub(crate) use references::{get_name_parts, get_relation_name};
pub(crate) use token_rewrites::{FRAME_EXCLUSION_FUNCTION, SUMMARIZE_FUNCTION};
