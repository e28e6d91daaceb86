//! Finds the series of a scan. Instance ids that it does not name in full are listed from CogniteTimeSeries.

use std::sync::Arc;

use arrow::array::{AsArray, RecordBatch};
use cdfsql_cdf::{
    Column, Filter, InstanceField, InstanceId, InstanceKind, InstanceRead, InstanceSource, Keys, Reader,
    Value, View, is_valid_external_id, is_valid_space,
};
use datafusion::common::{DFSchema, Result};
use datafusion::execution::SessionState;
use datafusion::logical_expr::Expr;
use futures::stream::BoxStream;
use futures::{Stream, StreamExt, TryStreamExt};
use itertools::Itertools;

use super::classic_discovery::ClassicDiscovery;
use super::constraints::{SelectedSeries, SeriesConstraints};
use super::scan::DatapointScanExec;
use super::tables::SeriesSource;
use crate::instances::{FilterTranslator, ViewTable};
use crate::metrics::to_datafusion_error;

/// CDF takes this many series in a request, so a LIMIT lists no more than these at first.
const SERIES_PER_REQUEST: usize = 100;

impl DatapointScanExec {
    /// Returns batches of the series that `constraints` match.
    pub(super) fn discover_series(
        &self,
        constraints: &Arc<SeriesConstraints>,
        state: &SessionState,
    ) -> Result<BoxStream<'static, Result<Vec<SelectedSeries>>>> {
        let is_filtered = self.filters_discovery && constraints.needs_listing();
        let predicates = if is_filtered { self.per_read.as_slice() } else { &[] };
        let limit_hint = self.limit_hint.map(|_| SERIES_PER_REQUEST);
        if self.source.classic.is_none() {
            let filter = if is_filtered {
                build_discovery_filter(predicates, &self.source, state)?
            } else {
                Filter::All
            };
            return Ok(discover_instance_series(constraints, filter, &self.reader, limit_hint));
        }
        let discovery = ClassicDiscovery {
            source: self.source.clone(),
            reader: self.reader.clone(),
            cache: self.cache.clone(),
            has_dynamic_filters: self.has_dynamic_filters(),
        };
        let listing = discovery.build_listing(predicates, limit_hint, state)?;
        Ok(discovery.discover_series(constraints.clone(), listing))
    }
}

fn build_series_source() -> InstanceSource {
    InstanceSource {
        view: Some(Arc::new(View::from_core_view("CogniteTimeSeries"))),
        kind: InstanceKind::Node,
    }
}

/// What CDF can do of the predicates on the series' ids, which have the same names here as in any view.
fn build_discovery_filter(
    predicates: &[Expr],
    series: &SeriesSource,
    state: &SessionState,
) -> Result<Filter> {
    let table = ViewTable::new(build_series_source(), series.client.clone(), &series.query_properties);
    let schema = DFSchema::try_from(table.schema.clone())?;
    let terms = FilterTranslator { table: &table, schema: &schema, state }
        .translate_conjuncts(predicates.iter().collect());
    let filter = Filter::and(terms.into_iter().map(|(_, pushed)| pushed.filter));
    Ok(if filter.is_within_limits(&table.source) { filter } else { Filter::All })
}

/// Batches of the series to read: the named ones, then those that a listing turns up.
fn discover_instance_series(
    constraints: &Arc<SeriesConstraints>,
    filter: Filter,
    reader: &Reader,
    limit_hint: Option<usize>,
) -> BoxStream<'static, Result<Vec<SelectedSeries>>> {
    let named = futures::stream::iter([Ok(constraints
        .list_named_series()
        .into_iter()
        .map(SelectedSeries::from_id)
        .collect())]);
    let partial_ids = constraints.list_partial_ids();
    if partial_ids.is_empty() {
        return named.boxed();
    }
    let keys = |field, components: Option<Vec<&String>>, possible: fn(&str) -> bool| {
        let values = components?
            .into_iter()
            .unique()
            .filter(|component| possible(component))
            .cloned()
            .map(Value::Text)
            .collect();
        Some(Keys { field, values })
    };
    let keys = keys(
        InstanceField::ExternalId,
        partial_ids.iter().map(|(_, id)| id.as_ref()).collect(),
        is_valid_external_id,
    )
    .or_else(|| {
        keys(
            InstanceField::Space,
            partial_ids.iter().map(|(space, _)| space.as_ref()).collect(),
            is_valid_space,
        )
    });
    let discovery_read = InstanceRead {
        source: build_series_source(),
        columns: vec![Column::SPACE, Column::EXTERNAL_ID],
        filter,
        keys,
        limit_hint,
    };
    let constraints = constraints.clone();
    let listed = read_pages_with_fallback(reader.clone(), discovery_read)
        .map_err(to_datafusion_error)
        .map_ok(move |page| {
            let components = page
                .column(0)
                .as_string::<i32>()
                .iter()
                .flatten()
                .zip(page.column(1).as_string::<i32>().iter().flatten());
            let ids = components.map(|(space, id)| SelectedSeries::from_id(InstanceId::new(space, id)));
            ids.filter(|series| !constraints.is_named(&series.id)).collect()
        });
    named.chain(listed).boxed()
}

/// The filter is only an optimization, so the read is retried without it if CDF rejects it.
fn read_pages_with_fallback(
    reader: Reader,
    discovery_read: InstanceRead,
) -> impl Stream<Item = cdfsql_cdf::Result<RecordBatch>> {
    let with_fallback = async move {
        let mut pages = reader.read_instances(discovery_read.clone());
        match pages.next().await {
            Some(Err(error)) if error.is_rejection() && discovery_read.filter != Filter::All => {
                reader.read_instances(InstanceRead { filter: Filter::All, ..discovery_read })
            }
            first => futures::stream::iter(first).chain(pages).boxed(),
        }
    };
    futures::stream::once(with_fallback).flatten()
}
