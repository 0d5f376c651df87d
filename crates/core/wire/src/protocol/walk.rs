//! What every codec needs while it walks a message: the limits, the error, and access to a reply's values.

use std::fmt;

use serde_json::{Map, Value};

use super::table::{Member, Structure};

/// Structures, lists and maps may be nested this deep. Real requests have about ten levels.
pub const MAX_DEPTH: usize = 64;
/// A request may hold this many values, and no list index may be higher.
pub const MAX_VALUES: usize = 100_000;

/// Says why a message does not fit its shape. It never quotes a value, which may be a secret.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct CodecError {
    /// The path has the names of members, and no list positions or map keys.
    path: String,
    problem: String,
}

impl CodecError {
    /// `problem` is the rest of a sentence whose subject is the member, such as "must be a number".
    pub(super) fn new(problem: impl Into<String>) -> Self {
        Self { path: String::new(), problem: problem.into() }
    }

    pub(super) fn too_many_values() -> Self {
        Self::new(format!("has over {MAX_VALUES} values"))
    }

    pub(super) fn inside(mut self, member: &Member) -> Self {
        self.path =
            if self.path.is_empty() { member.name.clone() } else { format!("{}.{}", member.name, self.path) };
        self
    }
}

impl fmt::Display for CodecError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}.", if self.path.is_empty() { "The message" } else { &self.path }, self.problem)
    }
}

impl std::error::Error for CodecError {}

/// Counts the values of one request.
#[derive(Default)]
pub(super) struct Budget {
    values: usize,
}

impl Budget {
    /// Accounts for one value that has `depth` others around it.
    pub(super) fn spend(&mut self, depth: usize) -> Result<(), CodecError> {
        self.values += 1;
        if depth > MAX_DEPTH {
            Err(CodecError::new(format!("is nested over {MAX_DEPTH} levels deep")))
        } else if self.values > MAX_VALUES {
            Err(CodecError::too_many_values())
        } else {
            Ok(())
        }
    }
}

impl Structure {
    /// Keeps the name of a member that the table lacks, unless a handler would take it for one that it has.
    pub(super) fn note_unknown(&self, name: &str, decoded: &mut Map<String, Value>) {
        if self.members.iter().all(|member| member.name != name) {
            decoded.insert(name.to_owned(), "".into());
        }
    }

    pub(super) fn finish(&self, decoded: Map<String, Value>) -> Result<Value, CodecError> {
        let is_known = |name: &String| self.members.iter().any(|member| member.name == *name);
        if self.union && (decoded.len() != 1 || !decoded.keys().all(is_known)) {
            return Err(CodecError::new("must have exactly one of its members"));
        }
        Ok(decoded.into())
    }

    /// Returns the members that a reply sets, in the model's order.
    pub(super) fn present<'a>(
        &'a self,
        value: &'a Value,
    ) -> Result<Vec<(&'a Member, &'a Value)>, CodecError> {
        let object = as_object(value)?;
        let with_value = |member: &'a Member| Some((member, object.get(&member.name)?));
        Ok(self.members.iter().filter_map(with_value).filter(|(_, value)| !value.is_null()).collect())
    }
}

pub(super) fn as_object(value: &Value) -> Result<&Map<String, Value>, CodecError> {
    value.as_object().ok_or_else(|| CodecError::new("must be an object"))
}

pub(super) fn as_list(value: &Value) -> Result<&[Value], CodecError> {
    value.as_array().map(Vec::as_slice).ok_or_else(|| CodecError::new("must be a list"))
}

pub(super) fn as_text(value: &Value) -> Result<&str, CodecError> {
    value.as_str().ok_or_else(|| CodecError::new("must be a string"))
}

pub(super) fn utf8(bytes: &[u8]) -> Result<&str, CodecError> {
    str::from_utf8(bytes).map_err(|_| CodecError::new("is not valid UTF-8"))
}
