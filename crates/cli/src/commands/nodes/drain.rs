//! Takes nodes out of service, and back into it.

use std::collections::BTreeSet;
use std::process::ExitCode;

use anyhow::{Result, bail};
use stowline_wire::ecs::{self, ContainerInstance, ContainerInstanceStatus};
use stowline_wire::stowline::diagnosis::{Condition, Diagnosis, StatefulService};

use super::{ManyNodes, how_to_release, tasks_on, view};
use crate::cluster::Cluster;
use crate::commands::services::is_daemon;
use crate::commands::tasks::view::service;
use crate::commands::why;
use crate::resolve::Kind;
use crate::terminal;
use crate::terminal::progress::Progress;
use crate::wait::{self, BlockedSince, Ended, ServiceTimeouts};
use crate::words::{self, text};

const NODES_AT_ONCE: usize = 10;
const TASKS_SHOWN: usize = 20;

/// Move services' tasks off nodes, and place no more there.
///
/// A task that belongs to no service stays until it ends or is stopped, and daemons go last. A stateful
/// service stays on the node that has its data until it is released.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  stowline nodes drain rack4-07 --wait && ssh rack4-07 sudo reboot")]
pub(super) struct Args {
    /// Return only when the nodes are empty, and exit 1 if they do not become so.
    #[arg(long)]
    wait: bool,
    #[command(flatten)]
    timeouts: ServiceTimeouts,
    #[command(flatten)]
    several: ManyNodes,
}

async fn set_status(
    cluster: &Cluster,
    names: &[String],
    status: ContainerInstanceStatus,
) -> Result<Vec<ContainerInstance>> {
    let mut nodes = Vec::new();
    for batch in cluster.resolve_all(Kind::Node, names).await?.chunks(NODES_AT_ONCE) {
        let request = ecs::UpdateContainerInstancesStateRequest {
            cluster: cluster.member(),
            container_instances: Some(batch.to_vec()),
            status: Some(status),
        };
        let reply = cluster.client.call(&request).await?;
        if let Some(failure) = reply.failures.iter().flatten().next() {
            bail!("node {} is no longer registered", words::short(&failure.arn));
        }
        nodes.extend(reply.container_instances.unwrap_or_default());
    }
    Ok(nodes)
}

fn lines(nodes: &[ContainerInstance], state: &str) -> String {
    words::joined(nodes.iter().map(|node| format!("{} {state}", view::title(node))), "\n")
}

pub(super) async fn activate(ManyNodes { nodes, scope }: ManyNodes) -> Result<()> {
    let nodes = set_status(&scope.open().await?, &nodes, ContainerInstanceStatus::Active).await?;
    scope.print(&nodes, &lines(&nodes, "is active"))
}

struct Drain<'a> {
    cluster: &'a Cluster,
    timeouts: &'a ServiceTimeouts,
    arns: Vec<String>,
    initial_tasks: u64,
    blocked_since: BlockedSince,
    /// The diagnosis of the service that is doing worst.
    diagnosis: Option<Diagnosis>,
    /// The stateful services whose tasks are all that is left, apart from daemons.
    staying: BTreeSet<String>,
}

fn has_data_on(service: &StatefulService, node: &ContainerInstance) -> bool {
    service
        .data_nodes
        .iter()
        .any(|data_node| data_node.container_instance_arn == text(&node.container_instance_arn))
}

