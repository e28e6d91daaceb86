//! The SQLite file.
//!
//! Readers hold everything in memory, so each object is simply one row of JSON; SQLite supplies the atomic
//! commits, the locks between processes and the recovery after a crash. Its rollback journal is used rather
//! than a write-ahead log, so that at rest the store is one file that can be copied.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use cdfsql_common::owner_only::PendingFile;
use rusqlite::{Connection, ErrorCode, OpenFlags};

use crate::keyring::{Keyring, generate_random_bytes, generate_revision};
use crate::{Error, Result, Snapshot};

const FILE_NAME: &str = "store.db";
/// The rows of format 1 are valid in format 2, so the first write upgrades a store.
const FORMAT_VERSION: i64 = 2;
/// "cdfs", which distinguishes a store from other SQLite databases.
const APPLICATION_ID: i64 = 0x6364_6673;
/// The timeout for another process's write lock. A write takes milliseconds.
const LOCK_TIMEOUT: Duration = Duration::from_secs(60);

/// A connection inside one SQLite transaction, which is rolled back unless it is committed.
pub(crate) struct Database {
    connection: Connection,
    path: PathBuf,
}

impl Database {
    /// `None` while nothing has been stored.
    pub(crate) fn begin_read(home_directory: &Path) -> Result<Option<Self>> {
        has_database_file(home_directory)?
            .then(|| Self::begin_transaction(home_directory, "BEGIN"))
            .transpose()
    }

    /// Creates the file if it does not exist, and waits for the write lock.
    pub(crate) fn begin_write(home_directory: &Path) -> Result<Self> {
        if !has_database_file(home_directory)? {
            let to_error = |error| Error::from_io(home_directory, error);
            // SQLite gives its journal the mode of the database, which is owner-only.
            let file = PendingFile::new(&home_directory.join(FILE_NAME)).map_err(to_error)?;
            initialize_database(file.as_path())?;
            file.commit_if_absent().map_err(to_error)?;
        }
        Self::begin_transaction(
            home_directory,
            "PRAGMA synchronous = EXTRA; PRAGMA secure_delete = ON; BEGIN IMMEDIATE",
        )
    }

    fn begin_transaction(home_directory: &Path, statements: &str) -> Result<Self> {
        let path = home_directory.join(FILE_NAME);
        let database = Self {
            connection: open_connection(&path).map_err(|error| classify_sqlite_error(&path, error))?,
            path,
        };
        let (application, format): (i64, i64) = database.with_connection(|connection| {
            connection.execute_batch(statements)?;
            let header = "SELECT * FROM pragma_application_id, pragma_user_version";
            connection.query_row(header, [], |row| Ok((row.get(0)?, row.get(1)?)))
        })?;
        if application != APPLICATION_ID || format < 1 {
            return Err(database.build_corruption_error("it is not a cdfsql store"));
        }
        if format > FORMAT_VERSION {
            return Err(Error::UnsupportedFormat {
                path: database.path,
                found: format,
                supported: FORMAT_VERSION,
            });
        }
        Ok(database)
    }

    pub(crate) fn read_revision(&self) -> Result<i64> {
        self.with_connection(|connection| {
            connection.query_row("SELECT revision FROM header", [], |row| row.get(0))
        })
    }

    pub(crate) fn load_snapshot(&self, keyring: Arc<Keyring>) -> Result<Snapshot> {
        let integrity_result: String = self.with_connection(|connection| {
            connection.query_row("PRAGMA integrity_check(1)", [], |row| row.get(0))
        })?;
        if integrity_result != "ok" {
            return Err(self.build_corruption_error(integrity_result));
        }
        let mut snapshot = Snapshot::new_empty(keyring);
        snapshot.revision = self.read_revision()?;
        snapshot.salt = self.with_connection(|connection| {
            connection.query_row("SELECT salt FROM header", [], |r| r.get(0))
        })?;
        for row in self.read_rows()? {
            // The parser's own message could quote a verifier.
            snapshot.insert_entry(
                serde_json::from_str(&row)
                    .map_err(|_| self.build_corruption_error("an entry cannot be read"))?,
            );
        }
        Ok(snapshot)
    }

    /// Writes the rows in which `state` differs from the file.
    pub(crate) fn commit_snapshot(self, state: Snapshot) -> Result<()> {
        let before = self.read_rows()?;
        let after = (state.into_entries().map(|entry| serde_json::to_string(&entry)))
            .collect::<Result<HashSet<_>, _>>()
            .map_err(|error| Error::Invalid(error.to_string()))?;
        if before == after {
            return Ok(());
        }
        let revision = generate_revision()?;
        self.with_connection(|connection| {
            for row in before.difference(&after) {
                connection.execute("DELETE FROM entries WHERE entry = ?", [row])?;
            }
            for row in after.difference(&before) {
                connection.execute("INSERT INTO entries VALUES (?)", [row])?;
            }
            connection.execute("UPDATE header SET revision = ?", [revision])?;
            connection.execute_batch(&format!("PRAGMA user_version = {FORMAT_VERSION}; COMMIT"))
        })
    }

    fn read_rows(&self) -> Result<HashSet<String>> {
        self.with_connection(|connection| {
            connection.prepare("SELECT entry FROM entries")?.query_map([], |row| row.get(0))?.collect()
        })
    }

    fn with_connection<T>(&self, operation: impl FnOnce(&Connection) -> rusqlite::Result<T>) -> Result<T> {
        operation(&self.connection).map_err(|error| classify_sqlite_error(&self.path, error))
    }

    fn build_corruption_error(&self, cause: impl Into<String>) -> Error {
        Error::Corrupt { path: self.path.clone(), cause: cause.into() }
    }
}

fn has_database_file(home_directory: &Path) -> Result<bool> {
    home_directory.join(FILE_NAME).try_exists().map_err(|error| Error::from_io(home_directory, error))
}

fn open_connection(path: &Path) -> rusqlite::Result<Connection> {
    let connection = Connection::open_with_flags(path, OpenFlags::SQLITE_OPEN_READ_WRITE)?;
    connection.busy_timeout(LOCK_TIMEOUT)?;
    Ok(connection)
}

fn initialize_database(path: &Path) -> Result<()> {
    let salt = generate_random_bytes::<16>()?;
    // The index of the primary key holds each row a second time, so the integrity check finds altered bytes.
    let schema = format!(
        "PRAGMA page_size = 1024;
         PRAGMA journal_mode = OFF;
         PRAGMA synchronous = OFF;
         PRAGMA application_id = {APPLICATION_ID};
         PRAGMA user_version = {FORMAT_VERSION};
         CREATE TABLE header (revision INTEGER NOT NULL, salt BLOB NOT NULL) STRICT;
         CREATE TABLE entries (entry TEXT PRIMARY KEY) STRICT;"
    );
    let create = || {
        let connection = open_connection(path)?;
        connection.execute_batch(&schema)?;
        connection.execute("INSERT INTO header VALUES (0, ?)", [salt])?;
        Ok(())
    };
    create().map_err(|error| classify_sqlite_error(path, error))
}

fn classify_sqlite_error(path: &Path, error: rusqlite::Error) -> Error {
    match error.sqlite_error_code() {
        // `Unknown` means that the tables differ from the schema; no code means that a row has the wrong type.
        Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase | ErrorCode::Unknown) | None => {
            Error::Corrupt { path: path.to_owned(), cause: error.to_string() }
        }
        Some(_) => Error::from_io(path, error),
    }
}
