use std::path::PathBuf;

use stowline_files::Damage;
use stowline_model::link::{Refusal, RefusalCode};
use stowline_trust::certificate::FileError;
use stowline_trust::{DialError, InvalidUrl};

use crate::identity::LOCATION_FILE;

/// Each error displays as one line that says what to do.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    ServerUrl(#[from] InvalidUrl),
    #[error(transparent)]
    CaFile(#[from] FileError),
    #[error("--block-instance-metadata cannot be honoured: {0}")]
    Guard(String),
    #[error("{name} is {value:?}, but must be {form}")]
    Variable { name: String, value: String, form: String },
    #[error("{0}")]
    Setting(String),
    #[error("{0}")]
    Fleet(String),
    #[error("another agent is using {}; stop it, or give this one its own --data-dir", .0.display())]
    InUse(PathBuf),
    #[error(
        "{} has journal format {found}, and this release reads up to {supported}; run the newer release",
        path.display()
    )]
    NewerJournal { path: PathBuf, found: u32, supported: u32 },
    #[error("cannot use {}: {problem}; check its permissions and the free disk space", path.display())]
    Storage { path: PathBuf, problem: String },
    #[error(transparent)]
    Damaged(#[from] Damage),
    #[error(
        "{} is a copy of another node's data directory: {cause}; pass a new --token to join as a new node, or, if \
         the original is gone for good, delete {LOCATION_FILE} here to take its place",
        data_dir.display()
    )]
    Copy { data_dir: PathBuf, cause: String },
    #[error(
        "{} is a copy of another node's data directory: {cause}; {containers}, so it does not join as a new node; \
         if the original will not run again, delete {LOCATION_FILE} here to take its place, or else use an empty \
         --data-dir",
        data_dir.display()
    )]
    CopyWithContainers { data_dir: PathBuf, cause: String, containers: &'static str },
    #[error("the server refused this node: {}; {}", one_line(&.0.message), advice(.0.code))]
    Refused(Refusal),
    #[error(transparent)]
    Unreachable(DialError),
    #[error(transparent)]
    Untrusted(DialError),
    #[error(
        "{nodes} simulated nodes need {needed} open files, and the limit is {limit}; raise it with `ulimit -n {needed}`"
    )]
    OpenFiles { nodes: usize, needed: u64, limit: u64 },
    #[error("{0} simulated nodes could not be deregistered; remove them with DeregisterContainerInstance")]
    NotLeft(usize),
    #[error("the container runtime failed: {0}")]
    Runtime(#[from] stowline_runtime::Error),
    #[error("the agent cannot go on: {0}; start it again")]
    Internal(String),
}

impl From<DialError> for Error {
    fn from(error: DialError) -> Self {
        match error {
            DialError::Unreachable { .. } => Self::Unreachable(error),
            DialError::Untrusted { .. } => Self::Untrusted(error),
        }
    }
}

impl Error {
    /// Returns whether only an operator can cure the error. A link that ended with such an error is redialled slowly
    /// at most.
    pub(crate) fn needs_operator(&self) -> bool {
        match self {
            Self::Refused(refusal) => !matches!(refusal.code, RefusalCode::Unavailable | RefusalCode::InUse),
            other => !matches!(other, Self::Unreachable(_)),
        }
    }
}

fn one_line(message: &str) -> String {
    message.split_whitespace().collect::<Vec<_>>().join(" ").trim_end_matches('.').to_owned()
}

fn advice(code: RefusalCode) -> &'static str {
    match code {
        RefusalCode::Token => "pass --token with a token from `stowline token create`",
        RefusalCode::Deregistered => {
            "its containers are left as they are; to join afresh, remove them and start the agent with an \
             empty --data-dir and a new token"
        }
        RefusalCode::OtherStore => {
            "its tasks keep running; point it at the server that it joined, or join this one with an empty \
             --data-dir"
        }
        RefusalCode::Displaced => "each agent needs its own data directory, never a copy of another's",
        RefusalCode::InUse => "after a power cut this passes within 30 s",
        RefusalCode::Unavailable => "try again later",
        RefusalCode::Invalid => "correct the agent's settings and start it again",
    }
}
