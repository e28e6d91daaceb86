//! The tools that run a statement.

use cdfsql_engine::{
    Parameters, ResultStream, Session, Statement, StatementResult, UNIT_KEY, format_type_name,
};
use datafusion::arrow::array::{AsArray, RecordBatch};
use futures::TryStreamExt;
use serde_json::{Value, json};

use super::response::{BoundedList, ResponseLimits, omit_empty_values};
use crate::error::{SqlError, SqlResult, code};
use crate::service::{AuditRecord, Registration, Service};

pub(super) struct QueryRunner {
    pub service: Service,
    pub session: Session,
    pub registration: Registration,
    pub limits: ResponseLimits,
}

impl QueryRunner {
    pub async fn run_query(&self, sql: &str) -> SqlResult<String> {
        // One more row than the limit shows whether the result is complete.
        let statement = self.parse_query(sql)?.with_limit(self.limits.max_row_count + 1);
        let mut audit = self.begin_statement(&statement);
        let result = self.read_rows(&statement, &audit).await;
        audit.record_result(result)
    }

    pub async fn explain_query(&self, sql: &str, analyze: bool) -> SqlResult<String> {
        let keyword = if analyze { "EXPLAIN ANALYZE" } else { "EXPLAIN" };
        let statement =
            self.session.parse_statement(&format!("{keyword} {}", self.parse_query(sql)?.text()))?;
        let mut audit = self.begin_statement(&statement);
        let result = self.read_plan(&statement, &audit).await;
        audit.record_result(result)
    }

    fn parse_query(&self, sql: &str) -> SqlResult<Statement> {
        let statement = self.session.parse_statement(sql)?;
        if statement.as_query().is_some() {
            return Ok(statement);
        }
        let error = SqlError::new(
            code::READ_ONLY_TRANSACTION,
            "only a single read-only query, such as SELECT or WITH, can run",
        )
        .with_hint("in place of SHOW, DESCRIBE and EXPLAIN, call list_tables, describe_table and explain");
        self.begin_statement(&statement).record_result(Err(error))
    }

    fn begin_statement(&self, statement: &Statement) -> AuditRecord {
        self.service.begin_statement(&self.registration.connection, AuditRecord::format_statement(statement))
    }

    async fn start_execution(&self, statement: &Statement, audit: &AuditRecord) -> SqlResult<ResultStream> {
        let StatementResult::Rows(rows) =
            self.session.execute_statement(statement, Parameters::new()).await?
        else {
            return Err(SqlError::internal_error("a query returned a command tag"));
        };
        audit.set_read_metrics(rows.metrics());
        Ok(rows)
    }

    async fn read_rows(&self, statement: &Statement, audit: &AuditRecord) -> SqlResult<String> {
        let mut rows = self.start_execution(statement, audit).await?;
        let mut list = BoundedList::new(self.limits);
        'batches: while let Some(batch) = rows.try_next().await? {
            for row_index in 0..batch.num_rows() {
                if !list.try_push(format_row(batch.slice(row_index, 1))?) {
                    break 'batches;
                }
            }
        }
        let schema = rows.schema();
        let columns = schema.fields().iter().map(|field| {
            let data_type = format_type_name(field.data_type(), self.session.dialect());
            let unit = field.metadata().get(UNIT_KEY).map(ToString::to_string);
            omit_empty_values(json!({"name": field.name(), "type": data_type, "unit": unit}))
        });
        let fields = json!({"columns": Value::from_iter(columns), "notices": take_notices(&rows)});
        let (text, row_count) =
            list.into_response(fields, "rows", "filter, aggregate, or select fewer columns")?;
        audit.add_sent_rows(row_count as u64);
        Ok(text)
    }

    async fn read_plan(&self, statement: &Statement, audit: &AuditRecord) -> SqlResult<String> {
        let mut rows = self.start_execution(statement, audit).await?;
        let batches: Vec<RecordBatch> = (&mut rows).try_collect().await?;
        let lines =
            batches.iter().filter_map(|batch| batch.columns().last()?.as_string_opt::<i32>()).flatten();
        let list = BoundedList::from_values(lines.map(Value::from), self.limits);
        Ok(list
            .into_response(json!({"notices": take_notices(&rows)}), "plan", "explain a part of the query")?
            .0)
    }
}

fn format_row(row: RecordBatch) -> SqlResult<String> {
    let mut line = Vec::new();
    cdfsql_format::write_json_lines(&row.schema(), &mut std::iter::once(Ok(row)), &mut line)?;
    Ok(String::from_utf8_lossy(line.trim_ascii_end()).into_owned())
}

fn take_notices(rows: &ResultStream) -> Value {
    let notices = rows.notices().take_notices().into_iter();
    notices.map(|notice| omit_empty_values(json!({"message": notice.message, "hint": notice.hint}))).collect()
}
