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
    /// The number of times that the container has been restarted, which tells a late answer from a current one.
    pub run: u32,
    pub operation: Operation,
}

impl Action {
    pub fn answer(self, outcome: Outcome) -> Event {
        Event::Container { container: self.container, run: self.run, outcome }
    }
}

/// The driver bounds the time of each operation. While the runtime cannot be reached it waits and tries again, except
/// where another answer is named.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Operation {
    /// The answer is `Pulled`, also when a cached image stands in, or `PullFailed`.
    Pull,
    /// The pull is no longer wanted. There is no answer.
    CancelPull,
    /// The answer is `Created` or `CreateFailed`. A create is repeated after a crash, and must then find or replace
    /// the container that it made before.
    Create,
    /// The answer is `Started` and in time `Exited`, or else `StartFailed`, `InDoubt` or `Lost`. A `run` above zero
    /// means a restart.
    Start,
    /// The answer is `Inspected` or `Lost`. If the container is running, `Exited` follows in time.
    Inspect,
    /// The health check runs once. The answer is `Probed` with the same number.
    Probe { number: u64 },
    /// The container is asked to stop. The answer is `Signalled`, whether or not the runtime obeyed.
    Signal,
    /// The answer is `Killed`.
    Kill,
    /// Nobody knows whether the container runs. The answer is `Discarded` once it does not and no earlier start can
    /// take effect, however long that takes.
    Discard,
}

impl Operation {
    /// Returns whether the journal must record the operation before it is carried out.
    pub const fn needs_commit(self) -> bool {
        match self {
            Self::Start | Self::Signal | Self::Kill | Self::Discard => true,
            Self::Pull | Self::CancelPull | Self::Create | Self::Inspect | Self::Probe { .. } => false,
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Outcome {
    Pulled(Image),
    PullFailed(ContainerFailure),
    Created {
        runtime: RuntimeKind,
        id: String,
    },
    CreateFailed(ContainerFailure),
    Started(Started),
    /// The container did not start and will not.
    StartFailed(ContainerFailure),
    /// The container's end will not be known, as when the runtime answers but does not say in time whether it runs.
    Lost(ContainerFailure),
    /// The runtime went away during the start, which may or may not have happened.
    InDoubt,
    Inspected(Found),
    /// The kernel has killed one of the container's processes for memory. This answers no action.
    OutOfMemory {
        at: Timestamp,
    },
    Exited(Exit),
    Probed {
        number: u64,
        verdict: ProbeResult,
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
    /// The engine's id for the image.
    pub id: Option<String>,
    /// The registry's digest, in the repository that was named.
    pub digest: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ContainerFailure {
    /// The reason has ECS's form, `Name: detail`.
    pub reason: String,
    /// The fault is given only when it is certain.
    pub fault: Option<Fault>,
}

impl From<String> for ContainerFailure {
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
    /// There is no code when the container has vanished.
    pub code: Option<i32>,
    /// The runtime's flag, which it also sets when only a child process was killed.
    pub out_of_memory: bool,
    /// The time of the exit, if the runtime knows it.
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
pub enum ProbeResult {
    Passed,
    Failed {
        output: String,
    },
    /// The check could not be run through no fault of the container.
    Unknown,
}
