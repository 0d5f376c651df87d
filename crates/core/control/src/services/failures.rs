//! What a failed task does to its deployment: back-off, and the circuit breaker.

use std::time::Duration;

use stowline_model::event::{EventKind, FailureCause};
use stowline_model::id::TaskId;
use stowline_model::service::{
    BackOff, Deployment, DeploymentState, EarlyDeaths, OnFailure, Owner, Scheduling, ServiceStatus,
};
use stowline_model::time::Timestamp;

use super::reconciler::{ServiceReconciler, ServiceTask, TaskCondition};
use crate::Control;

const LONGEST_BACK_OFF: Duration = Duration::from_secs(300);
/// After this many rounds of failures the service says so.
const ROUNDS_BEFORE_EVENT: u32 = 3;
/// A task that has been healthy for this long has shown that its deployment works.
const STABLE_AFTER: Duration = Duration::from_secs(60);

/// Returns when a deployment may next launch: after a second, and twice as long with each round.
pub(super) fn next_launch(deployment: &Deployment) -> Option<Timestamp> {
    let BackOff { rounds, since } = deployment.back_off?;
    Some(since + Duration::from_secs(1 << rounds.saturating_sub(1).min(16)).min(LONGEST_BACK_OFF))
}

pub(super) fn keeps_failing(deployment: &Deployment) -> bool {
    deployment.back_off.is_some_and(|back_off| back_off.rounds >= ROUNDS_BEFORE_EVENT)
}

/// Returns whether the deployment's tasks become healthy and die again and again.
pub(super) fn is_crash_looping(deployment: &Deployment) -> bool {
    deployment.early_deaths.is_some() && deployment.back_off.is_some()
}

impl Control {
    /// Counts a task that stopped by itself or turned unhealthy against its deployment, once.
    pub(crate) fn record_failure(&mut self, id: TaskId, now: Timestamp) {
        if let Some(owner) = self.back_off_after_failure(id, now) {
            self.count_failure(owner, id, now);
        }
    }

    /// Slows the next launch, unless the task had lasted or is the first to die early. Returns its deployment,
    /// unless it has been noted before.
    pub(crate) fn back_off_after_failure(&mut self, id: TaskId, now: Timestamp) -> Option<Owner> {
        let live = self.tasks.get(&id).filter(|live| !live.task.failure_counted)?;
        let (owner, task, healthy_since) = (live.launch.owner?, &live.task, self.healthy_since(live, now));
        let state = self.services.get_mut(&owner.service)?;
        let mut service = state.record.clone();
        let deployment = service.deployment_mut(owner.deployment)?;

        let died_early = healthy_since.is_some_and(|since| now < since + STABLE_AFTER);
        let mut slows = healthy_since.is_none();
        if died_early {
            slows = deployment.early_deaths.is_some_and(|deaths| deaths.newest_task < id.sequence());
            deployment
                .early_deaths
                .get_or_insert(EarlyDeaths { count: 0, newest_task: self.counters.task })
                .count += 1;
        }
        let mut rounds = 0;
        if slows {
            state.failed_on.insert(task.instance);
            if deployment.back_off.is_none_or(|back_off| back_off.since < task.created_at) {
                rounds = deployment.back_off.map_or(0, |back_off| back_off.rounds).saturating_add(1);
                deployment.back_off = Some(BackOff { rounds, since: now });
            }
        }
        deployment.last_failure =
            Some(super::summary::next_failure(deployment, task, healthy_since.is_some(), now));
        if rounds == ROUNDS_BEFORE_EVENT {
            self.event(&mut service, EventKind::TasksKeepFailing, now);
        }
        self.change_task(id, |task| task.failure_counted = true);
        self.save_service(service);
        Some(owner)
    }

