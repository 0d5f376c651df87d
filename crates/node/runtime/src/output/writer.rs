//! Numbers lines and appends them to a spool's segments. Every call here blocks, but only on the page cache.

use std::collections::VecDeque;
use std::fs::{self, File};
use std::io::{self, Seek, Write};

use stowline_model::link::OutputStream;
use stowline_model::stream::Batch;
use stowline_model::time::Timestamp;

use super::block::{self, BlockBuilder, BlockHeader, Parsed};
use super::multiline::Event;
use super::{Consumer, Position, Spool};
use crate::common::now;
use crate::sys;

/// What the writer's file holds while it is in use. It is as long as a position's name.
const IN_USE: &str = "...............................";
/// An engine stamps a line at most this much later than a capture does.
const STAMP_DELAY_MILLISECONDS: i64 = 50;

#[derive(Debug, Clone, Copy)]
pub(super) struct Segment {
    pub(super) start: Position,
    pub(super) bytes: u64,
}

pub(super) struct Writer {
    pub(super) spool: Spool,
    lock: File,
    segment_bytes: u64,
    /// The segments, oldest first.
    pub(super) segments: VecDeque<Segment>,
    /// The last segment is of this epoch and ends with a whole block.
    can_append: bool,
    next: Position,
    latest: Timestamp,
    draft: Option<BlockBuilder>,
    /// The whole blocks that wait to be written, each with its start.
    unwritten: VecDeque<(Position, Vec<u8>)>,
    /// The interruption is set if output may have been missed before this writer began.
    pub(super) interruption: Option<Interruption>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Interruption {
    /// Nothing that an engine stamped after this time is in the spool. The time is unknown if the spool is
    /// lost or damaged.
    pub(crate) since: Option<Timestamp>,
}

/// Returns the last whole block of a segment, and whether the segment ends with it.
fn last_block(spool: &Spool, start: Position) -> (Option<BlockHeader>, bool) {
    let (bytes, mut last) = (fs::read(spool.segment_file(start)).unwrap_or_default(), (None, false));
    let mut rest = bytes.as_slice();
    loop {
        match block::parse(rest) {
            Parsed::Whole { head, bytes, .. } => (last, rest) = ((Some(head), true), &rest[bytes..]),
            Parsed::Damaged(bytes) => (last.1, rest) = (false, &rest[bytes..]),
            // A writer that was killed may leave a part of a block, which no reader has taken.
            Parsed::Unfinished => return last,
        }
    }
}

fn lock(spool: &Spool) -> io::Result<File> {
    spool.create()?;
    let file = File::options().write(true).create(true).truncate(false).open(spool.writer_file())?;
    file.try_lock()?;
    Ok(file)
}

impl Writer {
    /// Fails with `WouldBlock` if the spool has a writer. `is_late` says that the container has run without one.
    pub(super) fn open(spool: &Spool, is_late: bool, segment_bytes: u64) -> io::Result<Self> {
        let (closed_at, was_written) = (spool.closed_at(), spool.was_ever_written());
        let lock = lock(spool)?;
        spool.withdraw_stop();
        let size = |start| fs::metadata(spool.segment_file(start)).map_or(0, |file| file.len());
        let segments = spool.segments()?.into_iter().map(|start| Segment { start, bytes: size(start) });
        let mut writer = Self {
            spool: spool.clone(),
            lock,
            segment_bytes,
            segments: segments.collect(),
            can_append: true,
            next: closed_at.unwrap_or_default(),
            latest: Timestamp::default(),
            draft: None,
            unwritten: VecDeque::new(),
            interruption: None,
        };
        if is_late || (was_written && closed_at.is_none()) {
            writer.begin_epoch();
        }
        // On a full disk the file stays empty, which also reads as in use.
        let _ = writer.note(IN_USE);
        // This empty block tells readers of a new epoch, and a later writer how far this one came. Lines that are
        // recovered keep their times, so after an interruption it does not move the time on.
        let at = if writer.interruption.is_some() { writer.latest } else { now() };
        writer.draft = Some(BlockBuilder::new(writer.next, at, OutputStream::Stdout));
        let _ = writer.flush();
        Ok(writer)
    }

    fn begin_epoch(&mut self) {
        let start = self.segments.back().map(|segment| segment.start);
        let (head, is_intact) = start.map_or((None, false), |start| last_block(&self.spool, start));
        let acknowledged =
            [Consumer::Server, Consumer::Router].map(|consumer| self.spool.acknowledged(consumer));
        let known = acknowledged.into_iter().filter(|position| *position != Position::DELIVERED).chain(start);
        let end = head.map(BlockHeader::end);
        self.next = known.chain(end).fold(self.next, Position::max);
        self.latest = head.map(|head| head.at).unwrap_or_default();
        let is_known = is_intact && end == Some(self.next) && self.latest > Timestamp::default();
        let since = is_known.then_some(Timestamp(self.latest.0 + STAMP_DELAY_MILLISECONDS));
        (self.next, self.can_append) = (self.next.in_new_epoch(), false);
        self.interruption = Some(Interruption { since });
    }

