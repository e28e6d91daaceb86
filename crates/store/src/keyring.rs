//! Encryption of secret values under the master key.

use std::fs;
use std::io::ErrorKind;
use std::num::NonZeroU32;
use std::path::PathBuf;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use cdfsql_common::owner_only::{self, PendingFile};
use chacha20poly1305::aead::{Aead, Payload};
use chacha20poly1305::{Key, KeyInit, XChaCha20Poly1305, XNonce};
use parking_lot::Mutex;
use ring::pbkdf2;
use ring::rand::{SecureRandom, SystemRandom};
use secrecy::{ExposeSecret, SecretString};
use serde::{Deserialize, Serialize};

use crate::{Error, Name, Result};

pub(crate) const KEY_VARIABLE: &str = "CDFSQL_MASTER_KEY";
pub(crate) const KEY_FILE_VARIABLE: &str = "CDFSQL_MASTER_KEY_FILE";
pub(crate) const KEY_FILE: &str = "master.key";
const NONCE_BYTES: usize = 24;
/// A master key may be any string, so PBKDF2 derives the cipher key from it. Part of the file format.
const KEY_DERIVATION_ITERATIONS: NonZeroU32 = NonZeroU32::new(100_000).unwrap();

pub(crate) fn generate_random_bytes<const N: usize>() -> Result<[u8; N]> {
    let mut bytes = [0; N];
    SystemRandom::new().fill(&mut bytes).map_err(|_| Error::NoRandomness)?;
    Ok(bytes)
}

/// Random rather than counted, so that a restored backup is never mistaken for a cached state. Never 0.
pub(crate) fn generate_revision() -> Result<i64> {
    Ok(i64::from_le_bytes(generate_random_bytes()?) | 1)
}

/// An encrypted value: nonce and ciphertext, in base64.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Ciphertext(String);

/// Finds the master key when a secret is first needed.
pub(crate) struct Keyring {
    key_file: PathBuf,
    explicit_key: Option<SecretString>,
    derived_key: Mutex<Option<DerivedKey>>,
}

struct DerivedKey {
    master_key: SecretString,
    salt: Vec<u8>,
    cipher: XChaCha20Poly1305,
}

impl Keyring {
    pub(crate) fn new(key_file: PathBuf, explicit_key: Option<SecretString>) -> Self {
        Self { key_file, explicit_key, derived_key: Mutex::new(None) }
    }

    /// Creates a key file unless a master key exists. Call it only for a store that has no secrets.
    pub(crate) fn ensure_key(&self) -> Result<()> {
        if self.explicit_key.is_some() || self.key_file.exists() {
            return Ok(());
        }
        let line = BASE64_STANDARD.encode(generate_random_bytes::<32>()?) + "\n";
        let path = self.key_file.clone();
        let write_key = || {
            let file = PendingFile::new(&path)?;
            fs::write(file.as_path(), line)?;
            file.commit_if_absent()
        };
        write_key().map_err(|error| Error::from_io(&path, error))
    }

    pub(crate) fn encrypt_secret(
        &self,
        salt: &[u8],
        scope: &Name,
        key: &str,
        value: &SecretString,
    ) -> Result<Ciphertext> {
        let nonce = generate_random_bytes::<NONCE_BYTES>()?;
        let payload =
            Payload { msg: value.expose_secret().as_bytes(), aad: &build_associated_data(scope, key) };
        let ciphertext = self
            .derive_cipher(salt)?
            .encrypt(&XNonce::from(nonce), payload)
            .map_err(|_| Error::Invalid(format!("the value of {key} is too long to encrypt")))?;
        Ok(Ciphertext(BASE64_STANDARD.encode([&nonce[..], &ciphertext].concat())))
    }

    pub(crate) fn decrypt_secret(
        &self,
        salt: &[u8],
        scope: &Name,
        key: &str,
        encrypted: &Ciphertext,
    ) -> Result<SecretString> {
        let cipher = self.derive_cipher(salt)?;
        let decrypt = || {
            let bytes = BASE64_STANDARD.decode(&encrypted.0).ok()?;
            let (nonce, msg) = bytes.split_at_checked(NONCE_BYTES)?;
            let payload = Payload { msg, aad: &build_associated_data(scope, key) };
            String::from_utf8(cipher.decrypt(&XNonce::try_from(nonce).ok()?, payload).ok()?).ok()
        };
        decrypt().map(SecretString::from).ok_or_else(|| {
            let source = match self.explicit_key {
                Some(_) => KEY_VARIABLE.to_owned(),
                None => self.key_file.display().to_string(),
            };
            Error::MasterKey(format!(
                "the master key in {source} cannot decrypt the secret scope {scope}: \
                 the key is wrong, or the stored value was altered"
            ))
        })
    }

    /// Encrypts a value that is kept outside the database. The result is the salt and the ciphertext.
    pub(crate) fn encrypt_external_value(&self, label: &str, value: &SecretString) -> Result<String> {
        let salt = generate_random_bytes::<16>()?;
        // No scope has an empty name, so this ciphertext is never valid as a stored secret.
        let Ciphertext(ciphertext) = self.encrypt_secret(&salt, &Name::from(""), label, value)?;
        Ok(format!("{}.{ciphertext}", BASE64_STANDARD.encode(salt)))
    }

    pub(crate) fn decrypt_external_value(&self, label: &str, encrypted: &str) -> Result<SecretString> {
        let (salt, ciphertext) = encrypted.split_once('.').unwrap_or_default();
        let salt = BASE64_STANDARD.decode(salt).unwrap_or_default();
        self.decrypt_secret(&salt, &Name::from(""), label, &Ciphertext(ciphertext.to_owned()))
    }

    fn derive_cipher(&self, salt: &[u8]) -> Result<XChaCha20Poly1305> {
        let master_key = self.load_master_key()?;
        let text = master_key.expose_secret().trim();
        if text.is_empty() {
            return Err(Error::MasterKey("the master key is empty".into()));
        }
        let mut derived_key = self.derived_key.lock();
        if let Some(cached) = &*derived_key
            && cached.salt == salt
            && cached.master_key.expose_secret() == master_key.expose_secret()
        {
            return Ok(cached.cipher.clone());
        }
        let mut key = Key::default();
        pbkdf2::derive(
            pbkdf2::PBKDF2_HMAC_SHA256,
            KEY_DERIVATION_ITERATIONS,
            salt,
            text.as_bytes(),
            &mut key,
        );
        let cipher = XChaCha20Poly1305::new(&key);
        *derived_key = Some(DerivedKey { master_key, salt: salt.to_vec(), cipher: cipher.clone() });
        Ok(cipher)
    }

    fn load_master_key(&self) -> Result<SecretString> {
        if let Some(explicit_key) = &self.explicit_key {
            return Ok(explicit_key.clone());
        }
        let path = self.key_file.clone();
        match fs::metadata(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => Err(Error::MasterKey(format!(
                "there is no master key: {KEY_VARIABLE} is not set and {} does not exist",
                path.display()
            ))),
            Ok(metadata) if owner_only::is_accessible_to_others(&metadata) => Err(Error::MasterKey(format!(
                "the master key file {} is accessible to other users: run chmod 600 on it",
                path.display()
            ))),
            _ => {
                fs::read_to_string(&path).map(SecretString::from).map_err(|error| Error::from_io(path, error))
            }
        }
    }
}

/// Binds a value to where it is stored, so that it cannot be moved to a scope that names another host.
/// Names hold no control characters, so the separator is unambiguous.
fn build_associated_data(scope: &Name, key: &str) -> Vec<u8> {
    format!("{}\0{key}", scope.folded()).into_bytes()
}
