//! Tasks between their creation and their end.
//!
//! The server writes the desired status and the agent the observed one; both only move forward. A
//! task holds its resources until it has ended, and then leaves memory for the store.

use std::ops::Bound;
use std::sync::Arc;
use std::time::Duration;

use stowline_model::id::{InstanceId, TaskId};
use stowline_model::link::StateKey;
use stowline_model::observation::{
    ContainerObservation, ContainerStatus, Health, Stop, StopCode, TaskObservation, TaskReport, TaskStatus,
};
use stowline_model::options::Drain;
use stowline_model::record::{Launch, LaunchedTask, Task, TaskFilter};
use stowline_model::resources::{HostPort, PortRange, Protocol};
use stowline_model::service::Scheduling;
use stowline_model::time::Timestamp;

use crate::task_index::selects;
use crate::timers::Timer;
use crate::{Control, Error};

impl Control {
    /// Returns a task that has not ended.
    pub fn task(&self, id: TaskId) -> Option<&LaunchedTask> {
        self.tasks.get(&id).map(Box::as_ref)
    }

    /// Returns the tasks that are still meant to run, oldest first.
    pub fn wanted_tasks(&self, filter: &TaskFilter, after: Option<TaskId>, limit: usize) -> Vec<TaskId> {
        let Some(cluster) = self.clusters.get(&filter.cluster) else { return Vec::new() };
        let candidates: Box<dyn Iterator<Item = &LaunchedTask>> = match filter.instance {
            None => Box::new(cluster.task_index.find(filter, after).flat_map(|(launch, first)| {
                let from =
                    after.filter(|&after| after >= first).map_or(Bound::Included(first), Bound::Excluded);
                let tasks = self.tasks.range((from, Bound::Unbounded)).map(|(_, live)| live.as_ref());
                tasks.take_while(move |live| live.launch.key == launch)
            })),
            Some(id) => {
                let range = (after.map_or(Bound::Unbounded, Bound::Excluded), Bound::Unbounded);
                let ids = self.instances.get(&id).into_iter().flat_map(move |node| node.tasks.range(range));
                Box::new(ids.filter_map(|&id| self.task(id)).filter(|live| selects(filter, &live.launch)))
            }
        };
        candidates.filter(|live| live.task.stop.is_none()).take(limit).map(|live| live.task.id).collect()
    }

    /// Asks for a task to stop. The first cause wins, so asking again changes nothing.
    pub fn stop_task(
        &mut self,
        cluster: &str,
        id: TaskId,
        stop: Stop,
        now: Timestamp,
    ) -> Result<LaunchedTask, Error> {
        self.cluster(cluster)?;
        let live = self.task(id).filter(|live| live.launch.cluster == cluster).ok_or(Error::TaskNotFound)?;
        let launch = live.launch.clone();
        self.request_stop(id, stop, now);
        // One that was waiting for a node has ended already.
        let task = self.task(id).map(|live| &live.task).or(self.pending.ended.last());
        Ok(LaunchedTask { task: task.ok_or(Error::TaskNotFound)?.clone(), launch })
    }

    /// A task that proxies may be sending requests to is signalled only once they have had time to notice.
    pub(crate) fn request_stop(&mut self, id: TaskId, stop: Stop, now: Timestamp) {
        let Some(live) = self.task(id).filter(|live| live.task.stop.is_none()) else { return };
        if live.task.wait.is_some() {
            let containers = live.launch.spec.containers.len();
            return self.change_task(id, |task| {
                want_stopped(task, stop, now);
                end(task, containers, None, now);
            });
        }
        let delay = match live.launch.options.drain {
            Drain::None => Duration::ZERO,
            Drain::ServerDelay => self.limits.deactivation_delay,
            Drain::Seconds(seconds) => Duration::from_secs(seconds.into()),
        };
        let serving = live.task.observation.status == TaskStatus::Running;
        let signal_at = (serving && !delay.is_zero()).then(|| now + delay);
        match signal_at {
            Some(at) => self.timers.set(Timer::Signal(id), at),
            None => self.notify_agent(live.task.instance, id),
        }
        self.change_task(id, |task| {
            want_stopped(task, stop, now);
            task.signal_at = signal_at;
        });
    }

