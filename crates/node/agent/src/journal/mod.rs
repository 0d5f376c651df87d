//! What the agent must remember across a crash.
//!
//! One thread writes. Whatever arrives while it waits for the disk goes into its next transaction,
//! so tasks share their fsyncs. Changes become durable in the order they were submitted.

mod database;
#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use stowline_lifecycle::State;
use stowline_model::id::TaskId;
use stowline_model::link::Origin;
use stowline_model::observation::{RuntimeKind, TaskNetwork};
use stowline_model::spec::TaskSpec;
use tokio::sync::{mpsc, oneshot};
use tokio_util::sync::CancellationToken;

pub(crate) use self::database::Database;
use crate::roster::Membership;
use crate::{Error, host};

const MAX_BATCH: usize = 1024;
const FULL_DISK_PAUSE: Duration = Duration::from_millis(500);

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Identity {
    /// Labels this agent's containers. It is not secret.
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

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct TaskRecord {
    pub(crate) assignment: Arc<Assignment>,
    pub(crate) progress: Progress,
}

/// What is settled when a task arrives. It is enough to carry on while the server is away.
#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Assignment {
    pub(crate) task: TaskId,
    pub(crate) task_arn: String,
    pub(crate) cluster: String,
    pub(crate) region: String,
    pub(crate) spec: Arc<TaskSpec>,
    #[serde(default)]
    pub(crate) origin: Origin,
    /// One for each container.
    pub(crate) runtimes: Vec<RuntimeKind>,
    /// Each container's device ids. Empty if the task has none.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) gpus: Vec<Vec<String>>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Progress {
    /// Of the store that last listed the task.
    pub(crate) incarnation: String,
    pub(crate) released: bool,
    /// Of the latest report.
    pub(crate) sequence: u64,
    pub(crate) state: State,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) network: Option<TaskNetwork>,
}

#[derive(Debug)]
pub(crate) enum Change {
    Joined(Membership),
    /// As `Joined`, but written only with the next change of another kind, so that it costs no fsync.
    Seen(Membership),
    /// Gives a recovered task the origin that the server has named.
    Attribute(TaskId, Origin),
    Add(TaskRecord),
    Advance(TaskId, Progress),
    Remove(TaskId),
}

type Submission = (Change, oneshot::Sender<Result<(), Error>>);

/// The way to the writer. The queue is bounded by the tasks' own progress: each step that matters
/// waits for its commit.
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
        if batch.iter().all(|(change, _)| matches!(change, Change::Seen(_))) {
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
