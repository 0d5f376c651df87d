//! PutNodeGroup, ScaleNodeGroup, DeleteNodeGroup, ListNodeGroups and DescribeNodeGroup.

use stowline_bootstrap::Join;
use stowline_control::{Control, GroupRemoval};
use stowline_ecs::arns::EcsArns;
use stowline_gateway::page::{MAX_RESULTS, Page};
use stowline_gateway::{ApiError, Caller, Leader, Reply, cluster_name, output};
use stowline_groups::{Group, file, local};
use stowline_model::attribute::OS_FAMILY;
use stowline_model::capacity::{GroupSpec, MachineState, NodeGroup};
use stowline_trust::ServerUrl;
use stowline_wire::stowline::groups::{
    DeleteNodeGroup, DescribeNodeGroup, Description, Event, ListNodeGroups, Machine, NodeGroupDeleted,
    NodeGroupPut, NodeGroups, Outcome, PutNodeGroup, ScaleNodeGroup, Summary,
};

use crate::Settings;
use crate::stored::Sealable;

fn summary(leader: &Leader, control: &Control, group: &NodeGroup) -> Summary {
    let spec = &group.spec;
    let (mut pending, mut running, mut leaving) = (0, 0, 0);
    for machine in control.machines(&spec.name) {
        match machine.state {
            MachineState::Launching | MachineState::Joining => pending += 1,
            MachineState::Running => running += 1,
            MachineState::Draining | MachineState::Terminating => leaving += 1,
        }
    }
    let status = match group.deleted_at {
        Some(_) => "DELETING",
        None if group.held => "HELD",
        None if control.is_failing(&spec.name) => "FAILING",
        None => "ACTIVE",
    };
    Summary {
        name: spec.name.clone(),
        arn: crate::arn(&leader.arns, &spec.name),
        cluster: spec.cluster.clone(),
        status: status.to_owned(),
        os_family: spec.shape.attributes.get(OS_FAMILY).cloned().flatten().unwrap_or_default(),
        driver: spec.driver.label.to_string(),
        capacity_provider: control.provider_of_group(&spec.name).map(|provider| provider.name.clone()),
        revision: group.revision,
        minimum: spec.minimum,
        maximum: spec.maximum,
        desired: group.desired,
        pending,
        running,
        leaving,
    }
}

/// Returns warnings of what would keep a machine from joining this server, although its group's file is
/// valid.
fn join_warnings(leader: &Leader, group: &Group, join: &Join) -> Vec<String> {
    let launcher = &group.launcher;
    let mut join_warnings = Vec::new();
    let server = launcher.server.as_ref().unwrap_or(&join.server).as_str();
    if group.driver.name != local::NAME && server.parse().is_ok_and(|url: ServerUrl| url.is_loopback()) {
        join_warnings.push(format!(
            "machines are told to join {server}, which only this machine can reach; give the server --listen \
             and --advertise-url"
        ));
    }
    let platform = format!("{}-{}", launcher.node.os.as_str(), launcher.node.architecture);
    if launcher.plan.fetches()
        && launcher.plan.program.is_none()
        && !leader.state::<Settings>().platforms.contains(&platform)
    {
        join_warnings.push(format!(
            "the server has no program for its machines to download; start it with --program {platform}=PATH"
        ));
    }
    join_warnings
}

