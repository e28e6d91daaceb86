//! The messages that clients send, decoded by pgwire.
//!
//! pgwire replaces invalid UTF-8, accepts unterminated strings and ignores trailing bytes. Each of those
//! could change a statement's meaning, so they are rejected here.

use std::collections::BTreeMap;

use bytes::BytesMut;
use pgwire::messages::cancel::CancelRequest;
use pgwire::messages::extendedquery::{Bind, Close, Describe, Execute, Parse};
use pgwire::messages::simplequery::Query;
use pgwire::messages::startup::{SecretKey, Startup};
use pgwire::messages::{DecodeContext, Message, ProtocolVersion};

use crate::error::{SqlError, SqlResult, code};

const CANCEL_REQUEST: u32 = 80_877_102;
const TLS_REQUEST: u32 = 80_877_103;
const GSS_REQUEST: u32 = 80_877_104;
/// The length field counts itself.
const LENGTH_BYTES: usize = 4;

/// The first packet of a connection, which has no type byte.
pub(crate) enum StartupPacket {
    Tls,
    Gss,
    Cancel { process_id: i32, key: i32 },
    Startup { minor_version: u16, parameters: BTreeMap<String, String> },
}

impl StartupPacket {
    pub fn decode_packet(body: BytesMut) -> SqlResult<Self> {
        let (request_code, rest) = body.split_first_chunk().ok_or_else(build_malformed_error)?;
        match u32::from_be_bytes(*request_code) {
            TLS_REQUEST => Ok(Self::Tls),
            GSS_REQUEST => Ok(Self::Gss),
            CANCEL_REQUEST => match decode_body(body)? {
                CancelRequest { pid, secret_key: SecretKey::I32(key), .. } => {
                    Ok(Self::Cancel { process_id: pid, key })
                }
                _ => Err(build_malformed_error()),
            },
            version if version >> 16 == 3 => {
                check_utf8(rest)?;
                let Startup { protocol_number_minor: minor_version, parameters, .. } = decode_body(body)?;
                Ok(Self::Startup { minor_version, parameters })
            }
            _ => Err(SqlError::new(code::NOT_SUPPORTED, "this server speaks PostgreSQL's protocol 3.0")),
        }
    }
}

/// What Describe and Close refer to.
pub(crate) enum Target {
    Statement(String),
    Portal(String),
}

impl Target {
    fn new(kind: u8, name: Option<String>) -> SqlResult<Self> {
        match kind {
            b'S' => Ok(Self::Statement(name.unwrap_or_default())),
            b'P' => Ok(Self::Portal(name.unwrap_or_default())),
            _ => Err(build_malformed_error()),
        }
    }
}

pub(crate) enum FrontendMessage {
    /// The body of a SASL message, whose format depends on the state of the exchange.
    Password(BytesMut),
    Query(String),
    Parse(Parse),
    Bind(Bind),
    Describe(Target),
    Execute(Execute),
    Close(Target),
    Flush,
    Sync,
    Terminate,
    /// CopyData, CopyDone or CopyFail, which a client may still be sending when its `COPY FROM` has failed.
    Copy,
    /// A complete message that was rejected. The next one can still be read.
    Invalid {
        error: SqlError,
        expects_ready: bool,
    },
}

impl FrontendMessage {
    pub fn is_known_type(kind: u8) -> bool {
        b"pQPBDECHSXFdcf".contains(&kind)
    }

    pub fn decode_message(kind: u8, body: BytesMut) -> Self {
        Self::try_decode(kind, body).unwrap_or_else(|error| Self::from_error(kind, error))
    }

    pub fn from_error(kind: u8, error: SqlError) -> Self {
        // The client waits for the response to Sync, so an invalid Sync cannot be skipped.
        let error = if kind == b'S' { error.into_fatal() } else { error };
        Self::Invalid { error, expects_ready: b"QF".contains(&kind) }
    }

    /// Whether the response ends with ReadyForQuery even after an error.
    pub fn expects_ready(&self) -> bool {
        matches!(self, Self::Query(_) | Self::Sync | Self::Invalid { expects_ready: true, .. })
    }

    fn try_decode(kind: u8, body: BytesMut) -> SqlResult<Self> {
        match kind {
            b'Q' | b'E' => check_leading_strings(&body, 1)?,
            b'P' | b'B' => check_leading_strings(&body, 2)?,
            b'D' | b'C' => check_leading_strings(body.get(1..).unwrap_or_default(), 1)?,
            _ => {}
        }
        Ok(match kind {
            b'p' => Self::Password(body),
            b'Q' => Self::Query(decode_body::<Query>(body)?.query),
            b'P' => Self::Parse(decode_body(body)?),
            b'B' => Self::Bind(decode_body(body)?),
            b'E' => Self::Execute(decode_body(body)?),
            b'D' => Self::Describe(
                decode_body(body)
                    .and_then(|Describe { target_type, name, .. }| Target::new(target_type, name))?,
            ),
            b'C' => Self::Close(
                decode_body(body)
                    .and_then(|Close { target_type, name, .. }| Target::new(target_type, name))?,
            ),
            b'd' | b'c' | b'f' => Self::Copy,
            b'F' => {
                return Err(SqlError::new(code::NOT_SUPPORTED, "the FunctionCall message is not supported"));
            }
            _ if !body.is_empty() => return Err(build_malformed_error()),
            b'H' => Self::Flush,
            b'S' => Self::Sync,
            _ => Self::Terminate,
        })
    }
}

/// Decodes `body`, which must be exactly one message of type `T` without its header.
pub(crate) fn decode_body<T: Message>(mut body: BytesMut) -> SqlResult<T> {
    let (length, context) = (body.len() + LENGTH_BYTES, DecodeContext::new(ProtocolVersion::PROTOCOL3_0));
    let message = T::decode_body(&mut body, length, &context).ok();
    message.filter(|_| body.is_empty()).ok_or_else(build_malformed_error)
}

/// Checks that `body` starts with `count` NUL-terminated UTF-8 strings.
fn check_leading_strings(body: &[u8], count: usize) -> SqlResult<()> {
    let mut parts = body.splitn(count + 1, |byte| *byte == 0);
    parts.by_ref().take(count).try_for_each(check_utf8)?;
    parts.next().map(drop).ok_or_else(build_malformed_error)
}

fn check_utf8(bytes: &[u8]) -> SqlResult<()> {
    str::from_utf8(bytes).map(drop).map_err(|_| {
        SqlError::new(code::INVALID_ENCODING, "the message contains text that is not UTF-8")
            .with_hint("set the client's encoding to UTF8")
    })
}

fn build_malformed_error() -> SqlError {
    SqlError::protocol_violation("the client sent a malformed message")
}
