//! Services: what users ask of them, and when the scheduler looks at them.
//!
//! Nothing polls. Whatever could change a service's next step marks it as dirty, and the next tick
//! makes one pass over it ([`reconciler`]). A pass works from the present state alone, so it can be repeated at any time.

mod daemon;
mod data;
mod displacement;
mod failures;
mod pins;
mod progress;
mod protection;
mod provider_shares;
mod reconciler;
mod replica;
mod rollout;
mod stateful;
mod stop_order;
mod summary;
mod trial_placement;

use std::collections::BTreeSet;
use std::ops::Bound;
use std::sync::Arc;
use std::time::Duration;

use stowline_model::event::{Blocker, EventKind};
use stowline_model::id::{InstanceId, TaskId};
use stowline_model::record::{RecordKey, Tag};
use stowline_model::resources::Demand;
use stowline_model::service::{
    History, Scheduling, Service, ServiceKey, ServiceStatus, Settings, StopReason, Template,
};
use stowline_model::time::Timestamp;

pub(crate) use self::data::check_tags;
pub(crate) use self::progress::RECONNECTION_TIME;
use self::reconciler::ServiceReconciler;
pub(crate) use self::reconciler::request;
pub use self::summary::ServiceSummary;
use crate::clusters::is_name;
use crate::error::{Limited, within};
use crate::timers::Timer;
use crate::{Control, DELETED_RETENTION, Error, tags};

const MAX_SERVICES: usize = 100_000;
/// A tick begins no new pass once it has looked at this many tasks, so that reads get their turn.
const WORK_PER_TICK: usize = 2000;
/// A pass costs this much apart from its tasks, in the units of [`WORK_PER_TICK`].
const WORK_PER_PASS: usize = 50;
/// From this size, a replica service pauses between passes, so that requests and agents get their turn.
const LARGE_SERVICE: usize = 1000;
/// The time from the start of one pass to the start of the next grows by this much for each task. That is about five
/// times what a pass takes.
const PAUSE_PER_TASK: Duration = Duration::from_micros(5);

pub struct ServiceState {
    pub record: Service,
    /// These are the service's tasks that have not ended.
    pub tasks: BTreeSet<TaskId>,
    /// The counts are the numbers of its PENDING and its RUNNING tasks.
    counts: [usize; 2],
    /// This many of its tasks are on nodes that are not supervised.
    pub(crate) unsupervised: usize,
    /// `holds` holds room that a daemon or a stateful service keeps for itself on an instance while it waits to start
    /// there.
    holds: Vec<(InstanceId, Demand)>,
    /// The service's tasks have recently failed on these instances.
    failed_on: BTreeSet<InstanceId>,
    /// `kept_on_draining` holds the draining instances on which a daemon is staying for the sake of other tasks.
    kept_on_draining: BTreeSet<InstanceId>,
    last_reconciled_at: Timestamp,
}

impl ServiceState {
    fn paused_until(&self, now: Timestamp) -> Option<Timestamp> {
        let size = u32::try_from(self.tasks.len()).ok().filter(|&size| size as usize >= LARGE_SERVICE)?;
        let until = self.last_reconciled_at + PAUSE_PER_TASK * size;
        // A clock that was set back ends the rest.
        (self.last_reconciled_at..until).contains(&now).then_some(until)
    }
}

/// `Deploy` says what an update does about deployments.
pub enum Deploy {
    No,
    /// The template differs from the primary deployment's.
    Changed(Template),
    /// Every task is replaced, and the images are looked up again.
    Forced(Template),
}

pub struct NewService {
    pub cluster: String,
    pub name: String,
    pub scheduling: Scheduling,
    pub settings: Settings,
    pub template: Template,
    pub tags: Vec<Tag>,
    /// A retry that has the same digest gets the service that the first request made.
    pub creation_digest: Option<String>,
}

