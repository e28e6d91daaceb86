//! Immutable, checksummed Arrow IPC files with unique names.

use std::fs::File;
use std::io::{self, BufReader, BufWriter, Read, Seek, SeekFrom, Write};
use std::path::Path;
use std::sync::Arc;
use std::time::SystemTime;

use arrow::array::RecordBatch;
use arrow::datatypes::{Schema, SchemaRef};
use arrow::ipc::reader::FileReader;
use arrow::ipc::writer::FileWriter;
use cdfsql_common::owner_only::PendingFile;
use flate2::CrcWriter;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::{Error, Result};

pub(crate) const DATA_FILE_EXTENSION: &str = "arrow";

/// How a manifest refers to a data file.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct FileEntry {
    pub name: String,
    pub checksum: u32,
    pub row_count: usize,
    pub byte_count: u64,
}

/// An open data file. It stays readable after another process has deleted it.
pub(crate) struct DataFile {
    pub entry: FileEntry,
    pub schema: SchemaRef,
    file: Mutex<File>,
    modified_at: SystemTime,
    /// Set until the file has been given its name, which happens under the directory's lock.
    pending: Mutex<Option<PendingFile>>,
}

impl DataFile {
    /// Opens the file of `entry`, and verifies its checksum.
    pub fn open_verified(directory: &Path, entry: &FileEntry) -> Result<Arc<Self>> {
        let mut file = File::open(directory.join(&entry.name))?;
        let modified_at = file.metadata()?.modified()?;
        let mut hasher = CrcWriter::new(io::sink());
        let byte_count = io::copy(&mut BufReader::with_capacity(1 << 20, &mut file), &mut hasher)?;
        if (hasher.crc().sum(), byte_count) != (entry.checksum, entry.byte_count) {
            return Err(Error::Corrupt);
        }
        let schema = FileReader::try_new(&mut file, None)?.schema();
        Ok(Arc::new(Self {
            entry: entry.clone(),
            schema,
            file: Mutex::new(file),
            modified_at,
            pending: Mutex::new(None),
        }))
    }

    /// Returns whether the file has not been written to since it was verified.
    pub fn is_unmodified(&self) -> bool {
        let metadata = self.file.lock().metadata();
        metadata.is_ok_and(|metadata| {
            metadata.len() == self.entry.byte_count && metadata.modified().ok() == Some(self.modified_at)
        })
    }

    /// Gives a new file its name. Returns whether the file exists in `directory`.
    pub fn publish_in(&self, directory: &Path) -> Result<bool> {
        if let Some(pending) = self.pending.lock().take() {
            pending.commit_replacing()?;
        }
        Ok(directory.join(&self.entry.name).exists())
    }

    pub fn read_batches(
        self: &Arc<Self>,
        projection: Option<Vec<usize>>,
    ) -> Result<impl Iterator<Item = Result<RecordBatch>> + use<>> {
        let reader =
            FileReader::try_new(PositionedReader { data_file: self.clone(), position: 0 }, projection)?;
        Ok(reader.map(|batch| Ok(batch?)))
    }
}

/// One of several concurrent readers of a file handle.
struct PositionedReader {
    data_file: Arc<DataFile>,
    position: u64,
}

impl Read for PositionedReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let mut file = self.data_file.file.lock();
        file.seek(SeekFrom::Start(self.position))?;
        let byte_count = file.read(buffer)?;
        self.position += byte_count as u64;
        Ok(byte_count)
    }
}

impl Seek for PositionedReader {
    fn seek(&mut self, target: SeekFrom) -> io::Result<u64> {
        let mut file = self.data_file.file.lock();
        file.seek(SeekFrom::Start(self.position))?;
        self.position = file.seek(target)?;
        Ok(self.position)
    }
}

pub(crate) struct DataFileWriter {
    name: String,
    pending: PendingFile,
    writer: FileWriter<CrcWriter<BufWriter<File>>>,
    row_count: usize,
}

impl DataFileWriter {
    pub fn new(directory: &Path, schema: &Schema) -> Result<Self> {
        let name = format!("{}.{DATA_FILE_EXTENSION}", uuid::Uuid::new_v4().simple());
        let pending = PendingFile::new(&directory.join(&name))?;
        let output = CrcWriter::new(BufWriter::with_capacity(1 << 20, pending.as_file().try_clone()?));
        Ok(Self { name, pending, writer: FileWriter::try_new(output, schema)?, row_count: 0 })
    }

    pub fn write_batch(&mut self, batch: &RecordBatch) -> Result<()> {
        self.row_count += batch.num_rows();
        Ok(self.writer.write(batch)?)
    }

    pub fn write_all_batches(
        mut self,
        batches: impl IntoIterator<Item = Result<RecordBatch>>,
    ) -> Result<Arc<DataFile>> {
        batches.into_iter().try_for_each(|batch| self.write_batch(&batch?))?;
        self.finish_file()
    }

    pub fn finish_file(self) -> Result<Arc<DataFile>> {
        let schema = self.writer.schema().clone();
        let mut output = self.writer.into_inner()?;
        output.flush()?;
        let file = self.pending.as_file().try_clone()?;
        let metadata = file.metadata()?;
        let entry = FileEntry {
            name: self.name,
            checksum: output.crc().sum(),
            row_count: self.row_count,
            byte_count: metadata.len(),
        };
        let (file, pending) = (Mutex::new(file), Mutex::new(Some(self.pending)));
        Ok(Arc::new(DataFile { entry, schema, file, modified_at: metadata.modified()?, pending }))
    }
}
