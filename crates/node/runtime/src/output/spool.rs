//! The directory that holds one container's output, and the small files through which processes share it.
//!
//! | File | Holds |
//! |---|---|
//! | `<position>.lines` | A segment: blocks from that position on |
//! | `writer` | Where the last writer stopped, if it stopped in order. A writer keeps it locked. |
//! | `server`, `router` | How far that consumer has come |
//! | `origin.json` | Whose output the server is to store it as |
//! | `stop` | Asks the writer to take what is left and end |
//! | `ended` | Nothing more will be written |
//! | `released` | The task is gone, and the spool stays only until the server has it |
//!
//! Nothing here is synced. After a power cut the next writer begins a new epoch, so the loss is marked.

use std::fs::{self, File, TryLockError};
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use stowline_model::id::TaskId;
use stowline_model::stream::Batch;
use stowline_model::time::Timestamp;
use tokio::time::sleep;

use super::writer::Writer;
use super::{Consumer, Position, Reader};
use crate::common::{file_error, remove_directory, with_timeout};
use crate::{Context, Error};

const SEGMENT_SUFFIX: &str = ".lines";
const ORIGIN: &str = "origin.json";
const WRITER: &str = "writer";
const STOP: &str = "stop";
const ENDED: &str = "ended";
const RELEASED: &str = "released";
const MIN_RETRY_DELAY: Duration = Duration::from_millis(2);
const MAX_RETRY_DELAY: Duration = Duration::from_millis(100);
/// How long a removal waits for a writer, whose container has been removed already.
const LAST_WRITE_TIMEOUT: Duration = Duration::from_secs(5);

/// All the spools of one agent.
#[derive(Debug, Clone)]
pub struct Spools(pub(crate) PathBuf);

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Spool(PathBuf);

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Origin {
    pub task: TaskId,
    pub container: String,
    pub runtime_id: String,
}

/// What has become of the container whose lines are imported.
#[derive(Debug, Clone, Copy)]
pub enum ImportState {
    /// The container may have written more, which the engine has stamped after this time.
    ReadUntil(Timestamp),
    Ended,
    /// The container's task has been removed.
    Released,
}

fn subdirectories(parent: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(parent).into_iter().flatten().flatten();
    entries.map(|entry| entry.path()).filter(|path| path.is_dir()).collect()
}

/// Writes over the old content, which has the same length. So it works on a full disk too.
pub(super) fn overwrite(path: &Path, text: &str) -> io::Result<()> {
    File::options().write(true).create(true).truncate(false).open(path)?.write_all(text.as_bytes())
}

/// A growing delay between polls of a spool's files, which another process may be changing.
pub(super) struct Backoff(Duration);

impl Backoff {
    pub(super) fn new() -> Self {
        Self(MIN_RETRY_DELAY)
    }

    pub(super) async fn pause(&mut self) {
        sleep(self.0).await;
        self.0 = (self.0 * 3 / 2).min(MAX_RETRY_DELAY);
    }
}

impl Spools {
    /// A container's name may not be a file's on every system, so a digest stands for it.
    pub fn named(&self, task: TaskId, container: &str) -> Spool {
        Spool(self.0.join(task.to_string()).join(hex::encode(&Sha256::digest(container)[..8])))
    }

    pub fn of(&self, context: &Context) -> Spool {
        self.named(context.task, context.container().map_or("", |container| &container.name))
    }

    /// Returns the spools of which the server still lacks something. This call blocks.
    pub fn undelivered(&self) -> Vec<(Spool, Origin)> {
        let all = subdirectories(&self.0).into_iter().flat_map(|task| subdirectories(&task)).map(Spool);
        let addressed = all.filter(|spool| !spool.remove_if_finished()).filter_map(|spool| {
            let bytes =
                fs::read(spool.file(ORIGIN)).ok().filter(|_| !spool.is_delivered(Consumer::Server))?;
            let origin = serde_json::from_slice(&bytes).inspect_err(|_| spool.set_aside(&spool.file(ORIGIN)));
            Some((spool, origin.ok()?))
        });
        addressed.collect()
    }

