//! Services: what users ask of them, and when the scheduler looks at them.
//!
//! Nothing polls. Whatever could change a service's next step stirs it, and the next tick makes one
//! [`pass`] over it. A pass works from the present state alone, so it can be repeated at any time.

mod daemon;
mod pass;
mod progress;
mod protection;
mod replica;
mod rollout;
mod room;
mod victims;

use std::collections::BTreeSet;
use std::ops::Bound;

use stowline_model::id::{InstanceId, TaskId};
use stowline_model::record::{RecordKey, Tag};
use stowline_model::resources::Demand;
use stowline_model::service::{History, Scheduling, Service, ServiceKey, ServiceStatus, Settings, Template};
use stowline_model::time::Timestamp;

use self::pass::Pass;
use crate::clusters::is_name;
use crate::error::{Limited, within};
use crate::timers::Timer;
use crate::{AFTERLIFE, Control, Error, tags};

const MAX_SERVICES: usize = 100_000;
/// A tick begins no new pass once it has looked at this many tasks, so that reads get their turn.
const WORK_PER_TICK: usize = 2000;
/// What a pass costs apart from its tasks, in the same units.
const WORK_PER_PASS: usize = 50;

pub struct ServiceState {
    pub record: Service,
    /// Its tasks that have not ended.
    pub tasks: BTreeSet<TaskId>,
    /// Room that a daemon keeps for itself on an instance while it waits to try there again.
    holds: Vec<(InstanceId, Demand)>,
    /// Where its tasks have failed lately.
    failed_on: BTreeSet<InstanceId>,
    /// The draining instances on which a daemon is staying for the sake of other tasks.
    lingering: BTreeSet<InstanceId>,
}

pub struct NewService {
    pub cluster: String,
    pub name: String,
    pub scheduling: Scheduling,
    pub settings: Settings,
    pub template: Template,
    pub tags: Vec<Tag>,
    /// A retry that has the same one gets the service that the first request made.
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

    /// A cluster's services in the order of their names, whatever their status.
    pub fn services<'a>(
        &'a self,
        cluster: &str,
        after: Option<&'a str>,
    ) -> impl Iterator<Item = &'a Service> + use<'a> {
        let range = (after.map_or(Bound::Unbounded, Bound::Excluded), Bound::Unbounded);
        let keys =
            self.clusters.get(cluster).into_iter().flat_map(move |it| it.services.range::<str, _>(range));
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
        new.tags = tags::merged(&[], new.tags)?;

        earlier.inspect(|&key| self.forget_service(key));
        self.counters.service += 1;
        self.touch(RecordKey::Counters);
        let service = self.begin_service(ServiceKey(self.counters.service), new, now);
        self.touch(RecordKey::Service(service.key));
        self.add_service(service);
        Ok(())
    }

    /// With a template, starts a new deployment.
    pub fn update_service(
        &mut self,
        cluster: &str,
        name: &str,
        mut settings: Settings,
        template: Option<Template>,
        now: Timestamp,
    ) -> Result<(), Error> {
        let mut service = self.active_service(cluster, name)?.clone();
        within(Limited::Tasks, settings.desired as usize, self.limits.max_tasks)?;
        if service.scheduling == Scheduling::Daemon {
            settings.desired = service.settings.desired;
        }
        service.steady &= template.is_none() && settings.desired == service.settings.desired;
        service.settings = settings;
        service.moving = None;
        // Whoever changed something wants to hear if it has not helped.
        service.complaints.clear();
        if let Some(template) = template {
            self.deploy(&mut service, template, now);
        }
        self.stir(service.key);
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
        rollout::interrupt(&mut service, "The service was deleted.", now);
        service.status = ServiceStatus::Draining;
        service.settings.desired = 0;
        self.stir(service.key);
        self.save_service(service);
        Ok(())
    }

    /// Adds an event that the scheduler itself would not know to.
    pub fn remark(&mut self, cluster: &str, name: &str, text: &str, now: Timestamp) -> Result<(), Error> {
        let mut service = self.active_service(cluster, name)?.clone();
        self.event(&mut service, text, now);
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
            self.timers.set(Timer::ForgetService(key), since + AFTERLIFE);
        }
        let state = ServiceState {
            record,
            tasks: BTreeSet::new(),
            holds: Vec::new(),
            failed_on: BTreeSet::new(),
            lingering: BTreeSet::new(),
        };
        self.services.insert(key, state);
        self.stir(key);
    }

    /// The one way to change a service's record, so that the store always follows.
    pub(crate) fn save_service(&mut self, mut service: Service) {
        if service.rollout.finished_at.is_none() {
            service.rollout.settings.clone_from(&service.settings);
        }
        let Some(state) = self.services.get_mut(&service.key).filter(|state| state.record != service) else {
            return;
        };
        if state.record.rollout != service.rollout {
            self.pending.history.push((service.key, History::Rollout(Box::new(service.rollout.clone()))));
        }
        self.pending.records.insert(RecordKey::Service(service.key));
        state.record = service;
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

    pub(crate) fn stir(&mut self, key: ServiceKey) {
        self.stirred.extend(self.services.get(&key).map(|service| (service.record.scheduling, key)));
    }

    pub(crate) fn wake_waiting(&mut self, cluster: &str) {
        let waiting = self.clusters.get_mut(cluster).map(|cluster| std::mem::take(&mut cluster.waiting));
        waiting.into_iter().flatten().for_each(|key| self.stir(key));
    }

    /// Stirs the services that run on an instance, and those that might.
    pub(crate) fn instance_changed(&mut self, id: InstanceId) {
        let Some(instance) = self.instances.get(&id) else { return };
        let Some(cluster) = self.clusters.get_mut(&instance.record.cluster) else { return };
        let mut keys = std::mem::take(&mut cluster.waiting);
        keys.extend(&cluster.daemons);
        keys.extend(
            instance.tasks.iter().filter_map(|task| Some(self.tasks.get(task)?.launch.owner?.service)),
        );
        keys.into_iter().for_each(|key| self.stir(key));
    }

    /// Takes the stirred services in turn, daemons first. One that is stirred again waits for the rest.
    pub(crate) fn reconcile(&mut self, now: Timestamp) {
        let mut work = 0;
        let (mut daemon_after, mut wrapped) = (Bound::Unbounded, false);
        while work < WORK_PER_TICK {
            let daemon = self.stirred.range((daemon_after, Bound::Unbounded)).next();
            let next = daemon.filter(|(scheduling, _)| *scheduling == Scheduling::Daemon).or_else(|| {
                self.stirred
                    .range((Bound::Excluded((Scheduling::Replica, self.last_reconciled)), Bound::Unbounded))
                    .next()
            });
            let Some(&(scheduling, key)) = next else {
                if std::mem::replace(&mut wrapped, true) {
                    return;
                }
                self.last_reconciled = ServiceKey(0);
                continue;
            };
            self.stirred.remove(&(scheduling, key));
            let looked_at = Pass::run(self, key, now);
            // Daemons are not counted, so that a busy one cannot keep the replicas waiting for ever.
            match scheduling {
                Scheduling::Daemon => daemon_after = Bound::Excluded((scheduling, key)),
                Scheduling::Replica => {
                    self.last_reconciled = key;
                    work += WORK_PER_PASS + looked_at;
                }
            }
        }
    }
}
