//! Runs the codecs on any API's table, for the tests in `interop/aws` that compare them with botocore.
//!
//! Each line of standard input is a command in JSON, and gets one line in answer. Bodies are base64.

use std::error::Error;
use std::io;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use http::request::Parts;
use http::{Request, Response, StatusCode};
use serde::Deserialize;
use serde_json::{Map, Value, json};
use stowline_wire::protocol::{Codec, ErrorReply, Protocol, Table};

const REQUEST_ID: &str = "the-request-id";

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Command {
    Table(String),
    /// Identifies a request, and keeps it for the commands that follow.
    Request {
        method: String,
        uri: String,
        headers: Vec<(String, String)>,
        body: String,
    },
    Decode {
        operation: String,
    },
    Reply {
        operation: String,
        reply: Value,
    },
    Error {
        status: u16,
        kind: String,
        message: String,
        members: Value,
    },
}

struct Session {
    table: Table,
    head: Parts,
    body: Vec<u8>,
}

fn describe(response: &Response<Vec<u8>>) -> Value {
    let headers = response.headers().iter();
    let headers: Map<_, _> = headers
        .map(|(name, value)| (name.to_string(), String::from_utf8_lossy(value.as_bytes()).into()))
        .collect();
    json!({"status": response.status().as_u16(), "headers": headers, "body": STANDARD.encode(response.body())})
}

impl Session {
    fn codec(&self) -> Result<Codec<'_>, &'static str> {
        Ok(Codec {
            protocol: Protocol::of(&self.head).ok_or("the request has no protocol")?,
            table: &self.table,
        })
    }

    fn run(&mut self, line: &str) -> Result<Value, Box<dyn Error>> {
        Ok(match serde_json::from_str(line)? {
            Command::Table(table) => {
                self.table = Table::parse(&table)?;
                Value::Null
            }
            Command::Request { method, uri, headers, body } => {
                let request = Request::builder().method(method.as_str()).uri(uri);
                let request =
                    headers.iter().fold(request, |request, (name, value)| request.header(name, value));
                (self.head, self.body) = request.body(STANDARD.decode(body)?)?.into_parts();
                let protocol = self.codec()?.protocol;
                let name = protocol.identify(&self.head, &self.body)?;
                json!({"protocol": format!("{protocol:?}"), "api": name.api, "operation": name.operation})
            }
            Command::Decode { operation } => {
                serde_json::from_slice(&self.codec()?.decode_request(&operation, &self.head, &self.body)?)?
            }
            Command::Reply { operation, reply } => {
                describe(&self.codec()?.encode_reply(&operation, reply.to_string().as_bytes(), REQUEST_ID)?)
            }
            Command::Error { status, kind, message, members } => {
                let status = StatusCode::from_u16(status)?;
                let error = ErrorReply { status, kind: &kind, message: &message, members: &members };
                describe(&self.codec()?.encode_error(&self.head, &error, REQUEST_ID))
            }
        })
    }
}

fn main() -> Result<(), Box<dyn Error>> {
    let (head, body) = Request::default().into_parts();
    let table = Table::parse(r#"{"operations": {}, "errors": {}, "structures": {}}"#)?;
    let mut session = Session { table, head, body };
    for line in io::stdin().lines() {
        match session.run(&line?) {
            Ok(value) => println!("{}", json!({"ok": value})),
            Err(error) => println!("{}", json!({"error": error.to_string()})),
        }
    }
    Ok(())
}
