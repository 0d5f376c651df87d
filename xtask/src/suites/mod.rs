//! The interop suites. Each is a folder of pytest files under `interop/`, and a function that
//! installs what those need and tells them where it is.

mod bootstrap;
mod guard;
mod services;
mod windows;

use std::process::Command;

use anyhow::Result;
use clap::ValueEnum;

use crate::tools;

#[derive(Clone, Copy, ValueEnum)]
pub(crate) enum Suite {
    /// The AWS CLI and boto3.
    Aws,
    /// Rendered user data, under its checkers and on a bare host.
    Bootstrap,
    /// The metadata guard, on a Docker engine in a network namespace of its own.
    Guard,
    /// Services, under Terraform, ecs-deploy, the waiters and Traefik.
    Services,
    /// The Windows program, under Wine.
    Windows,
}

impl Suite {
    fn prepare(self, pytest: &mut Command) -> Result<()> {
        match self {
            Self::Aws => tools::debian(&["busybox-static"]),
            Self::Bootstrap => bootstrap::prepare(pytest),
            Self::Guard => guard::prepare(),
            Self::Services => services::prepare(pytest),
            Self::Windows => windows::prepare(pytest),
        }
    }
}

pub(crate) fn run(only: Option<Suite>, arguments: &[String]) -> Result<()> {
    // With the packages of `cargo test --workspace`, so that nothing is compiled twice.
    tools::run(tools::cargo().args([
        "build",
        "--locked",
        "--workspace",
        "--exclude",
        "xtask",
        "--tests",
        "--bins",
    ]))?;
    let python = tools::python_environment()?;
    for suite in only.as_ref().map_or(Suite::value_variants(), std::slice::from_ref) {
        let name = suite.to_possible_value().map(|value| value.get_name().to_owned()).unwrap_or_default();
        eprintln!("interop suite {name}");
        let mut pytest = Command::new(python.join("pytest"));
        pytest.current_dir(tools::workspace().join("interop")).arg(name).args(arguments);
        pytest.env("STOWLINE_TEST_PROGRAM", tools::target().join("debug/stowline"));
        suite.prepare(&mut pytest)?;
        tools::run(&mut pytest)?;
    }
    Ok(())
}

pub(crate) fn lint() -> Result<()> {
    let python = tools::python_environment()?;
    for (program, arguments) in [("ruff", &["check"][..]), ("ruff", &["format", "--check"]), ("mypy", &[])] {
        tools::run(
            Command::new(python.join(program))
                .current_dir(tools::workspace().join("interop"))
                .args(arguments),
        )?;
    }
    Ok(())
}
