//! Summarises a service from what its passes left behind, with no look at its tasks.

use std::time::Duration;

use stowline_model::observation::TaskStatus;
use stowline_model::record::Task;
use stowline_model::service::{Casualty, Deployment};
use stowline_model::time::Timestamp;

use super::failures::next_launch;
use super::{RECONNECTION_TIME, ServiceState};
use crate::{ClusterState, Control};

/// The window is longer than the longest back-off, so that a crash loop is one streak.
const FAILURE_STREAK_WINDOW: Duration = Duration::from_secs(600);

/// What the scheduler last complained of.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Obstacle {
    NoRoom,
    /// Its tasks wait for a node group that cannot grow.
    NodeGroup,
    /// The minimum and maximum percent leave no move.
    Percentages,
    Protection,
    LostNodes,
    TaskLimit,
    Constraints,
    /// It is stateful, and waits for the node that has its data or for a task that may still write to it.
    Data,
}

#[derive(Debug, Clone, Copy)]
pub struct Standing {
    pub running: usize,
    pub pending: usize,
    /// This many of the service's tasks are on nodes whose agent or engine is away. With any, the service is degraded.
    pub unsupervised: usize,
    pub obstacle: Option<Obstacle>,
    /// The primary deployment's last failure is given if it was recent.
    pub casualty: Option<Casualty>,
    /// The service's launches fail, or its tasks die soon after them.
    pub failing: bool,
    /// The back-off ends at this time.
    pub next_launch: Option<Timestamp>,
}

fn recent_casualty(deployment: &Deployment, now: Timestamp) -> Option<Casualty> {
    deployment.casualty.filter(|casualty| now < casualty.at + FAILURE_STREAK_WINDOW)
}

pub(super) fn casualty(deployment: &Deployment, task: &Task, was_healthy: bool, now: Timestamp) -> Casualty {
    let streak = recent_casualty(deployment, now).map_or(0, |failure| failure.streak).saturating_add(1);
    let doubt_until = if was_healthy { now + now.since(task.created_at).saturating_mul(2) } else { now };
    Casualty { task: task.id, at: now, streak, doubt_until }
}

impl ServiceState {
    pub(crate) fn recount(&mut self, from: TaskStatus, to: TaskStatus) {
        self.counts.get_mut(from as usize).into_iter().for_each(|count| *count -= 1);
        self.counts.get_mut(to as usize).into_iter().for_each(|count| *count += 1);
    }
}

impl Control {
    /// Returns a cluster's services in the order of their names, whatever their status.
    pub fn service_states<'a>(&'a self, cluster: &'a ClusterState) -> impl Iterator<Item = &'a ServiceState> {
        cluster.services.values().filter_map(|key| self.services.get(key))
    }

    pub fn standing(&self, state: &ServiceState, now: Timestamp) -> Standing {
        let (service, [pending, running]) = (&state.record, state.counts);
        let primary = &service.primary;
        let casualty = recent_casualty(primary, now);
        let looping = casualty.is_some_and(|failure| {
            failure.streak >= service.settings.desired.div_ceil(2).clamp(3, 200) && now < failure.doubt_until
        });
        Standing {
            running,
            pending,
            unsupervised: self.unsupervised(state, now),
            obstacle: self.obstacle(state),
            casualty,
            failing: service.settings.desired > 0
                && (looping || (primary.back_off.is_some() && !service.steady)),
            next_launch: next_launch(primary).filter(|at| *at > now),
        }
    }

    /// Counts a service's unsupervised tasks. Every node is away just after the server starts, which says nothing of
    /// its tasks.
    pub(crate) fn unsupervised(&self, state: &ServiceState, now: Timestamp) -> usize {
        if state.unsupervised == 0 || self.loaded_at + RECONNECTION_TIME <= now {
            return state.unsupervised;
        }
        let nodes = state.tasks.iter().filter_map(|&id| self.instances.get(&self.task(id)?.task.instance));
        nodes
            .filter(|node| !node.is_supervised() && (node.link.is_some() || node.last_heard.is_some()))
            .count()
    }

    /// Complaints are kept until the service is steady, so each counts only while its cause may last.
    fn obstacle(&self, ServiceState { record: service, .. }: &ServiceState) -> Option<Obstacle> {
        let cluster = self.clusters.get(&service.cluster)?;
        let wants_room = cluster.waiting.contains(&service.key)
            || self.dirty_services.contains(&(service.scheduling, service.key));
        let lasting = service.complaints.iter().filter_map(|(about, at)| {
            let (obstacle, lasts) = match about.as_str() {
                "stall" => (Obstacle::Percentages, wants_room || cluster.daemons.contains(&service.key)),
                "protection" => (Obstacle::Protection, true),
                "lost nodes" => (Obstacle::LostNodes, !cluster.spared_instances.is_empty()),
                "limit" => (Obstacle::TaskLimit, wants_room),
                "rules" => (Obstacle::Constraints, true),
                "data" => (Obstacle::Data, true),
                "drain" => return None,
                "capacity" => (Obstacle::NodeGroup, wants_room),
                _ => (Obstacle::NoRoom, wants_room),
            };
            lasts.then_some((at, obstacle))
        });
        lasting.max_by_key(|(at, _)| **at).map(|(_, obstacle)| obstacle).filter(|_| !service.steady)
    }
}
