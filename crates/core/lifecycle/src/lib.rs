//! A node's decisions. The [`roster`] says which tasks it has, and a [`Lifecycle`] takes one of them
//! through ordering, health, restart and stop. Nothing here does I/O or reads a clock.
//!
//! The driver of a [`Lifecycle`] repeats four steps:
//!
//! 1. Call [`Lifecycle::handle`] with an [`Event`] and the time.
//! 2. Store [`Lifecycle::state`] if it changed. It must be durable before an action that
//!    [needs a commit](Operation::needs_commit) is carried out, and before the observation is reported.
//! 3. Carry out the returned [`Action`]s, concurrently, and answer each with an [`Outcome`].
//! 4. Send [`Event::Tick`] at [`Lifecycle::deadline`].
//!
//! Answers may come late, twice or out of order. After a crash, [`Lifecycle::restore`] asks for
//! whatever it needs to carry on, and never starts a container that may already have run.

mod container;
mod event;
mod ordering;
mod probes;
mod reason;
pub mod roster;
mod task;

pub use event::{Action, Event, Exit, Failure, Found, Image, Operation, Outcome, Started, Verdict};
pub use task::{Lifecycle, Settings, State};
