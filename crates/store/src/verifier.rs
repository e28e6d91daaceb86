//! Passwords, kept only as SCRAM-SHA-256 verifiers (RFC 5802 and RFC 7677).

use std::fmt;
use std::num::NonZeroU32;
use std::str::FromStr;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use ring::{digest, hmac, pbkdf2};
use serde::{Deserialize, Serialize};

use crate::keyring::generate_random_bytes;
use crate::{Error, Result};

/// PostgreSQL's default. Clients do this work at every login.
const ITERATIONS: NonZeroU32 = NonZeroU32::new(4096).unwrap();

/// A SCRAM-SHA-256 verifier. It can check a client's proof, and cannot produce one.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Verifier {
    iterations: NonZeroU32,
    salt: Vec<u8>,
    stored_key: [u8; 32],
    server_key: [u8; 32],
}

impl Verifier {
    /// Derives a verifier with a random salt. Fails if `password` is empty.
    pub fn from_password(password: &str) -> Result<Self> {
        if password.is_empty() {
            return Err(Error::Invalid("a password cannot be empty".into()));
        }
        Ok(Self::with_salt(password, &generate_random_bytes::<16>()?))
    }

    /// Derives a verifier with the given `salt`.
    pub fn with_salt(password: &str, salt: &[u8]) -> Self {
        // As in PostgreSQL and its clients, a password that SASLprep rejects is used unchanged.
        let prepared = stringprep::saslprep(password).unwrap_or(password.into());
        let mut salted = [0; 32];
        pbkdf2::derive(pbkdf2::PBKDF2_HMAC_SHA256, ITERATIONS, salt, prepared.as_bytes(), &mut salted);
        Self {
            iterations: ITERATIONS,
            salt: salt.to_vec(),
            stored_key: compute_sha256(&compute_hmac(&salted, b"Client Key")),
            server_key: compute_hmac(&salted, b"Server Key"),
        }
    }

    /// Returns the PBKDF2 salt.
    pub fn salt(&self) -> &[u8] {
        &self.salt
    }

    /// Returns the PBKDF2 iteration count.
    pub fn iterations(&self) -> u32 {
        self.iterations.get()
    }

    /// Returns `StoredKey`, against which a client's proof is checked.
    pub fn stored_key(&self) -> &[u8] {
        &self.stored_key
    }

    /// Returns `ServerKey`, with which the server proves that it knows the verifier.
    pub fn server_key(&self) -> &[u8] {
        &self.server_key
    }
}

fn compute_hmac(key: &[u8], message: &[u8]) -> [u8; 32] {
    let tag = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, key), message);
    std::array::from_fn(|i| tag.as_ref()[i])
}

fn compute_sha256(bytes: &[u8]) -> [u8; 32] {
    let hash = digest::digest(&digest::SHA256, bytes);
    std::array::from_fn(|i| hash.as_ref()[i])
}

/// Reads PostgreSQL's notation, `SCRAM-SHA-256$iterations:salt$stored_key:server_key`.
impl FromStr for Verifier {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let parse = || {
            let (hashing, keys) = text.strip_prefix("SCRAM-SHA-256$")?.split_once('$')?;
            let (iterations, salt) = hashing.split_once(':')?;
            let (stored_key, server_key) = keys.split_once(':')?;
            let decode = |text| BASE64_STANDARD.decode(text).ok();
            Some(Self {
                iterations: iterations.parse().ok()?,
                salt: decode(salt)?,
                stored_key: decode(stored_key)?.try_into().ok()?,
                server_key: decode(server_key)?.try_into().ok()?,
            })
        };
        parse().ok_or_else(|| Error::Invalid("not a SCRAM-SHA-256 verifier".into()))
    }
}

impl TryFrom<String> for Verifier {
    type Error = Error;

    fn try_from(text: String) -> Result<Self> {
        text.parse()
    }
}

impl From<Verifier> for String {
    fn from(verifier: Verifier) -> Self {
        let [salt, stored_key, server_key] = [&verifier.salt[..], &verifier.stored_key, &verifier.server_key]
            .map(|bytes| BASE64_STANDARD.encode(bytes));
        format!("SCRAM-SHA-256${}:{salt}${stored_key}:{server_key}", verifier.iterations)
    }
}

impl fmt::Debug for Verifier {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Verifier").finish_non_exhaustive()
    }
}
