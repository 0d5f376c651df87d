//! Feeds one run of one container to its spool, from the engine's attach stream.
//!
//! The engine buffers one or two megabytes of each stream and then lets the container wait. It drops output only
//! if those buffers are still full two seconds after the container has exited.

use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::time::Duration;

use bytes::{Buf, BytesMut};
use futures_util::{FutureExt, StreamExt, TryStreamExt};
use http_body_util::BodyExt;
use hyper::upgrade::Upgraded;
use hyper_util::rt::TokioIo;
use stowline_model::link::OutputStream;
use stowline_model::time::Timestamp;
use tokio::time::{Instant, MissedTickBehavior, interval, sleep, timeout};
use tokio_util::codec::{Decoder, FramedRead};
use tokio_util::io::StreamReader;

use super::keeper::CaptureRequest;
use crate::Error;
use crate::common::{file_error, now};
use crate::docker::client::{Client, optional};
use crate::docker::state;
use crate::output::{Capture, FULL_POLL_INTERVAL};

const ATTACH_TIMEOUT: Duration = Duration::from_secs(30);
const FRAME_HEAD_BYTES: usize = 8;
const MAX_FRAME_BYTES: usize = 1 << 20;
/// What has already arrived is written together, up to this much.
const FLUSH_BYTES: usize = 128 << 10;
/// How often a capture looks for a request to stop.
const STOP_POLL_INTERVAL: Duration = Duration::from_millis(500);
/// A stream that was opened for a start which never came does not end, so it is given up after this much silence.
const UNUSED_STREAM_TIMEOUT: Duration = Duration::from_millis(300);
/// A stream that has carried output ends by itself unless the engine hangs, so it is given this long.
const USED_STREAM_TIMEOUT: Duration = Duration::from_secs(30);
/// A full spool looks for the container's exit this often.
const EXIT_POLL_INTERVAL: Duration = Duration::from_millis(250);
/// The engine may have dropped the end of the output if it went unread this long after the exit.
const GRACE_MILLISECONDS: i64 = 1800;
/// The engine has dropped nothing if it held less than this.
const ENGINE_BUFFER_BYTES: usize = 900_000;
/// The number of lines that are recovered for a container that no spool remembers.
const RECOVERED_LINES: u32 = 100_000;

/// The engine's framing. A terminal has one stream, and none.
struct Frames {
    has_terminal: bool,
}

impl Decoder for Frames {
    type Item = (OutputStream, BytesMut);
    type Error = io::Error;

    fn decode(&mut self, buffer: &mut BytesMut) -> io::Result<Option<Self::Item>> {
        if self.has_terminal {
            return Ok((!buffer.is_empty()).then(|| (OutputStream::Stdout, buffer.split())));
        }
        let Some(&[kind, _, _, _, a, b, c, d]) = buffer.first_chunk() else { return Ok(None) };
        let length = u32::from_be_bytes([a, b, c, d]) as usize;
        let stream = match kind {
            1 if length <= MAX_FRAME_BYTES => OutputStream::Stdout,
            2 if length <= MAX_FRAME_BYTES => OutputStream::Stderr,
            _ => return Err(ErrorKind::InvalidData.into()),
        };
        if buffer.len() < FRAME_HEAD_BYTES + length {
            buffer.reserve(FRAME_HEAD_BYTES + length - buffer.len());
            return Ok(None);
        }
        buffer.advance(FRAME_HEAD_BYTES);
        Ok(Some((stream, buffer.split_to(length))))
    }
}

pub(super) struct Attachment {
    client: Arc<Client>,
    order: CaptureRequest,
    frames: FramedRead<TokioIo<Upgraded>, Frames>,
    capture: Capture,
    /// The container was found not to be running, so the stream may never end by itself.
    is_over: bool,
    has_carried_output: bool,
    /// When the stream was last read.
    last_read_at: Instant,
    /// The latest time at which it had long gone unread, and how much it has carried since.
    stall: Option<(Timestamp, usize)>,
}

/// Takes the engine's time off the front of a stored message.
fn unstamp(message: &[u8]) -> Option<(Timestamp, &[u8])> {
    let (stamp, text) = message.split_at(memchr::memchr(b' ', message)?);
    let at = str::from_utf8(stamp).ok()?.parse::<jiff::Timestamp>().ok()?;
    Some((Timestamp(at.as_millisecond()), &text[1..]))
}

impl Attachment {
    /// Returns `None` if the spool has a capture already.
    pub(super) async fn open(client: Arc<Client>, order: CaptureRequest) -> Result<Option<Self>, Error> {
        let (path, began) =
            (format!("/containers/{}/attach?stream=1&stdout=1&stderr=1", order.container), now());
        let stream = timeout(ATTACH_TIMEOUT, client.upgrade(&path)).await;
        let stream = stream.map_err(|elapsed| client.unreachable(&elapsed))??;
        let frames = FramedRead::new(TokioIo::new(stream), Frames { has_terminal: order.has_terminal });
        let mut opened = Capture::open(&order.spool, order.policy.clone(), order.is_late);
        if opened.as_ref().is_err_and(|error| error.kind() == ErrorKind::WouldBlock) {
            // The agent takes the lock for an instant to see whether it is free.
            sleep(FULL_POLL_INTERVAL * 10).await;
            opened = Capture::open(&order.spool, order.policy.clone(), order.is_late);
        }
        let capture = match opened {
            Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(None),
            opened => opened.map_err(|error| file_error("keep output in", order.spool.path(), &error))?,
        };
        let (is_over, has_carried_output, last_read_at, stall) = (false, false, Instant::now(), None);
        let mut attachment =
            Self { client, order, frames, capture, is_over, has_carried_output, last_read_at, stall };
        if let Some(interruption) = attachment.capture.interruption() {
            // The loss is marked whatever comes of this.
            let _ = timeout(ATTACH_TIMEOUT, attachment.recover(interruption.since, began)).await;
            attachment.capture.end_lines(began);
            attachment.capture.flush();
        }
        attachment.is_over = attachment.order.is_late && matches!(attachment.exit().await, Ok(Some(_)));
        Ok(Some(attachment))
    }

