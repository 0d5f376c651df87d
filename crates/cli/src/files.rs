//! Reads the files that commands are given.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail};
use stowline_definition::Normalised;
use stowline_definition::file::{self, Checked, MAX_FILE_BYTES};
use stowline_model::node::NodeFacts;

use crate::terminal;

/// A file's name for messages, and its bytes. `-` is standard input, and the AWS CLI's `file://`
/// prefix is understood. Reading stops one byte past the limit, which the loader then reports.
pub(crate) fn read(path: &Path) -> Result<(String, Vec<u8>)> {
    let path = path.to_str().and_then(|text| text.strip_prefix("file://")).map_or(path, Path::new);
    let name = if path == "-" { "standard input".to_owned() } else { path.display().to_string() };
    let mut bytes = Vec::new();
    let source: io::Result<Box<dyn Read>> = if path == "-" {
        Ok(Box::new(io::stdin()))
    } else {
        File::open(path).map(|file| Box::new(file) as _)
    };
    source
        .and_then(|source| source.take(MAX_FILE_BYTES as u64 + 1).read_to_end(&mut bytes))
        .with_context(|| format!("cannot read {name}"))?;
    Ok((name, bytes))
}

/// Loads a task definition and shows its findings on standard error.
pub(crate) fn check(path: &Path) -> Result<Checked> {
    let (name, bytes) = read(path)?;
    let checked = file::check(&name, &bytes);
    let report = checked.render(terminal::stderr_has_colour());
    if !report.is_empty() {
        terminal::note(report.trim_end());
    }
    if let Some(Ok(plan)) =
        checked.normalised.as_ref().map(|it| stowline_definition::plan(&it.definition, None, &[], &[]))
    {
        for refusal in stowline_server::refused_labels(&plan.spec) {
            terminal::warning(&format!("{name}: the Traefik feed will refuse {refusal}"));
        }
    }
    Ok(checked)
}

/// A definition that ECS would register, though `check` may find fault with it.
pub(crate) fn definition(path: &Path) -> Result<Normalised> {
    match check(path)?.normalised {
        Some(normalised) => Ok(normalised),
        None => bail!("{} is not a valid task definition", path.display()),
    }
}

pub(crate) fn fleet(path: &Path) -> Result<Vec<NodeFacts>> {
    let (name, bytes) = read(path)?;
    let value = file::read_value(&name, &bytes)
        .map_err(|report| anyhow!("{}", report.strip_prefix("error: ").unwrap_or(&report)))?;
    stowline_agent::simulate::parse_fleet(&value).context(name)
}
