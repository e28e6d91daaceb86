//! RAW: schemaless tables of JSON rows, read by key or through parallel cursors.

mod decode;
pub(crate) mod read;
pub(crate) mod requests;
mod scan;
pub(crate) mod schema;
mod value_builder;
