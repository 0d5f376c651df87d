//! Kills a tree of processes in a container, and leaves no zombie.
//!
//! An orphan becomes the child of the container's first process, which may reap nothing. So each process
//! is killed only after it has reaped its own children. It is traced meanwhile, one system call at a time,
//! or a shell would go on to its next command. Without the right to trace it is left to run.

use std::thread::sleep;
use std::time::{Duration, Instant};

use nix::libc;
use nix::sys::signal::{Signal, kill};
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::Pid;

/// How long a process is given to reap its children.
const REAP_TIMEOUT: Duration = Duration::from_secs(3);
const POLL_INTERVAL: Duration = Duration::from_millis(1);

#[derive(Clone, Copy, PartialEq, Eq)]
enum Trace {
    /// The process is not traced, or has ended.
    Off,
    /// The process will stop at the beginning or the end of its next system call.
    Running,
    /// A signal other than SIGCHLD is not passed on.
    Stopped { has_child_signal: bool },
}

/// Kills a process after its descendants. The calling thread blocks, and becomes the tracer.
pub(super) fn kill_leaves_first(pid: Pid) {
    let deadline = Instant::now() + REAP_TIMEOUT;
    let is_traced = ptrace(libc::PTRACE_SEIZE as _, pid, 0) && ptrace(libc::PTRACE_INTERRUPT as _, pid, 0);
    let mut trace = if is_traced { Trace::Running } else { Trace::Off };
    while Instant::now() < deadline {
        if trace == Trace::Running {
            trace = poll(pid);
        }
        let children = children(pid);
        if children.is_empty() && trace != Trace::Running {
            break;
        }
        children.into_iter().take_while(|_| Instant::now() < deadline).for_each(kill_leaves_first);
        if let Trace::Stopped { has_child_signal } = trace {
            ptrace(libc::PTRACE_SYSCALL as _, pid, if has_child_signal { libc::SIGCHLD } else { 0 });
            trace = Trace::Running;
        }
        sleep(POLL_INTERVAL);
    }
    let _ = kill(pid, Signal::SIGKILL);
    // Its parent hears of its end only after its tracer has.
    let deadline = Instant::now() + REAP_TIMEOUT;
    while trace != Trace::Off && poll(pid) != Trace::Off && Instant::now() < deadline {
        sleep(POLL_INTERVAL);
    }
}

fn poll(pid: Pid) -> Trace {
    match waitpid(pid, Some(WaitPidFlag::WNOHANG | WaitPidFlag::__WALL)) {
        Ok(WaitStatus::StillAlive) => Trace::Running,
        Ok(WaitStatus::Exited(..) | WaitStatus::Signaled(..)) | Err(_) => Trace::Off,
        Ok(stop) => Trace::Stopped { has_child_signal: stop == WaitStatus::Stopped(pid, Signal::SIGCHLD) },
    }
}

/// Returns the children of all of the process's threads, zombies included.
fn children(pid: Pid) -> Vec<Pid> {
    let threads = std::fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten();
    let lists: String =
        threads.filter_map(|thread| std::fs::read_to_string(thread.path().join("children")).ok()).collect();
    lists.split_whitespace().filter_map(|child| child.parse().ok()).map(Pid::from_raw).collect()
}

fn ptrace(request: u16, pid: Pid, signal: libc::c_int) -> bool {
    // SAFETY: the three requests that are made take no pointers, and change none of our memory.
    #[allow(unsafe_code, reason = "nix's wrappers need a feature that nothing else uses")]
    let outcome = unsafe { libc::ptrace(request.into(), pid.as_raw(), 0_usize, signal as usize) };
    outcome == 0
}
