//! Runs one task to its end and shows it happening.

mod advice;
mod events;
mod follow;
mod pulls;
mod run_secrets;
mod secret_inputs;
mod temp_dir;
mod view;

use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result, bail, ensure};
use clap::FromArgMatches;
use stowline_definition::Normalised;
use stowline_definition::file::{Inputs, Purpose};
use stowline_model::attribute::capability;
use stowline_wire::ecs;
use stowline_wire::stowline::placement::{ExplainPlacement, PlacementExplained};
use stowline_wire::stowline::tasks::TaskTimeline;
use tracing::level_filters::LevelFilter;

pub(super) use self::advice::check_images;
use self::run_secrets::RunSecrets;
use self::secret_inputs::{SecretInputs, SecretOptions};
use self::temp_dir::RunDirectory;
use self::view::{Mode, View};
use super::up::LocalCluster;
use crate::client::{Client, Connection};
use crate::files::{self, FileOptions};
use crate::options::NodeOptions;
use crate::system::Interrupts;
use crate::terminal;

/// The exit code that `docker run` also gives when the fault is not the container's.
pub(crate) const NEVER_RAN: u8 = 125;
/// The capabilities that a node has only while its Docker engine answers.
const WITH_DOCKER: [&str; 3] = [capability::DOCKER, capability::TASK_NETWORK, capability::NAMESPACE_SHARING];

/// Returns a network for an `awsvpc` task. ECS requires a subnet, which is only echoed here. The public
/// address has the ports published.
pub(super) fn stand_in_network() -> ecs::NetworkConfiguration {
    let subnets = Some(vec!["subnet-00000000".to_owned()]);
    ecs::NetworkConfiguration {
        awsvpc_configuration: Some(ecs::AwsVpcConfiguration {
            subnets,
            assign_public_ip: Some(ecs::AssignPublicIp::Enabled),
            ..Default::default()
        }),
    }
}

/// Run a task definition, and show its timeline and output.
///
/// Exits with the essential container's code, or 125 if it never ran. With no server to be found, it
/// starts a temporary one with an agent, which the Node flags configure. Ctrl-C stops the task in
/// order; a second Ctrl-C does not wait for that.
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  stowline example ordered-start | stowline run -\n  \
                        stowline run task.json --secret DB_PASSWORD=hunter2")]
pub(crate) struct Args {
    /// A task definition or a CloudFormation template, in JSON or YAML; `-` is standard input.
    file: PathBuf,
    /// The cluster to run in.
    #[arg(long, value_name = "NAME", default_value = "default")]
    cluster: String,
    /// Print only the containers' own output, with no timeline or names. It is read as lines of text.
    #[arg(long, short)]
    quiet: bool,
    /// Print the task as JSON once it has stopped. The containers' own output goes to standard error.
    #[arg(long)]
    json: bool,
    /// Disregard runtimePlatform.cpuArchitecture, as when the image is built for this machine too.
    #[arg(long)]
    any_architecture: bool,
    #[command(flatten)]
    connection: Connection,
    #[command(flatten)]
    loading: FileOptions,
    #[command(flatten)]
    secrets: SecretOptions,
    #[command(flatten)]
    node: NodeOptions,
}

struct Run {
    file: Normalised,
    run_secrets: RunSecrets,
    /// Whether the server and its one node were started for this run.
    is_embedded: bool,
    cluster: String,
    mode: Mode,
    interrupts: Interrupts,
}

pub(crate) async fn execute(args: Args) -> Result<ExitCode> {
    terminal::start_logging(LevelFilter::WARN);
    let inputs = Inputs {
        has_environment_file: args.secrets.has_environment_file(),
        ..args.loading.inputs(Purpose::Run)
    };
    let mut request = files::load(&args.file, &inputs)?.request;
    if let Some(platform) = request.runtime_platform.as_mut().filter(|_| args.any_architecture) {
        platform.cpu_architecture = None;
    }
    advice::check_images(&request)?;
    let secret_inputs = SecretInputs::read(args.secrets)?;
    let server = args.connection.find().await?;
    let is_embedded = server.is_none();
    let run_secrets = secret_inputs.apply(&mut request, is_embedded)?;
    let mut run = Run {
        file: files::registrable(request)?,
        run_secrets,
        is_embedded,
        cluster: args.cluster,
        mode: match (args.json, args.quiet) {
            (true, _) => Mode::Json,
            (false, true) => Mode::Quiet,
            (false, false) => Mode::Timeline,
        },
        interrupts: Interrupts::catch_with_hang_up()?,
    };
    let code = match server {
        Some(client) => {
            ensure!(
                !has_node_flags(&args.node),
                "the Node flags cannot be honoured, since the task goes to {}, whose nodes have their own; \
                 --task-cpu and --task-memory size the task",
                client.url()
            );
            run.on(&client, &client.url()).await?
        }
        None => {
            let directory = RunDirectory::create().await?;
            let outcome = run.embedded(&directory, args.node).await;
            directory.remove().await;
            outcome?
        }
    };
    Ok(code.into())
}

