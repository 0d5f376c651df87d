//! What REST-JSON and REST-XML share: members in the path, the query string, the headers and the status.

use std::collections::BTreeMap;

use http::header::CONTENT_TYPE;
use http::request::Parts;
use http::{HeaderMap, HeaderName, HeaderValue, Response, StatusCode};
use serde_json::{Map, Value};

use super::table::{Kind, Location, Member, OperationShapes, TimeFormat};
use super::walk::{as_list, as_object, as_text, utf8};
use super::{Codec, CodecError, Protocol, json, scalar, uri, xml};

/// Splits a header at its commas. An item that holds a comma or a quote is in quotes.
fn split_header(header: &str) -> Vec<String> {
    let (mut items, mut rest) = (Vec::new(), header.trim_ascii_start());
    while !rest.is_empty() {
        let mut item = String::new();
        if let Some(quoted) = rest.strip_prefix('"') {
            let mut characters = quoted.chars();
            while let Some(character) = characters.next().filter(|&character| character != '"') {
                item.extend(if character == '\\' { characters.next() } else { Some(character) });
            }
            rest = characters.as_str();
        }
        let (plain, after) = rest.split_once(',').unwrap_or((rest, ""));
        items.push(item + plain.trim_ascii_end());
        rest = after.trim_ascii_start();
    }
    items
}

fn quote_in_header(item: String) -> String {
    if item.is_empty() || item.contains([',', '"']) || item.trim_ascii() != item {
        format!("\"{}\"", item.replace('\\', "\\\\").replace('"', "\\\""))
    } else {
        item
    }
}

/// Reads a scalar or a list of scalars from each text that was given for it.
fn from_texts(member: &Member, texts: &[&str], format: TimeFormat) -> Result<Value, CodecError> {
    match (&member.kind, texts) {
        (Kind::List(item), _) => texts.iter().map(|text| scalar::parse(item, text, format)).collect(),
        (_, [text]) => scalar::parse(member, text, format),
        _ => Err(CodecError::new("must be given once")),
    }
}

fn from_header(member: &Member, headers: &HeaderMap, name: &str) -> Result<Option<Value>, CodecError> {
    let lines: Vec<_> =
        headers.get_all(name).iter().map(|line| utf8(line.as_bytes())).collect::<Result<_, _>>()?;
    let header = lines.join(",");
    let texts = match member.kind {
        _ if lines.is_empty() => return Ok(None),
        Kind::List(_) => split_header(&header),
        _ => vec![header],
    };
    from_texts(member, &Vec::from_iter(texts.iter().map(String::as_str)), TimeFormat::Rfc822).map(Some)
}

struct Request<'a> {
    codec: Codec<'a>,
    labels: Vec<(&'a str, &'a str)>,
    /// Each parameter of the query string has all its values here. The pattern's own parameters are left out.
    query: BTreeMap<&'a str, Vec<&'a str>>,
    headers: &'a HeaderMap,
    body: &'a [u8],
}

impl Request<'_> {
    fn document(&self, member: &Member) -> Result<Value, CodecError> {
        let decode = if self.codec.protocol == Protocol::RestJson { json::decode } else { xml::decode };
        decode(self.codec.table, member, self.body)
    }

    /// Reads a member that is not one of several in the body. `siblings` are all the members of the input.
    fn member(&self, member: &Member, siblings: &[Member]) -> Result<Option<Value>, CodecError> {
        let name = member.wire_name();
        let non_empty = |map: Map<_, _>| (!map.is_empty()).then(|| map.into());
        match (member.location, &member.kind) {
            (Location::Body | Location::Attribute | Location::StatusCode, _) => Ok(None),
            (Location::Payload, _) if self.body.is_empty() => Ok(None),
            (Location::Payload, Kind::Blob) => Ok(Some(scalar::from_bytes(self.body))),
            (Location::Payload, Kind::String) => Ok(Some(utf8(self.body)?.into())),
            (Location::Payload, _) => self.document(member).map(Some),
            (Location::Uri, _) => {
                let label = self.labels.iter().find(|(label, _)| *label == name);
                label
                    .map(|(_, text)| scalar::parse(member, &uri::unescape(text)?, TimeFormat::Iso8601))
                    .transpose()
            }
            (Location::Querystring, Kind::Map(_, item)) => {
                let is_claimed = |key: &str| {
                    siblings
                        .iter()
                        .any(|other| other.location == Location::Querystring && other.wire_name() == key)
                };
                let free = self.query.iter().filter(|(key, _)| !is_claimed(key));
                free.map(|(&key, texts)| Ok((key.to_owned(), from_texts(item, texts, TimeFormat::Iso8601)?)))
                    .collect::<Result<_, _>>()
                    .map(non_empty)
            }
            (Location::Querystring, _) => {
                self.query.get(name).map(|texts| from_texts(member, texts, TimeFormat::Iso8601)).transpose()
            }
            (Location::Headers, Kind::Map(_, item)) => {
                let (prefix, mut decoded) = (name.to_ascii_lowercase(), Map::new());
                for header in self.headers.keys().map(HeaderName::as_str) {
                    if let Some(key) = header.strip_prefix(&prefix) {
                        decoded.extend(
                            from_header(item, self.headers, header)?.map(|value| (key.to_owned(), value)),
                        );
                    }
                }
                Ok(non_empty(decoded))
            }
            (Location::Header | Location::Headers, _) => from_header(member, self.headers, name),
        }
    }
}

