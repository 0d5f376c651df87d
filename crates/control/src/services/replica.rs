//! A replica service's next step.
//!
//! A task is *current* if the service would be content to keep it, and *outgoing* otherwise: it is of
//! an earlier deployment, unhealthy, on a draining instance, or being moved to another zone. All four
//! are replaced in one way. Replacements start first, as far as the ceiling and the cluster allow. An
//! outgoing task stops when a healthy one has taken its place, or when that is what it takes to start
//! one, and a healthy task never stops below the floor.

use std::collections::BTreeMap;

use stowline_model::attribute::AVAILABILITY_ZONE;
use stowline_model::id::InstanceId;
use stowline_model::rules::Strategy;
use stowline_model::service::{Deployment, DeploymentState, Service};
use stowline_placement::{Placement, Request};

use super::pass::{Fitness, Member, Pass};

fn is_current(service: &Service, member: &Member) -> bool {
    !member.stopping
        && member.deployment == service.primary.id
        && member.fitness != Fitness::Unhealthy
        && !member.draining
        && service.moving != Some(member.id)
}

fn is_outgoing(service: &Service, member: &Member) -> bool {
    !member.stopping && !is_current(service, member)
}

impl Pass<'_> {
    fn desired(&self) -> usize {
        self.service.settings.desired as usize
    }

    fn current(&self) -> usize {
        self.count(|member| is_current(&self.service, member))
    }

    fn current_and_healthy(&self) -> usize {
        self.count(|member| is_current(&self.service, member) && member.is_healthy())
    }

    pub(super) fn keep_replicas(&mut self) {
        let moving = |id| {
            self.members.iter().any(|member| member.id == id && member.is_healthy() && !member.protected)
        };
        self.service.moving = self.service.moving.filter(|&id| moving(id));
        for index in self.select(|member| member.draining && member.fitness == Fitness::Pending) {
            self.stop(index);
        }
        self.rebalance();
        self.shed();

        let primary = self.service.primary.clone();
        let missing = self.desired().saturating_sub(self.current());
        if primary.state == DeploymentState::Failed {
            self.fall_back(self.desired());
        } else if missing > 0 && (self.backs_off(&primary) || !self.launch_missing(&primary, missing)) {
            self.fall_back(self.service.settings.floor());
        }
    }

    /// Stops the tasks that are more than the service needs.
    fn shed(&mut self) {
        let current = self.select(|member| is_current(&self.service, member));
        let surplus = current.len().saturating_sub(self.desired());
        let mut blocked = surplus - self.stop_some(current, surplus);

        // A protected task that is not healthy stands in for nothing.
        let outgoing = self.select(|it| is_outgoing(&self.service, it) && (it.is_healthy() || !it.protected));
        let replaced =
            (self.current_and_healthy() + outgoing.len()).saturating_sub(self.desired()).min(outgoing.len());
        blocked += replaced - self.stop_some(outgoing, replaced);

        let protected = self.count(|member| member.protected && !member.stopping);
        if blocked > 0 && protected > 0 && self.count(|member| member.stopping) == 0 {
            self.complain_of_stall(protected.min(blocked));
        }
    }

    /// Starts up to `wanted` tasks, within the ceiling. Stopping tasks count towards it, so a maximum
    /// of 100 % really never has more than the desired number at once.
    fn launch(&mut self, deployment: &Deployment, request: &Request, wanted: usize) -> (usize, Placement) {
        let tried =
            self.admit(wanted.min(self.service.settings.ceiling().saturating_sub(self.members.len())));
        if tried == 0 {
            return (0, Placement::default());
        }
        let placement = self.place(request, tried);
        self.wants_room |= placement.instances.len() < tried;
        self.start(deployment, request, &placement.instances);
        (tried, placement)
    }

    /// Returns whether the deployment is getting anywhere.
    fn launch_missing(&mut self, primary: &Deployment, missing: usize) -> bool {
        let Some(request) = self.request(primary) else { return false };
        let (tried, Placement { instances, failures }) = self.launch(primary, &request, missing);
        let (missing, refused) = (missing - instances.len(), instances.len() < tried);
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
        let unplaceable = self.make_room(&request, missing, self.in_the_way());
        if unplaceable > 0 {
            // A drain is for the machine's sake, so it goes as far as the floor even with nowhere to go.
            let draining = self.select(|member| member.draining && !member.stopping);
            let promised = self.count(|member| is_current(&self.service, member) && member.is_starting());
            self.stop_some(draining.clone(), draining.len().saturating_sub(promised).min(unplaceable));
        }

        // Deploy tools take any event that says "unable" for a failure, so a wait that will pass has none.
        let outgoing = self.count(|member| is_outgoing(&self.service, member));
        if self.count(|member| member.stopping) > 0 || (outgoing > 0 && self.count(Member::is_starting) > 0) {
            return true;
        }
        if refused {
            self.complain_of_room(failures.first());
        } else if unplaceable == missing && (self.spare_healthy() > 0 || self.count(Member::is_healthy) == 0)
        {
            let nearest = self.suppose(&request, 1).failures;
            self.complain_of_room(nearest.first());
        } else {
            self.complain_of_stall(
                self.count(|member| member.protected && is_outgoing(&self.service, member)),
            );
        }
        false
    }

    /// The outgoing tasks that may be stopped before their replacements have started.
    fn in_the_way(&self) -> Vec<usize> {
        let fallback = self.service.earlier.iter().find(|it| it.proven).map(|it| it.id);
        // The primary deployment's unhealthy tasks go one at a time, as they may still be of some use.
        let mut turn =
            self.count(|it| it.stopping || (is_current(&self.service, it) && it.is_starting())) == 0;
        let mut candidates = self.select(|member| is_outgoing(&self.service, member) && !member.protected);
        candidates.retain(|&index| match &self.members[index] {
            member
                if member.deployment == self.service.primary.id && member.fitness == Fitness::Unhealthy =>
            {
                std::mem::take(&mut turn)
            }
            // It was started to hold the floor.
            member => !(member.is_starting() && Some(member.deployment) == fallback && !member.draining),
        });
        candidates
    }

    /// While the primary deployment gets nowhere, the last proven one keeps the service at `strength`.
    fn fall_back(&mut self, strength: usize) {
        let Some(proven) = self.service.earlier.iter().find(|deployment| deployment.proven).cloned() else {
            return;
        };
        let sound = |it: &Member| {
            !it.draining && (it.is_healthy() || (it.is_starting() && it.deployment == proven.id))
        };
        let missing = strength.saturating_sub(self.count(sound));
        if missing == 0 || self.backs_off(&proven) {
            return;
        }
        if let Some(request) = self.request(&proven) {
            self.launch(&proven, &request, missing);
        }
    }

    fn zone(&self, instance: InstanceId) -> Option<&String> {
        self.control.instances.get(&instance)?.zone.as_ref()
    }

    /// Picks one task to move, if a settled service could have it in a zone with two fewer.
    fn rebalance(&mut self) {
        let (settings, primary) = (&self.service.settings, self.service.primary.clone());
        let by_zone =
            |first: &Strategy| matches!(first, Strategy::SpreadAttribute(name) if name == AVAILABILITY_ZONE);
        let zones = &self.control.clusters[&self.service.cluster].zones;
        if !(settings.rebalance && zones.len() > 1 && settings.rules.strategies.first().is_none_or(by_zone))
            || settings.ceiling() <= self.desired()
            || primary.state != DeploymentState::Completed
            || (self.current_and_healthy(), self.members.len()) != (self.desired(), self.desired())
        {
            return;
        }
        let mut counts: BTreeMap<_, usize> = zones.keys().map(|zone| (zone.clone(), 0)).collect();
        for member in &self.members {
            *counts.entry(self.zone(member.instance).cloned()).or_default() += 1;
        }
        let in_zone = |pass: &Self, instance| counts.get(&pass.zone(instance).cloned()).copied().unwrap_or(0);
        let Some(&victim) = self.choose_victims(self.select(|member| !member.protected), 1).first() else {
            return;
        };
        let (id, from) = (self.members[victim].id, self.members[victim].instance);
        if counts.values().all(|&count| count + 2 > in_zone(self, from)) {
            return;
        }
        let Some(request) = self.request(&primary) else { return };
        let target = self.suppose(&request, 1).instances.pop();
        let Some(to) = target.filter(|&to| in_zone(self, to) + 2 <= in_zone(self, from)) else {
            self.wants_room = true;
            return;
        };
        self.service.moving = Some(id);
        let [from, to] = [from, to].map(|instance| self.zone(instance).map_or("no zone", String::as_str));
        self.event(&format!("is not AZ balanced, and moves (task {id}) from {from} to {to}."));
    }
}
