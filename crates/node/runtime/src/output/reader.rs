//! Follows a spool. It keeps no file open and no line in memory, so an idle reader costs next to nothing.

use std::fs::File;
use std::io::{self, ErrorKind, Read, Seek, SeekFrom};

use stowline_model::link::LogLine;

use super::block::{self, Parsed};
use super::spool::Backoff;
use super::{Lines, Position, Spool};
use crate::Error;
use crate::common::file_error;

/// What a line counts for beside its text. As JSON, lines take at most six times what they count for.
const LINE_BYTES: usize = 12;

#[derive(Debug, Clone)]
pub struct Reader {
    spool: Spool,
    position: Position,
    /// The segment that is being read, and where its next block begins.
    segment: Option<(Position, u64)>,
    has_ended: bool,
}

/// The lines that have been read so far, and the room that is left for more.
struct ReadBuffer {
    found: Lines,
    room: usize,
}

impl Reader {
    pub(super) fn new(spool: Spool, position: Position) -> Self {
        Self { spool, position, segment: None, has_ended: position == Position::DELIVERED }
    }

    pub fn position(&self) -> Position {
        self.position
    }

    /// Waits for more. It gives `None` after the last lines, and is safe to cancel.
    pub async fn next(&mut self, max_bytes: usize) -> Result<Option<Lines>, Error> {
        let mut backoff = Backoff::new();
        while !self.has_ended {
            if let Some(lines) = self.next_now(max_bytes).await? {
                return Ok(Some(lines));
            }
            backoff.pause().await;
        }
        Ok(None)
    }

    /// Calls [`Reader::poll`] on a thread that may block.
    pub async fn next_now(&mut self, max_bytes: usize) -> Result<Option<Lines>, Error> {
        let mut reader = self.clone();
        let polled = tokio::task::spawn_blocking(move || (reader.poll(max_bytes), reader));
        let outcome;
        (outcome, *self) = polled.await.map_err(|error| Error::Refused(error.to_string()))?;
        outcome
    }

    /// Returns what is new, if anything is, and blocks. Only a single line can go past `max_bytes`.
    pub fn poll(&mut self, max_bytes: usize) -> Result<Option<Lines>, Error> {
        if self.has_ended {
            return Ok(None);
        }
        // This comes first, so that finding nothing more proves that there is nothing more.
        let (had_ended, from) = (self.spool.has_ended(), self.position);
        let found = Lines { start: from, ..Lines::default() };
        let (mut buffer, mut moved) = (ReadBuffer { found, room: max_bytes }, self.clone());
        let is_at_end = match moved.gather(&mut buffer) {
            // The container has yet to start.
            Err(error) if error.kind() == ErrorKind::NotFound => true,
            outcome => outcome.map_err(|error| file_error("read", self.spool.path(), &error))?,
        };
        *self = moved;
        let mut found = buffer.found;
        if had_ended && is_at_end {
            let end = match self.spool.closed_at() {
                // A power cut or damage has taken the record of the end, and perhaps the last lines with it.
                None if self.spool.was_ever_written() => {
                    Position { epoch: self.position.epoch + 1, ..self.position }
                }
                end => end.unwrap_or_default().max(self.position),
            };
            if found.lines.is_empty() {
                (found.start, self.position) = (end, end);
            }
            (found.is_last, self.has_ended) = (self.position == end, self.position == end);
        }
        Ok((self.position != from || found.is_last).then_some(found))
    }

    /// Returns whether it came to the end of what is written.
    fn gather(&mut self, buffer: &mut ReadBuffer) -> io::Result<bool> {
        let segments = self.spool.segments()?;
        let holder = segments.iter().copied().rfind(|start| *start <= self.position);
        let first = holder.max(self.segment.map(|(start, _)| start));
        for (index, &start) in segments.iter().enumerate().filter(|(_, start)| Some(**start) >= first) {
            let offset = self.segment.filter(|(read, _)| *read == start).map_or(0, |(_, offset)| offset);
            match self.read_segment(start, offset, segments.get(index + 1), buffer) {
                Ok(true) => {}
                // The writer has just removed it.
                Err(error) if error.kind() == ErrorKind::NotFound => {}
                outcome => return outcome,
            }
        }
        Ok(true)
    }

    fn read_segment(
        &mut self,
        start: Position,
        mut offset: u64,
        next: Option<&Position>,
        buffer: &mut ReadBuffer,
    ) -> io::Result<bool> {
        let path = self.spool.segment_file(start);
        let (mut file, mut bytes) = (File::open(&path)?, Vec::new());
        let length = file.metadata()?.len();
        let mut is_damaged = length < offset;
        offset = if is_damaged { 0 } else { offset };
        let (mut used, mut has_room) = (0, true);
        while has_room {
            match block::parse(&bytes[used..]) {
                Parsed::Whole { head, text, bytes } => {
                    is_damaged |= offset == 0 && used == 0 && head.start > start;
                    has_room = self.take(head, text, buffer);
                    used += if has_room { bytes } else { 0 };
                }
                Parsed::Damaged(bytes) => (used, is_damaged) = (used + bytes, true),
                Parsed::Unfinished if offset + (bytes.len() as u64) >= length => break,
                Parsed::Unfinished => {
                    (offset, used) = (offset + used as u64, 0);
                    let wanted = (length - offset).min(buffer.room.saturating_add(block::MAX_BYTES) as u64);
                    bytes = Vec::with_capacity(wanted as usize);
                    file.seek(SeekFrom::Start(offset))?;
                    if file.by_ref().take(wanted).read_to_end(&mut bytes)? < wanted as usize {
                        // The writer has taken back a block that it could not finish.
                        return Ok(false);
                    }
                }
            }
        }
        // Only a writer that is killed leaves a segment empty or unfinished, and a new epoch follows that.
        let is_cut = has_room && (length == 0 || offset + (used as u64) < length);
        let is_read = self.segment == Some((start, offset + used as u64));
        if is_damaged || (is_cut && !is_read && next.is_some_and(|next| next.epoch == start.epoch)) {
            self.spool.set_aside(&path);
        }
        self.segment = Some((start, offset + used as u64));
        Ok(has_room)
    }

    /// Returns whether the whole block was taken.
    fn take(
        &mut self,
        head: block::BlockHeader,
        text: &[u8],
        ReadBuffer { found, room }: &mut ReadBuffer,
    ) -> bool {
        if head.end() <= self.position {
            return true;
        }
        if head.start > self.position {
            if !found.lines.is_empty() {
                return false;
            }
            (found.start, self.position) = (head.start, head.start);
        }
        for line in block::lines(text).skip((self.position.line - head.start.line) as usize) {
            let bytes = line.len() + LINE_BYTES;
            if bytes > *room && !found.lines.is_empty() {
                return false;
            }
            *room = room.saturating_sub(bytes);
            let text = String::from_utf8_lossy(line).into_owned();
            found.lines.push(LogLine { at: head.at, stream: head.stream, text });
            self.position.line += 1;
        }
        true
    }
}

impl Lines {
    /// Returns what these lines counted for against a reader's `max_bytes`.
    pub fn bytes(&self) -> usize {
        self.lines.iter().map(|line| line.text.len() + LINE_BYTES).sum()
    }
}
