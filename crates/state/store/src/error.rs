//! What can go wrong with a store.

use std::fmt::Display;
use std::path::{Path, PathBuf};

use rusqlite::ErrorCode;
use stowline_files::Damage;
use stowline_model::stored::DecodeError;

use crate::FORMAT_VERSION;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("another server is using {0}; stop it, or give this one its own --data-dir")]
    InUse(PathBuf),
    #[error("cannot open {path}: {cause}")]
    Open { path: PathBuf, cause: Box<dyn std::error::Error + Send + Sync> },
    #[error("{0} is not a Stowline store; give the server another --data-dir")]
    Foreign(PathBuf),
    #[error(
        "{place} is not a Stowline store, since it has the table {table:?}; give Stowline an empty database"
    )]
    ForeignTable { place: String, table: String },
    /// The SQLite file that holds the cluster state has a newer format.
    #[error("{}", too_new(path.display(), *found, FORMAT_VERSION))]
    Newer { path: PathBuf, found: u32 },
    /// The stored logs, a PostgreSQL store or a backup has a newer format.
    #[error("{}", too_new(place, *found, *known))]
    NewerFormat { place: String, found: u32, known: u32 },
    #[error("the PostgreSQL URL cannot be used: {0}")]
    Url(String),
    #[error("the database failed: {0}")]
    Database(#[from] rusqlite::Error),
    #[error(transparent)]
    DamagedFile(#[from] Damage),
    #[error("the disk of {0} is full; free some room there, or delete log groups")]
    DiskFull(PathBuf),
    #[error("PostgreSQL refused: {0}")]
    Refused(String),
    #[error("the database is not available: {0}")]
    Away(String),
    #[error("another server has taken the lead")]
    Deposed,
    #[error("the database went back in time, and lacks writes that it had acknowledged")]
    LostWrites,
    #[error("the backup cannot be used: {0}")]
    BadBackup(String),
    #[error("the backup cannot be transferred: {0}")]
    Transfer(std::io::Error),
    #[error("{0} already holds a store; pass --replace to restore over it")]
    Occupied(String),
    #[error(
        "a server is using {place}; stop every server, and allow {seconds} s more for one that was killed"
    )]
    Led { place: String, seconds: u64 },
    #[error("a stored record is damaged: {0}")]
    Damaged(#[from] serde_json::Error),
    #[error(transparent)]
    Unreadable(#[from] DecodeError),
    #[error("the store is damaged: {0} is missing")]
    Missing(&'static str),
}

impl Error {
    /// Tells whether the database is unavailable or busy, so that it is worth trying again.
    pub fn is_transient(&self) -> bool {
        match self {
            Self::Away(_) | Self::DiskFull(_) => true,
            Self::Database(cause) => matches!(
                cause.sqlite_error_code(),
                Some(ErrorCode::DatabaseBusy | ErrorCode::DatabaseLocked | ErrorCode::DiskFull)
            ),
            _ => false,
        }
    }

    /// Tells whether a full disk may be the cause. SQLite reports an exceeded quota, or no room for its shared
    /// memory, as a failure of I/O.
    pub(crate) fn may_lack_room(&self) -> bool {
        let Self::Database(cause) = self else { return false };
        matches!(cause.sqlite_error_code(), Some(ErrorCode::DiskFull | ErrorCode::SystemIoFailure))
    }
}

fn too_new(place: impl Display, found: u32, known: u32) -> String {
    format!(
        "{place} has format {found}, and this release reads up to {known}; \
         it is untouched, so run the newer release on it"
    )
}

pub(crate) fn cannot_open<E>(path: &Path) -> impl FnOnce(E) -> Error
where
    E: std::error::Error + Send + Sync + 'static,
{
    move |cause| Error::Open { path: path.to_owned(), cause: cause.into() }
}

pub(crate) fn refuse_newer(place: impl ToString, found: u32, known: usize) -> Result<(), Error> {
    let known = known as u32;
    if found > known { Err(Error::NewerFormat { place: place.to_string(), found, known }) } else { Ok(()) }
}
