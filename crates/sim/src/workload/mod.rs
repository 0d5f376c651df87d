//! What clients ask for. They choose among what the store shows, and call `Control` as the API does.

mod groups;

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use stowline_control::{
    AttributeChange, Control, DEFAULT_CLUSTER, Error, LaunchRequest, NewService, Removal,
};
use stowline_model::id::{InstanceId, TaskId};
use stowline_model::observation::{Stop, StopCode};
use stowline_model::record::{Document, JoinToken};
use stowline_model::rules::Rules;
use stowline_model::service::{OnFailure, Scheduling, Service, ServiceStatus, Settings, Template};
use stowline_model::time::Timestamp;
use stowline_placement::Request;

use crate::Sabotage;
use crate::blueprint::{self, Blueprint, RACK, RACKS};
use crate::judge::{self, Claim, node_of};
use crate::scene::{Name, Scene, trace};
use crate::tally::Path;

pub(crate) const TOKEN: &str = "token";
const MAX_SERVICES: usize = 4;

/// `None` when there is nothing to ask it of.
type Outcome = Option<Result<Vec<Claim>, Error>>;

struct Client<'a> {
    scene: &'a mut Scene,
    control: &'a mut Control,
    now: Timestamp,
}

pub(crate) fn set_up(scene: &mut Scene, control: &mut Control, now: Timestamp) -> Vec<Claim> {
    let (digest, cluster) = (TOKEN.to_owned(), DEFAULT_CLUSTER.to_owned());
    let expires_at = now + Duration::from_secs(365 * 24 * 3600);
    let token = JoinToken { digest, cluster, expires_at, ..JoinToken::default() };
    control.create_token(token).expect("the default cluster takes a token");
    if scene.rng.u32(..5) < 2 {
        Client { scene, control, now }.create_groups().expect("the groups are sound");
    }
    Vec::new()
}

/// One request, chosen by the seed.
pub(crate) fn request(scene: &mut Scene, control: &mut Control, now: Timestamp) -> Vec<Claim> {
    let mut client = Client { scene, control, now };
    let choices = if client.scene.cloud.groups.is_empty() { 100 } else { 112 };
    let outcome = match client.scene.rng.u32(..choices) {
        0..22 => client.run_task(),
        22..36 => client.any_task().and_then(|task| client.stop_task(task)),
        36..50 => client.create_service(),
        50..62 => client.scale(),
        62..76 => client.deploy(),
        76..80 => client.any_service().and_then(|service| client.delete_service(&service)),
        80..82 => client.stop_rollout(),
        82..85 => client.protect(),
        85..93 => client.drain(),
        93..99 => client.rack(),
        99 => client.deregister(),
        _ => client.change_group(),
    };
    client.claims(outcome)
}

/// Deletes every service and some node groups, and stops every other task.
pub(crate) fn tear_down(scene: &mut Scene, control: &mut Control, now: Timestamp) -> Vec<Claim> {
    let mut client = Client { scene, control, now };
    let mut outcomes: Vec<_> =
        client.services().iter().map(|service| client.delete_service(service)).collect();
    let tasks = client.scene.store.live_tasks().filter(|(_, launch)| launch.owner.is_none());
    let tasks: Vec<_> = tasks.map(|(task, _)| task.id).collect();
    outcomes.extend(tasks.into_iter().map(|task| client.stop_task(task)));
    for name in client.group_names() {
        if client.scene.rng.bool() {
            outcomes.push(client.delete_group(name, Removal::StopTasks));
        }
    }
    outcomes.into_iter().flat_map(|outcome| client.claims(outcome)).collect()
}

