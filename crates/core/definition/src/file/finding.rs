//! What `check` has to say about a file.

use std::collections::{BTreeMap, BTreeSet};

use stowline_query::escape;

use super::tree::Span;

/// Reading stops at this many faults, and no more findings are shown.
pub(super) const MAX_FINDINGS: usize = 50;
const MAX_MESSAGE_CHARACTERS: usize = 600;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Severity {
    Error,
    Warning,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Finding {
    pub severity: Severity,
    /// The message is one line that is safe to print, as is `help`.
    pub message: String,
    pub help: Option<String>,
    /// The line numbers, counted from 1, with the main one first. The list is empty if the whole file is
    /// meant.
    pub lines: Vec<usize>,
    pub(super) places: Vec<Span>,
}

impl Finding {
    pub(super) fn error(message: impl AsRef<str>) -> Self {
        let message = printable(message.as_ref());
        Self { severity: Severity::Error, message, help: None, lines: Vec::new(), places: Vec::new() }
    }

    pub(super) fn warning(message: impl AsRef<str>) -> Self {
        Self { severity: Severity::Warning, ..Self::error(message) }
    }

    pub(super) fn is_error(&self) -> bool {
        self.severity == Severity::Error
    }

    pub(super) fn at(mut self, place: impl Into<Option<Span>>) -> Self {
        self.places.extend(place.into());
        self
    }

    pub(super) fn help(self, help: impl AsRef<str>) -> Self {
        Self { help: Some(printable(help.as_ref())), ..self }
    }
}

fn printable(text: &str) -> String {
    match text.char_indices().nth(MAX_MESSAGE_CHARACTERS) {
        Some((end, _)) => escape(&text[..end]) + "...",
        None => escape(text),
    }
}

/// Merges findings that say the same into one that has all their places.
pub(super) fn merge(findings: Vec<Finding>) -> Vec<Finding> {
    let mut merged = BTreeMap::new();
    for mut finding in findings {
        let places = std::mem::take(&mut finding.places);
        let first = merged.entry((finding.message.clone(), finding.help.clone())).or_insert(finding);
        first.places.extend(places);
    }
    for finding in merged.values_mut() {
        let mut seen = BTreeSet::new();
        finding.places.retain(|place| seen.insert(place.start));
    }
    merged.into_values().collect()
}

/// Sorts the findings, and keeps each place within one line of the source.
pub(super) fn locate_and_sort(mut findings: Vec<Finding>, source: &str) -> Vec<Finding> {
    let breaks: Vec<_> = source.match_indices('\n').map(|(offset, _)| offset).collect();
    // A fault at the very end is shown on the last line that holds anything.
    let last = source.trim_end().len();
    for finding in &mut findings {
        for place in &mut finding.places {
            let start = source.floor_char_boundary(place.start.min(last));
            let line = breaks.partition_point(|&offset| offset < start);
            let line_end = breaks.get(line).copied().unwrap_or(source.len());
            *place = start..source.ceil_char_boundary(place.end.clamp(start, line_end));
            finding.lines.push(line + 1);
        }
    }
    findings.sort_by_key(|finding| (finding.severity, finding.lines.first().copied()));
    findings
}
