//! Scans a RAW table. Keys and time bounds narrow the read, and every predicate is evaluated locally too.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use arrow::datatypes::SchemaRef;
use async_stream::try_stream;
use cdfsql_cache::StatementCache;
use cdfsql_cdf::{Client, ErrorKind, MAX_RAW_PAGE_ROWS, RawField, RawRead, Reader};
use cdfsql_planner::batch::{BatchStream, cast_batch};
use cdfsql_planner::connector::{LookupSupport, RemoteScan, RowEstimate, ScanRequest};
use cdfsql_planner::dynamic_filter::{KeyComparison, ScanDynamicFilter};
use cdfsql_planner::explain::{format_list, format_sql};
use cdfsql_planner::expressions::{RowFilter, as_comparison, as_in_list, as_string, find_column_index};
use cdfsql_planner::preimage::compute_preimage;
use cdfsql_planner::{ExecutionContext, ReadStatistics, Split};
use datafusion::common::{DFSchema, Result, ScalarValue};
use datafusion::logical_expr::Expr;
use futures::future::BoxFuture;
use futures::{FutureExt, StreamExt, TryStreamExt};
use itertools::Itertools;

use crate::metrics::{create_scan_metrics, to_datafusion_error, to_read_statistics};
use crate::state::{get_statement_cache, share_batches};

/// The assumed fraction of rows that pass a predicate other than one on `key`.
const PREDICATE_SELECTIVITY: f64 = 0.2;

pub(super) struct RawScanExec {
    read: RawRead,
    /// The columns of `read`: the output first, then those that only `predicates` need.
    read_schema: SchemaRef,
    output_count: usize,
    predicates: Vec<Expr>,
    /// The predicates that do not narrow `read`.
    local_predicates: Vec<Expr>,
    /// The dynamic filters on `key`.
    join_keys: Vec<ScanDynamicFilter>,
    reader: Reader,
    cache: Option<StatementCache>,
    has_type_mismatch: Arc<AtomicBool>,
}

impl RawScanExec {
    /// `read` is a read of the entire table, whose columns are `table_schema`.
    pub fn new(
        mut read: RawRead,
        table_schema: &SchemaRef,
        client: &Client,
        has_type_mismatch: Arc<AtomicBool>,
        request: &ScanRequest,
    ) -> Result<Self> {
        let (context, predicates) = (request.context, request.get_filters());
        let all_columns = DFSchema::try_from(table_schema.clone())?;
        let pushdown = context.options.pushdown;
        let mut local_predicates = predicates.clone();
        local_predicates
            .retain(|predicate| !(pushdown && push_predicate(&mut read, predicate, &all_columns, request)));
        let is_key_filter = |filter: &&ScanDynamicFilter| {
            use KeyComparison::{Equal, InList, NullSafe};
            pushdown
                && read.fields[filter.subject] == RawField::Key
                && matches!(filter.comparison, Equal | NullSafe | InList)
        };
        let join_keys = request.dynamic_filters.iter().filter(is_key_filter).cloned().collect();

        let output = request.get_projection();
        let filtered: BTreeSet<_> = (predicates.iter().flat_map(Expr::column_refs))
            .filter_map(|column| all_columns.maybe_index_of_column(column))
            .collect();
        let indexes = output.iter().copied().chain(filtered).unique().collect_vec();
        read.fields = indexes.iter().map(|index| read.fields[*index].clone()).collect();
        read.pushes_projection = pushdown;
        read.split = context.options.decode_split()?;
        // A read with a hint is sequential, which suits only a LIMIT that one page satisfies.
        let fits_one_page =
            |row_count: &usize| *row_count <= MAX_RAW_PAGE_ROWS && local_predicates.is_empty();
        read.limit_hint = request.limit_hint.filter(|row_count| pushdown && fits_one_page(row_count));
        // One page may satisfy a LIMIT or hold every row of a time range, so such a read starts with one.
        let has_many_rows = read.schema.row_count > MAX_RAW_PAGE_ROWS
            || (read.schema.row_count > 0 && !read.schema.is_complete);
        read.is_large =
            has_many_rows && request.limit_hint.is_none() && read.build_time_parameters().is_empty();
        Ok(Self {
            read,
            read_schema: Arc::new(table_schema.project(&indexes)?),
            output_count: output.len(),
            predicates,
            local_predicates,
            join_keys,
            reader: client.create_reader(create_scan_metrics(context)),
            cache: get_statement_cache(context),
            has_type_mismatch,
        })
    }

    fn format_request(&self) -> String {
        let read = &self.read;
        let path = format!("request: GET /raw/dbs/{}/tables/{}/rows", read.table.database, read.table.table);
        match &read.keys {
            _ if read.is_empty() => "no request: no row can match".to_owned(),
            Some(keys) if read.can_look_up_keys() => format!("{path}/{{key}} for {}", format_list(keys)),
            _ => {
                let projection = read.build_projection().map(|names| ("columns", names));
                let limit = read.limit_hint.map(|row_count| ("limit", row_count.to_string()));
                let parameters = projection.into_iter().chain(read.build_time_parameters()).chain(limit);
                let query = parameters.map(|(name, value)| format!("{name}={value}")).join("&");
                let separator = if query.is_empty() { "" } else { "?" };
                format!(
                    "{path}{separator}{query}{}",
                    if read.is_large { ", with parallel cursors" } else { "" }
                )
            }
        }
    }
}

