//! What keeps a service from running as it was asked to.

use stowline_control::{Control, ServiceState, ServiceSummary};
use stowline_ecs::{data_cause, event_message};
use stowline_gateway::ApiError;
use stowline_model::event::{Blocker, DataBlocker, EventKind, FailureCause};
use stowline_model::id::TaskId;
use stowline_model::observation::{Health, TaskStatus};
use stowline_model::record::LaunchedTask;
use stowline_model::service::{
    Deployment, DeploymentState, OnFailure, Service, ServiceDeploymentStatus, ServiceStatus, StopReason,
};
use stowline_model::spec::ImagePin;
use stowline_model::time::Timestamp;
use stowline_model::words::command;
use stowline_placement::Explanation;
use stowline_wire::stowline::diagnosis::{
    Condition, DeploymentFacts, Diagnosis, PinnedImage, StatefulService,
};

use crate::node::release_advice;
use crate::overview::{is_degraded, summary};
use crate::{counted, span};

/// Only this many of a service's oldest tasks are examined, and as many of its newest, so that a huge service
/// does not hold up the engine.
const MAX_TASKS_EXAMINED: usize = 1000;

pub(crate) struct ServiceDiagnoser {
    pub(crate) service: Service,
    state_summary: ServiceSummary,
    /// This is the live task that is in the worst state.
    worst_task: Option<TaskId>,
    placement: Option<Box<Explanation>>,
    now: Timestamp,
}

/// A sample is a task that shows the service's problem, with its own diagnosis.
pub(crate) struct SampleTask {
    pub(crate) task: LaunchedTask,
    pub(crate) diagnosis: Diagnosis,
}

/// These are the things that a diagnosis can be about, most important first.
#[derive(Clone, Copy)]
enum Topic<'a> {
    Deleted,
    Stopped,
    Failing,
    Blocked(&'a Blocker),
    RolledBack,
    /// The deployment is under way, and is sure to fail.
    Defective,
    Degraded,
    Progress,
}

fn worst_task(control: &Control, state: &ServiceState) -> Option<TaskId> {
    let severity = |LaunchedTask { task, launch }: &LaunchedTask| {
        let observed = &task.observation;
        match control.any_instance(task.instance) {
            Some(node) if !node.is_supervised() => 4,
            _ if task.stop.is_some() => 1,
            _ if observed.health == Health::Unhealthy => 3,
            _ if observed.status == TaskStatus::Pending => 2,
            _ if launch.spec.is_health_checked() && observed.health != Health::Healthy => 2,
            _ => 0,
        }
    };
    let ids = state
        .tasks
        .iter()
        .rev()
        .take(MAX_TASKS_EXAMINED)
        .chain(state.tasks.iter().take(MAX_TASKS_EXAMINED).rev());
    let ranked = ids.filter_map(|&id| Some((severity(control.task(id)?), id)));
    ranked.max_by_key(|(severity, _)| *severity).filter(|(severity, _)| *severity > 0).map(|(_, id)| id)
}

fn revision(deployment: &Deployment) -> String {
    format!("{}:{}", deployment.template.spec.family, deployment.template.spec.revision)
}

fn facts(
    Service { primary, settings, service_deployment: rollout, has_new_tasks, .. }: &Service,
) -> DeploymentFacts {
    let pinned = primary.template.spec.containers.iter().filter_map(|container| {
        let (ImagePin::Digest(pin) | ImagePin::Id(pin)) = primary.pins.images.get(&container.name)?;
        Some(PinnedImage {
            container: container.name.clone(),
            image: container.image.clone(),
            pin: pin.clone(),
        })
    });
    DeploymentFacts {
        failure_threshold: settings.threshold().into(),
        defect: primary.template.defect.clone(),
        pinned_images: pinned.collect(),
        has_new_tasks: *has_new_tasks,
        rolled_back_from: rollout.rollback.as_ref().map(|_| rollout.target.to_string()),
    }
}

fn shortage(explanation: &Explanation) -> String {
    match (&explanation.contradiction, explanation.nearest.first()) {
        (Some(contradiction), _) => format!("no node can ever match, as {contradiction}"),
        (None, Some(node)) => {
            let lacks = Vec::from_iter(node.lacks.iter().map(|check| check.detail.as_str()));
            format!("the nearest node is {} ({})", node.host_name, lacks.join("; "))
        }
        (None, None) => "the cluster has no nodes".to_owned(),
    }
}

