//! The transaction of a connection: what a rollback restores, and what a commit undoes.
//!
//! As in PostgreSQL, every statement runs in one. Without `BEGIN` it is implicit, and lasts for one Query
//! message, or up to the next Sync. The engine's own transaction holds the DDL.

use std::collections::BTreeMap;

use cdfsql_engine::{Savepoint, Session};

use super::portal::Portals;
use crate::error::{SqlError, SqlResult, code};
use crate::postgres::settings::{Settings, SettingsSnapshot};

const MAX_SAVEPOINTS: usize = 100_000;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum TransactionMode {
    /// A single statement, or a pipeline.
    Implicit,
    /// A Query message with several statements.
    ImplicitBlock,
    /// After `BEGIN`.
    Explicit,
    /// An explicit transaction after an error.
    Failed,
}

/// The state of the connection that a transaction covers.
pub(super) struct TransactionScope<'a> {
    pub session: &'a Session,
    pub settings: &'a Settings,
    pub portals: &'a mut Portals,
}

pub(super) struct Transaction {
    pub mode: TransactionMode,
    start: Checkpoint,
    savepoints: Vec<(String, Checkpoint, Savepoint)>,
    /// For each setting changed by `SET LOCAL`, the value that it gets at commit.
    values_after_commit: BTreeMap<String, Option<String>>,
}

struct Checkpoint {
    settings: SettingsSnapshot,
    values_after_commit: BTreeMap<String, Option<String>>,
    first_portal: u64,
}

impl Checkpoint {
    fn new(scope: &TransactionScope, values_after_commit: BTreeMap<String, Option<String>>) -> Self {
        let settings = scope.settings.take_snapshot(scope.session);
        Self { settings, values_after_commit, first_portal: scope.portals.next_sequence_number }
    }

    fn restore_state(&self, scope: TransactionScope) -> SqlResult<()> {
        scope.portals.close_since(self.first_portal);
        scope.settings.restore_snapshot(scope.session, &self.settings)
    }
}

impl Transaction {
    pub fn new(mode: TransactionMode, scope: &TransactionScope) -> Self {
        let start = Checkpoint::new(scope, BTreeMap::new());
        Self { mode, start, savepoints: Vec::new(), values_after_commit: BTreeMap::new() }
    }

    pub fn is_explicit(&self) -> bool {
        matches!(self.mode, TransactionMode::Explicit | TransactionMode::Failed)
    }

    /// Sets `name`. If `is_local`, the commit restores its previous value.
    pub fn set_value(
        &mut self,
        scope: &TransactionScope,
        name: &str,
        value: Option<&str>,
        is_local: bool,
    ) -> SqlResult<()> {
        let previous_values = scope.settings.get_affected_values(scope.session, name);
        scope.settings.set_value(scope.session, name, value)?;
        for (name, previous) in previous_values {
            if is_local {
                self.values_after_commit.entry(name).or_insert(previous);
            } else {
                self.values_after_commit.remove(&name);
            }
        }
        Ok(())
    }

    /// Makes the current value of each setting that `is_changed` accepts outlast the transaction.
    pub fn keep_current_values(&mut self, is_changed: impl Fn(&str) -> bool) {
        self.values_after_commit.retain(|name, _| !is_changed(name));
    }

    pub async fn commit_changes(self, scope: TransactionScope<'_>) -> SqlResult<()> {
        if let Err(error) = scope.session.commit_transaction().await {
            self.start.restore_state(scope)?;
            return Err(error.into());
        }
        scope.portals.close_unless_held();
        // Alphabetical order restores `catalog` before `schema`, which it resets.
        (self.values_after_commit.iter())
            .try_for_each(|(name, value)| scope.settings.set_value(scope.session, name, value.as_deref()))
    }

    pub fn roll_back(self, scope: TransactionScope) -> SqlResult<()> {
        scope.session.roll_back_transaction();
        self.start.restore_state(scope)
    }

    /// Undoes what can no longer be committed after an error: everything since the last savepoint.
    pub fn mark_failed(&mut self, scope: TransactionScope) -> SqlResult<()> {
        self.mode = TransactionMode::Failed;
        self.savepoints.last().map_or(&self.start, |(_, checkpoint, _)| checkpoint).restore_state(scope)
    }

    pub fn create_savepoint(&mut self, name: &str, scope: &TransactionScope) -> SqlResult<()> {
        if self.savepoints.len() >= MAX_SAVEPOINTS {
            let message = format!("a transaction may have at most {MAX_SAVEPOINTS} savepoints");
            return Err(
                SqlError::new(code::LIMIT_EXCEEDED, message).with_hint("RELEASE those that are not needed")
            );
        }
        self.savepoints.push((
            name.to_owned(),
            Checkpoint::new(scope, self.values_after_commit.clone()),
            scope.session.create_savepoint(),
        ));
        Ok(())
    }

    pub fn release_savepoint(&mut self, name: &str) -> SqlResult<()> {
        self.savepoints.truncate(self.find_savepoint(name)?);
        Ok(())
    }

    pub fn roll_back_to(&mut self, name: &str, scope: TransactionScope) -> SqlResult<()> {
        let index = self.find_savepoint(name)?;
        self.savepoints.truncate(index + 1);
        let (_, checkpoint, savepoint) = &self.savepoints[index];
        scope.session.roll_back_to(savepoint);
        self.mode = TransactionMode::Explicit;
        self.values_after_commit.clone_from(&checkpoint.values_after_commit);
        checkpoint.restore_state(scope)
    }

    fn find_savepoint(&self, name: &str) -> SqlResult<usize> {
        let index = self.savepoints.iter().rposition(|(savepoint_name, ..)| savepoint_name == name);
        index.ok_or_else(|| {
            SqlError::new(code::UNKNOWN_SAVEPOINT, format!("savepoint \"{name}\" does not exist"))
        })
    }
}
