//! The Debian package. Its units, settings and scripts are in `packaging/`.

use std::path::Path;
use std::process::Command;

use anyhow::Result;

use super::files::Tree;
use super::{VERSION, is_static};
use crate::tools;

const DESCRIPTION: &str = "self-hosted container orchestrator that speaks the Amazon ECS API
 Runs ECS task definitions and services on your own machines. This one program
 is the server, the node agent and the command line. It is not affiliated with
 Amazon.";

fn first_word(command: &mut Command) -> Result<String> {
    Ok(String::from_utf8(tools::output(command)?)?.split_whitespace().next().unwrap_or_default().to_owned())
}

pub(super) fn build(tree: &Tree, program: &Path, notices: &str, level: u8, out: &Path) -> Result<()> {
    tree.program(program, "usr/bin/stowline")?;
    tree.manual("usr/share/doc/stowline/", notices)?;
    for (source, path) in [
        ("LICENSE", "usr/share/doc/stowline/copyright"),
        ("packaging/stowline-server.service", "usr/lib/systemd/system/stowline-server.service"),
        ("packaging/stowline-agent.service", "usr/lib/systemd/system/stowline-agent.service"),
        ("packaging/server.toml", "etc/stowline/server.toml"),
        // This is not a conffile: user data writes the one in /etc, and dpkg would ask about it and purge it.
        ("packaging/agent.toml", "usr/share/stowline/agent.toml"),
        ("packaging/debian", "DEBIAN"),
    ] {
        tree.copy(source, path)?;
    }
    for (shell, path) in [
        ("bash", "usr/share/bash-completion/completions/stowline"),
        ("zsh", "usr/share/zsh/vendor-completions/_stowline"),
        ("fish", "usr/share/fish/vendor_completions.d/stowline.fish"),
    ] {
        tree.completions(program, shell, path)?;
    }
    let mut hash = Command::new("find");
    hash.current_dir(&tree.0).args(["usr", "-type", "f", "-exec", "md5sum", "{}", "+"]);
    tree.write("DEBIAN/md5sums", tools::output(&mut hash)?)?;

    let architecture = first_word(Command::new("dpkg").arg("--print-architecture"))?;
    let kibibytes = first_word(Command::new("du").args(["-sk", "--apparent-size"]).arg(&tree.0))?;
    let libraries = if is_static(program)? { "" } else { ", libc6, libgcc-s1" };
    // To Debian, a tilde is what sorts a pre-release before its release.
    let version = VERSION.replace('-', "~");
    let control = format!(
        "Package: stowline\nVersion: {version}\nArchitecture: {architecture}\nMaintainer: The Stowline project\n\
         Installed-Size: {kibibytes}\nDepends: init-system-helpers, passwd{libraries}\n\
         Suggests: docker.io | docker-ce, nftables\nSection: admin\nPriority: optional\nDescription: {DESCRIPTION}\n"
    );
    tree.write("DEBIAN/control", control)?;
    tree.normalise_modes()?;
    let mut build = Command::new("dpkg-deb");
    build.args(["--root-owner-group", "-Zgzip", &format!("-z{level}"), "--build"]).arg(&tree.0).arg(out);
    tools::output(&mut build).map(drop)
}
