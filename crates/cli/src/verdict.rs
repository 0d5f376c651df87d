//! How the commands that check files end: one exit code, and one JSON form, for every kind of file.

use std::fmt::Display;
use std::path::Path;
use std::process::ExitCode;

use serde::Serialize;
use stowline_bootstrap::check as user_data;
use stowline_definition::file;

use crate::terminal;

#[derive(Serialize)]
pub(crate) struct Verdict {
    file: String,
    valid: bool,
    findings: Vec<Finding>,
}

impl Verdict {
    /// Makes a file's verdict. A file that could not be read has that as its one finding.
    pub(crate) fn new(path: &Path, findings: Result<Vec<Finding>, impl Display>) -> Self {
        let findings =
            findings.unwrap_or_else(|error| vec![Finding::new(Severity::Error, format!("{error:#}"))]);
        let valid = findings.iter().all(|finding| finding.severity != Severity::Error);
        Self { file: path.to_string_lossy().into_owned(), valid, findings }
    }
}

pub(crate) fn conclude(verdicts: &[Verdict], as_json: bool) -> anyhow::Result<ExitCode> {
    if as_json {
        terminal::print(terminal::json(&verdicts)?)?;
    }
    Ok(if verdicts.iter().all(|verdict| verdict.valid) { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

#[derive(PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Severity {
    Error,
    Warning,
}

#[derive(Serialize)]
pub(crate) struct Finding {
    severity: Severity,
    message: String,
    help: Option<String>,
    lines: Vec<usize>,
}

impl Finding {
    pub(crate) const fn new(severity: Severity, message: String) -> Self {
        Self { severity, message, help: None, lines: Vec::new() }
    }
}

impl From<&file::Finding> for Finding {
    fn from(finding: &file::Finding) -> Self {
        let severity = match finding.severity {
            file::Severity::Error => Severity::Error,
            file::Severity::Warning => Severity::Warning,
        };
        Self {
            severity,
            message: finding.message.clone(),
            help: finding.help.clone(),
            lines: finding.lines.clone(),
        }
    }
}

impl From<&user_data::Finding> for Finding {
    fn from(finding: &user_data::Finding) -> Self {
        let severity = match finding.severity {
            user_data::Severity::Error => Severity::Error,
            user_data::Severity::Warning => Severity::Warning,
        };
        Self { lines: Vec::from_iter(finding.line), ..Self::new(severity, finding.message.clone()) }
    }
}
