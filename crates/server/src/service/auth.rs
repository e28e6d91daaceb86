//! Finds a user's credential, and throttles and logs the attempts to prove it.

use std::net::SocketAddr;
use std::sync::Arc;

use cdfsql_engine::{Engine, Identity, Verifier};
use ring::hmac;

use super::metrics::Metrics;
use super::random::generate_random_bytes;
use super::throttle::Throttle;
use crate::error::{Error, Result, SqlError, SqlResult, code};

/// The `tracing` target of the audit log.
pub(super) const AUDIT_TARGET: &str = "cdfsql::audit";
const NO_USERS_HINT: &str = "Nobody can log in yet. Make a user, which needs no restart, with: cdfsql query \
    \"CREATE USER analyst PASSWORD '...'; GRANT USAGE, SELECT ON CATALOG main TO analyst\"";

/// The account that a client names. It is authenticated once [`Authenticator::verify_login`] succeeds.
pub(crate) struct Login {
    /// The user name as the client wrote it.
    pub user: String,
    /// Has the stored user name, so that logins of one user compare equal.
    pub identity: Identity,
    pub credential: Credential,
    /// Set by `ALTER USER`.
    pub max_connections: Option<u32>,
}

pub(crate) enum Credential {
    Stored(Verifier),
    /// For a user who cannot log in: a stable pseudorandom salt, so that the exchange reveals nothing.
    Mock(hmac::Tag),
}

pub(crate) struct Authenticator {
    engine: Engine,
    temporary: Option<(String, Verifier)>,
    mock_salt_key: hmac::Key,
    throttle: Throttle,
    metrics: Arc<Metrics>,
}

impl Authenticator {
    pub(super) fn new(
        engine: Engine,
        temporary: Option<(String, String)>,
        metrics: Arc<Metrics>,
    ) -> Result<Self> {
        let temporary = temporary
            .map(|(user, password)| Verifier::from_password(&password).map(|verifier| (user, verifier)))
            .transpose()
            .map_err(|error| Error::Setup(error.to_string()))?;
        let secret = generate_random_bytes::<32>().map_err(|error| Error::Setup(error.message))?;
        let mock_salt_key = hmac::Key::new(hmac::HMAC_SHA256, &secret);
        Ok(Self { engine, temporary, mock_salt_key, throttle: Throttle::new(), metrics })
    }

    pub fn get_setup_hint(&self) -> Option<&'static str> {
        let stored = self.engine.store().read_snapshot().ok()?;
        (self.temporary.is_none() && stored.iter_users().next().is_none()).then_some(NO_USERS_HINT)
    }

    pub fn look_up_login(&self, user: &str) -> SqlResult<Login> {
        if let Some((_, verifier)) = self.temporary.as_ref().filter(|(name, _)| name == user) {
            let credential = Credential::Stored(verifier.clone());
            return Ok(Login {
                user: user.to_owned(),
                identity: Identity::Administrator,
                credential,
                max_connections: None,
            });
        }
        let snapshot = self.engine.store().read_snapshot().map_err(|error| {
            tracing::error!(%error, "cannot read the users");
            SqlError::internal_error("cannot read the user store; see the server log")
        })?;
        let stored = snapshot.get_user(user);
        let credential = match stored.and_then(|stored| stored.verifier.clone()) {
            Some(verifier) => Credential::Stored(verifier),
            None => Credential::Mock(hmac::sign(&self.mock_salt_key, user.to_lowercase().as_bytes())),
        };
        let identity =
            Identity::User(stored.map_or_else(|| user.to_owned(), |stored| stored.name.to_string()));
        let max_connections = stored.and_then(|stored| stored.settings.max_connections);
        Ok(Login { user: user.to_owned(), identity, credential, max_connections })
    }

    /// Returns the login of a client that has access to the home directory, and so needs no password.
    pub fn create_local_login(&self, identity: Identity) -> SqlResult<Login> {
        let user = match &identity {
            Identity::Administrator => "administrator",
            Identity::User(name) => name,
        };
        let login = self.look_up_login(user)?;
        let is_administrator = identity == Identity::Administrator;
        Ok(if is_administrator { Login { identity, max_connections: None, ..login } } else { login })
    }

    /// Returns `proof`, which is `None` for a wrong password. A throttling delay precedes either outcome.
    pub async fn verify_login<T>(&self, login: &Login, client: SocketAddr, proof: Option<T>) -> SqlResult<T> {
        let user = login.user.as_str();
        let log_rejection =
            |reason: &str| tracing::warn!(target: AUDIT_TARGET, user, %client, reason, "login refused");
        let origin = (client.ip(), user.to_lowercase());
        let Some(attempt_at) = self.throttle.schedule_attempt(&origin) else {
            log_rejection("too many attempts");
            let error = SqlError::new(
                code::INVALID_AUTHORIZATION,
                format!("too many failed logins for user \"{user}\""),
            );
            return Err(error.with_hint("wait a little, then try again"));
        };
        if attempt_at > tokio::time::Instant::now() {
            tokio::time::sleep_until(attempt_at).await;
        }
        let Some(result) = proof.filter(|_| matches!(login.credential, Credential::Stored(_))) else {
            self.throttle.record_failure(origin);
            self.metrics.failed_logins.increment(1);
            log_rejection("wrong user name or password");
            let message = format!("password authentication failed for user \"{user}\"");
            let hint = self.get_setup_hint().map(str::to_owned);
            return Err(SqlError { hint, ..SqlError::new(code::INVALID_PASSWORD, message) });
        };
        self.throttle.record_success(&origin);
        Ok(result)
    }

    /// Grants refer to user names, which can be reused, so a connection ends when its credential changes.
    pub fn check_credential_unchanged(&self, login: &Login) -> SqlResult<()> {
        match (self.look_up_login(&login.user)?.credential, &login.credential) {
            (Credential::Stored(current), Credential::Stored(original)) if current == *original => Ok(()),
            _ => {
                let message = format!("user \"{}\" has been dropped or given a new password", login.user);
                Err(SqlError::new(code::INVALID_AUTHORIZATION, message)
                    .with_hint("log in again")
                    .into_fatal())
            }
        }
    }
}
