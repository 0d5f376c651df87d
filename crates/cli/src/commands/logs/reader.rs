//! Reads one container's output: from the server if that stores it, and otherwise from its node.

use std::time::{Duration, Instant};

use anyhow::Result;
use stowline_wire::stowline::logs::{FoundContainer, LogState, ReadTaskLogs, StoredLine};
use tokio::sync::mpsc;

use crate::client::{Client, Refused};

pub(super) const RETRY_PAUSE: Duration = Duration::from_millis(500);
/// How long a server or a node may be unreachable while its output is followed.
pub(super) const RECONNECT_TIMEOUT: Duration = Duration::from_secs(60);
/// How long a node may stay silent about a container before it is asked directly.
const FIRST_OUTPUT_WAIT: Duration = Duration::from_secs(3);
/// How long the rest of a stopped container's output is awaited from a node that is connected.
const LAST_OUTPUT_WAIT: Duration = Duration::from_secs(15);

pub(super) enum Item {
    Lines(Vec<StoredLine>),
    /// All that had been written when the reading began has been sent.
    CaughtUp,
    Warning(String),
    Failure(anyhow::Error),
}

pub(super) struct Reader {
    pub(super) client: Client,
    pub(super) cluster: String,
    pub(super) task: String,
    pub(super) container: FoundContainer,
    pub(super) since: Option<i64>,
    pub(super) tail: Option<u32>,
    pub(super) follow: bool,
    /// Whether to say nothing if the node no longer has the output.
    pub(super) optional: bool,
    pub(super) items: mpsc::Sender<Item>,
}

impl Reader {
    pub(super) async fn run(self) {
        let outcome = if self.container.stored { self.read_store().await } else { self.read_node().await };
        if let Err(error) = outcome {
            self.send(Item::Failure(error)).await;
        }
    }

    /// Sends an item to the printer. The channel closes only as the process ends.
    pub(super) async fn send(&self, item: Item) {
        let _ = self.items.send(item).await;
    }

    async fn read_store(&self) -> Result<()> {
        let mut request = ReadTaskLogs {
            cluster: Some(self.cluster.clone()),
            task: self.task.clone(),
            container: self.container.name.clone(),
            start_time: self.since,
            tail: self.tail,
            ..ReadTaskLogs::default()
        };
        // `since` is when the state last changed or a line last came.
        let (mut state, mut since, mut answered) = (LogState::More, Instant::now(), Instant::now());
        let dropped = loop {
            let reply = match self.client.call(&request).await {
                Err(error)
                    if self.follow && !error.is::<Refused>() && answered.elapsed() < RECONNECT_TIMEOUT =>
                {
                    tokio::time::sleep(RETRY_PAUSE).await;
                    continue;
                }
                reply => reply?,
            };
            let has_news = !reply.lines.is_empty() || reply.state != state;
            self.send(Item::Lines(reply.lines)).await;
            answered = Instant::now();
            (state, since) = (reply.state, if has_news { answered } else { since });
            (request.next_token, request.wait) = (Some(reply.next_token), true);
            let allowed_outage = if self.follow { RECONNECT_TIMEOUT } else { Duration::ZERO };
            let late = match state {
                LogState::More => continue,
                LogState::Complete => break reply.dropped_lines,
                LogState::Open if self.follow => {
                    self.send(Item::CaughtUp).await;
                    continue;
                }
                LogState::Open => break reply.dropped_lines,
                LogState::Unheard if since.elapsed() >= FIRST_OUTPUT_WAIT => return self.read_node().await,
                LogState::Draining if since.elapsed() >= LAST_OUTPUT_WAIT => "has not sent it",
                LogState::Stranded if since.elapsed() >= allowed_outage.min(LAST_OUTPUT_WAIT) => {
                    "is not connected"
                }
                LogState::Unheard | LogState::Draining | LogState::Stranded => continue,
            };
            self.send(Item::Warning(format!("the end of the output may be missing: its node {late}"))).await;
            break reply.dropped_lines;
        };
        if dropped > 0 {
            self.send(Item::Warning(format!("{dropped} lines were dropped in all"))).await;
        }
        Ok(())
    }
}
