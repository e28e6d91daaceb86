//! Streams a result as a file.

use std::io::{self, BufWriter, Write};

use bytes::Bytes;
use cdfsql_format::{self as format, Batches};
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::{Schema, SchemaRef};
use futures::{Stream, TryStreamExt};
use serde::Deserialize;
use tokio::sync::mpsc;

use super::events::{Frame, FrameSender};
use crate::error::{SqlError, SqlResult, code};

const FRAME_BYTES: usize = 64 << 10;

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum FileFormat {
    Arrow,
    ArrowStream,
    Csv,
    Json,
    Jsonl,
    Parquet,
    Xlsx,
}

impl FileFormat {
    pub fn get_content_type(self) -> &'static str {
        match self {
            Self::Arrow => "application/vnd.apache.arrow.file",
            Self::ArrowStream => "application/vnd.apache.arrow.stream",
            Self::Csv => "text/csv; charset=utf-8",
            Self::Json => "application/json",
            Self::Jsonl => "application/jsonl",
            Self::Parquet => "application/vnd.apache.parquet",
            Self::Xlsx => "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet",
        }
    }

    /// Encodes `batches` on a blocking thread, and sends the bytes as data frames.
    pub async fn send_file(
        self,
        schema: SchemaRef,
        batches: impl Stream<Item = SqlResult<RecordBatch>>,
        frames: FrameSender,
    ) -> SqlResult<()> {
        // `None` marks the end of the result. Dropping the sender without it aborts the writer.
        let (sender, mut receiver) = mpsc::channel::<Option<RecordBatch>>(1);
        let mut writer = tokio::task::spawn_blocking(move || {
            let receive_batch = || match receiver.blocking_recv() {
                Some(batch) => batch.map(Ok),
                None => Some(Err(io::Error::from(io::ErrorKind::Interrupted).into())),
            };
            let mut output = BufWriter::with_capacity(FRAME_BYTES, FrameWriter(frames));
            self.write_file(&schema, &mut std::iter::from_fn(receive_batch).fuse(), &mut output)?;
            Ok::<_, format::Error>(output.flush()?)
        });
        let forward_batches = async {
            let mut batches = std::pin::pin!(batches);
            while let Some(batch) = batches.try_next().await? {
                let _ = sender.send(Some(batch)).await;
            }
            let _ = sender.send(None).await;
            std::future::pending::<SqlResult<()>>().await
        };
        tokio::select! {
            written = &mut writer => written.map_err(SqlError::internal_error)?.map_err(convert_error),
            error = forward_batches => error,
        }
    }

    fn write_file(
        self,
        schema: &Schema,
        batches: Batches,
        output: &mut (dyn Write + Send),
    ) -> format::Result<()> {
        match self {
            Self::Arrow => format::write_arrow_file(schema, batches, output),
            Self::ArrowStream => format::write_arrow_stream(schema, batches, output),
            Self::Csv => format::write_escaped_csv(schema, batches, output).map(drop),
            Self::Json => format::write_json_array(schema, batches, output),
            Self::Jsonl => format::write_json_lines(schema, batches, output),
            Self::Parquet => format::write_parquet(schema, batches, output),
            Self::Xlsx => format::write_xlsx(schema, batches, output),
        }
    }
}

fn convert_error(error: format::Error) -> SqlError {
    match error.get_hint() {
        Some(hint) => SqlError::new(code::LIMIT_EXCEEDED, error.to_string()).with_hint(hint),
        None => error.into(),
    }
}

struct FrameWriter(FrameSender);

impl Write for FrameWriter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let sent = self.0.blocking_send(Frame::Data(Bytes::copy_from_slice(bytes)));
        sent.map(|()| bytes.len()).map_err(|_| io::ErrorKind::BrokenPipe.into())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
