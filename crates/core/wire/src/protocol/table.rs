//! How an API's operations and members appear on the wire. `cargo xtask codegen` writes each table as JSON.

use std::collections::BTreeMap;

use serde::Deserialize;

use super::CodecError;

#[derive(Debug, Deserialize)]
pub struct Table {
    pub(super) namespace: Option<String>,
    /// Some timestamps are text even in JSON, so no body of this API is in the handlers' form.
    #[serde(default)]
    pub(super) has_text_timestamps: bool,
    operations: BTreeMap<String, OperationShapes>,
    /// The key is the name of the error's structure, which is also the name that handlers use.
    pub(super) errors: BTreeMap<String, ErrorShape>,
    structures: BTreeMap<String, Structure>,
}

#[derive(Debug, Deserialize)]
pub(super) struct OperationShapes {
    pub(super) uri: String,
    pub(super) status: u16,
    /// An operation with no input or no output has a structure with no members there.
    pub(super) input: Member,
    pub(super) output: Member,
    pub(super) result_wrapper: Option<String>,
}

#[derive(Debug, Deserialize)]
pub(super) struct ErrorShape {
    pub(super) code: Option<String>,
    pub(super) status: Option<u16>,
}

#[derive(Debug, Deserialize)]
pub(super) struct Structure {
    pub(super) members: Vec<Member>,
    #[serde(default)]
    pub(super) union: bool,
}

/// A member of a structure, the item of a list, or the key or value of a map.
#[derive(Debug, Deserialize)]
pub(super) struct Member {
    pub(super) name: String,
    pub(super) kind: Kind,
    pub(super) location_name: Option<String>,
    /// EC2 names a member differently in requests and in replies. This is its name in requests.
    pub(super) ec2_name: Option<String>,
    #[serde(default)]
    pub(super) location: Location,
    pub(super) time_format: Option<TimeFormat>,
    /// The items of a flattened list or map have no element or parameter around them.
    #[serde(default)]
    pub(super) flattened: bool,
    /// The pair is the name and the value of an `xmlns` attribute.
    pub(super) namespace: Option<(String, String)>,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Kind {
    String,
    /// A header carries this text as base64, because it holds JSON.
    JsonHeader,
    Boolean,
    Integer,
    Float,
    Blob,
    Timestamp,
    Document,
    Structure(String),
    List(Box<Member>),
    Map(Box<Member>, Box<Member>),
}

#[derive(Debug, Default, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) enum Location {
    #[default]
    Body,
    /// The member is the whole body.
    Payload,
    Attribute,
    Uri,
    Querystring,
    Header,
    /// The member is a map of the headers that share a prefix.
    Headers,
    StatusCode,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) enum TimeFormat {
    Iso8601,
    Rfc822,
    UnixTimestamp,
}

impl Member {
    pub(super) fn wire_name(&self) -> &str {
        self.location_name.as_deref().unwrap_or(&self.name)
    }
}

impl Table {
    pub fn empty() -> &'static Self {
        static EMPTY: Table = Table {
            namespace: None,
            has_text_timestamps: false,
            operations: BTreeMap::new(),
            errors: BTreeMap::new(),
            structures: BTreeMap::new(),
        };
        &EMPTY
    }

    pub fn parse(json: &str) -> Result<Self, serde_json::Error> {
        serde_json::from_str(json)
    }

    pub(super) fn operation(&self, name: &str) -> Result<&OperationShapes, CodecError> {
        self.operations.get(name).ok_or_else(|| CodecError::new(format!("has no known operation {name}")))
    }

    pub(super) fn structure(&self, name: &str) -> Result<&Structure, CodecError> {
        self.structures.get(name).ok_or_else(|| CodecError::new(format!("has the unknown shape {name}")))
    }

    pub(super) fn structure_of(&self, member: &Member) -> Result<&Structure, CodecError> {
        match &member.kind {
            Kind::Structure(name) => self.structure(name),
            _ => Err(CodecError::new("is not a structure")),
        }
    }
}
