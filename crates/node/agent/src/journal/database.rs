//! The journal's files and SQL. Every call here blocks.

use std::fs::{File, TryLockError};
use std::path::{Path, PathBuf};

use rusqlite::{Connection, ErrorCode, OpenFlags, Row, params};
use serde::de::DeserializeOwned;
use stowline_files::Damage;

use super::{Change, Identity, TaskRecord};
use crate::files::{private_file, storage};
use crate::{Error, host, identity};

const DATABASE_FILE: &str = "agent.db";
const LOCK_FILE: &str = "agent.lock";
const PAGE_BYTES: u64 = 4096;
const REMEDY: &str =
    "move it away and start the agent again, then see `stowline tasks stranded` for its containers";

/// Entry `n` takes a journal from format `n` to format `n + 1`. Released entries never change.
const MIGRATIONS: [&str; 1] = ["
    CREATE TABLE node (
        only INTEGER PRIMARY KEY CHECK (only = 1),
        agent_id TEXT NOT NULL,
        key TEXT NOT NULL,
        store TEXT
    ) STRICT;
    CREATE TABLE task (
        id TEXT PRIMARY KEY,
        assignment TEXT NOT NULL,
        progress TEXT NOT NULL
    ) STRICT;
"];
const FORMAT: u32 = MIGRATIONS.len() as u32;

/// An open journal, together with the lock on its directory.
pub(crate) struct Database {
    connection: Connection,
    path: PathBuf,
    _lock: Lock,
}

struct Lock(File);

impl Drop for Lock {
    /// Closing would not be enough while a child between fork and exec holds a copy of the file.
    fn drop(&mut self) {
        let _ = self.0.unlock();
    }
}

impl Database {
    pub(crate) fn exists(directory: &Path) -> bool {
        directory.join(DATABASE_FILE).exists()
    }

    /// Creates what is missing. A new journal takes the id and the key from the directory's spare identity.
    pub(crate) fn open(directory: &Path) -> Result<Self, Error> {
        let lock = lock(directory)?;
        let path = directory.join(DATABASE_FILE);
        let existed = path.exists();
        let found = if existed { stored_format(&path)? } else { 0 };
        if found > FORMAT {
            return Err(Error::NewerJournal { path, found, supported: FORMAT });
        }
        let first = (found == 0).then(|| first_identity(directory, &path, existed)).transpose()?;
        // SQLite gives its other files the permissions of this one.
        drop(private_file(&path)?);
        let connection = prepare(&path, found, first.as_ref()).map_err(|error| failure(&path, &error))?;
        Ok(Self { connection, path, _lock: lock })
    }

    /// This check takes no lock, so it works beside a running agent.
    pub(crate) fn has_joined(directory: &Path) -> bool {
        let query = "SELECT store IS NOT NULL FROM node";
        read_only(&directory.join(DATABASE_FILE))
            .and_then(|connection| connection.query_row(query, [], |row| row.get(0)))
            .unwrap_or(false)
    }

    /// Reads the whole journal, if there is one. It takes no lock either.
    pub(crate) fn examine(directory: &Path) -> Result<(), Error> {
        let path = directory.join(DATABASE_FILE);
        if !path.exists() {
            return Ok(());
        }
        if stored_format(&path)? == 0 {
            identity::spare(directory)?.ok_or_else(|| lost_identity(&path))?;
            return Err(Damage::new(&path, "it is empty", REMEDY).into());
        }
        let check = |connection: Connection| {
            connection.query_row("PRAGMA quick_check(1)", [], |row| row.get::<_, String>(0))
        };
        match read_only(&path).and_then(check).map_err(|error| failure(&path, &error))?.as_str() {
            "ok" => Ok(()),
            _ => Err(Damage::new(&path, "some of its pages are malformed", REMEDY).into()),
        }
    }

    pub(crate) fn identity(&self) -> Result<Identity, Error> {
        let read = |row: &Row<'_>| {
            Ok(Identity { agent_id: row.get(0)?, key: row.get(1)?, membership: json(row, 2)? })
        };
        let query = "SELECT agent_id, key, coalesce(store, 'null') FROM node";
        self.connection.query_row(query, [], read).map_err(|error| failure(&self.path, &error))
    }

    /// Makes the node unknown to every server. Its tasks and its containers' label stay.
    pub(crate) fn forget_membership(&self) -> Result<(), Error> {
        let forgotten =
            self.connection.execute("UPDATE node SET key = ?1, store = NULL", [host::random_hex::<32>()?]);
        forgotten.map(drop).map_err(|error| failure(&self.path, &error))
    }

    /// Forgets the node and all of its tasks, and becomes the journal of another that has yet to join.
    pub(crate) fn replace_node(&mut self, Identity { agent_id, key, .. }: &Identity) -> Result<(), Error> {
        let mut all = || {
            let transaction = self.connection.transaction()?;
            transaction.execute("DELETE FROM task", [])?;
            transaction.execute("UPDATE node SET agent_id = ?1, key = ?2, store = NULL", [agent_id, key])?;
            transaction.commit()
        };
        all().map_err(|error| failure(&self.path, &error))
    }

    pub(crate) fn tasks(&self) -> Result<Vec<TaskRecord>, Error> {
        let read = |row: &Row<'_>| Ok(TaskRecord { assignment: json(row, 0)?, progress: json(row, 1)? });
        let all = || -> rusqlite::Result<Vec<TaskRecord>> {
            self.connection.prepare("SELECT assignment, progress FROM task")?.query_map([], read)?.collect()
        };
        all().map_err(|error| failure(&self.path, &error))
    }

    /// Writes all of the changes durably, or none. On a full disk it tries again while `wait_for_room` says so.
    pub(crate) fn commit<'a>(
        &mut self,
        changes: impl Iterator<Item = &'a Change> + Clone,
        wait_for_room: impl Fn() -> bool,
    ) -> Result<(), Error> {
        let mut all = || {
            let transaction = self.connection.transaction()?;
            changes.clone().try_for_each(|change| apply(&transaction, change))?;
            transaction.commit()
        };
        loop {
            match all() {
                Err(error) if error.sqlite_error_code() == Some(ErrorCode::DiskFull) && wait_for_room() => {}
                result => return result.map_err(|error| failure(&self.path, &error)),
            }
        }
    }
}