impl Client<'_> {
    fn claims(&mut self, outcome: Outcome) -> Vec<Claim> {
        outcome.unwrap_or(Ok(Vec::new())).unwrap_or_else(|error| {
            trace!(self.scene, "client is refused: {error}");
            Vec::new()
        })
    }

    fn services(&self) -> Vec<Service> {
        let all = self.control.services(DEFAULT_CLUSTER, None);
        all.filter(|service| service.status == ServiceStatus::Active).cloned().collect()
    }

    fn any_service(&mut self) -> Option<Service> {
        self.scene.pick_any(self.services())
    }

    fn any_task(&mut self) -> Option<TaskId> {
        let tasks = self.scene.store.live_tasks().map(|(task, _)| task.id).collect();
        self.scene.pick_any(tasks)
    }

    fn any_instance(&mut self) -> Option<(InstanceId, Name)> {
        let instances = self.scene.store.instances().map(|it| (it.id, Name::Node(node_of(it)))).collect();
        self.scene.pick_any(instances)
    }

    /// Whether a node group launched it. Such a group drains its instances by itself, and expects them to keep its shape.
    fn is_launched(&self, id: InstanceId) -> bool {
        self.control.machine_of(id).is_some()
    }

    fn register(&mut self, finishes: bool, scheduling: Scheduling) -> Rc<Blueprint> {
        let providers = if scheduling == Scheduling::Daemon { Vec::new() } else { self.any_providers() };
        let blueprint = Blueprint::add(self.scene, finishes, providers);
        trace!(self.scene, "client registers {}", blueprint.describe());
        let (family, by) = (&blueprint.spec.family, String::new());
        let registered =
            self.control.register_definition(family, Document::default(), Vec::new(), by, self.now);
        registered.expect("a definition without tags is accepted");
        blueprint
    }

    fn template(&mut self, scheduling: Scheduling) -> Template {
        let blueprint = self.register(false, scheduling);
        let strategy = self.strategy(&blueprint);
        Template {
            spec: Arc::clone(&blueprint.spec),
            rules: blueprint.rules.clone(),
            strategy,
            ..Template::default()
        }
    }

    fn run_task(&mut self) -> Outcome {
        let (finishes, distinct_instance) = (self.scene.rng.bool(), self.scene.one_in(4));
        let (blueprint, count) = (self.register(finishes, Scheduling::Replica), self.scene.rng.u32(1..=3));
        let (group, strategies) =
            (format!("group{}", self.scene.rng.u32(..3)), blueprint::strategies(self.scene));
        trace!(self.scene, "client runs {count} of it in {group}, distinct {distinct_instance}");
        let mut rules = Rules { distinct_instance, strategies, ..blueprint.rules.clone() };
        if self.scene.sabotage == Some(Sabotage::DropConstraints) {
            rules.member_of.clear();
        }
        let request = LaunchRequest {
            cluster: DEFAULT_CLUSTER.to_owned(),
            spec: Arc::clone(&blueprint.spec),
            placement: Request::new(blueprint.spec.demand(), &group, &rules).expect("its constraints parse"),
            group,
            started_by: None,
            launch_type: "EC2".to_owned(),
            strategy: self.strategy(&blueprint),
            tags: Vec::new(),
            details: Document::default(),
        };
        Some(self.control.run_tasks(request, count, self.now).map(|launched| {
            if !launched.failures.is_empty() {
                self.scene.saw(Path::Unplaced);
            }
            for it in &launched.tasks {
                judge::placed(self.scene, self.control, &it.task, &it.launch, distinct_instance);
            }
            launched.tasks.iter().map(|it| Claim::Launched(it.task.id)).collect()
        }))
    }

    fn stop_task(&mut self, task: TaskId) -> Outcome {
        trace!(self.scene, "client stops {}", Name::Task(task));
        let stop = Stop { code: StopCode::UserInitiated, reason: "Task stopped by user".to_owned() };
        Some(
            self.control
                .stop_task(DEFAULT_CLUSTER, task, stop, self.now)
                .map(|_| vec![Claim::Stopping(task)]),
        )
    }

    fn protect(&mut self) -> Outcome {
        let (task, seconds) = (self.any_task()?, self.scene.rng.u64(60..=180));
        trace!(self.scene, "client protects {} for {seconds} s", Name::Task(task));
        let until = self.now + Duration::from_secs(seconds);
        Some(self.control.protect_task(DEFAULT_CLUSTER, task, Some(until)).map(|()| Vec::new()))
    }

    fn create_service(&mut self) -> Outcome {
        let name = format!("s{}", self.scene.index(MAX_SERVICES));
        if self.control.active_service(DEFAULT_CLUSTER, &name).is_ok() {
            return self.deploy();
        }
        let scheduling = if self.scene.one_in(4) { Scheduling::Daemon } else { Scheduling::Replica };
        let (template, scene) = (self.template(scheduling), &mut *self.scene);
        let on_failure = scene.pick(&[OnFailure::KeepTrying, OnFailure::Stop, OnFailure::RollBack]);
        let mut settings =
            Settings { on_failure, grace_seconds: scene.pick(&[0, 30]), ..Settings::default() };
        if scheduling == Scheduling::Daemon {
            (settings.minimum_percent, settings.maximum_percent) = (scene.pick(&[0, 0, 50]), 100);
        } else {
            (settings.minimum_percent, settings.maximum_percent) =
                scene.pick(&[(100, 200), (100, 200), (50, 100), (0, 100), (50, 150), (100, 125)]);
            settings.desired = scene.rng.u32(1..=5);
            settings.rebalance = scene.rng.bool();
            settings.rules.distinct_instance = scene.one_in(5);
            settings.rules.strategies = blueprint::strategies(scene);
        }
        let Settings { desired, minimum_percent, maximum_percent, ref rules, .. } = settings;
        trace!(
            scene,
            "client creates {scheduling:?} service {name} of it: {desired} tasks, {minimum_percent} % to \
             {maximum_percent} %, {on_failure:?}, distinct {}",
            rules.distinct_instance
        );
        let (cluster, family) = (DEFAULT_CLUSTER.to_owned(), template.spec.family.clone());
        let tags = Vec::new();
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

    fn scale(&mut self) -> Outcome {
        let Service { key, name, settings, .. } =
            self.any_service().filter(|it| it.scheduling == Scheduling::Replica)?;
        let desired = self.scene.rng.u32(0..=7);
        trace!(self.scene, "client scales {name} to {desired}");
        let updated = self.control.update_service(
            DEFAULT_CLUSTER,
            &name,
            Settings { desired, ..settings },
            stowline_control::Deploy::No,
            self.now,
        );
        Some(updated.map(|()| vec![Claim::Scaled(key, desired)]))
    }

    fn deploy(&mut self) -> Outcome {
        let Service { key, name, settings, scheduling, .. } = self.any_service()?;
        let template = self.template(scheduling);
        trace!(self.scene, "client deploys it to {name}");
        let claim = Claim::Deployed(key, template.spec.family.clone());
        let updated = self.control.update_service(
            DEFAULT_CLUSTER,
            &name,
            settings,
            stowline_control::Deploy::Forced(template),
            self.now,
        );
        Some(updated.map(|()| vec![claim]))
    }

    fn stop_rollout(&mut self) -> Outcome {
        let Service { name, rollout, .. } = self.any_service()?;
        trace!(self.scene, "client stops the deployment of {name}");
        Some(
            self.control
                .stop_rollout(DEFAULT_CLUSTER, &name, &rollout.id, None, self.now)
                .map(|()| Vec::new()),
        )
    }

    fn delete_service(&mut self, service: &Service) -> Outcome {
        trace!(self.scene, "client deletes {}", service.name);
        let deleted = self.control.delete_service(DEFAULT_CLUSTER, &service.name, true, self.now);
        Some(deleted.map(|()| vec![Claim::Deleted(service.key)]))
    }

    fn drain(&mut self) -> Outcome {
        let (id, name) = self.any_instance()?;
        let draining = !self.control.any_instance(id)?.record.draining && !self.scene.one_in(3);
        trace!(self.scene, "client sets {name} to draining {draining}");
        self.scene.judge.undrained.extend((!draining).then_some(id));
        let claim = (!self.is_launched(id)).then_some(Claim::Draining(id, draining));
        Some(self.control.set_draining(DEFAULT_CLUSTER, id, draining).map(|()| Vec::from_iter(claim)))
    }

    fn rack(&mut self) -> Outcome {
        let (instance, name) = self.any_instance().filter(|&(id, _)| !self.is_launched(id))?;
        let rack = (!self.scene.one_in(4)).then(|| self.scene.pick(&RACKS));
        trace!(self.scene, "client puts {name} in rack {rack:?}");
        let change = [AttributeChange { instance, name: RACK.to_owned(), value: rack.map(str::to_owned) }];
        let changed = match rack {
            Some(_) => self.control.put_attributes(DEFAULT_CLUSTER, &change),
            None => self.control.delete_attributes(DEFAULT_CLUSTER, &change).map(drop),
        };
        Some(changed.map(|()| vec![Claim::Racked(instance, rack)]))
    }

    fn deregister(&mut self) -> Outcome {
        let ((id, name), force) = (self.any_instance()?, !self.scene.one_in(4));
        trace!(self.scene, "client deregisters {name}, force {force}");
        let deregistered = self.control.deregister_instance(DEFAULT_CLUSTER, id, force, self.now);
        Some(deregistered.map(|()| vec![Claim::Deregistered(id)]))
    }
}
