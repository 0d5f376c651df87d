//! Decides whether a failed call is made again, and after what pause.

use std::time::Duration;

use stowline_model::backoff::Backoff;
use stowline_model::observation::Fault;

/// The pause before a call to the runtime is repeated.
pub(crate) const RETRY_PAUSE: Duration = Duration::from_millis(500);

/// A failed call to the runtime or to the server.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct CallError {
    pub kind: ErrorKind,
    /// The message is fit to follow a name such as `CannotStartContainerError: `.
    pub message: String,
    /// The fault is given only when it is certain.
    pub fault: Option<Fault>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ErrorKind {
    /// No answer came, so the call may or may not have taken effect.
    Unreachable,
    /// The container does not exist.
    Missing,
    /// One of the runtime's own time limits ran out.
    TimedOut,
    Refused,
}

impl CallError {
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into(), fault: None }
    }
}

/// How long a call is repeated.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Limit {
    Never,
    /// The time counts from the first failure that this limit applies to.
    For(Duration),
    Forever,
}

/// One call's retry policy, and its failures so far.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Retries {
    while_unreachable: Limit,
    after_other_errors: Limit,
    backoff: Backoff,
    failures: u32,
    failing_since: Option<Duration>,
}

impl Retries {
    pub(crate) const fn new(while_unreachable: Limit, after_other_errors: Limit, backoff: Backoff) -> Self {
        Self { while_unreachable, after_other_errors, backoff, failures: 0, failing_since: None }
    }

    /// Repeats a call for as long as the runtime is away, and after no other error.
    pub const fn while_unreachable() -> Self {
        Self::new(Limit::Forever, Limit::Never, Backoff::constant(RETRY_PAUSE))
    }

    /// Counts a failure, and returns the pause before the next attempt if there is to be one.
    pub fn pause_after(&mut self, error: ErrorKind, uptime: Duration) -> Option<Duration> {
        let limit =
            if error == ErrorKind::Unreachable { self.while_unreachable } else { self.after_other_errors };
        let repeats = match limit {
            Limit::Never => false,
            Limit::For(window) => uptime.saturating_sub(*self.failing_since.get_or_insert(uptime)) < window,
            Limit::Forever => true,
        };
        let pause = self.backoff.pause(self.failures);
        self.failures = self.failures.saturating_add(1);
        repeats.then_some(pause)
    }
}
