//! Moves replicas off a node on which a daemon has no room.
//!
//! The daemon holds its room there, and marks the tasks that are in its way. Their own services then replace them
//! as they would any other, starting first. None of this is stored.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::sync::Arc;

use stowline_model::event::{EventKind, TaskList};
use stowline_model::id::{InstanceId, TaskId};
use stowline_model::record::{Launch, LaunchedTask};
use stowline_model::service::{Scheduling, Settings};
use stowline_placement::{PlacementFailure, Request};

use super::reconciler::{ServiceReconciler, request};

/// One pass makes trial placements for at most this many nodes.
const MAX_NODES_TRIED: usize = 50;

impl ServiceReconciler<'_> {
    /// Returns the tasks that this service is moving.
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
                owner.inspect(|owner| self.control.mark_dirty(owner.service));
            }
        }
    }

    /// Makes room where it can. Returns the first refusal for which it cannot.
    pub(super) fn displace_replicas(
        &mut self,
        daemon: &Request,
        refusals: Vec<PlacementFailure>,
    ) -> Option<PlacementFailure> {
        let moving = self.displaced_tasks().into_iter().filter_map(|id| self.control.task(id));
        let moving =
            Vec::from_iter(moving.map(|live| (live.task.instance, live.task.id, Arc::clone(&live.launch))));
        let mut under_way: BTreeSet<_> = moving.iter().map(|(instance, ..)| *instance).collect();
        let stuck = moving.into_iter().filter(|(instance, id, launch)| self.is_stuck(*instance, *id, launch));
        // The room that is held there would be of no use to anyone.
        let stuck: BTreeSet<_> = stuck.map(|(instance, ..)| instance).collect();
        under_way.retain(|instance| !stuck.contains(instance));
        let (mut tries, mut unhelped, mut reserved) = (0, None, Vec::new());
        for refusal in refusals {
            let instance = refusal.instance;
            let lacks_room = refusal.reason.starts_with("RESOURCE:");
            if !(lacks_room && under_way.contains(&instance)) {
                let lacks_room = lacks_room && !stuck.contains(&instance);
                tries += usize::from(lacks_room);
                let to_stop = (lacks_room && tries <= MAX_NODES_TRIED)
                    .then(|| self.tasks_blocking_daemon(instance, daemon));
                let Some(to_stop) = to_stop.filter(|tasks| {
                    !tasks.is_empty() && self.reserve_replacements(instance, tasks, &mut reserved)
                }) else {
                    unhelped.get_or_insert(refusal);
                    continue;
                };
                let tasks = TaskList::of(&Vec::from_iter(to_stop.iter().map(|(id, _)| *id)));
                self.event(EventKind::MakingRoom { tasks, instance });
                for (id, launch) in to_stop {
                    self.control.displaced.insert(id, self.service.key);
                    launch.owner.inspect(|owner| self.control.mark_dirty(owner.service));
                }
            }
            self.hold(instance, daemon.demand().clone());
        }
        self.release_reservations(reserved);
        unhelped
    }

    /// Returns whether a task that is being moved still lacks its replacement, and that would no longer find a node.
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
        let has_room = self.reserve_replacements(from, &[(id, Arc::clone(launch))], &mut tried);
        self.release_reservations(tried);
        !has_room
    }

    /// Frees the room that [`ServiceReconciler::reserve_replacements`] has reserved.
    fn release_reservations(&mut self, reserved: Vec<(InstanceId, Request)>) {
        for (instance, request) in reserved {
            self.fleet().release(instance, request.demand(), request.group());
        }
    }

    fn may_move(&self, LaunchedTask { task, launch }: &LaunchedTask) -> bool {
        let service = launch.owner.and_then(|owner| self.control.services.get(&owner.service));
        let can_replace = |settings: &Settings| settings.floor() < settings.ceiling();
        service.map(|state| &state.record).is_some_and(|service| {
            service.scheduling == Scheduling::Replica
                && service.storage().is_none()
                && can_replace(&service.settings)
        }) && task.stop.is_none()
            && task.protected_until.is_none_or(|until| until <= self.now)
            && !self.control.displaced.contains_key(&task.id)
    }

    /// Returns the movable tasks without which the daemon would fit, none of them needlessly. The list is empty if
    /// moving tasks would not help.
    fn tasks_blocking_daemon(
        &mut self,
        instance: InstanceId,
        daemon: &Request,
    ) -> Vec<(TaskId, Arc<Launch>)> {
        let tasks = self.control.instances[&instance].tasks.iter().filter_map(|&id| self.control.task(id));
        // The room of the daemon's own task, and of any that is stopping, comes free anyway.
        let is_leaving = |live: &LaunchedTask| {
            live.task.stop.is_some()
                || live.launch.owner.is_some_and(|owner| owner.service == self.service.key)
        };
        let (leaving, mut movable): (Vec<_>, Vec<_>) = tasks
            .filter(|live| is_leaving(live) || self.may_move(live))
            .map(|live| (is_leaving(live), live.task.id, Arc::clone(&live.launch)))
            .partition(|(is_leaving, ..)| *is_leaving);
        let fleet = self.fleet();
        leaving
            .iter()
            .chain(&movable)
            .for_each(|(_, _, launch)| fleet.release(instance, &launch.demand, &launch.group));
        // The smallest are put back first, so that few have to move.
        movable.sort_by_key(|(_, id, launch)| (launch.demand.memory, launch.demand.cpu, Reverse(*id)));
        let could_fit = fleet.fits_on(instance, daemon);
        let mut to_stop = Vec::new();
        for (_, id, launch) in movable {
            fleet.reserve(instance, &launch.demand, &launch.group);
            if could_fit && !fleet.fits_on(instance, daemon) {
                fleet.release(instance, &launch.demand, &launch.group);
                to_stop.push((id, launch));
            }
        }
        let uncounted =
            leaving.iter().map(|(_, _, launch)| launch).chain(to_stop.iter().map(|(_, launch)| launch));
        uncounted.for_each(|launch| fleet.reserve(instance, &launch.demand, &launch.group));
        to_stop
    }

    /// Returns whether each task's replacement would find a node. The room that they would take is reserved and added
    /// to `reserved`, so that it is not counted on twice.
    fn reserve_replacements(
        &mut self,
        from: InstanceId,
        to_stop: &[(TaskId, Arc<Launch>)],
        reserved: &mut Vec<(InstanceId, Request)>,
    ) -> bool {
        to_stop.iter().all(|(_, launch)| {
            let service = launch.owner.and_then(|owner| self.control.services.get(&owner.service));
            let Some((service, target)) =
                service.and_then(|state| Some((&state.record, state.record.target()?.clone())))
            else {
                return false;
            };
            let Ok(request) = request(service, &target) else { return false };
            self.pools(&target, &request).into_iter().any(|pool| {
                let mut rng = self.control.rng.fork();
                let placed = self.fleet().place_without(&pool.request, 1, &[from].into(), &mut rng).pop();
                reserved.extend(placed.map(|instance| (instance, pool.request.clone())));
                placed.is_some() || self.would_grow(&pool)
            })
        })
    }
}