    /// Removes the spools of a task whose containers are gone, each as soon as the server has it.
    pub(crate) async fn release(&self, task: TaskId) -> Result<(), Error> {
        for spool in subdirectories(&self.0.join(task.to_string())).into_iter().map(Spool) {
            if !spool.has_ended() {
                let _ = with_timeout(LAST_WRITE_TIMEOUT, spool.stop_writer()).await;
                let _ = spool.end();
            }
            if spool.file(ORIGIN).exists() && !spool.is_delivered(Consumer::Server) {
                spool.mark(RELEASED)?;
                // The last acknowledgement may have come in between.
                spool.remove_if_finished();
            } else {
                spool.remove().map_err(|error| file_error("remove", &spool.0, &error))?;
            }
        }
        Ok(())
    }

    pub(crate) async fn remove_all(&self) -> Result<(), Error> {
        remove_directory(&self.0).await
    }
}

impl Spool {
    /// Reads all that is still there.
    pub fn read(&self) -> Reader {
        Reader::new(self.clone(), Position::default())
    }

    /// Reads what the consumer has not acknowledged.
    pub fn consume(&self, consumer: Consumer) -> Reader {
        Reader::new(self.clone(), self.acknowledged(consumer))
    }

    /// `receipt` comes from [`super::Lines::receipt`]. If it cannot be saved, the worst is that lines are sent again.
    pub fn acknowledge(&self, consumer: Consumer, receipt: Position) {
        let _ = overwrite(&self.consumer_file(consumer), &receipt.name());
        if receipt == Position::DELIVERED {
            self.remove_if_finished();
        }
    }

    pub fn is_delivered(&self, consumer: Consumer) -> bool {
        self.acknowledged(consumer) == Position::DELIVERED
    }

    /// Returns once the container has stopped for good, and the consumer has acknowledged all that it wrote.
    pub async fn delivered(&self, consumer: Consumer) {
        let mut backoff = Backoff::new();
        while !self.is_delivered(consumer) {
            backoff.pause().await;
        }
    }

    /// Records whose output the spool holds. From then on the spool outlives its task, until the server has
    /// all of it.
    pub fn address(&self, origin: &Origin) -> Result<(), Error> {
        let (path, draft) = (self.file(ORIGIN), self.file("origin.draft"));
        let write = || {
            if fs::read(&path).ok() == serde_json::to_vec(origin).ok() {
                return Ok(());
            }
            self.create()?;
            fs::write(&draft, serde_json::to_vec(origin)?)?;
            fs::rename(&draft, &path)
        };
        write().map_err(|error| file_error("write", &path, &error))
    }

    /// Replaces the spool's content with lines that were numbered elsewhere, up to `next`.
    pub fn import(&self, batches: &[Batch], next: Position, import_state: ImportState) -> Result<(), Error> {
        let read_until = if let ImportState::ReadUntil(at) = import_state { Some(at) } else { None };
        let import = self.remove().and_then(|()| Writer::import(self, batches, next, read_until));
        import.map_err(|error| file_error("write", &self.0, &error))?;
        match import_state {
            ImportState::ReadUntil(_) => Ok(()),
            ImportState::Ended => self.mark(ENDED),
            ImportState::Released => self.mark(ENDED).and_then(|()| self.mark(RELEASED)),
        }
    }

    pub fn has_ended(&self) -> bool {
        self.file(ENDED).exists()
    }

    /// Call this when no writer is left. If the last one did not stop in order, the loss is marked.
    pub(crate) fn end(&self) -> Result<(), Error> {
        let close = || {
            self.create()?;
            if self.is_interrupted() { Writer::open(self, false, u64::MAX)?.close(true) } else { Ok(()) }
        };
        close().map_err(|error| file_error("write", &self.0, &error))?;
        self.mark(ENDED)
    }

    /// Call this for a container that has run. If its spool is gone, the next writer must not number from 0
    /// unnoticed.
    pub(crate) fn expect_output(&self) -> Result<(), Error> {
        if self.was_ever_written() { Ok(()) } else { self.mark_interrupted() }
    }

    /// Notes that output was missed. Call this when no writer is left.
    pub(crate) fn mark_interrupted(&self) -> Result<(), Error> {
        self.create().map_err(|error| file_error("create", &self.0, &error))?;
        self.mark(WRITER)
    }

