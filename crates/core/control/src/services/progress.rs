//! What a pass concludes and tells the user: completion, the steady state, and what is in the way.

use std::time::Duration;

use stowline_model::id::{InstanceId, TaskId};
use stowline_model::service::{DeploymentState, OnFailure, Scheduling};
use stowline_placement::{PlacementFailure, reason};

use super::failures::is_crash_looping;
use super::reconciler::{ServiceReconciler, TaskCondition};
use crate::metrics::NO_INSTANCES;

const BLOCKER_REPEAT_INTERVAL: Duration = Duration::from_secs(6 * 3600);
/// Agents redial within 5 s, so by then a server that has just started has all that are alive.
pub(crate) const RECONNECTION_TIME: Duration = Duration::from_secs(15);
const IDS_IN_AN_EVENT: usize = 10;
pub(super) const NO_ROOM: &str =
    "was unable to place a task because no container instance met all of its requirements.";

pub(super) fn listed(ids: &[TaskId]) -> String {
    let mut words: Vec<_> = ids.iter().take(IDS_IN_AN_EVENT).map(|id| format!("(task {id})")).collect();
    words.extend((ids.len() > IDS_IN_AN_EVENT).then(|| format!("and {} more", ids.len() - IDS_IN_AN_EVENT)));
    words.join(" ")
}

impl ServiceReconciler<'_> {
    pub(super) fn event(&mut self, text: &str) {
        self.control.event(&mut self.service, text, self.now);
    }

    pub(super) fn report_starts(&mut self, ids: &[TaskId]) {
        self.event(&format!("has started {} tasks: {}.", ids.len(), listed(ids)));
    }

    pub(super) fn report_stops(&mut self) {
        let running: Vec<_> = self
            .stopped
            .iter()
            .filter(|(_, was)| *was != TaskCondition::Pending)
            .map(|(id, _)| *id)
            .collect();
        if !running.is_empty() {
            self.event(&format!("has stopped {} running tasks: {}.", running.len(), listed(&running)));
        }
        if self.stopped.len() > running.len() {
            self.event(&format!("stopped {} pending tasks.", self.stopped.len() - running.len()));
        }
    }

    pub(super) fn report_progress(&mut self) {
        let (primary, desired) = (&self.service.primary, self.service.settings.desired as usize);
        let healthy = self.count(|task| task.is_healthy() && task.deployment == primary.id);
        // A daemon that has only ever failed is not proven by running out of instances.
        let untried =
            self.service.scheduling == Scheduling::Daemon && healthy == 0 && primary.failed_tasks > 0;
        // With the breaker on, a task's early death keeps the way back open until one has lasted.
        let on_trial = primary.state == DeploymentState::InProgress
            && primary.early_deaths.is_some()
            && self.service.settings.on_failure != OnFailure::KeepTrying;
        let arrived = healthy >= desired
            && !untried
            && !on_trial
            && self.tasks.iter().all(|task| task.deployment == primary.id);
        if arrived && primary.state == DeploymentState::InProgress {
            match primary.template.defect.clone() {
                Some(defect) => self.control.fail_for_defect(&mut self.service, &defect, self.now),
                None => self.control.complete(&mut self.service, self.now),
            }
            // A completed deployment may be evened out over the zones.
            self.control.mark_dirty(self.service.key);
        }
        let spared_instances = !self.spared_instances().is_empty();
        if spared_instances {
            self.complain(
                "lost nodes",
                "is not replacing its tasks on lost container instances, because more than a third of the \
                 cluster is disconnected. Deregister the instances that are gone for good.",
            );
        }
        let settled = self.tasks.len() == desired && self.tasks.iter().all(|task| !task.draining);
        let steady = arrived
            && settled
            && !spared_instances
            && !is_crash_looping(&self.service.primary)
            && self.service.primary.state == DeploymentState::Completed;
        if steady && !self.service.steady {
            // These two last through a steady state, and the stateful pass ends them itself.
            self.service.complaints.retain(|about, _| about == "data" || about == "drain");
            self.event("has reached a steady state.");
        }
        self.service.steady = steady;
    }

    /// An event that is not repeated while the trouble that it is `about` lasts.
    pub(super) fn complain(&mut self, about: &str, text: &str) {
        if self.service.complaints.get(about).is_none_or(|&said| said + BLOCKER_REPEAT_INTERVAL <= self.now) {
            self.service.complaints.insert(about.to_owned(), self.now);
            self.event(text);
        }
    }

    /// ECS's words, which clients match on, and then the explanation. `None` is an empty cluster.
    pub(super) fn complain_of_room(&mut self, nearest: Option<&PlacementFailure>) {
        let all_back_at = self.control.loaded_at + RECONNECTION_TIME;
        if self.now < all_back_at && self.cluster().connected < self.cluster().instances.len() {
            return self.wake_at(all_back_at);
        }
        self.cluster().count_refusal(nearest.map_or(NO_INSTANCES, |failure| failure.reason));
        let Some(PlacementFailure { instance, reason, detail }) = nearest else {
            return self.complain(
                "empty",
                &format!("{NO_ROOM} Reason: No Container Instances were found in your cluster."),
            );
        };
        if *instance == InstanceId::UNPLACED {
            return self.complain(reason, &format!("{NO_ROOM} Reason: {reason}. {detail}"));
        }
        let cause = match *reason {
            reason::MEMORY => "has insufficient memory available".to_owned(),
            reason::CPU => "has insufficient CPU units available".to_owned(),
            reason::PORTS | reason::UDP_PORTS => "is already using a port required by your task".to_owned(),
            reason::ATTRIBUTE => "is missing an attribute required by your task".to_owned(),
            other => format!("encountered error \"{other}\""),
        };
        self.complain(
            reason,
            &format!("{NO_ROOM} The closest matching (container-instance {instance}) {cause}. {detail}"),
        );
    }

    /// The tasks that are in the way cannot be stopped, for protection or for the floor.
    pub(super) fn complain_of_stall(&mut self, protected: usize) {
        if protected > 0 {
            let id = self.service.primary.id;
            return self.complain(
                "protection",
                &format!("(deployment {id}) was unable to scale in due to (reason {protected} tasks under protection)."),
            );
        }
        self.complain(
            "stall",
            "was unable to stop or start tasks during a deployment because of the service deployment \
             configuration. Update the minimumHealthyPercent or maximumPercent value and try again.",
        );
    }
}
