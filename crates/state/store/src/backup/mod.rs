//! Copies of a whole store, which fit either database.

mod credentials;
mod directory;
mod file;
mod renew;
mod revocations;

use std::collections::BTreeMap;
use std::io::{BufRead, Write};

pub use credentials::{Credential, Kind};
pub(crate) use directory::finish_restore;
pub use directory::restore_directory;
pub use file::{FORMAT_VERSION, Header};
use file::{Item, Lines, Table};
pub use renew::Renewal;
pub(crate) use renew::renew;
pub use revocations::Revocations;
pub(crate) use revocations::StoredCredentials;
use stowline_model::time::Timestamp;

use crate::database::{Database, Session};
pub use crate::postgres::restore_postgres;
use crate::sql::{Dialect, Value};
use crate::{Error, Reader, logs, schema, text};

/// Rows are inserted when this many bytes of them have been read.
const BATCH_BYTES: usize = 4 << 20;

impl Reader {
    /// Writes the cluster state as it is at one moment, and then the stored logs.
    pub fn backup(&self, out: impl Write, with_logs: bool, now: Timestamp) -> Result<(), Error> {
        let logs_format = logs::migrations(Dialect::Sqlite).len() as u32;
        let header = Header {
            store_format: crate::FORMAT_VERSION,
            logs_format: with_logs.then_some(logs_format),
            at: now,
        };
        let mut out = file::Writer::begin(out, &header)?;
        self.state.read(|session| export(session, schema::TABLES, &mut out))?;
        if with_logs {
            let mut read =
                |database: &Database| database.read(|session| export(session, logs::TABLES, &mut out));
            match &self.logs_file {
                Some(file) => file.with(read)?,
                None => read(&self.state)?,
            }
        }
        out.end()
    }
}

fn export(
    session: &mut dyn Session,
    tables: &[&str],
    out: &mut file::Writer<impl Write>,
) -> Result<(), Error> {
    if session.dialect() == Dialect::Postgres {
        // The receiver sets the pace.
        session.batch(crate::postgres::LONG_TRANSACTION)?;
    }
    for &table in tables {
        let columns = session.columns(table)?;
        let query = format!("SELECT {} FROM {table}", columns.join(", "));
        out.table(&Table { table: table.to_owned(), columns })?;
        session.scan(&query, &[], &mut |row| out.row(row))?;
    }
    Ok(())
}

/// The header and the constants of an intact backup.
#[derive(Debug)]
pub struct Summary {
    pub header: Header,
    pub constants: BTreeMap<String, String>,
}

/// Reads a backup to its end, and refuses one that is foreign, newer, cut short or damaged.
pub fn inspect(backup: impl BufRead) -> Result<Summary, Error> {
    let (mut lines, header) = Lines::begin(backup)?;
    let (mut constants, mut in_constants) = (BTreeMap::new(), false);
    while let Some(item) = lines.next()? {
        match item {
            Item::Table(next) => in_constants = next.table == "constants",
            Item::Row(row) if in_constants => {
                constants.insert(text(&row, 0)?.to_owned(), text(&row, 1)?.to_owned());
            }
            Item::Row(_) => {}
        }
    }
    Ok(Summary { header, constants })
}

/// A backup whose header has been read.
pub(crate) struct Import<R> {
    lines: Lines<R>,
    pub(crate) header: Header,
}

impl<R: BufRead> Import<R> {
    pub(crate) fn begin(backup: R) -> Result<Self, Error> {
        Lines::begin(backup).map(|(lines, header)| Self { lines, header })
    }

    /// Fills empty tables of the backup's own formats. The checksum comes last, so the caller commits
    /// only after this has succeeded.
    pub(crate) fn fill(
        mut self,
        state: &mut dyn Session,
        mut logs_apart: Option<&mut dyn Session>,
    ) -> Result<(), Error> {
        let mut item = self.lines.next()?;
        while let Some(first) = item {
            let Item::Table(Table { table, columns }) = first else { return Err(self.lines.damaged()) };
            let session = match &mut logs_apart {
                Some(logs) if table.starts_with("log_") => &mut **logs,
                _ => &mut *state,
            };
            // Names from the file reach a statement only if the database has them.
            let is_ours = schema::TABLES.iter().chain(logs::TABLES).any(|known| *known == table);
            let known = if is_ours { session.columns(&table)? } else { Vec::new() };
            if columns.is_empty() || !columns.iter().all(|column| known.contains(column)) {
                return Err(self.lines.damaged());
            }
            let (names, mut rows, mut bytes) = (columns.join(", "), Vec::new(), 0);
            item = loop {
                match self.lines.next()? {
                    Some(Item::Row(row)) if row.len() == columns.len() => {
                        bytes += row.iter().map(Value::size).sum::<usize>();
                        rows.push(row);
                    }
                    Some(Item::Row(_)) => return Err(self.lines.damaged()),
                    other => break other,
                }
                if bytes >= BATCH_BYTES {
                    session.insert(&table, &names, std::mem::take(&mut rows), "")?;
                    bytes = 0;
                }
            };
            session.insert(&table, &names, rows, "")?;
        }
        Ok(())
    }
}
