//! Decides when a container waits for its consumers, and which segments go.
//!
//! A consumer that is making progress slows a container that outruns it, in short waits. One that has stopped
//! slows nothing: the backlog grows to its limit, and then the container waits or loses its oldest lines.

use std::time::{Duration, Instant};

use super::writer::Writer;
use super::{Consumer, Policy, Position};

/// A backlog of this size slows the container while the consumer is prompt, which keeps lines fresh.
const SHORT_BACKLOG_BYTES: u64 = 4 << 20;
const MAX_ACTIVE_IDLE: Duration = Duration::from_secs(1);
/// This near to the limit, the container is also slowed for a consumer that has only paused.
const RESERVE_BYTES: u64 = 16 << 20;
const MAX_PAUSED_IDLE: Duration = Duration::from_secs(10);
/// A slowed container gets to write this much after each wait. Docker lets a stream go on only when a megabyte of
/// its buffer is free, and there are two streams. So no write of the container's waits longer than one of these.
const STEP_BYTES: u64 = 2300 << 10;
const LONGEST_WAIT: Duration = Duration::from_millis(600);
/// This is more than an engine holds for a container that has exited.
const LAST_BYTES: u64 = 5 << 20;
/// A disk with less room than this, or than a tenth of its size, has little left for spools.
const LOW_DISK_BYTES: u64 = 1 << 30;
const LOW_DISK_SPOOL_BYTES: u64 = 8 << 20;

struct Progress {
    consumer: Consumer,
    position: Position,
    /// When the consumer last moved, or had little to do.
    seen: Instant,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Pressure {
    None,
    Slow,
    Stop,
}

pub(super) struct Backpressure {
    pub(super) policy: Policy,
    consumers: Vec<Progress>,
    pressure: Pressure,
    /// This many bytes may be taken whatever the pressure.
    credit: u64,
    waiting_since: Option<Instant>,
}

/// Returns the size of the segments that hold anything after `position`.
fn backlog(writer: &Writer, position: Position) -> u64 {
    let first = writer.segments.partition_point(|segment| segment.start <= position).saturating_sub(1);
    writer.segments.range(first..).map(|segment| segment.bytes).sum()
}

impl Backpressure {
    pub(super) fn new(policy: Policy) -> Self {
        let begin =
            |&consumer: &Consumer| Progress { consumer, position: Position::default(), seen: Instant::now() };
        let consumers = policy.consumers.iter().map(begin).collect();
        Self { policy, consumers, pressure: Pressure::None, credit: 0, waiting_since: None }
    }

    /// Call this for each new segment.
    pub(super) fn review(&mut self, writer: &mut Writer) {
        let disk = fs4::statvfs(writer.spool.path());
        let is_low =
            disk.is_ok_and(|disk| disk.available_space() < LOW_DISK_BYTES.min(disk.total_space() / 10));
        let ceiling = if is_low { LOW_DISK_SPOOL_BYTES } else { u64::MAX };
        let (limit, kept) = (self.policy.backlog_bytes.min(ceiling), self.policy.kept_bytes.min(ceiling));
        let (short, long) = (SHORT_BACKLOG_BYTES.min(limit / 4), limit - RESERVE_BYTES.min(limit * 3 / 4));
        self.pressure = Pressure::None;
        for progress in &mut self.consumers {
            let position = writer.spool.acknowledged(progress.consumer);
            let backlog = backlog(writer, position);
            if position > progress.position || backlog <= short {
                (progress.position, progress.seen) = (position, Instant::now());
            }
            let idle = progress.seen.elapsed();
            if backlog > limit && self.policy.is_blocking {
                self.pressure = Pressure::Stop;
            } else if (backlog > short && idle < MAX_ACTIVE_IDLE)
                || (backlog > long && idle < MAX_PAUSED_IDLE)
            {
                self.pressure = self.pressure.max(Pressure::Slow);
            }
        }
        loop {
            let total = backlog(writer, Position::default());
            let awaited =
                self.consumers.iter().map(|progress| backlog(writer, progress.position)).max().unwrap_or(0);
            let goes = (awaited > limit && !self.policy.is_blocking) || (awaited < total && total > kept);
            if !(goes && writer.remove_oldest()) {
                return;
            }
        }
    }

    /// Makes room on a full disk, unless that would cost a blocking container a line.
    pub(super) fn make_room(&self, writer: &mut Writer) -> bool {
        let total = backlog(writer, Position::default());
        let is_awaited =
            |progress: &Progress| backlog(writer, writer.spool.acknowledged(progress.consumer)) == total;
        !(self.policy.is_blocking && self.consumers.iter().any(is_awaited)) && writer.remove_oldest()
    }

    pub(super) fn count(&mut self, bytes: usize) {
        self.credit = self.credit.saturating_sub(bytes as u64);
    }

    pub(super) fn has_credit(&self) -> bool {
        self.credit > 0
    }

    pub(super) fn accept_remaining_output(&mut self) {
        self.credit = LAST_BYTES;
    }

    pub(super) fn must_wait(&mut self, writer: &mut Writer) -> bool {
        if self.pressure != Pressure::None && !self.has_credit() {
            self.review(writer);
        }
        if self.pressure == Pressure::None || self.has_credit() {
            self.waiting_since = None;
            return false;
        }
        let waited = self.waiting_since.get_or_insert_with(Instant::now).elapsed();
        if self.pressure == Pressure::Slow && waited >= LONGEST_WAIT {
            self.credit = STEP_BYTES;
        }
        !self.has_credit()
    }
}
