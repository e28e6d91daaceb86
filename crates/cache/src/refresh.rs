//! Loads a copy from CDF, and applies the change feed to it.

use std::collections::{BTreeSet, HashSet};
use std::path::PathBuf;
use std::time::Duration;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use cdfsql_cdf::{
    InstanceChanges, InstanceField, InstanceId, InstanceRead, InstanceSource, Keys, Reader, SyncCursor,
    Value, ViewFingerprint,
};
use futures::TryStreamExt;
use itertools::Itertools;

use crate::columns::{build_copy_schema, is_node_reference, list_all_columns, resolve_columns};
use crate::copy::{CheckTime, ViewCopy};
use crate::data_file::DataFileWriter;
use crate::error::run_blocking;
use crate::rows::{BaseRows, Rows};
use crate::{Error, Result};

/// CDF's cursors and tombstones last 3 days.
const MAX_CURSOR_AGE: Duration = Duration::from_secs(70 * 3600);
/// The feed is read serially, so beyond a fraction of the view's rows a reload is faster.
const BASE_ROWS_PER_FEED_ITEM: usize = 5;
const FEED_ITEM_LIMITS: (usize, usize) = (5_000, 200_000);

/// What must be known before the scan of a new copy begins.
pub(crate) struct LoadStart {
    cursor: SyncCursor,
    fingerprint: ViewFingerprint,
    checked_at: CheckTime,
}

impl LoadStart {
    /// Unless `is_required`, a failing feed is not retried for long.
    pub async fn fetch_from(reader: &Reader, source: &InstanceSource, is_required: bool) -> Result<Self> {
        let checked_at = CheckTime::now();
        let take_cursor = async { Ok(reader.take_sync_cursor(source, is_required).await?) };
        let (cursor, fingerprint) = tokio::try_join!(take_cursor, fetch_fingerprint(reader, source))?;
        Ok(Self { cursor, fingerprint, checked_at })
    }

    pub fn into_copy(self, rows: Rows) -> ViewCopy {
        ViewCopy {
            rows,
            cursor: self.cursor,
            fingerprint: self.fingerprint.digest,
            checked_at: self.checked_at,
        }
    }
}

async fn fetch_fingerprint(reader: &Reader, source: &InstanceSource) -> Result<ViewFingerprint> {
    Ok(reader.fetch_fingerprint(source.view.as_ref().ok_or(Error::NotAView)?).await??)
}

/// Fails if the fingerprint changed during a read. A later check would miss a change that has been reverted.
pub(crate) async fn verify_fingerprint(
    reader: &Reader,
    source: &InstanceSource,
    expected: &str,
) -> Result<()> {
    if fetch_fingerprint(reader, source).await?.digest == expected {
        Ok(())
    } else {
        Err(Error::ConcurrentChange)
    }
}

pub(crate) fn replace_schema(batch: &RecordBatch, schema: &SchemaRef) -> Result<RecordBatch> {
    Ok(RecordBatch::try_new(schema.clone(), batch.columns().to_vec())?)
}

/// Streams all columns of `source` into a new file in `directory`.
pub(crate) async fn load_to_file(
    reader: &Reader,
    source: &InstanceSource,
    directory: PathBuf,
) -> Result<ViewCopy> {
    let start = LoadStart::fetch_from(reader, source, true).await?;
    let columns = list_all_columns(source);
    let schema = build_copy_schema(source, &columns);
    let file_schema = schema.clone();
    let mut writer = run_blocking(move || DataFileWriter::new(&directory, &file_schema)).await?;
    let mut batches = reader.read_instances(InstanceRead::new(source.clone(), columns));
    while let Some(batch) = batches.try_next().await? {
        let batch = replace_schema(&batch, &schema)?;
        writer = run_blocking(move || writer.write_batch(&batch).map(|()| writer)).await?;
    }
    let file = run_blocking(|| writer.finish_file()).await?;
    let copy = start.into_copy(Rows::new(schema, BaseRows::File(file)));
    verify_fingerprint(reader, source, &copy.fingerprint).await?;
    Ok(copy)
}

