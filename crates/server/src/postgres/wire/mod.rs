//! Messages to and from bytes. Nothing here knows what a message means.

mod frontend;
mod reader;
mod writer;

use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite};

pub(crate) use frontend::{FrontendMessage, StartupPacket, Target, decode_body};
pub(crate) use reader::{MessageReader, read_startup_packet};
pub(crate) use writer::{MessageWriter, iterate_values, replace_nul};

/// A TCP connection, with or without TLS.
pub(crate) trait Socket: AsyncRead + AsyncWrite + Send + Sync + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Sync + Unpin> Socket for T {}

pub(crate) fn split_socket(
    socket: Box<dyn Socket>,
    stall_timeout: Duration,
) -> (MessageReader, MessageWriter) {
    let (reader, writer) = tokio::io::split(socket);
    (MessageReader::new(reader), MessageWriter::new(writer, stall_timeout))
}
