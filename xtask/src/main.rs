//! Development tasks, run as `cargo xtask COMMAND`.

mod bench;
mod codegen;
mod dist;
mod first_build;
mod fuzz;
mod layers;
mod sim;
mod suites;
mod tools;
mod windows;

use clap::Parser;

#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    Bench(bench::Args),
    /// Generates the wire types from the pinned botocore model.
    Codegen {
        /// Fails if the committed types differ, and writes nothing.
        #[arg(long)]
        check: bool,
    },
    Dist(dist::Args),
    FirstBuild(first_build::Args),
    Fuzz(fuzz::Args),
    /// Installs outside programs and runs them against the real binary.
    Interop {
        /// The suite to run. All are run if none is named.
        suite: Option<suites::Suite>,
        /// The arguments for pytest.
        #[arg(last = true)]
        pytest: Vec<String>,
    },
    /// Checks that the imports between the groups of crates run one way.
    Layers,
    /// Checks the Python of the interop suites with ruff and mypy.
    LintPython,
    /// Installs the Debian packages without which `cargo test` skips some tests.
    InstallTestTools,
    /// Prints the codecs' table for the botocore model on standard input.
    ShapeTable,
    Sim(sim::Args),
    /// Builds stowline.exe on Linux, and prints its path.
    Windows {
        #[arg(long)]
        release: bool,
    },
}

fn main() -> anyhow::Result<()> {
    match Task::parse() {
        Task::Bench(args) => bench::run(&args),
        Task::Codegen { check } => codegen::run(check),
        Task::Interop { suite, pytest } => suites::run(suite, &pytest),
        Task::Dist(args) => dist::run(args),
        Task::FirstBuild(args) => first_build::run(&args),
        Task::Fuzz(args) => fuzz::run(&args),
        Task::ShapeTable => codegen::print_table(),
        Task::Sim(args) => sim::run(&args),
        Task::Layers => layers::run(),
        Task::LintPython => suites::lint(),
        Task::InstallTestTools => {
            tools::debian(&["busybox-static", "iproute2", "nftables", "openssl", "postgresql"])
        }
        Task::Windows { release } => windows::build(release).map(|program| println!("{}", program.display())),
    }
}
