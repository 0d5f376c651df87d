use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::Result;
use stowline_bootstrap::Platform;
use stowline_bootstrap::check::{Severity, check};

use crate::verdict::{self, Finding, Verdict};
use crate::{files, terminal};

/// Find the faults in anyone's user data, without running it.
///
/// Reads scripts, cloud-config, MIME and the EC2Launch forms, also in base64, gzip or UTF-16. Exits 1 on a
/// fault. Findings go to standard error.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  stowline bootstrap check user-data.txt")]
pub(crate) struct Args {
    /// `-` is standard input.
    #[arg(value_name = "FILE", required = true)]
    files: Vec<PathBuf>,
    /// Whose size limit holds: ec2, openstack, azure, gce or none [default: the usual one for the format]
    #[arg(long)]
    platform: Option<Platform>,
    /// Print a JSON list, with each file's verdict and findings.
    #[arg(long)]
    json: bool,
}

fn findings(path: &Path, args: &Args) -> Result<Vec<Finding>> {
    let (name, bytes) = files::read(path)?;
    let name = terminal::text(&name);
    let report = check(&bytes, args.platform, stowline_agent::check_ecs_config_line);
    for finding in &report.findings {
        let line = finding.line.map(|line| format!(":{line}")).unwrap_or_default();
        let severity = match finding.severity {
            Severity::Error => "error",
            Severity::Warning => "warning",
        };
        terminal::note(format_args!("{name}{line}: {severity}: {}", terminal::text(&finding.message)));
    }
    if report.omitted > 0 {
        terminal::note(format_args!("{name}: {} more findings are not shown", report.omitted));
    }
    if !report.has_faults() && !args.json {
        terminal::print(format_args!("{name} passes ({})", report.format))?;
    }
    Ok(report.findings.iter().map(Into::into).collect())
}

pub(super) fn execute(args: &Args) -> Result<ExitCode> {
    let verdict_of = |path: &PathBuf| Verdict::new(path, findings(path, args).inspect_err(terminal::error));
    verdict::conclude(&Vec::from_iter(args.files.iter().map(verdict_of)), args.json)
}