    pub(crate) fn signal(&mut self, id: TaskId) {
        if let Some(live) = self.task(id).filter(|live| live.task.signal_at.is_some()) {
            self.notify_agent(live.task.instance, id);
            self.change_task(id, |task| task.signal_at = None);
        }
    }

    /// Returns whether the task runs and has passed its checks or, if it has none, has run for the settle time.
    pub(crate) fn is_healthy(&self, LaunchedTask { task, launch }: &LaunchedTask, now: Timestamp) -> bool {
        task.observation.status == TaskStatus::Running
            && if launch.spec.is_health_checked() {
                task.observation.health == Health::Healthy
            } else {
                task.running_at.is_some_and(|at| at + self.limits.settle_time <= now)
            }
    }

    /// Returns when the task first counted as healthy, if it has.
    pub(crate) fn healthy_since(
        &self,
        LaunchedTask { task, launch }: &LaunchedTask,
        now: Timestamp,
    ) -> Option<Timestamp> {
        if launch.spec.is_health_checked() {
            task.healthy_at
        } else {
            task.running_at.map(|at| at + self.limits.settle_time).filter(|at| *at <= now)
        }
    }

    pub(crate) fn is_daemon(&self, launch: &Launch) -> bool {
        let service = launch.owner.and_then(|owner| self.services.get(&owner.service));
        service.is_some_and(|service| service.record.scheduling == Scheduling::Daemon)
    }

    /// Enters a task in its instance's accounts, or takes it out.
    fn set_hosted(&mut self, task: &Task, launch: &Launch, hosted: bool) {
        let work = usize::from(!self.is_daemon(launch));
        if !task.tags.as_ref().unwrap_or(&launch.tags).is_empty() {
            self.state_changed(task.instance, StateKey::TaskTags(task.id));
        }
        let Some(instance) = self.instances.get_mut(&task.instance) else { return };
        let service = launch.owner.and_then(|owner| self.services.get_mut(&owner.service));
        if let Some(service) = service.filter(|_| !instance.is_supervised()) {
            service.unsupervised = service.unsupervised.saturating_add_signed(if hosted { 1 } else { -1 });
        }
        let was_idle = instance.workload == 0;
        if hosted {
            if task.awaits_daemons {
                self.timers.advance(Timer::DaemonsReady(task.instance), Timestamp(0));
            }
            instance.tasks.insert(task.id);
            instance.workload += work;
        } else {
            instance.tasks.remove(&task.id);
            instance.link.iter_mut().for_each(|link| link.samples.forget_task(task.id));
            instance.workload -= work;
        }
        if was_idle != (instance.workload == 0) {
            self.workload_changed(task.instance);
        } else if task.protected_until.is_some() {
            self.mark_node_group_dirty(task.instance);
        }
    }

    /// Gives a waiting task the instance on which its resources have been reserved.
    pub(crate) fn assign(&mut self, id: TaskId, instance: InstanceId, now: Timestamp) {
        let zone = self.instances.get(&instance).and_then(|state| state.zone.clone());
        let awaits_daemons =
            self.task(id).is_some_and(|live| self.must_await_daemons(instance, &live.launch, now));
        self.change_task(id, |task| {
            (task.instance, task.zone, task.wait, task.awaits_daemons) =
                (instance, zone, None, awaits_daemons);
        });
        let Some(LaunchedTask { task, launch }) = self.task(id).cloned() else { return };
        self.set_hosted(&task, &launch, true);
        self.wake_waiting(&launch.cluster);
        self.notify_agent(instance, id);
    }

