//! What an agent tells the server that is not worth storing.
//!
//! Neither end commits a sample. The server keeps the latest of each subject for as long as the link lasts, so an
//! agent sends a sample again and again while it holds.

use serde::{Deserialize, Serialize};

use crate::id::TaskId;
use crate::pull::PullProgress;

/// An agent sends at most this many samples in one message.
pub const MAX_SAMPLES_PER_MESSAGE: usize = 12;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Sample {
    /// How far the pull is that a container waits for. `container` is its index in the task.
    Pull { task: TaskId, container: usize, progress: PullProgress },
    /// A newer agent has sent a kind that this server does not have.
    #[serde(other)]
    Unknown,
}

/// What a sample is about. A later sample replaces the one with the same subject.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Subject {
    Pull { task: TaskId, container: usize },
}

impl Sample {
    pub fn subject(&self) -> Option<Subject> {
        match *self {
            Self::Pull { task, container, .. } => Some(Subject::Pull { task, container }),
            Self::Unknown => None,
        }
    }
}
