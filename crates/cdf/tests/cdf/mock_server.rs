//! A mock HTTP server on loopback, for responses that the simulator does not produce.

use std::collections::HashMap;
use std::sync::Arc;

use cdfsql_cdf::{Client, Config};
use parking_lot::Mutex;
use serde_json::Value as Json;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::net::TcpListener;
use tokio_util::task::AbortOnDropHandle;

#[derive(Clone, Debug)]
pub struct Request {
    pub target: String,
    pub headers: HashMap<String, String>,
    pub body: Vec<u8>,
}

impl Request {
    pub fn parse_form(&self) -> HashMap<String, String> {
        url::form_urlencoded::parse(&self.body).into_owned().collect()
    }

    pub fn parse_json(&self) -> Json {
        serde_json::from_slice(&self.body).unwrap()
    }
}

/// The bytes to send back. With none, the server stays silent.
pub type MockResponse = Option<Vec<u8>>;

pub fn build_response(status: u16, headers: &[&str], body: impl AsRef<[u8]>) -> MockResponse {
    let body = body.as_ref();
    let headers: String = headers.iter().map(|header| format!("{header}\r\n")).collect();
    let head = format!(
        "HTTP/1.1 {status} X\r\nconnection: close\r\ncontent-length: {}\r\n{headers}\r\n",
        body.len()
    );
    Some([head.as_bytes(), body].concat())
}

pub fn build_ok_response(body: Json) -> MockResponse {
    build_response(200, &["content-type: application/json"], body.to_string())
}

pub struct MockServer {
    pub url: String,
    requests: Arc<Mutex<Vec<Request>>>,
    _task: AbortOnDropHandle<()>,
}

impl MockServer {
    /// `handler` receives each request and the number of earlier requests to the same target.
    pub async fn start(
        handler: impl Fn(&Request, usize) -> MockResponse + Send + Sync + 'static,
    ) -> MockServer {
        Self::start_with_tls(None, handler).await
    }

    pub async fn start_with_tls(
        tls: Option<tokio_rustls::TlsAcceptor>,
        handler: impl Fn(&Request, usize) -> MockResponse + Send + Sync + 'static,
    ) -> MockServer {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url =
            format!("{}://{}", if tls.is_some() { "https" } else { "http" }, listener.local_addr().unwrap());
        let requests = Arc::<Mutex<Vec<Request>>>::default();
        let log = Arc::clone(&requests);
        let handler = Arc::new(move |request: Request| {
            let mut log = log.lock();
            let response =
                handler(&request, log.iter().filter(|earlier| earlier.target == request.target).count());
            log.push(request);
            response
        });
        let task = tokio::spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                let (handler, tls) = (Arc::clone(&handler), tls.clone());
                tokio::spawn(async move {
                    match tls {
                        Some(tls) => serve_connection(tls.accept(stream).await.ok()?, &*handler).await,
                        None => serve_connection(stream, &*handler).await,
                    }
                });
            }
        });
        MockServer { url, requests, _task: AbortOnDropHandle::new(task) }
    }

    /// The requests whose target ends in `suffix`.
    pub fn get_requests(&self, suffix: &str) -> Vec<Request> {
        self.requests.lock().iter().filter(|request| request.target.ends_with(suffix)).cloned().collect()
    }

    /// `{url}` in `settings` stands for this server.
    pub fn build_config(&self, settings: &str) -> Config {
        Config::from_toml(
            &format!("[cognite]\nproject = 'plant'\nbase_url = '{{url}}'\n{settings}")
                .replace("{url}", &self.url),
        )
        .unwrap()
    }

    pub fn create_client(&self, settings: &str) -> Client {
        Client::new(self.build_config(settings)).unwrap()
    }
}

async fn serve_connection(
    stream: impl AsyncRead + AsyncWrite + Unpin,
    handler: &impl Fn(Request) -> MockResponse,
) -> Option<()> {
    let mut lines = BufReader::new(stream).lines();
    let target = lines.next_line().await.ok()??.split(' ').nth(1)?.to_owned();
    let mut headers = HashMap::new();
    while let Some((name, value)) = lines.next_line().await.ok()??.split_once(": ") {
        headers.insert(name.to_lowercase(), value.to_owned());
    }
    let mut stream = lines.into_inner();
    let mut body = vec![0; headers.get("content-length").map_or(0, |length| length.parse().unwrap())];
    stream.read_exact(&mut body).await.ok()?;
    match handler(Request { target, headers, body }) {
        Some(response) => stream.write_all(&response).await.ok()?,
        None => drop(stream.read_u8().await),
    }
    stream.shutdown().await.ok()
}
