//! Small named texts that every server needs before it leads, such as the sealed CA.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::database::Database;
use crate::sql::{Dialect, Sql, Value, placeholders};
use crate::{Error, text};

/// The store's constants, which can be read and written without the lease.
#[derive(Clone)]
pub struct Constants(pub(crate) Arc<Database>);

impl Constants {
    pub fn get(&self, name: &str) -> Result<Option<String>, Error> {
        let rows =
            self.0.read(|sql| sql.query("SELECT value FROM constants WHERE name = $1", &[name.into()]))?;
        rows.first().map(|row| text(row, 0).map(str::to_owned)).transpose()
    }

    /// Returns the named constants that exist, as they were at one moment.
    pub fn get_many(&self, names: &[&str]) -> Result<BTreeMap<String, String>, Error> {
        let places = placeholders(1, names.len());
        let query = format!("SELECT name, value FROM constants WHERE name IN ({places})");
        let names: Vec<Value> = names.iter().map(|&name| name.into()).collect();
        by_name(&self.0.read(|sql| sql.query(&query, &names))?)
    }

    /// Changes any constants in one transaction. Edits that name the same existing `lock` run one at a time.
    pub fn edit<T>(
        &self,
        lock: &str,
        edit: impl FnOnce(&mut BTreeMap<String, String>) -> T,
    ) -> Result<T, Error> {
        self.0.write(|sql| {
            sql.execute("UPDATE constants SET value = value WHERE name = $1", &[lock.into()])?;
            let before = by_name(&sql.query("SELECT name, value FROM constants", &[])?)?;
            let mut after = before.clone();
            let result = edit(&mut after);
            for name in before.keys().filter(|name| !after.contains_key(*name)) {
                sql.execute("DELETE FROM constants WHERE name = $1", &[name.as_str().into()])?;
            }
            for (name, value) in after.iter().filter(|(name, value)| before.get(*name) != Some(value)) {
                put(sql, name, value)?;
            }
            Ok(result)
        })
    }

    /// Rewrites a SQLite store, so that neither its free pages nor its log keep what was replaced. Commits wait for
    /// that. PostgreSQL's files are left alone.
    pub fn erase_deleted_rows(&self) -> Result<(), Error> {
        self.0.write(|sql| match sql.dialect() {
            // Neither statement runs inside a transaction.
            Dialect::Sqlite => sql.batch("COMMIT; VACUUM; PRAGMA wal_checkpoint(TRUNCATE); BEGIN"),
            Dialect::Postgres => Ok(()),
        })
    }

    /// The first writer wins, and every caller gets that writer's value.
    pub fn get_or_put(&self, name: &str, value: &str) -> Result<String, Error> {
        self.0.write(|sql| write(sql, name, value, "constants.value"))
    }

    pub fn put(&self, name: &str, value: &str) -> Result<(), Error> {
        self.0.write(|sql| put(sql, name, value))
    }
}

fn by_name(rows: &[Vec<Value>]) -> Result<BTreeMap<String, String>, Error> {
    rows.iter().map(|row| Ok((text(row, 0)?.to_owned(), text(row, 1)?.to_owned()))).collect()
}

pub(crate) fn put(sql: &mut dyn Sql, name: &str, value: &str) -> Result<(), Error> {
    write(sql, name, value, "excluded.value").map(drop)
}

fn write(sql: &mut dyn Sql, name: &str, value: &str, winner: &str) -> Result<String, Error> {
    let statement = format!(
        "INSERT INTO constants VALUES ($1, $2) ON CONFLICT (name) DO UPDATE SET value = {winner} RETURNING value"
    );
    Ok(text(&sql.query(&statement, &[name.into(), value.into()])?.concat(), 0)?.to_owned())
}
