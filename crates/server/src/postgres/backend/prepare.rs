//! Bind and Describe. Neither reads data from CDF.

use cdfsql_engine::{ConnectionCommand, SettingCommand};
use datafusion::scalar::ScalarValue;
use pgwire::messages::data::ParameterDescription;
use pgwire::messages::extendedquery::{Bind, BindComplete};

use super::portal::{PendingDescription, PortalState};
use super::state::Backend;
use super::statement::{Command, PreparedStatement};
use super::transaction::TransactionMode;
use crate::error::{SqlError, SqlResult};
use crate::postgres::activity::build_query_list;
use crate::postgres::values::{Column, Formats, build_row_description, decode_parameter, to_result_columns};

impl Backend<'_> {
    pub(super) async fn handle_bind(&mut self, bind: Bind) -> SqlResult<()> {
        let name = bind.portal_name.unwrap_or_default();
        let prepared = self.get_statement(&bind.statement_name.unwrap_or_default())?;
        self.check_transaction_state(&prepared)?;
        self.portals.check_name_available(&name)?;
        let declared = &prepared.declared_types;
        let is_complete = declared.len() >= bind.parameters.len() && !declared.contains(&0);
        let types = match prepared.inferred_types.get() {
            Some(inferred) => inferred.clone(),
            None if is_complete => declared.clone(),
            None => self.infer_description(&prepared).await?.0,
        };
        if types.len() != bind.parameters.len() {
            let (actual_count, expected_count) = (bind.parameters.len(), types.len());
            return Err(SqlError::protocol_violation(format!(
                "Bind gave {actual_count} parameters, and the statement has {expected_count}"
            )));
        }
        let time_zone = self.get_time_zone();
        let formats = Formats::new(bind.parameter_format_codes)?.to_binary_flags(types.len())?;
        let parameters = (bind.parameters.iter().zip(formats).zip(types))
            .map(|((bytes, binary), oid)| decode_parameter(bytes.as_deref(), binary, oid, &time_zone))
            .collect::<SqlResult<_>>()
            .map_err(|error| self.log_rejected_statement(prepared.logged_text.clone(), error))?;
        self.enter_transaction(TransactionMode::Implicit);
        let mut portal =
            self.portals.create_portal(prepared, parameters, Formats::new(bind.result_column_format_codes)?);
        portal._memory = self.reserve_memory(portal.parameters.iter().map(ScalarValue::size).sum())?;
        self.portals.insert_portal(name, portal);
        self.writer.send_message(BindComplete::new())
    }

    pub(super) async fn describe_statement(&mut self, name: &str) -> SqlResult<()> {
        let prepared = self.get_statement(name)?;
        let (types, columns) = self.infer_description(&prepared).await?;
        self.writer.send_message(ParameterDescription::new(types))?;
        self.send_row_description(&prepared, columns.as_deref(), &Formats::default())
    }

    pub(super) async fn describe_portal(&mut self, name: String, executes_next: bool) -> SqlResult<()> {
        let mut portal = self.portals.take_portal(&name)?;
        match &portal.state {
            // Execute is about to plan the statement; planning it here too would double the latency.
            _ if executes_next => portal.pending_description = PendingDescription::ExtendedQuery,
            PortalState::Reading(cursor) => {
                self.writer.send_message(build_row_description(&cursor.columns, &portal.formats)?)?
            }
            _ => {
                let (_, columns) = self.infer_description(&portal.prepared).await?;
                self.send_row_description(&portal.prepared, columns.as_deref(), &portal.formats)?;
            }
        }
        self.portals.insert_portal(name, portal);
        Ok(())
    }

    /// Returns the parameters' types, and the columns if there are any.
    async fn infer_description(
        &self,
        prepared: &PreparedStatement,
    ) -> SqlResult<(Vec<u32>, Option<Vec<Column>>)> {
        self.check_transaction_state(prepared)?;
        let log_error = |error| self.log_rejected_statement(prepared.logged_text.clone(), error);
        let (types, engine_columns) = self.describe_in_engine(prepared).await.map_err(log_error)?;
        let columns = match &prepared.command {
            Command::Engine => engine_columns,
            Command::Setting(SettingCommand::Show { name }) => {
                Some(to_result_columns(self.show_settings(name.as_deref())?.schema_ref())?)
            }
            Command::Connection(ConnectionCommand::ShowQueries) => {
                Some(to_result_columns(build_query_list(&[])?.schema_ref())?)
            }
            Command::Connection(ConnectionCommand::Fetch { name, is_move: false, .. }) => {
                Some(self.portals.get_cursor_columns(name)?)
            }
            Command::Connection(ConnectionCommand::Execute { name }) => {
                self.describe_in_engine(&*self.get_statement(name)?).await.map_err(log_error)?.1
            }
            _ => None,
        };
        Ok((types, columns))
    }
}
