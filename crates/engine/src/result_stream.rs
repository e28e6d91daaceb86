//! A statement's result.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions, StringArray};
use arrow::datatypes::SchemaRef;
use cdfsql_cdf::ReadMetrics;
use cdfsql_planner::NoticeSink;
use cdfsql_planner::explain::ExplainedPlan;
use datafusion::execution::SendableRecordBatchStream;
use futures::stream::BoxStream;
use futures::{Stream, StreamExt};

use crate::Result;
use crate::column_metadata::ResultColumns;
use crate::privilege_check::{AccessMonitor, run_until_revoked};
use crate::statement_context::StatementContext;
use crate::statement_guard::StatementGuard;

/// A lazy stream of record batches. Dropping it cancels the requests to CDF.
pub struct ResultStream {
    schema: SchemaRef,
    metrics: ReadMetrics,
    notices: NoticeSink,
    access: Option<Arc<AccessMonitor>>,
    plan: Option<ExplainedPlan>,
    batches: BoxStream<'static, Result<RecordBatch>>,
}

impl ResultStream {
    /// Returns the result's schema. Column names may repeat.
    pub fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    /// Returns the counters of the statement's CDF requests so far.
    pub fn metrics(&self) -> ReadMetrics {
        self.metrics.clone()
    }

    /// Returns the statement's notices. More can arrive until the stream ends.
    pub fn notices(&self) -> NoticeSink {
        self.notices.clone()
    }

    /// Returns the plan whose text the rows are, if the statement is `EXPLAIN`.
    pub fn plan(&self) -> Option<&ExplainedPlan> {
        self.plan.as_ref()
    }

    /// Fails if the user was dropped, or has lost a privilege that the query needs. Polling checks this too;
    /// call it before returning rows that were buffered earlier. It reads the store.
    pub fn check_access(&self) -> Result<()> {
        self.access.as_ref().map_or(Ok(()), |access| access.check_access())
    }

    pub(crate) fn from_execution(
        context: &StatementContext,
        mut source: SendableRecordBatchStream,
        columns: ResultColumns,
        metrics: ReadMetrics,
    ) -> Self {
        let schema = columns.build_schema(&source.schema());
        let access = AccessMonitor::from_context(context);
        let (batch_schema, guard, monitor) = (schema.clone(), context.guard.clone(), access.clone());
        let batches = async_stream::try_stream! {
            loop {
                let batch;
                (batch, source) = read_batch(&guard, monitor.clone(), source).await?;
                let Some(batch) = batch else { break };
                let options = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
                yield RecordBatch::try_new_with_options(batch_schema.clone(), batch.columns().to_vec(), &options)?;
            }
        };
        Self {
            schema,
            metrics,
            notices: context.notices.clone(),
            access,
            plan: None,
            batches: batches.boxed(),
        }
    }

    /// Builds an in-memory result of string columns, as for `SHOW` and `DESCRIBE`.
    pub(crate) fn from_string_rows<const N: usize>(
        names: [&str; N],
        rows: impl IntoIterator<Item = [Option<String>; N]>,
    ) -> Result<Self> {
        let rows: Vec<_> = rows.into_iter().collect();
        let column = |index: usize| -> ArrayRef {
            Arc::new(rows.iter().map(|row| row[index].as_deref()).collect::<StringArray>())
        };
        let columns = names.iter().enumerate().map(|(index, name)| (name, column(index), true));
        Self::from_columns(columns)
    }

    /// Builds an in-memory result from the name, the values and the nullability of each column.
    pub(crate) fn from_columns(
        columns: impl IntoIterator<Item = (impl AsRef<str>, ArrayRef, bool)>,
    ) -> Result<Self> {
        let batch = RecordBatch::try_from_iter_with_nullable(columns)?;
        let schema = batch.schema();
        Ok(Self {
            schema,
            metrics: ReadMetrics::default(),
            notices: NoticeSink::default(),
            access: None,
            plan: None,
            batches: futures::stream::iter([Ok(batch)]).boxed(),
        })
    }

    pub(crate) fn with_notices(self, notices: NoticeSink) -> Self {
        Self { notices, ..self }
    }

    pub(crate) fn with_plan(self, plan: ExplainedPlan) -> Self {
        Self { plan: Some(plan), ..self }
    }

    pub(crate) fn with_metrics(self, metrics: ReadMetrics) -> Self {
        Self { metrics, ..self }
    }
}

impl Stream for ResultStream {
    type Item = Result<RecordBatch>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        self.batches.poll_next_unpin(context)
    }
}

impl std::fmt::Debug for ResultStream {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("ResultStream").field("schema", &self.schema).finish_non_exhaustive()
    }
}

/// Returns the next batch and the rest of `source`.
async fn read_batch(
    guard: &StatementGuard,
    monitor: Option<Arc<AccessMonitor>>,
    mut source: SendableRecordBatchStream,
) -> Result<(Option<RecordBatch>, SendableRecordBatchStream)> {
    let initial_check = monitor.clone();
    let read = guard.run_guarded(async move {
        initial_check.map_or(Ok(()), |monitor| monitor.check_access())?;
        Ok((source.next().await.transpose()?, source))
    });
    run_until_revoked(monitor, read).await
}
