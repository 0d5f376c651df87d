//! Errors, in the form that each protocol's clients read.

use http::request::Parts;
use http::{HeaderName, HeaderValue, Method, Response, StatusCode};
use serde_json::{Map, Value};

use super::table::Member;
use super::{Codec, CodecError, Protocol, cbor, json, rest, xml};

/// A client that has moved from the query protocol sends this header, and expects that protocol's error codes.
const QUERY_MODE: &str = "x-amzn-query-mode";

pub struct ErrorReply<'a> {
    /// The status that the table gives this kind of error comes first.
    pub status: StatusCode,
    /// The kind is the name of the error's structure in the model. The table may give it another code on the wire.
    pub kind: &'a str,
    pub message: &'a str,
    /// The error's other members are an object in the handlers' form, or null.
    pub members: &'a Value,
}

fn set_header(response: &mut Response<Vec<u8>>, name: &'static str, text: &str) {
    let printable: String =
        text.chars().map(|character| if matches!(character, ' '..='~') { character } else { '?' }).collect();
    response
        .headers_mut()
        .extend(HeaderValue::try_from(printable).map(|value| (HeaderName::from_static(name), value)));
}

impl Codec<'_> {
    /// Writes the error that answers a request.
    pub fn encode_error(self, head: &Parts, error: &ErrorReply<'_>, request_id: &str) -> Response<Vec<u8>> {
        // The kind and the message matter most, so they are sent even if the other members do not fit their shape.
        self.try_encode_error(head, error, request_id)
            .or_else(|_| {
                self.try_encode_error(head, &ErrorReply { members: &Value::Null, ..*error }, request_id)
            })
            .unwrap_or_else(|_| {
                let mut response = self.protocol.response(Vec::new(), request_id);
                *response.status_mut() = error.status;
                response
            })
    }

    fn try_encode_error(
        self,
        head: &Parts,
        error: &ErrorReply<'_>,
        request_id: &str,
    ) -> Result<Response<Vec<u8>>, CodecError> {
        let modelled = self.table.errors.get(error.kind);
        let code = modelled.and_then(|shape| shape.code.as_deref()).unwrap_or(error.kind);
        let status =
            modelled.and_then(|shape| StatusCode::from_u16(shape.status?).ok()).unwrap_or(error.status);
        let side = if status.is_server_error() { "Receiver" } else { "Sender" };

        let structure = modelled.map(|_| self.table.structure(error.kind)).transpose()?;
        let is_message = |member: &Member| member.name.eq_ignore_ascii_case("message");
        let message_member =
            structure.and_then(|structure| structure.members.iter().find(|member| is_message(member)));
        let mut members = match structure {
            Some(structure) if !error.members.is_null() => structure.present(error.members)?,
            _ => Vec::new(),
        };
        members.retain(|(member, _)| !is_message(member));
        let texts = [
            ("__type", error.kind),
            (message_member.map_or("message", |member| &member.name), error.message),
        ];
        let object = |members: Map<String, Value>| {
            let texts = texts.iter().map(|&(name, text)| (name.to_owned(), text.into()));
            Value::Object(texts.chain(members).collect()).to_string().into_bytes()
        };

        let body = match self.protocol {
            _ if self.passes_through() => object(error.members.as_object().cloned().unwrap_or_default()),
            Protocol::Json1_0 | Protocol::Json1_1 | Protocol::RestJson => {
                object(json::encode_members(self.table, &members)?)
            }
            Protocol::Cbor => cbor::encode(self.table, &texts, &members)?,
            Protocol::Query | Protocol::Ec2 | Protocol::RestXml | Protocol::S3 => {
                self.xml_error([side, code, error.message], &members, request_id)?
            }
        };
        let mut response = self.protocol.response(body, request_id);
        *response.status_mut() = status;
        if self.protocol.is_rest() {
            rest::encode_head(&members, &mut response)?;
        }
        if self.protocol == Protocol::RestJson {
            set_header(&mut response, "x-amzn-errortype", code);
        }
        if head.headers.contains_key(QUERY_MODE) {
            set_header(&mut response, "x-amzn-query-error", &format!("{code};{side}"));
        }
        if head.method == Method::HEAD {
            // The reply to HEAD has no body, so these headers are the only place for the error.
            set_header(&mut response, "x-amz-error-code", code);
            set_header(&mut response, "x-amz-error-message", error.message);
        }
        Ok(response)
    }

    fn xml_error(
        self,
        [side, code, message]: [&str; 3],
        members: &[(&Member, &Value)],
        request_id: &str,
    ) -> Result<Vec<u8>, CodecError> {
        let mut xml = xml::Writer::new(self.table);
        match self.protocol {
            Protocol::Ec2 => ["Response", "Errors", "Error"].into_iter().for_each(|name| xml.open(name)),
            Protocol::S3 => xml.open("Error"),
            _ => {
                xml.open_root("ErrorResponse");
                xml.open("Error");
                xml.text_element("Type", side);
            }
        }
        xml.text_element("Code", code);
        xml.text_element("Message", message);
        xml.members(members)?;
        let (inner, id_element, root): (&[_], _, _) = match self.protocol {
            Protocol::Ec2 => (&["Error", "Errors"], "RequestID", "Response"),
            Protocol::S3 => (&[], "RequestId", "Error"),
            _ => (&["Error"], "RequestId", "ErrorResponse"),
        };
        inner.iter().for_each(|name| xml.close(name));
        xml.text_element(id_element, request_id);
        xml.close(root);
        Ok(xml.finish())
    }
}
