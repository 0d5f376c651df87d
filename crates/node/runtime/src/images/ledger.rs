//! Which images this agent brought to the engine, and which its tasks still want. Both outlive a restart.
//!
//! A record that is lost only leaves an image in place, so no failure here stops a task.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::PathBuf;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use stowline_model::time::Timestamp;
use tokio::io::AsyncWriteExt;
use tokio::sync::{RwLock, RwLockWriteGuard};

use crate::common::{file_error, now, task_directories};
use crate::{Context, Error};

const FILE: &str = "images.json";
/// A claim is a file in its task's directory, so it goes with the task.
const CLAIM_EXTENSION: &str = "image";

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Entry {
    /// The names under which the image was pulled. A tag may since have moved to another image.
    pub(crate) names: BTreeSet<String>,
    pub(crate) pulled_at: Timestamp,
    pub(crate) used_at: Timestamp,
}

pub(crate) struct Ledger {
    directory: PathBuf,
    /// The entries, by image id.
    entries: Mutex<BTreeMap<String, Entry>>,
    saving: tokio::sync::Mutex<()>,
    /// Claims share this lock and a removal holds it alone, so that a claim is either seen or comes after.
    gate: RwLock<()>,
}

impl Ledger {
    pub(crate) fn open(directory: PathBuf) -> Self {
        let path = directory.join(FILE);
        let saved =
            stowline_files::read_cache(&path, "images that were pulled before are no longer cleaned up");
        let saved =
            saved.inspect_err(|error| tracing::warn!("{}", file_error("read", &path, error))).ok().flatten();
        let entries = Mutex::new(saved.unwrap_or_default());
        Self { directory, entries, saving: Default::default(), gate: RwLock::default() }
    }

    pub(crate) fn has(&self, id: &str) -> bool {
        self.entries.lock().contains_key(id)
    }

    pub(crate) fn entries(&self) -> Vec<(String, Entry)> {
        self.entries.lock().clone().into_iter().collect()
    }

    pub(crate) async fn enter(&self, id: String, name: &str) {
        let fresh = Entry { names: BTreeSet::new(), pulled_at: now(), used_at: now() };
        let is_new = self.entries.lock().entry(id).or_insert(fresh).names.insert(name.to_owned());
        if is_new {
            self.save().await;
        }
    }

    /// Notes that the images are in use. As with [`Self::forget`], the change is durable only from the next
    /// save.
    pub(crate) fn note_use<'a>(&self, ids: impl IntoIterator<Item = &'a str>) {
        let mut entries = self.entries.lock();
        for id in ids {
            entries.get_mut(id).into_iter().for_each(|entry| entry.used_at = now());
        }
    }

    pub(crate) fn forget(&self, id: &str) {
        self.entries.lock().remove(id);
    }

    pub(crate) async fn save(&self) {
        let _only_writer = self.saving.lock().await;
        let (path, text) = (self.directory.join(FILE), serde_json::to_vec(&*self.entries.lock()));
        let draft = path.with_extension("new");
        let write = async {
            let mut file = tokio::fs::File::create(&draft).await?;
            file.write_all(&text?).await?;
            file.flush().await?;
            // Otherwise a power cut could leave the ledger empty.
            file.sync_all().await?;
            tokio::fs::rename(&draft, &path).await
        };
        if let Err(error) = write.await {
            tracing::warn!("{}", file_error("write", &path, &error));
        }
    }

    /// Keeps the image of this name or id for as long as the task is on the node. It replaces the
    /// container's earlier claim.
    pub(crate) async fn claim(&self, context: &Context, reference: &str) {
        let _no_removal = self.gate.read().await;
        let directory = self.directory.join(context.task.to_string());
        let path = directory.join(format!("{}.{CLAIM_EXTENSION}", context.index));
        let write = async {
            tokio::fs::create_dir_all(&directory).await?;
            tokio::fs::write(&path, reference).await
        };
        if let Err(error) = write.await {
            tracing::warn!("{}", file_error("write", &path, &error));
        }
    }

    /// Returns the names that tasks have claimed. There are no more until the guard is dropped.
    pub(crate) async fn claims(&self) -> Result<(BTreeSet<String>, RwLockWriteGuard<'_, ()>), Error> {
        let (guard, mut names) = (self.gate.write().await, BTreeSet::new());
        for task in task_directories(&self.directory).await? {
            let directory = self.directory.join(task.to_string());
            let read = async {
                let mut files = tokio::fs::read_dir(&directory).await?;
                while let Some(path) = files.next_entry().await?.map(|file| file.path()) {
                    if path.extension().is_some_and(|extension| extension == CLAIM_EXTENSION) {
                        // A damaged claim names no image, and must not hold up the clean-up of all others.
                        names.insert(String::from_utf8_lossy(&tokio::fs::read(path).await?).into_owned());
                    }
                }
                Ok::<_, io::Error>(())
            };
            match read.await {
                Err(error) if error.kind() != io::ErrorKind::NotFound => {
                    return Err(file_error("read", &directory, &error));
                }
                // A task may be removed meanwhile.
                Ok(()) | Err(_) => {}
            }
        }
        // A crash can leave a claim empty.
        names.remove("");
        Ok((names, guard))
    }
}
