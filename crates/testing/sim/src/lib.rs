//! A seeded simulator of a whole cluster under faults.
//!
//! The decisions, and the order in which they are stored and acted on, are the product's own code: the server's
//! `CommitLoop` and `Control`, and the agent's `Session` and `TaskSupervisor`. This crate models the world around
//! them, and checks what happens in it.
//!
//! One thread takes events from one queue and all chance comes from the seed, so a seed replays exactly.

mod blueprint;
mod cloud;
mod copy;
mod faults;
mod judge;
mod network;
mod node;
mod scene;
mod server;
mod store;
mod tally;
mod workload;
mod world;

use std::panic::{AssertUnwindSafe, catch_unwind};

pub use self::judge::{Check, Violation};
use self::scene::Scene;
pub use self::tally::{Fault, Path, Tally};
use self::world::World;

/// A deliberate fault in the model around the product, which shows that a checker can fail.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Sabotage {
    /// The server answers a client without waiting for the commit.
    ReplyBeforeCommit,
    /// An agent acts and reports without waiting for its journal.
    ActBeforeJournal,
    /// An agent does not stop a task whose pause container has ended.
    IgnorePauseContainer,
    /// An agent that starts does not read what its tasks had done.
    ForgetHasStarted,
    /// The server takes a task that has begun to stop for one that has stopped.
    FreeResourcesEarly,
    /// The server runs a driver without waiting for the commit of the launch's intent.
    LaunchBeforeCommit,
    /// The server places a standalone task without its constraints.
    DropConstraints,
    /// An agent does not read what containers depend on.
    DropDependencies,
    /// An agent takes every exit for a success.
    InventExitCodes,
    /// An agent does not stop a task when it is told to.
    IgnoreStops,
    /// An agent never removes a stopped task.
    KeepStoppedTasks,
    /// The server does not look for its own pauses.
    IgnorePauses,
    /// An agent does not say which position of the store it has seen.
    ForgetPosition,
    /// The server does not read an agent's session.
    IgnoreSessions,
    /// An agent starts a task without waiting for those that it replaces.
    SkipHandover,
    /// The server releases stateful services although no user asked.
    ReleaseUnasked,
    /// An agent pulls by the tag, whatever the pin says.
    DropPins,
    /// An agent blames the task for every start that its node fails.
    BlameTasks,
}

#[derive(Debug, Clone, Copy, Default)]
pub struct Run {
    pub seed: u64,
    pub sabotage: Option<Sabotage>,
    /// The run keeps a trace, which changes nothing else.
    pub traced: bool,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Report {
    /// There are no violations if the seed passed.
    pub violations: Vec<Violation>,
    pub tally: Tally,
    pub trace: Option<String>,
}

impl Run {
    pub fn play(self) -> Report {
        let mut world = World::new(Scene::new(self.seed, self.sabotage, self.traced));
        if let Err(panic) = catch_unwind(AssertUnwindSafe(|| world.run())) {
            let text =
                panic.downcast_ref::<String>().map(String::as_str).or_else(|| panic.downcast_ref().copied());
            world.scene.fail(Check::Panic, text.unwrap_or("a panic").to_owned());
        }
        let Scene { violations, mut tally, trace, now, .. } = world.scene;
        tally.virtual_milliseconds = now;
        Report { violations, tally, trace }
    }
}
