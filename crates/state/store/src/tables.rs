//! Stores the rows of typed tables, without knowing their types.
//!
//! A row is a record with the key `table/TABLE/KEY`. Cold rows have an SQL table of their own, which is never loaded.

use std::collections::BTreeMap;

use stowline_model::table::{StoredRow, TableChanges};

use crate::sql::{Sql, Value, placeholders};
use crate::write::replace_rows;
use crate::{Error, Reader, integer, key, text};

const IDS_PER_QUERY: usize = 500;

pub(crate) fn record_key(table: &str, key: &str) -> String {
    format!("table/{table}/{key}")
}

/// Returns `None` for a record that is not the row of a typed table.
pub(crate) fn stored_row(record_key: &str, body: &str) -> Option<StoredRow> {
    let (table, key) = record_key.strip_prefix("table/")?.split_once('/')?;
    Some(StoredRow { table: table.to_owned(), key: key.to_owned(), body: body.to_owned() })
}

pub(crate) fn write(sql: &mut dyn Sql, changes: &TableChanges) -> Result<(), Error> {
    let rows = (changes.rows.iter())
        .map(|((table, key), body)| vec![Value::Text(record_key(table, key)), body.as_deref().into()]);
    replace_rows(sql, "records", rows.collect())?;
    let cold_rows = changes.cold_rows.iter().map(|(&id, body)| vec![key(id), body.as_deref().into()]);
    replace_rows(sql, "cold_rows", cold_rows.collect())
}

impl Reader {
    /// Returns the JSON of those of these cold rows that exist, by their ids.
    pub fn cold_rows(&self, ids: &[u64]) -> Result<BTreeMap<u64, String>, Error> {
        self.state.read(|sql| {
            let mut bodies = BTreeMap::new();
            for ids in ids.chunks(IDS_PER_QUERY) {
                let query =
                    format!("SELECT key, body FROM cold_rows WHERE key IN ({})", placeholders(1, ids.len()));
                for row in sql.query(&query, &Vec::from_iter(ids.iter().copied().map(key)))? {
                    bodies.insert(integer(&row, 0)?.cast_unsigned(), text(&row, 1)?.to_owned());
                }
            }
            Ok(bodies)
        })
    }
}