    pub(super) fn import(
        spool: &Spool,
        batches: &[Batch],
        next: Position,
        read_until: Option<Timestamp>,
    ) -> io::Result<()> {
        let mut writer = Self::open(spool, false, 1 << 20)?;
        for batch in batches {
            writer.skip_to(Position { epoch: batch.gaps, line: batch.first });
            batch.lines.iter().for_each(|line| writer.push(line.at, line.stream, &line.text));
            writer.flush()?;
        }
        writer.skip_to(next);
        let Some(read_until) = read_until else { return writer.close(true) };
        // The next writer finds an interruption, and recovers what follows this time.
        let at = Timestamp((read_until.0 + 1 - STAMP_DELAY_MILLISECONDS).max(1));
        writer.draft = Some(BlockBuilder::new(writer.next, at, OutputStream::Stdout));
        writer.flush()
    }

    fn skip_to(&mut self, position: Position) {
        self.finish_block();
        self.next = self.next.max(position);
    }

    fn note(&mut self, text: &str) -> io::Result<()> {
        self.lock.rewind()?;
        self.lock.write_all(text.as_bytes())?;
        self.lock.set_len(text.len() as u64)
    }

    pub(super) fn push(&mut self, at: Timestamp, stream: OutputStream, line: &str) {
        // Readers merge and resume by time, so it never falls.
        self.latest = self.latest.max(at);
        if !self.draft.as_ref().is_some_and(|draft| draft.takes(self.latest, stream)) {
            self.finish_block();
        }
        self.draft.get_or_insert_with(|| BlockBuilder::new(self.next, self.latest, stream)).push(line);
        self.next.line += 1;
    }

    /// An empty block follows the event, so that a recovery begins after its last line.
    pub(super) fn push_event(&mut self, Event { line, until, .. }: &Event) {
        self.push(line.at, line.stream, &line.text);
        if *until > self.latest {
            self.finish_block();
            (self.latest, self.draft) = (*until, Some(BlockBuilder::new(self.next, *until, line.stream)));
        }
    }

    pub(super) fn is_orphaned(&self) -> bool {
        sys::is_deleted(&self.lock)
    }

    fn finish_block(&mut self) {
        self.unwritten.extend(self.draft.take().map(|draft| (draft.head.start, draft.encode())));
    }

    /// After a failure, what is unwritten waits for another call.
    pub(super) fn flush(&mut self) -> io::Result<()> {
        self.finish_block();
        if !self.unwritten.is_empty() && self.is_orphaned() {
            // The numbers go on, so whatever went with the spool is counted.
            self.lock = lock(&self.spool)?;
            self.segments.retain(|segment| self.spool.segment_file(segment.start).exists());
        }
        let mut file = None;
        while let Some((start, bytes)) = self.unwritten.front() {
            let last = self.segments.back().filter(|_| self.can_append);
            // A segment that holds no line yet has the name that a new one would get.
            if last.is_none_or(|last| last.bytes >= self.segment_bytes && last.start < *start) {
                self.segments.push_back(Segment { start: *start, bytes: 0 });
                (file, self.can_append) = (None, true);
            }
            let Some(last) = self.segments.back_mut() else { break };
            // It is opened each time, so that one which somebody has deleted is made again.
            let path = || self.spool.segment_file(last.start);
            let mut open =
                file.take().map_or_else(|| File::options().create(true).append(true).open(path()), Ok)?;
            if let Err(error) = open.write_all(bytes) {
                let _ = File::options().write(true).open(path()).and_then(|file| file.set_len(last.bytes));
                return Err(error);
            }
            (file, last.bytes) = (Some(open), last.bytes + bytes.len() as u64);
            self.unwritten.pop_front();
        }
        Ok(())
    }

    /// Discards the unwritten lines. Their numbers are used up, so they count as dropped.
    pub(super) fn drop_unwritten(&mut self) {
        self.unwritten.clear();
    }

    /// The newest segment always stays.
    pub(super) fn remove_oldest(&mut self) -> bool {
        let Some(oldest) = self.segments.front().filter(|_| self.segments.len() > 1) else { return false };
        let _ = fs::remove_file(self.spool.segment_file(oldest.start));
        self.segments.pop_front();
        true
    }

    /// Records where the writer stopped. Unless `is_whole` is set, the next writer assumes that output was
    /// missed.
    pub(super) fn close(mut self, is_whole: bool) -> io::Result<()> {
        let _ = self.flush();
        if is_whole { self.note(&self.next.name()) } else { Ok(()) }
    }
}

impl Drop for Writer {
    /// Closing would not be enough while a child that has just been forked shares the file.
    fn drop(&mut self) {
        let _ = self.lock.unlock();
    }
}
