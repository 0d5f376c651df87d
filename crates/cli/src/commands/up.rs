use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use stowline_agent::Agent;
use stowline_model::link::RefusalCode;
use stowline_server::Server;
use stowline_trust::data_dir;
use stowline_wire::stowline::tokens::CreateJoinToken;

use crate::client::Client;
use crate::options::{Daemon, NodeOptions, ServerOptions};
use crate::system::Interrupts;
use crate::terminal;

const RESTART_PAUSE: Duration = Duration::from_secs(2);
const AGENT_DIRECTORY: &str = "local-agent";

/// Run a server and one agent for this machine, in one process.
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  stowline up &\n  stowline status\n  eval \"$(stowline env)\"\n  aws ecs list-container-instances"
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
    agent_config: stowline_agent::Config,
}

pub(crate) fn agent_directory(data_dir: &Path) -> std::path::PathBuf {
    data_dir.join(AGENT_DIRECTORY)
}

impl LocalCluster {
    /// Starts the server and its agent, and returns once the agent has joined.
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
        let agent_config = agent;
        match join(&data_dir, agent_config.clone()).await {
            Ok((agent, client, cluster)) => Ok(Self { server, agent, client, cluster, agent_config }),
            Err(error) => {
                server.shutdown().await;
                Err(error)
            }
        }
    }
}

/// Starts the local agent. Its node exists for this server alone, so if the server no longer knows it, it
/// joins afresh.
async fn join(data_dir: &Path, mut config: stowline_agent::Config) -> Result<(Agent, Client, String)> {
    let gone = "the server's files are gone from its data directory";
    let client = Client::announced(data_dir)?.context(gone)?;
    config.server_address = data_dir::announcement(data_dir)?.context(gone)?.address;
    config.ca_file.clone_from(&client.ca_file);
    loop {
        let is_new = !stowline_agent::has_joined(&config.data_dir);
        if is_new {
            let (cluster, ttl_seconds) = (config.cluster.clone(), Some(600));
            let request = CreateJoinToken { cluster, ttl_seconds, max_uses: Some(1), ..Default::default() };
            config.token = Some(client.call(&request).await?.token);
        }
        let agent = Agent::start(config.clone()).await?;
        let error = match agent.joined().await {
            Ok(welcome) => return Ok((agent, client, welcome.cluster)),
            Err(error) => error,
        };
        agent.shutdown().await;
        let Some(refusal) = why_node_is_unknown(&error).filter(|_| !is_new) else { return Err(error.into()) };
        tracing::warn!("this machine joins as a new node, since {refusal}");
        stowline_agent::forget_membership(&config.data_dir).await?;
    }
}

/// Returns why the server does not know the node, if that is what the error says.
fn why_node_is_unknown(error: &stowline_agent::Error) -> Option<&str> {
    let stowline_agent::Error::Refused(refusal) = error else { return None };
    matches!(refusal.code, RefusalCode::Deregistered | RefusalCode::OtherStore).then_some(&refusal.message)
}

/// Runs until an interrupt, or a permanent fault, which it returns. No service manager would notice that this
/// agent has ended, so after a fault such as a full disk it is started again here.
async fn keep_running(
    mut agent: Agent,
    data_dir: &Path,
    config: &stowline_agent::Config,
    interrupts: &mut Interrupts,
) -> Option<stowline_agent::Error> {
    loop {
        let failure = tokio::select! {
            () = interrupts.next() => None,
            error = agent.failed() => Some(error),
        };
        agent.shutdown().await;
        let Some(error @ stowline_agent::Error::Storage { .. }) = failure else { return failure };
        tracing::error!("the local agent has stopped, and will start again when it can: {error}");
        let restart = async {
            loop {
                tokio::time::sleep(RESTART_PAUSE).await;
                if let Ok((agent, ..)) = join(data_dir, config.clone()).await {
                    break agent;
                }
            }
        };
        agent = tokio::select! {
            () = interrupts.next() => return None,
            agent = restart => agent,
        };
    }
}

pub(crate) async fn execute(args: Args) -> Result<()> {
    args.daemon.start_logging();
    let mut interrupts = Interrupts::catch()?;
    let config = args.server.config()?;
    let data_dir = config.data_dir.clone();
    let LocalCluster { server, agent, cluster, agent_config, .. } =
        LocalCluster::start(config, args.node, args.cluster).await?;
    agent.docker_problem().inspect(|problem| terminal::warning(problem));
    tracing::info!("serving the ECS API at {}, with this machine in cluster {cluster}", server.public_url());
    tracing::info!("point the AWS CLI at it with: eval \"$(stowline env --data-dir {:?})\"", data_dir);
    super::console::announce(server.public_url(), &data_dir);
    let failure = keep_running(agent, &data_dir, &agent_config, &mut interrupts).await;
    // Other nodes and clients still need the server.
    if let Some(error) = failure {
        let cause = why_node_is_unknown(&error)
            .map_or_else(|| error.to_string(), |why| format!("{why}; start `stowline up` again to rejoin"));
        tracing::error!("the local agent has stopped, and the server goes on: {cause}");
        interrupts.next().await;
    }
    server.shutdown().await;
    Ok(())
}
