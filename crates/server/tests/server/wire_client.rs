//! A client that sends exactly the bytes that a test gives it.

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio_postgres::NoTls;

use crate::harness::Harness;

pub struct WireClient(pub TcpStream);

#[derive(Debug, Default)]
pub struct Response {
    /// The type of each message, in order.
    pub kinds: String,
    pub sqlstates: Vec<String>,
    /// The position field of each error that has one.
    pub positions: Vec<usize>,
    pub copy_data: Vec<Vec<u8>>,
    pub tags: Vec<String>,
    pub rows: Vec<Vec<Option<Vec<u8>>>>,
    pub settings: Vec<(String, String)>,
    /// `I`, `T` or `E`, or `None` if the server closed the connection.
    pub status: Option<char>,
}

impl WireClient {
    pub async fn connect_unauthenticated(harness: &Harness) -> Self {
        Self(TcpStream::connect(("127.0.0.1", harness.server.address().port())).await.unwrap())
    }

    pub async fn connect_admin(harness: &Harness) -> Self {
        let mut client = Self::connect_unauthenticated(harness).await;
        drop(harness.build_config().connect_raw(&mut client.0, NoTls).await.unwrap());
        client
    }

    pub async fn send_messages(&mut self, messages: &[Vec<u8>]) {
        self.0.write_all(&messages.concat()).await.unwrap();
    }

    pub async fn round_trip(&mut self, messages: &[Vec<u8>]) -> Response {
        self.send_messages(messages).await;
        self.read_response().await
    }

    pub async fn run_query(&mut self, sql: &str) -> Response {
        self.round_trip(&[encode_query(sql)]).await
    }

    pub async fn read_message(&mut self) -> Option<(u8, Vec<u8>)> {
        let kind = self.0.read_u8().await.ok()?;
        let mut body = vec![0; self.0.read_u32().await.ok()? as usize - 4];
        self.0.read_exact(&mut body).await.ok()?;
        Some((kind, body))
    }

    /// Everything up to ReadyForQuery.
    pub async fn read_response(&mut self) -> Response {
        let mut response = Response::default();
        while let Some((kind, body)) = self.read_message().await {
            let mut texts =
                body.split(|byte| *byte == 0).map(|text| String::from_utf8_lossy(text).into_owned());
            match kind {
                b'Z' => return Response { status: Some(body[0] as char), ..response },
                b'E' => {
                    for field in texts {
                        response.sqlstates.extend(field.strip_prefix('C').map(str::to_owned));
                        response
                            .positions
                            .extend(field.strip_prefix('P').map(|number| number.parse::<usize>().unwrap()));
                    }
                }
                b'd' => response.copy_data.push(body.clone()),
                b'C' => response.tags.extend(texts.next()),
                b'S' => response.settings.extend(texts.next().zip(texts.next())),
                b'D' => response.rows.push(decode_data_row(&body[2..])),
                _ => {}
            }
            response.kinds.push(kind as char);
        }
        response
    }
}

fn decode_data_row(mut row: &[u8]) -> Vec<Option<Vec<u8>>> {
    let mut values = Vec::new();
    while let Some(length) = row.split_off(..4) {
        let length = usize::try_from(i32::from_be_bytes(length.try_into().unwrap())).ok();
        values.push(length.map(|length| row.split_off(..length).unwrap().to_vec()));
    }
    values
}

pub fn encode_message(kind: u8, body: &[u8]) -> Vec<u8> {
    [&[kind][..], &(body.len() as u32 + 4).to_be_bytes(), body].concat()
}

pub fn encode_startup(version: u32, parameters: &str) -> Vec<u8> {
    encode_message(0, &[&version.to_be_bytes(), parameters.as_bytes(), &[0]].concat()).split_off(1)
}

pub fn encode_query(sql: &str) -> Vec<u8> {
    encode_message(b'Q', format!("{sql}\0").as_bytes())
}

pub fn encode_parse(name: &str, sql: &str, types: &[u32]) -> Vec<u8> {
    let mut body = format!("{name}\0{sql}\0").into_bytes();
    body.extend((types.len() as u16).to_be_bytes());
    body.extend(types.iter().flat_map(|oid| oid.to_be_bytes()));
    encode_message(b'P', &body)
}

/// `format` is that of the parameters and of the result.
pub fn encode_bind(portal: &str, statement: &str, parameters: &[&[u8]], format: u8) -> Vec<u8> {
    let mut body = format!("{portal}\0{statement}\0").into_bytes();
    body.extend([0, 1, 0, format]);
    body.extend((parameters.len() as u16).to_be_bytes());
    for parameter in parameters {
        body.extend((parameter.len() as u32).to_be_bytes());
        body.extend(*parameter);
    }
    body.extend([0, 1, 0, format]);
    encode_message(b'B', &body)
}

pub fn encode_describe(target: char, name: &str) -> Vec<u8> {
    encode_message(b'D', format!("{target}{name}\0").as_bytes())
}

pub fn encode_execute(portal: &str, max_rows: u32) -> Vec<u8> {
    encode_message(b'E', &[portal.as_bytes(), &[0], &max_rows.to_be_bytes()].concat())
}

pub fn encode_sync() -> Vec<u8> {
    encode_message(b'S', &[])
}
