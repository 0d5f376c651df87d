//! The rows of one typed table, with their indexes, deadlines and size.

use std::borrow::Borrow;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;
use std::sync::Arc;

use stowline_model::table::{Index, Row};
use stowline_model::time::Timestamp;

/// A write would take a table past its limit of this many rows or bytes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum TableFull {
    Rows(usize),
    Bytes(usize),
}

pub(super) struct Entry<R> {
    pub(super) row: Arc<R>,
    pub(super) cold_ids: BTreeSet<u64>,
    bytes: usize,
}

impl<R: Row> Entry<R> {
    /// `body` is the row's JSON.
    pub(super) fn new(mut row: R, body: &str) -> Self {
        let cold_rows = row.cold_rows();
        let bytes = body.len() + cold_rows.iter().map(|cold| cold.bytes()).sum::<usize>();
        let cold_ids = cold_rows.iter().map(|cold| cold.id()).collect();
        Self { row: Arc::new(row), cold_ids, bytes }
    }
}

/// Rows are shared, so a request can take them out from under the lock without copying them.
pub struct Table<R: Row> {
    pub(super) entries: BTreeMap<R::Key, Entry<R>>,
    /// The keys of the rows, by an index's name and value.
    indexes: BTreeMap<(&'static str, String), BTreeSet<R::Key>>,
    pub(super) deadlines: BTreeSet<(Timestamp, R::Key)>,
    bytes: usize,
}

impl<R: Row> Table<R> {
    pub(super) fn new() -> Self {
        Self { entries: BTreeMap::new(), indexes: BTreeMap::new(), deadlines: BTreeSet::new(), bytes: 0 }
    }

    pub fn get<Q: Ord + ?Sized>(&self, key: &Q) -> Option<&Arc<R>>
    where
        R::Key: Borrow<Q>,
    {
        self.entries.get(key).map(|entry| &entry.row)
    }

    /// Lists the rows whose keys come after `after`, or all of them, in the order of their keys.
    pub fn rows(&self, after: Option<&R::Key>) -> impl Iterator<Item = &Arc<R>> + use<'_, R> {
        let start = after.map_or(Bound::Unbounded, Bound::Excluded);
        self.entries.range::<R::Key, _>((start, Bound::Unbounded)).map(|(_, entry)| &entry.row)
    }

    /// Lists the rows that have this value in one of [`Row::INDEXES`], in the order of their keys.
    pub fn find(&self, index: &Index<R>, value: &str) -> impl Iterator<Item = &Arc<R>> + use<'_, R> {
        let keys = self.indexes.get(&(index.name, value.to_owned()));
        keys.into_iter().flatten().filter_map(|key| self.get(key))
    }

    /// Refuses an entry that makes the table grow past its limit. A table that is already past it may still shrink.
    pub(super) fn check_limit(&self, entry: &Entry<R>) -> Result<(), TableFull> {
        let old = self.entries.get(&entry.row.key());
        let growth = entry.bytes.saturating_sub(old.map_or(0, |old| old.bytes));
        if old.is_none() && self.entries.len() >= R::LIMIT.rows {
            Err(TableFull::Rows(R::LIMIT.rows))
        } else if growth > 0 && self.bytes + growth > R::LIMIT.bytes {
            Err(TableFull::Bytes(R::LIMIT.bytes))
        } else {
            Ok(())
        }
    }

    /// Returns the entry that it replaces.
    pub(super) fn insert(&mut self, entry: Entry<R>) -> Option<Entry<R>> {
        let key = entry.row.key();
        let old = self.remove(&key);
        for index in R::INDEXES {
            self.indexes.entry((index.name, (index.value)(&entry.row))).or_default().insert(key.clone());
        }
        self.deadlines.extend(entry.row.expires_at().map(|at| (at, key.clone())));
        self.bytes += entry.bytes;
        self.entries.insert(key, entry);
        old
    }

    pub(super) fn remove(&mut self, key: &R::Key) -> Option<Entry<R>> {
        let entry = self.entries.remove(key)?;
        for index in R::INDEXES {
            let value = (index.name, (index.value)(&entry.row));
            if self.indexes.get_mut(&value).is_some_and(|keys| keys.remove(key) && keys.is_empty()) {
                self.indexes.remove(&value);
            }
        }
        if let Some(at) = entry.row.expires_at() {
            self.deadlines.remove(&(at, key.clone()));
        }
        self.bytes -= entry.bytes;
        Some(entry)
    }
}