    /// The caller has already reserved the task's resources, unless it waits.
    pub(crate) fn add_task(&mut self, live: LaunchedTask) {
        let LaunchedTask { task, launch } = &live;
        self.set_hosted(task, launch, true);
        self.enqueue(&live);
        if let Some(cluster) = self.clusters.get_mut(&launch.cluster) {
            cluster.recount(TaskStatus::Stopped, task.observation.status);
            cluster.task_index.add(&live);
            cluster.fleet.replace_picked_ports(task.instance, &[], &picked_ports(&live));
            cluster.advertised.extend(launch.spec.is_advertised().then_some(task.id));
        }
        if let Some(service) = launch.owner.and_then(|owner| self.services.get_mut(&owner.service)) {
            service.tasks.insert(task.id);
            service.recount(TaskStatus::Stopped, task.observation.status);
        }
        if let Some(at) = task.signal_at {
            self.timers.set(Timer::Signal(task.id), at);
        }
        // A service may be waiting to sit beside this task's group.
        self.wake_waiting(&launch.cluster);
        launch.owner.inspect(|owner| self.mark_dirty(owner.service));
        if let Ok(revision) = self.revision_mut(&launch.spec.family, launch.spec.revision) {
            revision.live_tasks += 1;
        }
        self.tasks.insert(task.id, Box::new(live));
    }

    /// Changes a task. Every change goes through here, so that the store, the counts and the fleet always follow.
    pub(crate) fn change_task(&mut self, id: TaskId, change: impl FnOnce(&mut Task)) {
        let Some(live) = self.tasks.get_mut(&id) else { return };
        let (before, had_picked) = (live.task.observation.status, picked_ports(live));
        change(&mut live.task);
        live.task.version += 1;
        let after = live.task.observation.status;
        if let Some(cluster) = self.clusters.get_mut(&live.launch.cluster) {
            cluster.recount(before, after);
            let picked = picked_ports(live);
            if picked != had_picked {
                cluster.fleet.replace_picked_ports(live.task.instance, &had_picked, &picked);
            }
        }
        if let Some(service) = live.launch.owner.and_then(|owner| self.services.get_mut(&owner.service)) {
            service.recount(before, after);
        }
        let (owner, instance) = (live.launch.owner, live.task.instance);
        owner.inspect(|owner| self.mark_dirty(owner.service));
        self.timers.make_due(Timer::DaemonsReady(instance));
        if after == TaskStatus::Stopped {
            self.remove_task(id);
        } else {
            self.pending.tasks.insert(id);
        }
    }

    fn remove_task(&mut self, id: TaskId) {
        let Some(live) = self.tasks.remove(&id) else { return };
        let LaunchedTask { task, launch } = *live;
        self.set_hosted(&task, &launch, false);
        self.displaced.remove(&id);
        if task.placed_on().is_none() {
            self.dequeue(&launch.cluster, id);
        }
        if let Some(cluster) = self.clusters.get_mut(&launch.cluster) {
            cluster.fleet.release(task.instance, &launch.demand, &launch.group);
            cluster.task_index.remove(id);
            cluster.advertised.remove(&id);
        }
        if let Some(service) = launch.owner.and_then(|owner| self.services.get_mut(&owner.service)) {
            service.tasks.remove(&id);
        }
        self.keep_room_with_data(task.instance, &launch);
        self.wake_waiting(&launch.cluster);
        // Its daemons may have been waiting for this task.
        if self.instances.get(&task.instance).is_some_and(|instance| instance.record.draining) {
            self.instance_changed(task.instance);
        }
        if let Ok(revision) = self.revision_mut(&launch.spec.family, launch.spec.revision) {
            revision.live_tasks -= 1;
        }
        self.notify_agent(task.instance, id);
        self.pending.ended.push(task);
    }

