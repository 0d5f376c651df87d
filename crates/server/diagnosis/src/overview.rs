//! Summarises one cluster, for DescribeOverview.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::time::Duration;

use stowline_control::{ClusterState, Control, ServiceSummary};
use stowline_ecs::arns::{EcsArns, service_name};
use stowline_ecs::impairment::impairment;
use stowline_gateway::input::batch;
use stowline_gateway::page::MAX_RESULTS;
use stowline_gateway::{Caller, Leader, Reply, cluster_name, output};
use stowline_model::attribute::{AVAILABILITY_ZONE, OS_FAMILY};
use stowline_model::event::Blocker;
use stowline_model::observation::TaskStatus;
use stowline_model::service::{DeploymentState, Service, ServiceDeploymentStatus, ServiceStatus};
use stowline_wire::stowline::diagnosis::{
    Condition, DescribeOverview, FleetPart, ImpairedNode, Overview, UnsteadyService, Usage,
};

use crate::{counted, data};

const MAX_UNSTEADY: usize = 50;
const MAX_IMPAIRED: usize = 10;
/// A loss of commits is shown only this long, since nothing can undo it.
const REWIND_NOTICE_TIME: Duration = Duration::from_secs(7 * 86_400);

fn add(usage: &mut Usage, offered: u32, free: u32) {
    usage.offered += u64::from(offered);
    usage.reserved += u64::from(offered.saturating_sub(free));
}

fn fleet(control: &Control, cluster: &ClusterState) -> Vec<FleetPart> {
    let mut parts = BTreeMap::new();
    for node in cluster.instances.iter().filter_map(|&id| control.any_instance(id)) {
        let record = &node.record;
        let (family, zone) = (record.value_of(OS_FAMILY), record.value_of(AVAILABILITY_ZONE));
        let part = parts.entry((family, zone)).or_insert_with(|| FleetPart {
            os_family: family.cloned().unwrap_or_default(),
            zone: zone.cloned(),
            ..FleetPart::default()
        });
        part.nodes += 1;
        part.disconnected += u64::from(node.link().is_none());
        part.impaired += u64::from(impairment(node).is_some());
        part.draining += u64::from(record.draining);
        part.tasks += node.tasks.len() as u64;
        if let Some((cpu, memory)) = cluster.fleet.remaining_size(record.id) {
            add(&mut part.cpu, record.facts.capacity.cpu.0, cpu.0);
            add(&mut part.memory, record.facts.capacity.memory.0, memory.0);
        }
    }
    parts.into_values().collect()
}

fn impaired_nodes(leader: &Leader, control: &Control, cluster: &ClusterState) -> Vec<ImpairedNode> {
    let impaired = cluster.instances.iter().filter_map(|&id| {
        let node = control.any_instance(id)?;
        Some(ImpairedNode {
            reason: impairment(node)?,
            container_instance_arn: leader.arns.instance(&node.record.cluster, id),
            host_name: node.record.facts.host_name.clone(),
        })
    });
    impaired.take(MAX_IMPAIRED).collect()
}

/// Tells whether a service's only problem is that some of its tasks are on unreachable nodes.
pub(crate) fn is_degraded(service: &Service, state_summary: &ServiceSummary) -> bool {
    state_summary.unsupervised > 0
        && state_summary.blocker.is_none()
        && condition(service, state_summary) == Condition::Blocked
}

fn condition(service: &Service, state_summary: &ServiceSummary) -> Condition {
    match service.status {
        ServiceStatus::Inactive { .. } => Condition::Fine,
        ServiceStatus::Draining => Condition::Waiting,
        ServiceStatus::Active
            if service.primary.state == DeploymentState::Failed || state_summary.failing =>
        {
            Condition::Failed
        }
        ServiceStatus::Active if state_summary.blocker.is_some() || state_summary.unsupervised > 0 => {
            Condition::Blocked
        }
        ServiceStatus::Active if service.steady => Condition::Fine,
        ServiceStatus::Active => Condition::Waiting,
    }
}

