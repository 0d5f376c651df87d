//! The keeper: a small process between the agent and each host process.
//!
//! It takes its orders from a socket, and kills the whole tree when that closes, as it does however the
//! agent ends. So there are no orphans, and the agent never signals a pid that may have been recycled.
//! The agent sends one line with a [`Launch`], gets one line back, and then sends single bytes. The keeper
//! exits with the program's code once the tree is gone.

use std::collections::BTreeMap;
use std::io::{self, BufRead, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use stowline_model::link::OutputStream::{self, Stderr, Stdout};
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::process::Child;

use crate::sys::{self, Ending, Tree};
use crate::{Error, toolbox};

const ASK: u8 = b'a';
const KILL: u8 = b'k';
/// A process beyond the keeper's reach may hold the output open, and must not hold up the exit.
const EXIT_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Launch {
    pub(super) program: PathBuf,
    pub(super) arguments: Vec<String>,
    /// This text ends a Windows command line, with no quoting.
    pub(super) verbatim: Option<String>,
    /// The whole environment.
    pub(super) environment: BTreeMap<String, String>,
    pub(super) directory: PathBuf,
}

/// Why the program did not start, with the exit code that a shell would give.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct NotStarted {
    pub(super) code: u8,
    pub(super) message: String,
}

/// Runs the keeper's process.
pub(crate) fn main() -> io::Result<u8> {
    let mut socket = sys::socket_to_parent()?;
    let mut orders = io::BufReader::new(socket.try_clone()?);
    let mut line = String::new();
    orders.read_line(&mut line)?;
    let spawned = spawn(&serde_json::from_str(&line)?);
    // If the agent has gone already, the thread below finds out and ends the tree.
    let _ = writeln!(socket, "{}", serde_json::to_string(&spawned.as_ref().err())?);
    let tree = match spawned {
        Ok(tree) => Arc::new(tree),
        Err(failure) => return Ok(failure.code),
    };
    let ordered = Arc::clone(&tree);
    std::thread::Builder::new().spawn(move || {
        let mut orders = io::Read::bytes(orders);
        while let Some(Ok(ASK)) = orders.next() {
            ordered.end(Ending::Ask);
        }
        ordered.end(Ending::Kill);
    })?;
    // As in a container, nothing outlives the first process.
    tree.wait()
}

fn spawn(launch: &Launch) -> Result<Tree, NotStarted> {
    std::env::set_current_dir(&launch.directory).map_err(|error| NotStarted {
        code: 126,
        message: format!("cannot enter {}: {error}", launch.directory.display()),
    })?;
    let mut command = Command::new(&launch.program);
    command.args(&launch.arguments).env_clear().envs(&launch.environment).stdin(Stdio::null());
    if let Some(text) = &launch.verbatim {
        sys::add_verbatim(&mut command, text);
    }
    Tree::spawn(&mut command).map_err(|error| NotStarted {
        code: if error.kind() == io::ErrorKind::NotFound { 127 } else { 126 },
        message: format!("cannot run {}: {error}", launch.program.display()),
    })
}

/// The agent's handle on a keeper. Dropping it kills the tree.
pub(super) struct ProcessKeeper {
    child: Child,
    socket: tokio::io::BufReader<sys::Socket>,
    stdout: Option<sys::Pipe>,
    stderr: Option<sys::Pipe>,
    ended: Option<(Option<i32>, Instant)>,
}

pub(super) enum Event {
    Output(OutputStream, Vec<u8>),
    /// The tree is gone and all its output has been given.
    Ended(Option<i32>),
}

impl ProcessKeeper {
    /// The outer error is a failure of the keeper, and the inner one of the program.
    pub(super) async fn launch(
        executable: &Path,
        launch: &Launch,
    ) -> Result<Result<Self, NotStarted>, Error> {
        let attempt = async {
            let (socket, input) = sys::socket_to_child().await?;
            let (stdout, output) = sys::pipe_from_child().await?;
            let (stderr, errors) = sys::pipe_from_child().await?;
            let mut command = toolbox::own_command(executable, toolbox::KEEP);
            command.stdin(input).stdout(output).stderr(errors);
            let child = tokio::process::Command::from(command).spawn()?;
            let mut socket = tokio::io::BufReader::new(socket);
            socket.write_all((serde_json::to_string(launch)? + "\n").as_bytes()).await?;
            let mut answer = String::new();
            if socket.read_line(&mut answer).await? == 0 {
                return Err(io::Error::other("it ended without an answer"));
            }
            let (stdout, stderr) = (Some(stdout), Some(stderr));
            let failure: Option<NotStarted> = serde_json::from_str(&answer)?;
            Ok(failure.map_or(Ok(Self { child, socket, stdout, stderr, ended: None }), Err))
        };
        attempt.await.map_err(|error: io::Error| {
            Error::Refused(format!("cannot start a host process through {}: {error}", executable.display()))
        })
    }

    pub(super) async fn end(&mut self, ending: Ending) {
        let order = match ending {
            Ending::Ask => ASK,
            Ending::Kill => KILL,
        };
        // It fails only if the keeper has ended, which is what was wanted.
        let _ = self.socket.write_u8(order).await;
    }

    pub(super) fn has_ended(&mut self) -> bool {
        self.child.try_wait().is_ok_and(|status| status.is_some())
    }

    /// Waits for the next event. The future is safe to cancel.
    pub(super) async fn next(&mut self) -> Event {
        loop {
            let deadline = self.ended.map(|(_, deadline)| deadline);
            tokio::select! {
                Some(bytes) = read(&mut self.stdout, deadline) => return Event::Output(Stdout, bytes),
                Some(bytes) = read(&mut self.stderr, deadline) => return Event::Output(Stderr, bytes),
                status = self.child.wait(), if self.ended.is_none() => {
                    self.ended = Some((status.ok().and_then(sys::exit_code), Instant::now() + EXIT_TIMEOUT));
                }
                else => return Event::Ended(self.ended.and_then(|(code, _)| code)),
            }
        }
    }
}

/// Returns `None` at the end of the pipe, or at the deadline.
async fn read(pipe: &mut Option<impl AsyncRead + Unpin>, deadline: Option<Instant>) -> Option<Vec<u8>> {
    let reader = pipe.as_mut()?;
    // One read takes all that a pipe of the usual size holds.
    let mut bytes = Vec::with_capacity(64 << 10);
    let count = match deadline {
        None => reader.read_buf(&mut bytes).await.ok(),
        Some(deadline) => {
            let read = tokio::time::timeout_at(deadline.into(), reader.read_buf(&mut bytes));
            read.await.ok().and_then(Result::ok)
        }
    };
    if count.unwrap_or(0) == 0 || deadline.is_some_and(|deadline| Instant::now() >= deadline) {
        *pipe = None;
    }
    (!bytes.is_empty()).then_some(bytes)
}
