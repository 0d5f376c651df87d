//! Where each member of a request was written, by the path that validation gives it.

use std::collections::BTreeMap;

use super::tree::Span;

#[derive(Debug, Default)]
pub(super) struct SourceMap(BTreeMap<String, Location>);

#[derive(Debug)]
pub(super) struct Location {
    /// Absent for an item of a list.
    pub(super) key: Option<Span>,
    /// Absent for null, and for a list or an object, which may span many lines.
    pub(super) scalar: Option<Span>,
    pub(super) start: usize,
}

impl SourceMap {
    pub(super) fn insert(&mut self, path: String, location: Location) {
        self.0.insert(path, location);
    }

    /// The member's value, or if it was not written, the nearest thing around it that was.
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

    /// The member's value, only if it was written and is a scalar.
    pub(super) fn scalar(&self, path: &str) -> Option<&Span> {
        self.0.get(path)?.scalar.as_ref()
    }

    pub(super) fn key(&self, path: &str) -> Option<Span> {
        self.0.get(path).and_then(|location| location.key.clone()).or_else(|| self.value(path))
    }
}
