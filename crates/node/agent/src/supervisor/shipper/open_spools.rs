//! The spools that the server has yet to get all of, and the shipments that are made of them.

use std::collections::VecDeque;

use stowline_model::stream::{Batch, MAX_SHIPMENT_BATCHES, MAX_SHIPMENT_BYTES};
use stowline_runtime::output::{Consumer, Lines, MAX_LINE_BYTES, Origin, Position, Reader, Spool};
use tokio_tungstenite::tungstenite::Utf8Bytes;

/// A read of less than this is not worth making.
const SHORTEST_READ_BYTES: usize = 32 << 10;

/// Returns how much may still be read for a shipment of this length. JSON can make lines six times as long, one line
/// may go past what is asked for, and the batch has a head.
fn room(length: usize) -> usize {
    (MAX_SHIPMENT_BYTES.saturating_sub(length) / 6).saturating_sub(MAX_LINE_BYTES + 1024)
}

struct OpenSpool {
    spool: Spool,
    origin: Origin,
    reader: Reader,
    /// The server has been told of the spool. That makes its stream, as ECS does when a container starts.
    is_known: bool,
    is_failing: bool,
}

/// The spools take turns, so a noisy container holds up no other.
#[derive(Default)]
pub(super) struct OpenSpools(VecDeque<OpenSpool>);

pub(super) struct Shipment {
    /// A JSON list of batches.
    pub(super) text: Utf8Bytes,
    pub(super) may_have_more: bool,
    receipts: Vec<(Spool, Position)>,
}

impl Shipment {
    pub(super) fn acknowledge(&self) {
        self.receipts.iter().for_each(|(spool, receipt)| spool.acknowledge(Consumer::Server, *receipt));
    }
}

impl OpenSpool {
    fn next(&mut self, max_bytes: usize) -> Option<Lines> {
        let found = self.reader.poll(max_bytes);
        if let (Err(error), false) = (&found, self.is_failing) {
            tracing::warn!("the output of task {} waits, since it {error}", self.origin.task);
        }
        self.is_failing = found.is_err();
        let is_news = !std::mem::replace(&mut self.is_known, true);
        found.ok().flatten().or(is_news.then(|| Lines { start: self.reader.position(), ..Lines::default() }))
    }
}

impl OpenSpools {
    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn extend(&mut self, arrivals: Vec<(Spool, Origin)>) {
        for (spool, origin) in arrivals {
            if !spool.is_delivered(Consumer::Server) && self.0.iter().all(|source| source.spool != spool) {
                let reader = spool.consume(Consumer::Server);
                self.0.push_back(OpenSpool { spool, origin, reader, is_known: false, is_failing: false });
            }
        }
    }

    /// Reads the next shipment, and blocks while it does. The lines are not read again, so the shipment must be sent
    /// until it is taken.
    pub(super) fn shipment(&mut self) -> Option<Shipment> {
        let (mut text, mut receipts, mut may_have_more) = (Vec::new(), Vec::new(), false);
        // Every source has a turn, and all have another for as long as one of them has plenty.
        let mut turns = self.0.len();
        while turns > 0
            && let Some(mut source) = self.0.pop_front()
        {
            let room = room(text.len());
            if room < SHORTEST_READ_BYTES || receipts.len() == MAX_SHIPMENT_BATCHES {
                self.0.push_front(source);
                may_have_more = true;
                break;
            }
            turns -= 1;
            let Some(found) = source.next(room) else {
                self.0.push_back(source);
                continue;
            };
            if !found.is_last && (found.bytes() >= SHORTEST_READ_BYTES || source.spool.has_ended()) {
                (turns, may_have_more) = (self.0.len() + 1, true);
            }
            receipts.push((source.spool.clone(), found.receipt()));
            let Origin { task, container, runtime_id } = source.origin.clone();
            let Lines { start, lines, is_last } = found;
            let (first, gaps) = (start.line, start.epoch);
            text.push(if text.is_empty() { b'[' } else { b',' });
            let batch = Batch { task, container, runtime_id, first, lines, gaps, last: is_last };
            serde_json::to_writer(&mut text, &batch).ok()?;
            self.0.extend((!is_last).then_some(source));
        }
        text.push(b']');
        let text = text.try_into().ok().filter(|_| !receipts.is_empty())?;
        Some(Shipment { text, may_have_more, receipts })
    }
}
