//! Time series: listed points, or a formula on a regular grid that stores nothing.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use serde_json::Value as Json;

use super::Instances;
use crate::now_ms;

/// A series that runs up to now gains its new points once an hour, so that a short test sees constant data.
const GROWTH_INTERVAL_MS: i64 = 3_600_000;

/// Points in one precomputed summary.
const POINTS_PER_BLOCK: usize = 1024;

/// A datapoint to put in a [`Series`].
#[derive(Clone, Debug)]
pub struct Point {
    timestamp: i64,
    value: Option<f64>,
    text: Option<String>,
    status: u32,
}

impl Point {
    /// The status code Uncertain.
    pub const UNCERTAIN: u32 = 0x4000_0000;
    /// The status code Bad.
    pub const BAD: u32 = 0x8000_0000;

    /// A Good numeric point.
    pub fn new_numeric(timestamp: i64, value: f64) -> Self {
        Self { timestamp, value: Some(value), text: None, status: 0 }
    }

    /// A Good string point.
    pub fn new_string(timestamp: i64, text: &str) -> Self {
        Self { timestamp, value: None, text: Some(text.into()), status: 0 }
    }

    /// A Bad point with no value.
    pub fn new_missing(timestamp: i64) -> Self {
        Self { timestamp, value: None, text: None, status: Self::BAD }
    }

    /// Sets the point's status code.
    pub fn with_status(self, status: u32) -> Self {
        Self { status, ..self }
    }
}

/// A stored datapoint. In string and state series, `value` is an index into the labels.
#[derive(Clone, Copy)]
pub struct Sample {
    pub timestamp: i64,
    pub value: Option<f64>,
    pub status: u32,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Quality {
    Good,
    Uncertain,
    Bad,
}

impl Sample {
    #[inline(always)]
    pub fn get_quality(&self) -> Quality {
        match self.status >> 30 {
            0 => Quality::Good,
            1 => Quality::Uncertain,
            _ => Quality::Bad,
        }
    }

    #[inline(always)]
    pub fn is_at_least(&self, worst_quality: Quality) -> bool {
        self.get_quality() as u8 <= worst_quality as u8
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum SeriesKind {
    Numeric,
    Text,
    State,
}

impl SeriesKind {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Numeric => "numeric",
            Self::Text => "string",
            Self::State => "state",
        }
    }
}

#[derive(Clone, Copy)]
pub struct Summary {
    pub count: usize,
    pub sum: f64,
    pub min: f64,
    pub max: f64,
}

impl Summary {
    const EMPTY: Self = Self { count: 0, sum: 0.0, min: f64::INFINITY, max: f64::NEG_INFINITY };

    fn merge_summary(&mut self, other: Self) {
        self.count += other.count;
        self.sum += other.sum;
        self.min = self.min.min(other.min);
        self.max = self.max.max(other.max);
    }
}

type Formula<T> = Box<dyn Fn(usize) -> T + Send + Sync>;

enum Points {
    Listed(Box<[Sample]>),
    Regular { start: i64, step: i64, length: Length, value: Formula<f64> },
}

enum Length {
    Count(usize),
    UpToNow { created: i64 },
}

/// A time series, named `space:external_id` or, if it is classic, by its external id. Times are epoch milliseconds.
pub struct Series {
    pub(crate) id: String,
    pub(crate) internal_id: i64,
    pub(crate) classic_external_id: Option<String>,
    pub(super) is_classic: bool,
    pub(crate) kind: SeriesKind,
    pub(crate) is_step: bool,
    pub(crate) unit: Option<String>,
    pub(crate) labels: Vec<String>,
    pub(super) has_node: bool,
    points: Points,
    statuses: Option<Formula<u32>>,
    properties: Vec<(String, Json)>,
    blocks: OnceLock<Vec<OnceLock<Summary>>>,
}

impl Series {
    /// `count` points, `step` milliseconds apart; `value` takes the point's index.
    pub fn new_regular(
        id: &str,
        start: i64,
        step: i64,
        count: usize,
        value: impl Fn(usize) -> f64 + Send + Sync + 'static,
    ) -> Self {
        Self::new(id, Points::Regular { start, step, length: Length::Count(count), value: Box::new(value) })
    }

