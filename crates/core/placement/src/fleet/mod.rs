//! The instances of one cluster and what is reserved on them.
//!
//! What placement reads for every instance is kept in columns and bitsets, indexed by [`Slot`]. The
//! rest is in one [`Host`] for each.

mod attributes;
mod groups;
mod health;
mod select;
mod slots;
mod view;

use std::collections::BTreeSet;

use fixedbitset::FixedBitSet;
use slab::Slab;
use stowline_model::attribute::Attributes;
use stowline_model::id::InstanceId;
use stowline_model::resources::{Capacity, CpuUnits, Demand, HostPort, Mebibytes, PortRange, Protocol};
use stowline_model::time::Timestamp;
use stowline_query::Expression;

use self::attributes::{AttributeIndex, AttributeKeys};
use self::groups::{GroupIndex, GroupKeys};
use self::health::Faults;
pub(crate) use self::slots::Slot;
pub(crate) use self::view::View;
use crate::resource::Resource;

/// A container instance as placement sees it, tasks aside.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Node {
    /// The host name, which queries call `ec2InstanceId`.
    pub host_name: String,
    pub agent_version: String,
    pub registered_at: Timestamp,
    pub capacity: Capacity,
    pub attributes: Attributes,
    pub connected: bool,
    pub draining: bool,
}

/// What an instance has left. An amount is zero if its capacity has shrunk below its reservations.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Remaining {
    pub cpu: CpuUnits,
    pub memory: Mebibytes,
    pub gpus: u32,
    /// As in ECS, the ports that are *not* free: those the node reserves and those its tasks name.
    pub ports: BTreeSet<HostPort>,
}

/// The instances of one cluster. Calls that name an unknown instance change nothing.
///
/// A task counts for `task:group`, `runningTasksCount`, `distinctInstance` and `spread` from its reservation
/// until its release.
#[derive(Debug, Clone, Default)]
pub struct Fleet {
    hosts: Slab<Host>,
    /// Each instance's slot, sorted by id.
    by_id: Vec<(InstanceId, Slot)>,
    /// Each slot's position in `by_id`, which stands for its id in a ranking.
    id_rank: Vec<u32>,
    free: [Vec<u32>; Resource::ALL.len()],
    present: FixedBitSet,
    connected: FixedBitSet,
    active: FixedBitSet,
    impaired: Faults,
    set_aside: Faults,
    attributes: AttributeIndex,
    groups: GroupIndex,
    pub(crate) group_templates: Option<Box<Fleet>>,
}

#[derive(Debug, Clone)]
struct Host {
    id: InstanceId,
    details: HostDetails,
    /// The reserved amounts. They are wider than the offered ones, because `reserve` refuses nothing.
    used: [u64; Resource::ALL.len()],
    /// The static host ports in use, sorted, with one entry for each task that names the port.
    taken_ports: Vec<HostPort>,
    /// The ports that the node has chosen for its tasks.
    assigned_dynamic_ports: Vec<(Protocol, PortRange)>,
    groups: GroupKeys,
    tasks: u32,
}

impl Host {
    fn is_dynamic(&self, port: HostPort) -> bool {
        self.details.dynamic_range.is_some_and(|range| range.contains(port.number))
    }
}

/// The part of a [`Host`] that `upsert` replaces.
#[derive(Debug, Clone, Default)]
struct HostDetails {
    host_name: Box<str>,
    agent_version: Box<str>,
    registered_at: Timestamp,
    offered: [u32; Resource::ALL.len()],
    /// The ports that the node keeps for itself, sorted.
    reserved_ports: Box<[HostPort]>,
    dynamic_range: Option<PortRange>,
    attributes: AttributeKeys,
}

