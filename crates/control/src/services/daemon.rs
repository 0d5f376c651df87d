//! A daemon service's next step: one task on each instance that suits it, never two.

use std::collections::BTreeSet;

use stowline_model::id::InstanceId;
use stowline_model::service::{DeploymentState, Scheduling};
use stowline_placement::{Failure, Request};

use super::pass::{Fitness, Member, Pass};

impl Pass<'_> {
    pub(super) fn keep_daemons(&mut self) {
        let primary = self.service.primary.clone();
        let Some(request) = self.request(&primary) else { return };
        // Which instances suit it then depends on other tasks coming and going.
        let rules = primary.template.rules.member_of.iter().chain(&self.service.settings.rules.member_of);
        self.wants_room = rules.into_iter().any(|expression| expression.contains("task:group"));

        let suited = self.fleet().suited(&request);
        let occupied: BTreeSet<_> = self.members.iter().map(|member| member.instance).collect();
        let owed = |id: &&InstanceId| {
            let instance = &self.control.instances[*id];
            !instance.record.draining && (instance.link.is_some() || occupied.contains(id))
        };
        let owed: Vec<_> = suited.iter().filter(owed).copied().collect();
        self.service.settings.desired = owed.len() as u32;

        let unsuited = |member: &Member| suited.binary_search(&member.instance).is_err();
        let failed = primary.state == DeploymentState::Failed;
        let leaving = self.select(|member| {
            if member.draining {
                member.fitness == Fitness::Pending || self.only_daemons_on(member.instance)
            } else {
                // A deployment that suits no instance, or has failed, leaves the one before it running.
                unsuited(member)
                    && (member.deployment == primary.id || !(failed || owed.is_empty() || member.protected))
            }
        });
        leaving.into_iter().for_each(|index| self.stop(index));
        if failed {
            return;
        }
        let backs_off = self.backs_off(&primary);
        let mut refusal =
            self.start_daemons(&request, owed.iter().filter(|id| !occupied.contains(id)), backs_off);
        if owed.is_empty() && self.count(|member| !member.stopping && !member.draining) > 0 {
            refusal = self.suppose(&request, 1).failures.into_iter().next();
        }

        let stale = |it: &Member| it.deployment != primary.id || it.fitness == Fitness::Unhealthy;
        let mut replaceable =
            self.select(|it| stale(it) && it.connected && !(it.stopping || it.draining || unsuited(it)));
        replaceable.sort_by_key(|&index| self.members[index].fitness);
        let (mut spare, mut held_back) = (self.spare_healthy(), Vec::new());
        for index in replaceable.into_iter().filter(|_| !backs_off) {
            let cost = usize::from(self.members[index].is_healthy());
            if self.members[index].protected || cost > spare {
                held_back.push(index);
            } else if let Err(failure) = self.successor_fits(index, &request) {
                refusal.get_or_insert(failure);
            } else {
                spare -= cost;
                self.stop(index);
            }
        }
        if refusal.is_some() {
            self.wants_room = true;
            self.complain_of_room(refusal.as_ref());
        } else if !held_back.is_empty() && self.count(|member| member.stopping || member.is_starting()) == 0 {
            self.complain_of_stall(held_back.iter().filter(|&&index| self.members[index].protected).count());
        }
    }

    /// The other tasks may need their daemons until they have really stopped.
    fn only_daemons_on(&self, instance: InstanceId) -> bool {
        let control = &*self.control;
        control.instances[&instance].tasks.iter().all(|&task| {
            let owner = control.task(task).and_then(|live| control.services.get(&live.launch.owner?.service));
            owner.is_some_and(|service| service.record.scheduling == Scheduling::Daemon)
        })
    }

    fn successor_fits(&mut self, index: usize, request: &Request) -> Result<(), Failure> {
        let instance = self.members[index].instance;
        self.set_counted(index, false);
        let fits = self.fleet().place_on(instance, request);
        if fits.is_ok() {
            self.fleet().release(instance, request.demand(), request.group());
        }
        self.set_counted(index, true);
        fits
    }

    /// Returns the first refusal. Back-off applies only where a task has failed, and there the room is
    /// held, so that no other task takes it meanwhile.
    fn start_daemons<'a>(
        &mut self,
        request: &Request,
        instances: impl Iterator<Item = &'a InstanceId>,
        backs_off: bool,
    ) -> Option<Failure> {
        let instances: Vec<_> = instances.copied().collect();
        let allowed = self.admit(instances.len());
        let (mut placed, mut refusal) = (Vec::new(), None);
        for instance in instances {
            if placed.len() == allowed {
                break;
            }
            let outcome = self.fleet().place_on(instance, request);
            match (outcome, self.control.services.get_mut(&self.service.key)) {
                (Err(failure), _) => _ = refusal.get_or_insert(failure),
                (Ok(()), Some(state)) if backs_off && state.failed_on.contains(&instance) => {
                    state.holds.push((instance, request.demand().clone()));
                }
                (Ok(()), _) => placed.push(instance),
            }
        }
        self.start(&self.service.primary.clone(), request, &placed);
        refusal
    }

    /// Returns how many there were.
    pub(super) fn release_holds(&mut self) -> usize {
        let state = self.control.services.get_mut(&self.service.key);
        let holds = state.map(|state| std::mem::take(&mut state.holds)).unwrap_or_default();
        let group = self.service.group();
        holds.iter().for_each(|(instance, demand)| self.fleet().release(*instance, demand, &group));
        holds.len()
    }
}