/// Narrows `read`, which still has all fields, to the rows that satisfy `predicate`. Returns whether it could.
fn push_predicate(
    read: &mut RawRead,
    predicate: &Expr,
    all_columns: &DFSchema,
    request: &ScanRequest,
) -> bool {
    if let Some((subject, values)) = as_in_list(predicate)
        && find_column_index(subject, all_columns).is_some_and(|index| read.fields[index] == RawField::Key)
    {
        restrict_keys(read, values);
        return true;
    }
    let preimage = as_comparison(predicate).and_then(|(subject, operator, value)| {
        compute_preimage(subject, operator, value, all_columns, request.context.state)
    });
    let Some((_, interval)) = preimage.filter(|(index, _)| read.fields[*index] == RawField::LastUpdatedTime)
    else {
        return false;
    };
    let to_epoch_ms = |time: i128| time.clamp(i64::MIN.into(), i64::MAX.into()) as i64;
    let (start, end) = (to_epoch_ms(interval.start), to_epoch_ms(interval.end.saturating_sub(1)));
    read.updated_ms = start.max(*read.updated_ms.start())..=end.min(*read.updated_ms.end());
    true
}

fn restrict_keys<'a>(read: &mut RawRead, values: impl IntoIterator<Item = &'a ScalarValue>) {
    let allowed_keys: BTreeSet<&str> = values.into_iter().filter_map(as_string).collect();
    match &mut read.keys {
        Some(keys) => keys.retain(|key| allowed_keys.contains(key.as_str())),
        None => read.keys = Some(allowed_keys.into_iter().map(str::to_owned).collect()),
    }
}

impl RemoteScan for RawScanExec {
    fn describe_scan(&self) -> Vec<String> {
        let columns = self.read_schema.fields().iter().take(self.output_count).map(|field| field.name());
        let mut lines =
            vec![format!("RawScan: {} [{}]", self.read.table, format_list(columns)), self.format_request()];
        if !self.join_keys.is_empty() {
            lines.push("looked up by: key".to_owned());
        }
        let reason = match self.read.pushes_projection {
            true => "RAW filters only by key and lastUpdatedTime",
            false => "pushdown is off",
        };
        lines.extend(
            self.local_predicates
                .iter()
                .map(|predicate| format!("local: {}, because {reason}", format_sql(predicate))),
        );
        lines
    }

    fn execute_scan(self: Arc<Self>, context: ExecutionContext) -> BatchStream {
        try_stream! {
            let mut read = self.read.clone();
            for filter in &self.join_keys {
                if let Some(values) = filter.get_values(&context)? {
                    restrict_keys(&mut read, &values.into_iter().flat_map(|value| filter.expand_value(value)).collect_vec());
                }
            }
            let filter = RowFilter::new(self.predicates.clone(), &self.read_schema, &context.state)?;
            let output = (0..self.output_count).collect_vec();
            let cache = self.cache.as_ref().filter(|_| read.limit_hint.is_none());
            let mut pages = share_batches(cache, &self.reader, &read, self.reader.read_raw_rows(read.clone()));
            let convert_error = |error: cdfsql_cdf::Error| {
                self.has_type_mismatch.fetch_or(error.kind() == ErrorKind::Decode, Ordering::Relaxed);
                to_datafusion_error(error)
            };
            while let Some(page) = pages.try_next().await.map_err(convert_error)? {
                let rows = filter.filter_batch(cast_batch(page, &self.read_schema)?)?;
                if rows.num_rows() > 0 {
                    yield rows.project(&output)?;
                }
            }
        }
        .boxed()
    }

    fn get_lookup_support(&self) -> LookupSupport {
        if self.join_keys.is_empty() { LookupSupport::Unsupported } else { LookupSupport::Optional }
    }

    fn estimate_rows(&self) -> RowEstimate {
        let schema = &self.read.schema;
        let table_rows =
            if schema.is_complete { schema.row_count as f64 } else { RowEstimate::DEFAULT_TABLE_ROWS };
        let row_count = match &self.read.keys {
            Some(keys) => keys.len() as f64,
            None => table_rows * PREDICATE_SELECTIVITY.powi(self.predicates.len().min(3) as i32),
        };
        RowEstimate {
            row_count: row_count.max(1.0),
            rows_per_key: (!self.join_keys.is_empty()).then_some(1.0),
        }
    }

    /// RAW cannot count, and a join calls this only when it has thousands of keys. Each would take a
    /// request, so the result is one that makes the join choose a scan.
    fn fetch_row_count(&self) -> BoxFuture<'_, Option<u64>> {
        std::future::ready(Some(0)).boxed()
    }

    fn plan_splits(&self, split_count: usize, _: ExecutionContext) -> BoxFuture<'_, Result<Vec<Split>>> {
        async move {
            let read = &self.read;
            let is_small = read.schema.is_complete && read.schema.row_count <= MAX_RAW_PAGE_ROWS;
            if is_small || read.is_empty() || read.can_look_up_keys() {
                return Ok(vec![Split::Whole]);
            }
            let cursors =
                self.reader.plan_raw_splits(read, split_count).await.map_err(to_datafusion_error)?;
            cursors.iter().map(Split::encode_description).collect()
        }
        .boxed()
    }

    fn get_full_scan_reason(&self) -> Option<String> {
        let is_narrowed = self.local_predicates.len() < self.predicates.len() || !self.join_keys.is_empty();
        (!is_narrowed && self.read.limit_hint.is_none()).then(|| {
            format!(
                "all of {} would be read, since RAW filters only by key and lastUpdatedTime",
                self.read.table
            )
        })
    }

    fn get_read_statistics(&self) -> Option<ReadStatistics> {
        Some(to_read_statistics(self.reader.metrics()))
    }
}
