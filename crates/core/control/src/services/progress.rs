//! What a pass concludes and tells the user: completion, the steady state, and what is in the way.

use std::time::Duration;

use stowline_model::event::{Blocker, EventKind, ReportedBlocker, TaskList};
use stowline_model::id::TaskId;
use stowline_model::service::{DeploymentState, OnFailure, Scheduling};
use stowline_placement::PlacementFailure;

use super::failures::is_crash_looping;
use super::reconciler::{ServiceReconciler, TaskCondition};
use crate::launch::stored_failure;
use crate::metrics::NO_INSTANCES;

const BLOCKER_REPEAT_INTERVAL: Duration = Duration::from_secs(6 * 3600);
/// Agents redial within 5 s, so by then a server that has just started has all that are alive.
pub(crate) const RECONNECTION_TIME: Duration = Duration::from_secs(15);

impl ServiceReconciler<'_> {
    pub(super) fn event(&mut self, kind: EventKind) {
        self.control.event(&mut self.service, kind, self.now);
    }

    pub(super) fn report_starts(&mut self, ids: &[TaskId]) {
        self.service.has_new_tasks = true;
        self.event(EventKind::StartedTasks(TaskList::of(ids)));
    }

    pub(super) fn report_stops(&mut self) {
        let running: Vec<_> = self
            .stopped
            .iter()
            .filter(|(_, was)| *was != TaskCondition::Pending)
            .map(|(id, _)| *id)
            .collect();
        if !running.is_empty() {
            self.event(EventKind::StoppedRunningTasks(TaskList::of(&running)));
        }
        if self.stopped.len() > running.len() {
            self.event(EventKind::StoppedPendingTasks { count: self.stopped.len() - running.len() });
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
            && self.service.settings.on_failure() != OnFailure::KeepTrying;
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
            self.report_blocker(Blocker::LostNodes);
        }
        let settled = self.tasks.len() == desired && self.tasks.iter().all(|task| !task.draining);
        let steady = arrived
            && settled
            && !spared_instances
            && !is_crash_looping(&self.service.primary)
            && self.service.primary.state == DeploymentState::Completed;
        if steady && !self.service.steady {
            // These two last through a steady state, and the stateful pass ends them itself.
            self.service.reported_blockers.retain(|reported| {
                matches!(reported.blocker, Blocker::Data(_) | Blocker::DataOnDrainingNode(_))
            });
            self.service.has_new_tasks = false;
            self.event(EventKind::SteadyState);
        }
        self.service.steady = steady;
    }

    /// Adds an event for a blocker, unless one with the same cause has had an event recently.
    pub(super) fn report_blocker(&mut self, blocker: Blocker) {
        let (reported, now) = (&mut self.service.reported_blockers, self.now);
        let is_same = |earlier: &ReportedBlocker| earlier.blocker.has_same_cause(&blocker);
        reported.retain(|earlier| !is_same(earlier) || now < earlier.at + BLOCKER_REPEAT_INTERVAL);
        if !reported.iter().any(is_same) {
            reported.push(ReportedBlocker { blocker: blocker.clone(), at: now });
            self.event(EventKind::Blocked(blocker));
        }
    }

    /// Forgets the blockers that have ended, so that they are reported again if they return.
    pub(super) fn clear_blockers(&mut self, has_ended: fn(&Blocker) -> bool) {
        self.service.reported_blockers.retain(|reported| !has_ended(&reported.blocker));
    }

    /// Reports that a task found no instance. An empty cluster has no `nearest` failure.
    pub(super) fn report_no_room(&mut self, nearest: Option<&PlacementFailure>) {
        let all_back_at = self.control.loaded_at + RECONNECTION_TIME;
        if self.now < all_back_at && self.cluster().connected < self.cluster().instances.len() {
            return self.wake_at(all_back_at);
        }
        self.cluster().count_refusal(nearest.map_or(NO_INSTANCES, |failure| failure.reason));
        self.report_blocker(nearest.map(stored_failure).map_or(Blocker::EmptyCluster, Blocker::NoRoom));
    }

    /// Reports that the tasks in the way cannot be stopped, because they are protected or hold the floor.
    pub(super) fn report_stall(&mut self, protected: usize) {
        self.report_blocker(match protected {
            0 => Blocker::Percentages,
            count => Blocker::ProtectedTasks { deployment: self.service.primary.id, count },
        });
    }
}
