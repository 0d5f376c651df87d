//! What the agent must remember across a crash.
//!
//! One thread writes. Whatever arrives while it waits for the disk goes into its next transaction,
//! so tasks share their fsyncs. Changes become durable in the order they were submitted.

mod database;
#[cfg(test)]
mod tests;

use std::time::Duration;

use serde::{Deserialize, Serialize};
pub(crate) use stowline_lifecycle::journal::{Assignment, Change, Progress, TaskRecord};
use stowline_lifecycle::link::Membership;
use tokio::sync::{mpsc, oneshot};
use tokio_util::sync::CancellationToken;

pub(crate) use self::database::Database;
use crate::{Error, host};

const MAX_BATCH: usize = 1024;
const FULL_DISK_PAUSE: Duration = Duration::from_millis(500);

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Identity {
    /// The id labels this agent's containers. It is not secret.
    pub(crate) agent_id: String,
    /// The node's credential.
    pub(crate) key: String,
    pub(crate) membership: Option<Membership>,
}

impl Identity {
    pub(crate) fn random() -> Result<Self, Error> {
        Ok(Self { agent_id: host::random_hex::<8>()?, key: host::random_hex::<32>()?, membership: None })
    }
}

type Submission = (Change, oneshot::Sender<Result<(), Error>>);

/// A handle to the journal's writer. The queue is bounded by the tasks' own progress: each step that matters waits
/// for its commit.
#[derive(Clone)]
pub(crate) struct Journal {
    queue: mpsc::UnboundedSender<Submission>,
}

impl Journal {
    /// The receiver resolves once every clone is gone and the directory is unlocked. On a full disk, commits
    /// wait for room until `stopping`, so that the agent stays to tell the server.
    pub(crate) fn start(
        database: Database,
        stopping: CancellationToken,
    ) -> Result<(Self, oneshot::Receiver<()>), Error> {
        let (queue, submissions) = mpsc::unbounded_channel();
        let (closing, closed) = oneshot::channel();
        let writer = move || {
            write(database, submissions, &stopping);
            let _ = closing.send(());
        };
        match std::thread::Builder::new().name("journal".to_owned()).spawn(writer) {
            Ok(_) => Ok((Self { queue }, closed)),
            Err(error) => Err(Error::Internal(format!("no thread for the journal ({error})"))),
        }
    }

    /// Submits the change at once. The future says when it is durable.
    pub(crate) fn commit(&self, change: Change) -> impl Future<Output = Result<(), Error>> + Send + use<> {
        let (reply, result) = oneshot::channel();
        let _ = self.queue.send((change, reply));
        async { result.await.unwrap_or_else(|_| Err(Error::Internal("its journal has closed".to_owned()))) }
    }
}

fn write(
    mut database: Database,
    mut submissions: mpsc::UnboundedReceiver<Submission>,
    stopping: &CancellationToken,
) {
    let mut batch = Vec::new();
    // After one failure nothing more is written, since later changes rest on the lost ones.
    let mut result = Ok(());
    while submissions.blocking_recv_many(&mut batch, MAX_BATCH) > 0 {
        if batch.iter().all(|(change, _)| change.may_wait()) {
            batch.drain(..batch.len() - 1);
            continue;
        }
        let wait_for_room = || {
            std::thread::sleep(FULL_DISK_PAUSE);
            !stopping.is_cancelled()
        };
        result = result.and_then(|()| database.commit(batch.iter().map(|(change, _)| change), wait_for_room));
        for (_, reply) in batch.drain(..) {
            let _ = reply.send(result.clone());
        }
    }
}