impl Control {
    /// Finds a recently deleted service too.
    pub fn service(&self, cluster: &str, name: &str) -> Result<&ServiceState, Error> {
        let key = self.cluster(cluster)?.services.get(name);
        key.and_then(|key| self.services.get(key)).ok_or(Error::ServiceNotFound)
    }

    pub fn active_service(&self, cluster: &str, name: &str) -> Result<&Service, Error> {
        let service = &self.service(cluster, name)?.record;
        if service.status == ServiceStatus::Active { Ok(service) } else { Err(Error::ServiceNotActive) }
    }

    /// Returns a cluster's services in the order of their names, whatever their status.
    pub fn services<'a>(
        &'a self,
        cluster: &str,
        after: Option<&'a str>,
    ) -> impl Iterator<Item = &'a Service> + use<'a> {
        let range = (after.map_or(Bound::Unbounded, Bound::Excluded), Bound::Unbounded);
        let keys = self
            .clusters
            .get(cluster)
            .into_iter()
            .flat_map(move |cluster| cluster.services.range::<str, _>(range));
        keys.filter_map(|(_, key)| Some(&self.services.get(key)?.record))
    }

    pub fn create_service(&mut self, mut new: NewService, now: Timestamp) -> Result<(), Error> {
        let earlier = match self.service(&new.cluster, &new.name) {
            Ok(ServiceState { record, .. }) => match record.status {
                ServiceStatus::Active
                    if new.creation_digest.is_some() && record.creation_digest == new.creation_digest =>
                {
                    return Ok(());
                }
                ServiceStatus::Active => return Err(Error::ServiceExists),
                ServiceStatus::Draining => return Err(Error::ServiceDraining),
                ServiceStatus::Inactive { .. } => Some(record.key),
            },
            Err(Error::ServiceNotFound) if is_name(&new.name) => None,
            Err(Error::ServiceNotFound) => return Err(Error::ServiceName(new.name)),
            Err(other) => return Err(other),
        };
        within(Limited::Services, self.services.len() + 1, MAX_SERVICES)?;
        within(Limited::Tasks, new.settings.desired as usize, self.limits.max_tasks)?;
        self.check_strategy(&new.cluster, &new.template.strategy)?;
        new.tags = tags::merged(&[], new.tags)?;
        check_tags(&new.tags)?;

        earlier.inspect(|&key| self.forget_service(key));
        self.counters.service += 1;
        self.touch(RecordKey::Counters);
        let service = self.begin_service(ServiceKey(self.counters.service), new, now);
        self.touch(RecordKey::Service(service.key));
        self.add_service(service);
        Ok(())
    }

    pub fn update_service(
        &mut self,
        cluster: &str,
        name: &str,
        mut settings: Settings,
        deploy: Deploy,
        now: Timestamp,
    ) -> Result<(), Error> {
        let mut service = self.active_service(cluster, name)?.clone();
        within(Limited::Tasks, settings.desired as usize, self.limits.max_tasks)?;
        let forced = matches!(deploy, Deploy::Forced(_));
        let template = match deploy {
            Deploy::No => None,
            Deploy::Changed(template) | Deploy::Forced(template) => Some(template),
        };
        template.iter().try_for_each(|template| self.check_strategy(cluster, &template.strategy))?;
        if service.scheduling == Scheduling::Daemon {
            settings.desired = service.settings.desired;
        }
        service.steady &= template.is_none() && settings.desired == service.settings.desired;
        let before = Arc::new(std::mem::replace(&mut service.settings, settings));
        service.primary.settings =
            template.as_ref().map(|_| service.primary.settings.take().unwrap_or(before));
        service.moving = None;
        // Whoever changed something wants to hear if it has not helped.
        service.reported_blockers.clear();
        if let Some(template) = template {
            self.deploy(&mut service, template, forced, now);
        }
        self.mark_dirty(service.key);
        self.save_service(service);
        Ok(())
    }

    pub fn delete_service(
        &mut self,
        cluster: &str,
        name: &str,
        force: bool,
        now: Timestamp,
    ) -> Result<(), Error> {
        let mut service = self.service(cluster, name)?.record.clone();
        if service.status != ServiceStatus::Active {
            return Ok(());
        }
        if service.scheduling == Scheduling::Replica && service.settings.desired > 0 && !force {
            return Err(Error::ServiceScaled);
        }
        rollout::interrupt(&mut service, StopReason::ServiceDeleted, now);
        service.status = ServiceStatus::Draining;
        service.settings.desired = 0;
        self.mark_dirty(service.key);
        self.save_service(service);
        Ok(())
    }

    /// Adds an event about something that only the API layer knows.
    pub fn add_service_event(
        &mut self,
        cluster: &str,
        name: &str,
        kind: EventKind,
        now: Timestamp,
    ) -> Result<(), Error> {
        let mut service = self.active_service(cluster, name)?.clone();
        self.event(&mut service, kind, now);
        self.save_service(service);
        Ok(())
    }

    pub(crate) fn add_service(&mut self, record: Service) {
        let key = record.key;
        if let Some(cluster) = self.clusters.get_mut(&record.cluster) {
            // One that was deleted with an earlier cluster of this name may still be stored.
            let named = cluster.services.entry(record.name.clone()).or_insert(key);
            *named = key.max(*named);
            cluster.daemons.extend((record.scheduling == Scheduling::Daemon).then_some(key));
        }
        if let ServiceStatus::Inactive { since } = record.status {
            self.timers.set(Timer::ForgetService(key), since + DELETED_RETENTION);
        }
        self.homes.extend(record.data.homes.iter().map(|home| (home.instance, key)));
        let state = ServiceState {
            record,
            tasks: BTreeSet::new(),
            counts: [0; 2],
            unsupervised: 0,
            holds: Vec::new(),
            failed_on: BTreeSet::new(),
            kept_on_draining: BTreeSet::new(),
            last_reconciled_at: Timestamp(0),
        };
        self.services.insert(key, state);
        self.mark_dirty(key);
    }

    /// Saves a service's record. Every change goes through here, so that the store always follows.
    pub(crate) fn save_service(&mut self, mut service: Service) {
        if service.service_deployment.finished_at.is_none() {
            service.service_deployment.settings.clone_from(&service.settings);
        }
        let Some(state) = self.services.get_mut(&service.key).filter(|state| state.record != service) else {
            return;
        };
        if state.record.service_deployment != service.service_deployment {
            self.pending.history.push((
                service.key,
                History::ServiceDeployment(Box::new(service.service_deployment.clone())),
            ));
        }
        self.pending.records.insert(RecordKey::Service(service.key));
        // What a new node could hold depends on the daemons that it would run.
        let runs = |service: &Service| {
            (service.status, service.target().map(|deployment| deployment.id), service.settings.rules.clone())
        };
        let resized = service.scheduling == Scheduling::Daemon && runs(&service) != runs(&state.record);
        let cluster = resized.then(|| service.cluster.clone());
        let is_unbound = state.record.storage().is_some() && service.storage().is_none();
        let (key, left) = (service.key, std::mem::replace(&mut state.record, service).data.homes);
        if left != state.record.data.homes {
            left.iter().for_each(|home| _ = self.homes.remove(&(home.instance, key)));
            self.homes.extend(state.record.data.homes.iter().map(|home| (home.instance, key)));
            left.iter().for_each(|home| self.mark_node_group_dirty(home.instance));
        }
        if is_unbound {
            self.reconsider_lost_tasks(key);
        }
        cluster.inspect(|cluster| self.wake_waiting(cluster));
    }

    pub(crate) fn forget_service(&mut self, key: ServiceKey) {
        let Some(ServiceState { record, .. }) = self.services.remove(&key) else { return };
        if let Some(cluster) = self.clusters.get_mut(&record.cluster) {
            cluster.daemons.remove(&key);
            if cluster.services.get(&record.name) == Some(&key) {
                cluster.services.remove(&record.name);
            }
        }
        self.timers.cancel(&Timer::ForgetService(key));
        self.touch(RecordKey::Service(key));
        self.pending.history.push((key, History::Forget));
    }

    pub(crate) fn mark_dirty(&mut self, key: ServiceKey) {
        self.dirty_services.extend(self.services.get(&key).map(|service| (service.record.scheduling, key)));
    }

    pub(crate) fn wake_waiting(&mut self, cluster: &str) {
        self.mark_queues_dirty(cluster);
        let waiting = self.clusters.get_mut(cluster).map(|cluster| std::mem::take(&mut cluster.waiting));
        waiting.into_iter().flatten().for_each(|key| self.mark_dirty(key));
    }

    /// Marks as dirty the services that run or might run on an instance, and its node group.
    pub(crate) fn instance_changed(&mut self, id: InstanceId) {
        self.mark_dependents_dirty(id, |_| true);
    }

    /// A steady service has no task to start or stop, so it makes no difference to it which of its nodes
    /// can be reached. That spares a pass for every task when a whole fleet dials again.
    pub(crate) fn link_changed(&mut self, id: InstanceId) {
        self.mark_dependents_dirty(id, |service| {
            !service.steady
                || service
                    .reported_blockers
                    .iter()
                    .any(|reported| matches!(reported.blocker, Blocker::Data(_)))
        });
    }

    fn mark_dependents_dirty(&mut self, id: InstanceId, is_affected: impl Fn(&Service) -> bool) {
        let Some(instance) = self.instances.get(&id) else { return };
        let Some(cluster) = self.clusters.get_mut(&instance.record.cluster) else { return };
        let mut keys = std::mem::take(&mut cluster.waiting);
        keys.extend(&cluster.daemons);
        let owners =
            instance.tasks.iter().filter_map(|task| Some(self.tasks.get(task)?.launch.owner?.service));
        keys.extend(
            owners.filter(|key| self.services.get(key).is_some_and(|state| is_affected(&state.record))),
        );
        let cluster = instance.record.cluster.clone();
        keys.into_iter().for_each(|key| self.mark_dirty(key));
        self.mark_queues_dirty(&cluster);
        self.mark_node_group_dirty(id);
    }

    /// Reconciles the dirty daemon services. They are not counted as work, so that a busy one cannot keep the replicas
    /// waiting for ever.
    pub(crate) fn reconcile_daemons(&mut self, now: Timestamp) {
        let mut after = Bound::Unbounded;
        while let Some(&next @ (Scheduling::Daemon, key)) =
            self.dirty_services.range((after, Bound::Unbounded)).next()
        {
            self.dirty_services.remove(&next);
            ServiceReconciler::run(self, key, now);
            after = Bound::Excluded(next);
        }
    }

    /// Reconciles the dirty replica services in turn. One that becomes dirty again waits for the rest.
    pub(crate) fn reconcile_replicas(&mut self, now: Timestamp) {
        let (mut work, mut wrapped) = (0, false);
        while work < WORK_PER_TICK {
            let after = Bound::Excluded((Scheduling::Replica, self.last_reconciled));
            let Some(&next @ (_, key)) = self.dirty_services.range((after, Bound::Unbounded)).next() else {
                if std::mem::replace(&mut wrapped, true) {
                    return;
                }
                self.last_reconciled = ServiceKey(0);
                continue;
            };
            self.dirty_services.remove(&next);
            self.last_reconciled = key;
            let Some(service) = self.services.get_mut(&key) else { continue };
            match service.paused_until(now) {
                Some(until) => self.timers.advance(Timer::ReconcileService(key), until),
                None => {
                    service.last_reconciled_at = now;
                    work += WORK_PER_PASS + ServiceReconciler::run(self, key, now);
                }
            }
        }
    }
}
