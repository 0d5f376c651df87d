//! A stateful service's next step: one writer, on the node that has its data.
//!
//! A replacement is placed beside the task that it replaces, and its agent pulls its images and then holds it. The
//! old task is stopped when that is done, and the agent starts the new one once the old has really stopped. For
//! that time the node's accounts hold both. A task on a silent node is never given up, since it may still write.

use std::sync::Arc;

use stowline_model::attribute::capability::HANDOVER;
use stowline_model::id::InstanceId;
use stowline_model::resources::Demand;
use stowline_model::service::Deployment;
use stowline_model::spec::TaskSpec;
use stowline_model::stateful::{Home, Storage};
use stowline_placement::{Failure, Placement, Request};

use super::pass::{Fitness, Member, Pass};
use crate::launch::Seat;
use crate::tasks::has_started;

impl Pass<'_> {
    /// `held` is the room that its last tasks have left on its nodes.
    pub(super) fn keep_stateful(&mut self, held: &[(InstanceId, Demand)]) {
        self.service.moving = None;
        for member in &mut self.members {
            member.displaced = false;
            // One that has yet to start could otherwise become a second writer.
            member.protected &= member.fitness != Fitness::Pending;
        }
        self.stay_with_data();
        self.stop_surplus();
        self.remember_homes();
        self.stop_waiting_for_other_nodes();
        // The task may have only now been found to have a home.
        self.stay_with_data();
        self.report_drain();
        if let Some(target) = self.service.target().cloned()
            && let Some(request) = self.request(&target)
        {
            for index in self.select(|member| !member.stopping) {
                self.renew(index, &target, &request);
            }
            self.fill_vacancies(&target, &request);
            for (instance, demand) in held {
                let is_vacant =
                    self.service.data.is_on(*instance) && self.count(|it| it.instance == *instance) == 0;
                if is_vacant
                    && self.count(|it| !it.stopping) < self.desired()
                    && self.fleet().suited(&request).contains(instance)
                {
                    self.hold(*instance, demand.clone());
                }
            }
        } else {
            self.select(|it| self.waits_for_standing_task(it)).into_iter().for_each(|index| self.stop(index));
        }
        let is_lost = |it: &&Member| {
            it.instance != InstanceId::UNPLACED
                && !it.connected
                && !self.control.is_expected_back(it.instance)
        };
        if let Some(&Member { id, instance, .. }) = self.members.iter().find(is_lost) {
            self.wait_for_node(&format!(
                "(task {id}) may still be running on (container-instance {instance})"
            ));
        }
        match self.data_obstacle.take() {
            Some(cause) => {
                self.wants_room = true;
                self.complain("data", &format!("is stateful, and starts no other task, because {cause}"));
            }
            None => _ = self.service.complaints.remove("data"),
        }
    }

    fn wait_for_node(&mut self, cause: &str) {
        let name = &self.service.name;
        self.data_obstacle = Some(format!(
            "{cause}, which is away. `stowline services release {name}` lets it move, without data that is on that \
             node."
        ));
    }

    /// Whether its agent holds it back for another of the service's tasks.
    fn is_successor(&self, member: &Member) -> bool {
        self.members.iter().any(|other| member.launch.spec.replaces.contains(&other.id))
    }

    /// Whether its agent holds it back for a task that has not been told to stop.
    pub(super) fn waits_for_standing_task(&self, member: &Member) -> bool {
        member
            .launch
            .spec
            .replaces
            .iter()
            .filter_map(|&id| self.control.task(id))
            .any(|live| live.task.stop.is_none())
    }

    /// Whether a drain would move it, because it has no data on its node or has been released.
    fn may_leave_its_node(&self, member: &Member) -> bool {
        self.service.storage_of(&member.launch.spec) != Some(Storage::Node)
            || self.service.data.released.contains(&member.id)
    }

    /// Leaves at most one task and one successor on each of at most the desired number of nodes.
    fn stop_surplus(&mut self) {
        let mut standing = self.select(|member| !member.stopping);
        standing.sort_by_key(|&index| {
            let it = &self.members[index];
            (
                self.is_successor(it),
                !self.service.data.is_on(it.instance),
                !it.is_healthy(),
                !it.connected,
                it.draining && self.may_leave_its_node(it),
                !self.is_up_to_date(it),
                // Of two that run, the older is the likelier to have the data, even on a draining node.
                !it.is_healthy() && !self.is_current(it),
                it.id,
            )
        });
        let (mut nodes, mut kept) = (Vec::new(), Vec::new());
        for index in standing {
            let member = &self.members[index];
            let place = (member.instance, self.is_successor(member));
            let is_new_node = member.is_waiting() || !nodes.contains(&member.instance);
            let is_needless = (place.1 || member.is_waiting()) && !self.is_current(member);
            let has_room = if is_new_node { nodes.len() < self.desired() } else { !kept.contains(&place) };
            if has_room && !is_needless {
                nodes.extend(is_new_node.then_some(member.instance));
                kept.push(place);
            } else if !member.protected {
                self.stop(index);
            }
        }
    }

    fn remember_homes(&mut self) {
        // One that is stopping counts only if nothing else does, as after a scale to zero.
        for stopping in [false, true] {
            for member in self.members.iter().filter(|member| member.stopping == stopping) {
                let live = self.control.task(member.id).filter(|live| has_started(&live.task.observation));
                let home = live.and_then(|live| self.control.new_home(&self.service, live));
                self.service.data.homes.extend(home);
            }
        }
    }

    /// A task that waits would get a new node, which is right only while the service has too few.
    fn stop_waiting_for_other_nodes(&mut self) {
        let wanted = self.desired().saturating_sub(self.service.data.homes.len());
        self.select(Member::is_waiting).into_iter().skip(wanted).for_each(|index| self.stop(index));
    }

    /// A drain does not apply to a task whose data is on that node.
    fn stay_with_data(&mut self) {
        for member in self.members.iter_mut().filter(|it| self.service.data.is_on(it.instance)) {
            member.draining = false;
        }
    }

    fn report_drain(&mut self) {
        let is_draining =
            |id: &InstanceId| self.control.instances.get(id).is_some_and(|it| it.record.draining);
        let mut occupied = self.members.iter().map(|member| member.instance);
        let Some(instance) = occupied.find(|id| self.service.data.is_on(*id) && is_draining(id)) else {
            self.service.complaints.remove("drain");
            return;
        };
        let name = &self.service.name;
        let text = format!(
            "is stateful, and stays on draining (container-instance {instance}), which has its data. `stowline \
             services release {name}` lets it move, without that data."
        );
        self.complain("drain", &text);
    }

    /// Takes the next step in replacing a task, if it needs that.
    fn renew(&mut self, index: usize, target: &Deployment, request: &Request) {
        let member = self.members[index].clone();
        if member.stopping || self.is_successor(&member) {
            return;
        }
        let successor = self.select(|it| !it.stopping && it.launch.spec.replaces.contains(&member.id)).pop();
        if self.is_current(&member) || member.protected {
            successor.inspect(|&successor| self.stop(successor));
            if !self.is_current(&member) {
                self.complain_of_stall(1);
            }
            return;
        }
        // Its order may still be held back, and an agent cannot wait for a task that it has not heard of.
        if member.connected && self.control.task(member.id).is_some_and(|live| live.task.reported == 0) {
            return self.stop(index);
        }
        if let Some(successor) = successor {
            let live = self.control.task(self.members[successor].id);
            if member.connected && live.is_some_and(|live| live.task.observation.images_ready) {
                self.stop_writer(index);
            }
            return;
        }
        let others_change =
            self.count(|it| it.instance != member.instance && it.connected && !it.is_healthy()) > 0;
        if !member.connected || self.backs_off(target) || (member.is_healthy() && others_change) {
            return;
        }
        if self.awaits_stranded(member.instance) {
            return;
        }

        let neighbours = self.select(|it| it.instance == member.instance);
        neighbours.iter().for_each(|&it| self.set_counted(it, false));
        let beside = (!member.draining).then(|| self.seat_on(member.instance, target, request));
        let is_bound = self.service.data.is_on(member.instance);
        let elsewhere =
            (!is_bound && !matches!(beside, Some(Ok(_)))).then(|| self.room_elsewhere(target, request));
        neighbours.iter().for_each(|&it| self.set_counted(it, true));
        match (beside, elsewhere) {
            (Some(Ok(seat)), _) if self.hands_over(member.instance) => {
                self.start(target, request, vec![seat])
            }
            (Some(Ok(_)), _) => {
                self.fleet().release(member.instance, request.demand(), request.group());
                self.stop_writer(index);
            }
            (_, Some(Ok(()))) => self.stop_writer(index),
            (_, Some(Err(nearest))) | (Some(Err(nearest)), None) => {
                self.wants_room = true;
                self.complain_of_room(nearest.as_ref());
            }
            (None, None) => {}
        }
    }

    fn hands_over(&self, instance: InstanceId) -> bool {
        self.control.instances[&instance].record.facts.attributes.contains_key(HANDOVER)
    }

    fn stop_writer(&mut self, index: usize) {
        let id = self.members[index].id;
        self.event(&format!(
            "is stateful, so it stops (task {id}) before the next one starts. Its data never has two writers."
        ));
        self.stop(index);
        // Proxies have no other task to turn to, so time for them to notice would only lengthen the gap.
        self.control.signal(id);
    }

    /// Reserves room on that instance, draining or not.
    fn seat_on(
        &mut self,
        instance: InstanceId,
        target: &Deployment,
        request: &Request,
    ) -> Result<Seat, Option<Failure>> {
        let mut refusal = None;
        for pool in self.pools(target, request) {
            match self.fleet().place_on(instance, &pool.request.only_on(instance)) {
                Ok(()) => {
                    let placement = Placement { instances: vec![instance], failures: Vec::new() };
                    return self
                        .control
                        .seat(&self.service.cluster, &pool, placement, 1, self.now)
                        .0
                        .pop()
                        .ok_or(None);
                }
                Err(failure) => _ = refusal.get_or_insert(failure),
            }
        }
        Err(refusal)
    }

    fn room_elsewhere(&mut self, target: &Deployment, request: &Request) -> Result<(), Option<Failure>> {
        let mut nearest = None;
        for pool in self.pools(target, request) {
            let Placement { instances, failures } = self.suppose(&pool.request, 1);
            if !instances.is_empty() || self.would_grow(&pool) {
                return Ok(());
            }
            nearest = nearest.or(failures.into_iter().next());
        }
        Err(nearest)
    }

    /// Whether a task of this service that the store does not know runs, or has yet to be ruled out on `instance`.
    /// With no instance, the next task could go to any node.
    fn awaits_stranded(&mut self, instance: InstanceId) -> bool {
        let cluster = &self.control.clusters[&self.service.cluster];
        let owes = |id: &InstanceId| self.control.instances.get(id).is_some_and(|it| it.owes_stranded_list());
        if owes(&instance) || (instance == InstanceId::UNPLACED && cluster.with_stranded.iter().any(owes)) {
            self.wants_room = true;
            return true;
        }
        let own =
            self.control.stranded_in(cluster).find(|(_, it)| it.service.as_ref() == Some(&self.service.name));
        let Some((node, task)) = own.map(|(node, it)| (node.record.id, it.task)) else { return false };
        self.data_obstacle = Some(format!(
            "its stranded (task {task}) runs on (container-instance {node}). `stowline tasks stranded` can stop it."
        ));
        true
    }

    /// A node is not vacant until its last task has ended.
    fn fill_vacancies(&mut self, target: &Deployment, request: &Request) {
        let mut occupied: Vec<_> = self.members.iter().map(|member| member.instance).collect();
        occupied.sort_unstable();
        occupied.dedup_by(|a, b| a == b && *a != InstanceId::UNPLACED);
        let missing = self.desired().saturating_sub(occupied.len());
        self.wants_room |= self.members.iter().any(Member::is_waiting);
        if missing == 0 || self.backs_off(target) {
            return;
        }
        let homes = self.service.data.homes.iter().filter(|home| !occupied.contains(&home.instance));
        let homes: Vec<_> = homes.take(missing).cloned().collect();
        for Home { instance, host_name } in &homes {
            if !self.control.instances.get(instance).is_some_and(|node| node.is_supervised()) {
                self.wants_room = true;
                if !self.control.is_expected_back(*instance) {
                    self.wait_for_node(&format!("its data is on {host_name}"));
                }
            } else if !self.awaits_stranded(*instance) && self.admit(1) == 1 {
                match self.seat_on(*instance, target, request) {
                    Ok(seat) => self.start(target, request, vec![seat]),
                    Err(refusal) => {
                        self.wants_room = true;
                        self.complain_of_room(refusal.as_ref());
                    }
                }
            }
        }
        if missing > homes.len() && !self.awaits_stranded(InstanceId::UNPLACED) {
            let pools = self.pools(target, request);
            let attempt = self.launch(target, &pools, missing - homes.len());
            if attempt.started < attempt.tried {
                self.complain_of_room(attempt.failures.first());
            }
        }
    }

    /// The specification, with the tasks named that must have stopped before one in these seats starts.
    pub(super) fn replacing_writers(&self, spec: &Arc<TaskSpec>, seats: &[Seat]) -> Arc<TaskSpec> {
        let mut spec = Arc::clone(spec);
        if self.service.storage().is_some() {
            let beside = self
                .members
                .iter()
                .filter(|it| !it.is_waiting() && seats.iter().any(|seat| seat.instance == it.instance));
            // A task that was given up may still run on a node that has come back.
            let released = self.service.data.released.iter().filter(|&&id| self.control.task(id).is_none());
            let writers: Vec<_> = beside.map(|member| member.id).chain(released.copied()).collect();
            if !writers.is_empty() {
                Arc::make_mut(&mut spec).replaces = writers;
            }
        }
        spec
    }
}
