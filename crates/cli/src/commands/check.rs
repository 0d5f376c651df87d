use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::Result;
use stowline_definition::file::{Checked, Definition, Purpose};

use crate::files::{self, FileOptions};
use crate::terminal;
use crate::verdict::{self, Verdict};

/// Validate task definitions, with no server.
///
/// Exits 0 if all are valid and can start here, and 1 if not. Warnings and errors go to standard error.
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  stowline check --print saved.yaml > task.json\n  \
                        stowline check stack.yaml --param Greeting=hi")]
pub(crate) struct Args {
    /// Task definitions or CloudFormation templates, in JSON or YAML; `-` is standard input.
    #[arg(value_name = "FILE", required = true)]
    files: Vec<PathBuf>,
    /// Write each definition that ECS would take as the RegisterTaskDefinition JSON that it stands for.
    #[arg(long)]
    print: bool,
    /// Print a JSON list, with each file's verdict and findings.
    #[arg(long, conflicts_with = "print")]
    json: bool,
    #[command(flatten)]
    file: FileOptions,
}

fn report(path: &Path, checked: &Checked) -> Result<()> {
    for definition in &checked.definitions {
        let resource = definition.resource.as_ref().map(|id| format!(": {id}")).unwrap_or_default();
        let mut line = format!("{}{resource} is valid", path.display());
        if definition.has_placeholders {
            line += ", apart from its placeholders";
        }
        if !definition.needs.is_empty() {
            line += &format!("; its task must supply {}", definition.needs.join(", "));
        }
        terminal::print(terminal::text(&line))?;
    }
    Ok(())
}

/// Prints each definition that ECS would take. One that cannot run here may still be wanted for ECS.
fn print(checked: &Checked) -> Result<()> {
    let requests: Option<Vec<_>> = checked.definitions.iter().map(Definition::request).collect();
    for request in requests.unwrap_or_default() {
        terminal::print(terminal::json(&request)?)?;
    }
    Ok(())
}

pub(crate) fn execute(args: &Args) -> Result<ExitCode> {
    let inputs = args.file.inputs(Purpose::Check);
    let (mut read, mut verdicts) = (Vec::new(), Vec::new());
    for path in &args.files {
        let checked = files::check(path, &inputs).inspect_err(terminal::error);
        verdicts.push(Verdict::new(
            path,
            checked.as_ref().map(|checked| checked.findings.iter().map(Into::into).collect()),
        ));
        let Ok(checked) = checked else { continue };
        if args.print {
            print(&checked)?;
        } else if !args.json && !checked.has_errors() {
            report(path, &checked)?;
        }
        read.push(checked);
    }
    files::warn_of_unused(&inputs, &read);
    verdict::conclude(&verdicts, args.json)
}
