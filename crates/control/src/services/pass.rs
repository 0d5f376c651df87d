//! One look at one service: what replicas and daemons have in common.

use std::sync::Arc;
use std::time::Duration;

use stowline_model::id::{InstanceId, TaskId};
use stowline_model::observation::{Health, Stop, StopCode, TaskStatus};
use stowline_model::record::{Launch, LaunchedTask, Tag};
use stowline_model::rules::Rules;
use stowline_model::service::{
    Complaint, Deployment, DeploymentId, DeploymentState, Owner, Scheduling, Service, ServiceKey,
    ServiceStatus, TagSource,
};
use stowline_model::time::Timestamp;
use stowline_placement::{Failure, Fleet, Request, reason};

use super::rollout::next_launch;
use crate::timers::Timer;
use crate::{AFTERLIFE, ClusterState, Control, LaunchRequest};

/// Bounds one pass. What it starts stirs the service again, so the rest follows.
pub(super) const MAX_LAUNCHES: usize = 500;
const COMPLAINT_LASTS: Duration = Duration::from_secs(6 * 3600);
const IDS_IN_AN_EVENT: usize = 10;
const NO_ROOM: &str = "was unable to place a task because no container instance met all of its requirements.";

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
    pub(super) deployment: DeploymentId,
    pub(super) fitness: Fitness,
    pub(super) stopping: bool,
    pub(super) draining: bool,
    pub(super) connected: bool,
    /// Protection does not hold against ill health or a drain.
    pub(super) protected: bool,
    created_at: Timestamp,
}

impl Member {
    pub(super) fn is_healthy(&self) -> bool {
        self.fitness == Fitness::Healthy && !self.stopping
    }

    pub(super) fn is_starting(&self) -> bool {
        matches!(self.fitness, Fitness::Pending | Fitness::Starting) && !self.stopping
    }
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
    wake_at: Option<Timestamp>,
    stopped: Vec<(TaskId, Fitness)>,
}

