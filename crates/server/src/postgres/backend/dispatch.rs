//! Routes each message, and ends a response with ReadyForQuery or an error.

use std::sync::Arc;

use pgwire::messages::extendedquery::{CloseComplete, Execute, Parse, ParseComplete};
use pgwire::messages::response::{ReadyForQuery, TransactionStatus};
use pgwire::messages::startup::ParameterStatus;

use super::portal::PendingDescription;
use super::state::Backend;
use super::statement::{CheckedScript, PreparedStatement, run_parser};
use super::transaction::TransactionMode;
use crate::error::{SqlError, SqlResult, code};
use crate::postgres::settings::REPORTED;
use crate::postgres::values::Formats;
use crate::postgres::wire::{FrontendMessage, Target, replace_nul};
use crate::service::ConnectionState;

impl Backend<'_> {
    /// May be dropped at any await, provided that [`Self::report_error`] is called next.
    pub async fn handle_message(&mut self, message: FrontendMessage, executes_next: bool) -> SqlResult<()> {
        use FrontendMessage as Message;
        if matches!(message, Message::Query(_) | Message::Parse(_) | Message::Bind(_)) {
            self.service.authenticator.check_credential_unchanged(&self.login)?;
        }
        match message {
            Message::Sync => self.finish_implicit_transaction().await,
            Message::Invalid { error, .. } if error.is_fatal => Err(error),
            Message::Terminate | Message::Copy => Ok(()),
            _ if self.awaits_sync => Ok(()),
            Message::Invalid { error, .. } => Err(error),
            Message::Password(_) => {
                Err(SqlError::protocol_violation("the client is already logged in").into_fatal())
            }
            Message::Query(sql) => self.run_simple_query(sql.into()).await,
            Message::Parse(parse) => self.handle_parse(parse).await,
            Message::Bind(bind) => self.handle_bind(bind).await,
            Message::Describe(Target::Statement(name)) => self.describe_statement(&name).await,
            Message::Describe(Target::Portal(name)) => self.describe_portal(name, executes_next).await,
            Message::Execute(Execute { name, max_rows, .. }) => {
                let name = name.unwrap_or_default();
                let mut portal = self.portals.take_portal(&name)?;
                self.enter_transaction(TransactionMode::Implicit);
                self.session.begin_transaction();
                self.execute_portal(&mut portal, u64::try_from(max_rows).ok().filter(|rows| *rows > 0))
                    .await?;
                // COMMIT and ROLLBACK close their own portal too.
                if self.transaction.is_some() {
                    self.portals.insert_portal(name, portal);
                }
                Ok(())
            }
            Message::Close(target) => {
                match target {
                    Target::Statement(name) => drop(self.statements.remove(&name)),
                    Target::Portal(name) => self.portals.close_portal(&name),
                }
                self.writer.send_message(CloseComplete::new())
            }
            Message::Flush => {
                self.flush_due = true;
                Ok(())
            }
        }
    }

    pub fn report_error(&mut self, error: &SqlError, expects_ready: bool) -> SqlResult<()> {
        self.writer.send_error(error)?;
        self.settings.take_pending();
        (self.awaits_sync, self.flush_due) = (true, true);
        if self.is_in_explicit_transaction() {
            let (transaction, scope) = self.enter_transaction(TransactionMode::Failed);
            transaction.mark_failed(scope)?;
        } else if let Some((transaction, scope)) = self.take_transaction() {
            transaction.roll_back(scope)?;
        }
        if expects_ready { self.send_ready_for_query() } else { Ok(()) }
    }

    pub async fn flush_if_due(&mut self) -> SqlResult<()> {
        if std::mem::take(&mut self.flush_due) || self.writer.is_full() {
            self.writer.flush().await?;
        }
        Ok(())
    }

    async fn handle_parse(&mut self, Parse { name, query, type_oids, .. }: Parse) -> SqlResult<()> {
        let (name, text) = (name.unwrap_or_default(), Arc::<str>::from(query));
        if name.is_empty() {
            self.statements.remove("");
        }
        let memory = self.reserve_statement_memory(text.len())?;
        let CheckedScript::Single(statement) = self.parse_script(&text).await? else {
            let error = SqlError::new(
                code::SYNTAX_ERROR,
                "cannot insert multiple commands into a prepared statement",
            );
            return Err(self.log_rejected_statement(Arc::default(), error));
        };
        let prepared =
            run_parser(text.len(), move || PreparedStatement::new(statement, text, type_oids)).await;
        let prepared = prepared.map_err(|error| self.log_rejected_statement(Arc::default(), error))?;
        self.check_transaction_state(&prepared)?;
        self.insert_statement(name, PreparedStatement { _memory: memory, ..prepared })?;
        self.writer.send_message(ParseComplete::new())
    }

    async fn run_simple_query(&mut self, text: Arc<str>) -> SqlResult<()> {
        self.statements.remove("");
        self.portals.close_portal("");
        let _memory = self.reserve_statement_memory(text.len())?;
        match self.parse_script(&text).await? {
            CheckedScript::Single(statement) => {
                let prepared =
                    run_parser(text.len(), move || PreparedStatement::new(statement, text, Vec::new()));
                self.run_simple_statement(prepared.await, TransactionMode::Implicit).await?;
            }
            CheckedScript::Multiple(mut script) => loop {
                // Statements such as SET never wait, so a script of them could not be canceled.
                tokio::task::yield_now().await;
                let (text, dialect) = (text.clone(), self.session.dialect());
                let prepared;
                (script, prepared) = run_parser(text.len(), move || {
                    // RESET, ROLLBACK and DISCARD ALL can change the dialect too.
                    script.set_dialect(dialect);
                    let prepared = script.next().map(|statement| {
                        let statement = statement.map_err(|error| SqlError::from_engine(error, &text))?;
                        PreparedStatement::new(Some(statement), text, Vec::new())
                    });
                    Ok((script, prepared))
                })
                .await?;
                let Some(prepared) = prepared else { break };
                self.run_simple_statement(prepared, TransactionMode::ImplicitBlock).await?;
            },
        }
        self.finish_implicit_transaction().await
    }

    async fn run_simple_statement(
        &mut self,
        prepared: SqlResult<PreparedStatement>,
        mode: TransactionMode,
    ) -> SqlResult<()> {
        let prepared = prepared.map_err(|error| self.log_rejected_statement(Arc::default(), error))?;
        self.enter_transaction(mode);
        // A single statement commits by itself, before its CommandComplete.
        if mode == TransactionMode::ImplicitBlock {
            self.session.begin_transaction();
        }
        let mut portal = self.portals.create_portal(Arc::new(prepared), Vec::new(), Formats::default());
        portal.pending_description = PendingDescription::SimpleQuery;
        self.execute_portal(&mut portal, None).await
    }

    /// Text that does not parse is not logged, because a password in it cannot be located.
    async fn parse_script(&self, text: &Arc<str>) -> SqlResult<CheckedScript> {
        let (text, session, settings) = (text.clone(), self.session.clone(), self.settings.clone());
        let script =
            run_parser(text.len(), move || CheckedScript::parse_text(&text, &session, &settings)).await;
        script.map_err(|error| self.log_rejected_statement(Arc::default(), error))
    }

    async fn finish_implicit_transaction(&mut self) -> SqlResult<()> {
        if !self.is_in_explicit_transaction()
            && let Some((transaction, scope)) = self.take_transaction()
        {
            transaction.commit_changes(scope).await?;
        }
        self.send_ready_for_query()
    }

    fn send_ready_for_query(&mut self) -> SqlResult<()> {
        for (name, reported_value) in REPORTED.into_iter().zip(&mut self.reported) {
            let value = self.settings.get_value(&self.session, name);
            if value != *reported_value {
                let status =
                    ParameterStatus::new(name.to_owned(), replace_nul(value.as_deref().unwrap_or("")));
                self.writer.send_message(status)?;
                *reported_value = value;
            }
        }
        let (status, state) = match self.get_transaction_mode() {
            TransactionMode::Explicit => (TransactionStatus::Transaction, ConnectionState::IdleInTransaction),
            TransactionMode::Failed => (TransactionStatus::Error, ConnectionState::IdleInFailedTransaction),
            _ => (TransactionStatus::Idle, ConnectionState::Idle),
        };
        self.publish_state(state);
        (self.awaits_sync, self.flush_due) = (false, true);
        self.writer.send_message(ReadyForQuery::new(status))
    }
}
