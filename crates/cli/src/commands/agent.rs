use std::path::PathBuf;

use anyhow::Result;
use clap::builder::BoolishValueParser;
use stowline_agent::{Agent, Error};

use crate::options::{Daemon, NodeOptions};
use crate::system::{self, Interrupts};
use crate::terminal;

/// Join this machine to a cluster and run its tasks.
///
/// Also reads DOCKER_HOST and the ECS_* variables. Containers keep running when the agent stops.
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  stowline agent --server http://127.0.0.1:8470 --token \"$(stowline token create)\""
)]
pub(crate) struct Args {
    /// The server to join. For several servers of one store, repeat it or use commas.
    #[arg(long, env = "STOWLINE_SERVER", value_name = "URL", required = true)]
    server: Vec<String>,
    /// From `stowline token create`. Needed only for the first join.
    #[arg(long, env = "STOWLINE_TOKEN", hide_env_values = true)]
    token: Option<String>,
    /// Where the node's key and journal are kept [default: ~/.local/share/stowline/agent]
    #[arg(long, env = "STOWLINE_DATA_DIR", value_name = "DIR")]
    data_dir: Option<PathBuf>,
    /// Refuse to join any other cluster [default: the token's]
    #[arg(long, env = "STOWLINE_CLUSTER", value_name = "NAME")]
    cluster: Option<String>,
    /// Run under systemd or the Windows service manager, and tell it when a restart cannot help.
    #[arg(long, env = "STOWLINE_SERVICE", value_parser = BoolishValueParser::new())]
    pub(crate) service: bool,
    #[command(flatten)]
    daemon: Daemon,
    #[command(flatten)]
    node: NodeOptions,
}

impl Args {
    pub(crate) fn data_dir(&self) -> Result<PathBuf> {
        self.data_dir.clone().map_or_else(default_data_dir, Ok)
    }
}

pub(crate) fn default_data_dir() -> Result<PathBuf> {
    Ok(system::default_data_dir()?.join("agent"))
}

pub(crate) async fn execute(args: Args) -> Result<()> {
    args.daemon.start_logging();
    let mut interrupts = Interrupts::catch()?;
    let data_dir = args.data_dir()?;
    let mut config = args.node.agent_config(args.server.join(","), data_dir)?;
    config.token = args.token.filter(|token| !token.trim().is_empty());
    config.cluster = args.cluster.or(config.cluster);
    let mut may_join_afresh = config.token.is_some();
    loop {
        let agent = tokio::select! {
            () = interrupts.next() => return Ok(()),
            agent = Agent::start(config.clone()) => agent?,
        };
        agent.docker_problem().inspect(|problem| terminal::warning(problem));
        let failure = tokio::select! {
            () = interrupts.next() => None,
            error = agent.failed() => Some(error),
        };
        agent.shutdown().await;
        match failure {
            None => return Ok(()),
            // The directory is now marked as a copy, so the next start joins as a new node.
            Some(Error::Copy { .. }) if std::mem::take(&mut may_join_afresh) => {}
            Some(error) => return Err(error.into()),
        }
    }
}
