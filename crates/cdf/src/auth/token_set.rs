//! Access and refresh tokens, with their renewal time.

use std::time::{Duration, SystemTime};

use secrecy::SecretString;

/// A token is replaced this long before it expires, or halfway through a shorter life.
const RENEWAL_MARGIN: Duration = Duration::from_secs(30);

/// The tokens from one authentication.
pub(super) struct TokenSet {
    pub access: SecretString,
    pub refresh: Option<SecretString>,
    /// By the wall clock, which also runs while a laptop sleeps.
    pub renew_at: SystemTime,
}

impl TokenSet {
    pub fn new(access: SecretString, refresh: Option<SecretString>, lifetime: Duration) -> Self {
        let usable = lifetime - RENEWAL_MARGIN.min(lifetime / 2);
        let now = SystemTime::now();
        Self { access, refresh, renew_at: now.checked_add(usable).unwrap_or(now) }
    }

    pub fn is_valid(&self) -> bool {
        SystemTime::now() < self.renew_at
    }
}
