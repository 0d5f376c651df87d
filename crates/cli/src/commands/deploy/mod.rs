//! Makes a service run what a file says.

mod difference;
mod left_out;
mod network;
mod plan;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use serde::Serialize;
use stowline_definition::file::{LeftOut, Purpose};

use self::plan::Plan;
use super::rollout::{self, RolloutResult};
use super::run::check_images;
use crate::files::{self, FileOptions, Loaded};
use crate::options::{self, InCluster};
use crate::wait::ServiceTimeouts;
use crate::{terminal, words};

/// Create or update a service from a task definition, and follow its rollout.
///
/// Shows how the file differs from what runs. Exits 0 once the new tasks are healthy. Exits 1, with the
/// reason, if the rollout fails, is rolled back, is blocked or times out. Ctrl-C leaves it going.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  stowline example web | stowline deploy - --count 2
  stowline deploy web.json --image web=shop:2 --dry-run")]
pub(crate) struct Args {
    /// A task definition or a CloudFormation template, in JSON or YAML; `-` is standard input.
    file: PathBuf,
    #[command(flatten)]
    wanted: ServiceOptions,
    /// Show what would change, and change nothing.
    #[arg(long)]
    dry_run: bool,
    /// Begin the rollout, and do not wait for it.
    #[arg(long, short)]
    detach: bool,
    #[command(flatten)]
    timeouts: ServiceTimeouts,
    #[command(flatten)]
    scope: InCluster,
    #[command(flatten)]
    loading: FileOptions,
}

/// The service's settings, which a task definition cannot hold.
#[derive(clap::Args)]
struct ServiceOptions {
    /// The service [default: the definition's family]
    #[arg(long, value_name = "NAME", value_parser = service_name)]
    service: Option<String>,
    /// How many tasks to run [default: as many as now, or 1]
    #[arg(long, value_name = "N", value_parser = options::task_count, allow_negative_numbers = true)]
    count: Option<i32>,
    /// Create it as a daemon, with one task on each node that suits it.
    #[arg(long, conflicts_with = "count")]
    daemon: bool,
    /// Allow `stowline exec` in its tasks from now on.
    #[arg(long)]
    enable_exec: bool,
    /// Whether an `awsvpc` service publishes its mapped ports on its nodes [default: as now, or disabled]
    #[arg(long, value_name = "SWITCH", value_enum, ignore_case = true)]
    assign_public_ip: Option<network::PublicIp>,
    /// Replace the tasks even if nothing has changed, as when an image's tag has moved.
    #[arg(long)]
    force: bool,
}

impl ServiceOptions {
    /// Returns the new `enableExecuteCommand`, or `None` to leave it as it is.
    fn exec(&self) -> Option<bool> {
        self.enable_exec.then_some(true)
    }
}

/// Checks the name early, since the server would refuse it only after the revision had been registered.
fn service_name(name: &str) -> Result<String, &'static str> {
    let is_valid = (1..=255).contains(&name.len())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c));
    is_valid.then(|| name.to_owned()).ok_or("use up to 255 letters, digits, hyphens and underscores")
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Report<'a> {
    service: &'a str,
    action: &'static str,
    dry_run: bool,
    previous_task_definition: Option<&'a str>,
    task_definition: Option<&'a str>,
    difference: &'a [String],
    #[serde(skip_serializing_if = "Option::is_none")]
    left_out: Option<&'a LeftOut>,
    #[serde(flatten)]
    ending: Option<&'a RolloutResult>,
}

impl<'a> Report<'a> {
    fn new(plan: &'a Plan, left_out: &'a LeftOut, dry_run: bool, ending: Option<&'a RolloutResult>) -> Self {
        Self {
            service: &plan.name,
            action: match plan.service {
                None => "create",
                Some(_) if plan.changes_nothing() => "none",
                Some(_) => "update",
            },
            dry_run,
            previous_task_definition: plan
                .service
                .as_ref()
                .and_then(|service| service.task_definition.as_deref()),
            task_definition: plan.revision.as_deref(),
            difference: &plan.difference,
            left_out: Some(left_out).filter(|left_out| !left_out.resources.is_empty()),
            ending,
        }
    }
}

fn announcement(plan: &Plan, dry_run: bool) -> String {
    let title = match dry_run {
        _ if plan.changes_nothing() => {
            format!("Nothing has changed: service {} already has {}.", plan.name, words::name(&plan.revision))
        }
        true => format!("This would {}.", plan.summary()),
        false => format!("Going to {}.", plan.summary()),
    };
    // For a new service the difference is the whole file.
    let lines = plan.difference.iter().filter(|_| dry_run || plan.service.is_some());
    let lines = lines.map(|line| format!("\n  {}", difference::painted(line)));
    terminal::text(&title).into_owned() + &lines.collect::<String>()
}

pub(crate) async fn execute(args: Args) -> Result<ExitCode> {
    let Loaded { request, left_out } = files::load(&args.file, &args.loading.inputs(Purpose::Deploy))?;
    check_images(&request)?;
    let file = files::registrable(request)?;
    let (cluster, as_json) = (args.scope.open().await?, args.scope.json);
    let mut plan = Plan::make(&cluster, file, &args.wanted).await?;
    left_out::show(&left_out, &args.wanted, &plan.name);
    if !args.dry_run {
        plan.register(&cluster).await?;
    }
    if !as_json {
        terminal::print(announcement(&plan, args.dry_run))?;
    }
    let mut ending = None;
    if !args.dry_run {
        let service = plan.apply(&cluster).await?;
        if !args.detach || rollout::failed_at_once(plan.service.as_ref(), &service) {
            ending = Some(rollout::follow(&cluster, &args.timeouts, plan.service.as_ref(), service).await?);
        } else if !as_json && !plan.changes_nothing() {
            let events = cluster.command(&format!("events {} --follow", plan.name));
            terminal::note(terminal::text(&format!("The rollout has begun; {events} shows it.")));
        }
    }
    if as_json {
        terminal::print(terminal::json(&Report::new(&plan, &left_out, args.dry_run, ending.as_ref()))?)?;
    }
    ending.map_or(Ok(ExitCode::SUCCESS), |ending| ending.conclude(as_json))
}
