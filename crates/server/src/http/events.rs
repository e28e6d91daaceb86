//! The event stream of `/query`. A frame is a kind byte, a little-endian 32-bit length, and the payload.

use bytes::{BufMut, Bytes};
use cdfsql_engine::{ExplainedPlan, ReadMetricsSnapshot};
use serde::Serialize;
use tokio::sync::mpsc;

use super::error::ApiError;

pub(super) const EVENT_STREAM_TYPE: &str = "application/vnd.cdfsql.events";

pub(super) type FrameSender = mpsc::Sender<Frame>;

pub(super) enum Frame {
    /// Kind 0: JSON.
    Event(Event),
    /// Kind 1: an Arrow IPC stream with one batch, or the next bytes of a file.
    Data(Bytes),
}

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub(super) enum Event {
    Statement {
        sql: String,
    },
    /// Precedes the data of a statement that returns rows.
    Columns {
        columns: Vec<Column>,
    },
    Plan(ExplainedPlan),
    Progress {
        request_count: u64,
        fetched_row_count: u64,
        fetched_byte_count: u64,
        retry_count: u64,
    },
    Notice {
        message: String,
        hint: Option<String>,
    },
    /// The statement succeeded. `tag` is set if it returns no rows.
    End {
        tag: Option<String>,
        is_truncated: bool,
    },
    /// The last event of a failed request.
    Error(ApiError),
    /// The last event of a successful request.
    Done,
}

#[derive(Serialize)]
pub(super) struct Column {
    pub name: String,
    pub sql_type: String,
    pub description: Option<String>,
    pub unit: Option<String>,
}

impl From<ReadMetricsSnapshot> for Event {
    fn from(usage: ReadMetricsSnapshot) -> Self {
        Self::Progress {
            request_count: usage.requests,
            fetched_row_count: usage.rows,
            fetched_byte_count: usage.bytes,
            retry_count: usage.retries,
        }
    }
}

impl Frame {
    pub fn encode_frame(self) -> std::io::Result<Vec<u8>> {
        let (kind, payload) = match self {
            Self::Event(event) => (0, serde_json::to_vec(&event)?.into()),
            Self::Data(bytes) => (1, bytes),
        };
        let mut encoded = vec![kind];
        encoded.put_u32_le(payload.len().try_into().map_err(std::io::Error::other)?);
        encoded.extend_from_slice(&payload);
        Ok(encoded)
    }
}

/// A closed channel is ignored, because dropping the response also aborts the sending task.
pub(super) async fn send_event(frames: &FrameSender, event: Event) {
    let _ = frames.send(Frame::Event(event)).await;
}