    /// Points from `start` to the present; `value` takes the point's timestamp.
    pub fn up_to_now(
        id: &str,
        start: i64,
        step: i64,
        value: impl Fn(i64) -> f64 + Send + Sync + 'static,
    ) -> Self {
        let value = Box::new(move |index| value(start + index as i64 * step));
        Self::new(id, Points::Regular { start, step, length: Length::UpToNow { created: now_ms() }, value })
    }

    /// The given points, in any order. It is a text series if any of them holds text.
    pub fn from_points(id: &str, points: impl IntoIterator<Item = Point>) -> Self {
        let mut labels = Vec::new();
        let mut samples = Vec::new();
        for Point { timestamp, value, text, status } in points {
            let label = text.is_some().then_some(labels.len() as f64);
            labels.extend(text);
            samples.push(Sample { timestamp, value: label.or(value), status });
        }
        samples.sort_by_key(|sample| sample.timestamp);
        samples.dedup_by_key(|sample| sample.timestamp);
        let kind = if labels.is_empty() { SeriesKind::Numeric } else { SeriesKind::Text };
        Self { kind, labels, ..Self::new(id, Points::Listed(samples.into())) }
    }

    /// Good points, from pairs of timestamp and value.
    pub fn from_numbers(id: &str, points: impl IntoIterator<Item = (i64, f64)>) -> Self {
        Self::from_points(
            id,
            points.into_iter().map(|(timestamp, value)| Point::new_numeric(timestamp, value)),
        )
    }

    fn new(id: &str, points: Points) -> Self {
        Self {
            id: id.into(),
            internal_id: 0,
            classic_external_id: None,
            is_classic: false,
            kind: SeriesKind::Numeric,
            is_step: false,
            unit: None,
            labels: Vec::new(),
            has_node: true,
            points,
            statuses: None,
            properties: Vec::new(),
            blocks: OnceLock::new(),
        }
    }

    /// Makes it a string series, in which the value n denotes `labels[n]`.
    pub fn with_string_labels(self, labels: &[&str]) -> Self {
        Self { kind: SeriesKind::Text, labels: labels.iter().map(|label| (*label).into()).collect(), ..self }
    }

    /// Makes it a state series, in which the state n is named `labels[n]`.
    pub fn with_state_labels(self, labels: &[&str]) -> Self {
        Self { kind: SeriesKind::State, is_step: true, ..self.with_string_labels(labels) }
    }

    /// Computes each point's status code from its index.
    pub fn with_statuses(self, status: impl Fn(usize) -> u32 + Send + Sync + 'static) -> Self {
        Self { statuses: Some(Box::new(status)), ..self }
    }

    /// Makes it a step series (`isStep`).
    pub fn with_step_interpolation(self) -> Self {
        Self { is_step: true, ..self }
    }

    /// The unit's external id, such as `temperature:deg_c`.
    pub fn with_unit(self, unit: &str) -> Self {
        Self { unit: Some(unit.into()), ..self }.with_property("unit", format!("cdf_cdm_units:{unit}"))
    }

    /// Sets a property of the CogniteTimeSeries node, such as `name` or `assets`.
    pub fn with_property(mut self, name: &str, value: impl Into<Json>) -> Self {
        self.properties.push((name.into(), value.into()));
        self
    }

    /// For a series whose node is added with [`Instances`], or that has none.
    pub fn without_node(self) -> Self {
        Self { has_node: false, ..self }
    }

    /// Returns the space and the external id of its node, or `None` for a classic series.
    pub(crate) fn get_instance_id(&self) -> Option<(&str, &str)> {
        (!self.is_classic).then(|| self.split_id())
    }

    pub(crate) fn split_id(&self) -> (&str, &str) {
        self.id.split_once(':').unwrap_or_default()
    }

    pub(super) fn validate_definition(&self) -> Result<(), String> {
        match (self.split_id(), &self.points) {
            (("", _) | (_, ""), _) if !self.is_classic => {
                Err(format!("name the time series '{}' as space:external_id", self.id))
            }
            (_, Points::Regular { step: ..=0, .. }) => {
                Err(format!("the step of {} must be positive", self.id))
            }
            _ => Ok(()),
        }
    }

