//! The directory of one copy on disk, which several processes share.
//!
//! | File | Contents |
//! |---|---|
//! | `table` | The table's name. Its existence means that the table is to be cached |
//! | `manifest` | A checksum line, then the cursor, the fingerprint and the data files, as JSON |
//! | `*.arrow` | Immutable data files |
//!
//! Only the manifest is ever replaced, atomically, so a process that is killed leaves the previous version.

use std::fs::{self, File};
use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use arrow::array::{AsArray, RecordBatch, StringArray};
use arrow::compute::concat_batches;
use cdfsql_cdf::SyncCursor;
use cdfsql_common::owner_only::{self, PENDING_FILE_PREFIX, PendingFile};
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use crate::copy::{CheckTime, ViewCopy};
use crate::data_file::{DATA_FILE_EXTENSION, DataFile, DataFileWriter, FileEntry};
use crate::rows::{BaseRows, Delta, Rows};
use crate::{Error, Result};

const FORMAT_VERSION: u32 = 1;
const NAME_FILE: &str = "table";
const MANIFEST_FILE: &str = "manifest";
/// In the parent directory, so that it outlives the copies.
const LOCK_FILE: &str = "lock";
/// A temporary file that has not been written to for this long belongs to a killed process.
const MAX_PENDING_FILE_AGE: Duration = Duration::from_secs(3600);

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Manifest {
    format_version: u32,
    cursor: SyncCursor,
    fingerprint: String,
    pub checked_at: SystemTime,
    pub base: FileEntry,
    /// The changed ids, and their current rows.
    delta: Option<[FileEntry; 2]>,
}

impl Manifest {
    pub fn iter_files(&self) -> impl Iterator<Item = &FileEntry> {
        std::iter::once(&self.base).chain(self.delta.iter().flatten())
    }
}

#[derive(Clone)]
pub(crate) struct CopyDirectory(pub PathBuf);

impl CopyDirectory {
    pub fn is_registered(&self) -> bool {
        self.0.join(NAME_FILE).exists()
    }

    pub fn read_table_name(&self) -> Result<String> {
        Ok(String::from_utf8_lossy(&fs::read(self.0.join(NAME_FILE))?).into_owned())
    }

    pub fn read_manifest(&self) -> Result<Manifest> {
        let text = fs::read_to_string(self.0.join(MANIFEST_FILE))?;
        let (_, json) = text
            .split_once('\n')
            .filter(|(checksum, json)| *checksum == compute_checksum(json))
            .ok_or(Error::Corrupt)?;
        serde_json::from_str(json)
            .ok()
            .filter(|manifest: &Manifest| manifest.format_version == FORMAT_VERSION)
            .ok_or(Error::Corrupt)
    }

    /// Opens the current version. The files of `previous` are reused without a second verification.
    pub fn open_copy(&self, previous: Option<&ViewCopy>) -> Result<ViewCopy> {
        // The lock keeps a writer from deleting the files between reading the manifest and opening them.
        let _lock = self.lock_directory(File::lock_shared)?;
        let manifest = self.read_manifest()?;
        let base = match previous.map(|copy| &copy.rows.base) {
            Some(BaseRows::File(file)) if file.entry == manifest.base && file.is_unmodified() => file.clone(),
            _ => DataFile::open_verified(&self.0, &manifest.base)?,
        };
        let mut rows = Rows::new(base.schema.clone(), BaseRows::File(base));
        if let Some(previous) = previous
            && manifest.delta.is_some()
            && *previous.rows.delta.files.lock() == manifest.delta
        {
            rows.delta = previous.rows.delta.clone();
        } else if let Some([ids, delta]) = &manifest.delta {
            let read_file = |entry| {
                DataFile::open_verified(&self.0, entry)?.read_batches(None)?.collect::<Result<Vec<_>>>()
            };
            let id_batches = read_file(ids)?;
            let ids = id_batches.iter().flat_map(|batch| batch.column(0).as_string::<i32>()).flatten();
            let current_rows = concat_batches(&rows.schema, &read_file(delta)?)?;
            rows.delta = Delta::new(Default::default(), ids.map(String::from), current_rows);
            rows.delta.files.lock().clone_from(&manifest.delta);
        }
        let checked_at = CheckTime { system_time: manifest.checked_at, instant: None };
        Ok(ViewCopy { rows, cursor: manifest.cursor, fingerprint: manifest.fingerprint, checked_at })
    }

