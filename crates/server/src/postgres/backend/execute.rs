//! Runs a portal's command and sends its rows.

use std::mem;
use std::sync::Arc;

use cdfsql_engine::{
    ConnectionCommand, CopyOptions, Parameters, ResultStream, SettingCommand, Statement, StatementResult,
};
use datafusion::arrow::compute::concat_batches;
use datafusion::scalar::ScalarValue;
use futures::TryStreamExt;
use pgwire::api::Type;
use pgwire::messages::data::NoData;
use pgwire::messages::extendedquery::PortalSuspended;
use pgwire::messages::response::{CommandComplete, EmptyQueryResponse};

use super::copy::CopyEncoder;
use super::cursor::{Cursor, RowOutput};
use super::plan_cost::{is_postgres_fdw, prepend_plan_cost};
use super::portal::{PendingDescription, Portal, PortalState, build_unknown_portal_error};
use super::state::Backend;
use super::statement::{Command, PreparedStatement};
use super::transaction::TransactionMode;
use crate::error::{SqlError, SqlResult, code};
use crate::postgres::activity::{build_query_list, list_visible_connections};
use crate::postgres::catalog::resolve_type_oid;
use crate::postgres::values::{
    Column, Formats, RowEncoder, build_row_description, decode_parameter, to_arrow_type, to_postgres_type,
    to_result_columns,
};
use crate::postgres::wire::iterate_values;
use crate::service::AuditRecord;

