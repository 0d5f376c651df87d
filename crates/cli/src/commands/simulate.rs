use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use stowline_agent::simulate::Simulation;
use tracing::level_filters::LevelFilter;

use crate::system::Interrupts;
use crate::{files, options, terminal};

/// Connect simulated nodes, to try placement without machines.
///
/// They run nothing, and report their tasks as running and healthy. Ctrl-C deregisters them.
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  stowline example fleet > fleet.json\n  stowline simulate fleet.json --server http://127.0.0.1:8470 \
                        --token \"$(stowline token create)\""
)]
pub(crate) struct Args {
    /// A list of {"count", "cpu", "memory", "attributes"}.
    #[arg(value_name = "FLEET.json")]
    fleet: PathBuf,
    /// The server to join.
    #[arg(long, env = "STOWLINE_SERVER", value_name = "URL")]
    server: String,
    /// From `stowline token create`.
    #[arg(long, env = "STOWLINE_TOKEN", hide_env_values = true)]
    token: String,
    /// The CA that the server's certificate must come from [default: the one that the token names]
    #[arg(long, env = "STOWLINE_CA_FILE", value_name = "FILE")]
    ca_file: Option<PathBuf>,
    /// Every task exits with 0 after this long [default: tasks run until they are stopped]
    #[arg(long, value_name = "DURATION", value_parser = options::duration)]
    task_time: Option<Duration>,
}

pub(crate) async fn execute(args: Args) -> Result<()> {
    terminal::start_logging(LevelFilter::WARN);
    let nodes = files::fleet(&args.fleet)?;
    let count = nodes.len();
    let mut interrupts = Interrupts::catch()?;
    let simulation =
        Simulation::start(&args.server, &args.token, args.ca_file.as_deref(), nodes, args.task_time).await?;
    terminal::print(format_args!(
        "{count} simulated {} ready",
        if count == 1 { "node is" } else { "nodes are" }
    ))?;
    let failure = tokio::select! {
        () = interrupts.next() => None,
        error = simulation.failed() => Some(error),
    };
    let left = simulation.leave().await;
    Ok(failure.map_or(left, Err)?)
}
