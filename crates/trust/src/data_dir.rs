//! The files through which a server tells local clients where it is and how to sign.

use std::fs::{self, DirBuilder};
use std::io::{self, Write};
use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use stowline_files::Damage;

use crate::sigv4::AccessKey;

const ADMIN_KEY_FILE: &str = "admin-key.json";
const ANNOUNCEMENT_FILE: &str = "endpoint.json";
const RESTART: &str = "start the server again, which writes it anew";
const ADMIN_KEY_REMEDY: &str = "start the server again, which takes the key from its store, or delete the file first \
    for a new key";

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot {action} {path}: {cause}")]
    Io { action: &'static str, path: PathBuf, cause: io::Error },
    #[error(transparent)]
    Damaged(#[from] Damage),
}

fn failed(action: &'static str, path: &Path) -> impl FnOnce(io::Error) -> Error {
    move |cause| Error::Io { action, path: path.to_owned(), cause }
}

/// The file that a server writes while it runs. A server that was killed leaves it behind.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Announcement {
    pub url: String,
    pub region: String,
    /// The address that the server listens on, since the name in an operator's certificate need not lead
    /// here.
    pub address: Option<SocketAddr>,
    /// The CA's file in the data directory.
    pub ca_file: Option<PathBuf>,
}

pub fn create(directory: &Path) -> Result<(), Error> {
    let mut builder = DirBuilder::new();
    #[cfg(unix)]
    std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
    builder.recursive(true).create(directory).map_err(failed("create the data directory", directory))
}

fn read<T: DeserializeOwned>(path: PathBuf, remedy: &'static str) -> Result<Option<T>, Error> {
    Ok(stowline_files::read_json(&path, remedy).map_err(failed("read", &path))??)
}

pub fn set_aside(damage: &Damage, loss: &str) -> Result<(), Error> {
    stowline_files::set_aside(damage, loss).map(drop).map_err(failed("set aside", &damage.path))
}

fn write(directory: &Path, name: &str, value: &impl Serialize) -> Result<(), Error> {
    let text =
        serde_json::to_string_pretty(value).map_err(|cause| failed("write", directory)(cause.into()))?;
    write_text(directory, name, &format!("{text}\n"))
}

pub fn write_text(directory: &Path, name: &str, text: &str) -> Result<(), Error> {
    write_file(&directory.join(name), text.as_bytes())
}

/// Writes a file that only its owner can read. A reader finds the whole file or none.
pub fn write_file(path: &Path, bytes: &[u8]) -> Result<(), Error> {
    let write = || {
        let path = std::path::absolute(path)?;
        let directory = path.parent().unwrap_or(&path);
        let mut file = tempfile::NamedTempFile::new_in(directory)?;
        file.write_all(bytes)?;
        file.as_file().sync_all()?;
        file.persist(&path)?;
        #[cfg(unix)]
        fs::File::open(directory)?.sync_all()?;
        Ok(())
    };
    write().map_err(failed("write", path))
}

pub fn admin_key(directory: &Path) -> Result<Option<AccessKey>, Error> {
    read(directory.join(ADMIN_KEY_FILE), ADMIN_KEY_REMEDY)
}

pub fn write_admin_key(directory: &Path, key: &AccessKey) -> Result<(), Error> {
    write(directory, ADMIN_KEY_FILE, key)
}

/// Locks the directory against a second server, as a SQLite store does by itself. Returns `None` if another
/// holds the lock.
pub fn lock(directory: &Path) -> Result<Option<fs::File>, Error> {
    let path = directory.join("server.lock");
    let mut options = fs::OpenOptions::new();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    let file = options.create(true).truncate(false).write(true).open(&path).map_err(failed("open", &path))?;
    match file.try_lock() {
        Ok(()) => Ok(Some(file)),
        Err(fs::TryLockError::WouldBlock) => Ok(None),
        Err(fs::TryLockError::Error(cause)) => Err(failed("lock", &path)(cause)),
    }
}

pub fn announcement(directory: &Path) -> Result<Option<Announcement>, Error> {
    read(directory.join(ANNOUNCEMENT_FILE), RESTART)
}

pub fn announce(directory: &Path, announcement: &Announcement) -> Result<(), Error> {
    write(directory, ANNOUNCEMENT_FILE, announcement)
}

pub fn withdraw(directory: &Path) {
    // Clients check that an announced server answers, so a file that stays does no harm.
    let _ = fs::remove_file(directory.join(ANNOUNCEMENT_FILE));
}
