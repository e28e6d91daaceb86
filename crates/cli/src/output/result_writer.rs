//! Writes results to one destination, on another thread and concurrently with reading them.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use futures::{Stream, TryStreamExt};
use tokio::sync::{Mutex, mpsc};
use tokio::task::spawn_blocking;

use super::destination::Destination;
use super::format::{Encoder, Format};
use crate::error::{CliError, Result};
use crate::terminal::{format_count, print_message};

/// Number of batches queued for the writer before backpressure applies to the query.
const MAX_QUEUED_BATCHES: usize = 2;
/// Text formats write this many rows at a time, which bounds their buffers and how long a cancel takes.
const ROWS_PER_TEXT_WRITE: usize = 1024;

/// How many rows of a result were written, and how many were read but exceeded the row limit.
#[derive(Clone, Copy, Default)]
pub struct RowCounts {
    pub written: u64,
    pub omitted: u64,
}

pub struct ResultWriter {
    pub format: Format,
    destination: Destination,
    result_count: usize,
    /// Whether a result has failed or was cancelled while it was written.
    is_incomplete: bool,
    /// Locked by the thread that writes a result.
    encoder: Arc<Mutex<Encoder>>,
}

impl ResultWriter {
    /// `escapes_formulas` applies only to CSV in a regular file.
    pub fn new(format: Format, destination: Destination, escapes_formulas: bool) -> Result<Self> {
        if format.is_binary() && destination.is_terminal() {
            return Err(CliError::from_usage_error("this format cannot be shown on a terminal")
                .with_hint("name a file with --output"));
        }
        let encoder = Arc::new(Mutex::new(Encoder::new(escapes_formulas)));
        Ok(Self { format, destination, result_count: 0, is_incomplete: false, encoder })
    }

    pub fn is_incomplete(&self) -> bool {
        self.is_incomplete
    }

    /// Writes `batches` until they end or exceed `row_limit`. The batches after that remain unread.
    pub async fn write_result(
        &mut self,
        schema: SchemaRef,
        batches: &mut (impl Stream<Item = Result<RecordBatch>> + Unpin),
        row_limit: Option<u64>,
        clear_progress: impl Fn() + Send + 'static,
    ) -> Result<RowCounts> {
        let format = self.format;
        if matches!(format, Format::Parquet | Format::Arrow) && self.result_count > 0 {
            return Err(CliError::from_usage_error(
                "this format holds one result, and the statements give several",
            )
            .with_hint("run each query by itself, or write .xlsx, which has a sheet for each result"));
        }
        self.result_count += 1;
        self.is_incomplete = true;
        let mut sink = self.destination.create_sink(clear_progress)?;
        // `None` marks the end of the result. Dropping the sender without it aborts the writer.
        let (sender, mut receiver) = mpsc::channel(MAX_QUEUED_BATCHES);
        let mut encoder = self.encoder.clone().lock_owned().await;
        let mut writer = spawn_blocking(move || {
            let next = || match receiver.blocking_recv() {
                Some(batch) if !receiver.is_closed() => Option::map(batch, Ok),
                _ => Some(Err(CliError::from_interrupt())),
            };
            encoder.write_result(format, &schema, &mut std::iter::from_fn(next).fuse(), &mut sink)
        });
        let mut counts = RowCounts::default();
        let send_batches = async {
            while counts.omitted == 0
                && let Some(batch) = batches.try_next().await?
            {
                let remaining_count = row_limit.map_or(u64::MAX, |limit| limit - counts.written);
                let row_count = (batch.num_rows() as u64).min(remaining_count) as usize;
                counts.written += row_count as u64;
                counts.omitted = (batch.num_rows() - row_count) as u64;
                let step = if format.is_binary() { usize::MAX } else { ROWS_PER_TEXT_WRITE };
                for start in (0..row_count).step_by(step) {
                    let _ = sender.send(Some(batch.slice(start, step.min(row_count - start)))).await;
                }
            }
            let _ = sender.send(None).await;
            std::future::pending().await
        };
        // The writer finishes first unless the statement fails.
        let result = tokio::select! {
            biased;
            written = &mut writer => written?,
            error = send_batches => error,
        };
        drop(sender);
        self.wait_until_idle().await;
        self.is_incomplete = result.is_err();
        result.map(|()| counts)
    }

    /// Waits until the thread that wrote an abandoned result has stopped.
    pub async fn wait_until_idle(&self) {
        drop(self.encoder.lock().await);
    }

    /// Completes the output, and replaces the output file if there is one and there was a result to put in it.
    pub async fn finish_output(self) -> Result<()> {
        if let Destination::File { path, .. } = &self.destination
            && self.result_count == 0
        {
            print_message(format_args!("no statement returned rows, so {} was not written", path.display()));
            return Ok(());
        }
        let (mut encoder, mut sink) = (self.encoder.lock_owned().await, self.destination.create_sink(|| {})?);
        let escaped_count = encoder.escaped_count();
        spawn_blocking(move || encoder.write_workbook(&mut sink)).await??;
        self.destination.commit_output()?;
        if escaped_count > 0 {
            print_message(format_args!(
                "notice: prefixed ' to {} that a spreadsheet would evaluate as a formula\n\
                 hint: --no-escape-formulas writes exact values, and .xlsx needs no prefix",
                format_count(escaped_count, "string")
            ));
        }
        Ok(())
    }
}
