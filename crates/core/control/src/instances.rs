//! Container instances: their records, their place in a fleet, and their end.

use std::collections::BTreeSet;
use std::collections::btree_map::Entry;

use stowline_model::attribute::AVAILABILITY_ZONE;
use stowline_model::id::{InstanceId, TaskId};
use stowline_model::link::{Refusal, RefusalCode, StateKey};
use stowline_model::node::NodeHealth;
use stowline_model::record::{Instance, RecordKey};
use stowline_model::time::Timestamp;
use stowline_placement::Node;

use crate::failed_starts::SetAside;
use crate::links::Link;
use crate::node_state::instance_details;
use crate::timers::Timer;
use crate::{Control, DELETED_RETENTION, Effect, Error, LinkId};

pub struct InstanceState {
    pub record: Instance,
    /// These are the node's tasks that have not ended.
    pub tasks: BTreeSet<TaskId>,
    /// This many of the node's tasks are not daemons.
    pub(crate) workload: usize,
    pub(crate) link: Option<Link>,
    /// The agent was last heard at this time. It is set only if a link has ended since the state was loaded.
    pub(crate) last_heard: Option<Timestamp>,
    /// The agent last reported this health. It outlasts the link, so that a link that comes and goes hides nothing.
    pub(crate) health: NodeHealth,
    pub(crate) set_aside: SetAside,
    /// The cluster counts the node in this zone.
    pub(crate) zone: Option<String>,
}

impl InstanceState {
    /// Returns `None` while the node's agent is not connected.
    pub fn link(&self) -> Option<LinkId> {
        self.link.as_ref().map(|link| link.id)
    }

    pub fn is_registered(&self) -> bool {
        self.record.deregistered_at.is_none()
    }
}

impl Control {
    /// Finds a recently deregistered instance too.
    pub fn instance(&self, cluster: &str, id: InstanceId) -> Result<&InstanceState, Error> {
        self.any_instance(id)
            .filter(|instance| instance.record.cluster == cluster)
            .ok_or(Error::InstanceNotFound(id))
    }

    /// Looks in every cluster.
    pub fn any_instance(&self, id: InstanceId) -> Option<&InstanceState> {
        self.instances.get(&id)
    }

    pub fn registered_instance(&self, cluster: &str, id: InstanceId) -> Result<&InstanceState, Error> {
        let instance = self.instance(cluster, id)?;
        if instance.is_registered() { Ok(instance) } else { Err(Error::InstanceInactive(id)) }
    }

    pub(crate) fn add_instance(&mut self, record: Instance) {
        let id = record.id;
        self.instance_by_key.insert(record.key_digest.clone(), id);
        let state = InstanceState {
            record,
            tasks: BTreeSet::new(),
            workload: 0,
            link: None,
            last_heard: None,
            health: NodeHealth::default(),
            set_aside: SetAside::default(),
            zone: None,
        };
        self.instances.insert(id, state);
        self.index_instance(id);
    }

    /// Changes an instance's record. Every change goes through here, so that the store and the fleet always follow.
    pub(crate) fn change_instance(&mut self, id: InstanceId, change: impl FnOnce(&mut Instance)) {
        let Some(instance) = self.instances.get_mut(&id) else { return };
        let before = instance_details(&instance.record);
        change(&mut instance.record);
        instance.record.version += 1;
        if instance_details(&instance.record) != before {
            self.state_changed(id, StateKey::Instance);
        }
        self.touch(RecordKey::Instance(id));
        self.index_instance(id);
    }

    pub(crate) fn index_instance(&mut self, id: InstanceId) {
        let provider = self
            .instances
            .get(&id)
            .and_then(|node| self.provider_of_instance(&node.record))
            .map(str::to_owned);
        let Some(instance) = self.instances.get_mut(&id) else { return };
        let record = &instance.record;
        let Some(cluster) = self.clusters.get_mut(&record.cluster) else { return };
        let zones = cluster.zones.len();
        if cluster.instances.remove(&id)
            && let Entry::Occupied(mut zone) = cluster.zones.entry(instance.zone.take())
        {
            *zone.get_mut() -= 1;
            if *zone.get() == 0 {
                zone.remove();
            }
        }
        if record.deregistered_at.is_none() {
            cluster.instances.insert(id);
            instance.zone = record.value_of(AVAILABILITY_ZONE).cloned();
            *cluster.zones.entry(instance.zone.clone()).or_default() += 1;
            let node = Node {
                host_name: record.facts.host_name.clone(),
                agent_version: record.facts.agent_version.clone(),
                registered_at: record.registered_at,
                capacity: record.facts.capacity.clone(),
                attributes: record.attributes(),
                connected: instance.link.is_some(),
                draining: record.draining,
            };
            cluster.fleet.upsert(id, node.with_capacity_provider(provider.as_deref()));
        } else {
            cluster.fleet.remove(id);
        }
        // A service that was even may not be, now that there is another zone to spread over.
        if cluster.zones.len() > zones {
            cluster.waiting.extend(cluster.services.values());
        }
        self.instance_changed(id);
    }

    pub fn set_draining(&mut self, cluster: &str, id: InstanceId, draining: bool) -> Result<(), Error> {
        if self.registered_instance(cluster, id)?.record.draining != draining {
            self.change_instance(id, |record| record.draining = draining);
        }
        Ok(())
    }

    /// Revokes the node's key. With `force`, its tasks are recorded as stopped, though their
    /// containers run on: the server no longer has a say on that machine.
    pub fn deregister_instance(
        &mut self,
        cluster: &str,
        id: InstanceId,
        force: bool,
        now: Timestamp,
    ) -> Result<(), Error> {
        if !self.registered_instance(cluster, id)?.tasks.is_empty() && !force {
            return Err(Error::InstanceHasTasks);
        }
        self.retire(id, now);
        Ok(())
    }

    pub(crate) fn retire(&mut self, id: InstanceId, now: Timestamp) {
        self.abandon_tasks(id, "Container instance was deregistered", now, |_, _| true);
        if let Some(link) = self.set_link(id, None) {
            self.pending.closes.push(Effect::Close(link, Some(deregistered())));
        }
        self.set_health(id, NodeHealth::default(), now);
        self.change_instance(id, |record| {
            record.deregistered_at = Some(now);
            record.tags.clear();
        });
        self.cancel_loss(id, now);
        self.timers.set(Timer::ForgetInstance(id), now + DELETED_RETENTION);
    }

    pub(crate) fn forget_instance(&mut self, id: InstanceId) {
        if let Some(instance) = self.instances.remove(&id) {
            self.instance_by_key.remove(&instance.record.key_digest);
            self.touch(RecordKey::Instance(id));
        }
    }
}

pub(crate) fn deregistered() -> Refusal {
    Refusal { code: RefusalCode::Deregistered, message: "this node was deregistered".to_owned() }
}
