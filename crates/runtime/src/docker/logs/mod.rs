//! Following a container's output through the engine.
//!
//! When the engine's files rotate under a reading, it can repeat one, skip one or stall, and a reading that
//! follows can lose the last lines. At any sign of these the reading is given up for a new one, which starts a
//! few lines back and shows whether any are gone.

mod decoder;

use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt, stream};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use stowline_model::link::{LogLine, OutputStream};

use self::decoder::Decoder;
use super::Docker;
use super::client::Client;
use super::discard::DISCARDED_SUFFIX;
use crate::common::now;
use crate::output::{Cursor, MAX_LINE_BYTES};
use crate::{Context, Error, Output, Position};

/// How many lines back a reading starts at first, and at most before it starts from the beginning.
const SHORTEST_TAIL: u32 = 256;
const LONGEST_TAIL: u32 = 200_000;
/// A reading that has carried this much may have met a rotation, so a jump in time or a silence is suspect.
const BUSY_BYTES: usize = 1 << 20;
const JUMP_NANOSECONDS: i64 = 20_000_000;
const SILENCE: Duration = Duration::from_secs(1);
/// What the engine stores with each message.
const RECORD_BYTES: usize = 70;
/// The engine can trip over a file that is being rotated.
const MAX_FAULTS: u32 = 3;

pub(super) fn follow(client: Arc<Client>, name: String, from: Position) -> Output {
    read(client, name, from, true)
}

impl Docker {
    pub(crate) fn output_so_far(&self, context: &Context) -> Output {
        match self.name(context) {
            Ok(name) => read(Arc::clone(&self.client), name, Position::default(), false),
            Err(error) => stream::iter([Err(error)]).boxed(),
        }
    }
}

fn read(client: Arc<Client>, name: String, from: Position, live: bool) -> Output {
    let (cursor, next) = (Cursor::new(from), Some(Plan::USUAL));
    let follower = Follower { client, name, live, cursor, reading: None, next, was_ended: false, faults: 0 };
    let batches = stream::try_unfold(follower, |mut follower| async move {
        Ok::<_, Error>(follower.next().await?.map(|lines| (stream::iter(lines).map(Ok), follower)))
    });
    batches.try_flatten().boxed()
}

fn nanoseconds_now() -> i64 {
    now().0.saturating_add(1).saturating_mul(1_000_000)
}

#[derive(Debug, Clone, Copy, PartialEq)]
struct Plan {
    /// `None` starts from the beginning.
    tail: Option<u32>,
    follows: bool,
    /// The time that the last reading stepped back to. If this one does too, it is no repeat.
    step: Option<i64>,
}

impl Plan {
    const USUAL: Self = Self { tail: Some(SHORTEST_TAIL), follows: true, step: None };
}

/// Judges the messages of one reading.
struct Judge {
    plan: Plan,
    opened_at: i64,
    /// The time and text of the last message of each stream.
    previous: [(i64, Vec<u8>); 2],
    fresh_bytes: usize,
}

impl Judge {
    fn is_busy(&self) -> bool {
        self.plan.follows && self.fresh_bytes >= BUSY_BYTES
    }

    /// The reading to make instead, if this message cannot be trusted.
    fn doubt(&mut self, cursor: &Cursor, stream: OutputStream, time: i64, text: &[u8]) -> Option<Plan> {
        let jump = time.saturating_sub(self.previous[0].0.max(self.previous[1].0));
        let previous = &mut self.previous[usize::from(stream == OutputStream::Stderr)];
        // A file that is repeated may hold only one line. The pieces of a long line share a time too.
        let is_twin = time == previous.0 && text == previous.1 && text.len() < MAX_LINE_BYTES;
        let steps_back = time < previous.0 || is_twin;
        previous.0 = time;
        text.clone_into(&mut previous.1);
        match self.plan.tail {
            Some(tail) if cursor.is_unused() && !cursor.overlaps(stream, time) => {
                Some(Plan { tail: Some(tail * 3).filter(|&tail| tail <= LONGEST_TAIL), ..self.plan })
            }
            _ if steps_back && cursor.has_resumed(stream) && self.plan.step != Some(time) => {
                Some(Plan { follows: false, step: Some(time), ..Plan::USUAL })
            }
            _ => (self.is_busy() && time > self.opened_at && jump > JUMP_NANOSECONDS).then_some(Plan::USUAL),
        }
    }
}

struct Reading {
    body: Incoming,
    decoder: Decoder,
    judge: Judge,
}

struct Follower {
    client: Arc<Client>,
    name: String,
    /// It goes on while the container runs.
    live: bool,
    cursor: Cursor,
    reading: Option<Reading>,
    /// `None` while the reading is the last: one that began after the container had stopped.
    next: Option<Plan>,
    /// The engine ended the last reading, which was following.
    was_ended: bool,
    /// Since the last new line.
    faults: u32,
}

