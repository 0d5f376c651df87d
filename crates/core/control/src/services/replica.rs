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
use stowline_model::id::InstanceId;
use stowline_model::rules::Strategy;
use stowline_model::service::{Deployment, DeploymentState};
use stowline_placement::Request;

use super::failures::keeps_failing;
use super::pass::{Fitness, MAX_LAUNCHES, Member, Pass};
use super::progress::NO_ROOM;
use super::shares::Attempt;

impl Pass<'_> {
    pub(super) fn is_current(&self, member: &Member) -> bool {
        !member.stopping
            && self.is_up_to_date(member)
            && member.fitness != Fitness::Unhealthy
            && !member.draining
            && !member.displaced
            && self.service.moving != Some(member.id)
    }

    fn is_outgoing(&self, member: &Member) -> bool {
        !member.stopping && !self.is_current(member)
    }

    /// An outgoing task that is starting to hold the floor for a stuck deployment. It is not the first to
    /// go, as other tasks that are not healthy are, or it would be started and stopped without end.
    fn is_stand_in(&self, member: &Member) -> bool {
        let of_fallback = self.service.fallback().is_some_and(|fallback| fallback.id == member.deployment);
        of_fallback && member.is_starting() && !member.draining && self.is_outgoing(member)
    }

    pub(super) fn desired(&self) -> usize {
        self.service.settings.desired as usize
    }

    fn current_and_healthy(&self) -> usize {
        self.count(|member| self.is_current(member) && member.is_healthy())
    }

    pub(super) fn keep_replicas(&mut self) {
        let moving = |id| {
            self.members.iter().any(|member| member.id == id && member.is_healthy() && !member.protected)
        };
        self.service.moving = self.service.moving.filter(|&id| moving(id));
        // A task that has not started is of no use where it is leaving, and no node should be launched for it.
        let pointless = |it: &Member| {
            // If the service was stateful, the task that a successor waits for would now stay until that is healthy.
            self.waits_for_standing_task(it)
                || (it.draining && it.fitness == Fitness::Pending)
                || (it.is_waiting() && self.is_outgoing(it) && !self.is_stand_in(it))
        };
        self.select(pointless).into_iter().for_each(|index| self.stop(index));
        self.rebalance();
        self.shed();

        let missing = self.desired().saturating_sub(self.count(|member| self.is_current(member)));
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
    fn shed(&mut self) {
        let current = self.select(|member| self.is_current(member));
        let surplus = current.len().saturating_sub(self.desired());
        let mut blocked = surplus - self.stop_some(current, surplus);

        // A protected task that is not healthy is kept, but makes no other one surplus.
        let outgoing = self
            .select(|it| self.is_outgoing(it) && !self.is_stand_in(it) && (it.is_healthy() || !it.protected));
        let replaced =
            (self.current_and_healthy() + outgoing.len()).saturating_sub(self.desired()).min(outgoing.len());
        blocked += replaced - self.stop_some(outgoing, replaced);

        let stand_ins = self.select(|member| self.is_stand_in(member));
        let sound = self.count(|member| member.is_healthy() && !member.draining) + stand_ins.len();
        self.stop_some(stand_ins, sound.saturating_sub(self.desired()));

        let protected = self.count(|member| member.protected && !member.stopping);
        if blocked > 0 && protected > 0 && self.count(|member| member.stopping) == 0 {
            self.complain_of_stall(protected.min(blocked));
        }
    }

    /// A drain is for the machine's sake, so it goes as far as the floor even where `unreplaced` tasks
    /// cannot be started. Tasks whose replacements are already starting wait for them.
    fn drain_to_floor(&mut self, unreplaced: usize) {
        let draining = self.select(|member| member.draining && !member.stopping);
        let promised = self.count(|it| {
            it.is_starting() && self.hindrance(it).is_none() && (self.is_current(it) || self.is_stand_in(it))
        });
        let count = draining.len().saturating_sub(promised).min(unreplaced);
        self.stop_some(draining, count);
    }

    /// What a deployment's tasks ask of placement, with the tasks that they replace left out of the spread.
    fn replacement(&mut self, deployment: &Deployment) -> Option<Request> {
        let leaving = self.members.iter().filter(|member| !self.is_current(member));
        let leaving = leaving.map(|member| member.instance).collect();
        Some(self.request(deployment)?.replacing(leaving))
    }

    /// Returns whether the deployment is getting anywhere.
    fn launch_missing(&mut self, target: &Deployment, missing: usize) -> bool {
        let Some(request) = self.replacement(target) else { return false };
        let pools = self.pools(target, &request);
        let Attempt { tried, started, failures } = self.launch(target, &pools, missing);
        let (missing, refused) = (missing - started, started < tried);
        let at_ceiling = self.members.len() >= self.service.settings.ceiling();
        if missing == 0 || !(refused || at_ceiling) {
            return true;
        }
        if self.service.moving.take().is_some() {
            // Even zones are not worth stopping a task first.
            self.control.stir(self.service.key);
            return true;
        }
        self.wants_room = true;
        let mut unplaceable = 0;
        for (pool, share) in pools.iter().zip(self.split(target, &pools, missing)) {
            unplaceable += self.make_room(pool, share, self.in_the_way());
        }
        self.drain_to_floor(unplaceable);
        if self.is_in_flux() {
            return true;
        }
        let could_stop_one = self.spare_healthy() > 0 || self.count(Member::is_healthy) == 0;
        if refused {
            self.complain_of_room(failures.first());
        } else if unplaceable == missing && could_stop_one {
            let nearest = self.suppose(&pools[0].request, 1).failures;
            self.complain_of_room(nearest.first());
        } else {
            self.complain_of_stall(self.count(|member| member.protected && self.is_outgoing(member)));
        }
        false
    }

    /// Deploy tools take any event that says "unable" for a failure, so a wait that will pass has none.
    fn is_in_flux(&self) -> bool {
        let outgoing = self.count(|member| self.is_outgoing(member));
        let in_flux = |it: &Member| {
            (it.is_starting() && self.hindrance(it).is_none()) || self.control.is_expected_back(it.instance)
        };
        self.count(|member| member.stopping) > 0 || (outgoing > 0 && self.count(in_flux) > 0)
    }

    /// Tasks that wait for a node group that cannot grow get their room as if there were no group.
    fn make_room_for_waiting(&mut self, target: &Deployment) {
        self.wants_room |= self.members.iter().any(Member::is_waiting);
        let Some(why) = self.members.iter().find_map(|it| self.hindrance(it)).map(str::to_owned) else {
            return;
        };
        let Some(request) = self.replacement(target) else { return };
        let mut unplaceable = 0;
        for pool in self.pools(target, &request) {
            let stuck = self.count(|it| it.provider == pool.provider && self.hindrance(it).is_some());
            let considered = stuck.min(MAX_LAUNCHES);
            unplaceable += considered - self.vacate(&pool.request, considered, &mut self.in_the_way());
        }
        self.drain_to_floor(unplaceable);
        if unplaceable > 0 && !self.is_in_flux() {
            self.complain("capacity", &format!("{NO_ROOM} Reason: tasks are PROVISIONING, but {why}."));
        }
    }

    /// The outgoing tasks that may be stopped before their replacements have started.
    fn in_the_way(&self) -> Vec<usize> {
        // Unhealthy tasks that are up to date go one at a time, as they may still be of some use.
        let mut turn = self.count(|it| {
            it.stopping || (self.is_current(it) && it.is_starting() && self.hindrance(it).is_none())
        }) == 0;
        let mut candidates = self.select(|it| self.is_outgoing(it) && !it.protected && !self.is_stand_in(it));
        candidates.retain(|&index| {
            let member = &self.members[index];
            member.fitness != Fitness::Unhealthy || !self.is_up_to_date(member) || std::mem::take(&mut turn)
        });
        candidates
    }

    /// While the primary deployment gets nowhere, the last proven one keeps the service at its floor.
    fn hold_floor(&mut self, fallback: &Deployment) {
        let sound =
            self.count(|member| (member.is_healthy() && !member.draining) || self.is_stand_in(member));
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
            || (self.current_and_healthy(), self.members.len()) != (self.desired(), self.desired())
        {
            return;
        }
        let mut counts: BTreeMap<_, usize> = zones.keys().map(|zone| (zone.as_ref(), 0)).collect();
        for member in &self.members {
            *counts.entry(self.zone(member.instance)).or_default() += 1;
        }
        let fewest = counts.values().copied().min().unwrap_or(0);
        if counts.values().all(|&count| count < fewest + 2) {
            return;
        }
        let counts: BTreeMap<_, _> = counts.into_iter().map(|(zone, count)| (zone.cloned(), count)).collect();
        let in_zone = |pass: &Self, instance| counts.get(&pass.zone(instance).cloned()).copied().unwrap_or(0);
        let Some(&victim) = self.choose_victims(self.select(|member| !member.protected), 1).first() else {
            return;
        };
        let (id, from) = (self.members[victim].id, self.members[victim].instance);
        if in_zone(self, from) < fewest + 2 {
            // It may have been chosen for its silence, and then another is once its node is back.
            self.wants_room |= !self.members[victim].connected;
            return;
        }
        let Some(request) = self.request(&primary) else { return };
        let provider = self.members[victim].provider.clone().filter(|name| !is_built_in(name));
        // The trial avoids the same nodes as the launch will, or the zones would never become even.
        let request = request.within(provider.as_deref().as_slice());
        let target = self.place_warily(&primary.template.spec, &request, 1).instances.pop();
        self.unplace(&request, target.as_slice());
        let Some(to) = target.filter(|&to| in_zone(self, to) + 2 <= in_zone(self, from)) else {
            self.wants_room = true;
            return;
        };
        self.service.moving = Some(id);
        let [from, to] = [from, to].map(|instance| self.zone(instance).map_or("no zone", String::as_str));
        self.event(&format!("is not AZ balanced, and moves (task {id}) from {from} to {to}."));
    }
}
