//! The store as files in a data directory.

use std::fs::{File, OpenOptions, TryLockError};
use std::io;
use std::path::{Path, PathBuf};

use rusqlite::types::{Assign, Value as Cell, ValueRef};
use rusqlite::{Connection, OpenFlags, ToSql, params_from_iter};
use stowline_model::id::StoreIdentity;

use crate::database::{Access, Database, Session, Source};
use crate::error::{cannot_open, refuse_newer};
use crate::sql::{Dialect, Sql, Value, Visitor};
use crate::{Error, logs, schema};

pub(crate) const STATE_FILE: &str = "stowline.db";
pub(crate) const LOGS_FILE: &str = "logs.db";
const LOCK_FILE: &str = "server.lock";
/// "Stow" in ASCII.
const APPLICATION_ID: i32 = 0x5374_6f77;
const CACHED_STATEMENTS: usize = 64;

/// Task definitions often hold secrets, so only the owner may read. SQLite gives its side files the
/// mode of the database.
pub(crate) fn open_private(path: &Path) -> io::Result<File> {
    let mut options = OpenOptions::new();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    options.create(true).truncate(false).write(true).open(path)
}

/// The system drops the lock when the process ends, however it ends.
pub(crate) fn lock(directory: &Path) -> Result<File, Error> {
    let path = directory.join(LOCK_FILE);
    let lock = open_private(&path).map_err(cannot_open(&path))?;
    lock.try_lock().map_err(|error| match error {
        TryLockError::WouldBlock => Error::InUse(directory.to_owned()),
        TryLockError::Error(cause) => cannot_open(&path)(cause),
    })?;
    Ok(lock)
}

pub(crate) fn open_state(path: &Path, fresh: &StoreIdentity) -> Result<Database, Error> {
    open(path, schema::SQLITE, |new| {
        new.execute("INSERT INTO identity VALUES (?, ?)", (&fresh.id, &fresh.incarnation)).map(drop)
    })
}

pub(crate) fn open_logs(path: &Path) -> Result<Database, Error> {
    open(path, logs::migrations(Dialect::Sqlite), |_| Ok(()))
}

/// Brings the file to the format after the last of `migrations`. `fill` runs on a new one.
pub(crate) fn open(
    path: &Path,
    migrations: &[&str],
    fill: impl FnOnce(&Connection) -> rusqlite::Result<()>,
) -> Result<Database, Error> {
    // Closing any handle of a file drops the locks that SQLite has on it in this process.
    if !path.exists() {
        open_private(path).map_err(cannot_open(path))?;
    }
    let file = DatabaseFile(path.to_owned());
    let migrated = file.migrate(migrations, fill).and_then(|()| {
        // The first read makes the side files, which a read-only connection should find in place.
        let mut writer = file.connect(Access::Write)?;
        writer.batch("SELECT count(*) FROM sqlite_schema")?;
        Ok(writer)
    });
    match migrated {
        Ok(writer) => Ok(Database::new(file, Some(writer))),
        Err(Error::Database(cause)) => Err(cannot_open(path)(cause)),
        Err(other) => Err(other),
    }
}

/// Opens a file of any format, and leaves it as it is.
pub(crate) fn read_only(path: &Path) -> Result<Box<dyn Session>, Error> {
    DatabaseFile(path.to_owned()).connect(Access::Read)
}

struct DatabaseFile(PathBuf);

impl DatabaseFile {
    fn migrate(
        &self,
        migrations: &[&str],
        fill: impl FnOnce(&Connection) -> rusqlite::Result<()>,
    ) -> Result<(), Error> {
        // Nothing is written until the file is known to be ours and not from the future.
        let mut connection = Connection::open(&self.0)?;
        let application: i32 = connection.pragma_query_value(None, "application_id", |row| row.get(0))?;
        let found: u32 = connection.pragma_query_value(None, "user_version", |row| row.get(0))?;
        let tables: i64 = connection.query_row("SELECT count(*) FROM sqlite_schema", [], |row| row.get(0))?;
        if application != APPLICATION_ID && (tables, found) != (0, 0) {
            return Err(Error::Foreign(self.0.clone()));
        }
        if migrations == crate::schema::SQLITE && found > crate::FORMAT_VERSION {
            return Err(Error::Newer { path: self.0.clone(), found });
        }
        refuse_newer(self.0.display(), found, migrations.len())?;
        if found == 0 && self.0.ends_with(LOGS_FILE) {
            connection.pragma_update(None, "auto_vacuum", "INCREMENTAL")?;
        }
        connection.pragma_update(None, "journal_mode", "WAL")?;
        if found as usize == migrations.len() {
            return Ok(());
        }
        connection.pragma_update(None, "synchronous", "FULL")?;
        let transaction = connection.transaction()?;
        for migration in &migrations[found as usize..] {
            transaction.execute_batch(migration)?;
        }
        if found == 0 {
            fill(&transaction)?;
            transaction.pragma_update(None, "application_id", APPLICATION_ID)?;
        }
        transaction.pragma_update(None, "user_version", migrations.len() as u32)?;
        Ok(transaction.commit()?)
    }
}