/// Returns `copy` with all changes applied, or `None` if it must be reloaded.
pub(crate) async fn apply_changes(
    reader: &Reader,
    source: &InstanceSource,
    copy: &ViewCopy,
) -> Result<Option<ViewCopy>> {
    let is_expiring = copy.checked_at.system_time.elapsed().is_ok_and(|age| age > MAX_CURSOR_AGE);
    let Some(columns) = resolve_columns(&copy.rows.schema, source).filter(|_| !is_expiring) else {
        return Ok(None);
    };
    let checked_at = CheckTime::now();
    let (changes, fingerprint) =
        tokio::join!(read_feed(reader, source, copy), fetch_fingerprint(reader, source));
    let fingerprint = fingerprint?;
    let Some(changes) = changes.filter(|_| fingerprint.digest == copy.fingerprint) else { return Ok(None) };
    let to_strings =
        |ids: &BTreeSet<InstanceId>| ids.iter().map(InstanceId::to_string).collect::<HashSet<_>>();
    let mut ids = to_strings(&changes.changed_ids);
    let deleted_ids = to_strings(&changes.deleted_node_ids);
    if !deleted_ids.is_empty() && fingerprint.filter_tests_relations {
        return Ok(None);
    }
    let indexes = columns.iter().positions(|column| is_node_reference(source, *column)).collect_vec();
    if !indexes.is_empty() && (!deleted_ids.is_empty() || fingerprint.readable_spaces.is_some()) {
        // A node in an unreadable space can be deleted unnoticed, so its referrers are read at every check.
        let may_be_deleted = move |id: &str| {
            deleted_ids.contains(id)
                || id.split_once(':').is_some_and(|(space, _)| !fingerprint.is_space_tracked(space))
        };
        let rows = copy.rows.clone();
        ids.extend(run_blocking(move || rows.find_referrers(&indexes, may_be_deleted)).await?);
    }
    let mut rows = copy.rows.clone();
    if !ids.is_empty() {
        // A space contains no colon. `InstanceId::parse` would trim the external id.
        let values = ids.iter().filter_map(|id| id.split_once(':'));
        let values =
            values.map(|(space, external_id)| Value::Instance(InstanceId::new(space, external_id))).collect();
        let read = InstanceRead {
            keys: Some(Keys { field: InstanceField::Identity, values }),
            ..InstanceRead::new(source.clone(), columns)
        };
        let batches: Vec<RecordBatch> = reader.read_instances(read).try_collect().await?;
        verify_fingerprint(reader, source, &copy.fingerprint).await?;
        let batches: Vec<_> =
            batches.iter().map(|batch| replace_schema(batch, &rows.schema)).try_collect()?;
        rows = rows.replace_rows(ids, &batches)?;
    }
    Ok(Some(ViewCopy { rows, cursor: changes.cursor, fingerprint: copy.fingerprint.clone(), checked_at }))
}

/// Returns `None` if the cursor is unusable or too far behind. An expired cursor can give HTTP 400 or 500.
async fn read_feed(reader: &Reader, source: &InstanceSource, copy: &ViewCopy) -> Option<InstanceChanges> {
    let max_item_count =
        (copy.rows.count_base_rows() / BASE_ROWS_PER_FEED_ITEM).clamp(FEED_ITEM_LIMITS.0, FEED_ITEM_LIMITS.1);
    let read_changes = || reader.read_changes(source, &copy.cursor, max_item_count);
    let result = match read_changes().await {
        // A reload is expensive, so tell a transient error from a persistent one first.
        Err(error) if !error.is_rejection() => read_changes().await,
        result => result,
    };
    result
        .inspect_err(|error| tracing::debug!(kind = ?error.kind(), "the change feed cannot be continued"))
        .ok()?
}