    pub(crate) fn len(&self) -> usize {
        match &self.points {
            Points::Listed(samples) => samples.len(),
            Points::Regular { length: Length::Count(count), .. } => *count,
            Points::Regular { start, step, length: Length::UpToNow { created }, .. } => {
                let newest = created + (now_ms() - created).max(0) / GROWTH_INTERVAL_MS * GROWTH_INTERVAL_MS;
                ((newest - start).div_euclid(*step) + 1).max(0) as usize
            }
        }
    }

    /// Returns the index of the first point at or after `timestamp`.
    pub(crate) fn find_first_index(&self, timestamp: i64) -> usize {
        match &self.points {
            Points::Listed(samples) => samples.partition_point(|sample| sample.timestamp < timestamp),
            Points::Regular { start, step, .. } => ((timestamp.saturating_sub(*start).max(0) as u64)
                .div_ceil(*step as u64) as usize)
                .min(self.len()),
        }
    }

    #[inline(always)]
    pub(crate) fn get_sample(&self, index: usize) -> Sample {
        let mut sample = match &self.points {
            Points::Listed(samples) => samples[index],
            Points::Regular { start, step, value, .. } => {
                Sample { timestamp: *start + index as i64 * *step, value: Some(value(index)), status: 0 }
            }
        };
        if let Some(status) = &self.statuses {
            sample.status = status(index);
        }
        sample
    }

    /// Summarizes the points of `worst_quality` or better. As in CDF, blocks of Good points are precomputed.
    pub(crate) fn summarize_range(&self, indexes: Range<usize>, worst_quality: Quality) -> Summary {
        if worst_quality != Quality::Good || indexes.len() < 2 * POINTS_PER_BLOCK {
            return self.scan_range(indexes, worst_quality);
        }
        let blocks = self.blocks.get_or_init(|| vec![OnceLock::new(); self.len() / POINTS_PER_BLOCK]);
        let full_blocks =
            indexes.start.div_ceil(POINTS_PER_BLOCK)..blocks.len().min(indexes.end / POINTS_PER_BLOCK);
        if full_blocks.is_empty() {
            return self.scan_range(indexes, worst_quality);
        }
        let mut summary = self.scan_range(indexes.start..full_blocks.start * POINTS_PER_BLOCK, worst_quality);
        for block in full_blocks.clone() {
            summary.merge_summary(*blocks[block].get_or_init(|| {
                self.scan_range(block * POINTS_PER_BLOCK..(block + 1) * POINTS_PER_BLOCK, worst_quality)
            }));
        }
        summary
            .merge_summary(self.scan_range(full_blocks.end * POINTS_PER_BLOCK..indexes.end, worst_quality));
        summary
    }

    fn scan_range(&self, indexes: Range<usize>, worst_quality: Quality) -> Summary {
        let mut summary = Summary::EMPTY;
        for index in indexes {
            let sample = self.get_sample(index);
            if let (Some(value), true) = (sample.value, sample.is_at_least(worst_quality)) {
                summary.merge_summary(Summary { count: 1, sum: value, min: value, max: value });
            }
        }
        summary
    }
}

/// The CogniteTimeSeries nodes of these series.
pub(super) fn build_nodes(series: Vec<Arc<Series>>) -> Instances {
    let series: Arc<[Arc<Series>]> = series.into();
    let mut names = BTreeSet::from(["space", "externalId", "type", "isStep", "name"]);
    names.extend(series.iter().flat_map(|element| &element.properties).map(|(name, _)| name.as_str()));
    names.into_iter().fold(
        Instances::new_nodes("cdf_cdm/CogniteTimeSeries/v1", series.len()),
        |nodes, name| {
            let (series, field) = (series.clone(), name.to_owned());
            nodes.with_field(name, move |i| get_node_field(&series[i], &field))
        },
    )
}

fn get_node_field(series: &Series, field: &str) -> Json {
    let explicit = series.properties.iter().rfind(|(name, _)| name == field);
    match (explicit, field) {
        (Some((_, value)), _) => value.clone(),
        (None, "space") => series.split_id().0.into(),
        (None, "externalId" | "name") => series.split_id().1.into(),
        (None, "type") => series.kind.as_str().into(),
        (None, "isStep") => series.is_step.into(),
        _ => Json::Null,
    }
}