pub(crate) async fn put(leader: &Leader, caller: &Caller, request: PutNodeGroup) -> Reply<PutNodeGroup> {
    let join = stowline_groups::new_join(&leader.endpoint.url, leader.endpoint.ca.as_ref())
        .map_err(ApiError::server)?;
    let trial = join.clone();
    let read = tokio::task::spawn_blocking(move || {
        let name = request.file_name.as_deref().unwrap_or("file");
        file::read(name, request.file.as_bytes(), &trial).map_err(|refused| refused.render(false))
    });
    let group = read.await.map_err(ApiError::server)?;
    let group = group.map_err(|report| ApiError::invalid(report.trim_start_matches("error: ").trim_end()))?;
    leader.state::<Settings>().program(&group.driver.name).map_err(ApiError::invalid)?;

    let name = &group.name;
    let defaults = GroupSpec::default();
    let mut spec = GroupSpec {
        name: name.clone(),
        cluster: group.driver.cluster.clone(),
        shape: group.launcher.shape(),
        minimum: group.minimum,
        maximum: group.maximum,
        join_seconds: group.join_seconds.unwrap_or(defaults.join_seconds),
        idle_seconds: group.idle_seconds.unwrap_or(defaults.idle_seconds),
        wait_seconds: group.wait_seconds.unwrap_or(defaults.wait_seconds),
        ..defaults
    };
    let warnings = [group.warnings.clone(), join_warnings(leader, &group, &join)].concat();
    leader
        .decide(caller, |control, now| {
            let old = control.group(name).ok().map(|old| &old.spec);
            spec.driver = group.driver.seal(&leader.vault, name, old.map(|old| &old.driver))?;
            spec.bootstrap = group.launcher.seal(&leader.vault, name, old.map(|old| &old.bootstrap))?;
            let outcome = match control.group(name).ok().filter(|old| old.deleted_at.is_none()) {
                None => Outcome::Created,
                Some(old) if old.spec == spec => Outcome::Unchanged,
                Some(_) => Outcome::Updated,
            };
            control.put_group(spec, None, now)?;
            Ok(NodeGroupPut { outcome, group: summary(leader, control, control.group(name)?), warnings })
        })
        .await
}

pub(crate) async fn scale(
    leader: &Leader,
    caller: &Caller,
    request: ScaleNodeGroup,
) -> Reply<ScaleNodeGroup> {
    leader
        .decide(caller, |control, now| {
            control.scale_group(&request.name, request.desired, now)?;
            Ok(summary(leader, control, control.group(&request.name)?))
        })
        .await
}

pub(crate) async fn delete(
    leader: &Leader,
    caller: &Caller,
    request: DeleteNodeGroup,
) -> Reply<DeleteNodeGroup> {
    let how = match (request.abandon, request.force) {
        (true, _) => GroupRemoval::Abandon,
        (false, true) => GroupRemoval::StopTasks,
        (false, false) => GroupRemoval::IfIdle,
    };
    leader
        .decide(caller, |control, now| {
            control.delete_group(&request.name, how, now)?;
            Ok(NodeGroupDeleted {
                machines: control.machines(&request.name).count(),
                name: request.name.clone(),
            })
        })
        .await
}

pub(crate) async fn list(leader: &Leader, _: &Caller, request: ListNodeGroups) -> Reply<ListNodeGroups> {
    let page = Page::<String>::new::<ListNodeGroups>(
        request.max_results,
        request.next_token.as_deref(),
        MAX_RESULTS,
    )?;
    let cluster = request.cluster.as_deref().map(|cluster| cluster_name(Some(cluster)));
    leader
        .view(|control, _| {
            cluster.map(|cluster| control.cluster(cluster)).transpose()?;
            let found = control
                .groups()
                .filter(|group| page.after.as_ref().is_none_or(|after| group.spec.name > *after))
                .filter(|group| cluster.is_none_or(|cluster| cluster == group.spec.cluster));
            let (groups, next_token) = page.cut(found, |group| group.spec.name.clone());
            Ok(NodeGroups {
                groups: groups.into_iter().map(|group| summary(leader, control, group)).collect(),
                next_token,
            })
        })
        .await
}

pub(crate) async fn describe(
    leader: &Leader,
    _: &Caller,
    request: DescribeNodeGroup,
) -> Reply<DescribeNodeGroup> {
    leader
        .view(|control, _| {
            let group = control.group(&request.name)?;
            let GroupSpec { cluster, shape, .. } = &group.spec;
            let machines = control.machines(&request.name).map(|machine| Machine {
                id: machine.provider_id.clone(),
                client_token: machine.client_token.clone(),
                state: machine.state,
                revision: machine.revision,
                container_instance_arn: machine.instance.map(|id| leader.arns.instance(cluster, id)),
                created_at: output::time(machine.created_at),
            });
            let events = group
                .events
                .iter()
                .map(|event| Event { created_at: output::time(event.at), message: event.message.clone() });
            Ok(Description {
                group: summary(leader, control, group),
                cpu: shape.capacity.cpu.0,
                memory: shape.capacity.memory.0,
                gpus: shape.capacity.gpus.len(),
                attributes: shape.attributes.clone(),
                machines: machines.collect(),
                events: events.collect(),
            })
        })
        .await
}
