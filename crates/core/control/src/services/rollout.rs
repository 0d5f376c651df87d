//! A deployment from its start to its end: completion, failure and rollback.

use std::sync::Arc;

use stowline_model::event::{EventKind, FailureCause, ServiceEvent};
use stowline_model::service::{
    Deployment, DeploymentId, DeploymentState, History, OnFailure, Pins, Rollback, Service,
    ServiceDeployment, ServiceDeploymentStatus, ServiceKey, ServiceRevision, ServiceStatus, Settings,
    StopReason, Template,
};
use stowline_model::time::Timestamp;

use super::NewService;
use crate::{Control, Error};

fn set_state(
    deployment: &mut Deployment,
    state: DeploymentState,
    cause: Option<FailureCause>,
    now: Timestamp,
) {
    deployment.state = state;
    deployment.cause = cause;
    deployment.updated_at = now;
}

/// Makes an earlier deployment the one that is under way, with a clean record.
fn resume(mut deployment: Deployment, cause: Option<FailureCause>, now: Timestamp) -> Deployment {
    set_state(&mut deployment, DeploymentState::InProgress, cause, now);
    Deployment { failed_tasks: 0, back_off: None, early_deaths: None, ..deployment }
}

fn finish(service: &mut Service, status: ServiceDeploymentStatus, now: Timestamp) {
    service.service_deployment.status = status;
    service.service_deployment.finished_at = Some(now);
}

/// Ends the service deployment, if it is still under way.
pub(super) fn interrupt(service: &mut Service, reason: StopReason, now: Timestamp) {
    if service.service_deployment.finished_at.is_none() {
        service.service_deployment.reason = Some(reason);
        finish(service, ServiceDeploymentStatus::Stopped, now);
    }
}

pub(super) fn revision(deployment: &Deployment) -> ServiceRevision {
    let Template { spec, launch_type, strategy, options, .. } = deployment.template.as_ref();
    ServiceRevision {
        id: deployment.id,
        family: spec.family.clone(),
        revision: spec.revision,
        images: spec
            .containers
            .iter()
            .map(|container| (container.name.clone(), container.image.clone()))
            .collect(),
        pins: deployment.pins.images.clone(),
        launch_type: launch_type.clone(),
        strategy: strategy.clone(),
        options: options.clone(),
        created_at: deployment.created_at,
    }
}

impl Control {
    pub(super) fn event(&mut self, service: &mut Service, kind: EventKind, now: Timestamp) {
        service.history += 1;
        let event = ServiceEvent { sequence: service.history, at: now, kind };
        self.pending.history.push((service.key, History::Event(event)));
    }

    fn new_deployment(&mut self, mut template: Template, now: Timestamp) -> Deployment {
        let id = DeploymentId(self.rng.u64(10u64.pow(18)..9 * 10u64.pow(18)));
        template.spec = self.share_spec(template.spec);
        Deployment {
            id,
            template: Arc::new(template),
            state: DeploymentState::InProgress,
            cause: None,
            proven: false,
            failed_tasks: 0,
            back_off: None,
            early_deaths: None,
            pins: Pins::default(),
            settings: None,
            last_failure: None,
            created_at: now,
            updated_at: now,
        }
    }

    /// Enters a new service deployment and its target in the history at `sequence`.
    fn new_service_deployment(
        &mut self,
        (key, sequence): (ServiceKey, u64),
        target: &Deployment,
        settings: &Settings,
        sources: Vec<DeploymentId>,
        now: Timestamp,
    ) -> ServiceDeployment {
        let rollout = ServiceDeployment {
            sequence,
            id: std::iter::repeat_with(|| self.rng.alphanumeric()).take(21).collect(),
            target: target.id,
            sources,
            status: ServiceDeploymentStatus::InProgress,
            reason: None,
            rollback: None,
            failed_tasks: 0,
            tripped: false,
            failed_task: None,
            settings: settings.clone(),
            created_at: now,
            finished_at: None,
        };
        self.pending.history.push((key, History::Revision(sequence, Box::new(revision(target)))));
        self.pending.history.push((key, History::ServiceDeployment(Box::new(rollout.clone()))));
        rollout
    }

    pub(super) fn begin_service(&mut self, key: ServiceKey, new: NewService, now: Timestamp) -> Service {
        let NewService { cluster, name, scheduling, settings, template, tags, creation_digest } = new;
        let primary = self.new_deployment(template, now);
        let rollout = self.new_service_deployment((key, 1), &primary, &settings, Vec::new(), now);
        Service {
            key,
            cluster,
            name,
            scheduling,
            status: ServiceStatus::Active,
            settings,
            tags,
            created_at: now,
            creation_digest,
            primary,
            earlier: Vec::new(),
            service_deployment: rollout,
            history: 1,
            steady: false,
            has_new_tasks: false,
            reported_blockers: Vec::new(),
            moving: None,
            data: Default::default(),
        }
    }

