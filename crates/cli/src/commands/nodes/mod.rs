//! `stowline nodes`. A node is what ECS calls a container instance.

mod attributes;
mod drain;
mod view;

use std::process::ExitCode;

use anyhow::{Result, ensure};
use stowline_model::attribute::{AVAILABILITY_ZONE, OS_TYPE};
use stowline_wire::ecs::{self, ContainerInstanceStatus};
use stowline_wire::stowline::diagnosis::StatefulService;

use super::tasks;
use crate::cluster::Cluster;
use crate::options::{self, InCluster, Limit};
use crate::resolve::Kind;
use crate::{terminal, words};

const TASKS_SHOWN: usize = 50;

/// List, show and drain nodes, and set their attributes.
#[derive(clap::Args)]
#[command(args_conflicts_with_subcommands = true)]
#[command(after_help = "Examples:
  stowline nodes
  stowline nodes --os windows --status disconnected
  stowline nodes drain rack4-07 --wait")]
pub(crate) struct Args {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    list: List,
}

#[derive(clap::Subcommand)]
enum Command {
    /// List nodes. This is the default.
    #[command(visible_alias = "ls")]
    #[command(
        after_help = "Example:\n  stowline nodes list --attribute rack=r4 --filter 'runningTasksCount == 0'"
    )]
    List(List),
    /// Show a node, its attributes and its tasks.
    #[command(after_help = "Example:\n  stowline nodes show rack4-07")]
    Show(OneNode),
    Drain(drain::Args),
    /// End a drain, so that nodes take tasks again.
    #[command(after_help = "Example:\n  stowline nodes activate rack4-07")]
    Activate(ManyNodes),
    Attributes(attributes::Args),
    /// Deregister a node that is gone for good. Its agent cannot connect again.
    #[command(after_help = "Example:\n  stowline nodes remove rack4-07 --force")]
    Remove {
        /// Count its tasks as stopped, although their containers may run on [default: refuse while it has any]
        #[arg(long)]
        force: bool,
        #[command(flatten)]
        one: OneNode,
    },
}

#[derive(clap::Args)]
struct OneNode {
    /// Its host name, its ARN, its id or the start of that.
    node: String,
    #[command(flatten)]
    scope: InCluster,
}

