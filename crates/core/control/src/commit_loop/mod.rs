//! The rules that join [`Control`] to a store: commit, then act.
//!
//! Callers decide one at a time, and then wait for the batch that holds the state they saw. One writer commits
//! the batches in order, and the next batch fills while it does. After a failed commit or a panic, memory may
//! be ahead of the disk or half changed, so it is dropped and loaded again.
//!
//! Nothing here does I/O, takes a lock or reads a clock, so the server and the simulator run the same code.

use std::mem;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

use stowline_model::backoff::Backoff;
use stowline_model::record::Changes;
use stowline_model::time::Timestamp;

use crate::{Batch, Control, Effect};

/// The writer waits this long after it has failed to load the store, and the scheduler after a failed commit.
pub const RELOAD_PAUSE: Duration = Duration::from_secs(1);
const PANIC_BACKOFF: Backoff = Backoff::new(RELOAD_PAUSE, Duration::from_secs(60));
/// A panic that comes this soon after the last one lengthens the back-off.
const PANIC_STREAK_WINDOW: Duration = Duration::from_secs(120);

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("The server cannot use its store ({0}). The request may or may not have taken effect.")]
pub struct Unavailable(pub String);

impl Unavailable {
    pub fn after_panic() -> Self {
        Self("an internal fault".to_owned())
    }
}

/// A reading of the wall clock, and one of any monotonic clock.
#[derive(Debug, Clone, Copy)]
pub struct Now {
    pub date: Timestamp,
    pub uptime: Duration,
}

/// Tells all who wait for one batch whether it was committed. Clones stand for the same batch.
pub trait Completion: Clone + Default {
    type Waiter;

    fn waiter(&self) -> Self::Waiter;
    fn complete(&self, outcome: Result<(), Unavailable>);
}

pub struct Decision<T, W> {
    /// The result must not leave the server until `waiter` says that its batch was committed.
    pub result: T,
    pub waiter: W,
    /// The decision has made work for the writer, or has moved its next deadline.
    pub wakes_writer: bool,
}

/// What the writer must do before it calls [`CommitLoop::next_turn`] again.
pub enum Turn<C> {
    /// The writer stores the changes, and then calls [`Commit::succeeded`] or [`CommitLoop::commit_failed`].
    Commit(Commit<C>),
    /// The writer sleeps for this long, or until a decision wakes it.
    Sleep(Duration),
    /// The writer closes every agent's link, waits for this long, and then calls [`CommitLoop::loaded`]. Agents
    /// dial again, and each is sent its whole desired set.
    Reload(Duration),
    Stop,
}

/// A batch on its way to the store. Its effects can be had only by saying that it is durable.
pub struct Commit<C> {
    batch: Batch,
    completion: C,
}

impl<C: Completion> Commit<C> {
    /// Returns the changes to store. There may be none.
    pub const fn changes(&self) -> &Changes {
        &self.batch.changes
    }

    /// Answers those who wait for the batch, and returns what the agents must be told.
    pub fn succeeded(self) -> Vec<Effect> {
        self.completion.complete(Ok(()));
        self.batch.effects
    }
}

pub struct CommitLoop<C> {
    control: Result<Control, Unavailable>,
    /// The batch that is filling.
    open: C,
    /// The batch that was last handed to the store.
    taken: C,
    is_stopping: bool,
    commit_failed_at: Option<Duration>,
    panicked_at: Option<Duration>,
    panics_in_streak: u32,
    noticed_pause: Option<Duration>,
}

fn committed<C: Completion>() -> C {
    let completion = C::default();
    completion.complete(Ok(()));
    completion
}

impl<C: Completion> CommitLoop<C> {
    pub fn new(control: Control) -> Self {
        Self {
            control: Ok(control),
            open: C::default(),
            taken: committed(),
            is_stopping: false,
            commit_failed_at: None,
            panicked_at: None,
            panics_in_streak: 0,
            noticed_pause: None,
        }
    }

    /// Returns the state in memory. It may be ahead of the store, so what it holds must not leave the server.
    pub fn peek(&self) -> Result<&Control, Unavailable> {
        self.control.as_ref().map_err(Clone::clone)
    }

    /// Runs one decision. After an error the writer must be woken, so that it loads the store again.
    pub fn decide<T>(
        &mut self,
        now: Now,
        decide: impl FnOnce(&mut Control, Timestamp) -> T,
    ) -> Result<Decision<T, C::Waiter>, Unavailable> {
        let (result, has_changes, wakes_writer) = self.step(now, |control| {
            let deadline = control.next_deadline();
            let result = decide(control, now.date);
            (result, control.has_changes(), control.has_batch() || control.next_deadline() != deadline)
        })?;
        // With no change pending, the decision still rests on the batch that may be on its way to the store.
        let waiter = if has_changes { &self.open } else { &self.taken }.waiter();
        Ok(Decision { result, waiter, wakes_writer })
    }

