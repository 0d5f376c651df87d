//! Puts a script into the wrapper that its consumer recognises.

use std::collections::BTreeSet;

use base64::prelude::{BASE64_STANDARD, Engine};

use crate::{LinuxFormat, WindowsFormat};

pub(super) fn linux(script: String, format: LinuxFormat, persist: bool) -> String {
    match format {
        LinuxFormat::Shell => script,
        LinuxFormat::CloudConfig => cloud_config(&script, persist),
        LinuxFormat::Mime => mime(script, persist),
    }
}

pub(super) fn windows(script: String, format: WindowsFormat, persist: bool) -> String {
    let pick = |always, once| if persist { always } else { once };
    match format {
        WindowsFormat::PowerShell => script,
        WindowsFormat::Ec2LaunchV1 => {
            format!("<powershell>\n{script}</powershell>\n{}", pick("<persist>true</persist>\n", ""))
        }
        // Version 1.1 needs a recent launch agent, and differs only in running before the SSM agent.
        WindowsFormat::Ec2LaunchV2 => format!(
            "version: 1.0\ntasks:\n- task: executeScript\n  inputs:\n  - frequency: {}\n    type: powershell\n    \
             runAs: localSystem\n    content: |\n{}",
            pick("always", "once"),
            indented(&script, 6),
        ),
        WindowsFormat::CloudbaseInit => format!("#ps1_sysnative\n{script}"),
    }
}

fn cloud_config(script: &str, persist: bool) -> String {
    let (path, run) = if persist {
        ("/var/lib/cloud/scripts/per-boot/stowline-bootstrap.sh", String::new())
    } else {
        let path = "/var/lib/stowline/bootstrap.sh";
        (path, format!("runcmd:\n- [bash, {path}]\n"))
    };
    let content = indented(script, 4);
    format!(
        "#cloud-config\nwrite_files:\n- path: {path}\n  permissions: '0700'\n  content: |\n{content}{run}"
    )
}

fn mime(script: String, persist: bool) -> String {
    // cloud-init damages 8-bit parts.
    let (encoding, body) = if script.is_ascii() {
        ("7bit", script)
    } else {
        ("base64", script.as_bytes().chunks(57).map(|line| BASE64_STANDARD.encode(line) + "\n").collect())
    };
    let taken: BTreeSet<usize> =
        body.split("stowline-").filter_map(|rest| rest.split_once('-')?.0.parse().ok()).collect();
    let free = (0..taken.len()).find(|number| !taken.contains(number)).unwrap_or(taken.len());
    let boundary = format!("stowline-{free}-boundary");
    let kind = if persist { "text/x-shellscript-per-boot" } else { "text/x-shellscript" };
    format!(
        "Content-Type: multipart/mixed; boundary=\"{boundary}\"\nMIME-Version: 1.0\n\n--{boundary}\n\
         Content-Type: {kind}; charset=\"utf-8\"\nContent-Transfer-Encoding: {encoding}\n\
         Content-Disposition: attachment; filename=\"stowline-bootstrap.sh\"\n\n{body}\n--{boundary}--\n"
    )
}

/// Indents the script as the body of a YAML literal block. Its first line sets the block's indentation, so it
/// must have none of its own.
fn indented(script: &str, width: usize) -> String {
    let indent = |line: &str| format!("{:1$}{line}\n", "", if line.is_empty() { 0 } else { width });
    script.lines().map(indent).collect()
}