    pub(crate) fn observe(&mut self, reporter: InstanceId, report: TaskReport, now: Timestamp) {
        let TaskReport { task: id, sequence, mut observation } = report;
        let Some(live) = self.task(id).filter(|live| live.task.instance == reporter) else {
            // The agent has missed that this task is none of its business, so it is told again.
            return self.notify_agent(reporter, id);
        };
        let ended = observation.status == TaskStatus::Stopped;
        if !ended && (sequence <= live.task.reported || observation.status < live.task.observation.status) {
            return;
        }
        let containers = live.launch.spec.containers.len();
        observation.containers.truncate(containers);
        let cause = observation.stop.take().or_else(|| {
            (observation.status >= TaskStatus::Stopping).then(|| Stop {
                code: StopCode::TaskFailedToStart,
                reason: "The agent gave no reason".to_owned(),
            })
        });
        let (launch, has_run) = (Arc::clone(&live.launch), live.task.running_at.is_some());
        let is_unasked = live.task.stop.is_none();
        self.learn_builds(&launch, &observation.containers);
        if has_started(&observation) {
            self.note_data(id);
        }
        match cause.as_ref().filter(|_| is_unasked) {
            Some(Stop { code: StopCode::TaskFailedToStart, reason }) if !has_run => {
                self.start_failed(id, observation.fault, reason, now);
            }
            Some(Stop { code: StopCode::TaskFailedToStart | StopCode::EssentialContainerExited, .. }) => {
                self.record_failure(id, now);
            }
            // It was told to stop in commits that the store has lost, or its node no longer knows it.
            Some(_) => {}
            None if !has_run && observation.status == TaskStatus::Running => {
                self.start_succeeded(reporter, &launch, now);
            }
            None => {}
        }
        self.change_task(id, |task| {
            match observation.status {
                TaskStatus::Pending => {}
                TaskStatus::Running => {
                    task.running_at.get_or_insert(now);
                    if observation.health == Health::Healthy {
                        task.healthy_at.get_or_insert(now);
                    }
                }
                TaskStatus::Stopping | TaskStatus::Stopped => task.signal_at = None,
            }
            task.reported = sequence;
            task.observation = observation;
            if let Some(cause) = cause {
                want_stopped(task, cause, now);
            }
            if ended {
                end(task, containers, None, now);
            }
        });
    }

    /// Records the end of tasks on a node that will not report it.
    pub(crate) fn abandon_tasks(
        &mut self,
        instance: InstanceId,
        reason: &str,
        now: Timestamp,
        which: impl Fn(&Self, &LaunchedTask) -> bool,
    ) {
        let ids = self.instances.get(&instance).map(|state| state.tasks.clone()).unwrap_or_default();
        for id in ids {
            let Some(live) = self.task(id).filter(|live| which(self, live)) else { continue };
            let containers = live.launch.spec.containers.len();
            self.change_task(id, |task| {
                want_stopped(
                    task,
                    Stop { code: StopCode::TerminationNotice, reason: reason.to_owned() },
                    now,
                );
                task.observation.health = Health::Unknown;
                end(task, containers, Some(reason), now);
            });
            self.note_leftover(instance);
        }
    }
}

/// Returns the host ports that the node has chosen for a task that has not ended.
fn picked_ports(LaunchedTask { task, launch }: &LaunchedTask) -> Vec<(Protocol, PortRange)> {
    let containers =
        task.observation.containers.iter().filter(|_| task.observation.status != TaskStatus::Stopped);
    let bound =
        containers.flat_map(|container| &container.bindings).map(|binding| (binding.protocol, binding.host));
    bound
        .filter(|&(protocol, ports)| {
            !launch.demand.ports.contains(&HostPort { protocol, number: ports.first })
        })
        .collect()
}

/// Returns whether any of the task's containers has ever run.
pub(crate) fn has_started(observation: &TaskObservation) -> bool {
    observation.status == TaskStatus::Running
        || observation.containers.iter().any(|container| container.timeline.started_at.is_some())
}

fn want_stopped(task: &mut Task, stop: Stop, now: Timestamp) {
    if task.stop.is_none() {
        task.stop = Some(stop);
        task.stop_requested_at = Some(now);
    }
}

/// Marks a task as ended. `reason` goes to each container whose own end was not seen.
fn end(task: &mut Task, containers: usize, reason: Option<&str>, now: Timestamp) {
    task.ended_at = Some(now);
    task.wait = None;
    task.signal_at = None;
    let observation = &mut task.observation;
    observation.status = TaskStatus::Stopped;
    observation.stopped_at.get_or_insert(now);
    observation.containers.resize_with(containers, ContainerObservation::default);
    for container in observation.containers.iter_mut().filter(|c| c.status != ContainerStatus::Stopped) {
        container.status = ContainerStatus::Stopped;
        container.health = Health::Unknown;
        container.reason = reason.map(str::to_owned);
    }
}
