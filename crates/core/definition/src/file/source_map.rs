//! Where each member of a request was written, by the path that validation gives it.

use std::collections::BTreeMap;

use super::tree::Span;

#[derive(Debug, Default)]
pub(super) struct SourceMap(BTreeMap<String, Location>);

#[derive(Debug)]
pub(super) struct Location {
    /// The key's span. An item of a list has none.
    pub(super) key: Option<Span>,
    /// The value's span, if it is a scalar. A list or an object may span many lines.
    pub(super) scalar: Option<Span>,
    pub(super) start: usize,
}

impl SourceMap {
    pub(super) fn insert(&mut self, path: String, location: Location) {
        self.0.insert(path, location);
    }

    /// Returns the span of the member's value or, if that was not written, of the nearest member around it.
    pub(super) fn value(&self, mut path: &str) -> Option<Span> {
        loop {
            if let Some(Location { key, scalar, start }) = self.0.get(path) {
                // An opening brace says little, so an item of a list is shown by its name.
                let name = || self.0.get(&format!("{path}.name"))?.scalar.clone();
                return Some(scalar.clone().or(key.clone()).or_else(name).unwrap_or(*start..start + 1));
            }
            path = &path[..path.rfind(['.', '['])?];
        }
    }

    /// Returns the span of the member's value, only if it was written and is a scalar.
    pub(super) fn scalar(&self, path: &str) -> Option<&Span> {
        self.0.get(path)?.scalar.as_ref()
    }

    pub(super) fn key(&self, path: &str) -> Option<Span> {
        self.0.get(path).and_then(|location| location.key.clone()).or_else(|| self.value(path))
    }
}
