//! Buffers outgoing messages and writes them in large chunks.

use std::io;
use std::time::Duration;

use bytes::{Buf, BytesMut};
use pgwire::messages::Message;
use pgwire::messages::response::{ErrorResponse, NoticeResponse};
use tokio::io::{AsyncWriteExt, WriteHalf};
use tokio::time::timeout;

use super::Socket;
use crate::error::{SqlError, SqlResult};

const FLUSH_BYTES: usize = 128 << 10;
/// libpq treats a longer notice as a broken connection, and errors can quote a huge input.
const MAX_FIELD_BYTES: usize = 8_000;
/// The timeout for sending the final error and closing the socket.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(1);

pub(crate) struct MessageWriter {
    writer: WriteHalf<Box<dyn Socket>>,
    buffer: BytesMut,
    stall_timeout: Duration,
}

impl MessageWriter {
    pub(super) fn new(writer: WriteHalf<Box<dyn Socket>>, stall_timeout: Duration) -> Self {
        Self { writer, buffer: BytesMut::new(), stall_timeout }
    }

    pub fn send_message(&mut self, message: impl Message) -> SqlResult<()> {
        message.encode(&mut self.buffer).map_err(|error| SqlError::internal_error(error).into_fatal())
    }

    pub fn send_error(&mut self, error: &SqlError) -> SqlResult<()> {
        self.send_message(ErrorResponse::new(build_error_fields(
            if error.is_fatal { "FATAL" } else { "ERROR" },
            error,
        )))
    }

    pub fn send_warning(&mut self, warning: &SqlError) -> SqlResult<()> {
        self.send_message(NoticeResponse::new(build_error_fields("WARNING", warning)))
    }

    pub fn send_notice(&mut self, notice: &SqlError) -> SqlResult<()> {
        self.send_message(NoticeResponse::new(build_error_fields("NOTICE", notice)))
    }

    /// For data rows, which are encoded in place.
    pub fn buffer(&mut self) -> &mut BytesMut {
        &mut self.buffer
    }

    pub fn is_full(&self) -> bool {
        self.buffer.len() >= FLUSH_BYTES
    }

    /// Blocks while the client is slow to read, which applies backpressure to the statement. Cancel safe.
    pub async fn flush(&mut self) -> io::Result<()> {
        while !self.buffer.is_empty() {
            if timeout(self.stall_timeout, self.writer.write_buf(&mut self.buffer)).await?? == 0 {
                return Err(io::ErrorKind::WriteZero.into());
            }
        }
        timeout(self.stall_timeout, self.writer.flush()).await?
    }

    /// Sends `reason` as a FATAL error, if the client is still connected, and closes the socket.
    pub async fn close_connection(mut self, reason: Option<SqlError>) {
        let send_and_shut_down = async {
            if let Some(reason) = reason {
                self.send_error(&reason.into_fatal())?;
            }
            self.flush().await?;
            SqlResult::Ok(self.writer.shutdown().await?)
        };
        timeout(CLOSE_TIMEOUT, send_and_shut_down).await.ok();
    }
}

fn build_error_fields(severity: &str, error: &SqlError) -> Vec<(u8, String)> {
    let position = error.position.map(|position| position.to_string());
    let hint = error.hint.as_deref().map(|hint| (b'H', hint));
    [(b'S', severity), (b'V', severity), (b'C', &error.code), (b'M', &error.message)]
        .into_iter()
        .chain(hint)
        .chain(position.as_deref().map(|position| (b'P', position)))
        .map(|(field, text)| (field, replace_nul(&text[..text.floor_char_boundary(MAX_FIELD_BYTES)])))
        .collect()
}

/// A NUL would end the protocol's string early, and what follows it would be read as further fields.
pub(crate) fn replace_nul(text: &str) -> String {
    text.replace('\0', "\u{fffd}")
}

/// Returns the values of `data_row`, a complete DataRow message that this server encoded.
pub(crate) fn iterate_values(data_row: &[u8]) -> impl Iterator<Item = Option<&[u8]>> {
    // The type byte, the length and the number of values.
    let mut rest = data_row.get(7..).unwrap_or_default();
    std::iter::from_fn(move || {
        let length = usize::try_from(rest.try_get_i32().ok()?).ok();
        Some(length.and_then(|length| rest.split_off(..length)))
    })
}
