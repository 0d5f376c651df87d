//! Writes THIRD-PARTY: the libraries in the programs, and the licence texts that they came with.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde::Deserialize;

use crate::tools;

const PREFACE: &str = "Stowline is built from the Rust standard library (MIT OR Apache-2.0), SQLite (public \
    domain) and the crates below.\nA static Linux program also holds the GNU C Library (LGPL-2.1-or-later); \
    `cargo xtask dist` links it again with a copy of your own.\nThe licence texts that they came with follow \
    the list.\n\n";
const TARGETS: [&str; 2] = ["x86_64-unknown-linux-gnu", "x86_64-pc-windows-gnu"];
const C_LIBRARY: [&str; 2] = ["/usr/share/doc/libc6/copyright", "/usr/share/common-licenses/LGPL-2.1"];
const LICENCE_NAMES: [&str; 5] = ["LICENSE", "LICENCE", "COPYING", "COPYRIGHT", "NOTICE"];

#[derive(Deserialize)]
struct Metadata {
    packages: Vec<Package>,
}

#[derive(Deserialize)]
struct Package {
    name: String,
    version: String,
    license: Option<String>,
    /// Where the package comes from. The workspace's own have no source.
    source: Option<String>,
    manifest_path: PathBuf,
}

/// Returns the outside crates that are linked in, by `name vVERSION`. Metadata alone would count tests' and
/// macros' too.
fn linked() -> Result<BTreeMap<String, Package>> {
    let (mut tree, mut metadata) = (tools::cargo(), tools::cargo());
    tree.args(["tree", "--locked", "--package", "stowline", "--edges", "normal,no-proc-macro"]);
    tree.args(["--prefix", "none", "--no-dedupe"]);
    metadata.args(["metadata", "--locked", "--format-version", "1"]);
    for target in TARGETS {
        tree.args(["--target", target]);
        metadata.args(["--filter-platform", target]);
    }
    let listing = String::from_utf8(tools::output(&mut tree)?)?;
    let names: BTreeSet<_> = listing.lines().collect();
    let Metadata { packages } = serde_json::from_slice(&tools::output(&mut metadata)?)?;
    let outside = packages.into_iter().filter(|package| package.source.is_some());
    let named = outside.map(|package| (format!("{} v{}", package.name, package.version), package));
    Ok(named.filter(|(name, _)| names.contains(name.as_str())).collect())
}

/// Finds licence files at any depth, as a crate that bundles C code keeps that code's licence beside it.
fn licence_files(directory: &Path) -> Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for entry in fs::read_dir(directory)? {
        let entry = entry?;
        let name = entry.file_name().to_string_lossy().to_uppercase();
        if entry.file_type()?.is_dir() {
            files.extend(licence_files(&entry.path())?);
        } else if LICENCE_NAMES.iter().any(|start| name.starts_with(start)) && !name.ends_with(".RS") {
            files.push(entry.path());
        }
    }
    Ok(files)
}

pub(super) fn text() -> Result<String> {
    let mut text = PREFACE.to_owned();
    let mut files = Vec::from(C_LIBRARY.map(|file| (PathBuf::from(file), "the GNU C Library".to_owned())));
    for (name, package) in linked()? {
        writeln!(text, "{name}: {}", package.license.as_deref().unwrap_or("see its text"))?;
        let found = licence_files(&package.manifest_path.with_file_name(""))?;
        files.extend(found.into_iter().map(|file| (file, name.clone())));
    }
    let mut owners = BTreeMap::<String, BTreeSet<String>>::new();
    for (file, owner) in files {
        let licence = fs::read(&file).with_context(|| format!("cannot read {}", file.display()))?;
        owners.entry(String::from_utf8_lossy(&licence).trim_end().to_owned()).or_default().insert(owner);
    }
    let mut sections =
        Vec::from_iter(owners.into_iter().map(|(licence, owners)| (Vec::from_iter(owners), licence)));
    sections.sort();
    for (owners, licence) in sections {
        writeln!(text, "\n======== From {}\n\n{licence}", owners.join(", "))?;
    }
    Ok(text)
}
