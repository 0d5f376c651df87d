//! Where every runtime puts a container's bytes.

use std::future::pending;
use std::io;
use std::time::{Duration, Instant};

use stowline_model::link::OutputStream::{self, Stderr, Stdout};
use stowline_model::time::Timestamp;

use super::backpressure::Backpressure;
use super::lines::Splitter;
use super::multiline::Joiner;
use super::spool::overwrite;
use super::writer::{Interruption, Writer};
use super::{Policy, Position, Spool};

/// How long to wait before asking [`Capture::is_full`] again.
pub(crate) const FULL_POLL_INTERVAL: Duration = Duration::from_millis(10);
const MAX_SEGMENT_BYTES: u64 = 1 << 20;

/// The one writer of a spool. A runtime calls `push` and `flush` as bytes come, and reads no more while it `is_full`.
pub(crate) struct Capture {
    writer: Writer,
    splitters: [Splitter; 2],
    joiner: Option<Joiner>,
    backpressure: Backpressure,
    /// The newest segment at the last review.
    reviewed: Option<Position>,
    /// A blocking container's lines wait in memory, as the disk has refused them.
    is_stuck: bool,
}

fn add(writer: &mut Writer, joiner: &mut Option<Joiner>, at: Timestamp, stream: OutputStream, line: &str) {
    match joiner.as_mut().map(|joiner| joiner.push(at, stream, line)) {
        None => writer.push(at, stream, line),
        Some(Some(event)) => writer.push_event(&event),
        Some(None) => {}
    }
}

impl Capture {
    /// Fails with `WouldBlock` if the spool has a capture. `is_late` says that the container has run without one.
    pub(crate) fn open(spool: &Spool, policy: Policy, is_late: bool) -> io::Result<Self> {
        let segment_bytes = (policy.kept_bytes.min(policy.backlog_bytes) / 16).min(MAX_SEGMENT_BYTES);
        let writer = Writer::open(spool, is_late, segment_bytes)?;
        // These take their room now, so that consumers can record their progress on a full disk.
        for file in policy
            .consumers
            .iter()
            .map(|&consumer| spool.consumer_file(consumer))
            .filter(|file| !file.exists())
        {
            let _ = overwrite(&file, &Position::default().name());
        }
        let joiner = policy.event_start.as_deref().and_then(Joiner::new);
        let splitters = Default::default();
        Ok(Self {
            writer,
            splitters,
            joiner,
            backpressure: Backpressure::new(policy),
            reviewed: None,
            is_stuck: false,
        })
    }

    pub(crate) fn interruption(&self) -> Option<Interruption> {
        self.writer.interruption
    }

    /// Returns whether somebody has deleted the spool. The next line makes it again, unless another capture
    /// has by then.
    pub(crate) fn is_orphaned(&self) -> bool {
        self.writer.is_orphaned()
    }

    pub(crate) fn push(&mut self, at: Timestamp, stream: OutputStream, bytes: &[u8]) {
        let Self { writer, splitters, joiner, .. } = self;
        splitters[usize::from(stream == Stderr)].push(bytes, |line| add(writer, joiner, at, stream, line));
        self.backpressure.count(bytes.len());
    }

    /// Ends the lines that have no ending, since what comes next does not follow on from them.
    pub(crate) fn end_lines(&mut self, at: Timestamp) {
        let Self { writer, splitters, joiner, .. } = self;
        for (splitter, stream) in splitters.iter_mut().zip([Stdout, Stderr]) {
            splitter.finish(|line| add(writer, joiner, at, stream, line));
        }
        self.end_event();
    }

    fn end_event(&mut self) {
        if let Some(event) = self.joiner.as_mut().and_then(Joiner::take) {
            self.writer.push_event(&event);
        }
    }

    /// Returns when `flush` must be called although nothing has come.
    pub(crate) fn due(&self) -> impl Future<Output = ()> + use<> {
        let due = self.joiner.as_ref().and_then(Joiner::due);
        async move {
            let Some(due) = due else { return pending().await };
            tokio::time::sleep_until(due.into()).await;
        }
    }

    pub(crate) fn flush(&mut self) {
        if self.joiner.as_ref().and_then(Joiner::due).is_some_and(|due| due <= Instant::now()) {
            self.end_event();
        }
        let is_written = self.writer.flush().is_ok()
            || (self.backpressure.make_room(&mut self.writer) && self.writer.flush().is_ok());
        self.is_stuck = !is_written && self.backpressure.policy.is_blocking;
        if !is_written && !self.is_stuck {
            self.writer.drop_unwritten();
        }
        let newest = self.writer.segments.back().map(|segment| segment.start);
        if std::mem::replace(&mut self.reviewed, newest) != newest {
            self.backpressure.review(&mut self.writer);
        }
    }

    /// Unless the container is blocking, this holds for well under a second.
    pub(crate) fn is_full(&mut self) -> bool {
        if self.is_stuck {
            self.flush();
        }
        (self.is_stuck && !self.backpressure.has_credit()) || self.backpressure.must_wait(&mut self.writer)
    }

    /// Takes what a container has left on its way however full the spool is, so that its exit is not held up.
    pub(crate) fn accept_remaining_output(&mut self) {
        self.backpressure.accept_remaining_output();
    }

    /// Closes the spool. Unless `is_whole` is set, the container may have written more than was pushed.
    pub(crate) fn close(mut self, at: Timestamp, is_whole: bool) {
        self.end_lines(at);
        self.flush();
        // If this fails, the next writer marks a loss.
        let _ = self.writer.close(is_whole);
    }
}
