//! Finds AWS credentials in the variables, the shared files or a `credential_process`. Instance
//! metadata is never asked.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, anyhow, bail, ensure};
use aws_credential_types::Credentials;
use configparser::ini::Ini;
use serde::Deserialize;

use super::variable;

const PROCESS: &str = "credential_process";
/// The settings that get credentials from elsewhere. A profile with one of them has no keys that may be
/// signed with.
const INDIRECT_SETTINGS: [&str; 4] = ["role_arn", "sso_session", "sso_start_url", "web_identity_token_file"];

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct ProcessCredentials {
    access_key_id: String,
    secret_access_key: String,
    session_token: Option<String>,
}

/// Reads a set of keys through `look`, which is given the names that they have in a profile.
fn keys(look: impl Fn(&str) -> Option<String>) -> Option<Credentials> {
    let (id, secret) = look("aws_access_key_id").zip(look("aws_secret_access_key"))?;
    Some(Credentials::new(id, secret, look("aws_session_token"), None, "stowline"))
}

fn section(override_variable: &str, file: &str, names: &[&str]) -> Result<BTreeMap<String, String>> {
    let usual = || Some(std::env::home_dir()?.join(".aws").join(file));
    let Some(path) = variable(override_variable).map(PathBuf::from).or_else(usual) else {
        return Ok(BTreeMap::new());
    };
    let read = || {
        let text = match std::fs::read_to_string(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => String::new(),
            other => other?,
        };
        let mut parser = Ini::new_cs();
        parser.set_inline_comment_symbols(Some(&[]));
        // The parser would take a byte-order mark for part of the first heading.
        parser.read(text.trim_start_matches('\u{feff}').to_owned()).map_err(|problem| anyhow!(problem))
    };
    let mut sections = read().with_context(|| format!("cannot read {}", path.display()))?;
    let entries = names.iter().filter_map(|name| sections.remove(*name)).flatten();
    Ok(entries.filter_map(|(key, value)| Some((key.to_ascii_lowercase(), value?))).collect())
}

fn from_process(line: &str) -> Result<Credentials> {
    // A backslash in a Windows path escapes nothing.
    let line = if cfg!(windows) { &line.replace('\\', "\\\\") } else { line };
    let words = shlex::split(line).context("it has an unclosed quote")?;
    let (program, arguments) = words.split_first().context("it is empty")?;
    let output = Command::new(program).args(arguments).stdin(Stdio::null()).stderr(Stdio::inherit()).output();
    let output = output.with_context(|| format!("cannot run {program}"))?;
    ensure!(output.status.success(), "{program} ended with {}", output.status);
    // The parser's own error could quote a key.
    let printed: ProcessCredentials = serde_json::from_slice(&output.stdout)
        .map_err(|_| anyhow!("{program} did not print JSON with AccessKeyId and SecretAccessKey"))?;
    Ok(Credentials::new(
        printed.access_key_id,
        printed.secret_access_key,
        printed.session_token,
        None,
        PROCESS,
    ))
}

/// Finds credentials. As in the AWS CLI, a profile that is asked for wins over the variables, which win over
/// `AWS_PROFILE`.
pub(super) fn find(profile: Option<&str>) -> Result<Credentials> {
    if let Some(credentials) = keys(|name| variable(&name.to_ascii_uppercase())).filter(|_| profile.is_none())
    {
        return Ok(credentials);
    }
    let name = profile.map(str::to_owned).or_else(|| variable("AWS_PROFILE")).unwrap_or("default".to_owned());
    let heading = format!("profile {name}");
    let headings = if name == "default" { &[&*name, &*heading][..] } else { &[&*heading] };
    let mut entries = section("AWS_CONFIG_FILE", "config", headings)?;
    entries.extend(section("AWS_SHARED_CREDENTIALS_FILE", "credentials", &[&name])?);
    if let Some(key) = INDIRECT_SETTINGS.iter().find(|key| entries.contains_key(**key)) {
        bail!(
            "the profile {name} has {key}, which this driver does not follow; use another profile with \
             `{PROCESS} = aws configure export-credentials --profile {name}`"
        );
    }
    if let Some(credentials) = keys(|key| entries.get(key).cloned()) {
        return Ok(credentials);
    }
    let line = entries.get(PROCESS).with_context(|| {
        format!(
            "there are no AWS credentials; give the server AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or \
             give the profile {name} keys or a {PROCESS}"
        )
    })?;
    from_process(line).with_context(|| format!("the {PROCESS} of the profile {name} failed"))
}