    /// Takes what the engine's own copy has of the time without a capture. The two ends of that time are not exact.
    async fn recover(&mut self, since: Option<Timestamp>, until: Timestamp) -> Result<(), Error> {
        let seconds = |at: Timestamp| format!("{}.{:03}", at.0 / 1000, at.0 % 1000);
        let start = match since {
            Some(since) => format!("since={}", seconds(since)),
            None if self.order.policy.consumers.is_empty() => format!("tail={RECOVERED_LINES}"),
            None => return Ok(()),
        };
        // Without frames, a time could not be told from what the container wrote.
        let CaptureRequest { container, has_terminal, .. } = &self.order;
        let query =
            format!("stdout=1&stderr=1&timestamps={}&{start}&until={}", !has_terminal, seconds(until));
        let body = self.client.get(&format!("/containers/{container}/logs?{query}")).await?;
        let bytes = StreamReader::new(body.into_data_stream().map_err(io::Error::other));
        let mut messages = FramedRead::new(bytes, Frames { has_terminal: *has_terminal }).ready_chunks(256);
        while let Some(chunk) = messages.next().await {
            for (stream, message) in chunk.into_iter().flatten() {
                let (at, text) = unstamp(&message).filter(|_| !has_terminal).unwrap_or((until, &message));
                self.capture.push(at, stream, text);
            }
            self.capture.flush();
        }
        Ok(())
    }

    /// Returns when the container exited, or `None` while it runs. One that is gone has exited now.
    fn exit(&self) -> impl Future<Output = Result<Option<Timestamp>, Error>> + use<> {
        let (client, name) = (Arc::clone(&self.client), self.order.container.clone());
        async move {
            let api = client.connection().await?.api;
            let state = optional(client.call(api.inspect_container(&name, None)).await)?
                .and_then(|reply| reply.state);
            let state = state.unwrap_or_default();
            Ok((state.running != Some(true))
                .then(|| state::time(state.finished_at.as_deref()).unwrap_or_else(now)))
        }
    }

    pub(super) async fn run(mut self) {
        // An engine that goes away ends the stream just as an exit does.
        let is_whole = self.feed().await.is_ok()
            && match self.stall.filter(|(_, bytes)| *bytes >= ENGINE_BUFFER_BYTES) {
                None if self.is_over => true,
                None => matches!(self.exit().await, Ok(Some(_))),
                Some((until, _)) => {
                    matches!(self.exit().await, Ok(Some(at)) if until.0 - at.0 < GRACE_MILLISECONDS)
                }
            };
        if !self.capture.is_orphaned() {
            self.capture.close(now(), is_whole);
        }
    }

    async fn feed(&mut self) -> io::Result<()> {
        let mut looks = interval(STOP_POLL_INTERVAL);
        looks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            self.wait_for_room().await;
            let silence = if self.has_carried_output { USED_STREAM_TIMEOUT } else { UNUSED_STREAM_TIMEOUT };
            let mut frame = tokio::select! {
                biased;
                _ = looks.tick(), if !self.is_over => {
                    self.is_over = self.order.spool.is_asked_to_stop();
                    None
                }
                frame = self.frames.next() => Some(frame),
                () = self.capture.due() => None,
                () = sleep(silence), if self.is_over => {
                    return if self.has_carried_output { Err(ErrorKind::TimedOut.into()) } else { Ok(()) };
                }
            };
            let (at, mut bytes) = (now(), 0);
            if std::mem::replace(&mut self.last_read_at, Instant::now()).elapsed() > STOP_POLL_INTERVAL * 3 {
                self.stall = Some((at, 0));
            }
            while let Some(next) = frame {
                let Some((stream, text)) = next.transpose()? else { return Ok(()) };
                self.capture.push(at, stream, &text);
                (bytes, self.has_carried_output) = (bytes + text.len(), true);
                self.stall.iter_mut().for_each(|(_, since)| *since += text.len());
                frame = (bytes < FLUSH_BYTES).then(|| self.frames.next().now_or_never()).flatten();
            }
            self.capture.flush();
            if self.capture.is_orphaned() {
                // The agent starts another capture if the spool is still wanted.
                return Err(ErrorKind::NotFound.into());
            }
            // One thread serves every container.
            tokio::task::yield_now().await;
        }
    }

    async fn wait_for_room(&mut self) {
        let mut looked = Instant::now();
        while self.capture.is_full() && !self.capture.is_orphaned() {
            sleep(FULL_POLL_INTERVAL).await;
            if self.is_over {
                self.capture.accept_remaining_output();
            } else if self.order.policy.is_blocking && looked.elapsed() >= EXIT_POLL_INTERVAL {
                // Docker does not answer about a container that has exited until its output has been taken.
                if !timeout(EXIT_POLL_INTERVAL * 2, self.exit()).await.is_ok_and(|exit| exit == Ok(None)) {
                    self.capture.accept_remaining_output();
                }
                (self.is_over, looked) = (self.order.spool.is_asked_to_stop(), Instant::now());
            }
        }
    }
}
