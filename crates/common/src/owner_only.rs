//! Files and directories that only their owner can open.
//!
//! On Windows they inherit the access control list of the user's data directory, which is private.

use std::fs::{DirBuilder, File, Metadata};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;

/// The file name prefix of a [`PendingFile`], which remains if its process is killed.
pub const PENDING_FILE_PREFIX: &str = ".new";

/// Creates the directory `path` and its missing parents.
pub fn create_directory(path: &Path) -> io::Result<()> {
    let mut builder = DirBuilder::new();
    #[cfg(unix)]
    std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
    builder.recursive(true).create(path)
}

/// Opens `path` for appending, and creates it and its directory if they do not exist.
pub fn open_or_create_file(path: &Path) -> io::Result<File> {
    create_directory(get_directory(path))?;
    let mut options = File::options();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    options.create(true).append(true).open(path)
}

/// Returns whether users other than the owner have any permission on the file.
pub fn is_accessible_to_others(metadata: &Metadata) -> bool {
    #[cfg(unix)]
    return std::os::unix::fs::MetadataExt::mode(metadata) & 0o077 != 0;
    #[cfg(not(unix))]
    return (metadata, false).1;
}

/// A temporary file that appears at its target path atomically and durably. Dropping it deletes it.
pub struct PendingFile {
    temporary_file: NamedTempFile,
    target: PathBuf,
}

impl PendingFile {
    /// Creates an empty temporary file beside `target`, and the directory if it does not exist.
    pub fn new(target: &Path) -> io::Result<Self> {
        let directory = get_directory(target);
        create_directory(directory)?;
        // Temporary files are owner-only from their creation.
        let temporary_file = tempfile::Builder::new().prefix(PENDING_FILE_PREFIX).tempfile_in(directory)?;
        Ok(Self { temporary_file, target: target.to_owned() })
    }

    /// Returns the temporary path, for writers that open the file themselves.
    pub fn as_path(&self) -> &Path {
        self.temporary_file.path()
    }

    /// Returns the open temporary file.
    pub fn as_file(&self) -> &File {
        self.temporary_file.as_file()
    }

    /// Renames the file to its target, replacing any file there.
    pub fn commit_replacing(self) -> io::Result<()> {
        self.as_file().sync_all()?;
        self.temporary_file.persist(&self.target)?;
        sync_directory(get_directory(&self.target))
    }

    /// Renames the file to its target, unless another process has created the target first.
    pub fn commit_if_absent(self) -> io::Result<()> {
        self.as_file().sync_all()?;
        match self.temporary_file.persist_noclobber(&self.target) {
            Err(failure) if failure.error.kind() != ErrorKind::AlreadyExists => Err(failure.error),
            _ => sync_directory(get_directory(&self.target)),
        }
    }
}

fn get_directory(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

fn sync_directory(directory: &Path) -> io::Result<()> {
    if cfg!(unix) { File::open(directory)?.sync_all() } else { Ok(()) }
}
