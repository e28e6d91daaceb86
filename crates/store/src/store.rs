use std::path::{Path, PathBuf};
use std::sync::Arc;

use etcetera::BaseStrategy;
use parking_lot::Mutex;
use secrecy::SecretString;

use crate::database::Database;
use crate::keyring::{KEY_FILE, KEY_FILE_VARIABLE, KEY_VARIABLE, Keyring};
use crate::{Error, Result, Snapshot, Transaction};

/// Returns `CDFSQL_HOME`, else `cdfsql` in the platform's data directory.
pub fn get_default_home_directory() -> Result<PathBuf> {
    match std::env::var_os("CDFSQL_HOME").filter(|home_directory| !home_directory.is_empty()) {
        Some(home_directory) => Ok(home_directory.into()),
        None => Ok(etcetera::choose_base_strategy()
            .map_err(|_| Error::NoHomeDirectory)?
            .data_dir()
            .join("cdfsql")),
    }
}

/// The store in a home directory. No file stays open between calls, so it can be restored or removed.
#[derive(Clone)]
pub struct Store {
    home_directory: PathBuf,
    keyring: Arc<Keyring>,
    latest: Arc<Mutex<Arc<Snapshot>>>,
}

impl Store {
    /// Takes the master key from `CDFSQL_MASTER_KEY`, else from the file that `CDFSQL_MASTER_KEY_FILE` names,
    /// else from the key file in `home_directory`. Creates nothing until the first write.
    pub fn open(home_directory: impl AsRef<Path>) -> Result<Self> {
        let master_key = std::env::var_os(KEY_VARIABLE).filter(|key| !key.is_empty()).map(|key| {
            key.into_string().map_err(|_| Error::MasterKey(format!("{KEY_VARIABLE} is not valid UTF-8")))
        });
        let key_file = std::env::var_os(KEY_FILE_VARIABLE).filter(|path| !path.is_empty()).map(PathBuf::from);
        Self::from_key_sources(
            home_directory.as_ref(),
            master_key.transpose()?.map(SecretString::from),
            key_file,
        )
    }

    /// Opens the store with `master_key`, or with the key file in `home_directory` if that is `None`.
    pub fn with_master_key(
        home_directory: impl AsRef<Path>,
        master_key: Option<SecretString>,
    ) -> Result<Self> {
        Self::from_key_sources(home_directory.as_ref(), master_key, None)
    }

    fn from_key_sources(
        home_directory: &Path,
        master_key: Option<SecretString>,
        key_file: Option<PathBuf>,
    ) -> Result<Self> {
        let to_absolute =
            |path: &Path| std::path::absolute(path).map_err(|error| Error::from_io(path, error));
        let home_directory = to_absolute(home_directory)?;
        let key_file = to_absolute(&key_file.unwrap_or_else(|| home_directory.join(KEY_FILE)))?;
        let keyring = Arc::new(Keyring::new(key_file, master_key));
        let latest = Arc::new(Mutex::new(Arc::new(Snapshot::new_empty(keyring.clone()))));
        let store = Self { home_directory, keyring, latest };
        store.read_snapshot()?;
        Ok(store)
    }

    /// Returns the absolute path of the home directory.
    pub fn home_directory(&self) -> &Path {
        &self.home_directory
    }

    /// The current state. It is read again only after a change, so this is cheap enough for each statement.
    pub fn read_snapshot(&self) -> Result<Arc<Snapshot>> {
        let Some(database) = Database::begin_read(&self.home_directory)? else {
            return Ok(Arc::new(Snapshot::new_empty(self.keyring.clone())));
        };
        let revision = database.read_revision()?;
        let mut latest = self.latest.lock();
        if latest.revision != revision {
            *latest = Arc::new(database.load_snapshot(self.keyring.clone())?);
        }
        Ok(latest.clone())
    }

    /// Encrypts `value` under the master key, for a file outside the database. `label` is authenticated.
    pub fn encrypt_value(&self, label: &str, value: &SecretString) -> Result<String> {
        // A new key file would hide that the key of the existing secrets is missing.
        if self.read_snapshot()?.iter_scopes().all(|scope| scope.iter_keys().next().is_none()) {
            self.keyring.ensure_key()?;
        }
        self.keyring.encrypt_external_value(label, value)
    }

    /// Reverses [`Store::encrypt_value`].
    pub fn decrypt_value(&self, label: &str, ciphertext: &str) -> Result<SecretString> {
        self.keyring.decrypt_external_value(label, ciphertext)
    }

    /// Applies all of a change, durably, or none of it if `change` fails. Other writers wait meanwhile.
    pub fn run_transaction<T, E: From<Error>>(
        &self,
        change: impl FnOnce(&mut Transaction) -> Result<T, E>,
    ) -> Result<T, E> {
        let database = Database::begin_write(&self.home_directory)?;
        let mut transaction = Transaction { state: database.load_snapshot(self.keyring.clone())? };
        let result = change(&mut transaction)?;
        database.commit_snapshot(transaction.state)?;
        Ok(result)
    }
}
