//! A client of Fluentd's Forward protocol, which sends batches in its PackedForward mode.

use std::io::{self, ErrorKind};
use std::path::PathBuf;
use std::time::Duration;

use rmp::decode::{read_map_len, read_str_from_slice};
use rmp::encode::{write_array_len, write_bin, write_ext_meta, write_map_len, write_str, write_uint};
use stowline_model::backoff::Backoff;
use stowline_model::firelens::Kind;
use stowline_model::link::{LogLine, OutputStream};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::{Instant, sleep, timeout};

use super::socket::{Socket, connect};

const ANSWER_TIMEOUT: Duration = Duration::from_secs(60);
const MAX_ANSWER_BYTES: usize = 256;
const BACKOFF: Backoff = Backoff::new(Duration::from_millis(20), Duration::from_millis(500));
/// A router may take this long to start before it is worth a warning.
const WARN_AFTER: Duration = Duration::from_secs(20);
/// The protocol's extension type for a time with nanoseconds.
const EVENT_TIME: i8 = 0;

/// The fields with which each record names its container.
pub(super) struct RecordOrigin {
    pub(super) tag: String,
    pub(super) id: String,
    pub(super) name: String,
}

pub(super) struct Client {
    path: PathBuf,
    kind: Kind,
    socket: Option<Socket>,
}

impl Client {
    pub(super) fn new(path: PathBuf, kind: Kind) -> Self {
        Self { path, kind, socket: None }
    }

    /// Returns once the router has taken the lines, however long that takes.
    pub(super) async fn deliver(&mut self, source: &RecordOrigin, lines: &[LogLine]) {
        let chunk = format!("{:032x}", fastrand::u128(..));
        let Ok(message) = encode(source, lines, &chunk) else { return };
        let (since, mut has_warned) = (Instant::now(), false);
        for failures in 0..=u32::MAX {
            let outcome = timeout(ANSWER_TIMEOUT, self.send(&message, &chunk)).await;
            let Err(error) = outcome.unwrap_or_else(|elapsed| Err(elapsed.into())) else { return };
            if since.elapsed() >= WARN_AFTER && !std::mem::replace(&mut has_warned, true) {
                let (tag, path) = (&source.tag, self.path.display());
                tracing::warn!("the log router does not take {tag} at {path}: {error} (the lines wait)");
            }
            sleep(BACKOFF.pause(failures)).await;
        }
    }

    async fn send(&mut self, message: &[u8], chunk: &str) -> io::Result<()> {
        let mut socket = match self.socket.take() {
            Some(open) => open,
            None => connect(&self.path).await?,
        };
        socket.write_all(message).await?;
        if self.kind == Kind::Fluentd {
            // Its socket input never answers. It hangs up when it has handled all that came before the end,
            // and if it goes away with anything unread, the kernel reports a reset.
            socket.shutdown().await?;
            return tokio::io::copy(&mut socket, &mut tokio::io::sink()).await.map(drop);
        }
        let mut answer = Vec::with_capacity(MAX_ANSWER_BYTES);
        while acknowledged(&answer) != Some(chunk) {
            if answer.len() >= MAX_ANSWER_BYTES || socket.read_buf(&mut answer).await? == 0 {
                return Err(io::Error::new(ErrorKind::InvalidData, "it gave no acknowledgement"));
            }
        }
        self.socket = Some(socket);
        Ok(())
    }
}

/// The records have the fields that Docker's `fluentd` driver gives them. Writing to memory cannot fail.
fn encode(source: &RecordOrigin, lines: &[LogLine], chunk: &str) -> io::Result<Vec<u8>> {
    let mut entries = Vec::new();
    for line in lines {
        write_array_len(&mut entries, 2)?;
        write_ext_meta(&mut entries, 8, EVENT_TIME)?;
        let (seconds, nanoseconds) = (line.at.0 / 1000, line.at.0 % 1000 * 1_000_000);
        entries.extend([seconds, nanoseconds].into_iter().flat_map(|part| (part as u32).to_be_bytes()));
        let stream = match line.stream {
            OutputStream::Stdout => "stdout",
            OutputStream::Stderr => "stderr",
        };
        let record = [
            ["container_id", &source.id],
            ["container_name", &source.name],
            ["source", stream],
            ["log", &line.text],
        ];
        write_map_len(&mut entries, record.len() as u32)?;
        record.as_flattened().iter().try_for_each(|text| write_str(&mut entries, text))?;
    }
    let mut message = Vec::with_capacity(entries.len() + source.tag.len() + 64);
    write_array_len(&mut message, 3)?;
    write_str(&mut message, &source.tag)?;
    write_bin(&mut message, &entries)?;
    write_map_len(&mut message, 2)?;
    ["chunk", chunk, "size"].iter().try_for_each(|text| write_str(&mut message, text))?;
    write_uint(&mut message, lines.len() as u64)?;
    Ok(message)
}

/// Returns the chunk that a whole answer names.
fn acknowledged(mut answer: &[u8]) -> Option<&str> {
    read_map_len(&mut answer).ok()?;
    let (key, rest) = read_str_from_slice(answer).ok()?;
    read_str_from_slice(rest).ok().filter(|_| key == "ack").map(|(chunk, _)| chunk)
}
