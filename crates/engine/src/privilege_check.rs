//! Repeats a statement's privilege checks after the store has changed.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use cdfsql_store::{Owner, Securable, Snapshot};

use crate::access::{AccessControl, build_permission_error, get_owner_name, require_user};
use crate::access_log::AccessLog;
use crate::session_data::SessionData;
use crate::statement_context::StatementContext;
use crate::{Engine, Error, Result};

/// How soon a revocation stops a query that is not producing batches.
const ACCESS_CHECK_INTERVAL: Duration = Duration::from_millis(250);

/// The privileges that a statement needs for as long as it runs, or until its change is committed.
#[derive(Clone)]
pub(crate) struct PrivilegeCheck {
    engine: Engine,
    caller: Owner,
    /// The snapshot that the statement was planned with.
    initial: Arc<Snapshot>,
    log: Arc<AccessLog>,
}

impl PrivilegeCheck {
    pub fn new(context: &StatementContext) -> Self {
        Self {
            engine: context.engine.clone(),
            caller: context.caller.clone(),
            initial: context.snapshot.clone(),
            log: context.access_log.clone(),
        }
    }

    /// Returns whether any change to the store could make [`Self::check_snapshot`] fail.
    fn is_revocable(&self) -> bool {
        self.caller != Owner::Administrator || !self.log.required_privileges.lock().is_empty()
    }

    /// Fails if `snapshot` lacks a privilege, a group membership or the user that the statement relies on.
    pub fn check_snapshot(&self, snapshot: &Snapshot) -> Result<()> {
        if snapshot.revision() == self.initial.revision() {
            return Ok(());
        }
        require_user(snapshot, &self.caller)?;
        let name = get_owner_name(&self.caller);
        if self.get_access(&self.initial, &self.caller).is_administrator()
            && !self.get_access(snapshot, &self.caller).is_administrator()
        {
            return Err(build_permission_error(format!("{name} is no longer an administrator")));
        }
        if self.log.uses_groups.load(Ordering::Relaxed)
            && snapshot.list_identities(name) != self.initial.list_identities(name)
        {
            return Err(build_permission_error(format!(
                "the groups of {name} changed while the statement ran"
            )));
        }
        let required_privileges = self.log.required_privileges.lock().clone();
        required_privileges.iter().try_for_each(|(user, privilege, securable)| {
            self.get_access(snapshot, user).require_privilege(*privilege, securable)
        })
    }

    /// Fails unless the session's user may manage `securable` in `snapshot`. A write calls it inside its
    /// transaction, because the owner may have changed since the statement began.
    pub fn require_owner(&self, snapshot: &Snapshot, securable: &Securable) -> Result<()> {
        let access = self.get_access(snapshot, &self.caller);
        if access.can_manage(securable) {
            return Ok(());
        }
        Err(build_permission_error(format!(
            "{} does not own {}",
            get_owner_name(&self.caller),
            access.format_securable(securable)
        )))
    }

    fn get_access<'a>(&'a self, snapshot: &'a Snapshot, user: &'a Owner) -> AccessControl<'a> {
        AccessControl::from_snapshot(snapshot, &self.engine.options().catalog, &self.log, user)
    }
}

/// Checks a running query's privileges against the current store.
pub(crate) struct AccessMonitor {
    session: Arc<SessionData>,
    check: PrivilegeCheck,
}

impl AccessMonitor {
    /// Returns `None` if nothing can be revoked.
    pub fn from_context(context: &StatementContext) -> Option<Arc<Self>> {
        let check = PrivilegeCheck::new(context);
        check.is_revocable().then(|| Arc::new(Self { session: context.session.clone(), check }))
    }

    pub fn check_access(&self) -> Result<()> {
        self.check.check_snapshot(&*self.session.read_snapshot()?)
    }

    async fn wait_for_revocation(self: Arc<Self>) -> Error {
        loop {
            tokio::time::sleep(ACCESS_CHECK_INTERVAL).await;
            let monitor = self.clone();
            let result = tokio::task::spawn_blocking(move || monitor.check_access()).await;
            if let Err(error) = result.map_err(Error::from_internal_cause).flatten() {
                return error;
            }
        }
    }
}

/// Runs `operation`, but fails as soon as `monitor` finds that a privilege was lost.
pub(crate) async fn run_until_revoked<T>(
    monitor: Option<Arc<AccessMonitor>>,
    operation: impl Future<Output = Result<T>>,
) -> Result<T> {
    let Some(monitor) = monitor else { return operation.await };
    tokio::select! {
        result = operation => result,
        error = monitor.wait_for_revocation() => Err(error),
    }
}
