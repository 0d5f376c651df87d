//! How a node presents itself, and a first greeting for one that may not act until it is welcomed.

use stowline_lifecycle::link::{DuplicateDetector, Membership, REDIAL_BACKOFF};
use stowline_model::backoff::with_jitter;
use stowline_model::link::{Hello, Welcome};
use stowline_model::node::NodeFacts;
use tokio::time::{Instant, sleep};

use super::{End, Endpoint, Socket, greet};
use crate::Error;
use crate::journal::Identity;
use crate::status::{Publisher, State};

pub(crate) struct Greeted {
    pub(crate) connection: Box<(Socket, Welcome)>,
    pub(crate) facts: NodeFacts,
}

/// Returns a random number that fits a JSON number in any program.
pub(crate) fn session_number() -> u64 {
    getrandom::u64().unwrap_or_else(|_| fastrand::u64(..)) >> 11
}

pub(crate) fn hello_as(identity: &Identity, rest: Hello) -> Hello {
    Membership::introduce(identity.membership.as_ref(), Hello { key: identity.key.clone(), ..rest })
}

/// Dials until the node is welcomed, or refused for a cause that does not pass.
pub(crate) async fn introduce(
    endpoint: &Endpoint,
    hello: Hello,
    publisher: &mut Publisher,
) -> Result<Greeted, Error> {
    let (mut failures, mut warned_of) = (0, None);
    let (mut duplicates, began) = (DuplicateDetector::default(), Instant::now());
    loop {
        let cause = match greet(endpoint, hello.clone()).await {
            Ok(connection) => return Ok(Greeted { connection: Box::new(connection), facts: hello.facts }),
            Err(End::Undialled(error) | End::Failed(error)) => error,
            Err(End::Refused(refusal)) => Error::Refused(refusal),
            Err(End::Broken(problem)) => endpoint.unreachable(problem),
            Err(End::Redial | End::Left) => continue,
        };
        let is_duplicate = matches!(&cause, Error::Refused(refusal) if duplicates.is_duplicate(refusal.code, began.elapsed()));
        if is_duplicate || cause.needs_operator() {
            return Err(cause);
        }
        if warned_of.as_ref() != Some(&cause) {
            tracing::warn!(
                "{cause} (the data directory was moved or copied, so the agent waits for the server)"
            );
            publisher.set(State::Waiting { reason: cause.to_string() });
            warned_of = Some(cause);
        }
        sleep(with_jitter(REDIAL_BACKOFF.pause(failures), fastrand::f64())).await;
        failures = failures.saturating_add(1);
    }
}