    /// Unless it is `forced`, a return to what an earlier deployment runs keeps that deployment's tasks and builds.
    pub(super) fn deploy(&mut self, service: &mut Service, template: Template, forced: bool, now: Timestamp) {
        interrupt(service, StopReason::Replaced, now);
        self.pending
            .history
            .push((service.key, History::ServiceDeployment(Box::new(service.service_deployment.clone()))));
        let is_same = |earlier: &Deployment| {
            !forced
                && earlier.state != DeploymentState::Failed
                && earlier.template.is_same_revision(&template)
        };
        let primary = match service.earlier.iter().position(is_same) {
            Some(index) => {
                let earlier = service.earlier.remove(index);
                Deployment { settings: None, ..resume(earlier, None, now) }
            }
            None => self.new_deployment(template, now),
        };
        service.history += 1;
        let sources = service.deployments().map(|deployment| deployment.id).collect();
        service.service_deployment = self.new_service_deployment(
            (service.key, service.history),
            &primary,
            &service.settings,
            sources,
            now,
        );
        service.earlier.insert(0, std::mem::replace(&mut service.primary, primary));

        // Tasks that work are not replaced by ones that cannot.
        if let Some(defect) = service.primary.template.defect.clone()
            && self.services.get(&service.key).is_some_and(|state| !state.tasks.is_empty())
        {
            self.fail_for_defect(service, &defect, now);
        }
    }

    pub(super) fn fail_for_defect(&mut self, service: &mut Service, defect: &str, now: Timestamp) {
        let roll_back = service.settings.on_failure() == OnFailure::RollBack && service.fallback().is_some();
        self.fail(service, FailureCause::Defect(defect.to_owned()), roll_back, now);
    }

    pub(super) fn complete(&mut self, service: &mut Service, now: Timestamp) {
        let id = service.primary.id;
        set_state(&mut service.primary, DeploymentState::Completed, None, now);
        service.primary.proven = true;
        service.primary.failed_tasks = 0;
        service.earlier.clear();
        let returned = service.service_deployment.rollback.is_some();
        finish(
            service,
            if returned { ServiceDeploymentStatus::RolledBack } else { ServiceDeploymentStatus::Successful },
            now,
        );
        self.event(service, EventKind::DeploymentCompleted(id), now);
    }

    /// Gives up on the primary deployment, and goes back to the last proven one if asked to and able.
    pub(super) fn fail(
        &mut self,
        service: &mut Service,
        cause: FailureCause,
        roll_back: bool,
        now: Timestamp,
    ) {
        let id = service.primary.id;
        set_state(&mut service.primary, DeploymentState::Failed, Some(cause.clone()), now);
        self.event(service, EventKind::DeploymentFailed { deployment: id, cause: cause.clone() }, now);
        service.service_deployment.reason = Some(StopReason::Failed(cause.clone()));
        service.reported_blockers.clear();
        match service.earlier.iter().position(|deployment| deployment.proven) {
            Some(index) if roll_back => {
                let to = service.earlier[index].id;
                let target = resume(service.earlier.remove(index), Some(cause), now);
                // Entered again, so that it is not the first to be trimmed from the history.
                service.history += 1;
                self.pending
                    .history
                    .push((service.key, History::Revision(service.history, Box::new(revision(&target)))));
                service.earlier.insert(0, std::mem::replace(&mut service.primary, target));
                service.service_deployment.status = ServiceDeploymentStatus::RollingBack;
                service.service_deployment.rollback = Some(Rollback { to, at: now });
                self.event(service, EventKind::RollingBack { to }, now);
            }
            None if roll_back => {
                service.service_deployment.reason = Some(StopReason::NothingToRollBackTo(cause));
                finish(service, ServiceDeploymentStatus::RollbackFailed, now);
                self.event(service, EventKind::NothingToRollBackTo(id), now);
            }
            _ if service.service_deployment.rollback.is_some() => {
                finish(service, ServiceDeploymentStatus::RollbackFailed, now)
            }
            _ => finish(service, ServiceDeploymentStatus::Stopped, now),
        }
    }

    /// Stops a service deployment. If `roll_back` is `None`, it rolls back where there is something to roll back to.
    pub fn stop_service_deployment(
        &mut self,
        cluster: &str,
        name: &str,
        id: &str,
        roll_back: Option<bool>,
        now: Timestamp,
    ) -> Result<(), Error> {
        let mut service = self.active_service(cluster, name)?.clone();
        let possible = service.fallback().is_some();
        match service.service_deployment.status {
            _ if service.service_deployment.id != id => return Err(Error::ServiceDeploymentEnded),
            ServiceDeploymentStatus::InProgress if roll_back == Some(true) && !possible => {
                return Err(Error::NothingToRollBackTo);
            }
            ServiceDeploymentStatus::InProgress => {}
            // It is already doing what was asked, as after a retry.
            ServiceDeploymentStatus::RollingBack if roll_back != Some(false) => return Ok(()),
            _ => return Err(Error::ServiceDeploymentEnded),
        }
        self.fail(&mut service, FailureCause::StoppedByUser, roll_back.unwrap_or(possible), now);
        self.mark_dirty(service.key);
        self.save_service(service);
        Ok(())
    }
}