impl ServiceDiagnoser {
    pub(crate) fn of(
        control: &mut Control,
        cluster: &str,
        name: &str,
        now: Timestamp,
    ) -> Result<Self, ApiError> {
        let state = control.service(cluster, name)?;
        let (service, state_summary) = (state.record.clone(), control.service_summary(state, now));
        let worst_task = worst_task(control, state);
        let placement = match state_summary.blocker {
            Some(Blocker::NoRoom(_) | Blocker::EmptyCluster) => {
                control.explain_service(&service, now).filter(|explanation| !explanation.fits())
            }
            _ => None,
        };
        Ok(Self { service, state_summary, worst_task, placement: placement.map(Box::new), now })
    }

    fn topic(&self) -> Topic<'_> {
        let service = &self.service;
        let still_back =
            service.service_deployment.status == ServiceDeploymentStatus::RollingBack || service.steady;
        let is_back = service.service_deployment.rollback.is_some() && still_back;
        match &self.state_summary.blocker {
            _ if service.status != ServiceStatus::Active => Topic::Deleted,
            _ if service.primary.state == DeploymentState::Failed => Topic::Stopped,
            _ if service.primary.template.defect.is_some() => Topic::Defective,
            _ if self.state_summary.failing => Topic::Failing,
            Some(blocker) => Topic::Blocked(blocker),
            None if is_back && (service.service_deployment.tripped || self.defect().is_some()) => {
                Topic::RolledBack
            }
            None if is_degraded(service, &self.state_summary) => Topic::Degraded,
            None if is_back => Topic::RolledBack,
            None => Topic::Progress,
        }
    }

    /// Returns the defect for which the service's last rollout failed. A rollback soon forgets the deployment
    /// that had it.
    fn defect(&self) -> Option<&str> {
        match &self.service.service_deployment.reason {
            Some(StopReason::Failed(FailureCause::Defect(defect))) => Some(defect),
            _ => None,
        }
    }

    pub(crate) fn sample(&self) -> Option<TaskId> {
        let last_failure = self.service.primary.last_failure.map(|failure| failure.task);
        match self.topic() {
            Topic::Stopped | Topic::RolledBack if self.defect().is_some() => None,
            Topic::Stopped | Topic::Failing => last_failure.or(self.worst_task),
            Topic::RolledBack => self.service.service_deployment.failed_task,
            Topic::Deleted | Topic::Blocked(Blocker::NodeGroup { .. } | Blocker::LostNodes) => {
                self.worst_task
            }
            Topic::Degraded | Topic::Blocked(Blocker::Data(_)) => self.worst_task,
            Topic::Defective | Topic::Blocked(_) => None,
            Topic::Progress => {
                self.worst_task.or(self.state_summary.last_failure.map(|failure| failure.task))
            }
        }
    }

    fn running_count(&self) -> String {
        let (running, desired) = (self.state_summary.running, self.service.settings.desired as usize);
        format!("{running} of {} running", counted(desired, "task"))
    }

    fn how_it_ended(&self) -> String {
        match &self.service.service_deployment {
            rollout if rollout.tripped => {
                format!(
                    "by the circuit breaker, after {}",
                    counted(rollout.failed_tasks as usize, "failed task")
                )
            }
            _ => self.defect().map_or_else(|| "on request".to_owned(), |defect| format!("because {defect}")),
        }
    }

    fn stopped(&self, cause: &str) -> Diagnosis {
        let service = &self.service;
        let (failed, how) = (revision(&service.primary), self.how_it_ended());
        let mut diagnosis =
            Diagnosis::new(Condition::Failed, format!("The deployment of {failed} was stopped {how}{cause}"));
        diagnosis.note(match service.fallback() {
            Some(earlier) => {
                format!("The service keeps to {} meanwhile, with {}", revision(earlier), self.running_count())
            }
            None => "There is no completed deployment to go back to, so it starts no more tasks".to_owned(),
        });
        diagnosis.advise("Deploy again once the cause is fixed.");
        diagnosis
    }

    fn failing(&self, cause: &str) -> Diagnosis {
        let Service { primary, settings, .. } = &self.service;
        let streak = primary.last_failure.map_or(1, |failure| failure.streak) as usize;
        let failed = match streak {
            1 => format!("A task of {} has failed", revision(primary)),
            _ => format!("Tasks of {} keep failing", revision(primary)),
        };
        let mut diagnosis = Diagnosis::new(Condition::Failed, failed + cause);
        diagnosis.note(format!(
            "It has {}, after {}",
            self.running_count(),
            counted(streak, "recent failure")
        ));
        if let Some(at) = self.state_summary.next_launch {
            diagnosis.note(format!("It is backing off, and tries again in {}", span(at.since(self.now))));
        }
        if primary.early_deaths.is_some() {
            diagnosis.note(
                "Its tasks die soon after they become healthy, so the back-off doubles until one has lasted a minute",
            );
        }
        if primary.state == DeploymentState::InProgress {
            diagnosis.note(match settings.on_failure() {
                OnFailure::KeepTrying => "Its circuit breaker is off, so it will go on trying".to_owned(),
                OnFailure::Stop | OnFailure::RollBack => {
                    format!("Its circuit breaker trips at {} failures", settings.threshold())
                }
            });
        }
        diagnosis
    }

    fn rolled_back(&self, sample: Option<&SampleTask>, cause: &str) -> Diagnosis {
        let Service { primary, service_deployment: rollout, .. } = &self.service;
        let failed = sample
            .map(|sample| &sample.task.launch.spec)
            .map(|spec| format!(" of {}:{}", spec.family, spec.revision));
        let (tense, unharmed) = if rollout.finished_at.is_some() {
            ("was", Condition::Fine)
        } else {
            ("is being", Condition::Waiting)
        };
        let headline = format!(
            "The deployment{} {tense} rolled back to {} {}{cause}",
            failed.unwrap_or_default(),
            revision(primary),
            self.how_it_ended()
        );
        let has_failed = rollout.tripped || self.defect().is_some();
        let mut diagnosis = Diagnosis::new(if has_failed { Condition::Failed } else { unharmed }, headline);
        diagnosis.note(format!("It has {}", self.running_count()));
        diagnosis
    }

    fn defective(&self) -> Diagnosis {
        let primary = &self.service.primary;
        let defect = primary.template.defect.as_deref().unwrap_or_default();
        let headline = format!("The deployment of {} cannot succeed, because {defect}", revision(primary));
        let mut diagnosis = Diagnosis::new(Condition::Failed, headline);
        diagnosis.advise("Deploy again once the cause is fixed.");
        diagnosis
    }

    fn degraded(&self, cause: &str) -> Diagnosis {
        let Service { cluster, name, .. } = &self.service;
        let headline = format!("It {}{cause}", summary(&self.service, &self.state_summary));
        let mut diagnosis = Diagnosis { degraded: true, ..Diagnosis::new(Condition::Blocked, headline) };
        diagnosis.note(format!("It had {} when its nodes last reported", self.running_count()));
        if self.service.storage().is_some() {
            diagnosis.advise(release_advice(cluster, name));
        }
        diagnosis
    }

    fn blocked(&self, blocker: &Blocker) -> Diagnosis {
        let (settings, brief) = (&self.service.settings, summary(&self.service, &self.state_summary));
        let data_advice = match blocker {
            Blocker::Data(DataBlocker::StrandedTask { .. }) => {
                format!("Stop that task with {}.", command(&self.service.cluster, "tasks stranded"))
            }
            _ => release_advice(&self.service.cluster, &self.service.name),
        };
        let (headline, advice) = match blocker {
            Blocker::NoRoom(_) | Blocker::EmptyCluster => {
                let why = self
                    .placement
                    .as_deref()
                    .map(|explanation| format!(": {}", shortage(explanation)))
                    .unwrap_or_default();
                (format!("It {brief}{why}"), "Add a node that suits the task, or have the task ask for less.")
            }
            Blocker::Percentages => (
                format!(
                    "Its rollout is stuck: minimumHealthyPercent {} keeps {} healthy, and maximumPercent {} allows {} \
                     at once, so none can be stopped or started",
                    settings.minimum_percent,
                    counted(settings.floor(), "task"),
                    settings.maximum_percent,
                    settings.ceiling(),
                ),
                "Lower minimumHealthyPercent or raise maximumPercent, enough to leave room for one task.",
            ),
            Blocker::NodeGroup { .. } => ("Its tasks wait for a node group that cannot grow".to_owned(), ""),
            Blocker::ProtectedTasks { .. } => (
                "The tasks that it must stop are protected from scale-in".to_owned(),
                "Wait for the protection to expire, or lift it with `aws ecs update-task-protection`.",
            ),
            Blocker::LostNodes => (
                "It is not replacing its lost tasks, because more than a third of the nodes are disconnected"
                    .to_owned(),
                "Bring the nodes back, or deregister those that are gone for good.",
            ),
            Blocker::TaskLimit { .. } => {
                ("The server is at its limit of tasks".to_owned(), "Raise the server's --max-tasks.")
            }
            Blocker::Data(cause) => {
                (format!("It starts no task, because {}", data_cause(cause)), data_advice.as_str())
            }
            Blocker::DataOnDrainingNode(_) => {
                ("It stays on the draining node that has its data".to_owned(), data_advice.as_str())
            }
            Blocker::InvalidConstraints { .. } => {
                ("Its placement constraints cannot be read".to_owned(), "Correct them, and deploy again.")
            }
        };
        let mut diagnosis = Diagnosis::new(Condition::Blocked, headline);
        diagnosis.note(format!("It has {}", self.running_count()));
        let lacks_room = matches!(blocker, Blocker::NoRoom(_) | Blocker::EmptyCluster);
        let has_details =
            lacks_room || matches!(blocker, Blocker::TaskLimit { .. } | Blocker::InvalidConstraints { .. });
        if has_details && self.placement.is_none() {
            diagnosis.note(event_message(&self.service.name, &EventKind::Blocked(blocker.clone())));
        }
        diagnosis.advise(advice);
        if lacks_room && !self.service.earlier.is_empty() && self.state_summary.running <= settings.floor() {
            diagnosis.advise(
                "If an old task's room would do, lower minimumHealthyPercent so that it can stop first.",
            );
        }
        Diagnosis { placement: self.placement.clone(), ..diagnosis }
    }

    fn progress(&self, sample: Option<&SampleTask>, cause: &str) -> Diagnosis {
        let (service, running_count) = (&self.service, self.running_count());
        let (running, live) = (revision(&service.primary), sample.filter(|_| self.worst_task.is_some()));
        match live.map(|sample| sample.diagnosis.condition) {
            Some(Condition::Blocked | Condition::Failed) => Diagnosis::new(
                Condition::Blocked,
                format!("It has {running_count}, and one is in trouble{cause}"),
            ),
            _ if service.steady => {
                Diagnosis::new(Condition::Fine, format!("It is steady on {running}, with {running_count}"))
            }
            _ if service.primary.state == DeploymentState::InProgress => {
                Diagnosis::new(Condition::Waiting, format!("It is deploying {running}, with {running_count}"))
            }
            _ => Diagnosis::new(
                Condition::Waiting,
                format!("It is starting or stopping tasks, with {running_count}"),
            ),
        }
    }

    pub(crate) fn diagnose(
        &self,
        sample: Option<SampleTask>,
        stateful: Option<StatefulService>,
    ) -> Diagnosis {
        let cause =
            sample.as_ref().map(|sample| format!(". {}", sample.diagnosis.headline)).unwrap_or_default();
        let mut diagnosis = match self.topic() {
            Topic::Deleted if self.service.status == ServiceStatus::Draining => {
                Diagnosis::new(Condition::Waiting, "It has been deleted, and its tasks are stopping")
            }
            Topic::Deleted => Diagnosis::new(Condition::Fine, "It has been deleted"),
            Topic::Stopped => self.stopped(&cause),
            Topic::Failing => self.failing(&cause),
            Topic::Blocked(blocker) => self.blocked(blocker),
            Topic::RolledBack => self.rolled_back(sample.as_ref(), &cause),
            Topic::Defective => self.defective(),
            Topic::Degraded => self.degraded(&cause),
            Topic::Progress => self.progress(sample.as_ref(), &cause),
        };
        if let Some(SampleTask { task: LaunchedTask { task, .. }, diagnosis: own }) = sample {
            let state = match task.ended_at {
                Some(at) => format!("stopped {} ago", span(self.now.since(at))),
                None => format!("is {}", task.last_status()),
            };
            diagnosis.include(&format!("Task {:.8} {state}", task.id.to_string()), Some(task.id), own);
        }
        if self.state_summary.unsupervised > 0 && !diagnosis.degraded {
            let tasks = counted(self.state_summary.unsupervised, "task");
            diagnosis.note(format!(
                "It is degraded: a node's agent or engine is away, so the state of {tasks} is unknown"
            ));
        }
        if let Some(stateful) = stateful {
            diagnosis.note(format!("It is stateful, and its data is {}", stateful.whereabouts()));
        }
        let deployment = facts(&self.service);
        for PinnedImage { container, image, pin } in &deployment.pinned_images {
            diagnosis.note(format!("The image {image} of container {container} is pinned to {pin}"));
        }
        Diagnosis { deployment: Some(deployment), ..diagnosis }
    }
}
