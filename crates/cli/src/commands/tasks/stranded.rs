//! `stowline tasks stranded`.

use std::collections::BTreeMap;

use anyhow::{Result, bail, ensure};
use stowline_model::link::MAX_STRANDED;
use stowline_wire::stowline::diagnosis::{ListStrandedTasks, StopStrandedTasks, StrandedTask};

use crate::cluster::Cluster;
use crate::options::InCluster;
use crate::resolve::Kind;
use crate::{terminal, words};

const STOPS_AT_ONCE: usize = 100;

/// List or stop the tasks that run although the store does not know them, as after a restore.
#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("which").multiple(true))]
#[command(after_help = "Examples:
  stowline tasks stranded
  stowline tasks stranded --service web --stop")]
pub(super) struct Args {
    /// Only these: a task's ARN, its id or the start of that.
    #[arg(value_name = "TASK", group = "which")]
    tasks: Vec<String>,
    /// Only this service's.
    #[arg(long, value_name = "NAME", group = "which")]
    service: Option<String>,
    /// Only those on this node: its host name, its id or the start of that.
    #[arg(long, value_name = "NODE", group = "which")]
    node: Option<String>,
    /// All of the cluster's.
    #[arg(long, short, group = "which", conflicts_with_all = ["tasks", "service", "node"])]
    all: bool,
    /// Stop them, each in its containers' order.
    #[arg(long, requires = "which")]
    stop: bool,
    #[command(flatten)]
    scope: InCluster,
}

async fn list_all(cluster: &Cluster) -> Result<Vec<StrandedTask>> {
    let mut request = ListStrandedTasks { cluster: cluster.member(), ..Default::default() };
    let mut tasks = Vec::new();
    loop {
        let page = cluster.client.call(&request).await?;
        tasks.extend(page.tasks);
        request.next_token = page.next_token;
        if request.next_token.is_none() {
            return Ok(tasks);
        }
    }
}

fn id(arn: &str) -> &str {
    arn.rsplit('/').next().unwrap_or_default()
}

/// Returns the ARN of the one task that `name` means.
fn named(cluster: &Cluster, tasks: &[StrandedTask], name: &str) -> Result<String> {
    let start = id(name.trim());
    let mut found = tasks.iter().filter(|task| !start.is_empty() && id(&task.task_arn).starts_with(start));
    match (found.next(), found.next()) {
        (Some(only), None) => Ok(only.task_arn.clone()),
        (Some(_), Some(_)) => bail!("{name} could mean several tasks; give more of the id"),
        (None, _) => bail!("no task {name:?} is stranded; see {}", cluster.command("tasks stranded")),
    }
}

fn warn_of_full_lists(tasks: &[StrandedTask]) {
    let mut counts = BTreeMap::<_, usize>::new();
    tasks.iter().for_each(|task| *counts.entry(&task.container_instance_arn).or_default() += 1);
    if counts.into_values().any(|count| count >= MAX_STRANDED) {
        terminal::warning(&format!(
            "a node lists at most {MAX_STRANDED}, so more may show once those have stopped"
        ));
    }
}

fn table(tasks: &[StrandedTask]) -> String {
    let row = |task: &StrandedTask| {
        [
            words::short(&Some(task.task_arn.clone())),
            words::text(&task.task_definition).to_owned(),
            words::text(&task.service).to_owned(),
            task.host_name.clone(),
        ]
    };
    terminal::narrow_table(["TASK", "DEFINITION", "SERVICE", "NODE"], tasks.iter().map(row))
}

pub(super) async fn execute(Args { tasks: names, service, node, stop, scope, .. }: Args) -> Result<()> {
    let cluster = scope.open().await?;
    let mut tasks = list_all(&cluster).await?;
    warn_of_full_lists(&tasks);
    let such = if tasks.is_empty() { "" } else { "such " };
    let arns = names.iter().map(|name| named(&cluster, &tasks, name)).collect::<Result<Vec<_>>>()?;
    tasks.retain(|task| arns.is_empty() || arns.contains(&task.task_arn));
    // The store may not know the service either, so its name is not looked up.
    if let Some(name) = service.as_deref().map(id) {
        tasks.retain(|task| task.service.as_deref() == Some(name));
        let list = cluster.command("tasks stranded");
        ensure!(!stop || !tasks.is_empty(), "no task of service {name:?} is stranded; see {list}");
    }
    if let Some(name) = node {
        let node = cluster.resolve(Kind::Node, &name).await?;
        tasks.retain(|task| id(&task.container_instance_arn) == node);
    }
    let none = format!("No {such}task is stranded on a connected node.");
    if !stop {
        return scope.list(&tasks, &table(&tasks), &none);
    }
    let mut stopped = Vec::new();
    for batch in tasks.chunks(STOPS_AT_ONCE) {
        let tasks = Some(batch.iter().map(|task| task.task_arn.clone()).collect());
        stopped.extend(
            cluster.client.call(&StopStrandedTasks { cluster: cluster.member(), tasks }).await?.tasks,
        );
    }
    if stopped.len() < tasks.len() {
        let missed = words::count((tasks.len() - stopped.len()) as u64, "task");
        terminal::warning(&format!(
            "{missed} could not be stopped, having ended or lost their node meanwhile"
        ));
    }
    let message = format!("Stopping {}:\n{}", words::count(stopped.len() as u64, "task"), table(&stopped));
    scope.list(&stopped, &message, &none)
}
