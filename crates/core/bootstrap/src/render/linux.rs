//! The bash script. It carries only the functions of `scripts/linux` that its steps call.

use super::{Action, RenderInput, sequence};
use crate::{LinuxFormat, LinuxStep, Recipe, Shell};

/// Each platform, and what `uname -m` prints there.
pub(super) const PLATFORMS: [(&str, &str); 2] =
    [("linux-x86_64", "x86_64"), ("linux-arm64", "aarch64 | arm64")];

const COMMON: &str = include_str!("../../scripts/linux/common.sh");
const FETCH: &str = include_str!("../../scripts/linux/fetch.sh");
const SERVICE: &str = include_str!("../../scripts/linux/service.sh");
const DATA_DIR: &str = "/var/lib/stowline/agent";
const CA_FILE: &str = "/etc/stowline/ca.pem";

pub(super) fn script(node: &RenderInput, recipe: &Recipe<LinuxFormat, LinuxStep, Shell>) -> String {
    let mut script = COMMON.to_owned();
    if let Some(certificates) = &node.certificates {
        script += &format!("\ncat >\"$stowline_work/ca.pem\" <<'STOWLINE_CA'\n{certificates}\nSTOWLINE_CA\n");
    }
    for (name, action) in sequence(recipe, LinuxStep::ALL) {
        let body = match action {
            Action::BuiltIn(LinuxStep::Fetch) => fetch(node),
            Action::BuiltIn(LinuxStep::Configure) => configure(node),
            Action::BuiltIn(LinuxStep::Guard) if node.plan.guards_metadata() => {
                "# The agent keeps the rules that hide instance metadata from containers.\n\
                 stowline_need nft nftables\n"
                    .to_owned()
            }
            Action::BuiltIn(LinuxStep::Guard) => continue,
            Action::BuiltIn(LinuxStep::Service) => SERVICE.to_owned(),
            Action::BuiltIn(LinuxStep::Verify) => format!(
                "/usr/local/bin/stowline bootstrap verify --data-dir {DATA_DIR}{} ||\n  \
                 stowline_fail 'the node has not joined; see journalctl -u stowline-agent'\n",
                node.verify_flags()
            ),
            Action::Custom(commands) => format!("{}\n", commands.as_str()),
        };
        script += &format!("\nstowline_begin {name}\n{body}");
    }
    script + "\nstowline_begin finished\n"
}

fn quoted(text: &str) -> String {
    let escaped = text.chars().flat_map(|c| "\"$`\\".contains(c).then_some('\\').into_iter().chain([c]));
    format!("\"{}\"", String::from_iter(escaped))
}

fn fetch(node: &RenderInput) -> String {
    let trust = if node.download_certificates().is_some() { "\"$stowline_work/ca.pem\"" } else { "" };
    let programs = node.programs_url();
    let mut text = format!("stowline_trust={trust}\n{FETCH}");
    if let Some(program) = &node.plan.program {
        let digest = program.sha256.as_str();
        let url = node.custom_url().map_or_else(|| format!("{programs}/{digest}"), str::to_owned);
        return text + &format!("stowline_install {} {digest}\n", quoted(&url));
    }
    let pinned = PLATFORMS.iter().any(|(platform, _)| node.digest(platform).is_some());
    text += "case $(uname -m) in\n";
    for (platform, machines) in PLATFORMS {
        match node.digest(platform) {
            Some(digest) => text += &format!("  {machines}) stowline_digest={} ;;\n", digest.as_str()),
            None if pinned => {}
            None => text += &format!("  {machines}) stowline_platform={platform} ;;\n"),
        }
    }
    text += "  *) stowline_fail \"this script knows no program for $(uname -m)\" ;;\nesac\n";
    if !pinned {
        text += &format!(
            "stowline_download \"{programs}/$stowline_platform.sha256\" \"$stowline_work/digest\"\n\
             stowline_digest=$(head -c 64 \"$stowline_work/digest\")\n"
        );
    }
    text + &format!("stowline_install \"{programs}/$stowline_digest\" \"$stowline_digest\"\n")
}

fn configure(node: &RenderInput) -> String {
    let mut text = format!("mkdir -p /etc/stowline\ninstall -d -m 700 {DATA_DIR}\n");
    let mut config = format!("{}\ndata-dir = \"{DATA_DIR}\"\n", node.config);
    if node.certificates.is_some() {
        text += &format!("stowline_write {CA_FILE} 644 <\"$stowline_work/ca.pem\"\n");
        config += &format!("ca-file = \"{CA_FILE}\"\n");
    }
    text + &format!(
        "stowline_write /etc/stowline/agent.toml 600 <<'STOWLINE_CONFIG'\n{config}STOWLINE_CONFIG\n"
    )
}
