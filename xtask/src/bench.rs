//! The benchmarks of `interop/bench`, and the other orchestrators that they compare Stowline with.

use std::path::{PathBuf, absolute};
use std::process::Command;

use anyhow::Result;

use crate::tools;

const LIBRARIES: [&str; 2] = ["docker>=7.1,<8", "msgpack>=1,<2"];

/// Measures the release binary beside Nomad, Swarm, Compose and bare Docker. It takes root.
#[derive(clap::Args)]
pub(crate) struct Args {
    /// The rows to measure, as docs/performance.md names them. All are measured if none is named.
    rows: Vec<String>,
    /// Uses the smallest sizes that run every step. The figures mean nothing.
    #[arg(long)]
    tiny: bool,
    /// Replaces each row's own number of rounds.
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    rounds: Option<u32>,
    /// Measures this program, and builds nothing.
    #[arg(long, value_name = "PATH")]
    program: Option<PathBuf>,
    /// Also writes every sample to this file.
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
}

pub(crate) fn run(args: &Args) -> Result<()> {
    let program = match &args.program {
        Some(program) => absolute(program)?,
        None => {
            tools::run(tools::cargo().args(["build", "--locked", "--release", "--package", "stowline"]))?;
            tools::target().join("release/stowline")
        }
    };
    anyhow::ensure!(program.is_file(), "there is no program at {}", program.display());
    let mut python = Command::new(tools::python_environment()?.join("python"));
    python.current_dir(tools::workspace().join("interop")).env("STOWLINE_TEST_PROGRAM", program);
    python.args(["-m", "bench"]).args(&args.rows);
    if args.tiny {
        python.arg("--tiny");
    }
    if let Some(rounds) = args.rounds {
        python.args(["--rounds", &rounds.to_string()]);
    }
    if let Some(json) = &args.json {
        python.arg("--json").arg(absolute(json)?);
    }
    prepare(&mut python)?;
    tools::run(&mut python)
}

/// Installs the other orchestrators, and tells `python` where they are.
pub(crate) fn prepare(python: &mut Command) -> Result<()> {
    tools::debian(&["busybox-static", "iproute2"])?;
    if Command::new("docker-compose").arg("version").output().is_err() {
        tools::debian(&["docker-compose"])?;
    }
    let nomad = tools::conda("nomad", &["nomad=1.11"])?;
    let pip = tools::python_environment()?.join("pip");
    let libraries = tools::cached("bench-python", &LIBRARIES.join(" "), |directory| {
        tools::run(Command::new(pip).args(["install", "--quiet", "--target"]).arg(directory).args(LIBRARIES))
    })?;
    python.env("STOWLINE_TEST_NOMAD", nomad.join("bin/nomad")).env("PYTHONPATH", libraries);
    Ok(())
}
