//! The `stowline` program: its commands, their files and their terminal output.

mod client;
mod commands;
mod config_file;
mod files;
mod options;
mod system;
mod terminal;

use std::ffi::OsString;
use std::process::ExitCode;

use clap::{Parser, Subcommand};

use crate::commands::{agent, check, env, explain, run, server, simulate, token, up};

/// A self-hosted container orchestrator that speaks the Amazon ECS API.
#[derive(Parser)]
#[command(name = "stowline", version, max_term_width = 110)]
#[command(after_help = "Try it:\n  stowline run examples/ordered-start.json")]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    Run(run::Args),
    Check(check::Args),
    Explain(explain::Args),
    Up(up::Args),
    Server(server::Args),
    Agent(agent::Args),
    Env(env::Args),
    #[command(subcommand)]
    Token(token::Command),
    Simulate(simulate::Args),
}

impl Command {
    async fn execute(self) -> anyhow::Result<ExitCode> {
        match self {
            Self::Run(args) => return run::execute(args).await,
            Self::Check(args) => return check::execute(&args),
            Self::Explain(args) => return explain::execute(args).await,
            Self::Up(args) => up::execute(args).await,
            Self::Server(args) => server::execute(args).await,
            Self::Agent(args) => agent::execute(args).await,
            Self::Env(args) => env::execute(args).await,
            Self::Token(command) => token::execute(command).await,
            Self::Simulate(args) => simulate::execute(args).await,
        }
        .map(|()| ExitCode::SUCCESS)
    }
}

fn main() -> ExitCode {
    let arguments: Vec<OsString> = std::env::args_os().collect();
    // This is what runs inside `stowline://toolbox`, where it must stay one small thread.
    if arguments.get(1).is_some_and(|first| first == "toolbox") {
        return stowline_runtime::toolbox::main(arguments[2..].to_vec());
    }
    let command = config_file::parse::<Cli>(arguments).unwrap_or_else(|error| error.exit()).command;
    let failure = if matches!(command, Command::Run(_)) { run::NEVER_RAN.into() } else { ExitCode::FAILURE };
    system::raise_open_file_limit();
    let outcome = tokio::runtime::Runtime::new().map_err(anyhow::Error::from).and_then(|runtime| {
        let outcome = runtime.block_on(command.execute());
        // Nothing that is left matters, and a blocked read must not hold up the exit.
        runtime.shutdown_background();
        outcome
    });
    outcome.unwrap_or_else(|error| {
        terminal::error(&error);
        failure
    })
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    use super::*;

    #[test]
    fn every_flag_of_a_long_running_command_has_its_variable() {
        let cli = Cli::command();
        cli.clone().debug_assert();
        for name in ["server", "agent", "up"] {
            for argument in cli.find_subcommand(name).unwrap().get_arguments() {
                let expected =
                    format!("STOWLINE_{}", argument.get_long().unwrap().to_uppercase().replace('-', "_"));
                assert_eq!(argument.get_env(), Some(expected.as_ref()), "{name}");
            }
        }
    }

    #[test]
    fn the_manual_names_every_flag() {
        fn check(command: &clap::Command, manual: &str) {
            for flag in command.get_arguments().filter_map(clap::Arg::get_long) {
                assert!(manual.contains(&format!("`--{flag}")), "{} --{flag}", command.get_name());
            }
            command.get_subcommands().for_each(|inner| check(inner, manual));
        }
        check(&Cli::command(), include_str!("../../../docs/commands.md"));
    }
}
