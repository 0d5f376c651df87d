use crate::tools;

/// The crates in which the simulator spends its time. Optimising only these keeps the build short, and keeps
/// overflow checks.
const OPTIMISED: [&str; 6] = ["sim", "control", "lifecycle", "model", "placement", "query"];

/// Runs the simulator at length: [--seeds N] [--from S], or --seed S to replay one with its trace.
#[derive(clap::Args)]
#[command(disable_help_flag = true)]
pub(crate) struct Args {
    #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
    arguments: Vec<String>,
}

pub(crate) fn run(args: &Args) -> anyhow::Result<()> {
    let mut cargo = tools::cargo();
    cargo.args(["run", "--package", "stowline-sim"]);
    for name in OPTIMISED {
        cargo.arg("--config").arg(format!("profile.dev.package.stowline-{name}.opt-level=2"));
    }
    let status = cargo.arg("--").args(&args.arguments).status()?;
    std::process::exit(status.code().unwrap_or(1))
}