#[derive(clap::Args)]
struct ManyNodes {
    /// A host name, an ARN, an id or the start of one.
    #[arg(value_name = "NODE", required = true)]
    nodes: Vec<String>,
    #[command(flatten)]
    scope: InCluster,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Status {
    Active,
    Draining,
    Impaired,
    Disconnected,
}

#[derive(clap::Args)]
struct List {
    /// Only those in this state.
    #[arg(long, value_enum, ignore_case = true)]
    status: Option<Status>,
    /// Only those of this system.
    #[arg(long, value_parser = ["linux", "windows"], ignore_case = true)]
    os: Option<String>,
    /// Only those in this availability zone.
    #[arg(long, value_name = "NAME", value_parser = zone)]
    zone: Option<(String, Option<String>)>,
    /// Only those with this attribute, or with any value of a bare NAME. Repeat it, or use commas.
    #[arg(long, value_name = "NAME=VALUE", value_delimiter = ',', value_parser = options::attribute)]
    attribute: Vec<(String, Option<String>)>,
    /// Only those that this expression of the cluster query language selects.
    #[arg(long, value_name = "EXPRESSION")]
    filter: Option<String>,
    #[command(flatten)]
    limit: Limit,
    #[command(flatten)]
    scope: InCluster,
}

fn zone(name: &str) -> Result<(String, Option<String>), stowline_model::attribute::InvalidAttribute> {
    options::attribute(&format!("{AVAILABILITY_ZONE}={name}"))
}

impl List {
    fn request(&self) -> ecs::ListContainerInstancesRequest {
        let (status, connected) = match self.status {
            None => (None, None),
            Some(Status::Active) => (Some(ContainerInstanceStatus::Active), Some(true)),
            Some(Status::Draining) => (Some(ContainerInstanceStatus::Draining), None),
            Some(Status::Impaired) => (None, Some(true)),
            Some(Status::Disconnected) => (None, Some(false)),
        };
        let os = self.os.as_ref().map(|os| (OS_TYPE.to_owned(), Some(os.to_lowercase())));
        // A valid attribute holds no quote.
        let attributes =
            self.attribute.iter().chain(&self.zone).chain(&os).map(|(name, value)| match value {
                Some(value) => format!("attribute:{name} == '{value}'"),
                None => format!("attribute:{name} exists"),
            });
        let mut tests: Vec<_> =
            attributes.chain(connected.map(|connected| format!("agentConnected == {connected}"))).collect();
        let own = self.filter.as_ref().filter(|filter| !filter.trim().is_empty());
        tests.extend(own.map(|filter| if tests.is_empty() { filter.clone() } else { format!("({filter})") }));
        let filter = (!tests.is_empty()).then(|| tests.join(" and "));
        ecs::ListContainerInstancesRequest { status, filter, ..Default::default() }
    }
}

pub(super) fn how_to_add(cluster: &Cluster) -> String {
    format!(
        "Cluster {} has no nodes yet. `stowline agent --help` shows how this machine joins, and \
         `stowline bootstrap render --help` how others do.",
        cluster.name
    )
}

async fn list(args: List) -> Result<()> {
    let (cluster, request) = (args.scope.open().await?, args.request());
    let is_filtered = request != ecs::ListContainerInstancesRequest::default();
    let impaired = match args.status {
        Some(Status::Active) => Some(false),
        Some(Status::Impaired) => Some(true),
        Some(Status::Draining | Status::Disconnected) | None => None,
    };
    let arns = cluster.node_arns(request, impaired, args.limit.get()).await?;
    let nodes = cluster.describe_nodes(&arns.items).await?;
    let none = if is_filtered {
        format!("No node matches. {} lists them all.", cluster.command("nodes"))
    } else {
        how_to_add(&cluster)
    };
    args.scope.list(&nodes, &view::table(&nodes), &none)?;
    if arns.has_more {
        args.limit.note_more("nodes");
    }
    Ok(())
}

fn tasks_on(node: &ecs::ContainerInstance) -> ecs::ListTasksRequest {
    ecs::ListTasksRequest { container_instance: node.container_instance_arn.clone(), ..Default::default() }
}

/// Returns the stateful services that have data on the node.
async fn data_on(cluster: &Cluster, node: &ecs::ContainerInstance) -> Result<Vec<StatefulService>> {
    cluster.stateful(Kind::Node, node.container_instance_arn.as_slice()).await
}

fn how_to_release(cluster: &Cluster, service: &str) -> String {
    format!("{} lets it move, without that data", cluster.command(&format!("services release {service}")))
}

async fn show(OneNode { node, scope }: OneNode) -> Result<()> {
    let cluster = scope.open().await?;
    let node = cluster.node(&node).await?;
    let found = cluster.tasks(tasks_on(&node), TASKS_SHOWN).await?;
    let mut tasks = tasks::table(&cluster, &found.items).await?;
    if found.has_more {
        let command =
            cluster.command(&format!("tasks --node {}", words::short(&node.container_instance_arn)));
        tasks += &format!("\n{} lists more.", terminal::text(&command));
    }
    let facts = view::facts(&node, &data_on(&cluster, &node).await?);
    scope.print(&node, &words::joined([facts, tasks], "\n\n"))
}

async fn remove(OneNode { node, scope }: OneNode, force: bool) -> Result<()> {
    let cluster = scope.open().await?;
    let node = cluster.node(&node).await?;
    let (title, tasks) = (view::title(&node), view::task_count(&node));
    for StatefulService { name, .. } in data_on(&cluster, &node).await? {
        terminal::warning(&format!(
            "{title} has the data of the stateful service {name}, which starts on no other node; {}",
            how_to_release(&cluster, &name)
        ));
    }
    ensure!(
        force || tasks == 0,
        "{title} has {}; drain it first, or give --force",
        words::count(tasks, "task")
    );
    let request = ecs::DeregisterContainerInstanceRequest {
        cluster: cluster.member(),
        container_instance: node.container_instance_arn,
        force: Some(force),
    };
    scope.print(&cluster.client.call(&request).await?.container_instance, &format!("removed {title}"))
}

pub(crate) async fn execute(args: Args) -> Result<ExitCode> {
    match args.command.unwrap_or(Command::List(args.list)) {
        Command::List(args) => list(args).await?,
        Command::Show(one) => show(one).await?,
        Command::Drain(args) => return drain::execute(args).await,
        Command::Activate(several) => drain::activate(several).await?,
        Command::Attributes(args) => attributes::execute(args).await?,
        Command::Remove { force, one } => remove(one, force).await?,
    }
    Ok(ExitCode::SUCCESS)
}
