use std::process::ExitCode;

use anyhow::{Result, ensure};
use serde::Serialize;
use stowline_wire::ecs;

use super::{rollout, services};
use crate::options::{self, InCluster};
use crate::wait::ServiceTimeouts;
use crate::{terminal, words};

/// Set how many tasks a service runs.
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  stowline scale web 5\n  stowline scale web 0 --wait")]
pub(crate) struct Args {
    /// Its name or ARN.
    service: String,
    /// The number of tasks.
    #[arg(value_parser = options::task_count, allow_negative_numbers = true)]
    count: i32,
    /// Return only when that many run and are healthy, and exit 1 if they do not.
    #[arg(long)]
    wait: bool,
    #[command(flatten)]
    timeouts: ServiceTimeouts,
    #[command(flatten)]
    scope: InCluster,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Report<'a> {
    service: &'a str,
    previous_count: u64,
    desired_count: i32,
    #[serde(flatten)]
    ending: Option<rollout::RolloutResult>,
}

pub(crate) async fn execute(Args { service, count, wait, timeouts, scope }: Args) -> Result<ExitCode> {
    let cluster = scope.open().await?;
    let before = cluster.service(&service).await?;
    let (name, previous_count) = (words::text(&before.service_name), words::number(before.desired_count));
    ensure!(
        !services::is_daemon(&before),
        "service {name} is a daemon, which runs one task on each node that suits it"
    );
    let request = ecs::UpdateServiceRequest {
        cluster: cluster.member(),
        service: Some(name.to_owned()),
        desired_count: Some(count),
        ..Default::default()
    };
    let after = cluster.client.call(&request).await?.service.unwrap_or_default();
    if !scope.json {
        let change = if before.desired_count == Some(count) {
            "stays at".to_owned()
        } else {
            format!("goes from {previous_count} to")
        };
        terminal::print(terminal::text(&format!("service {name} {change} {}", words::count(count, "task"))))?;
    }
    let ending =
        if wait { Some(rollout::follow(&cluster, &timeouts, Some(&before), after).await?) } else { None };
    let report = Report { service: name, previous_count, desired_count: count, ending };
    if scope.json {
        terminal::print(terminal::json(&report)?)?;
    }
    report.ending.map_or(Ok(ExitCode::SUCCESS), |ending| ending.conclude(scope.json))
}
