//! Keeps the build of the README's first command within its budget.

use std::collections::BTreeSet;
use std::fs;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use crate::tools;

/// This holds on two quiet cores.
const BUDGET: Duration = Duration::from_secs(300);
/// CI cannot trust a clock, so it counts libraries. Whoever raises this number times the build first.
const MAX_LIBRARIES: usize = 320;

/// Times a build of the README's first command from nothing, and fails past five minutes.
#[derive(clap::Args)]
pub(crate) struct Args {
    /// Checks only the number of libraries in that build, and builds nothing.
    #[arg(long)]
    count_only: bool,
}

pub(crate) fn run(args: &Args) -> Result<()> {
    let list = ["tree", "--locked", "--edges", "no-dev", "--prefix", "none", "--package", "stowline"];
    let tree = String::from_utf8(tools::output(tools::cargo().args(list))?)?;
    let libraries =
        tree.lines().filter(|line| !line.starts_with("stowline")).map(|line| line.trim_end_matches(" (*)"));
    let count = BTreeSet::from_iter(libraries).len();
    println!("the first build has {count} libraries, and may have {MAX_LIBRARIES}");
    ensure!(count <= MAX_LIBRARIES, "drop a library, or time the build and raise the limit");
    if args.count_only {
        return Ok(());
    }
    let target = tools::target().join(format!("first-build-{}", std::process::id()));
    let began = Instant::now();
    let built = tools::run(tools::cargo().args(["build", "--locked", "--target-dir"]).arg(&target));
    let took = began.elapsed();
    fs::remove_dir_all(target)?;
    built?;
    println!("it took {} s, and may take {} s", took.as_secs(), BUDGET.as_secs());
    ensure!(took <= BUDGET, "the first build is too slow; `cargo build --timings` shows where the time goes");
    Ok(())
}
