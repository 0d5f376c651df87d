//! `stowline services`.

mod view;

use std::process::ExitCode;

use anyhow::Result;
use stowline_wire::ecs;
use stowline_wire::stowline::diagnosis::ReleaseService;

pub(super) use self::view::trouble;
use super::tasks;
use crate::cluster::Cluster;
use crate::options::{InCluster, Limit};
use crate::resolve::Kind;
use crate::{terminal, words};

const TASKS_SHOWN: usize = 20;

/// List services, or show, release or delete one.
#[derive(clap::Args)]
#[command(args_conflicts_with_subcommands = true)]
#[command(after_help = "Examples:\n  stowline services\n  stowline services show web")]
pub(crate) struct Args {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    list: List,
}

#[derive(clap::Subcommand)]
enum Command {
    /// List services. This is the default.
    #[command(visible_alias = "ls", after_help = "Example:\n  stowline services list --cluster lab")]
    List(List),
    /// Show a service, its deployments, its tasks and its last events.
    #[command(after_help = "Example:\n  stowline services show web")]
    Show {
        /// Its name or ARN.
        service: String,
        #[command(flatten)]
        scope: InCluster,
    },
    /// Let a stateful service move to another node. Its data does not follow.
    ///
    /// A task on a node that is away is given up, so make sure first that it no longer runs. A task on a working
    /// node stays there until that node is drained.
    #[command(after_help = "Example:\n  stowline services release db")]
    Release {
        /// Its name or ARN.
        service: String,
        #[command(flatten)]
        scope: InCluster,
    },
    /// Delete a service.
    #[command(after_help = "Example:\n  stowline services delete web --force")]
    Delete {
        /// Its name or ARN.
        service: String,
        /// Stop its tasks [default: refuse unless it is scaled to 0, or is a daemon]
        #[arg(long)]
        force: bool,
        #[command(flatten)]
        scope: InCluster,
    },
}

#[derive(clap::Args)]
struct List {
    #[command(flatten)]
    limit: Limit,
    #[command(flatten)]
    scope: InCluster,
}

pub(super) fn how_to_add(cluster: &Cluster) -> String {
    format!("There are no services yet. Try {}.", cluster.command("example web | stowline deploy -"))
}

pub(super) fn is_daemon(service: &ecs::Service) -> bool {
    service.scheduling_strategy == Some(ecs::SchedulingStrategy::Daemon)
}

pub(super) fn deployments(service: &ecs::Service) -> impl Iterator<Item = &ecs::Deployment> {
    service.deployments.iter().flatten()
}

pub(super) fn primary(service: &ecs::Service) -> Option<&ecs::Deployment> {
    deployments(service).find(|deployment| words::text(&deployment.status) == "PRIMARY")
}

pub(super) fn breaker(service: &ecs::Service) -> Option<&ecs::DeploymentCircuitBreaker> {
    let breaker = service.deployment_configuration.as_ref()?.deployment_circuit_breaker.as_ref();
    breaker.filter(|breaker| breaker.enable == Some(true))
}

async fn list(List { limit, scope }: List) -> Result<()> {
    let cluster = scope.open().await?;
    let arns = cluster.service_arns(limit.get()).await?;
    let mut services = cluster.describe_services(&arns.items).await?;
    services.iter_mut().for_each(|service| service.events = None);
    let stateful = cluster.stateful(Kind::Service, &arns.items).await?;
    let table = view::table(&services, &cluster.unsteady(&arns.items).await?, &stateful);
    scope.list(&services, &table, &how_to_add(&cluster))?;
    if arns.has_more {
        limit.note_more("services");
    }
    Ok(())
}

async fn show(name: &str, scope: &InCluster) -> Result<()> {
    let cluster = scope.open().await?;
    let service = cluster.service(name).await?;
    if scope.json {
        return scope.print(&service, "");
    }
    let filter = ecs::ListTasksRequest { service_name: service.service_name.clone(), ..Default::default() };
    let found = cluster.tasks(filter, TASKS_SHOWN).await?;
    let mut tasks = tasks::table(&cluster, &found.items).await?;
    if found.has_more {
        let command = cluster.command(&format!("tasks --service {name}"));
        tasks += &format!("\n{} lists more.", terminal::text(&command));
    }
    let diagnosis = cluster.diagnose_service(name).await?;
    let stateful = cluster.stateful(Kind::Service, &[name.to_owned()]).await?.pop();
    scope.print(&service, &view::details(&service, &diagnosis, stateful.as_ref(), tasks))
}

async fn release(name: String, scope: &InCluster) -> Result<()> {
    let cluster = scope.open().await?;
    let service = cluster.service(&name).await?.service_name;
    let released = cluster.client.call(&ReleaseService { cluster: cluster.member(), service }).await?;
    let mut message = format!("released service {}, which may now move to another node", released.service);
    if !released.data_left_on.is_empty() {
        let hosts = words::joined(released.data_left_on.iter().map(|node| node.host_name.clone()), ", ");
        message += &format!("; its data does not follow, and stays on {hosts}");
    }
    scope.print(&released, &terminal::text(&message))
}

async fn delete(name: &str, force: bool, scope: &InCluster) -> Result<()> {
    let cluster = scope.open().await?;
    let service = cluster.service(name).await?;
    let (name, desired) = (words::text(&service.service_name), words::number(service.desired_count));
    anyhow::ensure!(
        force || desired == 0 || is_daemon(&service),
        "service {name} is scaled to {}; scale it to 0 first, or give --force",
        words::count(desired, "task")
    );
    let request = ecs::DeleteServiceRequest {
        cluster: cluster.member(),
        service: Some(name.to_owned()),
        force: Some(force),
    };
    let deleted = cluster.client.call(&request).await?.service;
    scope.print(&deleted, &terminal::text(&format!("deleted service {name}")))
}

pub(crate) async fn execute(args: Args) -> Result<ExitCode> {
    match args.command.unwrap_or(Command::List(args.list)) {
        Command::List(args) => list(args).await?,
        Command::Show { service, scope } => show(&service, &scope).await?,
        Command::Release { service, scope } => release(service, &scope).await?,
        Command::Delete { service, force, scope } => delete(&service, force, &scope).await?,
    }
    Ok(ExitCode::SUCCESS)
}
