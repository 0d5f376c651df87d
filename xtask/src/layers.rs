//! Checks that the imports between the groups of crates run one way, as ARCHITECTURE.md draws them.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use serde::Deserialize;

use crate::tools;

/// Each folder under `crates`, and the others whose crates its own may use.
const GROUPS: [(&str, &[&str]); 10] = [
    ("cli", &["server", "aws", "state", "node", "groups", "trust", "files", "core"]),
    ("server", &["aws", "state", "groups", "trust", "files", "core"]),
    ("aws", &["state", "groups", "trust", "files", "core"]),
    ("state", &["trust", "files", "core"]),
    ("node", &["trust", "files", "core"]),
    ("groups", &["trust", "files", "core"]),
    ("trust", &["files", "core"]),
    ("files", &[]),
    ("core", &[]),
    ("testing", &["aws", "state", "node", "trust", "core"]),
];

/// The core does no I/O, so it uses none of these libraries.
const IO_LIBRARIES: [&str; 7] = ["axum", "bollard", "getrandom", "hyper", "rusqlite", "tempfile", "tokio"];

/// These commands start a server or read its files. Every other is a client, and needs only the wire crate.
const SERVER_COMMANDS: [&str; 4] = ["doctor/files.rs", "run/mod.rs", "server.rs", "up.rs"];

#[derive(Deserialize)]
struct Metadata {
    packages: Vec<Package>,
}

#[derive(Deserialize)]
struct Package {
    name: String,
    manifest_path: PathBuf,
    dependencies: Vec<Dependency>,
}

#[derive(Deserialize)]
struct Dependency {
    name: String,
    kind: Option<String>,
}

/// Tells whether a crate of the group `from` may use `dependency`, which is of the group `to` or else a library.
fn allows(from: &str, to: Option<&str>, dependency: &Dependency) -> bool {
    let Some((_, below)) = GROUPS.iter().find(|(group, _)| *group == from) else { return false };
    let is_for_tests = dependency.kind.as_deref() == Some("dev");
    match to {
        Some(to) => to == from || below.contains(&to) || (to == "testing" && is_for_tests),
        None => from != "core" || is_for_tests || !IO_LIBRARIES.contains(&dependency.name.as_str()),
    }
}

fn files_naming(word: &str, path: &Path, found: &mut Vec<PathBuf>) -> Result<()> {
    if path.is_dir() {
        return fs::read_dir(path)?.try_for_each(|entry| files_naming(word, &entry?.path(), found));
    }
    found.extend(fs::read_to_string(path)?.contains(word).then(|| path.to_owned()));
    Ok(())
}

pub(crate) fn run() -> Result<()> {
    let metadata = tools::output(tools::cargo().args(["metadata", "--no-deps", "--format-version", "1"]))?;
    let Metadata { packages } = serde_json::from_slice(&metadata)?;
    let crates = tools::workspace().join("crates");
    let groups = BTreeMap::from_iter(packages.iter().filter_map(|package| {
        let group = package.manifest_path.strip_prefix(&crates).ok()?.iter().next()?.to_str()?;
        Some((package.name.as_str(), group))
    }));
    ensure!(!groups.is_empty(), "no crate was found under {}", crates.display());
    let mut faults = Vec::new();
    for Package { name, dependencies, .. } in &packages {
        let Some(from) = groups.get(name.as_str()) else { continue };
        for dependency in dependencies {
            if !allows(from, groups.get(dependency.name.as_str()).copied(), dependency) {
                faults.push(format!("{name} is in crates/{from}, which may not use {}", dependency.name));
            }
        }
    }
    let (commands, mut users) = (crates.join("cli/src/commands"), Vec::new());
    files_naming("stowline_server", &commands, &mut users)?;
    users.retain(|path| !SERVER_COMMANDS.iter().any(|allowed| *path == commands.join(allowed)));
    faults.extend(
        users.iter().map(|path| format!("{} is a client, and may not use the server", path.display())),
    );
    ensure!(faults.is_empty(), "imports run against the layers of ARCHITECTURE.md:\n{}", faults.join("\n"));
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn imports_run_one_way_and_only_tests_use_the_test_crates() {
        let [tokio, for_tests] =
            [None, Some("dev".to_owned())].map(|kind| Dependency { name: "tokio".into(), kind });
        for (from, to) in [("aws", "state"), ("aws", "aws"), ("node", "core")] {
            assert!(allows(from, Some(to), &tokio), "{from} {to}");
        }
        for (from, to) in
            [("state", "aws"), ("node", "state"), ("core", "trust"), ("aws", "testing"), ("new", "core")]
        {
            assert!(!allows(from, Some(to), &tokio), "{from} {to}");
        }
        assert!(allows("aws", Some("testing"), &for_tests) && !allows("state", Some("aws"), &for_tests));
        assert!(allows("node", None, &tokio) && !allows("core", None, &tokio));
    }
}
