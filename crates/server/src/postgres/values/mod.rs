//! Result descriptions and bound parameters. `cdfsql_format` encodes the values.

mod column;
mod parameter;

pub(crate) use cdfsql_format::postgres::{Column, RowEncoder, get_type_length, to_postgres_type};
pub(crate) use column::{Formats, build_row_description, to_result_columns};
pub(crate) use parameter::{decode_parameter, to_arrow_type};
