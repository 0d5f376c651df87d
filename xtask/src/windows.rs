//! Builds `stowline.exe` on Linux. It needs no Windows target in the toolchain: the standard library is
//! built once from its source, into a sysroot in the cache.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result};

use crate::tools;

const TARGET: &str = "x86_64-pc-windows-gnu";
pub(crate) const C_COMPILER: &str = "x86_64-w64-mingw32-gcc";

/// Builds the program, and returns its path.
pub(crate) fn build(release: bool) -> Result<PathBuf> {
    let mut build = cargo("build")?;
    tools::run(build.args(release.then_some("--release")))?;
    Ok(directory().join(TARGET).join(if release { "release" } else { "debug" }).join("stowline.exe"))
}

/// Lints the code that no Linux build sees.
pub(crate) fn clippy() -> Result<()> {
    tools::run(cargo("clippy")?.args(["--", "-D", "warnings"]))
}

/// Returns a target directory apart from the Linux build's, so that neither waits for the other's lock.
fn directory() -> PathBuf {
    tools::target().join("windows")
}

fn cargo(action: &str) -> Result<Command> {
    tools::debian(&["gcc-mingw-w64-x86-64-win32"])?;
    let mut cargo = background_cargo();
    cargo.args([action, "--locked", "--package", "stowline", "--target", TARGET, "--target-dir"]);
    // This form of the flags wins over every other, and keeps a path with spaces whole.
    let flags = format!("--sysroot={}", sysroot()?.display());
    cargo.arg(directory()).env("CARGO_ENCODED_RUSTFLAGS", flags);
    Ok(cargo)
}

fn background_cargo() -> Command {
    let cargo = tools::cargo();
    let mut nice = Command::new("nice");
    nice.arg(cargo.get_program()).current_dir(tools::workspace());
    for (name, _) in cargo.get_envs().filter(|(_, value)| value.is_none()) {
        nice.env_remove(name);
    }
    nice
}

fn sysroot() -> Result<PathBuf> {
    let compiler = String::from_utf8(tools::output(Command::new("rustc").arg("--version"))?)?;
    let version = compiler.split_whitespace().nth(1).context("rustc gave no version")?;
    tools::cached("windows-sysroot", &compiler, |sysroot| {
        let source = tools::conda("rust-src", &[&format!("rust-src={version}")])?;
        let (work, libraries) = (sysroot.join("work"), sysroot.join("lib/rustlib").join(TARGET).join("lib"));
        let mut build = background_cargo();
        build.env("RUSTC_BOOTSTRAP", "1").env("CARGO_ENCODED_RUSTFLAGS", "-Zforce-unstable-if-unmarked");
        build.args(["build", "--locked", "--release", "--target", TARGET]);
        build.args(["--features", "backtrace,panic-unwind", "--target-dir"]).arg(&work);
        build.arg("--manifest-path").arg(source.join("lib/rustlib/src/rust/library/sysroot/Cargo.toml"));
        tools::run(&mut build)?;
        fs::create_dir_all(&libraries)?;
        for entry in fs::read_dir(work.join(TARGET).join("release/deps"))? {
            let entry = entry?;
            if entry.path().extension().is_some_and(|extension| extension == "rlib") {
                fs::rename(entry.path(), libraries.join(entry.file_name()))?;
            }
        }
        Ok(fs::remove_dir_all(work)?)
    })
}
