//! The state of one connection.

use std::collections::HashMap;
use std::sync::Arc;

use cdfsql_engine::Session;
use datafusion::execution::memory_pool::MemoryReservation;

use super::portal::Portals;
use super::statement::PreparedStatement;
use super::transaction::{Transaction, TransactionMode, TransactionScope};
use crate::error::{SqlError, SqlResult, code};
use crate::postgres::catalog::PgCatalog;
use crate::postgres::endpoint::Endpoint;
use crate::postgres::settings::{REPORTED, Settings};
use crate::postgres::startup::Startup;
use crate::postgres::wire::MessageWriter;
use crate::service::{AuditRecord, Connection, ConnectionState, Login, Service};

const MAX_PREPARED_STATEMENTS: usize = 10_000;
/// An estimate of the size of a statement's tokens and AST, for each byte of its text.
const PARSED_BYTES_PER_TEXT_BYTE: usize = 32;
/// Smaller allocations are not reserved, so that small statements still run when the memory pool is full.
const MIN_RESERVED_BYTES: usize = 128 << 10;
/// With more prepared statements than this, a connection reserves small allocations too.
const MAX_UNRESERVED_STATEMENTS: usize = 256;

pub(crate) struct Backend<'a> {
    pub(super) service: &'a Service,
    pub(super) writer: &'a mut MessageWriter,
    pub(super) connection: Arc<Connection>,
    pub(super) login: Login,
    pub(super) session: Session,
    pub(super) settings: Arc<Settings>,
    /// The values of `REPORTED` last sent in ParameterStatus messages.
    pub(super) reported: [Option<String>; REPORTED.len()],
    pub(super) statements: HashMap<String, Arc<PreparedStatement>>,
    pub(super) portals: Portals,
    /// `None` between implicit transactions.
    pub(super) transaction: Option<Transaction>,
    /// After an error in the extended protocol, messages are ignored up to the next Sync.
    pub(super) awaits_sync: bool,
    /// The client is waiting for the buffered output.
    pub(super) flush_due: bool,
}

impl<'a> Backend<'a> {
    pub fn new(
        endpoint: &'a Endpoint,
        session: Session,
        connection: Arc<Connection>,
        login: Login,
        startup: Startup,
        writer: &'a mut MessageWriter,
    ) -> SqlResult<Self> {
        let catalog = resolve_catalog(&session, startup.database, &login.user)?;
        let settings = Arc::new(Settings::new(&session, catalog, startup.settings)?);
        let (oids, registry) = (endpoint.oids.clone(), endpoint.service.registry.clone());
        session.add_extension(Arc::new(PgCatalog::new(oids, settings.clone(), registry, connection.clone())));
        Ok(Self {
            service: &endpoint.service,
            writer,
            connection,
            login,
            session,
            settings,
            reported: Default::default(),
            statements: HashMap::new(),
            portals: Portals::default(),
            transaction: None,
            awaits_sync: false,
            flush_due: false,
        })
    }

    pub fn has_open_result(&self) -> bool {
        self.portals.has_open_result()
    }

    /// Returns the current transaction, which is started in `mode` if there is none.
    pub(super) fn enter_transaction(
        &mut self,
        mode: TransactionMode,
    ) -> (&mut Transaction, TransactionScope<'_>) {
        let scope =
            TransactionScope { session: &self.session, settings: &self.settings, portals: &mut self.portals };
        (self.transaction.get_or_insert_with(|| Transaction::new(mode, &scope)), scope)
    }

    pub(super) fn take_transaction(&mut self) -> Option<(Transaction, TransactionScope<'_>)> {
        let scope =
            TransactionScope { session: &self.session, settings: &self.settings, portals: &mut self.portals };
        Some((self.transaction.take()?, scope))
    }

    pub(super) fn get_transaction_mode(&self) -> TransactionMode {
        self.transaction.as_ref().map_or(TransactionMode::Implicit, |transaction| transaction.mode)
    }

    pub(super) fn is_in_explicit_transaction(&self) -> bool {
        self.transaction.as_ref().is_some_and(Transaction::is_explicit)
    }

