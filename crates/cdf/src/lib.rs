//! A read-only client for Cognite Data Fusion that decodes straight into Arrow.
//!
//! A read is a plain value ([`InstanceRead`], [`AggregateRead`], [`SeriesRead`]) that a [`Reader`] carries out.
//! Its result is complete or it is an error. This crate knows no SQL.
#![cfg_attr(test, allow(clippy::unwrap_used, clippy::expect_used, clippy::panic))]

mod aggregate;
mod aggregate_index;
mod assumptions;
mod auth;
mod change_feed;
mod changes_since;
mod classic;
mod client;
mod config;
#[cfg(test)]
mod decoding_tests;
mod error;
mod feed_state;
mod filter;
mod fingerprint;
mod http;
mod ids;
mod instances;
mod item_pages;
mod json;
mod metrics;
mod raw;
mod read_buffers;
mod reader;
mod schema;
mod search;
mod series;
mod series_id;
mod source;
mod sync;
mod sync_request;
mod tasks;
#[cfg(test)]
#[path = "../tests/cdf/support.rs"]
mod test_support;
mod time;
mod time_grid;
mod transport;
mod units;

// Lets the unit tests share their helpers with the integration tests.
#[cfg(test)]
extern crate self as cdfsql_cdf;

pub use aggregate::read::{AggregateRead, AggregateResult, Metric};
pub use assumptions::{AssumptionReport, Verdict};
pub use changes_since::DELETE_RETENTION_MS;
pub use classic::condition::ClassicCondition;
pub use classic::read::{
    ClassicPlan, ClassicRead, ClassicSort, ConditionPlacement, MAX_CLASSIC_PAGE_ROWS, MAX_CLASSIC_PARTITIONS,
};
pub use classic::resource::{ClassicField, ClassicResource, ClassicType};
pub use classic::sequence::{Sequence, SequenceColumn, SequenceRead, SequenceValueType};
pub use client::{Client, TIME_SERIES_CAPABILITY, TokenInspection};
pub use config::{CONNECTION_PARAMETERS, Config, LoginPrompt, PromptCallback, TokenCallback, TokenCipher};
pub use error::{Error, ErrorKind, Result};
pub use feed_state::SyncCursor;
pub use filter::{Filter, MAX_LIST_VALUES, Value};
pub use fingerprint::{FingerprintError, ViewFingerprint};
pub use ids::{DataModelId, InstanceId, ViewId, is_valid_external_id, is_valid_space};
pub use instances::read::{InstanceRead, Keys, MAX_PAGE_ROWS, SortKey};
pub use metrics::{ReadMetrics, ReadMetricsSnapshot};
pub use raw::read::{RawField, RawRead, RawTableId};
pub use raw::requests::{MAX_RAW_PAGE_ROWS, RAW_LIST_CAPABILITY};
pub use raw::schema::{RawSchema, RawType};
pub use read_buffers::ReadBufferPool;
pub use reader::{MAX_INDEX_LAG, Reader};
pub use schema::{Connection, ConnectionKind, DataModel, Property, PropertyType, UsedFor, View};
pub use search::{InstanceSearch, MAX_SEARCH_MATCHES};
pub use secrecy::{ExposeSecret, SecretString};
pub use series_id::{ClassicId, SeriesId};
pub use source::{Column, FieldComponent, InstanceField, InstanceKind, InstanceSource};
pub use sync::InstanceChanges;
pub use units::UnitCatalog;

pub use series::granularity::Granularity;
pub use series::read::{
    Aggregate, Bucketing, DatapointBatch, PointOptions, PointValues, ReadMode, SeriesRead,
};
pub use time::{
    DAY_MS, END_TIMESTAMP_MS, HOUR_MS, MIN_TIMESTAMP_MS, MINUTE_MS, SECOND_MS, is_utc, parse_time,
};
pub use time_grid::{GridStep, TimeGrid};
