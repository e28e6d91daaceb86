//! Probes of RAW, on the keys and times of one table that fits in a page.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::TimestampMicrosecondType;
use futures::TryStreamExt;
use itertools::Itertools;
use tokio::sync::OnceCell;

use super::verdict::Finding;
use crate::raw::requests::is_path_segment;
use crate::{MAX_RAW_PAGE_ROWS, RawField, RawRead, RawTableId, Reader, Result};

const MAX_DATABASES: usize = 4;
const MAX_TABLES_PER_DATABASE: usize = 4;
const NO_TABLE: &str = "no readable RAW table has from 1 to 9,999 rows";

/// The key and `lastUpdatedTime` of each row, sorted.
type Rows = Vec<(String, i64)>;

/// The table that the probes share, which the first of them loads.
pub(super) struct RawSample<'a> {
    reader: &'a Reader,
    table: OnceCell<Option<(RawRead, Rows)>>,
}

impl<'a> RawSample<'a> {
    pub fn new(reader: &'a Reader) -> Self {
        Self { reader, table: OnceCell::new() }
    }

    pub async fn probe_cursor_partition(&self) -> Result<Finding> {
        let Some((read, rows)) = self.load_table().await? else { return Ok(Finding::new_untested(NO_TABLE)) };
        let mut actual = Vec::new();
        for split in self.reader.plan_raw_splits(read, 3).await? {
            actual.extend(self.read_rows(RawRead { split: Some(split), ..read.clone() }).await?);
        }
        actual.sort();
        Ok(Finding::new(actual == *rows, format!("{} rows, of {} expected", actual.len(), rows.len())))
    }

    pub async fn probe_time_bounds(&self) -> Result<Finding> {
        let Some((read, rows)) = self.load_table().await? else { return Ok(Finding::new_untested(NO_TABLE)) };
        let time_ms = rows[0].1;
        let actual = self.read_rows(RawRead { updated_ms: time_ms..=time_ms, ..read.clone() }).await?;
        let count_matches = |rows: &Rows| rows.iter().filter(|row| row.1 == time_ms).count();
        Ok(Finding::from_counts(count_matches(&actual), count_matches(rows)))
    }

    pub async fn probe_key_lookup(&self) -> Result<Finding> {
        let Some((read, rows)) = self.load_table().await? else { return Ok(Finding::new_untested(NO_TABLE)) };
        // A gateway is most likely to alter the key that needs the most percent-encoding.
        let keys = rows.iter().map(|(key, _)| key).filter(|key| is_path_segment(key));
        let keys = Vec::from_iter(
            keys.max_by_key(|key| key.matches(|c: char| !c.is_ascii_alphanumeric()).count()).cloned(),
        );
        let actual = self.read_rows(RawRead { keys: Some(keys.clone()), ..read.clone() }).await?;
        Ok(Finding::from_counts(actual.iter().filter(|(key, _)| keys.contains(key)).count(), keys.len()))
    }

    async fn load_table(&self) -> Result<&Option<(RawRead, Rows)>> {
        self.table.get_or_try_init(|| self.find_table()).await
    }

    async fn find_table(&self) -> Result<Option<(RawRead, Rows)>> {
        let client = &self.reader.client;
        for database in client.list_raw_databases().await?.into_iter().take(MAX_DATABASES) {
            for table in client.list_raw_tables(&database).await?.into_iter().take(MAX_TABLES_PER_DATABASE) {
                let table = RawTableId { database: database.clone(), table };
                let read =
                    RawRead::new(table, Arc::default(), vec![RawField::Key, RawField::LastUpdatedTime]);
                let read = RawRead { limit_hint: Some(MAX_RAW_PAGE_ROWS), ..read };
                if let Ok(rows) = self.read_rows(read.clone()).await
                    && (1..MAX_RAW_PAGE_ROWS).contains(&rows.len())
                {
                    return Ok(Some((read, rows)));
                }
            }
        }
        Ok(None)
    }

    /// Stops after `MAX_RAW_PAGE_ROWS` rows.
    async fn read_rows(&self, read: RawRead) -> Result<Rows> {
        let (mut batches, mut rows) = (self.reader.read_raw_rows(read), Vec::new());
        while rows.len() < MAX_RAW_PAGE_ROWS
            && let Some(batch) = batches.try_next().await?
        {
            let keys = batch.column(0).as_string::<i32>().iter().flatten().map(str::to_owned);
            let times = batch.column(1).as_primitive::<TimestampMicrosecondType>().values();
            rows.extend(keys.zip(times.iter().map(|micros| micros / 1000)));
        }
        Ok(rows.into_iter().sorted().collect())
    }
}
