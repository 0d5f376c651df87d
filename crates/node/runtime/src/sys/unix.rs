//! Unix sockets, process groups and signals.

use std::ffi::OsString;
use std::io::{self, Read};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::os::unix::net::UnixStream as BlockingSocket;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::PathBuf;
use std::process::{Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::libc;
use nix::sys::signal::{SigSet, Signal, kill, killpg};
use nix::unistd::Pid;
use stowline_model::time::Timestamp;

use super::Ending;

pub(crate) type Socket = tokio::net::UnixStream;
pub(crate) type Pipe = tokio::net::unix::pipe::Receiver;

/// A process that has changed its user may be out of reach, and must not hold up the exit.
const EXIT_TIMEOUT: Duration = Duration::from_secs(2);

pub(crate) async fn connect_to_engine(path: &str) -> io::Result<Socket> {
    Socket::connect(path).await
}

/// Returns a connected pair of sockets. The second end is to be a child's standard input.
pub(crate) async fn socket_to_child() -> io::Result<(Socket, Stdio)> {
    let (ours, theirs) = BlockingSocket::pair()?;
    ours.set_nonblocking(true)?;
    Ok((Socket::from_std(ours)?, OwnedFd::from(theirs).into()))
}

pub(crate) async fn pipe_from_child() -> io::Result<(Pipe, Stdio)> {
    let (theirs, ours) = tokio::net::unix::pipe::pipe()?;
    Ok((ours, theirs.into_blocking_fd()?.into()))
}

pub(crate) fn socket_to_parent() -> io::Result<BlockingSocket> {
    Ok(io::stdin().as_fd().try_clone_to_owned()?.into())
}

/// Makes the process exit with 0 on SIGTERM or SIGINT, and reap any child. Call this before other threads
/// start. The kernel delivers blocked signals even to pid 1, which it shields from unhandled ones.
pub(crate) fn exit_on_stop_signal() -> io::Result<()> {
    let signals = SigSet::from_iter([Signal::SIGTERM, Signal::SIGINT, Signal::SIGCHLD]);
    signals.thread_block()?;
    std::thread::Builder::new().spawn(move || {
        reap_ended();
        while signals.wait() == Ok(Signal::SIGCHLD) {
            reap_ended();
        }
        std::process::exit(0)
    })?;
    Ok(())
}

/// Gives the child a process group of its own, which also keeps a terminal's Ctrl-C from reaching it.
pub(crate) fn own_group(command: &mut Command) {
    command.process_group(0);
}

pub(crate) fn is_deleted(file: &std::fs::File) -> bool {
    file.metadata().is_ok_and(|file| file.nlink() == 0)
}

/// Raises the limit on open files, since a keeper holds two for each container.
pub(crate) fn allow_many_files() {
    use nix::sys::resource::{Resource, getrlimit, setrlimit};

    let _ = getrlimit(Resource::RLIMIT_NOFILE)
        .and_then(|(_, most)| setrlimit(Resource::RLIMIT_NOFILE, most, most));
}

/// Moves this process out of its service's cgroup, by which systemd finds what to end when the service stops.
/// Only root may.
pub(crate) fn leave_service() {
    for hierarchy in ["/sys/fs/cgroup", "/sys/fs/cgroup/unified", "/sys/fs/cgroup/systemd"].map(PathBuf::from)
    {
        if hierarchy.join("cgroup.procs").exists() {
            let group = hierarchy.join("stowline-output");
            let _ = std::fs::create_dir(&group);
            let _ = std::fs::write(group.join("cgroup.procs"), std::process::id().to_string());
        }
    }
}

/// Returns the messages that the kernel still holds, with their times. Empty where this process may not read
/// them.
pub(crate) fn kernel_log() -> Vec<(Timestamp, String)> {
    let read = || {
        let uptime: f64 = std::fs::read_to_string("/proc/uptime").ok()?.split(' ').next()?.parse().ok()?;
        let booted = crate::common::now().0 - (uptime * 1000.0) as i64;
        let mut log =
            std::fs::File::options().read(true).custom_flags(libc::O_NONBLOCK).open("/dev/kmsg").ok()?;
        let (mut record, mut messages) = ([0; 8192], Vec::new());
        // Each read gives one record, such as `6,812,5140900,-;text`, whose third number is microseconds.
        while let Ok(length @ 1..) = log.read(&mut record) {
            let record = String::from_utf8_lossy(&record[..length]);
            let (head, text) = record.split_once(';')?;
            let microseconds: i64 = head.split(',').nth(2)?.parse().ok()?;
            messages.push((Timestamp(booted + microseconds / 1000), text.to_owned()));
        }
        Some(messages)
    };
    read().unwrap_or_default()
}

/// Arguments are never quoted here, so this is one like any other.
pub(crate) fn add_verbatim(command: &mut Command, text: &str) {
    command.arg(text);
}

/// A tree of processes that cannot slip away: on Linux their orphans become this process's children, and the
/// root dies with the thread that spawned it.
pub(crate) struct Tree {
    root: u32,
}

impl Tree {
    /// From here on, stop signals do not end this process. Call this before other threads start.
    pub(crate) fn spawn(command: &mut Command) -> io::Result<Self> {
        own_group(command);
        #[cfg(target_os = "linux")]
        {
            use nix::sys::prctl;
            prctl::set_child_subreaper(true)?;
            // SAFETY: between fork and exec the closure makes one system call and allocates nothing.
            #[allow(unsafe_code, reason = "the death signal can only be set in the child")]
            unsafe {
                command.pre_exec(|| Ok(prctl::set_pdeathsig(Signal::SIGKILL)?));
            }
        }
        let root = command.spawn()?.id();
        // Only now, since a child would inherit it.
        SigSet::from_iter([Signal::SIGTERM, Signal::SIGINT, Signal::SIGHUP]).thread_block()?;
        Ok(Self { root })
    }

    pub(crate) fn end(&self, ending: Ending) {
        end_tree(self.root, ending);
    }

    /// Waits for the first process, kills the rest, and returns the code to exit with.
    pub(crate) fn wait(&self) -> io::Result<u8> {
        let status = reap_until(self.root)?;
        // Elsewhere an orphan is no child of this process, so the loop below would miss it.
        if !cfg!(target_os = "linux") {
            self.end(Ending::Kill);
        }
        let deadline = Instant::now() + EXIT_TIMEOUT;
        while reap_ended() && Instant::now() < deadline {
            self.end(Ending::Kill);
            std::thread::sleep(Duration::from_millis(2));
        }
        Ok(exit_code(status).and_then(|code| code.try_into().ok()).unwrap_or(u8::MAX))
    }
}

/// Signals the group of `root`, and every descendant of this process that has left that group.
fn end_tree(root: u32, ending: Ending) {
    let signal = match ending {
        Ending::Ask => Signal::SIGTERM,
        Ending::Kill => Signal::SIGKILL,
    };
    let root = root.cast_signed();
    let all = processes();
    let _ = killpg(Pid::from_raw(root), signal);
    let mut parents = vec![std::process::id().cast_signed()];
    while let Some(parent) = parents.pop() {
        for child in all.iter().filter(|process| process.parent == parent) {
            if child.group != root {
                let _ = kill(Pid::from_raw(child.pid), signal);
            }
            parents.push(child.pid);
        }
    }
}

struct Process {
    pid: i32,
    parent: i32,
    group: i32,
}

/// Returns the machine's processes, or none where there is no `/proc`.
fn processes() -> Vec<Process> {
    let read = |entry: std::fs::DirEntry| {
        let pid = entry.file_name().to_str()?.parse().ok()?;
        let stat = std::fs::read(entry.path().join("stat")).ok()?;
        let stat = String::from_utf8_lossy(&stat);
        // The name in brackets may hold anything; the state, the parent and the group follow it.
        let mut fields = stat.rsplit_once(')')?.1.split_whitespace().skip(1);
        Some(Process { pid, parent: fields.next()?.parse().ok()?, group: fields.next()?.parse().ok()? })
    };
    std::fs::read_dir("/proc").into_iter().flatten().flatten().filter_map(read).collect()
}

fn wait_any(options: libc::c_int) -> Result<(u32, ExitStatus), Errno> {
    let mut status = 0;
    // SAFETY: `status` is valid for the one write.
    #[allow(unsafe_code, reason = "nix loses the pid of a child that a real-time signal ended")]
    let pid = Errno::result(unsafe { libc::waitpid(-1, &raw mut status, options) })?;
    Ok((pid.cast_unsigned(), ExitStatus::from_raw(status)))
}

/// Reaps children until `pid` is among them.
fn reap_until(pid: u32) -> io::Result<ExitStatus> {
    loop {
        match wait_any(0) {
            Ok((ended, status)) if ended == pid => return Ok(status),
            Ok(_) | Err(Errno::EINTR) => {}
            Err(error) => return Err(error.into()),
        }
    }
}

/// Reaps the children that have ended, and returns whether any is left.
fn reap_ended() -> bool {
    loop {
        match wait_any(libc::WNOHANG) {
            Ok((0, _)) => return true,
            Ok(_) | Err(Errno::EINTR) => {}
            Err(_) => return false,
        }
    }
}

pub(crate) fn exit_code(status: ExitStatus) -> Option<i32> {
    status.code().or(status.signal().map(|signal| 128 + signal))
}

/// Returns the process, if this machine shows it to be in the given container. A remote engine's pids, or
/// those of another namespace, mean nothing here.
fn in_container(pid: i64, container_id: &str) -> Option<Pid> {
    let pid = i32::try_from(pid).ok().filter(|&pid| pid >= 2)?;
    let groups = std::fs::read_to_string(format!("/proc/{pid}/cgroup")).ok()?;
    (!container_id.is_empty() && groups.contains(container_id)).then_some(Pid::from_raw(pid))
}

/// Kills the group that `pid` leads, and returns whether that could be done from here.
pub(crate) fn kill_group_in_container(pid: i64, container_id: &str) -> bool {
    in_container(pid, container_id).is_some_and(|pid| killpg(pid, Signal::SIGKILL).is_ok())
}

/// Acts as [`kill_group_in_container`] does, but leaves no zombie, and may block for some seconds.
pub(crate) fn kill_tree_in_container(pid: i64, container_id: &str) -> bool {
    let Some(pid) = in_container(pid, container_id).filter(|&pid| kill(pid, None).is_ok()) else {
        return false;
    };
    #[cfg(target_os = "linux")]
    super::reaping::kill_leaves_first(pid);
    // The group may also hold processes that had lost their parents before.
    let _ = killpg(pid, Signal::SIGKILL);
    true
}

/// Returns the loader and libraries of this process, under the names by which they were looked up.
/// `/proc/self/maps` will not do, since it resolves links.
pub(crate) fn loaded_libraries() -> Vec<PathBuf> {
    #[allow(unused_mut, reason = "only Linux fills it")]
    let mut names: Vec<Vec<u8>> = Vec::new();
    #[cfg(target_os = "linux")]
    #[allow(unsafe_code, reason = "only the loader knows these names")]
    {
        unsafe extern "C" fn note(info: *mut libc::dl_phdr_info, _: usize, names: *mut libc::c_void) -> i32 {
            // SAFETY: the loader passes a valid record, and the pointer that it was given below.
            let (name, names) = unsafe { ((*info).dlpi_name, &mut *names.cast::<Vec<Vec<u8>>>()) };
            if !name.is_null() {
                // SAFETY: a name is a C string that lives as long as its library.
                names.push(unsafe { std::ffi::CStr::from_ptr(name) }.to_bytes().to_vec());
            }
            0
        }
        // SAFETY: `note` runs only during this call, while `names` is not otherwise used.
        unsafe { libc::dl_iterate_phdr(Some(note), (&raw mut names).cast()) };
    }
    // The first is the program itself, and the kernel's own library has no path.
    let paths = names.into_iter().skip(1).map(|name| PathBuf::from(OsString::from_vec(name)));
    paths.filter(|path| path.is_absolute()).collect()
}
