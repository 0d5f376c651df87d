//! Holds the typed tables that other crates declare with [`Row`].
//!
//! Rows are parsed once, at load. The rows of a table that nobody has registered are not loaded, and since no
//! commit names them they stay in the store as they are.

mod table;

use std::any::Any;
use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::sync::Arc;

use stowline_model::record::RecordKey;
use stowline_model::stored::{self, DecodeError};
use stowline_model::table::{Cold, Row, StoredRow, encode};
use stowline_model::time::Timestamp;

use self::table::Entry;
pub use self::table::{Table, TableFull};
use crate::Control;
use crate::timers::Timer;

/// Names the type of a table's rows, for [`Control::load`].
#[derive(Clone, Copy)]
pub struct TableType {
    name: &'static str,
    new: fn() -> Box<dyn AnyTable>,
    expire_first: fn(&mut Control),
}

impl TableType {
    pub const fn of<R: Row>() -> Self {
        Self { name: R::TABLE, new: || Box::new(Table::<R>::new()), expire_first: Control::expire_first::<R> }
    }
}

/// What the core does with a table without knowing the type of its rows.
trait AnyTable: Any + Send + Sync {
    fn load(&mut self, stored: &StoredRow) -> Result<(), DecodeError>;
    fn next_deadline(&self) -> Option<Timestamp>;
}

impl<R: Row> AnyTable for Table<R> {
    fn load(&mut self, StoredRow { table, key, body }: &StoredRow) -> Result<(), DecodeError> {
        self.insert(Entry::new(stored::decode(body, || format!("table/{table}/{key}"))?, body));
        Ok(())
    }

    fn next_deadline(&self) -> Option<Timestamp> {
        self.deadlines.first().map(|(at, _)| *at)
    }
}

#[derive(Default)]
pub(crate) struct Tables {
    by_name: BTreeMap<&'static str, (TableType, Box<dyn AnyTable>)>,
    unknown: BTreeSet<String>,
    /// The number of rows that have been put or deleted since the load.
    pub(crate) writes: u64,
}

fn unregistered<R: Row>() -> ! {
    panic!("the table {} is not registered with the type {}", R::TABLE, std::any::type_name::<R>())
}

impl Control {
    pub(crate) fn load_tables(
        &mut self,
        types: &[TableType],
        rows: Vec<StoredRow>,
    ) -> Result<(), DecodeError> {
        for &table_type in types {
            let earlier = self.tables.by_name.insert(table_type.name, (table_type, (table_type.new)()));
            assert!(earlier.is_none(), "two tables are named {}", table_type.name);
        }
        for row in rows {
            match self.tables.by_name.get_mut(row.table.as_str()) {
                Some((_, table)) => table.load(&row)?,
                None => _ = self.tables.unknown.insert(row.table),
            }
        }
        types.iter().for_each(|table_type| self.set_expiry_timer(table_type.name));
        Ok(())
    }

    /// Lists the tables that have rows in the store and that nobody has registered.
    pub fn unknown_tables(&self) -> &BTreeSet<String> {
        &self.tables.unknown
    }

    pub fn table<R: Row>(&self) -> &Table<R> {
        let table = self.tables.by_name.get(R::TABLE).map(|(_, table)| &**table as &dyn Any);
        table.and_then(|table| table.downcast_ref()).unwrap_or_else(|| unregistered::<R>())
    }

    fn table_mut<R: Row>(&mut self) -> &mut Table<R> {
        let table = self.tables.by_name.get_mut(R::TABLE).map(|(_, table)| &mut **table as &mut dyn Any);
        table.and_then(|table| table.downcast_mut()).unwrap_or_else(|| unregistered::<R>())
    }

    /// Adds or replaces a row, stores its new cold rows, and deletes those that it no longer lists.
    pub fn put_row<R: Row>(&mut self, row: R) -> Result<Arc<R>, TableFull> {
        self.put_checked(row, Table::check_limit)
    }

    /// Works as [`Control::put_row`] does, for a change that must succeed in a full table, such as a step of a
    /// deletion.
    pub fn put_row_past_limit<R: Row>(&mut self, row: R) -> Arc<R> {
        let Ok(row) = self.put_checked(row, |_, _| Ok::<_, Infallible>(()));
        row
    }

    fn put_checked<R: Row, E>(
        &mut self,
        mut row: R,
        check: fn(&Table<R>, &Entry<R>) -> Result<(), E>,
    ) -> Result<Arc<R>, E> {
        let mut last_id = self.counters.cold_row;
        let new_cold_rows: Vec<_> =
            row.cold_rows().into_iter().filter_map(|cold| cold.take_unsaved(&mut last_id)).collect();
        let body = encode(&row);
        let entry = Entry::new(row, &body);
        check(self.table(), &entry)?;

        if last_id != self.counters.cold_row {
            self.counters.cold_row = last_id;
            self.touch(RecordKey::Counters);
        }
        let (row, kept) = (Arc::clone(&entry.row), entry.cold_ids.clone());
        let old = self.table_mut().insert(entry).map(|old| old.cold_ids).unwrap_or_default();
        let cold_rows = &mut self.pending.tables.cold_rows;
        cold_rows.extend(old.difference(&kept).map(|&id| (id, None)));
        cold_rows.extend(new_cold_rows.into_iter().map(|(id, body)| (id, Some(body))));
        self.record_write::<R>(&row.key(), Some(body));
        Ok(row)
    }

    /// Deletes a row and its cold rows, if it exists.
    pub fn delete_row<R: Row>(&mut self, key: &R::Key) {
        if let Some(entry) = self.table_mut::<R>().remove(key) {
            self.pending.tables.cold_rows.extend(entry.cold_ids.into_iter().map(|id| (id, None)));
            self.record_write::<R>(key, None);
        }
    }

    /// Stores another body for a cold row, unless the row with this key has ceased to own it. The new body must
    /// have the meaning and the size of the old one, as a value that is sealed again has.
    pub fn rewrite_cold_row<R: Row>(&mut self, key: &R::Key, cold: &Cold<R::Cold>, body: &R::Cold) {
        if self.table::<R>().entries.get(key).is_some_and(|entry| entry.cold_ids.contains(&cold.id())) {
            self.pending.tables.cold_rows.insert(cold.id(), Some(encode(body)));
            self.tables.writes += 1;
        }
    }

    fn record_write<R: Row>(&mut self, key: &R::Key, body: Option<String>) {
        self.pending.tables.rows.insert((R::TABLE, key.to_string()), body);
        self.tables.writes += 1;
        self.set_expiry_timer(R::TABLE);
    }

    fn set_expiry_timer(&mut self, name: &'static str) {
        match self.tables.by_name.get(name).and_then(|(_, table)| table.next_deadline()) {
            Some(at) => self.timers.set(Timer::ExpireRow(name), at),
            None => self.timers.cancel(&Timer::ExpireRow(name)),
        }
    }

    /// Deletes the row of this table whose deadline is the earliest. That sets the timer for the next one.
    pub(crate) fn expire_row(&mut self, name: &'static str) {
        if let Some(expire_first) =
            self.tables.by_name.get(name).map(|(table_type, _)| table_type.expire_first)
        {
            expire_first(self);
        }
    }

    fn expire_first<R: Row>(&mut self) {
        if let Some((_, key)) = self.table::<R>().deadlines.first().cloned() {
            self.delete_row::<R>(&key);
        }
    }
}
