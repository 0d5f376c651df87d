//! Reads the rows that a server holds in memory, and may write back.
//!
//! A record of an unknown kind is skipped. No commit names its key, so it stays as it is. A known row with an
//! unknown member is refused, since writing it back would drop that member.

use serde::de::DeserializeOwned;
use stowline_model::record::{Record, RecordKey, Snapshot};
use stowline_model::stored;
use stowline_model::table::StoredRow;

use crate::read::identity;
use crate::sql::{Dialect, Sql, Value};
use crate::{Error, Store, integer, tables, text};

const LIVE_LAUNCHES: &str = "SELECT key, body FROM launches
    WHERE key IN (SELECT launch FROM tasks WHERE ended_at IS NULL) ORDER BY key";
const LIVE_TASKS: &str = "SELECT key, body FROM tasks WHERE ended_at IS NULL ORDER BY key";

/// Returns the records of every known kind and the rows of every typed table, in the order of their keys.
pub(crate) fn records(sql: &mut dyn Sql) -> Result<(Vec<Record>, Vec<StoredRow>), Error> {
    let (mut records, mut rows) = (Vec::new(), Vec::new());
    sql.scan("SELECT key, body FROM records ORDER BY key", &[], &mut |row| {
        let (key, body) = (text(&row, 0)?, text(&row, 1)?);
        if let Some(row) = tables::stored_row(key, body) {
            rows.push(row);
            return Ok(());
        }
        match stored::decode(body, || key.to_owned()) {
            Ok(record) => records.push(record),
            Err(error) if RecordKey::has_known_kind(key) => return Err(error.into()),
            Err(_) => {}
        }
        Ok(())
    })?;
    Ok((records, rows))
}

/// Returns the launches or tasks whose keys and bodies `query` selects. `kind` names them in an error.
pub(crate) fn numbered<T: DeserializeOwned>(
    sql: &mut dyn Sql,
    kind: &str,
    query: &str,
    parameters: &[Value],
) -> Result<Vec<T>, Error> {
    let mut bodies = Vec::new();
    sql.scan(query, parameters, &mut |row| {
        let key = integer(&row, 0)?;
        bodies.push(stored::decode(text(&row, 1)?, || format!("{kind}/{key}"))?);
        Ok(())
    })?;
    Ok(bodies)
}

impl Store {
    /// Reads everything that a server holds in memory. A commit whose outcome was unknown is either in the
    /// result or never will be in the store.
    pub fn load(&self) -> Result<Snapshot, Error> {
        self.state.write(|sql| {
            if sql.dialect() == Dialect::Postgres {
                // A doubtful commit may have reached the primary alone. This transaction raises the count of
                // writes, so it is confirmed only when a synchronous standby has everything before it.
                sql.batch("SET LOCAL statement_timeout = 0")?;
            }
            let (records, rows) = records(sql)?;
            Ok(Snapshot {
                identity: identity(sql)?,
                records,
                rows,
                launches: numbered(sql, "launch", LIVE_LAUNCHES, &[])?,
                tasks: numbered(sql, "task", LIVE_TASKS, &[])?,
            })
        })
    }
}
