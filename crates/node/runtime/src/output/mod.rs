//! Containers' output, from the moment it is written until its consumers have it.
//!
//! A runtime feeds raw bytes to a [`Capture`], which makes lines of them, numbers them and appends them to the
//! container's [`Spool`] on disk. Any number of [`Reader`]s follow a spool, from any process. A [`Consumer`] also
//! records how far it has come, which holds lines in the spool and can slow the container. Numbers never repeat, so
//! a jump in them counts exactly what was dropped.

mod backpressure;
mod block;
mod capture;
mod lines;
mod multiline;
mod reader;
mod spool;
#[cfg(test)]
mod tests;
mod writer;

use serde::{Deserialize, Serialize};
use stowline_model::link::LogLine;
use stowline_model::log_options;
use stowline_model::stream::stored_log;

pub(crate) use self::capture::{Capture, FULL_POLL_INTERVAL};
pub use self::reader::Reader;
pub use self::spool::{ImportState, Origin, Spool, Spools};
use crate::{Context, Limits};

/// A longer line is cut between characters.
pub const MAX_LINE_BYTES: usize = 256 << 10;
/// Log options can raise a container's backlog up to this.
const MAX_BACKLOG_BYTES: u64 = 1 << 30;

/// A place in one container's output, valid across its restarts and the agent's. The default is the beginning.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Position {
    /// The epoch rises wherever output may have been lost uncounted. It is taken from the clock, so that it
    /// also rises when the whole spool is lost and lines are numbered from 0 again.
    pub epoch: u32,
    /// How many lines come before this place.
    pub line: u64,
}

/// A run of consecutive lines. If `start` is not where the last ones ended, output was lost in between.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Lines {
    pub start: Position,
    pub lines: Vec<LogLine>,
    /// The container has stopped for good, and nothing follows.
    pub is_last: bool,
}

impl Lines {
    pub fn end(&self) -> Position {
        Position { line: self.start.line + self.lines.len() as u64, ..self.start }
    }

    /// Returns what to give [`Spool::acknowledge`] once these lines have been delivered.
    pub fn receipt(&self) -> Position {
        if self.is_last { Position::DELIVERED } else { self.end() }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Consumer {
    /// The server's log store.
    Server,
    /// The task's FireLens log router.
    Router,
}

/// How one container's output is kept.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Policy {
    pub(crate) consumers: Vec<Consumer>,
    /// When the backlog is full the container waits. Otherwise its oldest lines are dropped.
    pub(crate) is_blocking: bool,
    /// The most that waits for a consumer.
    backlog_bytes: u64,
    /// How much is kept that no consumer waits for.
    kept_bytes: u64,
    /// This pattern matches the first line of an event that spans several.
    event_start: Option<String>,
}

impl Policy {
    pub(crate) fn of(context: &Context, limits: &Limits) -> Self {
        let log = context.container().ok().and_then(stored_log);
        let is_routed = context.spec.is_routed(context.index);
        let consumers = [(Consumer::Server, log.is_some()), (Consumer::Router, is_routed)];
        let buffer = log.and_then(log_options::buffer_bytes).unwrap_or(0);
        // The other options of a routed container are those of the router's output plugin.
        let log = log.filter(|_| !is_routed);
        let option = |name| log?.options.get(name).map(String::as_str).filter(|value| !value.is_empty());
        Self {
            consumers: consumers.into_iter().filter_map(|(consumer, has)| has.then_some(consumer)).collect(),
            is_blocking: option("mode") == Some("blocking"),
            backlog_bytes: limits.backlog_bytes.max(buffer.min(MAX_BACKLOG_BYTES)),
            kept_bytes: limits.output_bytes,
            event_start: option("awslogs-datetime-format")
                .map(multiline::expression)
                .or_else(|| option("awslogs-multiline-pattern").map(log_options::multiline_pattern)),
        }
    }
}

impl Position {
    /// This position is beyond the end of any spool.
    const DELIVERED: Self = Self { epoch: u32::MAX, line: u64::MAX };

    /// Returns the position as text, which sorts as positions do and always has the same length.
    fn name(self) -> String {
        format!("{:010}-{:020}", self.epoch, self.line)
    }

    fn parse(name: &str) -> Option<Self> {
        let (epoch, line) =
            name.split_once('-').filter(|(epoch, line)| (epoch.len(), line.len()) == (10, 20))?;
        Some(Self { epoch: epoch.parse().ok()?, line: line.parse().ok()? })
    }

    fn in_new_epoch(self) -> Self {
        let seconds = u32::try_from(crate::common::now().0 / 1000).unwrap_or(0);
        Self { epoch: self.epoch.saturating_add(1).max(seconds), ..self }
    }
}
