//! The PowerShell script and the module, which share the functions of `scripts/windows`.
//!
//! The script is ASCII, because Windows PowerShell reads a file without a byte-order mark in the
//! machine's code page, where some bytes of UTF-8 are quotes.

use base64::prelude::{BASE64_STANDARD, Engine};

use super::{Action, RenderInput, sequence};
use crate::check::needs_own_block;
use crate::{PowerShell, Recipe, WindowsFormat, WindowsStep};

pub(super) const PLATFORM: &str = "windows-x86_64";

const FUNCTIONS: &str = include_str!("../../scripts/windows/functions.ps1");
const MODULE: &str = include_str!("../../scripts/windows/module.ps1");

/// This line marks the node as set up. After it, the user's commands may end the script.
const SET_UP: &str = "$StowlineFault = ''\n";
/// The ending uses `finally`, because `exit`, `return` and `break` bypass `catch`.
const ENDING: &str = r#"Write-Host 'stowline bootstrap: finished'
} catch {
$StowlineFault = ": $_"
} finally {
if ($StowlineFault) { [Console]::Error.WriteLine("stowline bootstrap: FAILED in step $StowlineStep$StowlineFault") }
"#;

/// Returns the text of `Stowline.psm1`, which exports `Initialize-StowlineAgent`.
pub fn powershell_module() -> String {
    format!("{FUNCTIONS}\n{MODULE}")
}

pub(super) fn script(node: &RenderInput, recipe: &Recipe<WindowsFormat, WindowsStep, PowerShell>) -> String {
    let mut script = "# Joins this machine to a Stowline cluster. It is safe to run again.\n".to_owned();
    // Comments and indentation would take room from the user's own commands.
    for line in FUNCTIONS.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with('#')) {
        script.extend([line, "\n"]);
    }
    if let Some(certificates) = &node.certificates {
        script += &format!("\n$StowlineAuthority = @'\n{certificates}\n'@\n");
    }
    // Nothing in the block is indented, since that would change the user's here-strings.
    script += "\n$StowlineFault = ': a command ended the script before the node was set up'\ntry {\n";
    for (name, action) in sequence(recipe, WindowsStep::ALL) {
        if name == "after-1" {
            script += SET_UP;
        }
        let body = match action {
            Action::BuiltIn(WindowsStep::Fetch) => fetch(node),
            Action::BuiltIn(WindowsStep::Configure) => {
                let authority = authority(node.certificates.as_deref());
                format!("Set-StowlineConfiguration{authority} -Settings @'\n{}\n'@", node.config)
            }
            Action::BuiltIn(WindowsStep::Service) => "Install-StowlineService".to_owned(),
            Action::BuiltIn(WindowsStep::Verify) => match node.plan.verify_timeout_seconds {
                Some(seconds) => format!("Confirm-StowlineJoin -TimeoutSeconds {seconds}"),
                None => "Confirm-StowlineJoin".to_owned(),
            },
            Action::Custom(commands) => custom_commands(commands),
        };
        script += &format!(
            "$StowlineStep = '{name}'; Write-Host \"stowline bootstrap: $StowlineStep\"\n{body}\n\n"
        );
    }
    if recipe.after.is_empty() {
        script += SET_UP;
    }
    let exit = match recipe.format {
        // With any other code, cloudbase-init would not run the script at the next boot.
        WindowsFormat::CloudbaseInit if recipe.persist => "exit 1002",
        _ => "if ($StowlineFault) { exit 1 }",
    };
    format!("{script}{ENDING}{exit}\n}}\n")
}

fn authority(certificates: Option<&str>) -> &'static str {
    if certificates.is_some() { " -Authority $StowlineAuthority" } else { "" }
}

fn fetch(node: &RenderInput) -> String {
    let (programs, authority) = (node.programs_url(), authority(node.download_certificates()));
    let Some(digest) = node.digest(PLATFORM).map(|digest| digest.as_str()) else {
        return format!("Install-StowlineProgram -Url '{programs}/{PLATFORM}'{authority}");
    };
    let url = node.custom_url().map_or_else(|| format!("{programs}/{digest}"), |url| url.replace('\'', "''"));
    format!("Install-StowlineProgram -Url '{url}' -Sha256 '{digest}'{authority}")
}

/// Renders the user's commands. A program that fails does not stop PowerShell, so its exit code is checked.
fn custom_commands(commands: &PowerShell) -> String {
    let text = match commands.as_str() {
        text if text.is_ascii() && !needs_own_block(text) => text.to_owned(),
        text => format!(
            ". ([ScriptBlock]::Create([Text.Encoding]::UTF8.GetString([Convert]::FromBase64String('{}'))))",
            BASE64_STANDARD.encode(text)
        ),
    };
    format!(
        "$ErrorActionPreference = 'Stop'; $global:LASTEXITCODE = 0\n{text}\n\n\
         if ($LASTEXITCODE) {{ throw \"a program exited with $LASTEXITCODE\" }}"
    )
}
