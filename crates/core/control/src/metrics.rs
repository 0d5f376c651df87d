//! A cluster in numbers, for monitoring. Its cost grows with instances and services, never with tasks.

use std::collections::BTreeMap;

use stowline_model::service::{DeploymentState, Service, ServiceStatus};
use stowline_model::time::Timestamp;

use crate::{ClusterState, Control};

/// `NO_INSTANCES` is the reason that is counted when a service finds its cluster empty.
pub(crate) const NO_INSTANCES: &str = "NO_INSTANCES";

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct ClusterMetrics {
    /// Each instance is counted as active, draining, impaired or disconnected: the last of these that is true of it.
    pub active: usize,
    pub draining: usize,
    pub impaired: usize,
    pub disconnected: usize,
    /// Each service that has not been deleted is counted as steady, degraded, changing, blocked or failed.
    pub steady: usize,
    /// A degraded service would be steady, but some of its tasks are on nodes that cannot say how they are.
    pub degraded: usize,
    pub changing: usize,
    /// A blocked service has reported a blocker since it was last steady or changed.
    pub blocked: usize,
    /// A failed service's deployment has failed, and nothing has taken its place.
    pub failed: usize,
    /// `refusals` holds attempts that left a task unplaced since the state was loaded, by the nearest instance's
    /// reason.
    pub refusals: BTreeMap<&'static str, u64>,
}

impl ClusterMetrics {
    fn counter_for(&mut self, service: &Service, degraded: bool) -> &mut usize {
        match service.primary.state {
            DeploymentState::Failed => &mut self.failed,
            _ if service.steady && degraded => &mut self.degraded,
            _ if service.steady => &mut self.steady,
            _ if service.reported_blockers.is_empty() => &mut self.changing,
            DeploymentState::InProgress | DeploymentState::Completed => &mut self.blocked,
        }
    }
}

impl ClusterState {
    pub(crate) fn count_refusal(&mut self, reason: &'static str) {
        *self.refusals.entry(reason).or_default() += 1;
    }
}

impl Control {
    pub fn cluster_metrics(&self, cluster: &ClusterState, now: Timestamp) -> ClusterMetrics {
        let mut metrics = ClusterMetrics { refusals: cluster.refusals.clone(), ..ClusterMetrics::default() };
        for instance in cluster.instances.iter().filter_map(|&id| self.any_instance(id)) {
            *match instance.link() {
                None => &mut metrics.disconnected,
                Some(_) if instance.impairments().next().is_some() => &mut metrics.impaired,
                Some(_) if instance.record.draining => &mut metrics.draining,
                Some(_) => &mut metrics.active,
            } += 1;
        }
        for state in self.service_states(cluster).filter(|state| state.record.status == ServiceStatus::Active)
        {
            *metrics.counter_for(&state.record, self.unsupervised(state, now) > 0) += 1;
        }
        metrics
    }
}
