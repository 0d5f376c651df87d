//! Keeps a deployment to one build of each image.
//!
//! Its tasks are all placed at once, but only one, the resolver, is sent to its node. The rest are sent once that
//! has reported what it pulled, and their orders name those builds.

use std::sync::Arc;

use stowline_model::id::TaskId;
use stowline_model::observation::{ContainerObservation, TaskStatus};
use stowline_model::record::{Launch, LaunchedTask};
use stowline_model::service::{Deployment, DeploymentId, History, Pins};
use stowline_model::spec::{ImagePin, TaskSpec};

use super::reconciler::{ServiceReconciler, ServiceTask};
use super::rollout::revision;
use crate::Control;

fn lacks_pins(deployment: &Deployment) -> bool {
    let mut containers = deployment.template.spec.containers.iter();
    containers
        .any(|container| container.is_pinnable() && !deployment.pins.images.contains_key(&container.name))
}

/// Returns the build that each of a task's containers runs, as far as that is known.
fn builds<'a>(
    spec: &'a TaskSpec,
    seen: &'a [ContainerObservation],
) -> impl Iterator<Item = (&'a String, ImagePin)> {
    let pinnable = spec.containers.iter().zip(seen).filter(|(container, _)| container.is_pinnable());
    pinnable.filter_map(|(container, seen)| Some((&container.name, seen.image_pin()?)))
}

impl Control {
    pub(crate) fn deployment_of(&self, launch: &Launch) -> Option<&Deployment> {
        let owner = launch.owner?;
        self.services.get(&owner.service)?.record.deployment(owner.deployment)
    }

    /// Returns whether the task's order waits for another task to look the images up.
    pub fn awaits_images(&self, live: &LaunchedTask) -> bool {
        let resolver = self.deployment_of(&live.launch).and_then(|deployment| deployment.pins.resolver);
        resolver.is_some_and(|resolver| resolver < live.task.id) && live.task.reported == 0
    }

    /// Returns what the agents are told to run for the tasks of a launch.
    pub(crate) fn pinned_spec(&self, launch: &Launch) -> Arc<TaskSpec> {
        let mut spec = Arc::clone(&launch.spec);
        let pins = self.deployment_of(launch).map(|deployment| &deployment.pins);
        if let Some(pins) = pins.filter(|pins| **pins != Pins::default()) {
            let spec = Arc::make_mut(&mut spec);
            spec.resolves_images = pins.resolver.is_some();
            spec.containers
                .iter_mut()
                .for_each(|container| container.pin = pins.images.get(&container.name).cloned());
        }
        spec
    }

    /// Pins what a task has reported. The first report of each image wins. The tasks that
    /// have pulled another build by then are replaced.
    pub(crate) fn learn_builds(&mut self, launch: &Launch, seen: &[ContainerObservation]) {
        let (Some(owner), Some(deployment)) = (launch.owner, self.deployment_of(launch)) else { return };
        if !lacks_pins(deployment) {
            return;
        }
        let new = builds(&launch.spec, seen).filter(|(name, _)| !deployment.pins.images.contains_key(*name));
        let new: Vec<_> = new.map(|(name, pin)| (name.clone(), pin)).collect();
        if new.is_empty() {
            return;
        }
        let mut service = self.services[&owner.service].record.clone();
        let newest = self.services[&owner.service].tasks.last().copied();
        let is_target = service.service_deployment.target == owner.deployment;
        service.history += u64::from(!is_target);
        let sequence = if is_target { service.service_deployment.sequence } else { service.history };
        if let Some(deployment) = service.deployment_mut(owner.deployment) {
            deployment.pins.images.extend(new);
            deployment.pins.last_unpinned = deployment.pins.last_unpinned.max(newest);
            self.pending
                .history
                .push((owner.service, History::Revision(sequence, Box::new(revision(deployment)))));
        }
        self.save_service(service);
    }
}

impl ServiceReconciler<'_> {
    /// Holds back all but the first of some new tasks, if their deployment's images are not known yet.
    pub(super) fn resolve_images_first(&mut self, deployment: DeploymentId, started: &[TaskId]) {
        if let Some(deployment) =
            self.service.deployment_mut(deployment).filter(|deployment| lacks_pins(deployment))
        {
            deployment.pins.resolver = deployment.pins.resolver.or(started.first().copied());
        }
    }

    /// Lets the waiting tasks go once the resolver has done its work, or lets the next one take its place.
    pub(super) fn choose_resolvers(&mut self) {
        let resolving = self.service.deployments().filter_map(|deployment| {
            Some((deployment.id, deployment.pins.resolver?, lacks_pins(deployment)))
        });
        for (id, resolver, lacks_pins) in Vec::from_iter(resolving) {
            let own = || self.tasks.iter().filter(move |task| task.deployment == id && !task.stopping);
            // What a running task has not reported, no task will: its agent is old or simulated.
            let runs = |task: &ServiceTask| {
                self.control
                    .task(task.id)
                    .is_some_and(|live| live.task.observation.status == TaskStatus::Running)
            };
            let is_done = !lacks_pins || own().any(|task| task.id <= resolver && runs(task));
            let is_working = own().any(|task| task.id <= resolver && task.connected && !runs(task));
            let next = match own().find(|task| task.id > resolver && task.connected) {
                _ if is_done => None,
                Some(next) if !is_working => Some(next.id),
                _ => continue,
            };
            let freed = own().filter(|task| task.id > resolver && next.is_none_or(|next| task.id <= next));
            for (instance, task) in Vec::from_iter(freed.map(|task| (task.instance, task.id))) {
                self.control.notify_agent(instance, task);
            }
            if let Some(deployment) = self.service.deployment_mut(id) {
                deployment.pins.resolver = next;
            }
        }
    }

    /// A task that was sent before the images were known, such as a resolver that was passed over, may have pulled a
    /// different build.
    pub(super) fn runs_another_build(&self, task: &ServiceTask) -> bool {
        let pins = self.service.deployment(task.deployment).map(|deployment| &deployment.pins);
        let Some(pins) = pins.filter(|pins| pins.last_unpinned.is_some_and(|last| task.id <= last)) else {
            return false;
        };
        let Some(live) = self.control.task(task.id) else { return false };
        builds(&live.launch.spec, &live.task.observation.containers).any(|(name, build)| {
            matches!((pins.images.get(name), &build), (Some(pin @ ImagePin::Digest(_)), ImagePin::Digest(_)) if *pin != build)
        })
    }
}
