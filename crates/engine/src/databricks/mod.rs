//! Compatibility with `cognite-databricks`, and the policies of the Spark and Databricks integrations.
//!
//! It uses only a [`Session`](crate::Session), and no other module of the engine imports it.

mod credentials;
mod hints;
mod names;
mod plan_filters;
mod rewrite;
mod routing;
mod schema_mapping;

pub use credentials::{
    CALLER_SETTINGS, Settings, build_scope_contents, get_scope_setting, is_secret_setting,
    resolve_udf_settings, select_public_settings,
};
pub use hints::{TimeSeriesHints, extract_time_series_hints};
pub use names::{PublishedTable, find_model_schema, list_published_tables, resolve_function};
pub use rewrite::rewrite_query;
pub use routing::{is_spark_only_error, is_statement_for_catalog};
pub use schema_mapping::{SchemaReference, map_schemas};
