//! One look at one service: what replicas and daemons have in common.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use stowline_model::id::{InstanceId, TaskId};
use stowline_model::observation::{Health, Stop, StopCode, TaskStatus};
use stowline_model::record::{Launch, LaunchedTask, Tag};
use stowline_model::rules::Rules;
use stowline_model::service::{
    Deployment, DeploymentId, DeploymentState, Owner, Scheduling, Service, ServiceKey, ServiceStatus,
    TagSource,
};
use stowline_model::time::Timestamp;
use stowline_placement::{Fleet, Request};
use stowline_query::ParseError;

use super::failures::next_launch;
use crate::launch::Seat;
use crate::timers::Timer;
use crate::{AFTERLIFE, ClusterState, Control, LaunchRequest};

/// Bounds the placements that one pass tries out.
pub(super) const MAX_LAUNCHES: usize = 500;
/// Bounds what one pass starts, and what it stops. Each change stirs the service again, so the rest follows.
const MAX_CHANGES: usize = 250;
/// A pass looks at every task, so that of a very large service may change one in this many.
const TASKS_PER_CHANGE: usize = 40;

/// In the order that tasks are given up.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Fitness {
    /// It fails its checks, and its grace period is over.
    Unhealthy,
    Pending,
    /// It runs, and does not count as healthy yet.
    Starting,
    Healthy,
}

/// One of the service's tasks that has not ended.
#[derive(Clone)]
pub(super) struct Member {
    pub(super) id: TaskId,
    pub(super) instance: InstanceId,
    pub(super) launch: Arc<Launch>,
    pub(super) provider: Option<Arc<str>>,
    pub(super) deployment: DeploymentId,
    pub(super) fitness: Fitness,
    pub(super) stopping: bool,
    pub(super) draining: bool,
    /// A daemon needs its room.
    pub(super) displaced: bool,
    /// Its node is supervised, so what is known of it is current.
    pub(super) connected: bool,
    /// Protection does not hold against ill health or a drain.
    pub(super) protected: bool,
}

impl Member {
    pub(super) fn is_waiting(&self) -> bool {
        self.instance == InstanceId::UNPLACED && !self.stopping
    }

    pub(super) fn is_healthy(&self) -> bool {
        self.fitness == Fitness::Healthy && !self.stopping
    }

    pub(super) fn is_starting(&self) -> bool {
        matches!(self.fitness, Fitness::Pending | Fitness::Starting) && !self.stopping
    }
}

/// What a deployment's tasks ask of placement, capacity providers aside.
pub(crate) fn request(service: &Service, deployment: &Deployment) -> Result<Request, ParseError> {
    let (template, own) = (&deployment.template, &service.launch_settings(deployment).rules);
    let rules = Rules {
        member_of: [&template.rules.member_of[..], &own.member_of].concat(),
        // Two tasks on one node would share its volumes.
        distinct_instance: own.distinct_instance
            || (service.settings.desired > 1 && service.storage().is_some()),
        strategies: own.strategies.clone(),
        ..template.rules.clone()
    };
    Request::new(template.spec.demand(), &service.group(), &rules)
}

pub(super) struct Pass<'a> {
    pub(super) control: &'a mut Control,
    /// A copy, which is saved at the end.
    pub(super) service: Service,
    /// Kept up to date with what this pass starts and stops.
    pub(super) members: Vec<Member>,
    pub(super) now: Timestamp,
    /// More room in the cluster would let it do more.
    pub(super) wants_room: bool,
    /// Why a stateful service starts no task.
    pub(super) data_obstacle: Option<String>,
    wake_at: Option<Timestamp>,
    /// Every instance is connected and none drains, so none need be looked up.
    all_in_service: bool,
    started: usize,
    pub(super) stopped: Vec<(TaskId, Fitness)>,
}