fn apply(connection: &Connection, change: &Change) -> rusqlite::Result<()> {
    let execute = |sql, values: &[&dyn rusqlite::ToSql]| connection.prepare_cached(sql)?.execute(values);
    match change {
        Change::Joined(membership) | Change::Seen(membership) => {
            execute("UPDATE node SET store = ?1", params![text(membership)?])
        }
        Change::SetOrigin(task, origin) => execute(
            "UPDATE task SET assignment = json_set(assignment, '$.origin', json(?2)) WHERE id = ?1",
            params![task.to_string(), text(origin)?],
        ),
        Change::Add(TaskRecord { assignment, progress }) => execute(
            "INSERT OR REPLACE INTO task VALUES (?1, ?2, ?3)",
            params![assignment.task.to_string(), text(assignment)?, text(progress)?],
        ),
        Change::Advance(task, progress) => {
            execute("UPDATE task SET progress = ?2 WHERE id = ?1", params![task.to_string(), text(progress)?])
        }
        Change::Remove(task) => execute("DELETE FROM task WHERE id = ?1", params![task.to_string()]),
    }
    .map(drop)
}

/// The spare is written before the journal, so an empty journal without one is never a first start.
fn first_identity(directory: &Path, journal: &Path, journal_exists: bool) -> Result<Identity, Error> {
    match identity::spare(directory)? {
        Some(spare) => Ok(spare),
        None if journal_exists => Err(lost_identity(journal)),
        None => Identity::random().and_then(|new| identity::write_spare(directory, &new).map(|()| new)),
    }
}

fn lost_identity(journal: &Path) -> Error {
    let remedy = "move it away to join as a new node, and remove the old node's containers yourself";
    Damage::new(journal, "it is empty, and the node's identity is nowhere else", remedy).into()
}

/// Returns zero for an empty file.
fn stored_format(path: &Path) -> Result<u32, Error> {
    let length = path.metadata().map_err(|error| storage(path, &error))?.len();
    // SQLite fills a partial page with zeros. After a crash, the write-ahead log holds the rest of it.
    if length % PAGE_BYTES != 0 && (length < PAGE_BYTES || !has_log(path)) {
        return Err(Damage::new(path, "it is cut short", REMEDY).into());
    }
    read_only(path).and_then(|connection| format(&connection)).map_err(|error| failure(path, &error))
}

fn has_log(path: &Path) -> bool {
    path.with_extension("db-wal").metadata().is_ok_and(|log| log.len() > 0)
}

fn prepare(path: &Path, found: u32, first: Option<&Identity>) -> rusqlite::Result<Connection> {
    let mut connection = Connection::open(path)?;
    connection.execute_batch("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL;")?;
    if found < FORMAT {
        let transaction = connection.transaction()?;
        MIGRATIONS.iter().skip(found as usize).try_for_each(|step| transaction.execute_batch(step))?;
        if let Some(Identity { agent_id, key, .. }) = first {
            transaction.execute("INSERT INTO node VALUES (1, ?1, ?2, NULL)", [agent_id, key])?;
        }
        transaction.pragma_update(None, "user_version", FORMAT)?;
        transaction.commit()?;
    }
    Ok(connection)
}

fn read_only(path: &Path) -> rusqlite::Result<Connection> {
    Connection::open_with_flags(path, OpenFlags::SQLITE_OPEN_READ_ONLY)
}

fn format(connection: &Connection) -> rusqlite::Result<u32> {
    match connection.pragma_query_value(None, "user_version", |row| row.get(0)) {
        // Only a crash while the file was first set up leaves a rollback for a writer to finish.
        Err(error) if is_rollback(&error) => Ok(0),
        other => other,
    }
}

fn is_rollback(error: &rusqlite::Error) -> bool {
    error
        .sqlite_error()
        .is_some_and(|failure| failure.extended_code.get() == rusqlite::ffi::SQLITE_READONLY_ROLLBACK)
}

fn lock(directory: &Path) -> Result<Lock, Error> {
    host::create_private(directory).map_err(|error| storage(directory, &error))?;
    let path = directory.join(LOCK_FILE);
    let file = private_file(&path)?;
    match file.try_lock() {
        Ok(()) => Ok(Lock(file)),
        Err(TryLockError::WouldBlock) => Err(Error::InUse(directory.to_owned())),
        Err(TryLockError::Error(error)) => Err(storage(&path, &error)),
    }
}

fn text(value: &impl serde::Serialize) -> rusqlite::Result<String> {
    serde_json::to_string(value).map_err(|error| rusqlite::Error::ToSqlConversionFailure(error.into()))
}

fn json<T: DeserializeOwned>(row: &Row<'_>, column: usize) -> rusqlite::Result<T> {
    serde_json::from_str(&row.get::<_, String>(column)?).map_err(|error| {
        rusqlite::Error::FromSqlConversionFailure(column, rusqlite::types::Type::Text, error.into())
    })
}

fn failure(path: &Path, error: &rusqlite::Error) -> Error {
    match error.sqlite_error_code() {
        None | Some(ErrorCode::NotADatabase | ErrorCode::DatabaseCorrupt) => {
            Damage::new(path, error, REMEDY).into()
        }
        Some(_) => storage(path, error),
    }
}
