use std::path::Path;

use anyhow::{Context, Result};
use stowline_agent::Agent;
use stowline_server::Server;
use stowline_server::extension::CreateJoinToken;

use crate::client::Client;
use crate::options::{Daemon, NodeOptions, ServerOptions};
use crate::system::Interrupts;
use crate::terminal;

const AGENT_DIRECTORY: &str = "local-agent";

/// Run a server and one agent for this machine, in one process.
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  stowline up &\n  eval \"$(stowline env)\"\n  aws ecs list-container-instances"
)]
pub(crate) struct Args {
    /// The cluster that this machine joins; it is created if missing [default: default]
    #[arg(long, env = "STOWLINE_CLUSTER", value_name = "NAME")]
    cluster: Option<String>,
    #[command(flatten)]
    server: ServerOptions,
    #[command(flatten)]
    daemon: Daemon,
    #[command(flatten)]
    node: NodeOptions,
}

/// A server with an agent of its own.
pub(crate) struct LocalCluster {
    pub(crate) server: Server,
    pub(crate) agent: Agent,
    pub(crate) client: Client,
    pub(crate) cluster: String,
}

pub(crate) fn agent_directory(data_dir: &Path) -> std::path::PathBuf {
    data_dir.join(AGENT_DIRECTORY)
}

impl LocalCluster {
    /// Returns once the agent has joined.
    pub(crate) async fn start(
        config: stowline_server::Config,
        node: NodeOptions,
        cluster: Option<String>,
    ) -> Result<Self> {
        let data_dir = config.data_dir.clone();
        // A bad setting is reported before anything starts.
        let mut agent = node.config(String::new(), agent_directory(&data_dir))?;
        agent.cluster = cluster.or(agent.cluster);
        let server = Server::start(config).await?;
        agent.server = server.url().to_owned();
        match join(&data_dir, agent).await {
            Ok((agent, client, cluster)) => Ok(Self { server, agent, client, cluster }),
            Err(error) => {
                server.shutdown().await;
                Err(error)
            }
        }
    }
}

async fn join(data_dir: &Path, mut config: stowline_agent::Config) -> Result<(Agent, Client, String)> {
    let client =
        Client::announced(data_dir)?.context("the server's files are gone from its data directory")?;
    if !stowline_agent::has_joined(&config.data_dir) {
        let request = CreateJoinToken { cluster: config.cluster.clone(), ttl_seconds: Some(600) };
        config.token = Some(client.call(&request).await?.token);
    }
    let agent = Agent::start(config).await?;
    match agent.joined().await {
        Ok(welcome) => Ok((agent, client, welcome.cluster)),
        Err(error) => {
            agent.shutdown().await;
            Err(error.into())
        }
    }
}

pub(crate) async fn execute(args: Args) -> Result<()> {
    args.daemon.start_logging();
    let mut interrupts = Interrupts::catch()?;
    let config = args.server.config()?;
    let data_dir = config.data_dir.clone();
    let LocalCluster { server, agent, cluster, .. } =
        LocalCluster::start(config, args.node, args.cluster).await?;
    agent.docker_problem().inspect(|problem| terminal::warning(problem));
    tracing::info!("serving the ECS API at {}, with this machine in cluster {cluster}", server.url());
    tracing::info!("point the AWS CLI at it with: eval \"$(stowline env --data-dir {:?})\"", data_dir);
    let failure = tokio::select! {
        () = interrupts.next() => None,
        error = agent.failed() => Some(error),
    };
    agent.shutdown().await;
    // Other nodes and clients still need the server.
    if let Some(error) = failure {
        tracing::error!("the local agent has stopped, and the server goes on: {error}");
        interrupts.next().await;
    }
    server.shutdown().await;
    Ok(())
}
