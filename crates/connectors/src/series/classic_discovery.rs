//! Finds the classic series of a scan, each with both of its ids.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::Int64Type;
use async_stream::try_stream;
use cdfsql_cache::StatementCache;
use cdfsql_cdf::{ClassicCondition, ClassicId, ClassicRead, ClassicResource, Reader, SeriesId};
use datafusion::common::Result;
use datafusion::execution::SessionState;
use datafusion::logical_expr::Expr;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use itertools::{Either, Itertools, izip};
use serde_json::json;

use super::constraints::{SelectedSeries, SeriesConstraints};
use super::tables::{ClassicSeriesTable, SeriesSource};
use crate::classic::{ClassicTable, ConditionTranslator};
use crate::metrics::to_datafusion_error;
use crate::notices::{report_series_of_other_type, report_unknown_series};
use crate::schema::build_schema;
use crate::state::share_batches;
use crate::table::Table;

const RESOURCE: ClassicResource = ClassicResource::TimeSeries;

/// The state of one scan's search for its series.
pub(super) struct ClassicDiscovery {
    pub(super) source: Arc<SeriesSource>,
    pub(super) reader: Reader,
    pub(super) cache: Option<StatementCache>,
    /// Whether a join supplies the ids, and so is expected to name series of both types.
    pub(super) has_dynamic_filters: bool,
}

impl ClassicDiscovery {
    /// Builds the read that lists the series for which the `predicates` on their ids can hold.
    pub(super) fn build_listing(
        &self,
        predicates: &[Expr],
        limit_hint: Option<usize>,
        state: &SessionState,
    ) -> Result<ClassicRead> {
        let columns = ClassicTable::new(RESOURCE).list_columns(&self.source.query_properties.time_zone);
        let translator = ConditionTranslator::new(RESOURCE, build_schema(&columns), state)?;
        let type_condition = (self.get_expected_is_string().zip(RESOURCE.find_field("isString")))
            .map(|(is_string, field)| ClassicCondition::In { field, values: vec![json!(is_string)] });
        let conditions = predicates.iter().filter_map(|predicate| translator.translate_predicate(predicate));
        Ok(ClassicRead { limit_hint, ..build_read(conditions.chain(type_condition).collect()) })
    }

    /// Returns batches of distinct series: the named ones, then those of `listing` if not all are named.
    pub(super) fn discover_series(
        self,
        constraints: Arc<SeriesConstraints>,
        listing: ClassicRead,
    ) -> BoxStream<'static, Result<Vec<SelectedSeries>>> {
        try_stream! {
            let named_ids = constraints.list_named_series();
            let pages = futures::future::try_join_all(build_lookups(&named_ids).map(|read| self.read_pages(read).try_collect::<Vec<_>>()));
            let pages = pages.await.map_err(to_datafusion_error)?;
            let named = pages.iter().flatten().flat_map(parse_page).unique_by(|(series, _)| series.id.clone()).collect_vec();
            let known_ids: HashSet<SeriesId> = named.iter().flat_map(|(series, _)| series.list_ids()).collect();
            let notices = &self.source.query_properties.notices;
            report_unknown_series(&named_ids.into_iter().filter(|id| !known_ids.contains(id)).collect_vec(), notices);
            let has_expected_type = |(_, is_string): &(SelectedSeries, bool)| self.get_expected_is_string().is_none_or(|expected| expected == *is_string);
            let (named, skipped): (Vec<_>, Vec<_>) = named.into_iter().partition(has_expected_type);
            if let Some((series, is_string)) = skipped.first().filter(|_| !self.has_dynamic_filters) {
                series.list_ids().last().into_iter().for_each(|id| report_series_of_other_type(id, *is_string, notices));
            }
            yield named.into_iter().map(|(series, _)| series).collect();
            if constraints.needs_listing() {
                let mut pages = self.read_pages(listing);
                while let Some(page) = pages.try_next().await.map_err(to_datafusion_error)? {
                    let listed = parse_page(&page).into_iter().filter(has_expected_type).map(|(series, _)| series);
                    let listed = listed.filter(|series| !known_ids.contains(&series.id)).collect_vec();
                    yield listed;
                }
            }
        }
        .boxed()
    }

    /// Returns `None` for a table that has series of both types.
    fn get_expected_is_string(&self) -> Option<bool> {
        match self.source.classic? {
            ClassicSeriesTable::Datapoints | ClassicSeriesTable::Aggregates => Some(false),
            ClassicSeriesTable::StringDatapoints => Some(true),
            ClassicSeriesTable::Detailed | ClassicSeriesTable::Latest => None,
        }
    }

    fn read_pages(&self, read: ClassicRead) -> BoxStream<'static, cdfsql_cdf::Result<RecordBatch>> {
        let cache = self.cache.as_ref().filter(|_| read.limit_hint.is_none());
        share_batches(cache, &self.reader, &read, self.reader.read_classic(read.clone()))
    }
}

fn build_read(conditions: Vec<ClassicCondition>) -> ClassicRead {
    let fields = ["id", "externalId", "isString"].into_iter().filter_map(|name| RESOURCE.find_field(name));
    ClassicRead { conditions, ..ClassicRead::new(RESOURCE, fields.collect()) }
}

/// Returns one read for the internal ids among `ids`, and one for the external ids.
fn build_lookups(ids: &[SeriesId]) -> impl Iterator<Item = ClassicRead> + use<> {
    let classic_ids =
        ids.iter().filter_map(|id| if let SeriesId::Classic(id) = id { Some(id) } else { None });
    let (internal_ids, external_ids): (Vec<_>, Vec<_>) = classic_ids.partition_map(|id| match id {
        ClassicId::Internal(id) => Either::Left(json!(id)),
        ClassicId::External(id) => Either::Right(json!(id)),
    });
    [("id", internal_ids), ("externalId", external_ids)].into_iter().filter_map(|(name, values)| {
        Some(build_read(vec![ClassicCondition::In { field: RESOURCE.find_field(name)?, values }]))
    })
}

/// Returns the series of a page of [`build_read`], each with whether it is a string series.
fn parse_page(page: &RecordBatch) -> Vec<(SelectedSeries, bool)> {
    let rows = izip!(
        page.column(0).as_primitive::<Int64Type>(),
        page.column(1).as_string::<i32>(),
        page.column(2).as_boolean()
    );
    rows.filter_map(|(id, external_id, is_string)| {
        let series = SelectedSeries {
            id: ClassicId::Internal(id?).into(),
            classic_external_id: external_id.map(str::to_owned),
        };
        Some((series, is_string == Some(true)))
    })
    .collect()
}