impl Backend<'_> {
    pub(super) async fn execute_portal(
        &mut self,
        portal: &mut Portal,
        max_rows: Option<u64>,
    ) -> SqlResult<()> {
        let prepared = portal.prepared.clone();
        self.check_transaction_state(&prepared)?;
        if matches!(portal.state, PortalState::Ready) {
            portal.state = self.start_portal(portal).await?;
        }
        self.send_pending_description(portal)?;

        let tag = match (&mut portal.state, &prepared.command) {
            (PortalState::Reading(cursor), Command::Connection(ConnectionCommand::Copy(options))) => {
                let tag = format!("COPY {}", self.send_copy_data(cursor, options).await?);
                portal.state = PortalState::Done { tag: tag.clone() };
                Some(tag)
            }
            (PortalState::Reading(cursor), command) => {
                let count = self.send_rows(cursor, max_rows, RowOutput::DataRows(&portal.formats)).await?;
                (!cursor.is_open()).then(|| match command {
                    Command::Setting(_) | Command::Connection(ConnectionCommand::ShowQueries) => {
                        "SHOW".to_owned()
                    }
                    _ => format!("SELECT {count}"),
                })
            }
            (PortalState::Fetching { cursor, remaining }, _) => {
                let limit = max_rows.into_iter().chain(*remaining).min();
                let count =
                    self.fetch_from_cursor(cursor, limit, RowOutput::DataRows(&portal.formats)).await?;
                *remaining = remaining.map(|remaining| remaining - count);
                (max_rows != Some(count)).then(|| format!("FETCH {count}"))
            }
            (PortalState::Done { tag }, _) => Some(tag.clone()),
            (PortalState::Ready, _) => return self.writer.send_message(EmptyQueryResponse::new()),
        };
        for (name, pending) in self.settings.take_pending() {
            self.set_parameter(&name, pending.value.as_deref(), pending.is_local)?;
        }
        match tag {
            Some(tag) => self.writer.send_message(CommandComplete::new(tag)),
            None => self.writer.send_message(PortalSuspended::new()),
        }
    }

    /// Sends RowDescription, or NoData if `columns` is `None`.
    pub(super) fn send_row_description(
        &mut self,
        prepared: &PreparedStatement,
        columns: Option<&[Column]>,
        formats: &Formats,
    ) -> SqlResult<()> {
        let Some(columns) = columns else { return self.writer.send_message(NoData::new()) };
        let columns = match prepared.command {
            // FETCH has the columns of the cursor that currently has this name.
            Command::Connection(ConnectionCommand::Fetch { .. }) => columns,
            _ => prepared.described_columns.get_or_init(|| columns.to_vec()),
        };
        self.writer.send_message(build_row_description(columns, formats)?)
    }

    /// Returns the types of the parameters of `prepared`, and the columns of its engine statement.
    pub(super) async fn describe_in_engine(
        &self,
        prepared: &PreparedStatement,
    ) -> SqlResult<(Vec<u32>, Option<Vec<Column>>)> {
        let (mut types, mut columns) = (prepared.declared_types.clone(), None);
        if let Some(statement) = &prepared.engine_statement
            && !matches!(prepared.command, Command::Connection(ConnectionCommand::Prepare { .. }))
        {
            let time_zone = self.get_time_zone();
            let declared: Vec<_> =
                types.iter().map(|oid| to_arrow_type(*oid, &time_zone)).collect::<SqlResult<_>>()?;
            let description = self.session.describe_statement(statement, &declared).await;
            let description = description.map_err(|error| prepared.to_sql_error(error))?;
            types.resize(types.len().max(description.parameters.len()), 0);
            for (oid, inferred) in types.iter_mut().zip(&description.parameters).filter(|(oid, _)| **oid == 0)
            {
                *oid = to_postgres_type(inferred).oid();
            }
            columns = description.columns.map(|schema| to_result_columns(&schema)).transpose()?;
        }
        types.iter_mut().filter(|oid| **oid == 0).for_each(|oid| *oid = Type::TEXT.oid());
        Ok((prepared.inferred_types.get_or_init(|| types).clone(), columns))
    }

    fn send_pending_description(&mut self, portal: &mut Portal) -> SqlResult<()> {
        let pending = mem::take(&mut portal.pending_description);
        let is_copy = matches!(portal.prepared.command, Command::Connection(ConnectionCommand::Copy(_)));
        let columns = match &portal.state {
            _ if pending == PendingDescription::NotRequested => return Ok(()),
            PortalState::Reading(cursor) if !is_copy => Some(cursor.columns.clone()),
            PortalState::Fetching { cursor, .. } => Some(self.portals.get_cursor_columns(cursor)?),
            _ if pending == PendingDescription::SimpleQuery => return Ok(()),
            _ => None,
        };
        self.send_row_description(&portal.prepared, columns.as_deref(), &portal.formats)
    }

    async fn send_rows(
        &mut self,
        cursor: &mut Cursor,
        limit: Option<u64>,
        output: RowOutput<'_>,
    ) -> SqlResult<u64> {
        // A limited read leaves the result open, with the pages that it has buffered. A connection's first
        // such result is exempt, so that one user's cursors cannot block everyone else's.
        if limit.is_some() && cursor.is_unread() && self.portals.has_open_result() {
            self.service.engine.check_read_buffer_capacity()?;
        }
        let zone = self.get_time_zone().parse()?;
        cursor.send_rows(limit, output, zone, self.writer).await
    }

    async fn send_copy_data(&mut self, cursor: &mut Cursor, options: &CopyOptions) -> SqlResult<u64> {
        let mut encoder = CopyEncoder::begin_copy(options, &cursor.columns, self.writer)?;
        let count = self.send_rows(cursor, None, RowOutput::CopyData(&mut encoder)).await?;
        encoder.finish_copy(self.writer).map(|()| count)
    }

    async fn fetch_from_cursor(
        &mut self,
        name: &str,
        limit: Option<u64>,
        output: RowOutput<'_>,
    ) -> SqlResult<u64> {
        let mut portal = self.portals.take_portal(name)?;
        let PortalState::Reading(cursor) = &mut portal.state else {
            return Err(build_unknown_portal_error(name));
        };
        let count = self.send_rows(cursor, limit, output).await?;
        self.portals.insert_portal(name.to_owned(), portal);
        Ok(count)
    }

    /// Returns the state after the portal's command has started. An empty command stays `Ready`.
    async fn start_portal(&mut self, portal: &Portal) -> SqlResult<PortalState> {
        let prepared = &portal.prepared;
        if matches!(prepared.command, Command::Empty) {
            return Ok(PortalState::Ready);
        }
        let mut audit = self.begin_audit_record(prepared.logged_text.clone());
        let build_done = |tag: &str| PortalState::Done { tag: tag.to_owned() };
        let command = match &prepared.command {
            Command::Connection(command) => command,
            Command::Setting(SettingCommand::Show { name }) => {
                let rows = audit.record_result(self.show_settings(name.as_deref()))?;
                return Cursor::from_batch(rows, audit).map(PortalState::Reading);
            }
            Command::Setting(command) => {
                return audit.record_result(self.change_setting(command)).map(build_done);
            }
            _ => return self.start_in_engine(prepared, portal.parameters.clone(), portal, audit).await,
        };
        match command {
            ConnectionCommand::Copy(_) => {
                self.start_in_engine(prepared, portal.parameters.clone(), portal, audit).await
            }
            ConnectionCommand::Declare { name, is_held } => {
                audit.record_result(self.check_cursor_allowed(name, *is_held))?;
                let mut cursor = self.portals.create_portal(prepared.clone(), Vec::new(), Formats::default());
                cursor.state =
                    self.start_in_engine(prepared, portal.parameters.clone(), portal, audit).await?;
                cursor.is_held = *is_held;
                self.portals.insert_portal(name.clone(), cursor);
                Ok(build_done(command.to_keywords()))
            }
            ConnectionCommand::Fetch { name, count, is_move: true } => {
                let moved = self.fetch_from_cursor(name, *count, RowOutput::Discard).await;
                Ok(PortalState::Done { tag: format!("MOVE {}", audit.record_result(moved)?) })
            }
            ConnectionCommand::Fetch { name, count, .. } => {
                audit.record_result(self.portals.get_cursor_columns(name))?;
                Ok(PortalState::Fetching { cursor: name.clone(), remaining: *count })
            }
            ConnectionCommand::Prepare { name, parameter_types } => {
                audit.record_result(self.prepare_named_query(name, parameter_types, prepared).await)?;
                Ok(build_done(command.to_keywords()))
            }
            ConnectionCommand::Execute { name } => {
                let (target, arguments) = audit.record_result(self.bind_arguments(name, portal).await)?;
                // The audit log shows what runs, and not only the name that it was prepared under.
                drop(audit);
                let audit = self.begin_audit_record(target.logged_text.clone());
                self.start_in_engine(&target, arguments, portal, audit).await
            }
            ConnectionCommand::ShowQueries => {
                let connections =
                    list_visible_connections(&self.service.registry, &self.connection, &self.session);
                Cursor::from_batch(build_query_list(&connections)?, audit).map(PortalState::Reading)
            }
            _ => audit.record_result(self.execute_control_command(command).await).map(build_done),
        }
    }

    fn check_cursor_allowed(&self, name: &str, is_held: bool) -> SqlResult<()> {
        if !is_held && self.get_transaction_mode() == TransactionMode::Implicit {
            let message = "DECLARE CURSOR without HOLD can only be used in a transaction block";
            return Err(SqlError::new(code::NO_TRANSACTION, message));
        }
        self.portals.check_name_available(name)
    }

    /// Runs the engine statement of `prepared`, with the column types that were described for `portal`.
    async fn start_in_engine(
        &mut self,
        prepared: &PreparedStatement,
        parameters: Vec<ScalarValue>,
        portal: &Portal,
        mut audit: AuditRecord,
    ) -> SqlResult<PortalState> {
        audit.resume_statement();
        let has_parameters = !parameters.is_empty();
        match audit.record_result(self.execute_in_engine(prepared, parameters).await)? {
            StatementResult::Done { tag } => Ok(PortalState::Done { tag }),
            StatementResult::Rows(rows) if self.needs_plan_cost(prepared) => {
                Cursor::from_batch(audit.record_result(prepend_plan_cost(rows).await)?, audit)
                    .map(PortalState::Reading)
            }
            StatementResult::Rows(rows) => {
                let columns =
                    audit.record_result(conform_to_description(&rows, &portal.prepared, has_parameters))?;
                Ok(PortalState::Reading(Cursor::new(columns, rows, audit)))
            }
        }
    }

    fn needs_plan_cost(&self, prepared: &PreparedStatement) -> bool {
        prepared.engine_statement.as_ref().is_some_and(Statement::is_explain)
            && is_postgres_fdw(&self.connection.activity.lock().application)
    }

    async fn execute_in_engine(
        &mut self,
        prepared: &PreparedStatement,
        parameters: Vec<ScalarValue>,
    ) -> SqlResult<StatementResult> {
        let statement = prepared.require_engine_statement()?;
        if statement.is_ddl() && self.settings.is_read_only() {
            let message = "cannot execute CREATE, ALTER, DROP, GRANT or REVOKE in a read-only transaction";
            return Err(SqlError::new(code::READ_ONLY_TRANSACTION, message));
        }
        let result = self.session.execute_statement(statement, Parameters::from_positional(parameters)).await;
        let result = result.map_err(|error| prepared.to_sql_error(error))?;
        if statement.is_use() {
            self.enter_transaction(TransactionMode::Implicit)
                .0
                .keep_current_values(|name| matches!(name, "catalog" | "schema"));
        }
        Ok(result)
    }

    async fn prepare_named_query(
        &mut self,
        name: &str,
        type_names: &[String],
        command: &PreparedStatement,
    ) -> SqlResult<()> {
        let types = type_names.iter().map(|name| resolve_type_oid(name)).collect::<SqlResult<_>>()?;
        let prepared =
            PreparedStatement::new(command.engine_statement.clone(), command.script_text.clone(), types)?;
        self.describe_in_engine(&prepared).await?;
        let memory = self.reserve_statement_memory(prepared.script_text.len())?;
        self.insert_statement(name.to_owned(), PreparedStatement { _memory: memory, ..prepared })
    }

    /// Returns the statement that `EXECUTE name` runs, and the arguments converted to its parameters' types.
    async fn bind_arguments(
        &mut self,
        name: &str,
        portal: &Portal,
    ) -> SqlResult<(Arc<PreparedStatement>, Vec<ScalarValue>)> {
        let target = self.get_statement(name)?;
        if !matches!(target.command, Command::Engine) {
            return Err(SqlError::new(
                code::NOT_SUPPORTED,
                format!("prepared statement \"{name}\" is not a query"),
            ));
        }
        let types = match target.inferred_types.get() {
            Some(types) => types.clone(),
            None => self.describe_in_engine(&target).await?.0,
        };
        let texts = self.evaluate_arguments(portal).await?;
        if texts.len() != types.len() {
            let message = format!(
                "prepared statement \"{name}\" has {} parameters, got {} arguments",
                types.len(),
                texts.len()
            );
            return Err(SqlError::new(code::SYNTAX_ERROR, message));
        }
        let time_zone = self.get_time_zone();
        let arguments = texts
            .iter()
            .zip(types)
            .map(|(text, oid)| decode_parameter(text.as_deref(), false, oid, &time_zone));
        Ok((target, arguments.collect::<SqlResult<_>>()?))
    }

    /// Returns the arguments of an `EXECUTE` in the text format, in which a client could have bound them.
    async fn evaluate_arguments(&mut self, portal: &Portal) -> SqlResult<Vec<Option<Vec<u8>>>> {
        if portal.prepared.engine_statement.is_none() {
            return Ok(Vec::new());
        }
        let StatementResult::Rows(rows) =
            self.execute_in_engine(&portal.prepared, portal.parameters.clone()).await?
        else {
            return Ok(Vec::new());
        };
        let schema = rows.schema();
        let batch = concat_batches(&schema, &rows.try_collect::<Vec<_>>().await?)?;
        if batch.num_rows() != 1 {
            return Err(SqlError::new(
                code::NOT_SUPPORTED,
                "each argument of EXECUTE must be a single value",
            ));
        }
        let columns = to_result_columns(&schema)?;
        let mut data_row = bytes::BytesMut::new();
        RowEncoder::new(&batch, &columns, &vec![false; columns.len()], self.get_time_zone().parse()?)?
            .encode_row(0, &mut data_row)?;
        Ok(iterate_values(&data_row).map(|value| value.map(<[u8]>::to_vec)).collect())
    }
}

/// Returns the columns of `rows` with the types that the client was sent, or an error if they are incompatible.
fn conform_to_description(
    rows: &ResultStream,
    prepared: &PreparedStatement,
    has_parameters: bool,
) -> SqlResult<Vec<Column>> {
    let columns = to_result_columns(&rows.schema())?;
    let Some(described) = prepared.described_columns.get() else { return Ok(columns) };
    // A type can depend on a parameter's value; the values are then cast to the described type.
    let is_compatible = |(current, original): (&Column, &Column)| {
        current.name == original.name && (current.postgres_type == original.postgres_type || has_parameters)
    };
    if columns.len() != described.len() || !columns.iter().zip(described).all(is_compatible) {
        let error = SqlError::new(code::NOT_SUPPORTED, "cached plan must not change result type");
        return Err(error.with_hint("prepare the statement again"));
    }
    let select_column = |(current, original): (Column, &Column)| {
        if current.postgres_type == original.postgres_type { current } else { original.clone() }
    };
    Ok(columns.into_iter().zip(described).map(select_column).collect())
}
