//! The changes to the store that a session has made but not committed.
//!
//! A transaction holds no lock. Its statements read the committed state with its own changes applied, and
//! its commit applies the same changes in one write.

use std::sync::Arc;

use cdfsql_store::{Snapshot, Store, Transaction};

use crate::{Error, ErrorKind, Result};

/// A change with its privilege checks. It is applied again whenever the committed state has changed.
pub(crate) type StoreChange = Arc<dyn Fn(&mut Transaction) -> Result<()> + Send + Sync>;

#[derive(Default)]
pub(crate) struct PendingChanges {
    changes: Vec<StoreChange>,
    /// A committed revision, and the result of applying `changes` to it.
    preview: Option<(i64, Arc<Snapshot>)>,
}

impl PendingChanges {
    pub fn change_count(&self) -> usize {
        self.changes.len()
    }

    /// Returns `committed` with the changes applied.
    pub fn get_snapshot(&mut self, committed: Arc<Snapshot>) -> Result<Arc<Snapshot>> {
        match &self.preview {
            _ if self.changes.is_empty() => Ok(committed),
            Some((revision, preview)) if *revision == committed.revision() => Ok(preview.clone()),
            _ => {
                let preview = Arc::new(committed.preview_change(|tx| self.apply_changes(tx))?);
                self.preview = Some((committed.revision(), preview.clone()));
                Ok(preview)
            }
        }
    }

    /// Adds `change`, unless it fails.
    pub fn add_change(&mut self, committed: Arc<Snapshot>, change: StoreChange) -> Result<()> {
        let revision = committed.revision();
        let preview = self.get_snapshot(committed)?.preview_change(|tx| change(tx))?;
        self.preview = Some((revision, Arc::new(preview)));
        self.changes.push(change);
        Ok(())
    }

    pub fn truncate_changes(&mut self, change_count: usize) {
        self.changes.truncate(change_count);
        self.preview = None;
    }

    /// Blocks until the changes are durable.
    pub fn commit_changes(self, store: &Store) -> Result<()> {
        store.run_transaction(|tx| self.apply_changes(tx))
    }

    /// Each change has succeeded before, so another session is the cause of any error.
    fn apply_changes(&self, tx: &mut Transaction) -> Result<()> {
        self.changes.iter().try_for_each(|change| change(tx)).map_err(|error: Error| match error.kind() {
            ErrorKind::PermissionDenied => error,
            _ => (error
                .with_kind(ErrorKind::Conflict)
                .with_context("the transaction conflicts with another session's change"))
            .with_hint("roll back, and run the transaction again"),
        })
    }
}
