//! Durable cluster state in SQLite.
//!
//! [`Store`] is the one writer, and holds the directory's lock. A [`Reader`] sees every commit that
//! has returned, and serves what the server does not keep in memory: ended tasks, receipts and
//! the history of services.

mod history;
mod read;
mod schema;
mod write;

use std::fs::{File, OpenOptions, TryLockError};
use std::io;
use std::path::{Path, PathBuf};

pub use read::Reader;
use rusqlite::Connection;
pub use schema::FORMAT_VERSION;
use serde::de::DeserializeOwned;
use stowline_model::id::StoreIdentity;

const DATABASE_FILE: &str = "stowline.db";
const LOCK_FILE: &str = "server.lock";

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("another server is using {0}; stop it, or give this one its own --data-dir")]
    InUse(PathBuf),
    #[error("cannot open {path}: {cause}")]
    Open { path: PathBuf, cause: Box<dyn std::error::Error + Send + Sync> },
    #[error("{0} is not a Stowline store; give the server another --data-dir")]
    Foreign(PathBuf),
    #[error(
        "{path} has format {found}, and this release reads up to {FORMAT_VERSION}; \
         it is untouched, so run the newer release on it"
    )]
    Newer { path: PathBuf, found: u32 },
    #[error("the database failed: {0}")]
    Database(#[from] rusqlite::Error),
    #[error("a stored record is damaged: {0}")]
    Damaged(#[from] serde_json::Error),
}

pub struct Store {
    connection: Connection,
    path: PathBuf,
    /// The system drops the lock when the process ends, however it ends.
    _lock: File,
}

/// Task definitions often hold secrets, so only the owner may read. SQLite gives its side files the
/// mode of the database.
fn open_private(path: &Path) -> io::Result<File> {
    let mut options = OpenOptions::new();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    options.create(true).truncate(false).write(true).open(path)
}

fn cannot_open<E: std::error::Error + Send + Sync + 'static>(path: &Path) -> impl FnOnce(E) -> Error {
    move |cause| Error::Open { path: path.to_owned(), cause: cause.into() }
}

impl Store {
    /// Opens the store in an existing directory and brings it to the current format. `fresh` becomes
    /// its identity if it has none yet.
    pub fn open(directory: &Path, fresh: &StoreIdentity) -> Result<Self, Error> {
        let lock_path = directory.join(LOCK_FILE);
        let lock = open_private(&lock_path).map_err(cannot_open(&lock_path))?;
        lock.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => Error::InUse(directory.to_owned()),
            TryLockError::Error(cause) => cannot_open(&lock_path)(cause),
        })?;
        let path = directory.join(DATABASE_FILE);
        open_private(&path).map_err(cannot_open(&path))?;
        let mut connection = Connection::open(&path).map_err(cannot_open(&path))?;
        schema::prepare(&mut connection, &path, fresh).map_err(|error| match error {
            Error::Database(cause) => cannot_open(&path)(cause),
            other => other,
        })?;
        Ok(Self { connection, path, _lock: lock })
    }

    pub fn reader(&self) -> Reader {
        Reader::new(self.path.clone())
    }
}

fn decode<T: DeserializeOwned>(row: &rusqlite::Row<'_>, column: usize) -> Result<T, Error> {
    Ok(serde_json::from_str(row.get_ref(column)?.as_str().map_err(rusqlite::Error::from)?)?)
}

/// Sequence numbers from ids that users typed may be anything; those past `i64::MAX` match no row.
fn key(sequence: u64) -> i64 {
    sequence.cast_signed()
}
