//! Rebuilds memory from the store.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use stowline_model::id::TaskId;
use stowline_model::record::{Counters, LaunchedTask, Lineage, Record, RecordKey, Snapshot};
use stowline_model::service::ServiceKey;
use stowline_model::stored::DecodeError;
use stowline_model::time::Timestamp;

use crate::lineage::new_term;
use crate::timers::Timer;
use crate::{ClusterState, Control, DEFAULT_CLUSTER, DELETED_RETENTION, Limits, TableType};

/// Every agent has to find a new server at once, so each gets this many times longer than usual.
pub(crate) const STARTUP_GRACE_FACTOR: u32 = 3;

#[derive(Debug, thiserror::Error)]
pub enum LoadError {
    #[error("the store is damaged: task {0} names a launch or container instance that is not stored")]
    Orphan(TaskId),
    #[error(transparent)]
    Row(#[from] DecodeError),
}

impl Control {
    /// `tables` lists the typed tables that will be used.
    pub fn load(
        snapshot: Snapshot,
        tables: &[TableType],
        limits: Limits,
        seed: u64,
        now: Timestamp,
    ) -> Result<Self, LoadError> {
        let Snapshot { identity, mut records, rows, launches, tasks } = snapshot;
        let mut control = Self {
            limits,
            identity,
            rng: fastrand::Rng::with_seed(seed),
            counters: Counters::default(),
            lineage: Lineage::default(),
            term: new_term(now, seed),
            clusters: BTreeMap::new(),
            families: BTreeMap::new(),
            instances: BTreeMap::new(),
            instance_by_key: BTreeMap::new(),
            tasks: BTreeMap::new(),
            services: BTreeMap::new(),
            dirty_services: Default::default(),
            homes: BTreeSet::new(),
            displaced: BTreeMap::new(),
            loaded_at: now,
            awake_at: now,
            loss_grace_until: Timestamp(0),
            last_reconciled: ServiceKey(0),
            tokens: BTreeMap::new(),
            settings: BTreeMap::new(),
            tables: Default::default(),
            capacity: Default::default(),
            timers: Default::default(),
            pending: Default::default(),
        };
        control.load_tables(tables, rows)?;
        if records.is_empty() {
            control.touch(RecordKey::Counters);
            control.add_cluster(DEFAULT_CLUSTER);
        }
        // Each kind comes after those that it joins.
        records.sort_by_key(|record| match record {
            Record::Cluster(_) | Record::CapacityProvider(_) | Record::NodeGroup(_) => 0,
            Record::Machine(_) => 1,
            _ => 2,
        });
        records.into_iter().for_each(|record| control.load_record(record, now));
        let clusters: BTreeSet<_> = control.groups().map(|group| group.spec.cluster.clone()).collect();
        clusters.iter().for_each(|cluster| control.refresh_potential_nodes(cluster));
        let launches: BTreeMap<_, _> = launches
            .into_iter()
            .map(|mut launch| {
                launch.spec = control.share_spec(launch.spec);
                (launch.key, Arc::new(launch))
            })
            .collect();
        for task in tasks {
            let has_instance = task.wait.is_some() || control.instances.contains_key(&task.instance);
            let launch = launches.get(&task.launch).filter(|_| has_instance);
            let launch = Arc::clone(launch.ok_or(LoadError::Orphan(task.id))?);
            let cluster = control.clusters.get_mut(&launch.cluster).ok_or(LoadError::Orphan(task.id))?;
            cluster.fleet.reserve(task.instance, &launch.demand, &launch.group);
            control.add_task(LaunchedTask { task, launch });
        }
        // A restore deregisters the nodes that the store it replaced had deregistered.
        let gone = control.instances.values().filter(|node| !node.is_registered() && !node.tasks.is_empty());
        for id in gone.map(|node| node.record.id).collect::<Vec<_>>() {
            control.retire(id, now);
        }
        Ok(control)
    }

    fn load_record(&mut self, record: Record, now: Timestamp) {
        match record {
            Record::Counters(counters) => self.counters = counters,
            Record::Lineage(lineage) => self.lineage = lineage,
            Record::Cluster(cluster) => {
                if let Some(at) = cluster.deleted_at {
                    self.timers.set(Timer::ForgetCluster(cluster.name.clone()), at + DELETED_RETENTION);
                }
                self.clusters.insert(cluster.name.clone(), ClusterState::new(cluster));
            }
            Record::Family(family) => {
                self.families.entry(family.name).or_default().last_revision = family.last_revision;
            }
            Record::Revision(revision) => {
                if let Some(at) = revision.delete_requested_at {
                    self.timers.set(
                        Timer::ForgetRevision(revision.family.clone(), revision.number),
                        at + DELETED_RETENTION,
                    );
                }
                self.add_revision(revision);
            }
            Record::Instance(instance) => {
                match instance.deregistered_at {
                    Some(at) => self.timers.set(Timer::ForgetInstance(instance.id), at + DELETED_RETENTION),
                    None => {
                        let grace_period = self.limits.lost_after.saturating_mul(STARTUP_GRACE_FACTOR);
                        self.timers.set(Timer::NodeLost(instance.id), now + grace_period);
                    }
                }
                self.add_instance(*instance);
            }
            Record::Service(service) => self.add_service(*service),
            Record::NodeGroup(group) => self.add_group(*group, now),
            Record::Machine(machine) => self.add_machine(machine, now),
            Record::CapacityProvider(provider) => self.add_provider(provider),
            Record::JoinToken(token) => self.add_token(token),
            Record::AccountSetting(setting) => {
                self.settings.insert((setting.principal, setting.name), setting.value);
            }
        }
    }
}
