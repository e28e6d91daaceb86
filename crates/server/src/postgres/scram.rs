//! Password authentication by SCRAM-SHA-256, without channel binding.

use std::net::SocketAddr;

use bytes::BytesMut;
use pgwire::api::auth::sasl::SCRAM_SHA_256_METHOD;
use pgwire::api::auth::sasl::scram::{SCRAM_ITERATIONS, ScramSecret, ScramServerAuth};
use pgwire::error::PgWireError;
use pgwire::messages::startup::{Authentication, SASLInitialResponse};

use super::wire::{FrontendMessage, MessageReader, MessageWriter, decode_body};
use crate::error::{SqlError, SqlResult};
use crate::service::{Authenticator, Credential, Login};

/// The salt length of a stored verifier.
const MOCK_SALT_BYTES: usize = 16;

pub(super) async fn authenticate_client(
    authenticator: &Authenticator,
    user: &str,
    address: SocketAddr,
    reader: &mut MessageReader,
    writer: &mut MessageWriter,
) -> SqlResult<Login> {
    let login = authenticator.look_up_login(user)?;
    let mechanisms = Authentication::SASL(vec![SCRAM_SHA_256_METHOD.to_owned()]);
    let initial: SASLInitialResponse = decode_body(send_challenge(mechanisms, reader, writer).await?)?;
    let client_first = initial.data.filter(|_| initial.auth_method == SCRAM_SHA_256_METHOD);
    let (server_first, exchange) = ScramServerAuth::new()
        .on_client_first_message_with_secret(
            &client_first.unwrap_or_default(),
            to_scram_secret(&login.credential),
        )
        .map_err(|_| build_malformed_error())?;

    let client_final =
        send_challenge(Authentication::SASLContinue(server_first.into()), reader, writer).await?;
    let server_final = match exchange.on_client_final_message(&client_final) {
        Ok(server_final) => Some(server_final),
        Err(PgWireError::InvalidPassword(_)) => None,
        Err(_) => return Err(build_malformed_error()),
    };
    let server_final = authenticator.verify_login(&login, address, server_final).await?;
    writer.send_message(Authentication::SASLFinal(server_final.into()))?;
    writer.send_message(Authentication::Ok)?;
    Ok(login)
}

fn to_scram_secret(credential: &Credential) -> ScramSecret {
    let (salt, iterations, stored_key, server_key) = match credential {
        Credential::Stored(verifier) => {
            (verifier.salt(), verifier.iterations() as usize, verifier.stored_key(), verifier.server_key())
        }
        Credential::Mock(tag) => {
            (&tag.as_ref()[..MOCK_SALT_BYTES], SCRAM_ITERATIONS, tag.as_ref(), tag.as_ref())
        }
    };
    ScramSecret::Verifier {
        salt: salt.into(),
        iterations,
        stored_key: stored_key.into(),
        server_key: server_key.into(),
    }
}

async fn send_challenge(
    challenge: Authentication,
    reader: &mut MessageReader,
    writer: &mut MessageWriter,
) -> SqlResult<BytesMut> {
    writer.send_message(challenge)?;
    writer.flush().await?;
    match reader.read_message().await? {
        FrontendMessage::Password(body) => Ok(body),
        _ => Err(build_malformed_error()),
    }
}

fn build_malformed_error() -> SqlError {
    SqlError::protocol_violation("the client did not follow SCRAM-SHA-256")
        .with_hint("use a PostgreSQL driver that supports SCRAM-SHA-256 passwords")
}
