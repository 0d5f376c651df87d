//! Named pipes, job objects and console events.

use std::fs::File;
use std::io;
use std::mem::ManuallyDrop;
use std::os::windows::io::{AsHandle, AsRawHandle, HandleOrNull, OwnedHandle};
use std::os::windows::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::ptr;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::net::windows::named_pipe::{ClientOptions, NamedPipeClient, NamedPipeServer, ServerOptions};
use windows_sys::Win32::Foundation::{ERROR_PIPE_BUSY, FALSE, TRUE};
use windows_sys::Win32::System::Console::{
    CTRL_C_EVENT, GenerateConsoleCtrlEvent, GetConsoleProcessList, SetConsoleCtrlHandler,
};
use windows_sys::Win32::System::JobObjects::{
    AssignProcessToJobObject, CreateJobObjectW, JOB_OBJECT_LIMIT_DIE_ON_UNHANDLED_EXCEPTION,
    JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE, JOBOBJECT_EXTENDED_LIMIT_INFORMATION,
    JobObjectExtendedLimitInformation, SetInformationJobObject,
};
use windows_sys::Win32::System::Threading::{CREATE_NO_WINDOW, GetCurrentProcess};
use windows_sys::core::BOOL;

use super::Ending;

pub(crate) type Socket = NamedPipeServer;
pub(crate) type Pipe = NamedPipeServer;

/// The exit code that a kill gives on Linux, so that one number means a kill everywhere.
const KILLED: i32 = 137;
/// A Ctrl-C is lost on a program that has not yet joined its console, and a second one makes many quit
/// without cleaning up. So a new program is given this long to join, and then this long to get ready.
const CONSOLE_ATTACH_TIMEOUT: Duration = Duration::from_secs(5);
const STARTUP_DELAY: Duration = Duration::from_millis(500);

fn check(result: BOOL) -> io::Result<()> {
    if result == FALSE { Err(io::Error::last_os_error()) } else { Ok(()) }
}

/// Each instance of a pipe serves one client, so a busy engine has none free for a moment.
pub(crate) async fn connect_to_engine(path: &str) -> io::Result<NamedPipeClient> {
    let mut attempts = 100;
    loop {
        match ClientOptions::new().open(path) {
            Err(error) if error.raw_os_error() == Some(ERROR_PIPE_BUSY.cast_signed()) && attempts > 0 => {
                attempts -= 1;
                tokio::time::sleep(Duration::from_millis(50)).await;
            }
            opened => return opened,
        }
    }
}

/// Returns a connected pair of pipes. The second end is to be a child's standard input.
pub(crate) async fn socket_to_child() -> io::Result<(Socket, Stdio)> {
    let name = format!(r"\\.\pipe\stowline-{}-{:032x}", std::process::id(), fastrand::u128(..));
    // With one instance, a stranger who made it or reached it first makes one of these calls fail.
    let ours = ServerOptions::new().first_pipe_instance(true).max_instances(1).create(&name)?;
    let theirs = File::options().read(true).write(true).open(&name)?;
    ours.connect().await?;
    Ok((ours, theirs.into()))
}

/// Reading an anonymous pipe would hold a thread for as long as the child lives.
pub(crate) async fn pipe_from_child() -> io::Result<(Pipe, Stdio)> {
    socket_to_child().await
}

pub(crate) fn socket_to_parent() -> io::Result<File> {
    Ok(io::stdin().as_handle().try_clone_to_owned()?.into())
}

/// The handler runs on a thread of its own.
#[allow(unsafe_code, reason = "the standard library has no console events")]
fn on_console_event(handler: extern "system" fn(u32) -> BOOL) -> io::Result<()> {
    // SAFETY: neither call takes data, and a function lives as long as the process.
    unsafe {
        check(SetConsoleCtrlHandler(Some(handler), TRUE))?;
        // A parent that ignores Ctrl-C passes that on, to this process and to its children.
        check(SetConsoleCtrlHandler(None, FALSE))
    }
}

/// Makes the process exit with 0 on Ctrl-C or Ctrl-Break.
pub(crate) fn exit_on_stop_signal() -> io::Result<()> {
    extern "system" fn exit(_: u32) -> BOOL {
        std::process::exit(0)
    }
    on_console_event(exit)
}

