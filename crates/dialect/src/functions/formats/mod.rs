//! The pattern languages with which the dialects format and parse times and numbers.

pub(super) mod java_datetime;
pub(super) mod local_time;
pub(super) mod postgres_datetime;
pub(super) mod postgres_datetime_parser;
pub(super) mod postgres_number;
pub(super) mod spark_number;
