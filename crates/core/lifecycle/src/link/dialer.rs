//! When a node dials again, when it gives up, and when it takes a connection for dead.

use std::time::Duration;

use stowline_model::backoff::{Backoff, with_jitter};
use stowline_model::link::{LONGEST_HEARTBEAT, MISSED_HEARTBEATS, RefusalCode, Welcome};

use super::NewestLeader;

/// A node waits this long from dialling to the server's welcome.
pub const GREETING_TIMEOUT: Duration = Duration::from_secs(30);
pub const REDIAL_BACKOFF: Backoff = Backoff::new(Duration::from_millis(50), Duration::from_secs(5));
/// Only an operator can cure a node that has met another store, or a certificate that it cannot trust.
const OPERATOR_PAUSE: Duration = Duration::from_secs(60);
/// The server drops the link of an agent that has died well within this time.
const DEAD_LINK_TIMEOUT: Duration = LONGEST_HEARTBEAT.saturating_mul(MISSED_HEARTBEATS + 1);

/// Why a connection ended, or was never made.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Disconnect {
    /// The node hung up in order to send a new hello.
    Voluntary,
    Broken,
    NeedsOperator,
    Refused(RefusalCode),
}

#[derive(Debug, Default)]
pub struct Dialer {
    newest_leader: NewestLeader,
    failures: u32,
    welcomed_at: Option<Duration>,
    displaced_at: Option<Duration>,
}

impl Dialer {
    /// Says whether the node may use a connection. If it may not, the error is the epoch of a later leader
    /// that it has heard from, and the connection counts as [`Disconnect::Broken`].
    pub fn accept(&mut self, welcome: &Welcome, uptime: Duration) -> Result<(), u64> {
        if !self.newest_leader.admits(welcome) {
            return Err(self.newest_leader.epoch);
        }
        self.welcomed_at = Some(uptime);
        Ok(())
    }

    /// Returns the pause before the next dial, or `None` if the agent must end. `random` is from 0 to 1.
    pub fn disconnected(&mut self, cause: Disconnect, uptime: Duration, random: f64) -> Option<Duration> {
        // A server that welcomes and then drops at once must not be dialled at full speed.
        if self.welcomed_at.take().is_some_and(|at| uptime.saturating_sub(at) >= REDIAL_BACKOFF.longest) {
            self.failures = 0;
        }
        let pause = match cause {
            Disconnect::Voluntary => return Some(Duration::ZERO),
            Disconnect::Broken | Disconnect::Refused(RefusalCode::Unavailable | RefusalCode::InUse) => {
                REDIAL_BACKOFF.pause(self.failures)
            }
            Disconnect::NeedsOperator | Disconnect::Refused(RefusalCode::OtherStore) => OPERATOR_PAUSE,
            // A node's own late hello can displace it once. A copy does so again, and then the older agent ends.
            Disconnect::Refused(RefusalCode::Displaced) => match self.displaced_at.replace(uptime) {
                Some(at) if uptime.saturating_sub(at) <= OPERATOR_PAUSE => return None,
                _ => REDIAL_BACKOFF.pause(self.failures),
            },
            Disconnect::Refused(RefusalCode::Deregistered | RefusalCode::Token | RefusalCode::Invalid) => {
                return None;
            }
        };
        self.failures = self.failures.saturating_add(1);
        Some(with_jitter(pause, random))
    }

    /// Counts the failed and lost connections since the last one that lasted.
    pub const fn failures(&self) -> u32 {
        self.failures
    }
}

/// Counts one connection's unanswered pings.
#[derive(Debug, Clone, Copy, Default)]
pub struct Heartbeat {
    unanswered: u32,
}

impl Heartbeat {
    pub fn interval(welcome: &Welcome) -> Duration {
        welcome.heartbeat().clamp(Duration::from_millis(10), Duration::from_secs(3600))
    }

    /// Any frame from the server counts as an answer.
    pub const fn heard(&mut self) {
        self.unanswered = 0;
    }

    /// Call this once in each interval. The node pings if it returns `true`, and hangs up otherwise.
    pub const fn beat(&mut self) -> bool {
        self.unanswered += 1;
        self.unanswered <= MISSED_HEARTBEATS
    }
}

/// Tells another living agent that has this node's key from this node's own agent that has died.
#[derive(Debug, Default)]
pub struct DuplicateDetector {
    /// The times of the first and the latest in an unbroken run of refusals.
    refused: Option<(Duration, Duration)>,
}

impl DuplicateDetector {
    /// Takes in a refusal of an agent that has never been welcomed, and says whether that agent is a copy.
    pub fn is_duplicate(&mut self, refusal: RefusalCode, uptime: Duration) -> bool {
        if refusal != RefusalCode::InUse {
            return false;
        }
        // A server that was paused gives every link its time again.
        let run =
            self.refused.filter(|&(_, latest)| uptime.saturating_sub(latest) < 2 * REDIAL_BACKOFF.longest);
        let first = run.map_or(uptime, |(first, _)| first);
        self.refused = Some((first, uptime));
        uptime.saturating_sub(first) >= DEAD_LINK_TIMEOUT
    }
}
