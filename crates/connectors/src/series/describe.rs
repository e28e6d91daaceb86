//! The lines of a datapoint scan in EXPLAIN.

use std::ops::Range;

use cdfsql_cdf::ReadMode;
use cdfsql_planner::explain::{format_list, format_sql};
use chrono::DateTime;

use super::read_modes::DatapointPushdown;
use super::scan::{DatapointScanExec, ScanScope};
use super::tables::{Arguments, SeriesTable};

const MAX_DESCRIBED_READS: usize = 6;

impl DatapointScanExec {
    pub(super) fn format_description(&self) -> Vec<String> {
        let columns = self.output.iter().map(|index| &self.source.columns[*index].name);
        let mut lines = vec![format!("CdfDatapoints: {} [{}]", self.get_name(), format_list(columns))];
        let constraints = self.build_static_constraints().unwrap_or_default();
        if !constraints.list_named_series().is_empty() {
            lines.push(format!("series: {}", format_list(constraints.list_named_series())));
        }
        if self.has_dynamic_filters() {
            lines.push(format!(
                "looked up by: {}",
                format_list(self.keys.iter().map(|key| &self.source.columns[key.subject].name))
            ));
        }
        if self.source.classic.is_some() {
            lines.push(
                match self.get_scope(&self.keys) {
                    ScanScope::Named => {
                        "request: POST /timeseries/byids: both ids and the type of each series"
                    }
                    _ => "lists the series in timeseries first; give id or externalId to skip that",
                }
                .to_owned(),
            );
        } else if self.get_scope(&self.keys) != ScanScope::Named {
            lines.push("lists the series in CogniteTimeSeries first; give instance_id, or space and external_id, to skip that".to_owned());
        }
        let no_arguments = Arguments::new();
        let ranges = self
            .disjuncts
            .iter()
            .map(|a| a.start..a.end)
            .reduce(|a, b| a.start.min(b.start)..a.end.max(b.end));
        for read_options in constraints
            .iter_arguments()
            .next()
            .or(Some(&no_arguments))
            .and_then(|a| self.source.parse_read_options(a).ok())
            .iter()
        {
            let modes = self.plan_read_ranges(ranges.as_slice(), read_options, &self.list_table_aggregates());
            lines.extend(
                modes
                    .iter()
                    .take(MAX_DESCRIBED_READS)
                    .map(|(range, mode)| self.describe_request(range, mode)),
            );
            lines.extend(
                (modes.len() > MAX_DESCRIBED_READS)
                    .then(|| format!("and {} more reads", modes.len() - MAX_DESCRIBED_READS)),
            );
        }
        lines.extend(self.bucket_test.as_ref().map(|test| {
            format!("raw points are read only in the buckets of CDF's aggregates where {}", format_sql(test))
        }));
        lines.extend(self.per_point.iter().map(|p| {
            format!("local: {}, because CDF selects points only by series and time range", format_sql(p))
        }));
        lines
    }

    fn describe_request(&self, range: &Range<i64>, mode: &ReadMode) -> String {
        let pushdown = self.source.pushdown.as_ref().filter(|_| self.source.table != SeriesTable::Latest);
        let time = |ms| {
            DateTime::from_timestamp_millis(ms)
                .map(|time| time.to_rfc3339_opts(chrono::SecondsFormat::AutoSi, true))
        };
        let (endpoint, what) = match mode {
            ReadMode::Raw { first: None } => ("list", "raw points".to_owned()),
            ReadMode::Raw { first: Some(points) } => ("list", format!("the first {points} of each series")),
            ReadMode::Latest => match pushdown.map(|pushdown| pushdown.newest_count) {
                Some(points @ 2..) => ("latest", format!("the newest {points} of each series")),
                _ => ("latest", "the newest point of each series".to_owned()),
            },
            ReadMode::Aggregates { names, granularity, .. } => {
                ("list", format!("{} by {granularity}", format_list(names.iter().map(|name| name.name()))))
            }
            ReadMode::Summary(grid) => (
                "list",
                format!(
                    "count, sum, min and max {}, with raw points for partial buckets{}",
                    super::buckets::format_bucketing(grid),
                    match pushdown.is_some_and(DatapointPushdown::has_bucket_endpoints) {
                        true => ", then lookups at the ends of each bucket",
                        false => "",
                    }
                ),
            ),
        };
        let [start, end] = [range.start, range.end].map(|ms| time(ms).unwrap_or_default());
        format!("request: POST /timeseries/data/{endpoint}: {what}, from {start} until {end}")
    }
}