pub(super) fn decode(
    codec: Codec<'_>,
    operation: &OperationShapes,
    head: &Parts,
    body: &[u8],
) -> Result<Value, CodecError> {
    let (pattern, fixed_query) = operation.uri.split_once('?').unwrap_or((&operation.uri, ""));
    let labels = uri::labels(pattern, head.uri.path())
        .ok_or_else(|| CodecError::new(format!("must have a path of the form {pattern}")))?;
    let pairs = uri::pairs(head.uri.query().unwrap_or_default())?;
    let mut request = Request { codec, labels, query: BTreeMap::new(), headers: &head.headers, body };
    for (name, value) in &pairs {
        if !uri::raw_pairs(fixed_query).any(|fixed| fixed == (name, value)) {
            request.query.entry(name).or_default().push(value);
        }
    }
    let members = &codec.table.structure_of(&operation.input)?.members;
    let has_document = !body.is_empty() && members.iter().any(|member| member.location == Location::Body);
    let mut decoded = if has_document { request.document(&operation.input)? } else { Map::new().into() };
    for member in members {
        if let Some(value) = request.member(member, members).map_err(|error| error.inside(member))? {
            decoded[&member.name] = value;
        }
    }
    Ok(decoded)
}

fn set_header(headers: &mut HeaderMap, name: &str, member: &Member, value: &Value) -> Result<(), CodecError> {
    let text = match &member.kind {
        Kind::List(item) => {
            let texts = as_list(value)?.iter().map(|value| scalar::format(item, value, TimeFormat::Rfc822));
            texts.map(|text| text.map(quote_in_header)).collect::<Result<Vec<_>, _>>()?.join(", ")
        }
        _ => scalar::format(member, value, TimeFormat::Rfc822)?,
    };
    let unfit = || CodecError::new("does not fit in a header");
    let name = HeaderName::try_from(name).map_err(|_| unfit())?;
    headers.try_insert(name, HeaderValue::try_from(text).map_err(|_| unfit())?).map_err(|_| unfit())?;
    Ok(())
}

/// Writes the members that belong in the headers or the status.
pub(super) fn encode_head(
    members: &[(&Member, &Value)],
    response: &mut Response<Vec<u8>>,
) -> Result<(), CodecError> {
    for &(member, value) in members {
        let name = member.wire_name();
        let written = match (member.location, &member.kind) {
            (Location::Header, _) => set_header(response.headers_mut(), name, member, value),
            (Location::Headers, Kind::Map(_, item)) => {
                as_object(value)?.iter().try_for_each(|(key, value)| {
                    set_header(response.headers_mut(), &format!("{name}{key}"), item, value)
                })
            }
            (Location::StatusCode, _) => value
                .as_u64()
                .and_then(|status| StatusCode::from_u16(status.try_into().ok()?).ok())
                .map(|status| *response.status_mut() = status)
                .ok_or_else(|| CodecError::new("must be an HTTP status")),
            _ => Ok(()),
        };
        written.map_err(|error| error.inside(member))?;
    }
    Ok(())
}

fn encode_document(codec: Codec<'_>, member: &Member, value: &Value) -> Result<Vec<u8>, CodecError> {
    if codec.protocol == Protocol::RestJson {
        return Ok(json::encode(codec.table, member, value)?.to_string().into_bytes());
    }
    let root = match (&member.location_name, &member.kind) {
        (None, Kind::Structure(shape)) => shape,
        _ => member.wire_name(),
    };
    let mut xml = xml::Writer::new(codec.table);
    xml.element(root, member, value)?;
    Ok(xml.finish())
}

pub(super) fn encode(
    codec: Codec<'_>,
    operation: &OperationShapes,
    reply: &Value,
    response: &mut Response<Vec<u8>>,
) -> Result<(), CodecError> {
    let structure = codec.table.structure_of(&operation.output)?;
    let members = structure.present(reply)?;
    let has = |location| structure.members.iter().any(|member| member.location == location);
    let mut set_type = |name| response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(name));
    let body = match members.iter().find(|(member, _)| member.location == Location::Payload) {
        Some((Member { kind: Kind::Blob, .. }, value)) => {
            set_type("application/octet-stream");
            scalar::to_bytes(as_text(value)?)?
        }
        Some((Member { kind: Kind::String, .. }, value)) => {
            set_type("text/plain");
            as_text(value)?.into()
        }
        Some((member, value)) => encode_document(codec, member, value)?,
        None if has(Location::Payload)
            || operation.status == StatusCode::NO_CONTENT && !has(Location::Body) =>
        {
            Vec::new()
        }
        None if has(Location::Body) || codec.protocol == Protocol::RestJson => {
            encode_document(codec, &operation.output, reply)?
        }
        None => Vec::new(),
    };
    *response.body_mut() = body;
    *response.status_mut() = StatusCode::from_u16(operation.status).unwrap_or_default();
    encode_head(&members, response)
}