impl Pass<'_> {
    /// Returns how many tasks it looked at.
    pub(super) fn run(control: &mut Control, key: ServiceKey, now: Timestamp) -> usize {
        let Some(state) = control.services.get(&key) else { return 0 };
        if matches!(state.record.status, ServiceStatus::Inactive { .. }) {
            return 0;
        }
        let (service, ids) = (state.record.clone(), Vec::from_iter(state.tasks.iter().copied()));
        let mut pass = Pass {
            control,
            service,
            members: Vec::new(),
            now,
            wants_room: false,
            wake_at: None,
            stopped: Vec::new(),
        };
        ids.into_iter().for_each(|id| pass.enrol(id));
        pass.weigh_health();
        let held = pass.release_holds();
        match (pass.service.status, pass.service.scheduling) {
            (ServiceStatus::Active, Scheduling::Replica) => pass.keep_replicas(),
            (ServiceStatus::Active, Scheduling::Daemon) => pass.keep_daemons(),
            (ServiceStatus::Draining | ServiceStatus::Inactive { .. }, _) => pass.wind_down(),
        }
        if pass.control.services.get(&key).is_some_and(|state| state.holds.len() < held) {
            pass.control.wake_waiting(&pass.service.cluster);
        }
        pass.conclude()
    }

    fn enrol(&mut self, id: TaskId) {
        let control = &*self.control;
        let Some(live @ LaunchedTask { task, launch }) = control.task(id) else { return };
        let (Some(owner), Some(instance)) = (launch.owner, control.instances.get(&task.instance)) else {
            return;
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
        let draining = instance.record.draining;
        let protected_until = task.protected_until.filter(|until| *until > self.now);
        self.members.push(Member {
            id,
            instance: task.instance,
            launch: Arc::clone(launch),
            deployment: owner.deployment,
            fitness,
            stopping: task.stop.is_some() || task.observation.status > TaskStatus::Running,
            draining,
            connected: instance.link.is_some(),
            protected: protected_until.is_some() && !draining && fitness != Fitness::Unhealthy,
            created_at: task.created_at,
        });
        changes_at.into_iter().chain(protected_until).for_each(|at| self.wake_at(at));
    }

    /// Ill health counts against a deployment, and a launch that went well ends its back-off.
    fn weigh_health(&mut self) {
        for member in
            self.members.iter().filter(|member| member.fitness == Fitness::Unhealthy && !member.stopping)
        {
            self.control.blame(member.id, false, self.now);
        }
        let Some(state) = self.control.services.get_mut(&self.service.key) else { return };
        self.service.clone_from(&state.record);
        for member in self.members.iter().filter(|member| member.is_healthy()) {
            state.failed_on.remove(&member.instance);
            if let Some(deployment) = self.service.deployment_mut(member.deployment) {
                deployment.back_off.take_if(|back_off| back_off.since < member.created_at);
            }
        }
        if self.service.primary.back_off.is_none() {
            state.failed_on.clear();
        }
    }

    fn wind_down(&mut self) {
        (0..self.members.len()).for_each(|index| self.stop(index));
        if self.members.is_empty() {
            self.service.status = ServiceStatus::Inactive { since: self.now };
            self.service.tags.clear();
            self.control.timers.set(Timer::ForgetService(self.service.key), self.now + AFTERLIFE);
        }
    }

    fn conclude(mut self) -> usize {
        let (pending, running): (Vec<_>, Vec<_>) =
            self.stopped.iter().partition(|(_, was)| *was == Fitness::Pending);
        if !running.is_empty() {
            let ids: Vec<_> = running.into_iter().map(|(id, _)| id).collect();
            self.event(&format!("has stopped {} running tasks: {}.", ids.len(), listed(&ids)));
        }
        if !pending.is_empty() {
            self.event(&format!("stopped {} pending tasks.", pending.len()));
        }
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

    fn report_progress(&mut self) {
        let (primary, desired) = (self.service.primary.id, self.service.settings.desired as usize);
        let healthy = self.count(|member| member.is_healthy() && member.deployment == primary);
        let arrived = healthy >= desired && self.members.iter().all(|member| member.deployment == primary);
        if arrived && self.service.primary.state == DeploymentState::InProgress {
            self.control.complete(&mut self.service, self.now);
            // A completed deployment may be evened out over the zones.
            self.control.stir(self.service.key);
        }
        let spared = &self.control.clusters[&self.service.cluster].spared;
        if self.members.iter().any(|member| spared.contains(&member.instance)) {
            self.service.steady = false;
            return self.complain(
                "lost nodes",
                "is not replacing its tasks on lost container instances, because more than a third of the \
                 cluster is disconnected. Deregister the instances that are gone for good.",
            );
        }
        let settled = self.members.len() == desired && self.members.iter().all(|member| !member.draining);
        let steady = arrived && settled && self.service.primary.state == DeploymentState::Completed;
        if steady && !self.service.steady {
            self.service.complaint = None;
            self.event("has reached a steady state.");
        }
        self.service.steady = steady;
    }

    pub(super) fn count(&self, which: impl Fn(&Member) -> bool) -> usize {
        self.members.iter().filter(|member| which(member)).count()
    }

    /// The positions of some members.
    pub(super) fn select(&self, which: impl Fn(&Member) -> bool) -> Vec<usize> {
        (0..self.members.len()).filter(|&index| which(&self.members[index])).collect()
    }

    /// How many healthy tasks can be stopped without going below the floor.
    pub(super) fn spare_healthy(&self) -> usize {
        self.count(Member::is_healthy).saturating_sub(self.service.settings.floor())
    }

    pub(super) fn cluster(&mut self) -> &mut ClusterState {
        self.control.clusters.get_mut(&self.service.cluster).expect("a cluster outlives its active services")
    }

    pub(super) fn fleet(&mut self) -> &mut Fleet {
        &mut self.cluster().fleet
    }

    fn wake_at(&mut self, at: Timestamp) {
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
        let (template, own) = (&deployment.template, &self.service.settings.rules);
        let rules = Rules {
            member_of: [&template.rules.member_of[..], &own.member_of].concat(),
            distinct_instance: own.distinct_instance,
            strategies: own.strategies.clone(),
            ..template.rules.clone()
        };
        Request::new(template.spec.demand(), &self.service.group(), &rules)
            .inspect_err(|error| {
                self.complain("rules", &format!("is unable to read its placement constraints: {error}."))
            })
            .ok()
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
        wanted.min(free).min(MAX_LAUNCHES)
    }

    fn tags(&self, deployment: &Deployment) -> Vec<Tag> {
        let (service, spec) = (&self.service, &deployment.template.spec);
        let mut tags = match service.settings.tags_from {
            Some(TagSource::Service) => service.tags.clone(),
            Some(TagSource::Definition) => self
                .control
                .revision(&spec.family, Some(spec.revision))
                .map(|it| it.tags.clone())
                .unwrap_or_default(),
            None => Vec::new(),
        };
        if service.settings.managed_tags {
            let managed = [("aws:ecs:clusterName", &service.cluster), ("aws:ecs:serviceName", &service.name)];
            tags.extend(managed.map(|(key, value)| Tag { key: key.to_owned(), value: value.clone() }));
        }
        tags
    }

    /// Makes tasks of the room that has been reserved on these instances.
    pub(super) fn start(&mut self, deployment: &Deployment, placement: &Request, instances: &[InstanceId]) {
        if instances.is_empty() {
            return;
        }
        let request = LaunchRequest {
            cluster: self.service.cluster.clone(),
            spec: Arc::clone(&deployment.template.spec),
            placement: placement.clone(),
            group: self.service.group(),
            started_by: Some(deployment.id.to_string()),
            launch_type: deployment.template.launch_type.clone(),
            tags: self.tags(deployment),
            details: self.service.settings.task_details.clone(),
        };
        let owner = Owner { service: self.service.key, deployment: deployment.id };
        let tasks = self.control.create_tasks(request, Some(owner), instances, self.now);
        let ids: Vec<_> = tasks.iter().map(|launched| launched.task.id).collect();
        ids.iter().for_each(|&id| self.enrol(id));
        self.event(&format!("has started {} tasks: {}.", ids.len(), listed(&ids)));
    }

    pub(super) fn stop(&mut self, index: usize) {
        let member = &mut self.members[index];
        if std::mem::replace(&mut member.stopping, true) {
            return;
        }
        let reason = if member.fitness == Fitness::Unhealthy {
            "Task failed container health checks".to_owned()
        } else if member.draining {
            "Container instance is in DRAINING state".to_owned()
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

    pub(super) fn event(&mut self, text: &str) {
        self.control.event(&mut self.service, text, self.now);
    }

    /// An event that is not repeated while the trouble that it is `about` lasts.
    pub(super) fn complain(&mut self, about: &str, text: &str) {
        let said = self.service.complaint.as_ref();
        if said.is_none_or(|said| said.about != about || said.at + COMPLAINT_LASTS <= self.now) {
            self.service.complaint = Some(Complaint { about: about.to_owned(), at: self.now });
            self.event(text);
        }
    }

    /// ECS's words, which clients match on, and then the explanation. `None` is an empty cluster.
    pub(super) fn complain_of_room(&mut self, nearest: Option<&Failure>) {
        let Some(Failure { instance, reason, detail }) = nearest else {
            return self.complain(
                "empty",
                &format!("{NO_ROOM} Reason: No Container Instances were found in your cluster."),
            );
        };
        let cause = match *reason {
            reason::MEMORY => "has insufficient memory available".to_owned(),
            reason::CPU => "has insufficient CPU units available".to_owned(),
            reason::PORTS | reason::UDP_PORTS => "is already using a port required by your task".to_owned(),
            reason::ATTRIBUTE => "is missing an attribute required by your task".to_owned(),
            other => format!("encountered error \"{other}\""),
        };
        self.complain(
            reason,
            &format!("{NO_ROOM} The closest matching (container-instance {instance}) {cause}. {detail}"),
        );
    }

    /// The tasks that are in the way cannot be stopped, for protection or for the floor.
    pub(super) fn complain_of_stall(&mut self, protected: usize) {
        if protected > 0 {
            let id = self.service.primary.id;
            return self.complain(
                "protection",
                &format!("(deployment {id}) was unable to scale in due to (reason {protected} tasks under protection)."),
            );
        }
        self.complain(
            "stall",
            "was unable to stop or start tasks during a deployment because of the service deployment \
             configuration. Update the minimumHealthyPercent or maximumPercent value and try again.",
        );
    }
}

fn listed(ids: &[TaskId]) -> String {
    let mut words: Vec<_> = ids.iter().take(IDS_IN_AN_EVENT).map(|id| format!("(task {id})")).collect();
    words.extend((ids.len() > IDS_IN_AN_EVENT).then(|| format!("and {} more", ids.len() - IDS_IN_AN_EVENT)));
    words.join(" ")
}
