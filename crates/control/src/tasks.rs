//! Tasks between placement and their end.
//!
//! The server writes the desired status and the agent the observed one; both only move forward. A
//! task holds its resources until it has ended, and then leaves memory for the store.

use std::ops::Bound;

use stowline_model::id::{InstanceId, TaskId};
use stowline_model::observation::{
    ContainerObservation, ContainerStatus, Health, Stop, StopCode, TaskReport, TaskStatus,
};
use stowline_model::record::{Launch, LaunchedTask, Task, TaskFilter};
use stowline_model::time::Timestamp;

use crate::timers::Timer;
use crate::{Control, Error};

impl Control {
    /// A task that has not ended.
    pub fn task(&self, id: TaskId) -> Option<&LaunchedTask> {
        self.tasks.get(&id).map(Box::as_ref)
    }

    /// The tasks that are still meant to run, oldest first.
    pub fn wanted_tasks(&self, filter: &TaskFilter, after: Option<TaskId>, limit: usize) -> Vec<TaskId> {
        let selects = |LaunchedTask { task, launch }: &&LaunchedTask| {
            task.stop.is_none()
                && launch.cluster == filter.cluster
                && filter.family.as_ref().is_none_or(|family| *family == launch.spec.family)
                && filter.group.as_ref().is_none_or(|group| *group == launch.group)
                && filter.started_by.as_ref().is_none_or(|by| Some(by) == launch.started_by.as_ref())
                && filter.launch_type.as_ref().is_none_or(|kind| *kind == launch.launch_type)
        };
        let range = (after.map_or(Bound::Unbounded, Bound::Excluded), Bound::Unbounded);
        let candidates: Box<dyn Iterator<Item = &LaunchedTask>> = match filter.instance {
            None => Box::new(self.tasks.range(range).map(|(_, live)| live.as_ref())),
            Some(id) => {
                let ids =
                    self.instances.get(&id).into_iter().flat_map(|instance| instance.tasks.range(range));
                Box::new(ids.filter_map(|&id| self.task(id)))
            }
        };
        candidates.filter(selects).take(limit).map(|live| live.task.id).collect()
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
        self.request_stop(live.task.id, stop, now);
        self.task(id).cloned().ok_or(Error::TaskNotFound)
    }

    /// A task that proxies may be sending requests to is signalled only once they have had time to notice.
    pub(crate) fn request_stop(&mut self, id: TaskId, stop: Stop, now: Timestamp) {
        let Some(live) = self.task(id).filter(|live| live.task.stop.is_none()) else { return };
        let delay = self.limits.deactivation_delay;
        let serving = live.task.observation.status == TaskStatus::Running && live.launch.spec.is_advertised();
        let signal_at = (serving && !delay.is_zero()).then(|| now + delay);
        match signal_at {
            Some(at) => self.timers.set(Timer::Signal(id), at),
            None => self.tell(live.task.instance, id),
        }
        self.change_task(id, |task| {
            want_stopped(task, stop, now);
            task.signal_at = signal_at;
        });
    }

    pub(crate) fn signal(&mut self, id: TaskId) {
        if let Some(live) = self.task(id).filter(|live| live.task.signal_at.is_some()) {
            self.tell(live.task.instance, id);
            self.change_task(id, |task| task.signal_at = None);
        }
    }

    /// Whether it runs and has passed its checks or, if it has none, has run for the settle time.
    pub(crate) fn is_healthy(&self, LaunchedTask { task, launch }: &LaunchedTask, now: Timestamp) -> bool {
        task.observation.status == TaskStatus::Running
            && if launch.spec.is_health_checked() {
                task.observation.health == Health::Healthy
            } else {
                task.running_at.is_some_and(|at| at + self.limits.settle_time <= now)
            }
    }

