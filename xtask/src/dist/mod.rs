//! Makes what a release consists of: a Linux archive, a Debian package, a Windows zip, and their checksums.

mod deb;
mod files;
mod notices;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use self::files::Tree;
use crate::{suites, tools, windows};

const VERSION: &str = env!("CARGO_PKG_VERSION");

/// Builds the release programs, and writes their packages to target/dist.
#[derive(clap::Args)]
pub(crate) struct Args {
    /// Packages this Linux program, such as target/debug/stowline, and builds none.
    #[arg(long, value_name = "PATH")]
    program: Option<PathBuf>,
    /// With --program, the stowline.exe for the zip. Without it there is no zip.
    #[arg(long, value_name = "PATH", requires = "program")]
    windows_program: Option<PathBuf>,
    /// Runs the interop suite `packages` on the result.
    #[arg(long)]
    verify: bool,
}

pub(crate) struct Programs {
    pub(crate) linux: PathBuf,
    pub(crate) windows: Option<PathBuf>,
    /// The compression level of gzip and zip, from 1 to 9.
    pub(crate) compression: u8,
}

pub(crate) fn run(args: Args) -> Result<()> {
    let programs = match args.program {
        Some(linux) => Programs { linux, windows: args.windows_program, compression: 1 },
        None => Programs { linux: build_static()?, windows: Some(windows::build(true)?), compression: 9 },
    };
    let out = tools::target().join("dist");
    package(&programs, &out)?;
    print!("{}:\n{}", out.display(), fs::read_to_string(out.join("SHA256SUMS"))?);
    if args.verify { suites::verify_packages(&programs, &out) } else { Ok(()) }
}

/// Builds a static program. The flag goes to the last crate alone, as macros and build scripts cannot be
/// linked that way.
fn build_static() -> Result<PathBuf> {
    let mut build = tools::cargo();
    build.args(["rustc", "--locked", "--profile", "shipped", "--package", "stowline", "--bin", "stowline"]);
    tools::run(build.args(["--", "-C", "target-feature=+crt-static"]))?;
    let program = tools::target().join("shipped/stowline");
    ensure!(is_static(&program)?, "{} still needs shared libraries", program.display());
    Ok(program)
}

fn is_static(program: &Path) -> Result<bool> {
    let headers =
        tools::output(Command::new("readelf").args(["--program-headers", "--dynamic"]).arg(program))?;
    Ok(!["INTERP", "(NEEDED)"].iter().any(|mark| String::from_utf8_lossy(&headers).contains(mark)))
}

/// Writes the packages into `out`, replacing what it held.
pub(crate) fn package(programs: &Programs, out: &Path) -> Result<()> {
    let linux =
        fs::canonicalize(&programs.linux).with_context(|| format!("no {}", programs.linux.display()))?;
    let work = out.with_extension("work");
    for directory in [out, &work] {
        if directory.exists() {
            fs::remove_dir_all(directory)?;
        }
        fs::create_dir_all(directory)?;
    }
    let (level, notices) = (programs.compression, notices::text()?);

    let name = format!("stowline-{VERSION}-linux-{}", std::env::consts::ARCH.replace("aarch64", "arm64"));
    let tree = Tree(work.join(&name));
    tree.program(&linux, "stowline")?;
    tree.manual("", &notices)?;
    for (shell, file) in [("bash", "stowline.bash"), ("zsh", "_stowline"), ("fish", "stowline.fish")] {
        tree.completions(&linux, shell, &format!("completions/{file}"))?;
    }
    tree.normalise_modes()?;
    let mut tar = Command::new("tar");
    tar.args(["--sort=name", "--owner=0", "--group=0", "--numeric-owner", "-I", &format!("gzip -{level}")]);
    tools::run(tar.arg("-cf").arg(out.join(format!("{name}.tar.gz"))).arg("-C").arg(&work).arg(&name))?;

    deb::build(&Tree(work.join("deb")), &linux, &notices, level, out)?;

    if let Some(program) = &programs.windows {
        tools::debian(&["zip"])?;
        let name = format!("stowline-{VERSION}-windows-x86_64");
        let tree = Tree(work.join(&name));
        tree.program(program, "stowline.exe")?;
        tree.manual("", &notices)?;
        tree.completions(&linux, "powershell", "completions/stowline.ps1")?;
        let mut zip = Command::new("zip");
        zip.current_dir(&work).args(["--quiet", "--recurse-paths", "-X", &format!("-{level}")]);
        tools::run(zip.arg(out.join(format!("{name}.zip"))).arg(&name))?;
    }

    let mut names = fs::read_dir(out)?.map(|entry| Ok(entry?.file_name())).collect::<Result<Vec<_>>>()?;
    names.sort();
    fs::write(
        out.join("SHA256SUMS"),
        tools::output(Command::new("sha256sum").current_dir(out).args(names))?,
    )?;
    Ok(fs::remove_dir_all(work)?)
}
