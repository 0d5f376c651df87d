//! Lets the API layer commit an audit entry together with the change that it describes.

use std::mem::{replace, take};

use stowline_model::audit::AuditEntry;

use crate::Control;

impl Control {
    /// Runs a step, and tells whether it changed anything that is stored.
    pub fn noting_change<T>(&mut self, step: impl FnOnce(&mut Self) -> T) -> (T, bool) {
        // Earlier changes are set aside, since a second change to one thing would not show in these sets.
        let (records, tasks) = (take(&mut self.pending.records), take(&mut self.pending.tasks));
        let (ended, table_writes) = (self.pending.ended.len(), self.tables.writes);
        let result = step(self);
        let pending = &mut self.pending;
        let (new_records, new_tasks) =
            (replace(&mut pending.records, records), replace(&mut pending.tasks, tasks));
        let changed = !new_records.is_empty()
            || !new_tasks.is_empty()
            || pending.ended.len() > ended
            || self.tables.writes > table_writes;
        pending.records.extend(new_records);
        pending.tasks.extend(new_tasks);
        (result, changed)
    }

    /// Adds an entry that becomes durable with the changes that were made just before it.
    pub fn audit(&mut self, entry: AuditEntry) {
        self.pending.audit.push(entry);
    }
}
