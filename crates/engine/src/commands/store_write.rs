//! Writes to the store.

use std::sync::Arc;

use cdfsql_store::Transaction;

use crate::Result;
use crate::privilege_check::PrivilegeCheck;
use crate::statement_context::StatementContext;
use crate::statement_guard::check_active;

/// Commits `change`, or adds it to the session's transaction. There it can be applied more than once, each
/// time after the statement's privileges have been checked again.
pub(super) fn write_store<T>(
    context: &StatementContext,
    change: impl Fn(&mut Transaction, &PrivilegeCheck) -> Result<T> + Send + Sync + 'static,
) -> Result<()> {
    check_active()?;
    let check = PrivilegeCheck::new(context);
    context.session.apply_change(Arc::new(move |tx| {
        check.check_snapshot(tx)?;
        change(tx, &check).map(drop)
    }))
}
