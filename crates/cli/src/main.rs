//! The `stowline` program: its commands, their files and their terminal output.

mod client;
mod commands;
mod config_file;
mod files;
mod options;
mod server_facts;
mod service;
mod system;
mod terminal;
mod transport;

use std::ffi::OsString;
use std::process::ExitCode;

use clap::{Parser, Subcommand};

use crate::commands::{agent, bootstrap, check, env, explain, feed, run, server, simulate, token, up};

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
    Up(Box<up::Args>),
    Server(server::Args),
    Agent(agent::Args),
    Env(env::Args),
    #[command(subcommand)]
    Token(token::Command),
    #[command(subcommand)]
    Feed(feed::Command),
    #[command(subcommand)]
    Bootstrap(bootstrap::Command),
    Simulate(simulate::Args),
}

impl Command {
    async fn execute(self) -> anyhow::Result<ExitCode> {
        match self {
            Self::Run(args) => return run::execute(args).await,
            Self::Check(args) => return check::execute(&args),
            Self::Explain(args) => return explain::execute(args).await,
            Self::Bootstrap(command) => return bootstrap::execute(command).await,
            Self::Up(args) => up::execute(*args).await,
            Self::Server(args) => server::execute(args).await,
            Self::Agent(args) => agent::execute(args).await,
            Self::Env(args) => env::execute(args).await,
            Self::Token(command) => token::execute(command).await,
            Self::Feed(command) => feed::execute(command).await,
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
    let as_service = service::is_requested(&arguments);
    let command = match config_file::parse::<Cli>(arguments).map(|cli| cli.command) {
        Ok(Command::Agent(args)) if args.service => return service::run(Ok(args)),
        Err(error) if as_service && error.use_stderr() => return service::run(Err(error)),
        parsed => parsed.unwrap_or_else(|error| error.exit()),
    };
    let failure = if matches!(command, Command::Run(_)) { run::NEVER_RAN.into() } else { ExitCode::FAILURE };
    system::block_on(command.execute()).unwrap_or_else(|error| {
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
