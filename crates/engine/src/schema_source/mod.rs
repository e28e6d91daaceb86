//! The sources of the schemas that CDF defines. Each is one module that implements [`SchemaSource`].

mod classic;
mod data_models;
mod raw;
mod sequences;
mod series;
mod source;

use std::sync::Arc;

use cdfsql_cdf::Client;

pub(crate) use self::data_models::DataModelSource;
pub(crate) use self::raw::{RawCache, RawLoader, RawSource, RawUsage};
pub(crate) use self::source::{ModelVersion, SchemaSource, SourceSchema, SourceTable, TableEntry};

/// Returns the sources whose schemas every project has, and that are therefore found without a request.
pub(crate) fn list_builtin_sources(client: &Client) -> Vec<Arc<dyn SchemaSource>> {
    vec![
        Arc::new(series::SeriesSource),
        Arc::new(classic::ClassicSource),
        Arc::new(sequences::SequenceSource::new(client.clone())),
    ]
}
