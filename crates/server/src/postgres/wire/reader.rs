//! Splits a client's byte stream into messages.

use std::io;

use bytes::{Buf, BytesMut};
use tokio::io::{AsyncReadExt, ReadHalf};

use super::{FrontendMessage, Socket, StartupPacket};
use crate::error::{SqlError, SqlResult, code};

/// The message size limit before authentication, as in PostgreSQL.
const MAX_LOGIN_MESSAGE_BYTES: usize = 10_000;
/// How much input to buffer while a statement runs, in order to detect a disconnect.
const READ_AHEAD_BYTES: usize = 1 << 20;
const READ_BYTES: usize = 8 << 10;
const HEADER_BYTES: usize = 5;

/// Reads exactly one packet, so that nothing sent in the clear can pass for part of a TLS session.
pub(crate) async fn read_startup_packet(socket: &mut Box<dyn Socket>) -> SqlResult<StartupPacket> {
    let length = socket.read_u32().await? as usize;
    if !(8..=MAX_LOGIN_MESSAGE_BYTES).contains(&length) {
        return Err(SqlError::protocol_violation("this port speaks PostgreSQL's protocol"));
    }
    let mut body = BytesMut::zeroed(length - 4);
    socket.read_exact(&mut body).await?;
    StartupPacket::decode_packet(body)
}

pub(crate) struct MessageReader {
    reader: ReadHalf<Box<dyn Socket>>,
    buffer: BytesMut,
    max_message_bytes: usize,
    /// The unread bytes of a message that exceeded `max_message_bytes`.
    bytes_to_skip: usize,
}

impl MessageReader {
    pub(super) fn new(reader: ReadHalf<Box<dyn Socket>>) -> Self {
        Self { reader, buffer: BytesMut::new(), max_message_bytes: MAX_LOGIN_MESSAGE_BYTES, bytes_to_skip: 0 }
    }

    pub fn set_max_message_bytes(&mut self, message_bytes: usize) {
        self.max_message_bytes = message_bytes;
    }

    /// Cancel safe.
    pub async fn read_message(&mut self) -> SqlResult<FrontendMessage> {
        loop {
            match self.take_buffered_message()? {
                Some(message) => return Ok(message),
                None => self.fill_buffer().await?,
            }
        }
    }

    /// The next message, if it has arrived.
    pub fn take_buffered_message(&mut self) -> SqlResult<Option<FrontendMessage>> {
        let skipped = self.bytes_to_skip.min(self.buffer.len());
        self.buffer.advance(skipped);
        self.bytes_to_skip -= skipped;

        let Some(&[kind, a, b, c, d]) = self.buffer.first_chunk() else { return Ok(None) };
        if !FrontendMessage::is_known_type(kind) {
            return Err(SqlError::protocol_violation(format!("message type 0x{kind:02x} is not supported"))
                .into_fatal());
        }
        let Ok(length) = usize::try_from(i32::from_be_bytes([a, b, c, d]).saturating_sub(4)) else {
            return Err(
                SqlError::protocol_violation("the client sent an impossible message length").into_fatal()
            );
        };
        if length > self.max_message_bytes {
            self.bytes_to_skip = HEADER_BYTES + length;
            let message =
                format!("the message has {length} bytes, and the limit is {}", self.max_message_bytes);
            let error = SqlError::new(code::LIMIT_EXCEEDED, message).with_hint("send a shorter statement");
            return Ok(Some(FrontendMessage::from_error(kind, error)));
        }
        if self.buffer.len() < HEADER_BYTES + length {
            return Ok(None);
        }
        self.buffer.advance(HEADER_BYTES);
        Ok(Some(FrontendMessage::decode_message(kind, self.buffer.split_to(length))))
    }

    /// Whether the next message has arrived and executes this portal.
    pub fn executes_next(&self, portal: &str) -> bool {
        let name = self.buffer.get(HEADER_BYTES..).and_then(|body| body.strip_prefix(portal.as_bytes()));
        self.buffer.first() == Some(&b'E') && name.is_some_and(|rest| rest.first() == Some(&0))
    }

    /// Resolves when the client disconnects. Cancel safe: input that arrives meanwhile stays buffered.
    pub async fn wait_until_closed(&mut self) -> SqlError {
        while self.buffer.len() < READ_AHEAD_BYTES {
            if let Err(error) = self.fill_buffer().await {
                return error.into();
            }
        }
        std::future::pending().await
    }

    async fn fill_buffer(&mut self) -> io::Result<()> {
        self.buffer.reserve(READ_BYTES);
        match self.reader.read_buf(&mut self.buffer).await? {
            0 => Err(io::ErrorKind::UnexpectedEof.into()),
            _ => Ok(()),
        }
    }
}
