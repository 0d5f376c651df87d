//! Findings, and the mapping from a line of an inner script to a line of the file.

use std::cmp::Reverse;

use super::boot::Machine;

const MAX_FINDINGS: usize = 100;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Severity {
    Error,
    Warning,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Finding {
    pub severity: Severity,
    /// The line, counted from 1 in the text without any outer base64 or gzip. `None` means the whole text.
    pub line: Option<usize>,
    /// The message may quote a few characters of the input, control characters included.
    pub message: String,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Report {
    /// What the input was taken for, such as `cloud-config in gzip in base64`.
    pub format: String,
    /// The findings in order of line. When there are too many, errors are kept before warnings.
    pub findings: Vec<Finding>,
    pub omitted: usize,
}

impl Report {
    pub(super) fn new(format: String, mut findings: Vec<Finding>) -> Self {
        findings.sort_by_key(|finding| (finding.severity, finding.line));
        findings.dedup();
        let omitted = findings.len().saturating_sub(MAX_FINDINGS);
        findings.truncate(MAX_FINDINGS);
        findings.sort_by_key(|finding| (Reverse(finding.line.is_some()), finding.line));
        Self { format, findings, omitted }
    }

    pub fn has_faults(&self) -> bool {
        self.findings.iter().any(|finding| finding.severity == Severity::Error)
    }
}

pub(super) struct Reporter<'a> {
    findings: &'a mut Vec<Finding>,
    pub(super) machine: &'a mut Machine,
    /// How many documents enclose the current one.
    pub(super) depth: usize,
}

impl<'a> Reporter<'a> {
    pub(super) fn new(findings: &'a mut Vec<Finding>, machine: &'a mut Machine) -> Self {
        Self { findings, machine, depth: 0 }
    }

    pub(super) fn error(&mut self, line: usize, message: impl Into<String>) {
        self.findings.push(Finding { severity: Severity::Error, line: Some(line), message: message.into() });
    }

    pub(super) fn warning(&mut self, line: usize, message: impl Into<String>) {
        self.findings.push(Finding {
            severity: Severity::Warning,
            line: Some(line),
            message: message.into(),
        });
    }

    pub(super) fn whole(&mut self, severity: Severity, message: impl Into<String>) {
        self.findings.push(Finding { severity, line: None, message: message.into() });
    }

    /// Checks an inner text. `place` maps its lines to lines of the current text.
    pub(super) fn within(&mut self, place: impl Fn(usize) -> usize, check: impl FnOnce(&mut Reporter)) {
        let start = self.findings.len();
        check(&mut Reporter { findings: self.findings, machine: self.machine, depth: self.depth + 1 });
        for finding in &mut self.findings[start..] {
            finding.line = Some(place(finding.line.unwrap_or(1)));
        }
    }

    /// Checks an inner text that stands encoded at `line`.
    pub(super) fn check_encoded(&mut self, line: usize, check: impl FnOnce(&mut Reporter)) {
        let start = self.findings.len();
        self.within(|inner| inner, check);
        for finding in &mut self.findings[start..] {
            let inner = finding.line.replace(line).unwrap_or(1);
            finding.message += &format!(" (line {inner} of the decoded text)");
        }
    }
}

/// Puts a piece of the input in backticks, and shortens it if it is long.
pub(super) fn quote(text: &str) -> String {
    match text.char_indices().nth(60) {
        Some((end, _)) => format!("`{}...`", &text[..end]),
        None => format!("`{text}`"),
    }
}
