//! The store's disk: rows made from committed `Changes`, keyed as the real tables are.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use stowline_model::capacity::{Machine, NodeGroup};
use stowline_model::id::{InstanceId, StoreIdentity, TaskId};
use stowline_model::record::{Changes, Instance, Launch, Record, RecordKey, Snapshot, Task};
use stowline_model::service::{History, Service, ServiceKey};

#[derive(Clone, Default)]
pub(crate) struct Store {
    /// The epoch rises with each server that takes the lead.
    pub(crate) epoch: u64,
    pub(crate) records: BTreeMap<RecordKey, Record>,
    launches: BTreeMap<u64, Arc<Launch>>,
    /// Rows are keyed by sequence number, so that a number which is handed out twice overwrites a task.
    rows: BTreeMap<u64, Task>,
    live: BTreeSet<u64>,
    /// The instances that have been deregistered, whose records are forgotten in time.
    pub(crate) retired: BTreeSet<InstanceId>,
    /// The family of each deployment in each service's history.
    pub(crate) deployed: BTreeSet<(ServiceKey, String)>,
}

impl Store {
    pub(crate) fn apply(&mut self, changes: Changes) {
        for (key, record) in changes.records {
            if let Some(Record::Instance(instance)) = &record {
                self.retired.extend(instance.deregistered_at.map(|_| instance.id));
            }
            match record {
                Some(record) => self.records.insert(key, record),
                None => self.records.remove(&key),
            };
        }
        self.launches.extend(changes.launches.into_iter().map(|launch| (launch.key, launch)));
        for task in changes.tasks {
            let key = task.id.sequence();
            if task.ended_at.is_none() {
                self.live.insert(key)
            } else {
                self.live.remove(&key)
            };
            self.rows.insert(key, task);
        }
        for (service, entry) in changes.history {
            if let History::Revision(_, revision) = entry {
                self.deployed.insert((service, revision.family));
            }
        }
    }

    pub(crate) fn load(&self) -> Snapshot {
        let mut records: Vec<_> = self.records.iter().collect();
        records.sort_by_cached_key(|(key, _)| key.text());
        let launches: BTreeSet<_> = self.live_tasks().map(|(task, _)| task.launch).collect();
        Snapshot {
            identity: StoreIdentity { id: "store".to_owned(), incarnation: "first".to_owned() },
            records: records.into_iter().map(|(_, record)| record.clone()).collect(),
            rows: Vec::new(),
            launches: launches.iter().map(|key| Launch::clone(&self.launches[key])).collect(),
            tasks: self.live_tasks().map(|(task, _)| task.clone()).collect(),
        }
    }

    /// Returns the row that a task of this id would replace.
    pub(crate) fn row(&self, id: TaskId) -> Option<&Task> {
        self.rows.get(&id.sequence())
    }

    pub(crate) fn task(&self, id: TaskId) -> Option<&Task> {
        self.row(id).filter(|task| task.id == id)
    }

    pub(crate) fn launch(&self, key: u64) -> Option<&Arc<Launch>> {
        self.launches.get(&key)
    }

    pub(crate) fn live_tasks(&self) -> impl Iterator<Item = (&Task, &Launch)> {
        self.live.iter().map(|key| &self.rows[key]).map(|task| (task, &*self.launches[&task.launch]))
    }

    pub(crate) fn instance(&self, id: InstanceId) -> Option<&Instance> {
        match self.records.get(&RecordKey::Instance(id))? {
            Record::Instance(instance) => Some(instance),
            _ => None,
        }
    }

    /// Returns the instances that are registered.
    pub(crate) fn instances(&self) -> impl Iterator<Item = &Instance> {
        self.records.values().filter_map(|record| match record {
            Record::Instance(instance) if instance.deregistered_at.is_none() => Some(&**instance),
            _ => None,
        })
    }

    pub(crate) fn group(&self, name: &str) -> Option<&NodeGroup> {
        match self.records.get(&RecordKey::NodeGroup(name.to_owned()))? {
            Record::NodeGroup(group) => Some(group),
            _ => None,
        }
    }

    pub(crate) fn machines(&self) -> impl Iterator<Item = &Machine> {
        self.records.values().filter_map(|record| match record {
            Record::Machine(machine) => Some(machine),
            _ => None,
        })
    }

    pub(crate) fn service(&self, key: ServiceKey) -> Option<&Service> {
        self.services().find(|service| service.key == key)
    }

    pub(crate) fn services(&self) -> impl Iterator<Item = &Service> {
        self.records.values().filter_map(|record| match record {
            Record::Service(service) => Some(&**service),
            _ => None,
        })
    }
}