    /// The caller has already reserved the task's resources.
    pub(crate) fn add_task(&mut self, live: LaunchedTask) {
        let LaunchedTask { task, launch } = &live;
        if let Some(instance) = self.instances.get_mut(&task.instance) {
            instance.tasks.insert(task.id);
        }
        if let Some(cluster) = self.clusters.get_mut(&launch.cluster) {
            cluster.recount(TaskStatus::Stopped, task.observation.status);
            cluster.advertised.extend(launch.spec.is_advertised().then_some(task.id));
        }
        if let Some(service) = launch.owner.and_then(|owner| self.services.get_mut(&owner.service)) {
            service.tasks.insert(task.id);
        }
        if let Some(at) = task.signal_at {
            self.timers.set(Timer::Signal(task.id), at);
        }
        // A service may be waiting to sit beside this task's group.
        self.wake_waiting(&launch.cluster);
        launch.owner.inspect(|owner| self.stir(owner.service));
        if let Ok(revision) = self.revision_mut(&launch.spec.family, launch.spec.revision) {
            revision.live_tasks += 1;
        }
        self.tasks.insert(task.id, Box::new(live));
    }

    /// The one way to change a task, so that the store, the counts and the fleet always follow.
    pub(crate) fn change_task(&mut self, id: TaskId, change: impl FnOnce(&mut Task)) {
        let Some(live) = self.tasks.get_mut(&id) else { return };
        let before = live.task.observation.status;
        change(&mut live.task);
        live.task.version += 1;
        let after = live.task.observation.status;
        if let Some(cluster) = self.clusters.get_mut(&live.launch.cluster) {
            cluster.recount(before, after);
        }
        live.launch.owner.inspect(|owner| self.stir(owner.service));
        if after == TaskStatus::Stopped {
            self.remove_task(id);
        } else {
            self.pending.tasks.insert(id);
        }
    }

    fn remove_task(&mut self, id: TaskId) {
        let Some(live) = self.tasks.remove(&id) else { return };
        let LaunchedTask { task, launch } = *live;
        if let Some(instance) = self.instances.get_mut(&task.instance) {
            instance.tasks.remove(&id);
        }
        if let Some(cluster) = self.clusters.get_mut(&launch.cluster) {
            cluster.fleet.release(task.instance, &launch.demand, &launch.group);
            cluster.advertised.remove(&id);
        }
        if let Some(service) = launch.owner.and_then(|owner| self.services.get_mut(&owner.service)) {
            service.tasks.remove(&id);
        }
        self.wake_waiting(&launch.cluster);
        // Its daemons may have been waiting for this task.
        if self.instances.get(&task.instance).is_some_and(|instance| instance.record.draining) {
            self.instance_changed(task.instance);
        }
        if let Ok(revision) = self.revision_mut(&launch.spec.family, launch.spec.revision) {
            revision.live_tasks -= 1;
        }
        self.tell(task.instance, id);
        self.pending.ended.push(task);
    }

    pub(crate) fn observe(&mut self, reporter: InstanceId, report: TaskReport, now: Timestamp) {
        let TaskReport { task: id, sequence, mut observation } = report;
        let Some(live) = self.task(id).filter(|live| live.task.instance == reporter) else {
            // The agent has missed that this task is none of its business, so it is told again.
            return self.tell(reporter, id);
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
        if cause.is_some() && live.task.stop.is_none() {
            self.blame(id, self.is_healthy(live, now), now);
        }
        self.change_task(id, |task| {
            match observation.status {
                TaskStatus::Pending => {}
                TaskStatus::Running => _ = task.running_at.get_or_insert(now),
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
        which: impl Fn(&Launch) -> bool,
    ) {
        let ids = self.instances.get(&instance).map(|state| state.tasks.clone()).unwrap_or_default();
        for id in ids {
            let Some(live) = self.task(id).filter(|live| which(&live.launch)) else { continue };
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
        }
    }
}

fn want_stopped(task: &mut Task, stop: Stop, now: Timestamp) {
    if task.stop.is_none() {
        task.stop = Some(stop);
        task.stop_requested_at = Some(now);
    }
}

/// `reason` goes to each container whose own end was not seen.
fn end(task: &mut Task, containers: usize, reason: Option<&str>, now: Timestamp) {
    task.ended_at = Some(now);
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
