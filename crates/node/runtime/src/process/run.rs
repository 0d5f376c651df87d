//! One run of a host process, and the record of it that outlives the agent.

use std::io;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use stowline_model::time::Timestamp;
use tokio::sync::{mpsc, watch};

use super::keeper::{Event, ProcessKeeper};
use super::publish::Published;
use crate::common::{file_error, now};
use crate::output::{Capture, FULL_POLL_INTERVAL};
use crate::sys::Ending;
use crate::{Error, Exit, Started};

/// The record of a run is written before the process starts, so that a crash can never lead to a second first
/// start.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(super) struct Record {
    pub(super) started_at: Timestamp,
    pub(super) ended_at: Option<Timestamp>,
    pub(super) code: Option<i32>,
}

impl Record {
    pub(super) fn path(directory: &Path) -> PathBuf {
        directory.join("run.json")
    }

    pub(super) async fn load(directory: &Path) -> Result<Option<Self>, Error> {
        let path = Self::path(directory);
        match tokio::fs::read(&path).await {
            // One that a power cut has emptied still proves a start.
            Ok(bytes) => Ok(Some(serde_json::from_slice(&bytes).unwrap_or_else(|_| Self::begun()))),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            Err(error) => Err(file_error("read", &path, &error)),
        }
    }

    pub(super) fn begun() -> Self {
        Self { started_at: now(), ended_at: None, code: None }
    }

    pub(super) async fn save(self, directory: &Path) -> Result<(), Error> {
        let (path, draft) = (Self::path(directory), directory.join("run.draft"));
        let write = async {
            tokio::fs::write(&draft, serde_json::to_vec(&self)?).await?;
            tokio::fs::rename(&draft, &path).await
        };
        write.await.map_err(|error| file_error("write", &path, &error))
    }

    /// Notes the end. A full disk must not hide it from this agent, so it is given in any case.
    pub(super) async fn end(self, directory: &Path, code: Option<i32>) -> Exit {
        let at = now().max(self.started_at);
        if let Err(error) = (Self { ended_at: Some(at), code, ..self }).save(directory).await {
            tracing::warn!("the end of a host process is not recorded: {error}");
        }
        Exit { code, at, out_of_memory: false }
    }
}

/// A handle on one run. Dropping the last clone kills the process, just as the agent's death does.
#[derive(Clone)]
pub(super) struct Run {
    pub(super) started: Started,
    pub(super) exit: watch::Receiver<Option<Exit>>,
    orders: mpsc::Sender<Ending>,
}

impl Run {
    pub(super) fn watch(
        directory: PathBuf,
        record: Record,
        mut keeper: ProcessKeeper,
        mut capture: Capture,
        mut published: Published,
    ) -> Self {
        let started = Started { at: record.started_at, bindings: std::mem::take(&mut published.bindings) };
        let (orders, mut inbox) = mpsc::channel(4);
        let (progress, exit) = watch::channel(None);
        tokio::spawn(async move {
            let code = loop {
                let is_full = capture.is_full();
                if is_full && keeper.has_ended() {
                    capture.accept_remaining_output();
                    continue;
                }
                tokio::select! {
                    order = inbox.recv() => match order {
                        Some(ending) => keeper.end(ending).await,
                        None => return,
                    },
                    () = tokio::time::sleep(FULL_POLL_INTERVAL), if is_full => {}
                    () = capture.due() => capture.flush(),
                    event = keeper.next(), if !is_full => match event {
                        Event::Output(stream, bytes) => {
                            capture.push(now(), stream, &bytes);
                            capture.flush();
                        }
                        Event::Ended(code) => break code,
                    },
                }
            };
            capture.close(now(), true);
            published.close().await;
            progress.send_replace(Some(record.end(&directory, code).await));
        });
        Self { started, exit, orders }
    }

    pub(super) async fn end(&self, ending: Ending) {
        // It fails only if the run is over.
        let _ = self.orders.send(ending).await;
    }
}

pub(super) async fn exit_of(mut run: watch::Receiver<Option<Exit>>) -> Exit {
    let exit = run.wait_for(Option::is_some).await.ok().and_then(|exit| *exit);
    exit.unwrap_or_else(Exit::vanished)
}
