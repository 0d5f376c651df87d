//! Holds what the API layer wants committed with the cluster state.

use std::mem::{replace, take};
use std::ops::Bound;

use stowline_model::audit::AuditEntry;
use stowline_model::record::{Document, RecordKey};
use stowline_model::shelf::Shelf;

use crate::Control;

impl Control {
    pub fn shelved(&self, shelf: Shelf, name: &str) -> Option<&Document> {
        self.shelves.get(&shelf)?.get(name)
    }

    /// In the order of their names, beginning at `from`.
    pub fn shelf(&self, shelf: Shelf, from: &str) -> impl Iterator<Item = (&String, &Document)> + use<'_> {
        let entries = self.shelves.get(&shelf);
        entries.map(|it| it.range::<str, _>((Bound::Included(from), Bound::Unbounded))).into_iter().flatten()
    }

    pub fn shelf_length(&self, shelf: Shelf) -> usize {
        self.shelves.get(&shelf).map_or(0, |entries| entries.len())
    }

    /// `None` removes the entry.
    pub fn shelve(&mut self, shelf: Shelf, name: &str, body: Option<Document>) {
        let entries = self.shelves.entry(shelf).or_default();
        match body {
            Some(body) => entries.insert(name.to_owned(), body),
            None => entries.remove(name),
        };
        self.touch(RecordKey::Entry(shelf, name.to_owned()));
    }

    /// Runs a step, and tells whether it changed anything that is stored.
    pub fn noting_change<T>(&mut self, step: impl FnOnce(&mut Self) -> T) -> (T, bool) {
        // Set aside, since a second change to one thing would not show in these sets.
        let (records, tasks) = (take(&mut self.pending.records), take(&mut self.pending.tasks));
        let ended = self.pending.ended.len();
        let result = step(self);
        let pending = &mut self.pending;
        let (new_records, new_tasks) =
            (replace(&mut pending.records, records), replace(&mut pending.tasks, tasks));
        let changed = !new_records.is_empty() || !new_tasks.is_empty() || pending.ended.len() > ended;
        pending.records.extend(new_records);
        pending.tasks.extend(new_tasks);
        (result, changed)
    }

    /// Becomes durable with the changes that were made just before it.
    pub fn audit(&mut self, entry: AuditEntry) {
        self.pending.audit.push(entry);
    }
}
