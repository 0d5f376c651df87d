//! Moves replicas off a node on which a daemon has no room.
//!
//! The daemon holds its room there, and marks the tasks that are in its way. Their own services then replace them
//! as they would any other, starting first. None of this is stored.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::sync::Arc;

use stowline_model::id::{InstanceId, TaskId};
use stowline_model::record::{Launch, LaunchedTask};
use stowline_model::service::{Scheduling, Settings};
use stowline_placement::{Failure, Request};

use super::pass::{Pass, request};

/// Bounds the trial placements of one pass.
const MAX_NODES_TRIED: usize = 50;

impl Pass<'_> {
    /// The tasks that this service is moving.
    pub(super) fn displaced_tasks(&self) -> Vec<TaskId> {
        let own = self.control.displaced.iter().filter(|(_, daemon)| **daemon == self.service.key);
        own.map(|(&task, _)| task).collect()
    }

    /// Leaves in place those tasks whose room is no longer needed.
    pub(super) fn review_displaced(&mut self, displaced: Vec<TaskId>) {
        for id in displaced {
            let Some(live) = self.control.task(id) else { continue };
            let (instance, owner) = (live.task.instance, live.launch.owner);
            let holds = &self.control.services[&self.service.key].holds;
            if !holds.iter().any(|(held, _)| *held == instance) {
                self.control.displaced.remove(&id);
                owner.inspect(|owner| self.control.stir(owner.service));
            }
        }
    }

    /// Makes room where it can. Returns the first refusal for which it cannot.
    pub(super) fn displace_replicas(&mut self, daemon: &Request, refusals: Vec<Failure>) -> Option<Failure> {
        let moving = self.displaced_tasks().into_iter().filter_map(|id| self.control.task(id));
        let moving = Vec::from_iter(moving.map(|it| (it.task.instance, it.task.id, Arc::clone(&it.launch))));
        let mut under_way: BTreeSet<_> = moving.iter().map(|(instance, ..)| *instance).collect();
        let stuck = moving.into_iter().filter(|(instance, id, launch)| self.is_stuck(*instance, *id, launch));
        // The room that is held there would be of no use to anyone.
        let stuck: BTreeSet<_> = stuck.map(|(instance, ..)| instance).collect();
        under_way.retain(|instance| !stuck.contains(instance));
        let (mut tries, mut unhelped, mut promised) = (0, None, Vec::new());
        for refusal in refusals {
            let instance = refusal.instance;
            let lacks_room = refusal.reason.starts_with("RESOURCE:");
            if !(lacks_room && under_way.contains(&instance)) {
                let lacks_room = lacks_room && !stuck.contains(&instance);
                tries += usize::from(lacks_room);
                let victims =
                    (lacks_room && tries <= MAX_NODES_TRIED).then(|| self.in_daemons_way(instance, daemon));
                let Some(victims) =
                    victims.filter(|it| !it.is_empty() && self.house(instance, it, &mut promised))
                else {
                    unhelped.get_or_insert(refusal);
                    continue;
                };
                let moved = super::progress::listed(&Vec::from_iter(victims.iter().map(|(id, _)| *id)));
                self.event(&format!("is moving {moved} to make room on (container-instance {instance})."));
                for (id, launch) in victims {
                    self.control.displaced.insert(id, self.service.key);
                    launch.owner.inspect(|owner| self.control.stir(owner.service));
                }
            }
            self.hold(instance, daemon.demand().clone());
        }
        self.withdraw(promised);
        unhelped
    }

    /// Whether a task that is being moved still lacks its replacement, and that would no longer find a node.
    fn is_stuck(&mut self, from: InstanceId, id: TaskId, launch: &Arc<Launch>) -> bool {
        let control = &*self.control;
        let Some(service) = launch.owner.and_then(|owner| control.services.get(&owner.service)) else {
            return false;
        };
        let is_wanted = |id: &TaskId| control.task(*id).is_some_and(|live| live.task.stop.is_none());
        let staying = service.tasks.iter().filter(|id| is_wanted(id) && !control.displaced.contains_key(id));
        if !is_wanted(&id) || staying.count() >= service.record.settings.desired as usize {
            return false;
        }
        let mut tried = Vec::new();
        let is_housed = self.house(from, &[(id, Arc::clone(launch))], &mut tried);
        self.withdraw(tried);
        !is_housed
    }

    /// Frees the room that [`Pass::house`] has reserved.
    fn withdraw(&mut self, promised: Vec<(InstanceId, Request)>) {
        for (instance, request) in promised {
            self.fleet().release(instance, request.demand(), request.group());
        }
    }

    fn may_move(&self, LaunchedTask { task, launch }: &LaunchedTask) -> bool {
        let service = launch.owner.and_then(|owner| self.control.services.get(&owner.service));
        let can_replace = |it: &Settings| it.floor() < it.ceiling();
        service.map(|it| &it.record).is_some_and(|it| {
            it.scheduling == Scheduling::Replica && it.storage().is_none() && can_replace(&it.settings)
        }) && task.stop.is_none()
            && task.protected_until.is_none_or(|until| until <= self.now)
            && !self.control.displaced.contains_key(&task.id)
    }

    /// Movable tasks without which the daemon would fit, none of them needlessly. Empty if there are no such.
    fn in_daemons_way(&mut self, instance: InstanceId, daemon: &Request) -> Vec<(TaskId, Arc<Launch>)> {
        let tasks = self.control.instances[&instance].tasks.iter().filter_map(|&id| self.control.task(id));
        // The room of the daemon's own task, and of any that is stopping, comes free anyway.
        let is_leaving = |it: &LaunchedTask| {
            it.task.stop.is_some() || it.launch.owner.is_some_and(|owner| owner.service == self.service.key)
        };
        let (leaving, mut movable): (Vec<_>, Vec<_>) = tasks
            .filter(|live| is_leaving(live) || self.may_move(live))
            .map(|live| (is_leaving(live), live.task.id, Arc::clone(&live.launch)))
            .partition(|(is_leaving, ..)| *is_leaving);
        let fleet = self.fleet();
        leaving.iter().chain(&movable).for_each(|(_, _, it)| fleet.release(instance, &it.demand, &it.group));
        // The smallest are put back first, so that few have to move.
        movable.sort_by_key(|(_, id, launch)| (launch.demand.memory, launch.demand.cpu, Reverse(*id)));
        let could_fit = fleet.fits_on(instance, daemon);
        let mut victims = Vec::new();
        for (_, id, launch) in movable {
            fleet.reserve(instance, &launch.demand, &launch.group);
            if could_fit && !fleet.fits_on(instance, daemon) {
                fleet.release(instance, &launch.demand, &launch.group);
                victims.push((id, launch));
            }
        }
        let lifted =
            leaving.iter().map(|(_, _, launch)| launch).chain(victims.iter().map(|(_, launch)| launch));
        lifted.for_each(|launch| fleet.reserve(instance, &launch.demand, &launch.group));
        victims
    }

    /// Whether every victim's replacement would find a node. The room that they would take is reserved and added
    /// to `promised`, so that it is not counted on twice.
    fn house(
        &mut self,
        from: InstanceId,
        victims: &[(TaskId, Arc<Launch>)],
        promised: &mut Vec<(InstanceId, Request)>,
    ) -> bool {
        victims.iter().all(|(_, launch)| {
            let service = launch.owner.and_then(|owner| self.control.services.get(&owner.service));
            let Some((service, target)) =
                service.and_then(|it| Some((&it.record, it.record.target()?.clone())))
            else {
                return false;
            };
            let Ok(request) = request(service, &target) else { return false };
            self.pools(&target, &request).into_iter().any(|pool| {
                let mut rng = self.control.rng.fork();
                let placed = self.fleet().place_without(&pool.request, 1, &[from].into(), &mut rng).pop();
                promised.extend(placed.map(|instance| (instance, pool.request.clone())));
                placed.is_some() || self.would_grow(&pool)
            })
        })
    }
}
