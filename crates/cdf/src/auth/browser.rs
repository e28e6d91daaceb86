//! Opens the identity provider in a browser, and receives the redirect on a loopback port.

use std::collections::HashMap;
use std::io::IsTerminal;
use std::net::Ipv4Addr;
use std::time::Duration;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use oauth2::{AuthorizationCode, CsrfToken};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};

use crate::error::format_excerpt;
use crate::{Error, ErrorKind, LoginPrompt, Result};

/// The port that Cognite's own tools use, and so the one that applications have registered.
const DEFAULT_REDIRECT_PORT: u16 = 53000;
const LOGIN_TIMEOUT: Duration = Duration::from_secs(5 * 60);
const MAX_REQUEST_BYTES: u64 = 64 << 10;

pub(super) fn show_prompt(prompt: &LoginPrompt) {
    match &prompt.code {
        Some(code) => {
            eprintln!("To log in, open {} and enter the code {}", prompt.url, format_excerpt(code, 40))
        }
        None => {
            eprintln!("To log in, open {}", prompt.url);
            if std::io::stderr().is_terminal() {
                // The URL has been printed, so a browser that fails to start is not an error.
                drop(open::that_in_background(&prompt.url));
            }
        }
    }
}

pub(super) struct RedirectListener {
    listener: TcpListener,
    port: u16,
}

impl RedirectListener {
    pub async fn bind_loopback() -> Result<Self> {
        // Entra ID accepts any port on localhost.
        let addresses = [DEFAULT_REDIRECT_PORT, 0].map(|port| (Ipv4Addr::LOCALHOST, port).into());
        let listener = TcpListener::bind(addresses.as_slice()).await.map_err(build_browser_error)?;
        Ok(Self { port: listener.local_addr().map_err(build_browser_error)?.port(), listener })
    }

    pub fn get_redirect_url(&self) -> String {
        format!("http://localhost:{}", self.port)
    }

    /// Waits for the request that carries `state`. Browsers also open idle connections and request icons.
    pub async fn wait_for_code(self, state: &CsrfToken) -> Result<AuthorizationCode> {
        let mut connections = FuturesUnordered::new();
        let mut deadline = std::pin::pin!(tokio::time::sleep(LOGIN_TIMEOUT));
        loop {
            tokio::select! {
                accepted = self.listener.accept() => connections.push(handle_connection(accepted.map_err(build_browser_error)?.0, state)),
                Some(handled) = connections.next() => if let Some(result) = handled { return result },
                () = &mut deadline => return Err(build_browser_error("nobody logged in within five minutes")),
            }
        }
    }
}

async fn handle_connection(mut stream: TcpStream, state: &CsrfToken) -> Option<Result<AuthorizationCode>> {
    let mut lines = BufReader::new((&mut stream).take(MAX_REQUEST_BYTES)).lines();
    let request = lines.next_line().await.ok()??;
    while !lines.next_line().await.ok()??.is_empty() {}
    let query = request.split(' ').nth(1)?.split_once('?').map_or("", |(_, query)| query);
    let fields: HashMap<_, _> = url::form_urlencoded::parse(query.as_bytes()).into_owned().collect();

    let result = (fields.get("state") == Some(state.secret())).then(|| match fields.get("code") {
        Some(code) => Ok(AuthorizationCode::new(code.clone())),
        None => {
            let description = fields
                .get("error_description")
                .or(fields.get("error"))
                .map_or("no code came back", String::as_str);
            Err(Error::new(
                ErrorKind::Authentication,
                format!("the login was refused: {}", format_excerpt(description, 400)),
            ))
        }
    });
    let (status, text) = match result {
        Some(Ok(_)) => ("200 OK", "You are logged in to cdfsql, and can close this page."),
        Some(Err(_)) => ("200 OK", "The login failed. The reason is shown where cdfsql runs."),
        None => ("404 Not Found", "Not found."),
    };
    let length = text.len();
    let response = format!(
        "HTTP/1.1 {status}\r\ncontent-type: text/plain\r\ncontent-length: {length}\r\nconnection: close\r\n\r\n{text}"
    );
    // The authorization code is valid even if the browser has disconnected.
    drop(stream.write_all(response.as_bytes()).await);
    result
}

fn build_browser_error(reason: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::Authentication, format!("the browser login did not finish: {reason}"))
        .with_hint("on a machine without a browser, set login_flow to device_code")
}
