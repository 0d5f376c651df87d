//! Runs a driver: with no shell, for a bounded time, and keeping a bounded part of what it prints.

use std::ffi::OsString;
use std::io;
use std::path::PathBuf;
use std::process::{ExitStatus, Stdio};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::process::{Child, Command};
use tokio::time::timeout;

use crate::protocol::{Request, Verb};

/// The limit leaves room for a list of 100,000 machines.
const MAX_REPLY_BYTES: usize = 16 << 20;
/// The end of standard error is kept, since that is where a program says why it gave up.
const KEPT_ERROR_BYTES: usize = 8 << 10;
const MAX_QUOTED_CHARACTERS: usize = 500;
/// How long to read output after the driver has exited. A daemon that it started may hold the pipes open.
const OUTPUT_GRACE: Duration = Duration::from_secs(1);
/// The secret part of a join token is this long.
const MIN_MASKED_CHARACTERS: usize = 48;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Program {
    pub path: PathBuf,
    /// The arguments that come before the verb.
    pub arguments: Vec<OsString>,
}

/// Why a call failed. The message completes "The driver ...", is one line, and holds no token.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum DriverError {
    #[error("could not be run as {}: {cause}", path.display())]
    Start { path: PathBuf, cause: String },
    #[error("failed ({status}){}", detail_suffix(stderr_tail))]
    Exit { status: ExitStatus, stderr_tail: String },
    #[error("did not finish in {}, and was killed{}", humantime::format_duration(*limit), detail_suffix(stderr_tail))]
    Timeout { limit: Duration, stderr_tail: String },
    #[error("printed more than {} MiB, and was killed", MAX_REPLY_BYTES >> 20)]
    ReplyTooLarge,
    #[error("gave a reply that cannot be read ({problem}){}", detail_suffix(printed))]
    Reply { problem: String, printed: String },
}

fn detail_suffix(text: &str) -> String {
    if text.is_empty() { String::new() } else { format!(": {text}") }
}

/// Makes a driver's output fit for an event: one short line, without anything that could be a token or
/// encoded user data. A long text keeps its end.
pub fn quote(text: &str) -> String {
    let encoded = |c: char| c.is_ascii_alphanumeric() || "+/%".contains(c);
    let mut masked = String::new();
    for piece in text.split_inclusive(|c| !encoded(c)) {
        let rest = piece.trim_start_matches(encoded);
        let run = &piece[..piece.len() - rest.len()];
        masked.extend([if run.len() >= MIN_MASKED_CHARACTERS { "[hidden]" } else { run }, rest]);
    }
    let words: Vec<_> =
        masked.split(|c: char| c.is_whitespace() || c.is_control()).filter(|word| !word.is_empty()).collect();
    let line = words.join(" ");
    match line.char_indices().nth_back(MAX_QUOTED_CHARACTERS) {
        Some((start, _)) => format!("...{}", &line[start..]),
        None => line,
    }
}

/// A running driver. Dropping it kills the program and, on Unix, all that it started in its process group.
struct Running(Child);

impl Drop for Running {
    fn drop(&mut self) {
        // There is an id only until the program is reaped, so it cannot belong to another process.
        #[cfg(unix)]
        if let Some(id) = self.0.id() {
            use nix::sys::signal::{Signal, killpg};
            let _ = killpg(nix::unistd::Pid::from_raw(id.cast_signed()), Signal::SIGKILL);
        }
    }
}

async fn read_tail(mut pipe: impl AsyncRead + Unpin, kept: &mut Vec<u8>) {
    while let Ok(1..) = pipe.read_buf(kept).await {
        if kept.len() > 2 * KEPT_ERROR_BYTES {
            // A word is never cut, since half a token would not be recognised and masked.
            let start = kept.len() - KEPT_ERROR_BYTES;
            let word = kept[start..].iter().position(u8::is_ascii_whitespace).unwrap_or(0);
            kept.drain(..start + word);
        }
    }
}

impl Program {
    fn start(&self, verb: &str) -> io::Result<Running> {
        let mut command = Command::new(&self.path);
        command.args(&self.arguments).arg(verb).kill_on_drop(true);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        // The server's own settings hold its database's password.
        for (name, _) in std::env::vars_os() {
            if name.as_encoded_bytes().starts_with(b"STOWLINE_") {
                command.env_remove(name);
            }
        }
        #[cfg(unix)]
        command.process_group(0);
        command.spawn().map(Running)
    }

    /// Runs the driver with one request. Dropping the future kills the program.
    pub async fn call<V: Verb>(
        &self,
        request: &Request<V>,
        limit: Duration,
    ) -> Result<V::Reply, DriverError> {
        let start_error =
            |error: io::Error| DriverError::Start { path: self.path.clone(), cause: error.to_string() };
        let mut input = serde_json::to_vec(request).map_err(|error| start_error(error.into()))?;
        input.push(b'\n');
        let mut running = self.start(V::NAME).map_err(start_error)?;
        let child = &mut running.0;
        let (Some(mut stdin), Some(stdout), Some(stderr)) =
            (child.stdin.take(), child.stdout.take(), child.stderr.take())
        else {
            return Err(start_error(io::ErrorKind::BrokenPipe.into()));
        };
        let (mut printed, mut errors) = (Vec::new(), Vec::new());
        let exchange = async {
            // A driver need not read its request.
            let write = async move { stdin.write_all(&input).await.or(Ok(())) };
            let read = async {
                let _ = stdout.take(MAX_REPLY_BYTES as u64 + 1).read_to_end(&mut printed).await;
                if printed.len() > MAX_REPLY_BYTES { Err(DriverError::ReplyTooLarge) } else { Ok(()) }
            };
            let listen = async {
                read_tail(stderr, &mut errors).await;
                Ok(())
            };
            let mut pipes = std::pin::pin!(async { tokio::try_join!(write, read, listen) });
            tokio::select! {
                closed = &mut pipes => { closed?; }
                _ = child.wait() => { timeout(OUTPUT_GRACE, pipes).await.ok().transpose()?; }
            }
            child.wait().await.map_err(start_error)
        };
        let outcome = timeout(limit, exchange).await;
        let stderr_tail = || quote(&String::from_utf8_lossy(&errors));
        match outcome.map_err(|_| DriverError::Timeout { limit, stderr_tail: stderr_tail() })?? {
            status if status.success() => read_reply::<V>(&printed),
            status => Err(DriverError::Exit { status, stderr_tail: stderr_tail() }),
        }
    }
}

fn read_reply<V: Verb>(printed: &[u8]) -> Result<V::Reply, DriverError> {
    let read = || {
        let json = Some(printed.trim_ascii()).filter(|json| !json.is_empty()).unwrap_or(b"{}");
        if !json.starts_with(b"{") {
            return Err("it is not a JSON object in UTF-8 without a byte-order mark".to_owned());
        }
        let reply = serde_json::from_slice(json).map_err(|error| error.to_string())?;
        V::check(&reply).map(|()| reply)
    };
    read().map_err(|problem| DriverError::Reply {
        problem: quote(&problem),
        printed: quote(&String::from_utf8_lossy(printed)),
    })
}
