//! How a node presents itself, and a first greeting for one that may not act until it is welcomed.

use std::time::Duration;

use stowline_model::link::{Hello, LONGEST_HEARTBEAT, MISSED_HEARTBEATS, RefusalCode, Welcome};
use stowline_model::node::NodeFacts;
use tokio::time::{Instant, sleep};

use super::{End, Endpoint, LONGEST_PAUSE, Socket, greet, jittered, pause};
use crate::Error;
use crate::journal::Identity;
use crate::status::{Publisher, State};

/// The server drops a dead predecessor's link well within this.
const PREDECESSOR_LIFE: Duration = LONGEST_HEARTBEAT.saturating_mul(MISSED_HEARTBEATS + 1);

/// Tells a living agent that has this node's key from this node's own dead predecessor.
#[derive(Default)]
pub(crate) struct Rival {
    /// The first and the latest of an unbroken run of refusals.
    refused: Option<(Instant, Instant)>,
}

impl Rival {
    /// Takes in why a greeting failed.
    pub(crate) fn is_alive(&mut self, cause: &Error) -> bool {
        if !matches!(cause, Error::Refused(refusal) if refusal.code == RefusalCode::InUse) {
            return false;
        }
        // A server that was paused gives every link its time again.
        let now = Instant::now();
        let run = self.refused.filter(|&(_, latest)| now - latest < 2 * LONGEST_PAUSE);
        let first = run.map_or(now, |(first, _)| first);
        self.refused = Some((first, now));
        now - first >= PREDECESSOR_LIFE
    }
}

pub(crate) struct Greeted {
    pub(crate) connection: Box<(Socket, Welcome)>,
    pub(crate) facts: NodeFacts,
}

/// It fits a JSON number in any program.
pub(crate) fn session() -> u64 {
    getrandom::u64().unwrap_or_else(|_| fastrand::u64(..)) >> 11
}

pub(crate) fn hello_as(identity: &Identity, rest: Hello) -> Hello {
    let membership = identity.membership.as_ref();
    let (store, seen) = (membership.map(|it| it.store.id.clone()), membership.and_then(|it| it.seen));
    Hello { key: identity.key.clone(), store, seen, ..rest }
}

/// Dials until the node is welcomed, or refused for a cause that does not pass.
pub(crate) async fn introduce(
    endpoint: &Endpoint,
    hello: Hello,
    publisher: &mut Publisher,
) -> Result<Greeted, Error> {
    let (mut failures, mut rival, mut warned_of) = (0, Rival::default(), None);
    loop {
        let cause = match greet(endpoint, hello.clone()).await {
            Ok(connection) => return Ok(Greeted { connection: Box::new(connection), facts: hello.facts }),
            Err(End::Undialled(error) | End::Failed(error)) => error,
            Err(End::Refused(refusal)) => Error::Refused(refusal),
            Err(End::Broken(problem)) => endpoint.unreachable(problem),
            Err(End::Redial | End::Left) => continue,
        };
        if cause.needs_operator() || rival.is_alive(&cause) {
            return Err(cause);
        }
        if warned_of.as_ref() != Some(&cause) {
            tracing::warn!(
                "{cause} (the data directory was moved or copied, so the agent waits for the server)"
            );
            publisher.set(State::Waiting { reason: cause.to_string() });
            warned_of = Some(cause);
        }
        sleep(jittered(pause(failures))).await;
        failures = failures.saturating_add(1);
    }
}
