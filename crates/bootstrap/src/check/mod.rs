//! Finds the faults that keep a machine from running its user data, without running any of it.
//!
//! Scripts are read only far enough to tell commands from strings, comments and here-documents.
//! Where that leaves doubt the checker says nothing, or warns.

mod cursor;
mod document;
mod encoding;
mod foreign;
mod mime;
mod powershell;
mod report;
mod shell;
mod tags;
mod tree;
mod yaml;

pub(crate) use document::is_shell;
pub(crate) use powershell::needs_own_block;
pub use report::{Finding, Report, Severity};
pub(crate) use tags::first_tag;

use crate::Platform;
use document::Kind;
use report::Reporter;

/// More than this is not read, whether it is given or comes out of gzip.
pub const MAX_BYTES: usize = 1 << 20;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Language {
    Shell,
    PowerShell,
}

impl Language {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Shell => "shell",
            Self::PowerShell => "PowerShell",
        }
    }

    fn check(self, text: &str, reporter: &mut Reporter) {
        match self {
            Self::Shell => foreign::in_shell(&shell::scan(text), reporter),
            Self::PowerShell => foreign::in_powershell(&powershell::scan(text), reporter),
        }
    }
}

/// With no `platform`, the size limit is the usual one for the format.
pub fn check(bytes: &[u8], platform: Option<Platform>) -> Report {
    let mut findings = Vec::new();
    let mut reporter = Reporter::new(&mut findings);
    let mut format = Vec::new();
    match encoding::unwrap(bytes) {
        Err(problem) => reporter.whole(Severity::Error, problem),
        Ok(unwrapped) => {
            let kind = document::check(&unwrapped.content, &mut reporter);
            if kind == Kind::PowerShell && platform == Some(Platform::Ec2) {
                reporter
                    .warning(1, "EC2 runs PowerShell only between `<powershell>` tags, or in EC2Launch YAML");
            }
            let platform = platform.unwrap_or(kind.usual_platform());
            if unwrapped.size > platform.limit() {
                reporter.whole(Severity::Error, platform.excess(unwrapped.size));
            }
            format.push(kind.name());
            format.extend(unwrapped.layers.iter().rev());
        }
    }
    Report::new(format.join(" in "), findings)
}

/// The line and the message of the first error in a fragment of a script.
pub(crate) fn first_fault(text: &str, language: Language) -> Option<(usize, String)> {
    let mut findings = Vec::new();
    language.check(text, &mut Reporter::new(&mut findings));
    let errors = findings.into_iter().filter(|finding| finding.severity == Severity::Error);
    errors.map(|finding| (finding.line.unwrap_or(1), finding.message)).min_by_key(|(line, _)| *line)
}