    /// Adds one to what the circuit breaker counts. The task may have ended.
    pub(crate) fn count_failure(&mut self, owner: Owner, id: TaskId, now: Timestamp) {
        let Some(mut service) = self.services.get(&owner.service).map(|state| state.record.clone()) else {
            return;
        };
        match service.deployment_mut(owner.deployment) {
            Some(deployment) if deployment.state == DeploymentState::InProgress => {
                deployment.failed_tasks += 1
            }
            _ => return,
        }
        if owner.deployment == service.primary.id && service.status == ServiceStatus::Active {
            service.service_deployment.failed_tasks += 1;
            if owner.deployment == service.service_deployment.target {
                service.service_deployment.failed_task = Some(id);
            }
            let on_failure = service.settings.on_failure();
            if on_failure != OnFailure::KeepTrying
                && service.primary.failed_tasks >= service.settings.threshold()
            {
                service.service_deployment.tripped = true;
                let cause = FailureCause::CircuitBreaker;
                self.fail(&mut service, cause, on_failure == OnFailure::RollBack, now);
            }
        }
        self.mark_dirty(service.key);
        self.save_service(service);
    }
}

impl ServiceReconciler<'_> {
    /// Ill health counts against a deployment, and tasks that do well make up for earlier failures.
    pub(super) fn update_failure_counts(&mut self) {
        for task in
            self.tasks.iter().filter(|task| task.condition == TaskCondition::Unhealthy && !task.stopping)
        {
            self.control.record_failure(task.id, self.now);
        }
        let Some(state) = self.control.services.get_mut(&self.service.key) else { return };
        self.service.clone_from(&state.record);
        if !state.failed_on.is_empty() {
            self.tasks
                .iter()
                .filter(|task| task.is_healthy())
                .for_each(|task| _ = state.failed_on.remove(&task.instance));
        }
        let troubled = self.service.deployments().filter(|deployment| {
            deployment.back_off.is_some() || deployment.early_deaths.is_some() || deployment.failed_tasks > 0
        });
        for deployment in Vec::from_iter(troubled.cloned()) {
            self.clear_failures(deployment);
        }
        if self.service.deployments().all(|deployment| deployment.back_off.is_none())
            && let Some(state) = self.control.services.get_mut(&self.service.key)
        {
            state.failed_on.clear();
        }
    }

    fn clear_failures(&mut self, mut deployment: Deployment) {
        let healthy = |task: &ServiceTask| {
            let live = self.control.task(task.id).filter(|_| task.is_healthy())?;
            Some((live.task.created_at, self.control.healthy_since(live, self.now)?))
        };
        let own = self.tasks.iter().filter(|task| task.deployment == deployment.id);
        let healthy: Vec<_> = own.filter_map(healthy).collect();
        let failed_at = deployment.last_failure.map_or(Timestamp(0), |last_failure| last_failure.at);

        if deployment.early_deaths.is_some() {
            // The service may have been scaled in, and then no successor comes to prove anything.
            let is_daemon = self.service.scheduling == Scheduling::Daemon;
            let others = self.count(|task| is_daemon && task.deployment != deployment.id && !task.stopping);
            let is_whole = healthy.len() + others >= self.desired();
            let all = healthy.iter().map(|&(_, since)| since).chain([failed_at]).max().filter(|_| is_whole);
            let successors = healthy.iter().filter(|&&(created_at, _)| created_at >= failed_at);
            match successors.map(|&(_, since)| since).chain(all).min().map(|since| since + STABLE_AFTER) {
                Some(at) if at <= self.now => (deployment.early_deaths, deployment.back_off) = (None, None),
                Some(at) => self.wake_at(at),
                None => {}
            }
        } else {
            deployment
                .back_off
                .take_if(|back_off| healthy.iter().any(|&(created_at, _)| back_off.since < created_at));
        }

        let resets = self.service.settings.circuit_breaker.reset_on_healthy_task != Some(false)
            && deployment.state == DeploymentState::InProgress;
        if resets && healthy.iter().any(|&(_, since)| failed_at < since) {
            // Becoming healthy proves nothing for tasks that did so too before they died.
            let cleared = deployment
                .failed_tasks
                .saturating_sub(deployment.early_deaths.map_or(0, |deaths| deaths.count));
            deployment.failed_tasks -= cleared;
            if deployment.id == self.service.primary.id {
                self.service.service_deployment.failed_tasks =
                    self.service.service_deployment.failed_tasks.saturating_sub(cleared);
            }
        }
        if let Some(stored) = self.service.deployment_mut(deployment.id) {
            *stored = deployment;
        }
    }
}
