//! The tables, and the way from every earlier format to the current one.

use std::path::Path;

use rusqlite::{Connection, TransactionBehavior};
use stowline_model::id::StoreIdentity;

use crate::Error;

/// "Stow" in ASCII.
const APPLICATION_ID: i32 = 0x5374_6f77;

/// Entry N leads from format N to format N + 1. A released entry is never edited.
const MIGRATIONS: &[&str] = &["
    CREATE TABLE identity (id TEXT NOT NULL, incarnation TEXT NOT NULL) STRICT;
    CREATE TABLE records (key TEXT PRIMARY KEY, body TEXT NOT NULL) STRICT;
    CREATE TABLE launches (
        key INTEGER PRIMARY KEY,
        cluster TEXT NOT NULL,
        family TEXT NOT NULL,
        task_group TEXT NOT NULL,
        started_by TEXT,
        launch_type TEXT NOT NULL,
        body TEXT NOT NULL
    ) STRICT;
    CREATE TABLE tasks (
        key INTEGER PRIMARY KEY,
        launch INTEGER NOT NULL,
        instance INTEGER NOT NULL,
        unwanted INTEGER NOT NULL,
        ended_at INTEGER,
        body TEXT NOT NULL
    ) STRICT;
    CREATE INDEX tasks_by_launch ON tasks (launch);
    CREATE INDEX tasks_by_end ON tasks (ended_at);
    CREATE TABLE receipts (
        cluster TEXT NOT NULL,
        client_token TEXT NOT NULL,
        expires_at INTEGER NOT NULL,
        body TEXT NOT NULL,
        PRIMARY KEY (cluster, client_token)
    ) STRICT;
    CREATE INDEX receipts_by_expiry ON receipts (expires_at);
    CREATE TABLE history (
        service INTEGER NOT NULL,
        kind TEXT NOT NULL,
        sequence INTEGER NOT NULL,
        body TEXT NOT NULL,
        PRIMARY KEY (service, kind, sequence)
    ) STRICT;
"];

pub const FORMAT_VERSION: u32 = MIGRATIONS.len() as u32;

pub(crate) fn prepare(connection: &mut Connection, path: &Path, fresh: &StoreIdentity) -> Result<(), Error> {
    // Nothing is written until the file is known to be ours and not from the future.
    let application: i32 = connection.pragma_query_value(None, "application_id", |row| row.get(0))?;
    let found: u32 = connection.pragma_query_value(None, "user_version", |row| row.get(0))?;
    let tables: i64 = connection.query_row("SELECT count(*) FROM sqlite_schema", [], |row| row.get(0))?;
    if application != APPLICATION_ID && (tables, found) != (0, 0) {
        return Err(Error::Foreign(path.to_owned()));
    }
    if found > FORMAT_VERSION {
        return Err(Error::Newer { path: path.to_owned(), found });
    }
    connection.pragma_update(None, "journal_mode", "WAL")?;
    connection.pragma_update(None, "synchronous", "FULL")?;
    if found == FORMAT_VERSION {
        return Ok(());
    }
    let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
    for migration in &MIGRATIONS[found as usize..] {
        transaction.execute_batch(migration)?;
    }
    if found == 0 {
        transaction.execute("INSERT INTO identity VALUES (?, ?)", (&fresh.id, &fresh.incarnation))?;
        transaction.pragma_update(None, "application_id", APPLICATION_ID)?;
    }
    transaction.pragma_update(None, "user_version", FORMAT_VERSION)?;
    Ok(transaction.commit()?)
}
