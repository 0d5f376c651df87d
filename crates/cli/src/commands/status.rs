use std::process::ExitCode;

use anyhow::Result;
use stowline_wire::stowline::diagnosis::{FleetPart, Overview, UnsteadyService, Usage};

use super::{nodes, services};
use crate::cluster::Cluster;
use crate::options::InCluster;
use crate::{terminal, words};

/// Show a cluster in sum: its nodes, its tasks, and the services that need a look.
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  stowline status\n  stowline status --cluster lab --json")]
pub(crate) struct Args {
    #[command(flatten)]
    scope: InCluster,
}

/// Formats a count such as `12 (1 draining)`, leaving out the parts that are zero.
fn tally(total: u64, parts: &[(u64, &str)]) -> String {
    let parts = parts.iter().filter(|(count, _)| *count > 0).map(|(count, what)| format!("{count} {what}"));
    match words::joined(parts, ", ") {
        parts if parts.is_empty() => total.to_string(),
        parts => format!("{total} ({parts})"),
    }
}

fn node_tally(parts: &[FleetPart]) -> String {
    let sum = |of: fn(&FleetPart) -> u64| parts.iter().map(of).sum();
    tally(
        sum(|part| part.nodes),
        &[
            (sum(|part| part.disconnected), "disconnected"),
            (sum(|part| part.impaired), "impaired"),
            (sum(|part| part.draining), "draining"),
        ],
    )
}

fn fleet_row(part: &FleetPart) -> [String; 6] {
    let usage = |Usage { reserved, offered }, amounts: fn(u64, u64) -> String| {
        format!("{:>3}%  {}", (reserved * 100).checked_div(offered).unwrap_or(0), amounts(reserved, offered))
    };
    [
        part.os_family.clone(),
        part.zone.clone().unwrap_or_else(|| "-".to_owned()),
        node_tally(std::slice::from_ref(part)),
        part.tasks.to_string(),
        usage(part.cpu, words::cpu),
        usage(part.memory, words::memory),
    ]
}

fn service_row(service: &UnsteadyService) -> [String; 4] {
    let is_deploying = ["deploying", "rolling back"].contains(&service.summary.as_str());
    let progress = if is_deploying { "DEPLOYING" } else { "SETTLING" };
    let status = services::trouble(service.condition, service.degraded).unwrap_or(progress).to_owned();
    [
        service.name.clone(),
        status,
        format!("{}/{}", service.running, service.desired),
        service.summary.clone(),
    ]
}

pub(super) fn stranded(overview: &Overview) -> &'static str {
    if overview.rewound_at.is_some() {
        "stranded by a loss of commits"
    } else {
        "stranded by a restore or a lost journal"
    }
}

/// Says that the store lost commits, if it did, in words that follow "the store".
pub(super) fn rewind(overview: &Overview) -> Option<String> {
    let noticed = words::moment(Some(overview.rewound_at?));
    Some(format!("went back in time and lost its last changes, which was noticed at {noticed}"))
}

fn view(cluster: &Cluster, overview: &Overview) -> String {
    let Overview { fleet, unsteady, running_tasks, pending_tasks, .. } = overview;
    let stranded = match overview.stranded_tasks {
        0 => String::new(),
        count => format!(", {count} {} (see {})", stranded(overview), cluster.command("tasks stranded")),
    };
    let store = rewind(overview).unwrap_or_default();
    let mut parts = vec![terminal::fields([
        ("Cluster", overview.cluster.clone()),
        ("Server", format!("{} (version {})", cluster.client.url(), overview.server_version)),
        ("Store", store),
        ("Nodes", node_tally(fleet)),
        ("Services", tally(overview.services, &[(overview.unsteady_count, "not steady")])),
        ("Tasks", format!("{running_tasks} running, {pending_tasks} pending{stranded}")),
    ])];
    if !fleet.is_empty() {
        let heading = ["OS", "ZONE", "NODES", "TASKS", "CPU RESERVED", "MEMORY RESERVED"];
        parts.push(terminal::table(heading, fleet.iter().map(fleet_row)));
    }
    if !overview.impaired_nodes.is_empty() {
        let rows = overview
            .impaired_nodes
            .iter()
            .map(|node| [node.host_name.clone(), "IMPAIRED".to_owned(), node.reason.clone()]);
        parts.push(terminal::narrow_table(["HOST", "STATUS", "NOTE"], rows));
    }
    if !unsteady.is_empty() {
        parts.push(terminal::narrow_table(
            ["SERVICE", "STATUS", "RUNNING", "NOTE"],
            unsteady.iter().map(service_row),
        ));
    }
    parts.join("\n\n")
}

fn next_step(cluster: &Cluster, overview: &Overview) -> Option<String> {
    match &overview.unsteady[..] {
        _ if overview.fleet.is_empty() => Some(nodes::how_to_add(cluster)),
        [] if overview.services == 0 => Some(services::how_to_add(cluster)),
        [] => None,
        shown @ [worst, ..] => {
            let why = format!("{} says more.", cluster.command(&format!("why {}", worst.name)));
            let is_cut = overview.unsteady_count > shown.len() as u64;
            Some(if is_cut { format!("Only the worst {} are shown. {why}", shown.len()) } else { why })
        }
    }
}

pub(crate) async fn execute(Args { scope }: Args) -> Result<ExitCode> {
    let cluster = scope.open().await?;
    let overview = cluster.overview().await?;
    scope.print(&overview, &view(&cluster, &overview))?;
    if let Some(step) = next_step(&cluster, &overview).filter(|_| !scope.json) {
        terminal::note(format_args!("\n{}", terminal::text(&step)));
    }
    Ok(ExitCode::SUCCESS)
}