impl Drain<'_> {
    /// Returns the stateful services that keep the node from becoming empty, once nothing else on it can
    /// move.
    async fn held_by(&self, node: &ContainerInstance, stateful: &[StatefulService]) -> Result<Vec<String>> {
        let own = Vec::from_iter(
            stateful.iter().filter(|service| has_data_on(service, node)).map(|service| &service.name),
        );
        if own.is_empty() {
            return Ok(Vec::new());
        }
        let tasks = self.cluster.tasks(tasks_on(node), usize::MAX).await?.items;
        let names = BTreeSet::from_iter(tasks.iter().filter_map(service).map(str::to_owned));
        let (staying, others): (Vec<_>, Vec<_>) = names.into_iter().partition(|name| own.contains(&name));
        let is_held = self.cluster.describe_services(&others).await?.iter().all(is_daemon);
        Ok(if is_held { staying } else { Vec::new() })
    }

    /// Returns whether the nodes are empty, or `None` while there is more to wait for.
    async fn poll(&mut self, progress: &mut Progress) -> Result<Option<bool>> {
        // Unlike a node's own counts, this one includes the tasks that are still stopping.
        let filter = Some("runningTasksCount > 0".to_owned());
        let status = Some(ContainerInstanceStatus::Draining);
        let request = ecs::ListContainerInstancesRequest { filter, status, ..Default::default() };
        let busy = self.cluster.node_arns(request, None, usize::MAX).await?.items;
        let nodes = self.cluster.describe_nodes(&self.arns).await?;
        if let Some(node) = nodes.iter().find(|node| text(&node.status) == "ACTIVE") {
            progress.print_line(&format!("{} was activated again", view::title(node)));
            self.diagnosis = None;
            return Ok(Some(false));
        }
        let stateful = self.cluster.stateful(Kind::Node, &self.arns).await?;
        let mut busy =
            nodes.iter().filter(|node| busy.iter().any(|arn| arn == text(&node.container_instance_arn)));
        let mut staying = BTreeSet::new();
        let node = loop {
            let Some(node) = busy.next() else {
                self.staying = staying;
                return Ok(Some(self.staying.is_empty()));
            };
            match self.held_by(node, &stateful).await? {
                services if services.is_empty() => break node,
                services => staying.extend(services),
            }
        };
        let tasks = self.cluster.tasks(tasks_on(node), TASKS_SHOWN).await?.items;
        let standalone = tasks.iter().filter(|task| service(task).is_none()).map(|task| {
            let id = words::short(&task.task_arn);
            format!(
                "task {id} belongs to no service, so it stays; see {}",
                self.cluster.command(&format!("stop {id}"))
            )
        });
        let (mut details, mut worst): (Vec<_>, Option<Diagnosis>) = (standalone.collect(), None);
        for name in BTreeSet::from_iter(tasks.iter().filter_map(service)) {
            let diagnosis = self.cluster.diagnose_service(name).await?;
            details.extend(
                (diagnosis.condition >= Condition::Blocked)
                    .then(|| format!("service {name}: {}", diagnosis.headline)),
            );
            worst = worst
                .into_iter()
                .chain([diagnosis])
                .max_by_key(|diagnosis| (diagnosis.condition == Condition::Blocked, diagnosis.condition));
        }
        self.diagnosis = worst.filter(|diagnosis| diagnosis.condition != Condition::Fine);
        let left: u64 = nodes.iter().map(view::task_count).sum();
        let summary = if left == 0 {
            "the last tasks are stopping".to_owned()
        } else {
            words::count(left, "task") + " left"
        };
        progress.show((self.initial_tasks.saturating_sub(left), self.initial_tasks), &summary, &details);
        let is_blocked =
            self.diagnosis.as_ref().is_some_and(|diagnosis| diagnosis.condition == Condition::Blocked);
        Ok(self.blocked_since.is_too_long(is_blocked, self.timeouts).then_some(false))
    }
}

pub(super) async fn execute(
    Args { wait, timeouts, several: ManyNodes { nodes, scope } }: Args,
) -> Result<ExitCode> {
    let cluster = scope.open().await?;
    let nodes = set_status(&cluster, &nodes, ContainerInstanceStatus::Draining).await?;
    let arns = Vec::from_iter(nodes.iter().filter_map(|node| node.container_instance_arn.clone()));
    for service in cluster.stateful(Kind::Node, &arns).await? {
        let (name, place) = (&service.name, service.whereabouts());
        terminal::warning(&format!(
            "service {name} is stateful, and stays {place}, where its data is; {}",
            how_to_release(&cluster, name)
        ));
    }
    if !wait {
        scope.print(&nodes, &lines(&nodes, "is draining"))?;
        return Ok(ExitCode::SUCCESS);
    }
    let mut drain = Drain {
        cluster: &cluster,
        timeouts: &timeouts,
        arns,
        initial_tasks: nodes.iter().map(view::task_count).sum(),
        blocked_since: BlockedSince::default(),
        diagnosis: None,
        staying: BTreeSet::new(),
    };
    let ended = wait::until(&timeouts.overall, async |progress| drain.poll(progress).await).await?;
    let nodes = cluster.describe_nodes(&drain.arns).await?;
    if let Ended::Done(true) = ended {
        scope.print(&nodes, &lines(&nodes, "is drained"))?;
        return Ok(ExitCode::SUCCESS);
    }
    scope.print(&nodes, &view::table(&nodes))?;
    let undo = format!("the drain goes on until {}", cluster.command("nodes activate NODE"));
    match ended {
        Ended::Interrupted => {
            terminal::note(terminal::text(&format!("Stopped waiting; {undo}.")));
            Ok(wait::INTERRUPTED.into())
        }
        _ if nodes.iter().any(|node| text(&node.status) == "ACTIVE") => bail!("the drain was called off"),
        _ if !drain.staying.is_empty() => {
            bail!("stateful tasks stay with their data, of {}; {undo}", words::joined(drain.staying, ", "))
        }
        Ended::TimedOut | Ended::Done(_) => {
            drain
                .diagnosis
                .iter()
                .for_each(|diagnosis| terminal::note(format_args!("\n{}", why::render(diagnosis))));
            let cause = match ended {
                Ended::TimedOut => format!("tasks are left after {}", timeouts.overall),
                _ => "tasks are left that cannot be replaced".to_owned(),
            };
            bail!("{cause}; {undo}")
        }
    }
}
