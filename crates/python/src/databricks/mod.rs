//! Bindings of the engine's `databricks` module, for `cdfsql.databricks` and `cdfsql.spark`.

pub(crate) mod credentials;
pub(crate) mod names;
pub(crate) mod parameterize;
pub(crate) mod secrets;