    /// Runs the scheduler, and says what the writer does next. `tick` is [`Control::tick`], unless it is a test's.
    pub fn next_turn(&mut self, now: Now, tick: impl FnOnce(&mut Control, Timestamp)) -> Turn<C> {
        let rest = self.scheduler_rest(now.uptime);
        let stepped = self.step(now, |control| {
            if rest.is_zero() {
                tick(control, now.date);
            }
            let until_deadline = control.next_deadline().map_or(Duration::MAX, |at| at.since(now.date));
            let sleep = if rest.is_zero() { until_deadline } else { rest }.min(control.awake_interval());
            (control.has_batch().then(|| control.take_batch()), sleep)
        });
        match stepped {
            Ok((Some(batch), _)) => {
                self.taken = mem::take(&mut self.open);
                Turn::Commit(Commit { batch, completion: self.taken.clone() })
            }
            _ if self.is_stopping => Turn::Stop,
            Ok((None, sleep)) => Turn::Sleep(sleep),
            // A request or an agent's message may be what panics, and those come again at once.
            Err(_) if self.panics_in_streak > 1 => {
                Turn::Reload(self.panic_rest(now.uptime).min(RELOAD_PAUSE))
            }
            Err(_) => Turn::Reload(Duration::ZERO),
        }
    }

    /// Fails all who wait, and drops the state. Returns the time since the last failed commit, if there was one.
    pub fn commit_failed(
        &mut self,
        commit: Commit<C>,
        cause: Unavailable,
        uptime: Duration,
    ) -> Option<Duration> {
        self.fail(cause.clone());
        commit.completion.complete(Err(cause));
        self.commit_failed_at.replace(uptime).map(|at| uptime.saturating_sub(at))
    }

    /// Takes the state that has been loaded after a [`Turn::Reload`].
    pub fn loaded(&mut self, control: Control) {
        (self.control, self.taken) = (Ok(control), committed());
    }

    /// Drops the state, and fails all who wait for the batch that is filling.
    pub fn fail(&mut self, cause: Unavailable) {
        self.control = Err(cause.clone());
        mem::take(&mut self.open).complete(Err(cause));
    }

    /// Has the writer commit what is pending, and then stop.
    pub const fn stop(&mut self) {
        self.is_stopping = true;
    }

    pub const fn is_stopping(&self) -> bool {
        self.is_stopping
    }

    /// Returns for how long the server did not run, once for each time that a step has noticed that.
    pub const fn take_noticed_pause(&mut self) -> Option<Duration> {
        self.noticed_pause.take()
    }

    fn step<T>(&mut self, now: Now, step: impl FnOnce(&mut Control) -> T) -> Result<T, Unavailable> {
        let control = self.control.as_mut().map_err(|error| error.clone())?;
        let stepped = catch_unwind(AssertUnwindSafe(|| {
            self.noticed_pause = control.note_awake(now.date).or(self.noticed_pause);
            step(control)
        }));
        stepped.map_err(|_| {
            let since_last = self.panicked_at.replace(now.uptime).map(|at| now.uptime.saturating_sub(at));
            let is_streak = since_last.is_some_and(|gap| gap < PANIC_STREAK_WINDOW);
            self.panics_in_streak = if is_streak { self.panics_in_streak.saturating_add(1) } else { 1 };
            self.fail(Unavailable::after_panic());
            Unavailable::after_panic()
        })
    }

    /// Returns how much longer the scheduler is held back. Its next tick may well panic again, or make the change
    /// that could not be committed, and reads would then fail for ever. Requests are served meanwhile.
    fn scheduler_rest(&self, uptime: Duration) -> Duration {
        remaining(self.commit_failed_at, RELOAD_PAUSE, uptime).max(self.panic_rest(uptime))
    }

    fn panic_rest(&self, uptime: Duration) -> Duration {
        remaining(self.panicked_at, self.pause_after_panic(), uptime)
    }

    /// Returns how long the scheduler is held back after the latest panic.
    pub fn pause_after_panic(&self) -> Duration {
        PANIC_BACKOFF.pause(self.panics_in_streak.saturating_sub(1))
    }
}

fn remaining(since: Option<Duration>, pause: Duration, uptime: Duration) -> Duration {
    since.map_or(Duration::ZERO, |at| (at + pause).saturating_sub(uptime))
}

#[cfg(test)]
mod tests;
