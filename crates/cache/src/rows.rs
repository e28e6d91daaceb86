//! The rows of a copy: an immutable base, and a delta whose size depends only on the changes.

use std::collections::{HashMap, HashSet};
use std::hash::{BuildHasher, RandomState};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, RecordBatch};
use arrow::compute::{concat_batches, filter_record_batch};
use arrow::datatypes::SchemaRef;
use arrow::row::{RowConverter, SortField};
use itertools::Itertools;
use parking_lot::Mutex;

use crate::Result;
use crate::data_file::{DataFile, DataFileWriter, FileEntry};

type BatchIterator = Box<dyn Iterator<Item = Result<RecordBatch>> + Send>;

#[derive(Clone)]
pub(crate) enum BaseRows {
    Memory(Arc<MemoryRows>),
    File(Arc<DataFile>),
}

pub(crate) struct MemoryRows {
    batches: Vec<RecordBatch>,
    byte_count: usize,
    /// The file that they were decoded from.
    file: Option<FileEntry>,
}

impl BaseRows {
    pub fn from_batches(batches: Vec<RecordBatch>) -> Self {
        let byte_count = batches.iter().map(RecordBatch::get_array_memory_size).sum();
        Self::Memory(Arc::new(MemoryRows { batches, byte_count, file: None }))
    }

    /// Reads all of `file` into memory.
    pub fn decode_file(file: &Arc<DataFile>) -> Result<Self> {
        let batches = file.read_batches(None)?.collect::<Result<_>>()?;
        // The arrays of a batch share one allocation, which each would count in full.
        let byte_count = file.entry.byte_count as usize;
        Ok(Self::Memory(Arc::new(MemoryRows { batches, byte_count, file: Some(file.entry.clone()) })))
    }

    pub fn is_decoded_from(&self, file: &DataFile) -> bool {
        matches!(self, Self::Memory(rows) if rows.file.as_ref() == Some(&file.entry))
    }
}

/// The first column is the instance id, as `space:external_id`.
#[derive(Clone)]
pub(crate) struct Rows {
    pub schema: SchemaRef,
    pub base: BaseRows,
    pub delta: Arc<Delta>,
}

/// Each id with the [`Delta::version`] that last changed it. Every scan looks up all ids of the base.
type ChangedIds = HashMap<String, u64, foldhash::fast::RandomState>;

/// The changes since a base was written.
pub(crate) struct Delta {
    /// Increases with each delta that this process creates.
    version: u64,
    /// Their rows in the base are obsolete.
    pub changed_ids: ChangedIds,
    /// The current rows of `changed_ids`.
    pub rows: RecordBatch,
    /// The files of `changed_ids` and `rows`, once they have been saved.
    pub files: Mutex<Option<[FileEntry; 2]>>,
}

impl Delta {
    /// Creates a delta that has the entries of `earlier_ids`, and `new_ids` with a new version.
    pub fn new(
        mut earlier_ids: ChangedIds,
        new_ids: impl IntoIterator<Item = String>,
        rows: RecordBatch,
    ) -> Arc<Self> {
        static NEXT_VERSION: AtomicU64 = AtomicU64::new(0);
        let version = NEXT_VERSION.fetch_add(1, Ordering::Relaxed);
        earlier_ids.extend(new_ids.into_iter().map(|id| (id, version)));
        Arc::new(Self { version, changed_ids: earlier_ids, rows, files: Mutex::default() })
    }
}

impl Rows {
    pub fn new(schema: SchemaRef, base: BaseRows) -> Self {
        let delta = Delta::new(ChangedIds::default(), [], RecordBatch::new_empty(schema.clone()));
        Self { schema, base, delta }
    }

    /// Merges the delta into a new base of the same kind. A file is created in `directory`, without a name yet.
    pub fn merge_delta(&self, directory: &Path) -> Result<BaseRows> {
        let batches = self.scan_all_columns()?;
        Ok(match self.base {
            BaseRows::Memory(_) => BaseRows::from_batches(batches.collect::<Result<_>>()?),
            BaseRows::File(_) => {
                BaseRows::File(DataFileWriter::new(directory, &self.schema)?.write_all_batches(batches)?)
            }
        })
    }

    /// Returns these rows over `base`, the result of [`Self::merge_delta`] on `merged`, with only the later
    /// changes as their delta. Returns `None` if they have another base than `merged`.
    pub fn replace_base(&self, merged: &Self, base: BaseRows) -> Result<Option<Self>> {
        match (&self.base, &merged.base) {
            (BaseRows::Memory(own), BaseRows::Memory(other)) if Arc::ptr_eq(own, other) => {}
            (BaseRows::File(own), BaseRows::File(other)) if Arc::ptr_eq(own, other) => {}
            _ => return Ok(None),
        }
        let mut later_ids = self.delta.changed_ids.clone();
        later_ids.retain(|_, version| *version > merged.delta.version);
        let rows =
            filter_by_id(&self.delta.rows, self.delta.rows.column(0), |id| later_ids.contains_key(id))?;
        Ok(Some(Self { schema: self.schema.clone(), base, delta: Delta::new(later_ids, [], rows) }))
    }

    pub fn count_base_rows(&self) -> usize {
        match &self.base {
            BaseRows::Memory(rows) => rows.batches.iter().map(RecordBatch::num_rows).sum(),
            BaseRows::File(file) => file.entry.row_count,
        }
    }

