//! On a node that has just arrived, other tasks wait until the daemons are healthy, since they may need them.
//!
//! Such a task is placed as usual and is PENDING. Only its order is held back.

use std::time::Duration;

use stowline_model::id::InstanceId;
use stowline_model::record::Launch;
use stowline_model::time::Timestamp;

use crate::timers::Timer;
use crate::{Control, InstanceState};

/// The wait is counted from when the node connected.
const LONGEST_WAIT: Duration = Duration::from_secs(60);

impl Control {
    /// Returns when to look again, if the node's tasks must wait now.
    fn daemons_due(&self, node: &InstanceState, now: Timestamp) -> Option<Timestamp> {
        let since = node.link.as_ref()?.since;
        let deadline = Some(since + LONGEST_WAIT).filter(|&deadline| (since..deadline).contains(&now))?;
        let daemons = &self.clusters.get(&node.record.cluster)?.daemons;
        if daemons.is_empty() {
            return None;
        }
        let tasks = node.tasks.iter().filter_map(|&id| self.task(id));
        let unready = tasks.filter(|live| self.is_daemon(&live.launch) && !self.is_healthy(live, now));
        let settled_at = unready.map(|live| live.task.running_at.map(|at| at + self.limits.settle_time));
        let starting = settled_at.map(|at| at.filter(|&at| at > now).unwrap_or(deadline)).min();
        let is_retrying = daemons
            .iter()
            .filter_map(|key| self.services.get(key))
            .any(|state| state.retries_on(node.record.id));
        starting.or(is_retrying.then_some(deadline)).map(|at| at.min(deadline))
    }

    pub(crate) fn must_await_daemons(&self, instance: InstanceId, launch: &Launch, now: Timestamp) -> bool {
        let node = self.instances.get(&instance);
        node.is_some_and(|node| self.daemons_due(node, now).is_some()) && !self.is_daemon(launch)
    }

    /// Sends the held orders, or sets the time at which to look again.
    pub(crate) fn review_daemons(&mut self, id: InstanceId, now: Timestamp) {
        let Some(node) = self.instances.get(&id) else { return };
        if let Some(at) = self.daemons_due(node, now) {
            return self.timers.set(Timer::DaemonsReady(id), at);
        }
        let held =
            node.tasks.iter().filter(|&&task| self.task(task).is_some_and(|live| live.task.awaits_daemons));
        for task in Vec::from_iter(held.copied()) {
            self.change_task(task, |task| task.awaits_daemons = false);
            self.notify_agent(id, task);
        }
    }
}
