//! What must hold of a codec for any bytes at all. The targets of `fuzz/` use this file too.

use std::sync::LazyLock;

use http::request::Parts;
use http::{Request, StatusCode};
use serde_json::Value;
use stowline_wire::protocol::{Codec, ErrorReply, Protocol, Table};

/// The operations of this table have every kind of member, and reply in the shape of their requests.
pub(crate) static TABLE: LazyLock<Table> =
    LazyLock::new(|| Table::parse(include_str!("table.json")).unwrap());

/// Reads a line with a method and a URI, lines of headers, an empty line and a body.
pub(crate) fn split(input: &[u8]) -> Option<(Parts, &[u8])> {
    let end = input.windows(2).position(|pair| pair == b"\n\n")?;
    let mut lines = str::from_utf8(&input[..end]).ok()?.lines();
    let (method, uri) = lines.next()?.split_once(' ')?;
    let headers = lines.filter_map(|line| line.split_once(": "));
    let request = Request::builder().method(method).uri(uri);
    let request = headers.fold(request, |request, (name, value)| request.header(name, value));
    Some((request.body(()).ok()?.into_parts().0, &input[end + 2..]))
}

/// Checks that a client could read a body: XML is well-formed, and JSON or CBOR has no fault of syntax.
fn assert_readable(codec: Codec<'_>, head: &Parts, body: &[u8]) {
    match codec.protocol {
        Protocol::Query | Protocol::Ec2 | Protocol::RestXml | Protocol::S3 => {
            roxmltree::Document::parse(str::from_utf8(body).unwrap()).unwrap();
        }
        Protocol::Json1_0 | Protocol::Json1_1 | Protocol::RestJson => {
            assert!(serde_json::from_slice::<Value>(body).unwrap().is_object());
        }
        Protocol::Cbor => drop(codec.decode_request("Echo", head, body).unwrap()),
    }
}

/// A request is refused with an error that its client can read, or its members can be sent back as a reply.
///
/// Returns whether the request was accepted.
pub(crate) fn check(protocol: Protocol, input: &[u8]) -> bool {
    let Some((head, body)) = split(input) else { return false };
    if let Some(Err(problem)) = Protocol::of(&head).map(|spoken| spoken.identify(&head, body)) {
        assert!(!problem.contains(char::is_control), "{problem:?}");
    }
    let codec = Codec { protocol, table: &TABLE };
    let error = ErrorReply {
        status: StatusCode::BAD_REQUEST,
        kind: "NoThingException",
        message: &String::from_utf8_lossy(input),
        members: &Value::Null,
    };
    assert_readable(codec, &head, codec.encode_error(&head, &error, "id").body());

    let is_rest = matches!(protocol, Protocol::RestJson | Protocol::RestXml | Protocol::S3);
    let operation = if is_rest { "Put" } else { "Echo" };
    let Ok(request) = codec.decode_request(operation, &head, body) else { return false };
    let reply = codec.encode_reply(operation, &request, "id").unwrap();
    if !is_rest || !body.is_empty() {
        assert_readable(codec, &head, reply.body());
    }
    true
}