impl Source for DatabaseFile {
    fn connect(&self, access: Access) -> Result<Box<dyn Session>, Error> {
        let flags = match access {
            Access::Read => OpenFlags::SQLITE_OPEN_READ_ONLY,
            Access::Write => OpenFlags::SQLITE_OPEN_READ_WRITE,
        };
        let connection = Connection::open_with_flags(&self.0, flags | OpenFlags::SQLITE_OPEN_NO_MUTEX)?;
        connection.pragma_update(None, "synchronous", "FULL")?;
        connection.set_prepared_statement_cache_capacity(CACHED_STATEMENTS);
        Ok(Box::new(Sqlite(connection)))
    }

    fn begin(&self, session: &mut dyn Session, access: Access) -> Result<(), Error> {
        session.batch(match access {
            Access::Read => "BEGIN",
            Access::Write => "BEGIN IMMEDIATE",
        })
    }
}

struct Sqlite(Connection);

impl Sqlite {
    fn prepare(&self, statement: &str) -> rusqlite::Result<rusqlite::CachedStatement<'_>> {
        self.0.prepare_cached(&statement.replace('$', "?"))
    }
}

impl ToSql for Value {
    fn to_sql(&self, place: Assign<'_>) -> rusqlite::Result<()> {
        let cell = match self {
            Self::Null => ValueRef::Null,
            Self::Integer(number) => ValueRef::Integer(*number),
            Self::Text(text) => ValueRef::Text(text.as_bytes()),
            Self::Bytes(bytes) => ValueRef::Blob(bytes),
        };
        cell.to_sql(place)
    }
}

fn value(cell: Cell) -> Value {
    match cell {
        Cell::Null | Cell::Real(_) => Value::Null,
        Cell::Integer(number) => Value::Integer(number),
        Cell::Text(text) => Value::Text(text),
        Cell::Blob(bytes) => Value::Bytes(bytes),
    }
}

impl Sql for Sqlite {
    fn dialect(&self) -> Dialect {
        Dialect::Sqlite
    }

    fn execute(&mut self, statement: &str, parameters: &[Value]) -> Result<u64, Error> {
        Ok(self.prepare(statement)?.execute(params_from_iter(parameters))? as u64)
    }

    fn execute_each(&mut self, statement: &str, lists: Vec<Vec<Value>>) -> Result<(), Error> {
        if !lists.is_empty() {
            let mut statement = self.prepare(statement)?;
            for parameters in lists {
                statement.execute(params_from_iter(parameters))?;
            }
        }
        Ok(())
    }

    fn insert(
        &mut self,
        table: &str,
        columns: &str,
        rows: Vec<Vec<Value>>,
        on_conflict: &str,
    ) -> Result<(), Error> {
        let places = vec!["?"; columns.split(',').count()].join(", ");
        self.execute_each(&format!("INSERT INTO {table} ({columns}) VALUES ({places}) {on_conflict}"), rows)
    }

    fn scan(&mut self, statement: &str, parameters: &[Value], visit: Visitor<'_>) -> Result<(), Error> {
        let mut statement = self.prepare(statement)?;
        let columns = statement.column_count();
        let mut rows = statement.query(params_from_iter(parameters))?;
        while let Some(row) = rows.next()? {
            visit((0..columns).map(|at| row.get(at).map(value)).collect::<Result<_, _>>()?)?;
        }
        Ok(())
    }
}

impl Session for Sqlite {
    fn batch(&mut self, statements: &str) -> Result<(), Error> {
        Ok(self.0.execute_batch(statements)?)
    }

    fn columns(&mut self, table: &str) -> Result<Vec<String>, Error> {
        let statement = self.0.prepare(&format!("SELECT * FROM {table}"))?;
        Ok(statement.column_names().map(str::to_owned).collect())
    }

    fn is_reusable(&self) -> bool {
        self.0.is_autocommit()
    }
}
