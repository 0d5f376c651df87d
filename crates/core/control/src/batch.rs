//! Collects what has changed, so that many changes to one thing cost one write and one message.

use std::collections::{BTreeMap, BTreeSet};
use std::mem;
use std::sync::Arc;

use stowline_model::audit::AuditEntry;
use stowline_model::id::{InstanceId, TaskId};
use stowline_model::link::{Desired, Refusal, StateKey, StateUpdate};
use stowline_model::record::{AccountSetting, Changes, Family, Launch, Receipt, Record, RecordKey, Task};
use stowline_model::service::{History, ServiceKey};
use stowline_model::table::TableChanges;

use crate::{Control, LinkId};

/// `Effect` is something to tell an agent once the changes of its batch are durable.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Effect {
    Send(LinkId, Desired),
    State(LinkId, StateUpdate),
    Close(LinkId, Option<Refusal>),
}

#[derive(Debug, Default)]
pub struct Batch {
    pub changes: Changes,
    pub effects: Vec<Effect>,
}

#[derive(Default)]
pub(crate) struct Pending {
    pub(crate) records: BTreeSet<RecordKey>,
    pub(crate) launches: Vec<Arc<Launch>>,
    pub(crate) tasks: BTreeSet<TaskId>,
    /// Ended tasks have left memory, so they wait here to be written.
    pub(crate) ended: Vec<Task>,
    pub(crate) receipts: Vec<Receipt>,
    pub(crate) history: Vec<(ServiceKey, History)>,
    pub(crate) audit: Vec<AuditEntry>,
    pub(crate) tables: TableChanges,
    /// `changed_tasks` holds the tasks that each agent must hear about.
    pub(crate) changed_tasks: BTreeMap<InstanceId, BTreeSet<TaskId>>,
    /// `changed_state` holds the keys of each node's state that its agent must hear about.
    pub(crate) changed_state: BTreeMap<InstanceId, BTreeSet<StateKey>>,
    pub(crate) closes: Vec<Effect>,
    /// There are new jobs for drivers. The runner of the drivers looks for them after each batch.
    pub(crate) jobs: bool,
}

impl Control {
    /// Returns whether memory is ahead of every batch taken so far.
    pub fn has_changes(&self) -> bool {
        let Pending {
            records,
            launches,
            tasks,
            ended,
            receipts,
            history,
            audit,
            tables,
            changed_tasks: _,
            changed_state: _,
            closes: _,
            jobs: _,
        } = &self.pending;
        !(records.is_empty()
            && launches.is_empty()
            && tasks.is_empty()
            && ended.is_empty()
            && receipts.is_empty()
            && history.is_empty()
            && audit.is_empty()
            && tables.is_empty())
    }

    pub fn has_batch(&self) -> bool {
        self.has_changes()
            || !self.pending.changed_tasks.is_empty()
            || !self.pending.changed_state.is_empty()
            || !self.pending.closes.is_empty()
            || self.pending.jobs
    }

    pub fn take_batch(&mut self) -> Batch {
        if !self.pending.changed_tasks.is_empty() && self.has_changes() {
            self.advance_position();
        }
        let Pending {
            records,
            launches,
            tasks,
            mut ended,
            receipts,
            history,
            audit,
            tables,
            changed_tasks,
            changed_state,
            closes: mut effects,
            jobs: _,
        } = mem::take(&mut self.pending);
        let records = records.into_iter().map(|key| (self.record(&key), key));
        let records = records.map(|(record, key)| (key, record)).collect();
        ended.extend(tasks.iter().filter_map(|id| self.tasks.get(id)).map(|live| live.task.clone()));
        // State goes first, so that a task finds what it needs when it starts.
        effects.extend(
            changed_state.into_iter().flat_map(|(instance, keys)| self.state_updates(instance, keys)),
        );
        effects
            .extend(changed_tasks.into_iter().filter_map(|(instance, tasks)| self.desired(instance, &tasks)));
        Batch {
            changes: Changes { records, launches, tasks: ended, receipts, history, audit, tables },
            effects,
        }
    }

    /// Makes a receipt durable together with the tasks that it lists.
    pub fn keep_receipt(&mut self, receipt: Receipt) {
        self.pending.receipts.push(receipt);
    }

    pub(crate) fn touch(&mut self, key: RecordKey) {
        self.pending.records.insert(key);
    }

    fn record(&self, key: &RecordKey) -> Option<Record> {
        Some(match key {
            RecordKey::Counters => Record::Counters(self.counters),
            RecordKey::Lineage => Record::Lineage(self.lineage.clone()),
            RecordKey::Cluster(name) => Record::Cluster(self.clusters.get(name)?.record.clone()),
            RecordKey::Family(name) => Record::Family(Family {
                name: name.clone(),
                last_revision: self.families.get(name)?.last_revision,
            }),
            RecordKey::Revision(family, number) => {
                Record::Revision(self.revision(family, Some(*number)).ok()?.clone())
            }
            RecordKey::Instance(id) => Record::Instance(Box::new(self.instances.get(id)?.record.clone())),
            RecordKey::Service(key) => Record::Service(Box::new(self.services.get(key)?.record.clone())),
            RecordKey::NodeGroup(name) => {
                Record::NodeGroup(Box::new(self.capacity.groups.get(name)?.record.clone()))
            }
            RecordKey::Machine(key) => Record::Machine(self.capacity.machines.get(key)?.record.clone()),
            RecordKey::CapacityProvider(name) => {
                Record::CapacityProvider(self.capacity.providers.get(name)?.clone())
            }
            RecordKey::JoinToken(digest) => Record::JoinToken(self.tokens.get(digest)?.clone()),
            RecordKey::AccountSetting(principal, name) => Record::AccountSetting(AccountSetting {
                principal: principal.clone(),
                name: name.clone(),
                value: self.settings.get(&(principal.clone(), name.clone()))?.clone(),
            }),
        })
    }
}