/// Whether any Node flag was given. Variables do not count, since they may be set permanently for this
/// machine's agent.
fn has_node_flags(given: &NodeOptions) -> bool {
    let command = <NodeOptions as clap::Args>::augment_args(clap::Command::new("run"));
    let from_variables =
        command.try_get_matches_from(["run"]).and_then(|matches| NodeOptions::from_arg_matches(&matches));
    !from_variables.is_ok_and(|options| options == *given)
}

impl Run {
    async fn embedded(&mut self, directory: &RunDirectory, mut node: NodeOptions) -> Result<u8> {
        // A terminal can be far slower than a container, and this node exists only to feed it.
        node.kept_output = Some(u64::MAX);
        let config = stowline_server::Config::new(
            directory.path().to_owned(),
            SocketAddr::from((Ipv4Addr::LOCALHOST, 0)),
        );
        let required =
            stowline_definition::plan(&self.file.definition, None, &[], &[])?.rules.required_attributes;
        let LocalCluster { server, agent, client, .. } =
            LocalCluster::start(config, node, Some(self.cluster.clone())).await?;
        let outcome = async {
            match agent.docker_problem() {
                Some(problem) if required.iter().any(|name| WITH_DOCKER.contains(&name.as_str())) => {
                    bail!(problem)
                }
                Some(problem) if self.mode == Mode::Timeline => terminal::warning(&problem),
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
        let _held = self.run_secrets.send_to_server(client).await?;
        self.launch_and_follow(client, place).await
    }

    /// Launches the task. If it cannot be placed, shows the reason and returns `None`.
    async fn launch(&self, client: &Client, registered: &ecs::TaskDefinition) -> Result<Option<ecs::Task>> {
        let cluster = Some(self.cluster.clone());
        let request = ecs::RunTaskRequest {
            cluster: cluster.clone(),
            task_definition: registered.task_definition_arn.clone(),
            started_by: Some("stowline-run".to_owned()),
            network_configuration: (registered.network_mode == Some(ecs::NetworkMode::Awsvpc))
                .then(stand_in_network),
            ..Default::default()
        };
        let task = client.call(&request).await?.tasks.unwrap_or_default().pop();
        if task.is_none() {
            let question = ExplainPlacement {
                cluster,
                task_definition: request.task_definition,
                network_configuration: request.network_configuration,
                ..Default::default()
            };
            if let PlacementExplained::Explanation(explanation) = client.call(&question).await? {
                terminal::note(&explanation);
                advice::show(advice::for_placement(registered, &explanation, self.is_embedded));
            }
        }
        Ok(task)
    }

    async fn launch_and_follow(&mut self, client: &Client, place: &str) -> Result<u8> {
        let registered = client.call(&self.file.to_request()).await?.task_definition.unwrap_or_default();
        let launched = self.launch(client, &registered).await;
        self.run_secrets.deregister_revision(client, &registered).await;
        let family = registered.family.as_deref().unwrap_or_default();
        let name = format!("{family}:{}", registered.revision.unwrap_or_default());
        let task = launched?.with_context(|| format!("{name} cannot be placed on {place}"))?;
        let arn = task.task_arn.context("the server's reply names no task")?;
        let title = format!("task {} of {name} on {place}", arn.rsplit('/').next().unwrap_or_default());
        let names = task.containers.into_iter().flatten().filter_map(|container| container.name).collect();
        let view = View::new(&title, names, self.mode);
        let ended = follow::follow(client, &self.cluster, &arn, view, &mut self.interrupts).await?;
        advice::show(advice::for_failed_pulls(&ended.task));
        let code = exit_code(&ended);
        if self.mode == Mode::Json {
            terminal::print(terminal::json(&ended)?)?;
        }
        if code.is_none() && self.mode != Mode::Timeline {
            bail!("{}", ended.task.stopped_reason.unwrap_or_default());
        }
        Ok(code.unwrap_or(NEVER_RAN))
    }
}

/// Returns the exit code of the essential container that ended first. It never reports success for a task in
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