    /// Makes `copy` the current version. With `table_name` it registers the table; without, it does nothing
    /// if another process has unregistered the table or replaced the base file.
    pub fn save_copy(&self, copy: &ViewCopy, table_name: Option<&str>) -> Result<()> {
        let BaseRows::File(base) = &copy.rows.base else { return Ok(()) };
        let _lock = self.lock_directory(File::lock)?;
        if (table_name.is_none() && !self.is_registered()) || !base.publish_in(&self.0)? {
            return Ok(());
        }
        let manifest = Manifest {
            format_version: FORMAT_VERSION,
            cursor: copy.cursor.clone(),
            fingerprint: copy.fingerprint.clone(),
            checked_at: copy.checked_at.system_time,
            base: base.entry.clone(),
            delta: self.save_delta(&copy.rows.delta)?,
        };
        let json = serde_json::to_string(&manifest).map_err(std::io::Error::other)?;
        self.replace_file(MANIFEST_FILE, &format!("{}\n{json}", compute_checksum(&json)))?;
        if let Some(table_name) = table_name {
            self.replace_file(NAME_FILE, table_name)?;
        }
        self.delete_unused_files(&manifest)
    }

    /// Deletes the copy. Returns whether the table was registered.
    pub fn delete_copy(&self) -> Result<bool> {
        if !self.0.exists() {
            return Ok(false);
        }
        let _lock = self.lock_directory(File::lock)?;
        let was_registered = fs::remove_file(self.0.join(NAME_FILE)).is_ok();
        match fs::remove_dir_all(&self.0) {
            Err(error) if error.kind() != ErrorKind::NotFound => Err(error.into()),
            _ => Ok(was_registered),
        }
    }

    /// Writes `delta`, unless it is empty or its files exist.
    fn save_delta(&self, delta: &Delta) -> Result<Option<[FileEntry; 2]>> {
        let mut files = delta.files.lock();
        let is_saved =
            files.as_ref().is_some_and(|files| files.iter().all(|file| self.0.join(&file.name).exists()));
        if is_saved || delta.changed_ids.is_empty() {
            return Ok(files.clone());
        }
        let ids = StringArray::from_iter_values(delta.changed_ids.keys().sorted());
        let ids = RecordBatch::try_from_iter([("id", Arc::new(ids) as _)])?;
        let write_file = |batch: &RecordBatch| -> Result<FileEntry> {
            let file =
                DataFileWriter::new(&self.0, batch.schema_ref())?.write_all_batches([Ok(batch.clone())])?;
            file.publish_in(&self.0)?;
            Ok(file.entry.clone())
        };
        *files = Some([write_file(&ids)?, write_file(&delta.rows)?]);
        Ok(files.clone())
    }

    fn replace_file(&self, name: &str, contents: &str) -> Result<()> {
        let file = PendingFile::new(&self.0.join(name))?;
        file.as_file().write_all(contents.as_bytes())?;
        Ok(file.commit_replacing()?)
    }

    fn delete_unused_files(&self, manifest: &Manifest) -> Result<()> {
        for entry in fs::read_dir(&self.0)? {
            let entry = entry?;
            let name = entry.file_name().to_string_lossy().into_owned();
            let is_unused = if name.starts_with(PENDING_FILE_PREFIX) {
                let modified_at = entry.metadata().and_then(|metadata| metadata.modified());
                modified_at.is_ok_and(|time| time.elapsed().is_ok_and(|age| age > MAX_PENDING_FILE_AGE))
            } else {
                name.ends_with(DATA_FILE_EXTENSION) && manifest.iter_files().all(|file| file.name != name)
            };
            // Windows cannot delete a file that another process is reading; a later save does.
            if is_unused && let Err(error) = fs::remove_file(entry.path()) {
                tracing::debug!(%error, "an unused cache file could not be deleted");
            }
        }
        Ok(())
    }

    fn lock_directory(&self, acquire: fn(&File) -> std::io::Result<()>) -> Result<File> {
        let file =
            owner_only::open_or_create_file(&self.0.parent().unwrap_or(Path::new(".")).join(LOCK_FILE))?;
        acquire(&file)?;
        Ok(file)
    }
}

fn compute_checksum(text: &str) -> String {
    let mut crc = flate2::Crc::new();
    crc.update(text.as_bytes());
    crc.sum().to_string()
}
