//! Summarises a service from what its passes left behind, with no look at its tasks.

use std::time::Duration;

use stowline_model::event::Blocker;
use stowline_model::observation::TaskStatus;
use stowline_model::record::Task;
use stowline_model::service::{Deployment, LastFailure, Threshold};
use stowline_model::time::Timestamp;

use super::failures::next_launch;
use super::{RECONNECTION_TIME, ServiceState};
use crate::{ClusterState, Control};

/// The window is longer than the longest back-off, so that a crash loop is one streak.
const FAILURE_STREAK_WINDOW: Duration = Duration::from_secs(600);

#[derive(Debug, Clone)]
pub struct ServiceSummary {
    pub running: usize,
    pub pending: usize,
    /// This many of the service's tasks are on nodes whose agent or engine is away. With any, the service is degraded.
    pub unsupervised: usize,
    /// The scheduler reported this blocker last, and its cause may still last.
    pub blocker: Option<Blocker>,
    /// The primary deployment's last failure is given if it was recent.
    pub last_failure: Option<LastFailure>,
    /// The service's launches fail, or its tasks die soon after them.
    pub failing: bool,
    /// The back-off ends at this time.
    pub next_launch: Option<Timestamp>,
}

fn recent_failure(deployment: &Deployment, now: Timestamp) -> Option<LastFailure> {
    deployment.last_failure.filter(|last_failure| now < last_failure.at + FAILURE_STREAK_WINDOW)
}

pub(super) fn next_failure(
    deployment: &Deployment,
    task: &Task,
    was_healthy: bool,
    now: Timestamp,
) -> LastFailure {
    let streak = recent_failure(deployment, now).map_or(0, |failure| failure.streak).saturating_add(1);
    let unstable_until = if was_healthy { now + now.since(task.created_at).saturating_mul(2) } else { now };
    LastFailure { task: task.id, at: now, streak, unstable_until }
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

    pub fn service_summary(&self, state: &ServiceState, now: Timestamp) -> ServiceSummary {
        let (service, [pending, running]) = (&state.record, state.counts);
        let primary = &service.primary;
        let last_failure = recent_failure(primary, now);
        let looping = last_failure.is_some_and(|failure| {
            failure.streak >= Threshold::default().count(service.settings.desired)
                && now < failure.unstable_until
        });
        ServiceSummary {
            running,
            pending,
            unsupervised: self.unsupervised(state, now),
            blocker: self.current_blocker(state).cloned(),
            last_failure,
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

    /// Reported blockers are kept until the service is steady, so each counts only while its cause may last.
    fn current_blocker<'a>(&self, state: &'a ServiceState) -> Option<&'a Blocker> {
        let service = &state.record;
        let cluster = self.clusters.get(&service.cluster)?;
        let wants_room = cluster.waiting.contains(&service.key)
            || self.dirty_services.contains(&(service.scheduling, service.key));
        let lasting = service.reported_blockers.iter().filter(|reported| match reported.blocker {
            Blocker::Percentages => wants_room || cluster.daemons.contains(&service.key),
            Blocker::LostNodes => !cluster.spared_instances.is_empty(),
            Blocker::ProtectedTasks { .. } | Blocker::InvalidConstraints { .. } | Blocker::Data(_) => true,
            Blocker::EmptyCluster
            | Blocker::NoRoom(_)
            | Blocker::NodeGroup { .. }
            | Blocker::TaskLimit { .. } => wants_room,
            Blocker::DataOnDrainingNode(_) => false,
        });
        // Of two that one pass reported, a lack of room says the least.
        let newest =
            lasting.max_by_key(|reported| (reported.at, !matches!(reported.blocker, Blocker::NoRoom(_))));
        newest.map(|reported| &reported.blocker).filter(|_| !service.steady)
    }
}
