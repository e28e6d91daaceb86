//! The packets that precede authentication: TLS negotiation, cancel requests and the startup packet.

use std::collections::BTreeMap;

use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;

use crate::error::{SqlError, SqlResult, code};
use crate::postgres::endpoint::Endpoint;
use crate::postgres::wire::{Socket, StartupPacket, read_startup_packet};

#[derive(Default)]
pub(crate) struct Startup {
    pub user: String,
    pub database: Option<String>,
    pub settings: Vec<(String, String)>,
    pub minor_version: u16,
    /// Protocol extensions that the client asked for. None is supported.
    pub extensions: Vec<String>,
}

/// Returns the negotiated socket and the startup parameters, or `None` if no response is needed.
pub(crate) async fn negotiate_startup(
    endpoint: &Endpoint,
    tcp: TcpStream,
) -> Option<(Box<dyn Socket>, SqlResult<Startup>)> {
    let mut socket: Box<dyn Socket> = Box::new(tcp);
    let mut is_encrypted = false;
    let startup = loop {
        match (read_startup_packet(&mut socket).await, endpoint.tls.as_ref().filter(|_| !is_encrypted)) {
            (Ok(StartupPacket::Tls), Some(tls)) => {
                socket.write_all(b"S").await.ok()?;
                socket = Box::new(tls.accept(socket).await.ok()?);
                is_encrypted = true;
            }
            (Ok(StartupPacket::Tls | StartupPacket::Gss), _) => {
                socket.write_all(b"N").await.ok()?;
                socket.flush().await.ok()?;
            }
            // Most drivers send these in the clear even when their session is encrypted.
            (Ok(StartupPacket::Cancel { process_id, key }), _) => {
                endpoint.service.registry.cancel_with_key(process_id, key);
                socket.shutdown().await.ok();
                return None;
            }
            (Ok(StartupPacket::Startup { .. }), _) if endpoint.tls_required && !is_encrypted => {
                let error = SqlError::new(
                    code::INVALID_AUTHORIZATION,
                    "this server accepts only encrypted connections",
                );
                break Err(error.with_hint("connect with sslmode=verify-full or sslmode=require"));
            }
            (Ok(StartupPacket::Startup { minor_version, parameters }), _) => {
                break Startup::new(minor_version, parameters);
            }
            (Err(error), _) => break Err(error),
        }
    };
    Some((socket, startup))
}

impl Startup {
    fn new(minor_version: u16, parameters: BTreeMap<String, String>) -> SqlResult<Self> {
        let mut startup = Self { minor_version, ..Self::default() };
        for (name, value) in parameters {
            match name.as_str() {
                "user" => startup.user = value,
                "database" => startup.database = Some(value).filter(|name| !name.is_empty()),
                // These come first, so that a parameter of the same name overrides them.
                "options" => drop(startup.settings.splice(..0, parse_command_line_options(&value)?)),
                _ if name.starts_with("_pq_.") => startup.extensions.push(name),
                _ => startup.settings.push((name, value)),
            }
        }
        if startup.user.is_empty() {
            return Err(SqlError::new(code::INVALID_AUTHORIZATION, "the client gave no user name"));
        }
        Ok(startup)
    }
}

/// Parses `-c name=value` and `--name=value`, in which a backslash escapes the next character.
fn parse_command_line_options(options: &str) -> SqlResult<Vec<(String, String)>> {
    let mut words = Vec::new();
    let mut word = String::new();
    let mut characters = options.chars();
    while let Some(character) = characters.next() {
        match character {
            '\\' => word.extend(characters.next()),
            _ if character.is_whitespace() => words.push(std::mem::take(&mut word)),
            _ => word.push(character),
        }
    }
    words.push(word);
    let settings = words.iter().filter(|word| !matches!(word.as_str(), "" | "-c")).map(|word| {
        let setting = word.strip_prefix("-c").or(word.strip_prefix("--")).unwrap_or(word);
        let (name, value) = setting.split_once('=').ok_or_else(|| {
            SqlError::new(code::SYNTAX_ERROR, format!("cannot read the option \"{word}\""))
                .with_hint("write -c name=value")
        })?;
        Ok((name.replace('-', "_"), value.to_owned()))
    });
    settings.collect()
}
