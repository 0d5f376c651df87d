use std::process::ExitCode;

use anyhow::{Result, bail};
use stowline_wire::ecs;

use super::tasks::view;
use crate::cluster::Cluster;
use crate::options::InCluster;
use crate::resolve::{self, Kind};
use crate::terminal::progress::Progress;
use crate::wait::{self, Ended, WaitTimeout};
use crate::{terminal, words};

/// Stop tasks. A service replaces one of its own.
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  stowline stop 3f9a\n  stowline stop 3f9a 77c0 --reason \"stuck on a lock\" --wait"
)]
pub(crate) struct Args {
    /// A task's ARN, its id or the start of that.
    #[arg(value_name = "TASK", required = true)]
    tasks: Vec<String>,
    /// Kept with the task, as the reason why it stopped.
    #[arg(long, value_name = "TEXT")]
    reason: Option<String>,
    /// Return only when they have stopped.
    #[arg(long)]
    wait: bool,
    #[command(flatten)]
    timeouts: WaitTimeout,
    #[command(flatten)]
    scope: InCluster,
}

fn has_stopped(task: &ecs::Task) -> bool {
    view::status(task) == "STOPPED"
}

async fn task_id(cluster: &Cluster, name: &str) -> Result<String> {
    match resolve::one(&cluster.client, &cluster.name, name, &[Kind::Task, Kind::Service]).await? {
        (Kind::Task, id) => Ok(id),
        (_, name) => {
            bail!("{name} is a service; {} stops all its tasks", cluster.command(&format!("scale {name} 0")))
        }
    }
}

pub(crate) async fn execute(args: Args) -> Result<ExitCode> {
    let cluster = args.scope.open().await?;
    let (mut ids, mut tasks) = (Vec::new(), Vec::new());
    for name in &args.tasks {
        ids.push(task_id(&cluster, name).await?);
    }
    for id in &ids {
        let (task, reason) = (Some(id.clone()), args.reason.clone());
        tasks.extend(
            cluster
                .client
                .call(&ecs::StopTaskRequest { cluster: cluster.member(), task, reason })
                .await?
                .task,
        );
    }
    let mut ended = Ended::Done(());
    if args.wait {
        let poll = async |progress: &mut Progress| {
            tasks = cluster.describe_tasks(&ids).await?;
            let (done, total) =
                (tasks.iter().filter(|task| has_stopped(task)).count() as u64, tasks.len() as u64);
            progress.show((done, total), &format!("{done}/{total} stopped"), &[]);
            Ok((done == total).then_some(()))
        };
        ended = wait::until(&args.timeouts, poll).await?;
    }
    let line = |task: &ecs::Task| {
        let state = if has_stopped(task) { "has stopped" } else { "is stopping" };
        let service = view::service(task).map(|name| format!(" of service {name}")).unwrap_or_default();
        terminal::text(&format!("task {}{service} {state}", words::short(&task.task_arn))).into_owned()
    };
    args.scope.print(&tasks, &words::joined(tasks.iter().map(line), "\n"))?;
    match ended {
        Ended::Done(()) => Ok(ExitCode::SUCCESS),
        Ended::TimedOut => bail!("not every task stopped within {}", args.timeouts),
        Ended::Interrupted => Ok(wait::INTERRUPTED.into()),
    }
}
