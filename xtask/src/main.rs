//! Development tasks, run as `cargo xtask COMMAND`.

mod codegen;
mod suites;
mod tools;
mod windows;

use clap::Parser;

#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Generates the wire types from the pinned botocore model.
    Codegen {
        /// Fails if the committed types differ, and writes nothing.
        #[arg(long)]
        check: bool,
    },
    /// Installs outside programs and runs them against the real binary.
    Interop {
        /// All of them, if none is named.
        suite: Option<suites::Suite>,
        /// Passed to pytest.
        #[arg(last = true)]
        pytest: Vec<String>,
    },
    /// Checks the Python of the interop suites with ruff and mypy.
    LintPython,
    /// Installs the Debian packages without which `cargo test` skips some Docker tests.
    InstallTestTools,
    /// Builds stowline.exe on Linux, and prints its path.
    Windows {
        #[arg(long)]
        release: bool,
    },
}

fn main() -> anyhow::Result<()> {
    match Task::parse() {
        Task::Codegen { check } => codegen::run(check),
        Task::Interop { suite, pytest } => suites::run(suite, &pytest),
        Task::LintPython => suites::lint(),
        Task::InstallTestTools => tools::debian(&["busybox-static"]),
        Task::Windows { release } => windows::build(release).map(|program| println!("{}", program.display())),
    }
}
