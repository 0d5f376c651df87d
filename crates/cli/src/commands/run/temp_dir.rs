//! The temporary directory of a run that embeds its server, and the clean-up after runs that died.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use crate::commands::up::agent_directory;
use crate::{system, terminal};

const PREFIX: &str = "stowline-run-";
/// This file is locked while its run lives. It names the Docker engine that holds the run's containers.
const LOCK_FILE: &str = "run.lock";

pub(super) struct RunDirectory {
    path: PathBuf,
    _lock: File,
}

fn docker_host() -> Option<String> {
    system::variable("DOCKER_HOST")
}

impl RunDirectory {
    /// Makes the directory, and removes what dead runs left, since their containers may hold this run's
    /// ports.
    pub(super) async fn create() -> Result<Self> {
        let parent = std::env::temp_dir();
        let create = || {
            let mut builder = tempfile::Builder::new();
            #[cfg(unix)]
            builder.permissions(std::os::unix::fs::PermissionsExt::from_mode(0o700));
            let path = builder.prefix(PREFIX).tempdir_in(&parent)?.keep();
            // The lock file gets its name only once it is held, so no other run can take this one for dead.
            let mut lock = tempfile::NamedTempFile::new_in(&path)?;
            lock.as_file().lock()?;
            lock.write_all(docker_host().unwrap_or_default().as_bytes())?;
            anyhow::Ok(Self { _lock: lock.persist(path.join(LOCK_FILE))?, path })
        };
        let directory =
            create().with_context(|| format!("cannot make a directory in {}", parent.display()))?;
        for entry in fs::read_dir(&parent).into_iter().flatten().flatten() {
            if entry.file_name().to_string_lossy().starts_with(PREFIX)
                && let Some(dead) = directory.claim(entry.path())
            {
                dead.remove().await;
            }
        }
        Ok(directory)
    }

    /// Takes over a directory whose run is dead, and was this user's on this engine.
    fn claim(&self, path: PathBuf) -> Option<Self> {
        #[cfg(unix)]
        {
            use std::os::unix::fs::MetadataExt;
            let (theirs, ours) = (fs::symlink_metadata(&path).ok()?, fs::metadata(&self.path).ok()?);
            (theirs.is_dir() && theirs.uid() == ours.uid()).then_some(())?;
        }
        let mut lock = File::open(path.join(LOCK_FILE)).ok()?;
        lock.try_lock().ok()?;
        let mut engine = String::new();
        lock.read_to_string(&mut engine).ok()?;
        (engine == docker_host().unwrap_or_default()).then_some(Self { path, _lock: lock })
    }

    pub(super) fn path(&self) -> &Path {
        &self.path
    }

    /// Removes the run's containers and directory. The directory stays if the containers do, so that a later
    /// run tries again.
    pub(super) async fn remove(self) {
        let agent = agent_directory(&self.path);
        let purged = if agent.exists() { stowline_agent::purge(&agent, docker_host()).await } else { Ok(()) };
        match purged {
            Ok(()) => {
                let _ = fs::remove_dir_all(&self.path);
                // On Windows a deleted file may keep its directory until it is closed.
                drop(self._lock);
                let _ = fs::remove_dir(&self.path);
            }
            Err(error) => terminal::warning(&format!("cannot clean up {}: {error}", self.path.display())),
        }
    }
}
