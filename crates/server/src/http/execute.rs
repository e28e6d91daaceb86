//! Runs the statements of one request, and sends their events and rows as frames.

use std::sync::Arc;
use std::time::Duration;

use cdfsql_engine::{
    DESCRIPTION_KEY, Parameters, ResultStream, Session, Statement, StatementResult, UNIT_KEY,
    format_type_name,
};
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::FieldRef;
use datafusion::arrow::ipc::writer::StreamWriter;
use futures::{Stream, TryStreamExt};

use super::error::ApiError;
use super::events::{Column, Event, Frame, FrameSender, send_event};
use super::file_format::FileFormat;
use crate::error::{SqlError, SqlResult, code};
use crate::service::{AuditRecord, Registration, Service};

const PROGRESS_PERIOD: Duration = Duration::from_millis(200);

#[derive(Clone, Copy)]
pub(super) enum Output {
    /// One Arrow IPC stream for each batch. A result is truncated at either limit.
    Batches {
        max_rows: usize,
        max_bytes: usize,
    },
    File(FileFormat),
}

pub(super) struct Execution {
    pub service: Arc<Service>,
    pub registration: Registration,
    pub session: Session,
    pub sql: String,
    pub parameters: Parameters,
    pub output: Output,
    pub frames: FrameSender,
}

impl Execution {
    /// Runs the script up to its first error. The last event is `Done` or `Error`.
    pub async fn run_request(self) {
        let result = tokio::select! {
            result = self.run_script() => result,
            () = self.registration.connection.cancel_requested.notified() => {
                Err(SqlError::new(code::QUERY_CANCELED, "the statement was canceled"))
            }
            () = self.service.stopped.cancelled() => Err(SqlError::new(code::SHUTDOWN, "cdfsql has stopped")),
        };
        let event = result.err().map_or(Event::Done, |error| Event::Error(self.locate_error(error)));
        send_event(&self.frames, event).await;
    }

    fn locate_error(&self, error: SqlError) -> ApiError {
        let offset = error.position.map(|character_number| {
            self.sql.chars().take(character_number.saturating_sub(1)).map(char::len_utf16).sum()
        });
        let mut error = ApiError::from(error);
        error.offset = offset;
        error
    }

    fn convert_error(&self, error: cdfsql_engine::Error) -> SqlError {
        SqlError::from_engine(error, &self.sql)
    }

    async fn run_script(&self) -> SqlResult<()> {
        if let Output::File(_) = self.output {
            let statement = self.session.parse_statement(&self.sql);
            return self.run_audited(&statement.map_err(|error| self.convert_error(error))?).await;
        }
        for statement in self.session.parse_script(&self.sql)? {
            self.run_audited(&statement.map_err(|error| self.convert_error(error))?).await?;
        }
        Ok(())
    }

    async fn run_audited(&self, statement: &Statement) -> SqlResult<()> {
        let text = AuditRecord::format_statement(statement);
        let mut record = self.service.begin_statement(&self.registration.connection, text);
        send_event(&self.frames, Event::Statement { sql: statement.text().to_owned() }).await;
        let result = match self.session.execute_statement(statement, self.parameters.clone()).await {
            Ok(StatementResult::Done { tag }) => Ok(Event::End { tag: Some(tag), is_truncated: false }),
            Ok(StatementResult::Rows(rows)) => self
                .send_result(rows, &record)
                .await
                .map(|is_truncated| Event::End { tag: None, is_truncated }),
            Err(error) => Err(self.convert_error(error)),
        };
        let end = record.record_result(result)?;
        drop(record);
        send_event(&self.frames, end).await;
        Ok(())
    }

    /// Returns whether the result was truncated.
    async fn send_result(&self, rows: ResultStream, record: &AuditRecord) -> SqlResult<bool> {
        let (schema, metrics, notices) = (rows.schema(), rows.metrics(), rows.notices());
        record.set_read_metrics(metrics.clone());
        let columns = schema.fields().iter().map(|field| self.describe_column(field)).collect();
        send_event(&self.frames, Event::Columns { columns }).await;
        if let Some(plan) = rows.plan().cloned() {
            send_event(&self.frames, Event::Plan(plan)).await;
        }
        let batches = rows
            .map_err(|error| self.convert_error(error))
            .inspect_ok(|batch| record.add_sent_rows(batch.num_rows() as u64));
        let send_rows = async {
            match self.output {
                Output::Batches { max_rows, max_bytes } => {
                    self.send_batches(batches, max_rows, max_bytes).await
                }
                Output::File(format) => {
                    format.send_file(schema, batches, self.frames.clone()).await.map(|()| false)
                }
            }
        };
        let mut send_rows = std::pin::pin!(send_rows);
        let result = loop {
            match tokio::time::timeout(PROGRESS_PERIOD, &mut send_rows).await {
                Ok(result) => break result,
                // Waiting for capacity here would deadlock with the suspended `send_rows`, which is queued first.
                Err(_) => drop(self.frames.try_send(Frame::Event(metrics.take_snapshot().into()))),
            }
        };
        send_event(&self.frames, metrics.take_snapshot().into()).await;
        for notice in notices.take_notices() {
            send_event(&self.frames, Event::Notice { message: notice.message, hint: notice.hint }).await;
        }
        result
    }

    fn describe_column(&self, field: &FieldRef) -> Column {
        Column {
            name: field.name().clone(),
            sql_type: format_type_name(field.data_type(), self.session.dialect()),
            description: field.metadata().get(DESCRIPTION_KEY).cloned(),
            unit: field.metadata().get(UNIT_KEY).cloned(),
        }
    }

    /// Returns whether rows were omitted.
    async fn send_batches(
        &self,
        batches: impl Stream<Item = SqlResult<RecordBatch>>,
        mut remaining_rows: usize,
        mut remaining_bytes: usize,
    ) -> SqlResult<bool> {
        let mut batches = std::pin::pin!(batches);
        while let Some(batch) = batches.try_next().await? {
            let row_count = if remaining_bytes == 0 { 0 } else { batch.num_rows().min(remaining_rows) };
            if row_count > 0 {
                let mut writer = StreamWriter::try_new(Vec::new(), batch.schema_ref())?;
                writer.write(&batch.slice(0, row_count))?;
                let bytes = writer.into_inner()?;
                remaining_rows -= row_count;
                remaining_bytes = remaining_bytes.saturating_sub(bytes.len());
                let _ = self.frames.send(Frame::Data(bytes.into())).await;
            }
            if row_count < batch.num_rows() {
                return Ok(true);
            }
        }
        Ok(false)
    }
}
