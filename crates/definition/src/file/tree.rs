//! A JSON or YAML document, with the position of everything in it.

use stowline_query::excerpt;

use super::Finding;

/// Byte offsets into the source.
pub(super) type Span = std::ops::Range<usize>;

/// Bounds every recursion over a tree.
pub(super) const MAX_DEPTH: usize = 64;

#[derive(Debug, Clone)]
pub(super) struct Node {
    pub(super) span: Span,
    pub(super) value: Value,
}

/// Scalars keep their spelling, since `1.10` or `True` may turn out to be wanted as text.
#[derive(Debug, Clone)]
pub(super) enum Value {
    Null,
    Boolean(String),
    Number(String),
    Text(String),
    List(Vec<Node>),
    /// In the order written, repeated keys included.
    Object(Vec<Entry>),
    /// A value under a YAML tag with no standard meaning, such as `!Ref`.
    Tagged(String),
}

#[derive(Debug, Clone)]
pub(super) struct Entry {
    pub(super) key: String,
    pub(super) key_span: Span,
    pub(super) node: Node,
}

impl Entry {
    pub(super) fn is(&self, key: &str) -> bool {
        self.key.eq_ignore_ascii_case(key)
    }
}

impl Node {
    pub(super) fn scalar(&self) -> Option<&str> {
        match &self.value {
            Value::Boolean(text) | Value::Number(text) | Value::Text(text) => Some(text),
            Value::Null | Value::List(_) | Value::Object(_) | Value::Tagged(_) => None,
        }
    }

    pub(super) fn entry(&self, key: &str) -> Option<&Entry> {
        let Value::Object(entries) = &self.value else { return None };
        entries.iter().find(|entry| entry.is(key))
    }

    pub(super) fn whole_number(&self) -> Option<i64> {
        let text = self.scalar()?.trim();
        // In "1.000" the full stop may well separate thousands.
        let ambiguous = text.split_once('.').is_some_and(|(_, decimals)| decimals.len() == 3);
        let is_whole = |number: &f64| number.fract() == 0.0 && number.abs() < 1e15 && !ambiguous;
        text.parse().ok().or_else(|| text.parse().ok().filter(is_whole).map(|number| number as i64))
    }

    /// This value and all within it.
    pub(super) fn count(&self) -> usize {
        1 + match &self.value {
            Value::List(items) => items.iter().map(Self::count).sum(),
            Value::Object(entries) => entries.iter().map(|entry| entry.node.count()).sum(),
            _ => 0,
        }
    }

    pub(super) fn describe(&self) -> String {
        match &self.value {
            Value::Null => "null".to_owned(),
            Value::Boolean(text) | Value::Number(text) => excerpt(text),
            Value::Text(text) => format!("the text '{}'", excerpt(text)),
            Value::List(_) => "a list".to_owned(),
            Value::Object(_) => "an object".to_owned(),
            Value::Tagged(tag) => format!("the YAML tag {}", excerpt(tag)),
        }
    }
}

pub(super) fn too_deep(place: Span) -> Finding {
    Finding::error(format!("the file is nested more than {MAX_DEPTH} levels deep")).at(place)
}
