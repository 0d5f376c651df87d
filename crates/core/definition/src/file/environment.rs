//! Reads a file of variables, by the rules that ECS and `docker run --env-file` share.
//!
//! Values may be secret, so no message quotes a line.

use std::collections::BTreeMap;

use super::encoding;

#[derive(Debug, Default, PartialEq, Eq)]
pub struct EnvironmentFile {
    /// The values by name. A name that stands alone has `None`, since Docker takes its value from its own
    /// environment.
    pub variables: BTreeMap<String, Option<String>>,
    pub warnings: Vec<String>,
}

/// Parses the file. A later line wins over an earlier one. The error does not name the file.
pub fn environment_file(bytes: &[u8]) -> Result<EnvironmentFile, String> {
    let mut file = EnvironmentFile::default();
    for (number, line) in (1..).zip(encoding::source(bytes)?.lines()) {
        let line = line.trim_start();
        if line.is_empty() || line.starts_with('#') {
            continue;
        }
        // Docker refuses `export`, so such a line was written for a shell.
        let exported = line.strip_prefix("export").filter(|rest| rest.starts_with([' ', '\t']));
        let line = exported.map_or(line, str::trim_start);
        let (written, value) = line.split_once('=').map_or((line, None), |(name, value)| (name, Some(value)));
        let name = written.trim_end();
        if name.is_empty() || !name.chars().all(|c| c.is_alphanumeric() || "_-.:/".contains(c)) {
            return Err(format!("line {number} is not NAME=VALUE"));
        }
        let value = value.map(|value| match (exported, name == written) {
            (Some(_), _) => unquoted(value.trim()).unwrap_or(value.trim()),
            (None, false) => value.trim(),
            (None, true) => value,
        });
        if let Some(value) = value {
            if value.starts_with(['"', '\'']) && !value[1..].contains(&value[..1]) {
                return Err(format!(
                    "line {number} opens a quote that it does not close, and a value cannot span lines"
                ));
            }
            if let Some(part) = likely_unintended(value).filter(|_| exported.is_none()) {
                file.warnings.push(format!("line {number}: as on ECS, the value of {name} includes {part}"));
            }
        }
        file.variables.insert(name.to_owned(), value.map(str::to_owned));
    }
    Ok(file)
}

fn unquoted(value: &str) -> Option<&str> {
    ['"', '\''].into_iter().find_map(|quote| value.strip_prefix(quote)?.strip_suffix(quote))
}

/// Names the part of the value that other readers of such files would drop.
fn likely_unintended(value: &str) -> Option<&'static str> {
    if unquoted(value.trim()).is_some() {
        Some("its quotes")
    } else if value.contains(" #") {
        Some("the # and what follows it")
    } else {
        (value.trim() != value).then_some("the spaces around it")
    }
}
