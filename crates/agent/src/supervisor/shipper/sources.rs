//! The spools that the server has yet to get all of, and the shipments that are made of them.

use std::collections::VecDeque;

use stowline_model::stream::{Batch, MAX_SHIPMENT_BATCHES, MAX_SHIPMENT_BYTES};
use stowline_runtime::output::{Consumer, Lines, MAX_LINE_BYTES, Origin, Position, Reader, Spool};
use tokio_tungstenite::tungstenite::Utf8Bytes;

/// JSON can make lines six times as long, one line may go past this, and each batch has a head.
const SHIPMENT_BYTES: usize = (MAX_SHIPMENT_BYTES - MAX_SHIPMENT_BATCHES * 1024) / 6 - MAX_LINE_BYTES - 1024;

struct Source {
    spool: Spool,
    origin: Origin,
    reader: Reader,
    /// The server has been told of it. That makes its stream, as ECS does when a container starts.
    is_known: bool,
    is_failing: bool,
}

/// They take turns, so a noisy container holds up no other.
#[derive(Default)]
pub(super) struct Sources(VecDeque<Source>);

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

impl Source {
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

impl Sources {
    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn extend(&mut self, arrivals: Vec<(Spool, Origin)>) {
        for (spool, origin) in arrivals {
            if !spool.is_delivered(Consumer::Server) && self.0.iter().all(|source| source.spool != spool) {
                let reader = spool.consume(Consumer::Server);
                self.0.push_back(Source { spool, origin, reader, is_known: false, is_failing: false });
            }
        }
    }

    /// It blocks. The lines are not read again, so the shipment must be sent until it is taken.
    pub(super) fn shipment(&mut self) -> Option<Shipment> {
        let (mut batches, mut receipts, mut bytes, mut may_have_more) = (Vec::new(), Vec::new(), 0, false);
        for _ in 0..self.0.len() {
            if bytes >= SHIPMENT_BYTES || batches.len() == MAX_SHIPMENT_BATCHES {
                may_have_more = true;
                break;
            }
            let mut source = self.0.pop_front()?;
            let Some(found) = source.next(SHIPMENT_BYTES - bytes) else {
                self.0.push_back(source);
                continue;
            };
            bytes += found.bytes();
            may_have_more |= bytes >= SHIPMENT_BYTES / 4 || (!found.is_last && source.spool.has_ended());
            receipts.push((source.spool.clone(), found.receipt()));
            let Origin { task, container, runtime_id } = source.origin.clone();
            let Lines { start, lines, is_last } = found;
            let (first, gaps) = (start.line, start.epoch);
            batches.push(Batch { task, container, runtime_id, first, lines, gaps, last: is_last });
            self.0.extend((!is_last).then_some(source));
        }
        let text = serde_json::to_string(&batches).ok().filter(|_| !batches.is_empty())?;
        Some(Shipment { text: text.into(), may_have_more, receipts })
    }
}
