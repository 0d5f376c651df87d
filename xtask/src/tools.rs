//! Outside programs, installed once into the user's cache directory.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, fs};

use anyhow::{Context, Result, ensure};

pub(crate) fn workspace() -> PathBuf {
    let xtask = Path::new(env!("CARGO_MANIFEST_DIR"));
    xtask.parent().unwrap_or(xtask).to_owned()
}

pub(crate) fn target() -> PathBuf {
    env::var_os("CARGO_TARGET_DIR").map_or_else(|| workspace().join("target"), |path| workspace().join(path))
}

/// Returns the tools' directory. It is outside the checkout, because some take gigabytes and minutes to
/// install.
pub(crate) fn cache() -> PathBuf {
    let base =
        env::var_os("XDG_CACHE_HOME").map(PathBuf::from).or_else(|| Some(env::home_dir()?.join(".cache")));
    base.unwrap_or_else(target).join("stowline-tools")
}

pub(crate) fn cargo() -> Command {
    let mut cargo = Command::new(env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
    // Some build scripts watch these, and `cargo run` has set them for this program.
    for (name, _) in env::vars_os() {
        if name
            .to_str()
            .is_some_and(|name| name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_"))
        {
            cargo.env_remove(name);
        }
    }
    cargo.current_dir(workspace());
    cargo
}

pub(crate) fn run(command: &mut Command) -> Result<()> {
    let status = command.status().with_context(|| format!("cannot run {command:?}"))?;
    ensure!(status.success(), "{command:?} ended with {status}");
    Ok(())
}

pub(crate) fn output(command: &mut Command) -> Result<Vec<u8>> {
    let output =
        command.stderr(Stdio::inherit()).output().with_context(|| format!("cannot run {command:?}"))?;
    ensure!(output.status.success(), "{command:?} ended with {}", output.status);
    Ok(output.stdout)
}

/// Returns a directory of the cache that `install` has filled. It is filled again when `recipe` changes, or
/// when an earlier attempt did not finish.
pub(crate) fn cached(name: &str, recipe: &str, install: impl FnOnce(&Path) -> Result<()>) -> Result<PathBuf> {
    fs::create_dir_all(cache())?;
    let (directory, stamp) = (cache().join(name), cache().join(format!("{name}.recipe")));
    let lock = fs::File::create(cache().join(format!("{name}.lock")))?;
    lock.lock()?;
    if !directory.exists() || fs::read_to_string(&stamp).ok().as_deref() != Some(recipe) {
        eprintln!("installing {name} into {}", directory.display());
        fs::write(&stamp, "")?;
        if directory.exists() {
            fs::remove_dir_all(&directory)?;
        }
        install(&directory)?;
        fs::write(stamp, recipe)?;
    }
    Ok(directory)
}

const REQUIREMENTS: &str = include_str!("../../interop/requirements.txt");

/// Returns the `bin` directory of a Python environment that holds `interop/requirements.txt`.
pub(crate) fn python_environment() -> Result<PathBuf> {
    virtual_environment("python", REQUIREMENTS)
}

/// Returns the `bin` directory of an environment with only the pinned botocore, which installs in seconds.
pub(crate) fn botocore_environment() -> Result<PathBuf> {
    let pin = REQUIREMENTS.lines().find(|line| line.starts_with("botocore=="));
    virtual_environment("botocore", pin.context("interop/requirements.txt does not pin botocore")?)
}

fn virtual_environment(name: &str, requirements: &str) -> Result<PathBuf> {
    let environment = cached(name, requirements, |directory| {
        run(Command::new("python3").args(["-m", "venv"]).arg(directory))?;
        run(Command::new(directory.join("bin/pip")).args(["install", "--quiet"]).args(requirements.lines()))
    })?;
    Ok(environment.join("bin"))
}

/// Installs those of these Debian packages that are missing, which takes root.
pub(crate) fn debian(packages: &[&str]) -> Result<()> {
    let installed = |package: &&str| {
        let status = Command::new("dpkg-query").args(["-W", "-f=${db:Status-Status}", package]).output();
        status.is_ok_and(|status| status.stdout == b"installed")
    };
    let missing: Vec<_> = packages.iter().filter(|package| !installed(package)).collect();
    if missing.is_empty() {
        return Ok(());
    }
    let apt = |action: &str| {
        let mut apt = Command::new("apt-get");
        apt.env("DEBIAN_FRONTEND", "noninteractive").args(["-qq", "-o", "DPkg::Lock::Timeout=600", action]);
        apt.stdout(Stdio::null());
        apt
    };
    eprintln!("installing {missing:?}");
    run(&mut apt("update"))
        .and_then(|()| run(apt("install").args(["--yes", "--no-install-recommends"]).args(&missing)))
        .with_context(|| format!("install the Debian packages {missing:?}, or run this as root"))
}

/// Returns the prefix of a conda-forge environment that holds these packages. It needs `micromamba`.
pub(crate) fn conda(name: &str, packages: &[&str]) -> Result<PathBuf> {
    cached(name, &packages.join(" "), |prefix| {
        let options =
            ["create", "--yes", "--quiet", "--override-channels", "--channel", "conda-forge", "--prefix"];
        run(Command::new("micromamba").args(options).arg(prefix).args(packages))
    })
}
