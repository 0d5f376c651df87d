use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::Result;

use crate::{files, terminal};

/// Validate task definitions, with no server.
///
/// Exits 0 if all are valid, and 1 if not. Warnings and errors go to standard error.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  stowline check --print saved.yaml > task.json")]
pub(crate) struct Args {
    /// JSON or YAML; `-` is standard input.
    #[arg(value_name = "FILE", required = true)]
    files: Vec<PathBuf>,
    /// Write each valid definition as the RegisterTaskDefinition JSON that it stands for.
    #[arg(long)]
    print: bool,
}

fn is_valid(path: &Path, print: bool) -> Result<bool> {
    let checked = files::check(path)?;
    let Some(normalised) = checked.normalised.as_ref().filter(|_| !checked.has_errors()) else {
        return Ok(false);
    };
    if print {
        terminal::print(serde_json::to_string_pretty(&normalised.to_request())?)?;
    } else {
        terminal::print(format_args!("{} is valid", terminal::text(&path.display().to_string())))?;
    }
    Ok(true)
}

pub(crate) fn execute(args: &Args) -> Result<ExitCode> {
    let mut all_valid = true;
    for path in &args.files {
        all_valid &= is_valid(path, args.print).inspect_err(terminal::error).unwrap_or(false);
    }
    Ok(if all_valid { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
