//! The unit of a spool's files: lines of one stream and one time, with their position and a checksum.
//!
//! Each block can be read without the others, so damage costs only the blocks that it touches.

use stowline_model::link::OutputStream;
use stowline_model::time::Timestamp;

use super::{MAX_LINE_BYTES, Position};

/// UTF-8 never has the first of these bytes, so no text can pass for the start of a block.
const MAGIC: &[u8; 4] = b"\xfeLOG";
/// UTF-8 never has this byte either. An event may hold newlines, so they cannot separate.
const LINE_END: u8 = 0xff;
const HEAD_BYTES: usize = 41;
/// A block takes no more lines once its text is this long.
const FULL_BYTES: usize = 64 << 10;
pub(super) const MAX_BYTES: usize = HEAD_BYTES + FULL_BYTES + MAX_LINE_BYTES + 1;

#[derive(Debug, Clone, Copy)]
pub(super) struct BlockHeader {
    pub(super) start: Position,
    pub(super) at: Timestamp,
    pub(super) stream: OutputStream,
    pub(super) count: u32,
}

impl BlockHeader {
    pub(super) fn end(self) -> Position {
        Position { line: self.start.line + u64::from(self.count), ..self.start }
    }
}

/// A block that is being filled.
pub(super) struct BlockBuilder {
    pub(super) head: BlockHeader,
    text: Vec<u8>,
}

impl BlockBuilder {
    pub(super) fn new(start: Position, at: Timestamp, stream: OutputStream) -> Self {
        Self { head: BlockHeader { start, at, stream, count: 0 }, text: Vec::new() }
    }

    pub(super) fn takes(&self, at: Timestamp, stream: OutputStream) -> bool {
        self.text.len() < FULL_BYTES && self.head.at == at && self.head.stream == stream
    }

    pub(super) fn push(&mut self, line: &str) {
        self.text.extend_from_slice(line.as_bytes());
        self.text.push(LINE_END);
        self.head.count += 1;
    }

    pub(super) fn encode(self) -> Vec<u8> {
        let BlockHeader { start, at, stream, count } = self.head;
        let mut bytes = Vec::with_capacity(HEAD_BYTES + self.text.len());
        bytes.extend(MAGIC);
        bytes.extend(start.epoch.to_le_bytes());
        bytes.extend(start.line.to_le_bytes());
        bytes.extend(at.0.to_le_bytes());
        bytes.push(u8::from(stream == OutputStream::Stderr));
        bytes.extend(
            [count, self.text.len() as u32, crc32fast::hash(&self.text)].map(u32::to_le_bytes).concat(),
        );
        // The head has a checksum of its own, or a damaged length would look like a block that is still being written.
        bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
        bytes.extend_from_slice(&self.text);
        bytes
    }
}

pub(super) enum Parsed<'a> {
    Whole {
        head: BlockHeader,
        text: &'a [u8],
        bytes: usize,
    },
    Unfinished,
    /// This many bytes are not part of any block.
    Damaged(usize),
}

pub(super) fn parse(bytes: &[u8]) -> Parsed<'_> {
    use bytes::Buf;

    let Some((whole_head, rest)) = bytes.split_at_checked(HEAD_BYTES) else { return Parsed::Unfinished };
    let damaged = || Parsed::Damaged(memchr::memchr(MAGIC[0], &bytes[1..]).map_or(bytes.len(), |at| at + 1));
    let (checked, mut checksum) = whole_head.split_at(HEAD_BYTES - 4);
    let Some(mut fields) = checked.strip_prefix(MAGIC) else { return damaged() };
    if crc32fast::hash(checked) != checksum.get_u32_le() {
        return damaged();
    }
    let head = BlockHeader {
        start: Position { epoch: fields.get_u32_le(), line: fields.get_u64_le() },
        at: Timestamp(fields.get_i64_le()),
        stream: if fields.get_u8() == 0 { OutputStream::Stdout } else { OutputStream::Stderr },
        count: fields.get_u32_le(),
    };
    match rest.get(..fields.get_u32_le() as usize) {
        None => Parsed::Unfinished,
        Some(text) if crc32fast::hash(text) != fields.get_u32_le() => damaged(),
        Some(text) => Parsed::Whole { head, text, bytes: HEAD_BYTES + text.len() },
    }
}

pub(super) fn lines(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    memchr::memchr_iter(LINE_END, text)
        .scan(0, |start, end| Some(&text[std::mem::replace(start, end + 1)..end]))
}
