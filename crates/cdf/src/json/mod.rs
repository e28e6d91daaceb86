//! Builds Arrow arrays directly from JSON text. It knows value types, but no endpoint's response layout.

mod field_builder;
mod row_builder;

pub(crate) use self::field_builder::{FieldArrays, FieldBuilder, widen_float32};
pub(crate) use self::row_builder::{MemberIndex, RowBuilder, RowError};