/// Gives the child a hidden console. A terminal's Ctrl-C then misses it, and its own reaches nobody else.
pub(crate) fn own_group(command: &mut Command) {
    command.creation_flags(CREATE_NO_WINDOW);
}

/// The standard library has no count of a file's links here. The usual tools refuse to delete an open file.
pub(crate) fn is_deleted(_file: &File) -> bool {
    false
}

/// A process may have millions of handles as it is.
pub(crate) fn allow_many_files() {}

/// The service manager ends only the service's own process.
pub(crate) fn leave_service() {}

pub(crate) fn kernel_log() -> Vec<(stowline_model::time::Timestamp, String)> {
    Vec::new()
}

/// Adds to the command line without quoting.
pub(crate) fn add_verbatim(command: &mut Command, text: &str) {
    command.raw_arg(text);
}

/// A job that holds this process, and so everything that it starts, from their first instruction. This
/// process has the only handle, so however it ends, the rest are killed.
pub(crate) struct Tree {
    root: Mutex<Child>,
    born: Instant,
}

#[allow(unsafe_code, reason = "the standard library has no job objects or console events")]
impl Tree {
    pub(crate) fn spawn(command: &mut Command) -> io::Result<Self> {
        extern "system" fn ignore(_: u32) -> BOOL {
            TRUE
        }
        on_console_event(ignore)?;
        // SAFETY: both arguments may be null, and the result is a new handle or null.
        let job = unsafe { HandleOrNull::from_raw_handle(CreateJobObjectW(ptr::null(), ptr::null())) };
        // Closing it would kill this process too.
        let job = ManuallyDrop::new(OwnedHandle::try_from(job).map_err(|_| io::Error::last_os_error())?);
        let mut limits = JOBOBJECT_EXTENDED_LIMIT_INFORMATION::default();
        // The second flag keeps a crashed program from waiting on a dialog that nobody sees.
        limits.BasicLimitInformation.LimitFlags =
            JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE | JOB_OBJECT_LIMIT_DIE_ON_UNHANDLED_EXCEPTION;
        let (class, size) = (JobObjectExtendedLimitInformation, size_of_val(&limits) as u32);
        // SAFETY: the job is open, and `limits` is a record of this class and size.
        unsafe {
            check(SetInformationJobObject(job.as_raw_handle(), class, (&raw const limits).cast(), size))?;
            check(AssignProcessToJobObject(job.as_raw_handle(), GetCurrentProcess()))?;
        }
        Ok(Self { root: Mutex::new(command.spawn()?), born: Instant::now() })
    }

    /// A kill ends this process too.
    pub(crate) fn end(&self, ending: Ending) {
        match ending {
            Ending::Ask => {
                let born = self.born;
                // On a thread of its own, so that a kill need not wait. If there is none, the kill ends it.
                let _ = std::thread::Builder::new().spawn(move || Self::interrupt(born));
            }
            Ending::Kill => std::process::exit(KILLED),
        }
    }

    /// Ctrl-Break could be aimed at a group, but Java and Python do not take it as a request to stop.
    fn interrupt(born: Instant) {
        if born.elapsed() < CONSOLE_ATTACH_TIMEOUT {
            // SAFETY: it writes at most the one id that there is room for, and gives the whole count.
            while unsafe { GetConsoleProcessList(&mut 0, 1) } < 2 && born.elapsed() < CONSOLE_ATTACH_TIMEOUT {
                std::thread::sleep(Duration::from_millis(20));
            }
            std::thread::sleep(STARTUP_DELAY);
        }
        // SAFETY: it takes only numbers. Group 0 is every process on this console.
        unsafe { GenerateConsoleCtrlEvent(CTRL_C_EVENT, 0) };
    }

    /// Waits for the first process, and exits with its code, which has too many bits to return.
    pub(crate) fn wait(&self) -> io::Result<u8> {
        std::process::exit(self.root.lock().wait()?.code().unwrap_or(KILLED))
    }
}

pub(crate) fn exit_code(status: ExitStatus) -> Option<i32> {
    status.code()
}

/// Nothing here shows which container a pid belongs to, so none is killed.
pub(crate) fn kill_group_in_container(_pid: i64, _container_id: &str) -> bool {
    false
}

pub(crate) use self::kill_group_in_container as kill_tree_in_container;

/// The program needs only the system's own libraries.
pub(crate) fn loaded_libraries() -> Vec<PathBuf> {
    Vec::new()
}