    pub fn count_rows(&self) -> Result<usize> {
        self.scan_columns(&[])?.map_ok(|batch| batch.num_rows()).sum()
    }

    pub fn get_memory_bytes(&self) -> usize {
        let base_bytes = match &self.base {
            BaseRows::Memory(rows) => rows.byte_count,
            BaseRows::File(_) => 0,
        };
        let id_bytes: usize =
            self.delta.changed_ids.keys().map(|id| id.len() + size_of::<(String, u64)>()).sum();
        base_bytes + id_bytes + self.delta.rows.get_array_memory_size()
    }

    /// Returns the current rows, with the columns at the indexes in `projection`.
    pub fn scan_columns(&self, projection: &[usize]) -> Result<BatchIterator> {
        // The file reader needs distinct indexes.
        let read_indexes =
            std::iter::once(0).chain(projection.iter().copied()).sorted().dedup().collect_vec();
        let output_indexes =
            projection.iter().map(|index| read_indexes.partition_point(|read| read < index)).collect_vec();
        let base: BatchIterator = match self.base.clone() {
            BaseRows::Memory(rows) => Box::new(
                (0..rows.batches.len()).map(move |index| Ok(rows.batches[index].project(&read_indexes)?)),
            ),
            BaseRows::File(file) => Box::new(file.read_batches(Some(read_indexes))?),
        };
        let delta = self.delta.clone();
        let current = base.map(move |batch| {
            let batch = batch?;
            let output = batch.project(&output_indexes)?;
            if delta.changed_ids.is_empty() {
                return Ok(output);
            }
            filter_by_id(&output, batch.column(0), |id| !delta.changed_ids.contains_key(id))
        });
        let batches = current.chain([Ok(self.delta.rows.project(projection)?)]);
        Ok(Box::new(batches.filter(|batch| !batch.as_ref().is_ok_and(|batch| batch.num_rows() == 0))))
    }

    pub fn scan_all_columns(&self) -> Result<BatchIterator> {
        self.scan_columns(&(0..self.schema.fields().len()).collect_vec())
    }

    /// Replaces the rows of `ids` with `current_rows`, which lacks those that have left the view.
    pub fn replace_rows(&self, ids: HashSet<String>, current_rows: &[RecordBatch]) -> Result<Self> {
        let retained = filter_by_id(&self.delta.rows, self.delta.rows.column(0), |id| !ids.contains(id))?;
        let rows = concat_batches(&self.schema, std::iter::once(&retained).chain(current_rows))?;
        Ok(Self { delta: Delta::new(self.delta.changed_ids.clone(), ids, rows), ..self.clone() })
    }

    /// Returns the ids of the rows with a node id that satisfies `is_selected` in a column at `reference_indexes`.
    pub fn find_referrers(
        &self,
        reference_indexes: &[usize],
        is_selected: impl Fn(&str) -> bool,
    ) -> Result<Vec<String>> {
        let is_match =
            |ids: &dyn Array, row: usize| ids.is_valid(row) && is_selected(ids.as_string::<i32>().value(row));
        let refers_to_node = |column: &ArrayRef, row: usize| match column.as_list_opt::<i32>() {
            Some(lists) => {
                let offsets = lists.value_offsets();
                (offsets[row]..offsets[row + 1]).any(|item| is_match(lists.values(), item as usize))
            }
            None => is_match(column, row),
        };
        let mut referrers = Vec::new();
        for batch in self.scan_columns(&[&[0], reference_indexes].concat())? {
            let batch = batch?;
            let ids = batch.column(0).as_string::<i32>();
            let rows = (0..batch.num_rows())
                .filter(|row| batch.columns()[1..].iter().any(|column| refers_to_node(column, *row)));
            referrers.extend(rows.map(|row| ids.value(row).to_owned()));
        }
        Ok(referrers)
    }

    /// Counts the ids that only one side has, or whose rows differ.
    pub fn count_differences(&self, other: &Self) -> Result<usize> {
        if self.schema != other.schema {
            return Ok(self.count_rows()?.max(other.count_rows()?));
        }
        let hasher = RandomState::new();
        let fields = self.schema.fields().iter().map(|field| SortField::new(field.data_type().clone()));
        let converter = RowConverter::new(fields.collect())?;
        // The row hashes of an id cancel if both sides have the same row.
        let mut hashes: HashMap<u64, u64> = HashMap::new();
        for batch in self.scan_all_columns()?.chain(other.scan_all_columns()?) {
            let batch = batch?;
            let rows = converter.convert_columns(batch.columns())?;
            for (id, row) in batch.column(0).as_string::<i32>().iter().zip(rows.iter()) {
                *hashes.entry(hasher.hash_one(id)).or_default() ^= hasher.hash_one(row);
            }
        }
        Ok(hashes.values().filter(|hash| **hash != 0).count())
    }
}

/// Returns the rows of `batch` whose entry in `ids` satisfies `is_retained`.
fn filter_by_id(
    batch: &RecordBatch,
    ids: &ArrayRef,
    is_retained: impl Fn(&str) -> bool,
) -> Result<RecordBatch> {
    let mask = BooleanArray::from_unary(ids.as_string::<i32>(), is_retained);
    Ok(if mask.false_count() == 0 { batch.clone() } else { filter_record_batch(batch, &mask)? })
}
