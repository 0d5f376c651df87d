//! Finds the faults that keep a machine from running its user data, without running any of it.
//!
//! Scripts are read only far enough to tell commands from strings, comments and here-documents.
//! Where that leaves doubt the checker says nothing, or warns.

mod boot;
mod cursor;
mod document;
mod encoding;
mod mime;
mod output;
mod powershell;
mod report;
mod settings;
mod shell;
mod tags;
mod tree;
mod words;
mod wrong_language;
mod yaml;

pub(crate) use document::is_shell;
pub(crate) use powershell::needs_own_block;
pub use report::{Finding, Report, Severity};
pub use settings::SettingValidator;
pub(crate) use tags::first_tag;

use crate::Platform;
use boot::{Machine, Stage};
use cursor::Scan;
use document::Kind;
use report::Reporter;

/// The most bytes that are read, whether they are given directly or come out of gzip.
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

    /// Scans the text, and reports the faults that do not depend on when it runs.
    fn read(self, text: &str, reporter: &mut Reporter) -> Scan {
        let scan = match self {
            Self::Shell => shell::scan(text),
            Self::PowerShell => powershell::scan(text),
        };
        match self {
            Self::Shell => wrong_language::in_shell(&scan, reporter),
            Self::PowerShell => wrong_language::in_powershell(&scan, reporter),
        }
        scan
    }

    fn check(self, text: &str, stage: Stage, reporter: &mut Reporter) {
        let scan = self.read(text, reporter);
        wrong_language::yaml(&scan, self, reporter);
        match self {
            Self::Shell => boot::in_shell(&scan, stage, reporter),
            Self::PowerShell => boot::in_powershell(&scan, stage, reporter),
        }
    }
}

/// Checks user data. With no `platform`, the size limit is the usual one for the format.
pub fn check(bytes: &[u8], platform: Option<Platform>, validate_setting: SettingValidator) -> Report {
    let (mut findings, mut machine) = (Vec::new(), Machine::new(validate_setting));
    let mut reporter = Reporter::new(&mut findings, &mut machine);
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

/// Returns the line and the message of the first error in a fragment of a script.
pub(crate) fn first_fault(text: &str, language: Language) -> Option<(usize, String)> {
    let mut findings = Vec::new();
    language.read(text, &mut Reporter::new(&mut findings, &mut Machine::new(|_| Ok(None))));
    let errors = findings.into_iter().filter(|finding| finding.severity == Severity::Error);
    errors.map(|finding| (finding.line.unwrap_or(1), finding.message)).min_by_key(|(line, _)| *line)
}
