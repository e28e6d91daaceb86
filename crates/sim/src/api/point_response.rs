//! A datapoint response before it is encoded.

use super::buckets::{Aggregate, Bucket};
use super::series_query::SeriesQuery;
use crate::project::Sample;

pub enum Points {
    Raw(Vec<Sample>),
    Buckets(Vec<Aggregate>, Vec<Bucket>),
}

/// One item of a response.
pub struct ResponseItem<'a> {
    pub series_query: SeriesQuery<'a>,
    pub points: Points,
    pub cursor: Option<String>,
}
