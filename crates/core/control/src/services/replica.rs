//! A replica service's next step.
//!
//! A task is *current* if the service would be content to keep it, and *outgoing* otherwise: it is of
//! an earlier deployment, unhealthy, on a draining instance, or being moved to another zone. All four
//! are replaced in one way. Replacements start first, as far as the ceiling and the cluster allow. An
//! outgoing task stops when a healthy one has taken its place, or when that is what it takes to start
//! one, and a healthy task never stops below the floor.

use std::collections::BTreeMap;

use stowline_model::attribute::AVAILABILITY_ZONE;
use stowline_model::capacity::is_built_in;
use stowline_model::event::{Blocker, EventKind};
use stowline_model::id::InstanceId;
use stowline_model::rules::Strategy;
use stowline_model::service::{Deployment, DeploymentState};
use stowline_placement::Request;

use super::failures::keeps_failing;
use super::provider_shares::LaunchAttempt;
use super::reconciler::{MAX_LAUNCHES, ServiceReconciler, ServiceTask, TaskCondition};

impl ServiceReconciler<'_> {
    pub(super) fn is_current(&self, task: &ServiceTask) -> bool {
        !task.stopping
            && self.is_up_to_date(task)
            && task.condition != TaskCondition::Unhealthy
            && !task.draining
            && !task.displaced
            && self.service.moving != Some(task.id)
    }

    fn is_outgoing(&self, task: &ServiceTask) -> bool {
        !task.stopping && !self.is_current(task)
    }

    /// Returns whether this is an outgoing task that is starting, to hold the floor for a stuck deployment. Unlike
    /// other tasks that are not healthy, it is not stopped first, or it would be started and stopped without end.
    fn is_fallback_task(&self, task: &ServiceTask) -> bool {
        let of_fallback = self.service.fallback().is_some_and(|fallback| fallback.id == task.deployment);
        of_fallback && task.is_starting() && !task.draining && self.is_outgoing(task)
    }

    pub(super) fn desired(&self) -> usize {
        self.service.settings.desired as usize
    }

    fn current_and_healthy(&self) -> usize {
        self.count(|task| self.is_current(task) && task.is_healthy())
    }

    pub(super) fn reconcile_replica_service(&mut self) {
        let moving = |id| self.tasks.iter().any(|task| task.id == id && task.is_healthy() && !task.protected);
        self.service.moving = self.service.moving.filter(|&id| moving(id));
        // A task that has not started is of no use where it is leaving, and no node should be launched for it.
        let pointless = |task: &ServiceTask| {
            // If the service was stateful, the task that a successor waits for would now stay until that is healthy.
            self.waits_for_unstopped_task(task)
                || (task.draining && task.condition == TaskCondition::Pending)
                || (task.is_waiting() && self.is_outgoing(task) && !self.is_fallback_task(task))
        };
        self.select(pointless).into_iter().for_each(|index| self.stop(index));
        self.rebalance();
        self.stop_unneeded_tasks();

        let missing = self.desired().saturating_sub(self.count(|task| self.is_current(task)));
        let Some(target) = self.service.target().cloned() else { return self.drain_to_floor(missing) };
        self.make_room_for_waiting(&target);
        if missing == 0 {
            return;
        }
        let waits = self.backs_off(&target);
        if waits || !self.launch_missing(&target, missing) {
            let fallback = self.service.fallback().filter(|fallback| fallback.id != target.id).cloned();
            fallback.as_ref().inspect(|fallback| self.hold_floor(fallback));
            if waits && (fallback.is_some() || keeps_failing(&target)) {
                self.drain_to_floor(missing);
            }
        }
    }

    /// Stops the tasks that are more than the service needs.
    fn stop_unneeded_tasks(&mut self) {
        let current = self.select(|task| self.is_current(task));
        let surplus = current.len().saturating_sub(self.desired());
        let mut blocked = surplus - self.stop_some(current, surplus);

        // A protected task that is not healthy is kept, but makes no other one surplus.
        let outgoing = self.select(|task| {
            self.is_outgoing(task) && !self.is_fallback_task(task) && (task.is_healthy() || !task.protected)
        });
        let replaced =
            (self.current_and_healthy() + outgoing.len()).saturating_sub(self.desired()).min(outgoing.len());
        blocked += replaced - self.stop_some(outgoing, replaced);

        let fallback_tasks = self.select(|task| self.is_fallback_task(task));
        let sound = self.count(|task| task.is_healthy() && !task.draining) + fallback_tasks.len();
        self.stop_some(fallback_tasks, sound.saturating_sub(self.desired()));

        let protected = self.count(|task| task.protected && !task.stopping);
        if blocked > 0 && protected > 0 && self.count(|task| task.stopping) == 0 {
            self.report_stall(protected.min(blocked));
        }
    }

    /// A drain is for the machine's sake, so it goes as far as the floor even where `unreplaced` tasks
    /// cannot be started. Tasks whose replacements are already starting wait for them.
    fn drain_to_floor(&mut self, unreplaced: usize) {
        let draining = self.select(|task| task.draining && !task.stopping);
        let reserved = self.count(|task| {
            task.is_starting()
                && self.scale_out_blocker(task).is_none()
                && (self.is_current(task) || self.is_fallback_task(task))
        });
        let count = draining.len().saturating_sub(reserved).min(unreplaced);
        self.stop_some(draining, count);
    }

    /// Returns what a deployment's tasks ask of placement, with the tasks that they replace left out of the spread.
    fn replacement(&mut self, deployment: &Deployment) -> Option<Request> {
        let leaving = self.tasks.iter().filter(|task| !self.is_current(task));
        let leaving = leaving.map(|task| task.instance).collect();
        Some(self.request(deployment)?.replacing(leaving))
    }

    /// Launches the missing tasks, and returns whether the deployment is making progress.
    fn launch_missing(&mut self, target: &Deployment, missing: usize) -> bool {
        let Some(request) = self.replacement(target) else { return false };
        let pools = self.pools(target, &request);
        let LaunchAttempt { tried, started, failures } = self.launch(target, &pools, missing);
        let (missing, refused) = (missing - started, started < tried);
        let at_ceiling = self.tasks.len() >= self.service.settings.ceiling();
        if missing == 0 || !(refused || at_ceiling) {
            return true;
        }
        if self.service.moving.take().is_some() {
            // Even zones are not worth stopping a task first.
            self.control.mark_dirty(self.service.key);
            return true;
        }
        self.wants_room = true;
        let mut unplaceable = 0;
        for (pool, share) in pools.iter().zip(self.split(target, &pools, missing)) {
            unplaceable += self.make_room(pool, share, self.stoppable_early());
        }
        self.drain_to_floor(unplaceable);
        if self.is_changing() {
            return true;
        }
        let could_stop_one = self.spare_healthy() > 0 || self.count(ServiceTask::is_healthy) == 0;
        if refused {
            self.report_no_room(failures.first());
        } else if unplaceable == missing && could_stop_one {
            let nearest = self.simulate_placement(&pools[0].request, 1).failures;
            self.report_no_room(nearest.first());
        } else {
            self.report_stall(self.count(|task| task.protected && self.is_outgoing(task)));
        }
        false
    }

    /// Returns whether the service is waiting for something that will pass. Deploy tools take any event that says
    /// "unable" for a failure, so a wait that will pass has none.
    fn is_changing(&self) -> bool {
        let outgoing = self.count(|task| self.is_outgoing(task));
        let is_changing = |task: &ServiceTask| {
            (task.is_starting() && self.scale_out_blocker(task).is_none())
                || self.control.is_expected_back(task.instance)
        };
        self.count(|task| task.stopping) > 0 || (outgoing > 0 && self.count(is_changing) > 0)
    }

    /// Tasks that wait for a node group that cannot grow get their room as if there were no group.
    fn make_room_for_waiting(&mut self, target: &Deployment) {
        self.wants_room |= self.tasks.iter().any(ServiceTask::is_waiting);
        let Some(why) = self.tasks.iter().find_map(|task| self.scale_out_blocker(task)).map(str::to_owned)
        else {
            return;
        };
        let Some(request) = self.replacement(target) else { return };
        let mut unplaceable = 0;
        for pool in self.pools(target, &request) {
            let stuck =
                self.count(|task| task.provider == pool.provider && self.scale_out_blocker(task).is_some());
            let considered = stuck.min(MAX_LAUNCHES);
            unplaceable +=
                considered - self.free_instances(&pool.request, considered, &mut self.stoppable_early());
        }
        self.drain_to_floor(unplaceable);
        if unplaceable > 0 && !self.is_changing() {
            self.report_blocker(Blocker::NodeGroup { reason: why });
        }
    }

    /// Returns the outgoing tasks that may be stopped before their replacements have started.
    fn stoppable_early(&self) -> Vec<usize> {
        // Unhealthy tasks that are up to date go one at a time, as they may still be of some use.
        let mut turn = self.count(|task| {
            task.stopping
                || (self.is_current(task) && task.is_starting() && self.scale_out_blocker(task).is_none())
        }) == 0;
        let mut candidates =
            self.select(|task| self.is_outgoing(task) && !task.protected && !self.is_fallback_task(task));
        candidates.retain(|&index| {
            let task = &self.tasks[index];
            task.condition != TaskCondition::Unhealthy
                || !self.is_up_to_date(task)
                || std::mem::take(&mut turn)
        });
        candidates
    }

    /// While the primary deployment gets nowhere, the last proven one keeps the service at its floor.
    fn hold_floor(&mut self, fallback: &Deployment) {
        let sound = self.count(|task| (task.is_healthy() && !task.draining) || self.is_fallback_task(task));
        let missing = self.service.settings.floor().saturating_sub(sound);
        if missing > 0
            && !self.backs_off(fallback)
            && let Some(request) = self.request(fallback)
        {
            let pools = self.pools(fallback, &request);
            self.launch(fallback, &pools, missing);
        }
    }

    fn zone(&self, instance: InstanceId) -> Option<&String> {
        self.control.instances.get(&instance)?.zone.as_ref()
    }

    /// Picks one task to move, if a settled service could have it in a zone with two fewer.
    fn rebalance(&mut self) {
        let (settings, primary) = (&self.service.settings, self.service.primary.clone());
        let rules = &self.service.launch_settings(&self.service.primary).rules;
        let by_zone =
            |first: &Strategy| matches!(first, Strategy::SpreadAttribute(name) if name == AVAILABILITY_ZONE);
        let zones = &self.control.clusters[&self.service.cluster].zones;
        if !(settings.rebalance && zones.len() > 1 && rules.strategies.first().is_none_or(by_zone))
            || settings.ceiling() <= self.desired()
            || primary.state != DeploymentState::Completed
            || (self.current_and_healthy(), self.tasks.len()) != (self.desired(), self.desired())
        {
            return;
        }
        let mut counts: BTreeMap<_, usize> = zones.keys().map(|zone| (zone.as_ref(), 0)).collect();
        for task in &self.tasks {
            *counts.entry(self.zone(task.instance)).or_default() += 1;
        }
        let fewest = counts.values().copied().min().unwrap_or(0);
        if counts.values().all(|&count| count < fewest + 2) {
            return;
        }
        let counts: BTreeMap<_, _> = counts.into_iter().map(|(zone, count)| (zone.cloned(), count)).collect();
        let in_zone = |reconciler: &Self, instance| {
            counts.get(&reconciler.zone(instance).cloned()).copied().unwrap_or(0)
        };
        let Some(&to_stop) = self.choose_tasks_to_stop(self.select(|task| !task.protected), 1).first() else {
            return;
        };
        let (id, from) = (self.tasks[to_stop].id, self.tasks[to_stop].instance);
        if in_zone(self, from) < fewest + 2 {
            // It may have been chosen for its silence, and then another is once its node is back.
            self.wants_room |= !self.tasks[to_stop].connected;
            return;
        }
        let Some(request) = self.request(&primary) else { return };
        let provider = self.tasks[to_stop].provider.clone().filter(|name| !is_built_in(name));
        // The trial avoids the same nodes as the launch will, or the zones would never become even.
        let request = request.within(provider.as_deref().as_slice());
        let target = self.place_avoiding_failures(&primary.template.spec, &request, 1).instances.pop();
        self.release_placement(&request, target.as_slice());
        let Some(to) = target.filter(|&to| in_zone(self, to) + 2 <= in_zone(self, from)) else {
            self.wants_room = true;
            return;
        };
        self.service.moving = Some(id);
        let [from, to] = [from, to].map(|instance| self.zone(instance).cloned());
        self.event(EventKind::Rebalancing { task: id, from, to });
    }
}