impl Fleet {
    /// Adds or updates an instance. A known one keeps its reservations, even if its capacity has shrunk below
    /// them.
    pub fn upsert(&mut self, id: InstanceId, node: Node) {
        let slot = match self.position(id) {
            Ok(position) => self.by_id[position].1,
            Err(position) => self.insert_host(id, position),
        };
        let host = &mut self.hosts[slot];
        self.attributes.remove(slot, &host.details.attributes);
        host.details = HostDetails {
            host_name: node.host_name.into(),
            agent_version: node.agent_version.into(),
            registered_at: node.registered_at,
            offered: Resource::ALL.map(|resource| resource.offered(&node.capacity)),
            dynamic_range: node.capacity.dynamic_range,
            reserved_ports: node.capacity.reserved_ports.into_iter().collect(),
            attributes: self.attributes.add(slot, &node.attributes),
        };
        self.connected.set(slot, node.connected);
        self.active.set(slot, !node.draining);
        self.recount(slot);
    }

    fn insert_host(&mut self, id: InstanceId, position: usize) -> Slot {
        let slot = self.hosts.insert(Host {
            id,
            details: HostDetails::default(),
            used: Default::default(),
            taken_ports: Vec::new(),
            assigned_dynamic_ports: Vec::new(),
            groups: GroupKeys::default(),
            tasks: 0,
        });
        let slots = self.slots().max(slot + 1);
        self.free.iter_mut().chain([&mut self.id_rank]).for_each(|column| column.resize(slots, 0));
        for set in [&mut self.present, &mut self.connected, &mut self.active] {
            set.grow(slots);
        }
        self.present.insert(slot);
        self.by_id.insert(position, (id, slot));
        self.renumber(position);
        slot
    }

    /// Forgets the instance together with its reservations.
    pub fn remove(&mut self, id: InstanceId) {
        let Ok(position) = self.position(id) else { return };
        let (_, slot) = self.by_id.remove(position);
        self.renumber(position);
        self.impaired.remove(&slot);
        self.set_aside.remove(&slot);
        let host = self.hosts.remove(slot);
        self.attributes.remove(slot, &host.details.attributes);
        self.groups.remove_instance(slot, &host.groups);
        for set in [&mut self.present, &mut self.connected, &mut self.active] {
            set.remove(slot);
        }
    }

    pub fn set_connected(&mut self, id: InstanceId, connected: bool) {
        if let Some(slot) = self.slot(id) {
            self.connected.set(slot, connected);
        }
    }

    pub fn set_draining(&mut self, id: InstanceId, draining: bool) {
        if let Some(slot) = self.slot(id) {
            self.active.set(slot, !draining);
        }
    }

    /// Records a task that is already on the instance, whether or not it fits.
    pub fn reserve(&mut self, id: InstanceId, demand: &Demand, group: &str) {
        if let Some(slot) = self.slot(id) {
            self.reserve_on(&[slot], demand, group);
        }
    }

    pub(crate) fn reserve_on(&mut self, slots: &[Slot], demand: &Demand, group: &str) {
        let mut group_key = None;
        for &slot in slots {
            let host = &mut self.hosts[slot];
            let key = *group_key.get_or_insert_with(|| self.groups.intern(group));
            self.groups.add_task(slot, &mut host.groups, key);
            host.tasks += 1;
            for resource in Resource::ALL {
                host.used[resource as usize] += u64::from(resource.needed(demand));
            }
            for &port in &demand.ports {
                host.taken_ports.insert(host.taken_ports.partition_point(|&taken| taken < port), port);
            }
            self.recount(slot);
        }
    }

    /// Undoes one reservation. Does nothing if the instance holds no task of `group`.
    pub fn release(&mut self, id: InstanceId, demand: &Demand, group: &str) {
        let Some(slot) = self.slot(id) else { return };
        let host = &mut self.hosts[slot];
        if !self.groups.remove_task(slot, &mut host.groups, group) {
            return;
        }
        host.tasks -= 1;
        for resource in Resource::ALL {
            let used = &mut host.used[resource as usize];
            *used = used.saturating_sub(resource.needed(demand).into());
        }
        for port in &demand.ports {
            if let Ok(at) = host.taken_ports.binary_search(port) {
                host.taken_ports.remove(at);
            }
        }
        self.recount(slot);
    }