impl Follower {
    async fn next(&mut self) -> Result<Option<Vec<(LogLine, Position)>>, Error> {
        let mut fresh = Vec::new();
        let Some(Reading { body, decoder, judge }) = &mut self.reading else {
            let Some(plan) = self.next else { return Ok(None) };
            match self.open(plan).await {
                Err(Error::Missing) if !self.name.ends_with(DISCARDED_SUFFIX) => {
                    self.name.push_str(DISCARDED_SUFFIX);
                    self.next = Some(plan);
                }
                outcome => outcome?,
            }
            return Ok(Some(fresh));
        };
        let frame = match judge.is_busy() {
            true => tokio::time::timeout(SILENCE, body.frame()).await,
            false => Ok(body.frame().await),
        };
        let Ok(frame) = frame else {
            self.reading = None;
            return Ok(Some(fresh));
        };
        let frame = frame.transpose().map_err(|error| self.client.unreachable(&error))?;
        let (ended, mut instead) = (frame.is_none(), None);
        decoder.buffer.extend_from_slice(&frame.and_then(|frame| frame.into_data().ok()).unwrap_or_default());
        let decoded = decoder.drain(ended, |stream, time, text| {
            instead = instead.or_else(|| judge.doubt(&self.cursor, stream, time, text));
            if instead.is_none() {
                let before = fresh.len();
                self.cursor.read(stream, time, text, &mut fresh);
                judge.fresh_bytes += if fresh.len() > before { text.len() + RECORD_BYTES } else { 0 };
            }
        });
        self.faults = if fresh.is_empty() { self.faults } else { 0 };
        if let Err(error) = decoded {
            self.faults += 1;
            if self.faults > MAX_FAULTS {
                return Err(error);
            }
            instead = instead.or(Some(Plan::USUAL));
        }
        self.was_ended = ended && judge.plan.follows;
        if ended || instead.is_some() {
            (self.reading, self.next) = (None, instead.or(self.next));
        }
        Ok(Some(fresh))
    }

    async fn open(&mut self, plan: Plan) -> Result<(), Error> {
        let api = self.client.connection().await?.api;
        let reply = self.client.call(api.inspect_container(&self.name, None)).await?;
        let goes_on = self.live && reply.state.and_then(|state| state.running) == Some(true);
        if goes_on && self.was_ended {
            // An engine that keeps ending the stream early must not be asked in a tight loop.
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
        let (from, opened_at) = (self.cursor.position(), nanoseconds_now());
        // Lines from a clock that was set back can only be counted from the last one before them.
        let can_resume = (1..=opened_at).contains(&from.latest_nanoseconds());
        let plan = Plan { tail: plan.tail.filter(|_| can_resume), follows: plan.follows && goes_on, ..plan };
        let tail = plan.tail.map_or("all".to_owned(), |tail| tail.to_string());
        let query = format!("stdout=1&stderr=1&timestamps=1&follow={}&tail={tail}", plan.follows);
        let body = self.client.get(&format!("/containers/{}/logs?{query}", self.name)).await?;
        let terminal = reply.config.and_then(|config| config.tty) == Some(true);
        let decoder = Decoder::new(terminal);
        self.reading = Some(Reading {
            body,
            decoder,
            judge: Judge { plan, opened_at, previous: Default::default(), fresh_bytes: 0 },
        });
        (self.cursor, self.next) = (Cursor::new(from), goes_on.then_some(Plan::USUAL));
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reading_is_given_up_if_it_starts_too_late_repeats_or_jumps() {
        // The first doubt about a reading of these times, which resumes after a line of time 10.
        let doubt = |fresh_bytes, times: &[i64]| {
            let mut earlier = Cursor::new(Position::default());
            earlier.read(OutputStream::Stdout, 10, b"", &mut Vec::new());
            let mut cursor = Cursor::new(earlier.position());
            let mut judge =
                Judge { plan: Plan::USUAL, opened_at: 20, previous: Default::default(), fresh_bytes };
            times.iter().find_map(|&time| {
                let doubt = judge.doubt(&cursor, OutputStream::Stdout, time, b"");
                cursor.read(OutputStream::Stdout, time, b"", &mut Vec::new());
                doubt
            })
        };
        assert_eq!(doubt(0, &[9, 8, 10, 11, 2 * JUMP_NANOSECONDS]), None);
        assert_eq!(doubt(0, &[11]), Some(Plan { tail: Some(768), ..Plan::USUAL }));
        assert_eq!(doubt(0, &[10, 11, 12, 11]), Some(Plan { follows: false, step: Some(11), ..Plan::USUAL }));
        assert_eq!(doubt(0, &[10, 11, 11]), doubt(0, &[10, 11, 12, 11]));
        assert_eq!(doubt(BUSY_BYTES, &[10, 11, 2 * JUMP_NANOSECONDS]), Some(Plan::USUAL));
    }
}
