//! A JSON or YAML document, with the position of everything in it.

use stowline_query::excerpt;

use super::Finding;
use super::template::UnresolvedValue;

/// A range of byte offsets into the source.
pub(super) type Span = std::ops::Range<usize>;

/// This limit bounds every recursion over a tree.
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
    /// The entries in the order written, with repeated keys included.
    Object(Vec<Entry>),
    /// A value under a YAML tag with no standard meaning, such as `!Ref`.
    Tagged(String, Box<Node>),
    /// A value that a template's function could not give.
    Unresolved(Box<UnresolvedValue>),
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

    /// Whether the entry holds a comment, an editor's schema or YAML anchors.
    pub(super) fn is_annotation(&self) -> bool {
        ["//", "_comment", "$schema", "x-"].iter().any(|prefix| self.key.starts_with(prefix))
    }
}

impl Node {
    pub(super) fn scalar(&self) -> Option<&str> {
        match &self.value {
            Value::Boolean(text) | Value::Number(text) | Value::Text(text) => Some(text),
            Value::Null | Value::List(_) | Value::Object(_) | Value::Tagged(..) | Value::Unresolved(_) => {
                None
            }
        }
    }

    /// Returns a list's items, and nothing for any other value.
    pub(super) fn items(&self) -> &[Self] {
        if let Value::List(items) = &self.value { items } else { &[] }
    }

    /// Returns an object's entries, and nothing for any other value.
    pub(super) fn entries(&self) -> &[Entry] {
        if let Value::Object(entries) = &self.value { entries } else { &[] }
    }

    pub(super) fn entry(&self, key: &str) -> Option<&Entry> {
        self.entries().iter().find(|entry| entry.is(key))
    }

    pub(super) fn entry_mut(&mut self, key: &str) -> Option<&mut Entry> {
        let Value::Object(entries) = &mut self.value else { return None };
        entries.iter_mut().find(|entry| entry.is(key))
    }

    /// Makes a node with another value and the same span.
    pub(super) fn with(&self, value: Value) -> Self {
        Self { span: self.span.clone(), value }
    }

    /// Sets every span to `place`, for a tree that was parsed from text that stands there in the file.
    pub(super) fn relocate(&mut self, place: &Span) {
        self.span = place.clone();
        match &mut self.value {
            Value::List(items) => items.iter_mut().for_each(|item| item.relocate(place)),
            Value::Object(entries) => {
                for entry in entries {
                    entry.key_span = place.clone();
                    entry.node.relocate(place);
                }
            }
            Value::Tagged(_, inner) => inner.relocate(place),
            _ => {}
        }
    }

    pub(super) fn whole_number(&self) -> Option<i64> {
        let text = self.scalar()?.trim();
        // In "1.000" the full stop may well separate thousands.
        let ambiguous = text.split_once('.').is_some_and(|(_, decimals)| decimals.len() == 3);
        let is_whole = |number: &f64| number.fract() == 0.0 && number.abs() < 1e15 && !ambiguous;
        text.parse().ok().or_else(|| text.parse().ok().filter(is_whole).map(|number| number as i64))
    }

    /// Counts this value and all the values within it.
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
            Value::Tagged(tag, _) => format!("the YAML tag {}", excerpt(tag)),
            Value::Unresolved(_) => "a value that is not known".to_owned(),
        }
    }
}

pub(super) fn too_deep(place: Span) -> Finding {
    Finding::error(format!("the file is nested more than {MAX_DEPTH} levels deep")).at(place)
}
