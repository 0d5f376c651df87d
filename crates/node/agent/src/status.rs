//! How an agent tells other programs on its machine whether it is connected.
//!
//! An agent writes `status.json`, and then holds `status.lock` for as long as it lives. So a reader
//! who finds the lock held reads that agent's word, and never an earlier run's. The journal's lock
//! would not do, since a reader that tried it could keep a starting agent out.

use std::fs::{self, File, TryLockError};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use serde::{Deserialize, Serialize};
use stowline_model::id::InstanceId;

use crate::{Error, files, host};

pub(crate) const STATUS_FILE: &str = "status.json";
const LOCK_FILE: &str = "status.lock";

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "state", rename_all = "snake_case")]
pub enum State {
    Starting,
    Connected {
        cluster: String,
        instance: InstanceId,
    },
    /// The agent keeps trying, and may get through by itself.
    Waiting {
        reason: String,
    },
    /// The agent needs an operator, whether or not it has exited.
    Failed {
        reason: String,
    },
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Report {
    pub state: State,
    /// The agent that wrote the status still runs.
    pub is_alive: bool,
    pub written_at: SystemTime,
}

fn is_alive(data_dir: &Path) -> bool {
    let lock = File::open(data_dir.join(LOCK_FILE));
    lock.is_ok_and(|lock| matches!(lock.try_lock_shared(), Err(TryLockError::WouldBlock)))
}

/// Returns `None` if no agent has written a status in this directory.
pub fn read(data_dir: &Path) -> Result<Option<Report>, Error> {
    let (is_alive, path) = (is_alive(data_dir), data_dir.join(STATUS_FILE));
    let read = || {
        let file = File::open(&path)?;
        let written_at = file.metadata()?.modified()?;
        let state = serde_json::from_reader(std::io::BufReader::new(file)).ok();
        std::io::Result::Ok(state.map(|state| Report { state, is_alive, written_at }))
    };
    match read() {
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => Ok(None),
        other => other.map_err(|error| files::storage(&path, &error)),
    }
}

fn write(data_dir: &Path, state: &State) -> Result<(), Error> {
    let text = serde_json::to_string(state).map_err(|error| Error::Internal(error.to_string()))?;
    files::replace(&data_dir.join(STATUS_FILE), &text)
}

/// Records why an agent did not start, unless another runs here. The caller reports the reason
/// too, so nothing is lost if this fails.
pub fn record_failure(data_dir: &Path, reason: impl ToString) {
    if !is_alive(data_dir) && host::create_private(data_dir).is_ok() {
        let _ = write(data_dir, &State::Failed { reason: reason.to_string() });
    }
}

/// A `Publisher` writes the status of a living agent, which holds the journal's lock.
pub(crate) struct Publisher {
    data_dir: PathBuf,
    state: State,
    lock: File,
}

impl Publisher {
    pub(crate) fn start(data_dir: &Path) -> Result<Self, Error> {
        write(data_dir, &State::Starting)?;
        let path = data_dir.join(LOCK_FILE);
        let lock = files::private_file(&path)?;
        lock.lock().map_err(|error| files::storage(&path, &error))?;
        Ok(Self { data_dir: data_dir.to_owned(), state: State::Starting, lock })
    }

    pub(crate) fn set(&mut self, state: State) {
        if state != self.state {
            if let Err(error) = write(&self.data_dir, &state) {
                tracing::warn!("{error}");
                // No word is better than one that has stopped being true.
                let _ = fs::remove_file(self.data_dir.join(STATUS_FILE));
            }
            self.state = state;
        }
    }
}

impl Drop for Publisher {
    fn drop(&mut self) {
        // A child between fork and exec may hold a copy of the file.
        let _ = self.lock.unlock();
    }
}
