//! Every system call of this crate. Each system's module offers the same names.

#[cfg(target_os = "linux")]
mod reaping;
#[cfg(unix)]
mod unix;
#[cfg(windows)]
mod windows;

#[cfg(unix)]
pub(crate) use self::unix::*;
#[cfg(windows)]
pub(crate) use self::windows::*;

#[derive(Debug, Clone, Copy)]
pub(crate) enum Ending {
    Ask,
    Kill,
}