impl Pass<'_> {
    /// Returns how many tasks it looked at.
    pub(super) fn run(control: &mut Control, key: ServiceKey, now: Timestamp) -> usize {
        let Some(state) = control.services.get(&key) else { return 0 };
        if matches!(state.record.status, ServiceStatus::Inactive { .. }) {
            return 0;
        }
        let (service, ids) = (state.record.clone(), Vec::from_iter(state.tasks.iter().copied()));
        let all_in_service =
            control.clusters.get(&service.cluster).is_some_and(|it| it.fleet.is_all_in_service());
        let mut pass = Pass {
            control,
            service,
            all_in_service,
            members: Vec::with_capacity(ids.len()),
            now,
            wants_room: false,
            data_obstacle: None,
            wake_at: None,
            started: 0,
            stopped: Vec::new(),
        };
        ids.into_iter().for_each(|id| pass.enrol(id));
        pass.weigh_health();
        let held = pass.release_holds();
        let displaced = pass.displaced_tasks();
        let is_stateful = pass.service.storage().is_some();
        if !is_stateful {
            pass.service.data = Default::default();
        }
        match (pass.service.status, pass.service.scheduling) {
            (ServiceStatus::Active, Scheduling::Replica) if is_stateful => pass.keep_stateful(&held),
            (ServiceStatus::Active, Scheduling::Replica) => pass.keep_replicas(),
            (ServiceStatus::Active, Scheduling::Daemon) => pass.keep_daemons(),
            (ServiceStatus::Draining | ServiceStatus::Inactive { .. }, _) => pass.wind_down(),
        }
        if pass.control.services.get(&key).is_some_and(|state| state.holds.len() < held.len()) {
            pass.control.wake_waiting(&pass.service.cluster);
        }
        pass.review_displaced(displaced);
        pass.conclude()
    }

    fn enrol(&mut self, id: TaskId) {
        let control = &*self.control;
        let Some(live @ LaunchedTask { task, launch }) = control.task(id) else { return };
        let Some(owner) = launch.owner else { return };
        let (connected, draining) = if self.all_in_service {
            (task.placed_on().is_some(), false)
        } else {
            let instance = control.instances.get(&task.instance);
            instance.map_or((false, false), |it| (it.is_supervised(), it.record.draining))
        };
        let grace = Duration::from_secs(self.service.settings.grace_seconds.into());
        let (fitness, changes_at) = match task.running_at {
            None => (Fitness::Pending, None),
            Some(_) if control.is_healthy(live, self.now) => (Fitness::Healthy, None),
            Some(at) if task.observation.health != Health::Unhealthy => {
                (Fitness::Starting, Some(at + control.limits.settle_time))
            }
            Some(at) if self.now < at + grace => (Fitness::Starting, Some(at + grace)),
            Some(_) => (Fitness::Unhealthy, None),
        };
        let protected_until = task.protected_until.filter(|until| *until > self.now);
        self.members.push(Member {
            id,
            instance: task.instance,
            launch: Arc::clone(launch),
            provider: task.capacity_provider.clone(),
            deployment: owner.deployment,
            fitness,
            stopping: task.stop.is_some() || task.observation.status > TaskStatus::Running,
            draining,
            connected,
            protected: protected_until.is_some() && !draining && fitness != Fitness::Unhealthy,
            displaced: control.displaced.contains_key(&id),
        });
        changes_at.into_iter().chain(protected_until).for_each(|at| self.wake_at(at));
    }

    fn wind_down(&mut self) {
        let standing = self.select(|member| !member.stopping);
        standing.into_iter().for_each(|index| self.stop(index));
        // Tasks on lost nodes were left standing for the service's sake, and it is gone.
        let key = self.service.key;
        let is_lost = |it: &&Member| !it.connected && !self.control.is_expected_back(it.instance);
        for instance in BTreeSet::from_iter(self.members.iter().filter(is_lost).map(|it| it.instance)) {
            let owned =
                |_: &Control, live: &LaunchedTask| live.launch.owner.is_some_and(|it| it.service == key);
            self.control.abandon_tasks(instance, "Container instance was lost", self.now, owned);
        }
        if self.members.is_empty() {
            self.service.status = ServiceStatus::Inactive { since: self.now };
            self.service.tags.clear();
            self.control.timers.set(Timer::ForgetService(self.service.key), self.now + AFTERLIFE);
        }
    }

    fn conclude(mut self) -> usize {
        self.report_stops();
        self.choose_resolvers();
        let (members, completed) = (&self.members, self.service.primary.state == DeploymentState::Completed);
        self.service.earlier.retain(|it| {
            (it.proven && !completed) || members.iter().any(|member| member.deployment == it.id)
        });
        if self.service.status == ServiceStatus::Active {
            self.report_progress();
        }

        let key = self.service.key;
        match self.wake_at {
            Some(at) => self.control.timers.set(Timer::Reconcile(key), at),
            None => self.control.timers.cancel(&Timer::Reconcile(key)),
        }
        if self.wants_room {
            self.cluster().waiting.insert(key);
        }
        self.control.save_service(self.service);
        self.members.len()
    }

    pub(super) fn count(&self, which: impl Fn(&Member) -> bool) -> usize {
        self.members.iter().filter(|member| which(member)).count()
    }

    /// The positions of some members.
    pub(super) fn select(&self, which: impl Fn(&Member) -> bool) -> Vec<usize> {
        (0..self.members.len()).filter(|&index| which(&self.members[index])).collect()
    }

    /// How many healthy tasks can be stopped without going below the floor. Those on silent nodes may
    /// be dead, so they are not trusted to hold it.
    pub(super) fn spare_healthy(&self) -> usize {
        self.count(|member| member.is_healthy() && member.connected)
            .saturating_sub(self.service.settings.floor())
    }

    /// Whether the service is content with the deployment that this task is of. What a failed deployment
    /// did get healthy is left standing.
    pub(super) fn is_up_to_date(&self, member: &Member) -> bool {
        if self.runs_another_build(member) {
            return false;
        }
        let of_primary = member.deployment == self.service.primary.id;
        match self.service.target() {
            Some(target) => member.deployment == target.id || (of_primary && member.is_healthy()),
            None => of_primary,
        }
    }

    /// The lost instances on which its tasks have been left standing.
    pub(super) fn spared_instances(&self) -> BTreeSet<InstanceId> {
        let spared = &self.control.clusters[&self.service.cluster].spared;
        self.members.iter().map(|member| member.instance).filter(|id| spared.contains(id)).collect()
    }

    pub(super) fn cluster(&mut self) -> &mut ClusterState {
        self.control.clusters.get_mut(&self.service.cluster).expect("a cluster outlives its active services")
    }

    pub(super) fn fleet(&mut self) -> &mut Fleet {
        &mut self.cluster().fleet
    }

    pub(super) fn wake_at(&mut self, at: Timestamp) {
        if at > self.now {
            self.wake_at = Some(self.wake_at.map_or(at, |earlier| earlier.min(at)));
        }
    }

    /// Whether the deployment must wait before it launches again. If so, the pass is repeated then.
    pub(super) fn backs_off(&mut self, deployment: &Deployment) -> bool {
        next_launch(deployment).filter(|at| *at > self.now).inspect(|&at| self.wake_at(at)).is_some()
    }

    /// What a deployment's tasks ask of placement. `None`, with an event, if that no longer parses.
    pub(super) fn request(&mut self, deployment: &Deployment) -> Option<Request> {
        request(&self.service, deployment)
            .inspect_err(|error| {
                self.complain("rules", &format!("is unable to read its placement constraints: {error}."))
            })
            .ok()
    }

    fn allowance(&self) -> usize {
        MAX_CHANGES.max((self.members.len() - self.started) / TASKS_PER_CHANGE)
    }

    pub(super) fn stops_left(&self) -> usize {
        self.allowance().saturating_sub(self.stopped.len())
    }

    /// How many of `wanted` tasks the server's limit and the bound on a pass allow.
    pub(super) fn admit(&mut self, wanted: usize) -> usize {
        let limit = self.control.limits.max_tasks;
        let free = limit.saturating_sub(self.control.tasks.len());
        if wanted > free {
            self.wants_room = true;
            // Room may come in another cluster, whose tasks stir nothing here.
            self.wake_at(self.now + Duration::from_secs(30));
            self.complain(
                "limit",
                &format!("was unable to place a task: this server is limited to {limit} tasks."),
            );
        }
        wanted.min(free).min(self.allowance().saturating_sub(self.started))
    }

    fn tags(&self, deployment: &Deployment) -> Vec<Tag> {
        let (service, spec) = (&self.service, &deployment.template.spec);
        let settings = service.launch_settings(deployment);
        let mut tags = match settings.tags_from {
            Some(TagSource::Service) => service.tags.clone(),
            Some(TagSource::Definition) => self
                .control
                .revision(&spec.family, Some(spec.revision))
                .map(|it| it.tags.clone())
                .unwrap_or_default(),
            None => Vec::new(),
        };
        if settings.managed_tags {
            let managed = [("aws:ecs:clusterName", &service.cluster), ("aws:ecs:serviceName", &service.name)];
            tags.extend(managed.map(|(key, value)| Tag { key: key.to_owned(), value: value.clone() }));
        }
        tags
    }

    /// Makes tasks of the seats that have been found.
    pub(super) fn start(&mut self, deployment: &Deployment, placement: &Request, seats: Vec<Seat>) {
        if seats.is_empty() {
            return;
        }
        let request = LaunchRequest {
            cluster: self.service.cluster.clone(),
            spec: self.replacing_writers(&deployment.template.spec, &seats),
            placement: placement.clone(),
            group: self.service.group(),
            started_by: Some(deployment.id.to_string()),
            launch_type: deployment.template.launch_type.clone(),
            strategy: Vec::new(),
            tags: self.tags(deployment),
            details: self.service.launch_settings(deployment).task_details.clone(),
        };
        let owner = Owner { service: self.service.key, deployment: deployment.id };
        let tasks = self.control.create_tasks(request, Some(owner), seats, self.now);
        let ids: Vec<_> = tasks.iter().map(|launched| launched.task.id).collect();
        ids.iter().for_each(|&id| self.enrol(id));
        self.started += ids.len();
        self.report_starts(&ids);
        self.resolve_images_first(deployment.id, &ids);
    }

    /// Past the allowance, it leaves the task to a later pass.
    pub(super) fn stop(&mut self, index: usize) {
        if self.stops_left() == 0 {
            return;
        }
        let member = &mut self.members[index];
        if std::mem::replace(&mut member.stopping, true) {
            return;
        }
        let reason = if member.fitness == Fitness::Unhealthy {
            "Task failed container health checks".to_owned()
        } else if member.draining {
            "Container instance is in DRAINING state".to_owned()
        } else if member.displaced {
            "Task was moved to make room for a daemon".to_owned()
        } else if self.service.moving == Some(member.id) {
            format!("Availability Zone rebalancing initiated by (deployment {})", self.service.primary.id)
        } else {
            format!("Scaling activity initiated by (deployment {})", self.service.primary.id)
        };
        self.stopped.push((member.id, member.fitness));
        self.control.request_stop(
            member.id,
            Stop { code: StopCode::ServiceSchedulerInitiated, reason },
            self.now,
        );
    }
}
