//! What a lifecycle is told and what it asks for.

use stowline_model::observation::{Binding, Fault, RuntimeKind, Stop};
use stowline_model::time::Timestamp;

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Event {
    /// Time has passed.
    Tick,
    /// The control plane wants the task stopped.
    Stop(Stop),
    /// The tasks that this one replaces have stopped. See [`crate::Lifecycle::awaits_handover`].
    Handover,
    /// News of a container, with the `container` and `run` of the action that led to it.
    Container { container: usize, run: u32, outcome: Outcome },
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Action {
    /// A position in the task's specification.
    pub container: usize,
    /// How often the container has been restarted. It tells a late answer from a current one.
    pub run: u32,
    pub operation: Operation,
}

impl Action {
    pub fn answer(self, outcome: Outcome) -> Event {
        Event::Container { container: self.container, run: self.run, outcome }
    }
}

/// The driver bounds the time of each. While the runtime cannot be reached it waits and tries
/// again, except where another answer is named.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Operation {
    /// Answered by `Pulled`, also when a cached image stands in, or by `PullFailed`.
    Pull,
    /// The pull is no longer wanted. Not answered.
    CancelPull,
    /// Answered by `Created` or `CreateFailed`. It is repeated after a crash, and must then find
    /// or replace the container that it made before.
    Create,
    /// Answered by `Started` and in time `Exited`, or by `StartFailed`, `InDoubt` or `Lost`.
    /// With a `run` above zero it is a restart.
    Start,
    /// Answered by `Inspected` or `Lost`. If that finds it running, `Exited` follows in time.
    Inspect,
    /// Run the health check once. Answered by `Probed` with the same number.
    Probe { number: u64 },
    /// Ask the container to stop. Answered by `Signalled`, whether or not the runtime obeyed.
    Signal,
    /// Answered by `Killed`.
    Kill,
    /// Nobody knows whether it runs. Answered by `Discarded` once it does not and no earlier start can
    /// take effect, however long that takes.
    Discard,
}

impl Operation {
    /// Whether a crash must not leave this done but unrecorded.
    pub const fn needs_commit(self) -> bool {
        match self {
            Self::Start | Self::Signal | Self::Kill | Self::Discard => true,
            Self::Pull | Self::CancelPull | Self::Create | Self::Inspect | Self::Probe { .. } => false,
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Outcome {
    /// How far the pull is, in plain words. It answers nothing.
    Pulling {
        progress: String,
    },
    Pulled(Image),
    PullFailed(Failure),
    Created {
        runtime: RuntimeKind,
        id: String,
    },
    CreateFailed(Failure),
    Started(Started),
    /// It did not start and will not.
    StartFailed(Failure),
    /// How it ends will not be known, as when the runtime answers but does not say in time whether it runs.
    Lost(Failure),
    /// The runtime went away during the start, which may or may not have happened.
    InDoubt,
    Inspected(Found),
    /// The kernel has killed one of its processes for memory. It answers nothing.
    OutOfMemory {
        at: Timestamp,
    },
    Exited(Exit),
    Probed {
        number: u64,
        verdict: Verdict,
    },
    Signalled,
    /// `problem` is what the runtime said, if it refused.
    Killed {
        problem: Option<String>,
    },
    Discarded,
}

/// The build that a container's image name or pin led to. The built-in images have neither member.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Image {
    /// The engine's id.
    pub id: Option<String>,
    /// The registry's digest, in the repository that was named.
    pub digest: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Failure {
    /// In ECS's form, `Name: detail`.
    pub reason: String,
    /// `None` unless it is certain.
    pub fault: Option<Fault>,
}

impl From<String> for Failure {
    fn from(reason: String) -> Self {
        Self { reason, fault: None }
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Started {
    pub bindings: Vec<Binding>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Exit {
    /// `None` when the container vanished.
    pub code: Option<i32>,
    /// The runtime's flag, which it also sets when only a child process was killed.
    pub out_of_memory: bool,
    /// When it happened, if the runtime knows.
    pub at: Option<Timestamp>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Found {
    Missing,
    NeverStarted,
    Running(Started),
    Exited(Exit),
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Verdict {
    Passed,
    Failed {
        output: String,
    },
    /// The check could not be run through no fault of the container.
    Unknown,
}