    /// Replaces the dynamic ports that the node chose for a task. Its reservation counts them already; they
    /// are listed so that no task that names one is placed there.
    pub fn replace_picked_ports(
        &mut self,
        id: InstanceId,
        before: &[(Protocol, PortRange)],
        after: &[(Protocol, PortRange)],
    ) {
        let Some(slot) = self.slot(id) else { return };
        let picked = &mut self.hosts[slot].assigned_dynamic_ports;
        for ports in before {
            picked.iter().position(|other| other == ports).map(|at| picked.swap_remove(at));
        }
        picked.extend(after);
    }

    /// Returns the sorted ids of the instances that match. Disconnected and draining ones are included.
    pub fn matching(&self, filter: &Expression) -> Vec<InstanceId> {
        let selected = self.select(filter.root());
        self.by_id.iter().filter(|&&(_, slot)| selected.contains(slot)).map(|&(id, _)| id).collect()
    }

    pub fn remaining(&self, id: InstanceId) -> Option<Remaining> {
        let slot = self.slot(id)?;
        let host = &self.hosts[slot];
        Some(Remaining {
            cpu: CpuUnits(self.free(Resource::Cpu)[slot]),
            memory: Mebibytes(self.free(Resource::Memory)[slot]),
            gpus: self.free(Resource::Gpus)[slot],
            ports: host.details.reserved_ports.iter().chain(&host.taken_ports).copied().collect(),
        })
    }

    /// Returns the free CPU and memory. It is cheaper than [`Fleet::remaining`], for a sum over many
    /// instances.
    pub fn remaining_size(&self, id: InstanceId) -> Option<(CpuUnits, Mebibytes)> {
        let slot = self.slot(id)?;
        Some((CpuUnits(self.free(Resource::Cpu)[slot]), Mebibytes(self.free(Resource::Memory)[slot])))
    }

    /// Whether every instance is connected, and none is draining or impaired.
    pub fn is_all_in_service(&self) -> bool {
        self.present.is_subset(&self.connected)
            && self.present.is_subset(&self.active)
            && self.impaired.is_empty()
    }

    pub fn is_empty(&self) -> bool {
        self.by_id.is_empty()
    }

    fn position(&self, id: InstanceId) -> Result<usize, usize> {
        self.by_id.binary_search_by_key(&id, |&(id, _)| id)
    }

    /// Updates the ranks from position `from` on. Ids rise, so a join nearly always renumbers only the new
    /// instance.
    fn renumber(&mut self, from: usize) {
        for (position, &(_, slot)) in self.by_id.iter().enumerate().skip(from) {
            self.id_rank[slot] = position as u32;
        }
    }

    fn recount(&mut self, slot: Slot) {
        let host = &self.hosts[slot];
        for (at, column) in self.free.iter_mut().enumerate() {
            column[slot] = u64::from(host.details.offered[at]).saturating_sub(host.used[at]) as u32;
        }
        for port in host.taken_ports.iter().filter(|port| host.is_dynamic(**port)) {
            let free = &mut self.free[Resource::dynamic_ports(port.protocol) as usize][slot];
            *free = free.saturating_sub(1);
        }
    }

    pub(crate) fn slot(&self, id: InstanceId) -> Option<Slot> {
        self.position(id).ok().map(|position| self.by_id[position].1)
    }

    /// Returns the length of every column and bitset, which can exceed the number of instances.
    pub(crate) fn slots(&self) -> usize {
        self.id_rank.len()
    }

    pub(crate) fn id_rank(&self) -> &[u32] {
        &self.id_rank
    }

    pub(crate) fn free(&self, resource: Resource) -> &[u32] {
        &self.free[resource as usize]
    }

    pub(crate) fn present(&self) -> &FixedBitSet {
        &self.present
    }

    pub(crate) fn attributes(&self) -> &AttributeIndex {
        &self.attributes
    }

    pub(crate) fn groups(&self) -> &GroupIndex {
        &self.groups
    }
}
