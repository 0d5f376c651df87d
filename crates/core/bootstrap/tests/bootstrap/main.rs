#![allow(clippy::unwrap_used)]

mod booting;
mod checking;
mod plans;
mod rendering;
mod robustness;
mod wrappers;

use stowline_bootstrap::check::{Report, Severity};
use stowline_bootstrap::{Join, LinuxFormat, Plan, Platform, Recipe, Target, WindowsFormat};

const DIGEST: &str = "0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef";

/// Checks without validating the agent's settings. The agent does that, so the program's own tests cover
/// them.
fn check(bytes: &[u8], platform: Option<Platform>) -> Report {
    stowline_bootstrap::check::check(bytes, platform, |_| Ok(None))
}

fn linux(format: LinuxFormat) -> Plan {
    Plan::new("lab", Target::Linux(Recipe { format, ..Recipe::default() }))
}

fn windows(format: WindowsFormat) -> Plan {
    Plan::new("win-lab", Target::Windows(Recipe { format, ..Recipe::default() }))
}

fn every_format() -> impl Iterator<Item = Plan> {
    LinuxFormat::ALL.iter().copied().map(linux).chain(WindowsFormat::ALL.iter().copied().map(windows))
}

/// Returns a join whose CA is as long as a 4096-bit RSA certificate.
fn join() -> Join {
    let mut join = Join::new(
        "https://stowline.test:8470".parse().unwrap(),
        format!("stow1_{}_{DIGEST}", "a".repeat(48)),
    );
    join.ca_pem = Some(pem::encode(&pem::Pem::new("CERTIFICATE", [7; 1400])));
    join.programs = ["linux-x86_64", "windows-x86_64"]
        .map(|platform| (platform.to_owned(), DIGEST.parse().unwrap()))
        .into();
    join
}

/// Asserts that the errors are on these lines, where 0 means the whole text, and that they hold these words.
#[track_caller]
fn assert_faults(input: impl AsRef<[u8]>, expected: &[(usize, &str)]) {
    let report = check(input.as_ref(), None);
    let errors: Vec<_> =
        report.findings.iter().filter(|finding| finding.severity == Severity::Error).collect();
    let agree = (errors.iter().zip(expected))
        .all(|(error, (line, words))| error.line.unwrap_or(0) == *line && error.message.contains(words));
    assert!(agree && errors.len() == expected.len(), "{errors:#?}");
    assert_eq!(report.has_faults(), !expected.is_empty());
}
