//! Runs one task to its end and shows it happening.

mod events;
mod follow;
mod scratch;
mod view;

use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result, bail};
use stowline_definition::Normalised;
use stowline_model::attribute::capability;
use stowline_server::extension::{ExplainPlacement, PlacementExplained, TaskTimeline};
use stowline_wire::ecs;
use tracing::level_filters::LevelFilter;

use self::scratch::Scratch;
use super::up::LocalCluster;
use crate::client::{Client, Connection};
use crate::options::NodeOptions;
use crate::system::Interrupts;
use crate::{files, terminal};

/// The code that `docker run` also gives when the fault is not the container's.
pub(crate) const NEVER_RAN: u8 = 125;

/// Run a task definition, and show its timeline and output.
///
/// Exits with the essential container's code, or 125 if it never ran. With no server to be found, it
/// starts a temporary one with an agent, which the Node flags configure. Ctrl-C stops the task in
/// order; a second Ctrl-C does not wait for that.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  stowline run examples/ordered-start.json")]
pub(crate) struct Args {
    /// JSON or YAML; `-` is standard input.
    file: PathBuf,
    /// The cluster to run in.
    #[arg(long, value_name = "NAME", default_value = "default")]
    cluster: String,
    /// Print only the containers' own output, with no timeline or names. It is read as lines of text.
    #[arg(long, short)]
    quiet: bool,
    #[command(flatten)]
    connection: Connection,
    #[command(flatten)]
    node: NodeOptions,
}

struct Run {
    file: Normalised,
    cluster: String,
    quiet: bool,
    interrupts: Interrupts,
}

pub(crate) async fn execute(args: Args) -> Result<ExitCode> {
    terminal::start_logging(LevelFilter::WARN);
    let file = files::definition(&args.file)?;
    let server = args.connection.find().await?;
    let mut run =
        Run { file, cluster: args.cluster, quiet: args.quiet, interrupts: Interrupts::catch_with_hang_up()? };
    let code = match server {
        Some(client) => {
            if args.node != NodeOptions::default() {
                terminal::warning(&format!(
                    "the Node flags have no effect, since the task goes to {}",
                    client.url()
                ));
            }
            run.on(&client, &client.url()).await?
        }
        None => {
            let scratch = Scratch::create().await?;
            let outcome = run.embedded(&scratch, args.node).await;
            scratch.remove().await;
            outcome?
        }
    };
    Ok(code.into())
}

impl Run {
    async fn embedded(&mut self, scratch: &Scratch, node: NodeOptions) -> Result<u8> {
        let config = stowline_server::Config::new(
            scratch.path().to_owned(),
            SocketAddr::from((Ipv4Addr::LOCALHOST, 0)),
        );
        let required =
            stowline_definition::plan(&self.file.definition, None, &[], &[])?.rules.required_attributes;
        let LocalCluster { server, agent, client, .. } =
            LocalCluster::start(config, node, Some(self.cluster.clone())).await?;
        let outcome = async {
            match agent.docker_problem() {
                Some(problem) if required.iter().any(|name| name == capability::DOCKER) => bail!(problem),
                Some(problem) if !self.quiet => terminal::warning(&problem),
                _ => {}
            }
            tokio::select! {
                outcome = self.on(&client, "this machine") => outcome,
                error = agent.failed() => Err(error.into()),
            }
        };
        let outcome = outcome.await;
        agent.shutdown().await;
        server.shutdown().await;
        outcome
    }

    async fn on(&mut self, client: &Client, place: &str) -> Result<u8> {
        let registered = client.call(&self.file.to_request()).await?.task_definition.unwrap_or_default();
        let cluster = Some(self.cluster.clone());
        let request = ecs::RunTaskRequest {
            cluster: cluster.clone(),
            task_definition: registered.task_definition_arn.clone(),
            started_by: Some("stowline-run".to_owned()),
            network_configuration: (registered.network_mode == Some(ecs::NetworkMode::Awsvpc))
                .then(|| ecs::NetworkConfiguration { awsvpc_configuration: Some(Default::default()) }),
            ..Default::default()
        };
        let name =
            format!("{}:{}", registered.family.unwrap_or_default(), registered.revision.unwrap_or_default());
        let Some(task) = client.call(&request).await?.tasks.unwrap_or_default().pop() else {
            let question =
                ExplainPlacement { cluster, task_definition: request.task_definition, ..Default::default() };
            if let PlacementExplained::Explanation(explanation) = client.call(&question).await? {
                terminal::note(explanation);
            }
            bail!("{name} cannot be placed on {place}");
        };
        let arn = task.task_arn.context("the server's reply names no task")?;
        let title = format!("task {} of {name} on {place}", arn.rsplit('/').next().unwrap_or_default());
        let names = task.containers.into_iter().flatten().filter_map(|container| container.name).collect();
        let view = view::View::new(&title, names, self.quiet);
        let ended = follow::follow(client, &self.cluster, &arn, view, &mut self.interrupts).await?;
        let code = exit_code(&ended);
        if code.is_none() && self.quiet {
            bail!("{}", ended.task.stopped_reason.unwrap_or_default());
        }
        Ok(code.unwrap_or(NEVER_RAN))
    }
}

/// The code of the essential container that ended first. It never reports success for a task in
/// which another essential container did not get to run.
fn exit_code(TaskTimeline { task, containers }: &TaskTimeline) -> Option<u8> {
    if task.stop_code == Some(ecs::TaskStopCode::TaskFailedToStart) {
        return None;
    }
    let essentials: Vec<_> =
        containers.iter().zip(task.containers.iter().flatten()).filter(|(c, _)| c.essential).collect();
    let ran = essentials.iter().filter(|(timeline, _)| timeline.started_at.is_some());
    let (_, first) =
        ran.clone().min_by_key(|(timeline, _)| (timeline.signalled_at.is_some(), timeline.stopped_at))?;
    let code = u8::try_from(first.exit_code?).unwrap_or(u8::MAX);
    (code != 0 || ran.count() == essentials.len()).then_some(code)
}