    /// Returns once no writer is left. Call this only while the container does not run.
    pub(crate) async fn stop_writer(&self) -> Result<(), Error> {
        let (mut backoff, mut is_asked) = (Backoff::new(), false);
        while self.has_writer() {
            // On a full disk it still ends with its stream.
            is_asked = is_asked || self.mark(STOP).is_ok();
            backoff.pause().await;
        }
        Ok(())
    }

    pub(crate) fn is_asked_to_stop(&self) -> bool {
        self.file(STOP).exists()
    }

    pub(crate) fn has_writer(&self) -> bool {
        File::open(self.writer_file()).is_ok_and(|file| match file.try_lock_shared() {
            Ok(()) => {
                // Closing would not be enough while a child that has just been forked shares the file.
                let _ = file.unlock();
                false
            }
            Err(error) => matches!(error, TryLockError::WouldBlock),
        })
    }

    pub(crate) fn was_ever_written(&self) -> bool {
        self.writer_file().exists() || self.segments().is_ok_and(|segments| !segments.is_empty())
    }

    /// Returns whether the last writer did not stop in order. Call this when no writer is left.
    pub(crate) fn is_interrupted(&self) -> bool {
        self.was_ever_written() && self.closed_at().is_none()
    }

    pub(super) fn closed_at(&self) -> Option<Position> {
        Position::parse(&fs::read_to_string(self.writer_file()).ok()?)
    }

    pub(super) fn acknowledged(&self, consumer: Consumer) -> Position {
        let text = fs::read_to_string(self.consumer_file(consumer)).unwrap_or_default();
        Position::parse(&text).unwrap_or_default()
    }

    /// Returns each segment's start, in order.
    pub(super) fn segments(&self) -> io::Result<Vec<Position>> {
        let mut starts = Vec::new();
        for entry in fs::read_dir(&self.0)? {
            let name = entry?.file_name();
            starts.extend(name.to_str().and_then(|name| Position::parse(name.strip_suffix(SEGMENT_SUFFIX)?)));
        }
        starts.sort_unstable();
        Ok(starts)
    }

    /// Keeps a copy of the latest file that could not be read, where `doctor` finds it.
    pub(super) fn set_aside(&self, file: &Path) {
        let Some(copy) = self
            .0
            .ancestors()
            .nth(2)
            .map(|root| root.join("spool").with_extension(stowline_files::SET_ASIDE))
        else {
            return;
        };
        tracing::warn!(
            "{} is damaged, so output may be lost; a copy is at {}",
            file.display(),
            copy.display()
        );
        let _ = fs::copy(file, copy);
    }

    pub(super) fn create(&self) -> io::Result<()> {
        fs::create_dir_all(&self.0)
    }

    pub(super) fn withdraw_stop(&self) {
        let _ = fs::remove_file(self.file(STOP));
    }

    pub(crate) fn path(&self) -> &Path {
        &self.0
    }

    pub(super) fn segment_file(&self, start: Position) -> PathBuf {
        self.file(&(start.name() + SEGMENT_SUFFIX))
    }

    pub(super) fn writer_file(&self) -> PathBuf {
        self.file(WRITER)
    }

    pub(super) fn consumer_file(&self, consumer: Consumer) -> PathBuf {
        self.file(match consumer {
            Consumer::Server => "server",
            Consumer::Router => "router",
        })
    }

    fn file(&self, name: &str) -> PathBuf {
        self.0.join(name)
    }

    fn mark(&self, name: &str) -> Result<(), Error> {
        fs::write(self.file(name), "").map_err(|error| file_error("write", &self.file(name), &error))
    }

    fn remove_if_finished(&self) -> bool {
        self.file(RELEASED).exists() && self.is_delivered(Consumer::Server) && self.remove().is_ok()
    }

    fn remove(&self) -> io::Result<()> {
        fs::remove_dir_all(&self.0)
            .or_else(|error| if error.kind() == ErrorKind::NotFound { Ok(()) } else { Err(error) })?;
        // This fails until the task's last spool has gone.
        let _ = self.0.parent().map(fs::remove_dir);
        Ok(())
    }
}
