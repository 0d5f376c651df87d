//! What clients ask of services.

use std::sync::Arc;

use stowline_control::{DEFAULT_CLUSTER, Deploy, NewService, Resource};
use stowline_model::options::Drain;
use stowline_model::record::Tag;
use stowline_model::service::{OnFailure, Scheduling, Service, Settings, Template};
use stowline_model::stateful::{STATEFUL_TAG, Storage};

use super::{Client, Outcome};
use crate::blueprint;
use crate::judge::{self, Claim};
use crate::scene::trace;
use crate::tally::Path;

const MAX_SERVICES: usize = 4;

fn stateful_tag(value: bool) -> Tag {
    Tag { key: STATEFUL_TAG.to_owned(), value: value.to_string() }
}

impl Client<'_> {
    fn template(&mut self, scheduling: Scheduling, storage: Option<Storage>) -> Template {
        let blueprint = self.register(false, scheduling, storage);
        let strategy = self.strategy(&blueprint);
        Template {
            spec: Arc::clone(&blueprint.spec),
            rules: blueprint.rules.clone(),
            strategy,
            drain: Drain::for_feeds(&blueprint.spec),
            ..Template::default()
        }
    }

    /// Every revision of a service mounts the same volume.
    fn storage(&self, service: &Service) -> Option<Storage> {
        self.scene.blueprint(&service.primary.template.spec).storage
    }

    pub(super) fn create_service(&mut self) -> Outcome {
        let name = format!("s{}", self.scene.index(MAX_SERVICES));
        if self.control.active_service(DEFAULT_CLUSTER, &name).is_ok() {
            return self.deploy();
        }
        let scheduling = if self.scene.one_in(4) { Scheduling::Daemon } else { Scheduling::Replica };
        let storage = self.scene.pick(&[
            None,
            None,
            None,
            Some(Storage::Node),
            Some(Storage::Node),
            Some(Storage::Network),
        ]);
        let (template, scene) = (self.template(scheduling, storage), &mut *self.scene);
        let is_tagged = scene.one_in(10);
        let on_failure = scene.pick(&[OnFailure::KeepTrying, OnFailure::Stop, OnFailure::RollBack]);
        let mut settings = Settings {
            circuit_breaker: on_failure.into(),
            grace_seconds: scene.pick(&[0, 30]),
            ..Settings::default()
        };
        if scheduling == Scheduling::Daemon {
            (settings.minimum_percent, settings.maximum_percent) = (scene.pick(&[0, 0, 50]), 100);
            settings.minimum_is_given = settings.minimum_percent > 0 || scene.one_in(3);
        } else {
            (settings.minimum_percent, settings.maximum_percent) =
                scene.pick(&[(100, 200), (100, 200), (50, 100), (0, 100), (50, 150), (100, 125)]);
            settings.desired = if storage.is_some() && !scene.one_in(6) { 1 } else { scene.rng.u32(1..=5) };
            settings.rebalance = scene.rng.bool();
            settings.rules.distinct_instance = scene.one_in(5);
            settings.rules.strategies = blueprint::strategies(scene);
        }
        let Settings { desired, minimum_percent, maximum_percent, ref rules, .. } = settings;
        trace!(
            scene,
            "client creates {scheduling:?} service {name} of it: {desired} tasks, {minimum_percent} % to \
             {maximum_percent} %, {on_failure:?}, distinct {}, tagged {is_tagged}",
            rules.distinct_instance
        );
        let (cluster, family) = (DEFAULT_CLUSTER.to_owned(), template.spec.family.clone());
        let tags = Vec::from_iter(is_tagged.then(|| stateful_tag(true)));
        let new = NewService {
            cluster,
            name: name.clone(),
            scheduling,
            settings,
            template,
            tags,
            creation_digest: None,
        };
        Some(self.control.create_service(new, self.now).and_then(|()| {
            let key = self.control.active_service(DEFAULT_CLUSTER, &name)?.key;
            let count = (scheduling == Scheduling::Replica).then_some(Claim::Scaled(key, desired));
            Ok(count.into_iter().chain([Claim::Deployed(key, family)]).collect())
        }))
    }

    pub(super) fn scale(&mut self) -> Outcome {
        let service = self.any_service().filter(|service| service.scheduling == Scheduling::Replica)?;
        let most = if self.storage(&service).is_some() && !self.scene.one_in(5) { 1 } else { 7 };
        let (Service { key, name, settings, .. }, desired) = (service, self.scene.rng.u32(0..=most));
        trace!(self.scene, "client scales {name} to {desired}");
        let updated = self.control.update_service(
            DEFAULT_CLUSTER,
            &name,
            Settings { desired, ..settings },
            Deploy::No,
            self.now,
        );
        Some(updated.map(|()| vec![Claim::Scaled(key, desired)]))
    }

    pub(super) fn deploy(&mut self) -> Outcome {
        let service = self.any_service()?;
        let template = self.template(service.scheduling, self.storage(&service));
        let Service { key, name, settings, .. } = service;
        trace!(self.scene, "client deploys it to {name}");
        let claim = Claim::Deployed(key, template.spec.family.clone());
        let updated = self.control.update_service(
            DEFAULT_CLUSTER,
            &name,
            settings,
            if self.scene.rng.bool() { Deploy::Forced(template) } else { Deploy::Changed(template) },
            self.now,
        );
        Some(updated.map(|()| vec![claim]))
    }

    pub(super) fn stop_service_deployment(&mut self) -> Outcome {
        let Service { name, service_deployment: rollout, .. } = self.any_service()?;
        trace!(self.scene, "client stops the deployment of {name}");
        Some(
            self.control
                .stop_service_deployment(DEFAULT_CLUSTER, &name, &rollout.id, None, self.now)
                .map(|()| Vec::new()),
        )
    }

    pub(super) fn delete_service(&mut self, service: &Service) -> Outcome {
        trace!(self.scene, "client deletes {}", service.name);
        let deleted = self.control.delete_service(DEFAULT_CLUSTER, &service.name, true, self.now);
        Some(deleted.map(|()| vec![Claim::Deleted(service.key)]))
    }

    /// Deploys the present revision again, or goes back to one that the service has not yet left behind.
    pub(super) fn redeploy(&mut self) -> Outcome {
        let mut services = self.services();
        if !self.scene.one_in(3) {
            services.retain(|service| !service.earlier.is_empty());
        }
        let service = self.scene.pick_any(services)?;
        let chosen = self.scene.pick_any(service.earlier.iter().collect()).unwrap_or(&service.primary);
        let (template, name) = (Template::clone(&chosen.template), &service.name);
        let family = template.spec.family.clone();
        let forced = family == service.primary.template.spec.family || self.scene.one_in(5);
        trace!(self.scene, "client deploys {family} to {name} again, forced {forced}");
        self.scene.judge.renewed.extend(forced.then_some(family));
        let deploy = if forced { Deploy::Forced(template) } else { Deploy::Changed(template) };
        let updated =
            self.control.update_service(DEFAULT_CLUSTER, name, service.settings.clone(), deploy, self.now);
        if !forced
            && self
                .control
                .active_service(DEFAULT_CLUSTER, name)
                .is_ok_and(|updated| updated.primary.id == chosen.id)
        {
            self.scene.saw(Path::Returned);
        }
        Some(updated.map(|()| Vec::new()))
    }

    pub(super) fn release(&mut self, service: &Service) -> Outcome {
        trace!(self.scene, "client releases {}", service.name);
        let released = self.control.release_service(DEFAULT_CLUSTER, &service.name, self.now);
        Some(released.map(|_| {
            judge::released(self.scene, service.key);
            Vec::new()
        }))
    }

    pub(super) fn tag(&mut self) -> Outcome {
        let (name, value) =
            (self.any_service()?.name, self.scene.pick(&[None, Some(true), Some(true), Some(false)]));
        trace!(self.scene, "client tags {name} as stateful {value:?}");
        let resource = Resource::Service(DEFAULT_CLUSTER.to_owned(), name);
        let tagged = match value {
            Some(value) => self.control.tag(&resource, vec![stateful_tag(value)]),
            None => self.control.untag(&resource, &[STATEFUL_TAG.to_owned()]),
        };
        Some(tagged.map(|()| Vec::new()))
    }
}
