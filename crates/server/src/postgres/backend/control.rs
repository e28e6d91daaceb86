//! The commands that change a connection's transaction, settings or namespaces.

use std::sync::Arc;

use cdfsql_engine::{ConnectionCommand, SettingCommand, TransactionModes};
use datafusion::arrow::array::{ArrayRef, RecordBatch, StringArray};

use super::state::Backend;
use super::transaction::{Transaction, TransactionMode, TransactionScope};
use crate::error::{SqlError, SqlResult, code};
use crate::postgres::settings::get_display_name;

impl Backend<'_> {
    /// Executes a command that has no query and returns no rows, and returns its command tag.
    pub(super) async fn execute_control_command(
        &mut self,
        command: &ConnectionCommand,
    ) -> SqlResult<&'static str> {
        match command {
            ConnectionCommand::Begin(modes) | ConnectionCommand::StartTransaction(modes) => {
                if self.is_in_explicit_transaction() {
                    self.send_warning(code::IN_TRANSACTION, "there is already a transaction in progress")?;
                }
                self.session.begin_transaction();
                self.enter_transaction(TransactionMode::Explicit).0.mode = TransactionMode::Explicit;
                self.apply_transaction_modes(modes, false)?;
            }
            ConnectionCommand::SetTransaction(modes) => {
                self.warn_outside_block("SET TRANSACTION")?;
                self.apply_transaction_modes(modes, false)?;
            }
            ConnectionCommand::SetTransactionDefaults(modes) => self.apply_transaction_modes(modes, true)?,
            ConnectionCommand::Commit => return self.end_transaction(true).await,
            ConnectionCommand::Rollback => return self.end_transaction(false).await,
            ConnectionCommand::Savepoint(name) => {
                let (transaction, scope) = self.require_explicit_transaction("SAVEPOINT")?;
                transaction.create_savepoint(name, &scope)?;
            }
            ConnectionCommand::Release(name) => {
                self.require_explicit_transaction("RELEASE SAVEPOINT")?.0.release_savepoint(name)?
            }
            ConnectionCommand::RollbackTo(name) => {
                let (transaction, scope) = self.require_explicit_transaction("ROLLBACK TO SAVEPOINT")?;
                transaction.roll_back_to(name, scope)?;
            }
            ConnectionCommand::Deallocate(Some(name)) => {
                self.get_statement(name)?;
                self.statements.remove(name);
            }
            ConnectionCommand::Deallocate(None) => self.statements.retain(|name, _| name.is_empty()),
            ConnectionCommand::Close(Some(name)) => drop(self.portals.take_portal(name)?),
            ConnectionCommand::Close(None) => self.portals.close_since(0),
            ConnectionCommand::DiscardAll if self.is_in_explicit_transaction() => {
                return Err(SqlError::new(
                    code::IN_TRANSACTION,
                    "DISCARD ALL cannot run inside a transaction block",
                ));
            }
            ConnectionCommand::DiscardAll => {
                self.portals.close_since(0);
                self.statements.retain(|name, _| name.is_empty());
                self.session.reset_state();
                self.reset_all_settings()?;
            }
            ConnectionCommand::DiscardTemporary => {
                let settings = self.settings.take_snapshot(&self.session);
                self.session.reset_state();
                self.settings.restore_snapshot(&self.session, &settings)?;
            }
            _ => {}
        }
        Ok(command.to_keywords())
    }

    /// Executes `SET` or `RESET`, and returns its command tag.
    pub(super) fn change_setting(&mut self, command: &SettingCommand) -> SqlResult<&'static str> {
        let (name, value, is_local) = match command {
            SettingCommand::Set { name, value, is_local } => (name, Some(value.as_str()), *is_local),
            SettingCommand::Reset { name: Some(name), is_set: true, is_local } => (name, None, *is_local),
            SettingCommand::Reset { name: Some(name), .. } => {
                return self.set_parameter(name, None, false).map(|()| "RESET");
            }
            _ => return self.reset_all_settings().map(|()| "RESET"),
        };
        if is_local {
            self.warn_outside_block("SET LOCAL")?;
        }
        self.set_parameter(name, value, is_local).map(|()| "SET")
    }

    pub(super) fn set_parameter(&mut self, name: &str, value: Option<&str>, is_local: bool) -> SqlResult<()> {
        let (transaction, scope) = self.enter_transaction(TransactionMode::Implicit);
        transaction.set_value(&scope, name, value, is_local)
    }

    /// Returns the result of `SHOW name`, or of `SHOW ALL`.
    pub(super) fn show_settings(&self, name: Option<&str>) -> SqlResult<RecordBatch> {
        let column = |values: Vec<String>| Arc::new(StringArray::from(values)) as ArrayRef;
        let columns = match name {
            Some(name) => {
                let name = if name == "transaction isolation level" { "transaction_isolation" } else { name };
                vec![(
                    get_display_name(name),
                    column(vec![self.settings.require_value(&self.session, name)?]),
                )]
            }
            None => {
                let (names, values) = self.settings.list_values(&self.session).into_iter().unzip();
                vec![("name", column(names)), ("setting", column(values))]
            }
        };
        Ok(RecordBatch::try_from_iter(columns)?)
    }

    fn reset_all_settings(&mut self) -> SqlResult<()> {
        self.enter_transaction(TransactionMode::Implicit).0.keep_current_values(|_| true);
        self.settings.reset_all(&self.session)
    }

    /// Applies `modes` to the current transaction, or to later ones if `is_default`.
    fn apply_transaction_modes(&mut self, modes: &TransactionModes, is_default: bool) -> SqlResult<()> {
        if modes.requests_snapshot {
            self.send_warning(code::WARNING, "CDF has no snapshots: each statement reads current data")?;
        }
        let Some(is_read_only) = modes.is_read_only else { return Ok(()) };
        let name = if is_default { "default_transaction_read_only" } else { "transaction_read_only" };
        self.set_parameter(name, Some(if is_read_only { "on" } else { "off" }), !is_default)
    }

    async fn end_transaction(&mut self, is_commit: bool) -> SqlResult<&'static str> {
        if !self.is_in_explicit_transaction() {
            self.send_warning(code::NO_TRANSACTION, "there is no transaction in progress")?;
        }
        let is_commit = is_commit && self.get_transaction_mode() != TransactionMode::Failed;
        match self.take_transaction() {
            Some((transaction, scope)) if is_commit => transaction.commit_changes(scope).await?,
            Some((transaction, scope)) => transaction.roll_back(scope)?,
            None => {}
        }
        Ok(if is_commit { "COMMIT" } else { "ROLLBACK" })
    }

    fn require_explicit_transaction(
        &mut self,
        command_name: &str,
    ) -> SqlResult<(&mut Transaction, TransactionScope<'_>)> {
        if !self.is_in_explicit_transaction() {
            return Err(build_outside_block_error(command_name));
        }
        Ok(self.enter_transaction(TransactionMode::Explicit))
    }

    fn warn_outside_block(&mut self, command_name: &str) -> SqlResult<()> {
        match self.get_transaction_mode() {
            TransactionMode::Implicit => self.writer.send_warning(&build_outside_block_error(command_name)),
            _ => Ok(()),
        }
    }

    fn send_warning(&mut self, code: &str, message: &str) -> SqlResult<()> {
        self.writer.send_warning(&SqlError::new(code, message))
    }
}

fn build_outside_block_error(command_name: &str) -> SqlError {
    SqlError::new(code::NO_TRANSACTION, format!("{command_name} can only be used in transaction blocks"))
}