pub(crate) fn summary(service: &Service, state_summary: &ServiceSummary) -> String {
    let (desired, present) =
        (service.settings.desired as usize, state_summary.running + state_summary.pending);
    let words = match state_summary.blocker {
        _ if service.status != ServiceStatus::Active => "being deleted",
        _ if service.primary.state == DeploymentState::Failed => "deployment failed",
        _ if state_summary.failing => "tasks are failing",
        Some(Blocker::NoRoom(_) | Blocker::EmptyCluster) if desired > present => {
            return format!("cannot place {}", counted(desired - present, "task"));
        }
        Some(Blocker::NoRoom(_) | Blocker::EmptyCluster) => "cannot place its new tasks",
        Some(Blocker::NodeGroup { .. }) => "its node group cannot grow",
        Some(Blocker::Percentages) => "held by its minimum and maximum percent",
        Some(Blocker::ProtectedTasks { .. }) => "held by protected tasks",
        Some(Blocker::LostNodes) => "too many nodes are disconnected",
        Some(Blocker::TaskLimit { .. }) => "the server is at its limit of tasks",
        Some(Blocker::InvalidConstraints { .. }) => "its constraints cannot be read",
        Some(Blocker::Data(_)) if service.data.homes.is_empty() => "waits for a task that may still write",
        Some(Blocker::Data(_)) => return format!("is stateful, and waits for {}", data::hosts(service)),
        Some(Blocker::DataOnDrainingNode(_)) => "stays on the draining node that has its data",
        None if state_summary.unsupervised == 1 => "has 1 task on a node that is away",
        None if state_summary.unsupervised > 1 => {
            return format!("has {} tasks on nodes that are away", state_summary.unsupervised);
        }
        None if service.service_deployment.status == ServiceDeploymentStatus::RollingBack => "rolling back",
        None if service.primary.state == DeploymentState::InProgress => "deploying",
        None if state_summary.running < desired => {
            return format!("starting {}", counted(desired - state_summary.running, "task"));
        }
        None if present > desired => "replacing or stopping tasks",
        None => "settling",
    };
    words.to_owned()
}

pub(crate) async fn describe(
    leader: &Leader,
    _: &Caller,
    request: DescribeOverview,
) -> Reply<DescribeOverview> {
    let name = cluster_name(request.cluster.as_deref());
    let named = request.services.map(|names| batch(Some(names), "services", MAX_RESULTS)).transpose()?;
    leader
        .view(|control, now| {
            let cluster = control.cluster(name)?;
            let (mut services, mut unsteady) = (0, Vec::new());
            for state in control.service_states(cluster) {
                let (service, state_summary) = (&state.record, control.service_summary(state, now));
                services += u64::from(service.status == ServiceStatus::Active);
                match condition(service, &state_summary) {
                    Condition::Fine => {}
                    condition => unsteady.push((condition, service, state_summary)),
                }
            }
            unsteady.sort_by_key(|(condition, ..)| Reverse(*condition));
            let is_asked_for = |service: &Service| {
                named.as_ref().is_none_or(|names| names.iter().any(|name| service_name(name) == service.name))
            };
            let shown = unsteady.iter().filter(|(_, service, _)| is_asked_for(service));
            let most = named.as_ref().map_or(MAX_UNSTEADY, Vec::len);
            let worst = shown.take(most).map(|(condition, service, state_summary)| UnsteadyService {
                name: service.name.clone(),
                condition: *condition,
                degraded: is_degraded(service, state_summary),
                desired: service.settings.desired.into(),
                running: state_summary.running as u64,
                pending: state_summary.pending as u64,
                summary: summary(service, state_summary),
            });
            let stranded_tasks = control.stranded_in(cluster).count() as u64;
            let rewound_at =
                control.rewound_at().filter(|&at| stranded_tasks > 0 || now < at + REWIND_NOTICE_TIME);
            Ok(Overview {
                cluster: name.to_owned(),
                server_version: env!("CARGO_PKG_VERSION").to_owned(),
                server_time: Some(output::time(now)),
                fleet: fleet(control, cluster),
                running_tasks: cluster.count(TaskStatus::Running) as u64,
                pending_tasks: cluster.count(TaskStatus::Pending) as u64,
                stranded_tasks,
                rewound_at: rewound_at.map(output::time),
                log_store_failure: leader.state::<stowline_logs::Logs>().failure(),
                impaired_nodes: impaired_nodes(leader, control, cluster),
                services,
                unsteady: worst.collect(),
                unsteady_count: unsteady.len() as u64,
            })
        })
        .await
}
