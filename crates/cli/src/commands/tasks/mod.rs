//! `stowline tasks`.

mod stranded;
pub(super) mod view;

use std::collections::BTreeSet;
use std::process::ExitCode;

use anyhow::Result;
use stowline_wire::ecs;
use stowline_wire::stowline::tasks::DescribeTaskTimeline;

use crate::cluster::{Cluster, Listed};
use crate::options::{InCluster, Limit};
use crate::resolve::Kind;
use crate::words;

/// List tasks, or show one.
#[derive(clap::Args)]
#[command(args_conflicts_with_subcommands = true)]
#[command(after_help = "Examples:
  stowline tasks --service web
  stowline tasks --stopped --limit 10
  stowline tasks show 3f9a")]
pub(crate) struct Args {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    list: List,
}

#[derive(clap::Subcommand)]
enum Command {
    /// List tasks. This is the default.
    #[command(visible_alias = "ls", after_help = "Example:\n  stowline tasks list --node rack4-07 --all")]
    List(List),
    /// Show a task, its containers and their timeline.
    #[command(after_help = "Example:\n  stowline tasks show 3f9a")]
    Show {
        /// Its ARN, its id or the start of that.
        task: String,
        #[command(flatten)]
        scope: InCluster,
    },
    Stranded(stranded::Args),
}

#[derive(clap::Args)]
struct List {
    /// Only this service's.
    #[arg(long, value_name = "NAME")]
    service: Option<String>,
    /// Only those of this task definition family.
    #[arg(long, value_name = "NAME")]
    family: Option<String>,
    /// Only those on this node: its host name, its id or the start of that.
    #[arg(long, value_name = "NODE")]
    node: Option<String>,
    /// List the tasks that are stopping or have stopped, newest first.
    #[arg(long)]
    stopped: bool,
    /// List those too, after the others.
    #[arg(long, short, conflicts_with = "stopped")]
    all: bool,
    #[command(flatten)]
    limit: Limit,
    #[command(flatten)]
    scope: InCluster,
}

/// Returns the host names of the tasks' nodes.
async fn hosts(cluster: &Cluster, tasks: &[ecs::Task]) -> Result<view::Hosts> {
    let arns: BTreeSet<_> = tasks.iter().filter_map(|task| task.container_instance_arn.clone()).collect();
    let nodes = cluster.describe_nodes(&Vec::from_iter(arns)).await?;
    Ok(nodes.into_iter().filter_map(|node| node.container_instance_arn.zip(node.ec2_instance_id)).collect())
}

pub(super) async fn table(cluster: &Cluster, tasks: &[ecs::Task]) -> Result<String> {
    Ok(view::table(tasks, &hosts(cluster, tasks).await?))
}

async fn list(args: List) -> Result<()> {
    let (cluster, limit) = (args.scope.open().await?, args.limit.get());
    let mut filter = ecs::ListTasksRequest { family: args.family, ..Default::default() };
    if let Some(name) = &args.service {
        filter.service_name = cluster.service(name).await?.service_name;
    }
    if let Some(name) = &args.node {
        filter.container_instance = Some(cluster.resolve(Kind::Node, name).await?);
    }
    let is_filtered = filter != ecs::ListTasksRequest::default();
    let mut found = Listed { items: Vec::new(), has_more: false };
    if !args.stopped {
        found = cluster.tasks(filter.clone(), limit).await?;
    }
    if (args.stopped || args.all) && !found.has_more {
        filter.desired_status = Some(ecs::DesiredStatus::Stopped);
        let stopped = cluster.tasks(filter, (limit - found.items.len()).max(1)).await?;
        let seen: BTreeSet<_> = found.items.iter().map(|task| task.task_arn.clone()).collect();
        found.items.extend(stopped.items.into_iter().filter(|task| !seen.contains(&task.task_arn)));
        found.has_more = stopped.has_more || found.items.len() > limit;
        found.items.truncate(limit);
    }
    let such = if is_filtered { "such " } else { "" };
    let start = format!("Start one with {}.", cluster.command("run FILE"));
    let none = match (args.stopped, args.all, is_filtered) {
        (true, ..) => format!("No {such}task has stopped lately."),
        (_, true, true) => "There is no such task.".to_owned(),
        (_, true, false) => format!("There are no tasks. {start}"),
        (_, false, true) => "No such task is running. --stopped lists those that have ended.".to_owned(),
        (_, false, false) => format!("No task is running. {start} --stopped lists those that have ended."),
    };
    let table = if args.scope.json { String::new() } else { table(&cluster, &found.items).await? };
    args.scope.list(&found.items, &table, &none)?;
    if found.has_more {
        args.limit.note_more("tasks");
    }
    Ok(())
}

async fn show(name: &str, scope: &InCluster) -> Result<()> {
    let cluster = scope.open().await?;
    let task = cluster.resolve(Kind::Task, name).await?;
    let request = DescribeTaskTimeline { cluster: cluster.member(), task, after_version: None };
    let mut timeline = cluster.client.call(&request).await?;
    let tagged = cluster.describe_tasks(&[words::text(&timeline.task.task_arn).to_owned()]).await?;
    timeline.task.tags = tagged.first().and_then(|task| task.tags.clone());
    scope.print(&timeline, &view::details(&timeline, &hosts(&cluster, &tagged).await?))
}

pub(crate) async fn execute(args: Args) -> Result<ExitCode> {
    match args.command.unwrap_or(Command::List(args.list)) {
        Command::List(args) => list(args).await?,
        Command::Show { task, scope } => show(&task, &scope).await?,
        Command::Stranded(args) => stranded::execute(args).await?,
    }
    Ok(ExitCode::SUCCESS)
}
