//! Tests the assumptions of `docs/assumptions.md` on a live project, with a bounded number of reads.
//!
//! Each probe compares CDF's response with a result that is computed from a sample of the project's rows.

mod aggregate_probes;
mod classic_probes;
mod datapoint_probes;
mod filter_probes;
mod limit_probes;
mod raw_probes;
mod sample;
mod verdict;

use std::time::Duration;

use futures::FutureExt;
use futures::future::{BoxFuture, join_all};
use tokio::time::timeout;

use self::sample::ProjectSample;
use self::verdict::Finding;
pub use self::verdict::Verdict;
use crate::{Client, ReadMetrics, Result};

/// With the sampling, these keep a check under a minute.
const PROBE_TIMEOUT: Duration = Duration::from_secs(20);
const LOAD_PROBE_TIMEOUT: Duration = Duration::from_secs(8);

/// The result of probing one assumption. It contains no name or value from the project.
#[derive(Clone, Debug)]
pub struct AssumptionReport {
    /// The name of the assumption in `docs/assumptions.md`.
    pub name: &'static str,
    pub verdict: Verdict,
    /// What was compared, or why nothing was.
    pub detail: String,
    /// Whether the assumption is contradicted in a way that can make a result wrong.
    pub changes_answers: bool,
}

impl Client {
    /// Probes every assumption, in the order of `docs/assumptions.md`. Sends only reads.
    pub async fn check_assumptions(&self) -> Result<Vec<AssumptionReport>> {
        let sample = &ProjectSample::load_sample(self.create_reader(ReadMetrics::default())).await?;
        let raw_sample = raw_probes::RawSample::new(&sample.reader);
        let classic = timeout(LOAD_PROBE_TIMEOUT, classic_probes::load_classic_sample(sample)).await;
        let classic = classic.ok().and_then(Result::ok).flatten();
        let answer_probes = [
            ("aggregate_index_lag", aggregate_probes::probe_index_lag(sample).boxed()),
            ("aggregate_key_case", aggregate_probes::probe_key_case(sample).boxed()),
            ("aggregate_long_text", aggregate_probes::probe_long_text(sample).boxed()),
            ("aggregate_not_exists", aggregate_probes::probe_not_exists(sample).boxed()),
            ("sync_reports_writes", aggregate_probes::probe_sync_reports_writes(sample).boxed()),
            ("datapoint_aggregates", datapoint_probes::probe_aggregates(sample).boxed()),
            ("filter_semantics", filter_probes::probe_filter_semantics(sample).boxed()),
            ("prefix_superset", filter_probes::probe_prefix_superset(sample).boxed()),
            ("text_sort_order", filter_probes::probe_text_sort_order(sample).boxed()),
            ("short_page_is_last", filter_probes::probe_short_page(sample).boxed()),
            ("id_filter_partition", filter_probes::probe_id_partition(sample).boxed()),
            ("global_spaces", filter_probes::probe_global_spaces(sample).boxed()),
            ("missing_cursor_is_end", filter_probes::probe_missing_cursor(sample).boxed()),
            (
                "truncation_is_detected",
                async { Ok(Finding::new_untested("a read cannot cause a truncation")) }.boxed(),
            ),
            ("stored_precision", async { Ok(filter_probes::probe_stored_precision(sample)) }.boxed()),
            ("classic_partitions", classic_probes::probe_partitions(sample, classic.as_ref()).boxed()),
            (
                "classic_filter_superset",
                classic_probes::probe_filter_superset(sample, classic.as_ref()).boxed(),
            ),
            ("classic_time_sort", classic_probes::probe_time_sort(sample, classic.as_ref()).boxed()),
            ("sequence_projection", classic_probes::probe_sequence_projection(sample).boxed()),
            ("raw_cursor_partition", raw_sample.probe_cursor_partition().boxed()),
            ("raw_time_bounds", raw_sample.probe_time_bounds().boxed()),
            ("raw_key_lookup", raw_sample.probe_key_lookup().boxed()),
        ];
        let other_probes = [
            ("unreadable_spaces", limit_probes::probe_unreadable_spaces(sample).boxed()),
            ("sync_time_filter", aggregate_probes::probe_sync_time_filter(sample).boxed()),
            ("filter_limits", limit_probes::probe_filter_limits(sample).boxed()),
            ("page_size_change", limit_probes::probe_page_size_change(sample).boxed()),
            ("datapoint_identity", datapoint_probes::probe_identity(sample).boxed()),
            ("datapoint_limits", datapoint_probes::probe_limits(sample).boxed()),
            ("unknown_property", limit_probes::probe_unknown_property(sample).boxed()),
            ("newest_version", limit_probes::probe_newest_version(sample).boxed()),
            ("interactive_login", async { Ok(limit_probes::probe_interactive_login(sample)) }.boxed()),
        ];
        let probes = answer_probes
            .into_iter()
            .map(|probe| (probe, true))
            .chain(other_probes.map(|probe| (probe, false)));
        let mut reports =
            join_all(probes.map(|((name, probe), affects_answers)| {
                run_probe(name, probe, affects_answers, PROBE_TIMEOUT)
            }))
            .await;
        // These measure time and throttling, so each runs alone.
        for (name, probe) in [
            ("id_filter_speed", limit_probes::probe_id_filter_speed(sample).boxed()),
            ("concurrency_limits", limit_probes::probe_concurrency(sample).boxed()),
        ] {
            reports.push(run_probe(name, probe, false, LOAD_PROBE_TIMEOUT).await);
        }
        Ok(reports)
    }
}

async fn run_probe(
    name: &'static str,
    probe: BoxFuture<'_, Result<Finding>>,
    affects_answers: bool,
    max_duration: Duration,
) -> AssumptionReport {
    let Finding { verdict, detail, is_handled } = match timeout(max_duration, probe).await {
        Ok(Ok(finding)) => finding,
        // The message could quote data.
        Ok(Err(error)) => Finding::new_untested(format!("a request failed: {:?}", error.kind())),
        Err(_) => Finding::new_untested(format!("no result within {max_duration:?}")),
    };
    let changes_answers = affects_answers && verdict == Verdict::Contradicted && !is_handled;
    AssumptionReport { name, verdict, detail, changes_answers }
}
