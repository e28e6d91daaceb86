//! PostgreSQL's types, and the text and binary forms of their values.

pub mod numeric;
mod row;
pub mod text;
mod types;

pub use row::RowEncoder;
pub use types::{Column, get_type_length, to_postgres_type};

/// PostgreSQL's epoch, 2000-01-01, in days since 1970-01-01.
pub const EPOCH_DAYS: i32 = 10_957;
/// PostgreSQL's epoch in microseconds since 1970-01-01.
pub const EPOCH_MICROS: i64 = EPOCH_DAYS as i64 * 86_400_000_000;
