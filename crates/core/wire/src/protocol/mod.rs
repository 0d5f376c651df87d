//! AWS's protocols, as codecs between HTTP messages and the one JSON form that handlers take and give.
//!
//! That form is the body of the JSON protocols: members have the model's names, timestamps are seconds since the epoch
//! and blobs are base64. The other codecs convert to and from it by an API's [`Table`]. They keep the name of a member
//! that the table lacks, with an empty text as its value, so that it is reported as it is in a JSON request.

mod cbor;
mod error;
mod form;
mod identify;
mod json;
mod rest;
mod scalar;
mod table;
mod uri;
mod walk;
mod xml;

use std::borrow::Cow;

use http::header::CONTENT_TYPE;
use http::request::Parts;
use http::{HeaderValue, Response};
use serde_json::{Map, Value};

pub use error::ErrorReply;
pub use identify::{OperationName, signing_name};
pub use table::Table;
pub use walk::{CodecError, MAX_DEPTH, MAX_VALUES};

const SMITHY_PROTOCOL: &str = "smithy-protocol";
const RPC_V2_CBOR: &str = "rpc-v2-cbor";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Protocol {
    Json1_0,
    Json1_1,
    Query,
    Ec2,
    Cbor,
    RestJson,
    RestXml,
    /// S3 speaks REST-XML, but has its own form of errors and its own header for the request id.
    S3,
}

impl Protocol {
    /// Reads a protocol's name as the catalogue spells it.
    pub fn parse(name: &str) -> Option<Self> {
        Some(match name {
            "Json1_0" => Self::Json1_0,
            "Json1_1" => Self::Json1_1,
            "Query" => Self::Query,
            "Ec2" => Self::Ec2,
            "Cbor" => Self::Cbor,
            "RestJson" => Self::RestJson,
            "RestXml" => Self::RestXml,
            "S3" => Self::S3,
            _ => return None,
        })
    }

    /// Returns whether a request is a form, which names its operation in the parameter `Action`.
    pub fn is_form(self) -> bool {
        matches!(self, Self::Query | Self::Ec2)
    }

    fn is_rest(self) -> bool {
        matches!(self, Self::RestJson | Self::RestXml | Self::S3)
    }

    /// Wraps an encoded body in a successful response, with the headers that this protocol always has.
    pub fn response<Body>(self, body: Body, request_id: &str) -> Response<Body> {
        let content_type = match self {
            Self::Json1_0 => "application/x-amz-json-1.0",
            Self::Json1_1 => crate::CONTENT_TYPE,
            Self::Query | Self::Ec2 | Self::RestXml => "text/xml",
            Self::Cbor => "application/cbor",
            Self::RestJson => "application/json",
            Self::S3 => "application/xml",
        };
        let mut response = Response::new(body);
        let headers = response.headers_mut();
        headers.insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
        if let Ok(id) = HeaderValue::from_str(request_id) {
            headers.insert(if self == Self::S3 { "x-amz-request-id" } else { "x-amzn-requestid" }, id);
        }
        if self == Self::Cbor {
            headers.insert(SMITHY_PROTOCOL, HeaderValue::from_static(RPC_V2_CBOR));
        }
        response
    }
}

/// A codec reads the requests and writes the replies of one API in one protocol.
#[derive(Clone, Copy)]
pub struct Codec<'a> {
    pub protocol: Protocol,
    /// [`Table::empty`] is enough for most APIs that speak only JSON, and for errors that no model describes.
    pub table: &'a Table,
}

impl Codec<'_> {
    /// Returns whether bodies are in the handlers' form already, and so pass through unread.
    pub fn passes_through(self) -> bool {
        matches!(self.protocol, Protocol::Json1_0 | Protocol::Json1_1) && !self.table.has_text_timestamps
    }

    /// Converts a request to the handlers' form.
    pub fn decode_request<'b>(
        self,
        operation: &str,
        head: &Parts,
        body: &'b [u8],
    ) -> Result<Cow<'b, [u8]>, CodecError> {
        if self.passes_through() {
            return Ok(body.into());
        }
        let shapes = self.table.operation(operation)?;
        let request = match self.protocol {
            Protocol::Json1_0 | Protocol::Json1_1 | Protocol::Cbor if body.is_empty() => Map::new().into(),
            Protocol::Json1_0 | Protocol::Json1_1 => json::decode(self.table, &shapes.input, body)?,
            Protocol::Query | Protocol::Ec2 => form::decode(self, shapes, head, body)?,
            Protocol::Cbor => cbor::decode(self.table, &shapes.input, body)?,
            Protocol::RestJson | Protocol::RestXml | Protocol::S3 => rest::decode(self, shapes, head, body)?,
        };
        Ok(request.to_string().into_bytes().into())
    }

    /// Converts a reply from the handlers' form. It fails only if the reply does not fit the operation's shape.
    pub fn encode_reply(
        self,
        operation: &str,
        reply: &[u8],
        request_id: &str,
    ) -> Result<Response<Vec<u8>>, CodecError> {
        if self.passes_through() {
            return Ok(self.protocol.response(reply.to_vec(), request_id));
        }
        let (shapes, reply): (_, Value) = (self.table.operation(operation)?, json::parse(reply)?);
        let mut response = self.protocol.response(Vec::new(), request_id);
        match self.protocol {
            Protocol::Query | Protocol::Ec2 => {
                *response.body_mut() = form::encode(self, operation, shapes, &reply, request_id)?
            }
            Protocol::Cbor => {
                let members = self.table.structure_of(&shapes.output)?.present(&reply)?;
                *response.body_mut() = cbor::encode(self.table, &[], &members)?;
            }
            Protocol::Json1_0 | Protocol::Json1_1 => {
                *response.body_mut() =
                    json::encode(self.table, &shapes.output, &reply)?.to_string().into_bytes()
            }
            Protocol::RestJson | Protocol::RestXml | Protocol::S3 => {
                rest::encode(self, shapes, &reply, &mut response)?
            }
        }
        Ok(response)
    }
}
