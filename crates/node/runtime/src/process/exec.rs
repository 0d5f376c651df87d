//! What a user can ask of a host process: a command beside it, or a look at its output.

use std::io;
use std::process::Stdio;

use async_trait::async_trait;
use bytes::Bytes;
use futures_util::stream::{self, BoxStream};
use futures_util::{StreamExt, future};
use stowline_model::link::OutputStream::{self, Stderr, Stdout};
use stowline_model::spec::HealthCommand;
use stowline_model::stream::{Terminal, TerminalSize};
use tokio::io::AsyncRead;
use tokio::process::{Child, Command};
use tokio_util::io::ReaderStream;

use super::Processes;
use crate::exec::{Control, Exec};
use crate::{Context, Error, Runtime, State, sys};

impl Processes {
    pub(super) async fn start_exec(
        &self,
        context: &Context,
        words: Vec<String>,
        terminal: Option<&Terminal>,
    ) -> Result<Exec, Error> {
        if !matches!(self.inspect(context).await?, State::Running { .. }) {
            return Err(Error::Refused("the container is not running".to_owned()));
        }
        let launch = self.plan(context)?.probe(&HealthCommand::Exec(words))?;
        let mut command = Command::new(&launch.program);
        command.args(&launch.arguments).env_clear().envs(&launch.environment).current_dir(&launch.directory);
        command.kill_on_drop(true);
        if let Some(text) = &launch.verbatim {
            sys::add_verbatim(command.as_std_mut(), text);
        }
        let started = match terminal {
            #[cfg(unix)]
            Some(terminal) => pty::start(command, terminal),
            #[cfg(not(unix))]
            Some(_) => Err(io::Error::other("a host process on Windows has no terminal; pass --no-terminal")),
            None => piped(command),
        };
        started.map_err(|error| Error::Refused(format!("cannot run {}: {error}", launch.program.display())))
    }
}

/// An error is an end like any other, as that is how a terminal reports its own.
fn chunks(
    stream: OutputStream,
    reader: impl AsyncRead + Send + 'static,
) -> BoxStream<'static, (OutputStream, Bytes)> {
    let chunks = ReaderStream::with_capacity(reader, 32 << 10);
    chunks.scan((), move |(), chunk| future::ready(chunk.ok().map(|bytes| (stream, bytes)))).boxed()
}

fn piped(mut command: Command) -> io::Result<Exec> {
    sys::own_group(command.as_std_mut());
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
    let (Some(input), Some(stdout), Some(stderr)) =
        (child.stdin.take(), child.stdout.take(), child.stderr.take())
    else {
        return Err(io::ErrorKind::BrokenPipe.into());
    };
    let output = stream::select(chunks(Stdout, stdout), chunks(Stderr, stderr)).boxed();
    Ok(Exec { input: Box::pin(input), output, control: Box::new(Running { child, resize: Box::new(drop) }) })
}

struct Running {
    child: Child,
    resize: Box<dyn Fn(TerminalSize) + Send + Sync>,
}

#[async_trait]
impl Control for Running {
    async fn resize(&self, size: TerminalSize) {
        (self.resize)(size);
    }

    async fn exit_code(&mut self) -> Result<i32, Error> {
        let status = self.child.wait().await.map_err(|error| Error::Refused(error.to_string()))?;
        Ok(sys::exit_code(status).unwrap_or(1))
    }
}

/// The child has an id until it is reaped, and until then no other group can have that number.
#[cfg(unix)]
impl Drop for Running {
    fn drop(&mut self) {
        use nix::sys::signal::{Signal, killpg};
        if let Some(pid) = self.child.id() {
            let _ = killpg(nix::unistd::Pid::from_raw(pid.cast_signed()), Signal::SIGKILL);
        }
    }
}

#[cfg(unix)]
#[allow(unsafe_code, reason = "nix has no safe form of these two ioctls")]
mod pty {
    use std::os::fd::AsRawFd;

    use nix::fcntl::{FcntlArg, OFlag, fcntl};
    use nix::libc;
    use nix::pty::{Winsize, openpty};
    use tokio::net::unix::pipe::{Receiver, Sender};

    use super::{Command, Exec, Running, Stdout, Terminal, TerminalSize, chunks, io};

    fn window(size: TerminalSize) -> Winsize {
        Winsize { ws_row: size.rows, ws_col: size.columns, ws_xpixel: 0, ws_ypixel: 0 }
    }

    pub(super) fn start(mut command: Command, terminal: &Terminal) -> io::Result<Exec> {
        // Unlike the originals, these copies are not inherited by children.
        let (master, slave) = {
            let pair = openpty(&window(terminal.size), None)?;
            (pair.master.try_clone()?, pair.slave.try_clone()?)
        };
        fcntl(&master, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
        command
            .env("TERM", &terminal.kind)
            .stdin(slave.try_clone()?)
            .stdout(slave.try_clone()?)
            .stderr(slave);
        // SAFETY: between fork and exec the closure makes two system calls and allocates nothing.
        unsafe {
            command.pre_exec(|| {
                nix::unistd::setsid()?;
                Ok(nix::errno::Errno::result(libc::ioctl(0, libc::TIOCSCTTY as _, 0)).map(drop)?)
            });
        }
        let input = Box::pin(Sender::from_owned_fd_unchecked(master.try_clone()?)?);
        let output = chunks(Stdout, Receiver::from_owned_fd_unchecked(master.try_clone()?)?);
        let resize = Box::new(move |size| {
            // SAFETY: the descriptor is open, and the call only reads the structure.
            unsafe { libc::ioctl(master.as_raw_fd(), libc::TIOCSWINSZ as _, &window(size)) };
        });
        Ok(Exec { input, output, control: Box::new(Running { child: command.spawn()?, resize }) })
    }
}
