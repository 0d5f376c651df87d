//! Waits for something that the server is doing. Giving up never undoes it.

use std::fmt;
use std::time::{Duration, Instant};

use anyhow::Result;

use crate::client::Refused;
use crate::options;
use crate::system::Interrupts;
use crate::terminal::progress::Progress;

pub(crate) const INTERRUPTED: u8 = 130;
const POLL_INTERVAL: Duration = Duration::from_millis(400);

#[derive(clap::Args)]
pub(crate) struct WaitTimeout {
    /// Give up waiting after this long.
    #[arg(long, value_name = "DURATION", default_value = "10m", value_parser = options::at_least_a_second)]
    timeout: Duration,
}

impl fmt::Display for WaitTimeout {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        humantime::format_duration(self.timeout).fmt(f)
    }
}

/// The timeouts of a wait that depends on a service making progress.
#[derive(clap::Args)]
pub(crate) struct ServiceTimeouts {
    #[command(flatten)]
    pub(crate) overall: WaitTimeout,
    /// Give up sooner once the service has been unable to get on for this long.
    #[arg(long, value_name = "DURATION", default_value = "20s", value_parser = options::duration)]
    blocked_timeout: Duration,
}

/// Since when a service has been blocked.
#[derive(Default)]
pub(crate) struct BlockedSince(Option<Instant>);

impl BlockedSince {
    pub(crate) fn is_too_long(&mut self, is_blocked: bool, timeouts: &ServiceTimeouts) -> bool {
        self.0 = is_blocked.then(|| self.0.unwrap_or_else(Instant::now));
        self.0.is_some_and(|since| since.elapsed() >= timeouts.blocked_timeout)
    }
}

pub(crate) enum Ended<T> {
    Done(T),
    TimedOut,
    Interrupted,
}

/// Calls `poll` until it returns a value. A server that is unreachable, as in a restart, is waited for too.
pub(crate) async fn until<T>(
    timeouts: &WaitTimeout,
    mut poll: impl AsyncFnMut(&mut Progress) -> Result<Option<T>>,
) -> Result<Ended<T>> {
    let (mut interrupts, mut progress, mut outage) = (Interrupts::catch()?, Progress::new(), None);
    let polling = async {
        loop {
            match poll(&mut progress).await {
                Ok(Some(outcome)) => return Ok(outcome),
                Ok(None) => outage = None,
                Err(error) if error.is::<Refused>() => return Err(error),
                Err(error) => {
                    if outage.is_none() {
                        progress.print_line(&format!("{error}; trying again"));
                    }
                    outage = Some(error);
                }
            }
            tokio::time::sleep(POLL_INTERVAL).await;
        }
    };
    let ended = tokio::select! {
        outcome = polling => Ended::Done(outcome?),
        () = tokio::time::sleep(timeouts.timeout) => Ended::TimedOut,
        () = interrupts.next() => Ended::Interrupted,
    };
    match (ended, outage) {
        (Ended::TimedOut, Some(error)) => Err(error.context(format!("gave up after {timeouts}"))),
        (ended, _) => Ok(ended),
    }
}