    pub(super) fn check_transaction_state(&self, prepared: &PreparedStatement) -> SqlResult<()> {
        if self.get_transaction_mode() == TransactionMode::Failed
            && !prepared.is_allowed_in_failed_transaction()
        {
            let message = "current transaction is aborted, commands ignored until end of transaction block";
            return Err(SqlError::new(code::FAILED_TRANSACTION, message).with_hint("send ROLLBACK"));
        }
        Ok(())
    }

    pub(super) fn get_statement(&self, name: &str) -> SqlResult<Arc<PreparedStatement>> {
        self.statements.get(name).cloned().ok_or_else(|| {
            SqlError::new(code::UNKNOWN_STATEMENT, format!("prepared statement \"{name}\" does not exist"))
        })
    }

    pub(super) fn insert_statement(&mut self, name: String, prepared: PreparedStatement) -> SqlResult<()> {
        if !name.is_empty() && self.statements.contains_key(&name) {
            let message = format!("prepared statement \"{name}\" already exists");
            return Err(SqlError::new(code::DUPLICATE_STATEMENT, message));
        }
        if !name.is_empty() && self.statements.len() >= MAX_PREPARED_STATEMENTS {
            let message =
                format!("a connection may have at most {MAX_PREPARED_STATEMENTS} prepared statements");
            return Err(
                SqlError::new(code::LIMIT_EXCEEDED, message).with_hint("close those that are not needed")
            );
        }
        self.statements.insert(name, Arc::new(prepared));
        Ok(())
    }

    pub(super) fn reserve_statement_memory(&self, text_bytes: usize) -> SqlResult<Option<MemoryReservation>> {
        self.reserve_memory(text_bytes.saturating_mul(PARSED_BYTES_PER_TEXT_BYTE))
    }

    /// Counts `byte_count` against the server's memory limit until the result is dropped.
    pub(super) fn reserve_memory(&self, byte_count: usize) -> SqlResult<Option<MemoryReservation>> {
        let is_counted =
            byte_count >= MIN_RESERVED_BYTES || self.statements.len() > MAX_UNRESERVED_STATEMENTS;
        Ok(is_counted.then(|| self.service.engine.reserve_memory("connection", byte_count)).transpose()?)
    }

    pub(super) fn get_time_zone(&self) -> String {
        self.session.get_setting("timezone").unwrap_or_else(|| "UTC".to_owned())
    }

    /// Updates what the registry shows of this connection.
    pub(super) fn publish_state(&self, state: ConnectionState) {
        let get_setting = |name| self.settings.get_value(&self.session, name).unwrap_or_default();
        let (database, application) = (get_setting("catalog"), get_setting("application_name"));
        let mut activity = self.connection.activity.lock();
        (activity.database, activity.application, activity.state) = (database, application, state);
    }

    pub(super) fn begin_audit_record(&self, logged_text: Arc<str>) -> AuditRecord {
        self.publish_state(ConnectionState::Active);
        self.service.begin_statement(&self.connection, logged_text)
    }

    /// Logs a statement that failed before it could run.
    pub(super) fn log_rejected_statement(&self, logged_text: Arc<str>, error: SqlError) -> SqlError {
        self.begin_audit_record(logged_text).record_result::<()>(Err(error.clone())).ok();
        error
    }
}

/// Drivers default the database to the user name; that name selects the default catalog.
fn resolve_catalog(session: &Session, database: Option<String>, user: &str) -> SqlResult<Option<String>> {
    let Some(database) = database else { return Ok(None) };
    match session.set_setting("catalog", &database) {
        Ok(()) => Ok(Some(database)),
        Err(_) if database == user => Ok(None),
        Err(_) => {
            let error =
                SqlError::new(code::UNKNOWN_DATABASE, format!("database \"{database}\" does not exist"));
            let default = session.get_setting("catalog").unwrap_or_default();
            Err(error.with_hint(format!("each catalog is a database, and the default one is \"{default}\"")))
        }
    }
}
